"""Steps for gaps and labels: impute and encode."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Literal, Self

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import Block, Column
from skds.columns.checks import numeric, refuse_mask, refuse_sparse
from skds.columns.items import from_objects
from skds.columns.kinds import items_of, map_items
from skds.keys import Key, keyify, listing, name_of, show
from skds.ops.moments import Moments
from skds.skdict import Value
from skds.steps.base import (
    Rule,
    Step,
    Tally,
    by_feature,
    each_feature,
    no_values,
    refuse_other_width,
)
from skds.steps.tallies import Counts, Quantiles, Several
from skds.values import (
    OBJECT,
    Array,
    DType,
    is_float,
    is_missing,
    is_real,
    may_be_text,
    object_array,
    rounded,
)

_STATISTICS = ("median", "mean", "mode")


def sorted_values(name: Key, values: Iterable[Hashable], dtype: DType) -> Array:
    try:
        ordered = sorted(values)  # type: ignore[type-var]
    except TypeError as error:
        raise TypeError(
            f"The values of {show(name)} have no order ({error}). Give them one type."
        ) from error
    if not may_be_text(dtype):
        return np.array(ordered, dtype)
    return (
        object_array(ordered)
        if all(isinstance(v, str | bytes) for v in ordered)
        else from_objects(ordered)
    )


def _most_common(counts: Mapping[Hashable, int]) -> list[Hashable]:
    most = max(counts.values())
    return [value for value, count in counts.items() if count == most]


class Lookup:
    """Finds the position of each value among some sorted ones, or -1."""

    def __init__(self, known: Array) -> None:
        self._known = known

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {value: place for place, value in enumerate(self._known.tolist())}

    def __call__(self, values: Array) -> Array:
        known, kinds = self._known, {self._known.dtype.kind, values.dtype.kind}
        is_sortable = len(kinds) == 1 and kinds != {"O"}
        if not is_sortable or not len(known):  # Python compares 1 and 1.0 exactly
            found = map(self._places.get, values.ravel().tolist(), repeat(-1))
            return np.fromiter(found, np.int32, values.size).reshape(values.shape)
        places = np.minimum(np.searchsorted(known, values), len(known) - 1).astype(np.int32)
        return np.where(known[places] == values, places, np.int32(-1))


@dataclass(frozen=True, eq=False)
class Impute(Step):
    statistic: str | None
    flag: bool
    value: Array  # one for each feature, once fitted
    verb = "impute"

    @classmethod
    def of(cls, name: Key, fill: object, flag: bool) -> Self:
        if isinstance(fill, str) and fill in _STATISTICS:
            return cls(name, fill, flag, np.zeros(0))
        value = np.array(fill, OBJECT if isinstance(fill, str | bytes) else None)
        if (
            value.ndim
            or is_missing(value)
            or (value.dtype == OBJECT and not isinstance(fill, str | bytes))
        ):
            raise ValueError(f"fill must be in {_STATISTICS}, or a number or text; got {fill!r}.")
        return cls(name, None, flag, value)

    @property
    def flag_name(self) -> Key:
        return keyify(f"{name_of(self.name)}_missing")

    @property
    def outputs(self) -> tuple[Key, ...]:
        return (self.name, self.flag_name) if self.flag else (self.name,)

    @property
    def tallied(self) -> tuple[Key, ...]:
        return self.inputs if self.statistic else ()

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        refuse_sparse(key, column)
        if self.statistic in ("median", "mean") and not is_real(column.dtype):
            raise TypeError(
                f"{show(key)} holds {column.dtype}, which has no {self.statistic}. Pass "
                'fill="mode" or a value.'
            )
        return column

    def tally(self, *blocks: Block) -> Tally:
        values = by_feature(blocks[0])
        if self.statistic == "mean":
            return Moments.of(values)
        kind: Value = Quantiles if self.statistic == "median" else Counts
        return Several(enumerate(map(kind, each_feature(values))))

    def fitted(self, tally: Value, *empties: Block) -> Self:
        like = by_feature(empties[0])
        value = (
            self._found(tally, like.dtype).reshape(like.shape[1:]) if self.statistic else self.value
        )
        is_text, is_number = value.dtype == OBJECT, is_real(value.dtype)
        if is_text != may_be_text(like.dtype) or is_number != is_real(like.dtype):
            raise TypeError(
                f"fill={value.tolist()!r} does not fit {show(self.name)}, which is {like.dtype}. "
                f"Give a value of that kind, or one of {_STATISTICS}."
            )
        return replace(self, value=np.broadcast_to(value, like.shape[1:]).copy())

    def _found(self, tally: Value, dtype: DType) -> Array:
        if self.statistic == "mode":
            counts = [own.of for own in tally.each.values()]
            if not all(counts):
                raise no_values(self)
            modes = map(_most_common, counts)
            return np.concatenate([sorted_values(self.name, own, dtype)[:1] for own in modes])
        with np.errstate(invalid="ignore", divide="ignore"):
            value = (
                tally.mean if self.statistic == "mean" else [q.at(0.5) for q in tally.each.values()]
            )
        if not np.isfinite(value).all():
            raise ValueError(
                f"{show(self.name)} has no finite {self.statistic} in the training rows: a feature "
                "has no values, or infinite ones. Give a value as fill=."
            )
        return np.asarray(value)

    def _filled(self, items: Array) -> Array:
        refuse_other_width(self.name, items, self.value)
        if is_real(self.value.dtype):
            numeric(self.name, items)
        missing = is_missing(items)
        if not missing.any():
            return items
        if is_float(items.dtype):
            return np.where(missing, rounded("fill", self.value, items.dtype), items)
        return np.where(missing, self.value, items)

    def _rules(self) -> list[Rule]:
        flag = Rule(self.flag_name, partial(map_items, is_missing), self.inputs)
        return [flag] * self.flag + [Rule(self.name, partial(map_items, self._filled), self.inputs)]


@dataclass(frozen=True, eq=False)
class Encode(Step):
    unknown: Literal["error", "extra"]
    min_count: int
    classes: Array | None = None
    verb = "encode"

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_count", whole_number("min_count", self.min_count))
        if self.unknown not in ("error", "extra"):
            raise ValueError(f'unknown must be "error" or "extra", got {self.unknown!r}.')

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        refuse_sparse(key, column)
        return column

    def tally(self, *blocks: Block) -> Tally:
        return Counts(items_of(blocks[0]))

    def fitted(self, tally: Value, *empties: Block) -> Self:
        if not tally.of:
            raise no_values(self)
        common = (value for value, count in tally.of.items() if count >= self.min_count)
        return replace(self, classes=sorted_values(self.name, common, empties[0].dtype))

    def _codes(self, lookup: Lookup, items: Array) -> Array:
        codes, classes = lookup(items), np.asarray(self.classes)
        if (is_unknown := codes < 0).any():
            if self.unknown == "error":
                raise ValueError(
                    f"{show(self.name)} holds {items[is_unknown][:1].tolist()[0]!r}, which is not "
                    f"among its training values: {listing(map(repr, classes.tolist()), 8)}. Pass "
                    'unknown="extra" to give unseen, rare and missing values a code.'
                )
            codes[is_unknown] = len(classes)
        return codes

    def _rules(self) -> list[Rule]:
        codes = partial(self._codes, Lookup(np.asarray(self.classes)))
        return [Rule(self.name, partial(map_items, codes), self.inputs)]

    def inverse(self, values: Array) -> Array:
        """Also of a score for each class, and of the probability of the second of two."""
        classes = np.asarray(self.classes)
        count = len(classes) + (self.unknown == "extra")
        if is_float(values.dtype) and values.ndim > 1 and values.shape[-1] == count > 1:
            values = values.argmax(axis=-1)
        elif is_float(values.dtype) and count == 2 and ((values >= 0) & (values <= 1)).all():
            values = values > 0.5
        if len(odd := values[~np.isin(values, np.arange(count))]):
            raise ValueError(
                f"{odd[0]} is no code of {show(self.name)}, which has {count}. Pass codes, or a "
                "score for each class."
            )
        codes = values.astype(np.intp)
        labels = classes if (codes < len(classes)).all() else object_array([*classes, None])
        return labels[codes]
