"""The files, objects and loaders that were stored with 0.3.

Running this file with commit 0332cc3 on the path wrote ``files_3``, ``pickles_3.zip``,
``behaviour_3.json.gz`` and ``states_3.json``. Tests run only `opened_as` and `resumable`.
"""

import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import second_release
from PIL import Image
from pinning import (
    SHARES,
    dated,
    stored_state,
    table,
    write_folder,
    write_lines,
    write_pickles,
)
from second_release import kinds, wide

import skds
from skds import DSS, Buckets, ByLength, Proportional, Quotas, Recipe

# Each saved set, and the endings of the formats that it was saved in.
SAVED = {
    "full": ["", ".npz", ".h5"],
    "plain": ["", ".npz", ".h5"],
    "kinds": ["", ".npz", ".h5"],
    "pictures": ["", ".parquet"],
    "one_table": [".parquet"],
    "appended": [""],
}
SAVED_FILES = [name + ending for name, endings in SAVED.items() for ending in endings]
RECIPES = ["recipe_3.json", "unfitted_3.json"]
FRIENDS = ["friends/a.parquet", "friends/a.root"]


def recipe():
    steps = Recipe().impute("w", flag=True).encode("name", "extra", reserve=1).clip("w").log("w", 1)
    steps = steps.standardize("x", by="y", unknown="overall").pad("jets", 2, side="left")
    steps = steps.standardize("jets").datetime("t", ["hour", "weekday"], tz="Europe/Paris")
    return steps.stack(["x", "w", "name", "t_hour"], "features")


def full():
    """Return a set in which every field of the schema is in use."""
    data = DSS.open("a.parquet", origin=True).drop("odd", "blank").load() | {"t": dated()["t"]}
    data = (DSS() | {"bkg": data.take(slice(40)), "sig": data.take(slice(40, None))}).fuse(
        "bkg", "sig", label="label"
    )
    data = data.split({"fit": 0.75, "hold": 0.25}, rng=0)
    data.attrs["unit"] = "GeV"
    return recipe().fit(data, ref="fit")(data)


def save(data, path):
    methods = {"": data.to_npy, ".npz": data.to_npz, ".h5": data.to_hdf5}
    methods.get(path.suffix, data.to_parquet)(path)


def opened_as(cls, name):
    return cls.from_npz(name) if name.endswith(".npz") else cls.open(name)


