"""Secrets reach workers, and nothing that is kept or shown."""

import copy
import importlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import methodcaller
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from conftest import SECRET
from helpers import SHARES, flat, numbered, rows_of
from writers import each_writer, parquet, table, zarr_group

from skds import DSS, DSSLazy, budgets, from_config
from skds.io import credentials

pytestmark = pytest.mark.heavy

ROWS = list(range(40))


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(budgets, "RETRY_PAUSES", ())


@pytest.fixture
def forget(monkeypatch):
    """A function after which this process is like a new one, which knows no secret."""
    return lambda: monkeypatch.setattr(credentials, "_remembered", {})


def in_s3(s3, path):
    s3.fs.put(path, f"{s3.bucket}/{path}", recursive=True)
    s3.refuses = lambda request: "made-up-key" not in request.headers.get("Authorization", "")
    return f"{s3.bucket}/{path}"


def guarded(web, way, path):
    """A URL and options that show the secret in this way, which the server then demands."""
    url = f"{web.url}/{path}"
    web.refuses = lambda request: (
        SECRET not in f"{request.url} {request.headers}"
        and (not request.authorization or request.authorization.get("password") != SECRET)
    )
    return {
        "query": (f"{url}?se=2030-01-01T00:00:00Z&sig={SECRET}", {}),
        "login": (url.replace("//", f"//me:{SECRET}@"), {}),
        "header": (url, {"headers": {"X-Pin": SECRET}}),
        "client": (url, {"client_kwargs": {"headers": [("X-Pin", SECRET)]}}),
        "params": (url, {"params": {"t": SECRET}}),
    }[way]


def assert_keeps_secret(data):
    views = data, data["row"], data.split(SHARES, rng=0), data.define("z", lambda y: -y, "y")
    assert SECRET.encode() not in cloudpickle.dumps(views) + pickle.dumps(views[:3])
    for twin in (pickle.loads(pickle.dumps(data)), copy.deepcopy(data)):
        assert twin["row"][:].tolist() == ROWS
        assert SECRET.encode() not in pickle.dumps(twin)


@each_writer
def test_a_pickle_of_a_set_in_s3_holds_no_key(s3, write):
    data = DSS.open(in_s3(s3, write("a", table(40), 20)), storage_options=s3.options, origin=True)
    assert_keeps_secret(data)
    assert b"made-up-key" not in pickle.dumps(data)


def test_a_pickle_of_a_saved_directory_holds_no_key(s3):
    DSS(table(40)).to_npy("set")
    assert_keeps_secret(DSSLazy.from_npy(in_s3(s3, "set"), storage_options=s3.options))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("way", ["query", "login", "header", "client", "params"])
@pytest.mark.parametrize("form", ["parquet", "zarr", "zip"])
def test_a_pickle_of_a_set_on_the_web_holds_no_secret(web, way, form):
    import zarr

    path = (parquet if form == "parquet" else zarr_group)("a b", table(40), 20)
    if form != "parquet":
        zarr.consolidate_metadata(path)
    if form == "zip":
        path = Path(shutil.make_archive(path, "zip", path)).name
    url, options = guarded(web, way, path)
    assert_keeps_secret(DSS.open(url, storage_options=options, origin=True))


@pytest.mark.parametrize("way", ["query", "login", "header", "params"])
def test_secrets_reach_no_message_state_or_file(web, way):
    url, options = guarded(web, way, parquet("a b", table(40), 20))
    data = DSS.open(url, storage_options=options, origin=True, cache="out/ranges")
    data.to_npy("out/saved")
    data.to_parquet("out/saved.parquet")
    data.cached("out/copy")
    loader = data.loader(8, rng=0, process={"y": float}, cache="out/loader")
    assert sorted(flat(rows_of(loader))) == ROWS
    shown = [json.dumps(loader.state_dict()), repr(data), data._repr_html_(), repr(loader)]
    for path in Path("out").rglob("*"):
        shown += [str(path), path.read_text("latin-1") if path.is_file() else ""]
    uncached = DSS.open(url, storage_options=options)
    web.refuses = lambda request: True
    nameless = {"path": url, "storage_options": options}
    for fail in (
        uncached.load,
        lambda: DSS.open(url, storage_options=options),
        lambda: DSS.open(f"zip://a.parquet::{url}", storage_options={"http": options}),
        lambda: from_config({"source": nameless, "loader": {"batch_size": 8}}),
    ):
        with pytest.raises((OSError, ValueError)) as caught:
            fail()
        shown += traceback.format_exception(caught.value)
    assert SECRET not in "".join(shown)


