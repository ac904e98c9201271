"""What a set knows beside its entries: its tables, their rows' origins, and what columns mean."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from skds.arguments import Json
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, keyify, name_of, plain_tags, renamed
from skds.lineage import Lineage
from skds.meaning import NO_MEANING, Meaning
from skds.numbering import Numbering, SourceRows, new_start, shift_of
from skds.skdict import Entries, SKDict, Value
from skds.values import same_value

# The usual part that each tag such as ``TEST``, ``training`` or ``valSet`` stands for.
SPELLINGS: dict[Hashable, str] = {
    spelling: word.removesuffix("ing")
    for word in ("train", "training", "valid", "validation", "val", "dev", "test", "testing")
    for end in ("", "set", "_set", "Set", "data", "_data", "Data")
    for spelling in (word + end, word.title() + end, (word + end).title(), (word + end).upper())
}
USUAL_PARTS: Key = frozenset(SPELLINGS)
TRAINING: Key = frozenset(tag for tag, part in SPELLINGS.items() if part == "train")
FORMAT = 3
# The attributes in a schema that many sets share. A set that is asked for them gets its own.
SHARED_ATTRS: dict[str, Value] = {}

_Kind = TypeVar("_Kind", bound=SKDict)
_WithSchema = TypeVar("_WithSchema", bound="SchemaDict")


class SourceFile(NamedTuple):
    """A file that was opened with ``origin=True``."""

    format: str
    inner: str | None
    rows: int | None  # None if several of its tables were opened
    group: str = ""  # the name of the group and part that it was opened as
    digest: str | None = None  # of the file as it was opened


@dataclass(frozen=True)
class Schema:
    """It follows a set through every verb and format. `skds.ops.tables` applies it."""

    # The names of parts that a split or the user gave. Like the usual ones, they outlast their use.
    declared: Key = EVERYTHING
    # Entries are one table if they agree in the tags that name tables. Other tags name columns,
    # and a tag that is in neither list gets its role from `skds.ops.inference`.
    tables: Key = EVERYTHING
    columns: Key = EVERYTHING
    outer: Key = EVERYTHING  # the tags that were given a dict, which is a hint at their role
    lineages: Mapping[Key, Lineage] = field(default_factory=dict)  # by table
    meanings: Mapping[Key, Meaning] = field(default_factory=dict)  # by entry
    attrs: dict[str, Value] = field(default_factory=dict)
    disputed: frozenset[str] = frozenset()  # the attributes in which merged sets differed
    recipe: Mapping[str, Json] | None = None  # the one that made the set, in its stored form
    sources: Mapping[str, SourceFile] = field(default_factory=dict)
    # The paths and URLs that the rows were read from, which no save stores. With each goes the
    # count of rows that a set needs in its place, if it was one of several that were joined.
    read_from: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def part_names(self) -> Key:
        return USUAL_PARTS if self.declared <= USUAL_PARTS else USUAL_PARTS | self.declared

    def meaning(self, key: Key) -> Meaning:
        return self.meanings.get(key, NO_MEANING)

    def features_of(self, key: Key, shape: tuple[int | None, ...]) -> list[str]:
        """Return the names along the last axis of an entry, if they are known."""
        names = self.meaning(key).features
        return list(names) if shape[1:][-1:] == (len(names),) else []

    def class_names(self, name: Key) -> list[Value]:
        """Return the names that stand for the codes of a column, if all its entries agree."""
        meanings = [meaning for key, meaning in self.meanings.items() if name <= key]
        if len({meaning.classes for meaning in meanings}) != 1:
            return []
        names = meanings[0].classes
        if not meanings[0].listed_in and not all(isinstance(n, str | None) for n in names):
            return []  # Numbers that a recipe encoded would pass for codes.
        return [code if name is None else name for code, name in enumerate(names)]

    @cached_property
    def _tables_by_tag(self) -> dict[Key, list[tuple[int, int, Key]]]:
        """List each table that has a lineage under its rarest tag, with its size and place."""
        counts, listed = Counter(chain.from_iterable(self.lineages)), defaultdict(list)
        for place, table in enumerate(self.lineages):
            rarest = frozenset(sorted(table, key=counts.__getitem__)[:1])
            listed[rarest].append((len(table), place, table))
        return dict(listed)

    def tables_within(self, tags: Key) -> list[Key]:
        """Return the tables with a lineage that have only these tags, the widest first."""
        if len(self.lineages) <= len(tags):
            return sorted(filter(tags.issuperset, self.lineages), key=len)
        places = [EVERYTHING, *map(frozenset, zip(tags))]
        listed = chain.from_iterable(filter(None, map(self._tables_by_tag.get, places)))
        return [table for _, _, table in sorted(listed) if table <= tags]

    def lineage(
        self, table: Key, keys: Collection[Key], rows: int, numbering: Numbering | None = None
    ) -> Lineage:
        """Find what is known of a table's rows, also if it was then part of another table."""
        if table in self.lineages:
            known = [table]
        else:
            fitting = self.tables_within(EVERYTHING.union(*keys)) if self.lineages else []
            known = [tags for tags in fitting if EVERYTHING < tags <= table]
            known += [tags for tags in fitting if self.lineages[tags].rows == rows]
        name = table | self.outer.intersection(*keys)
        lineage = self.lineages[known[-1]].shifted(name - known[-1]) if known else None
        lineage = lineage or Lineage.of_source(rows)
        lineage = lineage if lineage.rows == rows else replace(lineage.remade(rows), source=None)
        if numbering is None or lineage.source or lineage.overlap:
            return lineage
        start = numbering.start_of(next(iter(keys), name)) + shift_of([*name, f"{rows} rows"])
        return lineage.having(source=SourceRows.of(start, rows))

    def protected_entries(self, entries: Mapping[Key, Value]) -> Mapping[Key, Value]:
        """Return the entries that a new column may not replace: all but those of folders."""
        return {k: v for k, v in entries.items() if self.meaning(k).added_from != "folders"}

    def changing(self, keys: Iterable[Key] | None = None) -> "Schema":
        """Drop the recipe if it uses any of `keys`. With no `keys`, any entry may have changed."""
        steps: Value = (self.recipe or {}).get("steps", [])
        named = [frozenset(n["key"]) for s in steps for n in (s["name"], *s.get("names", ()))]
        for step in steps:
            stem, ends = name_of(frozenset(step["name"]["key"])), step.get("parts", ())
            named += [frozenset({f"{stem}_{end}"}) for end in ("mask", "missing", *ends)]
        is_stale = named and (keys is None or any(name <= key for key in keys for name in named))
        return replace(self, recipe={}) if is_stale else self

    def declaring(self, parts: Key) -> "Schema":
        return replace(self.dividing(parts), declared=self.declared | parts)

    def dividing(self, tables: Key) -> "Schema":
        """Note that these tags name tables."""
        return replace(self, tables=self.tables | tables, columns=self.columns - tables)

    def of_one_table(self, keys: Iterable[Key]) -> "Schema":
        """Note that these entries, as those of a table's file, are columns with the same rows."""
        return replace(self, columns=self.columns.union(*keys) - self.tables)

    def noting(self, meanings: Mapping[Key, Meaning]) -> "Schema":
        """Give these entries new meanings, or none."""
        kept = {key: meaning for key, meaning in self.meanings.items() if key not in meanings}
        return replace(self, meanings=kept | {k: new for k, new in meanings.items() if new})

    def adding(self, keys: Iterable[Key], **facts: Any) -> "Schema":
        """Add the same facts to the meanings of some entries."""
        return self.noting({key: replace(self.meaning(key), **facts) for key in keys})

    def listing_classes(self, keys: Iterable[Key], attr: str, names: Iterable[Value]) -> "Schema":
        """Note the names that the codes of these entries stand for, and show them in `attrs`."""
        classes = tuple(names)
        schema = self.adding(keys, classes=classes, listed_in=attr)
        return replace(schema, attrs=self.attrs | {attr: list(classes)})

    def with_units_in_entries(self, keys: Iterable[Key]) -> "Schema":
        """Give a unit that the attributes state to each of these entries that has none."""
        unit = unit_in(self.attrs)
        return (
            self.adding((k for k in keys if not self.meaning(k).unit), unit=unit) if unit else self
        )

    def derived(self, keys: Collection[Key], selected: Key = EVERYTHING) -> "Schema":
        """Return the schema of a set with these `keys`, from which the tags `selected` went."""
        used = EVERYTHING.union(*keys)
        # A table's own facts come last, and so replace those of a table that it was part of.
        tables = self.tables_within(used | selected)
        meant = keys if self.meanings else ()
        meanings = ((key, self.meanings.get(key | selected)) for key in meant)
        return Schema(
            self.declared,
            self.tables & used,
            self.columns & used,
            self.outer & used,
            {table - selected: self.lineages[table].shifted(selected - table) for table in tables},
            {key: meaning for key, meaning in meanings if meaning is not None},
            copy.deepcopy(self.attrs) if self.attrs else {},
            self.disputed,
            self.recipe,
            self.sources,
            self.read_from,
        )

    def renaming(self, names: ByKey[KeyLike]) -> "Schema":
        single = {old: new for old, new in names.items() if len(keyify(new)) < 2}
        tables = renamed(self.tables, names)
        return replace(
            self.changing(keyify(name) for pair in names.items() for name in pair),
            declared=renamed(self.declared, single),
            tables=tables,
            columns=renamed(self.columns, names) - tables,
            outer=renamed(self.outer, names),
            lineages={renamed(t, names): rows.renaming(names) for t, rows in self.lineages.items()},
            meanings={renamed(k, names): m.renaming(names) for k, m in self.meanings.items()},
        )

    def merged(self, other: "Schema", under: Key = EVERYTHING) -> "Schema":
        """Take in the schema of entries that are put beside these, with the further tags `under`.

        An attribute in which the two differ is true of neither whole, and so it goes.
        """
        differing = (n for n, v in other.attrs.items() if not same_value(self.attrs.get(n, v), v))
        disputed = self.disputed.union(other.disputed, differing)
        added = {name: value for name, value in other.attrs.items() if name not in self.attrs}
        attrs, tables = self.attrs | copy.deepcopy(added), self.tables | other.tables
        has_other_files = other.read_from and other.read_from is not self.read_from
        recipes = [recipe for recipe in (self.recipe, other.recipe) if recipe is not None]
        return Schema(
            self.declared | other.declared,
            tables,
            (self.columns | other.columns) - tables - under,
            self.outer | other.outer,
            {**self.lineages, **{table | under: rows for table, rows in other.lineages.items()}},
            {**self.meanings, **{key | under: meaning for key, meaning in other.meanings.items()}},
            {name: value for name, value in attrs.items() if name not in disputed},
            disputed,
            None if not recipes else recipes[0] if recipes[0] == recipes[-1] else {},
            with_sources(self.sources, other.sources.items()) if other.sources else self.sources,
            {**self.read_from, **other.read_from} if has_other_files else self.read_from,
        )

    def to_json(self) -> dict[str, Json]:
        _refuse_other_than_json(self.attrs)
        return self.to_plain()

    def to_plain(self) -> dict[str, Value]:
        """Give the fields that are not empty as lists and dicts, which name no class of skds."""
        holders = defaultdict(list)
        for key, meaning in self.meanings.items():
            holders[meaning].append(plain_tags(key))
        lineages = {table: rows for table, rows in self.lineages.items() if not rows.is_unmoved}
        content: dict[str, Value] = {
            "parts": plain_tags(self.declared),
            "tables": plain_tags(self.tables),
            "columns": plain_tags(self.columns),
            "outer": plain_tags(self.outer),
            "lineages": [[plain_tags(t), rows.to_json()] for t, rows in lineages.items()],
            "meanings": [[keys, meaning.to_json()] for meaning, keys in holders.items()],
            "attrs": self.attrs,
            "recipe": self.recipe,
            "sources": {name: list(file) for name, file in self.sources.items()},
        }
        content = {name: value for name, value in content.items() if value}
        return {"format": FORMAT, **content} if content else {}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], keys: Collection[Key]) -> "Schema":
        """Read the schema of a set with these `keys`. A meaning may be given for a group."""
        meanings, known = dict[Key, Meaning](), set(keys)
        for holders, facts in content.get("meanings", []):
            meaning = Meaning.from_json(facts)
            for tags in map(frozenset, holders):
                chosen = [tags] if tags in known else filter(tags.issubset, keys)
                meanings |= dict.fromkeys(chosen, meaning)
        return cls(
            declared=_tags(content.get("parts", [])),
            tables=_tags(content.get("tables", [])),
            columns=_tags(content.get("columns", [])),
            outer=_tags(content.get("outer", [])),
            lineages={frozenset(t): Lineage.from_json(r) for t, r in content.get("lineages", [])},
            meanings=meanings,
            attrs=dict(content.get("attrs", {})),
            recipe=content.get("recipe"),
            sources={name: SourceFile(*file) for name, file in content.get("sources", {}).items()},
        ).derived(keys)


