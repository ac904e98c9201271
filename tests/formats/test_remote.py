import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import SHARES, assert_aligned, flat, numbered, rows_of
from writers import each_writer, hdf5, parquet, table

from skds import DSS, DSSDisk, DSSLazy, Ragged, StorageError, budgets

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(budgets, "RETRY_PAUSES", (0, 0, 0))


def uploaded(s3, path, **options):
    s3.fs.put(path, f"{s3.bucket}/{path}", recursive=True)
    s3.reset()
    return DSS.open(f"{s3.bucket}/{path}", storage_options=s3.options, **options)


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*"))


@each_writer
def test_every_format_opens_in_an_object_store(s3, write):
    data = uploaded(s3, write("a", table(100), 50))
    batches = list(data.loader(32, rng=0))
    assert sorted(flat(rows_of(batches))) == list(range(100))
    assert_aligned(batches[0])


@pytest.mark.parametrize("write", [parquet, hdf5])
def test_an_epoch_fetches_its_columns_once_and_many_at_a_time(web, write):
    path = write("a", table(40_000, width=32), 500)
    size = Path(path).stat().st_size
    data = DSS.open(f"{web.url}/{path}")
    assert web.sent < size / 20
    web.reset()
    web.delay = 0.5
    assert sum(batch.blen for batch in data.loader(256, rng=0)) == 40_000
    assert 0.9 * size < web.sent < 1.05 * size
    assert web.had_three_at_once.is_set()
    web.reset()
    data.split(SHARES, stratify="y")
    assert web.sent < size / 20


def test_zarr_on_a_web_server_needs_no_listing(web):
    import zarr

    zarr.create_array("x.zarr", shape=(12,), chunks=(4,), dtype="i4")[:8] = np.arange(8)
    assert DSS.open(f"{web.url}/x.zarr")["x"][:].tolist() == [*range(8), 0, 0, 0, 0]


@pytest.mark.parametrize("fault", ["error", "cut", "short"])
def test_passing_failures_are_retried_and_lasting_ones_name_the_url(web, fault):
    url = f"{web.url}/{parquet('a', table(100), 100)}"
    data = DSS.open(url)
    web.faults = [fault] * 2
    assert data["row"][:].tolist() == list(range(100))
    web.faults = [fault] * 100
    with pytest.raises(OSError, match=url):
        data["row"][:]


def test_a_failing_server_is_not_taken_for_a_missing_file(web):
    url = f"{web.url}/{parquet('a', table(3), 3)}"
    web.faults = ["error"] * 100
    with pytest.raises(OSError, match="503") as caught:
        DSS.open(url)
    assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("fault", ["error", "cut", "short"])
def test_passing_failures_of_s3_are_retried(s3, fault):
    data = uploaded(s3, parquet("a", table(100), 100))
    s3.faults = [fault]
    assert data["row"][:].tolist() == list(range(100))
    assert not s3.faults


def test_an_object_that_is_replaced_is_an_error(s3):
    columns = table(100)
    np.save("x.npy", columns["x"])
    data = uploaded(s3, "x.npy")
    np.save("x.npy", columns["x"] + 1)
    uploaded(s3, "x.npy")
    with pytest.raises(StorageError, match=f"{s3.bucket}/x.npy was changed"):
        data["x"][:]


def rows_through_cache(url, limit):
    data = DSS.open(url, cache="cache", cache_bytes=limit)
    return sorted(flat(rows_of(data.loader(500))))


def test_the_cache_serves_later_epochs_and_survives_damage(web):
    url = f"{web.url}/{parquet('a', table(5000, width=16), 250)}"
    rows_through_cache(url, None)
    web.reset()
    assert rows_through_cache(url, None) == list(range(5000))
    assert not web.sent
    for path in Path("cache").glob("*.skds-range"):
        path.write_bytes(bytes(path.stat().st_size))
    assert rows_through_cache(url, None) == list(range(5000))
    time.sleep(0.01)
    parquet("a", table(5000, first=7, width=16), 250)
    assert rows_through_cache(url, None) == list(range(7, 5007))


