"""The one owner of the position that a consumer has reached in a feed."""

from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Protocol, Self, TypeVar

import numpy as np

from skds.columns.base import row_numbers
from skds.engine.feed import Feed
from skds.engine.pipeline import Batch
from skds.engine.state import Position, restored
from skds.keys import T
from skds.skdict import Value


class _Batches(Sized, Protocol):
    """Some batches that are handed over together."""

    def part(self, start: int, stop: int) -> Self: ...


class BatchesTaken(Protocol):
    """Tells how far a consumer has got in a block, without a call for each batch."""

    def taken(self) -> int:
        """How many batches of blocks have been taken, in all."""

    def recall(self) -> None:
        """Make the consumer drop what is left of its block, and ask again."""


P = TypeVar("P", bound=_Batches)


class Cursor:
    """Hands out a feed's batches and any replays, and counts them."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        first = feed.options.initial_epoch
        self._position = Position(epoch=first, global_step=first * feed.schedule.steps)
        self._is_resuming = False
        self._is_between_passes = False
        self._loop = object()
        self._counter: BatchesTaken | None = None  # while a block is out
        self._counted = 0

    @property
    def position(self) -> Position:
        if self._counter is not None:
            fresh = self._counter.taken() - self._counted
            self._counted += fresh
            if fresh:
                self._position.advance(fresh)
        return self._position

    def _recall(self) -> None:
        if self._counter is not None:
            self._counter.recall()

    def replay(self, rows: Value) -> None:
        self._position.replay += row_numbers(np.atleast_1d(rows), self.feed.count).tolist()
        if len(self._position.replay) >= self.feed.options.batch_size:
            self._recall()

    def load(self, state: Mapping[str, Value]) -> None:
        position = restored(self.feed, state)
        self._take_over()
        self._position = position
        self._is_resuming = True
        self._is_between_passes = False

    def _take_over(self) -> object:
        self._recall()
        self._position, self._counter, self._loop = self.position, None, object()
        return self._loop

    def _start(self) -> None:
        if self._position.is_within_epoch and not self._is_resuming:
            self._position.end_epoch()
        self._is_resuming = self._is_between_passes = False

    def _refuse_stale(self, loop: object) -> None:
        if self._loop is not loop:
            raise RuntimeError("A newer loop, or a loaded state, has taken over this loader.")

    def _due_replay(self) -> Batch | None:
        position, options = self._position, self.feed.options
        is_last = position.step == self.feed.schedule.steps - 1
        fewest = 1 if is_last and not options.drop_remainder else options.batch_size
        if len(position.replay) < fewest or not position.may_replay:
            return None
        batch = self.feed.replayed(
            np.array(position.replay[: options.batch_size]), position.global_step
        )
        del position.replay[: options.batch_size]
        position.global_step, position.may_replay = position.global_step + 1, False
        return batch

    def begin_pass(self) -> int:
        """Take a whole epoch, for a consumer that does not report its steps."""
        self._position.end_epoch()
        return self._position.epoch - 1

    def end_pass(self, epoch: int) -> None:
        """Such an epoch was counted when it began."""

    def epoch(self, make: Callable[[Batch], T]) -> Iterator[T]:
        """One epoch, or the rest of a resumed one. `make` gives each batch its class."""
        loop = self._take_over()
        self._start()
        position, steps = self._position, self.feed.schedule.steps
        planned = map(make, self.feed.batches(position.epoch, position.step))
        for step in range(position.step + 1, steps + 1):
            if position.replay or self._loop is not loop:
                self._refuse_stale(loop)
                if (replayed := self._due_replay()) is not None:
                    yield make(replayed)
                    self._refuse_stale(loop)
            batch = next(planned)
            position.step, position.global_step, position.may_replay = (
                step,
                position.global_step + 1,
                True,
            )
            if step == steps:
                position.end_epoch()
            yield batch

    def blocks(
        self,
        planned_from: Callable[[int, int], Iterator[P]],
        single: Callable[[Batch], P],
        counter: BatchesTaken,
    ) -> Iterator[P]:
        """An epoch's number of batches, so that replays push its end into the next pass."""
        loop, steps = self._take_over(), self.feed.schedule.steps
        position = self._position
        left = steps - (position.step if self._is_resuming else 0)
        if not self._is_between_passes:
            self._start()
        planned, held = planned_from(position.epoch, position.step), None
        while left:
            self._refuse_stale(loop)
            before = position.global_step
            self._is_between_passes = left == 1
            if (replayed := self._due_replay()) is not None:
                yield single(replayed)
            else:
                held = held or next(planned)
                is_replay_next = len(position.replay) >= self.feed.options.batch_size
                count = 1 if is_replay_next else min(len(held), left - 1, steps - position.step - 1)
                if count > 1:
                    self._counter, self._counted = counter, counter.taken()
                    yield held.part(0, count)
                    self._refuse_stale(loop)
                    position, self._counter = self.position, None
                else:  # one batch is taken as it is handed over, and needs no counter
                    position.advance(1)
                    if position.step == steps:
                        position.end_epoch()
                        planned = planned_from(position.epoch, 0)
                    yield held.part(0, 1)
                held = held.part(position.global_step - before, len(held))
            left -= position.global_step - before
