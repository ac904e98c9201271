import awkward as ak
import numpy as np
import pytest
from helpers import SHARES, assert_aligned, each_kind, numbered
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Proportional, Ragged

JETS = Ragged.from_rows([[50.0, 20.0], [], [70.0], [10.0]])


@each_kind
def test_define_takes_arrays_ragged_rows_and_awkward_arrays(kind):
    data = kind(DSS(mc=dict(pt=JETS, w=np.ones(4)), real=dict(n=[1, 2])))
    data = data.define("hard", lambda pt: pt[pt > 30], "pt")
    data = data.define("lead", lambda pt, w: ak.firsts(pt.to_awkward()) * w, "pt", "w")
    data = data.define("name", lambda n: ["x" * i for i in n], "n").load()
    assert data["mc", "hard"].tolist() == [[50.0], [], [70.0], []]
    np.testing.assert_array_equal(data["mc", "lead"], [50, np.nan, 70, 10])
    assert data["real", "name"].tolist() == ["x", "xx"]
    assert data.groups("lead") == [{"mc"}]


@each_kind
def test_a_function_cannot_change_the_source_or_the_row_count(kind):
    data = kind(DSS(v=np.arange(20.0)))
    assert data.define("u", lambda v: np.negative(v, out=v), "v").load()["v"][3] == 3
    with pytest.raises(ValueError, match="{'u'} gave 1 values"):
        data.define("u", lambda v: v[:1], "v")
    with pytest.raises(TypeError, match="one boolean for each row"):
        data.filter(lambda v: v, "v")
    with pytest.raises(ValueError, match="exists already"):
        data.define("v", abs, "v")


def test_a_lazy_column_whose_type_changes_is_an_error_and_not_rounded():
    data = (
        DSS(v=np.arange(20))
        .lazy()
        .define("u", lambda v: v / 2 if v.max() > 10 else v, "v", check=False)
    )
    with pytest.raises(ValueError, match="After its first rows, {'u'} holds 0.5"):
        data.load()


@each_kind
def test_filter_and_sort_keep_rows_aligned_in_every_group_that_has_the_columns(kind):
    data = DSS(a=numbered(20), b=numbered(20, 20), other=dict(z=np.arange(20)))
    data = kind(data.split(SHARES, over=["a", "b"], rng=0))
    result = data.filter(lambda y: y > 0, "y", over=["a", "b"])
    for over in (None, ["a", "other"]):
        with pytest.raises(KeyError, match="'other'.* lacks {'y'}.*over="):
            data.filter(lambda y: y > 0, "y", over=over)
    result = result.sort(["y", "row"], descending=True).load()
    for group in data.groups("y"):
        rows = data[group].load()["row"].tolist()
        assert result[group]["row"].tolist() == sorted(
            (r for r in rows if r % 3), key=lambda r: (-(r % 3), -r)
        )
        assert_aligned(result[group])
    assert result["other"].blen == 20


def test_a_cut_on_a_field_applies_to_its_whole_table():
    data = DSS(jets=dict(pt=JETS), met=[1, 2, 3, 4])
    for name in ("pt", ("jets", "pt")):
        assert data.filter(lambda pt: pt.lengths > 0, name)["met"].tolist() == [1, 3, 4]
    data["muons", "pt"] = JETS
    with pytest.raises(ValueError, match="Name the columns in full"):
        data.filter(lambda pt: pt.lengths > 0, "pt")


def test_sorting_is_stable_and_puts_gaps_last():
    data = DSS(k=["b", None, "a", "b"], row=np.arange(4))
    assert data.sort("k")["row"].tolist() == [2, 0, 3, 1]
    assert data.sort("k", descending=True)["row"].tolist() == [1, 0, 3, 2]


@each_kind
@pytest.mark.parametrize("side", ["left", "right"])
def test_unpad_undoes_pad(kind, side):
    padded = kind(DSS(pt=JETS)).pad("pt", side=side)
    assert padded["pt"][2].tolist() == ([0, 70] if side == "left" else [70, 0])
    assert padded.unpad("pt", "pt_mask").load()["pt"].tolist() == JETS.tolist()


