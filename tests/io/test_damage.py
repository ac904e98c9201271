"""A damaged or changed file gives an error, and never other values."""

import copy
import json
import os
import pickle
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SHARES, assert_aligned, numbered, posix_only
from writers import hdf5, parquet, table

from skds import DSS, DSSDisk, DSSLazy, Ragged, Recipe, StorageError, budgets

READERS = {
    "npy": [
        DSS.from_npy,
        lambda place: DSSDisk.from_npy(place).load(),
        lambda place: DSSLazy.from_npy(place).load(),
        lambda place: DSS.open(place).load(),
    ],
    "npz": [DSS.from_npz, DSSDisk.from_npz],
    "hdf5": [DSS.from_hdf5, lambda place: DSS.open(place, format="hdf5").load()],
    "parquet": [lambda place: DSS.open(place, format="parquet").load()],
}


def varied(rng, format, rows=60):
    data = DSS(
        x=rng.random((rows, 3)),
        jets=Ragged.from_rows([rng.random(n) for n in rng.integers(0, 3, rows)]),
        name=np.array([f"é{n}" for n in rng.integers(0, 9, rows)], object),
    )
    data.attrs["unit"] = "GeV"
    if format == "parquet":
        return data
    return data.split(SHARES, rng=0) | {"code": np.array(["a", "é€"]), "title": "é", "scale": 2.5}


