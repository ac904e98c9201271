"""Views with one row for each item of a ragged column. They hold its offsets, and no more."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from skds.columns.base import Block, Column, Rows, numbers_of, read, row_bytes
from skds.columns.lazy import Selected
from skds.columns.ragged import as_ragged
from skds.columns.reading import ChunkRuns, LazyColumn, ReadMemo, ReadPlan
from skds.values import Array

_INDEX_BYTES = 16  # Reading an item takes a few 8-byte positions.


class _Owners(NamedTuple):
    """The source rows that some items lie in."""

    rows: Array  # in rising order, each once
    lengths: Array  # of those rows
    which: Array  # for each item, the position of its row among them
    places: Array  # for each item, its place in that row


def _owners(offsets: Array, rows: Rows) -> _Owners:
    """Find the source rows of some items. Neighbouring items are searched for as one run."""
    items = numbers_of(rows, int(offsets[-1]))
    each = offsets.searchsorted(items, "right") - 1
    firsts = np.flatnonzero(np.diff(each, prepend=-1))
    distinct, runs = np.unique(each[firsts], return_inverse=True)
    which = np.repeat(runs, np.diff(firsts, append=len(each)))
    return _Owners(
        distinct, offsets[distinct + 1] - offsets[distinct], which, items - offsets[each]
    )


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
        return ReadPlan([(self._sources[0], owners.rows)], partial(_repeated, owners.which))

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        owners = self._owners(rows, memo)
        return ReadPlan([(self._sources[0], owners.rows)], partial(Selected, index=owners.which))

    @cached_property
    def _row_bytes(self) -> int:
        return row_bytes(self._sources[0]) + _INDEX_BYTES

    @cached_property
    def _is_held_as_view(self) -> bool:
        source = self._sources[0]
        return row_bytes(source) > _INDEX_BYTES or getattr(source, "_is_held_as_view", False)


class Places(Exploded):
    """The place of each item in its row."""

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([], self._owners(rows, memo).places.copy)


def _items(owners: _Owners, block: Block) -> Block:
    rows = as_ragged(read(block))
    if not np.array_equal(rows.lengths, owners.lengths):
        raise ValueError(
            "An exploded column has other lengths than when explode() counted them. Make the "
            "function that defines it give the same items each time, or load() the set first."
        )
    return read(rows.values, rows.offsets[owners.which] + owners.places)


def _repeated(which: Array, block: Block) -> Block:
    return read(block, which)
