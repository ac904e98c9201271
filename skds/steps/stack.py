"""The step that makes one matrix of several columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import optional_module
from skds.columns.base import Block, Column, cached_runs, is_ragged, no_rows, user_form
from skds.columns.buffers import aligned_empty
from skds.columns.checks import numeric
from skds.columns.convert import is_sparse
from skds.columns.deferred import SideBySide
from skds.columns.gathering import written
from skds.columns.joining import joint_dtype
from skds.columns.kernels import Stacked
from skds.columns.kinds import items_of, kind_of
from skds.columns.kinds.sparse import as_sparse
from skds.columns.lazy import Computed
from skds.columns.planning import Use
from skds.columns.ragged import Ragged
from skds.columns.sparse import SparseRows
from skds.frameworks import keras
from skds.keys import EVERYTHING, Key, KeyLike, Keys, key_list, keyify, listing, name_of, show
from skds.meaning import Meaning
from skds.ops.drafts import Result
from skds.ops.tables import Tables
from skds.skdict import Value
from skds.steps.base import Formula, Step, Undo
from skds.steps.driver import (
    WorkingCopy,
    apply_at,
    every_place,
    groups_for,
)
from skds.steps.tensors import TensorColumn, TensorColumns, widened
from skds.values import (
    Array,
    DType,
    always_holds,
    converted,
    is_float,
    plain_type,
    rounded,
)


@dataclass(frozen=True, eq=False)
class Stack(Step):
    """Its `name` is that of the result."""

    names: tuple[Key, ...]
    axis: int | None
    keep: bool = False
    dtype: str | None = None
    widths: tuple[int, ...] = ()  # how many features each column gave
    is_exact: bool = True  # whether integers must not be rounded
    verb = "stack"
    use = Use.BORROWS
    shown_options = ("names", "axis", "keep")

    @staticmethod
    def names_in(names: Keys) -> tuple[Key, ...]:
        if isinstance(names, set | frozenset) or not key_list(names):
            raise TypeError("Give the columns as a list, whose order is the order in the matrix.")
        return tuple(map(keyify, key_list(names)))

    @property
    def inputs(self) -> tuple[Key, ...]:
        return self.names

    @property
    def subjects(self) -> tuple[Key, ...]:
        return self.names

    @property
    def added(self) -> tuple[Key, ...]:
        return self.outputs

    @property
    def consumed(self) -> tuple[Key, ...]:
        return () if self.keep else self.names

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return ()

    def checked(self, key: Key, column: Column) -> Column:
        return column if is_sparse(column) else numeric(key, column)

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        """An integer matrix gets no type, as a filled gap may later need floats."""
        dtype = np.result_type(*(plain_type(empty.dtype) for empty in empties))
        own = self.dtype or (dtype.name if is_float(dtype) else None)
        return replace(self, dtype=own, widths=widths_of(empties))

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        each = [known[name] for name in self.names]
        masks = tuple(meaning.mask for meaning in each)
        is_masked = self.axis == -1 and all(masks)
        units = {meaning.unit for meaning in each}
        meaning = Meaning(
            features=tuple(self._features(known)),
            is_window=self.axis == -1 and all(meaning.is_window for meaning in each),
            patches=max(meaning.patches for meaning in each),
            unit=units.pop() if len(units) == 1 else "",
            scalings=tuple(sorted(digest for meaning in each for digest in meaning.scalings)),
            mask=masks[0] if is_masked and len(set(masks)) == 1 else EVERYTHING,
            feature_masks=masks if is_masked and len(set(masks)) > 1 else (),
        )
        return {self.name: meaning}

    def _features(self, known: Mapping[Key, Meaning]) -> list[str]:
        if self.axis is not None:
            return list(map(name_of, self.names)) if self.axis == -1 else []
        features: list[str] = []
        for key, width in zip(self.names, self.widths, strict=True):
            numbered = (
                [f"{name_of(key)}[{i}]" for i in range(width)] if width != 1 else [name_of(key)]
            )
            features += known[key].features if len(known[key].features) == width else numbered
        return features

    def _stacked(self, join: Value, *blocks: Block) -> Block:
        if len(set(map(is_ragged, blocks))) > 1:
            ragged = (show(k) for k, b in zip(self.names, blocks, strict=True) if is_ragged(b))
            raise TypeError(
                f"Cannot stack the ragged {listing(ragged)} with fixed columns: pad() first."
            )
        if self.widths and (found := widths_of(blocks)) != self.widths:
            key, wrong, right = next(
                o for o in zip(self.names, found, self.widths, strict=True) if o[1] != o[2]
            )
            raise ValueError(
                f"Expected {right} features in {show(key)}, as in training, got {wrong}."
            )
        return join(*blocks)

    def _formulas(self) -> list[Formula]:
        join = stacker(self.names, self.dtype, self.axis, self.is_exact)
        return [Formula(self.name, partial(self._stacked, join), self.names)]

    def view(self, formula: Formula, inputs: Sequence[Column]) -> Column:
        plain = super().view(formula, inputs)  # which checks the inputs
        if any(column.ndim != 1 for column in inputs):
            return plain
        casts = (partial(_cast, key, plain.dtype, self.is_exact) for key in self.names)
        return Stacked.of(
            [
                column if column.dtype == plain.dtype else Computed(cast, column, use=Use.BORROWS)
                for column, cast in zip(inputs, casts, strict=True)
            ]
        )

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        axis = -1 if self.axis is None else self.axis
        widths = self.widths if self.axis is None else [1] * len(self.names)
        if not values.ndim or values.shape[axis] != sum(widths):
            raise ValueError(
                f"{show(self.name)} has {sum(widths)} columns; got the shape {values.shape}."
            )
        pieces = []
        for name, own in zip(
            self.names, np.split(values, np.cumsum(widths)[:-1], axis), strict=True
        ):
            is_single = own.shape[axis] == 1
            back = earlier(name, own.squeeze(axis) if is_single else own)
            pieces.append(np.expand_dims(back, axis) if is_single else back)
        return np.concatenate(pieces, axis)

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        ops, own = keras().ops, [columns[name] for name in self.names]
        # A column of integers that the model takes as floats may be given fractions.
        kinds = (
            c.dtype if "float" in c.dtype or "float" not in c.tensor.dtype else "f8" for c in own
        )
        dtype = self.dtype or np.result_type(*kinds).name
        tensors, present = [column.as_type(dtype) for column in own], own[0].present
        if self.axis is not None:
            matrix = ops.stack(tensors, self.axis)
        elif present is not None:
            matrix = ops.concatenate([widened(tensor, 3, -1) for tensor in tensors], axis=-1)
        else:
            pairs = zip(tensors, self.widths, strict=True)
            matrix = ops.concatenate([ops.reshape(t, (-1, width)) for t, width in pairs], axis=-1)
        is_whole = dtype == "int64" and any(column.is_whole for column in own)
        is_computed = any(column.is_computed for column in own)
        return {self.name: TensorColumn(matrix, dtype, present, None, is_whole, is_computed)}

    def on_entry(self, name: Key) -> Self:
        return replace(self, names=(name,))


def widths_of(blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(math.prod(filter(None, block.shape[1:])) for block in blocks)


def stacked_set(
    source: Tables,
    names: Keys,
    into: KeyLike,
    dtype: DTypeLike | None,
    keep: bool,
    axis: int | None,
) -> Result:
    """Unlike in a recipe, each group's matrix has the type and width that its own columns give."""
    step = Stack(keyify(into), Stack.names_in(names), axis, keep, is_exact=False)
    work = WorkingCopy(source)
    for place, columns in groups_for(source, step, every_place).items():
        named = {place | name: column for name, column in columns.items()}
        own: Value = matrix_type(place | step.name, named) if dtype is None else np.dtype(dtype)
        widths = widths_of([no_rows(columns[name]) for name in step.names])
        apply_at(work, replace(step, dtype=own, widths=widths), place, columns)
    return work.result(work.schema.changing([step.name]))


