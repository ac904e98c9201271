"""Look-ups and histories give what pandas gives."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from helpers import SAVES, SHARES, each_kind, peak_megabytes

from skds import DSS, Ragged, Recipe

ITEMS = DSS(item=[30, 10, 20], price=[3, 1, 2], name=["c", "a", "b"])
PAST = dict(by="user", time="t", last=3, into="seen")


def clicks(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    user = rng.integers(12, size=rows)
    return DSS(id=np.arange(rows), user=user, land=user % 4, t=rng.integers(40, size=rows))


def pasts(frame, last=3):
    """For each row's id, the ids of its user's rows at earlier times."""
    ordered = frame.sort_values("t", kind="stable")
    return {
        row.id: ordered.id[(ordered.user == row.user) & (ordered.t < row.t)].tolist()[-last:]
        for row in frame.itertuples()
    }


def seen_by(data):
    return dict(zip(data["id"][:].tolist(), data["seen"].tolist(), strict=True))


KEYS = {
    "counting": lambda n: n.astype("int8") - 3,
    "wide": lambda n: n.astype("uint64") ** 2 + np.uint64(2**63),
    "floats": lambda n: n / 4,
    "text": lambda n: n.astype(str),
    "days": lambda n: n.astype("M8[D]"),
}


@each_kind
@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("on", [["a"], ["a", "b"]])
def test_a_lookup_is_a_left_join(kind, key, on):
    rng = np.random.default_rng(0)
    side = dict(a=key(rng.integers(1, 7, 40)), b=rng.choice(list("xyz"), 40), v=np.arange(40))
    side = pd.DataFrame(side).head(20).drop_duplicates(on)[[*on, "v"]]
    rows = dict(a=key(rng.integers(9, size=60)), b=rng.choice(list("wxyz"), 60))
    joined = kind(DSS(rows)).lookup(kind(DSS.from_pandas(side)), on, unknown="gap")
    np.testing.assert_array_equal(joined["v"][:], pd.DataFrame(rows).merge(side, "left", on)["v"])


def test_keys_of_other_widths_match_exactly():
    side = DSS(k=np.array([2**63 + 1, 5], "uint64"), v=[1.0, 2.0])
    joined = DSS(k=[-(2**63) + 1, 5]).lookup(side, "k", unknown="gap")
    np.testing.assert_array_equal(joined["v"][:], [np.nan, 2])
    joined = DSS(item=[10.0, np.nan, 10.5]).lookup(ITEMS, "item", unknown="gap")
    assert joined["name"].tolist() == ["a", None, None]


def test_ragged_keys_and_windows_of_keys_keep_their_shape():
    data = DSS(item=[10, 30, 20], seen=Ragged.from_rows([[20, 10], [], [30]]))
    joined = data.lookup(ITEMS, {"seen": "item"}).lookup(ITEMS, "item", "price").shuffle(0)
    joined = joined.sort("item")
    assert joined["seen", "name"].tolist() == [["b", "a"], ["c"], []]
    assert joined.pad(("seen", "price"), 2)["seen", "price"].tolist() == [[2, 1], [3, 0], [0, 0]]
    assert (joined["price"].tolist(), "name" in joined.pretty) == ([1, 2, 3], False)
    assert data.drop("seen").windows(2).lookup(ITEMS, "item")["price"].tolist() == [[1, 3], [3, 2]]


def test_a_ragged_column_of_the_table_has_no_items_for_an_unknown_key():
    side = DSS(k=[1, 2], tags=Ragged.from_rows([[7], [8, 9]]))
    assert DSS(k=[2, 3]).lookup(side, "k", unknown="gap")["tags"].tolist() == [[8, 9], []]


def test_codes_are_matched_by_their_classes():
    data = DSS(name=["b", "c", "b"])
    coded = Recipe().encode("name").fit(data, ref=())(data)
    for side in (ITEMS, Recipe().encode("name").fit(ITEMS, ref=())(ITEMS)):
        assert coded.lookup(side, "name")["price"].tolist() == [2, 3, 2]
    data = DSS(item=[2, 1])
    with pytest.raises(ValueError, match="before you encode"):
        Recipe().encode("item").fit(data, ref=())(data).lookup(DSS(item=[0, 1, 2]), "item")


@pytest.mark.parametrize("cold", [["c"], ["c", "d"]])
def test_an_unknown_code_matches_no_row(cold):
    recipe = Recipe().encode("k", "extra", reserve=1).fit(DSS(k=["a", "b"]), ref=())
    side = recipe(DSS(k=[*cold, "b", "a"], p=[*[9.0] * len(cold), 2.0, 1.0]))
    data = recipe(DSS(k=["a", "z", "b"]))
    np.testing.assert_equal(data.lookup(side, "k", unknown="gap")["p"][:], [1, np.nan, 2])
    with pytest.raises(ValueError, match="no row for {'k'} = None"):
        data.lookup(side, "k")


def test_extended_classes_stay_numbers():
    plan, data = Recipe().encode("item", "extra"), DSS(item=[20, 10])
    old = plan.fit(DSS(item=[10]), ref=())
    coded = plan.fit(data, ref=(), extend=old)(data)
    with pytest.raises(ValueError, match="before you encode"):
        coded.lookup(ITEMS, "item", unknown="gap")
    assert coded.lookup(Recipe().encode("item").fit(ITEMS, ref=())(ITEMS), "item")[
        "price"
    ].tolist() == [2, 1]


@pytest.mark.parametrize("unit", ["M8[s]", "m8[ms]"])
def test_the_latest_time_of_a_history(unit):
    data = DSS(user=[1, 1, 1], t=np.array([5, 7, 9], unit))
    seen = data.history("t", **PAST).load()["seen"]
    np.testing.assert_equal(seen.max(axis=1), np.array(["NaT", 5, 7], unit))
    assert seen.min() == np.array(5, unit)


@pytest.mark.parametrize(
    ("data", "side", "error", "words"),
    [
        (DSS(item=[10, 11]), ITEMS, ValueError, "no row for {'item'} = 11"),
        (DSS(item=[10]), ITEMS.take([0, 1, 0]), ValueError, "several rows for {'item'} = 30"),
        (DSS(item=["10"]), ITEMS, TypeError, "holds text, but"),
        (
            DSS(item=np.array([1], "M8[ns]")),
            DSS(item=np.array(["9999"], "M8[D]")),
            TypeError,
            "no common",
        ),
        (DSS(item=[10], price=[0]), ITEMS, ValueError, "exists already"),
        (DSS(item=[10]), DSS(item=[10, np.nan]), ValueError, "missing values"),
        (DSS(item=[10]), DSS(item=np.arange(0), v=np.arange(0)), ValueError, "no row"),
    ],
)
def test_a_lookup_that_cannot_be_right_is_refused(data, side, error, words):
    with pytest.raises(error, match=words):
        data.lookup(side, "item")


@each_kind
def test_the_table_is_held_once(kind):
    side = DSS(item=np.arange(100), vector=np.ones((100, 1000), "float32"))
    data = kind(DSS(item=np.arange(50_000) % 100))

    def work():
        assert next(iter(data.lookup(side, "item").split(SHARES)["train"].loader(8)))[
            "vector"
        ].all()

    assert peak_megabytes(work) < 50


def test_the_columns_of_a_table_keep_their_meanings():
    side = DSS.from_pandas(
        pd.DataFrame({"item": [1, 2], "made": pd.date_range("2024", periods=2, tz="Asia/Tokyo")})
    )
    made = DSS(item=[2]).lookup(side, "item").to_pandas()["made"]
    assert str(made[0]) == "2024-01-02 00:00:00+09:00"


@each_kind
@pytest.mark.parametrize("times", ["int8", "float32", "M8[ns]"])
def test_a_history_has_the_last_rows_at_strictly_earlier_times(kind, times, shrink_budgets):
    shrink_budgets(np.random.default_rng(0))
    data = clicks()
    expected = pasts(data.to_pandas())
    data["t"] = ((data["t"] - 20) * (10**17 if times == "M8[ns]" else 6)).astype(times)
    assert seen_by(kind(data).history("id", **PAST)) == expected


@pytest.mark.parametrize("times", ["<i8", ">i8", "<u8", "<f8", "<M8[ns]", ">M8[ns]"])
@pytest.mark.parametrize("last", [2, 30])
def test_a_history_tells_near_times_apart_among_far_ones(times, last):
    data = clicks(200)
    data["t"] = (data["t"] + (data["id"] % 3 - 1) * 2**62).astype(times)
    expected = pasts(pd.DataFrame({n: data[n].tolist() for n in ("id", "user", "t")}), last)
    assert seen_by(data.history("id", **PAST | {"last": last})) == expected


def test_a_cached_copy_fits_one_history_and_one_table():
    for last, factor in ((1, 1), (2, 1), (2, 5)):
        side = DSS(id=np.arange(120), v=np.full(120, factor))
        data = clicks().history("id", **PAST | {"last": last}).lookup(side, {"seen": "id"})
        assert (
            data.only(("seen", "v")).cached("copies")["seen", "v"].sum(axis=1).max()
            == last * factor
        )


def test_several_histories_are_named_as_asked():
    options = dict(by=["user", "land"], time="t", last=2)
    apart = clicks().history(["id", "t"], **options)
    under = clicks().history(["id", "t"], into="past", **options)
    named = clicks().history(["id", "t"], into=["a", "b"], **options)
    assert apart["t_history"].tolist() == under["past", "t"].tolist() == named["b"].tolist()
    assert under.split(SHARES, group="user")["train", "past", "id"].shape[1] is None
    with pytest.raises(ValueError, match="exists already"):
        clicks().history("id", into="t", **options)


def test_only_later_parts_of_a_split_in_time_look_back():
    data = clicks()
    parts = SAVES["npy"](data.split({"train": 0.5, "valid": 0.3, "test": 0.2}, time="t"))
    parts = parts.history("id", **PAST)
    seen = seen_by(parts["train"]) | seen_by(parts["valid"]) | seen_by(parts["test"])
    assert seen == pasts(data.to_pandas())
    turned = data.split({"train": 0.5, "late": 0.5}, time="t")
    turned = DSS(valid=turned["train"], train=turned["late"])
    for parts in (data.split(SHARES, rng=0), turned):
        for name in SHARES:
            assert seen_by(parts.history("id", **PAST)[name]) == pasts(parts[name].to_pandas())


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_split_after_a_history_must_not_leak_it(save):
    data = clicks().history("id", **PAST).define("count", attrgetter("lengths"), "seen")
    data = save(data.drop("seen").shuffle(0)).rename({"user": "who", "t": "when"})
    for options in ({"rng": 0}, {"shuffle": False}, {"time": "id"}, {"ids": "id"}):
        with pytest.raises(ValueError, match="history of their {'who'}.*time={'when'}"):
            data.split(SHARES, **options)
    for refused in (lambda: data.split(0.5), lambda: data.sort("when").folds(3, shuffle=False)):
        with pytest.raises(ValueError, match="history"):
            refused()
    for options in ({"time": "when"}, {"group": "who"}, {"ids": "who"}, {"group": "land"}):
        assert data.split({"train": 0.5, "valid": 0.5}, **options)["valid"].blen
    assert data.sort("when").split(SHARES, shuffle=False)["valid"].blen == 24


@pytest.mark.parametrize(
    ("ours", "on", "names", "user", "t"),
    [
        (["id"], "id", None, "user", "t"),
        (["id", "user", "t"], "id", "seen", "user", "t"),
        (["id"], {"id": "id"}, None, ("id", "user"), ("id", "t")),
    ],
)
def test_a_lookup_carries_the_split_rule_of_a_history(ours, on, names, user, t):
    data = DSS({name: clicks()[name] for name in ours})
    joined = data.lookup(clicks().history("id", **PAST), on, names)
    with pytest.raises(ValueError, match="hold the history"):
        joined.split(SHARES, rng=0)
    assert joined.split(SHARES, time=t)["train"].blen
    assert joined.split(SHARES, group=user, rng=0)["train"].blen


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("fill", [0, 10])
@pytest.mark.parametrize(("last", "unknown"), [(20, "error"), (99, "gap")])
def test_padding_is_not_looked_up(side, fill, last, unknown):
    data = DSS(seen=[[10, 30], [], [last]])
    options = dict(on={"seen": "item"}, unknown=unknown)
    padded = data.pad("seen", 3, fill=fill, side=side).lookup(ITEMS, **options)
    ragged = data.lookup(ITEMS, **options)
    for name in ("price", "name"):
        expected = DSS(x=ragged["seen", name][:]).pad("x", 3, side=side)["x"]
        np.testing.assert_array_equal(padded["seen", name][:], expected)
    assert padded["seen", "price"].dtype == ragged["seen", "price"].dtype


def test_the_remedy_for_codes_of_numbers_works_with_a_shared_vocabulary():
    data = DSS(item=[20, 30, 77], seen=[[30], [20, 30], [20]])
    recipe = Recipe().encode(["item", "seen"], "extra", shared=True, reserve=1)
    coded = recipe.fit(data.take([0, 1]), ref=())(data)
    with pytest.raises(ValueError, match="encode the other too"):
        coded.lookup(ITEMS, on="item")
    items = Recipe().encode("item").fit(ITEMS, ref=())(ITEMS)
    seen = coded.lookup(items, on={"seen": "item"})["seen", "price"]
    assert seen.tolist() == [[3], [2, 3], [2]]
    prices = coded.lookup(items, on="item", unknown="gap")["price"][:]
    np.testing.assert_array_equal(prices, [2, 3, np.nan])


def test_histories_that_a_ragged_key_took_can_be_split_in_time():
    data = DSS(id=[[i] * (1 + i % 2) for i in range(120)], day=np.arange(120))
    joined = data.lookup(clicks().history("id", **PAST), "id", ["user", "t"])
    with pytest.raises(ValueError, match="hold the history"):
        joined.split(SHARES, rng=0)
    assert joined.split(SHARES, time="day")["train"].blen


@pytest.mark.parametrize("name", ["Jet", "item", ("Jet", "item")])
def test_the_padded_key_of_a_collection_is_not_looked_up(name):
    data = DSS({("Jet", "item"): Ragged.from_rows([[10], [20, 30]]), "met": np.arange(2)})
    joined = data.pad(name, 2, fill=30).lookup(ITEMS, on={("Jet", "item"): "item"}, names="price")
    assert joined["Jet", "item", "price"][:].tolist() == [[1, 0], [2, 3]]
