import numpy as np
import pytest
from helpers import KINDS, SHARES, each_kind
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Ragged, Recipe, budgets


def samples(sig=30, bkg=200, seed=0):
    rng = np.random.default_rng(seed)
    return DSS(
        (name, {"x": rng.normal(shift, 2, (n, 3)), "w": rng.normal(2, 1, n).astype("float32")})
        for name, n, shift in [("sig", sig, 1), ("bkg", bkg, 0)]
    )


@given(st.integers(20, 60), st.integers(20, 300), st.integers(0, 99))
def test_the_main_job_balances_train_and_agrees_across_kinds(sig, bkg, seed):
    results = []
    for kind in KINDS.values():
        split = kind(samples(sig, bkg, seed)).split(SHARES, over=["sig", "bkg"], rng=0)
        data = split.balanced("sig", "bkg", weight="w", iref="train", mean=1.0)
        assert data["x"] == split["x"]
        results.append(data.fuse("bkg", "sig", label="y").load())
    assert results[0] == results[1] == results[2]
    w, y = results[0]["train", "w"], results[0]["train", "y"]
    assert w.dtype == "float32"
    assert w[y == 0].sum() == pytest.approx(w[y == 1].sum(), rel=1e-5)
    assert w.mean() == pytest.approx(1, rel=1e-5)
    factors = np.concatenate([data["sig", p, "w"][:] / split["sig", p, "w"][:] for p in SHARES])
    assert factors == pytest.approx(factors[0], rel=1e-5)


def test_a_set_of_weights():
    weights = DSS(a=dict(p=[1.0], q=[3.0]), b=dict(p=[2.0], q=[6.0]), c=[1.0])
    assert weights.balanced("a", "b") == DSS(a=dict(p=[3], q=[9]), b=dict(p=[3], q=[9]))
    assert weights.balanced("a", "b", kref="b", iref="p")["a"] == DSS(p=[2], q=[6])
    assert weights.balanced("a", "b", kref=min, target={"a": 2})["q"] == DSS(a=[6], b=[3])


def test_sums_accumulate_in_float64():
    data = DSS(a=np.ones(70_000, "float16"), b=np.ones(35_000, "float16"))
    assert set(data.balanced("a", "b", kref="a")["b"]) == {2}


@pytest.mark.parametrize("bad", [[1.0, -1.0], [-2.0, 1.0], [1.0, np.nan], [np.inf, 1.0]])
def test_a_hopeless_group_is_named(bad):
    with pytest.raises(ValueError, match="group {'bad'}"):
        DSS(good=[1.0], bad=bad).balanced("good", "bad")


@pytest.mark.parametrize(
    ("negative", "expected"), [("keep", [6, -2]), ("abs", [3, 1]), ("clip", [4, 0])]
)
def test_negative_weights(negative, expected):
    data = DSS(a=[3.0, -1.0], b=[4.0]).balanced("a", "b", kref="b", negative=negative)
    assert data["a"].tolist() == expected


@each_kind
def test_classes_get_unit_weights_and_the_factors_of_train(kind):
    data = kind(DSS(train=dict(y=["a", "a", "a", "b"]), valid=dict(y=["b", "a"])))
    balanced = data.balanced(by="y", iref="train", kref="a").load()
    assert balanced["w"] == DSS(train=[1, 1, 1, 3], valid=[3, 1])


def test_groups_without_weights_get_ones_in_each_part():
    data = samples(10, 40).drop("w").split({"p": 0.5, "q": 0.5}, over=["sig", "bkg"])
    weights = data.balanced("sig", "bkg", weight="w", kref="bkg")["w"]
    assert weights["sig"] == DSS(p=[4] * 5, q=[4] * 5)


def test_parts_that_were_split_apart_each_get_their_label():
    halves = DSS(x=[1, 2]).split({"p": 0.5, "q": 0.5})
    assert DSS(a=halves, b=halves).fuse("a", "b", label="y")["y"] == DSS(p=[0, 1], q=[0, 1])


