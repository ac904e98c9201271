"""Cutting images and volumes into patches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import Column, Shape
from skds.columns.checks import dense
from skds.columns.crops import Crops, Repeated
from skds.columns.lazy import Computed, Progression
from skds.keys import Key, KeyLike, listing, show
from skds.lineage import Lineage, as_array
from skds.meaning import Meaning
from skds.ops.drafts import Draft, Result
from skds.ops.tables import Table, Tables, refuse_existing

Extent: TypeAlias = int | Sequence[int]

_MOST_AXES = 3  # that a single number stands for
_MOST_CHANNELS = 4


def picture_axes(shape: Shape) -> int:
    """Count the axes of a row, but for a last one of channels."""
    return len(shape) - (len(shape) > 1 and shape[-1] <= _MOST_CHANNELS)


def _has_steps(column: Column, meaning: Meaning, size: Extent) -> bool:
    """Tell whether a row is a window of pictures, whose steps a size leaves whole."""
    return meaning.is_window and picture_axes(column.shape[2:]) >= max(2, np.size(size))


def _size_for(pictures: Mapping[Key, Shape], size: Extent) -> list[int]:
    shapes = list(pictures.values())
    shared = [
        own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*shapes, strict=False))
    ]
    if np.ndim(size) == 0:
        has_channels = len(shared) == max(map(len, shapes)) > 1 and shared[-1] <= _MOST_CHANNELS
        size = np.repeat(size, max(1, min(_MOST_AXES, len(shared) - has_channels))).tolist()
    sides = [whole_number("size", side) for side in np.ravel(size).tolist()]
    if not 0 < len(sides) <= len(shared) or any(map(int.__gt__, sides, shared)):
        found = listing(f"{shape} in {show(key)}" for key, shape in pictures.items())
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
        known = {key: source.schema.meaning(key) for key in keys}
        whole = {k: c.shape[1 : 1 + _has_steps(c, known[k], size)] for k, c in columns.items()}
        sides = _size_for({k: c.shape[1 + len(whole[k]) :] for k, c in columns.items()}, size)
        steps = [
            whole_number("stride", s)
            for s in np.ravel(sides if stride is None else stride).tolist()
        ]
        if len(steps) not in (1, len(sides)):
            raise ValueError(f"stride needs one number, or one for each of {len(sides)} axes.")
        steps *= len(sides) // len(steps)
        crops = {
            key: Crops(c, [*whole[key], *sides], [*whole[key], *steps], cover)
            for key, c in columns.items()
        }
        each = max(1, len(crops[keys[0]]) // max(1, table.rows))
        result: dict[Key, Column] = {
            k: crops[k] if k in crops else Repeated(c, each) for k, c in table.columns.items()
        }
        if origin:
            corners = Computed(crops[keys[0]].corners, Progression(table.rows * each, 0, step=1))
            added = {
                table.tags | {"row"}: Repeated(Progression(table.rows, 0, step=1), each),
                table.tags | {"corner"}: Computed(itemgetter(np.s_[:, -len(sides) :]), corners),
            }
            refuse_existing(source.data, added)
            result |= added
            draft.note(dict.fromkeys(added, Meaning(added_from="position")))
        draft.note({k: replace(m, patches=max(1, m.patches) * each) for k, m in known.items()})
        draft.put(table, result, source.lineage(table).repeated(each))
    return draft.result()


def patches_of_a_row(source: Tables, table: Table, lineage: Lineage) -> int:
    """Count the patches of each picture, given that all lie in their order. Other rows give 1."""
    count = max([1, *(source.schema.meaning(key).patches for key in table.columns)])
    if count == 1:
        return 1
    overlap = lineage.overlap
    if overlap and overlap.span and not lineage.rows % count:
        pictures = as_array(overlap.at(range(lineage.rows))).reshape(-1, count)
        is_in_order = lineage.runs is not None or not overlap.repeats % count
        if is_in_order and (pictures == pictures[:, :1]).all():
            return count
    raise ValueError(
        f"The patches of {table.title} were moved or left out, so it is not known which show one "
        "place. Cut the windows first, or make the patches with origin=True, and pass "
        'series="corner" and time= to windows.'
    )
