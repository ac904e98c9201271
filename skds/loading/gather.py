"""Reading many batches in one block, a little ahead of their use."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from skds.columns.base import Column, read, row_bytes, run_slices
from skds.keys import Key
from skds.loading.schedule import Job, growing_runs

_FIRST_BLOCK_BYTES = 256 << 10
_BLOCK_BYTES = 16 << 20
_THREADS = 2

Batch = dict[Key, Any]


class Block(NamedTuple):
    """Batches of one size, end to end."""

    values: Batch
    batches: int = 1

    def cut(self) -> Iterator[Batch]:
        if self.batches == 1:
            return iter([self.values])
        pieces = (_pieces(values, self.batches) for values in self.values.values())
        keys = list(self.values)
        return (dict(zip(keys, batch, strict=True)) for batch in zip(*pieces, strict=True))


def batches_in(blocks: Iterable[Block]) -> Iterator[Batch]:
    return chain.from_iterable(map(Block.cut, blocks))


def _pieces(values: Any, count: int) -> Iterable[Any]:
    size = len(values) // count
    if type(values) is np.ndarray:
        return values.reshape(count, size, *values.shape[1:])
    return (read(values, rows) for rows in run_slices(len(values), size))


def block_batches(columns: Mapping[Key, Column], batch_size: int) -> tuple[int, int]:
    """How many batches the first block has, and the largest."""
    batch_bytes = batch_size * (8 + sum(map(row_bytes, columns.values())))
    return max(1, _FIRST_BLOCK_BYTES // batch_bytes), max(1, _BLOCK_BYTES // batch_bytes)


def gather(columns: Mapping[Key, Column], job: Job) -> Block:
    return Block({key: read(column, job.rows) for key, column in columns.items()}, job.batches)


def gather_ahead(columns: Mapping[Key, Column], jobs: Iterator[Job]) -> Iterator[Block]:
    """The jobs' blocks in order. Threads start only if a second block is asked for."""
    yield from (gather(columns, job) for job in islice(jobs, 1))
    threads = ThreadPoolExecutor(_THREADS, "skds-gather")
    pending: deque[Future[Block]] = deque()
    try:
        for job in jobs:
            pending.append(threads.submit(gather, columns, job))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # No waiting: the garbage collector may run this on one of those very threads.
        threads.shutdown(wait=False, cancel_futures=True)


def endless_batches(
    columns: Mapping[Key, Column], count: int, batch_size: int, rng: Any
) -> Iterator[Batch]:
    """Successive permutations cut into runs. None is drawn before a batch needs it."""
    first, largest = block_batches(columns, batch_size)
    order = np.arange(0)
    while True:
        fresh = [rng.permutation(count) for _ in range(-((len(order) - batch_size) // count))]
        order = np.concatenate([order, *fresh])
        steps = len(order) // batch_size
        jobs = (
            Job(order[start * batch_size : stop * batch_size], stop - start)
            for start, stop in growing_runs(0, steps, first, largest)
        )
        yield from batches_in(gather_ahead(columns, jobs))
        order = order[steps * batch_size :].copy()
