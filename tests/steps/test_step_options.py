"""Vocabularies, axes, series and zones, and what steps make of a column's meaning."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Ragged, Recipe
from skds.meaning import Meaning
from skds.schema import schema_of

close = np.testing.assert_allclose


def fitted(recipe, extend=None, **columns):
    return recipe.fit(DSS(columns), ref=(), extend=extend)


def codes(recipe, values, name="v"):
    return recipe(DSS({name: values}))[name].tolist()


def test_columns_share_their_classes_even_if_one_waits_for_another_step():
    columns = dict(item=[30, 10, 10], seen=Ragged.from_rows([[20.0, np.nan], [], [30.0]]))
    recipe = Recipe().impute("seen", "mode").encode(["item", "seen"], shared=True, min_count=2)
    recipe = fitted(recipe, **columns)
    assert recipe.classes("item").tolist() == recipe.classes("seen").tolist() == [10, 20, 30]
    result = recipe(DSS(columns))
    assert (result["item"].tolist(), result["seen"].tolist()) == ([2, 0, 0], [[1, 1], [], [2]])


@pytest.mark.parametrize("classes", [["low", "mid", "high"], np.array([7, -1, 3]), [0.5, 0.1, 9]])
def test_given_classes_keep_their_order(classes):
    recipe = Recipe().encode("v", classes=classes).fit(DSS(v=classes[:1]))
    assert codes(recipe, classes[::-1]) == [2, 1, 0]
    assert recipe.inverse("v", [2, 0]).tolist() == [classes[2], classes[0]]


@given(st.lists(st.lists(st.integers(0, 9), min_size=1), min_size=2, max_size=4), st.booleans())
def test_extending_never_changes_a_code(rounds, as_text):
    name = str if as_text else int
    plan, recipe, expected = Recipe().encode("v", "extra", reserve=1), None, {}
    for values in rounds:
        recipe = fitted(plan, recipe, v=list(map(name, values)))
        for value in [*sorted(set(values)), 99]:
            expected.setdefault(value, len(expected) + 1)
        assert codes(recipe, list(map(name, expected))) == list(expected.values())
    labels = [None if value == 99 else name(value) for value in expected]
    assert recipe.inverse("v", list(expected.values())).tolist() == labels
    assert recipe.classes("v").tolist() == (labels[:-1] if labels[-1] is None else labels)
    recipe.save("recipe.json")
    assert codes(Recipe.load("recipe.json"), [name(99)]) == [expected[99]]
    assert fitted(recipe, v=[name(5)]) == fitted(plan, v=[name(5)])


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_vocabulary_grows_as_a_dict_would(seed):
    rng, recipe, known = np.random.default_rng(seed), None, {}
    for most in (6, 12, 24):
        item = rng.integers(most, size=5).tolist()
        seen = [rng.integers(most, size=count).tolist() for count in rng.permutation(5)]
        columns = dict(item=item, seen=Ragged.from_rows(seen))
        recipe = fitted(Recipe().encode(["item", "seen"], shared=True), recipe, **columns)
        for value in sorted(set(item).union(*seen)):
            known.setdefault(value, len(known))
        coded = recipe(DSS(columns))
        assert coded["item"].tolist() == [known[value] for value in item]
        assert coded["seen"].tolist() == [[known[value] for value in row] for row in seen]


def test_a_large_vocabulary_agrees_with_pandas():
    words = np.random.default_rng(0).integers(30_000, size=40_000).astype(str).astype(object)
    recipe = fitted(Recipe().encode("v", "extra"), v=words)
    expected, classes = pd.factorize(words, sort=True)
    for form in (words, words.astype(str), words.astype(bytes)):
        assert codes(recipe, form) == expected.tolist()
    assert codes(recipe, np.array(["new", None, pd.NA], object)) == [len(classes)] * 3


def test_a_new_column_joins_an_extended_vocabulary():
    old = fitted(Recipe().encode("v"), v=["m", "z"])
    new = fitted(Recipe().encode(["w", "v"], shared=True), old, v=["z"], w=["a"])
    assert new.classes("w").tolist() == new.classes("v").tolist() == ["m", "z", "a"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda old: Recipe().encode("v", classes=["a", "a"]), "distinct"),
        (lambda old: Recipe().encode("v", classes="ab"), "must be a list"),
        (lambda old: fitted(Recipe().encode("v", "extra", classes=["1"]), v=[1]), "one type"),
        (lambda old: fitted(Recipe().encode("v"), old, v=[1]), "one type"),
        (lambda old: fitted(Recipe().encode("v", reserve=1), old, v=["a"]), "reserve=0"),
        (lambda old: fitted(Recipe().encode("u"), old, u=["a"]), "encodes none"),
        (
            lambda old: fitted(Recipe().encode(["v", "w"], shared=True), old, v=["a"], w=["a"]),
            "other codes",
        ),
        (lambda old: fitted(Recipe().standardize("v", axis=0), v=np.eye(2)), "that of the rows"),
        (lambda old: fitted(Recipe().standardize("v", axis=1), v=[[1], [1, 2]]), "differ in len"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(fitted(Recipe().encode(["v", "w"]), v=["a"], w=["b"]))


@pytest.mark.parametrize("by", [None, "s"])
@pytest.mark.parametrize("axis", [None, 1, -1, -2, (1, 3), [3, 2, 1]])
def test_features_lie_along_any_axes(axis, by):
    x, series = np.random.default_rng(0).lognormal(size=(12, 2, 3, 4)), np.arange(12) % 2
    others = tuple(set(range(4)) - {a % 4 for a in np.ravel([] if axis is None else axis)})
    recipe = fitted(Recipe().standardize("x", axis=axis, by=by), x=x, s=series)
    result = recipe(DSS(x=x, s=series))["x"]
    for rows in [series == 0, series == 1] if by else [...]:
        mean, std = (f(x[rows], others, keepdims=True) for f in (np.mean, np.std))
        close(result[rows], (x[rows] - mean) / std)
    close(recipe.inverse("x", result, by=series), x)


@pytest.mark.parametrize("stores", [[2, 0, 1, 7], ["c", "a", "b", "new"]])
@pytest.mark.parametrize("encodes_first", [False, True])
def test_inverse_takes_the_series_as_the_recipe_gives_them(stores, encodes_first):
    steps = [
        lambda recipe: recipe.standardize("y", by="store", unknown="overall"),
        lambda recipe: recipe.encode("store", "extra", reserve=1),
    ][:: -1 if encodes_first else 1]
    recipe = steps[1](steps[0](Recipe()))
    recipe = fitted(recipe, y=[1.0, 20, 300, 2, 40, 900], store=stores[:3] * 2)
    result = recipe(DSS(y=[5.0] * 4, store=stores))
    close(recipe.inverse("y", result["y"], by=result["store"]), 5)
    if isinstance(stores[0], str):
        close(recipe.inverse("y", result["y"], by=stores), 5)


def test_a_code_that_stands_for_several_scales_is_refused():
    recipe = Recipe().standardize("y", by="s", unknown="overall").encode("s", "extra", min_count=2)
    recipe = fitted(recipe, y=[1.0, 3, 50], s=["a", "a", "rare"])
    close(recipe.inverse("y", [1.0], by=[0]), 3)
    with pytest.raises(ValueError, match="several series"):
        recipe.inverse("y", [1.0], by=[1])


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "+05:30", "UTC"])
def test_times_are_read_in_their_own_zone(zone):
    times = pd.Series(pd.date_range("2024-03-09", periods=9, freq="7h", tz=zone))
    data = DSS.from_arrow(pa.table({"t": times}))
    recipe = Recipe().datetime("t", ["hour"]).fit(data)
    assert recipe(data)["t_hour"].tolist() == times.dt.hour.tolist()
    assert recipe({"t": times[3].isoformat()})["t_hour"] == [times[3].hour]
    assert schema_of(recipe(data)).meaning(frozenset({"t"})).zone == zone
    in_utc = Recipe().datetime("t", ["hour"], "UTC").fit(data)(data)
    assert in_utc["t_hour"].tolist() == times.dt.tz_convert("UTC").dt.hour.tolist()


@pytest.mark.parametrize(
    "date", ["2024-05-01", "20240501", datetime.date(2024, 5, 1), np.datetime64("2024-05-01")]
)
def test_a_plain_date_is_never_shifted(date):
    recipe = fitted(Recipe().datetime("t", ["day"], "America/Los_Angeles"), t=["2024-01-01 08:00"])
    assert recipe({"t": date})["t_day"] == recipe(DSS(t=[date]))["t_day"] == [1]
    assert recipe(DSS(t=["2024-05-01", "2024-05-01T00:00"]))["t_day"].tolist() == [1, 30]
    for text in ("202405", "now"):
        with pytest.raises(ValueError, match="ISO 8601"):
            recipe({"t": text})


def test_steps_keep_the_facts_that_still_hold():
    fields = [pa.field(name, pa.float64(), metadata={"unit": "GeV"}) for name in "abc"]
    data = DSS.from_arrow(pa.table([[1.0, None, 3.0]] * 3, schema=pa.schema(fields)))
    recipe = Recipe().impute("a", flag=True).clip("b").log("c").stack(["a", "b"], keep=True)
    meanings = schema_of(recipe.fit(data, ())(data)).meanings
    assert {name: meaning for (name,), meaning in meanings.items()} == {
        "a": Meaning(unit="GeV"),
        "b": Meaning(unit="GeV"),
        "x": Meaning(unit="GeV", features=("a", "b")),
    }


def test_the_types_and_lengths_of_other_parts_change_nothing():
    train = dict(n=np.array([1, 2], "i2"), c=np.array(["a", "b"]), v=[[1, 2], [3]], e=[[1, 2]] * 2)
    train |= dict(t=np.array(["2024-01-01"] * 2, "M8[D]"), e=Ragged.from_rows(train["e"]))
    valid = dict(n=[0.5, np.nan], c=["longer", None], v=[[0.5] * 9, []], e=[[1], [2, 3]])
    valid |= dict(t=np.array(["2999-01-01T10:00", "NaT"], "M8[s]"))
    recipe = Recipe().encode("c").pad("v").standardize("e").datetime("t", ["day"]).stack(["n", "c"])
    assert recipe.fit(DSS(valid=valid, train=train)) == recipe.fit(DSS(train=train))


@pytest.mark.parametrize("unknown", ["error", "extra"])
def test_padding_is_no_class(unknown):
    data = DSS(seen=[[5, 7], [7], []], item=[7, 9, 9])
    options = dict(unknown=unknown, reserve=1, shared=True)
    within = Recipe().pad("seen", 3).encode(["seen", "item"], **options).fit(data, ref=())
    padded = data.pad("seen", 3)
    after = Recipe().encode(["seen", "item"], **options).fit(padded, ref=())
    for recipe, raw in ((within, data), (after, padded)):
        assert recipe.classes("seen").tolist() == [5, 7, 9]
        assert recipe.classes("seen").dtype.kind == "i"
        assert recipe(raw)["seen"].tolist() == [[1, 2, 0], [2, 0, 0], [0, 0, 0]]
    assert within({"seen": [9], "item": 5})["seen"].tolist() == [[3, 0, 0]]


@pytest.mark.heavy
@pytest.mark.parametrize("unknown", ["error", "extra"])
def test_padding_is_no_class_in_keras(unknown):
    data = DSS(seen=[[5, 7], [7], []])
    within = Recipe().pad("seen", 3).encode("seen", unknown, reserve=1)
    after = Recipe().encode("seen", unknown, reserve=1)
    for plan, raw in ((within, data), (after, data.pad("seen", 3))):
        model = plan.fit(raw, ref=()).keras_model(["seen"])
        served = raw.predict(model, list(model.input))
        assert served["score", "seen"].tolist() == [[1, 2, 0], [2, 0, 0], [0, 0, 0]]


def test_integers_that_floats_cannot_tell_apart_are_not_clipped():
    times, clip = 1_700_000_000_000_000_000 + np.arange(5), Recipe().clip("v", (0, 0.5))
    with pytest.raises(ValueError, match="floats cannot tell apart. First subtract"):
        fitted(clip, v=times)
    close(codes(fitted(clip, v=times - times[0]), times - times[0]), [0, 1, 2, 2, 2])


def test_integers_that_floats_cannot_tell_apart_are_not_standardised():
    times = 1_700_000_000_000_000_000 + np.arange(5)
    with pytest.raises(ValueError, match="floats cannot tell apart. First subtract"):
        fitted(Recipe().standardize("v"), v=times)
    for values in (times - times[0], times + np.arange(5) * 10**9):
        scaled = codes(fitted(Recipe().standardize("v"), v=values), values)
        close(scaled, (np.arange(5) - 2) / 2**0.5, atol=1e-5)
