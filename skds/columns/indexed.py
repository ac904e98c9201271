"""A view whose rows are gathered from a column with other rows, such as a side table's."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from skds.columns.base import Block, Column, Rows, numbers_of, read, row_bytes
from skds.columns.kinds import items_of
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.reading import LazyColumn, ReadMemo, ReadPlan
from skds.keys import Key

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


def _flat(places: Block) -> Block:
    return items_of(places).ravel().astype(np.intp, copy=False)


def _ragged(offsets: Block, items: Block) -> Ragged:
    return ragged_of(items, offsets.copy())


def _shaped(shape: tuple[int, ...], block: Block) -> Block:
    return block if len(shape) == 1 else block.reshape(shape + block.shape[1:])
