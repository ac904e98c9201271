"""Whatever goes in comes out equal, or is refused. Values are compared as exact Python objects."""

import datetime
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import FORMATS, each_format, each_kind, flat, round_trip
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, DSSDisk, GetNextSlice, Ragged, SKDict, SkdsWarning, Stream

REFUSALS = (TypeError, ValueError)


def extremes(name):
    dtype = np.dtype(name)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, limits.max - 1, 1], dtype)
    limits = ml_dtypes.finfo(dtype)
    return np.array([limits.min, limits.max, limits.tiny, np.nan], dtype)


NUMBERS = ["i1", "u1", "i4", "u4", "i8", "u8", ">i8", "f2", "f4", "f8", "bfloat16", "float8_e5m2"]
SAMPLES = {name: extremes(name) for name in NUMBERS} | {
    "small ints": np.array([-1, 0, 2, 3]),
    "whole floats": np.array([-1.0, 0, 2**60, 3]),
    "bool": np.array([True, False, True, True]),
    "complex": np.array([1j, 2.5, 2**60, 0]),
    "days": np.array(["0001-01-01", "9999-12-31", "NaT", "2020-02-29"], "M8[D]"),
    "nanoseconds": np.array([1, 2**62 + 1, -5, 0], "M8[ns]"),
    "picoseconds": np.array([1, 2, -5, 0], "m8[ps]"),
    "seconds": np.array([1, 2**62, -5, 0], "m8[s]"),
    "text": np.array(["a", "é€😀", "", " b "]),
    "text with a zero": np.array(["a\0b", "c", "d", "e"]),
    "bytes": np.array([b"a", b"\0b", b"", b"\xff"]),
    "text with gaps": np.array(["a\0", None, "", "é"], object),
    "bytes with zeros": np.array([b"id\0", b"\0", b"", b"\xff"], object),
}
if hasattr(np.dtypes, "StringDType"):
    SAMPLES["strings"] = np.array(["a\0", "é", "", "b"], np.dtypes.StringDType())
    SAMPLES["strings with gaps"] = np.array(["a", None] * 2, np.dtypes.StringDType(na_object=None))
each_sample = pytest.mark.parametrize("values", SAMPLES.values(), ids=SAMPLES)
ATTOSECONDS = {"D": 86400 * 10**18} | {
    u: 1000 ** (6 - i) for i, u in enumerate(["s", "ms", "us", "ns", "ps"])
}


