"""An opened set gives the bytes of the files as they were opened, or an error."""

import os
import pickle
import shutil
import tarfile
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from fsspec.implementations.local import LocalFileSystem
from helpers import SHARES, numbered, posix_only, rows_of
from writers import CHUNKED, arrow, hdf5, parquet, table

from skds import DSS, Ragged, SkdsWarning, StorageError, budgets


def test_threads_take_turns_in_a_store_that_shares_one_file(monkeypatch):
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 0)
    np.save("big.npy", np.arange(2_000_000))
    with tarfile.open("p.tar", "w") as archive:
        archive.add("big.npy")
    data = DSS.open("tar://big.npy::p.tar")
    for _ in range(6):
        np.testing.assert_array_equal(data.load()["big"], np.arange(2_000_000))


@pytest.mark.heavy
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("change", ["removed", "replaced", "rewritten after a read"])
def test_zarr_that_changes_on_a_web_server_is_an_error(web, change, version):
    def write(first):
        values = np.arange(first, first + 12)
        return zarr.create_array("x.zarr", data=values, chunks=(4,), zarr_format=version)

    array = write(1)
    data = DSS.open(f"{web.url}/x.zarr")
    time.sleep(0.02)
    if change == "rewritten after a read":
        data.load()
        array[:] = 7
    else:
        shutil.rmtree("x.zarr")
    if change == "replaced":
        write(100)
    with pytest.raises(StorageError, match="x.zarr.* was changed or removed"):
        data.load()


def test_a_virtual_dataset_needs_its_sources():
    Path("folder").mkdir()
    with h5py.File("folder/part.h5", "w") as file:
        file["x"] = np.arange(1, 6)
    layout = h5py.VirtualLayout((5,), "int64")
    layout[:] = h5py.VirtualSource("part.h5", "x", (5,))
    with h5py.File("folder/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    data = DSS.open("folder/all.h5")
    assert data["x"][:].tolist() == [1, 2, 3, 4, 5]
    Path("folder/part.h5").unlink()
    with pytest.raises(StorageError, match="part.h5 was changed or removed"):
        data.load()


@posix_only
@pytest.mark.parametrize("rows", [3, 5000])
@pytest.mark.parametrize("name", ["x", "jets", "sparse"])
def test_a_file_of_an_opened_directory_that_is_written_over_is_an_error(name, rows):
    saved = numbered(5000) | {"jets": Ragged(np.arange(5000), np.arange(5001))}
    (saved | {"sparse": scipy.sparse.eye_array(5000).tocsr()}).to_npy("set")
    data = DSS.open("set")
    assert data["jets"].offsets[-1] == len(data["x"].T[0]) == 5000
    time.sleep(0.02)
    np.save(f"set/{name}.npy", np.zeros(rows))
    for use in (data.load, lambda: data[name][4000:], lambda: list(data.loader(64))):
        with pytest.raises(StorageError, match=f"{name}.npy was changed"):
            use()


@posix_only
def test_an_opened_directory_keeps_its_rows_when_the_set_is_saved_anew():
    numbered(500).to_npy("set")
    data = DSS.open("set")
    data.shuffle(0).to_npy("set")
    assert data.load() == numbered(500)


@pytest.mark.heavy
def test_a_file_with_no_version_is_not_cached(web):
    web.hidden = ["ETag", "Last-Modified"]
    for first in (0, 10):
        np.save("x.npy", np.arange(first, first + 10))
        with pytest.warns(SkdsWarning, match="no version of .*x.npy"):
            assert DSS.open(f"{web.url}/x.npy", cache="cache")["x"][0] == first


def test_files_of_one_name_size_and_time_do_not_share_a_cache():
    for first in (0, 10):
        np.save("x.npy", np.arange(first, first + 10))
        os.utime("x.npy", (1e9, 1e9))
        with tarfile.open(f"{first}.tar", "w") as archive:
            archive.add("x.npy")
        assert DSS.open(f"tar://x.npy::{first}.tar", cache="cache")["x"][0] == first
    assert list(Path("cache").glob("*.skds-range"))


@pytest.mark.heavy
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_cache_is_named_and_passed_by(web, monkeypatch):
    url = f"{web.url}/{parquet('a', table(100), 10)}"
    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda _, content: write(Path("/dev/full"), content))
    with pytest.warns(SkdsWarning, match="the cache .*shelf .No space left") as caught:
        rows = DSS.open(url, cache="shelf").load()["row"]
    assert (rows.tolist(), len(caught)) == (list(range(100)), 1)


