"""Balancing the sums of weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, chunks
from skds.columns.convert import as_column, weight_column
from skds.columns.lazy import Computed, Progression
from skds.keys import Key, keyify, listing, show, suggestion, tags_in
from skds.ops.labels import classes_of, label_column, refuse_missing
from skds.ops.parts import common_length, disjoint_groups, members, part_sizes
from skds.skdict import SKDict


def _unchanged(weights: Array) -> Array:
    return weights


def _clipped(weights: Array) -> Array:
    return np.maximum(weights, 0)


_NEGATIVE: dict[str, Callable[[Array], Array]] = {
    "keep": _unchanged,
    "abs": np.abs,
    "clip": _clipped,
}


@dataclass
class _Tally:
    """The weights of one group or class, entry by entry."""

    name: str
    sums: dict[Key, float]
    rows: dict[Key, int]


@dataclass(frozen=True)
class Balance:
    """The arguments of ``DSS.balanced`` that decide the factors."""

    kref: Any
    iref: Any
    target: Mapping[Any, float]
    mean: float | None
    negative: str

    def __post_init__(self) -> None:
        if self.negative not in _NEGATIVE:
            raise ValueError(f"negative must be one of {list(_NEGATIVE)}, got {self.negative!r}.")
        for ratio in (*self.target.values(), 1 if self.mean is None else self.mean):
            if not 0 < ratio < np.inf:
                raise ValueError(f"target and mean must be positive and finite, got {ratio}.")

    def counted(self, tally: _Tally) -> list[Key]:
        if callable(self.iref):
            return list(tally.sums)
        keys = [key for key in tally.sums if keyify(self.iref) <= key]
        if not keys:
            raise KeyError(
                f"{tally.name} has no weights under iref={self.iref!r}."
                f"{suggestion(keyify(self.iref), tags_in(tally.sums))}"
            )
        return keys

    def total(self, tally: _Tally) -> float:
        for key, value in tally.sums.items():
            if not np.isfinite(value):
                raise ValueError(
                    f"{tally.name} has NaN or infinite weights in {show(key)}. Mend or drop them."
                )
        sums = [tally.sums[key] for key in self.counted(tally)]
        total = float(self.iref(sums) if callable(self.iref) else sum(sums))
        if not 0 < total < np.inf:
            raise ValueError(
                f"{tally.name} has a total weight of {total:g}, and only a positive one can be "
                'scaled. Add rows, or pass negative="abs" or "clip".'
            )
        return total

    def factors(
        self, tallies: list[_Tally], ratios: list[float], tally_of: Callable[[Any], _Tally]
    ) -> Array:
        totals = [self.total(tally) for tally in tallies]
        reference = self.kref(totals) if callable(self.kref) else self.total(tally_of(self.kref))
        if not 0 < reference < np.inf:
            raise ValueError(f"kref gave the reference {reference}; it must be positive.")
        factors = reference * np.array(ratios) / totals
        if self.mean is None:
            return factors
        counted = [
            (t, f, key) for t, f in zip(tallies, factors, strict=True) for key in self.counted(t)
        ]
        weight = sum(factor * tally.sums[key] for tally, factor, key in counted)
        if weight <= 0:
            raise ValueError(f"The weights sum to {weight:g}, so no scale gives them that mean.")
        return factors * self.mean * sum(tally.rows[key] for tally, _, key in counted) / weight

    def ratios(self, names: list[Any], normalise: Callable[[Any], Any]) -> list[float]:
        given = {normalise(name): ratio for name, ratio in self.target.items()}
        for name in self.target:
            if normalise(name) not in names:
                raise KeyError(f"target names {name!r}, which is not among those being balanced.")
        return [given.get(name, 1.0) for name in names]


def _signed(weights: Array, negative: str) -> Array:
    return _NEGATIVE[negative](weights.astype(np.float64))


def _scaled(weights: Array, factor: Any, negative: str) -> Array:
    exact = (_signed(weights, negative).T * factor).T
    return exact.astype(weights.dtype if weights.dtype.kind == "f" else np.float64, copy=False)


def _scaled_by_class(
    weights: Array, labels: Array, classes: Array, factors: Array, negative: str
) -> Array:
    return _scaled(weights, factors[np.searchsorted(classes, classes_of(labels))], negative)


def _weights_in(data: SKDict, group: Key, weight: Any, known: Key) -> dict[Key, Column]:
    """A group's weights under their full keys; ones in each part if it has none."""
    tags = keyify(() if weight is None else weight)
    keys = data._selected(group)
    found = {key: weight_column(key, data[key]) for key in keys if tags <= key}
    if found:
        return found
    if data._is_leaf(group):
        raise ValueError(f"{show(group)} is a single array. For a set of weights, omit weight=.")
    sizes = {key - group: len(column) for key, column in members(data, group).items()}
    return {
        group | part | tags: Progression(n, 1.0) for part, n in part_sizes(sizes, known).items()
    }


