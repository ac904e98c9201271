"""The order "chunks": runs of neighbouring rows in random order, shuffled within a window.

Each window draws one run from every stretch of the data, so that it is a fair sample even of data
that are sorted by class.
"""

import numpy as np

from skds import budgets
from skds.columns.base import nominal_row_bytes
from skds.engine.orders.base import Order, Ordering, RowsToOrder, WindowedOrder, warn_of_single_rows
from skds.randomness import Purpose, stream
from skds.values import Array

_STRETCHES = 128


def run_rows(table: RowsToOrder) -> int:
    row_bytes = 8 + sum(map(nominal_row_bytes, table.columns))  # A row's number takes memory too.
    return max(1, budgets.SHUFFLED_RUN_BYTES // row_bytes)


class RunShuffle(Ordering):
    """``shuffle="chunks"``."""

    window_batches: int

    def __init__(self, table: RowsToOrder) -> None:
        super().__init__(table)
        self.window_batches = max(1, _STRETCHES * run_rows(table) // table.batch_size)

    def order(self, epoch: int) -> Order:
        return _Runs(self.table, self.window_batches * self.table.batch_size, epoch)

    def warn_of_costs(self) -> None:
        warn_of_single_rows(self.table, "shuffle='chunks'")


class _Runs(WindowedOrder):
    def __init__(self, table: RowsToOrder, window_rows: int, epoch: int) -> None:
        super().__init__(table.rows, window_rows)
        self._run_rows, self._seed, self._epoch = run_rows(table), table.seed, epoch
        rng, count = stream(table.seed, Purpose.ORDER, epoch), table.rows // self._run_rows
        self._shift = int(rng.integers(table.rows))  # which gives each epoch other borders
        stretches = np.split(np.arange(count), np.arange(1, _STRETCHES) * count // _STRETCHES)
        turns = np.full((max(map(len, stretches)), _STRETCHES), -1)
        for place, stretch in zip(rng.permutation(_STRETCHES), stretches, strict=True):
            turns[: len(stretch), place] = rng.permutation(stretch)
        self._runs = np.append(turns[turns >= 0], count)  # The short run comes last.

    def _mixed(self, window: int) -> Array:
        first = window * self._window_rows
        rng = stream(self._seed, Purpose.ORDER, self._epoch, window)
        places = first + rng.permutation(min(self._window_rows, len(self) - first))
        slots, within = np.divmod(places, self._run_rows)
        return (self._runs[slots] * self._run_rows + within + self._shift) % len(self)
