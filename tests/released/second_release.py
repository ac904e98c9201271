"""The objects and loaders that were stored with the second release.

Running this file with commit 6786ab2 on the path wrote ``files_2``, ``pickles_2.zip`` and
``states_2.json``. ``behaviour_2.json.gz`` is what 0332cc3 made of those, and ``orders.json`` holds
the orders over chunks as 0.4 first gave them.
`objects` calls what that release had, so no test runs it.
"""

import hashlib
import warnings

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
import uproot
import zarr
from ml_dtypes import bfloat16
from pinning import ROWS, SHARES, stored_state, table, write_folder, write_lines, write_pickles

import skds
from skds import DSS, Buckets, ByLength, Proportional, Quotas, Recipe


def write_files(folder):
    """One file of each format, by the format's own library, and one by each of skds's writers."""
    data = table()
    dense = {name: data[name] for name in ("row", "x", "y", "w")}
    arrow = data.to_arrow().append_column("blank", pa.nulls(ROWS))
    arrow = arrow.append_column("odd", pa.array([[[1], [2, 3]]] * ROWS))
    pq.write_table(arrow, folder / "a.parquet", row_group_size=7)
    later = arrow.set_column(6, "blank", pa.array(np.arange(ROWS, dtype="uint64")))
    later = later.set_column(0, "row", pa.array(np.arange(ROWS, dtype="uint64")))
    pq.write_table(later, folder / "b.parquet", row_group_size=7)
    with pa.ipc.new_file(folder / "a.arrow", arrow.schema) as writer:
        writer.write_table(arrow, 7)
    with h5py.File(folder / "a.h5", "w") as file:
        for name, values in dense.items():
            chunks = None if name == "w" else (7, *values.shape[1:])
            file.create_dataset(name, data=values, chunks=chunks)
    group = zarr.open_group(folder / "a.zarr", mode="w")
    for name, values in dense.items():
        group.create_array(name, data=values, chunks=(30, *values.shape[1:]))
    with uproot.recreate(folder / "a.root") as file:
        types = {name: (values.dtype, values.shape[1:]) for name, values in dense.items()}
        tree = file.mktree("Events", types | {"jets": "var * float32"})
        for rows in (slice(0, 20), slice(20, ROWS)):
            jets = ak.Array(data["jets"][rows].to_awkward())
            tree.extend({name: values[rows] for name, values in dense.items()} | {"jets": jets})
    np.save(folder / "x.npy", data["x"])
    ours = recipe().fit(data, ref=())(data) | kinds()
    ours.to_hdf5(folder / "ours.h5")
    ours.to_npz(folder / "ours.npz")
    ours.to_npy(folder / "ours")
    (folder / "ours" / ".skds-lock").unlink(missing_ok=True)
    data.to_parquet(folder / "ours.parquet")
    recipe().fit(data, ref=()).save(folder / "recipe.json")


