"""Balancing the sums of weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, Self, TypeAlias

import numpy as np

from skds.columns.base import Column
from skds.columns.checks import weight_column
from skds.columns.lazy import Computed, Progression
from skds.errors import warn
from skds.keys import ByKey, Key, KeyLike, keyify, listing, show, suggestion, tags_in
from skds.ops.accumulators import PerKey, accumulate
from skds.ops.labels import class_columns, classes_of
from skds.ops.tables import Parts, Tables, common_length, disjoint_groups, members, refuse_existing
from skds.skdict import SKDict, Value, is_leaf, selected_keys
from skds.values import Array, DType, is_float, rounded

Negative: TypeAlias = Literal["keep", "abs", "clip"]
Reference: TypeAlias = Callable[[list[float]], Value] | KeyLike

_CLOSE_SPELLING = 0.8


def _unchanged(weights: Value) -> Value:
    return weights


def _clipped(weights: Array) -> Array:
    return np.maximum(weights, 0)


_NEGATIVE: dict[str, Callable[[Array], Array]] = {
    "keep": _unchanged,
    "abs": np.abs,
    "clip": _clipped,
}


@dataclass
class _Sum:
    """Accumulates the weights of one entry."""

    total: float = 0.0
    rows: int = 0
    largest: float = 0.0

    def merge(self, other: Self) -> None:
        self.total, self.rows = self.total + other.total, self.rows + other.rows
        self.largest = max(self.largest, other.largest)


def _sum_of(negative: str, weights: Array) -> _Sum:
    signed = _signed(weights, negative)
    return _Sum(float(signed.sum()), len(weights), float(abs(signed).max(initial=0)))


def _sums_by_class(negative: str, weights: Array, labels: Array) -> PerKey[_Sum]:
    names, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    signed = _signed(weights, negative).reshape(len(codes), -1)
    sums, largest = np.bincount(codes, signed.sum(axis=1)), np.zeros(len(names))
    np.fmax.at(largest, codes, abs(signed).max(axis=1))
    return PerKey(zip(names.tolist(), map(_Sum, sums, counts.tolist(), largest), strict=True))


@dataclass
class _Totals:
    """The weights of one group or class, entry by entry."""

    name: str
    sums: dict[Key, _Sum]

    def refuse_overflow(self, factor: float, weights: Mapping[Key, Column]) -> None:
        for key, own in self.sums.items():
            scaled = np.array([own.largest * factor])
            rounded(f"Once balanced, {show(key)}", scaled, scaled_type(weights[key].dtype))


@dataclass(frozen=True)
class Balance:
    """The arguments of ``DSS.balanced`` that decide the factors."""

    kref: Reference
    iref: Reference
    target: ByKey[float]
    mean: float | None
    negative: Negative

    def __post_init__(self) -> None:
        if self.negative not in _NEGATIVE:
            raise ValueError(f"negative must be one of {list(_NEGATIVE)}, got {self.negative!r}.")
        for ratio in (*self.target.values(), 1 if self.mean is None else self.mean):
            if not 0 < ratio < np.inf:
                raise ValueError(f"target and mean must be positive and finite, got {ratio}.")

    def counted(self, totals: _Totals) -> list[Key]:
        if callable(self.iref):
            return list(totals.sums)
        keys = [key for key in totals.sums if keyify(self.iref) <= key]
        if not keys:
            raise KeyError(
                f"{totals.name} has no weights under iref={self.iref!r}."
                f"{suggestion(keyify(self.iref), tags_in(totals.sums))}"
            )
        return keys

    def total(self, totals: _Totals) -> float:
        for key, value in totals.sums.items():
            if not np.isfinite(value.total):
                raise ValueError(
                    f"{totals.name} has NaN or infinite weights in {show(key)}. Mend or drop them."
                )
        sums = [totals.sums[key].total for key in self.counted(totals)]
        total = float(self.iref(sums) if callable(self.iref) else sum(sums))
        if not 0 < total < np.inf:
            raise ValueError(
                f"{totals.name} has a total weight of {total:g}, and only a positive one can be "
                'scaled. Add rows, or pass negative="abs" or "clip".'
            )
        return total

    def factors(
        self, each: list[_Totals], ratios: list[float], totals_of: Callable[[Value], _Totals]
    ) -> Array:
        sizes = [self.total(totals) for totals in each]
        reference = self.kref(sizes) if callable(self.kref) else self.total(totals_of(self.kref))
        if not 0 < reference < np.inf:
            raise ValueError(f"kref gave the reference {reference}; it must be positive.")
        factors = reference * np.array(ratios) / sizes
        if self.mean is None:
            return factors
        counted = [
            (t, f, key) for t, f in zip(each, factors, strict=True) for key in self.counted(t)
        ]
        weight = sum(factor * totals.sums[key].total for totals, factor, key in counted)
        if weight <= 0:
            raise ValueError(f"The weights sum to {weight:g}, so no scale gives them that mean.")
        return (
            factors * self.mean * sum(totals.sums[key].rows for totals, _, key in counted) / weight
        )

    def ratios(
        self, names: Sequence[Hashable], normalise: Callable[[Value], Hashable]
    ) -> list[float]:
        given = {normalise(name): ratio for name, ratio in self.target.items()}
        known = set(names)
        for name in self.target:
            if normalise(name) not in known:
                raise KeyError(f"target names {name!r}, which is not among those being balanced.")
        return [given.get(name, 1.0) for name in names]


def _signed(weights: Array, negative: str) -> Array:
    return _NEGATIVE[negative](weights.astype(np.float64))


def scaled_type(dtype: DType) -> DType:
    return dtype if is_float(dtype) else np.dtype(np.float64)


# Pickles of lazy sets name the next two functions and their arguments.
def _scaled(weights: Array, factor: float | Array, negative: str) -> Array:
    exact = (_signed(weights, negative).T * factor).T
    return exact.astype(scaled_type(weights.dtype), copy=False)


def _scaled_by_class(
    weights: Array, labels: Array, classes: Array, factors: Array, negative: str
) -> Array:
    return _scaled(weights, factors[np.searchsorted(classes, classes_of(labels))], negative)


def warn_of_unit_weights(data: SKDict, weight: KeyLike, lacking: Sequence[Key]) -> None:
    """Making weights from ones is usual, unless it looks as if the set had some."""
    tags = keyify(weight)
    if lacking and tags in data:
        warn(f"{listing(map(show, lacking), 5)} has no {show(tags)} as others do, so it gets ones.")
    elif lacking and (hint := suggestion(tags, tags_in(data), _CLOSE_SPELLING)):
        warn(f"There is no column {show(tags)}, so the weights start from ones.{hint}")


def _weights_in(source: Tables, group: Key, weight: KeyLike) -> dict[Key, Column]:
    """A group's weights under their full keys; ones in each part if it has none."""
    data, tags = source.data, keyify(() if weight is None else weight)
    found = {k: weight_column(k, data[k]) for k in selected_keys(data, group) if tags <= k}
    if found:
        return found
    if is_leaf(data, group):
        raise ValueError(f"{show(group)} is a single array. For a set of weights, omit weight=.")
    sizes = {key - group: len(column) for key, column in members(data, group).items()}
    parts = Parts(sizes, source.schema).sizes(sizes)
    return {group | part | tags: Progression(rows, 1.0) for part, rows in parts.items()}


