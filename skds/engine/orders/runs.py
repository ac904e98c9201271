"""The order "chunks": runs of neighbouring rows in random order, shuffled within a window.

Each window draws one run from every stretch of the data, so that it is a fair sample even of data
that are sorted by class.
"""

from functools import lru_cache

import numpy as np

from skds import budgets
from skds.columns.base import nominal_row_bytes
from skds.engine.orders.base import Ordering, RowsToOrder
from skds.randomness import Purpose, stream
from skds.values import Array

_STRETCHES = 128


def run_rows(table: RowsToOrder) -> int:
    row_bytes = 8 + sum(map(nominal_row_bytes, table.columns))  # A row's number takes memory too.
    return max(1, budgets.SHUFFLED_RUN_BYTES // row_bytes)


@lru_cache(2)
def _runs_in_turn(seed: int, epoch: int, rows: int, size: int) -> tuple[int, Array]:
    """Draw a shift, which gives each epoch other borders, and the order of its runs."""
    rng, count = stream(seed, Purpose.ORDER, epoch), rows // size
    shift = int(rng.integers(rows))
    stretches = np.split(np.arange(count), np.arange(1, _STRETCHES) * count // _STRETCHES)
    turns = np.full((max(map(len, stretches)), _STRETCHES), -1)
    for place, stretch in zip(rng.permutation(_STRETCHES), stretches, strict=True):
        turns[: len(stretch), place] = rng.permutation(stretch)
    return shift, np.append(turns[turns >= 0], count)  # The short run comes last.


class RunShuffle(Ordering):
    """``shuffle="chunks"``."""

    exact_name = "shuffle='chunks'"

    def __init__(self, table: RowsToOrder) -> None:
        self._run_rows = run_rows(table)
        self.window_batches = max(1, _STRETCHES * self._run_rows // table.batch_size)
        super().__init__(table, self.window_batches * table.batch_size)

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        seed, rows, size = self.table.seed, self.table.rows, self._run_rows
        shift, runs = _runs_in_turn(seed, epoch, rows, size)
        rng = stream(seed, Purpose.ORDER, epoch, start // self.window_rows)
        slots, within = np.divmod(start + rng.permutation(stop - start), size)
        return (runs[slots] * size + within + shift) % rows