def balance_groups(
    data: SKDict, groups: Sequence[Any], weight: Any, balance: Balance, known: Key
) -> dict[Key, Any]:
    def tally_of(group: Any) -> _Tally:
        columns = _weights_in(data, keyify(group), weight, known)
        sums = {
            key: float(sum(_signed(block, balance.negative).sum() for (block,) in chunks(column)))
            for key, column in columns.items()
        }
        rows = {key: len(column) for key, column in columns.items()}
        return _Tally(f"The group {show(keyify(group))}", sums, rows)

    keys = disjoint_groups(data, groups)
    factors = balance.factors(list(map(tally_of, keys)), balance.ratios(keys, keyify), tally_of)
    result = {} if weight is None else dict(data.items())
    for group, factor in zip(keys, factors, strict=True):
        scale = partial(_scaled, factor=factor, negative=balance.negative)
        for key, column in _weights_in(data, group, weight, known).items():
            result[key] = Computed(scale, column)
    return result


def _labelled_weights(data: SKDict, by: Any, weight: Any) -> dict[Key, tuple[Column, Column]]:
    """Each weight entry with the label column of its part."""
    pairs = {}
    for label_key in data._selected(keyify(by)):
        labels = label_column(label_key, data[label_key])
        key = label_key - keyify(by) | keyify(weight)
        weights = as_column(key, data[key]) if data._is_leaf(key) else Progression(len(labels), 1.0)
        common_length({key: weights, label_key: labels})
        pairs[key] = weight_column(key, weights), labels
    if stray := [key for key in data if keyify(weight) <= key and key not in pairs]:
        raise ValueError(
            f"{listing(map(show, stray))} has no {by!r} column beside it, so it would stay "
            "unbalanced. Add the labels, or drop() it."
        )
    return pairs


def balance_classes(data: SKDict, by: Any, weight: Any, balance: Balance) -> dict[Key, Any]:
    pairs = _labelled_weights(data, by, weight)
    tallies: dict[Hashable, _Tally] = {}
    for key, pair in pairs.items():
        for weights, labels in chunks(*pair):
            refuse_missing(key - keyify(weight) | keyify(by), labels)
            names, codes, counts = np.unique(
                classes_of(labels), return_inverse=True, return_counts=True
            )
            row_sums = _signed(weights, balance.negative).reshape(len(codes), -1).sum(axis=1)
            sums = np.bincount(codes, row_sums)
            for name, total, count in zip(names.tolist(), sums, counts, strict=True):
                if name not in tallies:
                    zeros: dict[Key, Any] = dict.fromkeys(pairs, 0)
                    tallies[name] = _Tally(f"The class {name!r} of {by!r}", zeros, zeros.copy())
                tallies[name].sums[key] += total
                tallies[name].rows[key] += count

    def tally_of(name: Any) -> _Tally:
        if name not in tallies:
            raise KeyError(
                f"kref={name!r} is not a class of {by!r}: {listing(map(repr, tallies))}."
            )
        return tallies[name]

    classes = sorted(tallies)  # type: ignore[type-var]
    ratios = balance.ratios(classes, _unchanged)
    factors = balance.factors([tallies[name] for name in classes], ratios, tally_of)
    scale = partial(
        _scaled_by_class, classes=np.array(classes), factors=factors, negative=balance.negative
    )
    return dict(data.items()) | {key: Computed(scale, *pair) for key, pair in pairs.items()}
