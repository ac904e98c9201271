"""From (seed, epoch, step) to the row numbers of this rank."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from skds.arguments import MOST_BATCH_ROWS, whole_number
from skds.columns.base import nominal_row_bytes, row_numbers
from skds.columns.convert import as_column
from skds.engine.options import Options
from skds.engine.orders import (
    SLOW_TO_DRAW,
    Chunked,
    InOrder,
    Laps,
    Order,
    chunk_layout,
    permutation,
)
from skds.ops.tables import row_count
from skds.randomness import Purpose, stream
from skds.skdict import SKDict, Value
from skds.values import Array

if TYPE_CHECKING:
    from skds.sets.kinds import DSS


class Job(NamedTuple):
    """The rows of some batches of one size, and where in the run the first of them stands."""

    rows: Array
    batches: int = 1
    origin: tuple[int, ...] = ()  # a purpose, and the epoch if it has one
    step: int = 0
    share: int = 0  # this rank's first place in a batch

    def part(self, start: int, stop: int) -> "Job":
        size = len(self.rows) // self.batches
        rows = self.rows[start * size : stop * size]
        return self._replace(rows=rows, batches=stop - start, step=self.step + start)

    def place_of(self, batch: int) -> tuple[int, ...]:
        return (*self.origin, self.step + batch, self.share)


def growing_runs(start: int, stop: int, first: int, largest: int) -> Iterator[tuple[int, int]]:
    """Cover a range with runs that start short, so that the first batch comes soon."""
    while start < stop:
        end = min(stop, start + first)
        yield start, end
        start, first = end, min(4 * first, largest)


class Schedule:
    """The stage that plans. It depends on the seed and the options alone, and has no position."""

    def __init__(self, data: SKDict, count: int, options: Options, seed: int) -> None:
        self.seed = seed
        self._options = options
        if options.steps_per_epoch is not None or options.sampler is not None:  # which repeat rows
            whole_number("batch_size", options.batch_size, 1, max(count, MOST_BATCH_ROWS))
        orders = self._orders(data, count) if count else lambda _: InOrder(0)
        is_exact = options.shuffle is True and options.sampler is None
        self._laps = Laps(orders, draws_ahead=is_exact and count in SLOW_TO_DRAW)
        if options.steps_per_epoch is None:
            self._period = self._laps.length
        elif self._laps.length:
            self._period = options.steps_per_epoch * options.batch_size
        else:
            raise ValueError("There are no rows to fill steps_per_epoch batches with.")
        full_steps, tail = divmod(self._period, options.batch_size)
        self.tail = 0 if options.drop_remainder else tail
        self.steps = full_steps + bool(self.tail)

    def _orders(self, data: SKDict, count: int) -> Callable[[int], Order]:
        options, seed = self._options, self.seed
        if options.sampler is not None:
            order_of = options.sampler.bind(cast("DSS", data), options.batch_size, seed)
            return lambda epoch: _checked(order_of(epoch), count)
        if options.shuffle == "chunks":
            chunk, window = chunk_layout(_row_bytes(data, count), options.batch_size)
            return lambda epoch: Chunked(count, chunk, window, seed, epoch)
        if options.shuffle:
            return lambda epoch: permutation(count, stream(seed, Purpose.ORDER, epoch))
        return lambda epoch: InOrder(count)

    def share(self, size: int) -> range:
        """This rank's places in a batch of `size` rows. Earlier ranks get the odd ones."""
        rank, world = self._options.shard or (0, 1)
        each, odd = divmod(size, world)
        return range(rank * each + min(rank, odd), (rank + 1) * each + min(rank + 1, odd))

    def job(self, rows: Array, batches: int, origin: tuple[int, ...], step: int) -> Job:
        """This rank's share of the `rows` of all ranks."""
        share = self.share(len(rows) // batches)
        own = rows.reshape(batches, -1)[:, share.start : share.stop].ravel()
        return Job(own, batches, origin, step, share.start)

    def runs(self, step: int, first: int, largest: int) -> Iterator[tuple[int, int]]:
        """The steps from `step` on, in runs of `first` up to `largest`. The last stands alone."""
        yield from growing_runs(step, self.steps - 1, first, largest)
        if step < self.steps:
            yield self.steps - 1, self.steps

    def jobs(self, epoch: int, runs: Iterable[tuple[int, int]]) -> Iterator[Job]:
        epoch = epoch if self._options.training else 0
        origin, size = epoch * self._period, self._options.batch_size
        for start, stop in runs:
            rows = self._laps.rows(origin + start * size, origin + min(stop * size, self._period))
            yield self.job(rows, stop - start, (Purpose.TRANSFORM, epoch), start)

    def opening_rows(self, count: int) -> Array:
        """The first rows of the run, for all ranks."""
        return self._laps.rows(0, min(count, self._laps.length))


def _row_bytes(data: SKDict, count: int) -> int:
    """Of all entries, so that the order does not depend on which of them are exported."""
    total = 0
    for key, value in data.items():
        with suppress(TypeError):  # an entry that is no column cannot be among them
            total += nominal_row_bytes(as_column(key, value)) if row_count(value) == count else 0
    return total


def _checked(rows: Value, count: int) -> Array:
    try:
        return row_numbers(rows if isinstance(rows, np.ndarray) else list(rows), count)
    except (IndexError, TypeError) as error:
        raise ValueError(f"The sampler did not give valid row numbers. {error}") from error
