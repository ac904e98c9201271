"""The stage "read": the rows of each plan, gathered on threads a little ahead of their use."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain, starmap, tee
from typing import cast

from skds import budgets
from skds.columns.base import Block, Column, is_even
from skds.columns.chunking import Chunking
from skds.columns.planning import chunked_bytes, unwatched_files
from skds.columns.preparing import ChunkPlan, ChunkPool
from skds.columns.reading import read_runs, read_together, within_budget
from skds.columns.sizes import array_count, bytes_together
from skds.columns.watched import Watch
from skds.engine.pipeline import BatchBlock
from skds.engine.plans import BatchPlan
from skds.keys import Key
from skds.threads import ahead_of_use, cores, on_executor

_MOST_THREADS = 6  # Each holds a block.


class BlockReader:
    """Reads aligned columns for any number of passes."""

    def __init__(self, columns: Mapping[Key, Column]) -> None:
        self._columns, self._listed = columns, list(columns.values())
        self._watch = Watch(unwatched_files(self._listed))
        # Many small gathers would only pass Python's lock around.
        is_scattered = array_count(self._listed) * budgets.SMALL_BYTES > budgets.BLOCK_BYTES
        self._threads = 1 if is_scattered else min(max(2, cores()), _MOST_THREADS)

    def by_rows(self, plans: Iterable[BatchPlan]) -> Iterator[BatchBlock]:
        """Read each plan by its row numbers, which suits arrays, and files in stored order."""
        plans, ahead = tee(self._within_budget(plans))
        runs = (plan.to_read for plan in ahead)
        for values in read_runs(self._listed, runs, self._threads, self._checked):
            yield BatchBlock(next(plans), dict(zip(self._columns, values, strict=True)))

    def _checked(self, read: Callable[[], list[Block]]) -> list[Block]:
        return self._watch.around(lambda: list(map(self._watch.copy_of, read())))

    def chunk_first(
        self, chunking: Chunking, pinned: Mapping[Key, Column], plans: Iterable[BatchPlan]
    ) -> Iterator[BatchBlock]:
        """Read plans that name their chunks. Columns that lie in no chunks are read by rows."""
        chunked = {key: column for key, column in self._columns.items() if chunked_bytes(column)}
        others = {key: column for key, column in self._columns.items() if key not in chunked}

        def block(plan: BatchPlan, gather: Callable[[], list[Block]]) -> BatchBlock:
            blocks = [*read_together(list(others.values()), plan.to_read), *gather()]
            values = dict(zip([*others, *chunked], blocks, strict=True))
            return BatchBlock(plan, {key: values[key] for key in self._columns})

        copies = [pinned[key] for key in chunked if pinned]
        with closing(ChunkPool(list(chunked.values()), chunking, copies, self._watch)) as pool:
            reads: Iterable[Callable[[], BatchBlock]] = (
                partial(block, plan, pool.request(cast(ChunkPlan, plan.chunks)))
                for plan in self._within_budget(plans)
            )
            reads = ahead_of_use(reads, pool.lead)
            yield from on_executor(self._watch.around, reads, pool.threads, self._threads)

    def _within_budget(self, plans: Iterable[BatchPlan]) -> Iterable[BatchPlan]:
        """Divide any plan whose rows are much larger than the average that it was sized by."""

        def divided(plan: BatchPlan) -> Iterator[BatchPlan]:
            def size_of(start: int, stop: int) -> int:
                return bytes_together(self._listed, plan.part(start, stop).to_read)

            return starmap(plan.part, within_budget(0, plan.batches, size_of, budgets.BLOCK_BYTES))

        is_fixed = all(map(is_even, self._listed))
        return plans if is_fixed else chain.from_iterable(map(divided, plans))
