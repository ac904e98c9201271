"""Cutting a supply of arrays into runs."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BATCH_ROWS, whole_number
from skds.pickling import public
from skds.skdict import Value
from skds.values import joined


@public
class GetNextSlice:
    """Hand out consecutive slices of the arrays that a function supplies.

    Parameters
    ----------
    next : callable
        Returns the next array. It is called when the current one is used up.

    Examples
    --------
    >>> slices = GetNextSlice(lambda: np.arange(5))
    >>> slices(3), slices(3), slices(3)
    (array([0, 1, 2]), array([3, 4]), array([0, 1, 2]))
    """

    def __init__(self, next: Callable[[], ArrayLike]) -> None:
        self._next = next
        self._rest: Value = ()

    def __call__(self, n: int) -> Value:
        """Return up to `n` more items of the current array."""
        n = whole_number("n", n)
        if not len(self._rest):
            self._rest = self._next()
        taken, self._rest = self._rest[:n], self._rest[n:]
        return taken

    def iter(self, n: int, fill: bool = True, times: float = math.inf) -> Iterator[Value]:
        """Yield batches of `n` items, never an empty one.

        Parameters
        ----------
        n : int
            Items in a batch.
        fill : bool
            Complete a short batch from the next array.
        times : int
            How many arrays to go through, counting one that is already started.

        Examples
        --------
        >>> [batch.tolist() for batch in GetNextSlice(lambda: np.arange(3)).iter(4, times=2)]
        [[0, 1, 2, 0], [1, 2]]
        """
        return self._batches(
            whole_number("n", n, 1, MOST_BATCH_ROWS if math.isinf(times) else None), fill, times
        )

    def _batches(self, n: int, fill: bool, times: float) -> Iterator[Value]:
        pieces: list[Value] = []
        wanted = n
        while times > 0:
            piece = self(wanted)
            if len(piece):
                pieces.append(piece)
                wanted -= len(piece)
            elif math.isinf(times):
                raise ValueError("next() gave an empty array, which cannot fill endless batches.")
            if not len(self._rest):
                times -= 1
            if pieces and (not wanted or not fill or times <= 0):
                yield pieces[0] if len(pieces) == 1 else _joined(pieces)
                pieces, wanted = [], n


def _joined(pieces: list[Value]) -> Value:
    return joined(
        frozenset({"next()"}), {f"array {i}": np.asanyarray(p) for i, p in enumerate(pieces)}
    )
