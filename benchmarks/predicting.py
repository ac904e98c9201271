"""`predict` beside Keras's own on arrays, on texts of mixed length, and on 10 GB."""

import keras
import numpy as np

from benchmarks.columns import NAMES, features, write_parquet
from benchmarks.harness import PeakMemory, check, compared, in_fresh_process, rates, verdict
from skds import DSS, ByLength, DSSDisk, Ragged

ROWS, SIZE = 1_000_000, 1024


def mlp():
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((len(NAMES),)), *layers])


def tables(folder):
    parquet = DSS.open(write_parquet(folder / "a.parquet", features(ROWS), 10_000)).stack(NAMES)
    parquet.to_npy(folder / "mapped")
    model, x = mlp(), parquet["x"][:]
    for work, data in [
        ("a mapped table", DSSDisk.from_npy(folder / "mapped")),
        ("Parquet", parquet),
    ]:
        scores = data.predict(model, "x")["score"][-9:]
        check(np.allclose(scores, model(x[-9:])[:, 0], atol=1e-5), work)
        routes = {
            "skds": lambda data=data: data.predict(model, "x", batch_size=SIZE).blen,
            "`model.predict` on arrays": lambda: len(model.predict(x, SIZE, verbose=0)),
        }
        yield from compared(f"`predict`, {work}", rates(routes, 3), dict.fromkeys(routes, 0.9))
        routes = {
            "skds": lambda data=data: data.predict(model, "x").blen,
            "`model.predict`, batches of 8,192": lambda: len(model.predict(x, 8192, verbose=0)),
            "Keras's default call": lambda: len(model.predict(x[:50_000], verbose=0)),
        }
        targets = {"`model.predict`, batches of 8,192": 0.9, "Keras's default call": 5}
        yield from compared("the same, default batch", rates(routes, 3), targets)


def texts(folder, rows=10_000, size=64):
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(3.5, 0.8, rows).astype(int).clip(1, 512)
    data = DSS(ids=Ragged(rng.integers(1, 30_000, lengths.sum(), "i4"), np.r_[0, lengths.cumsum()]))
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(30_000, 64),
            layers.Conv1D(64, 5, padding="same"),
            layers.GlobalMaxPooling1D(),
            layers.Dense(1),
        ]
    )
    padded, options = data["ids"].padded(), dict(sampler=ByLength("ids"), pad={"ids": True})
    routes = {
        "skds": lambda: data.predict(model, "ids", batch_size=size, **options).blen,
        "padding to one width": lambda: len(model.predict(padded, size, verbose=0)),
    }
    yield from compared("`predict` with `ByLength`", rates(routes, 3), dict.fromkeys(routes, 3))


def peak_of_scoring(folder):
    model = mlp()
    model.predict_on_batch(np.zeros((8192, len(NAMES)), "f4"))
    with PeakMemory() as peak:
        scored = DSS.open(folder / "big-*.parquet").stack(NAMES).predict(model, "x")
        scored.only("y", "score").to_parquet(folder / "scores.parquet")
    return peak.megabytes


def large(folder):
    first = write_parquet(folder / "big-00.parquet", features(ROWS), 10_000)
    for i in range(1, 100):
        (folder / f"big-{i:02}.parquet").hardlink_to(first)
    peak = in_fresh_process(peak_of_scoring, folder)
    yield (
        "`predict` and `to_parquet`, 10 GB",
        "memory",
        f"{peak:.0f} MB",
        verdict(peak < 512, "512 MB"),
    )


COMPARISONS = {"tables": tables, "texts": texts, "large": large}