def balance_groups(
    source: Tables, groups: Sequence[KeyLike], weight: KeyLike, balance: Balance, into: KeyLike
) -> dict[Key, Value]:
    def totals_of(group: KeyLike) -> _Totals:
        columns = weights.get(keyify(group)) or _weights_in(source, keyify(group), weight)
        of_block = partial(_sum_of, balance.negative)
        sums = {key: accumulate(of_block, [column], _Sum()) for key, column in columns.items()}
        return _Totals(f"The group {show(keyify(group))}", sums)

    keys = disjoint_groups(source.data, groups)
    weights = {group: _weights_in(source, group, weight) for group in keys}
    each = list(map(totals_of, keys))
    factors = balance.factors(each, balance.ratios(keys, keyify), totals_of)
    result: dict[Key, Column] = {}
    for group, totals, factor in zip(keys, each, factors, strict=True):
        totals.refuse_overflow(factor, weights[group])
        scale = partial(_scaled, factor=factor, negative=balance.negative)
        result |= {key: Computed(scale, column) for key, column in weights[group].items()}
    if weight is None:
        if into is not None:
            raise TypeError("into= needs weight=, the tag of the weights that are to be kept.")
        return result
    lacking = [group for group in keys if group | keyify(weight) not in source.data]
    warn_of_unit_weights(source.data, weight, lacking)
    return with_weights(source.data, result, weight, into)