def test_processes_share_a_cache_within_its_limit(web):
    url = f"{web.url}/{parquet('a', table(20_000, width=16), 250)}"
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = list(pool.map(rows_through_cache, [url] * 4, [300_000] * 4))
    assert results == [list(range(20_000))] * 4
    assert 100_000 < size_of("cache") <= 300_000


@pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])
def test_a_saved_directory_comes_back_from_an_object_store(s3, cls):
    data = numbered(20)
    data["r"], data["t"] = Ragged(np.arange(20), np.arange(21)), ["é", None] * 10
    data = data.split({"a": 0.5, "b": 0.5}, rng=0)
    data["scale"], data.attrs["unit"] = 2.5, "m"
    url = f"{s3.bucket}/set"
    numbered(3).to_npy(url, storage_options=s3.options)
    data.to_npy(url, clean=True, storage_options=s3.options)
    back = cls.from_npy(url, storage_options=s3.options, verify=True)
    assert (type(back), back.attrs) == (cls, {"unit": "m"})
    assert back.load() == data
    s3.fs.get(url, "copy", recursive=True)
    assert DSS.from_npy("copy") == data
    assert len(list(Path("copy").iterdir())) == 2 * 8 + 2


def test_a_failed_upload_leaves_the_old_set_or_none(s3):
    url, options = f"{s3.bucket}/set", dict(storage_options=s3.options)
    for uploads in range(4):  # three arrays, and then the manifest
        s3.method, s3.faults = "PUT", [None] * uploads + ["denied"]
        with pytest.raises(PermissionError, match=url):
            numbered(5).to_npy(url, **options)
        with pytest.raises(FileNotFoundError):
            DSS.from_npy(url, **options)
    numbered(3).to_npy(url, **options)
    s3.faults = [None] * 3 + ["denied"]
    with pytest.raises(PermissionError):
        numbered(5).to_npy(url, **options)
    assert DSS.from_npy(url, **options) == numbered(3)
    numbered(4).to_npy(url, force=True, **options)
    assert len(s3.fs.find(url)) == 4


def test_what_a_store_cannot_do_safely_is_refused(s3, web):
    url, options = f"{s3.bucket}/set", dict(storage_options=s3.options)
    with pytest.raises(ValueError, match="no lock"):
        numbered(3).to_npy(url, clean=False, **options)
    with pytest.raises(ValueError, match="not in an object store"):
        numbered(3).to_npy(f"{web.url}/set")
    s3.fs.pipe(f"{url}/theirs.npy", b"x")
    with pytest.raises(FileExistsError, match="theirs.npy"):
        numbered(3).to_npy(url, **options)


@pytest.mark.parametrize("store", ["web", "s3"])
def test_a_busy_server_is_waited_for_and_a_trickle_is_given_up(store, request, monkeypatch):
    server, path = request.getfixturevalue(store), parquet("a", table(4000), 4000)
    data = uploaded(server, path) if store == "s3" else DSS.open(f"{server.url}/{path}")
    monkeypatch.setattr(budgets, "RETRY_SECONDS", 0.1)
    server.faults, began = ["busy"], time.monotonic()
    assert data["row"][:].tolist() == list(range(4000))
    assert time.monotonic() - began >= 1
    monkeypatch.setattr(budgets, "SILENCE_SECONDS", 0.3)
    server.faults = ["trickle"] * 9
    with pytest.raises(TimeoutError, match="a.parquet"):
        data["row"][:]
    server.reset()


