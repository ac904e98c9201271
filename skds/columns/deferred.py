"""Blocks whose rows are worked out only as they are written to where they are wanted."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from skds import budgets
from skds.columns.base import Column, Rows, read, row_bytes, run_slices
from skds.columns.buffers import aligned_empty
from skds.columns.pages import announce
from skds.values import Array, always_holds, converted


class Deferred(ABC):
    """A reader gets one in place of an array only if its `Use` is to copy the rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def write(self, start: int, out: Array) -> None:
        """Fill `out` with the rows from `start` on. Its type must hold their values."""


Writable: TypeAlias = Array | Deferred


def write(block: Writable, start: int, out: Array) -> None:
    """Fill `out` with a block's rows from `start` on."""
    if not isinstance(block, np.ndarray):
        block.write(start, out)
        return
    rows = block[start : start + len(out)]
    if rows.dtype != out.dtype and not always_holds(out.dtype, rows.dtype):
        rows = converted("A block of rows", rows, out.dtype)
    _plain(out)[:] = _plain(rows).reshape(out.shape)


def _plain(array: Array) -> Array:
    """View records as bytes, since numpy would copy them field by field."""
    is_records = array.dtype.names and not array.dtype.hasobject
    return array.view(f"V{array.itemsize}") if is_records else array


def taken(column: Column, rows: Rows) -> Writable:
    """As `read`, but rows that would be gathered from an array are deferred."""
    if isinstance(column, np.ndarray) and not isinstance(rows, slice):
        return _Taken(np.asarray(column), rows)
    return read(column, rows)


class _Taken(Deferred):
    def __init__(self, array: Array, rows: Array) -> None:
        announce(array, rows)
        self._array, self._rows = _plain(array), rows

    def __len__(self) -> int:
        return len(self._rows)

    def write(self, start: int, out: Array) -> None:
        array, rows, out = self._array, self._rows[start : start + len(out)], _plain(out)
        # Otherwise take would first copy the whole array.
        if (flags := array.flags).c_contiguous and flags.aligned and array.dtype == out.dtype:
            array.take(rows, 0, out, "wrap")
        else:
            out[:] = array[rows]


def end_to_end(*parts: Writable) -> Writable:
    return parts[0] if len(parts) == 1 else _EndToEnd(parts)


class _EndToEnd(Deferred):
    def __init__(self, parts: Sequence[Writable]) -> None:
        self._parts, self._ends = parts, list(accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._ends[-1]

    def write(self, start: int, out: Array) -> None:
        ends, stop = self._ends, start + len(out)
        number = bisect_right(ends, start) - 1
        while (first := ends[number] - start) < stop - start:
            target = out[max(0, first) : ends[number + 1] - start]
            write(self._parts[number], max(0, -first), target)
            number += 1


class SideBySide(Deferred):
    """Flat columns that are still to be put side by side.

    Transposing a tile in the processor's cache is quicker than writing each column in turn. Any
    `changes` work in place on each tile, which has a row for each column.
    """

    def __init__(
        self, columns: Sequence[Writable], changes: Sequence[Callable[[Array], None]] = ()
    ) -> None:
        self._columns, self._changes = columns, changes

    def __len__(self) -> int:
        return len(self._columns[0])

    def write(self, start: int, out: Array) -> None:
        size = max(1, min(len(out), budgets.TILE_BYTES // row_bytes(out)))
        # Rows whose distance is a power of two would push each other out of the cache.
        buffer = aligned_empty((len(self._columns), size + (16 - size) % 32), out.dtype)
        for run in run_slices(len(out), size):
            tile = buffer[:, : run.stop - run.start]
            for row, column in zip(tile, self._columns, strict=True):
                write(column, start + run.start, row)
            for change in self._changes:
                change(tile)
            out[run] = tile.T
