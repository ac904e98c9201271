"""Rows that are made of other rows: windows, look-ups and histories."""

from functools import partial

import duckdb
import keras
import numpy as np

from benchmarks.harness import (
    PeakMemory,
    check,
    compared,
    in_fresh_process,
    rates,
    rows_in,
    time_against,
    verdict,
)
from benchmarks.tfdata import one_pass
from benchmarks.workloads import check_pass
from skds import DSS, DSSDisk

LENGTH, SIZE = 64, 256
LOADED = "the loaded, sorted set"


def routes(folder, steps):
    x, y = np.random.default_rng(0).random((steps, 8), "float32"), np.arange(steps)
    DSS(x=x, y=y).to_npy(folder)
    windows = DSSDisk.from_npy(folder).windows(LENGTH, horizon={"y": 1})
    theirs = keras.utils.timeseries_dataset_from_array(
        x[:-1], y[LENGTH:], LENGTH, batch_size=SIZE, shuffle=True
    )
    return windows, {
        "skds": windows.dataset(SIZE, 0),
        "`timeseries_dataset_from_array`": theirs.map(lambda x, y: {"x": x, "y": y}),
    }


def series(folder):
    """Shuffled windows of 64 steps with a target, over 8 channels, through tf.data."""
    windows, small = routes(folder, 1000)
    for name, dataset in small.items():
        check_pass(name, dataset, windows)
    found = rates({name: one_pass(d) for name, d in routes(folder, 200_000)[1].items()}, 5)
    yield from compared("windows", found, {"`timeseries_dataset_from_array`": 10})


def lookup(folder, items=1_000_000, rows=4_000_000, size=1024):
    """Shuffled batches with 64 floats from a table. By hand, the keys are its row numbers."""
    rng = np.random.default_rng(0)
    table, codes = rng.random((items, 64), "float32"), rng.integers(items, size=rows)
    ids, y = 7 * rng.permutation(items), np.arange(rows)

    def by_hand():
        order = rng.permutation(rows)
        for start in range(0, rows, size):
            chosen = order[start : start + size]
            yield {"vector": table[codes[chosen]], "y": y[chosen]}

    with PeakMemory() as peak:
        data = DSS(item=ids[codes], y=y).lookup(DSS(item=ids, vector=table), on="item")
        loader = data.only("vector", "y").loader(size, rng=0)
        rows_in(loader)
    batch = next(iter(loader))
    check(np.array_equal(batch["vector"], table[codes[batch["y"]]]), "the rows are wrong")
    routes = {"skds": lambda: rows_in(loader), "`table[codes]`": lambda: rows_in(by_hand())}
    yield from compared("a look-up", rates(routes, 5), {"`table[codes]`": 0.8})
    aim = verdict(peak.megabytes < table.nbytes / 1e6, "less than a second table")
    yield "a look-up", "memory", f"{peak.megabytes:.0f} MB", aim


def history_items(path):
    data = DSS.open(path).history("item", by="user", time="t", last=20, into="seen")
    return sum(len(b["seen"].values) for b in data.only("seen").loader(1 << 16, shuffle=False))


def duckdb_items(path):
    query = """select list(item) over (partition by "user" order by t
        rows between 20 preceding and 1 preceding) from read_parquet(?)"""
    reader = duckdb.connect().sql(query, params=[str(path)]).to_arrow_reader(1 << 16)
    return sum(len(batch.column(0).flatten()) for batch in reader)


def history_megabytes(path):
    with PeakMemory() as peak:
        history_items(path)
    return peak.megabytes


def history(folder, rows=10_000_000):
    """Open events that are in no order, and read each one's last 20 items."""
    rng, path = np.random.default_rng(0), folder / "events.parquet"
    user, item = rng.integers(rows // 50, size=rows), rng.integers(1_000_000, size=rows)
    DSS(user=user, item=item, t=(250_000 * rng.permutation(rows)).astype("M8[us]")).to_parquet(path)
    check(history_items(path) == duckdb_items(path), "the histories differ from DuckDB's")
    routes = {
        "skds": lambda: history_items(path) and rows,
        "DuckDB": lambda: duckdb_items(path) and rows,
    }
    yield from compared("a history of 20", rates(routes, 3), {"DuckDB": 1})
    megabytes = in_fresh_process(history_megabytes, path)
    yield (
        "a history of 20",
        "memory",
        f"{megabytes:.0f} MB",
        verdict(megabytes < 1000, "under 1 GB"),
    )


def panel_routes(folder, count):
    """Write two years of daily series month by month, and cut windows of 56 days."""
    rng, days = np.random.default_rng(0), np.arange("2023", "2025", dtype="M8[D]")
    for month in np.unique(days.astype("M8[M]")):
        t = np.repeat(days[days.astype("M8[M]") == month], count)
        values = {name: rng.random(len(t), "float32") for name in ("y", "price", "promo")}
        DSS(values, t=t, store=np.arange(len(t)) % count).to_parquet(folder / f"{month}.parquet")
    stored = DSS.open(folder)
    options = dict(series="store", time="t", step="1D", horizon={"target": ("y", range(1, 8))})
    return {
        name: data.windows(56, static="store", **options).drop("t").loader(1024, rng=0)
        for name, data in (("skds", stored), (LOADED, stored.load().sort(["store", "t"])))
    }


def panel(folder, count=3000):
    loaders = panel_routes(folder, count)
    check(len(loaders["skds"]) == len(loaders[LOADED]), "windows are missing")
    found = rates({name: partial(rows_in, loader) for name, loader in loaders.items()}, 5)
    yield time_against("windows of a panel in monthly files", found, LOADED, 2)


COMPARISONS = {"series": series, "panel": panel, "lookup": lookup, "history": history}
