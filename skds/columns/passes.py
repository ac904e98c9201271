"""A pass of one function over the blocks of some columns, here or on the user's executor."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from itertools import groupby
from typing import TypeVar

import cloudpickle
import numpy as np

from skds.columns.base import Column
from skds.columns.chunking import chunking_of
from skds.columns.fetching import ChunkPrefetcher
from skds.columns.planning import PlannedRead
from skds.columns.reading import chunk_slices, read_runs
from skds.progress import Advance
from skds.sending import pickled_for_worker
from skds.threads import cores, on_executor

T = TypeVar("T")

_FEWEST_TASKS_AHEAD = 16


def map_blocks(
    func: Callable[..., T],
    columns: Sequence[Column],
    executor: Executor | None = None,
    advance: Advance = lambda rows: None,
    widen: int = 1,
) -> Iterator[T]:
    """``func(*blocks)`` for one run of rows after another. The runs are the same either way."""
    runs = list(chunk_slices(*columns, widen=widen))
    if executor is None:
        results = (func(*blocks) for blocks in read_runs(columns, runs))
    elif not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
    else:
        tasks = (_packed(func, columns, own) for own in _by_chunk(columns, runs))
        done = on_executor(_carried_out, tasks, executor, max(_FEWEST_TASKS_AHEAD, 2 * cores()))
        results = (result for packed in done for result in pickle.loads(packed))
    for run, result in zip(runs, results, strict=True):
        yield result
        advance(run.stop - run.start)


def _by_chunk(columns: Sequence[Column], runs: list[slice]) -> list[list[slice]]:
    """Runs that start in one stored chunk are one task, so a large chunk is not read often."""
    chunking = chunking_of(columns)
    if chunking is None or chunking.rows is not None:
        return [[run] for run in runs]
    return [
        list(own)
        for _, own in groupby(runs, lambda r: np.searchsorted(chunking.borders, r.start, "right"))
    ]


def _packed(func: Callable[..., object], columns: Sequence[Column], runs: list[slice]) -> bytes:
    """With cloudpickle, since most executors cannot send a lambda or a notebook's function."""
    return pickled_for_worker((func, [PlannedRead(columns, run).detached() for run in runs]))


def _carried_out(task: bytes) -> bytes:
    func, readings = pickle.loads(task)
    with closing(ChunkPrefetcher()) as prefetcher:
        return cloudpickle.dumps(
            [func(*readings.pop(0).start(prefetcher.begin_read())()) for _ in range(len(readings))]
        )
