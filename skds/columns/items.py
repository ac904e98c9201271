"""Arrays of Python values, with no value changed on the way, and with gaps where there are some."""

import datetime
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block
from skds.values import (
    EXACT_INTEGERS,
    OBJECT,
    Array,
    DType,
    converted,
    holding_all,
    is_extension,
    is_float,
    is_missing,
    is_real,
    is_wasteful,
    may_be_text,
    object_array,
    plain_type,
    rounded,
)

if TYPE_CHECKING:
    import awkward

_FLOAT: DType = np.dtype("float64")


def is_text(values: Array) -> bool:
    """Whether every item is text, bytes or missing."""
    if values.dtype != OBJECT:
        return values.dtype.kind in "STU"
    others = [item for item in values.ravel().tolist() if not isinstance(item, str | bytes)]
    return bool(is_missing(object_array(others)).all())


def _leaves(items: Sequence[Block]) -> Iterator[Block]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item


def _fits_one_width(texts: Sequence[Block]) -> bool:
    """numpy would cut zeros at the end, pad to the longest, and make text of anything else."""
    kind, zero = (str, "\0") if isinstance(texts[0], str) else (bytes, b"\0")
    if not all(isinstance(text, kind) and text[-1:] != zero for text in texts):
        return False
    lengths, size = list(map(len, texts)), 4 if kind is str else 1
    return not is_wasteful(size * max(lengths) * len(texts), size * (sum(lengths) + len(texts)))


def stacked(items: Sequence[Block]) -> Array | None:
    """One array of `items`, or None where that would change or lose anything."""
    kinds = set(map(type, items))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return None
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return np.array(items) if _fits_one_width(items) else None
    try:
        array = np.array(items)
    except (TypeError, ValueError, OverflowError):
        return None
    if array.dtype.hasobject:
        return array if array.dtype != OBJECT else None
    if kinds == {float} or (kinds == {np.ndarray} and all(i.dtype == array.dtype for i in items)):
        return array
    if array.dtype.kind in "SU":
        texts = np.array(items, dtype=object).ravel().tolist()
        return array if not texts or _fits_one_width(texts) else None
    # Only integers beyond these can have been rounded, and only into the widest floats.
    is_large = array.dtype.char in "dD" and (np.abs(array) >= EXACT_INTEGERS).any()
    is_doubtful = (
        is_large or array.dtype.kind in "mM" or (is_extension(array.dtype) and len(kinds) > 1)
    )
    return _exactly(items, array.shape) if is_doubtful else array


def _exactly(items: Sequence[Block], shape: tuple[int, ...]) -> Array | None:
    leaves = [np.asarray(leaf).ravel() for leaf in _leaves(items)]
    by_type: dict[DType, list[Array]] = {}
    for leaf in leaves:
        by_type.setdefault(leaf.dtype, []).append(leaf)
    dtype = holding_all(map(np.concatenate, by_type.values()))
    if dtype is None:
        return None
    return np.concatenate(leaves, dtype=dtype, casting="unsafe").reshape(shape)


def joined_items(rows: Sequence[Block]) -> Array:
    """The items of `rows`, end to end. An empty list has no type or shape, and so no say."""
    filled = [row for row in rows if len(row)]
    if not filled:
        empty = np.asarray(rows[0]) if rows else np.zeros(0)
        return empty.astype(_FLOAT) if empty.dtype == OBJECT else empty
    if all(isinstance(row, np.ndarray) and row.dtype != OBJECT for row in filled):
        dtype = holding_all(filled)
        if dtype is None:
            raise TypeError("The rows have no common type that keeps every value.")
        return np.concatenate([np.asarray(converted("A row", row, dtype)) for row in filled])
    return from_objects(list(chain.from_iterable(filled)))


def from_objects(items: Sequence[Block]) -> Array:
    """The values of a table's column, where None, NaN and pandas's NA are gaps."""
    array = stacked(items)
    if array is not None:
        return array
    objects = object_array(items)
    missing = is_missing(objects)
    present = objects[~missing].tolist()
    kinds = set(map(type, present))
    if kinds == {Decimal}:
        values = _from_decimals(present)
    elif kinds == {datetime.date}:
        values = np.array(present, "M8[D]")
    elif kinds and all(getattr(item, "tzinfo", None) and hasattr(item, "date") for item in present):
        values = np.array([in_utc(item) for item in present])
    elif all(issubclass(kind, str | bytes) for kind in kinds):
        objects[missing] = None
        return objects
    elif (found := stacked(present)) is not None and found.ndim == 1:
        values = found
    else:
        return objects
    spread = np.zeros(len(items), values.dtype)
    spread[~missing] = values
    return with_gaps(spread, missing)


def in_utc(time: datetime.datetime) -> np.datetime64:
    """A time with no zone is taken to be in UTC already."""
    if hasattr(time, "to_datetime64"):  # of pandas, which may have nanoseconds
        return time.to_datetime64()
    offset = np.timedelta64(time.utcoffset() or datetime.timedelta())
    return np.datetime64(time.replace(tzinfo=None)) - offset


