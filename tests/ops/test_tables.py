"""One rule says which entries share rows, whatever their tags are called."""

import copy
import pickle
import warnings

import numpy as np
import pyarrow
import pytest
from helpers import KINDS, SHARES, each_format, each_kind, numbered, round_trip
from hypothesis import given, settings
from hypothesis import strategies as st

from skds import DSS, DSSDisk, Recipe, SkdsWarning

NAMES = ["train", "val", "valid", "test", "x"]


def groups_of(data):
    return [tag for tag in ("a", "b") if tag in data] or None


def split(names):
    return lambda data: data.split(
        dict(zip(names, (0.5, 0.5), strict=True)), over=groups_of(data), rng=1
    )


VERBS = {
    "shuffle": lambda d: d.shuffle(1, over=groups_of(d)),
    "take": lambda d: d.map(lambda group: group.take(slice(None, None, -1)), groups_of(d) or [()]),
    "split": split(["p", "q"]),
    "split by usual names": split(["train", "validation"]),
    "threshold": lambda d: d.map(lambda group: group.split(0.9, rng=2)[0], groups_of(d) or [()]),
    "folds": lambda d: next(d.folds(2, over=groups_of(d), rng=1)),
    "chunks": lambda d: d.map_chunks(lambda chunk: chunk.shuffle(), over=groups_of(d)),
    "fuse": lambda d: d.fuse(*groups_of(d)) if groups_of(d) else d,
    "select": lambda d: d.get("p", d),
    "save": lambda d: round_trip(d, "npz", type(d)),
}


@settings(max_examples=150)
@given(
    st.sets(st.sampled_from(NAMES), min_size=1),
    st.sampled_from([{(): 32}, {"a": 32}, {"a": 32, "b": 32}, {"a": 32, "b": 40}]),
    st.sampled_from(list(KINDS.values())),
    st.lists(st.sampled_from(list(VERBS)), max_size=4),
)
def test_no_chain_of_verbs_misaligns_or_repeats_a_row(names, sizes, kind, verbs):
    # The model: every column holds the ids of its rows.
    ids = {group: np.arange(size) + 100 * i for i, (group, size) in enumerate(sizes.items())}
    data = kind(
        DSS((group, dict.fromkeys(["id", *sorted(names)], rows)) for group, rows in ids.items())
    )
    for verb in verbs:
        try:
            data = VERBS[verb](data)
        except ValueError as error:
            assert "already a tag" in str(error)  # noqa: PT017
    places = [key - {"id"} for key in data if "id" in key]
    for place in places:
        for name in names:
            assert data[place | {name}][:].tolist() == data[place | {"id"}][:].tolist()
    found = np.concatenate([data[place | {"id"}][:] for place in places]).tolist()
    assert len(set(found)) == len(found)
    if not {"threshold", "select"} & set(verbs):
        assert sorted(found) == np.concatenate(list(ids.values())).tolist()


@each_kind
@pytest.mark.parametrize("name", ["val", "train"])
def test_a_column_spelt_like_a_part_stays_with_its_neighbours(kind, name):
    data = kind(DSS(a={"x": np.arange(50), name: np.arange(50)}))
    mixed = data.map_chunks(lambda chunk: chunk.shuffle()).load()
    assert mixed["a", "x"].tolist() == mixed["a", name].tolist() != list(range(50))
    assert set(DSS(s=data, t=data).fuse("s", "t", label="y")) - set(data) == {frozenset({"y"})}


def test_a_mask_named_valid():
    data = (numbered(10) | {"valid": np.arange(10) < 5}).split({"train": 0.7, "test": 0.3})
    assert "differ" not in repr(data)
    assert "validation_data" not in data.kfeed("x", "y")
    assert len(data["train"].kfeed(["x", "valid"], "y")["y"]) == 7
    assert list(data.leaks("y")) == [("train", "test")]
    with pytest.raises(ValueError, match="'valid' is already a tag.*rename"):
        data["train"].folds(2)


def test_a_part_that_was_selected_away_leaves_its_name_free():
    train = numbered(40).split(SHARES)["train"]
    mixed = DSS(a=train | {"valid": train["row"]}).map_chunks(lambda chunk: chunk.shuffle())
    assert mixed["a", "valid"].tolist() == mixed["a", "row"].tolist()


def test_two_readings_are_refused():
    halves = numbered(10).split({"train": 0.5, "valid": 0.5})
    halves["train", "valid"] = np.ones(5)
    with pytest.raises(ValueError, match="could name a table or a column"):
        halves.shuffle()
    with pytest.raises(ValueError, match="over="):
        DSS(a=dict(val=[1, 2], test=[3, 4])).map_chunks(lambda chunk: chunk)


