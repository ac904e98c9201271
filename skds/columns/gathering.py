"""Putting the rows of several chunks into one block, each in its place."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from skds.columns.base import Block, Rows, cached_runs, count_of, offsets_of, places_of, read
from skds.columns.buffers import aligned_empty
from skds.columns.kinds import kind_of
from skds.values import Array, converted

# A block of each column, and the rows that are wanted of all of them.
Piece: TypeAlias = tuple[Sequence[Block], Rows]


def gathered(pieces: Sequence[Piece], empties: Sequence[Block], order: Array | None) -> list[Block]:
    """Join the rows of pieces. With an `order`, the i-th of them goes to the place ``order[i]``."""
    ends = offsets_of([count_of(rows, len(blocks[0])) for blocks, rows in pieces]).tolist()
    results, places = [], None
    for column, empty in enumerate(empties):
        if type(empty) is np.ndarray and all(type(b[column]) is np.ndarray for b, _ in pieces):
            out = aligned_empty((ends[-1], *empty.shape[1:]), empty.dtype)
            for (blocks, rows), (start, stop) in zip(pieces, pairwise(ends), strict=True):
                block = converted("A stored chunk", blocks[column], out.dtype)
                if order is None:
                    _copy(block, rows, out[start:stop])
                else:
                    _scatter(block, rows, out, order[start:stop])
        else:
            taken = [empty, *(read(blocks[column], rows) for blocks, rows in pieces)]
            out = kind_of(empty).join("A stored chunk", taken, empty.dtype)
            if order is not None:
                places = places_of(order) if places is None else places
                out = read(out, places)
        results.append(out)
    return results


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
    """View each row as one item, which numpy moves far more quickly than value by value."""
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]
