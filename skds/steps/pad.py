"""The step that makes ragged rows rectangular."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self, TypeAlias

import numpy as np

from skds.arguments import MOST_PLACES, whole_number
from skds.columns.base import Block, Column, is_ragged, read, spans
from skds.columns.checks import refuse_mask, refuse_sparse
from skds.columns.convert import as_column
from skds.columns.items import filled_with
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged, as_ragged
from skds.frameworks import keras
from skds.keys import EVERYTHING, Key, KeyLike, keyify, name_of, show
from skds.meaning import Meaning
from skds.ops.accumulators import Maximum, accumulate
from skds.ops.drafts import Result
from skds.ops.tables import Tables
from skds.skdict import Value
from skds.steps.base import Formula, Step
from skds.steps.driver import (
    WorkingCopy,
    apply_step,
    every_place,
    groups_for,
)
from skds.steps.tensors import TensorColumn, TensorColumns, as_whole, constant, select, widened
from skds.values import Array, may_be_text

Side: TypeAlias = Literal["left", "right"]
Keep: TypeAlias = Literal["first", "last"]


def uneven(key: Key, value: Value) -> Column:
    """Ragged rows, also where they happen to be of one length, as a single record is."""
    column = as_column(key, value)
    refuse_mask(key, column)
    refuse_sparse(key, column)
    if column.ndim < 2 and len(column):
        raise TypeError(f"{show(key)} is not ragged: its shape is {column.shape}.")
    if column.ndim < 2:
        return Ragged.from_rows([])
    return column if is_ragged(column) else Computed(as_ragged, column)


def padded(block: Block, length: int, fill: object, side: Side, keep: Keep = "first") -> Array:
    rows = as_ragged(block)
    if side == "right" and keep == "first":
        return rows.padded(length, fill)
    counts = np.minimum(rows.lengths, length)
    starts = rows.offsets[:-1] if keep == "first" else rows.offsets[1:] - counts
    values = filled_with(fill, (len(rows), length, *rows.shape[2:]), rows.dtype)
    values[pad_mask(rows, length, side)] = read(rows.values, spans(starts, counts))
    return values


def pad_mask(block: Block, length: int, side: Side) -> Array:
    mask = as_ragged(block).mask(length)
    return mask if side == "right" else mask[:, ::-1].copy()


def mask_name(name: Key) -> Key:
    return keyify(f"{name_of(name)}_mask")


def mask_for(name: Key, mask: KeyLike) -> Key | None:
    """Return the name of the mask that the option `mask` asks for."""
    if mask is None or mask is False:
        return None
    return mask_name(name) if mask is True else keyify(mask)


@dataclass(frozen=True, eq=False)
class Pad(Step):
    length: int | None
    fill: Value
    side: Side
    mask: Key | None
    keep: Keep = "first"
    is_longest: bool = False  # whether the length is that of the longest row, and so cuts none
    verb = "pad"
    shown_options = ("fill", "side", "keep", "mask")
    quiet_defaults = ("keep",)
    shown_values = ("length",)

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f'side must be "left" or "right", got {self.side!r}.')
        if self.keep not in ("first", "last"):
            raise ValueError(f'keep must be "first" or "last", got {self.keep!r}.')
        if self.length is not None:
            object.__setattr__(self, "length", whole_number("length", self.length, 1, MOST_PLACES))

    @property
    def outputs(self) -> tuple[Key, ...]:
        return (self.name,) if self.mask is None else (self.name, self.mask)

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return self.inputs if self.length is None or self.is_longest else ()

    def checked(self, key: Key, column: Column) -> Column:
        return uneven(key, column)

    def accumulate(self, *blocks: Block) -> Maximum:
        return Maximum(int(blocks[0].lengths.max(initial=1)))

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        return replace(self, length=accumulator.value, is_longest=True) if self.fitted_on else self

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        return {self.name: replace(known[self.name], mask=self.mask or EVERYTHING, is_stored=False)}

    def values_of(self, block: Block, length: int) -> Array:
        rows = as_ragged(block)
        if self.is_longest and (longest := rows.lengths.max(initial=0)) > length:
            raise ValueError(
                f"{show(self.name)} has a row of {longest} items, but the longest that pad() was "
                f"fitted on had {length}. State length=, which cuts the rows that are longer."
            )
        is_blank = may_be_text(rows.dtype) and isinstance(self.fill, int) and self.fill == 0
        return padded(rows, length, "" if is_blank else self.fill, self.side, self.keep)

    def _formulas(self) -> list[Formula]:
        length = self.length or 1
        values = Formula(self.name, partial(self.values_of, length=length), self.inputs)
        if self.mask is None:
            return [values]
        marks = partial(pad_mask, length=length, side=self.side)
        return [Formula(self.mask, marks, self.inputs), values]

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        ops = keras().ops
        column = columns[self.name]
        length = self.length or 1
        if column.dtype == "string":
            raise TypeError(f"Keras cannot pad the text {show(self.name)}. Encode it first.")
        values, ndim = column.tensor, len(column.tensor.shape)
        fill, is_whole = as_whole(np.array(self.fill))
        if "int" not in values.dtype or not is_whole:
            values, fill = column.floats, constant(self.fill)
        present = ops.ones_like(values[(slice(None), slice(None), *[0] * (ndim - 2))], "int32")
        present = present if column.present is None else ops.cast(column.present, "int32")
        if self.is_longest:  # Only shapes can fail on every back end, and these do for wider rows.
            present = ops.pad(present, [(0, 0), (0, 1)])
            present = ops.minimum(present, present[:, : length + 1])
        places = np.arange(length, dtype=np.int32)
        lengths = ops.cast(ops.sum(present, axis=1, keepdims=True), "int32")
        counts = ops.minimum(lengths, length)
        sources = ops.add((counts - length) * int(self.side == "left"), places)
        mask = ops.logical_and(ops.greater_equal(sources, 0), ops.less(sources, counts))
        sources += (lengths - counts) * int(self.keep == "last")
        # Empty places take from a place of their own, which even an input of no width has.
        values = ops.pad(values, [(0, 0), (1, 0), *[(0, 0)] * (ndim - 2)])
        sources = widened((sources + 1) * ops.cast(mask, "int32"), ndim, -1)
        filled = ops.take_along_axis(values, sources, axis=1)
        filled = ops.reshape(filled, (-1, length, *column.tensor.shape[2:]))
        filled = select(widened(mask, ndim, -1), filled, fill.astype(values.dtype))
        masks = {} if self.mask is None else {self.mask: TensorColumn(mask, "bool")}
        if "int" in values.dtype:
            result = replace(column, tensor=filled)
        else:  # Integers that came as floats may have been given fractions.
            result = column.with_floats(filled)
        return {self.name: replace(result, present=None), **masks}

    def on_entry(self, name: Key) -> Self:
        is_default = self.mask == mask_name(self.name)
        return replace(self, name=name, mask=mask_name(name) if is_default else self.mask)


def padded_set(source: Tables, step: Pad) -> Result:
    work = WorkingCopy(source)
    apply_step(work, _to_longest(source, step) if step.length is None else step, every_place)
    return work.result(work.schema.changing())


def _to_longest(source: Tables, step: Pad) -> Pad:
    """Group by group, since their items need not have one shape."""
    longest = Maximum(1)
    for columns in groups_for(source, step, every_place).values():
        accumulate(step.accumulate, [columns[step.name]], longest)
    return step.fitted(longest)
