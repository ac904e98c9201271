"""A view whose rows are gathered from a column with other rows, such as a side table's."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from skds.columns.base import (
    Block,
    Column,
    Rows,
    numbers_of,
    offsets_of,
    overlapping_runs,
    read,
    row_bytes,
    spans,
)
from skds.columns.kinds import items_of
from skds.columns.lazy import Computed
from skds.columns.planning import ReadMemo, ReadPlan
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.view import LazyColumn
from skds.keys import Key
from skds.values import Array

# Reads views once, into memory or a scratch file, where their rows are quick to reach in any order.
Hold: TypeAlias = Callable[[Mapping[Key, Column]], Mapping[Key, Column]]


class Indexed(LazyColumn):
    """Row ``i`` holds the source's rows ``places[i]``, which may be one, an array or ragged.

    Neither the source nor the places may lie in chunks, since any row may be needed at any time.
    """

    def __init__(self, source: Column, places: Column, most: int = 1) -> None:
        """A row has at `most` so many places."""
        self._places, self._most = places, most
        super().__init__(len(places), [source])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        places = memo.once(("places", id(self._places)), rows, read, self._places, rows)
        flat = memo.once(("items", id(self._places)), rows, _flat, places)
        if isinstance(places, Ragged):
            return ReadPlan([(self._sources[0], flat)], partial(_ragged, places.offsets))
        return ReadPlan([(self._sources[0], flat)], partial(_shaped, places.shape))

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        later = partial(Computed, partial(read, self), empty=self._empty)
        return ReadPlan([], partial(later, numbers_of(rows, len(self))))

    def _typical_inputs(self) -> Sequence[tuple[Column, int]]:
        return [(self._sources[0], self._most)]

    @cached_property
    def _is_held_as_view(self) -> bool:
        return self._row_bytes > 32  # Narrower rows take little more room than their numbers.

    @cached_property
    def _row_bytes(self) -> int:
        return self._most * (row_bytes(self._sources[0]) + 8)


class IndexedRuns(Indexed):
    """Row ``i`` holds the ``lengths[i]`` rows of the source that lie before ``stops[i]``."""

    def __init__(self, source: Column, stops: Array, lengths: Array) -> None:
        self._stops, self._lengths = stops, lengths
        super().__init__(source, Computed(_places, stops, lengths), int(lengths.max(initial=1)))

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        source, stops, lengths = self._sources[0], self._stops[rows], self._lengths[rows]
        is_flat = source.ndim == 1 and source.dtype.kind in "biufmM"
        # Whole moves pay unless most runs are far shorter than the longest.
        is_full = 2 * int(lengths.sum()) > len(lengths) * self._most
        if is_flat and is_full and type(source) is np.ndarray and source.flags.c_contiguous:
            return ReadPlan([], partial(_copied_runs, source, stops, lengths, self._most))
        return super()._plan(rows, memo)


def _places(stops: Array, lengths: Array) -> Ragged:
    counts = lengths.astype(np.intp)
    return ragged_of(spans(stops.astype(np.intp) - counts, counts), offsets_of(counts))


def _copied_runs(values: Array, stops: Array, lengths: Array, most: int) -> Ragged:
    """Copy the `most` values before each stop in one move, and keep those of the run."""
    starts = stops.astype(np.intp) - most
    copies = (
        overlapping_runs(values, most)[np.maximum(starts, 0)].view(values.dtype).reshape(-1, most)
    )
    early = np.flatnonzero(starts < 0)
    copies[early] = values[starts[early, None] + np.arange(most)]
    is_kept = overlapping_runs(np.arange(2 * most) >= most, most)[lengths].view(bool)
    return ragged_of(copies.ravel()[is_kept], offsets_of(lengths))


def _flat(places: Block) -> Block:
    return items_of(places).ravel().astype(np.intp, copy=False)


def _ragged(offsets: Block, items: Block) -> Ragged:
    return ragged_of(items, offsets.copy())


def _shaped(shape: tuple[int, ...], block: Block) -> Block:
    return block if len(shape) == 1 else block.reshape(shape + block.shape[1:])
