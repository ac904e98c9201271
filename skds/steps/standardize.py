"""The step that brings features to mean 0 and standard deviation 1."""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from skds.columns.base import Block, Column, cached_runs, is_ragged
from skds.columns.buffers import aligned_empty
from skds.columns.checks import numeric
from skds.columns.kernels import Kernel
from skds.columns.planning import Use
from skds.frameworks import keras
from skds.keys import Key, show
from skds.meaning import Meaning
from skds.ops.accumulators import Accumulator, Moments, PerKey, Quantiles
from skds.ops.labels import refuse_missing, rows_by_code
from skds.skdict import Value
from skds.steps.base import Formula, Training, Undo, no_values
from skds.steps.classes import Lookup, sorted_values
from skds.steps.features import Axis, FeatureStep, each_feature, refuse_other_width, with_items
from skds.steps.tensors import (
    TensorColumn,
    TensorColumns,
    cast_to,
    constant,
    looked_up,
    lookup_fault,
    select,
)
from skds.values import Array, DType, is_extension, is_float, plain_type, rounded

if TYPE_CHECKING:
    from keras import KerasTensor

_FEW_VALUES = 4096


@dataclass(frozen=True, eq=False)
class Standardize(FeatureStep):
    weight: Key | None = None
    mask: Key | Literal[False] | None = None  # With None, any padding gives it.
    robust: bool = False
    by: Key | None = None
    # With `by`, the first axis of the two statistics runs over the series.
    series: Array | None = None
    center: Array = field(default_factory=partial(np.zeros, 0))
    spread: Array = field(default_factory=partial(np.zeros, 0))
    dtype: str = "float32"
    # With "overall", the statistics of all rows follow those of the series.
    unknown: Literal["error", "overall"] = "error"
    axis: Axis = -1
    verb = "standardize"
    use = Use.BORROWS
    shown_options = ("weight", "masks", "robust", "by", "unknown", "axis")
    quiet_defaults = ("unknown", "axis")
    shown_values = ("series", "center", "spread")

    def __post_init__(self) -> None:
        if self.unknown not in ("error", "overall"):
            raise ValueError(f'unknown must be "error" or "overall", got {self.unknown!r}.')
        if self.unknown == "overall" and self.by is None:
            raise ValueError('unknown="overall" is for series that fit did not see. Pass by= too.')
        if self.axis is not None:
            axes = np.asarray(self.axis)
            if axes.dtype.kind != "i" or axes.ndim > 1:
                raise TypeError(f"axis must be an int, several ints or None, got {self.axis!r}.")
            object.__setattr__(self, "axis", tuple(axes.tolist()) if axes.ndim else int(axes))

    @property
    def masks(self) -> tuple[Key, ...]:
        return self.padding if self.mask is None else () if self.mask is False else (self.mask,)

    @property
    def feature_axis(self) -> Axis:
        return self.axis

    @property
    def inputs(self) -> tuple[Key, ...]:
        return super().inputs if self.by is None else (*super().inputs, self.by)

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return self.inputs if self.weight is None else (*self.inputs, self.weight)

    @property
    def scale(self) -> Array:
        return np.where(self.spread > 0, self.spread, 1)

    @cached_property
    def _digest(self) -> str:
        """Hash the statistics without their last digits, which depend on the order of summing."""
        rounded_off = np.round([self.center / self.scale, np.log(self.scale)], 6) + 0.0
        return hashlib.sha256(rounded_off.astype("<f4").tobytes()).hexdigest()[:16]

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        old = known[self.name]
        return {self.name: replace(old.of_places(), scalings=(*old.scalings, self._digest))}

    def informed(self, training: Training) -> Self:
        return super().informed(training if self.mask is None else training._replace(masks=()))

    def checked(self, key: Key, column: Column) -> Column:
        return numeric(key, column)

    def _for_items(self, key: Key, block: Block, each_row: Block) -> Array:
        """Repeat one value a row for each row of `by_feature`."""
        if each_row.ndim != 1:
            raise ValueError(f"{show(key)} has shape {each_row.shape}; give one value a row.")
        within = math.prod(self.items(block).shape[1:]) // math.prod(self.feature_shape(block))
        is_uneven = is_ragged(block) and not self.places
        return each_row.repeat(within * block.lengths if is_uneven else within)

    def accumulate(self, *blocks: Block) -> Accumulator:
        block, rest = blocks[0], list(blocks[1 + len(self.masks) :])
        values, weights = self.by_feature(block, blocks[1 : 1 + len(self.masks)]), None
        if np.isinf(values).any():
            raise ValueError(
                f"{show(self.name)} holds infinity. Drop those rows with filter(), or put NaN or a "
                "number there with define()."
            )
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
        series = PerKey(
            (name, self._gathered(values[rows], None if weights is None else weights[rows]))
            for name, rows in zip(
                names if names.dtype.kind in "mM" else names.tolist(), each, strict=True
            )
        )
        if self.unknown == "overall":
            series.each[None] = self._gathered(values, weights)  # No series is named so.
        return series

    def _gathered(self, values: Array, weights: Array | None) -> Accumulator:
        if not self.robust:
            return Moments.of(values, weights)
        return PerKey((i, Quantiles(own, weights)) for i, own in enumerate(each_feature(values)))

    def _statistics(self, accumulator: Value, shape: tuple[int, ...]) -> Array:
        """The center and the spread. With a mask, a place that no row fills is left alone."""
        if self.robust:
            low, center, high = np.array(
                [q.at([0.25, 0.5, 0.75]) for q in accumulator.each.values()]
            ).T
            found = np.array([center, high - low]).reshape(2, *shape)
        else:
            with np.errstate(invalid="ignore", divide="ignore"):
                found = np.array(
                    [np.broadcast_to(own, shape) for own in (accumulator.mean, accumulator.std)]
                )
            is_unfilled = bool(self.masks) and not np.all(accumulator.weight)
            if not accumulator.is_defined and not (is_unfilled and np.min(accumulator.weight) == 0):
                raise ValueError(
                    f"{show(self.name)} has no standard deviation: the total weight of its values "
                    f"is {np.min(accumulator.weight):g}, negative weights outweigh the rest, or "
                    "the values are too large to square. Leave weight= out, or rescale the values."
                )
        if np.isnan(found).all() or (not self.masks and np.isnan(found).any()):
            raise no_values(self)
        return np.nan_to_num(found)

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        like, series = self.by_feature(empties[0]), None
        if self.by is None:
            found = self._statistics(accumulator, like.shape[1:])
        else:
            overall = [accumulator.each.pop(None)] if self.unknown == "overall" else []
            series = sorted_values(self.by, accumulator.each, empties[-1].dtype)
            each = [accumulator.each[name] for name in sorted(accumulator.each)] + overall
            found = np.stack([self._statistics(own, like.shape[1:]) for own in each], axis=1)
        dtype = like.dtype.name if is_float(like.dtype) else "float32"
        shape = (*([] if series is None else [-1]), *self.feature_shape(empties[0]))
        center, spread = np.array(found[0]).reshape(shape), np.array(found[1]).reshape(shape)
        self.refuse_blurred(like.dtype, center, spread)
        return replace(self, series=series, center=center, spread=spread, dtype=dtype)

    def series_of(self, labels: Array, lookup: Lookup | None = None) -> Array:
        places = (lookup or Lookup(np.asarray(self.series)))(labels)
        if self.unknown == "error" and (places < 0).any():
            raise ValueError(
                f"The series {labels[places < 0][:1].tolist()[0]!r} has no training rows, so "
                f'{show(self.name)} has no statistics for it. Pass unknown="overall" to give it '
                "those of all rows."
            )
        return places  # in which -1 is the place of the overall statistics

    def _applied(
        self, scale: Array, dtype: DType, lookup: Lookup, block: Block, *rest: Block
    ) -> Block:
        items, axes = self.items(block), self.item_axes(block)
        last = range(-len(axes), 0)
        moved = items if self.axis == -1 else np.moveaxis(items, axes, last)
        shape = moved.shape[moved.ndim - len(axes) :]
        refuse_other_width(self.name, shape, self.center if self.by is None else self.center[0])
        if self.by is None:
            result = _scaled(moved, self.center, scale, dtype)
        else:
            places = self._for_items(self.by, block, self.series_of(rest[-1], lookup))
            wide = (moved.reshape(-1, *shape) - self.center[places]) / scale[places]
            result = rounded("A standardised feature", wide, dtype).reshape(moved.shape)
        if self.axis != -1:
            result = np.ascontiguousarray(np.moveaxis(result, last, axes))
        if self.masks:
            is_empty = ~self.marks(block, rest[: len(self.masks)])
            fill = items[is_empty]
            result[is_empty] = np.where(np.isnan(fill), 0, fill)
        return with_items(block, result)

    def _laid_out(self, statistic: Array, ndim: int) -> Array:
        """Give a statistic the axes of a column. The first is that of the series, if any."""
        each = statistic[None] if self.by is None else statistic
        shape = np.ones(max(ndim, each.ndim), int)
        shape[[0, *(self.axes(len(shape)) if each.ndim > 1 else [])]] = each.shape
        return each.reshape(shape)

    def _formulas(self) -> list[Formula]:
        lookup = Lookup(np.asarray(self.series))
        func = partial(self._applied, self.scale, np.dtype(self.dtype), lookup)
        return [Formula(self.name, func, self.inputs)]

    def kernel(self, dtype: DType) -> Kernel | None:
        numbers = np.array([self.center, self.scale], np.float64)
        return Kernel(_scale_tile, numbers) if dtype == self.dtype else None

    def _one_for_each_row(self, series: Array, values: Array) -> Array:
        """A window repeats its series in each place."""
        rows = (
            series.reshape(len(series), math.prod(series.shape[1:]))
            if series.ndim
            else series[None, None]
        )
        if len(rows) not in (1, len(np.atleast_1d(values))) or (rows != rows[:, :1]).any():
            raise ValueError(
                f"by= must name one series for each row of {show(self.name)}, but has the shape "
                f"{series.shape} for values of the shape {values.shape}."
            )
        return rows[:, 0]

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        center, scale = (self._laid_out(own, values.ndim) for own in (self.center, self.scale))
        if self.by is None:
            center, scale = center[0], scale[0]
        elif series is None:
            raise ValueError(f"{show(self.name)} was scaled by series. Pass each row's as by=.")
        else:
            places = self.series_of(self._one_for_each_row(series, values))
            center, scale = center[places], scale[places]
        return earlier(self.name, values * scale + center)

    def typical(self, deviations: Array) -> Array:
        """Turn deviations into values. With `by`, the rows go through the series in turn."""
        center, scale = (self._laid_out(a, deviations.ndim) for a in (self.center, self.scale))
        places = np.arange(len(deviations)) % (1 if self.series is None else len(self.series))
        return center[places] + deviations * scale[places]

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        ops, column = keras().ops, columns[self.name]
        values = column.floats
        center, scale = (self._laid_out(a, len(values.shape)) for a in (self.center, self.scale))
        places = None
        if self.by is not None:
            is_strict = self.unknown == "error"
            places = looked_up(self.by, columns[self.by], np.asarray(self.series), is_strict)
            if is_strict:  # An unknown series gives NaN where no layer can raise an error.
                center, scale = (np.concatenate([a, np.nan * a[:1]]) for a in (center, scale))

        def of_rows(own: Array) -> "KerasTensor":
            return own if places is None else ops.take(own, places, axis=0)

        result = ops.divide(column.minus(center, of_rows), of_rows(constant(scale)))
        if self.masks:
            fill = select(ops.isnan(values), constant(0), values)
            result = self.masked_tensor(columns, result, fill)
        result = cast_to(result, self.dtype)
        return {self.name: TensorColumn(result, self.dtype, column.present, is_computed=True)}

    def keras_fault(self, columns: TensorColumns) -> str:
        if self.by is None:
            return ""
        return lookup_fault(self.by, columns[self.by], self.unknown == "error", "overall")


