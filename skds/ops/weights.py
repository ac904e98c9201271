"""Balancing the sums of weights."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, Self, TypeAlias

import numpy as np

from skds.columns.base import Column
from skds.columns.checks import weight_column
from skds.columns.convert import as_column
from skds.columns.lazy import Computed, Progression
from skds.keys import (
    EVERYTHING,
    ByKey,
    Key,
    KeyLike,
    Keys,
    keyify,
    listing,
    name_of,
    show,
    suggestion,
    tags_in,
    tags_of,
)
from skds.meaning import Meaning
from skds.ops.accumulators import PerKey, accumulate
from skds.ops.drafts import Result
from skds.ops.labels import class_columns, classes_of, code_of
from skds.ops.tables import Tables, common_length, disjoint_groups, members, refuse_existing
from skds.skdict import Value, is_leaf, selected_keys
from skds.values import Array, DType, is_float, object_array, rounded

Negative: TypeAlias = Literal["keep", "abs", "clip"]
Reference: TypeAlias = Callable[[list[float]], Value] | KeyLike

_CLOSE_SPELLING = 0.8
_WEIGHT = re.compile("weight|wgt|^wt?s?$", re.IGNORECASE)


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
                f"{totals.name} has no weights under ref={self.iref!r}."
                f"{suggestion(keyify(self.iref), tags_in(totals.sums))} To take the totals "
                "from all rows, pass ref=np.sum."
            )
        return keys

    def total(self, totals: _Totals) -> float:
        for key, value in totals.sums.items():
            if not np.isfinite(value.total):
                raise ValueError(
                    f"{totals.name} has NaN or infinite weights in {show(key)}. Mend or drop them."
                )
        counted = [totals.sums[key] for key in self.counted(totals)]
        if not callable(self.iref) and not any(value.rows for value in counted):
            raise ValueError(
                f"{totals.name} has no rows under ref={self.iref!r}, so it has no factor. Filter "
                "it out, split with stratify=, or pass ref=np.sum to take the totals from all rows."
            )
        sums = [value.total for value in counted]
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
        is_partial = 0 < len(self.target) < len(each)
        if is_partial and callable(self.kref) and self.kref([2 * s for s in sizes]) == reference:
            raise ValueError(
                f"With a fixed reference, target gives the totals themselves, but it names only "
                f"{len(self.target)} of {len(each)}. Give each a target, or balance only those."
            )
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


def refuse_misnamed_weights(source: Tables, weight: KeyLike, lacking: Sequence[Key]) -> None:
    """Refuse to start the weights of some groups from ones if they seem to have some already.

    With no `weight`, the call names none and would make ``w``.
    """
    tags, data = keyify("w" if weight is None else weight), source.data
    weighted = {name for key in data if tags <= key for name in source.names_beside(key)}
    is_usual = name_of(tags).lower().startswith("w")  # as ww or wgt, which may be slips for w
    for group in lacking:
        names = {key - group - source.group_of(key): key for key in selected_keys(data, group)}
        for name, key in names.items():
            is_close = bool(suggestion(tags, name, _CLOSE_SPELLING))
            is_weight = source.schema.meaning(key).is_weight or _WEIGHT.search(name_of(name))
            if name not in weighted and (is_close or (is_weight and (weighted or is_usual))):
                raise KeyError(
                    f"There is no column {show(group | tags)}, but there is {show(key)}. If that "
                    "holds the weights, name it with weight= or rename() it. To start from ones, "
                    f"assign them to {show(group | tags)} first."
                )


def _weights_in(source: Tables, group: Key, weight: KeyLike) -> dict[Key, Column]:
    """Return a group's weights under their full keys, or ones for each table if it has none."""
    data, tags = source.data, keyify(() if weight is None else weight)
    keys = [key for key in selected_keys(data, group) if tags <= key]
    if weight is None:
        _refuse_other_than_weights(source, keys)
    if keys:
        return {key: weight_column(key, data[key]) for key in keys}
    if is_leaf(data, group):
        raise ValueError(f"{show(group)} is a single array. For a set of weights, omit weight=.")
    refuse_misnamed_weights(source, weight, [group])
    tables = Tables(members(data, group), source.schema).row_counts()
    return {group | table | tags: Progression(rows, 1.0) for table, rows in tables.items()}


def _refuse_other_than_weights(source: Tables, keys: list[Key]) -> None:
    """Refuse to take every entry for weights where some look like the features of a table."""
    tables: dict[tuple[Key, int], Key] = {}
    for key in keys:
        column = as_column(key, source.data[key])
        first = tables.setdefault((source.group_of(key), len(column)), key)
        if column.shape[1:] not in ((), (1,)) or (first != key and len(column) > 1):
            entries = listing(map(show, dict.fromkeys([first, key])))
            raise ValueError(
                f"With no weight=, balanced would scale {entries} as weights. Name the weights, as "
                'in weight="w". If all are weights of different parts, name those with parts=.'
            )