def with_weights(
    data: SKDict, new: Mapping[Key, Column], weight: KeyLike, into: KeyLike
) -> dict[Key, Value]:
    """The set's entries with `new` weights, in place of the old ones or else beside them."""
    if into is not None and keyify(into) != keyify(weight):
        new = {key - keyify(weight) | keyify(into): column for key, column in new.items()}
        refuse_existing(data, new)
    return {**dict(data.items()), **new}


def labelled_weights(
    source: Tables, by: KeyLike, weight: KeyLike
) -> dict[Key, tuple[Column, Column]]:
    """Each weight entry, made of ones where there is none, with the classes of its rows."""
    data, pairs = source.data, {}
    for label_key, labels in class_columns(members(data, by)).items():
        key = label_key - keyify(by) | keyify(weight)
        weights = (
            weight_column(key, data[key]) if is_leaf(data, key) else Progression(len(labels), 1.0)
        )
        common_length({key: weights, label_key: labels})
        pairs[key] = weights, labels
    if stray := [key for key in data if keyify(weight) <= key and key not in pairs]:
        raise ValueError(
            f"{listing(map(show, stray))} has no {by!r} column beside it, so it would stay "
            "as it is. Add the labels, or drop() it."
        )
    warn_of_unit_weights(data, weight, [k - keyify(weight) for k in pairs if not is_leaf(data, k)])
    return pairs


def balance_classes(
    source: Tables, by: KeyLike, weight: KeyLike, balance: Balance, into: KeyLike
) -> dict[Key, Value]:
    pairs = labelled_weights(source, by, weight)
    of_block = partial(_sums_by_class, balance.negative)
    found = {key: accumulate(of_block, pair, PerKey[_Sum](())).each for key, pair in pairs.items()}
    each = {
        name: _Totals(
            f"The class {name!r} of {by!r}", {k: found[k].get(name, _Sum()) for k in found}
        )
        for name in dict.fromkeys(chain.from_iterable(found.values()))
    }

    def totals_of(name: Value) -> _Totals:
        if name not in each:
            raise KeyError(f"kref={name!r} is not a class of {by!r}: {listing(map(repr, each))}.")
        return each[name]

    if not each:
        raise ValueError(f"{by!r} has no rows, so there are no classes to balance.")
    named = [np.array(list(found[k]), labels.dtype) for k, (_, labels) in pairs.items() if found[k]]
    classes = np.unique(np.concatenate(named))
    ordered = [each[name] for name in classes.tolist()]
    factors = balance.factors(ordered, balance.ratios(classes.tolist(), _unchanged), totals_of)
    for totals, factor in zip(ordered, factors, strict=True):
        totals.refuse_overflow(factor, {key: weights for key, (weights, _) in pairs.items()})
    scale = partial(_scaled_by_class, classes=classes, factors=factors, negative=balance.negative)
    new = {key: Computed(scale, *pair) for key, pair in pairs.items()}
    return with_weights(source.data, new, weight, into)
