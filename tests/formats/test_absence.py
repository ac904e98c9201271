"""What is missing, empty or wrongly served is an error, and never zeros or fewer rows."""

import json
import os
import pickle
import shutil
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from conftest import SECRET
from writers import arrow, hdf5, parquet, table, ttree

from skds import DSS, DSSDisk, StorageError, budgets, from_config


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(budgets, "RETRY_PAUSES", (0,))


def rows(source, **options):
    return DSS.open(source, **options)["row"][:].tolist()


@pytest.mark.parametrize("write", [parquet, arrow, hdf5, ttree])
def test_a_file_of_no_bytes_is_refused_or_skipped(write):
    Path("d").mkdir()
    paths = [write(f"d/{i}", table(2, 2 * i), 2) for i in range(3)]
    Path(paths[1]).write_bytes(b"")
    for source in ("d", "d/*", paths):
        for options in ({}, {"missing": "fill"}):
            with pytest.raises(StorageError, match=r'1\.\w+ has 0 bytes.*missing="skip"'):
                DSS.open(source, **options)
        assert rows(source, missing="skip") == [0, 1, 4, 5]


def test_a_named_file_that_is_absent_is_refused_or_skipped():
    paths = ["gone.parquet", parquet("a", table(2), 2)]
    with pytest.raises(FileNotFoundError, match="gone.parquet"):
        DSS.open(paths)
    assert rows(paths, missing="skip") == [0, 1]
    source = {"name": "open", "path": paths, "missing": "skip"}
    assert next(iter(from_config({"source": source, "loader": {"batch_size": 8}}))).blen == 2
    for nothing in ("gone.parquet", ["gone-*.parquet", "a.parquet"]):
        with pytest.raises(FileNotFoundError, match="All of the files|No file matches"):
            DSS.open(nothing, missing="skip")
    with pytest.raises(ValueError, match="missing must be .*'ignore'"):
        DSS.open(paths, missing="ignore")


def test_a_file_that_parquets_summary_lists_must_be_there():
    written, whole = [], pa.table({"row": range(4), "month": [1, 1, 2, 2]})
    pq.write_to_dataset(whole, "lake", ["month"], metadata_collector=written)
    pq.write_metadata(whole.drop(["month"]).schema, "lake/_metadata", written)
    assert rows("lake") == rows("lake/") == [0, 1, 2, 3]
    shutil.rmtree("lake/month=1")
    with pytest.raises(StorageError, match='_metadata lists .*month=1.*missing="skip"'):
        DSS.open("lake")
    assert rows("lake", missing="skip") == rows("lake/*/*.parquet") == [2, 3]


def test_a_file_that_hugging_face_lists_must_be_there():
    Path("saved").mkdir()
    paths = [Path(arrow(f"saved/data-{i}", table(2, 2 * i), 2)) for i in range(2)]
    state = {"_data_files": [{"filename": path.name} for path in paths]}
    Path("saved/state.json").write_text(json.dumps(state))
    assert rows("saved") == [0, 1, 2, 3]
    paths[0].unlink()
    with pytest.raises(StorageError, match="state.json lists .*data-0.arrow"):
        DSS.open("saved")
    assert rows("saved", missing="skip") == [2, 3]


def test_a_friend_that_was_written_must_be_there():
    sources = [parquet(stem, table(2, first), 2) for stem, first in (("a", 0), ("b", 2))]
    DSS.open(sources, origin=True).to_friends("friends", ["row"])
    Path("friends/a.parquet").unlink()
    with pytest.raises(StorageError, match="lists .*a.parquet, which is missing"):
        DSS.open("friends")
    assert rows("friends", missing="skip") == [2, 3]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("absent", range(3))
@pytest.mark.parametrize("folders", [["d"], ["d/year=1", "d/year=2"]])
def test_every_shard_of_a_series_must_be_there(first, absent, folders):
    for folder in folders:
        Path(folder).mkdir(parents=True)
        stems = [f"{folder}/part-{first + i:05}-of-00003-{i}f" for i in range(3)]
        paths = [parquet(stem, table(1, i), 1) for i, stem in enumerate(stems)]
    whole = [0, 1, 2] * len(folders)
    assert rows("d") == whole
    assert rows(f"{folder}/part-0000[{first}{first + 1}]*") == [0, 1]
    Path(paths.pop(absent)).unlink()
    del whole[absent - 3]
    for place in ("d", "d/*", "d/**/part-*.parquet"):
        with pytest.raises(StorageError, match='lacks 1 of 3 shards.*missing="skip"'):
            DSS.open(place)
        assert rows(place, missing="skip") == whole
    assert rows(paths) == whole[-2:]


