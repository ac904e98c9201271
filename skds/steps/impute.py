"""The step that fills missing values."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.checks import numeric, refuse_mask, refuse_sparse
from skds.columns.kernels import Kernel
from skds.columns.kinds import map_items
from skds.keys import Key, keyify, name_of, show
from skds.meaning import Meaning
from skds.ops.accumulators import Accumulator, Counts, Moments, PerKey, Quantiles
from skds.skdict import Value
from skds.steps.base import Formula, no_values
from skds.steps.classes import sorted_values
from skds.steps.features import FeatureStep, each_feature, refuse_other_width, with_items
from skds.steps.tensors import TensorColumn, TensorColumns, as_whole, constant, select
from skds.values import (
    OBJECT,
    Array,
    DType,
    is_float,
    is_missing,
    is_real,
    may_be_text,
    rounded,
)

_STATISTICS = ("median", "mean", "mode")


def _most_common(counts: Mapping[Hashable, int]) -> list[Hashable]:
    most = max(counts.values())
    return [value for value, count in counts.items() if count == most]


def _fill_tile(tile: Array, fill: Array) -> None:
    np.copyto(tile, fill, where=np.isnan(tile))


@dataclass(frozen=True, eq=False)
class Impute(FeatureStep):
    """Empty places stay out of its statistics. If they hold gaps, those are filled too."""

    statistic: str | None
    flag: bool
    value: Array  # one for each feature, once fitted
    verb = "impute"
    shown_options = ("statistic", "flag")
    shown_values = ("value",)
    fills_gaps = True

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
    def fitted_on(self) -> tuple[Key, ...]:
        return (self.name, *self.masks) if self.statistic else ()

    @property
    def inputs(self) -> tuple[Key, ...]:
        return (self.name,)

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        refuse_sparse(key, column)
        if self.statistic in ("median", "mean") and not is_real(column.dtype):
            raise TypeError(
                f"{show(key)} holds {column.dtype}, which has no {self.statistic}. Pass "
                'fill="mode" or a value.'
            )
        return column

    def accumulate(self, *blocks: Block) -> Accumulator:
        values = self.by_feature(blocks[0], blocks[1:])
        if self.statistic == "mean":
            return Moments.of(values)
        kind: Value = Quantiles if self.statistic == "median" else Counts
        return PerKey(enumerate(map(kind, each_feature(values))))

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        like = self.by_feature(empties[0])
        value = (
            self._found(accumulator, like.dtype).reshape(like.shape[1:])
            if self.statistic
            else self.value
        )
        is_text, is_number = value.dtype == OBJECT, is_real(value.dtype)
        if is_text != may_be_text(like.dtype) or is_number != is_real(like.dtype):
            raise TypeError(
                f"fill={value.tolist()!r} does not fit {show(self.name)}, which is {like.dtype}. "
                f"Give a value of that kind, or one of {_STATISTICS}."
            )
        return replace(self, value=np.broadcast_to(value, like.shape[1:]).copy())

    def _found(self, accumulator: Value, dtype: DType) -> Array:
        if self.statistic == "mode":
            counts = [own.of for own in accumulator.each.values()]
            if not all(counts):
                raise no_values(self)
            modes = map(_most_common, counts)
            return np.concatenate([sorted_values(self.name, own, dtype)[:1] for own in modes])
        with np.errstate(invalid="ignore", divide="ignore"):
            value = (
                accumulator.mean
                if self.statistic == "mean"
                else [q.at(0.5) for q in accumulator.each.values()]
            )
        if not np.isfinite(value).all():
            raise ValueError(
                f"{show(self.name)} has no finite {self.statistic} in the training rows: a feature "
                "has no values, or infinite ones. Give a value as fill=."
            )
        return np.asarray(value)

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        flag = {self.flag_name: super().meanings(known)[self.name]} if self.flag else {}
        return {self.name: known[self.name], **flag}

    def _filled(self, items: Array) -> Array:
        refuse_other_width(self.name, items.shape[1:][-1:], self.value)
        if is_real(self.value.dtype):
            numeric(self.name, items)
        missing = is_missing(items)
        if not missing.any():
            return items
        if not is_float(items.dtype):
            return np.where(missing, self.value, items)
        filled, fill = items.copy(), rounded("fill", self.value, items.dtype)
        gaps = np.flatnonzero(missing)  # Gaps are few, and so this is quicker than np.where.
        filled.put(gaps, fill.take(gaps % fill.size) if fill.size > 1 else fill)
        return filled

    def _filled_block(self, block: Block) -> Block:
        return with_items(block, self._filled(self.items(block)))

    def _formulas(self) -> list[Formula]:
        filled = Formula(self.name, self._filled_block, self.inputs)
        flag = Formula(self.flag_name, partial(map_items, is_missing), self.inputs)
        return [flag, filled] if self.flag else [filled]

    def kernel(self, dtype: DType) -> Kernel | None:
        if not is_real(self.value.dtype):
            return None
        with np.errstate(over="ignore"):  # A fill that is too large is refused where it is used.
            fill = self.value.astype(dtype)
        return Kernel(_fill_tile, fill[None]) if np.isfinite(fill).all() else None

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        column, value = columns[self.name], self.value
        missing = column.gaps
        if value.dtype.kind == "M":
            value = value.astype("M8[s]").astype(np.int64)
        if column.dtype == "string":
            filled = column if column.blank is not None else replace(column, blank=value.flat[0])
        elif column.is_whole and as_whole(value)[1].all():
            filled = replace(column, tensor=select(missing, as_whole(value)[0], column.tensor))
        else:
            filled = column.with_floats(select(missing, constant(value), column.floats))
        flag = {self.flag_name: TensorColumn(missing, "bool", column.present)} if self.flag else {}
        return {self.name: filled, **flag}
