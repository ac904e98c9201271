"""The view whose rows are windows of another column's rows."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from skds.columns.base import (
    Block,
    Column,
    Rows,
    cached_runs,
    in_order,
    numbers_of,
    offsets_of,
    overlapping_runs,
    places_of,
    read,
    row_bytes,
    spans,
)
from skds.columns.buffers import aligned_empty
from skds.columns.lazy import Selected
from skds.columns.planning import ReadMemo, ReadPlan, is_held_as_view
from skds.columns.view import LazyColumn
from skds.values import Array

_WIDE_ROW_BYTES = 32


class Windows(LazyColumn):
    """Row ``i`` holds the source's rows ``i + offsets``."""

    _span = 0

    def __init__(self, source: Column, offsets: Array, span: int = 0) -> None:
        """Columns of one table that are given the same `span` of rows share their reads."""
        self._offsets, self._span = offsets, span
        super().__init__(max(0, len(source) - max(span - 1, int(offsets.max()))), [source])

    @cached_property
    def _is_run(self) -> bool:
        """Whether a window is several neighbouring rows, so narrow that one copy beats an index."""
        is_narrow = row_bytes(self._sources[0]) < _WIDE_ROW_BYTES
        return is_narrow and self._offsets.size > 1 and bool((np.diff(self._offsets) == 1).all())

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        (source,), starts, offsets = self._sources, numbers_of(rows, len(self)), self._offsets
        if self._is_run and len(starts) and _is_plain(source):
            first, length = int(starts.min()), len(offsets)
            covered = slice(first + offsets[0], starts.max() + offsets[0] + length)
            return ReadPlan([(source, covered)], partial(_runs_at, starts - first, length))
        name = "windows", len(self), offsets.tobytes()
        places = memo.once(name, rows, lambda: np.add.outer(starts, offsets).ravel())
        shape = (len(starts), *offsets.shape)
        return ReadPlan([(source, places)], lambda flat: flat.reshape(shape + flat.shape[1:]))

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        (source,), offsets = self._sources, self._offsets
        span, starts = len(source) - len(self) + 1, numbers_of(rows, len(self))
        needed, places = memo.once(("span", span), rows, _covered, starts, span)
        return ReadPlan([(source, needed)], lambda held: Selected(Windows(held, offsets), places))

    def _typical_inputs(self) -> Sequence[tuple[Column, int]]:
        return [(self._sources[0], self._offsets.size)]

    @cached_property
    def _is_held_as_view(self) -> bool:
        is_long = max(self._offsets.size, self._span) > 1
        return is_long or is_held_as_view(self._sources[0])

    @cached_property
    def _row_bytes(self) -> int:
        is_held = self._chunked_bytes or _is_plain(self._sources[0])
        index = 0 if self._is_run and is_held else 8
        return self._offsets.size * (row_bytes(self._sources[0]) + index)


def _is_plain(column: Column) -> bool:
    """Tell whether the rows of a column are bytes that lie end to end."""
    if not isinstance(column, np.ndarray) or isinstance(column, np.ma.MaskedArray):
        return False
    return column.flags.c_contiguous and bool(column.nbytes) and not column.dtype.hasobject


def _runs_at(starts: Array, length: int, rows: Block) -> Array:
    """Gather runs of rows, each as one item of an array whose items overlap."""
    runs = overlapping_runs(rows, length)
    windows = aligned_empty((len(starts),), runs.dtype)
    for run in cached_runs(windows):  # np.take would first copy all of the runs.
        windows[run] = read(runs, starts[run])
    return windows.view(rows.dtype).reshape(len(starts), length, *rows.shape[1:])


def _covered(starts: Array, span: int) -> tuple[Array, Array]:
    """List the rows that windows lie in, and find where each window starts among those."""
    firsts, order = in_order(starts)
    lengths = np.minimum(np.diff(firsts, append=firsts[-1] + span), span)
    places = offsets_of(lengths)[:-1]
    return spans(firsts, lengths), places if order is None else places[places_of(order)]
