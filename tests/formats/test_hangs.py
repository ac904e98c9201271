"""Forks, garbage collection and silent servers, each with real processes."""

import signal
import socket
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import output_of, posix_only, run_python, start_python
from writers import arrow, hdf5, parquet, table, zarr_group

from skds import DSS, budgets

pytestmark = pytest.mark.heavy


@posix_only
@pytest.mark.parametrize("leave", ["os._exit(0)", "sys.exit()"])
@pytest.mark.parametrize("write", [parquet, hdf5, zarr_group])
def test_parent_and_child_both_read_after_a_fork(web, write, leave):
    path = write("a", table(400), 50)
    if write is zarr_group:
        path = f"{path}/row"
    code = f"""
        import gc, os, sys, skds
        data = skds.DSS.open(sys.argv[1], format="zarr" if ".zarr" in sys.argv[1] else None)
        epoch = lambda: print(sum(b["row"].sum() for b in data.loader(64)), flush=True)
        epoch()
        if not os.fork():
            epoch()
            gc.collect()
            {leave}
        os.wait()
        epoch()
    """
    found = output_of(start_python(code, f"{web.url}/{path}"), timeout=25)
    assert found.split() == [str(sum(range(400)))] * 3


def test_remote_hdf5_files_that_are_garbage_block_no_read(web):
    with h5py.File("a.h5", "w") as file:
        file["text"] = np.array([f"row {row}" for row in range(20_000)], object)
    code = """
        import sys, skds
        for _ in range(60):
            cycle = [skds.DSS.open(sys.argv[1])]
            cycle.append(cycle)
            last = cycle[0].load()["text"][-1]
        print(last)
    """
    assert output_of(start_python(code, f"{web.url}/a.h5"), timeout=100) == "row 19999"


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_server_that_never_answers_is_an_error(scheme, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(budgets, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(budgets, "RETRY_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        url, options = f"{address}/a.parquet", {}
        if scheme == "s3":
            url, region = "s3://bucket/a.parquet", {"region_name": "eu-west-1"}
            options = dict(endpoint_url=address, key="made", secret="made-up", client_kwargs=region)
        with pytest.raises(TimeoutError, match=url):
            DSS.open(url, storage_options=options)


def test_a_stall_is_tried_again_and_a_lasting_one_ends_the_epoch(web, monkeypatch):
    monkeypatch.setattr(budgets, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(budgets, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 0)
    data = DSS.open(f"{web.url}/{parquet('a', table(4000), 50)}")
    web.faults = ["stall"]
    assert data["row"][:50].tolist() == list(range(50))
    web.faults = ["stall"] * 1000
    with pytest.raises(TimeoutError, match="a.parquet"):
        list(data.loader(64))


@posix_only
@pytest.mark.parametrize(
    ("write", "fault"), [(parquet, "stall"), (arrow, "stall"), (hdf5, "stall"), (parquet, "error")]
)
def test_ctrl_c_ends_a_process_that_waits_for_a_server(web, write, fault):
    code = """
        import signal, sys, time, skds.budgets
        skds.budgets.RETRY_PAUSES, skds.budgets.RETRY_SECONDS = [0.5] * 60, 60
        signal.signal(signal.SIGINT, signal.default_int_handler)
        data = skds.DSS.open(sys.argv[1])
        print("open", flush=True)
        time.sleep(0.3)
        list(data.loader(64))
    """
    with start_python(code, f"{web.url}/{write('a', table(40_000, width=8), 500)}") as process:
        try:
            assert process.stdout.readline() == "open\n"
            web.faults = [fault] * 1000
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=10)  # far below the 30 s of a try
        finally:
            process.kill()
    assert "KeyboardInterrupt" in errors


def test_a_process_ends_well_while_a_dataset_outlives_its_hdf5_file():
    hdf5("a", table(9), 2)
    code = """
        import ctypes
        from skds import DSS
        from skds.formats import hdf5

        dataset, _ = DSS.open("a.h5")["x"].source._open()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dataset))  # as a thread that never ends would
        hdf5._handle_of.cache_clear()
    """
    assert run_python(code) == ""


def test_a_process_ends_well_while_the_error_of_a_broken_hdf5_file_lives(web):
    Path(hdf5("a", table(9), 2)).write_bytes(Path("a.h5").read_bytes()[:200])
    code = """
        import ctypes, sys
        from skds import DSS, StorageError

        try:
            DSS.open(sys.argv[1])
        except StorageError as error:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))
            print("refused")
    """
    assert run_python(code, f"{web.url}/a.h5").strip() == "refused"
