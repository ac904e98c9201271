"""The exact shuffle, in which any row may come anywhere."""

import math

import numpy as np

from skds import budgets
from skds.engine.orders.base import InOrder, Order, Ordering, RowsToOrder, warn_of_single_rows
from skds.randomness import Purpose, stream
from skds.values import Array

_FEISTEL_ROUNDS = 6
_QUICKLY_DRAWN = 1 << 16


def permutation(count: int, rng: np.random.Generator) -> Order:
    return (
        rng.permutation(count) if count <= budgets.STORED_PERMUTATION_ROWS else Feistel(count, rng)
    )


class Feistel(InOrder):
    """A random permutation that takes no time to start and the square root of the memory."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        super().__init__(count)
        self._side = math.isqrt(count - 1) + 1
        self._tables = rng.integers(self._side, size=(_FEISTEL_ROUNDS, self._side))

    def __getitem__(self, positions: slice) -> Array:
        rows = self._permuted(super().__getitem__(positions))
        # The square is a little larger than the count: go on from what falls outside.
        while len(outside := np.flatnonzero(rows >= len(self))):
            rows[outside] = self._permuted(rows[outside])
        return rows

    def _permuted(self, numbers: Array) -> Array:
        left, right = np.divmod(numbers, self._side)
        for table in self._tables:
            left += table.take(right)
            left -= self._side * (left >= self._side)
            left, right = right, left
        return left * self._side + right


class ExactShuffle(Ordering):
    """``shuffle=True``."""

    def __init__(self, table: RowsToOrder) -> None:
        super().__init__(table)
        self.is_slow_to_draw = _QUICKLY_DRAWN <= table.rows <= budgets.STORED_PERMUTATION_ROWS

    def order(self, epoch: int) -> Order:
        return permutation(self.table.rows, stream(self.table.seed, Purpose.ORDER, epoch))

    def warn_of_costs(self) -> None:
        warn_of_single_rows(self.table, "shuffle=True")