def test_another_process_uses_its_environment_or_is_told_what_to_do(s3):
    url = in_s3(s3, parquet("a", table(40), 20))
    content = pickle.dumps(DSS.open(url, storage_options=s3.options).take([7, 3]))
    assert s3.url.encode() in content
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['row'][:])"

    def run(**keys):
        command = [sys.executable, "-c", program]
        return subprocess.run(command, input=content, capture_output=True, env=os.environ | keys)

    assert f"call DSS.open({url!r}, storage_options".encode() in run().stderr
    assert b"[7 3]" in run(AWS_ACCESS_KEY_ID="made-up-key", AWS_SECRET_ACCESS_KEY=SECRET).stdout


def test_opening_the_source_gives_a_pickle_its_credentials(web, forget, monkeypatch):
    url, options = guarded(web, "header", parquet("a", table(40), 20))
    content = pickle.dumps(DSS.open(url, storage_options=options).take([7, 3]))
    forget()
    with pytest.raises(PermissionError, match="holds no credentials.*before you load the pickle"):
        pickle.loads(content).load()
    DSS.open(url, storage_options={"headers": {"X-Pin": f"renewed {SECRET}"}})
    assert pickle.loads(content)["row"][:].tolist() == [7, 3]


def test_a_link_with_another_query_or_none_never_stands_in(web, forget):
    url = f"{web.url}/{parquet('a', table(40), 20)}"
    content = pickle.dumps(DSS.open(f"{url}?id=1"))
    forget()
    DSS.open([f"{url}?id=2", url], storage_options={"headers": {"X-Pin": SECRET}})
    data = pickle.loads(content)
    assert "row" in repr(data)
    with pytest.raises(PermissionError, match=f"the query of {url}. Open the whole URL"):
        data.load()


def test_two_sets_of_one_place_keep_their_own_credentials(web):
    url, options = guarded(web, "header", parquet("a", table(40), 20))
    content = pickle.dumps(DSS.open(url, storage_options=options))
    with pytest.raises(PermissionError):
        DSS.open(url, storage_options={"headers": {"X-Pin": "wrong"}})
    assert pickle.loads(content)["row"][:].tolist() == ROWS


@pytest.fixture
def private(s3):
    return DSS.open(in_s3(s3, parquet("a", table(40), 20)), storage_options=s3.options)


def test_a_process_pool_gets_the_credentials(private, web):
    url, _ = guarded(web, "query", "a.parquet")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for data in (private, DSS.open(url)):
            kept = data.filter(lambda row: row < 3, "row", executor=pool)
            assert kept["row"][:].tolist() == [0, 1, 2]
            assert pool.submit(methodcaller("load"), data).result() == DSS(table(40))


@pytest.mark.filterwarnings("ignore")
def test_dask_gets_the_credentials(private):
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        private.to_npy("saved", executor=client.get_executor())
    assert DSS.from_npy("saved") == DSS(table(40))


def test_a_loaders_workers_get_the_credentials(private, tmp_path, monkeypatch):
    Path("lookups.py").write_text("column = None\ndef row_at(i):\n    return column[i]\n")
    monkeypatch.syspath_prepend(tmp_path)
    lookups = importlib.import_module("lookups")
    column = lookups.column = private["row"]
    for func in (lambda i: column[i], lookups.row_at):
        loader = numbered(4).loader(2, shuffle=False, workers=1, process={"row": func})
        assert flat(rows_of(loader)) == [0, 1, 2, 3]


def test_a_function_that_uses_a_private_set_is_cached_once(private, s3, monkeypatch):
    def copies(key):
        monkeypatch.setattr(credentials, "_TICKET_KEY", key)
        column = DSS.open(f"{s3.bucket}/a.parquet", storage_options=s3.options)["row"]
        numbered(4).lazy().define("z", lambda row: column[row], "row").cached("copies")
        return set(Path("copies").iterdir())

    assert copies(b"of one process") == copies(b"of another")


def test_torchs_workers_get_the_credentials(private):
    loading = pytest.importorskip("torch.utils.data")
    batches = loading.DataLoader(private["row"], 20, num_workers=1, multiprocessing_context="spawn")
    assert np.concatenate(list(batches)).tolist() == ROWS
