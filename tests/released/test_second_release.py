"""What users stored with the second release opens, and its orders stay. Nothing is patched."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import second_release as release
import zarr
from helpers import rows_of
from PIL import Image

import skds
from skds import DSS, DSSDisk, DSSLazy, Recipe

PICKLES = zipfile.Path(release.HERE / "pickles_2.zip")
NAMES = [path.name for path in PICKLES.iterdir()]
# These hold zarr's own objects, which load only in the version that made them, and a PosixPath.
FOREIGN = set() if zarr.__version__.startswith("3.1.") else {"a.zarr"}
FOREIGN |= set() if zarr.__version__ == "3.1.6" and os.name == "posix" else {"a Zarr array"}
STATES = json.loads((release.HERE / "states_2.json").read_text())
ORDERS = json.loads((release.HERE / "orders_2.json").read_text())


@pytest.fixture(autouse=True)
def _files():
    release.copy_files()


def unpickled(name):
    folder = Path.cwd().as_posix().encode()
    return pickle.loads((PICKLES / name).read_bytes().replace(release.PLACEHOLDER, folder))


def rounded(value):
    """A set or a recipe without the last digits of its logarithms, which differ by processor."""
    if isinstance(value, DSS):
        rows = value.load()
        wide = [key for key in rows if getattr(rows[key], "dtype", None) == "float64"]
        return rows | {key: rows[key].round(9) for key in wide if type(rows[key]) is np.ndarray}
    if value is None or "not fitted" in repr(value):
        return value
    value.save("rounded.json")
    found = json.loads(Path("rounded.json").read_text(), parse_float=lambda f: round(float(f), 9))
    return found | {"checksum": None}


def behaviour(value):
    """What an object does, as values that compare."""
    table = release.table()
    if isinstance(value, DSS):
        readable = value.drop("odd") if "odd" in value else value
        # The pickles were made on Linux, so their paths have its separator.
        attrs = value.attrs | {"files": [*map(Path, value.attrs.get("files", []))]}
        return rounded(readable), list(value), attrs, rounded(value.recipe)
    if isinstance(value, Recipe):
        fitted = value if "not fitted" not in repr(value) else value.fit(table, ref=())
        return rounded(value), rounded(fitted(table))
    if isinstance(value, skds.Scaler):
        return value(table["x"]).tolist()
    if isinstance(value, skds.DecodeImage):
        Image.linear_gradient("L").save("a.png")
        return value("a.png").tolist()
    if isinstance(value, skds.GetNextSlice):
        return value(3).tolist()
    if isinstance(value, skds.Stream):
        return rows_of(value)
    if hasattr(value, "bind"):
        return rows_of(table.loader(8, rng=0, sampler=value))
    if hasattr(value, "training_only"):
        return rows_of(table.loader(8, rng=0, transform=value), "x")
    return value.tolist() if isinstance(value, skds.Ragged) else repr(value)


def test_every_pickle_does_what_a_new_object_does():
    fresh = release.objects()
    assert list(fresh) == NAMES
    for name in sorted(fresh.keys() - FOREIGN):
        found, expected = unpickled(name), fresh[name]
        assert type(found) is type(expected), name
        assert behaviour(found) == behaviour(expected), name


def test_every_public_class_and_function_is_among_the_pickles():
    released = (release.HERE / "signatures.txt").read_text().splitlines()
    stored = [*map(unpickled, set(NAMES) - FOREIGN), *unpickled("errors")]
    found = {type(value) for value in stored} | {*unpickled("functions"), skds.training_only}
    assert {getattr(skds, line.split("(")[0].split(".")[0]) for line in released} <= found


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.h5", "a.zarr", "a.root", "ours.h5"])
def test_a_pickled_opened_set_feeds_its_rows_and_notices_a_change(name):
    if name in FOREIGN:
        pytest.skip("This zarr cannot load the pickles of zarr 3.1.")
    used, fresh = (
        unpickled("two files" if name == "a.parquet" else name).only("row").take(slice(60))
        for _ in range(2)
    )
    assert sorted(np.concatenate(rows_of(used.loader(8)))) == list(range(60))
    for path in [Path(name), *Path(name).rglob("*")]:
        path.touch()
    with pytest.raises(skds.StorageError, match="was changed"):
        fresh.load()


@pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])
def test_saved_sets_open_with_their_recipe(cls):
    table = release.table()
    fitted = Recipe.load("recipe.json")
    expected = rounded(fitted(table) | release.kinds())
    for found in (cls.from_npy("ours", verify=True), cls.from_npz("ours.npz")):
        assert (rounded(found), found.recipe) == (expected, fitted)
    for found in (cls.from_hdf5("ours.h5"), cls.open("ours.h5"), cls.open("ours")):
        assert (rounded(found), found.recipe) == (expected, fitted)
    assert cls.open("ours.parquet") == table


def test_a_recipe_is_read_and_written_as_it_was():
    stored = Recipe.load("recipe.json")
    assert rounded(stored) == rounded(release.recipe().fit(release.table(), ref=()))
    stored.save("again.json")
    then, now = (json.loads(Path(name).read_text()) for name in ("recipe.json", "again.json"))
    assert {name: now[name] for name in then} == then


@pytest.mark.parametrize("name", release.RESUMED)
def test_a_loader_state_resumes(name):
    loader = release.resumable(name)
    loader.load_state_dict(STATES[name]["state"])
    assert rows_of(loader) == STATES[name]["rest"]


@pytest.mark.parametrize("name", release.ORDERED)
def test_a_seed_gives_the_order_that_it_gave(name):
    assert list(release.order_digest(name)) == ORDERS[name]


def test_a_fused_set_stays_in_its_old_order_only_after_an_old_state():
    old, later, new = (release.resumable("fused") for _ in range(3))
    old.load_state_dict(STATES["fused"]["state"])
    later.load_state_dict(old.state_dict())
    assert rows_of(later) == STATES["fused"]["rest"] != rows_of(new)[3:]
