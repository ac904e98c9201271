"""Cutting images and volumes into patches."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import Column
from skds.columns.checks import dense
from skds.columns.crops import Crops, Repeated
from skds.columns.lazy import Computed, Progression
from skds.keys import Key, KeyLike, listing, show
from skds.meaning import Meaning
from skds.ops.drafts import Draft, Result
from skds.ops.tables import Tables, refuse_existing

Extent: TypeAlias = int | Sequence[int]

_MOST_AXES = 3  # that a single number stands for
_MOST_CHANNELS = 4


def _size_for(columns: Mapping[Key, Column], size: Extent) -> list[int]:
    shapes = [column.shape[1:] for column in columns.values()]
    shared = [
        own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*shapes, strict=False))
    ]
    if np.ndim(size) == 0:
        has_channels = len(shared) == max(map(len, shapes)) > 1 and shared[-1] <= _MOST_CHANNELS
        size = np.repeat(size, max(1, min(_MOST_AXES, len(shared) - has_channels))).tolist()
    sides = [whole_number("size", side) for side in np.ravel(size).tolist()]
    if not 0 < len(sides) <= len(shared) or any(map(int.__gt__, sides, shared)):
        found = listing(f"{column.shape[1:]} in {show(key)}" for key, column in columns.items())
        raise ValueError(
            f"Patches of the size {tuple(sides)} need rows that agree in so many leading axes, and "
            f"are at least as large. They have {found}. Give a size for each axis to cut."
        )
    return sides


def patches(
    source: Tables,
    names: Sequence[KeyLike],
    size: Extent,
    stride: Extent | None,
    cover: bool,
    origin: bool,
) -> Result:
    draft = Draft(source)
    for table in source.around(names):
        keys = list(map(table.key, names))
        columns = {key: dense(key, table.columns[key]) for key in keys}
        sides = _size_for(columns, size)
        steps = [
            whole_number("stride", s)
            for s in np.ravel(sides if stride is None else stride).tolist()
        ]
        if len(steps) not in (1, len(sides)):
            raise ValueError(f"stride needs one number, or one for each of {len(sides)} axes.")
        crops = {
            key: Crops(c, sides, steps * (len(sides) // len(steps)), cover)
            for key, c in columns.items()
        }
        each = max(1, len(crops[keys[0]]) // max(1, table.rows))
        result: dict[Key, Column] = {
            k: crops[k] if k in crops else Repeated(c, each) for k, c in table.columns.items()
        }
        if origin:
            numbers = Progression(table.rows * each, 0, step=1)
            added = {
                table.tags | {"row"}: Repeated(Progression(table.rows, 0, step=1), each),
                table.tags | {"corner"}: Computed(crops[keys[0]].corners, numbers),
            }
            refuse_existing(source.data, added)
            result |= added
            draft.note(dict.fromkeys(added, Meaning(added_from="position")))
        draft.put(table, result, source.lineage(table).repeated(each))
    return draft.result()