def test_fuse():
    data = DSS(a=dict(x=[1]), b=dict(x=[2, 3]), c=dict(x=[4]))
    assert data.fuse("b", "a") == DSS(x=[2, 3, 1])
    assert data["x"].fuse("c", "a").tolist() == [4, 1]
    assert data.fuse("a", "c", op=np.stack)["x"].tolist() == [[1], [4]]
    assert DSS(a=["x"], b=["longer"]).fuse("a", "b").tolist() == ["x", "longer"]


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (dict(x=np.zeros((2, 3))), "{'y'}.*missing from the group {'b'}"),
        (dict(x=np.zeros((2, 4)), y=[1, 2]), r"{'x'}.*\(4,\) in the group {'b'}"),
        (dict(x=np.zeros((2, 3)), y=["u", "v"]), "{'y'} has no common type"),
    ],
)
def test_a_mismatch_names_the_group_and_key(b, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DSS(a=dict(x=np.zeros((2, 3)), y=[1, 2]), b=b).fuse("a", "b")


def test_fuse_never_hides_a_misalignment():
    with pytest.raises(ValueError, match="misaligned"):
        DSS(a=dict(x=[1], y=[1, 2]), b=dict(x=[2, 3], y=[3])).fuse("a", "b")


@each_kind
def test_standardize_uses_weighted_train_statistics_only(kind, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 999)
    data = samples()["bkg"].split(SHARES, rng=0)
    data["valid", "x"] = data["valid", "x"] + 50
    x, w = data["train", "x"], data["train", "w"].astype(float)
    mean = np.average(x, 0, w)
    std = np.average((x - mean) ** 2, 0, w) ** 0.5
    scaled = Recipe().standardize("x", weight="w").fit(kind(data))(kind(data))
    np.testing.assert_allclose(scaled["valid", "x"][:], (data["valid", "x"] - mean) / std)


@each_kind
def test_ragged_features_stack_scale_and_pad(kind):
    data = kind(DSS(pt=[[1.0, 3.0], [], [2.0]], eta=[[5.0, 5.0], [], [5.0]]))
    jets = data.stack(["pt", "eta"], "jets")
    recipe = Recipe().standardize("jets").fit(jets, ref=())
    padded = recipe(jets).pad("jets", 1, fill=-9).load()
    assert recipe.inverse("jets", [[0.0, 0.0]]).tolist() == [[2, 5]]
    assert padded["jets"][1:].tolist() == [[[-9, -9]], [[0, 0]]]
    assert padded["jets_mask"].tolist() == [[True], [False], [True]]


def test_stack_refuses_what_does_not_pair_up():
    with pytest.raises(ValueError, match="do not pair up"):
        DSS(a=[[1], [2, 3]], b=[[1, 2], [3]]).stack(["a", "b"])
    with pytest.raises(KeyError, match="'b', 'q'"):
        DSS(p=dict(a=[1], b=[2]), q=dict(a=[1])).stack(["a", "b"])


@each_kind
def test_ragged_arithmetic_and_array_methods(kind):
    data = kind(DSS(px=[[3.0], [], [6.0, 0.0]], py=[[4.0], [], [8.0, 1.0]], w=[1, 2, 3]))
    data = data.take([2, 0])
    assert (np.hypot(data["px"], data["py"]) * data["w"]).tolist() == [[30, 3], [5]]
    assert (data["px"].lengths.tolist(), data["w"].sum()) == ([2, 1], 4)
    with pytest.raises(ValueError, match="equal row lengths"):
        data["px"] + Ragged([1, 2, 3], [0, 1, 3])


def test_signed_and_unsigned_ids_fuse_only_if_they_fit():
    assert DSS(a=[-1], b=np.uint64([2**62 + 1])).fuse("a", "b").tolist() == [-1, 2**62 + 1]
    with pytest.raises(TypeError, match="no common type"):
        DSS(a=[-1], b=np.uint64([2**63])).fuse("a", "b")


def test_bad_offsets_are_refused():
    with pytest.raises(ValueError, match="rise"):
        Ragged([1, 2], [0, 2, 1])
