"""The distribution of some numbers or labels, and its distance from another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from skds import budgets
from skds.arguments import optional_module
from skds.columns.base import spans
from skds.meaning import ClassName
from skds.ops.accumulators import Quantiles
from skds.values import Array, DType, converted, object_array

_STRIDES = (4096, 256, 16, 1)


def _weight_of(chosen: Array, weights: Array | None) -> float:
    return float(np.count_nonzero(chosen) if weights is None else weights[chosen].sum())


class Distribution(ABC):
    """Weighted values, which arrive in blocks."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.total, self._gaps, self.has_values = 0.0, 0.0, False

    def add(self, values: Array, weights: Array | None) -> None:
        if weights is not None and not weights.all():
            values, weights = values[weights != 0], weights[weights != 0]
        if np.ma.isMaskedArray(values):
            values, weights = self._without(np.ma.getmaskarray(values), np.asarray(values), weights)
        self._add(values, weights)

    def _without(
        self, is_gap: Array, values: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        """Count the gaps, and return the other values."""
        if not is_gap.any():
            return values, weights
        self._gaps += _weight_of(is_gap, weights)
        return values[~is_gap], None if weights is None else weights[~is_gap]

    def _count(self, values: Array, weights: Array | None) -> None:
        self.total += len(values) if weights is None else float(weights.sum())
        self.has_values |= len(values) > 0

    @property
    def gap_share(self) -> float:
        return self._gaps / whole if (whole := self._gaps + self.total) else np.nan

    def watch(self, reference: Self) -> None:  # noqa: B027
        """Learn what `unseen` needs to know of the reference before any values are added."""

    @abstractmethod
    def _add(self, values: Array, weights: Array | None) -> None: ...

    @abstractmethod
    def distance(self, reference: Self) -> float: ...

    @abstractmethod
    def unseen(self, reference: Self) -> float:
        """Return the weight of the values that the reference has no like of."""


class _Steps(NamedTuple):
    """A rising step function: `scale` times the weight of the sorted values up to a point."""

    values: Array
    sums: Array | None  # of the weights before each value and of all, unless each is 1
    scale: float

    def at(self, points: Array) -> Array:
        places = np.searchsorted(self.values, points, "right")
        return abs(self.scale) * (places if self.sums is None else self.sums[places])


def _largest_difference(steps: list[_Steps]) -> float:
    """Find the peak of the steps of positive scale less the others, whichever its sign.

    Both sums rise, so their values at the ends of an interval bound the difference within it.
    Each round looks more closely at just those intervals that may still hold the peak.
    """
    ends = np.concatenate([each.values[[0, -1]] for each in steps])
    lows, highs, largest = ends.min(keepdims=True), ends.max(keepdims=True), 0.0
    for stride in _STRIDES:
        inner = []
        for each in steps:
            # Values that equal an end add nothing, and most of a column may be one value.
            starts = -(-np.searchsorted(each.values, lows, "right") // stride)
            stops = -(-np.searchsorted(each.values, highs) // stride)
            inner.append(each.values[spans(starts, np.maximum(stops - starts, 0)) * stride])
        points = np.sort(np.concatenate([lows, highs, *inner]))
        points = points[np.append(True, points[1:] != points[:-1])]
        up = np.sum([each.at(points) for each in steps if each.scale > 0], axis=0)
        down = np.sum([each.at(points) for each in steps if each.scale < 0], axis=0)
        largest = max(largest, float(abs(up - down).max()))
        is_open = np.maximum(up[1:] - down[:-1], down[1:] - up[:-1]) > largest
        is_open &= points[:-1] < highs[np.searchsorted(lows, points[:-1], "right") - 1]
        if not is_open.any():
            break
        lows, highs = points[:-1][is_open], points[1:][is_open]
    return largest


class Numbers(Distribution):
    """Numbers or times, which are compared by the Kolmogorov-Smirnov distance."""

    def __init__(self, title: str, dtype: DType) -> None:
        super().__init__(title)
        self._dtype = dtype
        self._by_sign: dict[int, Quantiles] = {}
        self._range: Array | None = None
        self._outside = 0.0

    def watch(self, reference: Self) -> None:
        if reference.has_values:
            ends = np.concatenate([each.values[[0, -1]] for each in reference._steps])
            self._range = np.sort(ends)[[0, -1]]

    def _add(self, values: Array, weights: Array | None) -> None:
        if self._dtype.kind in "mM":
            values, weights = self._without(np.isnat(values), values, weights)
            values = converted(self._title, values, self._dtype).view(np.int64)
        else:
            with np.errstate(over="ignore"):
                values = values.astype(self._dtype, copy=False)
            # Numbers of one or two bytes would sort several times as slowly.
            wide = "f4" if self._dtype.kind == "f" else "i4"
            values = np.ascontiguousarray(values, wide if self._dtype.itemsize < 4 else self._dtype)
            if values.dtype.kind == "f":
                values, weights = self._without(np.isnan(values), values, weights)
        self._count(values, weights)
        if self._range is not None:
            self._outside += _weight_of(values < self._range[0], weights)
            self._outside += _weight_of(values > self._range[1], weights)
        # Quantiles hold positive weights alone, so the negative ones get their own.
        for sign in (1, -1) if weights is not None and (weights < 0).any() else (1,):
            block = Quantiles(values, None if weights is None else sign * weights)
            if self._by_sign.setdefault(sign, block) is not block:
                self._by_sign[sign].merge(block)

    @cached_property
    def _steps(self) -> list[_Steps]:
        """The terms of the cumulative distribution, not yet divided by the total."""
        return [
            _Steps(values, None if weights is None else np.append(0, np.cumsum(weights)), sign)
            for sign, quantiles in self._by_sign.items()
            for values, weights in quantiles.runs()
        ]

    def distance(self, reference: Self) -> float:
        return _largest_difference(
            [
                each._replace(scale=sign * each.scale / side.total)
                for sign, side in ((1, self), (-1, reference))
                for each in side._steps
            ]
        )

    def unseen(self, reference: Self) -> float:
        return self._outside if reference.has_values else self.total


class Labels(Distribution):
    """Text, or codes that stand for `classes`, compared by the total variation distance."""

    def __init__(self, title: str, classes: Sequence[ClassName]) -> None:
        super().__init__(title)
        self._classes = classes
        self._labels: list[Array] = []
        self._weights: list[Array] = []
        self._waiting = 0

    def _add(self, values: Array, weights: Array | None) -> None:
        is_text = values.dtype.kind in "STU"
        try:
            codes, labels = _factorized(values.astype(object) if is_text else values)
        except TypeError as error:
            raise TypeError(f"{self._title} holds no labels ({error}). drop() it.") from error
        codes, weights = self._without(codes < 0, codes, weights)
        self._count(codes, weights)
        self._labels.append(labels)
        self._weights.append(np.bincount(codes, weights, len(labels)))
        self._waiting += len(labels)
        # Merging only once the labels have doubled keeps the work in proportion to them.
        if self._waiting > max(len(self._labels[0]), budgets.COUNTED_LABELS // 16):
            labels, sums = _summed(np.concatenate(self._labels), np.concatenate(self._weights))
            self._labels, self._weights, self._waiting = [labels], [sums], 0

    @cached_property
    def _named(self) -> tuple[Array, Array]:
        """Each label by its name, as text and not bytes, and its weight."""
        if not self._labels:
            return object_array([]), np.zeros(0)
        labels, sums = _summed(np.concatenate(self._labels), np.concatenate(self._weights))
        # A code that has no name gets a tuple, which no name can equal.
        names = {code: (code,) if n is None else n for code, n in enumerate(self._classes)}
        return object_array(
            label.decode(errors="backslashreplace")
            if isinstance(label, bytes)
            else names.get(label, label)
            for label in labels.tolist()
        ), sums

    def _aligned(self, reference: Self) -> tuple[Array, Array, Array]:
        """Give the weights in both of every label, and whether the reference lacks it."""
        (ours, our_sums), (theirs, their_sums) = self._named, reference._named
        codes, labels = _factorized(np.concatenate([ours, theirs]))
        our_codes, their_codes = np.split(codes, [len(ours)])
        return (
            np.bincount(our_codes, our_sums, len(labels)),
            np.bincount(their_codes, their_sums, len(labels)),
            np.bincount(their_codes, minlength=len(labels)) == 0,
        )

    def distance(self, reference: Self) -> float:
        ours, theirs, _ = self._aligned(reference)
        return float(abs(ours / self.total - theirs / reference.total).sum() / 2)

    def unseen(self, reference: Self) -> float:
        ours, _, is_unseen = self._aligned(reference)
        return float(ours[is_unseen].sum())


def _factorized(values: Array) -> tuple[Array, Array]:
    """Give each value's position among the distinct ones, or -1 for a gap, and those values."""
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return optional_module("pandas", "pandas").factorize(native)


def _summed(labels: Array, weights: Array) -> tuple[Array, Array]:
    codes, distinct = _factorized(labels)
    return distinct, np.bincount(codes, weights, len(distinct))
