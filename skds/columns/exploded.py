"""Views with one row for each item of a ragged column. They hold its offsets, and no more."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from skds.columns.base import Block, Column, Rows, numbers_of, read, row_bytes, spans
from skds.columns.lazy import Selected
from skds.columns.planning import ReadMemo, ReadPlan, is_held_as_view
from skds.columns.ragged import as_ragged
from skds.columns.view import ChunkRuns, LazyColumn
from skds.values import Array

_INDEX_BYTES = 16  # Reading an item takes a few 8-byte positions.


class _Owners(NamedTuple):
    """Some items as pieces, each of which is a run of neighbours within one source row."""

    rows: Array  # in rising order, each once
    lengths: Array  # of those rows
    which: Array  # for each piece, the position of its row among them
    places: Array  # for each piece, its first item's place in that row
    counts: Array  # of each piece's items

    @property
    def of_items(self) -> Array:
        return np.repeat(self.which, self.counts)


def _owners(offsets: Array, rows: Rows) -> _Owners:
    starts, stops = _runs(rows, int(offsets[-1]))
    heads, tails = (offsets.searchsorted(items, "right") - 1 for items in (starts, stops - 1))
    each = spans(heads, pieces := tails - heads + 1)
    firsts = np.maximum(offsets[each], np.repeat(starts, pieces))
    counts = np.minimum(offsets[each + 1], np.repeat(stops, pieces)) - firsts
    distinct, which = np.unique(each, return_inverse=True)
    lengths = offsets[distinct + 1] - offsets[distinct]
    return _Owners(distinct, lengths, which, firsts - offsets[each], counts)


def _runs(rows: Rows, count: int) -> tuple[Array, Array]:
    """Find where each run of consecutive rows starts and stops."""
    numbers = numbers_of(rows, count)
    is_edge = np.ones(len(numbers) + 1, bool)
    is_edge[1:-1] = np.diff(numbers) != 1
    return numbers[is_edge[:-1]], numbers[is_edge[1:]] + 1


class Exploded(LazyColumn):
    """The rows from ``offsets[i]`` to ``offsets[i + 1]`` come from row ``i`` of the sources."""

    def __init__(self, offsets: Array, *sources: Column) -> None:
        self.offsets = offsets
        super().__init__(int(offsets[-1]), sources)

    def _owners(self, rows: Rows, memo: ReadMemo) -> _Owners:
        return memo.once(("owners", id(self.offsets)), rows, _owners, self.offsets, rows)

    def _chunk_runs(self, of_source: ChunkRuns) -> ChunkRuns:
        return of_source._replace(borders=self.offsets[of_source.borders])

    def _typical_inputs(self) -> Sequence[tuple[Column, float]]:
        return [(source, min(1, len(source) / max(1, len(self)))) for source in self._sources]

    @cached_property
    def _row_bytes(self) -> int:
        shares = (int(row_bytes(source) * share) for source, share in self._typical_inputs())
        return max([row_bytes(self._empty), *shares]) + _INDEX_BYTES


class Items(Exploded):
    """The items of a column, end to end."""

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners = self._owners(rows, memo)
        return ReadPlan([(self._sources[0], owners.rows)], partial(_items, owners))


class PerItem(Exploded):
    """Each row of a column, once for each of its items."""

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners = self._owners(rows, memo)
        return ReadPlan([(self._sources[0], owners.rows)], partial(_repeated, owners))

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners = self._owners(rows, memo)
        return ReadPlan([(self._sources[0], owners.rows)], partial(Selected, index=owners.of_items))

    @cached_property
    def _row_bytes(self) -> int:
        return row_bytes(self._sources[0]) + _INDEX_BYTES

    @cached_property
    def _is_held_as_view(self) -> bool:
        source = self._sources[0]
        return row_bytes(source) > _INDEX_BYTES or is_held_as_view(source)


class Places(Exploded):
    """The place of each item in its row."""

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners = self._owners(rows, memo)
        return ReadPlan([], partial(spans, owners.places, owners.counts))


def _items(owners: _Owners, block: Block) -> Block:
    rows = as_ragged(read(block))
    if not np.array_equal(rows.lengths, owners.lengths):
        raise ValueError(
            "An exploded column has other lengths than when explode() counted them. Make the "
            "function that defines it give the same items each time, or load() the set first."
        )
    starts, counts = rows.offsets[owners.which] + owners.places, owners.counts
    if len(starts) and np.array_equal(starts[1:], (starts + counts)[:-1]):
        return rows.values[starts[0] : starts[-1] + counts[-1]].copy()
    return read(rows.values, spans(starts, counts))


def _repeated(owners: _Owners, block: Block) -> Block:
    return read(block, owners.of_items)
