"""Writes the fixtures of a release, and reads them back.

Beside each pickle and saved set, ``behaviour_<release>.json.gz`` holds what it gave when it was
stored. So no expected value comes from today's code.
"""

import gzip
import io
import json
import os
import pickle
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import skds
from skds import DSS, Ragged, Recipe

HERE = Path(__file__).parent
ROWS = 60
FILE_TIME = 1_700_000_000
SHARES = {"train": 0.75, "valid": 0.25}
FOLDER = b"<folder>"


def table():
    row = np.arange(ROWS)
    return DSS(
        row=row,
        x=np.column_stack([row, -row]).astype("float32"),
        y=row % 3,
        w=1.0 + row % 4,
        jets=Ragged.from_rows([np.full(r % 3, r, "float32") for r in row]),
        name=np.array([f"n{r % 5}" for r in row], object),
    )


def dated():
    hours = (np.arange(ROWS) * 17).astype("m8[h]")
    return table() | {"t": np.datetime64("2024-03-01", "s") + hours}


def copy_files():
    """Copy every release's files into the working directory, with the times that pickles hold."""
    for folder in HERE.glob("files_*"):
        shutil.copytree(folder, ".", dirs_exist_ok=True)
    for path in Path().rglob("*"):
        os.utime(path, (FILE_TIME, FILE_TIME))


def write_folder(release, write_files):
    """Fill the release's folder of files, and go to a new folder with a copy of them."""
    (folder := HERE / f"files_{release}").mkdir()
    os.chdir(tempfile.mkdtemp())
    copy_files()
    write_files(folder)
    os.chdir(tempfile.mkdtemp())
    copy_files()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        """Write a path as one text, so that its folder can be replaced on any platform."""
        return (Path, (value.as_posix(),)) if isinstance(value, Path) else NotImplemented


def _portable_pickle(value):
    # Protocol 0 gives no lengths, so the folder and the inodes can be replaced in it.
    _Pickler(file := io.BytesIO(), 0).dump(value)
    pickled = file.getvalue().replace(Path.cwd().as_posix().encode(), FOLDER)
    for path in Path().rglob("*.npy"):
        inode = rb"[IL]%dL?\n" % path.stat().st_ino
        pickled = re.sub(inode, f"I<inode {path.as_posix()}>\n".encode(), pickled)
    return pickled


def write_pickles(release, objects, saved=()):
    """Store the pickles of `objects`, and the behaviour of those and of the `saved` ones."""
    with zipfile.ZipFile(HERE / f"pickles_{release}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in objects.items():
            archive.writestr(name, _portable_pickle(value))
    write_behaviour(release, objects | dict(saved))


def pickle_names(release):
    return [path.name for path in zipfile.Path(HERE / f"pickles_{release}.zip").iterdir()]


def unpickled(release, name):
    pickled = zipfile.Path(HERE / f"pickles_{release}.zip", name).read_bytes()
    pickled = re.sub(rb"<inode (.*)>", lambda m: b"%d" % Path(m[1].decode()).stat().st_ino, pickled)
    return pickle.loads(pickled.replace(FOLDER, Path.cwd().as_posix().encode()))


def write_behaviour(release, objects):
    text = json.dumps({name: behaviour(value) for name, value in objects.items()})
    (HERE / f"behaviour_{release}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def stored_behaviour(release):
    return json.loads(gzip.decompress((HERE / f"behaviour_{release}.json.gz").read_bytes()))


def write_lines(file_name, values):
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    (HERE / file_name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def stored_state(loader):
    """Return a loader's state after three batches, and the rows of its next twenty."""
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    return {"state": loader.state_dict(), "rest": _rows(batches)[:20]}


def _rows(batches, name="row"):
    return [np.asarray(batch[name]).tolist() for batch in batches]


def _plain(value):
    """Turn a value into what JSON holds, with the working directory taken out of any text."""
    if hasattr(value, "toarray"):
        return _plain(value.toarray())
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str):
        return value.replace(os.sep, "/").replace(Path.cwd().as_posix(), FOLDER.decode())
    return value if isinstance(value, int | float | None) else repr(value)


def _entries(data):
    rows = data.drop("odd").load() if "odd" in data else data.load()
    return {
        " ".join(sorted(map(str, key))): [type(value).__name__, str(value.dtype), _plain(value)]
        for key, value in rows.items()
    }


def _applied(recipe):
    fitted = recipe.fit(dated(), ref=()) if "not fitted" in repr(recipe) else recipe
    return _entries(fitted(dated()))


def behaviour(value):
    """Return what an object does, through public calls alone and as values that JSON holds."""
    if isinstance(value, DSS):
        return {
            "kind": type(value).__name__,
            "entries": _entries(value),
            "attrs": _plain(value.attrs),
            "recipe": value.recipe and _applied(value.recipe),
        }
    if isinstance(value, Recipe):
        return _applied(value)
    if type(value).__name__ == "Scaler":
        return value.to_dict() if callable(value) else dict(value)
    if isinstance(value, skds.SKDict):
        return {" ".join(sorted(key)): item for key, item in value.items()}
    if isinstance(value, skds.DecodeImage):
        Image.linear_gradient("L").save("a.png")
        return value("a.png").tolist()
    if isinstance(value, skds.GetNextSlice):
        return value(3).tolist()
    if isinstance(value, skds.Stream | skds.Loader):
        return _rows(value)
    if isinstance(value, skds.Summary):
        return _plain(value.to_pandas().to_numpy())
    if hasattr(value, "bind"):
        return _rows(table().loader(8, rng=0, sampler=value))
    if hasattr(value, "training_only") or isinstance(value, skds.RandomCrop):
        return _rows(table().loader(8, rng=0, transform=value), "x")
    if isinstance(value, list):
        return [getattr(item, "__name__", None) or repr(item) for item in value]
    return _plain(value)


def assert_same(found, expected, where=""):
    """Compare two behaviours, but for the last digits of floats, which differ by processor."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), where
        for name in expected:
            assert_same(found[name], expected[name], f"{where}[{name!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, where)
    elif isinstance(expected, float) and found != expected:
        np.testing.assert_allclose(found, expected, 1e-6, 1e-9, err_msg=where)
    else:
        assert found == expected, where