@pytest.mark.heavy
def test_a_remote_arrow_file_fails_as_others_do(web, monkeypatch):
    monkeypatch.setattr(budgets, "RETRY_PAUSES", ())
    url = f"{web.url}/{arrow('a', table(40_000, width=8), 5000)}"
    data = DSS.open(url)
    Path("a.arrow").unlink()
    with pytest.raises(StorageError, match=f"^{url} was changed or removed[^\n]*$"):
        data.load()


@pytest.mark.filterwarnings("ignore:shuffle=True needs")
@pytest.mark.parametrize("shuffle", [True, False, "lanes"])
def test_a_state_of_one_fold_is_refused_by_another(shuffle):
    folds = DSS.open(parquet("a", table(100), 10)).folds(2, rng=0)
    first, second = (fold["train"].loader(8, rng=0, shuffle=shuffle) for fold in folds)
    with pytest.raises(ValueError, match="other data or settings"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("write", CHUNKED)
def test_a_state_fits_a_copy_of_its_files_and_no_others(write):
    def loader(stem, order):
        path = write(stem, {name: values[order] for name, values in table(40).items()}, 10)
        return DSS.open(path).split(SHARES, rng=0)["train"].loader(8, rng=0)

    first = loader("a", slice(None))
    state, again = first.state_dict(), loader("b", slice(None))
    again.load_state_dict(state)
    assert rows_of(again) == rows_of(first)
    with pytest.raises(ValueError, match="other data or settings"):
        loader("c", slice(None, None, -1)).load_state_dict(state)


def test_a_state_fits_a_zarr_folder_whatever_size_the_file_system_gives_it(monkeypatch):
    def loader(folder_size):
        def sized(self, path, **options):
            found = info(self, path, **options)
            return found | {"size": folder_size} if found["type"] == "directory" else found

        monkeypatch.setattr(LocalFileSystem, "info", sized)
        return DSS.open("a.zarr").loader(8, rng=0)

    zarr.open_group("a.zarr", mode="w").create_array("row", data=np.arange(40), chunks=(10,))
    info = LocalFileSystem.info
    first, again = loader(60), loader(0)
    batches = iter(first)
    done = [next(batches)["row"]]
    again.load_state_dict(first.state_dict())
    assert sorted(np.concatenate(done + rows_of(again))) == list(range(40))


def test_a_pickled_zarr_set_holds_none_of_zarrs_own_objects():
    zarr.open_group("a.zarr", mode="w").create_array("row", data=np.arange(40), chunks=(10,))
    content = pickle.dumps(DSS.open("a.zarr"))
    assert b"zarr.core" not in content
    assert pickle.loads(content)["row"][:].tolist() == list(range(40))


def test_joined_sets_keep_each_row_tied_to_its_file():
    paths = [hdf5(stem, table(3, first), 2) for stem, first in (("a", 0), ("b", 10), ("c", 20))]
    first, second = DSS.open(paths[:2], origin=True), DSS.open(paths[:0:-1], origin=True)
    for joined in (DSS.concatenate(first, second), DSS(p=first, q=second).fuse("p", "q")):
        files = [Path(joined.attrs["files"][number]).name for number in joined["file"]]
        assert files == [paths[row // 10] for row in joined["row"]]
        assert len(joined.attrs["files"]) == 3
