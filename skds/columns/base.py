"""The interface of entries that are not plain arrays, and the gather that reads any entry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from skds import budgets
from skds.arguments import library_of
from skds.columns.buffers import aligned_empty
from skds.columns.pages import announce
from skds.values import Array, DType

Rows: TypeAlias = Array | slice
Column: TypeAlias = "Array | VirtualColumn"
# Rows in memory: an array, a Ragged or SparseRows. Only the column's kind tells which.
Block: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]  # whole numbers, and None for a ragged axis
_Index: TypeAlias = ArrayLike | slice | EllipsisType | None

_LINE_BYTES = 64
_NOMINAL_ITEMS = 8  # in a ragged row
_NOMINAL_OBJECT_BYTES = 64


class VirtualColumn(ABC):
    """Rows that are not laid out as one array."""

    # Whether every row takes about the same memory.
    _is_even = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, rows: Rows) -> Block:
        """The values of valid, non-negative `rows`."""

    @property
    @abstractmethod
    def _row_bytes(self) -> int:
        """About how much memory the reading of one row takes, on average."""

    def _bytes_of(self, rows: Rows) -> int:
        """About how much memory the reading of these very rows takes."""
        return count_of(rows, len(self)) * self._row_bytes

    def _definition(self) -> dict[str, object]:
        """Collect the attributes that decide its rows. Cached properties follow from those."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _buffers(self) -> list[Array]:
        """The arrays that hold the rows, if this is no view of other columns."""
        return []

    def _user_form(self) -> Block:
        """This block in the form that users know."""
        return self

    def _pieces(self, size: int) -> Iterator[Block]:
        return (self._read(rows)._user_form() for rows in run_slices(len(self), size))

    @property
    @abstractmethod
    def dtype(self) -> DType:
        """The type of the values."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The row count, then the shape of a row, with ``None`` for a ragged axis."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __getitem__(self, index: "_Index | VirtualColumn | tuple[_Index, ...]") -> Block:
        if isinstance(index, tuple):
            first, *rest = index
            if first is Ellipsis:
                return self[:][index]
            picked = self[first]
            return picked[(*[slice(None)] * (picked.ndim - self.ndim + 1), *rest)]
        if isinstance(index, int | np.integer):
            return self._row(range(len(self))[index])
        is_nested = library_of(index) == "awkward" and getattr(index, "ndim", 1) > 1
        if is_nested or (isinstance(index, VirtualColumn) and None in index.shape):
            return self[:][index]
        return user_form(self._read(row_numbers(index, len(self))))

    def _row(self, row: int) -> Block:
        return self._read(slice(row, row + 1))[0]

    def __iter__(self) -> Iterator[Block]:
        for rows in run_slices(len(self), max(1, (1 << 20) // row_bytes(self))):
            block = self._read(rows)
            yield from (block[i] for i in range(len(block)))


def user_form(block: Block) -> Block:
    return block._user_form() if isinstance(block, VirtualColumn) else block


def pieces_of(block: Block, count: int) -> Iterable[Block]:
    """A block cut into `count` equal ones, in the form that users know."""
    size = len(block) // count
    if type(block) is np.ndarray:
        return block.reshape(count, size, *block.shape[1:])
    if isinstance(block, VirtualColumn) and size:
        return block._pieces(size)
    return (user_form(read(block, slice(i * size, (i + 1) * size))) for i in range(count))


def is_scipy(value: object) -> bool:
    return library_of(value) == "scipy" and hasattr(value, "tocsr")


def buffers_of(value: Block) -> list[Array]:
    if is_scipy(value) and value.format == "csr":
        return [value.data, value.indices, value.indptr]
    if isinstance(value, VirtualColumn):
        return value._buffers()
    return [value] if isinstance(value, np.ndarray) else []


def row_numbers(rows: object, count: int, copy: bool = True) -> Array:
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
    numbers = rows.astype(np.intp, copy=copy)
    return numbers % count if low < 0 else numbers


def numbers_of(rows: Rows, count: int) -> Array:
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows


def in_order(numbers: Array) -> tuple[Array, Array | None]:
    """Row numbers sorted, and where each of them stood, unless they were sorted."""
    if not (numbers[1:] < numbers[:-1]).any():
        return numbers, None
    bits = len(numbers).bit_length()
    if int(numbers.max()).bit_length() + bits > 63:
        order = np.argsort(numbers)
        return numbers[order], order
    # With its place in its low bits, each number sorts several times as fast as in an argsort.
    packed = numbers.astype(np.int64) << bits
    packed |= np.arange(len(numbers))
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return packed, order


def places_of(order: Array) -> Array:
    """The permutation that undoes this one."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def count_of(rows: Rows, count: int) -> int:
    return len(range(count)[rows] if isinstance(rows, slice) else rows)


