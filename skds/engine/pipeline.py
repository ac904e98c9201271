"""The stages that every batch goes through: plan, read, process and collate.

Each stage takes an iterator and gives one. Whoever asks for batches makes the plans, and an
exporter may hand the batches on.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat, starmap, tee
from operator import call
from typing import Generic, NamedTuple, TypeAlias, TypeVar, cast

from skds import budgets
from skds.columns.base import Block, Column, is_even, pieces_of, user_form
from skds.columns.chunking import Chunking
from skds.columns.planning import chunked_bytes
from skds.columns.preparing import ChunkPlan, ChunkPool
from skds.columns.reading import read_runs, read_together, within_budget
from skds.columns.sizes import array_count, bytes_together
from skds.columns.watched import watched
from skds.engine.plans import BatchPlan
from skds.keys import Key
from skds.threads import ahead_of_use, cores, on_executor

Batch: TypeAlias = dict[Key, Block]
Plan = TypeVar("Plan")

_MOST_READING_THREADS = 6  # Each holds a block.


class BatchBlock(NamedTuple):
    """The batches of one plan, end to end. Reading many at once is far quicker."""

    plan: BatchPlan
    values: Batch

    def batches(self) -> Iterator[Batch]:
        if self.plan.batches == 1:
            return iter([{key: user_form(values) for key, values in self.values.items()}])
        pieces = (pieces_of(values, self.plan.batches) for values in self.values.values())
        return map(dict, map(zip, repeat(list(self.values)), zip(*pieces, strict=True)))


def cut(blocks: Iterable[BatchBlock]) -> Iterator[Batch]:
    """The stage "process" where there are no functions to run."""
    return chain.from_iterable(map(BatchBlock.batches, blocks))


@dataclass(frozen=True)
class Pipeline(Generic[Plan]):
    read: Callable[[Iterable[Plan]], Iterator[BatchBlock]]
    process: Callable[[Iterable[BatchBlock]], Iterator[Batch]] = cut
    collate: Callable[[Batch], Batch] | None = None

    def batches(self, plans: Iterable[Plan]) -> Iterator[Batch]:
        blocks = self.read(plans)
        batches = self.process(blocks)
        return batches if self.collate is None else map(self.collate, batches)

    @property
    def only_reads(self) -> bool:
        """Whether batches are mere slices of the blocks, so that an exporter may do the cutting."""
        return self.process is cut and self.collate is None


def read_blocks(
    columns: Mapping[Key, Column], threads: int, plans: Iterable[BatchPlan]
) -> Iterator[BatchBlock]:
    """Read the rows of each plan, on threads and a little ahead of their use."""
    plans, ahead = tee(_within_budget(list(columns.values()), plans))
    runs = (plan.to_read for plan in ahead)
    for values in read_runs(list(columns.values()), runs, threads):
        yield BatchBlock(next(plans), dict(zip(columns, values, strict=True)))


def read_chunk_first(
    columns: Mapping[Key, Column],
    chunking: Chunking,
    pinned: Mapping[Key, Column],
    plans: Iterable[BatchPlan],
) -> Iterator[BatchBlock]:
    """Read plans that name their chunks. Columns that lie in no chunks are read row by row."""
    chunked = {key: column for key, column in columns.items() if chunked_bytes(column)}
    others = {key: column for key, column in columns.items() if key not in chunked}

    def block(plan: BatchPlan, gather: Callable[[], list[Block]]) -> BatchBlock:
        values = dict(zip(others, read_together(list(others.values()), plan.to_read), strict=True))
        values |= zip(chunked, gather(), strict=True)
        return BatchBlock(plan, {key: values[key] for key in columns})

    copies = [pinned[key] for key in chunked if pinned]
    with closing(ChunkPool(list(chunked.values()), chunking, copies)) as pool:
        plans = _within_budget(list(columns.values()), plans)
        reads: Iterable[Callable[[], BatchBlock]]
        reads = (partial(block, plan, pool.request(cast(ChunkPlan, plan.chunks))) for plan in plans)
        reads = ahead_of_use(reads, pool.lead)
        yield from on_executor(call, reads, pool.threads, _most_threads())


def _most_threads() -> int:
    return min(max(2, cores()), _MOST_READING_THREADS)


def reading_threads(columns: Iterable[Column]) -> int:
    """Choose how many threads read. Many small gathers would only pass Python's lock around."""
    is_scattered = array_count(columns) * budgets.SMALL_BYTES > budgets.BLOCK_BYTES
    return 1 if is_scattered else _most_threads()


def _within_budget(columns: list[Column], plans: Iterable[BatchPlan]) -> Iterable[BatchPlan]:
    """Divide any plan whose rows are much larger than the average that it was sized by."""

    def divided(plan: BatchPlan) -> Iterator[BatchPlan]:
        def size_of(start: int, stop: int) -> int:
            return bytes_together(columns, plan.part(start, stop).to_read)

        return starmap(plan.part, within_budget(0, plan.batches, size_of, budgets.BLOCK_BYTES))

    return plans if all(map(is_even, columns)) else chain.from_iterable(map(divided, plans))


def reading(columns: Mapping[Key, Column]) -> Pipeline[BatchPlan]:
    """The pipeline that gives the rows of these columns as they are."""
    columns = {key: watched(column) for key, column in columns.items()}
    return Pipeline(partial(read_blocks, columns, reading_threads(columns.values())))
