"""What a user relies on without knowing it, over random chains with default options.

Each row carries the number of its source row in ``id``, and the checks look at nothing else. To
run many more: ``GUARANTEE_CHAINS=1000 pytest tests/oracle/test_guarantees.py``, for each property.
"""

import contextlib
import copy
import os
import tempfile
from itertools import combinations
from operator import methodcaller

import numpy as np
import pytest
from helpers import KINDS, SAVES, SHARES

from skds import DSS, Ragged, Recipe

pytest.importorskip("h5py")
pytest.importorskip("pyarrow")

CHAINS = int(os.environ.get("GUARANTEE_CHAINS", 20))
CHAINS_IN_A_TEST = 10
FORMS = [*KINDS.values(), *KINDS.values(), *SAVES.values(), copy.deepcopy]
FORMS_OF_GROUPS = [form for form in FORMS if form is not SAVES["parquet"]]


def over_random_chains(check):
    """Make a test of a check that takes a random generator."""

    @pytest.mark.parametrize("first", range(0, CHAINS, CHAINS_IN_A_TEST))
    def test(first):
        for seed in range(first, first + CHAINS_IN_A_TEST):
            try:
                check(np.random.default_rng(seed))
            except Exception as error:
                error.add_note(f"The seed was {seed}.")
                raise

    return test


def pick(rng, options):
    return options[rng.integers(len(options))]


def values(data, *key):
    return np.asarray(data[key][:])


def content(data):
    return {name: np.asarray(column[:]).tolist() for name, column in data.pretty.items()}


def first_of(ids):
    """Return one id for each row, also where rows are windows."""
    return ids[(slice(None), *[0] * (ids.ndim - 1))]


def table(rng, rows, first=0):
    ids = first + np.arange(rows)
    y = rng.permutation(ids % 3)
    return DSS(id=ids, y=y, x=rng.normal(y), w=rng.uniform(0.5, 2, rows))


def halves(data, rng):
    rows = np.arange(data.blen)
    is_first = pick(rng, [rows < 9, rng.random(len(rows)) < 0.5, rng.permutation(rows) % 2 == 0])
    return data.take(is_first), data.take(~is_first)


def fused(first, second):
    return DSS(a=first, b=second).fuse("a", "b")


def sorted_by_id(data, rng):
    return data.define("key", first_of, "id").sort("key", rng.random() < 0.3).drop("key")


def few_items(ids):
    offsets = np.append(0, np.cumsum(first_of(ids) % 4))
    return Ragged(np.zeros(offsets[-1]), offsets)


def keeping_most(rng):
    spared = rng.integers(7)
    return lambda ids: first_of(ids) % 7 != spared


