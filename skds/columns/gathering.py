"""Putting the rows of several chunks into one block, each in its place."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from skds.columns.base import Block, Rows, cached_runs, count_of, places_of, read, row_bytes
from skds.columns.buffers import aligned_empty
from skds.columns.kinds import kind_of
from skds.values import Array, converted

_WIDE_ROW_BYTES = 1024  # For a few hundred whole rows, numpy would keep Python's lock.

# A block, and the rows that are wanted of it.
Piece: TypeAlias = tuple[Block, Rows]


def _ends_of(pieces: Sequence[Piece]) -> list[int]:
    return list(accumulate((count_of(rows, len(block)) for block, rows in pieces), initial=0))


class Deferred(ABC):
    """A block whose rows are worked out only as they are written to where they are wanted."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def write(self, start: int, out: Array) -> None:
        """Fill `out` with the rows from `start` on."""


def write(block: Array | Deferred, start: int, out: Array) -> None:
    if isinstance(block, np.ndarray):
        _copy(block, slice(start, start + len(out)), out)
    else:
        block.write(start, out)


class Ungathered(Deferred):
    """The rows of pieces of arrays, end to end."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._ends = _ends_of(pieces)
        self._pieces = [(b[r], None) if isinstance(r, slice) else (b, r) for b, r in pieces]

    def __len__(self) -> int:
        return self._ends[-1]

    def write(self, start: int, out: Array) -> None:
        number, stop = bisect_right(self._ends, start) - 1, start + len(out)
        while (first := self._ends[number]) < stop:
            (block, rows), number = self._pieces[number], number + 1
            run = slice(max(0, start - first), stop - first)
            target = out[max(0, first - start) : self._ends[number] - start]
            _copy(block, run if rows is None else rows[run], target)


def gathered(pieces: Sequence[Piece], empty: Block, order: Array | None = None) -> Block:
    """Join the rows of pieces. With an `order`, the i-th of them goes to the place ``order[i]``."""
    if not (type(empty) is np.ndarray and all(type(block) is np.ndarray for block, _ in pieces)):
        taken = [empty, *(read(*piece) for piece in pieces)]
        joined = kind_of(empty).join("A stored chunk", taken, empty.dtype)
        return joined if order is None else read(joined, places_of(order))
    ends = _ends_of(pieces)
    out = aligned_empty((ends[-1], *empty.shape[1:]), empty.dtype)
    for (block, rows), (start, stop) in zip(pieces, pairwise(ends), strict=True):
        block = converted("A stored chunk", block, out.dtype)
        if order is None:
            _copy(block, rows, out[start:stop])
        else:
            _scatter(block, rows, out, order[start:stop])
    return out


def _copy(block: Array, rows: Rows, out: Array) -> None:
    if out.dtype.names and not out.dtype.hasobject:  # numpy would copy field by field.
        block, out = block.view(f"V{out.itemsize}"), out.view(f"V{out.itemsize}")
    if isinstance(rows, slice) or not block.flags.c_contiguous:  # take would first copy it whole.
        out[:] = block[rows]
    else:
        block.take(rows, axis=0, out=out, mode="wrap")


def _scatter(block: Array, rows: Rows, out: Array, places: Array) -> None:
    """Move rows through a buffer that stays in the processor's cache."""
    if out.ndim == 1 or not out.size or not len(places) or out.dtype.hasobject:
        out[places] = block[rows]
        return
    if isinstance(rows, slice):
        _whole_rows(out)[places] = _whole_rows(np.ascontiguousarray(block[rows]))
        return
    runs = list(cached_runs(out[: len(rows)]))
    buffer = np.empty((runs[0].stop, *out.shape[1:]), out.dtype)
    for run in runs:
        _copy(block, rows[run], taken := buffer[: run.stop - run.start])
        _whole_rows(out)[places[run]] = _whole_rows(taken)


def _whole_rows(array: Array) -> Array:
    """View each narrow row as one item, which numpy moves far more quickly than value by value."""
    if row_bytes(array) > _WIDE_ROW_BYTES:
        return array
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]
