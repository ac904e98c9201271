"""Ready-made transforms, and the mark of those that only training uses."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, cycle, repeat
from typing import TypeAlias, TypeVar

import numpy as np

from skds.arguments import whole_number
from skds.engine.seeding import seeds_along
from skds.keys import ByKey, KeyLike, keyify, listing, show
from skds.ops.patches import picture_axes
from skds.pickling import public
from skds.randomness import Purpose
from skds.schema import schema_of
from skds.skdict import SKDict, Value, selected_keys
from skds.values import Array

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
    return _TrainingOnly(_as_function(transform))


def _as_function(transform: Value) -> Value:
    """Let a recipe, which takes no generator, stand for a transform."""
    return transform.__skds_transform__() if hasattr(transform, "__skds_transform__") else transform


def transforms_for(
    given: Transform[AnySet] | Sequence[Transform[AnySet]] | None, training: bool
) -> list[Transform[AnySet]]:
    if given is None:
        return []
    transforms = (
        list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    )
    transforms = list(map(_as_function, transforms))
    for transform in transforms:
        transform = transform.__wrapped__ if isinstance(transform, _TrainingOnly) else transform
        if not callable(transform):
            raise TypeError(f"transform must be a function of (batch, rng), got {transform!r}.")
        if hasattr(transform, "compute_output_shape"):
            raise TypeError(
                f"A transform gets (batch, rng), which the Keras layer {type(transform).__name__} "
                "does not take. Put it first in the model, or pass training_only(lambda batch, "
                'rng: batch | {"x": np.asarray(layer(batch["x"], training=True))}).'
            )
    if training:
        return transforms
    kept = (t for t in transforms if not getattr(t, "training_only", False))
    return [CropByRow(t) if type(t) is RandomCrop else t for t in kept]


def _step_axes(batch: SKDict, names: Sequence[KeyLike], sides: int = 2) -> list[int]:
    """Give 1 for each entry whose rows are windows of pictures with so many sides, or else 0."""
    schema = schema_of(batch)
    if not schema.meanings:
        return [0] * len(names)
    shapes = [np.shape(batch[name][0]) for name in names]
    windows = [
        shape
        for name, shape in zip(names, shapes, strict=True)
        if schema.meaning(min(selected_keys(batch, name), key=len)).is_window
        and picture_axes(shape[1:]) >= sides
    ]
    # What a user's function made of a window is not marked as one, but has its shape.
    return [
        int(any(s in windows or (s[:3] == w[:3] and s != w[1:]) for w in windows)) for s in shapes
    ]


def _refuse_lacking_steps(names: Sequence[KeyLike], steps: list[int], remedy: str) -> None:
    if len(set(steps)) > 1:
        window, picture = (show(keyify(names[steps.index(count)])) for count in (1, 0))
        raise ValueError(
            f"The first axis of {window} holds the steps of a window, which {picture} does not "
            f"have. {remedy}, or leave {picture} out."
        )


@public
class RandomFlip:
    """A training-only transform that mirrors some rows, the same ones in each named entry.

    Parameters
    ----------
    *names : keys
        Such as an image and its mask.
    axis : int, optional
        Counted within a row: 0 turns images upside down. In a window of pictures, 0 is the steps,
        and a single picture beside it is flipped along the same side. By default, left and right
        are swapped.
    probability : float

    Examples
    --------
    >>> batch = DSS(image=np.array([[[1, 2]]]), mask=np.array([[[0, 1]]]))
    >>> flipped = RandomFlip("image", "mask", probability=1)(batch, np.random.default_rng(0))
    >>> flipped["image"].tolist(), flipped["mask"].tolist()
    ([[[2, 1]]], [[[1, 0]]])
    """

    training_only = True

    def __init__(self, *names: KeyLike, axis: int | None = None, probability: float = 0.5) -> None:
        if not names or (axis or 0) < 0 or not 0 <= probability <= 1:
            raise ValueError(
                "RandomFlip needs the entries to flip, an axis from 0 up and a probability from 0 "
                f"to 1; got {names}, axis={axis}, probability={probability}."
            )
        self._names, self._axis, self._probability = names, axis, probability

    def __call__(self, batch: SKDict, rng: np.random.Generator) -> ByKey[Value]:
        """Return the batch with the drawn rows flipped."""
        chosen = np.flatnonzero(rng.uniform(size=len(batch[self._names[0]])) < self._probability)
        result = batch.copy()
        steps = _step_axes(batch, self._names)
        side = 1 if self._axis is None else self._axis - max(steps)
        if side < 0:
            _refuse_lacking_steps(self._names, steps, "Pass axis=1 or axis=2 for a side")
        shapes = {}
        for name, skipped in zip(self._names, steps, strict=True):
            rows, axis = batch[name], side + skipped
            if not isinstance(rows, list | np.ndarray) or any(
                np.ndim(row) <= axis for row in rows[:1]
            ):
                raise ValueError(f"The rows of {show(keyify(name))} have no axis {axis}.")
            result[name] = flipped = rows.copy()
            for place in chosen:
                flipped[place] = np.flip(rows[place], axis)
            shapes[name] = np.shape(rows[0])[skipped:] if len(rows) else ()
        for (name, shape), (other, other_shape) in combinations(shapes.items(), 2):
            if _are_shifted(shape, other_shape) or _are_shifted(other_shape, shape):
                raise ValueError(
                    f"Axis {side} is another side in {show(keyify(name))}, whose rows are "
                    f"{shape}, than in {show(keyify(other))}, whose rows are {other_shape}. Put "
                    "the channels last, or give both a first axis of channels and pass "
                    f"axis={2 + max(steps)}."
                )
        return result


def _are_shifted(picture: tuple[int, ...], mask: tuple[int, ...]) -> bool:
    """Tell whether a mask's first sides are those of a picture only after its first axis."""

    def fits(sides: tuple[int, ...]) -> bool:
        if len(sides) < 2 or len(mask) < 2:
            return sides[:1] == mask[:1]
        return sides[0] * mask[1] == sides[1] * mask[0]  # A mask may have another resolution.

    is_later = any(fits(picture[i:]) for i in range(1, len(picture) - len(mask[:2]) + 1))
    return is_later and not fits(picture) and picture[1:] != mask[1:]