# Pickles of lazy sets name this function and its arguments.
def _stacked(
    *blocks: Block,
    keys: Sequence[Key],
    dtype: DTypeLike | None,
    axis: int | None = None,
    is_exact: bool = False,
) -> Block:
    for key, block in zip(keys, blocks, strict=True):
        if isinstance(block, Ragged) and not np.array_equal(block.offsets, blocks[0].offsets):
            raise ValueError(
                f"{show(keys[0])} and {show(key)} differ in their rows' lengths, so their items "
                "do not pair up. Stack each collection on its own."
            )
    items = [items_of(block) for block in blocks]
    dtype = np.result_type(*items) if dtype is None else np.dtype(dtype)
    for i, (key, values) in enumerate(zip(keys, items, strict=True)):
        is_cast_by_stacking = axis is not None and always_holds(dtype, values.dtype)
        if values.dtype != dtype and not is_cast_by_stacking:
            items[i] = _cast(key, dtype, is_exact, values)
    if any(isinstance(block, SparseRows) for block in blocks):
        pieces = (
            as_sparse(kind_of(b).with_items(b, v)) for b, v in zip(blocks, items, strict=True)
        )
        if axis is not None:
            raise ValueError("Sparse rows have just one axis. Leave axis= out.")
        hstack = optional_module("scipy.sparse", "sparse").hstack
        return SparseRows.of(hstack(list(map(user_form, pieces)), "csr", dtype))
    if axis is not None:
        stacked = _along(axis, keys, items, blocks[0].ndim, dtype)
        return kind_of(blocks[0]).with_items(blocks[0], stacked)
    if len(items) > 2 and all(values.ndim == 1 for values in items):
        return kind_of(blocks[0]).with_items(blocks[0], _matrix(items, dtype))
    flat = [values.reshape(len(values), math.prod(values.shape[1:])) for values in items]
    matrix = aligned_empty((len(flat[0]), sum(values.shape[1] for values in flat)), dtype)
    for run in cached_runs(matrix):  # as each column is written to every row
        np.concatenate([values[run] for values in flat], axis=1, out=matrix[run])
    return kind_of(blocks[0]).with_items(blocks[0], matrix)


