"""Standardising features."""

import numpy as np
from numpy.typing import ArrayLike

from skds.columns.base import Block, Column, cached_runs, read
from skds.columns.buffers import aligned_empty
from skds.columns.checks import weight_column
from skds.columns.kinds import map_items
from skds.columns.ragged import Ragged
from skds.keys import Key, KeyLike, show
from skds.ops.tables import Tables
from skds.skdict import Value
from skds.values import Array, DType, is_float, plain_type, rounded

_FEW_VALUES = 4096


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
        return scaled(values, self.mean, np.where(self.std > 0, self.std, 1), dtype)[()]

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


def scaled(values: Array, center: Array, scale: Array, dtype: DType) -> Array:
    """Worked out in float64. `center` and `scale` have one value for each feature, or one."""
    rows, what = values.reshape(-1, *center.shape), "A standardised feature"
    wide = np.promote_types(plain_type(rows.dtype), np.float64)
    if rows.size <= _FEW_VALUES:
        return rounded(what, (values.astype(wide) - center) / scale, dtype)
    result = aligned_empty(rows.shape, dtype)
    runs = list(cached_runs(result))
    if center.ndim:  # repeated for a run, since numpy is slow to broadcast along a short last axis
        center, scale = (np.broadcast_to(a, rows[runs[0]].shape).copy() for a in (center, scale))
    for run in runs:
        own = rows[run].astype(wide)
        own -= center[: len(own)] if center.ndim else center
        own /= scale[: len(own)] if center.ndim else scale
        result[run] = rounded(what, own, dtype)
    return result.reshape(values.shape)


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
