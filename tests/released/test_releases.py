"""What users stored with 0.2 and 0.3 opens, and their loaders resume. Nothing is patched."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import second_release
import third_release
import zarr
from fsspec.implementations.local import LocalFileSystem
from helpers import rows_of
from pinning import (
    HERE,
    assert_same,
    behaviour,
    copy_files,
    pickle_names,
    stored_behaviour,
    table,
    unpickled,
)

import skds
from skds import DSS, DSSDisk, DSSLazy, Recipe, SkdsWarning

# These hold zarr's own objects, which load only in the version that made them, and a PosixPath.
FOREIGN = set() if zarr.__version__.startswith("3.1.") else {(2, "a.zarr")}
if zarr.__version__ != "3.1.6" or os.name != "posix":
    FOREIGN |= {(2, "a Zarr array"), (3, "a Zarr array")}
if os.name != "posix":  # Its URL ends in a path as Linux writes it.
    FOREIGN |= {(3, "an archive")}
# These name the function `out_of_fold`, which is gone.
FOREIGN |= {(2, "functions"), (3, "functions")}
BEHAVIOUR = {release: stored_behaviour(release) for release in (2, 3)}
STATES = {release: json.loads((HERE / f"states_{release}.json").read_text()) for release in (2, 3)}
ORDERS = json.loads((HERE / "orders.json").read_text())
each_class = pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])


@pytest.fixture(autouse=True)
def _files():
    copy_files()


def assert_saved_set(found, cls, expected, name):
    assert_same(behaviour(found), expected | {"kind": cls.__name__}, name)


@pytest.mark.parametrize("release", BEHAVIOUR)
def test_every_pickle_does_what_it_did(release):
    for name in pickle_names(release):
        if (release, name) not in FOREIGN:
            assert_same(behaviour(unpickled(release, name)), BEHAVIOUR[release][name], name)


@pytest.mark.parametrize("release", BEHAVIOUR)
def test_a_pickled_opened_set_feeds_its_rows_and_notices_a_change(release):
    for name in ["a.parquet", "a.arrow", "a.h5", "a.zarr", "a.root", "ours.h5"]:
        if (release, name) in FOREIGN:
            continue
        used, fresh = (
            unpickled(release, "two files" if name == "a.parquet" else name)
            .only("row")
            .take(slice(60))
            for _ in range(2)
        )
        assert sorted(np.concatenate(rows_of(used.loader(8)))) == list(range(60))
        for path in [Path(name), *Path(name).rglob("*")]:
            path.touch()
        with pytest.raises(skds.StorageError, match="was changed"):
            fresh.load()


@each_class
def test_sets_that_0_2_saved_open_with_their_recipe(cls):
    sets = [cls.from_npy("ours", verify=True), cls.from_npz("ours.npz"), cls.from_hdf5("ours.h5")]
    for found in (*sets, cls.open("ours.h5"), cls.open("ours")):
        assert_saved_set(found, type(found), BEHAVIOUR[2]["saved"], "ours")
        assert found.recipe == Recipe.load("recipe.json")
    assert cls.open("ours.parquet") == table()


@each_class
def test_sets_and_friends_that_0_3_saved_open(cls):
    for name in third_release.SAVED_FILES + third_release.FRIENDS:
        found = third_release.opened_as(cls, name)
        assert_saved_set(found, type(found), BEHAVIOUR[3][name], name)
    for name in ("full", "plain", "kinds"):
        assert_saved_set(cls.from_npy(name, verify=True), cls, BEHAVIOUR[3][name], name)
        assert_saved_set(cls.from_hdf5(f"{name}.h5"), cls, BEHAVIOUR[3][name], name)


def with_every_fact(name):
    is_pickle = name.startswith("every")
    return unpickled(3, name) if is_pickle else third_release.opened_as(DSS, name)


@pytest.mark.parametrize(
    "name", ["full", "full.npz", "full.h5", "plain", "plain.npz", "plain.h5", "every fact"]
)
def test_a_set_of_0_3_knows_what_it_knew(name):
    data = with_every_fact(name)
    counts = data.map_chunks(lambda chunk: {"n": [chunk.blen]})
    assert {part: sum(counts[part, "n"]) for part in ("fit", "hold")} == {"fit": 45, "hold": 15}
    summary = repr(data["fit"].only("features").describe())
    assert all(feature in summary for feature in ("name", "t_hour"))
    (friend,) = data.to_friends("scores", ["y"]).values()
    assert pq.read_table(friend)["y"].to_pylist() == table()["y"].tolist()
    # The split left seams, so a window of rows that were no neighbours must not come unremarked.
    try:
        with warnings.catch_warnings(action="error"):
            windows = data["fit"].only("row").windows(2)["row"][:]
    except (skds.SkdsWarning, ValueError) as error:
        assert "split" in str(error)  # noqa: PT017
    else:
        assert set(np.diff(windows).ravel()) == {1}


@pytest.mark.parametrize(
    ("release", "name"), [(2, "recipe.json"), *((3, name) for name in third_release.RECIPES)]
)
def test_a_recipe_gives_what_it_gave_also_once_saved_again(release, name):
    Recipe.load(name).save("again.json")
    for path in (name, "again.json"):
        assert_same(behaviour(Recipe.load(path)), BEHAVIOUR[release][name], path)


@pytest.mark.parametrize(("release", "name"), [(r, name) for r in STATES for name in STATES[r]])
def test_a_loader_state_resumes(release, name):
    stored = STATES[release][name]
    first, second = (third_release.resumable(name) for _ in range(2))
    settings = stored["state"]["settings"]
    if settings["shuffle"] == "lanes" or settings.get("stratify"):
        assert_starts_its_epoch_again(first, second, stored["state"])
        return
    first.load_state_dict(stored["state"])
    second.load_state_dict(first.state_dict())
    assert rows_of(first)[:20] == rows_of(second)[:20] == stored["rest"]


def assert_starts_its_epoch_again(loader, fresh, state):
    with pytest.warns(SkdsWarning, match=f"epoch {state['epoch']} starts again"):
        loader.load_state_dict(state)
    assert (loader.epoch, loader.global_step) == (state["epoch"], state["epoch"] * len(loader))
    for _ in range(state["epoch"]):
        list(fresh)
    assert rows_of(loader) == rows_of(fresh)


def padded_records(monkeypatch):
    records = np.full(60 * 16, 7, "u1").view(np.dtype("i1,f8", align=True))
    return DSS(row=np.arange(60), x=records)


def small_folder(monkeypatch):
    def sized(self, path, info=LocalFileSystem.info, **options):
        details = info(self, path, **options)
        return details | {"size": 60} if details["type"] == "directory" else details

    monkeypatch.setattr(LocalFileSystem, "info", sized)
    return DSS.open("a.zarr")


@pytest.mark.parametrize("data", [padded_records, small_folder])
def test_a_state_resumes_whose_digest_saw_more_than_the_values(data, monkeypatch):
    """0.1 wrote the state on the records, and 0.2 that on the folder."""
    stored = json.loads((HERE / "states_digests.json").read_text())[data.__name__]
    loader = data(monkeypatch).loader(8, rng=1)
    if data is small_folder:
        assert_starts_its_epoch_again(loader, data(monkeypatch).loader(8, rng=1), stored["state"])
        return
    loader.load_state_dict(stored["state"])
    assert rows_of(loader) == stored["rest"]


@pytest.mark.parametrize("name", second_release.ORDERED)
def test_a_seed_gives_the_order_that_it_gave(name):
    assert list(second_release.order_digest(name)) == ORDERS[name]
