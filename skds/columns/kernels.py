"""Carrying out the steps before and after a stack within it, on tiles of all its columns at once.

That saves a call and a pass through memory for each step of each column, and changes no value.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby, zip_longest

import numpy as np

from skds.columns.base import Block, Column, Rows
from skds.columns.deferred import SideBySide, Writable
from skds.columns.gathering import written
from skds.columns.lazy import Computed, Joined, sorted_once
from skds.columns.planning import ReadMemo, ReadPlan, Use
from skds.values import Array


@dataclass(frozen=True, eq=False)
class Kernel:
    """What a step does to a tile, which has a row for each column."""

    change: Callable[..., None]  # takes the tile and the `numbers`, and works in place
    numbers: Array  # with an item for each argument, which is one number or one for each column
    columns: slice = field(default_factory=partial(slice, None))

    def __call__(self, tile: Array) -> None:
        self.change(tile[self.columns], *self.numbers[..., None])


class Stepped(Computed):
    """A step's result for a flat column, which a stack may instead work out from its input."""

    def __init__(
        self, func: Callable[..., Block], source: Column, kernel: Kernel, use: Use
    ) -> None:
        self.kernel = kernel
        super().__init__(func, source, use=use)


class Stacked(Computed):
    """Flat columns of one type side by side, after some kernels."""

    def __init__(self, columns: Sequence[Column], kernels: Sequence[Kernel]) -> None:
        self.kernels = list(kernels)
        empty = np.empty((0, len(columns)), columns[0].dtype)
        func = partial(_stacked, self.kernels, empty, None)
        super().__init__(func, *columns, empty=empty, use=Use.COPIES)

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "Stacked":
        """Stack columns, and take over the steps that made them."""
        sources, chains = zip(*map(_unwound, columns), strict=True)
        layers = reversed(list(zip_longest(*chains)))
        return cls(sources, [kernel for layer in layers for kernel in _merged(layer)])

    def followed_by(self, kernel: Kernel) -> "Stacked":
        return Stacked(self._sources, [*self.kernels, kernel])

    @cached_property
    def _is_of_joined_arrays(self) -> bool:
        is_direct = not (self._chunked_bytes or self._is_held_as_view)
        return is_direct and all(isinstance(column, Joined) for column in self._sources)

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        # Each joined column would sort the rows and put them back, which is now done once for all.
        order = None
        if self._is_of_joined_arrays:
            rows, order = sorted_once(rows, len(self), memo)
        plan = super()._plan(rows, memo)
        if order is not None:
            return plan._replace(combine=partial(_stacked, self.kernels, self._empty, order))
        if memo.use_of(self) == Use.COPIES:
            return plan._replace(combine=partial(_side_by_side, self.kernels))
        return plan


def _unwound(column: Column) -> tuple[Column, list[Kernel]]:
    """Find a column's kernels, from the last on."""
    kernels: list[Kernel] = []
    while isinstance(column, Stepped):
        kernels.append(column.kernel)
        (column,) = column._sources
    return column, kernels


def _merged(layer: Sequence[Kernel | None]) -> Iterator[Kernel]:
    """Make one kernel of each run of columns that have the same step."""
    start = 0
    for _, neighbours in groupby(layer, lambda kernel: kernel and kernel.change):
        run = list(neighbours)
        if kernels := list(filter(None, run)):
            numbers = np.column_stack([kernel.numbers for kernel in kernels])
            yield replace(kernels[0], numbers=numbers, columns=slice(start, start + len(run)))
        start += len(run)


def _side_by_side(kernels: Sequence[Kernel], *columns: Writable) -> SideBySide:
    return SideBySide(columns, kernels)


def _stacked(
    kernels: Sequence[Kernel], empty: Array, order: Array | None, *columns: Writable
) -> Array:
    return written(SideBySide(columns, kernels), empty, order)
