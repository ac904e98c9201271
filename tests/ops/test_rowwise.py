"""define, filter and cuts refuse functions that look at other rows, and no others."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from helpers import each_kind

from skds import DSS, Ragged

COLUMNS = {
    "normal": lambda rng: rng.normal(5, 2, 3000),
    "sorted": lambda rng: np.sort(rng.exponential(size=3000)),
    "tiny": lambda rng: rng.exponential(1e-12, 3000),
    "alike at first": lambda rng: np.r_[np.ones(2500), rng.uniform(1, 9, 500)],
    "alike but for a few": lambda rng: np.r_[np.ones(1500), 7.0, 3.0, np.ones(1498)],
    "three rows": lambda rng: np.array([2.0, 7.0, 3.0]),
}
WRONG_COLUMNS = {
    "centred": lambda x: x - x.mean(),
    "standardised": lambda x: (x - x.mean()) / x.std(),
    "cumsum": np.cumsum,
    "scaled": lambda x: x / x.max(),
    "shifted": lambda x: x - x.min(),
    "rolled": lambda x: np.roll(x, 1),
    "ranks": scipy.stats.rankdata,
    "sorted": np.sort,
    "numbered": lambda x: np.arange(len(x)),
    "differences": lambda x: np.diff(x, prepend=x[0]),
    "clipped": lambda x: np.minimum(x, np.quantile(x, 0.99)),
    "codes": lambda x: pd.factorize(x)[0],
    "text": lambda x: [f"{v} of {len(x)}" for v in x],
    "one of a dict": lambda x: {"fine": -x, "share": x / x.sum()},
    "one feature": lambda x: np.stack([100 * x / 7, x - x.mean()], axis=1),
    "seeded anew": lambda x: np.random.default_rng(0).normal(size=len(x)),
}
WRONG_CUTS = {
    "median": lambda x: x > np.median(x),
    "below a high quantile": lambda x: x <= np.quantile(x, 0.999),
    "above a high quantile": lambda x: x > np.quantile(x, 0.99),
    "outliers": lambda x: abs(x - x.mean()) <= 3 * x.std(),
    "duplicates": lambda x: ~pd.Series(x).duplicated(),
}


@each_kind
@pytest.mark.parametrize("values", COLUMNS)
def test_functions_that_look_at_other_rows_are_refused(kind, values):
    data = kind(DSS(x=COLUMNS[values](np.random.default_rng(0))))
    for name, func in WRONG_COLUMNS.items():
        with pytest.raises(ValueError, match=f"{name}.* looks at other rows.*check=False"):
            data.define(name, func, "x")
    for name, func in WRONG_CUTS.items():
        if (name, values) != ("outliers", "three rows"):  # None of them can be one.
            with pytest.raises(ValueError, match="filter looks at other rows"):
                data.filter(func, "x")
            with pytest.raises(ValueError, match=f"the cut '{name}' looks at other rows"):
                data.cuts({name: (func, "x")})


@each_kind
@pytest.mark.parametrize("gap", [3, 700, 2900])
def test_filling_rare_gaps_from_other_rows_is_refused(kind, gap):
    x = np.random.default_rng(0).normal(size=3000)
    x[gap] = np.nan
    data = kind(
        DSS(x=x, matrix=np.c_[-np.arange(3000), x], text=np.where(x == x, x.astype(str), None))
    )
    for name, func in [
        ("x", lambda x: np.nan_to_num(x, nan=np.nanmedian(x))),
        ("x", lambda x: pd.Series(x).interpolate()),
        ("matrix", lambda m: np.where(np.isnan(m), np.nanmean(m, axis=0), m)),
        ("text", lambda t: pd.Series(t).ffill()),
    ]:
        with pytest.raises(ValueError, match="looks at other rows"):
            data.define("filled", func, name)
    filled = data.define("filled", lambda x: pd.Series(x).fillna(0), "x")["filled"][:]
    np.testing.assert_array_equal(filled, np.nan_to_num(x))


@each_kind
def test_check_false_is_the_way_out(kind):
    x = np.random.default_rng(0).normal(size=100)
    data, upper = kind(DSS(x=x)), WRONG_CUTS["median"]
    np.testing.assert_allclose(data.define("c", np.cumsum, "x", check=False)["c"][:], x.cumsum())
    assert data.filter(upper, "x", check=False).blen == 50
    assert data.cuts({"upper": (upper, "x")}, check=False)[0].blen == 50


@each_kind
def test_a_column_against_a_flat_one_is_refused(kind):
    data = kind(DSS(score=np.ones((500, 1)), t=np.arange(1.0, 501)))
    with pytest.raises(ValueError, match=r"\(N, 1\) and \(N,\)"):
        data.define("r", np.divide, "score", "t")
    assert data.define("r", lambda s, t: s[:, 0] / t, "score", "t")["r"].shape == (500,)


@each_kind
def test_random_numbers_are_refused_by_their_cause(kind):
    data, rng = kind(DSS(x=np.arange(100.0))), np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"other results each time.*transform="):
        data.define("smeared", lambda x: rng.normal(x, 5), "x")
    with pytest.raises(ValueError, match="other results each time"):
        data.filter(lambda x: rng.random(len(x)) < 0.5, "x")


def test_a_group_of_equal_rows_does_not_settle_the_check():
    data = DSS(flat=dict(x=np.zeros(50)), varied=dict(x=np.arange(60.0)))
    with pytest.raises(ValueError, match="looks at other rows"):
        data.define("z", lambda x: x - x.mean(), "x")


@each_kind
def test_a_later_cut_is_tried_on_the_rows_that_reach_it(kind):
    rng = np.random.default_rng(0)
    rows = [rng.uniform(1, 99, 2 if i % 401 == 200 else 0) for i in range(5000)]
    data, two = kind(DSS(pt=Ragged.from_rows(rows))), (lambda pt: pt.lengths >= 2, "pt")
    shortest = []

    def hard(pt):
        shortest.append(pt.lengths.min())
        return pt[:, 1] > 50

    kept, _ = data.cuts({"two": two, "hard": (hard, "pt")})
    assert kept.blen == sum(len(row) > 1 and row[1] > 50 for row in rows)
    assert min(shortest) == 2
    with pytest.raises(ValueError, match="the cut 'upper' looks"):
        data.cuts({"two": two, "upper": (lambda pt: pt[:, 1] > np.median(pt[:, 1]), "pt")})


class Opaque:
    def __init__(self, value):
        self.value = value


@each_kind
@pytest.mark.parametrize("seed", range(2))
def test_right_functions_pass(kind, seed):
    rng = np.random.default_rng(seed)
    count, weights = 300, rng.normal(size=(300, 7)).astype("f4")
    lengths = rng.poisson(1, count) * (np.arange(count) < 100)
    lengths[1] = 2
    data = DSS(
        m=rng.normal(size=(count, 300)).astype("f4"),
        same=np.tile(rng.normal(size=300).astype("f4"), (count, 1)),
        pt=Ragged.from_rows([rng.uniform(size=n) for n in lengths]),
        gaps=np.where(rng.random(count) < 0.5, np.nan, rng.normal(size=count)),
        id=2**62 + np.arange(count),
        word=rng.choice(["a", "bb", "ccc"], count),
        t=np.datetime64("2020-01-01") + np.arange(count),
        counts=scipy.sparse.random(count, 9, 0.2, "csr", random_state=seed),
    )
    right = [
        (lambda m: m @ weights, "m"),
        (lambda m: m @ weights[:, 0], "same"),
        (lambda m: (m @ weights).astype(float), "m"),
        (lambda m: (m @ weights).astype("f2"), "m"),
        (lambda m: m @ weights[:, 0] - (m * weights[:, 0]).sum(axis=1), "m"),
        (lambda m: (m @ weights[:, :1]).squeeze(), "m"),
        (lambda m: np.fft.rfft(m), "m"),
        (lambda m: m - m.mean(axis=1, keepdims=True), "m"),
        (lambda pt: pt[pt > 0.5], "pt"),
        (lambda pt: [list(row) for row in pt], "pt"),
        (lambda pt: ak.max(pt.to_awkward(), axis=1), "pt"),
        (lambda pt: [max(row, default=0) for row in pt], "pt"),
        (lambda pt: pt.values.max() * 0 + pt.lengths, "pt"),
        (np.exp, "gaps"),
        (lambda v: [None if x != x else str(x) for x in v], "gaps"),
        (lambda i: i + 1, "id"),
        (np.char.upper, "word"),
        (lambda t: t.astype("M8[M]"), "t"),
        (lambda counts: counts * 2, "counts"),
    ]
    data = kind(data)
    for func, name in right:
        assert len(data.define("new", func, name)["new"].shape) >= 1


def test_objects_and_masked_values_pass():
    data = DSS(v=np.linspace(-1, 1, 99))
    assert data.define("o", lambda v: list(map(Opaque, v)), "v")["o"][-1].value == 1
    assert data.lazy().define("root", np.ma.sqrt, "v")["root"][98] == 1
    with pytest.raises(ValueError, match="looks at other rows"):
        data.define("z", lambda v: np.ma.sqrt(v) - v.mean(), "v")


@pytest.mark.heavy
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_keras_model_passes_unless_it_is_training(policy):
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    hidden = [layers.Dense(200, "relu", dtype=policy), layers.BatchNormalization(dtype=policy)]
    model = keras.Sequential([keras.Input((90,)), *hidden, layers.Dense(3, "softmax")])
    x = np.random.default_rng(0).normal(size=(500, 90)).astype("f4")
    scored = DSS(x=x).define("p", lambda x: model.predict(x, verbose=0), "x")
    np.testing.assert_allclose(scored["p"], model(x), atol=0.02)
    with pytest.raises(ValueError, match="looks at other rows"):
        DSS(x=x).define("p", lambda x: model(x, training=True), "x")


def test_the_same_few_rows_are_tried_whatever_the_kind_and_the_budgets(shrink_budgets):
    data = DSS(x=np.arange(4000))
    data.to_parquet("x.parquet")

    def tried(data):
        calls = []
        with pytest.raises(ValueError, match="looks at other rows"):
            data.filter(lambda x: calls.append(x.tolist()) or x <= np.quantile(x, 0.999), "x")
        return calls

    expected = tried(data)
    shrink_budgets(np.random.default_rng(0))
    assert tried(data) == tried(data.to_disk()) == tried(DSS.open("x.parquet")) == expected
    counts = []
    DSS(x=np.arange(10**6)).lazy().define("y", lambda x: counts.append(len(x)) or x, "x")
    assert sum(counts) < 120
