"""Making model inputs: stacking and padding columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import optional_module
from skds.columns.base import Block, Column, cached_runs, is_ragged, outward
from skds.columns.buffers import aligned_empty
from skds.columns.checks import refuse_mask, refuse_sparse
from skds.columns.convert import as_column
from skds.columns.items import filled_with
from skds.columns.joining import joint_dtype
from skds.columns.kinds import items_of, kind_of
from skds.columns.kinds.sparse import as_sparse
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged, as_ragged
from skds.columns.sparse import SparseRows
from skds.keys import Key, keyify, listing, name_of, show
from skds.skdict import Value
from skds.values import Array, DType, converted, rounded

Side: TypeAlias = Literal["left", "right"]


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
        if values.dtype != dtype:
            convert = converted if is_exact and values.dtype.kind in "iu" else rounded
            items[i] = convert(show(key), values, dtype)
    if any(isinstance(block, SparseRows) for block in blocks):
        pieces = (
            as_sparse(kind_of(b).with_items(b, v)) for b, v in zip(blocks, items, strict=True)
        )
        if axis is not None:
            raise ValueError("Sparse rows have just one axis. Leave axis= out.")
        hstack = optional_module("scipy.sparse", "sparse").hstack
        return SparseRows.of(hstack(list(map(outward, pieces)), "csr", dtype))
    if axis is not None:
        return kind_of(blocks[0]).with_items(blocks[0], _along(axis, keys, items, blocks[0].ndim))
    flat = [values.reshape(len(values), math.prod(values.shape[1:])) for values in items]
    matrix = aligned_empty((len(flat[0]), sum(values.shape[1] for values in flat)), dtype)
    for run in cached_runs(matrix):  # as each column is written to every row
        np.concatenate([values[run] for values in flat], axis=1, out=matrix[run])
    return kind_of(blocks[0]).with_items(blocks[0], matrix)


def _along(axis: int, keys: Sequence[Key], items: list[Array], ndim: int) -> Array:
    """`axis` is one of the result's, and the `items` of a ragged block lack one before it."""
    if len({values.shape for values in items}) > 1:
        shapes = listing(f"{v.shape[1:]} in {show(k)}" for k, v in zip(keys, items, strict=True))
        raise ValueError(f"axis= needs rows of one shape, but they are {shapes}.")
    own = axis - (ndim - items[0].ndim) if axis >= 0 else axis + items[0].ndim + 1
    if not 0 < own <= items[0].ndim:
        raise ValueError(f"axis={axis} is no axis within the rows of {show(keys[0])}. Try -1.")
    return np.stack(items, own)


def stacker(
    keys: Sequence[Key], dtype: DTypeLike | None, axis: int | None, is_exact: bool
) -> Callable[..., Block]:
    return partial(_stacked, keys=keys, dtype=dtype, axis=axis, is_exact=is_exact)


def matrix_type(into: Key, columns: Mapping[Key, Column]) -> DType:
    try:
        return joint_dtype(into, {show(key): column for key, column in columns.items()})
    except TypeError as error:
        raise TypeError(f"{error} To round them, pass dtype=.") from None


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


def padded(block: Block, length: int, fill: object, side: Side) -> Array:
    values = as_ragged(block).padded(length, fill)
    if side == "right":
        return values
    moved = filled_with(fill, values.shape, values.dtype)
    moved[pad_mask(block, length, side)] = values[pad_mask(block, length, "right")]
    return moved


def pad_mask(block: Block, length: int, side: Side) -> Array:
    mask = as_ragged(block).mask(length)
    return mask if side == "right" else mask[:, ::-1].copy()


def mask_name(name: Key) -> Key:
    return keyify(f"{name_of(name)}_mask")
