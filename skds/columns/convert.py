"""From the values that users assign to columns, and from columns into memory."""

from collections.abc import Mapping, Sequence

import numpy as np

from skds import budgets
from skds.arguments import library_of, optional_module
from skds.columns.arrow import from_bare_array
from skds.columns.base import (
    Block,
    Column,
    VirtualColumn,
    buffers_of,
    is_scipy,
    no_rows,
    places_of,
    read,
)
from skds.columns.chunking import by_stored_order, thinness
from skds.columns.items import from_awkward_items, stacked
from skds.columns.kinds import items_of, kind_of
from skds.columns.lazy import Selected
from skds.columns.mapped import is_mapped
from skds.columns.ragged import Ragged
from skds.columns.reading import chunk_slices, chunks, read_runs, read_together
from skds.columns.series import from_frame, from_series
from skds.columns.sparse import SparseRows
from skds.columns.stored import sliced_column
from skds.columns.view import LazyColumn
from skds.columns.watched import check_entries
from skds.columns.xarray import from_variable, is_loaded
from skds.keys import EVERYTHING, Key, show
from skds.skdict import Value
from skds.values import object_array, same_value

_ARRAYS_IN_MEMORY = ("__array_interface__", "__dlpack__")


def _is_sliceable(value: Value) -> bool:
    """Whether this is an array of another library that is not in memory."""
    if library_of(value) == "xarray":
        return bool(getattr(value, "shape", ())) and not is_loaded(value)
    return (
        isinstance(getattr(value, "dtype", None), np.dtype)
        and bool(getattr(value, "shape", ()))
        and hasattr(value, "__getitem__")
        and not isinstance(value, VirtualColumn | np.generic)
        and not any(hasattr(type(value), name) for name in _ARRAYS_IN_MEMORY)
        and library_of(value) not in ("pandas", "awkward", "scipy")
    )


def is_view(value: Value) -> bool:
    """Whether reading this entry takes more than looking at arrays."""
    values = value.values if isinstance(value, Ragged | SparseRows) else value
    return isinstance(values, LazyColumn) or _is_sliceable(value)


def refuse_backed_sparse(key: Key, value: Value) -> None:
    """AnnData's looks like an array on disk, but gives sparse rows."""
    if library_of(value) == "anndata" and getattr(value, "format", None) in ("csr", "csc"):
        raise TypeError(
            f"{show(key)} is a backed sparse matrix of AnnData, which skds cannot read by row. "
            "Pass its .to_memory(), or append it in pieces to a DSS.appender()."
        )


def is_sparse(column: Column) -> bool:
    return not isinstance(column, np.ndarray) and isinstance(no_rows(column), SparseRows)


def has_rows(value: Value) -> bool:
    if (
        isinstance(value, list | range | VirtualColumn)
        or library_of(value) == "awkward"
        or is_scipy(value)
    ):
        return True
    return _is_sliceable(value) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def as_column(key: Key, value: Value) -> Column:
    """`value` as something whose rows can be read by position."""
    if type(value) is not np.ndarray:
        check_entries([value])  # Reading a mapping of a file that has shrunk would end the process.
    if (isinstance(value, np.ndarray) and value.ndim) or isinstance(value, VirtualColumn):
        return value
    if not (has_rows(value) or isinstance(value, tuple)):
        raise TypeError(
            f"{show(key)} holds a single {type(value).__name__}, which has no rows. "
            "Repeat it for each row, or leave it out with drop()."
        )
    try:
        return _converted(show(key), value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Cannot use {show(key)} as an entry: {error}") from error


def _converted(what: str, value: Value) -> Column:
    library = library_of(value)
    if isinstance(value, list | tuple):
        return from_items(value)
    if library == "pandas":
        return from_series(what, value) if value.ndim == 1 else from_frame(what, value)
    if library == "xarray":
        return from_variable(value)
    if is_scipy(value):
        return SparseRows.of(value)
    if library == "awkward":
        return _from_awkward(value)
    if library in ("pyarrow", "polars") and np.ndim(value) == 1:
        array = (
            optional_module("pyarrow", "arrow").chunked_array(value)
            if library == "polars"
            else value
        )
        return from_bare_array(what, array)
    return sliced_column(value) if _is_sliceable(value) else np.asarray(value)


def as_columns(data: Mapping[Key, Value]) -> dict[Key, Column]:
    return {key: as_column(key, value) for key, value in data.items()}


def from_items(items: Sequence[Block]) -> Column:
    array = stacked(items)
    if array is not None:
        return array
    if all(isinstance(item, list | np.ndarray) for item in items):
        try:
            rows = Ragged.from_rows(items)
        except (TypeError, ValueError):
            pass  # such as images that differ in two axes
        else:
            return rows
    return object_array(items)


def _from_awkward(array: Value) -> Column:
    if array.fields:
        raise TypeError(f"it has the fields {array.fields}. Use DSS.from_uproot() for records.")
    if array.ndim > 1 and not array.layout.purelist_isregular:
        return Ragged.from_rows(array)
    return from_awkward_items(array)


def in_memory(column: Column) -> Block:
    """All rows in RAM, copied only if they are not there yet."""
    if type(column) is Selected and _is_small_gather(column):
        return read(column.source, np.asarray(column.index))
    if isinstance(column, LazyColumn):
        return all_in_memory({EVERYTHING: column})[EVERYTHING]
    return _unmapped(read(column))


def _is_small_gather(view: Selected) -> bool:
    """Tell whether planning the read of some rows would cost more than copying them."""
    source = view.source
    is_plain = type(source) is type(view.index) is np.ndarray
    return is_plain and np.asarray(source).nbytes <= budgets.SMALL_BYTES


def _unmapped(block: Block) -> Block:
    if not any(map(is_mapped, buffers_of(block))):
        return block
    return block.copy() if isinstance(block, np.ndarray) else _filled([block], [slice(None)])[0]


def all_in_memory(columns: Mapping[Key, Column]) -> dict[Key, Block]:
    """Columns that share their rows are read together, so what they share is done once."""
    found: dict[Key, Block] = {}
    for table, order in by_stored_order(columns):
        own = list(table.values())
        runs = list(chunk_slices(*own, widen=thinness(own)))
        if len(runs) < 2:
            blocks = list(map(_unmapped, read_together(own, slice(None))))
        elif order is None:
            blocks = _filled(own, runs)
        else:
            blocks, places = _filled([Selected(c, order) for c in own], runs), places_of(order)
            blocks = [read(blocks.pop(0), places) for _ in own]
        found |= zip(table, blocks, strict=True)
    return found


def _filled(columns: Sequence[Column], runs: list[slice]) -> list[Block]:
    """Read run by run, so that no temporary is as large as the result."""
    results: list[Block] = [
        np.empty(c.shape, c.dtype) if type(no_rows(c)) is np.ndarray else [] for c in columns
    ]
    for run, blocks in zip(runs, read_runs(columns, runs), strict=True):
        for result, block in zip(results, blocks, strict=True):
            if isinstance(result, list):
                result.append(block)
            else:
                result[run] = block
    for i, empty in enumerate(map(no_rows, columns)):
        if isinstance(results[i], list):
            results[i] = kind_of(empty).join("An entry", results[i], empty.dtype)
    return results


def same_rows(a: Column, b: Column) -> bool:
    """Compare columns chunk by chunk."""
    return (
        a.shape == b.shape
        and is_sparse(a) == is_sparse(b)
        and all(
            same_value(items_of(x), items_of(y))
            and all(map(np.array_equal, buffers_of(x)[1:], buffers_of(y)[1:]))
            for x, y in chunks(a, b)
        )
    )
