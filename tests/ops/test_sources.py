"""Sets that were made of one source share their rows, and no others do."""

import copy
import pickle

import numpy as np
import pytest
from helpers import FORMATS, KINDS, SHARES, round_trip

from skds import DSS, Recipe


def table(first=0):
    ids = first + np.arange(60)
    return DSS(id=ids, x=ids * 1.0, img=np.zeros((60, 4)))


def ids(data, part):
    return {n for key in data if {part, "id"} <= key for n in np.asarray(data[key][:]).flat}


RELATIVES = {
    "itself": lambda d: d,
    "a copy": copy.deepcopy,
    "filtered": lambda d: d.filter(lambda x: x % 3 > 0, "x"),
    "shuffled": lambda d: d.shuffle(0).take(np.s_[:40]),
    "a part": lambda d: d.split(SHARES, rng=1)["train"],
    "a group": lambda d: DSS(a=table(100), b=d).rename({"b": "c"})["c"],
    "assigned": lambda d: d | {"x": -np.arange(60.0)},
    "defined": lambda d: d.define("x", np.negative, "x", replace=True),
    "mapped": lambda d: d.map(np.copy),
    "prepared": lambda d: Recipe().impute("x").fit(d, ())(d),
    "joined": lambda d: DSS.concatenate(table(100), d),
}
JOINS = {
    "concatenate": DSS.concatenate,
    "fuse": lambda a, b: DSS(a=a, b=b).fuse("a", "b"),
    "pickled": lambda a, b: pickle.loads(pickle.dumps(DSS.concatenate(a, b).load())),
    "moved first": lambda a, b: DSS(a=a, b=b).take(np.s_[1:]).fuse("a", "b"),
    "groups": lambda a, b: DSS(a=a, b=b.take(np.s_[1:])),
    "patches": lambda a, b: DSS.concatenate(a.patches("img", (2,)), b.patches("img", (2,))),
}


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("relative", RELATIVES)
def test_a_row_that_two_sets_hold_stays_in_one_part(relative, join):
    data = table()
    parts = JOINS[join](data, RELATIVES[relative](data)).split(SHARES, rng=0)
    assert not ids(parts, "train") & ids(parts, "valid")
    assert ids(parts, "train") | ids(parts, "valid") >= set(range(1, 60))


@pytest.mark.parametrize("kind", KINDS.values())
def test_windows_of_one_series_in_two_sets_are_known_to_overlap(kind):
    data = kind(table())
    with pytest.raises(ValueError, match="would share rows"):
        DSS.concatenate(data.windows(2, 2), data.take(np.s_[1:]).windows(2, 2)).split(SHARES)


def test_a_file_is_one_source_until_it_changes():
    table().to_npy("a")
    first = DSS.open("a").load()
    parts = DSS.concatenate(first, DSS.open("a")).split(SHARES, rng=0)
    assert not ids(parts, "train") & ids(parts, "valid")
    table(100).to_npy("a")
    joined = DSS.concatenate(first, DSS.open("a"))
    assert joined.split(SHARES, rng=0) == DSS(dict(joined)).split(SHARES, rng=0)


def test_leaks_finds_a_changed_copy_of_a_row():
    data = table().drop("id")
    parts = DSS(train=data.take(np.s_[:40]), valid=data.map(np.cos).take(np.s_[38:]))
    assert parts.leaks()["train", "valid"].tolist() == [0, 1]


def groups():
    return DSS(a=dict(table().pretty), b=dict(table(100).pretty))


STRANGERS = {
    "two sets": lambda d, g: (d, table(100)),
    "with an array in common": lambda d, g: (d, DSS(table(100).pretty, img=d["img"])),
    "groups": lambda d, g: (g["a"], g["b"]),
    "groups moved alike": lambda d, g: (lambda m: (m["a"], m["b"]))(g.shuffle(0)),
    "renamed groups": lambda d, g: (g["a"], g.rename({"a": "b", "b": "a"})["a"]),
    "halves": lambda d, g: (d.take(np.s_[30:]), d.filter(lambda x: x < 30, "x")),
    "mapped halves": lambda d, g: (d.map(lambda c: c[:30]), d.map(lambda c: c[30:])),
    "mapped chunks": lambda d, g: [
        d.map_chunks(lambda c, i=i: c.take(np.s_[i::2])) for i in (0, 1)
    ],
    "all assigned anew": lambda d, g: (d, d | table(100)),
    "batches": lambda d, g: list(d.loader(30, shuffle=False)),
}


@pytest.mark.parametrize("join", ["concatenate", "fuse"])
@pytest.mark.parametrize("pair", STRANGERS)
def test_rows_of_other_sources_are_dealt_as_those_of_a_plain_table(pair, join):
    joined = JOINS[join](*STRANGERS[pair](table(), groups()))
    assert joined.split(SHARES, rng=0) == DSS(dict(joined)).split(SHARES, rng=0)


def test_a_joined_group_may_still_share_its_rows_with_a_plain_one():
    halves = [DSS(id=np.arange(first, first + 30)) for first in (0, 30)]
    data = DSS(jet=DSS.concatenate(*halves), muon=dict(id=np.arange(60))).split(SHARES, rng=0)
    assert data["train", "jet"] == data["train", "muon"]


ROWS = {
    "plain": lambda data: data,
    "patches": lambda data: data.patches("x", size=1).load(),
    "items": lambda data: DSS(x=[[n] * (n % 3) for n in data["x"][:, 0, 0]]).explode("x").load(),
}


@pytest.mark.parametrize("join", [DSS.concatenate, lambda a, b: DSS(a=a, b=b).fuse("a", "b")])
@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_a_join_of_split_sets_is_refused_just_where_a_row_would_be_in_two_parts(join, rows):
    rng, outcomes = np.random.default_rng(0), set()
    data = rows(DSS(x=np.arange(60).repeat(4).reshape(60, 2, 2)))
    halves = [data.take(slice(data.blen // 2)), data.take(slice(data.blen // 2, None))]
    for _ in range(30):
        pieces = [halves[rng.integers(2)].split(SHARES, rng=rng.integers(3)) for _ in range(2)]
        train, valid = ({n for p in pieces for n in p[part, "x"].flat} for part in SHARES)
        outcomes.add(leaks := bool(train & valid))
        if leaks:
            with pytest.raises(ValueError, match="both .'train'. and .'valid'.*Join them first"):
                join(*pieces)
        else:
            assert {*join(*pieces)["valid", "x"].flat} == valid
    assert outcomes == {True, False}


def test_parts_that_overlap_on_purpose_can_be_joined():
    data = table()
    parts = DSS(train=data.take(np.s_[:40]), valid=data.take(np.s_[30:]))
    assert ids(DSS.concatenate(parts, parts), "valid") == set(range(30, 60))


@pytest.mark.parametrize("format", [*FORMATS, "pickle"])
@pytest.mark.parametrize("relative", RELATIVES)
def test_groups_that_share_rows_still_do_once_stored(format, relative):
    data = table()
    both = DSS(a=data, b=RELATIVES[relative](data).load())
    both = pickle.loads(pickle.dumps(both)) if format == "pickle" else round_trip(both, format)
    for parts in (both.split(SHARES, rng=0), both.fuse("a", "b").split(SHARES, rng=0)):
        assert ids(parts, "valid")
        assert not ids(parts, "train") & ids(parts, "valid")
    assert both["a"].split(SHARES, rng=0) == data.split(SHARES, rng=0)
