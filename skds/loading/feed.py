"""A set's batches for any epoch and step. It keeps no position; its users do."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, nominal_row_bytes, read
from skds.columns.convert import as_column
from skds.columns.lazy import Computed, Progression
from skds.keys import Key, keyify
from skds.loading.cache import cached
from skds.loading.fingerprints import sampled_digest
from skds.loading.gather import Batch, Block, block_batches, gather, gather_ahead
from skds.loading.options import Options
from skds.loading.processing import Processing, Task, float_type, with_floats
from skds.loading.schedule import Job, Schedule
from skds.loading.transforms import transforms_for
from skds.loading.workers import Pool
from skds.ops.parts import common_length, refuse_existing
from skds.randomness import Purpose, draw_seed
from skds.skdict import SKDict


class Feed:
    def __init__(
        self, data: SKDict, options: Options, batch_class: Any, wanted: Collection[Key] = ()
    ) -> None:
        """Naming the `wanted` entries spares the others from being checked and read."""
        self.options = options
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
        floats = float_type(options.cast_floats)
        self.is_processed = bool(process or transforms)
        if floats is not None and not self.is_processed:
            cast = partial(with_floats, dtype=floats)
            columns = {key: Computed(cast, column) for key, column in columns.items()}
        self._columns: dict[Key, Column] = columns
        self._processing = Processing(batch_class, process, transforms, floats)
        self._pool = Pool(options.workers, self._processing)
        self.use(self.schedule_for(draw_seed(options.rng)))

    def schedule_for(self, seed: int) -> Schedule:
        row_bytes = sum(map(nominal_row_bytes, self.sources.values()))
        return Schedule(self._data, self.count, row_bytes, self.options, seed)

    def use(self, schedule: Schedule) -> None:
        self.close()  # idle workers hold the old seed
        self.schedule = schedule
        self._processing.seed = schedule.seed

    @cached_property
    def data_digest(self) -> str:
        return sampled_digest(self.sources)

    @property
    def share(self) -> int:
        """This rank's rows in a full batch."""
        return len(self.schedule.share(self.options.batch_size))

    def runs(self, step: int = 0) -> Iterator[tuple[int, int]]:
        """The steps of each block from `step` on. Processed batches come one to a block."""
        size = 1 if self.is_processed else self.schedule.window_batches
        sizes = (size, size) if size else block_batches(self._columns, self.share)
        return self.schedule.runs(step, *sizes)

    def blocks(self, epoch: int, step: int = 0) -> Iterator[Block]:
        jobs = self.schedule.jobs(epoch, self.runs(step))
        if self.is_processed:
            return map(Block, self._pool.map(map(self._task, jobs)))
        return gather_ahead(self._columns, jobs)

    def _task(self, job: Job) -> Task:
        # Functions never see an empty batch: a stand-in row gives the shapes and is then cut.
        filled = job if len(job.rows) else job._replace(rows=np.zeros(1, np.intp))
        known = {}
        for key, column in self._cache.items():
            places = np.flatnonzero(filled.rows < len(column))
            # Copied, since a caller may change its batch in place.
            items = map(copy.deepcopy, read(column, filled.rows[places]))
            known[key] = dict(zip(places.tolist(), items, strict=True))
        return Task(filled, gather(self._columns, filled).values, known, filled is not job)

    def _batch(self, job: Job) -> Batch:
        if self.is_processed:
            return self._processing(self._task(job))
        return gather(self._columns, job).values

    def example(self) -> Batch:
        """A batch that shows the keys, dtypes and shapes."""
        if not self.is_processed:
            return self._batch(Job(np.arange(min(1, self.count))))
        if not self.schedule.steps:
            raise ValueError("There is no batch from which to learn what processing returns.")
        return self._batch(next(self.schedule.jobs(self.options.initial_epoch, [(0, 1)])))

    def replayed(self, rows: Array, global_step: int) -> Batch:
        return self._batch(self.schedule.job(rows, 1, Purpose.REPLAY, global_step))

    def close(self) -> None:
        self._pool.close()


def _by_entry(data: SKDict, process: Any) -> dict[Key, Callable[[Any], Any]]:
    if process is None:
        return {}
    if not isinstance(process, Mapping) or not all(map(callable, process.values())):
        raise TypeError(f"process must map keys to functions of one value, got {process!r}.")
    return {key: func for name, func in process.items() for key in data._selected(keyify(name))}
