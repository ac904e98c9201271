"""The exact shuffle, in which any row may come anywhere."""

import math
import os
from concurrent.futures import Future

import numpy as np

from skds import budgets
from skds.engine.orders.base import Ordering, RowsToOrder
from skds.randomness import Purpose, stream
from skds.threads import in_background
from skds.values import Array

_FEISTEL_ROUNDS = 6
_QUICKLY_DRAWN = 1 << 16


def feistel(places: Array, count: int, rng: np.random.Generator) -> Array:
    """Look up places in a random permutation, with the square root of the memory that it takes."""
    side = math.isqrt(count - 1) + 1
    tables = rng.integers(side, size=(_FEISTEL_ROUNDS, side))

    def permuted(numbers: Array) -> Array:
        left, right = np.divmod(numbers, side)
        for table in tables:
            left += table.take(right)
            left -= side * (left >= side)
            left, right = right, left
        return left * side + right

    rows = permuted(places)
    # The square is a little larger than the count: go on from what falls outside.
    while len(outside := np.flatnonzero(rows >= count)):
        rows[outside] = permuted(rows[outside])
    return rows


class ExactShuffle(Ordering):
    """``shuffle=True``. An epoch is one window, unless its permutation is too large to store."""

    exact_name = "shuffle=True"

    def __init__(self, table: RowsToOrder) -> None:
        self._is_stored = table.rows <= budgets.STORED_PERMUTATION_ROWS
        self._upcoming: dict[tuple[int, int], Future[Array]] = {}  # by process and epoch
        super().__init__(table, table.rows if self._is_stored else None)

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        if (upcoming := self._upcoming.pop((os.getpid(), epoch), None)) is not None:
            return upcoming.result()
        if self._is_stored:
            return self._rng(epoch).permutation(self.epoch_rows)
        return feistel(np.arange(start, stop), self.epoch_rows, self._rng(epoch))

    def _rng(self, epoch: int) -> np.random.Generator:
        return stream(self.table.seed, Purpose.ORDER, epoch)

    def drawn(self, start: int, stop: int) -> Array:
        rows, count = super().drawn(start, stop), self.epoch_rows
        # Drawing takes a fifth of a fast epoch, so it is done during the one before.
        is_due = self._is_stored and count >= _QUICKLY_DRAWN and stop % count > count // 2
        if is_due and (key := (os.getpid(), stop // count + 1)) not in self._upcoming:
            self._upcoming = {key: in_background(self._rng(key[1]).permutation, count)}
        return rows
