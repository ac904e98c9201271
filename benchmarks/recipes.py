"""Fitting and applying a recipe of 30 columns, beside scikit-learn's ColumnTransformer."""

import time

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from benchmarks.harness import PeakMemory, check, in_fresh_process, rates, spread, verdict
from skds import DSS, DSSLazy, Recipe

ROWS, ROUNDS = 10_000_000, 1
NUMBERS, LABELS = [f"n{i}" for i in range(25)], [f"k{i}" for i in range(5)]
RECIPE = Recipe().impute(NUMBERS).standardize(NUMBERS).encode(LABELS).stack(NUMBERS + LABELS)


def columns(rows, seed):
    rng = np.random.default_rng(seed)
    numbers = {n: np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows)) for n in NUMBERS}
    return numbers | {name: 7 * rng.integers(50, size=rows) for name in LABELS}


def transformer():
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return ColumnTransformer([("n", numbers, NUMBERS), ("k", OrdinalEncoder(), LABELS)])


def with_skds(folder):
    data = DSSLazy.from_npy(folder)
    with PeakMemory() as peak:
        start = time.perf_counter()
        prepared = RECIPE.fit(data, ref=())(data)
        check(sum(b.blen for b in prepared.loader(4096, shuffle=False)) == ROWS, "rows are missing")
        return time.perf_counter() - start, peak.megabytes


def with_peer(folder):
    frame = DSS.from_npy(folder, verify=False).to_pandas()
    with PeakMemory() as peak:
        start = time.perf_counter()
        transformer().fit_transform(frame)
        return time.perf_counter() - start, peak.megabytes


def encoding(count=1_000_000):
    """Fitting and applying, on strings of which half are distinct."""
    ids = np.random.default_rng(0).permutation(count) // 2
    words = np.array([f"user{i}" for i in ids], object)
    data = DSS(v=words)

    def encoded():
        return Recipe().encode("v").fit(data, ref=())(data)["v"]

    check(np.array_equal(encoded(), pd.factorize(words, sort=True)[0]), "the codes differ")
    found = rates(
        {
            "skds": lambda: len(encoded()),
            "sorted": lambda: len(pd.factorize(words, sort=True)[0]),
            "unsorted": lambda: len(pd.factorize(words)[0]),
        }
    )
    work, times = "encode, a million strings", found["sorted"] / found["skds"]
    is_met = verdict(np.median(times) <= 1.5, "1.5x")
    yield work, "time of pandas.factorize, for the same sorted codes", spread(times, "x"), is_met
    yield work, "and for unsorted codes", spread(found["unsorted"] / found["skds"], "x"), ""


def run(folder):
    yield from encoding()
    small = pd.DataFrame(columns(1000, 0))
    recipe, peer = RECIPE.fit(small, ref=()), transformer().fit(small)
    check(np.allclose(recipe(small)["x"], peer.transform(small)), "the numbers differ")
    record, row = small.iloc[:1].to_dict("records")[0], small.iloc[:1]
    found = rates(
        {
            "skds": lambda: len([recipe(record) for _ in range(100)]),
            "peer": lambda: len([peer.transform(row) for _ in range(100)]),
        }
    )
    ratios = found["skds"] / found["peer"]
    yield "a recipe, one record", "skds", spread(1e3 / found["skds"], " ms"), ""
    yield (
        "a recipe, one record",
        "against scikit-learn",
        spread(ratios, "x"),
        verdict(np.median(ratios) >= 5, "5x"),
    )

    with DSS.appender(folder) as out:
        for seed in range(ROWS // 500_000):
            out.append(columns(500_000, seed))
    runs = [
        [in_fresh_process(route, folder) for route in (with_skds, with_peer)] for _ in range(ROUNDS)
    ]
    (ours, our_peak), (theirs, their_peak) = np.transpose(runs, (1, 2, 0))
    work = "a recipe, 10 million rows"
    yield work, "skds", spread(ours, " s"), ""
    yield (
        work,
        "against scikit-learn",
        spread(theirs / ours, "x"),
        verdict(np.median(theirs / ours) >= 5, "5x"),
    )
    yield work, "memory", spread(our_peak, " MB"), verdict(our_peak.max() < 512, "512 MB")
    yield work, "scikit-learn's memory, beside its frame", spread(their_peak, " MB"), ""
