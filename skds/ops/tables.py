"""The one answer to which entries of a set share their rows."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, starmap
from typing import NamedTuple

from skds.columns.base import Column
from skds.columns.convert import as_column
from skds.keys import (
    EVERYTHING,
    Key,
    KeyLike,
    Keys,
    key_list,
    keyify,
    listing,
    show,
    sorted_tags,
    suggestion,
    tags_in,
    tags_of,
)
from skds.lineage import Lineage, related
from skds.ops.inference import Form, Roles, infer_roles
from skds.schema import SPELLINGS, Schema, numbering_of, schema_of
from skds.skdict import SKDict, Value, from_flat, is_leaf, selected_keys

ONE_TABLE_REMEDY = (
    "If the groups are the columns of one table, add a column beside them, as in "
    "data['row'] = np.arange(data.blen)."
)


class Table(NamedTuple):
    """Columns that share their rows, under their full keys, and the tags that select them."""

    tags: Key
    columns: dict[Key, Column]
    rows: int

    def has(self, name: KeyLike) -> bool:
        return self.tags | keyify(name) in self.columns

    def find(self, name: KeyLike) -> Key | None:
        """Return the key of the column `name`, or of the one field of that name."""
        tags = self.tags | keyify(name)
        if tags in self.columns:
            return tags
        keys = [key for key in self.columns if tags <= key]
        if len(keys) > 1:
            raise ValueError(
                f"{show(keyify(name))} stands for {listing(map(show, keys), 5)}, which share their "
                f"rows. Name the columns in full, as in {tuple(sorted_tags(keys[0] - self.tags))}."
            )
        return keys[0] if keys else None

    def key(self, name: KeyLike) -> Key:
        if (key := self.find(name)) is None:
            names = [stored - self.tags for stored in self.columns]
            known = tags_in(names)
            raise KeyError(
                f"There is no column {show(keyify(name))} in {self.title}."
                f"{suggestion(keyify(name).difference(known), known)} Its columns are "
                f"{listing(map(show, names))}.{' Name other groups with over=.' * bool(self.tags)}"
            )
        return key

    def column(self, name: KeyLike) -> tuple[Key, Column]:
        key = self.key(name)
        return key, self.columns[key]

    def names_in(self, names: Value) -> list[KeyLike]:
        """Split a list into the names of several columns, unless it is the key of one."""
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


def common_length(columns: Mapping[Key, Sized]) -> int:
    by_size = defaultdict(list)
    for key, column in columns.items():
        by_size[len(column)].append(key)
    if not by_size:
        raise ValueError("The set has no entries, so it has no rows.")
    if len(by_size) > 1:
        sizes = (f"{size} in {listing(map(show, keys), 3)}" for size, keys in by_size.items())
        raise ValueError(
            f"Row counts differ: {listing(sizes, 4, '; ')}. Select one part or group, as in "
            'data["train"], or keep entries of one length with only(). If the method has over=, '
            "you can name the groups there."
        )
    return next(iter(by_size))


def table_of(data: SKDict, group: KeyLike = ()) -> Table:
    """Take all entries of a group as one table, for a use that has no place for several."""
    columns = members(data, group)
    return Table(keyify(group), columns, common_length(columns))


def sole_table(data: SKDict) -> Table:
    """Take a set as one table, but refuse known parts even if they are equally long."""
    table, schema = table_of(data), schema_of(data)
    parts = (schema.tables | schema.outer) & schema.part_names - schema.columns
    if len(held := {key & parts for key in data} - {EVERYTHING}) > 1:
        raise ValueError(
            f"{listing(sorted(map(show, held)))} are parts with rows of their own, and not one "
            "table. Select one, or fuse() them. To put them side by side, use DSS(dict(data))."
        )
    return table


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


def shape_of(value: object) -> tuple[Value, ...]:
    """Return an entry's shape, as far as that takes no converting or reading."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return (len(value),) if isinstance(value, Sized) and not isinstance(value, str | bytes) else ()


def row_count(value: object) -> int | None:
    shape = shape_of(value)
    return shape[0] if shape else None