def _tags(listed: object) -> Key:
    if not isinstance(listed, list):
        raise TypeError(f"{listed!r:.60} is no list of tags")
    return frozenset(listed)


def unit_in(attrs: Mapping[str, Value]) -> str:
    """Return the unit that the attributes of a set, a file or an array state, if any."""
    unit = next((attrs[name] for name in ("unit", "units", "Unit", "Units") if name in attrs), "")
    return unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)


def with_sources(
    known: Mapping[str, SourceFile], added: Iterable[tuple[str, SourceFile]]
) -> dict[str, SourceFile]:
    files = dict(known)
    for name, file in added:
        earlier = files.get(name, file)
        digests = {earlier.digest, file.digest} - {None}
        is_alike = (
            earlier._replace(group=file.group, digest=file.digest) == file and len(digests) < 2
        )
        files[name] = earlier if is_alike else file._replace(rows=None)
    return files


def is_json(value: object) -> bool:
    try:
        return _has_text_keys(value) and bool(json.dumps(value))
    except (TypeError, ValueError, RecursionError):
        return False


def _refuse_other_than_json(attrs: Mapping[str, object]) -> None:
    for name, value in attrs.items():
        if not is_json({name: value}):
            raise TypeError(
                f"attrs[{name!r}] holds {value!r:.60}, which JSON would not give back. Use text, "
                "numbers, booleans, None, lists, and dicts with text keys."
            )