@public
class RandomCrop:
    """A transform that crops the named entries alike, at a fresh place for each row and epoch.

    The rows may differ in size. In validation and prediction each row is cropped at a place of
    its own, whatever the epoch and the batch size.

    Parameters
    ----------
    *names : keys
        Such as an image and its mask.
    size : int or tuple of int
        A length for each of the leading axes of a row. One number is the side of a square.
        A window of pictures keeps its steps, if the size has two or more sides and they fit in a
        picture's axes.

    Examples
    --------
    >>> batch = DSS(image=[np.zeros((9, 5, 3)), np.zeros((4, 7, 3))])
    >>> RandomCrop("image", size=4)(batch, np.random.default_rng(0))["image"].shape
    (2, 4, 4, 3)
    """

    def __init__(self, *names: KeyLike, size: int | Sequence[int]) -> None:
        sides = size if isinstance(size, Sequence) else (size, size)
        if not names or not sides:
            raise ValueError(
                f"RandomCrop needs the entries to crop and a size; got {names}, {size}."
            )
        self._names, self._size = names, tuple(whole_number("size", side) for side in sides)

    def __call__(self, batch: SKDict, rng: np.random.Generator) -> ByKey[Value]:
        """Return the batch with those entries cropped."""
        return self._cropped(batch, repeat(rng))

    def _cropped(self, batch: SKDict, rngs: Iterable[np.random.Generator]) -> ByKey[Value]:
        """Crop each row at a place that its own generator draws."""
        entries = [batch[name] for name in self._names]
        steps = _step_axes(batch, self._names, len(self._size))
        if len(self._size) < 2 or not any(steps):
            steps, remedy = [0] * len(steps), "Give a size for the sides of one picture"
            _refuse_lacking_steps(self._names, _step_axes(batch, self._names), remedy)
        windows = list(map(self._window, zip(*entries, strict=True), repeat(steps), rngs))
        result = batch.copy()
        for name, rows, skipped in zip(self._names, entries, steps, strict=True):
            cuts = ((slice(None),) * skipped + window for window in windows)
            result[name] = np.stack([row[cut] for row, cut in zip(rows, cuts, strict=True)])
        return result

    def _window(
        self, rows: Sequence[Array], steps: list[int], rng: np.random.Generator
    ) -> tuple[slice, ...]:
        extent, *others = (
            np.shape(row)[skipped:][: len(self._size)]
            for row, skipped in zip(rows, steps, strict=True)
        )
        fits = len(extent) == len(self._size) and all(map(int.__ge__, extent, self._size))
        if not fits or any(other != extent for other in others):
            shapes = (
                f"{np.shape(r)} in {show(keyify(n))}"
                for n, r in zip(self._names, rows, strict=True)
            )
            raise ValueError(
                f"A crop of {self._size} needs rows that are alike and at least as large, but one "
                f"has {listing(shapes)}. Decode or resize them first, put any channels last, or "
                "crop less."
            )
        corner = rng.integers(np.subtract(extent, self._size), endpoint=True).tolist()
        return tuple(
            slice(first, first + side) for first, side in zip(corner, self._size, strict=True)
        )


class CropByRow(RandomCrop):
    """A `RandomCrop` outside training, where a row's number decides its place."""

    def __init__(self, crop: RandomCrop) -> None:
        super().__init__(*crop._names, size=crop._size)

    def at_rows(self, batch: SKDict, seed: int, rows: Array) -> ByKey[Value]:
        seeds = seeds_along(seed, Purpose.TRANSFORM, rows, *self._size)
        # An earlier transform may have added rows.
        return self._cropped(batch, map(np.random.default_rng, cycle(seeds)))