def _scale_tile(tile: Array, center: Array, scale: Array) -> None:
    wide = tile if tile.dtype == np.float64 else aligned_empty(tile.shape, np.dtype(np.float64))
    wide[:] = tile  # which numpy skips where they are one
    wide -= center
    wide /= scale
    try:
        with np.errstate(over="raise"):
            tile[:] = wide
    except FloatingPointError:  # This names the value that is too large.
        tile[:] = rounded("A standardised feature", wide, tile.dtype)


def _scaled(values: Array, center: Array, scale: Array, dtype: DType) -> Array:
    """Scale values in float64. `center` and `scale` have one value for each feature, or one."""
    wide = np.promote_types(plain_type(values.dtype), np.float64)
    if values.size > _FEW_VALUES and not (is_extension(dtype) or is_extension(values.dtype)):
        with suppress(FloatingPointError), np.errstate(over="raise"):  # which is named below
            return _scaled_in_runs(values, center, scale, wide, dtype)
    return rounded("A standardised feature", (values.astype(wide) - center) / scale, dtype)


def _scaled_in_runs(values: Array, center: Array, scale: Array, wide: DType, dtype: DType) -> Array:
    rows = values.reshape(-1, *center.shape)
    result = aligned_empty(rows.shape, dtype)
    runs = list(cached_runs(result))
    if center.ndim:  # repeated for a run, since numpy is slow to broadcast along a short last axis
        center, scale = (np.broadcast_to(a, rows[runs[0]].shape).copy() for a in (center, scale))
    for run in runs:
        used = slice(len(rows[run])) if center.ndim else ...
        centred = np.subtract(rows[run], center[used], dtype=wide)
        np.divide(centred, scale[used], out=result[run], casting="same_kind")
    return result.reshape(values.shape)