def test_an_arrow_stream_that_is_cut_between_batches_is_refused():
    # These values end each batch with the bytes that also mark the end of a stream.
    batch, ends = pa.record_batch({"row": [2**32 - 1]}), []
    with pa.OSFile("a.arrow", "wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
        for _ in range(3):
            writer.write_batch(batch)
            ends.append(file.tell())
    content = Path("a.arrow").read_bytes()
    assert len(rows("a.arrow")) == 3
    for count, end in enumerate(ends, 1):
        Path(path := f"cut{count}.arrow").write_bytes(content[:end])
        with pytest.raises(StorageError, match=f'{path}.* after {count} rows.*missing="skip"'):
            DSS.open(path)
        assert len(rows(path, missing="skip")) == count


def write_part(path, values, name="row", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=values, **options)


def write_virtual(path, sources):
    """Three rows from each source, which skip its first."""
    layout = h5py.VirtualLayout((3 * len(sources),), "int64")
    for i, source in enumerate(sources):
        layout[3 * i : 3 * i + 3] = h5py.VirtualSource(source, "row", (4,))[1:]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("row", layout, fillvalue=-1)
        file["plain"] = np.arange(3 * len(sources))


@pytest.mark.parametrize(
    ("spoil", "filled"),
    [
        (lambda: Path("d/b.h5").unlink(), [-1, -1, -1]),
        (lambda: write_part("d/b.h5", np.arange(4), "renamed"), [-1, -1, -1]),
        (lambda: write_virtual("d/b.h5", ["a.h5", "gone.h5"]), [2, 3, -1]),
        (lambda: write_part("d/b.h5", [4, 5], chunks=(1,)), None),
        (lambda: write_part("d/b.h5", [4, 5]), None),
        (lambda: Path("d/b.h5").write_bytes(b""), None),
        (lambda: write_virtual("d/b.h5", ["a.h5", "all.h5"]), None),
    ],
)
def test_a_virtual_dataset_needs_all_of_its_sources(spoil, filled):
    Path("d").mkdir()
    write_part("d/a.h5", np.arange(4))
    write_part("d/b.h5", np.arange(4, 8))
    write_virtual("d/all.h5", ["a.h5", "b.h5"])
    assert rows("d/all.h5") == [1, 2, 3, 5, 6, 7]
    spoil()
    for load in (DSS.open, DSS.from_hdf5, DSSDisk.from_hdf5, lambda p: rows(p, missing="skip")):
        with pytest.raises(StorageError, match=r"row of .*all\.h5 needs .*\.h5"):
            load("d/all.h5")
    assert DSS.open("d/all.h5", columns=["plain"]).load() == DSS(plain=np.arange(6))
    if filled:
        assert rows("d/all.h5", missing="fill") == [1, 2, 3, *filled]
    else:
        with pytest.raises(StorageError, match="Restore that, or list"):
            DSS.open("d/all.h5", missing="fill")


def test_a_virtual_dataset_may_grow_with_its_source_or_lie_beside_it():
    write_part("a.h5", np.arange(4), maxshape=(None,))
    growing, every = h5py.VirtualLayout((4,), "int64", (None,)), slice(h5py.h5s.UNLIMITED)
    growing[every] = h5py.VirtualSource("a.h5", "row", (4,), maxshape=(None,))[every]
    with h5py.File("all.h5", "w") as file:
        file["plain"], beside = np.arange(4), h5py.VirtualLayout((4,), "int64")
        beside[:] = h5py.VirtualSource(file["plain"])
        file.create_virtual_dataset("row", growing)
        file.create_virtual_dataset("beside", beside)
    assert DSS.open("all.h5").load() == DSS(dict.fromkeys(["plain", "row", "beside"], np.arange(4)))


def test_the_raw_file_of_an_external_dataset_must_be_whole():
    write_part("a.h5", np.arange(1, 6), external="raw.bin")
    assert rows("a.h5") == [1, 2, 3, 4, 5]
    os.truncate("raw.bin", 24)
    with pytest.raises(StorageError, match="raw.bin, which is missing or cut short"):
        DSS.open("a.h5")


@pytest.mark.parametrize("link", [h5py.ExternalLink("gone.h5", "/"), h5py.SoftLink("/gone")])
def test_a_broken_link_is_refused_unless_it_is_unused_or_skipped(link):
    with h5py.File("a.h5", "w") as file:
        file["train/row"], file["valid"], file["scale"] = [1, 2], link, [3]
    for load in (DSS.open, DSS.from_hdf5, lambda path: DSS.open(path, columns=["row"])):
        with pytest.raises(StorageError, match='valid of .* a link to .*gone.*missing="skip"'):
            load("a.h5")
    train = DSS(train=dict(row=[1, 2]))
    assert DSS.open("a.h5", columns=["row"], missing="skip").load() == train
    assert DSS.open("a.h5", columns=["train"]).load() == train
    assert DSS.open("a.h5", columns=["scale"]).blen == 1
    assert rows("a.h5:train") == [1, 2]


def test_odd_datasets_are_errors_only_when_they_are_read():
    with h5py.File("a.h5", "w") as file:
        file["row"] = [1, 2]
        file["targets"] = np.array([file["row"].ref, h5py.Reference()], h5py.ref_dtype)
        file["regions"] = np.array([file["row"].regionref[:1]] * 2, h5py.regionref_dtype)
        file["one"] = file["row"].regionref[:1]
        h5py.h5d.create(file.id, b"clock", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((2,)))
    data = DSS.open("a.h5")
    assert (data["row"][:].tolist(), data["targets"][:].tolist()) == ([1, 2], ["/row", None])
    for name in ("regions", "clock"):
        with pytest.raises(TypeError, match=f"{name}.*columns="):
            data[name][:]
    with pytest.raises(StorageError, match="clock.*columns="):
        DSS.from_hdf5("a.h5")


@pytest.mark.heavy
@pytest.mark.parametrize("version", [2, 3])
def test_a_forbidden_zarr_chunk_is_no_absent_one(web, version):
    zarr.create_array("row.zarr", shape=(6,), chunks=(2,), dtype="i4", zarr_format=version)[:4] = 7
    url = f"{web.url}/row.zarr"
    web.refuses = lambda request: request.path.endswith("/1")
    with pytest.raises(PermissionError, match="row.zarr/(c/)?1 failed"):
        rows(url)
    web.refuses = lambda request: version == 3 and "/." in request.path
    assert rows(url) == [7, 7, 7, 7, 0, 0]
    # This server forbids the names that it does not expect, but tells of an absent chunk.
    web.refuses = lambda request: request.path.endswith(("/1", "key"))
    column = DSS.open(url)["row"]
    assert column[4:].tolist() == [0, 0]
    with pytest.raises(PermissionError, match="1 failed"):
        column[:]
    if version == 3:  # And this one tells of absent files only among the chunks.
        web.refuses = lambda request: request.path.endswith(("/1", "zarr/skds-no-such-key"))
        with pytest.raises(PermissionError, match="1 failed"):
            DSS.open(url)["row"][:4]
    web.reset()
    web.absent = 403
    assert rows(url) == [7, 7, 7, 7, 0, 0]


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_zarr_array_that_only_the_summary_knows_is_not_filled(web):
    group = zarr.open_group("a.zarr", mode="w")
    group["row"] = group["gone"] = np.arange(1, 3)
    zarr.consolidate_metadata("a.zarr")
    shutil.rmtree("a.zarr/gone")
    url = f"{web.url}/a.zarr"
    with pytest.raises(StorageError, match='lists gone, which is missing.*missing="skip"'):
        DSS.open(url)
    for options in ({"missing": "skip"}, {"columns": ["row"]}):
        assert DSS.open(url, **options).load() == DSS(row=[1, 2])


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["web", "s3"])
def test_a_reply_with_another_range_is_refused(request, kind):
    server = request.getfixturevalue(kind)
    np.save("row.npy", np.arange(100))
    if kind == "s3":
        server.fs.put("row.npy", f"{server.bucket}/row.npy")
        data = DSS.open(f"{server.bucket}/row.npy", storage_options=server.options)
    else:
        data = DSS.open(f"{server.url}/row.npy")
    server.faults = ["shifted"] * 2
    with pytest.raises(OSError, match="row.npy failed .*Content-Range was 'bytes 127-"):
        data.load()
    server.faults = ["shifted"]
    assert data["row"][:].tolist() == list(range(100))


