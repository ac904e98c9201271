"""What the steps share that work value by value, with statistics for each feature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np

from skds.columns.base import Block, Column, is_ragged, read
from skds.columns.items import with_gaps
from skds.columns.kernels import Kernel, Stacked, Stepped
from skds.columns.kinds import items_of, kind_of
from skds.columns.passes import map_blocks
from skds.frameworks import keras
from skds.keys import Key, show
from skds.steps.base import Formula, Step, Training
from skds.steps.tensors import TensorColumns, select, widened
from skds.values import EXACT_INTEGERS, Array, DType, converted

if TYPE_CHECKING:
    from keras import KerasTensor

Axis: TypeAlias = int | tuple[int, ...] | None

_FIRST_ROWS = 64  # Most ragged columns show in these that they are.


@dataclass(frozen=True, eq=False)
class FeatureStep(Step):
    # The mask of a padded column, or one for each place along its last axis.
    padding: tuple[Key, ...] = field(default=(), kw_only=True)
    # The length of all training rows of a ragged column, if its places count as features.
    places: int = field(default=0, kw_only=True)

    @property
    def masks(self) -> tuple[Key, ...]:
        return self.padding

    @property
    def feature_axis(self) -> Axis:
        return -1

    @property
    def inputs(self) -> tuple[Key, ...]:
        return (self.name, *self.masks)

    def axes(self, ndim: int) -> list[int]:
        """List the axes of a column that its features lie along."""
        axis = self.feature_axis
        if axis is None or (axis == -1 and ndim == 1):
            return []
        axes = {own + ndim if own < 0 else own for own in np.ravel(axis).tolist()}
        if len(axes) < np.size(axis) or not all(0 < own < ndim for own in axes):
            raise ValueError(
                f"axis={axis} must name distinct axes of {show(self.name)}, which has {ndim}. "
                "Axis 0 is that of the rows. Pass axis=None for one set of statistics."
            )
        return sorted(axes)

    def informed(self, training: Training) -> Self:
        step, first = replace(self, padding=training.masks, places=0), training.columns[0]
        if not (self.fitted_on and is_ragged(first) and 1 in self.axes(first.ndim)):
            return step
        places = _common_length(training)
        if not places and self.feature_axis != -1:
            raise ValueError(
                f"The rows of {show(self.name)} differ in length, so axis={self.feature_axis} "
                "gives no features. Pad them first, or pass axis=None."
            )
        return replace(step, places=places)

    def items(self, block: Block) -> Array:
        """Return a block's values, as a matrix if the places of its ragged rows are features."""
        items = items_of(block)
        if not (self.places and is_ragged(block)):
            return items
        if len(others := block.lengths[block.lengths != self.places]):
            raise ValueError(
                f"{show(self.name)} has a row of {others[0]} items, but all its training rows had "
                f"{self.places}, so {self.verb} took each place for a feature. If the rows may "
                "differ, fit on some that do, or pass axis=None to standardize."
            )
        return items.reshape(len(block), self.places, *items.shape[1:])

    def item_axes(self, block: Block) -> list[int]:
        """List the axes of `items` that the features lie along."""
        lost = int(is_ragged(block) and not self.places)
        return [axis - lost for axis in self.axes(block.ndim) if axis > lost]

    def feature_shape(self, block: Block) -> tuple[int, ...]:
        return tuple(self.items(block).shape[axis] for axis in self.item_axes(block))

    def refuse_blurred(self, dtype: DType, center: Array, spread: Array) -> None:
        """Refuse integers that are so large, beside their spread, that floats would merge them."""
        is_blurred = (abs(center) >= EXACT_INTEGERS) & (spread < 1000 * np.spacing(abs(center)))
        if dtype.kind in "iu" and is_blurred.any():
            raise ValueError(
                f"{show(self.name)} holds integers near {center[is_blurred][0]:.3g}, which "
                "floats cannot tell apart. First subtract a value near them, with define()."
            )

    def marks(self, block: Block, masks: Sequence[Block]) -> Array:
        """Tell for each of a block's `items` whether it is a value, and not an empty place."""
        items, each = self.items(block), []
        for mask in masks:
            marks = self.items(mask)
            if is_ragged(mask) != is_ragged(block) or marks.shape != items.shape[: marks.ndim]:
                raise ValueError(
                    f"The mask has shape {mask.shape}, which is not the start of the shape of "
                    f"{show(self.name)}, {block.shape}."
                )
            marks = converted("The mask", marks, np.dtype(bool))
            each.append(marks.reshape(marks.shape + (1,) * (items.ndim - marks.ndim)))
        return np.broadcast_to(np.concatenate(each, axis=-1), items.shape)

    def by_feature(self, block: Block, masks: Sequence[Block] = ()) -> Array:
        """Return a block's values, flat or with a column a feature. Empty places are gaps."""
        items, axes = self.items(block), self.item_axes(block)
        if masks:
            items = with_gaps(items, ~self.marks(block, masks))
        if not axes:
            return items.ravel()
        moved = np.moveaxis(items, axes, range(-len(axes), 0))
        return moved.reshape(-1, math.prod(moved.shape[-len(axes) :]))

    def kernel(self, dtype: DType) -> Kernel | None:
        """Give the step's kernel for columns of these floats, if it keeps their type."""
        return None

    def view(self, formula: Formula, inputs: Sequence[Column]) -> Column:
        column, is_only = inputs[0], len(inputs) == 1 and formula.output == self.name
        is_fit = is_only and column.dtype in (np.float32, np.float64)
        kernel = self.kernel(column.dtype) if is_fit else None
        if kernel and column.ndim == 1:
            return Stepped(formula.func, column, kernel, self.use)
        plain = super().view(formula, inputs)  # which checks the input
        return column.followed_by(kernel) if kernel and isinstance(column, Stacked) else plain

    def valuewise(self, func: Callable[[Array], Array]) -> Formula:
        """Make a formula that changes the values, and leaves the empty places as they are."""
        return Formula(self.name, partial(self._on_values, func), self.inputs)

    def _on_values(self, func: Callable[[Array], Array], block: Block, *masks: Block) -> Block:
        items = self.items(block)
        if not masks:
            return with_items(block, func(items))
        marks = self.marks(block, masks)
        return with_items(block, np.where(marks, func(np.where(marks, items, np.nan)), items))

    def masked_tensor(
        self, columns: TensorColumns, values: "KerasTensor", fill: "KerasTensor"
    ) -> "KerasTensor":
        """Put `fill` in the empty places of `values`."""
        if not self.masks:
            return values
        return select(self.marks_tensor(columns, len(values.shape)), values, fill)

    def marks_tensor(self, columns: TensorColumns, ndim: int) -> "KerasTensor":
        ops = keras().ops
        each = [widened(ops.cast(columns[key].tensor, "bool"), ndim, -1) for key in self.masks]
        return ops.concatenate(each, axis=-1) if each[1:] else each[0]


def with_items(block: Block, items: Array) -> Block:
    """Return a block of the same rows with other `items`."""
    return kind_of(block).with_items(block, items.reshape(items_of(block).shape))


def each_feature(values: Array) -> Sequence[Array]:
    return [values] if values.ndim == 1 else list(values.T)


def refuse_other_width(name: Key, shape: tuple[int, ...], fitted: Array) -> None:
    if shape != fitted.shape:
        raise ValueError(
            f"Expected {fitted.size} features in {show(name)}, as in training, but they have the "
            f"shape {shape}."
        )


def _lengths(block: Block) -> set[int]:
    return set(np.unique(block.lengths).tolist())


def _common_length(training: Training) -> int:
    """Find the length that all training rows have, or 0. One row or one place shows nothing."""
    columns: Sequence[Column] = training.columns
    lengths = set().union(*(_lengths(read(column, slice(0, _FIRST_ROWS))) for column in columns))
    if len(lengths) != 1 or max(lengths) < 2 or sum(map(len, columns)) < 2:
        return 0
    for column in columns:
        if any(own != lengths for own in map_blocks(_lengths, [column], training.executor)):
            return 0
    return lengths.pop()
