"""From the values that users assign to columns, and the checks that columns must pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Array, Column, VirtualColumn, chunks, is_ragged, no_rows, read
from skds.columns.pages import mapping_of
from skds.columns.ragged import Ragged, flat_values
from skds.keys import Key, listing, show


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def has_rows(value: Any) -> bool:
    if isinstance(value, list | range | VirtualColumn) or _library(value) == "awkward":
        return True
    return hasattr(value, "__array__") and np.ndim(value) > 0


def as_column(key: Key, value: Any) -> Column:
    """`value` as something whose rows can be read by position."""
    if isinstance(value, VirtualColumn) or (isinstance(value, np.ndarray) and value.ndim):
        return value
    try:
        if isinstance(value, list | tuple):
            return from_items(value)
        if _library(value) == "pandas" and value.ndim == 1:
            return _from_series(value)
        if _library(value) == "awkward":
            return _from_awkward(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Cannot use {show(key)} as an entry: {error}") from error
    if not has_rows(value):
        raise TypeError(
            f"{show(key)} holds a single {type(value).__name__}, which has no rows. "
            "Repeat it for each row, or leave it out with drop()."
        )
    return np.asarray(value)


def as_columns(data: Mapping[Key, Any]) -> dict[Key, Column]:
    return {key: as_column(key, value) for key, value in data.items()}


def stacked(items: Sequence[Any]) -> Array | None:
    """One array of `items`, or None where that would change or lose anything."""
    kinds = set(map(type, items))
    texts = {issubclass(kind, str | bytes) for kind in kinds}
    if len(texts) > 1 or any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return None
    try:
        array = np.array(items)
    except (TypeError, ValueError):
        return None
    if array.dtype.kind in "SU" and array.ndim > 1:
        # numpy would turn the numbers in ("cat", 3) into text.
        flat = np.array(items, dtype=object).flat
        return array if all(isinstance(item, str | bytes) for item in flat) else None
    if array.dtype.kind == "f" and kinds == {int}:  # beyond int64, which numpy rounds
        return np.array(items, np.uint64) if min(items) >= 0 else None
    return None if array.dtype.hasobject else array


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, dtype=object, count=len(items))


def from_items(items: Sequence[Any]) -> Column:
    array = stacked(items)
    if array is not None:
        return array
    if all(isinstance(item, list | np.ndarray) for item in items):
        try:
            return Ragged.from_rows(items)
        except (TypeError, ValueError):
            pass  # such as images that differ in two axes
    return object_array(items)


def _from_series(series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_items(series.tolist()) if dtype.hasobject else series.to_numpy()
    if getattr(dtype, "ordered", False):
        raise TypeError("an array would lose its categories' order. Use .cat.codes or .astype().")
    if getattr(dtype, "tz", None) is not None:
        raise TypeError("an array would lose its time zone. Use .dt.tz_convert(None) for UTC.")
    if dtype.kind == "f":
        return series.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    if missing := int(series.isna().sum()):
        raise ValueError(
            f"this {dtype} column has {missing} missing values, which its array cannot hold. "
            "Use .fillna(), .dropna() or, for numbers, .astype(float)."
        )
    array = series.to_numpy()
    return from_items(array.tolist()) if array.dtype.hasobject else array


def _from_awkward(array: Any) -> Column:
    ak = optional_module("awkward", "awkward")
    if array.fields:
        raise TypeError(f"it has the fields {array.fields}. Use DSS.from_uproot() for records.")
    if array.ndim > 1 and not array.layout.purelist_isregular:
        return Ragged.from_rows(array)
    return ak.to_numpy(array, allow_missing=False)


def refuse_mask(key: Key, column: Column) -> None:
    if isinstance(no_rows(column), np.ma.MaskedArray):
        raise TypeError(
            f"{show(key)} is a masked array, and its mask would be lost. Use .filled(value), "
            "and keep np.ma.getmaskarray() of it as an entry of its own."
        )


def dense(key: Key, value: Any) -> Column:
    """A column with rows of one shape and no mask."""
    column = as_column(key, value)
    refuse_mask(key, column)
    if is_ragged(column):
        raise TypeError(f"{show(key)} is ragged, but rows of one shape are needed: pad() it.")
    return column


def numeric(key: Key, column: Column) -> Column:
    refuse_mask(key, column)
    if column.dtype.kind not in "biuf":
        raise TypeError(f"{show(key)} holds {column.dtype}, but real numbers are needed.")
    return column


def weight_column(key: Key, value: Any) -> Column:
    return numeric(key, dense(key, value))


def common_dtype(key: Key, named: Mapping[str, Column]) -> np.dtype[Any]:
    """The dtype in which the named pieces of one entry can be joined with no value changed."""
    if len({column.shape[1:] for column in named.values()}) > 1:
        shapes = listing(f"{column.shape[1:]} in {name}" for name, column in named.items())
        raise ValueError(f"The rows of {show(key)} differ in shape: {shapes}. Make them agree.")
    # A piece with no values, such as an empty list, has only an accidental dtype.
    filled = [c for c in named.values() if len(c.values if isinstance(c, Ragged) else c)]
    dtypes = {column.dtype for column in filled or named.values()}
    families = {"number" if dtype.kind in "biufc" else dtype.kind for dtype in dtypes}
    if len(dtypes) == 1:
        return dtypes.pop()
    if (len(families) == 1 or "O" in families) and "V" not in families:
        common = np.result_type(*dtypes)
        if common.kind != "f" or any(dtype.kind == "f" for dtype in dtypes):
            return common
    found = listing(f"{column.dtype} in {name}" for name, column in named.items())
    raise TypeError(f"{show(key)} has no common type: {found}. Convert them with astype().")


def joint_dtype(key: Key, named: Mapping[str, Column]) -> np.dtype[Any]:
    """As `common_dtype`, but looks whether uint64 values, such as ids, fit beside signed ones."""
    if {column.dtype.kind for column in named.values()} != {"i", "u"}:
        return common_dtype(key, named)

    def signed(column: Column) -> Column:
        if column.dtype.kind == "i" or column.dtype.itemsize < 8:
            return column
        if any(flat_values(block).max(initial=0) >> np.uint64(63) for (block,) in chunks(column)):
            return column
        row = read(column, slice(0, 1))
        if isinstance(row, Ragged):
            return Ragged(np.zeros((1, *row.shape[2:]), np.int64), [0, 1])
        return row.astype(np.int64)

    return common_dtype(key, {name: signed(column) for name, column in named.items()})


def in_memory(column: Column) -> Any:
    """All rows in RAM, copied only if they are not there yet."""
    block = read(column)
    if isinstance(block, Ragged):
        return Ragged._unchecked(in_memory(block.values), in_memory(block.offsets))
    return block.copy() if mapping_of(block) is not None else block


def same_rows(a: Column, b: Column, same: Any) -> bool:
    """Compare columns chunk by chunk, with `same` for arrays."""
    return a.shape == b.shape and all(
        same(flat_values(x), flat_values(y)) and (not is_ragged(x) or same(x.offsets, y.offsets))
        for x, y in chunks(a, b)
    )