def kinds():
    return DSS(
        sparse=scipy.sparse.csr_array(np.eye(ROWS, 4)),
        level=np.arange(ROWS).astype(bfloat16),
        text=np.array(["é", None, b"\xff"] * (ROWS // 3), object),
    )


def recipe():
    steps = Recipe().impute("w", flag=True).encode("name", "extra").clip("w").log("w", 1)
    steps = steps.standardize("x", by="y").standardize("w", robust=True).pad("jets", 2)
    return steps.stack(["x", "w", "name"], "features")


def through_every_verb(data):
    groups = DSS().lazy()
    groups["sig"], groups["bkg"] = data.take(slice(24)), data.take(slice(24, None))
    groups = groups.split(SHARES, over=["sig", "bkg"], rng=0).balanced("sig", "bkg", weight="w")
    data = groups.fuse("bkg", "sig", label="label").balanced(by="y").shuffle(0)
    data = data.reweighted({"row": [0, 30, 60]}, by="y").define("root", np.sqrt, "w")
    data = data.filter(np.isfinite, "root").sort("row").pad("jets", 2).unpad("jets", "jets_mask")
    return data.stack(["row", "y"], "pair", keep=True).standardize("x")[0]


def objects():
    """One of each public class that pickles, and a set of each kind of view and of file."""
    data = table()
    fitted = recipe().fit(data, ref=())
    parquet = DSS.open("a.parquet").drop("odd")
    images = DSS(image=np.arange(96).reshape(2, 4, 4, 3), y=[0, 1]).lazy()
    return {
        "SKDict": skds.SKDict(a=dict(b=1)),
        "DSS": (data | kinds()).split(SHARES, rng=0),
        "DSSDisk": data.take(slice(9)).to_disk(),
        "Ragged": data["jets"],
        "Scaler": skds.Scaler([1.0, 2.0], [2.0, 0.0]),
        "Recipe": fitted,
        "unfitted Recipe": recipe(),
        "Summary": data.describe(weight="w"),
        "Buckets": Buckets("y"),
        "Quotas": Quotas("y", {0: 5, 1: 3}),
        "Proportional": Proportional("w"),
        "ByLength": ByLength("jets"),
        "RandomFlip": skds.RandomFlip("x", axis=0),
        "training_only": skds.training_only(skds.RandomFlip("x", axis=0)),
        "DecodeImage": skds.DecodeImage((3, 2), channels=1),
        "GetNextSlice": skds.GetNextSlice(np.arange(5).copy),
        "Stream": skds.Stream([{"row": row} for row in range(9)], 4, passes=1, rng=0),
        "errors": [skds.StorageError("a"), skds.ProcessingError("b"), skds.SkdsWarning("c")],
        "functions": [skds.out_of_fold, skds.from_config, skds.register, skds.Sampler, skds.Loader],
        "every verb": through_every_verb(data.lazy()),
        "every verb on a file": through_every_verb(parquet),
        "a recipe's views": fitted(parquet),
        "a recipe's views of other types": fitted((data | {"w": data["y"]}).lazy()),
        "sparse views": kinds().lazy().shuffle(0),
        "windows": parquet.only("row", "x").windows(3, horizon={"row": 1}),
        "patches": images.patches("image", 2),
        "a Zarr array": DSS(x=zarr.open_array("a.zarr/x", mode="r")).lazy().shuffle(0),
        "two files": DSS.open(["a.parquet", "b.parquet"], origin=True),
        **{name: DSS.open(name) for name in ("a.arrow", "a.h5", "a.zarr", "a.root", "x.npy")},
        **{name: DSS.open(name) for name in ("ours.h5", "ours.parquet")},
        "ours": DSS.open("ours").drop("features"),  # whose pickle would name an inode
    }


# Each is a file and the options of a loader whose state was saved after three batches.
RESUMED = {
    "lanes": ("a.parquet", {}),
    "lanes of HDF5": ("a.h5", {}),
    "lanes of Zarr": ("a.zarr", {}),
    "lanes of ROOT": ("a.root", {}),
    "lanes of Arrow": ("a.arrow", {}),
    "lanes of a saved HDF5 file": ("ours.h5", {}),
    "a saved directory": ("ours", {}),
    "exact": ("a.parquet", {"shuffle": True}),
    "by length": ("a.parquet", {"sampler": ByLength("jets")}),
    "fused": ("a.parquet", {}),
}


def resumable(name):
    path, options = RESUMED[name]
    data = DSS.open(path, columns=["row", "[yj]*"])
    if name == "fused":
        data = DSS().lazy() | {"a": data.take(slice(50)), "b": data.take(slice(50, None))}
        data = data.fuse("a", "b")
    with warnings.catch_warnings(action="ignore", category=skds.SkdsWarning):
        return data.split(SHARES, rng=0)["train"].loader(8, rng=1, **options)


class Wide:
    """Rows of zeros in chunks, which take no memory however large they are."""

    def __init__(self, count, width, chunk):
        self.shape, self.dtype, self.chunks = (count, width), np.dtype("uint8"), (chunk, width)

    def __getitem__(self, rows):
        return np.broadcast_to(np.uint8(0), self.shape)[rows]


def wide(count, width, chunk):
    return DSS(row=np.arange(count), x=Wide(count, width, chunk)).lazy()


# Each is a set, a batch size and options. The sizes reach every rule of the order "lanes".
ORDERED = {
    "few chunks": (lambda: wide(5000, 8, 700), 64, {}),
    "small chunks in runs": (lambda: wide(100_000, 100, 10), 256, {}),
    "several windows": (lambda: wide(50_000, 1000, 300), 100, {}),
    "few lanes": (lambda: wide(12_000, 10_000, 1000), 32, {}),
    "a split": (lambda: wide(50_000, 1000, 300).split(SHARES, rng=0)["train"], 128, {}),
    "a shuffled set": (lambda: wide(20_000, 1000, 300).shuffle(0), 128, {}),
    "a rank": (lambda: wide(50_000, 1000, 300), 96, {"shard": (1, 3), "initial_epoch": 4}),
    "short epochs": (lambda: wide(5000, 8, 100), 64, {"steps_per_epoch": 50}),
    "an index": (lambda: wide(50_000, 1000, 300), 100, {"index": "i"}),
    "arrays": (lambda: DSS(row=np.arange(300_000)), 1000, {"shuffle": "lanes"}),
    "Parquet": (lambda: DSS.open("a.parquet").drop("odd"), 8, {}),
    "HDF5": (lambda: DSS.open("a.h5"), 8, {}),
    "Zarr": (lambda: DSS.open("a.zarr"), 8, {}),
    "ROOT": (lambda: DSS.open("a.root"), 8, {}),
    "Arrow": (lambda: DSS.open("a.arrow").drop("odd"), 8, {}),
    "by length": (table, 8, {"sampler": ByLength("jets")}),
}


def order_digest(name):
    data, batch_size, options = ORDERED[name]
    loader = data().loader(batch_size, rng=3, **options)
    rows = np.concatenate([batch["row"] for _ in range(2) for batch in loader])
    return hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16], rows[:8].tolist()


if __name__ == "__main__":
    write_folder(2, write_files)
    write_pickles(2, objects())
    write_lines("states_2.json", {name: stored_state(resumable(name)) for name in RESUMED})
