"""What every order of rows has, whether it is a shuffle or comes from a sampler."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import NamedTuple, Protocol, cast

import numpy as np

from skds import budgets
from skds.columns.base import Column
from skds.columns.chunking import Chunking, chunks_of
from skds.columns.fetching import SINGLE_ROWS_REMEDY
from skds.columns.sizes import stored_bytes
from skds.errors import warn
from skds.randomness import Purpose, stream
from skds.threads import in_background
from skds.values import Array

_MOST_DECODED_FOR_A_ROW = 6
_FEWEST_DRAWN = 4096


class Order(Protocol):
    """The row numbers of one epoch, read by slices that lie within it. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> Array: ...


class RowsToOrder(NamedTuple):
    """All that an ordering may go by."""

    rows: int
    batch_size: int
    seed: int
    chunking: Chunking | None  # None if single rows are cheap to read
    columns: Collection[Column]  # all of the set's
    wanted: Collection[Column]  # those that are read


class Ordering(ABC):
    """Gives the order of any epoch. It has no position, so any rank can start anywhere."""

    # How many batches are mixed with each other, if they are best read together.
    window_batches: int | None = None
    is_slow_to_draw = False
    chunking: Chunking | None = None  # of an ordering whose orders are `ChunkOrder`s of files
    pinned: Array = np.arange(0)  # the sorted rows that are best kept in memory

    def __init__(self, table: RowsToOrder) -> None:
        self.table = table

    @abstractmethod
    def order(self, epoch: int) -> Order: ...

    def rows_at(self, drawn: Array) -> Array:
        """Turn what an order holds into row numbers."""
        return drawn

    @abstractmethod
    def warn_of_costs(self) -> None:
        """Warn if this ordering suits the stored chunks badly."""


def warn_of_single_rows(table: RowsToOrder, cause: str) -> None:
    if table.chunking is None or (chunks := table.chunking.chunks) < 2:
        return
    touched = round(chunks * (1 - (1 - 1 / chunks) ** table.batch_size))
    megabytes = table.chunking.stored_rows * stored_bytes(table.wanted) / chunks / 1e6
    warn(
        f"{cause} needs single rows, but these are stored in {chunks:,} chunks that can only be "
        f"read whole: one batch needs up to {touched:,} of them, or {touched * megabytes:,.1f} MB. "
        f'Pass shuffle="lanes", which also works with the samplers of skds, or '
        f"{SINGLE_ROWS_REMEDY}."
    )


def warn_of_few_rows(table: RowsToOrder) -> None:
    stored = 0 if table.chunking is None else table.chunking.stored_rows
    size = stored * stored_bytes(table.wanted)
    if stored > _MOST_DECODED_FOR_A_ROW * table.rows and size > budgets.WASTED_EPOCH_BYTES:
        warn(
            f"Each epoch decodes {stored:,} stored rows to give {table.rows:,}. Call cached(dir) "
            "on the set to do that once, for this run and later ones."
        )


class InOrder:
    """The rows as they are stored."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, positions: slice) -> Array:
        return np.arange(positions.start, positions.stop)


class Unshuffled(Ordering):
    """``shuffle=False``."""

    def order(self, epoch: int) -> Order:
        return InOrder(self.table.rows)

    def warn_of_costs(self) -> None:
        """Reading in the stored order suits every file."""


class WindowedOrder(InOrder, ABC):
    """An order that is worked out one window of rows at a time. It keeps the latest."""

    def __init__(self, count: int, window_rows: int) -> None:
        super().__init__(count)
        self._window_rows = window_rows
        self._latest = -1, np.arange(0)

    @abstractmethod
    def _mixed(self, window: int) -> Array:
        """The rows of the window with this number."""

    def __getitem__(self, positions: slice) -> Array:
        return slice_across(self._window, self._window_rows, positions.start, positions.stop)

    def _window(self, number: int) -> Array:
        latest, rows = self._latest
        if latest != number:
            rows = self._mixed(number)
            self._latest = number, rows
        return rows


class ChunkOrder(WindowedOrder):
    """An order of addresses, which name each row's chunk, that knows when a chunk is done with."""

    @abstractmethod
    def open_after(self, window: int) -> Array:
        """Find the chunks that are begun but not finished at the end of a window."""

    def unfinished(self, position: int) -> Array:
        """Find the chunks that may be needed both before and after a position."""
        window, place = divmod(position - 1, self._window_rows)
        rest = self._window(window)[place + 1 :]
        return np.append(self.open_after(window), chunks_of(rest))


def slice_across(piece: Callable[[int], Order], size: int, start: int, stop: int) -> Array:
    """The positions from `start` to `stop` of pieces of one `size` that lie end to end."""
    if start == stop:
        return np.arange(0)
    runs = [
        piece(number)[max(0, start - number * size) : min(size, stop - number * size)]
        for number in range(start // size, (stop - 1) // size + 1)
    ]
    return runs[0] if len(runs) == 1 else np.concatenate(runs)


def cycle_rows(rows: Array) -> int:
    """Few rows are drawn in many orders at once."""
    return len(rows) * -(-_FEWEST_DRAWN // len(rows))


def cycle_of(rows: Array, seed: int, group: int, number: int) -> Array:
    """One piece of the endless draws from `rows`, which come in one fresh order after another."""
    copies = np.broadcast_to(rows, (cycle_rows(rows) // len(rows), len(rows)))
    return stream(seed, Purpose.BUCKET, group, number).permuted(copies, axis=1).ravel()


class EndlessOrder:
    """The orders of all epochs end to end, since `steps_per_epoch` may cut them anywhere."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._latest = 0, ordering.order(0)
        self._upcoming: dict[tuple[int, int], Future[Order]] = {}  # by process and epoch
        self.epoch_rows = len(self._latest[1])

    def drawn(self, start: int, stop: int) -> Array:
        rows = slice_across(self._order, self.epoch_rows, start, stop)
        if self._ordering.is_slow_to_draw and stop % self.epoch_rows > self.epoch_rows // 2:
            # Drawing takes a fifth of a fast epoch, so it is done during the one before.
            epoch = stop // self.epoch_rows + 1
            if (os.getpid(), epoch) not in self._upcoming:
                self._upcoming = {(os.getpid(), epoch): in_background(self._ordering.order, epoch)}
        return rows

    def unfinished(self, position: int) -> Array:
        """Find the chunks that may be needed both before and after a position."""
        epoch, place = divmod(position - 1, self.epoch_rows)
        return cast(ChunkOrder, self._order(epoch)).unfinished(place + 1)

    def _order(self, epoch: int) -> Order:
        latest, order = self._latest
        if latest != epoch:
            drawn = self._upcoming.pop((os.getpid(), epoch), None)
            order = self._ordering.order(epoch) if drawn is None else drawn.result()
            if len(order) != self.epoch_rows:
                raise ValueError(
                    f"The sampler gave {self.epoch_rows} rows for epoch 0 but {len(order)} for "
                    f"epoch {epoch}. Every epoch must have the same number."
                )
            self._latest = epoch, order
        return order
