"""From (seed, epoch, step) to the row numbers of this rank."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from skds.arguments import MOST_BATCH_ROWS, whole_number
from skds.columns.base import Column, nominal_row_bytes, row_numbers
from skds.columns.chunking import Chunking, chunking_of
from skds.columns.convert import as_column
from skds.columns.fetching import SINGLE_ROWS_REMEDY
from skds.columns.source import regular_borders
from skds.engine.lanes import Lanes, Sizes, coarsened
from skds.engine.options import Options, Shuffle
from skds.engine.orders import (
    SLOW_TO_DRAW,
    Chunked,
    InOrder,
    Laps,
    Order,
    chunk_layout,
    permutation,
)
from skds.errors import warn
from skds.ops.tables import row_count
from skds.randomness import Purpose, stream
from skds.skdict import SKDict, Value
from skds.values import Array

if TYPE_CHECKING:
    from skds.sets.kinds import DSS


_FEWEST_MIXED = 8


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

    def __init__(
        self, data: SKDict, wanted: Collection[Column], options: Options, seed: int
    ) -> None:
        self.seed = seed
        self._options = options
        count = len(next(iter(wanted)))
        # By all entries, so that the order does not depend on which of them are exported.
        columns = _columns_of(data, count)
        self._chunking = chunking_of(columns)
        self.shuffle = _resolved(options, self._chunking)
        if self._chunking is not None and self.shuffle == "lanes":
            self._chunking = coarsened(self._chunking, wanted)
        # Set only where rows are read from chunks.
        self.sizes = self._chunking and Sizes.of(self._chunking, wanted, options.batch_size)
        if options.steps_per_epoch is not None or options.sampler is not None:  # which repeat rows
            whole_number("batch_size", options.batch_size, 1, max(count, MOST_BATCH_ROWS))
        self.mixed_batches = 0  # in each window of shuffle="chunks"
        orders = self._orders(data, columns, count) if count else lambda _: InOrder(0)
        is_exact = self.shuffle is True and options.sampler is None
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

    def _orders(self, data: SKDict, columns: list[Column], count: int) -> Callable[[int], Order]:
        options, seed = self._options, self.seed
        if options.sampler is not None:
            order_of = options.sampler.bind(cast("DSS", data), options.batch_size, seed)
            return lambda epoch: _checked(order_of(epoch), count)
        chunk, window = chunk_layout(sum(map(nominal_row_bytes, columns)), options.batch_size)
        if self.shuffle == "chunks":
            self.mixed_batches = window // options.batch_size
            return lambda epoch: Chunked(count, chunk, window, seed, epoch)
        if self.shuffle == "lanes":
            chunking = self._chunking or Chunking(regular_borders(count, chunk), None, count)
            sizes = self.sizes or Sizes.of(chunking, columns, options.batch_size)
            return lambda epoch: Lanes(chunking, sizes, options.batch_size, seed, epoch)
        if self.shuffle:
            return lambda epoch: permutation(count, stream(seed, Purpose.ORDER, epoch))
        return lambda epoch: InOrder(count)

    def warn_of_costs(self) -> None:
        if self._chunking is None or self.sizes is None or self._chunking.chunks < 2:
            return
        chunks, megabytes = self._chunking.chunks, self.sizes.chunk_bytes / 1e6
        if self._options.sampler is not None or self.shuffle in (True, "chunks"):
            touched = round(chunks * (1 - (1 - 1 / chunks) ** self._options.batch_size))
            cause = "A sampler" if self._options.sampler else f"shuffle={self.shuffle!r}"
            warn(
                f"{cause} needs single rows, but these are stored in {chunks:,} chunks that can "
                f"only be read whole: one batch needs up to {touched:,} of them, or "
                f'{touched * megabytes:,.1f} MB. Use shuffle="lanes" (with balanced() weights in '
                f"place of a sampler), or {SINGLE_ROWS_REMEDY}."
            )
        elif self.shuffle and self.sizes.is_cramped and self.sizes.lanes < _FEWEST_MIXED:
            warn(
                f"The {chunks:,} stored chunks take {megabytes:,.0f} MB each, so a batch mixes the "
                f"rows of just {self.sizes.lanes}. That is too few if they are sorted. Rewrite "
                "them in smaller chunks or row groups, as to_parquet() does, or with to_npy()."
            )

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


def _resolved(options: Options, chunking: Chunking | None) -> Shuffle:
    if options.shuffle == "auto":
        return "lanes" if chunking is not None and options.sampler is None else True
    return options.shuffle if isinstance(options.shuffle, str) else bool(options.shuffle)


def _columns_of(data: SKDict, count: int) -> list[Column]:
    columns = []
    for key, value in data.items():
        with suppress(TypeError):  # an entry that is no column cannot be exported
            columns += [as_column(key, value)] if row_count(value) == count else []
    return columns


def _checked(rows: Value, count: int) -> Array:
    try:
        return row_numbers(rows if isinstance(rows, np.ndarray) else list(rows), count)
    except (IndexError, TypeError) as error:
        raise ValueError(f"The sampler did not give valid row numbers. {error}") from error
