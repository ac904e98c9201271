"""Carrying out the steps before a stack within it, on tiles of all its columns at once.

That saves a call and a pass through memory for each step of each column, and changes no value.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.lazy import Computed
from skds.columns.matrices import side_by_side
from skds.columns.planning import Use
from skds.values import Array, DType, rounded


class Kernel(NamedTuple):
    """What a step does to a flat column of floats."""

    # Changes a float64 tile in place, given each of the `numbers` for each row of the tile.
    change: Callable[..., None]
    numbers: tuple[float, ...]
    rounds: bool = False  # whether its results may have more digits than the column holds


class KernelView(Computed):
    """A step's result, which a stack may instead work out from the step's input."""

    def __init__(
        self, func: Callable[..., Block], source: Column, kernel: Kernel, use: Use
    ) -> None:
        self.kernel = kernel
        super().__init__(func, source, use=use)


# A change, the neighbouring columns that it works on, and their numbers.
_Call: TypeAlias = tuple[Callable[..., None], slice, Array]


def fused_stack(columns: Sequence[Column], dtype: DType) -> "Column | None":
    """Stack flat columns of this type with their kernels. Return None if they have none."""
    if any(column.ndim != 1 or column.dtype != dtype for column in columns):
        return None
    sources, chains = zip(*map(_unwound, columns), strict=True)
    calls = [call for layer in reversed(list(zip_longest(*chains))) for call in _calls(layer)]
    return Computed(partial(_stacked, calls, dtype), *sources, use=Use.SLICES)


def _unwound(column: Column) -> tuple[Column, list[Kernel]]:
    """Find a column's kernels, from the last on. A tile is rounded only after the last."""
    kernels: list[Kernel] = []
    while isinstance(column, KernelView) and not (kernels and column.kernel.rounds):
        kernels.append(column.kernel)
        (column,) = column._sources
    return column, kernels


def _calls(layer: Sequence[Kernel | None]) -> Iterator[_Call]:
    start = 0
    for change, neighbours in groupby(layer, lambda kernel: kernel.change if kernel else None):
        kernels = list(neighbours)
        if change:
            numbers = np.array([kernel.numbers for kernel in kernels if kernel])
            yield change, slice(start, start + len(kernels)), numbers.T[..., None].copy()
        start += len(kernels)


def _stacked(calls: Sequence[_Call], dtype: DType, *columns: Array) -> Array:
    if not calls:
        return side_by_side(columns, dtype)

    def change_all(tile: Array) -> None:
        for change, rows, numbers in calls:
            change(tile[rows], *numbers)

    try:
        with np.errstate(over="raise"):
            return side_by_side(columns, dtype, change_all)
    except FloatingPointError:  # This names the value that is too large.
        wide = side_by_side(columns, np.dtype(np.float64), change_all)
        return rounded("A standardised feature", wide, dtype)
