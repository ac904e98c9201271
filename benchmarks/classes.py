"""Small classes in files of their own, samplers on Parquet, and a second call of `cached`."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.columns import NAMES, SIZE, features, write_parquet
from benchmarks.harness import PeakMemory, compared, in_fresh_process, rates, rows_in, verdict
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


def small_class(folder, background, share):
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


def peak_of_an_epoch(pattern, sampler):
    with PeakMemory() as peak:
        rows_in(
            DSS.open(pattern).stack(NAMES).loader(SIZE, rng=0, sampler=sampler, shuffle="lanes")
        )
    return peak.megabytes


def samplers(folder):
    y = np.random.default_rng(0).random(ROWS) < 0.01
    columns = features(ROWS, 0, y) | {"w": np.where(y, 33, 1).astype("f4")}
    data = DSS.open(first := write_parquet(folder / "mixed.parquet", columns, 10_000)).stack(NAMES)
    plain = data.loader(SIZE, rng=0)
    for i in range(50):
        (folder / f"{'few' if i < 5 else 'more'}-{i:02}.pq").hardlink_to(first)
    for name, sampler in SAMPLERS.items():
        loader = data.loader(SIZE, rng=0, sampler=sampler, shuffle="lanes")
        found = rates(
            {"skds": lambda own=loader: rows_in(own), "no sampler": lambda: rows_in(plain)}, 5
        )
        yield from compared(f"{name} on Parquet", found, {"no sampler": 0.5})
        for size, pattern in (("1 GB", "few-*.pq"), ("10 GB", "*.pq")):
            peak = in_fresh_process(peak_of_an_epoch, folder / pattern, sampler)
            yield f"{name}, {size}", "memory", f"{peak:.0f} MB", verdict(peak < 512, "512 MB")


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


def run(folder):
    background = write_parquet(folder / "background.parquet", features(ROWS, 0, 0), 10_000)
    for share in (0.01, 0.001):
        yield from small_class(folder, background, share)
    yield from samplers(folder)
    yield from second_call(folder)
