"""Noting the range of a raw column while a recipe is fitted, to try its Keras model on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from skds.columns.base import Block, is_ragged, read
from skds.columns.chunking import stored_order
from skds.columns.convert import is_sparse
from skds.columns.kinds import items_of
from skds.keys import Key
from skds.meaning import Meaning
from skds.skdict import Value
from skds.steps.base import Formula, Step, Training
from skds.steps.tensors import TensorColumns
from skds.values import Array, is_missing

_FIRST_ROWS = 1000
_FIRST_VALUES = 1 << 20
_ROWS_ABREAST = 64


class Extent(NamedTuple):
    """What the training values of a column were like."""

    low: Array  # of each place along the last axis. Text has none.
    high: Array
    is_whole: bool
    ends_in_gap: bool  # whether some ragged row does

    @classmethod
    def of(cls, block: Block) -> "Extent":
        items = items_of(block)
        ends_in_gap = is_ragged(block) and _ends_in_gap(block)
        if items.dtype.kind not in "biuf" or items.dtype.char == "g" or not items.size:
            return cls(np.zeros(0), np.zeros(0), True, ends_in_gap)
        values = items.reshape(-1, items.shape[-1] if items.ndim > 1 else 1)
        low, high = _reduced(np.fmin, values), _reduced(np.fmax, values)
        if np.isinf(low).any() or np.isinf(high).any():
            values = np.where(np.isinf(values), np.nan, values)
            low, high = _reduced(np.fmin, values), _reduced(np.fmax, values)
        is_whole = are_whole(values[:16]) and are_whole(values)
        return cls(low, high, is_whole, ends_in_gap)

    def joined(self, other: "Extent") -> "Extent":
        ends = [own for own in (self, other) if own.low.size] or [self]
        return Extent(
            np.fmin(ends[0].low, ends[-1].low),
            np.fmax(ends[0].high, ends[-1].high),
            self.is_whole and other.is_whole,
            self.ends_in_gap or other.ends_in_gap,
        )


def _reduced(func: np.ufunc, values: Array) -> Array:
    """Reduce the rows of a matrix, first many side by side, since numpy is slow on short rows."""
    width, odd = values.shape[1], len(values) % _ROWS_ABREAST
    if len(values) < _ROWS_ABREAST or width == 1:
        return func.reduce(values)
    abreast = func.reduce(values[odd:].reshape(-1, _ROWS_ABREAST * width)).reshape(-1, width)
    return func.reduce(np.concatenate([values[:odd], abreast]))


def are_whole(values: Array) -> bool:
    """Tell whether none of these numbers has a fraction. A gap has none."""
    return values.dtype.kind in "biu" or not (np.floor(values) < values).any()


def last_gaps(rows: Block) -> Array:
    """Find the places among the items of ragged rows that end a row and hold only gaps."""
    places = rows.offsets[1:][rows.lengths > 0] - 1
    missing = is_missing(rows.values[places])
    return places[missing.all(axis=tuple(range(1, missing.ndim)))]


def _ends_in_gap(rows: Block) -> bool:
    return bool(len(last_gaps(rows)))


class _Extents:
    def __init__(self, block: Block) -> None:
        self.extent = Extent.of(block)

    def merge(self, other: Self) -> None:
        self.extent = self.extent.joined(other.extent)


@dataclass(frozen=True, eq=False)
class Survey(Step):
    """It is fitted with the steps, to share their first pass, but is none of a recipe's."""

    is_read: bool  # whether fitting reads the column anyway. Otherwise its first rows must do.
    extent: Extent | None = None
    learns = False

    @property
    def outputs(self) -> tuple[Key, ...]:
        return ()

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return self.inputs if self.is_read else ()

    def informed(self, training: Training) -> Self:
        column = max(training.columns, key=len)
        has_extent = is_ragged(column) or column.dtype.kind in "biuf"
        if not has_extent or is_sparse(column) or not len(column):
            return replace(self, is_read=False)
        if self.is_read:
            return self
        size = math.prod(filter(None, column.shape[1:]))
        first = slice(0, min(len(column), _FIRST_ROWS, 1 + _FIRST_VALUES // size))
        order = stored_order(column)
        return replace(
            self, extent=Extent.of(read(column, first if order is None else order[first]))
        )

    def accumulate(self, *blocks: Block) -> _Extents:
        return _Extents(blocks[0])

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        return replace(self, extent=accumulator.extent) if self.is_read else self

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        return {}

    def _formulas(self) -> list[Formula]:
        return []

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        return {}


def surveys_for(steps: Sequence[Step], raw: Sequence[Key]) -> list[Survey]:
    """Return a survey of each of the `raw` columns of these steps."""
    wanted = set[Key]()
    for step in reversed(steps):
        wanted |= {*step.fitted_on, *(() if wanted.isdisjoint(step.outputs) else step.inputs)}
    return [Survey(name, name in wanted) for name in raw]