def _has_text_keys(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(name, str) and _has_text_keys(item) for name, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


def _has_same_values(old: Value, new: Value) -> bool:
    """Compare two entries as far as that reads no file and computes nothing."""
    return old is new or (type(old) is type(new) is np.ndarray and same_value(old, new))


def _count(value: Value) -> object:
    shape = getattr(value, "shape", None)
    return tuple(shape)[:1] if shape else (len(value),) if isinstance(value, list) else None


class SchemaDict(SKDict):
    """An `SKDict` with a schema."""

    # Tags that were given a dict wait here, since a new schema for each would slow down building.
    __slots__ = ("_nested",)
    _nested: set[Hashable]
    _schema: Schema | None = None  # a batch has none until it is asked for one
    _numbering: Numbering | None = None  # as above

    @property
    def attrs(self) -> dict[str, Value]:
        """A dict of JSON values that follows the set through its methods and every format.

        Examples
        --------
        >>> data = DSS(x=[1, 2])
        >>> data.attrs["unit"] = "GeV"
        >>> data.shuffle().attrs
        {'unit': 'GeV'}
        """
        schema = schema_of(self)
        self._schema = replace(schema, attrs={}) if schema.attrs is SHARED_ATTRS else schema
        return self._schema.attrs

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Value]) -> None:
        self._schema = replace(schema_of(self), attrs=dict(attrs))

    def _known(self) -> Schema | None:
        """Return the schema, if the set knows anything."""
        if nested := getattr(self, "_nested", None):
            schema = self._schema or Schema()
            self._schema, self._nested = replace(schema, outer=schema.outer | nested), set()
        return self._schema

    def _recast(self, kind: type[_Kind], entries: Entries, selected: Key = EVERYTHING) -> _Kind:
        if not issubclass(kind, SchemaDict):
            return super()._recast(kind, entries, selected)
        schema, numbering = self._known(), self._numbering or numbering_of(self)
        new = super()._recast(kind, entries if selected else (), selected)
        new._numbering = numbering.within(new, selected)
        if not selected:  # Only now, since sets among the entries add to the numbering.
            SKDict.update(new, entries)
        if (known := new._known()) is not None:
            # Sets among the entries have added what they know under their new keys.
            new._schema = known.derived(new, selected if known is schema else EVERYTHING)
        return new

    def _merge(self, source: ByKey[Value], under: Key) -> None:
        known = None
        if isinstance(source, SchemaDict):
            known, theirs, shift = source._known(), numbering_of(source), shift_of(under)
            added = [key for key in source if not dict.__contains__(self, key | under)]
            numbering_of(self).others.update((k | under, theirs.start_of(k) - shift) for k in added)
        if known and unit_in((mine := schema_of(self)).attrs) != unit_in(known.attrs):
            self._schema, known = (
                mine.with_units_in_entries(self),
                known.with_units_in_entries(source),
            )
        super()._merge(source, under)
        if known is not None:
            self._schema = schema_of(self).merged(known, under)
        if under and source:
            if not hasattr(self, "_nested"):
                self._nested = set()
            self._nested.update(under)

    def _overwriting(self, key: Key, value: Value) -> None:
        if self._numbering:
            self._numbering.assigned.add(key)
            if len(self._numbering.assigned) >= len(self):  # Nothing is left of its source.
                self._numbering = None
        if self._schema is not None:
            self._schema = self._schema.changing([key])
            if key in self._schema.meanings and not _has_same_values(self[key], value):
                self._schema = self._schema.noting({key: NO_MEANING})

    def _removed(self, keys: Collection[Key]) -> None:
        schema = self._known()
        if self._numbering:  # What takes their place need not come from their source.
            self._numbering.others.update(dict.fromkeys(keys, new_start()))
        if schema and any(key in schema.meanings or key & schema.tables for key in keys):
            self._schema = replace(schema.derived(self), attrs=schema.attrs)

    def _with(self, schema: Schema, entries: Entries) -> Self:
        """Return a set like this one, with other entries and another schema."""
        new = type(self)()
        vars(new).update(vars(self), _schema=schema, _numbering=numbering_of(self))
        return new._like(entries)

    def _changed(self, entries: Entries, keys: Iterable[Key] | None = None) -> Self:
        """Return a set like this one, in which these entries, or any, may have other values."""
        schema = schema_of(self)
        new = self._with(replace(schema.changing(keys), meanings={}), entries)
        kept = {
            key: meaning
            for key, meaning in schema.meanings.items()
            if key in new.keys()  # noqa: SIM118  (an SKDict would also match groups)
            and key not in schema_of(new).meanings
            and (_has_same_values(self[key], new[key]) if keys is None else key not in keys)
        }
        new._schema = schema_of(new).noting(kept)
        if keys is None and any(_count(new[k]) != _count(dict.get(self, k)) for k in new):
            new._numbering = None  # It is not known which rows those are.
        return new

    # The copy module would restore the schema before the entries that it describes.
    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Value]) -> Self:
        new = self._like((key, copy.deepcopy(value, memo)) for key, value in self.items())
        others = {name: value for name, value in vars(self).items() if name != "_schema"}
        vars(new).update(copy.deepcopy(others, memo))
        return new

    def _pickled_schema(self) -> Schema | None:
        return self._known()

    def __getstate__(self) -> dict[str, Value]:
        schema = self._pickled_schema()
        state = {name: value for name, value in vars(self).items() if name != "_numbering"}
        if schema is None:
            return state
        files = {"format": FORMAT, "read_from": schema.read_from} if schema.read_from else {}
        return state | {"_schema": schema.to_plain() | files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (plain := state.get("_schema")) is not None:
            schema = Schema.from_json(plain, self)
            self._schema = replace(schema, read_from=plain.get("read_from", {}))


def schema_of(data: object) -> Schema:
    return (data._known() if isinstance(data, SchemaDict) else None) or Schema()


def numbering_of(data: object) -> Numbering:
    """Return a set's numbering. Any other mapping is a new source each time."""
    if not isinstance(data, SchemaDict):
        return Numbering.new()
    if data._numbering is None:
        data._numbering = Numbering.new()
    return data._numbering


def with_schema(data: _WithSchema, schema: Schema, entries: Entries) -> _WithSchema:
    """Return a set of the same kind as `data`, with other entries and another schema."""
    return data._with(schema, entries)