def exact(value):
    """A value in a form that Python compares without rounding. Any gap is None."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        unit = ATTOSECONDS[np.datetime_data(value.dtype)[0]]
        return None if np.isnat(value) else (value.dtype.kind, int(value.astype("i8")) * unit)
    if isinstance(value, list | np.ndarray | Ragged):
        return [exact(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value != value else value


@each_format
@each_sample
def test_every_format(values, format):
    DSS(v=[1]).to_npy("set")
    if format == "hdf5" and values is SAMPLES["text with a zero"]:
        with pytest.raises(TypeError, match="{'v'}.*to_npy"):
            round_trip(DSS(v=values), format)
        return
    data = DSS(v=values, matrix=values.reshape(2, 2), uneven=Ragged(values, [0, 1, 1, 4]))
    for cls in (DSS, DSSDisk):
        loaded = round_trip(cls(data), format, cls).load()
        assert [exact(v) for v in loaded.values()] == [exact(v) for v in data.values()]
        assert {entry.dtype for entry in loaded.values()} == {values.dtype}


def appended(a, b):
    with DSS.appender("set") as out:
        out.append(v=a)
        out.append(v=b)
    return DSS.from_npy("set")["v"]


def processed(a, b):
    items = [*a, *b]
    return next(iter(DSS(v=range(8)).loader(8, shuffle=False, process={"v": items.__getitem__})))[
        "v"
    ]


JOINS = {
    "fuse": lambda a, b: DSS(a=a, b=b).fuse("a", "b"),
    "gathered fuse": lambda a, b: DSS(a=a, b=b).lazy().fuse("a", "b")[np.arange(8)[::-1]][::-1],
    "ragged fuse": lambda a, b: DSS(a=Ragged(a, [0, 4]), b=Ragged(b, [0, 4])).fuse("a", "b").values,
    "concatenate": lambda a, b: SKDict.concatenate({"v": a}, {"v": b})["v"],
    "append": appended,
    "list": lambda a, b: DSS(v=[*a, *b]).take(np.arange(8))["v"],
    "rows": lambda a, b: Ragged.from_rows([a, b]).values,
    "process": processed,
    "stream": lambda a, b: next(iter(Stream([(v,) for v in (*a, *b)], 8, training=False)))[0],
    "stack": lambda a, b: DSS(a=a, b=b).stack(["a", "b"])["x"].T.ravel(),
    "slices": lambda a, b: next(GetNextSlice(iter([a, b]).__next__).iter(8, times=2)),
}


@pytest.mark.heavy
@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
def test_every_join_of_every_pair(join):
    joined = 0
    for (first, a), (second, b) in product(SAMPLES.items(), repeat=2):
        with suppress(*REFUSALS):
            assert exact(join(a, b)) == exact(a) + exact(b), f"{first} with {second}"
            joined += 1
    assert joined > 100


@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
def test_large_ids_beside_floats(join):
    ids = 2**60 + np.arange(4)
    assert exact(join(ids, np.arange(4.0))) == [*ids.tolist(), 0, 1, 2, 3]
    assert exact(join(np.arange(4), np.full(4, 0.5))) == [0, 1, 2, 3, *[0.5] * 4]


def test_a_refused_append_changes_nothing():
    DSS(v=[1]).to_npy("set")
    with pytest.raises(TypeError, match="{'v'} has no common type"):
        appended(np.array([2**60 + 1]), np.array([0.5]))
    assert DSS.from_npy("set", verify=True) == DSS(v=[1])


@each_sample
def test_every_fill(values):
    for fill in (0, -1, 0.5, np.nan, 1e300, 2**63, "a long one"):
        with suppress(*REFUSALS):
            padded = DSS(v=Ragged(values, [0, 4, 4])).pad("v", fill=fill)["v"]
            assert exact(padded[0]) == exact(values)
            if values.dtype.kind in "biuf":
                assert exact(padded[1, 0]) == pytest.approx(exact(fill), rel=0.13)
            elif values.dtype.kind == "U":
                assert padded[1, 0] == str(fill or "")


@each_sample
def test_pandas_and_back(values):
    if values is SAMPLES["picoseconds"]:
        with pytest.raises(ValueError, match="{'v'}"):
            DSS(v=values).to_pandas()
    else:
        assert exact(DSS.from_pandas(DSS(v=values).to_pandas())["v"]) == exact(values)


@each_sample
@pytest.mark.parametrize("options", [{}, {"transform": lambda batch, rng: batch}])
def test_tensorflow(values, options):
    if values.dtype.kind in "mM" or any(value is None for value in values):
        with pytest.raises(Exception, match="{'v'}"):
            list(DSS(v=values).dataset(1, **options))
        return
    batches = DSS(v=values).dataset(1, x="v", shuffle=False, **options).as_numpy_iterator()
    expected = [v.encode() if isinstance(v, str) else v for v in exact(values)]
    assert exact(flat(batches)) == expected


@pytest.mark.parametrize("name", [*NUMBERS, "Q"])
def test_torch(name):
    pytest.importorskip("torch")
    values = extremes(name)
    reverse = lambda batch, rng: {"v": batch["v"][::-1]}  # noqa: E731
    batches = (
        DSS(v=values).loader(1, shuffle=False, transform=reverse).torch(x="v", cast_floats=False)
    )
    assert exact([batch.item() for batch in batches]) == exact(values)


texts = st.lists(st.none() | st.text() | st.binary() | st.just("\ud800"), min_size=1, max_size=8)


@given(texts, st.sampled_from(list(FORMATS)))
def test_any_text_through_verbs_and_formats(items, format):
    column = np.array(items, object)
    data = round_trip(DSSDisk(v=column, row=np.arange(len(items))).shuffle(0), format, DSSDisk)
    assert data["v"][:].tolist() == [items[row] for row in data["row"]]
    assert DSS(v=items).take(slice(None, None, -1))["v"].tolist() == items[::-1]


def test_text_is_not_padded_to_the_longest_and_is_mapped(tmp_path):
    texts = ["short"] * 10_000 + ["long" * 10_000]
    DSS(v=texts).to_npy("set")
    assert sum(path.stat().st_size for path in (tmp_path / "set").iterdir()) < 300_000
    data = DSSDisk.from_npy("set")
    assert "mapped" in repr(data)
    assert data.lazy().take([10_000, 0])["v"].tolist() == [texts[-1], "short"]
    assert DSS(v=["a", "bc"]).shuffle()["v"].dtype == "U2"


def test_an_appender_turns_to_text_when_a_gap_comes():
    assert appended(["a", "bc"], [None, "d\0"]).tolist() == ["a", "bc", None, "d\0"]


@each_kind
def test_a_frame_with_gaps_comes_back_with_them(kind):
    frame = pd.DataFrame(
        {
            "sex": ["m", None, "f"],
            "island": pd.Categorical([None, "a", "b"]),
            "count": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "price": [Decimal("1.10"), None, Decimal("-2.5")],
            "day": [datetime.date(2020, 1, 1), None, datetime.date(1, 1, 1)],
            "sparse": pd.arrays.SparseArray([np.nan, 1.5, np.nan]),
            "arrow": pd.array([None, 1, 2], pd.ArrowDtype(pa.int32())),
        }
    )
    back = round_trip(kind(DSS.from_pandas(frame)), "npy", DSSDisk).to_pandas()
    assert (back.isna().to_numpy() == frame.isna().to_numpy()).all()
    assert back["sex"].dropna().tolist() == ["m", "f"]
    assert back["price"].dropna().tolist() == [1.1, -2.5]
    assert back["count"].dtype == "float64"


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "pyarrow"}])
def test_lists_from_parquet(options):
    words, numbers = [["a", None], None, ["b"]], [[1, None], [], [3]]
    pd.DataFrame({"words": words, "numbers": numbers}).to_parquet("lists.parquet")
    with pytest.warns(SkdsWarning, match="{'words'} has missing lists"):
        data = round_trip(DSS.from_pandas(pd.read_parquet("lists.parquet", **options)), "npy")
    assert isinstance(data["words"], Ragged)
    assert exact(data["words"]) == [["a", None], [], ["b"]]
    assert exact(data["numbers"]) == numbers


def test_a_frame_as_one_entry_keeps_its_ids():
    frame = pd.DataFrame({"id": [2**60 + 1], "x": [0.5]})
    assert DSS(v=frame).take([0])["v"].tolist() == [[2**60 + 1, 0.5]]


def test_sets_that_differ_in_a_large_id_are_not_equal():
    assert DSS(v=np.array([2**60 + 1])) != DSS(v=np.array([2.0**60]))


def test_a_narrow_float_type_rounds_but_never_overflows():
    (batch,) = DSS(v=[0.1]).loader(1, cast_floats="bfloat16")
    assert (batch["v"].dtype.name, Fraction(batch["v"][0].item())) == (
        "bfloat16",
        Fraction(205, 2048),
    )
    with pytest.raises(ValueError, match="{'v'} reaches 1000000.0, beyond float16"):
        list(DSS(v=[1e6]).loader(1, cast_floats="float16"))
    with pytest.raises(ValueError, match="{'v'} holds 300, which does not fit int8"):
        DSS(v=[300]).stack(["v"], dtype="int8")


@each_format
def test_a_type_that_cannot_be_read_back_is_not_saved(format):
    round_trip(DSS(good=[1]), format)
    records = np.zeros(2, [("a", ml_dtypes.float8_e5m2)])
    with pytest.raises(TypeError, match="{'odd'}"):
        round_trip(DSS(good=[2], odd=records), format)
    assert getattr(DSS, f"from_{format}")(FORMATS[format]) == DSS(good=[1])