def write_files(folder):
    for i, name in enumerate(["cat/a", "cat/b", "dog/a"]):
        (path := Path("pets", f"{name}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), i).save(path)
    pictures = DSS.from_folder("pets")
    # Release 0.3 wrote format 1 where that could hold the entries, as it can those of "plain".
    sets = {
        "full": full() | {"hold": {"text": np.array(["é", None, "a"] * 5, object)}},
        "plain": full(),
        "kinds": kinds(),
        "pictures": pictures,
        "one_table": full()["fit"],
    }
    sets["full"]["fit", "text"] = np.array(["b"] * 45, object)
    for name, data in sets.items():
        for ending in SAVED[name]:
            save(data, folder / (name + ending))
    with DSS.appender(folder / "appended") as appender:
        for rows in (slice(5), slice(5, 9)):
            appender.append(table().take(rows))
    for lock in folder.glob("*/.skds-lock"):
        lock.unlink()
    for name in ("a.parquet", "a.root"):
        scored = DSS.open(name, columns=["row"], origin=True).take(slice(0, None, 2))
        scored.define("score", np.sqrt, "row").to_friends(folder / "friends", ["score"])
    recipe().fit(dated(), ref=()).save(folder / RECIPES[0])
    recipe().save(folder / RECIPES[1])
    for year in (2023, 2024):
        (part := folder / "years" / f"year={year}").mkdir(parents=True)
        columns = {"row": np.arange(4) + year} | ({"new": np.ones(4)} if year == 2024 else {})
        pq.write_table(pa.table(columns), part / "a.parquet")
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write("ours.parquet")


def objects():
    """Return the objects of the second release, and a set of each newer kind of view."""
    parquet = DSS.open("a.parquet").drop("odd")
    fitted = recipe().fit(dated(), ref=())
    images = DSS(image=np.arange(150).reshape(2, 5, 5, 3), y=[0, 1]).lazy()
    origins = [DSS.open(name, columns=["row"], origin=True) for name in ("a.parquet", "a.h5")]
    used = parquet.only("row", "y")
    list(used.loader(8, rng=0))
    return second_release.objects() | {
        "RandomCrop": skds.RandomCrop("x", size=(1,)),
        "newer Recipe": fitted,
        "newer unfitted Recipe": recipe(),
        "newer recipe's views": fitted(dated().lazy()),
        "every fact": full(),
        "every fact, lazy": full().lazy().shuffle(0),
        "a part": full()["fit"],
        "a mapped set": skds.DSSDisk.from_npy("ours"),
        "an opened directory": DSS.open("ours"),
        "a stack of a file": parquet.stack(["row", "y", "w"], "features", dtype="float32"),
        "a matrix of a file": parquet.stack(["row", "y"], "pair").shuffle(0),
        "a rounded matrix of a file": parquet.stack(["w"], "narrow", dtype="float32"),
        "several defined": parquet.only("x").define("pair", _pair, "x"),
        "cuts": parquet.cuts({"odd": (np.bool_, "y")})[0],
        "covering patches": images.patches("image", 2, cover=True, origin=True),
        "a fold": next(parquet.folds(3, rng=0, index="source")),
        "a split in time": dated().lazy().split(SHARES, time="t"),
        "joined origins": DSS.concatenate(*origins),
        "partitions": DSS.open("years", defaults={"new": 0.5}),
        "an archive": DSS.open(f"zip://ours.parquet::{Path('a.zip').resolve()}", cache="cache"),
        "an h5py array": DSS(x=h5py.File(Path("a.h5").resolve())["x"]).lazy().shuffle(0),
        "a set that has fed": used,
    }


def _pair(x):
    return {"first": x[:, 0], "second": x[:, 1]}


def _file():
    return DSS.open("a.parquet", columns=["row", "[yjw]*"])


def _classes():
    return wide(5000, 1000, 100) | {"y": (np.arange(5000) > 4500).astype(int)}


def _fused():
    data = wide(5000, 1000, 100)
    groups = DSS().lazy() | {"a": data.take(slice(4500)), "b": data.take(slice(4500, None))}
    return groups.fuse("a", "b", label="y")


# Each is a set and the options of a loader whose state was saved after three batches.
RESUMED = {
    "in memory": (table, {}),
    "stratified in memory": (table, {"stratify": "y"}),
    "buckets in memory": (table, {"sampler": Buckets("y")}),
    "a shard": (table, {"shard": (1, 2), "initial_epoch": 2}),
    "a stratified file": (_file, {"stratify": "y"}),
    "a file by quotas": (_file, {"sampler": Quotas("y", {0: 5, 1: 3})}),
    "a file in proportion": (_file, {"sampler": Proportional("w")}),
    "a saved part": (lambda: DSS.open("plain.h5")["fit"], {}),
    "partitions": (lambda: DSS.open("years", columns=["row", "year"]), {"batch_size": 1}),
    "many chunks": (_classes, {}),
    "a split of chunks": (lambda: _classes().split(SHARES, rng=0)["train"], {}),
    "stratified chunks": (_classes, {"stratify": "y"}),
    "stratified chunks, exact": (_classes, {"stratify": "y", "shuffle": True}),
    "buckets in lanes": (_classes, {"sampler": Buckets("y"), "shuffle": "lanes"}),
    "quotas in lanes": (_classes, {"sampler": Quotas("y", {0: 5, 1: 3}), "shuffle": "lanes"}),
    "proportional in lanes": (_file, {"sampler": Proportional("w"), "shuffle": "lanes"}),
    "by length in lanes": (_file, {"sampler": ByLength("jets"), "shuffle": "lanes"}),
    "fused chunks": (_fused, {}),
    "a split of fused chunks": (lambda: _fused().split(SHARES, rng=0)["train"], {}),
}


def resumable(name):
    if name in second_release.RESUMED:
        return second_release.resumable(name)
    data, options = RESUMED[name]
    with warnings.catch_warnings(action="ignore", category=skds.SkdsWarning):
        return data().loader(**{"batch_size": 8, "rng": 1} | options)


if __name__ == "__main__":
    import third_release  # so that pickles name its functions by a module that tests can import

    write_folder(3, write_files)
    opened = {name: opened_as(skds.DSSLazy, name) for name in SAVED_FILES + FRIENDS}
    write_pickles(3, third_release.objects(), opened | {n: Recipe.load(n) for n in RECIPES})
    names = second_release.RESUMED | RESUMED
    write_lines("states_3.json", {name: stored_state(resumable(name)) for name in names})