class Tables:
    """A set, seen as the tables that its schema makes of it.

    The tags that a call gives for `groups`, `parts` and the `names` of columns settle what the
    entries alone leave open.
    """

    def __init__(
        self,
        data: Mapping[Key, Value],
        schema: Schema | None = None,
        *,
        groups: Keys = None,
        parts: Keys = None,
        names: Iterable[Keys] = (),
    ) -> None:
        self.data = data if isinstance(data, SKDict) else from_flat(SKDict, data)
        self._given = schema_of(data) if schema is None else schema
        if parts is not None:
            self._given = self._given.declaring(tags_of(parts))
        self._groups = EVERYTHING if groups is None else tags_of(groups)
        listed = (n for given in names for n in (given if isinstance(given, list) else [given]))
        self._names = tags_of(name for name in map(keyify, listed) if len(name) == 1)

    @cached_property
    def _roles(self) -> Roles:
        given = self._given
        if EVERYTHING.union(*self.data) <= given.tables | given.columns:
            return Roles({*given.tables, *self._groups})
        forms = {
            key: Form(shape[0], shape[1:], getattr(value, "dtype", None))
            for key, value in self.data.items()
            if (shape := shape_of(value))
        }
        return infer_roles(forms, given, self._groups, self._names)

    @cached_property
    def schema(self) -> Schema:
        """The set's schema, with all that is now sure about its tags."""
        tables = frozenset(self._roles.tables)
        columns = self._given.columns.union(self._roles.columns) - tables
        return replace(self._given, tables=tables, columns=columns)

    @cached_property
    def part_tags(self) -> Key:
        return self.schema.tables & self.schema.part_names

    @cached_property
    def _group_tags(self) -> Key:
        """The tags of all that are, or may be, tables of their own."""
        return self.schema.tables.union(self._roles.uneven, self._roles.doubtful)

    def part(self, name: KeyLike) -> KeyLike:
        """Return a usual part as this set spells it, such as ``Training`` for ``train``."""
        if not isinstance(name, str) or name in self.data:
            return name
        return next((t for t in sorted_tags(self.part_tags) if SPELLINGS.get(t) == name), name)

    def part_of(self, key: Key) -> Key:
        return key & self.part_tags

    def names_beside(self, key: Key) -> Iterator[Key]:
        """Yield the names of all columns in an entry's table."""
        table = self.group_of(key)
        return (other - table for other in self.groups[table])

    def name_tags(self, keys: Collection[Key]) -> Key:
        """Return the tags that name the table of these keys, and any that they all lie under."""
        common = frozenset.intersection(*keys)
        return common if len(keys) > 1 else self.group_of(common) | common & self.schema.outer

    def group_of(self, key: Key) -> Key:
        """Return the tags of an entry's table, where a group that is in doubt counts as one."""
        return key & self._group_tags

    @cached_property
    def groups(self) -> dict[Key, list[Key]]:
        """The keys of each table, where a group that is in doubt counts as one."""
        return _by_tags(self.data, self._group_tags)

    @cached_property
    def aligned(self) -> dict[Key, list[Key]]:
        """The keys of each table, where groups that are in doubt count as one together."""
        return _by_tags(self.data, self.schema.tables.union(self._roles.uneven))

    def row_counts(self) -> dict[Key, int]:
        """Count the rows of each table, for an entry that is to be added to all of them."""
        counts = {}
        for tags, keys in self.aligned.items():
            if sizes := {k: range(n) for k in keys if (n := row_count(self.data[k])) is not None}:
                counts[tags] = common_length(sizes)
        return counts

    def lineage(self, table: Table) -> Lineage:
        known = partial(self._given.lineage, rows=table.rows, numbering=numbering_of(self.data))
        whole = known(table.tags, table.columns)
        groups = _by_tags(table.columns, self._group_tags) if self._roles.doubtful else {}
        # Groups that move alike must not pass for sources of their own if they are copies.
        if len(groups) > 1 and related(list(starmap(known, groups.items())))[0].overlap:
            return replace(whole, overlap=whole.source_overlap())
        return whole

    def _table(self, tags: Key, keys: Iterable[Key]) -> Table:
        columns = {key: as_column(key, self.data[key]) for key in keys}
        return Table(tags, columns, common_length(columns))

    def _tables(self, keys: Mapping[Key, list[Key]]) -> list[Table]:
        """Make tables that are each to have their rows moved."""
        tables = {tags: self._table(tags, members) for tags, members in keys.items()}
        for table in tables.values():
            is_unnamed = table.tags in table.columns
            for tag in table.tags if is_unnamed else table.tags & self.part_tags:
                outer = tables.get(table.tags - {tag})
                if outer is not None and outer.rows == table.rows:
                    names = (key - table.tags for key in table.columns)
                    if is_unnamed or not any(map(outer.has, names)):
                        raise ValueError(
                            f"In {show(next(iter(table.columns)))}, {tag!r} could name a table "
                            f"or a column of {outer.title}. Give the column another name."
                        )
        return list(tables.values())

    def over(self, groups: Keys, names: Sequence[Keys] = ()) -> list[list[Table]]:
        """Return the tables of each of `groups`, or of the whole set, for a use of all of them.

        Groups that are in doubt stay together unless the use `names` columns. A group that the
        user named is one table if it can be.
        """
        tags = self._group_tags if names else self.schema.tables
        each = []
        for group in disjoint_groups(self.data, [()] if groups is None else key_list(groups)):
            keys = _by_tags(selected_keys(self.data, group), tags, group)
            tables = self._tables(keys) or [table_of(self.data)]
            if groups is not None and len(tables) > 1 and self.may_be_one(tables):
                whole = table_of(self.data, group)
                if all(whole.has(name) for given in names for name in whole.names_in(given)):
                    tables = [whole]
            each.append(tables)
        return each

    def may_be_one(self, tables: Sequence[Table]) -> bool:
        """Tell whether tables are equally long, and no split has set them apart."""
        return len({(table.rows, table.tags & self.schema.declared) for table in tables}) == 1

    def having(
        self, names: Sequence[KeyLike], tables: list[Table] | None
    ) -> tuple[list[Table], list[Table]]:
        """Divide some tables, or all, into those that have the columns `names` and the others."""
        self._refuse_unknown(names)
        if tables is None:
            counted = (key for key, value in self.data.items() if row_count(value) is not None)
            tables = self._tables(_by_tags(counted, self._group_tags))
        having = [table for table in tables if all(table.find(name) for name in names)]
        if not having:
            raise KeyError(f"No table has all of {listing(show(keyify(name)) for name in names)}.")
        chosen = {table.tags for table in having}
        return having, [table for table in tables if table.tags not in chosen]

    def around(self, names: Sequence[KeyLike]) -> list[Table]:
        """Return the tables that have the columns `names`, for a use that leaves the others."""
        having, others = self.having(names, None)
        moved = {(table.rows, table.tags & self.schema.tables): table for table in having}
        for other in others:
            if table := moved.get((other.rows, other.tags & self.schema.tables)):
                raise ValueError(
                    f"{other.title} lacks {listing(show(keyify(name)) for name in names)}, but is "
                    f"as long as {table.title}, so it may share its rows. If it does not, call "
                    f"this on the group {table.title} alone. {ONE_TABLE_REMEDY}"
                )
        return having

    def enclosing(self, key: Key, place: Key) -> Table:
        """Return the widest group around `place` that directly holds a column of `key`'s table."""
        table = self.group_of(key)
        keys = self.groups[table]
        outer = (table | tags for tags in _smaller(place - table))
        tags = next(
            (t for t in outer if any(t < k and len(k - t) == 1 for k in keys)), table | place
        )
        return self._table(tags, (key for key in keys if tags <= key))

    def beside(self, key: Key, name: KeyLike, other: KeyLike) -> Key | None:
        """Find the column `other` that shares its rows with `key`, which is a column `name`."""
        place, tags = key - keyify(name), keyify(other)
        if is_leaf(self.data, place | tags):
            return place | tags
        outer = [
            found
            for found in (selected_keys(self.data, tags) if tags in self.data else [])
            if found - tags <= place and self.group_of(found) == self.group_of(key)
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
        """Find the groups that hold a column `name`. A field of that name within one is not it."""
        tags = keyify(name)
        found = [key - tags for key in selected_keys(self.data, tags)] if tags in self.data else []
        known = set(found)
        return [place for place in found if known.isdisjoint(_smaller(place))]

    def holding(self, names: Sequence[KeyLike]) -> list[tuple[Key, list[Column]]]:
        """Return each group that has all the columns `names`, with those columns."""
        self._refuse_unknown(names)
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

    def _refuse_unknown(self, names: Sequence[KeyLike]) -> None:
        if not names:
            raise ValueError("Name at least one column.")
        for name in names:
            selected_keys(self.data, name)


def tables_over(
    data: SKDict, over: Keys, names: Sequence[Keys] = (), keeps_count: bool = False
) -> tuple[Tables, list[list[Table]]]:
    """Return the tables of each group, for a verb that moves rows. Known columns stay together.

    Bare arrays that `over` names are taken at its word, as samples of their own. If the verb
    `keeps_count` of rows, nothing would show that it left a column behind.
    """
    source = Tables(data, names=names)
    if over is None:
        return source, source.over(None, names)
    groups = disjoint_groups(data, key_list(over))
    owners = {key: group for group in groups for key in selected_keys(data, group)}
    sharing = defaultdict(list)
    for key, value in data.items():
        sharing[source.group_of(key), row_count(value)].append(key)
    columns: set[Key] = set()
    for (tags, _), keys in sharing.items():
        named = {owners[key] for key in keys if key in owners}
        if named and all(group - tags <= schema_of(data).columns for group in named):
            if keeps_count and (left := [key for key in keys if key not in owners]):
                raise ValueError(
                    f"{listing(map(show, left))} would no longer line up with the rest of the "
                    "table. Name all its columns in over=, or select the entries to move first."
                )
            columns |= named if len(named) > 1 else set()
    apart = [group for group in groups if group not in columns]
    source = Tables(data, groups=apart or None, names=names)
    each = source.over(apart, names) if apart else []
    for (tags, _), keys in sharing.items():
        if together := [key for key in keys if owners.get(key) in columns]:
            each.append([source._table(tags, together)])
    return source, each


def _by_tags(keys: Iterable[Key], tags: Key, under: Key = EVERYTHING) -> dict[Key, list[Key]]:
    groups = defaultdict(list)
    for key in keys:
        groups[key & tags | under].append(key)
    return dict(groups)


def _smaller(tags: Key) -> Iterator[Key]:
    """Yield the groups around a group, the widest first."""
    return (
        frozenset(some)
        for count in range(len(tags))
        for some in combinations(sorted_tags(tags), count)
    )
