"""Going back through the steps, from predictions to labels and units."""

from collections.abc import Sequence

import numpy as np

from skds.keys import Key, show
from skds.steps.base import Step
from skds.steps.numbers import Standardize
from skds.steps.shapes import Stack
from skds.values import Array


def inverted(steps: Sequence[Step], name: Key, values: Array, series: Array | None) -> Array:
    for i, step in reversed(list(enumerate(steps))):
        if step.name != name:
            continue
        if isinstance(step, Stack):
            return _unstacked(step, steps[:i], values, series)
        values = (
            step.inverse(values, series) if isinstance(step, Standardize) else step.inverse(values)
        )
    return values


def _unstacked(step: Stack, earlier: Sequence[Step], values: Array, series: Array | None) -> Array:
    axis = -1 if step.axis is None else step.axis
    widths = step.widths if step.axis is None else [1] * len(step.names)
    if not values.ndim or values.shape[axis] != sum(widths):
        raise ValueError(
            f"{show(step.name)} has {sum(widths)} columns; got the shape {values.shape}."
        )
    pieces = []
    for name, own in zip(step.names, np.split(values, np.cumsum(widths)[:-1], axis), strict=True):
        is_single = own.shape[axis] == 1
        back = inverted(earlier, name, own.squeeze(axis) if is_single else own, series)
        pieces.append(np.expand_dims(back, axis) if is_single else back)
    return np.concatenate(pieces, axis)