def test_stacking_along_an_axis():
    a, b = np.arange(6).reshape(2, 3), np.ones((2, 3))
    np.testing.assert_array_equal(
        DSS(a=a, b=b).stack(["a", "b"], axis=-1)["x"], np.stack([a, b], -1)
    )
    assert DSS(a=JETS, b=-JETS).stack(["a", "b"], axis=-1)["x"][2].tolist() == [[70, -70]]
    with pytest.raises(ValueError, match="axis=0"):
        DSS(a=a, b=b).stack(["a", "b"], axis=0)


def test_classes_of_several_groups_of_which_one_lacks_a_year():
    tables = {("tt", 16): 2, ("tt", 17): 1, ("st", 17): 2, ("qcd", 16): 1, ("qcd", 17): 1}
    data = DSS({key: dict(x=np.full(n, key[1]), w=np.ones(n)) for key, n in tables.items()})
    classes = {"top": ["tt", "st"], "qcd": "qcd"}
    fused = data.fuse(classes, label="y", origin="process")
    assert (fused[16, "y"].tolist(), fused[16, "process"].tolist()) == ([0, 0, 1], [0, 0, 2])
    assert (fused[17, "y"].tolist(), fused[17, "process"].tolist()) == ([0, 0, 0, 1], [0, 1, 1, 2])
    assert fused.attrs == {"y": ["top", "qcd"], "process": ["tt", "st", "qcd"]}
    with pytest.raises(ValueError, match="'w'.* missing from the group {'st'}"):
        data.drop(("st", "w")).fuse(classes)


def sample(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=4000)
    signs = np.where(rng.random(4000) < 0.1, -0.5, 1)
    return DSS(y=y, pt=rng.exponential(1 + y), eta=rng.normal(y / 3), w=signs * (1 + y)).split(
        SHARES, rng=0
    )


EDGES = {"pt": [0, 0.5, 2, 6], "eta": [-np.inf, 0, np.inf]}


def filled(part, weight, label):
    rows = part["y"] == label
    edges = [[*EDGES["pt"], np.inf], EDGES["eta"]]  # Rows above the last edge are a bin too.
    return np.histogramdd([part[name][rows] for name in EDGES], edges, weights=part[weight][rows])[
        0
    ]


@given(st.integers(0, 100), st.sampled_from([None, 1]))
def test_reweighted_classes_have_the_target_s_shape_and_their_own_totals(seed, like):
    data = sample(seed).reweighted(EDGES, by="y", like=like, into="flat")
    train = data["train"]
    target = sum(filled(train, "w", label) for label in ([0, 1, 2] if like is None else [like]))
    for label in range(3):
        old, new = filled(train, "w", label), filled(train, "flat", label)
        is_filled = old > 0
        shape = np.maximum(target[is_filled], 0)
        np.testing.assert_allclose(new[is_filled], shape * old[is_filled].sum() / shape.sum())
        np.testing.assert_allclose(new[~is_filled], old[~is_filled])
    factors = [set((data[part, "flat"] / data[part, "w"]).round(9)) for part in SHARES]
    assert factors[1] <= factors[0] | {1}


def test_empty_bins_and_a_largest_factor():
    data = DSS(
        train=dict(y=[0, 0, 0, 0, 1, 1, 1, 1], v=[0, 1, 1, 2, 0, 0, 1, 3]), valid=dict(y=[1], v=[2])
    )
    bins = {"v": [0, 1, 2, 3, 4]}
    free = data.reweighted(bins, by="y", like=0)
    np.testing.assert_allclose(free["train", "w"][4:], [2 / 3, 2 / 3, 8 / 3, 0])
    assert free["valid", "w"].tolist() == [1]
    capped = data.reweighted(bins, by="y", like=0, max_ratio=2)
    np.testing.assert_allclose(capped["train", "w"][4:], [1, 1, 2, 0])
    assert 3 not in next(iter(free["train"].loader(8, rng=0, sampler=Proportional("w"))))["v"]
    with pytest.raises(KeyError, match="like=7"):
        data.reweighted(bins, by="y", like=7)


def test_balanced_can_keep_the_old_weights():
    data = DSS(y=[0, 0, 1], w=[1.0, 1.0, 1.0]).balanced(by="y", into="even", kref=0)
    assert (list(data["w"]), data["even"].tolist()) == ([1, 1, 1], [1, 1, 2])
    groups = DSS(a=dict(w=[1.0]), b=dict(w=[3.0])).balanced("a", "b", weight="w", into="even")
    assert (groups["a", "w"], groups["a", "even"].tolist()) == ([1.0], [4.0])
