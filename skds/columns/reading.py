"""Reading aligned columns together, at once or in runs that fit the budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from operator import call
from typing import TypeAlias, cast

from skds import budgets
from skds.columns.base import (
    Block,
    Column,
    Rows,
    is_even,
    read,
    run_slices,
)
from skds.columns.fetching import ChunkPrefetcher
from skds.columns.planning import PlannedRead, chunked_bytes, is_view
from skds.columns.sizes import bytes_together, reading_bytes
from skds.threads import ahead_of_use, on_threads

_READS_AHEAD = 2
_Read: TypeAlias = Callable[[], list[Block]]


def read_together(columns: Sequence[Column], rows: Rows) -> list[Block]:
    """Read the same `rows` of each column, as `read` gives them."""
    if any(map(is_view, columns)):
        return PlannedRead(columns, rows)()
    return [read(column, rows) for column in columns]


def within_budget(
    start: int, stop: int, size_of: Callable[[int, int], int], budget: int
) -> Iterator[tuple[int, int]]:
    """Halve a range until each piece is not far over the budget, or has just one member."""
    if stop - start > 1 and size_of(start, stop) > 2 * budget:
        middle = (start + stop) // 2
        yield from within_budget(start, middle, size_of, budget)
        yield from within_budget(middle, stop, size_of, budget)
    else:
        yield start, stop


def chunk_slices(*columns: Column, widen: int = 1) -> Iterator[slice]:
    """Cover aligned columns in bounded chunks; `widen` allows for wider temporaries."""
    budget = budgets.PASS_BYTES // widen
    runs = run_slices(len(columns[0]), max(1, budget // reading_bytes(columns)))
    if all(map(is_even, columns)):
        return runs

    def size_of(start: int, stop: int) -> int:
        return bytes_together(columns, slice(start, stop))

    return (slice(*ends) for r in runs for ends in within_budget(r.start, r.stop, size_of, budget))


def chunks(*columns: Column, widen: int = 1) -> Iterator[list[Block]]:
    return read_runs(columns, chunk_slices(*columns, widen=widen))


def read_runs(
    columns: Sequence[Column],
    runs: Iterable[Rows],
    threads: int = 0,
    run: Callable[[_Read], list[Block]] = call,
) -> Iterator[list[Block]]:
    """Read one run after another. A stored chunk that several in a row need is fetched once.

    With `threads`, so many reads are carried out ahead of their use. `run` carries out each.
    """
    with closing(ChunkPrefetcher()) as prefetcher:
        reads: Iterator[_Read]
        if any(map(chunked_bytes, columns)):
            reads = (PlannedRead(columns, rows).start(prefetcher.begin_read()) for rows in runs)
            reads = reads if threads else ahead_of_use(reads, _READS_AHEAD)
        else:
            reads = (partial(read_together, columns, rows) for rows in runs)
            yield from map(run, islice(reads, 1))  # A single read needs no threads.
        if threads:
            yield from on_threads(run, cast(Iterator[_Read], reads), threads, threads)
        else:
            yield from map(run, reads)
