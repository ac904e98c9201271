"""The step that takes logarithms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.checks import numeric
from skds.frameworks import keras
from skds.keys import Key, show
from skds.meaning import Meaning
from skds.skdict import Value
from skds.steps.base import Formula, Undo, float_for
from skds.steps.features import FeatureStep
from skds.steps.tensors import TensorColumns, constant, on_tensorflow
from skds.values import Array


@dataclass(frozen=True, eq=False)
class Log(FeatureStep):
    offset: float
    verb = "log"
    shown_options = ("offset",)

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return ()

    def checked(self, key: Key, column: Column) -> Column:
        return numeric(key, column)

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        return self

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        old = known[self.name]
        return {self.name: replace(old.of_places(), scalings=old.scalings)}

    def _logged(self, items: Array) -> Array:
        shifted = items.astype(np.float64) + self.offset
        if (shifted <= 0).any():
            raise ValueError(
                f"{show(self.name)} holds {items[shifted <= 0].min()}, which has no logarithm with "
                f"offset={self.offset}. Raise the offset, or clip first."
            )
        return np.log(shifted).astype(float_for(items.dtype))

    def _formulas(self) -> list[Formula]:
        return [self.valuewise(self._logged)]

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        return earlier(self.name, np.exp(values.astype(np.float64)) - self.offset)

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        column = columns[self.name]
        ops, shifted = keras().ops, column.minus(np.array(-self.offset))
        logged = ops.log(shifted)
        # ONNX takes logarithms in float32, and two steps of Newton's method mend that.
        for _ in range(2 * on_tensorflow()):
            error = shifted * ops.exp(-logged) - 1
            logged += ops.where(ops.isnan(error), constant(0), error)
        result = column.with_floats(self.masked_tensor(columns, logged, column.floats))
        return {self.name: replace(result, is_computed=True)}
