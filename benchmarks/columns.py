"""Files with a column for each feature, beside the plain code for the same work."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from benchmarks.harness import check, compared, peer_in, rates, rows_in
from benchmarks.lock import share_under_the_lock
from skds import DSS, Recipe

NAMES = [f"f{i}" for i in range(24)]
WITH_GAPS = NAMES[:8]
SIZE, ROWS = 1024, 2_000_000
ROUNDS = 21  # A pass takes a third of a second, and so single rounds differ by a quarter.
PLAIN = "plain code in order"


def features(rows, seed=0, label=None):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows) if label is None else np.broadcast_to(label, rows)
    return {n: (rng.normal(size=rows) + y / 4).round(2).astype("f4") for n in NAMES} | {
        "y": y.astype("i4")
    }


def write_parquet(path, columns, group, compression="zstd"):
    pq.write_table(pa.table(columns), path, row_group_size=group, compression=compression)
    return path


def write_root(path, columns, basket, compression):
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree("Events", {name: values.dtype for name, values in columns.items()})
        for start in range(0, len(columns["y"]), basket):
            tree.extend({name: values[start : start + basket] for name, values in columns.items()})
    return path


def stacked(columns):
    return {"x": np.array([np.asarray(columns[n]) for n in NAMES]).T.copy(), "y": columns["y"]}


def parquet_in_order(path):
    file = pq.ParquetFile(path)
    return (stacked(file.read_row_group(i, [*NAMES, "y"])) for i in range(file.num_row_groups))


def root_in_order(path):
    return map(stacked, uproot.iterate(f"{path}:Events", step_size=100_000, library="np"))


ROOT_LOADER = """
import sys, ROOT
frame = ROOT.RDataFrame("Events", sys.argv[1])
loader = ROOT.Experimental.ML.RDataLoader(frame, int(sys.argv[2]), target="y", drop_remainder=False)
for _ in sys.stdin:
    print(sum(len(y) for _, y in loader.as_numpy()), flush=True)
"""
JOLLYJACK = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import jollyjack, numpy as np, pyarrow.parquet as pq
source, dtype, width = sys.argv[1], sys.argv[2], int(sys.argv[3])
# It cannot read dictionaries, so it gets a copy without them.
path, first = source + ".plain", pq.read_metadata(source).row_group(0)
pq.write_table(
    pq.read_table(source), path, row_group_size=first.num_rows, use_dictionary=False,
    compression=first.column(0).compression,
)
metadata, buffers = pq.read_metadata(path), threading.local()

def decode(group):
    rows = metadata.row_group(group).num_rows
    if len(getattr(buffers, "x", ())) != rows:
        buffers.x = np.empty((rows, width), dtype, order="F")
    jollyjack.read_into_numpy(
        source=path, metadata=metadata, np_array=buffers.x, row_group_indices=[group],
        column_indices=range(width), pre_buffer=False, use_threads=False,
    )
    return rows

with ThreadPoolExecutor(os.cpu_count()) as threads:
    for _ in sys.stdin:
        print(sum(threads.map(decode, range(metadata.num_row_groups))), flush=True)
"""


@cache
def table_with_gaps():
    columns, rng = features(ROWS), np.random.default_rng(1)
    for name in WITH_GAPS:
        columns[name][rng.random(ROWS, "f4") < 0.05] = np.nan
    return columns | {"id": np.arange(ROWS)}


def write_job(folder, group, dtype):
    """Write float32 with zstd, and float64 with snappy as pandas would."""
    columns = table_with_gaps()
    if dtype == "float64":
        columns = columns | {name: columns[name].astype(dtype).round(2) for name in NAMES}
    compression = "zstd" if dtype == "float32" else "snappy"
    return write_parquet(folder / "table.parquet", columns, group, compression)


def prepared_parts(path):
    parts = DSS.open(path).split({"train": 0.8, "valid": 0.2}, ids="id")
    recipe = Recipe().impute(WITH_GAPS, "mean").standardize(NAMES).stack(NAMES)
    return recipe.fit(parts)(parts)


def prepared_in_order(path, mean, scale):
    for batch in parquet_in_order(path):
        x = np.where(np.isnan(batch["x"]), mean, batch["x"])
        x -= mean
        x /= scale
        yield batch | {"x": x}


