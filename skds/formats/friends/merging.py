"""New values in the columns of one friend."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, is_ragged, offsets_of, read
from skds.columns.checks import dense
from skds.columns.items import placed
from skds.columns.joining import joined
from skds.columns.ragged import ragged_of
from skds.formats.friends.files import Friend
from skds.keys import Key, show
from skds.values import Array, is_missing

Others: TypeAlias = Literal["keep", "fill"]


class Merging(NamedTuple):
    """What becomes of the rows that a set lacks."""

    others: Others | None
    fill: object
    is_cut: bool  # whether any friend has such rows

    def updated(
        self, friend: Friend, path: Path, blocks: Mapping[Key, Block], entries: Array
    ) -> Friend:
        """Return the friend with `blocks` in its rows `entries`, which are sorted."""
        columns, has_value = dict(friend.columns), dict(friend.has_value)
        for key, given in blocks.items():
            block = given
            if not is_ragged(block):
                block = dense(key, block[:, 0] if block.shape[1:] == (1,) else block)
            rows, kept = entries, self._kept_rows(friend, path, key, entries)
            if len(kept):
                both = joined(key, {str(path): read(columns[key], kept), "the set": block})
                rows = np.concatenate([kept, entries])
                block, rows = read(both, np.argsort(rows, kind="stable")), np.sort(rows)
            columns[key] = self._spread(key, block, rows, friend.origin.rows)
            has_value[key] = np.zeros(friend.origin.rows, bool)
            has_value[key][rows] = True
        return Friend(columns, has_value, friend.origin)

    def _kept_rows(self, friend: Friend, path: Path, key: Key, entries: Array) -> Array:
        """Return the rows whose earlier values stay in a column."""
        if key not in friend.columns or self.others == "fill":
            return entries[:0]
        has_value = friend.has_value.get(key)
        is_other = self.unlike_fill(friend.columns[key]) if has_value is None else has_value.copy()
        is_other[entries] = False
        if self.others is None and is_other.any():
            raise ValueError(
                f"{path} has values of {show(key)} in {is_other.sum():,} rows that the set lacks. "
                'Pass others="keep" if they still hold, as another fold\'s do, or others="fill" to '
                "erase them, as an older model's."
            )
        return np.flatnonzero(is_other)

    def unlike_fill(self, block: Block) -> Array:
        """Tell the rows that have values, in a column that the friend has no record of."""
        if is_ragged(block):
            return np.asarray(block.lengths > 0)
        is_empty = is_missing(block) | (block.astype(object) == self.fill)
        return np.asarray(~is_empty.all(axis=tuple(range(1, block.ndim))))

    def _spread(self, key: Key, block: Block, rows: Array, count: int) -> Block:
        """Return `count` rows, of which the sorted `rows` are the block's."""
        if is_ragged(block):
            lengths = np.zeros(count, np.int64)
            lengths[rows] = block.lengths
            return ragged_of(block.values, offsets_of(lengths))
        try:
            # One row more is filled if any file has cut rows, so that all friends get one type.
            return placed(block, rows, count + self.is_cut, self.fill)[:count]
        except ValueError as error:
            raise ValueError(
                f"Cannot fill the cut rows of {show(key)}: {error} Pass fill=."
            ) from error