def read(column: Column, rows: Rows = slice(None)) -> Block:
    """Gather valid, non-negative `rows`. A slice may give a view; row numbers give a copy."""
    if not isinstance(column, np.ndarray):
        return column._read(rows)
    if isinstance(column, np.ma.MaskedArray):
        return column[rows]
    array = np.asarray(column)
    if isinstance(rows, slice):
        return array[rows]
    announce(array, rows)
    flags = array.flags
    if array.dtype.hasobject or not (flags.c_contiguous and flags.aligned):
        return array[rows]  # take would first copy the whole array
    if len(rows) * array.strides[0] < budgets.SMALL_BYTES:
        return array.take(rows, 0)
    if array.nbytes in budgets.SWEPT_BYTES and array.nbytes < _LINE_BYTES * min(
        len(rows), len(array)
    ):
        # Nearly every cache line is wanted, and fetching them in order takes a third of the time.
        array.reshape(-1).view(np.uint8).max()
    out = aligned_empty((len(rows), *array.shape[1:]), array.dtype)
    # The default mode gathers into a temporary and copies that.
    return array.take(rows, axis=0, out=out, mode="wrap")


def no_rows(column: Column) -> Block:
    """An empty block, which shows the kind, dtype and row shape that reading gives."""
    return read(column, slice(0, 0))


def is_ragged(column: Column) -> bool:
    return None in column.shape


def is_even(column: Column) -> bool:
    return not isinstance(column, VirtualColumn) or column._is_even


def row_bytes(column: Column) -> int:
    if isinstance(column, VirtualColumn):
        return max(1, column._row_bytes)
    item = _NOMINAL_OBJECT_BYTES if column.dtype.hasobject else column.itemsize
    return max(1, math.prod(column.shape[1:]) * item)


def bytes_of(column: Column, rows: Rows) -> int:
    if isinstance(column, VirtualColumn):
        return column._bytes_of(rows)
    return count_of(rows, len(column)) * row_bytes(column)


def nominal_row_bytes(column: Column) -> int:
    """A row's size by its shape and dtype alone, so the same for every kind of set."""
    sizes = (_NOMINAL_ITEMS if size is None else size for size in column.shape[1:])
    return max(1, math.prod(sizes) * column.dtype.itemsize)


def run_slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def cached_runs(array: Array) -> Iterator[slice]:
    """Runs of rows that stay in the processor's cache between two passes over them."""
    return run_slices(len(array), max(1, budgets.CPU_CACHE_BYTES // row_bytes(array)))


def overlapping_runs(rows: Array, length: int) -> Array:
    """View the `length` rows from each row of a contiguous array on as one item."""
    width, content = rows[:1].nbytes, rows.reshape(-1).view(np.uint8)
    return np.ndarray(len(rows) - length + 1, f"V{length * width}", content, strides=(width,))


def offsets_of(lengths: ArrayLike) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Array, lengths: Array) -> Array:
    """All of ``arange(start, start + length)``, joined."""
    offsets = offsets_of(lengths)
    places = np.repeat(starts - offsets[:-1], lengths)
    places += np.arange(len(places))
    return places
