"""A set's batches for any epoch and step. It keeps no position; its users do."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from skds.columns.base import Block, Column, is_even, read
from skds.columns.convert import as_column
from skds.columns.lazy import Computed, Progression
from skds.engine.bundles import (
    Batch,
    Bundle,
    batches_in,
    block_batches,
    bounded,
    gather,
    gather_ahead,
)
from skds.engine.cache import cached
from skds.engine.collating import Collation, float_type, widths_by_key, with_floats
from skds.engine.fingerprints import rows_digest, sampled_digest
from skds.engine.options import Options, Process
from skds.engine.pool import Pool
from skds.engine.processing import Processing, Task
from skds.engine.schedule import Job, Schedule
from skds.engine.transforms import transforms_for
from skds.keys import ByKey, Key, keyify
from skds.ops.tables import common_length, refuse_existing
from skds.randomness import Purpose, draw_seed
from skds.skdict import SKDict, selected_keys
from skds.values import Array, is_float

if TYPE_CHECKING:
    from skds.sets.kinds import DSS

_MOST_BLOCKS_IN_WINDOW = 3  # a window of very wide rows is too large to read at once


class Feed:
    """The stages of one set under one choice of options."""

    def __init__(
        self, data: SKDict, options: Options, batch_class: "type[DSS]", wanted: Collection[Key] = ()
    ) -> None:
        """Naming the `wanted` entries spares the others from being checked and read."""
        self.options, self.batch_class = options, batch_class
        self._data = data
        keys = [key for key in data if key in wanted or options.sampler is not None] or list(data)
        self.sources = {key: as_column(key, data[key]) for key in keys}
        self.count = common_length(self.sources)

        columns = dict(self.sources)
        if options.index is not None:
            refuse_existing(data, [keyify(options.index)])
            columns[keyify(options.index)] = Progression(self.count, 0, step=1)
        columns = {key: column for key, column in columns.items() if key in wanted or not wanted}
        process = {k: f for k, f in _by_entry(data, options.process).items() if k in columns}
        self._cache = cached(columns, process, options) if options.cache and process else {}
        for key, column in list(self._cache.items()):
            if len(column) == self.count and not column.dtype.hasobject:
                columns[key] = self._cache.pop(key)
                del process[key]

        transforms = transforms_for(options.transform, options.training)
        floats, widths = float_type(options.cast_floats), widths_by_key(data, options.pad)
        for key in widths if not transforms else ():
            selected_keys(data, key)  # which names a misspelt one
        widths = {key: own for key, own in widths.items() if key in columns or not wanted}
        self._is_processed = bool(process or transforms)
        self.is_as_read = not (self._is_processed or widths)
        self.collation = Collation(floats if self._is_processed else None, widths)
        if floats is not None and not self._is_processed:  # by the block, on other threads
            for key, column in columns.items():
                if is_float(column.dtype):
                    columns[key] = Computed(partial(with_floats, key=key, dtype=floats), column)
        self._columns: dict[Key, Column] = columns
        self._processing = Processing(batch_class, process, transforms, list(widths))
        self._pool: Pool[Task, Batch] = Pool(self._processing, options.workers, options.threads)
        self.use(self.schedule_for(draw_seed(options.rng)))
        self.schedule.warn_of_costs()

    def schedule_for(self, seed: int) -> Schedule:
        return Schedule(self._data, self._columns.values(), self.options, seed)

    def use(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._processing.seed = schedule.seed

    @cached_property
    def data_digest(self) -> str:
        return sampled_digest(self.sources)

    @cached_property
    def rows_digest(self) -> str:
        return rows_digest(self.sources)

    @property
    def share(self) -> int:
        """This rank's rows in a full batch."""
        return len(self.schedule.share(self.options.batch_size))

    def _runs(self, step: int) -> Iterator[tuple[int, int]]:
        first, largest = block_batches(self._columns, self.share)
        if sizes := self.schedule.sizes:
            first = largest = sizes.window
        elif 0 < (mixed := self.schedule.mixed_batches) <= _MOST_BLOCKS_IN_WINDOW * largest:
            # Part of a window would ask the disk for scattered rows, not for whole chunks.
            first = largest = mixed
        return self.schedule.runs(step, first, largest)

    @property
    def bundle_count(self) -> int | None:
        """In a whole epoch, unless that depends on the sizes of the very rows."""
        return len(list(self._runs(0))) if all(map(is_even, self._columns.values())) else None

    def bundles(self, epoch: int, step: int = 0) -> Iterator[Bundle]:
        """The batches from `step` on as they are read, whatever is done to them afterwards."""
        jobs = self.schedule.jobs(epoch, self._runs(step))
        return gather_ahead(self._columns, bounded(self._columns, jobs))

    def batches(self, epoch: int, step: int = 0) -> Iterator[Batch]:
        bundles = self.bundles(epoch, step)
        if self.is_as_read:
            return batches_in(bundles)
        if not self._is_processed:
            return map(self.collation, batches_in(bundles))
        return map(self.collation, self._pool.map(chain.from_iterable(map(self._tasks, bundles))))

    def pairs(self, epoch: int, step: int) -> Iterator[Iterable[tuple[Key, Block]]]:
        """As `batches`, for a consumer that makes its own dicts."""
        if not self.is_as_read:
            return (batch.items() for batch in self.batches(epoch, step))
        return chain.from_iterable(map(Bundle.pairs, self.bundles(epoch, step)))

    def _tasks(self, bundle: Bundle) -> Iterator[Task]:
        job = bundle.job
        # Functions never see an empty batch: a stand-in row gives the shapes and is then cut.
        if is_stand_in := not len(job.rows):
            job = job._replace(rows=np.zeros(1, np.intp))
            bundle = gather(self._columns, job)
        each = zip(job.rows.reshape(job.batches, -1), bundle.cut(), strict=True)
        for i, (rows, values) in enumerate(each):
            yield Task(rows, job.place_of(i), values, self._known(rows), is_stand_in)

    def _known(self, rows: Array) -> dict[Key, dict[int, object]]:
        known = {}
        for key, column in self._cache.items():
            places = np.flatnonzero(rows < len(column))
            # Copied, since a caller may change its batch in place.
            items = map(copy.deepcopy, read(column, rows[places]))
            known[key] = dict(zip(places.tolist(), items, strict=True))
        return known

    def _batch(self, job: Job) -> Batch:
        bundle = gather(self._columns, job)
        if not self._is_processed:
            return self.collation(next(bundle.cut()))
        return self.collation(self._processing(next(self._tasks(bundle))))

    def example(self) -> Batch:
        """A batch that shows the keys, dtypes and shapes."""
        return dict(self._example)

    @cached_property
    def _example(self) -> Batch:
        if not self._is_processed:
            # Only the values show what an array of objects holds.
            has_objects = any(column.dtype.hasobject for column in self._columns.values())
            return self._batch(Job(np.arange(min(has_objects, self.count))))
        if not self.schedule.steps:
            raise ValueError("There is no batch from which to learn what processing returns.")
        job = next(self.schedule.jobs(self.options.initial_epoch, [(0, 1)]))
        if self.schedule.sizes:  # neighbours, which take one chunk and not one for each lane
            job = job._replace(rows=(job.rows[:1] + np.arange(len(job.rows))) % self.count)
        return self._batch(job)

    def replayed(self, rows: Array, global_step: int) -> Batch:
        return self._batch(self.schedule.job(rows, 1, (Purpose.REPLAY,), global_step))

    def close(self) -> None:
        self._pool.close()


def _by_entry(data: SKDict, process: ByKey[Process] | None) -> dict[Key, Process]:
    if process is None:
        return {}
    if not isinstance(process, Mapping) or not all(map(callable, process.values())):
        raise TypeError(f"process must map keys to functions of one value, got {process!r}.")
    return {key: func for name, func in process.items() for key in selected_keys(data, name)}