MOVES = [
    lambda data, rng: data.filter(keeping_most(rng), "id"),
    lambda data, rng: data.cuts({"most": (keeping_most(rng), "id")})[0],
    lambda data, rng: data.shuffle(rng),
    lambda data, rng: data.take(pick(rng, [np.s_[2:], np.s_[:-3], np.s_[::-1], np.s_[::2]])),
    sorted_by_id,
    lambda data, rng: pick(rng, [fused, DSS.concatenate])(*halves(data, rng)),
    lambda data, rng: data.split({"most": 0.8, "rest": 0.2}, shuffle=False)["most"],
    lambda data, rng: data.rename({"id": "old"}).define("id", np.copy, "old").drop("old"),
    lambda data, rng: DSS(group=data)["group"].only("id", "img"),
    lambda data, rng: data.map(lambda column: column[:]),
    *[lambda data, rng: pick(rng, FORMS)(data)] * 4,
]
MULTIPLIERS = {
    "patches": lambda data, rng: data.patches("img", (max(1, data["img"].shape[1] - 1),)),
    "items": lambda data, rng: (
        data.define("few", few_items, "id").explode("few").drop("few", "item")
    ),
    "repeats": lambda data, rng: data.take(rng.integers(data.blen, size=2 * data.blen)),
    "doubles": lambda data, rng: data.take(np.arange(2 * data.blen) // 2),
    "copies": lambda data, rng: pick(rng, [fused, DSS.concatenate])(
        *(pick(rng, MOVES[:7])(pick(rng, [*KINDS.values()])(data), rng) for _ in "ab")
    ),
    "windows": lambda data, rng: data.windows(int(rng.integers(2, 4)), int(rng.integers(1, 4))),
}
SPLITS = [
    lambda data, rng: [data.split(SHARES, rng=rng)],
    lambda data, rng: [data.split({"test": 0.3, "train": 0.4, "valid": 0.3}, shuffle=False)],
    lambda data, rng: [DSS(zip(SHARES, data.split(0.6, rng=rng), strict=True))],
    lambda data, rng: list(data.folds(3, rng=rng)),
    lambda data, rng: list(data.folds(3, shuffle=False, test=True)),
]
# These are right where windows are cut of other rows, or where very few rows are left.
OF_WINDOWS = "would share rows|overlaps one of|no longer known|were neighbours|one window spans"
OF_FEW_ROWS = "would be empty|too few|cannot fill"


@contextlib.contextmanager
def allowing_refusals(pattern):
    try:
        yield
    except ValueError as error:
        if not any(words in str(error) for words in pattern.split("|")):
            raise


@over_random_chains
def test_no_source_row_reaches_two_parts(rng):
    def pictures(first):
        return DSS(id=first + np.arange(90), img=np.zeros((90, 4), "int8"))

    names = [pick(rng, list(MULTIPLIERS)) for _ in range(rng.integers(1, 3))]
    steps = [MULTIPLIERS[name] for name in names]
    for _ in range(rng.integers(5)):
        steps.insert(rng.integers(len(steps) + 1), pick(rng, MOVES))
    with allowing_refusals(OF_WINDOWS + "|" + OF_FEW_ROWS if "windows" in names else OF_FEW_ROWS):
        data = pictures(0)
        if rng.random() < 0.3:
            data = fused(data, pictures(1000))
        for step in steps:
            data = step(data, rng)
        rows = data.blen
        if rng.random() < 0.4:  # The rows of one source then lie in two tables.
            data = pick(rng, [*KINDS.values(), SAVES["npy"]])(
                DSS(zip("ab", halves(data, rng), strict=True))
            )
        for parts in pick(rng, SPLITS)(data, rng):
            ids = [
                [np.asarray(column[:]) for key, column in parts.items() if {"id", part} <= key]
                for part in ("train", "valid", "test")
            ]
            sources = [{n for each in part for n in each.flat} for part in ids]
            assert not any(first & second for first, second in combinations(sources, 2))
            assert "windows" in names or sum(len(each) for part in ids for each in part) == rows


@over_random_chains
def test_no_history_holds_a_row_of_a_later_part(rng):
    ids = np.arange(120)
    data = DSS(id=ids, user=rng.integers(15, size=120), t=ids // 3, img=np.zeros((120, 4), "int8"))
    data = data.history("id", by="user", time="t", last=3, into="seen").pad("seen", fill=-1)
    # The history takes the name that every move keeps.
    data = data.drop("img", "seen_mask").rename({"seen": "img"})
    for _ in range(rng.integers(4)):
        with allowing_refusals("hold the history"):  # One of the moves is a split.
            data = pick(rng, [*MOVES, MULTIPLIERS["doubles"]])(data, rng)
    right = [{"time": "t"}, {"group": "user"}] if "user" in data else []
    for split in [*SPLITS, *(lambda data, rng, o=o: [data.split(SHARES, **o)] for o in right)]:
        with allowing_refusals(f"{'hold the history|' * (split in SPLITS)}{OF_FEW_ROWS}"):
            for parts in split(data, rng):
                held = [values(parts, name, "id") for name in ("valid", "test") if name in parts]
                assert not np.isin(values(parts, "train", "img"), np.concatenate(held)).any()


@over_random_chains
def test_windows_are_the_runs_of_neighbours(rng):
    count = int(rng.integers(1, 3))
    data = DSS({g: dict(id=1000 * g + np.arange(rng.integers(40, 60))) for g in range(count)})
    data = data.fuse(*rng.permutation(count).tolist())
    # Neighbours lie `step` apart. Rows that `is_mixed` may be refused without their times.
    step, is_mixed, is_cut = 1, False, count > 1
    for verb in rng.integers(9, size=rng.integers(1, 6)):
        if data.blen < 12:
            break
        if verb == 0:
            data, is_cut = data.filter(keeping_most(rng), "id"), True
        elif verb == 1:
            options = pick(rng, [{"rng": rng}, {"shuffle": False}, {"ids": "id"}])
            with allowing_refusals(OF_FEW_ROWS):
                data, is_cut = data.split({"a": 0.8, "b": 0.2}, **options)["a"], True
        elif verb == 2:
            data, is_mixed = data.shuffle(rng), True
        elif verb == 3:
            step = pick(rng, [1, -1])
            data = data.sort("id", descending=step < 0)
            is_mixed = is_cut and (is_mixed or count > 1)
        elif verb == 4:
            data, step = data.take(np.s_[::-1]), -step
        elif verb == 5:
            data, is_cut = data.take(np.s_[2:-1]), True
        elif verb == 6 and not is_mixed:
            data = DSS.concatenate(data.take(np.s_[:7]), data.take(np.s_[7:]))
        else:
            is_cut = is_cut or is_mixed  # The appender cuts shuffled rows in two.
            data = pick(rng, FORMS)(data)
    length, stride = int(rng.integers(2, 5)), int(rng.integers(1, 3))

    def expected(ids, step):
        runs = np.split(ids, 1 + np.flatnonzero(np.diff(ids) != step))
        starts = ((run, i) for run in runs for i in range(0, len(run) - length + 1, stride))
        return [run[i : i + length].tolist() for run, i in starts]

    ids = values(data, "id")
    for time, wanted in (("id", expected(np.sort(ids), 1)), (None, expected(ids, step))):
        may_refuse = [*["were neighbours"] * (is_mixed and not time), *["spans"] * (not wanted)]
        with allowing_refusals("|".join(may_refuse) or "no refusal"):
            assert values(data.windows(length, stride, time=time), "id").tolist() == wanted


def scaled(data, rng):
    return Recipe().impute("x").standardize("x").fit(data)(data)


def direction(x):
    return np.where(x > 0, "up", "down")


def with_history(data, rng):
    data = data.history("x", by="y", time="id", last=2, into="past").drop("x")
    return data.define("x", methodcaller("sum", axis=1), "past").drop("past")


def encoded(data, rng):
    data = data.define("code", direction, "x")
    return Recipe().encode("code", "extra").fit(data)(data).drop("x").rename({"code": "x"})


# Each works on any set of tables like `table`, and needs no draws.
PLAIN_VERBS = [
    lambda data, rng: data.filter(keeping_most(rng), "id"),
    lambda data, rng: data.cuts({"low": (lambda w: w < 1e3, "w")}, weight="w")[0],
    lambda data, rng: data.sort(["y", "w"]),
    lambda data, rng: data.take(np.s_[1:]),
    lambda data, rng: data.define("z", np.add, "x", "y").drop("x").rename({"z": "x"}),
    lambda data, rng: data.drop("w").lookup(DSS(y=[2, 0, 1], w=[0.5, 1.5, 1.0]), "y"),
]
FITTED_VERBS = [
    lambda data, rng: data.balanced(by="y", mean=pick(rng, [None, 1.0])),
    lambda data, rng: data.reweighted({"x": [-1, 0.5, 1.5]}, by="y"),
    scaled,
    encoded,
    with_history,
]


def run(chain, data, seed):
    for place, verb in enumerate(chain):
        data = verb(data, np.random.default_rng([seed, place]))
    return data


def in_any_form(data, rng):
    return pick(rng, FORMS_OF_GROUPS)(data)


@over_random_chains
def test_valid_changes_nothing_in_train(rng):
    groups = DSS(a=table(rng, 120), b=table(rng, pick(rng, [120, 150]), 1000))
    options = pick(rng, [{"rng": 0}, {"shuffle": False}, {"ids": "id"}, {"group": "id", "rng": 1}])
    held = np.concatenate(list(groups.split(SHARES, **options)["valid", "id"].values()))
    changed = DSS()
    for name in "ab":
        old = groups[name]
        new = table(rng, old.blen).map(lambda column: column * 1.5) | {"y": old["y"] * 0}
        changed[name] = old | {n: np.where(np.isin(old["id"], held), new[n], old[n]) for n in "xyw"}
    verbs = [*PLAIN_VERBS, *FITTED_VERBS * 2, in_any_form, lambda data, rng: data.shuffle(rng)]
    chain = [pick(rng, verbs) for _ in range(rng.integers(1, 5))]
    chain.insert(0, lambda data, rng: data.balanced("a", "b", weight="w"))
    chain.insert(rng.integers(1, len(chain) + 1), lambda data, rng: data.fuse("a", "b"))
    seed = rng.integers(99)
    first, second = (run(chain, data.split(SHARES, **options), seed) for data in (groups, changed))
    assert content(first["train"]) == content(second["train"])
    assert content(first["valid"]) != content(second["valid"])


@over_random_chains
def test_the_length_of_one_group_changes_no_other(rng):
    first, other = table(rng, 60), table(rng, 61, 1000)
    verbs = [
        *PLAIN_VERBS,
        in_any_form,
        lambda data, rng: data.filter(lambda x: x > -1, "x", over=["b"]),
        lambda data, rng: data.shuffle(rng, over=["a"]),
    ]
    last = [
        lambda data, rng: data,
        lambda data, rng: data.split(SHARES, ids="id"),
        lambda data, rng: data.split(SHARES, stratify="y", shuffle=False),
        lambda data, rng: data.split(SHARES, rng=rng),
        lambda data, rng: data.balanced("a", weight="w", mean=1.0),
        lambda data, rng: data.windows(2, time="id"),
        lambda data, rng: data.filter(lambda x: x > 0, ("b", "x")),
        lambda data, rng: data.shuffle(rng),
    ]
    chain = [*(pick(rng, verbs) for _ in range(rng.integers(4))), pick(rng, last)]
    layout, seed, results = rng.integers(3), rng.integers(99), []
    if layout == 2:  # Tags inside a dict pass for columns, until a call names the outer ones so.
        chain.insert(0, PLAIN_VERBS[0])
    for rows in (59, 60, 61):
        groups = {"a": dict(first.pretty), "b": dict(other.take(slice(rows)).pretty)}
        flat = {(g, name): column for g in groups for name, column in groups[g].items()}
        by_column = {name: {g: groups[g][name] for g in groups} for name in groups["a"]}
        try:
            results.append(content(run(chain, DSS([groups, flat, by_column][layout]), seed)["a"]))
        except KeyError as error:
            results.append(str(error).partition(" lacks ")[2].partition(".")[0] or error)
    assert results[0] == results[1] == results[2]


@over_random_chains
def test_no_order_changes_what_a_join_gives(rng):
    features, pets = np.array(["age", "pay", "rent"]), np.array(["cat", "dog", "eel", "fox"])
    sides, expected, orders = [], {}, []
    for _ in range(rng.integers(2, 4)):
        groups = {}
        for pet in rng.choice(pets, rng.integers(1, 4), replace=False).tolist():
            ids = 100 * len(expected) + np.arange(rng.integers(3, 6))
            columns = {
                name: rng.normal(size=len(ids)) for name in rng.permutation(features).tolist()
            }
            expected |= {n: (pet, {f: c[i] for f, c in columns.items()}) for i, n in enumerate(ids)}
            orders.append(list(columns))
            groups[pet] = in_any_form(DSS(columns, id=ids).stack(orders[-1]), rng)
        sides.append(pick(rng, FORMS)(DSS(groups).fuse(*groups, label="y").shuffle(rng)))
    way = rng.integers(4)
    if way == 0:
        whole = DSS.concatenate(*sides)
    elif way == 1:
        whole = DSS(enumerate(sides)).fuse(*range(len(sides)))
    else:
        folder = tempfile.mkdtemp(dir=".")
        if way == 2:
            with DSS.appender(folder) as out:
                for side in sides:
                    out.append(side)
        else:
            for number, side in enumerate(sides):
                side.to_parquet(f"{folder}/{number}.parquet")
        whole = DSS.open(folder)
    rows = zip(*(values(whole, name).tolist() for name in ("id", "y", "x")), strict=True)
    names = whole.attrs["y"]
    assert {n: (names[y], dict(zip(orders[0], x, strict=True))) for n, y, x in rows} == expected


def chain_of_any_verbs(rng):
    verbs = [*PLAIN_VERBS, *FITTED_VERBS, lambda data, rng: data.shuffle(rng)]
    before = [
        lambda data, rng: data.take(rng.integers(100, size=300)),
        lambda data, rng: data.shuffle(rng),
        *PLAIN_VERBS,
    ]
    return [
        *(pick(rng, before) for _ in range(rng.integers(2))),
        lambda data, rng: data.split(SHARES, rng=rng, stratify=pick(rng, [None, "y"])),
        lambda data, rng: data.fuse("a", "b", origin="group"),
        *(pick(rng, verbs) for _ in range(rng.integers(3))),
    ]


@pytest.mark.filterwarnings("ignore:Rows are being read out of their stored order")
@pytest.mark.parametrize("first", range(0, CHAINS // 2, CHAINS_IN_A_TEST))
def test_neither_budgets_nor_the_kind_of_set_change_a_result(first, shrink_budgets):
    for seed in range(first, first + CHAINS_IN_A_TEST):
        rng = np.random.default_rng(seed)
        data = DSS(a=table(rng, 120), b=table(rng, pick(rng, [120, 150]), 1000))
        chain = chain_of_any_verbs(rng)
        expected = content(run(chain, data, seed))
        shrink_budgets(rng)
        moved = in_any_form(data.define("extra", np.negative, "id"), rng)
        for place, verb in enumerate(chain):
            moved = verb(moved, np.random.default_rng([seed, place]))
            moved = in_any_form(moved, rng) if rng.random() < 0.3 else moved
        result = content(moved.drop("extra"))
        assert result.keys() == expected.keys()
        for name, column in result.items():  # Sums are taken in other pieces.
            assert column == pytest.approx(expected[name], rel=1e-9), seed
