"""Views whose rows are crops of another column's rows, or those rows repeated."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from skds import budgets
from skds.columns.base import Block, Column, Rows, numbers_of, read, row_bytes
from skds.columns.buffers import aligned_empty
from skds.columns.lazy import Joined, Selected
from skds.columns.planning import ReadMemo, ReadPlan, chunked_bytes
from skds.columns.stored import Stored
from skds.columns.view import LazyColumn
from skds.columns.watched import Watched
from skds.columns.windows import Windows
from skds.values import Array

# Crops that cover each value more often than this are drawn from all rows, not from held chunks.
_MOST_COVERINGS = 16


class Repeated(LazyColumn):
    """Each row of a column, so many times."""

    def __init__(self, source: Column, repeats: int) -> None:
        self._repeats = repeats
        super().__init__(len(source) * repeats, [source])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([(self._sources[0], numbers_of(rows, len(self)) // self._repeats)], read)

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners, which = _owners(self, rows, memo)
        return ReadPlan([(self._sources[0], owners)], partial(Selected, index=which))

    _is_held_as_view = True


class Crops(LazyColumn):
    """The crops of each row on a grid. Where the source allows, no more than they is read."""

    def __init__(
        self, source: Column, size: Sequence[int], stride: Sequence[int], covers: bool
    ) -> None:
        """If it `covers` the rows, a last crop lies flush with each edge that the grid misses."""
        self._stride, room = np.array(stride), np.subtract(source.shape[1 : 1 + len(size)], size)
        self._grid = tuple(((room + covers * (self._stride - 1)) // self._stride + 1).tolist())
        self._repeats = math.prod(self._grid)
        coverings = self._repeats * math.prod(size) / math.prod(source.shape[1 : 1 + len(size)])
        held = budgets.CROPPED_CHUNK_BYTES if coverings <= _MOST_COVERINGS else 0
        self._is_direct = _can_crop(source, held)
        self._empty = np.empty((0, *size, *source.shape[1 + len(size) :]), source.dtype)
        super().__init__(len(source) * self._repeats, [source])

    @cached_property
    def _row_bytes(self) -> int:
        return row_bytes(self._empty if self._is_direct else self._sources[0])

    @cached_property
    def _chunked_bytes(self) -> int:
        return 0 if self._is_direct else chunked_bytes(self._sources[0])

    @property
    def corners(self) -> Callable[[Array], Array]:
        """A function from the numbers of crops to where each starts in its row."""
        room = np.subtract(self._sources[0].shape[1:], self._empty.shape[1:])[: len(self._grid)]
        return partial(_corners, self._grid, self._stride, room)

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        numbers = numbers_of(rows, len(self))
        crop = partial(_cropped, self._empty, self.corners(numbers))
        if self._is_direct:
            return ReadPlan([], partial(crop, numbers // self._repeats, self._sources[0]))
        owners, which = _owners(self, rows, memo)
        return ReadPlan([(self._sources[0], owners)], partial(crop, which))

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        numbers = numbers_of(rows, len(self))
        if self._is_direct:
            return ReadPlan([], partial(Selected, self, numbers))
        owners, which = _owners(self, rows, memo)
        index = which * self._repeats + numbers % self._repeats
        return ReadPlan([(self._sources[0], owners)], lambda b: Selected(self._of(b), index))

    def _of(self, source: Column) -> "Crops":
        """Make the same crops of another column."""
        size = self._empty.shape[1 : 1 + len(self._grid)]
        room = np.subtract(source.shape[1 : 1 + len(size)], size)
        return Crops(
            source, size, self._stride.tolist(), (room // self._stride + 1 < self._grid).any()
        )

    def _typical_inputs(self) -> Sequence[tuple[Column, int]]:
        return [] if self._is_direct else [(self._sources[0], 1)]

    _is_held_as_view = True


def _owners(view: LazyColumn, rows: Rows, memo: ReadMemo) -> tuple[Array, Array]:
    """List the source rows that some rows come from, and find each one's among those.

    All columns of a table get the same list, so that they share a source's block.
    """

    def find() -> tuple[Array, Array]:
        return np.unique(numbers_of(rows, len(view)) // view._repeats, return_inverse=True)

    return memo.once(("repeated", len(view), view._repeats), rows, find)


def _corners(grid: tuple[int, ...], stride: Array, room: Array, numbers: Array) -> Array:
    places = np.unravel_index(numbers % math.prod(grid), grid)
    return np.minimum(np.column_stack(places) * stride, room)


def _can_crop(column: Column, held_bytes: int) -> bool:
    """Tell whether to read crops alone. Chunks of up to `held_bytes` are rather decoded once."""
    if isinstance(column, Selected | Joined | Watched | Windows):
        parts = column._sources
        return all(part.dtype == column.dtype and _can_crop(part, held_bytes) for part in parts)
    if isinstance(column, Stored):
        borders = column.source.borders
        rows = math.inf if borders is None else int(np.diff(borders[:2]).sum())
        return column.source.can_crop and rows * row_bytes(column) > held_bytes
    return isinstance(column, np.ndarray)


def _cropped(like: Array, corners: Array, rows: Array, column: Column) -> Array:
    out = aligned_empty((len(rows), *like.shape[1:]), like.dtype)
    _fill(out, np.arange(len(rows)), corners, rows, column)
    return out


def _as_array(windows: Windows) -> Array | None:
    """View windows of neighbouring rows in memory as one array, whose crops take one copy each."""
    (source,), offsets = windows._sources, windows._offsets
    if not isinstance(source, np.ndarray) or (offsets != np.arange(len(offsets))).any():
        return None
    shape, strides = windows.shape, (source.strides[0], *source.strides)
    return np.lib.stride_tricks.as_strided(source, shape, strides, writeable=False)


def _fill(out: Array, places: Array, corners: Array, rows: Array, column: Column) -> None:
    if isinstance(column, Selected):
        _fill(out, places, corners, column.in_source(rows), column.source)
    elif isinstance(column, Windows) and not column._offsets.ndim:
        _fill(out, places, corners, rows + column._offsets, column._sources[0])
    elif isinstance(column, Windows) and (view := _as_array(column)) is not None:
        _fill(out, places, corners, rows, view)
    elif isinstance(column, Windows):
        for step in range(out.shape[1]):
            later = rows + column._offsets[corners[:, 0] + step]
            _fill(out[:, step], places, corners[:, 1:], later, column._sources[0])
    elif isinstance(column, Watched):
        column.check()
        _fill(out, places, corners, rows, column._sources[0])
        column.check()
    elif isinstance(column, Joined):
        offsets = column._offsets
        owners = np.searchsorted(offsets, rows, side="right") - 1
        for i in np.unique(owners).tolist():
            own = owners == i
            _fill(out, places[own], corners[own], rows[own] - offsets[i], column._sources[i])
    else:
        crop: Block = (
            column.source.crop if isinstance(column, Stored) else np.asarray(column).__getitem__
        )
        ends = (corners + out.shape[1 : 1 + corners.shape[1]]).tolist()
        for place, row, first, end in zip(
            places.tolist(), rows.tolist(), corners.tolist(), ends, strict=True
        ):
            out[place : place + 1] = crop((slice(row, row + 1), *map(slice, first, end)))
