"""Standardising features."""

import math

import numpy as np
from numpy.typing import ArrayLike

from skds.columns.base import Block, Column, cached_runs, read
from skds.columns.buffers import aligned_empty
from skds.columns.checks import numeric, weight_column
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks
from skds.keys import Key, KeyLike, keyify, listing, show
from skds.ops.moments import Moments
from skds.ops.tables import Tables, members
from skds.progress import progress
from skds.skdict import SKDict, Value
from skds.values import Array, is_float, plain_type, rounded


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

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self.mean: Array = np.asarray(mean, np.float64)
        self.std: Array = np.asarray(std, np.float64)

    def __call__(self, values: ArrayLike | Ragged) -> Block:
        """Standardise an array or a `Ragged`. Floats keep their type; integers give float32."""
        if isinstance(values, Ragged):
            return map_items(self, read(values))
        values = np.asarray(values)
        if self.mean.ndim and values.shape[-1:] != self.mean.shape:
            raise ValueError(f"Expected {len(self.mean)} features, got the shape {values.shape}.")
        dtype = values.dtype if is_float(values.dtype) else np.dtype(np.float32)
        rows = values.reshape(-1, *self.mean.shape)
        result = aligned_empty(rows.shape, dtype)
        runs = list(cached_runs(result))
        # Repeated for a whole run, since numpy is slow to broadcast along a short last axis.
        mean, scale = (
            np.broadcast_to(each, rows[runs[0] if runs else slice(0)].shape).copy()
            for each in (self.mean, np.where(self.std > 0, self.std, 1))
        )
        for run in runs:
            scaled = rows[run].astype(np.result_type(plain_type(rows.dtype), np.float64))
            scaled -= mean[: len(scaled)]
            scaled /= scale[: len(scaled)]
            result[run] = rounded("A standardised feature", scaled, dtype)
        return result.reshape(values.shape)[()]

    def to_dict(self) -> dict[str, Value]:
        """Return the statistics in a form that JSON can hold.

        Examples
        --------
        >>> Scaler(1.0, 2.0).to_dict()
        {'mean': 1.0, 'std': 2.0}
        """
        return {"mean": self.mean.tolist(), "std": self.std.tolist()}

    def __repr__(self) -> str:
        return f"Scaler(mean={self.mean}, std={self.std})"


def fit_scaler(source: Tables, name: KeyLike, weight: KeyLike, ref: KeyLike) -> Scaler:
    columns = members(source.data, keyify(name) | keyify(ref))
    if len({column.shape[1:] for column in columns.values()}) > 1:
        raise ValueError(f"{listing(map(show, columns))} differ in shape; name one feature entry.")
    moments = Moments()
    with progress("Standardising", sum(map(len, columns.values()))) as advance:
        for key, column in columns.items():
            aligned = [numeric(key, column), *weights_beside(source, key, name, weight)]
            for block, *weights in chunks(*aligned, widen=4):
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
    if not moments.is_defined:
        raise ValueError(
            f"{listing(map(show, columns))} has no standard deviation: the total weight is "
            f"{np.min(moments.weight):g}, negative weights outweigh the rest, or the values are "
            "too large to square. Leave weight= out, or rescale the values."
        )
    return Scaler(moments.mean, moments.std)


def weights_beside(source: Tables, key: Key, name: KeyLike, weight: KeyLike) -> list[Column]:
    """The weights of the rows of `key`, which is a column `name`, if any are asked for."""
    if weight is None:
        return []
    found, weights = source.column_beside(key, name, weight)
    if weight_column(found, weights).ndim != 1:
        raise ValueError(f"{show(found)} has shape {weights.shape}; give one weight a row.")
    return [weights]


def weighted_items(block: Block, weights: Array | None = None) -> tuple[Array, Array]:
    """A block's items, each with the weight of its row."""
    if weights is None:
        weights = np.ones(len(block))
    if isinstance(block, Ragged):
        return block.values, weights.repeat(block.lengths)
    return block, weights


def standardize(data: SKDict, name: KeyLike, scaler: Scaler) -> dict[Key, Value]:
    scaled = {key: Computed(scaler, numeric(key, c)) for key, c in members(data, name).items()}
    return dict(data.items()) | scaled
