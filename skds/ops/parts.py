"""Which entries of a set share their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from skds.columns.base import Column
from skds.columns.convert import as_column
from skds.keys import Key, key_list, keyify, listing, show, suggestion, tags_in
from skds.skdict import SKDict

USUAL_PARTS: Key = frozenset({"train", "valid", "validation", "val", "test"})


class Table(NamedTuple):
    """Columns that share their rows, under their full keys, and the tags that select them."""

    tags: Key
    columns: dict[Key, Column]
    rows: int

    def key(self, name: Any) -> Key:
        key = self.tags | keyify(name)
        if key not in self.columns:
            names = [stored - self.tags for stored in self.columns]
            hint = suggestion(keyify(name), tags_in(names))
            raise KeyError(
                f"There is no column {show(key)}.{hint} The columns are {listing(map(show, names))}"
                "; if each group has its own, select one group or pass over=."
            )
        return key

    def column(self, name: Any) -> tuple[Key, Column]:
        key = self.key(name)
        return key, self.columns[key]


def members(data: SKDict, group: Any = ()) -> dict[Key, Column]:
    return {key: as_column(key, data[key]) for key in data._selected(keyify(group))}


def common_length(columns: Mapping[Key, Column]) -> int:
    by_length = defaultdict(list)
    for key, column in columns.items():
        by_length[len(column)].append(key)
    if not by_length:
        raise ValueError("The set has no entries, so it has no rows.")
    if len(by_length) > 1:
        found = "; ".join(f"{n} in {listing(map(show, keys))}" for n, keys in by_length.items())
        raise ValueError(
            f"Row counts differ: {found}. Select one group, or name the groups with over=."
        )
    return next(iter(by_length))


def table_of(data: SKDict, group: Any = ()) -> Table:
    columns = members(data, group)
    return Table(keyify(group), columns, common_length(columns))


def disjoint_groups(data: SKDict, groups: Iterable[Any]) -> list[Key]:
    owners: dict[Key, Key] = {}
    keys = [keyify(group) for group in groups]
    if not keys:
        raise ValueError("Name at least one group.")
    for group in keys:
        for key in data._selected(group):
            if key in owners:
                raise ValueError(
                    f"{show(key)} is in both {show(owners[key])} and {show(group)}. "
                    "Name groups that do not overlap."
                )
            owners[key] = group
    return keys


def tables_over(data: SKDict, over: Any) -> list[Table]:
    groups = [()] if over is None else key_list(over)
    return [table_of(data, group) for group in disjoint_groups(data, groups)]


def known_parts(keys: Iterable[Key], known: Key) -> dict[Key, list[Key]]:
    """Sort keys by the tags in `known` that they carry beside a column's name."""
    parts = defaultdict(list)
    for key in keys:
        parts[frozenset() if key <= known else key & known].append(key)
    return parts


def part_tables(data: SKDict, known: Key) -> list[Table]:
    tables = []
    for part, keys in known_parts(data, known).items():
        columns = {key: as_column(key, data[key]) for key in keys}
        tables.append(Table(part, columns, common_length(columns)))
    return tables


def part_sizes(sizes: Mapping[Key, Any], known: Key) -> dict[Key, Any]:
    """The one size of each part, for an entry that is to be added to every part.

    Where the `known` tags leave different sizes together, a further tag must tell them apart.
    """
    found = {}
    for part, keys in known_parts(sizes, known).items():
        rest = {key - part: sizes[key] for key in keys}
        if len(set(rest.values())) == 1:
            found[part] = sizes[keys[0]]
        else:
            found |= {part | {tag}: size for tag, size in _separating_tags(part, rest).items()}
    return found


def _separating_tags(part: Key, sizes: Mapping[Key, Any]) -> dict[Hashable, Any]:
    covers = {tag: [key for key in sizes if tag in key and len(key) > 1] for tag in tags_in(sizes)}
    uniform = {t: set(keys) for t, keys in covers.items() if len({sizes[k] for k in keys}) == 1}
    widest = [t for t in uniform if not any(uniform[t] < other for other in uniform.values())]
    if any(len(key.intersection(widest)) != 1 or len(key) == 1 for key in sizes):
        found = listing(f"{size} in {show(part | key)}" for key, size in sizes.items())
        raise ValueError(
            f"Row counts differ: {found}. If these belong to different parts, name the parts' "
            "tags with parts=."
        )
    return {tag: sizes[covers[tag][0]] for tag in widest}


def refuse_existing(data: Mapping[Key, Any], new: Iterable[Key]) -> None:
    for key in new:
        if key in data.keys():  # noqa: SIM118  (an SKDict would also match groups)
            raise ValueError(f"{show(key)} exists already. Choose another name, or drop() it.")