def _matrix(columns: Sequence[Array], dtype: DType) -> Array:
    return written(SideBySide(columns), np.empty((0, len(columns)), dtype))


def _cast(key: Key, dtype: DType, is_exact: bool, values: Array) -> Array:
    convert = converted if is_exact and values.dtype.kind in "iu" else rounded
    return convert(show(key), values, dtype)


def _along(axis: int, keys: Sequence[Key], items: list[Array], ndim: int, dtype: DType) -> Array:
    """Stack along an axis of the result. The `items` of a ragged block lack one before it."""
    if len({values.shape for values in items}) > 1:
        shapes = listing(f"{v.shape[1:]} in {show(k)}" for k, v in zip(keys, items, strict=True))
        raise ValueError(f"axis= needs rows of one shape, but they are {shapes}.")
    place = axis - (ndim - items[0].ndim) if axis >= 0 else axis + items[0].ndim + 1
    if not 0 < place <= items[0].ndim:
        raise ValueError(f"axis={axis} is no axis within the rows of {show(keys[0])}. Try -1.")
    if place < items[0].ndim:
        return np.stack(items, place, dtype=dtype, casting="unsafe")
    matrix = _matrix([values.reshape(-1) for values in items], dtype)
    return matrix.reshape(*items[0].shape, len(items))


def stacker(
    keys: Sequence[Key], dtype: DTypeLike | None, axis: int | None, is_exact: bool
) -> Callable[..., Block]:
    return partial(_stacked, keys=keys, dtype=dtype, axis=axis, is_exact=is_exact)


def matrix_type(into: Key, columns: Mapping[Key, Column]) -> DType:
    try:
        return joint_dtype(into, {show(key): column for key, column in columns.items()})
    except TypeError as error:
        raise TypeError(f"{error} To round them, pass dtype=.") from None
