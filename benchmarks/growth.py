"""Time and memory at one and at ten times the files, columns, rows, groups and chained steps."""

import re
import tempfile
import time
import tracemalloc
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import verdict
from skds import DSS, Buckets, Ragged, Recipe

SHARES = {"train": 0.8, "valid": 0.2}
RNG = np.random.default_rng(0)


def consume(batches):
    deque(batches, maxlen=0)


def over_groups(verb):
    def prepare(count):
        names = [f"g{i}" for i in range(count)]
        data = DSS((name, {"x": np.zeros((50, 4)), "w": np.ones(50)}) for name in names)
        return lambda: verb(data, names)

    return prepare


def batch_of_a_fuse(count):
    fused = over_groups(lambda data, names: data.lazy().fuse(*names))(count)()
    rows = RNG.integers(fused.blen, size=256)
    return lambda: fused.take(rows).load()


def chained(step):
    def prepare(count):
        def work():
            data = DSS(x=np.arange(20_000.0), w=np.ones(20_000)).lazy()
            for _ in range(count):
                data = step(data)
            data.load()

        return work

    return prepare


def buckets(count):
    data = DSS(y=np.arange(200_000) % count)
    return lambda: consume(data.loader(256, sampler=Buckets("y")))


def text_groups(count):
    data = DSS(id=np.frombuffer(RNG.bytes(18 * count).hex().encode(), "S36").astype("U36")).lazy()
    return lambda: data.split(SHARES, group="id", rng=0)


def uneven(verb):
    def prepare(count):
        lengths = np.repeat([1, 100_000], [count, count * 3 // 20_000])
        data = DSS(jets=Ragged(np.ones(lengths.sum(), "f4"), np.r_[0, lengths.cumsum()]))
        data = data.to_disk()
        return lambda: verb(data)

    return prepare


def wide_chunks(count):
    data = DSS(x=np.broadcast_to(np.int8(0), (count, 3_000_000)))
    return lambda: consume(data.loader(4, shuffle="chunks"))


def friends_again(count):
    folder = tempfile.TemporaryDirectory()
    for number in range(count):
        DSS(x=RNG.random(100)).to_parquet(f"{folder.name}/run{number}.parquet")
    data = DSS.open(f"{folder.name}/*.parquet", origin=True).shuffle(0)
    data.to_friends(f"{folder.name}/friends", ["x"])
    return lambda: data.to_friends(f"{folder.name}/friends", ["x"])


def on_parquet(verb, unit):
    """Make the work of opening Parquet files that grow in `unit`, and applying `verb` to them."""

    def prepare(count):
        size = {"files": 1, "columns": 10, "rows": 2000} | {unit: count}
        columns = {f"f{i}": RNG.random(size["rows"], "f4") for i in range(size["columns"])}
        folder = tempfile.TemporaryDirectory()
        first = Path(folder.name, "0.parquet")
        pq.write_table(pa.table(columns), first, row_group_size=10_000, use_dictionary=False)
        for number in range(1, size["files"]):
            first.with_stem(str(number)).hardlink_to(first)
        return lambda: verb(DSS.open(folder.name), list(columns))

    return prepare


def whole_job(data, names):
    parts = data.split(SHARES, rng=0)
    recipe = Recipe().impute(names).standardize(names).stack(names).fit(parts)
    consume(recipe(parts)["train"].loader(1024, rng=0))


PARQUET_VERBS = {
    "`load`": lambda data, names: data.load(),
    "`describe`": lambda data, names: data.describe(),
    "the whole job": whole_job,
}
WORK = [
    *(
        (f"Parquet, {name}", count, unit, on_parquet(verb, unit))
        for name, verb in PARQUET_VERBS.items()
        for unit, count in [("files", 30), ("columns", 100), ("rows", 100_000)]
    ),
    ("fuse", 300, "groups", over_groups(lambda d, names: d.fuse(*names, label="y"))),
    ("split", 300, "groups", over_groups(lambda d, names: d.split(SHARES, over=names))),
    ("balanced", 300, "groups", over_groups(lambda d, names: d.balanced(*names, weight="w"))),
    ("map", 300, "groups", over_groups(lambda d, names: d.map(len, names))),
    ("a batch of a lazy fuse", 500, "groups", batch_of_a_fuse),
    ("lazy split and fuse", 14, "steps", chained(lambda d: d.split(SHARES).fuse(*SHARES))),
    ("lazy shuffle and stack", 30, "steps", chained(lambda d: d.shuffle().stack(["x"]))),
    ("an epoch of `Buckets`", 1000, "classes", buckets),
    ("split by 36-character groups", 200_000, "rows", text_groups),
    ("`map_chunks`, a few huge rows", 200_000, "rows", uneven(lambda d: d.map_chunks(lambda c: c))),
    ("`take`, a few huge rows", 200_000, "rows", uneven(lambda d: d.take(np.arange(d.blen)))),
    (
        "a loader, a few huge rows",
        200_000,
        "rows",
        uneven(lambda d: consume(d.loader(16, shuffle=False))),
    ),
    ('`"chunks"`, rows of 3 MB', 40, "rows", wide_chunks),
    ("`to_friends`, over earlier friends", 100, "files", friends_again),
]


def seconds_for(work, times):
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def described(work, seconds):
    """Give the median time, and the peak of what Python and numpy allocate in another run."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{np.median(seconds) * 1000:.3g} ms, {peak / 1e6:.0f} MB".replace("e+03 ms", " s")


def growth(work, count, unit, prepare, folder):
    """Ten small runs take turns with a large one, so that both meet the same changes of speed."""
    small, large = prepare(count), prepare(10 * count)
    small()
    few, many = np.array([(seconds_for(small, 10), seconds_for(large, 1)) for _ in range(3)]).T
    ratio = np.median(many / few)
    yield (
        work,
        f"{count:,} and ten times the {unit}",
        f"{described(small, few)}; {described(large, many)}; {ratio:.1f}x the time",
        verdict(ratio <= 12, "at most 12x"),
    )


COMPARISONS = {
    "-".join(re.findall(r"\w+", f"{unit} {work}".lower())): partial(growth, work, count, unit, make)
    for work, count, unit, make in WORK
}
