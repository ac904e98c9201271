"""Small classes in files of their own, samplers on Parquet, and a second call of `cached`."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.columns import NAMES, SIZE, features, write_parquet
from benchmarks.harness import compared, rates, rows_in
from skds import DSS, Proportional, Quotas

ROWS = 2_000_000
SAMPLERS = {"`Quotas`": Quotas("y", {0: 768, 1: 256}), "`Proportional`": Proportional("w")}


def trained_loss(train, valid):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", steps_per_execution=32)
    model.fit(**train.kfeed("x", "y", "w", stream=True, batch_size=SIZE, rng=0, verbose=0))
    return model.evaluate(valid["x"], valid["y"], batch_size=8192, verbose=0)


def small_class(share, folder):
    background = write_parquet(folder / "background.parquet", features(ROWS, 0, 0), 10_000)
    signal = write_parquet(folder / f"{share}.parquet", features(int(ROWS * share), 1, 1), 10_000)
    fused = (
        DSS.open({"b": background, "s": signal})
        .fuse("b", "s")
        .stack(NAMES)
        .balanced(by="y", mean=1)
    )
    joined = DSS.open([background, signal]).stack(NAMES).balanced(by="y", mean=1)
    sets = {"skds": fused, "the files end to end": joined, "the exact shuffle": fused.load()}
    work, valid = f"a class of {share:.1%}", DSS(features(100_000, 2)).stack(NAMES)
    loaders = {name: data.loader(SIZE, rng=0) for name, data in sets.items()}
    routes = {name: lambda own=own: rows_in(own) for name, own in list(loaders.items())[:2]}
    yield from compared(work, rates(routes, 5), {"the files end to end": 0.9})
    for name, loader in loaders.items():
        empty = np.mean([not batch["y"].any() for batch in loader])
        with warnings.catch_warnings(action="ignore"):  # of the bursts that this measures
            loss = trained_loss(sets[name], valid)
        yield work, name, f"{empty:.0%} of batches lack it; validation loss {loss:.3f}", ""


def write_mixed(path):
    """Write 200 MB of rows, of which 1% are signal."""
    y = np.random.default_rng(0).random(ROWS) < 0.01
    return write_parquet(
        path, features(ROWS, 0, y) | {"w": np.where(y, 33, 1).astype("f4")}, 10_000
    )


def samplers(folder):
    data = DSS.open(write_mixed(folder / "mixed.parquet")).stack(NAMES)
    plain = data.loader(SIZE, rng=0)
    for name, sampler in SAMPLERS.items():
        loader = data.loader(SIZE, rng=0, sampler=sampler, shuffle="lanes")
        found = rates(
            {"skds": lambda own=loader: rows_in(own), "no sampler": lambda: rows_in(plain)}, 5
        )
        yield from compared(f"{name} on Parquet", found, {"no sampler": 0.5})


def second_call(folder):
    for i in range(100):
        pd.DataFrame(features(20_000, i)).to_parquet(folder / f"day-{i:03}.parquet")
    for call in ("first", "second"):
        data = (
            DSS.open(folder / "day-*.parquet")
            .stack(NAMES)
            .split({"train": 0.8, "valid": 0.2}, rng=0)
        )
        start = time.perf_counter()
        data.cached(folder / "cache")
        yield (
            "`cached` on 100 files",
            f"the {call} call",
            f"{time.perf_counter() - start:.2f} s",
            "",
        )


COMPARISONS = {
    "small": partial(small_class, 0.01),
    "tiny": partial(small_class, 0.001),
    "samplers": samplers,
    "cached": second_call,
}
