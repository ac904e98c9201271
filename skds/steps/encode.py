"""The step that replaces labels by codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from skds.arguments import MOST_BINS, whole_number
from skds.columns.base import Block, Column
from skds.columns.checks import refuse_mask, refuse_sparse
from skds.columns.kinds import items_of, map_items
from skds.frameworks import keras
from skds.keys import Key, listing, show
from skds.meaning import ClassName, Meaning
from skds.ops.accumulators import Accumulator, Counts
from skds.skdict import Value
from skds.steps.base import (
    Formula,
    Step,
    Undo,
    no_values,
)
from skds.steps.classes import Lookup, sorted_values
from skds.steps.tensors import TensorColumn, TensorColumns, looked_up
from skds.values import (
    Array,
    is_float,
    object_array,
)


def _class_name(value: object) -> ClassName:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str | int | float) else str(value)


@dataclass(frozen=True, eq=False)
class Encode(Step):
    unknown: Literal["error", "extra"]
    min_count: int
    classes: Array | None = None
    reserve: int = 0
    verb = "encode"
    shown_options = ("unknown", "min_count", "reserve")
    quiet_defaults = ("reserve",)
    shown_values = ("classes",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_count", whole_number("min_count", self.min_count))
        object.__setattr__(self, "reserve", whole_number("reserve", self.reserve, 0, MOST_BINS))
        if self.unknown not in ("error", "extra"):
            raise ValueError(f'unknown must be "error" or "extra", got {self.unknown!r}.')

    @property
    def exact_inputs(self) -> tuple[Key, ...]:
        return self.inputs

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        refuse_sparse(key, column)
        return column

    def accumulate(self, *blocks: Block) -> Accumulator:
        return Counts(items_of(blocks[0]))

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        if not accumulator.of:
            raise no_values(self)
        common = (value for value, count in accumulator.of.items() if count >= self.min_count)
        return replace(self, classes=sorted_values(self.name, common, empties[0].dtype))

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        names = map(_class_name, np.asarray(self.classes).tolist())
        classes = (*[None] * self.reserve, *names, *[None] * (self.unknown == "extra"))
        return {self.name: replace(super().meanings(known)[self.name], classes=classes)}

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
        return codes + self.reserve if self.reserve else codes

    def _formulas(self) -> list[Formula]:
        codes = partial(self._codes, Lookup(np.asarray(self.classes)))
        return [Formula(self.name, partial(map_items, codes), self.inputs)]

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        """`values` are codes, a score for each class, or the probability of the second of two."""
        classes = np.asarray(self.classes)
        count = self.reserve + len(classes) + (self.unknown == "extra")
        if is_float(values.dtype) and values.ndim > 1 and values.shape[-1] == count > 1:
            values = values.argmax(axis=-1)
        elif is_float(values.dtype) and count == 2 and ((values >= 0) & (values <= 1)).all():
            values = values > 0.5
        if len(odd := values[~np.isin(values, np.arange(count))]):
            raise ValueError(
                f"{odd[0]} is no code of {show(self.name)}, which has {count}. Pass codes, or a "
                "score for each class."
            )
        codes = values.astype(np.intp) - self.reserve
        is_known = (codes >= 0) & (codes < len(classes))
        labels = classes if is_known.all() else object_array([*classes, None])
        return earlier(self.name, labels[np.where(is_known, codes, -1)])

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        column = columns[self.name]
        classes = np.asarray(self.classes)
        is_strict = self.unknown == "error"
        codes = looked_up(self.name, column, classes, is_strict)
        is_unknown, codes = keras().ops.equal(codes, len(classes)), codes + self.reserve
        if is_strict:  # where no layer could raise an error
            codes = keras().ops.where(is_unknown, np.int32(-1), codes)
        return {self.name: TensorColumn(codes, "int32", column.present)}
