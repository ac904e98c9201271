"""Memory and time of each operation on tables of 1 GB and 10 GB, each in a fresh process."""

import os
import shutil
import time

import numpy as np

from benchmarks.harness import PeakMemory, in_fresh_process, spread, verdict
from benchmarks.workloads import TABLE, evict
from skds import DSSDisk

ROW_BYTES = 136
SHARES = {"train": 0.8, "valid": 0.2}
CONTROL = "a plain file copy"


def halves(data):
    middle = data.blen // 2
    sets = type(data)(a=data.take(slice(middle)), b=data.take(slice(middle, None)))
    sets.scratch_dir = data.scratch_dir
    return sets


def lazy_chain(data, folder):
    data = halves(data).lazy().split(SHARES, over=["a", "b"], rng=0)
    data.balanced("a", "b", weight="w", ref="train").fuse("a", "b").to_npy(folder / "copy")


# Each operation, and how many row numbers it holds for each row of the set.
OPERATIONS = {
    CONTROL: (lambda data, folder: shutil.copytree(folder / "set", folder / "copy"), 0),
    "split": (lambda data, folder: data.split(SHARES, rng=0), 1),
    "shuffle": (lambda data, folder: data.shuffle(0), 1),
    "take": (lambda data, folder: data.take(np.arange(0, data.blen, 2)), 0.5),
    "fuse": (lambda data, folder: halves(data).fuse("a", "b", label="half"), 0),
    "balance": (lambda data, folder: halves(data).balanced("a", "b", weight="w"), 0),
    "save": (lambda data, folder: data.to_npy(folder / "copy"), 0),
    "verify": (lambda data, folder: DSSDisk.from_npy(folder / "set", verify=True), 0),
    "lazy split, balance, fuse, save": (lazy_chain, 1),
}


def measured(name, folder):
    """From a cold cache to written files, so that both sizes pay for the disk."""
    evict(folder / "set")
    data = DSSDisk.from_npy(folder / "set").to_disk(folder / "scratch")
    operation, indices = OPERATIONS[name]
    with PeakMemory() as peak:
        start = time.perf_counter()
        result = operation(data, folder)
        os.sync()
        seconds = time.perf_counter() - start
    del result
    shutil.rmtree(folder / "copy", ignore_errors=True)
    return seconds, max(0, peak.megabytes - indices * 8 * data.blen / 1e6)


def first_batch(folder):
    import tensorflow as tf

    tf.constant(0)
    evict(folder / "set")
    start = time.perf_counter()
    next(iter(DSSDisk.from_npy(folder / "set").dataset(TABLE.batch_size)))
    return time.perf_counter() - start


def run(folder):
    found = {name: [] for name in OPERATIONS}
    for gigabytes in (1, 10):
        TABLE.save(folder / "set", gigabytes * 10**9 // ROW_BYTES)
        for name in OPERATIONS:
            found[name].append(in_fresh_process(measured, name, folder))
    for name, pairs in found.items():
        figures = "; ".join(f"{seconds:.1f} s, {memory:.0f} MB" for seconds, memory in pairs)
        aim = "" if name == CONTROL else verdict(all(mb < 256 for _, mb in pairs), "256 MB")
        yield f"on disk, {name}", "1 GB; 10 GB (one run)", figures, aim
    waits = [in_fresh_process(first_batch, folder) for _ in range(5)]
    aim = verdict(np.median(waits) < 1, "1 s")
    yield "first batch", "cold 10 GB set to a tensor", spread(waits, " s"), aim
