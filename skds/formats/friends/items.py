"""The ragged columns that the rows of an exploded set give a friend.

The items of a source are merged as if they were the rows of a flat friend, and then cut into lists.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skds.columns.base import Block, is_ragged, offsets_of, read, spans
from skds.columns.ragged import ragged_of
from skds.formats.friends.files import Friend
from skds.formats.friends.merging import Merging
from skds.keys import Key, show
from skds.values import Array


class ItemPlaces(NamedTuple):
    """Where some rows lie within the entries of their source."""

    places: Array
    counts: Array  # of each entry's items, or 0 if it was cut before they were counted


def with_items(
    merging: Merging,
    friend: Friend,
    path: Path,
    blocks: Mapping[Key, Block],
    entries: Array,
    items: ItemPlaces,
) -> Friend:
    """Return the friend with the rows of `blocks` as items of its rows `entries`."""
    columns, has_value = dict(friend.columns), dict(friend.has_value)
    for key, block in blocks.items():
        if is_ragged(block):
            raise TypeError(
                f"{show(key)} is ragged in each item, and a friend holds no lists of lists. Leave "
                "it out, or reduce it to one value for each item."
            )
        rows = _earlier_rows(merging, friend, path, key, items.counts)
        counts, earlier = items.counts.copy(), read(columns[key], rows) if len(rows) else None
        if earlier is not None:
            counts[rows] = earlier.lengths
        offsets = offsets_of(counts)
        flat = Friend({}, {}, friend.origin._replace(rows=int(offsets[-1])))
        if earlier is not None:
            places = spans(offsets[rows], counts[rows])
            flat.has_value[key] = np.zeros(offsets[-1], bool)
            flat.has_value[key][places] = merging.unlike_fill(earlier.values)
            flat.columns[key] = np.zeros((offsets[-1], *earlier.shape[2:]), earlier.dtype)
            flat.columns[key][places] = earlier.values
        flat = merging.updated(flat, path, {key: block}, offsets[entries] + items.places)
        columns[key] = ragged_of(flat.columns[key], offsets)
        has_value[key] = np.diff(offsets_of(flat.has_value[key])[offsets]) > 0
    return Friend(columns, has_value, friend.origin)


def _earlier_rows(merging: Merging, friend: Friend, path: Path, key: Key, counts: Array) -> Array:
    """Return the rows in which a friend's column has items, if they may have to stay."""
    if key not in friend.columns or merging.others == "fill":
        return np.arange(0)
    if is_ragged(column := friend.columns[key]):
        lengths = column.lengths * friend.has_value.get(key, True)
        if ((lengths == counts) | (lengths == 0) | (counts == 0)).all():
            return np.flatnonzero(lengths)
    raise ValueError(
        f"{path} has values of {show(key)} for other items than those of the set. Pass "
        'others="fill" to erase them, or rename() the column.'
    )
