"""`drift` against `describe` of both tables, in memory and in Parquet files."""

import numpy as np

from benchmarks.harness import rates, time_against
from skds import DSS

ROWS = 5_000_000


def month(seed):
    rng = np.random.default_rng(seed)
    shops = np.array([f"shop {i}" for i in range(1000)], object)
    columns = {f"f{i}": rng.normal(seed * i / 100, 1, ROWS).astype("f4") for i in range(6)}
    return DSS(
        **columns,
        price=np.where(rng.random(ROWS) < 0.05, np.nan, rng.lognormal(3, 1, ROWS)),
        visits=rng.poisson(3, ROWS),
        time=np.datetime64("2026-01-01", "ms") + rng.integers(10**9, size=ROWS),
        shop=shops[rng.integers(900 + 100 * seed, size=ROWS)],
    )


def compared(work, new, old):
    routes = {
        "skds": lambda: len(new.drift(old)) and ROWS,
        "`describe` of both": lambda: len([new.describe(), old.describe()]) and ROWS,
    }
    return time_against(work, rates(routes, 3), "`describe` of both", 2)


def run(folder):
    months = [month(1), month(0)]
    yield compared("drift in memory", *months)
    yield compared("drift of numbers in memory", *(m.drop("shop", "time") for m in months))
    paths = [folder / "new.parquet", folder / "old.parquet"]
    for table, path in zip(months, paths, strict=True):
        table.to_parquet(path)
    yield compared("drift of Parquet files", *map(DSS.open, paths))
