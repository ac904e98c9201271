"""The check that pandas objects in one table have their rows in one order.

skds pairs rows by position, where pandas pairs them by index.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from skds.arguments import library_of, optional_module
from skds.keys import Key, show
from skds.ops.tables import Tables
from skds.skdict import SKDict

if TYPE_CHECKING:
    import pandas


class RowLabels:
    """The index that an entry came with."""

    def __init__(self, index: "pandas.Index") -> None:
        self.index = index

    @cached_property
    def digest(self) -> int:
        """A hash of the labels that does not depend on their order."""
        hashes = optional_module("pandas", "pandas").util.hash_pandas_object(self.index)
        return int(hashes.to_numpy().sum())


def has_index(value: object) -> bool:
    return library_of(value) == "pandas" and hasattr(value, "index")


def refuse_reordered(data: SKDict, labels: dict[Key, RowLabels], new: Collection[Key]) -> None:
    """Refuse a `new` entry that has the index of another in its table, but in another order."""
    _share_equal_neighbours(labels, new)
    by_length = defaultdict(set)
    for each in labels.values():
        by_length[len(each.index)].add(each)
    by_digest = defaultdict(list)
    for key, each in labels.items():
        if len(by_length[len(each.index)]) > 1:
            by_digest[each.digest].append(key)
    suspects = [keys for keys in by_digest.values() if _reordered_pair(keys, labels, new)]
    tables = Tables(data)
    for keys in suspects:
        by_table = defaultdict(list)
        for key in keys:
            by_table[tables.group_of(key)].append(key)
        for members in by_table.values():
            if pair := _reordered_pair(members, labels, new):
                raise ValueError(
                    f"{show(pair[0])} and {show(pair[1])} have one index in two orders, and skds "
                    "pairs rows by their positions. Align them first, as with y.loc[x.index]. If "
                    "the positions are meant, pass .to_numpy()."
                )


def _share_equal_neighbours(labels: dict[Key, RowLabels], new: Collection[Key]) -> None:
    """Give the columns of one frame one object, so that the usual set needs no hashing."""
    last = None
    for key, each in labels.items():
        if last is not None and key in new and each.index.equals(last.index):
            labels[key] = last
        last = labels[key]


def _reordered_pair(
    keys: list[Key], labels: Mapping[Key, RowLabels], new: Collection[Key]
) -> tuple[Key, Key] | None:
    last = next((key for key in reversed(keys) if key in new), None)
    if last is None:
        return None
    others = {labels[key]: key for key in keys if labels[key] is not labels[last]}
    return next(
        ((key, last) for each, key in others.items() if not each.index.equals(labels[last].index)),
        None,
    )
