"""Statistics in bounded memory. Each block of rows gives an accumulator, and those are merged."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from skds import budgets
from skds.columns.base import Column, cached_runs
from skds.columns.passes import map_blocks
from skds.progress import Advance
from skds.values import Array, is_missing, object_array

_SAMPLED_FOR_ORIGIN = 1024
_EPSILON = np.finfo(np.float64).eps
_MOST_ROUNDINGS = 4096  # sums about a nearby origin do not grow worse with more rows


class Accumulator(Protocol):
    """What has been gathered of some rows. Each block gives one, and they are merged in order."""

    def merge(self, other: Self, /) -> None: ...


T = TypeVar("T", bound=Accumulator)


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

    def kept(self) -> Array:
        """The sorted values that stand for all. The smallest and the largest are among them."""
        return _sorted([piece for level in self._levels for piece in level])[0]

    def runs(self) -> list[_Weighted]:
        """Sort the values of each level that has any, with their weights."""
        filled = zip(self._levels, self._sizes, strict=True)
        return [_sorted(level) for level, size in filled if size]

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
        self._counts = Counter[Hashable]()
        # Objects wait to be counted into the total, since merging two counters is far slower.
        self._waiting: list[Hashable] = []
        if values.dtype.kind in "OTUS":
            self._waiting = values.ravel().tolist()
        else:
            distinct, counts = np.unique(values[~is_missing(values)], return_counts=True)
            names = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
            self._counts.update(dict(zip(names, counts.tolist(), strict=True)))

    def merge(self, other: Self) -> None:
        self._counts.update(other._counts)
        self._counts.update(other._waiting)

    @property
    def of(self) -> Counter[Hashable]:
        self._counts.update(self._waiting)
        self._waiting = []
        if not set(map(type, self._counts)) <= {str, bytes, int}:
            values = object_array(self._counts)
            for gap in values[is_missing(values)]:
                del self._counts[gap]
        return self._counts


class PerKey(Generic[T]):
    """An accumulator for each feature, series or class."""

    def __init__(self, each: Iterable[tuple[Hashable, T]]) -> None:
        self.each = dict(each)

    def merge(self, other: Self) -> None:
        for name, accumulator in other.each.items():
            if name in self.each:
                self.each[name].merge(accumulator)
            else:
                self.each[name] = accumulator


class Maximum:
    def __init__(self, value: int) -> None:
        self.value = value

    def merge(self, other: Self) -> None:
        self.value = max(self.value, other.value)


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
        """Take in the first values quickly if they have no gaps, and tell whether they had none."""
        sample = values[:: max(1, len(values) // _SAMPLED_FOR_ORIGIN)].astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            origin = np.clip(sample.mean(axis=0), sample.min(axis=0), sample.max(axis=0))
            if not np.isfinite(origin).all():
                return False
            first, second = np.zeros((2, *origin.shape))
            for run in cached_runs(values):
                centred = values[run].astype(np.float64)
                centred -= origin
                first = first + np.einsum("i...->...", centred)
                second = second + np.einsum("i...,i...", centred, centred)
        if not np.isfinite(first).all():
            return False
        self._origin, self._first, self._second = origin, first, second
        self.weight = np.array(float(len(values)))
        self._rows = len(values)
        return True

    def merge(self, other: "Moments", offset: float = 0) -> None:
        """Add what another has seen, as if `offset` had been added to its values."""
        self._origin = np.where(np.isnan(self._origin), other._origin + offset, self._origin)
        shift = np.nan_to_num(other._origin + offset - self._origin)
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


def accumulate(
    of_block: Callable[..., T],
    columns: Sequence[Column],
    total: T,
    executor: Executor | None = None,
    advance: Advance = lambda rows: None,
    widen: int = 1,
) -> T:
    """Merge into `total` what each block of some aligned columns gives."""
    for found in map_blocks(of_block, columns, executor, advance, widen):
        total.merge(found)
    return total