@pytest.mark.heavy
@pytest.mark.parametrize("count", [100, 120])
def test_a_file_that_changes_on_ftp_is_an_error(tmp_path, count):
    pytest.importorskip("pyftpdlib")
    from servers import serving_ftp

    np.save("row.npy", np.arange(100))
    os.utime("row.npy", (1e9, 1e9))
    with serving_ftp(tmp_path, SECRET) as address:
        data = DSS.open(f"ftp://me:{SECRET}@{address}/row.npy", origin=True)
        assert data["row"][:].tolist() == list(range(100))
        assert SECRET.encode() not in pickle.dumps(data)
        np.save("row.npy", -np.arange(count))
        with pytest.raises(StorageError, match="row.npy was changed"):
            data.load()


class LikeAzure(fsspec.AbstractFileSystem):
    """As adlfs, it answers from a folder's last listing, and forgets only the path it is told."""

    protocol = "likeazure"

    def _details(self, path):
        return {"name": path, "type": "file", "size": Path(path).stat().st_size} | {
            "etag": Path(path).read_bytes().hex()
        }

    def ls(self, path, detail=True):
        self.dircache[path] = [self._details(file.as_posix()) for file in Path(path).iterdir()]
        return self.dircache[path]

    def info(self, path):
        return (self._ls_from_cache(path) or [self._details(path)])[0]

    def invalidate_cache(self, path=None):
        self.dircache.clear() if path is None else self.dircache.pop(path, None)

    def cat_file(self, path, start=None, end=None):
        return Path(path).read_bytes()[start:end]


def test_a_listing_that_a_client_remembers_hides_no_change():
    fsspec.register_implementation("likeazure", LikeAzure, clobber=True)
    Path("box").mkdir()
    np.save("box/row.npy", np.arange(100))
    data = DSS.open("likeazure://box/row.npy")
    fsspec.filesystem("likeazure").ls("box")
    assert data["row"][:].tolist() == list(range(100))
    fsspec.filesystem("likeazure").ls("box")
    np.save("box/row.npy", -np.arange(100))
    with pytest.raises(StorageError, match="row.npy was changed"):
        data.load()
