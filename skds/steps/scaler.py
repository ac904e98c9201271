"""`Scaler`, which offers the statistics of one standardising step on their own."""

import numpy as np
from numpy.typing import ArrayLike

from skds.columns.base import Block, read
from skds.columns.checks import numeric
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged
from skds.keys import Key, KeyLike, keyify
from skds.moved import public
from skds.ops.tables import Tables, members
from skds.skdict import SKDict, Value
from skds.steps.driver import (
    every_place,
    fit_steps,
)
from skds.steps.standardize import Standardize
from skds.values import Array, is_float


@public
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
        dtype = values.dtype.name if is_float(values.dtype) else "float32"
        step = Standardize(keyify("values"), center=self.mean, spread=self.std, dtype=dtype)
        return step.formulas[0].func(values.reshape(-1, *self.mean.shape)).reshape(values.shape)[()]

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
    step = Standardize(keyify(name), None if weight is None else keyify(weight), allows_gaps=False)
    fitted: Value = fit_steps(source, [step], ref, places=every_place)[0]
    return Scaler(fitted.center, fitted.spread)


def scaled_set(data: SKDict, name: KeyLike, scaler: Scaler) -> dict[Key, Value]:
    scaled = {key: Computed(scaler, numeric(key, c)) for key, c in members(data, name).items()}
    return dict(data.items()) | scaled
