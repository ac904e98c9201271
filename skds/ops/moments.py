"""Means and variances accumulated chunk by chunk: the one way that skds computes them."""

import numpy as np

from skds.values import Array

_EPSILON = np.finfo(np.float64).eps
_MOST_ROUNDINGS = 4096  # sums about a nearby origin do not grow worse with more rows


class Moments:
    """Weighted moments along axis 0, in float64.

    Sums are taken about a value among the first ones that count. That is exact for a constant,
    keeps the variance accurate for data far from zero and, unlike merging means, survives chunks
    whose signed weights cancel.
    """

    def __init__(self) -> None:
        self.weight: Array = np.zeros(())
        self._rows = 0
        self._has_floats = False
        self._origin: Array = np.full((), np.nan)
        self._first: Array = np.zeros(())
        self._second: Array = np.zeros(())

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> "Moments":
        moments = cls()
        moments.add(values, weights)
        return moments

    def add(self, values: Array, weights: Array | None = None) -> None:
        """NaN among `values` is left out, feature by feature."""
        self._has_floats |= values.dtype.kind not in "biu"
        if weights is None and len(values) and not self._rows and self._began(values):
            return
        weights = np.ones(len(values)) if weights is None else weights.astype(np.float64)
        if not weights.all():
            values, weights = values[weights != 0], weights[weights != 0]
        if not len(values):
            return
        centred = values.astype(np.float64)
        missing = np.isnan(centred)
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isnan(self._origin).any():
                found = _central(centred, missing, abs(weights))
                self._origin = np.where(np.isnan(self._origin), found, self._origin)
            centred -= self._origin
            if missing.any():
                centred[missing] = 0
                self.weight = self.weight + weights @ ~missing
            else:
                self.weight = self.weight + weights.sum()
            self._first = self._first + weights @ centred
            self._second = self._second + weights @ np.square(centred, out=centred)
        self._rows += len(values)

    def _began(self, values: Array) -> bool:
        """The usual case, of no weights and no gaps, in a third of the time."""
        centred = values.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            origin = np.clip(centred.mean(axis=0), values.min(axis=0), values.max(axis=0))
            if not np.isfinite(origin).all():
                return False
            centred -= origin
            self._first = centred.sum(axis=0)
            self._second = np.einsum("i...,i...", centred, centred)
        self._origin = origin
        self.weight = np.array(float(len(values)))
        self._rows = len(values)
        return True

    def merge(self, other: "Moments") -> None:
        """Add what another has seen."""
        self._origin = np.where(np.isnan(self._origin), other._origin, self._origin)
        shift = np.nan_to_num(other._origin - self._origin)
        self._second = (
            self._second + other._second + shift * (2 * other._first + shift * other.weight)
        )
        self._first = self._first + other._first + shift * other.weight
        self.weight = self.weight + other.weight
        self._rows += other._rows
        self._has_floats |= other._has_floats

    @property
    def mean(self) -> Array:
        return self._origin + self._first / self.weight

    def _variance(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._second / self.weight - (self._first / self.weight) ** 2

    def _noise(self) -> Array:
        """The spread that rounding alone can give, which counts as none. Integers have none."""
        return self._has_floats * min(self._rows, _MOST_ROUNDINGS) * _EPSILON * abs(self.mean)

    @property
    def is_defined(self) -> bool:
        if not (self.weight > 0).all():
            return False
        variance, slack = self._variance(), 1e-9 * abs(self._second / self.weight)
        return bool((np.isfinite(variance) & (variance >= -slack)).all())

    @property
    def std(self) -> Array:
        std = np.sqrt(np.maximum(self._variance(), 0))
        return np.where(std <= self._noise(), 0, std)


def _central(values: Array, missing: Array, weights: Array) -> Array:
    """The weighted mean, kept within the values. NaN where there are none."""
    mean = weights @ np.where(missing, 0, values) / (weights @ ~missing)
    return np.clip(mean, np.fmin.reduce(values), np.fmax.reduce(values))
