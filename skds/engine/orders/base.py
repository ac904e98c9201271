"""What every order of rows has, whether it is a shuffle or comes from a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Column
from skds.columns.chunking import Chunking
from skds.columns.fetching import SINGLE_ROWS_REMEDY
from skds.columns.preparing import ChunkPlan
from skds.columns.sizes import stored_bytes
from skds.errors import warn
from skds.randomness import Purpose, stream
from skds.values import Array

_MOST_DECODED_FOR_A_ROW = 6
_FEWEST_DRAWN = 4096


class RowsToOrder(NamedTuple):
    """All that an ordering may go by."""

    rows: int
    batch_size: int
    seed: int
    chunking: Chunking | None  # None if single rows are cheap to read
    columns: Collection[Column]  # all of the set's
    wanted: Collection[Column]  # those that are read


class Ordering(ABC):
    """The orders of all epochs end to end, worked out one window of rows at a time.

    It keeps the latest window but has no position, so any rank can start anywhere.
    """

    window_batches: int | None = None  # if the batches of a window are best read together
    chunking: Chunking | None = None  # of the files, if the order names their chunks
    pinned: Array = np.arange(0)  # the sorted rows that are best kept in memory
    exact_name: str | None = None  # what users call it, if it needs single rows

    def __init__(
        self, table: RowsToOrder, window_rows: int | None = None, epoch_rows: int | None = None
    ) -> None:
        self.table, self.window_rows = table, window_rows or budgets.LANE_WINDOW_ROWS
        self.epoch_rows = table.rows if epoch_rows is None else epoch_rows
        self._latest = -1, np.arange(0)

    @abstractmethod
    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        """Work out the window between two places in an epoch."""

    def drawn(self, start: int, stop: int) -> Array:
        """Return the order between two positions in the run, which may lie in several epochs."""
        return joined_from(self._rest_of_window, start, stop)

    def _rest_of_window(self, position: int) -> Array:
        (first, window), within = self._latest, position % self.epoch_rows % self.window_rows
        if first != position - within:
            epoch, start = divmod(position - within, self.epoch_rows)
            window = self.mixed(epoch, start, min(start + self.window_rows, self.epoch_rows))
            self._latest = position - within, window
        return window[within:]

    def rows_at(self, drawn: Array) -> Array:
        """Turn what the order holds into row numbers."""
        return drawn

    def chunk_plan(self, drawn: Array, stop: int) -> ChunkPlan | None:
        """Name the chunks of some rows that were drawn up to a position, if the order has any."""
        return None

    def warn_of_costs(self) -> None:
        """Warn if this ordering suits the stored chunks badly."""
        if (chunking := self.table.chunking) is None:
            return
        chunks, stored, rows = chunking.chunks, chunking.stored_rows, self.table.rows
        size = stored * stored_bytes(self.table.wanted)
        if self.exact_name and chunks > 1:
            touched = round(chunks * (1 - (1 - 1 / chunks) ** self.table.batch_size))
            warn(
                f"{self.exact_name} needs single rows, but these are stored in {chunks:,} chunks "
                f"that can only be read whole: one batch needs up to {touched:,} of them, or "
                f'{touched * size / chunks / 1e6:,.1f} MB. Pass shuffle="lanes", which also works '
                f"with the samplers of skds, or {SINGLE_ROWS_REMEDY}."
            )
        is_thin = stored > _MOST_DECODED_FOR_A_ROW * rows and size > budgets.WASTED_EPOCH_BYTES
        if self.chunking is not None and is_thin:
            warn(
                f"Each epoch decodes {stored:,} stored rows to give {rows:,}. Call cached(dir) "
                "on the set to do that once, for this run and later ones."
            )


class Unshuffled(Ordering):
    """``shuffle=False``."""

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        return np.arange(start, stop)


def joined_from(piece_at: Callable[[int], Array], start: int, stop: int) -> Array:
    """Join the values between two positions, given a function for some from any position on."""
    pieces = []
    while start < stop:
        pieces.append(piece_at(start)[: stop - start])
        start += len(pieces[-1])
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.arange(0), *pieces])


def _orders_in_cycle(rows: Array) -> int:
    return -(-_FEWEST_DRAWN // len(rows))


def cycled(cycle: Callable[[int], Array], rows: Array, start: int, stop: int) -> Array:
    """Return some of the endless draws from `rows`, given a function for each `cycle_of` them."""
    size = len(rows) * _orders_in_cycle(rows)
    return joined_from(lambda position: cycle(position // size)[position % size :], start, stop)


def cycle_of(rows: Array, seed: int, group: int, number: int) -> Array:
    """Put `rows` in a fresh order. Few rows come in many orders at once, end to end."""
    copies = np.broadcast_to(rows, (_orders_in_cycle(rows), len(rows)))
    return stream(seed, Purpose.BUCKET, group, number).permuted(copies, axis=1).ravel()
