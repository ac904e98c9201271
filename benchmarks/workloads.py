"""The data that the suites read. The entry "y" numbers the rows, so that passes can be checked."""

import os
from typing import NamedTuple

import numpy as np

from benchmarks.harness import check
from skds import DSS, DSSDisk


class Workload(NamedTuple):
    rows: int
    batch_size: int
    columns: dict

    def save(self, folder, rows=None):
        rows, rng = rows or self.rows, np.random.default_rng(0)
        row_bytes = sum(np.prod(s) * np.dtype(t).itemsize for s, t in self.columns.values())
        step = int(64e6 // row_bytes)
        with DSS.appender(folder, clean=True) as out:
            for start in range(0, rows, step):
                y = np.arange(start, min(rows, start + step), dtype="int32")
                out.append({n: _noise(rng, len(y), *c) for n, c in self.columns.items()}, y=y)
        return DSSDisk.from_npy(folder)


def _noise(rng, rows, shape, dtype):
    if dtype == "uint8":
        return rng.integers(256, size=(rows, *shape), dtype=dtype)
    return rng.random((rows, *shape), dtype)


TABLE = Workload(1_000_000, 256, {"x": ((32,), "float32"), "w": ((), "float32")})
WIDE = Workload(500_000, 256, {f"c{i}": ((), "float32") for i in range(40)})
IMAGES = Workload(100_000, 128, {"x": ((32, 32, 3), "uint8")})
PHOTOS = Workload(5_000, 32, {"x": ((224, 224, 3), "uint8")})


def check_pass(name, batches, data):
    """A pass must give each row of `data` once, whole, and not in order."""
    batches = list(batches)
    found = {key: np.concatenate([np.asarray(b[key]) for b in batches]) for key in data.pretty}
    check((np.diff(found["y"]) < 0).any(), f"{name} does not shuffle")
    check(DSS(found).take(np.argsort(found["y"])) == data, f"{name} gives other rows")


def evict(folder):
    """Drop a directory from the page cache. Nothing may have it mapped."""
    for path in folder.glob("*.npy"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