def as_times(what: str, items: Array) -> Array:
    """Times, dates and ISO 8601 text as ``datetime64`` in UTC."""

    def one(item: Block, is_gap: bool) -> np.datetime64:
        if is_gap or item == "":
            return np.datetime64("NaT", "us")
        if isinstance(item, str) and re.search(r"[T ].*[-+Z]|^\d{8}", item):  # which numpy misreads
            item = datetime.datetime.fromisoformat(item)
        # numpy would take "202405" for a year, and "now" for the present.
        is_iso = isinstance(item, str) and re.match(r"\s*\d{4}(-|$)", item)
        if not (is_iso or isinstance(item, datetime.date | np.datetime64)):
            raise ValueError(f"it holds {item!r:.40}")
        return in_utc(item) if isinstance(item, datetime.datetime) else np.datetime64(item)

    if items.dtype.kind == "M":
        return items
    try:
        times = list(map(one, items.ravel().tolist(), is_missing(items).ravel()))
    except ValueError as error:
        raise ValueError(f"{what} must hold times or ISO 8601 text, but {error}.") from error
    return np.array(times, "M8[us]").reshape(items.shape)


def is_plain_date(items: Array) -> Array:
    """Tell which of the values that `as_times` takes name a day, and no time within it."""

    def one(item: object) -> bool:
        if isinstance(item, np.datetime64):
            return np.datetime_data(item.dtype)[0] in ("Y", "M", "W", "D")
        if isinstance(item, str):
            return not re.search("[T :]", item.strip())
        return type(item) is datetime.date

    if items.dtype.kind == "M":
        return np.full(items.shape, one(np.zeros((), items.dtype)[()]))
    return np.fromiter(map(one, items.ravel().tolist()), bool).reshape(items.shape)


def _from_decimals(decimals: Sequence[Decimal]) -> Array:
    floats = list(map(float, decimals))
    for decimal, number in zip(decimals, floats, strict=True):
        if decimal.is_finite() and Decimal(repr(number)) != decimal:
            raise ValueError(
                f"the decimal {decimal} has more digits than float64 keeps. Convert the column "
                "to text or to whole numbers, or round it."
            )
    return np.array(floats, _FLOAT)


def with_gaps(values: Array, missing: Array) -> Array:
    """`values` with NaN, NaT or None where `missing`. Integers and booleans become float64."""
    if not missing.any():
        return values
    kind = values.dtype.kind
    dtype = _FLOAT if kind in "biu" else OBJECT if kind in "SU" else values.dtype
    result = np.full(
        values.shape, "NaT" if kind in "mM" else None if dtype == OBJECT else np.nan, dtype
    )
    try:
        result[~missing] = converted("it", values[~missing], dtype)
    except ValueError as error:
        raise ValueError(
            f"its {missing.sum()} missing values need NaN, but float64 would round its large "
            "integers. Fill or drop the gaps, or convert the column to text."
        ) from error
    return result


def from_awkward_items(array: "awkward.Array") -> Array:
    ak = optional_module("awkward", "awkward")
    if array.layout.purelist_parameter("__array__") in ("string", "bytestring"):
        return from_objects(array.to_list())
    values = ak.to_numpy(array)
    return (
        with_gaps(np.ma.getdata(values), np.ma.getmaskarray(values))
        if np.ma.isMA(values)
        else values
    )


def filled_with(fill: object, shape: tuple[int, ...], dtype: DType) -> Array:
    """An array of `fill`, of `dtype` or, for longer text, of a wider one."""
    if may_be_text(dtype):
        text = fill if fill is None or isinstance(fill, str | bytes) else str(fill)
        text = text.encode() if dtype.kind == "S" and isinstance(text, str) else text
        value = from_objects([text])
        return np.full(shape, value[0], holding_all([np.zeros(1, dtype), value]) or OBJECT)
    if plain_type(dtype).kind in "mMV" and (isinstance(fill, str) or fill in (0, -1)):
        return np.full(shape, fill, dtype)
    value = np.asarray(fill)
    if is_real(dtype) != is_real(value.dtype) and dtype.kind != "c":
        raise ValueError(f"fill={fill!r} does not fit {dtype} values; choose another.")
    try:
        convert = rounded if is_float(dtype) or dtype.kind == "c" else converted
        return np.full(shape, convert("fill", value.reshape(-1), dtype).reshape(value.shape), dtype)
    except ValueError as error:
        raise ValueError(f"fill={fill!r} does not fit {dtype} values; choose another.") from error


def placed(values: Array, places: Array, count: int, fill: object) -> Array:
    """`count` rows with `values` at `places`, and `fill` in the others. NaN is any type's gap."""
    shape, is_given = (count, *values.shape[1:]), np.zeros(count, bool)
    is_given[places] = True
    is_gap = is_missing(object_array([fill]))[0]
    result = np.zeros(shape, values.dtype) if is_gap else filled_with(fill, shape, values.dtype)
    result[places] = values
    return with_gaps(result, ~is_given) if is_gap else result
