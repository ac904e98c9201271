"""What steps gather in bounded memory, beside the moments: quantiles and counts."""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from skds import budgets
from skds.steps.base import Tally
from skds.values import Array, is_missing

T = TypeVar("T", bound=Tally)


# How many features are being fitted in one pass, and so share the memory.
features_in_pass: ContextVar[int] = ContextVar("features_in_pass", default=1)

_Weighted = tuple[Array, Array | None]


class Quantiles:
    """Exact while the values fit. Beyond, each full level is summarised into the next.

    A summary moves no rank by more than 1 part in 32,768, and ten billion values make at most
    six levels.
    """

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        keep = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
        self._levels: list[list[_Weighted]] = [
            [(values[keep], None if weights is None else weights[keep])]
        ]
        self._sizes = [int(keep.sum())]

    def merge(self, other: Self) -> None:
        most = budgets.ALL_QUANTILE_VALUES // features_in_pass.get()
        most = min(
            max(most, budgets.EXACT_QUANTILE_VALUES.start), budgets.EXACT_QUANTILE_VALUES.stop
        )
        self._levels[0] += other._levels[0]
        self._sizes[0] += other._sizes[0]
        for level, pieces in enumerate(self._levels):
            if self._sizes[level] > most:
                if level + 1 == len(self._levels):
                    self._levels.append([])
                    self._sizes.append(0)
                self._levels[level + 1].append(_summary(*_sorted(pieces)))
                self._sizes[level : level + 2] = (
                    0,
                    self._sizes[level + 1] + budgets.QUANTILE_SUMMARY_VALUES,
                )
                pieces.clear()

    def at(self, shares: ArrayLike) -> Array:
        """As numpy interpolates them. NaN if there are no values."""
        if not sum(self._sizes):
            return np.full(np.shape(shares), np.nan)
        values, weights = _sorted([piece for level in self._levels for piece in level])
        if weights is None:
            places = np.multiply(shares, len(values) - 1)
        else:
            middles = np.cumsum(weights) - weights / 2
            places = np.interp(np.multiply(shares, weights.sum()), middles, np.arange(len(values)))
        low, high = (values[f(places).astype(int)].astype(float) for f in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):
            return np.where(low == high, low, low + (high - low) * (places % 1))


def _sorted(pieces: list[_Weighted]) -> _Weighted:
    values = np.concatenate([values for values, _ in pieces])
    if all(weights is None for _, weights in pieces):
        values.sort()
        return values, None
    weights = np.concatenate([np.ones(len(v)) if w is None else w for v, w in pieces], dtype=float)
    order = np.argsort(values)
    return values[order], weights[order]


def _summary(values: Array, weights: Array | None) -> _Weighted:
    """Evenly spaced values, and the two ends with next to no weight."""
    total = len(values) if weights is None else weights.sum()
    ranks = (
        (np.arange(budgets.QUANTILE_SUMMARY_VALUES) + 0.5) * total / budgets.QUANTILE_SUMMARY_VALUES
    )
    places = ranks.astype(int) if weights is None else np.searchsorted(np.cumsum(weights), ranks)
    shares = (
        np.concatenate([[1e-9], np.ones(budgets.QUANTILE_SUMMARY_VALUES), [1e-9]])
        * total
        / budgets.QUANTILE_SUMMARY_VALUES
    )
    return values[np.concatenate([[0], places, [-1]])], shares


class Counts:
    """How often each value that is not missing occurs."""

    def __init__(self, values: Array) -> None:
        values = values.ravel()
        if values.dtype.kind in "OT":
            counted = Counter(values.tolist())
            missing = is_missing(np.fromiter(counted, object))
            pairs = [
                pair for pair, is_gap in zip(counted.items(), missing, strict=True) if not is_gap
            ]
        else:
            distinct, counts = np.unique(values[~is_missing(values)], return_counts=True)
            names = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
            pairs = list(zip(names, counts.tolist(), strict=True))
        self.of: Counter[Hashable] = Counter(dict(pairs))

    def merge(self, other: Self) -> None:
        self.of.update(other.of)


class Several(Generic[T]):
    """A tally for each feature, or for each series."""

    def __init__(self, each: Iterable[tuple[Hashable, T]]) -> None:
        self.each = dict(each)

    def merge(self, other: Self) -> None:
        for name, tally in other.each.items():
            if name in self.each:
                self.each[name].merge(tally)
            else:
                self.each[name] = tally


class Largest:
    def __init__(self, value: int) -> None:
        self.value = value

    def merge(self, other: Self) -> None:
        self.value = max(self.value, other.value)