def test_parts_built_by_hand_are_parts():
    data = DSS(train=numbered(8), valid=numbered(3), holdout=numbered(3))
    sizes = data.map_chunks(lambda chunk: {"entries": [len(chunk)]})
    assert sizes["entries", "valid"].tolist() == [3]
    equal = DSS(train=numbered(3), holdout=numbered(3, first=7))
    assert equal.kfeed("x", "row")["y"].tolist() == [0, 1, 2]


@each_kind
def test_every_verb_goes_part_by_part(kind):
    data = kind(numbered(50)).split(SHARES, shuffle=False)
    assert sorted(data.shuffle(0)["valid", "row"]) == list(range(40, 50))
    assert data.take([1, 0])["row"] == DSS(train=[1, 0], valid=[41, 40])
    assert data.split({"p": 0.5, "q": 0.5}, stratify="y")["valid", "p"].blen == 5
    assert sum(side["valid"].blen for side in data.split(0.5)) == 10
    with pytest.raises(IndexError, match="Row 20 is outside the 10 rows"):
        data.take([20])


@each_format
@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_parts_and_attrs_are_kept_by_every_format(format, cls):
    data = numbered(10).split({"early": 0.5, "hold": 0.5}).rename({"early": "fit"})
    data.attrs["notes"] = {"unit": "GeV", "cuts": [1, 2.5, None]}
    loaded = round_trip(data, format, cls)
    assert loaded.attrs == data.attrs
    assert list(loaded.leaks("y")) == [("fit", "hold")]
    with pytest.raises(KeyError, match="'train'"):
        loaded.kfeed("x", "y")


def test_attrs_follow_every_verb_and_are_each_sets_own():
    data = DSS(a=numbered(10), b=numbered(10))
    data.attrs["names"] = ["a"]
    fused = data.balanced("a", "b", weight="w").fuse("a", "b")
    results = [
        fused.lazy().shuffle().to_disk().load().stack(["y"], "z"),
        Recipe().standardize("x").fit(fused, ref=())(fused),
        next(fused.folds(2))["train"].map_chunks(lambda chunk: chunk),
        fused.windows(2),
        DSS.concatenate(fused, numbered(1) | {"w": [1.0]}),
        DSS(inner=fused),
        DSS.from_pandas(fused.to_pandas()),
        pickle.loads(pickle.dumps(fused)),
        copy.copy(fused),
    ]
    for result in results:
        assert result.attrs == {"names": ["a"]}
        result.attrs["names"].append("changed")
    assert data.attrs == fused.attrs == {"names": ["a"]}


@each_format
@pytest.mark.parametrize("value", [np.zeros(2), {1: "a"}])
def test_attrs_that_json_would_change_are_refused(format, value):
    data = numbered(2)
    data.attrs["odd"] = value
    with pytest.raises(TypeError, match=r"attrs\['odd'\]"):
        round_trip(data, format)


def test_sets_in_other_units_are_not_joined_and_other_clashing_attrs_go():
    first, second = numbered(1), numbered(1)
    first.attrs, second.attrs = {"unit": "GeV", "made": 1}, {"unit": "MeV", "made": 2}
    for join in (DSS.concatenate, lambda a, b: DSS(a=a, b=b).fuse("a", "b")):
        with pytest.raises(ValueError, match="GeV in .*MeV in"):
            join(first, second)
    second.attrs["unit"] = "GeV"
    assert DSS.concatenate(first, second, first).attrs == {"unit": "GeV"}


def test_a_mismatch_among_many_entries_is_told_in_a_few_lines():
    data = DSS((f"feature{f}", np.zeros(f % 54 + 1)) for f in range(1620))
    with pytest.raises(ValueError, match="and 50 more") as caught:
        data.shuffle()
    assert len(str(caught.value)) < 600


def test_a_warning_points_at_the_callers_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        DSS.from_arrow(pyarrow.table({"hits": [[1], None]}))
    assert [(w.category, w.filename) for w in caught] == [(SkdsWarning, __file__)]


def test_records_are_not_taken_for_pairs():
    import datasets

    table = datasets.Dataset.from_dict({"ids": [1, 2], "y": [0, 1]})
    with pytest.raises(TypeError, match="from_arrow"):
        DSS(table)
    with pytest.raises(TypeError, match="record"):
        DSS(list(table))
