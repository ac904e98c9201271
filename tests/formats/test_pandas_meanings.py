"""What pandas knows beside the values: the order of an index, zones, and the names of classes."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import each_kind

from skds import DSS, DSSDisk, DSSLazy, Ragged, Recipe

each_class = pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])
INDEXES = [
    pd.RangeIndex(4),
    pd.Index(["d", "a", "c", "b"]),
    pd.Index([7, 7, 8, 9]),
    pd.date_range("2020", periods=4),
    pd.MultiIndex.from_product([[1, 2], ["a", "b"]]),
]


def frame(index=None):
    return pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [40, 10, 30, 20]}, index=index)


@each_class
@pytest.mark.parametrize("index", INDEXES)
def test_one_index_in_two_orders_is_refused(cls, index):
    f = frame(index)
    y = f.y.sort_values()
    for build in (
        lambda: cls(x=f.x, y=y),
        lambda: cls(x=f[["x", "y"]], n=np.arange(4), y=y),
        lambda: cls(train=dict(x=f.x, y=y), valid=dict(x=f.x, y=f.y)),
        lambda: DSS(x=f.x) | {"y": y},
        lambda: cls(DSS(x=f.x), DSS(y=y)),
        lambda: DSS(train=dict(x=f.x))["train"].update(y=y),
    ):
        with pytest.raises(ValueError, match=r"'x'.* and .*'y'.* have one index in two orders"):
            build()


@each_class
def test_a_refused_assignment_changes_nothing_and_the_remedies_work(cls):
    f = frame()
    data, y = cls(x=f.x, y=f.y), f.y.sort_values()
    for name in ("y", "z"):
        with pytest.raises(ValueError, match="two orders"):
            data[name] = y
    assert data.to_pandas().equals(f)
    data["z"], data["sorted"] = y.loc[f.index], y.to_numpy()
    assert list(data["z"]) == f.y.tolist()
    assert list(data["sorted"]) == [10, 20, 30, 40]


@each_class
def test_series_that_are_not_misaligned_pass(cls):
    f = frame()
    g = f.sort_values("y")
    data = cls(sig=dict(f), bkg=dict(g))
    assert list(data["y"]["bkg"]) == list(data.copy()["bkg", "y"]) == [10, 20, 30, 40]
    assert list(pickle.loads(pickle.dumps(data))["sig", "y"]) == f.y.tolist()
    assert cls(train=dict(x=f.x), valid=dict(x=g.x)).groups("x") == [{"train"}, {"valid"}]
    assert cls(x=f.x, y=frame([9, 8, 7, 6]).y).blen == 4
    data = cls(f)
    data.update(g)
    del data["x"]
    data["y"] = f.y.to_numpy()
    data["z"] = f.x
    assert list(data["z"]) == f.x.tolist()


ZONES = [
    "America/Los_Angeles",
    "dateutil/Europe/Berlin",
    datetime.UTC,
    datetime.timezone(-datetime.timedelta(hours=3, minutes=30)),
]


@each_class
@pytest.mark.parametrize("zone", ZONES)
def test_zoned_times_get_their_zone_back(cls, zone):
    times = pd.Series(pd.date_range("2024-03-09", periods=4, freq="500h", tz=zone))
    times[2] = pd.NaT
    assigned = cls(n=np.arange(4))
    assigned["t"] = times
    for data in (
        cls(t=times),
        cls(train=dict(t=times))["train"],
        cls(t=pd.DatetimeIndex(times)),
        assigned,
        cls.from_pandas(pd.DataFrame({"t": times})),
        cls.from_pandas(pd.DataFrame({"t": times, "n": 1}).set_index("t")),
    ):
        data = data.take([3, 0, 2])
        data.to_parquet("t.parquet", force=True)
        for back in (
            data.to_pandas(),
            data.to_arrow().to_pandas(),
            pd.read_parquet("t.parquet"),
            DSS.open("t.parquet").to_pandas(),
        ):
            assert [t.isoformat() for t in back["t"]] == [t.isoformat() for t in times[[3, 0, 2]]]


def test_files_of_local_times_do_not_join_those_with_no_zone():
    bare = pd.date_range("2024-01-01", periods=2)
    files = dict(tokyo=bare.tz_localize("Asia/Tokyo"), utc=bare.tz_localize("UTC"), bare=bare)
    for name, times in (files | {"gaps": [pd.NaT]}).items():
        pd.DataFrame({"t": times, "n": 1}).to_parquet(f"{name}.parquet")
    mixed = ["bare.parquet", "tokyo.parquet"]
    with pytest.raises(ValueError, match="Asia/Tokyo in .*tokyo.*no zone in .*bare"):
        DSS.open(mixed)
    assert DSS.open(mixed, columns=["n"]).blen == DSS.concatenate(*map(DSS.open, mixed)).blen == 4
    assert DSS.open(["gaps.parquet", "tokyo.parquet"]).blen == 3
    np.testing.assert_array_equal(DSS.open(["utc.parquet", "bare.parquet"])["t"], np.tile(bare, 2))


def test_a_zone_stays_with_lists_of_times_and_goes_with_its_values():
    kind = pa.timestamp("us", "Asia/Tokyo")
    data = DSS.from_arrow(pa.table({"t": pa.array([[0, 1], []], pa.list_(kind))}))
    assert data.to_arrow()["t"].type.value_type == kind
    data = DSS(t=pd.Series([0], dtype=pd.ArrowDtype(kind)))
    assert data.to_arrow()["t"].type == kind
    data["t"] = pd.Series(pd.to_datetime(["2020-01-01"]))
    assert data.to_pandas()["t"].dt.tz is None


def exported(data):
    data.to_parquet("out.parquet", decode=True)
    cells = data.to_pandas(decode=True).to_dict("list")
    yield {n: [c.tolist() if hasattr(c, "tolist") else c for c in v] for n, v in cells.items()}
    yield data.to_arrow(decode=True).to_pydict()
    yield DSS.open("out.parquet").to_arrow(decode=True).to_pydict()


@each_kind
def test_decode_gives_classes_by_their_names(kind):
    words = [["b", "a"], [], ["c"]]
    groups = DSS(
        dog=dict(zip=[90, 10], words=Ragged.from_rows(words[:2])),
        cat=dict(zip=[50], words=Ragged.from_rows(words[2:])),
    )
    data = groups.fuse("dog", "cat", label="y")
    data = kind(Recipe().encode(["zip", "words"]).fit(data, ref=())(data))
    for columns in exported(data):
        assert columns == {"zip": [90, 10, 50], "words": words, "y": ["dog", "dog", "cat"]}
    assert data.to_pandas()["y"].tolist() == [0, 0, 1]


@each_kind
def test_unknown_values_and_padding_are_decoded_as_gaps(kind):
    known = DSS(words=Ragged.from_rows([["a", "b"]]))
    recipe = Recipe().encode("words", "extra").pad("words", 2).fit(known, ref=())
    data = kind(recipe(DSS(words=Ragged.from_rows([["b"], ["new", "a"]]))))
    for columns in exported(data):
        assert columns["words"] == [["b", None], [None, "a"]]


def test_a_code_of_no_class_is_refused():
    data = DSS(a=dict(x=[1]), b=dict(x=[2])).fuse("a", "b", label="y")
    data["y"][0] = -1
    with pytest.raises(ValueError, match="{'y'} holds -1"):
        data.to_pandas(decode=True)
