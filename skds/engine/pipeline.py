"""The stages that every batch goes through: plan, read, process and collate.

Each stage takes an iterator and gives one. Whoever asks for batches makes the plans, and an
exporter may hand the batches on.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from skds.columns.base import Block, pieces_of, user_form
from skds.engine.plans import BatchPlan
from skds.keys import Key

Batch: TypeAlias = dict[Key, Block]
Plan = TypeVar("Plan")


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
