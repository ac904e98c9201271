"""Means and variances accumulated chunk by chunk."""

from typing import Any

import numpy as np

from skds.columns.base import Array


class Moments:
    """Weighted moments along axis 0, in float64.

    Sums are taken about the first chunk's plain mean, which keeps the variance accurate for data
    far from zero and, unlike merging means, survives chunks whose signed weights cancel.
    """

    def __init__(self) -> None:
        self.weight = 0.0
        self._origin: Any = None
        self._first: Any = 0.0
        self._second: Any = 0.0

    def add(self, values: Array, weights: Array | None = None) -> None:
        if not len(values):
            return
        if self._origin is None:
            self._origin = values.mean(axis=0, dtype=np.float64)
        weights = np.ones(len(values)) if weights is None else weights.astype(np.float64)
        centred = values.astype(np.float64)
        centred -= self._origin
        self.weight += weights.sum()
        self._first += weights @ centred
        self._second += weights @ np.square(centred, out=centred)

    @property
    def mean(self) -> Any:
        return self._origin + self._first / self.weight

    @property
    def variance(self) -> Any:
        return self._second / self.weight - (self._first / self.weight) ** 2
