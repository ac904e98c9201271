"""`metrics`, `roc`, `hist` and `drift`, against scikit-learn, scipy, numpy, pandas and hist."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import SHARES, each_kind
from scipy import sparse, special, stats
from sklearn import metrics as sk

from skds import DSS, Ragged, Recipe, budgets

each_seed = pytest.mark.parametrize("seed", range(2))
NAMES = np.array(["b", "c", "light"])


@pytest.fixture
def rng(seed, shrink_budgets):
    shrink_budgets(rng := np.random.default_rng(seed))
    return rng


def encoded(data, *names, **options):
    return Recipe().encode(list(names), **options).fit(data, ref=())(data)


@each_kind
@each_seed
def test_metrics_agree_with_a_pandas_groupby(kind, rng):
    y = rng.integers(2, size=300)
    columns = dict(y=y, s=special.expit(y + rng.normal(size=300)), w=rng.random(300))
    columns |= dict(land=rng.choice(["de", "fr"], 300), age=rng.integers(0, 90, 300))
    raw = DSS(columns).split(SHARES, rng=0)
    funcs = {"auc": sk.roc_auc_score, "loss": sk.log_loss}
    options = dict(weight="w", by=["land", "age"], bins=[20, 60])
    frame = kind(encoded(raw, "land")).metrics(funcs, "y", "s", **options)
    assert (frame.index.names, list(frame)) == (["part", "land", "age"], ["rows", *funcs])
    assert frame["rows"].sum() == 300
    for (part, land, ages), row in frame.iterrows():
        table = raw[part].to_pandas()
        table = table[(table.land == land) & table.age.map(ages.__contains__)]
        expected = [
            f(table.y, table.s, sample_weight=table.w) if table.y.nunique() == 2 else np.nan
            for f in funcs.values()
        ]
        np.testing.assert_allclose(row, [len(table), *expected])


def test_only_the_want_of_a_class_gives_nan():
    data = DSS(y=[0, 1, 1, 1], s=[0.2, 0.7, 0.6, 0.9], user=["a", "a", "b", None])
    frame = data.metrics({"auc": sk.roc_auc_score, "loss": sk.log_loss}, "y", "s", by="user")
    assert frame.isna().to_numpy().tolist() == [[0, 0, 0], [0, 1, 1], [0, 1, 1]]
    assert (frame["rows"].tolist(), frame["auc"].dtype) == ([2, 1, 1], float)
    signal = data.take([1, 2])
    assert np.isnan(signal.metrics({"loss": sk.log_loss}, "y", "s").loc["all", "loss"])
    with pytest.raises(ValueError, match="continuous") as error:
        signal.metrics({"hits": sk.accuracy_score}, "y", "s")
    assert "'hits'" in error.value.__notes__[0]
    with pytest.warns(UserWarning, match="No positive"):
        data.take([0]).metrics({"ap": sk.average_precision_score}, "y", "s")


def test_metrics_of_groups_arrays_and_ragged_rows():
    data = DSS(a=dict(y=[0, 1], s=[[0], [0]]), b=dict(y=[1, 0, 1], s=[1, 0, 1]), real=dict(s=[1]))
    funcs = {"wipe": lambda y, s: y.fill(0), "cm": sk.confusion_matrix}
    frame = data.metrics(funcs | {"off": lambda y, s: abs(y - s).sum()}, "y", "s")
    assert frame["cm"].map(np.ndarray.tolist).to_dict() == {
        "a": [[1, 0], [1, 0]],
        "b": [[1, 0], [0, 2]],
    }
    assert frame["off"].tolist() == [1, 0]
    tokens = DSS(y=[[1, 0], [1]], s=[[1, 1], [1]], w=[1.0, 2.0], t=[[1], [1, 1]])
    hits = {"hits": sk.accuracy_score}
    assert tokens.metrics(hits, "y", "s", weight="w")["hits"].item() == 0.75
    with pytest.raises(ValueError, match="lengths"):
        tokens.metrics(hits, "y", "t")


def test_segments_of_times_and_of_encoded_numbers():
    times = pd.to_datetime(["2026-01-31 23:00", "2026-02-01 00:30", None]).tz_localize("Asia/Tokyo")
    data = DSS.from_pandas(pd.DataFrame(dict(t=times, y=[1.0, 2.0, 4.0], shop=[70, 5, 70])))
    total = {"sum": lambda y, s: y.sum()}
    months = data.metrics(total, "y", "y", by="t", bins=["2026-01-01", "2026-02-01", "2026-03-01"])
    assert months["sum"].tolist() == [1, 2, 4]
    assert data.metrics(total, "y", "y", by="t", bins=1)["sum"].tolist() == [3, 4]
    assert data.metrics(total, "y", "y", by="y", bins=2)["sum"].tolist() == [3, 4]
    assert encoded(data, "shop").metrics(total, "y", "y", by="shop")["sum"].to_dict() == {
        5: 2,
        70: 5,
    }
    with pytest.raises(ValueError, match="column: bins"):
        data.metrics(total, "y", "y", by=["t", "y"], bins=2)


def logits_of(y, count, rng):
    """A shift of a whole row changes no probability, but spoils each column alone."""
    return 3 * np.eye(count)[y] + rng.normal(size=(len(y), count)) + rng.normal(0, 9, (len(y), 1))


@each_kind
@each_seed
@pytest.mark.parametrize("against", [None, "c"])
def test_roc_of_several_classes(kind, rng, against):
    y, w = rng.integers(3, size=200), rng.random(200)
    logits = logits_of(y, 3, rng)
    shares = special.softmax(logits, axis=1)
    raw = DSS(y=NAMES[y], w=w, p=shares, z=logits, **dict(zip(NAMES, shares.T, strict=True)))
    data = kind(encoded(raw, "y").stack(["light", "b", "c"], into="named"))
    rows = y < (3 if against is None else 2)
    fpr, tpr, cuts = sk.roc_curve(
        y[rows] == 0, shares[rows, 0], sample_weight=w[rows], drop_intermediate=False
    )
    for source, score, positive in [(data, "z", "b"), (data, "named", 0), (raw, "p", "b")]:
        curve = source.roc(score, "y", "w", positive=positive, against=against)
        np.testing.assert_allclose([curve.fpr, curve.tpr], [fpr, tpr], atol=1e-12)
        assert f"b against {against or 'the rest'}" in repr(curve)
    for point, place in [
        (curve.at(tpr=0.7), np.searchsorted(tpr, 0.7)),
        (curve.at(fpr=0.1), np.searchsorted(fpr, 0.1, "right") - 1),
    ]:
        assert point == pytest.approx((tpr[place], fpr[place], cuts[place]))


def test_roc_of_two_logits_is_that_of_their_difference():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    data = DSS(y=y, z=(z := logits_of(y, 2, rng)))
    expected = sk.roc_auc_score(y, z[:, 1] - z[:, 0])
    assert expected > sk.roc_auc_score(y, z[:, 1]) + 0.2
    for options in ({}, {"positive": 0}, {"against": 1}):
        assert data.roc("z", "y", **options).auc == pytest.approx(expected)


def test_an_axis_names_a_class_only_if_all_its_curves_share_it():
    data = DSS(y=NAMES, s=np.eye(3))
    ax = data.roc("s", "y", positive="b", against="c").plot()
    assert ax.get_xlabel() == "False positive rate (c)"
    data.roc("s", "y", positive="b", against="light").plot(ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("False positive rate", "True positive rate (b)")


def test_roc_refuses_classes_that_it_cannot_place():
    data = DSS(y=NAMES, s=np.eye(3), wide=np.eye(3, 4))
    for score, options, error, message in [
        ("s", {}, ValueError, "positive="),
        ("s", dict(positive="top"), KeyError, "'light'"),
        ("s", dict(positive="b", against=["b", "c"]), ValueError, "other classes"),
        ("wide", dict(positive="b"), ValueError, "define"),
    ]:
        with pytest.raises(error, match=message):
            data.roc(score, "y", **options)
    with pytest.raises(ValueError, match="between 0 and 1"):
        data.roc("s", "y", positive="b").at(tpr=70)


@each_kind
@each_seed
def test_hist_agrees_with_hist_and_with_the_plots(kind, rng):
    hist, mplhep = pytest.importorskip("hist"), pytest.importorskip("mplhep")
    from uhi.typing.plottable import PlottableHistogram

    m, w = rng.normal(size=300), rng.normal(1, 1, 300)
    data, edges = kind(DSS(m=m, w=w)), np.sort(rng.uniform(-2, 2, 6))
    ours = data.hist("m", bins=edges, weight="w")
    expected = hist.Hist.new.Var(edges).Weight().fill(m, weight=w)
    assert isinstance(ours, PlottableHistogram)
    for result in (ours, hist.Hist(ours)):
        assert (list(result.axes[0]), result.axes[0].label) == (list(expected.axes[0]), "m")
        for method in ("values", "variances"):
            np.testing.assert_allclose(*(getattr(h, method)(flow=True) for h in (result, expected)))
    np.testing.assert_allclose(ours.counts() * expected.variances(), expected.values() ** 2)
    (drawn,) = mplhep.histplot(ours, yerr=False, flow="none")
    np.testing.assert_allclose(drawn.stairs.get_data().values, expected.values())
    stairs = data.plot_hist("m", bins=7, weight="w", density=False).patches[0].get_data()
    np.testing.assert_array_equal(stairs.values, data.hist("m", bins=7, weight="w").values())


def test_hist_keeps_a_light_tail_and_is_of_one_table():
    data = DSS(m=[0.5, 1.5, 2.0], w=[1e9, 1e-9, 1e-9])
    assert data.hist("m", bins=[0, 1, 2], weight="w").values().tolist() == [1e9, 2e-9]
    assert data.take([]).hist("m", bins=2, range=(0, 1)).values().tolist() == [0, 0]
    with pytest.raises(ValueError, match="one table"):
        DSS(a=data, b=data).hist("m", bins=2)
    with pytest.raises(ValueError, match="NaN or infinite"):
        (data | {"w": [1, np.nan, 1]}).hist("m", bins=2, weight="w")


@pytest.mark.parametrize(("density", "factor"), [(False, 1.2), (False, 40), (True, 1.2)])
def test_the_ratio_is_of_what_is_drawn_and_in_view(density, factor):
    m = np.arange(4000) % 4
    data = DSS(nom=dict(m=m, w=np.ones(4000)), up=dict(m=m, w=np.full(4000, factor)))
    lower = data.plot_hist("m", weight="w", density=density, ratio=("up", "nom")).figure.axes[1]
    expected, (low, high) = 1 if density else factor, lower.get_ylim()
    np.testing.assert_allclose(lower.lines[0].get_ydata().astype(float), expected)
    assert 0.8 - 0.15 * expected < low < expected < high < 1.3 * expected


def test_too_many_samples_are_refused():
    with pytest.raises(ValueError, match="at most 400"):
        DSS(x=np.zeros((20_000, 3))).plot_samples("x", 20_000)
    assert DSS(x=np.zeros((2, 3))).plot_samples("x", 20_000).size == 2


def month(rng, rows, shift):
    return DSS(
        price=np.where(rng.random(rows) < 0.1, np.nan, rng.normal(shift, 1, rows)),
        visits=rng.poisson(2 + shift, rows).astype("u1"),
        flag=rng.random(rows) < 0.3 + shift / 4,
        time=np.datetime64("2026-01-01", "ns" if shift else "s")
        + rng.integers(0, 900 + 90 * shift, rows).astype("m8[s]"),
        shop=rng.choice(np.array([None, *"edcba"[: 4 + shift]]), rows),
        w=rng.integers(0, 4, rows),
    )


def expected_drift(new, old):
    gaps = [pd.isna(values).mean() for values in (new, old)]
    new, old = (values[~pd.isna(values)] for values in (new, old))
    if new.dtype.kind in "OU":
        a, b = Counter(new), Counter(old)
        distance = sum(abs(a[name] / len(new) - b[name] / len(old)) for name in a | b) / 2
        return [distance, np.mean([name not in b for name in new]), *gaps]
    if new.dtype.kind == "M":
        new, old = (values.astype("M8[s]").astype(int) for values in (new, old))
    new, old = new.astype(float), old.astype(float)
    distance = stats.ks_2samp(new, old, method="asymp").statistic
    return [distance, ((new < old.min()) | (new > old.max())).mean(), *gaps]


@each_kind
@each_seed
@pytest.mark.parametrize("weight", [None, "w"])
def test_drift_agrees_with_scipy(kind, rng, weight):
    new, old = month(rng, 300, 1), month(rng, 400, 0)
    frame = kind(new | {"extra": np.ones(300)}).drift(kind(old), weight=weight)
    assert frame["distance"].is_monotonic_decreasing
    assert sorted(frame.index) == ["flag", "price", "shop", "time", "visits", "w"]
    for name, row in frame.drop("w").iterrows():
        # A whole weight counts as that many copies of the row.
        pair = (table[name].repeat(table["w"] if weight else 1) for table in (new, old))
        np.testing.assert_allclose(row, expected_drift(*pair), atol=1e-12, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("held", "error"), [(1 << 20, 1e-12), (1 << 15, 4 / 32768)])
def test_drift_of_long_columns_is_within_the_error_of_the_quantiles(seed, held, error, monkeypatch):
    monkeypatch.setattr(budgets, "EXACT_QUANTILE_VALUES", range(held, held))
    monkeypatch.setattr(budgets, "PASS_BYTES", 80_000)
    rng = np.random.default_rng(seed)
    new, old = (rng.standard_cauchy(rows).round(1 + seed) for rows in (90_000, 120_000))
    row = DSS(x=new).drift(DSS(x=old)).loc["x"]
    np.testing.assert_allclose(row, expected_drift(new, old), atol=error, rtol=0)


@each_seed
def test_drift_with_negative_weights_in_one_table(rng):
    new, old, w = rng.normal(size=200), rng.normal(size=300), rng.normal(1, 1.5, 300)
    points = np.append(new, old)[:, None]
    expected = abs((new <= points).mean(axis=1) - (old <= points) @ w / w.sum()).max()
    frame = DSS(x=new).drift(DSS(x=old, w=w), weight="w")
    assert frame.loc["x", "distance"] == pytest.approx(expected)


def test_drift_matches_classes_and_features_by_name():
    old = DSS(id=["b", "c"] * 5, n=[10, 30] * 5, a=np.arange(10.0), b=np.zeros(10))
    new = old | {"id": ["a", *["b", "c"] * 4, "c"], "n": [20, *[10, 30] * 4, 30], "b": np.ones(10)}
    recipe = Recipe().encode(["id", "n"], "extra").fit(old, ref=())
    for ours in (recipe(new), encoded(new, "id", "n"), new):
        frame = ours.stack(["b", "a"]).drift(recipe(old).stack(["a", "b"]))
        expected = {"x[b]": 1, "id": 0.1, "n": 0.1, "x[a]": 0}
        assert frame["unseen"].to_dict() == frame["distance"].round(9).to_dict() == expected


def test_drift_of_unnamed_features_is_that_of_the_farthest():
    new, old = DSS(y=np.eye(3)[[0, 0, 0, 1]]), DSS(y=np.eye(3)[[0, 1, 2, 1]])
    assert new.drift(old).loc["y"].tolist() == [0.5, 0, 0, 0]


def test_drift_of_other_kinds_of_columns():
    dense = np.array([[0.0, 2.0], [0.0, 0.0], [3.0, 1.0]])
    new = DSS(
        jets=Ragged([1.0, 5.0, 7.0], [0, 2, 2, 3]),
        words=sparse.csr_array(dense),
        masked=np.ma.array([1, 2, 9], mask=[0, 0, 1]),
        lost=[np.nan] * 3,
        text=np.array([b"a", b"a", b"b"]),
        big=2**62 + np.arange(3),
        w=[1.0, 1.0, 2.0],
    )
    old = DSS(jets=[[1.0], [5.0]], words=np.zeros((2, 2)), masked=[1, 2], lost=[1.0, 2.0])
    old |= dict(text=["a", "b"], big=[2**62, 2**62 + 1])
    frame = new.drift(old, weight="w")
    assert frame["distance"].dropna().to_dict() == dict(
        jets=0.5, words=5 / 8, masked=0, text=0, big=0.5
    )
    assert frame.loc[["masked", "lost"], "gaps"].tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="one part"):
        old.drift(DSS(train=old, valid=old))
    with pytest.raises(KeyError, match="Neither"):
        old.drift(old, weight="w")


@pytest.mark.parametrize("suffix", ["parquet", "hdf5"])
def test_drift_of_files_and_of_columns_that_one_function_defines(suffix, shrink_budgets):
    shrink_budgets(rng := np.random.default_rng(0))
    tables = [month(rng, 300, shift).only("price", "visits", "w") for shift in (1, 0)]
    for i, table in enumerate(tables):
        getattr(table, f"to_{suffix}")(f"{i}.{suffix}")
    opened = [DSS.open(f"{i}.{suffix}") for i in range(2)]
    frames = [
        DSS.drift(*(t.define((), lambda v: dict(a=v // 2, b=v % 2), "visits") for t in pair))
        for pair in (tables, opened)
    ]
    pd.testing.assert_frame_equal(*(frame.sort_index() for frame in frames))


def test_predictions_are_judged_by_the_names_of_their_columns():
    y = np.arange(60) % 3
    data = encoded(
        DSS(y=NAMES[y], x=special.softmax(logits_of(y, 3, np.random.default_rng(0)), 1)), "y"
    )
    scored = data.predict(lambda x: x, "x", classes="y")
    expected = sk.roc_auc_score(y == 2, data["x"][:, 2])
    # Encoded anew without its first class, the label has other codes than the scores' columns.
    later = scored.take(np.flatnonzero(y > 0))
    later = encoded(later | {"y": NAMES[y[y > 0]]}, "y")
    assert later.roc("score", "y").auc == scored.roc("score", "y", positive=2, against="c").auc
    assert scored.roc("score", "y", positive="light").auc == pytest.approx(expected)
    flat = data.predict(lambda x: x[:, 2:], "x")
    assert flat.roc("score", "y", positive="light").auc == pytest.approx(expected)
    auc = {"auc": lambda y, s: sk.roc_auc_score(y == 2, s)}
    assert flat.metrics(auc, "y", "score")["auc"].item() == pytest.approx(expected)
    assert "score[light]" in later.drift(scored).index


def test_pandas_and_duckdb_take_a_table_of_scores():
    duckdb = pytest.importorskip("duckdb")
    times = pd.date_range("2026-03-28", periods=3, tz="Europe/Berlin")
    data = encoded(DSS.from_pandas(pd.DataFrame(dict(t=times, y=NAMES, x=[1.0, 2.0, 3.0]))), "y")
    scored = data.predict(lambda x: x.reshape(-1, 1) / 4, "x")
    frame = scored.to_pandas(decode=True)
    assert (list(frame["y"]), list(frame["score"])) == (list(NAMES), [0.25, 0.5, 0.75])
    assert (list(frame["t"]), str(frame["t"].dt.tz)) == (list(times), "Europe/Berlin")
    scored.to_parquet("scores.parquet", decode=True)
    has_zone = "regexp_matches(typeof(t), 'TZ|ZONE')"
    query = f"select {has_zone}, epoch(t), score from 'scores.parquet' where y = 'light'"
    assert duckdb.sql(query).fetchall() == [(True, times[2].timestamp(), 0.75)]


@pytest.mark.parametrize("narrow", ["f2", "f4"])
def test_a_change_of_precision_is_no_drift(narrow):
    old, new = np.tile([0.1, 0.2, 0.3, 0.3], 9), np.tile([0.1, 0.1, 0.2, 0.3], 9)
    for ours, theirs in [(narrow, "f8"), ("f8", narrow)]:
        data = DSS(same=old.astype(ours), other=new.astype(ours))
        frame = data.drift(DSS(same=old.astype(theirs), other=old.astype(theirs)))
        assert frame["distance"].to_dict() == {"other": 0.25, "same": 0}
        assert not frame["unseen"].any()


def test_a_column_that_lost_all_values_is_listed_first():
    x = np.arange(4.0)
    frame = DSS(same=x, moved=x + 1, lost=x * np.nan).drift(DSS(same=x, moved=x, lost=x))
    assert list(frame.index) == ["lost", "moved", "same"]


def test_the_bins_of_pandas_are_segments():
    x = np.array([1.0, 7.0, 8.0, 99.0])
    data = DSS(x=x, n=pd.array([1, None, 3, 4], "Int64"))
    np.testing.assert_array_equal(data.lazy()["n"][:], [1, np.nan, 3, 4])
    data = data.define("bin", lambda x: pd.cut(x, [0, 5, 10], labels=["low", "high"]), "x")
    assert data["bin"].tolist() == ["low", "high", "high", None]
    assert data.metrics({}, "x", "x", by="bin")["rows"].tolist() == [2, 1, 1]
