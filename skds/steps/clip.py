"""The step that limits values to two quantiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.checks import numeric
from skds.columns.kernels import Kernel
from skds.keys import Key
from skds.meaning import Meaning
from skds.ops.accumulators import Accumulator, PerKey, Quantiles
from skds.skdict import Value
from skds.steps.base import Formula, float_for, no_values
from skds.steps.features import FeatureStep, each_feature, refuse_other_width
from skds.steps.tensors import TensorColumns, constant, select
from skds.values import Array, DType


def _clip_tile(tile: Array, low: Array, high: Array) -> None:
    np.minimum(np.maximum(tile, low, out=tile), high, out=tile)


@dataclass(frozen=True, eq=False)
class Clip(FeatureStep):
    quantiles: tuple[float, float]
    low: Array = field(default_factory=partial(np.zeros, 0))
    high: Array = field(default_factory=partial(np.zeros, 0))
    verb = "clip"
    shown_options = ("quantiles",)
    shown_values = ("low", "high")

    def __post_init__(self) -> None:
        if np.shape(self.quantiles) != (2,) or not 0 <= self.quantiles[0] <= self.quantiles[1] <= 1:
            raise ValueError(
                f"quantiles must be two rising shares in 0 to 1, got {self.quantiles}."
            )

    def checked(self, key: Key, column: Column) -> Column:
        return numeric(key, column)

    def accumulate(self, *blocks: Block) -> Accumulator:
        return PerKey(
            enumerate(map(Quantiles, each_feature(self.by_feature(blocks[0], blocks[1:]))))
        )

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        found = np.array([own.at(self.quantiles) for own in accumulator.each.values()])
        if np.isnan(found).any():
            raise no_values(self)
        low, high = (own.reshape(self.feature_shape(empties[0])) for own in found.T)
        self.refuse_blurred(empties[0].dtype, high, high - low)
        return replace(self, low=low, high=high)

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        return {self.name: replace(known[self.name], classes=(), listed_in="")}

    def _clipped(self, items: Array) -> Array:
        refuse_other_width(self.name, items.shape[1:][-1:], self.low)
        return np.minimum(np.maximum(items, self.low), self.high).astype(float_for(items.dtype))

    def _formulas(self) -> list[Formula]:
        return [self.valuewise(self._clipped)]

    def kernel(self, dtype: DType) -> Kernel | None:
        with np.errstate(over="ignore"):
            return Kernel(_clip_tile, np.array([self.low, self.high]).astype(dtype))

    def typical(self, deviations: Array) -> Array:
        """Turn numbers from -2 to 2 into values that reach a little past the limits."""
        return self.low + (self.high - self.low) * (0.5 + deviations / 3.5)

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        column, low, high = columns[self.name], constant(self.low), constant(self.high)
        values = column.floats
        # Not every runtime's minimum and maximum keep a NaN.
        clipped = select(values < low, low, select(values > high, high, values))
        return {self.name: column.with_floats(self.masked_tensor(columns, clipped, values))}
