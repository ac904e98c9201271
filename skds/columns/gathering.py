"""Putting the rows of several chunks into one block, each in its place."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from skds import budgets
from skds.columns.base import Block, Rows, places_of, read, row_bytes, run_slices
from skds.columns.buffers import aligned_empty
from skds.columns.deferred import Writable, end_to_end, taken, write
from skds.columns.kinds import kind_of
from skds.values import Array, converted

_WIDE_ROW_BYTES = 1024  # For a few hundred whole rows, numpy would keep Python's lock.

# A block, and the rows that are wanted of it.
Piece: TypeAlias = tuple[Block, Rows]


def gathered(pieces: Sequence[Piece], empty: Block, order: Array | None = None) -> Block:
    """Join the rows of pieces. With an `order`, the i-th of them goes to the place ``order[i]``."""
    if not (type(empty) is np.ndarray and all(type(block) is np.ndarray for block, _ in pieces)):
        blocks = [empty, *(read(*piece) for piece in pieces)]
        joined = kind_of(empty).join("A stored chunk", blocks, empty.dtype)
        return joined if order is None else read(joined, places_of(order))
    parts = [taken(converted("A stored chunk", block, empty.dtype), rows) for block, rows in pieces]
    return written(end_to_end(*parts), empty, order)


def written(block: Writable, empty: Array, order: Array | None = None) -> Array:
    """Write rows to fresh memory. With an `order`, the i-th goes to the place ``order[i]``."""
    out = aligned_empty((len(block), *empty.shape[1:]), empty.dtype)
    if order is None or not out.size:
        write(block, 0, out)
        return out
    size = max(1, min(len(out), budgets.TILE_BYTES // row_bytes(out)))
    buffer = aligned_empty((size, *out.shape[1:]), out.dtype)  # which stays in the cache
    for run in run_slices(len(out), size):
        write(block, run.start, rows := buffer[: run.stop - run.start])
        _whole_rows(out)[order[run]] = _whole_rows(rows)
    return out


def _whole_rows(array: Array) -> Array:
    """View each narrow row as one item, which numpy moves far more quickly than value by value."""
    if array.ndim == 1 or array.dtype.hasobject or row_bytes(array) > _WIDE_ROW_BYTES:
        return array
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]
