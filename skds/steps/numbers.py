"""Steps that change the scale of numbers: clip, log and standardize."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from skds.columns.base import Block, Column, is_ragged
from skds.columns.checks import numeric
from skds.columns.kinds import items_of, kind_of, map_items
from skds.keys import Key, show
from skds.ops.labels import refuse_missing, rows_by_code
from skds.ops.moments import Moments
from skds.ops.scaling import scaled
from skds.skdict import Value
from skds.steps.base import (
    Rule,
    Step,
    Tally,
    by_feature,
    each_feature,
    float_for,
    no_values,
    refuse_other_width,
)
from skds.steps.labels import Lookup, sorted_values
from skds.steps.tallies import Quantiles, Several
from skds.values import Array, DType, converted, is_float, rounded


@dataclass(frozen=True, eq=False)
class _OnNumbers(Step):
    def checked(self, key: Key, column: Column) -> Column:
        return numeric(key, column)


@dataclass(frozen=True, eq=False)
class Clip(_OnNumbers):
    quantiles: tuple[float, float]
    low: Array = field(default_factory=partial(np.zeros, 0))
    high: Array = field(default_factory=partial(np.zeros, 0))
    verb = "clip"

    def __post_init__(self) -> None:
        if np.shape(self.quantiles) != (2,) or not 0 <= self.quantiles[0] <= self.quantiles[1] <= 1:
            raise ValueError(
                f"quantiles must be two rising shares in 0 to 1, got {self.quantiles}."
            )

    def tally(self, *blocks: Block) -> Tally:
        return Several(enumerate(map(Quantiles, each_feature(by_feature(blocks[0])))))

    def fitted(self, tally: Value, *empties: Block) -> Self:
        found = np.array([own.at(self.quantiles) for own in tally.each.values()])
        if np.isnan(found).any():
            raise no_values(self)
        low, high = (own.reshape(by_feature(empties[0]).shape[1:]) for own in found.T)
        return replace(self, low=low, high=high)

    def _clipped(self, items: Array) -> Array:
        refuse_other_width(self.name, items, self.low)
        return np.minimum(np.maximum(items, self.low), self.high).astype(float_for(items.dtype))

    def _rules(self) -> list[Rule]:
        return [Rule(self.name, partial(map_items, self._clipped), self.inputs)]


@dataclass(frozen=True, eq=False)
class Log(_OnNumbers):
    offset: float
    verb = "log"

    @property
    def tallied(self) -> tuple[Key, ...]:
        return ()

    def fitted(self, tally: Value, *empties: Block) -> Self:
        return self

    def _logged(self, items: Array) -> Array:
        shifted = items.astype(np.float64) + self.offset
        if (shifted <= 0).any():
            raise ValueError(
                f"{show(self.name)} holds {items[shifted <= 0].min()}, which has no logarithm with "
                f"offset={self.offset}. Raise the offset, or clip first."
            )
        return np.log(shifted).astype(float_for(items.dtype))

    def _rules(self) -> list[Rule]:
        return [Rule(self.name, partial(map_items, self._logged), self.inputs)]

    def inverse(self, values: Array) -> Array:
        return np.exp(values.astype(np.float64)) - self.offset


@dataclass(frozen=True, eq=False)
class Standardize(_OnNumbers):
    weight: Key | None = None
    mask: Key | None = None
    robust: bool = False
    by: Key | None = None
    allows_gaps: bool = True
    # With `by`, the first axis of the two statistics runs over the series.
    series: Array | None = None
    center: Array = field(default_factory=partial(np.zeros, 0))
    spread: Array = field(default_factory=partial(np.zeros, 0))
    dtype: str = "float32"
    verb = "standardize"

    @property
    def inputs(self) -> tuple[Key, ...]:
        return tuple(key for key in (self.name, self.mask, self.by) if key is not None)

    @property
    def tallied(self) -> tuple[Key, ...]:
        return self.inputs if self.weight is None else (*self.inputs, self.weight)

    @property
    def scale(self) -> Array:
        return np.where(self.spread > 0, self.spread, 1)

    def _mask_of(self, block: Block, mask: Block) -> Array:
        """Whether each value of the block's items counts."""
        marks, items = items_of(mask), items_of(block)
        if is_ragged(mask) != is_ragged(block) or marks.shape != items.shape[: marks.ndim]:
            raise ValueError(
                f"The mask has shape {mask.shape}, which is not the start of the shape of "
                f"{show(self.name)}, {block.shape}."
            )
        marks = converted("The mask", marks, np.dtype(bool))
        return np.broadcast_to(
            marks.reshape(marks.shape + (1,) * (items.ndim - marks.ndim)), items.shape
        )

    def _for_items(self, key: Key, block: Block, each_row: Block) -> Array:
        """One value a row, repeated for each row of `by_feature`."""
        if each_row.ndim != 1:
            raise ValueError(f"{show(key)} has shape {each_row.shape}; give one value a row.")
        within = int(np.prod(items_of(block).shape[1:-1]))
        return each_row.repeat(within * block.lengths if is_ragged(block) else within)

    def tally(self, *blocks: Block) -> Tally:
        block, *rest = blocks
        values, weights = by_feature(block), None
        if self.mask is not None:
            values = np.where(
                self._mask_of(block, rest.pop(0)).reshape(values.shape), values, np.nan
            )
        if np.isinf(values).any() or (not self.allows_gaps and np.isnan(values).any()):
            found = "infinity" if self.allows_gaps else "NaN or infinity"
            raise ValueError(f"{show(self.name)} holds {found}. Fill, clip or drop those rows.")
        if self.weight is not None:
            weights = self._for_items(self.weight, block, numeric(self.weight, rest.pop()))
            if not np.isfinite(weights).all() or (self.robust and (weights < 0).any()):
                raise ValueError(
                    f"{show(self.weight)} must be finite, and with robust=True not negative."
                )
        if self.by is None:
            return self._gathered(values, weights)
        refuse_missing(self.by, rest[0])
        names, codes = np.unique(rest[0], return_inverse=True)
        each = rows_by_code(
            self._for_items(self.by, block, codes.reshape(rest[0].shape)), len(names)
        )
        return Several(
            (name, self._gathered(values[rows], None if weights is None else weights[rows]))
            for name, rows in zip(
                names if names.dtype.kind in "mM" else names.tolist(), each, strict=True
            )
        )

    def _gathered(self, values: Array, weights: Array | None) -> Tally:
        if not self.robust:
            return Moments.of(values, weights)
        return Several((i, Quantiles(own, weights)) for i, own in enumerate(each_feature(values)))

    def _statistics(self, tally: Value, shape: tuple[int, ...]) -> Array:
        """The center and the spread. With a mask, a place that no row fills is left alone."""
        if self.robust:
            low, center, high = np.array([q.at([0.25, 0.5, 0.75]) for q in tally.each.values()]).T
            found = np.array([center, high - low]).reshape(2, *shape)
        else:
            with np.errstate(invalid="ignore", divide="ignore"):
                found = np.array([np.broadcast_to(own, shape) for own in (tally.mean, tally.std)])
            is_unfilled = self.mask is not None and not np.all(tally.weight)
            if not tally.is_defined and not (is_unfilled and np.min(tally.weight) == 0):
                raise ValueError(
                    f"{show(self.name)} has no standard deviation: the total weight of its values "
                    f"is {np.min(tally.weight):g}, negative weights outweigh the rest, or the "
                    "values are too large to square. Leave weight= out, or rescale the values."
                )
        if np.isnan(found).all() or (self.mask is None and np.isnan(found).any()):
            raise no_values(self)
        return np.nan_to_num(found)

    def fitted(self, tally: Value, *empties: Block) -> Self:
        like, series = by_feature(empties[0]), None
        if self.by is None:
            found = self._statistics(tally, like.shape[1:])
        else:
            series = sorted_values(self.by, tally.each, empties[-1].dtype)
            each = [self._statistics(tally.each[n], like.shape[1:]) for n in sorted(tally.each)]
            found = np.stack(each, axis=1)
        dtype = like.dtype.name if is_float(like.dtype) else "float32"
        center, spread = np.array(found[0]), np.array(found[1])
        return replace(self, series=series, center=center, spread=spread, dtype=dtype)

    def series_of(self, labels: Array, lookup: Lookup | None = None) -> Array:
        places = (lookup or Lookup(np.asarray(self.series)))(labels)
        if (places < 0).any():
            raise ValueError(
                f"The series {labels[places < 0][:1].tolist()[0]!r} has no training rows, so "
                f"{show(self.name)} has no statistics for it. Split by time, or leave by= out."
            )
        return places

    def _applied(
        self, scale: Array, dtype: DType, lookup: Lookup, block: Block, *rest: Block
    ) -> Block:
        items = items_of(block)
        refuse_other_width(self.name, items, self.center if self.by is None else self.center[0])
        mask = None if self.mask is None else self._mask_of(block, rest[0])
        if self.by is None:
            result = scaled(items, self.center, scale, dtype)
        else:
            places = self._for_items(self.by, block, self.series_of(rest[-1], lookup))
            wide = (by_feature(block) - self.center[places]) / scale[places]
            result = rounded("A standardised feature", wide, dtype).reshape(items.shape)
        if mask is not None:
            result[~mask] = items[~mask]
        return kind_of(block).with_items(block, result)

    def _rules(self) -> list[Rule]:
        lookup = Lookup(np.asarray(self.series))
        func = partial(self._applied, self.scale, np.dtype(self.dtype), lookup)
        return [Rule(self.name, func, self.inputs)]

    def inverse(self, values: Array, labels: Array | None = None) -> Array:
        if self.by is None:
            return values * self.scale + self.center
        if labels is None:
            raise ValueError(f"{show(self.name)} was scaled by series. Pass each row's as by=.")
        places = self.series_of(labels)
        shape = (len(places), *[1] * (values.ndim - self.center.ndim), *self.center.shape[1:])
        return values * self.scale[places].reshape(shape) + self.center[places].reshape(shape)
