"""The stages that read and cut: many batches in one block, a little ahead of their use."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice, repeat, starmap
from typing import NamedTuple, TypeAlias

import numpy as np

from skds import budgets
from skds.columns.base import Block, Column, is_even, outward, pieces_of, row_bytes
from skds.columns.reading import (
    Reading,
    bytes_together,
    chunked_bytes,
    read_together,
    started,
    within_budget,
)
from skds.engine.schedule import Job, growing_runs
from skds.keys import Key
from skds.randomness import Rng
from skds.threads import on_threads
from skds.values import Array

_THREADS = 2

Batch: TypeAlias = dict[Key, Block]


class Bundle(NamedTuple):
    """The batches of one job, end to end."""

    job: Job
    values: Batch

    def pairs(self) -> Iterator[Iterable[tuple[Key, Block]]]:
        """Each batch, as its keys and values."""
        if self.job.batches == 1:
            return iter([zip(self.values, map(outward, self.values.values()), strict=True)])
        pieces = (pieces_of(values, self.job.batches) for values in self.values.values())
        return map(zip, repeat(list(self.values)), zip(*pieces, strict=True))

    def cut(self) -> Iterator[Batch]:
        return map(dict, self.pairs())


def batches_in(bundles: Iterable[Bundle]) -> Iterator[Batch]:
    return chain.from_iterable(map(Bundle.cut, bundles))


def block_batches(columns: Mapping[Key, Column], batch_size: int) -> tuple[int, int]:
    """How many batches the first block has, and the largest."""
    batch_bytes = batch_size * (8 + sum(map(row_bytes, columns.values())))
    return max(1, budgets.FIRST_BLOCK_BYTES // batch_bytes), max(
        1, budgets.BLOCK_BYTES // batch_bytes
    )


def bounded(columns: Mapping[Key, Column], jobs: Iterator[Job]) -> Iterator[Job]:
    """Divide any job whose rows are much larger than the average that it was sized by."""
    each = list(columns.values())

    def divided(job: Job) -> Iterator[Job]:
        def size_of(start: int, stop: int) -> int:
            return bytes_together(each, job.part(start, stop).rows)

        return (
            job.part(*ends) for ends in within_budget(0, job.batches, size_of, budgets.BLOCK_BYTES)
        )

    return jobs if all(map(is_even, each)) else chain.from_iterable(map(divided, jobs))


def gather(columns: Mapping[Key, Column], job: Job) -> Bundle:
    return Bundle(
        job, dict(zip(columns, read_together(list(columns.values()), job.rows), strict=True))
    )


def gather_ahead(columns: Mapping[Key, Column], jobs: Iterator[Job]) -> Iterator[Bundle]:
    """The jobs' bundles in order. Threads start only if a second one is asked for."""
    if any(map(chunked_bytes, columns.values())):
        yield from _from_chunks(columns, jobs)
        return
    yield from (gather(columns, job) for job in islice(jobs, 1))
    yield from on_threads(partial(gather, columns), jobs, _THREADS, _THREADS)


def _from_chunks(columns: Mapping[Key, Column], jobs: Iterator[Job]) -> Iterator[Bundle]:
    def bundle(planned: tuple[Job, Reading]) -> Bundle:
        return Bundle(planned[0], dict(zip(columns, planned[1](), strict=True)))

    with started(list(columns.values())) as start:
        planned = ((job, start(job.rows)) for job in jobs)
        yield from on_threads(bundle, planned, _THREADS, _THREADS)


def endless_rows(count: int, batch_size: int, rng: Rng) -> Iterator[Array]:
    """Successive permutations as matrices of whole batches. None is drawn before it is needed."""
    order = np.arange(0)
    while True:
        fresh = [rng.permutation(count) for _ in range(-((len(order) - batch_size) // count))]
        order = np.concatenate([order, *fresh])
        used = len(order) - len(order) % batch_size
        yield order[:used].reshape(-1, batch_size)
        order = order[used:].copy()


def endless_batches(columns: Mapping[Key, Column], laps: Iterator[Array]) -> Iterator[Batch]:
    for lap in laps:
        whole = Job(lap.ravel(), len(lap))
        runs = growing_runs(0, len(lap), *block_batches(columns, lap.shape[1]))
        jobs = bounded(columns, starmap(whole.part, runs))
        yield from batches_in(gather_ahead(columns, jobs))
