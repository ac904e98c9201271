import copy
import gc
import multiprocessing
import os
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    IS_POSIX,
    SHARES,
    assert_aligned,
    eventually,
    numbered,
    peak_megabytes,
    posix_only,
    run_python,
)

from skds import DSS, DSSDisk, Recipe, budgets
from skds.columns import pages


def test_scratch_files_live_as_long_as_their_arrays():
    data = numbered(10).to_disk("scratch")
    view = data.shuffle(0)["x"][2:]
    assert isinstance(view, np.memmap)
    assert len(list(Path("scratch").iterdir())) == 4
    assert not IS_POSIX or {path.stat().st_mode & 0o077 for path in Path("scratch").iterdir()} == {
        0
    }
    del data
    eventually(lambda: len(list(Path("scratch").iterdir())) == 1)
    del view
    eventually(lambda: not list(Path("scratch").iterdir()))


def test_mapping_and_batching_write_nothing(monkeypatch):
    monkeypatch.setattr(DSSDisk, "scratch_dir", "scratch")
    numbered(10).to_npy("set")
    data = DSSDisk.from_npy("set")
    assert not data["x"].flags.writeable
    list(islice(data.batch_generator(4), 5))
    list(data.loader(4, transform=lambda batch, rng: batch | {"z": batch["y"] + 1}))
    assert not Path("scratch").exists()


def test_recycled_memory_never_changes_a_batch_that_is_kept():
    loader = numbered(200_000).loader(20_000)
    kept = [batch.take(slice(5)) for _ in range(6) for batch in loader if batch["row"][0] % 2]
    copies = copy.deepcopy(kept)
    list(loader)
    assert kept == copies
    assert_aligned(DSS.concatenate(*kept))


def test_a_deep_copy_is_independent():
    data = DSSDisk(x=np.zeros(1000))
    copy.deepcopy(data)["x"][0] = 1
    assert data["x"][0] == 0


def test_a_slice_reaches_a_spawned_process_by_reference():
    data = DSSDisk(x=np.arange(12_500_000)).take(slice(5_000_000, None, 3))
    assert len(pickle.dumps(data)) < 10_000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(np.take, (data["x"], [0, 1])).tolist() == [5_000_000, 5_000_003]


def test_a_pickle_never_reads_a_replaced_file():
    numbered(1000).to_npy("set")
    data = DSSDisk.from_npy("set")
    pickled = pickle.dumps(data)
    if not IS_POSIX:  # where a mapped file cannot be replaced
        data = data.load()
    numbered(1000).shuffle(0).to_npy("set")
    with pytest.raises(FileNotFoundError, match="replaced"):
        pickle.loads(pickled)
    assert pickle.loads(pickle.dumps(data)) == numbered(1000)


@pytest.mark.heavy
@posix_only
def test_many_entries_under_a_low_descriptor_limit():
    Path("set").mkdir()
    for i in range(2000):
        np.save(f"set/c{i}.npy", [i])
    code = """
        import resource, sys, skds
        hard = int(sys.argv[1]) or resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        try:
            print(len(skds.DSSDisk.from_npy("set")))
        except OSError as error:
            print(error)
    """
    assert run_python(code, 0) == "2000"
    assert "limit is 256 open files. Raise it (ulimit -n)" in run_python(code, 256)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", [DSS.to_disk, DSS.lazy])
def test_operations_work_in_bounded_chunks(kind, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 1 << 18)
    group = dict(x=np.ones((4000, 1000), "float32"), w=np.ones(4000))
    DSS(sig=group, bkg=group).to_npy("set")
    source = kind(DSSDisk.from_npy("set"))

    def prepare(out):
        data = source.split(SHARES, over=["sig", "bkg"]).balanced("sig", "bkg", weight="w")
        data = data.fuse("bkg", "sig", label="y").shuffle(over=SHARES)
        data = Recipe().standardize("x").fit(data)(data)
        data.map_chunks(lambda chunk: chunk).to_npy(out)
        DSSDisk.from_npy(out, verify=True).describe()

    prepare("warm-up")  # so that modules imported on first use do not count
    gc.collect()
    assert peak_megabytes(lambda: prepare("out")) < group["x"].nbytes / 3e6


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="cannot empty the page cache")
@pytest.mark.parametrize("has_hints", [True, False])
def test_only_cold_reads_are_announced(has_hints, monkeypatch):
    numbered(500_000).to_npy("set")
    for path in Path("set").glob("*.npy"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    announced, page_runs = [], pages._page_runs
    monkeypatch.setattr(pages, "_HAS_HINTS", has_hints)
    monkeypatch.setattr(pages, "_page_runs", lambda *a: announced.append(a) or page_runs(*a))
    loader = DSSDisk.from_npy("set").loader(50_000)
    faults = pages.disk_faults()
    assert_aligned(DSS.concatenate(*loader))
    if pages.disk_faults() == faults:
        pytest.skip("this file system has no cold reads")
    assert bool(announced) == has_hints
    announced.clear()
    list(loader)
    assert not announced


def test_a_pools_worker_can_return_a_set_on_disk():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(DSS.to_disk, [numbered(5000)]).get(60) == numbered(5000)
