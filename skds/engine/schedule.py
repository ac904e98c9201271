"""From a seed, an epoch and a step to the plans of one rank."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from skds.arguments import MOST_BATCH_ROWS, whole_number
from skds.columns.base import Column
from skds.columns.chunking import chunking_of, fused_groups
from skds.columns.convert import as_column
from skds.engine.options import Options, Shuffle
from skds.engine.orders.base import Ordering, RowsToOrder, Unshuffled
from skds.engine.orders.bursts import bursty_codes
from skds.engine.orders.exact import ExactShuffle
from skds.engine.orders.runs import RunShuffle
from skds.engine.orders.samplers import Sampled, label_columns
from skds.engine.orders.streams import Streams
from skds.engine.plans import BatchPlan, block_batches, growing_runs
from skds.keys import Key
from skds.ops.labels import classes_in, refuse_continuous
from skds.ops.tables import row_count
from skds.randomness import Purpose
from skds.skdict import SKDict, Value
from skds.values import Array

_SHUFFLES: dict[Shuffle, type[Ordering]] = {
    False: Unshuffled,
    True: ExactShuffle,
    "chunks": RunShuffle,
}
_MOST_BLOCKS_IN_WINDOW = 3  # A window of very wide rows is too large to read at once.


class Schedule:
    """Plans a loader's batches. It depends on the seed and the options alone."""

    def __init__(
        self,
        data: SKDict,
        wanted: Collection[Column],
        targets: Mapping[Key, Column],
        options: Options,
        seed: int,
    ) -> None:
        """An order over chunks is stratified by any of the `targets` that would come in bursts."""
        self.seed, self._options, self._wanted = seed, options, wanted
        count, batch_size = len(next(iter(wanted))), options.batch_size
        # The chunks are those of all entries, whichever of them are exported.
        columns = _columns_of(data, count)
        table = RowsToOrder(count, batch_size, seed, chunking_of(columns), columns, wanted)
        self.is_chunked = table.chunking is not None
        self.shuffle = _resolved(options, self.is_chunked)
        if options.steps_per_epoch is not None or options.sampler is not None:  # which repeat rows
            whole_number("batch_size", batch_size, 1, max(count, MOST_BATCH_ROWS))
        self.ordering = self._ordering(data, table, targets) if count else Unshuffled(table)
        if options.steps_per_epoch is None:
            self._epoch_rows = self.ordering.epoch_rows
        elif self.ordering.epoch_rows:
            self._epoch_rows = options.steps_per_epoch * batch_size
        else:
            raise ValueError("There are no rows to fill steps_per_epoch batches with.")
        full_steps, tail = divmod(self._epoch_rows, batch_size)
        self.tail = 0 if options.drop_remainder else tail
        self.steps = full_steps + bool(self.tail)

    def _ordering(
        self, data: SKDict, table: RowsToOrder, targets: Mapping[Key, Column]
    ) -> Ordering:
        def groups() -> "Column | None":
            fused = fused_groups(table.columns) if self.is_chunked else None
            may_stratify = self.is_chunked and self._options.stratify is None
            codes = bursty_codes(table, fused, targets) if may_stratify else None
            return fused if codes is None else codes

        sampler: Value = self._options.sampler
        if self._options.is_stratified:
            columns = label_columns(data, self._options.stratify)
            classes, codes = classes_in(columns)
            refuse_continuous(columns, len(classes))
            return Streams(table, codes, is_exact=self.shuffle is True)
        if self.shuffle == "lanes":
            return sampler._in_lanes(data, table, groups) if sampler else Streams(table, groups())
        return _SHUFFLES[self.shuffle](table) if sampler is None else Sampled(table, sampler, data)

    def share(self, size: int) -> range:
        """This rank's places in a batch of `size` rows. Earlier ranks get the odd ones."""
        rank, world = self._options.shard or (0, 1)
        each, odd = divmod(size, world)
        return range(rank * each + min(rank, odd), (rank + 1) * each + min(rank + 1, odd))

    @property
    def own_rows(self) -> int:
        """This rank's rows in a full batch."""
        return len(self.share(self._options.batch_size))

    def _own(self, values: Array, batches: int) -> Array:
        share = self.share(len(values) // batches)
        return values.reshape(batches, -1)[:, share.start : share.stop].ravel()

    def plan(self, rows: Array, batches: int, purpose: tuple[int, ...], step: int) -> BatchPlan:
        """Plan this rank's share of the `rows` of all ranks."""
        first_place = self.share(len(rows) // batches).start
        return BatchPlan(self._own(rows, batches), batches, purpose, step, first_place)

    @cached_property
    def _block_batches(self) -> tuple[int, int]:
        """How many batches the first block has, and how many the largest."""
        first, largest = block_batches(self._wanted, self.own_rows)
        window = self.ordering.window_batches
        if self.is_chunked:  # A short block would wait for as many chunks as a long one.
            # A sampler's lots differ in size, and so the allocator keeps more of their memory.
            first = largest = max(1, largest // (1 if self._options.sampler is None else 2))
        elif window and window <= _MOST_BLOCKS_IN_WINDOW * largest:
            first = largest = window  # Part of a window would ask the disk for scattered rows.
        return first, largest

    def blocks(self, step: int = 0) -> Iterator[tuple[int, int]]:
        """The steps from `step` on, in the runs that are read together. The last stands alone."""
        yield from growing_runs(step, self.steps - 1, *self._block_batches)
        if step < self.steps:
            yield self.steps - 1, self.steps

    def plans(self, epoch: int, step: int = 0) -> Iterator[BatchPlan]:
        return (self.plan_of(epoch, start, stop) for start, stop in self.blocks(step))

    def plan_of(self, epoch: int, start: int, stop: int) -> BatchPlan:
        epoch = epoch if self._options.training else 0
        first, size = epoch * self._epoch_rows, self._options.batch_size
        end = first + min(stop * size, self._epoch_rows)
        drawn = self.ordering.drawn(first + start * size, end)
        plan = self.plan(drawn, stop - start, (Purpose.TRANSFORM, epoch), start)
        drawn = np.asarray(plan.rows)
        chunks = self.ordering.chunk_plan(drawn, end)
        return plan._replace(rows=self.ordering.rows_at(drawn), chunks=chunks)

    def opening_rows(self, count: int) -> Array:
        """Return the first rows of the run, for all ranks."""
        return self.ordering.rows_at(self.ordering.drawn(0, min(count, self.ordering.epoch_rows)))


def _resolved(options: Options, is_chunked: bool) -> Shuffle:
    if options.shuffle == "auto":
        return "lanes" if is_chunked and options.sampler is None else True
    return options.shuffle if isinstance(options.shuffle, str) else bool(options.shuffle)


def _columns_of(data: SKDict, count: int) -> list[Column]:
    columns = []
    for key, value in data.items():
        if row_count(value) == count:
            with suppress(TypeError):  # An entry that is no column cannot be exported.
                columns.append(as_column(key, value))
    return columns