@pytest.mark.parametrize("store", ["web", "s3"])
def test_headers_that_trickle_are_given_up(store, request, monkeypatch):
    monkeypatch.setattr(budgets, "SILENCE_SECONDS", 0.4)
    monkeypatch.setattr(budgets, "RETRY_PAUSES", ())
    server, path = request.getfixturevalue(store), parquet("a", table(40_000), 40_000)
    data = uploaded(server, path) if store == "s3" else DSS.open(f"{server.url}/{path}")
    server.faults = ["headers"] * 9
    with pytest.raises(TimeoutError, match="a.parquet"):
        data["row"][:]
    server.reset()


@pytest.mark.parametrize(
    "denial",
    [
        OSError("Forbidden: b/bucket/o\nno access"),  # These two are as gcsfs raises them,
        type("HttpError", (Exception,), {"code": 401})(),
        type("HttpResponseError", (Exception,), {"status_code": 403})(),  # and these as adlfs does.
        type("ClientAuthenticationError", (Exception,), {})(),
    ],
)
def test_a_denial_is_not_tried_again(denial, monkeypatch):
    asked = Mock(side_effect=denial)
    monkeypatch.setattr(MemoryFileSystem, "info", asked)
    with pytest.raises(PermissionError, match="a.parquet"):
        DSS.open("memory://a.parquet")
    assert asked.call_count == 1


def test_one_path_on_two_hosts_is_two_files():
    from servers import serving_ftp

    for name in "ab":
        DSS(host=[name]).to_parquet(f"{name}/t/0.parquet")
    with serving_ftp(Path("a"), "word") as first, serving_ftp(Path("b"), "word") as second:
        urls = [f"ftp://me:word@{host}/t/*.parquet" for host in (first, second, first)]
        data = DSS.open(urls, origin=True)
        assert data["host"][:].tolist() == ["a", "b"]
        names = [f"ftp://{host}/t/0.parquet" for host in (first, second)]
        assert data.to_pandas(decode=True)["file"].tolist() == names
        with pytest.raises(FileNotFoundError, match=f"^ftp://{first}/gone.parquet does"):
            DSS.open(f"ftp://me:word@{first}/gone.parquet")


def test_zipped_zarr_opens_on_ftp():
    import zarr
    from servers import serving_ftp

    zarr.open_group("a.zarr")["x"] = np.arange(3)
    shutil.make_archive("a.zarr", "zip", "a.zarr")
    with serving_ftp(Path(), "word") as host:
        assert DSS.open(f"ftp://me:word@{host}/a.zarr.zip").load() == DSS(x=np.arange(3))


def test_folders_in_a_url_are_unescaped(web):
    for folder in ("k=x", "k=a%2Fb"):
        DSS(v=[1]).to_parquet(f"t/{folder}/0.parquet")
    data = DSS.open([f"{web.url}/t/{folder}/0.parquet?a=b" for folder in ("k%3Dx", "k%3Da%252Fb")])
    assert data["k"][:].tolist() == ["x", "a/b"]


def test_an_etag_may_be_quoted_in_one_reply_and_bare_in_another(monkeypatch):
    MemoryFileSystem().put(parquet("a", table(9), 9), "/etags/a.parquet")
    info, etag = MemoryFileSystem.info, {"etag": "0x8D"}
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *args, **kw: info(*args, **kw) | etag)
    data = DSS.open("memory://etags/a.parquet")
    etag["etag"] = '"0x8D"'
    assert data["row"][:].tolist() == list(range(9))
    etag["etag"] = '"0x8E"'
    with pytest.raises(StorageError, match="changed"):
        data["row"][:]


@pytest.mark.parametrize("end", ["", "/", "?signed=yes"])
def test_a_saved_directory_opens_on_a_web_server_that_lists_nothing(web, end):
    data = DSS(train={"größe x": [1, 2], "name": ["a", "bc"]})
    data.to_npy("saved")
    web.refuses = lambda request: "?" in end and "signed" not in request.args
    url = f"{web.url}/saved{end}"
    assert DSS.open(url).load() == DSS.from_npy(url) == data
