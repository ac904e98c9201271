"""The one answer to which entries of a set share their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from skds.columns.base import Column
from skds.columns.convert import as_column
from skds.keys import (
    EVERYTHING,
    Key,
    KeyLike,
    Keys,
    T,
    TagIndex,
    key_list,
    keyify,
    listing,
    show,
    sorted_tags,
    suggestion,
    tags_in,
)
from skds.schema import Schema, schema_of
from skds.skdict import SKDict, Value, is_leaf, selected_keys


class Table(NamedTuple):
    """Columns that share their rows, under their full keys, and the tags that select them."""

    tags: Key
    columns: dict[Key, Column]
    rows: int

    def has(self, name: KeyLike) -> bool:
        return self.tags | keyify(name) in self.columns

    def key(self, name: KeyLike) -> Key:
        key = self.tags | keyify(name)
        if key not in self.columns:
            names = [stored - self.tags for stored in self.columns]
            hint = suggestion(keyify(name), tags_in(names))
            raise KeyError(
                f"There is no column {show(key)}.{hint} The columns are {listing(map(show, names))}"
                "; if each group has its own, select one group or pass over=."
            )
        return key

    def column(self, name: KeyLike) -> tuple[Key, Column]:
        key = self.key(name)
        return key, self.columns[key]

    def names_in(self, names: Value) -> list[KeyLike]:
        """A list stands for several columns, unless it is the key of one."""
        if not isinstance(names, list) or (
            all(isinstance(n, Hashable) for n in names) and self.has(names)
        ):
            return [names]
        if not names:
            raise ValueError("Name at least one column.")
        return names

    @property
    def title(self) -> str:
        return show(self.tags) if self.tags else "the set"


def members(data: SKDict, group: KeyLike = ()) -> dict[Key, Column]:
    return {key: as_column(key, data[key]) for key in selected_keys(data, group)}


def _differing(sizes: Mapping[Key, object]) -> str:
    by_size = defaultdict(list)
    for key, size in sizes.items():
        by_size[size].append(key)
    found = (f"{size} in {listing(map(show, keys), 3)}" for size, keys in by_size.items())
    return f"Row counts differ: {listing(found, 4, '; ')}."


def common_length(columns: Mapping[Key, Column]) -> int:
    sizes = {key: len(column) for key, column in columns.items()}
    if not sizes:
        raise ValueError("The set has no entries, so it has no rows.")
    if len(set(sizes.values())) > 1:
        raise ValueError(f"{_differing(sizes)} Select one group, or name the groups with over=.")
    return next(iter(sizes.values()))


def table_of(data: SKDict, group: KeyLike = ()) -> Table:
    """All entries of a group as one table, for a use that has no place for parts."""
    columns = members(data, group)
    return Table(keyify(group), columns, common_length(columns))


def disjoint_groups(data: SKDict, groups: Iterable[KeyLike]) -> list[Key]:
    owners: dict[Key, Key] = {}
    keys = [keyify(group) for group in groups]
    if not keys:
        raise ValueError("Name at least one group.")
    for group in keys:
        for key in selected_keys(data, group):
            if key in owners:
                raise ValueError(
                    f"{show(key)} is in both {show(owners[key])} and {show(group)}. "
                    "Name groups that do not overlap."
                )
            owners[key] = group
    return keys


def refuse_existing(data: Mapping[Key, object], new: Iterable[Key]) -> None:
    for key in new:
        if key in data.keys():  # noqa: SIM118  (an SKDict would also match groups)
            raise ValueError(f"{show(key)} exists already. Choose another name, or drop() it.")


def row_count(value: object) -> int | None:
    """Without converting or reading anything."""
    if hasattr(value, "shape"):
        return value.shape[0] if value.shape else None
    return len(value) if isinstance(value, Sized) and not isinstance(value, str | bytes) else None


class Parts:
    """Which tags of each key name a part, whose rows are unrelated to those of other parts.

    A declared tag is a part. So is one that is only spelt like a part, unless it stands where a
    column's name does: beside an ordinary column of the same size.
    """

    def __init__(self, sizes: Mapping[Key, object], schema: Schema) -> None:
        self._sizes = sizes
        self._declared = schema.declared
        self._names = schema.part_names
        self._clashes: list[Key] = []
        self._of = {key: self._found(key) for key in sizes}

    def of(self, key: Key) -> Key:
        return self._of[key]

    @cached_property
    def tags(self) -> Key:
        return EVERYTHING.union(*self._of.values())

    def sorted(self, keys: Iterable[Key]) -> dict[Key, list[Key]]:
        """The keys of each part."""
        if self._clashes:
            raise ValueError(
                f"In {show(self._clashes[0])}, either tag could be the part and the other the "
                "column. Give the column another name."
            )
        found = defaultdict(list)
        for key in keys:
            found[self._of[key]].append(key)
        return found

    @cached_property
    def _index(self) -> TagIndex:
        return TagIndex(self._sizes)

    def _found(self, key: Key) -> Key:
        named = key & self._names
        if not named or (len(named) == 1 < len(key) and named <= self._declared):
            return named
        neighbours = {tag: self._neighbours(key, tag) for tag in named}
        # Columns of one table never differ in size, so a part's name in such a place settles it.
        certain = {
            tag
            for tag in named
            if any(len(t) == 1 and t <= self._names and not same for t, same in neighbours[tag])
        }
        columns = {
            tag
            for tag in named - certain
            if any(same and not t & self._names for t, same in neighbours[tag])
        }
        if len(columns) > 1 and columns & self._declared:
            self._clashes.append(key)
        if key == named and not columns:  # one of its tags must name the column
            return named & (self._declared | certain)
        return named - columns

    def _neighbours(self, key: Key, tag: Hashable) -> list[tuple[Key, bool]]:
        """What other keys have in the place of `tag`, and whether they are of this key's size."""
        rest = key - {tag}
        return [
            (other - rest, self._sizes[other] == self._sizes[key])
            for other in (self._index.having(rest) if rest else self._sizes)
            if tag not in other and other != rest
        ]

    def sizes(self, sizes: Mapping[Key, T]) -> dict[Key, T]:
        """The one size of each part, for an entry that is to be added to every part.

        Where a part holds several sizes, a further tag must tell them apart.
        """
        found = {}
        for part, keys in self.sorted(sizes).items():
            rest = {key - part: sizes[key] for key in keys}
            if len(set(rest.values())) == 1:
                found[part] = sizes[keys[0]]
            else:
                found |= {part | {tag}: size for tag, size in _separating_tags(part, rest).items()}
        return found


