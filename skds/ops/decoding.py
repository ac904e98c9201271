"""Giving classes their names back, for a table that leaves skds."""

from dataclasses import replace
from functools import partial

import numpy as np

from skds.columns.base import Block
from skds.columns.items import from_objects
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed
from skds.keys import Key, show
from skds.ops.tables import Table
from skds.schema import Schema
from skds.values import Array, is_missing, is_real, may_be_text


def decoded(table: Table, schema: Schema) -> tuple[Table, Schema]:
    """Replace the codes in each column whose classes are known by the names of those."""
    columns, meanings = dict(table.columns), {}
    for key, column in table.columns.items():
        meaning = schema.meaning(key)
        if meaning.classes and is_real(column.dtype):
            masks = [c for k, c in table.columns.items() if meaning.mask and k == meaning.mask]
            may_have_gaps = bool(masks) or column.dtype.kind == "f"
            names = from_objects([*meaning.classes, *[None] * may_have_gaps])
            names = names.astype(object) if may_be_text(names.dtype) else names
            columns[key] = Computed(
                partial(_named, key, names, len(meaning.classes)), column, *masks
            )
            meanings[key] = replace(meaning, classes=(), listed_in="")
    return table._replace(columns=columns), schema.changing(meanings).noting(meanings)


def _named(key: Key, names: Array, count: int, codes: Block, mask: Array | None = None) -> Block:
    """Look codes up among the first `count` names, after which a gap may follow."""

    def look_up(items: Array) -> Array:
        is_gap = is_missing(items)
        if mask is not None:
            is_gap[mask == 0] = True
        known = items[~is_gap]
        if len(odd := known[(known < 0) | (known >= count) | (known % 1 != 0)]):
            raise ValueError(
                f"{show(key)} holds {odd[0]}, which is the code of none of its classes. Filter "
                "such rows out, or leave decode=True out."
            )
        return names[np.where(is_gap, -1, items.astype(float)).astype(np.intp)]

    return map_items(look_up, codes)
