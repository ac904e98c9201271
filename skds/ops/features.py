"""Making model inputs: stacking and padding columns."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from skds.columns.base import chunks, is_ragged
from skds.columns.convert import as_column, numeric
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged, flat_values
from skds.keys import Key, key_list, keyify, listing, show
from skds.ops.parts import common_length, members, refuse_existing
from skds.skdict import SKDict


def _stacked(*blocks: Any, keys: Sequence[Key], dtype: Any) -> Any:
    for key, block in zip(keys, blocks, strict=True):
        if isinstance(block, Ragged) and not np.array_equal(block.offsets, blocks[0].offsets):
            raise ValueError(
                f"{show(keys[0])} and {show(key)} differ in their rows' lengths, so their items "
                "do not pair up. Stack each collection on its own."
            )
    items = [flat_values(block) for block in blocks]
    flat = [values.reshape(len(values), math.prod(values.shape[1:])) for values in items]
    matrix = np.concatenate(flat, axis=1, dtype=dtype)
    return blocks[0]._with_values(matrix) if isinstance(blocks[0], Ragged) else matrix


def stack(data: SKDict, names: Any, into: Any, dtype: Any, keep: bool) -> dict[Key, Any]:
    if isinstance(names, set | frozenset) or not key_list(names):
        raise TypeError("Give the columns as a list, whose order is the order in the matrix.")
    tags = [keyify(name) for name in key_list(names)]
    places = dict.fromkeys(key - tag for tag in tags for key in data._selected(tag))
    result, matrices = dict(data.items()), {}
    for place in places:
        keys = [place | tag for tag in tags]
        if missing := [key for key in keys if not data._is_leaf(key)]:
            raise KeyError(f"Cannot stack: {listing(map(show, missing))} is missing. Add it there.")
        columns = {key: numeric(key, as_column(key, data[key])) for key in keys}
        common_length(columns)
        if len({is_ragged(column) for column in columns.values()}) > 1:
            ragged = listing(show(key) for key in keys if is_ragged(columns[key]))
            raise TypeError(f"Cannot stack the ragged {ragged} with fixed columns: pad() first.")
        join = partial(_stacked, keys=keys, dtype=dtype)
        matrices[place | keyify(into)] = Computed(join, *(columns[key] for key in keys))
        if not keep:
            for key in columns:
                del result[key]
    refuse_existing(result, matrices)
    return result | matrices


def pad(data: SKDict, name: Any, length: int | None, fill: Any, mask: Any) -> dict[Key, Any]:
    columns = members(data, name)
    for key, column in columns.items():
        if not is_ragged(column):
            raise TypeError(f"{show(key)} is not ragged: its shape is {column.shape} already.")
    if length is None:
        lengths = (block.lengths for column in columns.values() for (block,) in chunks(column))
        length = int(max((block.max() for block in lengths), default=0)) or 1
    result = dict(data.items())
    for key, column in columns.items():
        result[key] = Computed(partial(Ragged.padded, length=length, fill=fill), column)
        if mask is not None:
            mask_key = key - keyify(name) | keyify(mask)
            refuse_existing(result, [mask_key])
            result[mask_key] = Computed(partial(Ragged.mask, length=length), column)
    return result
