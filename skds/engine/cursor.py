"""The one owner of the position that a loader's consumer has reached."""

import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from skds.columns.base import row_numbers
from skds.engine.feed import Feed
from skds.engine.pipeline import Batch
from skds.engine.state import Position
from skds.keys import T
from skds.skdict import Value


class BatchesTaken(Protocol):
    """Tells how far a consumer has got in a block, without a call for each batch."""

    def numbered(self, block: Value) -> Value:
        """Prepare a block to be handed out, and begin to count its batches."""

    def taken(self) -> int:
        """Count the batches that have been taken of the latest block."""

    def recall(self) -> None:
        """Make the consumer drop what is left of its block, and ask again."""


def _taken_over() -> RuntimeError:
    return RuntimeError("A newer loop, or a loaded state, has taken over this loader.")


class Cursor:
    """Hands out a feed's batches and any replays. Only that and `seek` move it."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._position = self._start_of(feed.options.initial_epoch)
        self._is_resuming = False  # so that the next loop finishes the epoch
        self._is_between_passes = False  # so that the next pass over blocks goes straight on
        self._loop = object()
        self._counter: BatchesTaken | None = None  # while a block is out
        self._counted = 0
        # An older loop may still be making a batch on another thread, such as one that prefetches.
        self._lock = threading.RLock()

    @property
    def position(self) -> Position:
        """A copy of the position."""
        with self._lock:
            self._count_taken()
            return replace(self._position, replay=self._position.replay.copy())

    def seek(self, position: Position) -> None:
        """End any loop, and have the next one finish the epoch of this position."""
        with self._lock:
            self._take_over()
            self._position, self._is_resuming, self._is_between_passes = position, True, False

    def seek_epoch(self, epoch: int) -> None:
        """Have the next loop give this epoch. If it would do so anyway, keep the position."""
        position = self.position
        if position.epoch + (position.is_within_epoch and not self._is_resuming) != epoch:
            self.seek(self._start_of(epoch))

    def replay(self, rows: Value) -> None:
        with self._lock:
            self._position.replay += row_numbers(np.atleast_1d(rows), self.feed.count).tolist()
            if self._counter is not None and self._is_replay_full:
                self._counter.recall()

    def iterate(
        self,
        planned_from: Callable[[int, int], Iterator[T]],
        from_batch: Callable[[Batch], T],
        counter: BatchesTaken | None = None,
    ) -> Iterator[T]:
        """Yield one epoch, or the rest of a resumed one, with replays in between.

        `planned_from` gives an epoch's items from a step on, and `from_batch` makes one of a
        replay. With a `counter`, items are blocks of batches that have `len` and `part`. A pass
        then has an epoch's number of batches, so replays push the epoch's end into the next.
        """
        steps, has_blocks = self.feed.schedule.steps, counter is not None
        with self._lock:
            loop, position = self._take_over(), self._position
            left = steps - (position.step if self._is_resuming else 0)
            goes_on = self._is_resuming or (has_blocks and self._is_between_passes)
            if position.is_within_epoch and not goes_on:
                position.end_epoch()
            self._is_resuming = self._is_between_passes = False
        planned: Iterator[T] | None = None
        held: Value = None  # the rest of a block
        while left:
            if self._loop is not loop:
                raise _taken_over()
            if replayed := self._due_replay() if position.replay else None:
                item = from_batch(self.feed.replayed(np.array(replayed), position.global_step))
            else:
                planned = planned or planned_from(position.epoch, position.step)
                if counter is None:
                    item = next(planned)
                else:
                    held = held or next(planned)
                    # The last batch of an epoch or a pass goes alone, so handing it over ends that.
                    count = min(len(held), left - 1, steps - position.step - 1)
                    if count > 1 and not self._is_replay_full:
                        taken = yield from self._lend(loop, held.part(0, count), counter)
                        held, left = held.part(taken, len(held)), left - taken
                        continue
                    item, held = held.part(0, 1), held.part(1, len(held))
            with self._lock:
                if self._loop is not loop:
                    raise _taken_over()
                if replayed:
                    position.pass_replay(len(replayed))
                else:
                    position.advance(1)
                if position.step == steps:
                    position.end_epoch()
                    planned = None
                left -= has_blocks or not replayed
                self._is_between_passes = has_blocks and not left
            yield item

    def _lend(self, loop: object, block: T, counter: BatchesTaken) -> Generator[T, None, int]:
        """Yield a block, and return how many of its batches the consumer then took."""
        with self._lock:
            if self._loop is not loop:
                raise _taken_over()
            block, self._counter, self._counted = counter.numbered(block), counter, 0
        yield block
        with self._lock:
            if self._loop is not loop:
                raise _taken_over()
            self._count_taken()
            self._counter = None
            return self._counted

    def _start_of(self, epoch: int) -> Position:
        return Position(epoch=epoch, global_step=epoch * self.feed.schedule.steps)

    def _count_taken(self) -> None:
        """Advance by the batches that were taken from a block that is out."""
        if self._counter is not None and (fresh := self._counter.taken() - self._counted):
            self._counted += fresh
            self._position.advance(fresh)

    def _take_over(self) -> object:
        """End the running loop, and return the token of the next."""
        if self._counter is not None:
            self._counter.recall()
        self._count_taken()
        self._counter, self._loop = None, object()
        return self._loop

    @property
    def _is_replay_full(self) -> bool:
        return len(self._position.replay) >= self.feed.options.batch_size

    def _due_replay(self) -> list[int]:
        """Return the rows of a batch from the replay queue, if one is due."""
        position, options = self._position, self.feed.options
        is_last = position.step == self.feed.schedule.steps - 1
        is_due = self._is_replay_full or (is_last and not options.drop_remainder)
        return position.replay[: options.batch_size] if is_due and position.may_replay else []
