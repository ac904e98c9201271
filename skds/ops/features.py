"""Making model inputs: stacking and padding columns."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import MOST_PLACES, whole_number
from skds.columns.base import Block, Column, cached_runs, is_ragged
from skds.columns.buffers import aligned_empty
from skds.columns.checks import numeric, refuse_mask
from skds.columns.convert import as_column
from skds.columns.joining import joint_dtype
from skds.columns.kinds import items_of, kind_of
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged, as_ragged
from skds.columns.reading import chunks
from skds.keys import Key, KeyLike, Keys, key_list, keyify, listing, show
from skds.ops.tables import common_length, members, refuse_existing
from skds.skdict import SKDict, Value, is_leaf, selected_keys
from skds.values import DType, rounded


# Pickles of lazy sets name this function and its arguments.
def _stacked(*blocks: Block, keys: Sequence[Key], dtype: DTypeLike | None) -> Block:
    for key, block in zip(keys, blocks, strict=True):
        if isinstance(block, Ragged) and not np.array_equal(block.offsets, blocks[0].offsets):
            raise ValueError(
                f"{show(keys[0])} and {show(key)} differ in their rows' lengths, so their items "
                "do not pair up. Stack each collection on its own."
            )
    items = [items_of(block) for block in blocks]
    dtype = np.result_type(*items) if dtype is None else np.dtype(dtype)
    items = [
        v if v.dtype == dtype else rounded(show(k), v, dtype)
        for k, v in zip(keys, items, strict=True)
    ]
    flat = [values.reshape(len(values), math.prod(values.shape[1:])) for values in items]
    matrix = aligned_empty((len(flat[0]), sum(values.shape[1] for values in flat)), dtype)
    for run in cached_runs(matrix):  # as each column is written to every row
        np.concatenate([values[run] for values in flat], axis=1, out=matrix[run])
    return kind_of(blocks[0]).with_items(blocks[0], matrix)


def _matrix_type(into: Key, columns: Mapping[Key, Column]) -> DType:
    try:
        return joint_dtype(into, {show(key): column for key, column in columns.items()})
    except TypeError as error:
        raise TypeError(f"{error} To round them, pass dtype=.") from None


def stack(
    data: SKDict, names: Keys, into: KeyLike, dtype: DTypeLike | None, keep: bool
) -> dict[Key, Value]:
    if isinstance(names, set | frozenset) or not key_list(names):
        raise TypeError("Give the columns as a list, whose order is the order in the matrix.")
    tags = [keyify(name) for name in key_list(names)]
    places = dict.fromkeys(key - tag for tag in tags for key in selected_keys(data, tag))
    result, matrices = dict(data.items()), {}
    for place in places:
        keys = [place | tag for tag in tags]
        if missing := [key for key in keys if not is_leaf(data, key)]:
            raise KeyError(f"Cannot stack: {listing(map(show, missing))} is missing. Add it there.")
        columns = {key: numeric(key, as_column(key, data[key])) for key in keys}
        common_length(columns)
        if len({is_ragged(column) for column in columns.values()}) > 1:
            ragged = listing(show(key) for key in keys if is_ragged(columns[key]))
            raise TypeError(f"Cannot stack the ragged {ragged} with fixed columns: pad() first.")
        matrix = place | keyify(into)
        own = _matrix_type(matrix, columns) if dtype is None else dtype
        join = partial(_stacked, keys=keys, dtype=own)
        matrices[matrix] = Computed(join, *(columns[key] for key in keys))
        if not keep:
            for key in columns:
                del result[key]
    refuse_existing(result, matrices)
    return result | matrices


def uneven(key: Key, value: Value) -> Column:
    """Ragged rows, also where they happen to be of one length, as a single record is."""
    column = as_column(key, value)
    refuse_mask(key, column)
    if column.ndim < 2 and len(column):
        raise TypeError(f"{show(key)} is not ragged: its shape is {column.shape}.")
    if column.ndim < 2:
        return Ragged.from_rows([])
    return column if is_ragged(column) else Computed(as_ragged, column)


def pad(
    data: SKDict, name: KeyLike, length: int | None, fill: object, mask: KeyLike
) -> dict[Key, Value]:
    columns = {key: uneven(key, column) for key, column in members(data, name).items()}
    if length is None:
        lengths = (block.lengths for column in columns.values() for (block,) in chunks(column))
        length = int(max((block.max() for block in lengths), default=0)) or 1
    length = whole_number("length", length, 1, MOST_PLACES)
    result = dict(data.items())
    for key, column in columns.items():
        result[key] = Computed(partial(Ragged.padded, length=length, fill=fill), column)
        if mask is not None:
            mask_key = key - keyify(name) | keyify(mask)
            refuse_existing(result, [mask_key])
            result[mask_key] = Computed(partial(Ragged.mask, length=length), column)
    return result
