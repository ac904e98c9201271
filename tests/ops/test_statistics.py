import numpy as np
import pytest
from helpers import each_kind
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from skds import DSS, Buckets, Recipe, budgets


def standardised(data):
    return Recipe().standardize("x", weight="w").fit(data)(data)


@given(
    st.integers(0, 999),
    st.sampled_from([13.6, -1e9 / 3, 1e-30, 0.0]),
    st.sampled_from([0, 1e-16, 1e-7, 1]),
    st.sampled_from([100, 1 << 20]),
)
def test_standardising_agrees_with_scikit_learn(monkeypatch, seed, level, spread, chunk_bytes):
    monkeypatch.setattr(budgets, "PASS_BYTES", chunk_bytes)
    rng = np.random.default_rng(seed)
    x = np.column_stack([level * (1 + spread * rng.normal(size=60)), rng.normal(size=60)])
    w = rng.uniform(0.5, 2, 60) * (rng.uniform(size=60) < 0.7)
    counted = w > 0
    with np.errstate(invalid="ignore"):  # its variance of a constant can be just below zero
        expected = StandardScaler().fit(x[counted], sample_weight=w[counted])
    x[~counted] = 1e15  # which must not matter
    valid = x[counted] + 1
    data = standardised(DSS(train=dict(x=x, w=w), valid=dict(x=valid)))
    np.testing.assert_allclose(data["valid", "x"], expected.transform(valid), 1e-5, 1e-5)


def test_a_constant_feature_is_only_centred():
    train = dict(x=np.full((1000, 1), 13.6), w=np.random.default_rng(0).uniform(size=1000))
    data = standardised(DSS(train=train, valid=dict(x=[[14.6]])))
    assert data["valid", "x"].tolist() == [[1.0]]
    assert data.describe()["train", "x"]["std"] == 0


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 3), min_size=2, max_size=20))
def test_each_distinct_row_of_labels_is_a_class(rows):
    expected = compute_sample_weight("balanced", [str(row) for row in rows])
    np.testing.assert_allclose(DSS(y=np.array(rows)).balanced(by="y", mean=1)["w"], expected)


def test_soft_labels_keep_their_largest():
    soft = [[0.9, 0.1], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8]]
    assert DSS(y=soft).balanced(by="y", kref=0)["w"].tolist() == [1, 1, 1, 3]


def test_samplers_and_plots_see_the_same_classes():
    data = DSS(x=np.arange(12.0), y=[[1, 0, 1]] * 10 + [[1, 0, 0], [0, 0, 0]])
    (batch,) = data.loader(12, sampler=Buckets("y"))
    assert np.unique(batch["y"], axis=0, return_counts=True)[1].tolist() == [4, 4, 4]
    *classes, band = data.plot_hist("x", by="y").get_legend().get_texts()
    assert (len(classes), band.get_text()) == (3, "statistical error")


def test_weights_that_seem_to_be_meant_are_not_taken_for_ones():
    data = DSS(a=dict(y=[0], genWeight=[2.0]), b=dict(y=[1], genWeight=[3.0]))
    for call in (
        lambda: data.balanced("a", "b", weight="genweight"),
        lambda: data.balanced(by="y", weight="genweight"),
        lambda: data.balanced(by="y"),
    ):
        with pytest.raises(KeyError, match="but there is {'a', 'genWeight'}"):
            call()
    recorded = data.drop(("b", "genWeight")).balanced("a", "b", weight="genWeight")
    assert recorded["genWeight"] == DSS(a=[3], b=[3])


@each_kind
def test_weights_beyond_their_type_are_refused(kind):
    data = kind(
        DSS(a=dict(w=np.ones(1, "f2"), y=[0]), b=dict(w=np.full(99, 999, "f2"), y=[1] * 99))
    )
    with pytest.raises(ValueError, match="{'a', 'w'} reaches .* beyond float16"):
        data.balanced("a", "b", weight="w")
    with pytest.raises(ValueError, match="beyond float16"):
        data.balanced(by="y")


@pytest.mark.parametrize("count", [10, 10**6])
@pytest.mark.parametrize("first", [2**60, -(2**60), np.uint64(2**63 + 5)])
def test_large_integers_keep_their_spread(count, first):
    values = np.arange(count, dtype=np.asarray(first).dtype)[::-1] + first
    found = DSS(x=values).describe()["x"]
    assert found["std"] == pytest.approx(np.arange(count).std())
    assert found["mean"] == pytest.approx(float(first))


def test_large_integers_are_standardised():
    data = DSS(x=np.arange(10**6) + 2**60)
    assert Recipe().standardize("x").fit(data, ref=())(data)["x"].std() == pytest.approx(
        1, rel=1e-4
    )
