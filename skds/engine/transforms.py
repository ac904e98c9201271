"""Ready-made transforms, and the mark of those that only training uses."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from skds.keys import ByKey, KeyLike, keyify, show
from skds.moved import public
from skds.skdict import SKDict, Value

AnySet = TypeVar("AnySet", bound=SKDict)
Transform: TypeAlias = Callable[[AnySet, np.random.Generator], ByKey[Value]]


class _TrainingOnly:
    training_only = True

    def __init__(self, transform: Transform[AnySet]) -> None:
        self.__wrapped__: Callable[..., ByKey[Value]] = transform  # where inspect looks for options

    def __call__(self, batch: SKDict, rng: np.random.Generator, **options: object) -> ByKey[Value]:
        return self.__wrapped__(batch, rng, **options)

    def __reduce__(self) -> tuple[object, ...]:
        return training_only, (self.__wrapped__,)


@public
def training_only(transform: Transform[AnySet]) -> Transform[AnySet]:
    """Mark a transform as one that validation and prediction skip.

    Examples
    --------
    >>> noise = training_only(lambda batch, rng: {"x": batch["x"] + rng.normal()})
    >>> next(iter(DSS(x=[1.0]).loader(1, transform=noise, training=False)))["x"]
    array([1.])
    """
    return _TrainingOnly(transform)


def transforms_for(
    given: Transform[AnySet] | Sequence[Transform[AnySet]] | None, training: bool
) -> list[Transform[AnySet]]:
    if given is None:
        return []
    transforms = (
        list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    )
    for transform in transforms:
        if not callable(transform):
            raise TypeError(f"transform must be a function of (batch, rng), got {transform!r}.")
    return [t for t in transforms if training or not getattr(t, "training_only", False)]


@public
class RandomFlip:
    """A training-only transform that mirrors some rows, the same ones in each named entry.

    Parameters
    ----------
    *names : keys
        Such as an image and its mask.
    axis : int
        Counted within a row: for images, 0 turns them upside down and 1 swaps left and right.
    probability : float

    Examples
    --------
    >>> batch = DSS(image=np.array([[[1, 2]]]), mask=np.array([[[0, 1]]]))
    >>> flipped = RandomFlip("image", "mask", probability=1)(batch, np.random.default_rng(0))
    >>> flipped["image"].tolist(), flipped["mask"].tolist()
    ([[[2, 1]]], [[[1, 0]]])
    """

    training_only = True

    def __init__(self, *names: KeyLike, axis: int = 1, probability: float = 0.5) -> None:
        if not names or axis < 0 or not 0 <= probability <= 1:
            raise ValueError(
                "RandomFlip needs the entries to flip, an axis from 0 up and a probability from 0 "
                f"to 1; got {names}, axis={axis}, probability={probability}."
            )
        self._names, self._axis, self._probability = names, axis, probability

    def __call__(self, batch: SKDict, rng: np.random.Generator) -> ByKey[Value]:
        """Return the batch with the drawn rows flipped."""
        chosen = np.flatnonzero(rng.uniform(size=len(batch[self._names[0]])) < self._probability)
        result = batch.copy()
        for name in self._names:
            rows = batch[name]
            if not isinstance(rows, list | np.ndarray) or any(
                np.ndim(row) <= self._axis for row in rows[:1]
            ):
                raise ValueError(f"The rows of {show(keyify(name))} have no axis {self._axis}.")
            result[name] = flipped = rows.copy()
            for place in chosen:
                flipped[place] = np.flip(rows[place], self._axis)
        return result
