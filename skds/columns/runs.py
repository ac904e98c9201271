"""Rows that are runs of items, marked by offsets. Ragged, text and sparse rows are all so."""

from collections.abc import Iterable

import numpy as np

from skds import budgets
from skds.columns.base import Column, Rows, offsets_of, read, run_slices, spans
from skds.values import Array


def located(offsets: Column, rows: Rows) -> tuple[Rows, Array]:
    """Where the items of `rows` lie, and the offsets of those rows among them."""
    if isinstance(rows, slice):
        start, stop, step = rows.indices(len(offsets) - 1)
        if step == 1:
            own = read(offsets, slice(start, max(start, stop) + 1)).astype(np.int64, copy=False)
            return slice(int(own[0]), int(own[-1])), own - own[0] if own[0] else own
        rows = np.arange(start, stop, step)
    starts = read(offsets, rows)
    lengths = read(offsets, rows + 1) - starts
    return spans(starts, lengths), offsets_of(lengths)


def item_count(offsets: Column, rows: Rows) -> int:
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(len(offsets) - 1)
        if rows.step in (None, 1):
            return int(offsets[max(start, stop)] - offsets[start])
        rows = np.arange(start, stop, rows.step)
    return int(read(offsets, rows + 1).sum() - read(offsets, rows).sum())


def joined_offsets(pieces: Iterable[Array]) -> Array:
    return offsets_of(np.concatenate([np.diff(offsets) for offsets in pieces]))


def checked_offsets(offsets: Array, items: int) -> Array:
    if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
        raise TypeError("Offsets must be a flat array of integers, one more than rows.")
    if offsets.dtype != np.int64:
        offsets = offsets.astype(np.int64)
    starts, ends = offsets[:-1], offsets[1:]
    falls = any(
        (ends[r] < starts[r]).any()
        for r in run_slices(len(starts), budgets.OFFSETS_CHECKED_AT_ONCE)
    )
    if falls or offsets[0] < 0 or offsets[-1] > items:
        raise ValueError(f"Offsets must rise and stay within the {items} values.")
    return offsets