def decode_alone(path):
    """Decode each row group on one of as many threads as there are cores, and drop it."""
    metadata = pq.read_metadata(path)

    def decode(group):
        file = pq.ParquetFile(path, metadata=metadata, pre_buffer=False)
        return len(file.read_row_group(group, [*NAMES, "y"], use_threads=False))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return sum(threads.map(decode, range(metadata.num_row_groups)))


def job(group, dtype, folder):
    """Split, impute, scale, stack and shuffle. Rates count the stored rows, as all are decoded."""
    path = write_job(folder, group, dtype)
    loader = prepared_parts(path)["train"].only("x", "y").loader(SIZE, rng=0)
    first = next(parquet_in_order(path))["x"]
    mean, scale = np.nanmean(first, axis=0), np.nanstd(first, axis=0)
    x = next(iter(loader))["x"]
    check(abs(x.mean()) < 0.1 and abs(x.std() - 1) < 0.1, "the batch is not standardised")
    check(abs(rows_in(loader) / ROWS - 0.8) < 0.01, "rows are missing")
    work = f"Parquet, {dtype}, row groups of {group:,}"
    routes = {
        "skds": lambda: rows_in(loader) and ROWS,
        PLAIN: lambda: rows_in(prepared_in_order(path, mean, scale)),
        "decoding alone": partial(decode_alone, path),
    }
    name = "JollyJack, on a copy with no dictionaries"
    with peer_in("JOLLYJACK_PYTHON", name, JOLLYJACK, path, dtype, len(NAMES)) as peer:
        yield from compared(f"{work}, the whole job", rates(routes | peer, ROUNDS), {PLAIN: 1.3})
    bare = DSS.open(path).stack(NAMES).only("x", "y").loader(SIZE, rng=0)
    routes = {"skds": lambda: rows_in(bare), PLAIN: lambda: rows_in(parquet_in_order(path))}
    yield from compared(f"{work}, a bare stack", rates(routes, ROUNDS), {PLAIN: 0.9})


def many_files(count, folder):
    """Do the whole job on a folder in which each file is one row group."""
    size = ROWS // count
    for number in range(count):
        rows = slice(number * size, (number + 1) * size)
        columns = {name: values[rows] for name, values in table_with_gaps().items()}
        write_parquet(folder / f"{number}.parquet", columns, size)
    loader = prepared_parts(folder)["train"].only("x", "y").loader(SIZE, rng=0)
    mean, scale = np.zeros(len(NAMES), "f4"), np.ones(len(NAMES), "f4")
    routes = {
        "skds": lambda: rows_in(loader) and ROWS,
        PLAIN: lambda: sum(rows_in(prepared_in_order(p, mean, scale)) for p in folder.iterdir()),
    }
    work = f"Parquet, float32, {count} files, the whole job"
    yield from compared(work, rates(routes, ROUNDS), {})


def lock(group, most, folder):
    train = prepared_parts(write_job(folder, group, "float32"))["train"].only("x", "y")
    work = f"Parquet, float32, row groups of {group:,}, the whole job"
    yield share_under_the_lock(work, train, SIZE, folder, most)


def root(name, codec, basket, folder):
    path = write_root(folder / "table.root", features(ROWS // 2), basket, codec)
    loader = DSS.open(path).stack(NAMES).loader(SIZE, rng=0)
    routes = {"skds": lambda: rows_in(loader), PLAIN: lambda: rows_in(root_in_order(path))}
    with peer_in("ROOT_PYTHON", "`RDataLoader`", ROOT_LOADER, path, SIZE) as peer:
        found = rates(routes | peer, ROUNDS)
    yield from compared(f"24 ROOT branches, {name}", found, {PLAIN: 0.7, "`RDataLoader`": 2})


COMPARISONS = {
    **{
        f"job-{group}-{dtype}": partial(job, group, dtype)
        for dtype in ("float32", "float64")
        for group in (10_000, 122_880)
    },
    "job-files": partial(many_files, 200),
    "lock-10000": partial(lock, 10_000, None),
    "lock-122880": partial(lock, 122_880, 0.1),
    "root-zlib": partial(root, "zlib", uproot.ZLIB(1), 10_000),
    "root-zstd": partial(root, "zstd", uproot.ZSTD(1), 10_000),
    "root-lz4": partial(root, "LZ4", uproot.LZ4(1), 20_000),
}