def _separating_tags(part: Key, sizes: Mapping[Key, T]) -> dict[Hashable, T]:
    covers = {tag: [key for key in sizes if tag in key and len(key) > 1] for tag in tags_in(sizes)}
    uniform = {t: set(keys) for t, keys in covers.items() if len({sizes[k] for k in keys}) == 1}
    widest = [t for t in uniform if not any(uniform[t] < other for other in uniform.values())]
    if any(len(key.intersection(widest)) != 1 or len(key) == 1 for key in sizes):
        raise ValueError(
            f"{_differing({part | key: size for key, size in sizes.items()})} If these belong to "
            "different parts, name the parts' tags with parts=."
        )
    return {tag: sizes[covers[tag][0]] for tag in widest}


class Tables:
    """A set, seen as the tables that its schema makes of it."""

    def __init__(self, data: SKDict, parts: Keys = None) -> None:
        self.data = data
        self.schema = schema_of(data)
        if parts is not None:
            self.schema = self.schema.declaring(EVERYTHING.union(*map(keyify, key_list(parts))))

    @cached_property
    def parts(self) -> Parts:
        return Parts({key: row_count(value) for key, value in self.data.items()}, self.schema)

    def over(self, groups: Keys, names: Sequence[Keys] = (), draws: bool = False) -> list[Table]:
        """Each part of each of `groups`, or of the whole set.

        A group whose parts are equally long stays one table, if it has the columns `names`, for
        a verb that `draws` rows (which keeps what seeds have always given) and where the user
        named the group and nobody declared the parts.
        """
        found = []
        for group in disjoint_groups(self.data, [()] if groups is None else key_list(groups)):
            columns = members(self.data, group)
            tables = [
                self._table(group | part, keys, columns)
                for part, keys in self.parts.sorted(columns).items()
            ] or [table_of(self.data)]
            whole = Table(group, columns, tables[0].rows)
            is_declared = any((table.tags - group) & self.schema.declared for table in tables)
            is_whole = (
                (draws or (groups is not None and not is_declared))
                and all(table.rows == whole.rows for table in tables)
                and all(whole.has(name) for given in names for name in whole.names_in(given))
            )
            found += [whole] if is_whole else tables
        return found

    @staticmethod
    def _table(tags: Key, keys: list[Key], columns: Mapping[Key, Column]) -> Table:
        own = {key: columns[key] for key in keys}
        return Table(tags, own, common_length(own))

    def beside(self, key: Key, name: KeyLike, other: KeyLike) -> Key | None:
        """The column `other` that shares its rows with `key`, which is a column `name`."""
        place, tags = key - keyify(name), keyify(other)
        if is_leaf(self.data, place | tags):
            return place | tags
        outer = [
            found
            for found in (selected_keys(self.data, tags) if tags in self.data else [])
            if found - tags <= place and self.parts.of(found) == self.parts.of(key)
        ]
        return max(outer, key=len, default=None)

    def column_beside(self, key: Key, name: KeyLike, other: KeyLike) -> tuple[Key, Column]:
        found = self.beside(key, name, other)
        if found is None:
            raise KeyError(
                f"There is no column {show(keyify(other))} beside {show(key)}."
                f"{suggestion(keyify(other) - set(tags_in(self.data)), tags_in(self.data))}"
            )
        column = as_column(found, self.data[found])
        common_length({key: as_column(key, self.data[key]), found: column})
        return found, column

    def places(self, name: KeyLike) -> list[Key]:
        """The groups that hold a column `name`. A field of that name within one is not it."""
        tags = keyify(name)
        found = [key - tags for key in selected_keys(self.data, tags)] if tags in self.data else []
        known = set(found)
        return [place for place in found if known.isdisjoint(_smaller(place))]

    def holding(self, names: Sequence[KeyLike]) -> list[tuple[Key, list[Column]]]:
        """Each group that has all the columns `names`, with those columns."""
        if not names:
            raise ValueError("Name at least one column.")
        for name in names:
            selected_keys(self.data, name)  # which names a misspelt one
        found = {}
        for name in names:
            for place in self.places(name):
                if place in found:
                    continue
                keys = [self.beside(place | keyify(name), name, other) for other in names]
                if None not in keys:
                    columns = {key: as_column(key, self.data[key]) for key in keys if key}
                    common_length(columns)
                    found[place] = [columns[key] for key in keys if key]
        if not found:
            raise KeyError(f"No group has all of {listing(show(keyify(name)) for name in names)}.")
        return list(found.items())

    def around(self, names: Sequence[KeyLike]) -> list[tuple[Table, list[Column]]]:
        """As `holding`, with the whole table that shares its rows with those columns."""
        found, owners = [], dict[Key, Key]()
        for place, columns in self.holding(names):
            table = self.table_at(place, len(columns[0]))
            for key in table.columns:
                if owners.setdefault(key, place) != place:
                    raise ValueError(
                        f"{show(key)} shares its rows with both {show(owners[key])} and "
                        f"{show(place)}. Name the columns in full, with a tuple of tags."
                    )
            found.append((table, columns))
        return found

    @cached_property
    def _index(self) -> TagIndex:
        return TagIndex(self.data)

    @cached_property
    def _row_counts(self) -> set[tuple[Key, int | None]]:
        """Each group that has a column directly within it, with that column's length."""
        return {(key - {tag}, row_count(value)) for key, value in self.data.items() for tag in key}

    def table_at(self, place: Key, rows: int) -> Table:
        """Of a group, or of the group around it if that has a column of as many rows."""
        part = place & self.parts.tags
        outer = (own for own in _smaller(place) if part <= own and (own, rows) in self._row_counts)
        tags = next(outer, place)
        within = self._index.having(tags) if tags else self.data
        keys = [key for key in within if self.parts.of(key) <= tags]
        return self._table(tags, keys, {key: as_column(key, self.data[key]) for key in keys})


def _smaller(tags: Key) -> Iterator[Key]:
    """The groups around a group, the widest first."""
    return (
        frozenset(own)
        for count in range(len(tags))
        for own in combinations(sorted_tags(tags), count)
    )
