"""Named cuts, several columns from one call, splits at given times, and names in plots."""

import datetime
import pickle

import awkward as ak
import numpy as np
import pytest
from helpers import each_kind

from skds import DSS, Ragged, Recipe, budgets


def events(seed, count=200):
    rng = np.random.default_rng(seed)
    pt = Ragged.from_rows([rng.exponential(40, n) for n in rng.integers(4, size=count)])
    return dict(
        pt=pt, fired=rng.random(count) < 0.7, w=rng.normal(1, 1, count), row=np.arange(count)
    )


CUTS = {
    "<trigger>": (lambda fired: fired, "fired"),
    "two jets": (lambda pt: pt.lengths >= 2, "pt"),
    "second jet": (lambda pt: pt[:, 1] > 30, "pt"),  # which would fail on the rows cut before
}


@each_kind
def test_a_cut_flow_counts_what_a_plain_loop_counts(kind, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 2000)
    groups = dict(sig=events(0), data=events(1))
    del groups["data"]["w"]
    kept, flow = kind(DSS(groups)).cuts(CUTS, weight="w")
    expected = []
    for name, own in groups.items():
        rows, weights = list(range(200)), own.get("w", np.ones(200))
        tests = [
            lambda i: True,
            own["fired"].item,
            lambda i, pt=own["pt"]: len(pt[i]) > 1,
            lambda i, pt=own["pt"]: pt[i][1] > 30,
        ]
        for cut, test in zip(["all", *CUTS], tests, strict=True):
            rows = list(filter(test, rows))
            expected.append(
                dict(group=name, cut=cut, rows=len(rows), weight=pytest.approx(weights[rows].sum()))
            )
        assert kept[name, "row"][:].tolist() == rows
    assert flow.to_pandas().to_dict("records") == expected
    assert "<trigger>" in repr(flow)
    assert "&lt;trigger&gt;" in flow._repr_html_()


def test_a_group_that_lacks_a_column_is_an_error_unless_it_is_left_out():
    data = DSS(sig=events(0), old=DSS(events(1)).drop("fired"))
    with pytest.raises(KeyError, match="{'old'} lacks {'fired'}"):
        data.cuts(CUTS)
    kept, flow = data.cuts(CUTS, over=["sig"])
    assert (kept["old"], set(flow.to_pandas()["group"])) == (data["old"], {"sig"})
    with pytest.raises(TypeError, match="Give cuts as"):
        data.cuts({"bare": len})


@each_kind
@pytest.mark.parametrize("name", [(), "jets"])
def test_one_call_defines_several_columns(kind, name):
    seen = []

    def kinematics(pt):
        seen.append(len(pt))
        return {"ht": pt.sum(axis=1), "hard": pt[pt > 30], "n": {"all": pt.lengths}}

    pt = events(0)["pt"]
    defined = kind(DSS(a=dict(pt=pt))).define(name, kinematics, "pt", check=False)
    found = defined.load()["a"].drop("pt")[name]
    assert sum(seen) in (200, 208)  # A lazy set first tries eight rows.
    assert found == DSS(kinematics(pt))
    assert defined.take([5, 3]).cached("cache") == defined.load().take([5, 3])
    with pytest.raises(ValueError, match="exists already"):
        defined.define(name, kinematics, "pt")


def test_several_lazy_columns_go_through_windows_and_pickles():
    data = DSS(v=[5, 6, 7]).lazy().define((), halves, "v")
    assert pickle.loads(pickle.dumps(data.windows(2, horizon={"odd": 1}))).load() == DSS(
        v=[[5, 6]], half=[[2, 3]], odd=[1]
    )
    with pytest.raises(ValueError, match="must return a dict"):
        data.define((), np.negative, "v")


def halves(v):
    return {"half": v // 2, "odd": v % 2}


@each_kind
@pytest.mark.parametrize(
    "start", ["2024-02-12", "2024-02-12T02:00+02:00", datetime.date(2024, 2, 12)]
)
def test_parts_start_at_the_given_times(kind, start):
    t = np.random.default_rng(0).permutation(np.arange("2024-02-01", "2024-03-09", dtype="M8[h]"))
    at = {"test": np.datetime64("2024-03-01"), "valid": start}
    parts = kind(DSS(t=t)).split(time="t", at=at, gap=np.timedelta64(1, "D"))
    for name, span in dict(
        train=("02-01", "02-11"), valid=("02-12", "02-29"), test=("03-01", "03-09")
    ).items():
        first, end = (np.datetime64(f"2024-{day}") for day in span)
        np.testing.assert_array_equal(parts[name, "t"][:], t[(t >= first) & (t < end)])


def test_a_split_at_numbers_and_its_errors():
    data = DSS(t=[1, 2, 3])
    assert data.split(time="t", at={"valid": 2.5}) == DSS(train=dict(t=[1, 2]), valid=dict(t=[3]))
    with pytest.raises(ValueError, match="'valid' would be empty.*from 1 to 3"):
        data.split(time="t", at={"valid": 9})
    for options in (dict(at={"valid": 2}), dict(time="t"), dict(time="t", at={"valid": "2024"})):
        with pytest.raises(TypeError, match="at="):
            data.split(**options)


def test_plots_take_and_show_the_names_of_classes():
    data = DSS({name: dict(v=[i, 2.0]) for i, name in enumerate("abc")}).fuse(*"abc", label="p")
    for options in ({}, dict(stacked=["a", "b"], ratio="c"), dict(stacked=[0, 1], ratio=2)):
        legend = data.plot_hist("v", by="p", **options).get_legend()
        names = [text.get_text() for text in legend.get_texts()]
        assert [name for name in names if name != "statistical error"] == ["a", "b", "c"]


def test_ref_names_the_part_to_go_by_and_balanced_also_calls_it_iref():
    data = DSS(train=dict(y=[0, 1, 1], v=[1.0, 2, 3]), test=dict(y=[0, 0, 1], v=[1.0, 2, 9]))
    for call in (
        lambda **own: data.balanced(by="y", **own),
        lambda **own: data.reweighted({"v": [0, 1.5, 10]}, by="y", **own),
        lambda **own: Recipe().standardize("v").fit(data, **own),
    ):
        assert call(ref="test") != call(ref="train")
    assert data.balanced(by="y", iref="test") == data.balanced(by="y", ref="test")
    with pytest.raises(TypeError, match="two names"):
        data.balanced(by="y", ref="test", iref="test")


def test_awkward_takes_ragged_rows_as_they_are():
    pt = Ragged.from_rows([np.ones(2, "f4"), np.ones(0, "f4")])
    assert str(ak.sum(pt, axis=1).type) == "2 * float32"
    assert (
        ak.zip({"a": pt, "b": pt}).b.to_list()
        == ak.concatenate([pt, pt])[2:].to_list()
        == pt.tolist()
    )
