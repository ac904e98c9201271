"""The interface of entries that are not plain arrays, and the gather that reads any entry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skds.columns.buffers import aligned_empty
from skds.columns.pages import announce

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = "Array | slice"
Column: TypeAlias = "Array | VirtualColumn"

CHUNK_BYTES = 8 << 20
_NOMINAL_ITEMS = 8  # in a ragged row


class VirtualColumn(ABC):
    """Rows that are not laid out as one array."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, rows: Rows) -> Any:
        """The values of valid, non-negative `rows`, as an array or a ``Ragged``."""

    @property
    @abstractmethod
    def _row_bytes(self) -> int:
        """About how much memory the reading of one row takes."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""

    @property
    @abstractmethod
    def shape(self) -> tuple[Any, ...]:
        """The row count, then the shape of a row, with ``None`` for a ragged axis."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            first, *rest = index
            if first is Ellipsis:
                return self[:][index]
            picked = self[first]
            return picked[(*[slice(None)] * (picked.ndim - self.ndim + 1), *rest)]
        if isinstance(index, int | np.integer):
            return self._row(range(len(self))[index])
        return self._read(row_numbers(index, len(self)))

    def _row(self, row: int) -> Any:
        return self._read(slice(row, row + 1))[0]

    def __iter__(self) -> Iterator[Any]:
        for rows in chunk_slices(self):
            block = self._read(rows)
            yield from (block[i] for i in range(len(block)))


def row_numbers(rows: Any, count: int, copy: bool = True) -> Array:
    """Check an index array, mask or slice, and turn it into non-negative row numbers."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    rows = np.asarray(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError(
            "Rows are chosen by a slice, or by a flat array of integers or booleans; "
            f"got {rows.dtype} of shape {rows.shape}."
        )
    if rows.dtype == bool:
        if len(rows) != count:
            raise IndexError(f"The mask has {len(rows)} values for {count} rows.")
        return np.flatnonzero(rows)
    if not rows.size:
        return np.arange(0)
    low, high = int(rows.min()), int(rows.max())
    if low < -count or high >= count:
        raise IndexError(f"Row {high if high >= count else low} is outside the {count} rows.")
    rows = rows.astype(np.intp, copy=copy)
    return rows % count if low < 0 else rows


def read(column: Column, rows: Rows = slice(None)) -> Any:
    """Gather valid, non-negative `rows`. A slice may give a view; row numbers give a copy."""
    if isinstance(column, VirtualColumn):
        return column._read(rows)
    if isinstance(column, np.ma.MaskedArray):
        return column[rows]
    array = np.asarray(column)
    if isinstance(rows, slice):
        return array[rows]
    announce(array, rows)
    if array.dtype.hasobject or not (array.flags.c_contiguous and array.flags.aligned):
        return array[rows]  # take would first copy the whole array
    out = aligned_empty((len(rows), *array.shape[1:]), array.dtype)
    # The default mode gathers into a temporary and copies that.
    return array.take(rows, axis=0, out=out, mode="clip")


def no_rows(column: Column) -> Any:
    """An empty block, which shows the kind, dtype and row shape that reading gives."""
    return read(column, slice(0, 0))


def is_ragged(column: Column) -> bool:
    return None in column.shape


def row_bytes(column: Column) -> int:
    if isinstance(column, VirtualColumn):
        return max(1, column._row_bytes)
    return max(1, math.prod(column.shape[1:]) * column.itemsize)


def nominal_row_bytes(column: Column) -> int:
    """A row's size by its shape and dtype alone, so the same for every kind of set."""
    sizes = (_NOMINAL_ITEMS if size is None else size for size in column.shape[1:])
    return max(1, math.prod(sizes) * column.dtype.itemsize)


def run_slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def chunk_slices(*columns: Column, widen: int = 1) -> Iterator[slice]:
    """Cover aligned columns in bounded chunks; `widen` allows for wider temporaries."""
    size = CHUNK_BYTES // (widen * sum(map(row_bytes, columns)))
    return run_slices(len(columns[0]), max(1, size))


def chunks(*columns: Column, widen: int = 1) -> Iterator[list[Any]]:
    for rows in chunk_slices(*columns, widen=widen):
        yield [read(column, rows) for column in columns]
