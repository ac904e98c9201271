"""Joining columns end to end, in a kind and type that keep every value."""

from collections.abc import Mapping

from skds.columns.base import Column, is_ragged, nominal_row_bytes
from skds.columns.convert import as_column
from skds.columns.kinds import items_of
from skds.columns.lazy import Computed, Joined
from skds.columns.ragged import Ragged, as_ragged
from skds.columns.reading import chunks
from skds.keys import Key, listing, show
from skds.skdict import Value
from skds.values import (
    OBJECT,
    DType,
    always_holds,
    changed_by,
    common_types,
    is_wasteful,
    no_common_type,
)


def may_be_ragged(value: Value, column: Column) -> bool:
    """Whether rows of one length may be so by chance, as in a list or in a single row."""
    return isinstance(value, list) or len(column) <= 1


def _has_values(column: Column) -> bool:
    """A piece with none, such as an empty list, has only an accidental dtype."""
    return (
        bool(len(column.values if isinstance(column, Ragged) else column)) and 0 not in column.shape
    )


def _holds(dtype: DType, column: Column) -> bool:
    return always_holds(dtype, column.dtype) or not any(
        len(changed_by(items_of(block), dtype)) for (block,) in chunks(column, widen=8)
    )


def joint_dtype(key: Key, named: Mapping[str, Column]) -> DType:
    """The dtype that holds every value of the named pieces. It reads them if it has to."""
    filled = [column for column in named.values() if _has_values(column)] or list(named.values())
    for dtype in common_types(column.dtype for column in filled):
        if dtype.kind in "SU" and not any(map(is_ragged, filled)):
            needed = sum(len(column) * nominal_row_bytes(column) for column in filled)
            if is_wasteful(sum(map(len, filled)) * max(map(nominal_row_bytes, filled)), needed):
                return OBJECT
        if all(_holds(dtype, column) for column in filled):
            return dtype
    raise no_common_type(key, {name: column.dtype for name, column in named.items()})


def of_one_shape(key: Key, named: Mapping[str, Column], is_loose: bool) -> dict[str, Column]:
    """The pieces, all ragged if one is, or if they differ in length and that `is_loose`."""
    pieces = dict(named)
    shapes = {column.shape[1:]: name for name, column in pieces.items()}
    if len(shapes) > 1 and all(shapes) and (is_loose or any(None in shape for shape in shapes)):
        pieces = {n: c if is_ragged(c) else Computed(as_ragged, c) for n, c in pieces.items()}
        shapes = {c.shape[1:]: name for name, c in pieces.items() if _has_values(named[name])}
    if len(shapes) > 1:
        found = listing(f"{shape} in {name}" for shape, name in shapes.items())
        raise ValueError(
            f"The rows of {show(key)} differ in shape: {found}. Make them agree, or give rows of "
            "unequal length as a Ragged."
        )
    return pieces


def joined(key: Key, named: Mapping[str, Value], kind: type[Joined] = Joined) -> Joined:
    columns = {name: as_column(key, value) for name, value in named.items()}
    is_loose = all(may_be_ragged(named[name], column) for name, column in columns.items())
    pieces = of_one_shape(key, columns, is_loose)
    return kind(list(pieces.values()), joint_dtype(key, columns), show(key))
