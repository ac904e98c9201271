"""A set's batches for any epoch and step. It keeps no position; its users do."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from skds.columns.base import Column, is_even
from skds.columns.chunking import Chunking
from skds.columns.convert import as_column
from skds.columns.lazy import Computed, Progression
from skds.columns.planning import chunked_bytes
from skds.engine.cache import cached
from skds.engine.collating import Collation, float_type, widths_by_key, with_floats
from skds.engine.fingerprints.samples import rows_digest, sampled_digest
from skds.engine.images import DecodeImage
from skds.engine.options import Options
from skds.engine.orders.bursts import likely_targets
from skds.engine.pinning import pinned_copies
from skds.engine.pipeline import Batch, BatchBlock, Pipeline, cut
from skds.engine.plans import BatchPlan
from skds.engine.pool import Pool
from skds.engine.processing import Functions, Process, Task, functions_by_entry
from skds.engine.reader import BlockReader
from skds.engine.schedule import Schedule
from skds.engine.tasks import processed_batches
from skds.engine.transforms import transforms_for
from skds.keys import Key, keyify
from skds.ops.tables import common_length, refuse_existing
from skds.randomness import Purpose, draw_seed
from skds.schema import schema_of
from skds.skdict import SKDict, selected_keys
from skds.threads import cores
from skds.values import Array, DType, is_float


def _pool_for(functions: Functions, options: Options) -> Pool[Task, Batch]:
    """Decode pictures while the model trains, unless a user's function has a part in it."""
    is_ours = all(type(func) is DecodeImage for func in functions.process.values())
    if options.workers or options.threads or functions.transforms or not is_ours:
        return Pool(functions, options.workers, options.threads)
    # With two batches under way, the cores have work while one of them is being finished.
    return Pool(functions, workers=0, threads=2, cores=-(-cores() // 2))


class Feed:
    """The schedule and the pipeline of one set under one choice of options."""

    check: Callable[[Batch], Batch] | None = None  # an exporter's, of each batch in an epoch

    def __init__(
        self,
        data: SKDict,
        options: Options,
        batch_class: type[SKDict],
        wanted: Collection[Key] = (),
        targets: Collection[Key] | None = None,
    ) -> None:
        """Naming the `wanted` entries spares the others from being checked and read.

        The `targets` are kept from coming in bursts. By default that is ``y``, if it is cheap.
        """
        self.options, self._data = options, data
        keys = [key for key in data if key in wanted or options.sampler is not None] or list(data)
        self.sources = {key: as_column(key, data[key]) for key in keys}
        self.count = common_length(self.sources)

        self._targets = likely_targets(self.sources, targets)
        columns = dict(self.sources)
        if options.index is not None:
            refuse_existing(data, [keyify(options.index)])
            columns[keyify(options.index)] = Progression(self.count, 0, step=1)
        self._columns = {key: c for key, c in columns.items() if key in wanted or not wanted}
        process = {
            k: f for k, f in functions_by_entry(data, options.process).items() if k in self._columns
        }
        process = self._use_cache(process)
        transforms = transforms_for(options.transform, options.training)
        widths = widths_by_key(data, options.pad)
        if not transforms:  # which might add the entry
            for key in widths:
                selected_keys(data, key)  # This names a misspelt one.
        widths = {key: w for key, w in widths.items() if key in self._columns or not wanted}

        # A worker imports the class that it is sent, and only transforms need a whole set.
        kind = batch_class if transforms else SKDict
        windows = (key for key in self.sources if schema_of(data).meaning(key).is_window)
        steps = {key: count for key in windows for count in self.sources[key].shape[1:2]}
        self._functions = Functions(
            process, transforms, kind, list(widths), steps, options.threads > 0
        )
        self._pool = _pool_for(self._functions, options)
        self._is_processed = bool(process or transforms)
        floats = float_type(options.cast_floats)
        if floats is not None and not self._is_processed:
            self._cast_while_reading(floats)
        self.collation = Collation(floats if self._is_processed else None, widths)
        self._reader = BlockReader(self._columns)
        self._pinned: dict[Key, Column] = {}
        self.use(self.schedule_for(draw_seed(options.rng)))
        self.schedule.ordering.warn_of_costs()

    def _use_cache(self, process: dict[Key, Process]) -> dict[Key, Process]:
        """Read wholly cached entries from the cache, and return the functions that must run."""
        options = self.options
        self._cache = cached(self._columns, process, options) if options.cache and process else {}
        whole = [
            k for k, c in self._cache.items() if len(c) == self.count and not c.dtype.hasobject
        ]
        self._columns |= {key: self._cache.pop(key) for key in whole}
        return {key: func for key, func in process.items() if key not in whole}

    def _cast_while_reading(self, floats: DType) -> None:
        """Cast floats as a view, which works on whole blocks and on the reading threads."""
        for key, column in self._columns.items():
            if is_float(column.dtype):
                self._columns[key] = Computed(partial(with_floats, key=key, dtype=floats), column)

    def _pipeline(self, pool: Pool[Task, Batch], chunking: Chunking | None) -> Pipeline[BatchPlan]:
        read: Callable[[Iterable[BatchPlan]], Iterator[BatchBlock]] = self._reader.by_rows
        if chunking is not None and any(map(chunked_bytes, self._columns.values())):
            read = partial(self._reader.chunk_first, chunking, self._pinned)
        process = partial(processed_batches, self._reader, self._cache, pool, self.schedule.seed)
        collate = self.collation if self.collation.has_work else None
        return Pipeline(read, process if self._is_processed else cut, collate)

    def schedule_for(self, seed: int) -> Schedule:
        return Schedule(self._data, self._columns.values(), self._targets, self.options, seed)

    def use(self, schedule: Schedule) -> None:
        self.schedule, ordering = schedule, schedule.ordering
        self._functions.seed = schedule.seed
        if ordering.chunking is not None and len(ordering.pinned) and not self._pinned:
            self._pinned = pinned_copies(self._columns, ordering.pinned)
        self.pipeline = self._pipeline(self._pool, ordering.chunking)

    @cached_property
    def data_digest(self) -> str:
        return sampled_digest(self.sources)

    @cached_property
    def rows_digest(self) -> str:
        return rows_digest(self.sources)

    @property
    def block_count(self) -> int | None:
        """How many blocks an epoch has, unless that depends on the sizes of its rows."""
        is_fixed = all(map(is_even, self._columns.values()))
        return len(list(self.schedule.blocks())) if is_fixed else None

    def batches(self, epoch: int, step: int = 0) -> Iterator[Batch]:
        batches = self.pipeline.batches(self.schedule.plans(epoch, step))
        return batches if self.check is None else map(self.check, batches)

    def _batch(self, plan: BatchPlan) -> Batch:
        """Make one batch without starting any workers."""
        (batch,) = self._pipeline(Pool(self._functions, workers=0, threads=0), None).batches([plan])
        return batch

    def example(self) -> Batch:
        """Return a batch that shows the keys, dtypes and shapes."""
        return dict(self._example)

    @cached_property
    def _example(self) -> Batch:
        if not self._is_processed:
            # Only the values show what an array of objects holds.
            has_objects = any(column.dtype.hasobject for column in self._columns.values())
            return self._batch(BatchPlan(np.arange(min(has_objects, self.count))))
        if not self.schedule.steps:
            raise ValueError("There is no batch from which to learn what processing returns.")
        plan = self.schedule.plan_of(self.options.initial_epoch, 0, 1)
        if self.schedule.is_chunked:  # Neighbours take one chunk, and not one for each lane.
            plan = plan._replace(rows=(plan.rows[:1] + np.arange(len(plan.rows))) % self.count)
        return self._batch(plan)

    def replayed(self, rows: Array, global_step: int) -> Batch:
        return self._batch(self.schedule.plan(rows, 1, (Purpose.REPLAY,), global_step))

    def close(self) -> None:
        self._pool.close()
