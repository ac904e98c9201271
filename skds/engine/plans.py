"""The stage "plan": which rows the next batches have."""

import math
from collections.abc import Collection, Iterator
from itertools import starmap
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Column, Rows
from skds.columns.chunking import chunks_of
from skds.columns.preparing import ChunkPlan
from skds.columns.sizes import array_count, reading_bytes
from skds.engine.seeding import seeds_along
from skds.randomness import Rng
from skds.values import Array


class BatchPlan(NamedTuple):
    """The rows of some batches of one size, and where in the run the first of them stands."""

    rows: Array | range
    batches: int = 1
    purpose: tuple[int, ...] = ()  # of its random numbers, with the epoch if it has one
    step: int = 0
    first_place: int = 0  # of this rank's share of a batch
    chunks: ChunkPlan | None = None  # if the rows come from an order over chunks

    @property
    def to_read(self) -> Rows:
        """Neighbouring rows are read as a slice, which need not copy them."""
        return slice(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    def part(self, start: int, stop: int) -> "BatchPlan":
        size = len(self.rows) // self.batches
        run, chunks = slice(start * size, stop * size), self.chunks
        if chunks is not None:
            later = chunks_of(chunks.addresses[run.stop :])
            chunks = ChunkPlan(chunks.addresses[run], np.append(chunks.unfinished, later))
        step = self.step + start
        return self._replace(rows=self.rows[run], batches=stop - start, step=step, chunks=chunks)

    def seeds(self, seed: int) -> Iterator[np.random.SeedSequence]:
        """Give the seed of each batch's random numbers."""
        steps = np.arange(self.step, self.step + self.batches)
        return seeds_along(seed, *self.purpose, steps, self.first_place)


def block_batches(columns: Collection[Column], batch_size: int) -> tuple[int, int]:
    """How many batches the first block has, and how many the largest."""
    size = batch_size * (8 + reading_bytes(list(columns)))
    # Each array that is read has a cost of its own, which only a large block makes up for.
    arrays = array_count(columns) * budgets.ARRAY_BYTES
    first = min(max(budgets.FIRST_BLOCK_BYTES, arrays), budgets.BLOCK_BYTES)
    largest = min(max(budgets.BLOCK_BYTES, 4 * arrays), 2 * budgets.BLOCK_BYTES)
    return max(1, first // size), max(1, largest // size)


def growing_runs(start: int, stop: int, first: int, largest: int) -> Iterator[tuple[int, int]]:
    """Cover a range with runs that start short, so that the first batch comes soon."""
    while start < stop:
        end = min(stop, start + first)
        yield start, end
        start, first = end, min(4 * first, largest)


def plans_of(columns: Collection[Column], rows: Array | range, size: int) -> Iterator[BatchPlan]:
    """Plans for these rows in batches of `size`, and for any short batch that is left."""
    full = len(rows) // size
    whole = BatchPlan(rows[: full * size], full)
    yield from starmap(whole.part, growing_runs(0, full, *block_batches(columns, size)))
    if len(rows) % size:
        yield BatchPlan(rows[full * size :])


def endless_rows(count: int, batch_size: int, rng: Rng) -> Iterator[Array]:
    """Successive permutations as matrices of whole batches. None is drawn before it is needed."""
    order = np.arange(0)
    while True:
        lacking = batch_size - len(order)
        fresh = [rng.permutation(count) for _ in range(math.ceil(lacking / count))]
        order = np.concatenate([order, *fresh])
        used = len(order) - len(order) % batch_size
        yield order[:used].reshape(-1, batch_size)
        order = order[used:].copy()
