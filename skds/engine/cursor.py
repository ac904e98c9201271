"""The position that a loader's consumer has reached in its feed."""

from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Protocol, Self, TypeVar

import numpy as np

from skds.columns.base import row_numbers
from skds.engine.bundles import Batch
from skds.engine.feed import Feed
from skds.engine.state import Position, restored
from skds.keys import T
from skds.skdict import Value


class Parcel(Sized, Protocol):
    """Some batches that are handed over together."""

    def part(self, start: int, stop: int) -> Self: ...


class Receipts(Protocol):
    """What tells how far a consumer has got in a parcel, without a call for each batch."""

    def taken(self) -> int:
        """How many batches of parcels have been taken, in all."""

    def recall(self) -> None:
        """Make the consumer drop what is left of its parcel, and ask again."""


P = TypeVar("P", bound=Parcel)


class Cursor:
    """Hands out a feed's batches and any replays, and counts them."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        first = feed.options.initial_epoch
        self._at = Position(epoch=first, global_step=first * feed.schedule.steps)
        self._is_resuming = False
        self._is_between_passes = False
        self._loop = object()
        self._receipts: Receipts | None = None  # while a parcel is out
        self._counted = 0

    @property
    def at(self) -> Position:
        if self._receipts is not None:
            fresh = self._receipts.taken() - self._counted
            self._counted += fresh
            if fresh:
                self._at.advance(fresh)
        return self._at

    def _recall(self) -> None:
        if self._receipts is not None:
            self._receipts.recall()

    def replay(self, rows: Value) -> None:
        self._at.replay += row_numbers(np.atleast_1d(rows), self.feed.count).tolist()
        if len(self._at.replay) >= self.feed.options.batch_size:
            self._recall()

    def load(self, state: Mapping[str, Value]) -> None:
        position = restored(self.feed, state)
        self._take_over()
        self._at = position
        self._is_resuming = True
        self._is_between_passes = False

    def _take_over(self) -> object:
        self._recall()
        self._at, self._receipts, self._loop = self.at, None, object()
        return self._loop

    def _start(self) -> None:
        if self._at.is_within_epoch and not self._is_resuming:
            self._at.end_epoch()
        self._is_resuming = self._is_between_passes = False

    def _refuse_stale(self, loop: object) -> None:
        if self._loop is not loop:
            raise RuntimeError("A newer loop, or a loaded state, has taken over this loader.")

    def _due_replay(self) -> Batch | None:
        at, options = self._at, self.feed.options
        is_last = at.step == self.feed.schedule.steps - 1
        fewest = 1 if is_last and not options.drop_remainder else options.batch_size
        if len(at.replay) < fewest or not at.may_replay:
            return None
        batch = self.feed.replayed(np.array(at.replay[: options.batch_size]), at.global_step)
        del at.replay[: options.batch_size]
        at.global_step, at.may_replay = at.global_step + 1, False
        return batch

    def epoch(self, make: Callable[[Value], T]) -> Iterator[T]:
        """One epoch, or the rest of a resumed one. `make` gets each batch as a dict would."""
        loop = self._take_over()
        self._start()
        at, steps = self._at, self.feed.schedule.steps
        planned = map(make, self.feed.pairs(at.epoch, at.step))
        for step in range(at.step + 1, steps + 1):
            if at.replay or self._loop is not loop:
                self._refuse_stale(loop)
                if (replayed := self._due_replay()) is not None:
                    yield make(replayed)
                    self._refuse_stale(loop)
            batch = next(planned)
            at.step, at.global_step, at.may_replay = step, at.global_step + 1, True
            if step == steps:
                at.end_epoch()
            yield batch

    def parcels(
        self,
        planned_from: Callable[[int, int], Iterator[P]],
        single: Callable[[Batch], P],
        receipts: Receipts,
    ) -> Iterator[P]:
        """An epoch's number of batches, so that replays push its end into the next pass."""
        loop, steps = self._take_over(), self.feed.schedule.steps
        at = self._at
        left = steps - (at.step if self._is_resuming else 0)
        if not self._is_between_passes:
            self._start()
        planned, held = planned_from(at.epoch, at.step), None
        while left:
            self._refuse_stale(loop)
            before = at.global_step
            self._is_between_passes = left == 1
            if (replayed := self._due_replay()) is not None:
                yield single(replayed)
            else:
                held = held or next(planned)
                is_replay_next = len(at.replay) >= self.feed.options.batch_size
                count = 1 if is_replay_next else min(len(held), left - 1, steps - at.step - 1)
                if count > 1:
                    self._receipts, self._counted = receipts, receipts.taken()
                    yield held.part(0, count)
                    self._refuse_stale(loop)
                    at, self._receipts = self.at, None
                else:  # one batch is taken as it is handed over, and needs no receipt
                    at.advance(1)
                    if at.step == steps:
                        at.end_epoch()
                        planned = planned_from(at.epoch, 0)
                    yield held.part(0, 1)
                held = held.part(at.global_step - before, len(held))
            left -= at.global_step - before
