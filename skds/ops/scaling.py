"""Standardising features."""

import math
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, chunks, read
from skds.columns.convert import numeric, weight_column
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged
from skds.keys import Key, keyify, listing, show
from skds.ops.moments import Moments
from skds.ops.parts import common_length, members
from skds.progress import progress
from skds.skdict import SKDict


class Scaler:
    """The statistics that `DSS.standardize` found, for use on new data.

    Parameters
    ----------
    mean, std : array
        One value for each feature along the last axis. A `std` of 0 leaves the scale alone.

    Examples
    --------
    >>> scaler = Scaler(mean=[10.0], std=[2.0])
    >>> Scaler(**scaler.to_dict())([[14.0]])
    array([[2.]])
    """

    def __init__(self, mean: Any, std: Any) -> None:
        self.mean: Array = np.asarray(mean, np.float64)
        self.std: Array = np.asarray(std, np.float64)

    def __call__(self, values: Any) -> Any:
        """Standardise an array or a `Ragged`. Floats keep their type; integers give float32."""
        if isinstance(values, Ragged):
            values = read(values)
            return values._with_values(self(values.values))
        values = np.asarray(values)
        if self.mean.ndim and values.shape[-1:] != self.mean.shape:
            raise ValueError(f"Expected {len(self.mean)} features, got the shape {values.shape}.")
        scaled = (values - self.mean) / np.where(self.std > 0, self.std, 1)
        return scaled.astype(values.dtype if values.dtype.kind == "f" else np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics in a form that JSON can hold.

        Examples
        --------
        >>> Scaler(1.0, 2.0).to_dict()
        {'mean': 1.0, 'std': 2.0}
        """
        return {"mean": self.mean.tolist(), "std": self.std.tolist()}

    def __repr__(self) -> str:
        return f"Scaler(mean={self.mean}, std={self.std})"


def fit_scaler(data: SKDict, name: Any, weight: Any, ref: Any) -> Scaler:
    columns = members(data, keyify(name) | keyify(ref))
    if len({column.shape[1:] for column in columns.values()}) > 1:
        raise ValueError(f"{listing(map(show, columns))} differ in shape; name one feature entry.")
    moments = Moments()
    with progress("Standardising", sum(map(len, columns.values()))) as advance:
        for key, column in columns.items():
            aligned = {key: numeric(key, column)} | weights_beside(data, key, name, weight)
            common_length(aligned)
            for block, *weights in chunks(*aligned.values(), widen=4):
                values, item_weights = weighted_items(block, *weights)
                if not np.isfinite(values).all():
                    raise ValueError(f"{show(key)} holds NaN or infinity. Fill or drop those rows.")
                if values.ndim > 2:
                    repeats = math.prod(values.shape[1:-1])
                    values, item_weights = (
                        values.reshape(-1, values.shape[-1]),
                        item_weights.repeat(repeats),
                    )
                moments.add(values, item_weights)
                advance(len(block))
    if not moments.weight > 0 or np.any(moments.variance < -1e-12):
        raise ValueError(
            f"{listing(map(show, columns))} has no standard deviation: the total weight is "
            f"{moments.weight:g}, or negative weights outweigh the rest. Leave weight= out."
        )
    return Scaler(moments.mean, np.sqrt(np.maximum(moments.variance, 0)))


def weights_beside(data: SKDict, key: Key, name: Any, weight: Any) -> dict[Key, Column]:
    """The entry tagged `weight` in the place where `key` is tagged `name`, if one is asked for."""
    if weight is None:
        return {}
    place = key - keyify(name)
    beside = [
        found for found in data if keyify(weight) <= found and found - keyify(weight) <= place
    ]
    found = max(beside, key=len, default=place | keyify(weight))
    weights = weight_column(found, data[found])
    if weights.ndim != 1:
        raise ValueError(f"{show(found)} has shape {weights.shape}; give one weight a row.")
    return {found: weights}


def weighted_items(block: Any, weights: Array | None = None) -> tuple[Array, Array]:
    """A block's items, each with the weight of its row."""
    if weights is None:
        weights = np.ones(len(block))
    if isinstance(block, Ragged):
        return block.values, weights.repeat(block.lengths)
    return block, weights


def standardize(data: SKDict, name: Any, scaler: Scaler) -> dict[Key, Any]:
    scaled = {key: Computed(scaler, numeric(key, c)) for key, c in members(data, name).items()}
    return dict(data.items()) | scaled
