"""Seeding many random streams at once, since one at a time takes longer than a quick transform.

The streams are those of `randomness.stream`. numpy guarantees that its hash of a seed never
changes, and here that hash runs on arrays.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.random import SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

from skds.values import Array

# The first key of each of the two stages of the hash, and the factor from one key to the next.
_TAKING_IN = 0x43B0D7E5, 0x931E8875
_GIVING_OUT = 0x8B51F9DD, 0x58F38DED
_OLD_WEIGHT, _NEW_WEIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)
_POOL_WORDS = 4


@ISpawnableSeedSequence.register
class _Seed:
    """Acts as a ``SeedSequence``, which it makes only if more than its generator is asked of it."""

    def __init__(self, entropy: int, place: list[int], state: Array) -> None:
        self._entropy, self._place, self._state = entropy, place, state

    @cached_property
    def _sequence(self) -> SeedSequence:
        return SeedSequence(self._entropy, spawn_key=self._place)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        is_known = n_words == len(self._state) and dtype is np.uint64
        return self._state.copy() if is_known else self._sequence.generate_state(n_words, dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sequence, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._sequence.__reduce__()


def seeds_along(seed: int, *place: int | Array) -> Iterator[SeedSequence]:
    """Give the seed of each of some streams, which the arrays in `place` tell apart."""
    places = np.column_stack(np.broadcast_arrays(*place))
    if seed >> 32 * _POOL_WORDS or places.max(initial=0) >> 32:  # These take further words.
        return (SeedSequence(seed, spawn_key=own) for own in places.tolist())
    pool = SeedSequence(seed).pool
    for number, words in enumerate(places.T.astype(np.uint32), _POOL_WORDS):
        words = _hashed(words[:, None], _TAKING_IN, number * _POOL_WORDS, _POOL_WORDS)
        pool = _folded(_OLD_WEIGHT * pool - _NEW_WEIGHT * words)
    halves = _hashed(np.tile(pool, 2), _GIVING_OUT, 0, 2 * _POOL_WORDS).astype(np.uint64)
    states = halves[:, ::2] | halves[:, 1::2] << np.uint64(32)
    return cast(Iterator[SeedSequence], map(partial(_Seed, seed), places.tolist(), states))


def _hashed(words: Array, stage: tuple[int, int], used: int, count: int) -> Array:
    """Hash `count` columns of words, each with the next key of a stage after those `used`."""
    first, factor = stage
    keys = np.cumprod([first] + [factor] * (used + count), dtype=np.uint32)[used:]
    return _folded((words ^ keys[:-1]) * keys[1:])


def _folded(words: Array) -> Array:
    return words ^ words >> np.uint32(16)
