"""The meaning of ``rng`` arguments, and independent streams drawn from one seed."""

from enum import IntEnum
from numbers import Integral
from types import ModuleType
from typing import Any, TypeAlias, cast

import numpy as np

Rng: TypeAlias = np.random.Generator | np.random.RandomState
RngLike: TypeAlias = int | np.integer[Any] | Rng | ModuleType | None


class Purpose(IntEnum):
    """What a stream is for. The numbers fix every seeded order, so they never change."""

    ORDER = 0
    TRANSFORM = 1
    REPLAY = 2
    BUCKET = 3
    MIX = 5


def as_rng(rng: RngLike) -> Rng:
    """An object with the methods that ``Generator`` and ``RandomState`` share."""
    if rng is None or rng is np.random:
        return cast(np.random.RandomState, np.random)  # the module has the global state's methods
    if isinstance(rng, np.random.Generator | np.random.RandomState):
        return rng
    if isinstance(rng, Integral) and not isinstance(rng, bool):
        return np.random.default_rng(int(rng))
    raise TypeError(f"rng must be an int, Generator, RandomState, np.random or None, got {rng!r}.")


def draw_seed(rng: RngLike) -> int:
    # 48 bits survive JSON readers that hold numbers as doubles.
    return int.from_bytes(as_rng(rng).bytes(6), "little")


def stream(seed: int, *place: int) -> np.random.Generator:
    """A generator that depends on its arguments alone, and is independent of all others.

    The `place` starts with a `Purpose`.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=place))
