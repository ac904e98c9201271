"""Cutting blocks into the tasks that the user's functions run on."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from skds.columns.base import Column
from skds.engine.cache import cached_rows
from skds.engine.pipeline import Batch, BatchBlock
from skds.engine.pool import Pool
from skds.engine.processing import Task
from skds.engine.reader import BlockReader
from skds.keys import Key


def processed_batches(
    reader: BlockReader,
    cache: Mapping[Key, Column],
    pool: Pool[Task, Batch],
    seed: int,
    blocks: Iterable[BatchBlock],
) -> Iterator[Batch]:
    """Carry out the stage "process", in which each batch is a task for the pool."""

    def tasks(block: BatchBlock) -> Iterator[Task]:
        if is_placeholder := not len(block.plan.rows):
            (block,) = reader.by_rows([block.plan._replace(rows=np.zeros(1, np.intp))])
        plan = block.plan
        each = np.reshape(plan.rows, (plan.batches, -1))
        for rows, own_seed, values in zip(each, plan.seeds(seed), block.batches(), strict=True):
            cached = cached_rows(cache, rows) if cache else {}
            yield Task(rows, own_seed, values, cached, is_placeholder)

    return pool.map(chain.from_iterable(map(tasks, blocks)))
