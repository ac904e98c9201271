"""The stages that every batch goes through: plan, read, process and collate.

Each stage takes an iterator and gives one. Whoever asks for batches makes the plans, and an
exporter may hand the batches on.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat, starmap, tee
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from skds import budgets
from skds.columns.base import Block, Column, is_even, pieces_of, user_form
from skds.columns.fetching import ChunkPrefetcher
from skds.columns.reading import bytes_together, read_runs, within_budget
from skds.columns.watched import watched
from skds.engine.plans import BatchPlan
from skds.keys import Key

Batch: TypeAlias = dict[Key, Block]
Plan = TypeVar("Plan")

_READING_THREADS = 2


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
    columns: Mapping[Key, Column],
    plans: Iterable[BatchPlan],
    prefetching: type[ChunkPrefetcher] = ChunkPrefetcher,
) -> Iterator[BatchBlock]:
    """The stage "read": the rows of each plan, gathered on threads a little ahead of their use."""
    plans, ahead = tee(_within_budget(list(columns.values()), plans))
    runs = (plan.to_read for plan in ahead)
    sources = list(map(watched, columns.values()))
    for values in read_runs(sources, runs, _READING_THREADS, prefetching):
        yield BatchBlock(next(plans), dict(zip(columns, values, strict=True)))


def _within_budget(columns: list[Column], plans: Iterable[BatchPlan]) -> Iterable[BatchPlan]:
    """Divide any plan whose rows are much larger than the average that it was sized by."""

    def divided(plan: BatchPlan) -> Iterator[BatchPlan]:
        def size_of(start: int, stop: int) -> int:
            return bytes_together(columns, plan.part(start, stop).to_read)

        return starmap(plan.part, within_budget(0, plan.batches, size_of, budgets.BLOCK_BYTES))

    return plans if all(map(is_even, columns)) else chain.from_iterable(map(divided, plans))


def reading(columns: Mapping[Key, Column]) -> Pipeline[BatchPlan]:
    """The pipeline that gives the rows of these columns as they are."""
    return Pipeline(partial(read_blocks, columns))
