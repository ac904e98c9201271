import os
import pickle
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

from skds import DSS

KINDS = {"memory": DSS.load, "disk": DSS.to_disk, "lazy": DSS.lazy}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
SHARES = {"train": 0.8, "valid": 0.2}


def numbered(count, first=0):
    """A set in which every entry tells its row."""
    row = np.arange(first, first + count)
    return DSS(row=row, x=np.stack([row, -row], axis=1).astype("float32"), y=row % 3)


def assert_aligned(data):
    row = np.asarray(data["row"])
    np.testing.assert_array_equal(np.asarray(data["x"]), np.stack([row, -row], axis=1))
    np.testing.assert_array_equal(np.asarray(data["y"]), row % 3)


def rows_of(batches, name="row"):
    return [np.asarray(batch[name]).tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def start_python(code, *arguments, **environment):
    code = textwrap.dedent(code)
    if "keras" in code:  # Collecting garbage would take a third of its start and its end.
        code = f"import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **environment},
    )


def output_of(process, timeout=240):
    with process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, err
    return out.strip()


def run_python(code, *arguments, **environment):
    return output_of(start_python(code, *arguments, **environment))


def workers_of(pid=None):
    children = psutil.Process(pid).children()
    return [child for child in children if "skds.engine.worker" in " ".join(child.cmdline())]


def eventually(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


FORMATS = {"npy": "set", "npz": "set.npz", "hdf5": "set.h5"}
each_format = pytest.mark.parametrize("format", FORMATS)


def round_trip(data, format, cls=DSS):
    getattr(data, f"to_{format}")(FORMATS[format])
    return getattr(cls, f"from_{format}")(FORMATS[format])


def peak_megabytes(work):
    """How far the memory that Python and numpy hold rises while `work` runs."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


IS_POSIX = os.name == "posix"
posix_only = pytest.mark.skipif(not IS_POSIX, reason="of forks, signals, modes or resource limits")
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


def _saved(method, name):
    def save(data):
        path = Path(tempfile.mkdtemp(dir="."), name)
        getattr(data, method)(path)
        return DSS.from_npz(path) if method == "to_npz" else DSS.open(path)

    return save


def _appended(data):
    path = tempfile.mkdtemp(dir=".")
    with DSS.appender(path) as out:
        out.append(data.take(slice(5)))
        out.append(data.take(slice(5, None)))
    return DSS.from_npy(path)


# Each gives a set that must know all that the first one knew.
SAVES = {
    "npy": _saved("to_npy", "set"),
    "npz": _saved("to_npz", "set.npz"),
    "hdf5": _saved("to_hdf5", "set.h5"),
    "parquet": _saved("to_parquet", "set.parquet"),
    "appender": _appended,
    "pickle": lambda data: pickle.loads(pickle.dumps(data)),
}
