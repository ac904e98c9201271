"""Orders of rows that can be read from any position on."""

import math
import threading
from collections.abc import Callable
from typing import Protocol

import numpy as np

from skds import budgets
from skds.randomness import Purpose, stream
from skds.values import Array

SLOW_TO_DRAW = range(1 << 16, budgets.STORED_PERMUTATION_ROWS + 1)
_FEISTEL_ROUNDS = 6
_STRATA = 128


class Order(Protocol):
    """Row numbers, read by slices that lie within it. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> Array: ...


class InOrder:
    """The rows as they are stored."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, positions: slice) -> Array:
        return np.arange(positions.start, positions.stop)


def permutation(count: int, rng: np.random.Generator) -> Order:
    return (
        rng.permutation(count) if count <= budgets.STORED_PERMUTATION_ROWS else Feistel(count, rng)
    )


class Feistel(InOrder):
    """A random permutation that takes no time to start and the square root of the memory."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        super().__init__(count)
        self._side = math.isqrt(count - 1) + 1
        self._tables = rng.integers(self._side, size=(_FEISTEL_ROUNDS, self._side))

    def __getitem__(self, positions: slice) -> Array:
        rows = self._permuted(super().__getitem__(positions))
        # The square is a little larger than the count: go on from what falls outside.
        while len(outside := np.flatnonzero(rows >= len(self))):
            rows[outside] = self._permuted(rows[outside])
        return rows

    def _permuted(self, numbers: Array) -> Array:
        left, right = np.divmod(numbers, self._side)
        for table in self._tables:
            left += table.take(right)
            left -= self._side * (left >= self._side)
            left, right = right, left
        return left * self._side + right


def chunk_layout(row_bytes: int, batch_size: int) -> tuple[int, int]:
    """The rows in a chunk, and in the window within which chunks are mixed."""
    chunk = max(1, budgets.SHUFFLED_RUN_BYTES // (row_bytes + 8))  # a row's number takes memory too
    return chunk, max(1, _STRATA * chunk // batch_size) * batch_size


class Chunked(InOrder):
    """Runs of neighbouring rows in random order, shuffled within a window.

    Each window draws one chunk from every stretch of the data, so that it is a fair sample even
    of data that are sorted by class.
    """

    def __init__(self, count: int, chunk: int, window: int, seed: int, epoch: int) -> None:
        super().__init__(count)
        self._chunk, self._window, self._seed, self._epoch = chunk, window, seed, epoch
        rng = stream(seed, Purpose.ORDER, epoch)
        self._shift = int(rng.integers(count))  # other chunk borders in each epoch
        borders = np.arange(1, _STRATA) * (count // chunk) // _STRATA
        strata = np.split(np.arange(count // chunk), borders)
        turns = np.full((max(map(len, strata)), _STRATA), -1)
        for place, stratum in zip(rng.permutation(_STRATA), strata, strict=True):
            turns[: len(stratum), place] = rng.permutation(stratum)
        self._chunks = np.append(turns[turns >= 0], count // chunk)  # the short one comes last
        self._latest = -1, np.arange(0)

    def __getitem__(self, positions: slice) -> Array:
        return across(self._mixed, self._window, positions.start, positions.stop)

    def _mixed(self, number: int) -> Array:
        latest, rows = self._latest
        if latest != number:
            first = number * self._window
            rng = stream(self._seed, Purpose.ORDER, self._epoch, number)
            places = first + rng.permutation(min(self._window, len(self) - first))
            slots, within = np.divmod(places, self._chunk)
            rows = (self._chunks[slots] * self._chunk + within + self._shift) % len(self)
            self._latest = number, rows
        return rows


def across(piece: Callable[[int], Order], size: int, start: int, stop: int) -> Array:
    """The positions from `start` to `stop` of pieces of one `size` that lie end to end."""
    if start == stop:
        return np.arange(0)
    runs = [
        piece(number)[max(0, start - number * size) : min(size, stop - number * size)]
        for number in range(start // size, (stop - 1) // size + 1)
    ]
    return runs[0] if len(runs) == 1 else np.concatenate(runs)


class Laps:
    """Orders of one length, end to end without end."""

    def __init__(self, order_of: Callable[[int], Order], draws_ahead: bool = False) -> None:
        self._order_of, self._draws_ahead = order_of, draws_ahead
        self._latest = 0, order_of(0)
        self._next: tuple[int, threading.Thread, list[Order]] | None = None
        self.length = len(self._latest[1])

    def rows(self, start: int, stop: int) -> Array:
        rows = across(self._lap, self.length, start, stop)
        if self._draws_ahead and stop % self.length > self.length // 2:
            self._draw(stop // self.length + 1)
        return rows

    def _draw(self, number: int) -> None:
        """Draw an order while the one before is in use, as it takes a fifth of a fast epoch."""
        if self._next is None or self._next[0] != number:
            drawn: list[Order] = []
            thread = threading.Thread(target=lambda: drawn.append(self._order_of(number)))
            thread.start()
            self._next = number, thread, drawn

    def _lap(self, number: int) -> Order:
        latest, order = self._latest
        if latest != number:
            upcoming, drawn = self._next, []
            if upcoming is not None and upcoming[0] == number:
                upcoming[1].join()
                drawn = upcoming[2]  # which is empty in a forked child
            order = drawn[0] if drawn else self._order_of(number)
            if len(order) != self.length:
                raise ValueError(
                    f"The sampler gave {self.length} rows for epoch 0 but {len(order)} for epoch "
                    f"{number}. Every epoch must have the same number."
                )
            self._latest = number, order
        return order