def flipped(content, bit):
    damaged = bytearray(content)
    damaged[bit // 8] ^= 1 << bit % 8
    return damaged


def flip_last_bit(path):
    content = Path(path).read_bytes()
    Path(path).write_bytes(flipped(content, 8 * len(content) - 1))


@pytest.mark.filterwarnings("ignore::skds.SkdsWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("format", READERS)
def test_a_flipped_bit_never_gives_other_values(format, shrink_budgets):
    rng, flips = np.random.default_rng(0), int(os.environ.get("FLIPPED_BITS", "120"))
    data = varied(rng, format)
    getattr(data, f"to_{format}")("set")
    shrink_budgets(rng)
    paths = sorted(Path("set").glob("[!.]*")) or [Path("set")]
    sizes = np.array([path.stat().st_size for path in paths])
    errors = 0
    for _ in range(flips):
        path = rng.choice(paths, p=sizes / sizes.sum())
        content = path.read_bytes()
        path.write_bytes(flipped(content, bit := rng.integers(8 * len(content))))
        try:
            loaded = rng.choice(READERS[format])("set")
        except StorageError as error:
            assert "set" in str(error)  # noqa: PT017
            errors += 1
        else:
            assert (loaded, loaded.attrs) == (data, data.attrs), (path, bit)
        path.write_bytes(content)
    assert errors > flips / 3


def test_damage_to_the_list_of_an_npz_files_members_hides_none():
    numbered(3).to_npz("set.npz")
    content = Path("set.npz").read_bytes()
    comment_length = content.index(b"PK\x01\x02") + 32
    Path("set.npz").write_bytes(flipped(content, 8 * comment_length + 12))
    with pytest.raises(StorageError, match="set.npz"):
        DSS.from_npz("set.npz")


def test_damage_to_the_links_of_an_hdf5_file_does_not_end_the_process():
    DSS.fromkeys(range(20), (1,)).to_hdf5("set.h5")
    content = Path("set.h5").read_bytes()
    Path("set.h5").write_bytes(flipped(content, 8 * content.index(b"FRHP") + 170))
    for use in (*READERS["hdf5"], numbered(3).to_hdf5):
        with pytest.raises(OSError, match="set.h5"):
            use("set.h5")


def test_other_readers_verify_the_checksums_of_hdf5_too():
    varied(np.random.default_rng(0), "hdf5").to_hdf5("set.h5")
    with h5py.File("set.h5") as file:
        assert all(dataset.fletcher32 for dataset in file.values() if dataset.shape)
        assert file["code"].asstr()[:].tolist() == ["a", "é€"]


def test_a_mapped_file_is_verified_when_most_of_it_is_copied():
    numbered(5000).to_npy("set")
    flip_last_bit("set/x.npy")
    mapped = DSSDisk.from_npy("set")
    parts = mapped.lazy().split(dict.fromkeys(["train", "valid", "test"], 1 / 3))
    copies = [mapped.load, parts.load, pickle.loads(pickle.dumps(mapped)).load]
    for use in [*copies, lambda: mapped.to_npy("other"), lambda: mapped.to_npz("other.npz")]:
        with pytest.raises(StorageError, match="x.npy does not match its checksum"):
            use()
    assert mapped.lazy().take(slice(10)).load() == numbered(10)
    for cls in (DSS, DSSDisk):
        assert cls.from_npy("set", verify=False).load()["x"][-1, 1] == 4999


def test_a_manifest_may_be_edited_once_its_checksum_is_removed():
    numbered(3).to_npy("set")
    Path("set/y.npy").unlink()
    content = json.loads(Path("set/skds.json").read_text())
    del content["entries"][-1], content["checksum"]
    Path("set/skds.json").write_text(json.dumps(content))
    assert DSS.from_npy("set") == numbered(3).drop("y")


def test_the_sha256_of_an_older_directory_is_verified_also_after_a_merge():
    shutil.copytree(Path(__file__).parents[1] / "released/format_1", "set")
    flip_last_bit("set/early_x.npy")
    for _ in range(2):
        with pytest.raises(StorageError, match="early_x.npy.* does not match its checksum"):
            DSS.from_npy("set")
        DSS(test=dict(more=[1])).to_npy("set", clean=False)


@pytest.mark.heavy
@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_a_download_is_verified(s3, cls):
    url, data = f"{s3.bucket}/set", varied(np.random.default_rng(0), "npy")
    data.to_npy(url, storage_options=s3.options)
    assert cls.from_npy(url, storage_options=s3.options) == data
    (path,) = s3.fs.glob(f"{url}/train_x*")
    s3.fs.pipe_file(path, bytes(flipped(s3.fs.cat_file(path), 2000)))
    with pytest.raises(StorageError, match="train_x.* does not match its checksum"):
        cls.from_npy(url, storage_options=s3.options)
    assert cls.from_npy(url, verify=False, storage_options=s3.options) != data


@posix_only
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("change", ["written over", "cut short"])
@pytest.mark.parametrize("cls", [DSSDisk, DSSLazy])
def test_a_mapped_file_that_changes_in_an_epoch_is_an_error(cls, change, shuffle, monkeypatch):
    monkeypatch.setattr(budgets, "FIRST_BLOCK_BYTES", 4000)
    monkeypatch.setattr(budgets, "BLOCK_BYTES", 4000)
    numbered(5000).to_npy("set")
    data = cls.from_npy("set")
    batches = iter(data.loader(10, shuffle=shuffle))
    next(batches)  # The first block is read before any thread starts.
    time.sleep(0.02)
    if change == "written over":
        np.save("set/x.npy", -numbered(5000)["x"])
    else:
        os.truncate("set/x.npy", 0)
    for use in (lambda: list(map(assert_aligned, batches)), data.load):
        with pytest.raises(StorageError, match="x.npy was changed"):
            use()


@posix_only
@pytest.mark.parametrize("size", [None, 0])
@pytest.mark.parametrize("is_view", [False, True])
def test_the_methods_of_a_disk_set_notice_a_mapped_file_that_changed(size, is_view):
    numbered(5000).to_npy("set")
    data = DSSDisk.from_npy("set")
    if is_view:
        data = DSSLazy.concatenate(data.lazy().take(np.arange(2500)), data.lazy().shuffle(0))
    time.sleep(0.02)
    np.save("set/y.npy", -numbered(5000)["y"])
    os.truncate("set/y.npy", Path("set/y.npy").stat().st_size if size is None else size)
    for use in (
        lambda: data.shuffle(0),
        lambda: data.take([1, 4000]),
        lambda: data.split(SHARES, stratify="y"),
        lambda: data.filter(lambda y: y > 0, "y"),
        lambda: data.define("z", np.negative, "y"),
        lambda: data.map(np.negative),
        lambda: data.map_chunks(lambda chunk: chunk),
        lambda: DSSDisk.concatenate(data, data),
        lambda: Recipe().standardize("y").fit(data, ref=()),
        lambda: copy.deepcopy(data),
        data.to_pandas,
        *([lambda: data["y"][:]] if is_view else []),
    ):
        with pytest.raises(StorageError, match="y.npy was changed"):
            use()
    assert data.drop("y").take([7])["row"].tolist() == [7]


@posix_only
@pytest.mark.parametrize("move", [shutil.copy2, os.replace])
@pytest.mark.parametrize("write", [hdf5, parquet, "npy"])
def test_a_file_that_is_replaced_by_one_of_its_size_and_time_is_an_error(write, move):
    if write == "npy":
        np.save(path := "a.npy", np.arange(40))
    else:
        path = write("a", table(40), 10)
    relabelled = DSS.open(path)
    time.sleep(0.02)
    Path(path).chmod(0o600)
    os.link(path, "backup")
    assert relabelled.load().blen == 40
    data = DSS.open(path)
    time.sleep(0.02)
    move(shutil.copy2(path, "other"), path)
    with pytest.raises(StorageError, match="was changed or removed"):
        data.load()