def balance_groups(
    source: Tables, groups: Sequence[KeyLike], weight: KeyLike, balance: Balance, into: KeyLike
) -> Result:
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
    # A target makes the totals differ on purpose.
    evened = EVERYTHING if balance.target else tags_of(keys)
    if weight is not None:
        return with_weights(source, result, weight, into, evened)
    if into is not None:
        raise TypeError("into= needs weight=, the tag of the weights that are to be kept.")
    return Result(with_weights(source, result, (), None, evened).schema, result)


def with_weights(
    source: Tables, new: Mapping[Key, Column], weight: KeyLike, into: KeyLike, balances: Key
) -> Result:
    """Put `new` weights, which even out `balances`, in place of the old ones or beside them."""
    schema, meanings, entries = source.schema, {}, {}
    for old, column in new.items():
        key = old if into is None else old - keyify(weight) | keyify(into)
        refuse_existing(source.data, [] if key == old else [key])
        entries[key] = column
        earlier = schema.meaning(old).balances  # Without any, all groups share one set of tags.
        meanings[key] = Meaning(
            is_weight=True, balances=earlier | balances if earlier else balances
        )
    return Result(schema.changing(entries).noting(meanings), dict(source.data.items()) | entries)


def labelled_weights(source: Tables, by: Keys, weight: KeyLike) -> dict[Key, tuple[Column, Column]]:
    """Pair each weight entry, made of ones where there is none, with the classes of its rows."""
    data, pairs, tags = source.data, {}, keyify("w" if weight is None else weight)
    for place, labels in _labels(source, by).items():
        key = place | tags
        weights = (
            weight_column(key, data[key]) if is_leaf(data, key) else Progression(len(labels), 1.0)
        )
        common_length({key: weights, place | tags_of(by): labels})
        pairs[key] = weights, labels
    if stray := [key for key in data if tags <= key and key not in pairs]:
        raise ValueError(
            f"{listing(map(show, stray))} has no {by!r} column beside it, so it would stay "
            "as it is. Add the labels, or drop() it."
        )
    refuse_misnamed_weights(source, weight, [key - tags for key in pairs if not is_leaf(data, key)])
    return pairs


def _label_names(source: Tables, by: Keys) -> list[KeyLike]:
    """Split a list into the names of several columns, unless it is the key of one."""
    return by if isinstance(by, list) and by not in source.data else [keyify(by)]


def _labels(source: Tables, by: Keys) -> dict[Key, Column]:
    """Return each group's classes. For a list of columns, each combination of values is one."""
    names = _label_names(source, by)
    if len(names) == 1:
        columns = class_columns(members(source.data, names[0]))
        return {key - keyify(names[0]): column for key, column in columns.items()}
    labels: dict[Key, Column] = {}
    for place, each in source.holding(names):
        named = [{place | keyify(name): column} for name, column in zip(names, each, strict=True)]
        labels[place] = Computed(_combined, *(c for n in named for c in class_columns(n).values()))
    return labels


def _combined(*labels: Array) -> Array:
    return object_array(zip(*(values.tolist() for values in labels), strict=True))


def balance_classes(
    source: Tables, by: Keys, weight: KeyLike, balance: Balance, into: KeyLike
) -> Result:
    names = _label_names(source, by)
    titles = [source.schema.class_names(keyify(name)) for name in names]
    pairs = labelled_weights(source, by, weight)
    of_block = partial(_sums_by_class, balance.negative)
    found = {key: accumulate(of_block, pair, PerKey[_Sum](())).each for key, pair in pairs.items()}
    each = {
        name: _Totals(
            f"The class {name!r} of {by!r}", {k: found[k].get(name, _Sum()) for k in found}
        )
        for name in dict.fromkeys(chain.from_iterable(found.values()))
    }

    def coded(name: Value) -> Value:
        if len(names) > 1 and isinstance(name, tuple):
            return tuple(map(code_of, name, titles))
        return name if name in each else code_of(name, titles[0])

    def totals_of(name: Value) -> _Totals:
        if (name := coded(name)) not in each:
            raise KeyError(f"kref={name!r} is not a class of {by!r}: {listing(map(repr, each))}.")
        return each[name]

    if not each:
        raise ValueError(f"{by!r} has no rows, so there are no classes to balance.")
    named = [np.fromiter(found[k], labels.dtype) for k, (_, labels) in pairs.items() if found[k]]
    classes = np.unique(np.concatenate(named))
    ordered = [each[name] for name in classes.tolist()]
    factors = balance.factors(ordered, balance.ratios(classes.tolist(), coded), totals_of)
    for totals, factor in zip(ordered, factors, strict=True):
        totals.refuse_overflow(factor, {key: weights for key, (weights, _) in pairs.items()})
    scale = partial(_scaled_by_class, classes=classes, factors=factors, negative=balance.negative)
    new = {key: Computed(scale, *pair) for key, pair in pairs.items()}
    evened = EVERYTHING if balance.target else tags_of(names)
    return with_weights(source, new, "w" if weight is None else weight, into, evened)
