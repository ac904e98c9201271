"""What a set knows beside its entries: the parts that were declared, and its attributes."""

import copy
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

from skds.arguments import Json
from skds.errors import warn
from skds.keys import (
    EVERYTHING,
    ByKey,
    Key,
    KeyLike,
    keyify,
    listing,
    name_of,
    renamed,
    show,
    sorted_tags,
)
from skds.skdict import Entries, SKDict, Value
from skds.values import same_value

USUAL_PARTS: Key = frozenset({"train", "valid", "validation", "val", "test"})

_Fact = TypeVar("_Fact")
_Kind = TypeVar("_Kind", bound=SKDict)
_WithSchema = TypeVar("_WithSchema", bound="SchemaDict")


class RowGaps(NamedTuple):
    """Where a split took rows out: the first few rows of a part that follow such a gap."""

    rows: int  # of the part, when it was made
    places: list[int]


class SourceFile(NamedTuple):
    """A file that was opened with ``origin=True``."""

    format: str
    inner: str | None
    rows: int | None  # None if several of its tables were opened


@dataclass(frozen=True)
class Schema:
    """It follows a set through every verb and format. `skds.ops.tables` applies it."""

    declared: Key = EVERYTHING
    # Declared parts whose tags were selected away. Like the usual names, they may come back.
    former: Key = EVERYTHING
    seams: Mapping[Key, RowGaps] = field(default_factory=dict)
    attrs: dict[str, Value] = field(default_factory=dict)
    # The names of the columns that were stacked into the entries with these tags.
    features: Mapping[Key, list[str]] = field(default_factory=dict)
    recipe: Mapping[str, Json] | None = None  # the one that made the set, in its stored form
    # Columns that folders gave. Programs from before they did may make their own of those names.
    from_folders: Key = EVERYTHING
    sources: Mapping[str, SourceFile] = field(default_factory=dict)

    def features_of(self, key: Key, shape: tuple[int | None, ...]) -> list[str]:
        """The names along the last axis of an entry, if they are known."""
        tags = max((tags for tags in self.features if tags <= key), key=len, default=None)
        names = [] if tags is None else self.features[tags]
        return names if shape[1:][-1:] == (len(names),) else []

    def class_names(self, name: Key) -> list[Value]:
        """The names that `fuse`, `from_folder` or a recipe gave the codes of a column, if any."""
        names = self.attrs.get(name_of(name), self.attrs.get("classes") if name == {"y"} else None)
        steps: Value = (self.recipe or {}).get("steps", [])
        for step in steps:
            if step["step"] == "encode" and frozenset(step["name"]["key"]) == name:
                is_text = step["classes"]["dtype"] == "object"  # Numbers would pass for codes.
                names = [*range(step.get("reserve", 0)), *step["classes"]["array"]] * is_text
        names = names if isinstance(names, list) else []
        return names if all(isinstance(own, str | int) for own in names) else []

    @property
    def part_names(self) -> Key:
        return USUAL_PARTS | self.former | self.declared

    def firm(self, entries: Mapping[Key, Value]) -> Mapping[Key, Value]:
        """The entries that a new column may not replace."""
        return {key: value for key, value in entries.items() if not key & self.from_folders}

    def changing(self, keys: Iterable[Key] | None = None) -> "Schema":
        """Without a recipe that would no longer give the set's values, once these entries change.

        A recipe has no say in columns that it does not name. With no `keys`, any may change.
        """
        steps: Value = (self.recipe or {}).get("steps", [])
        named = [frozenset(own["key"]) for s in steps for own in (s["name"], *s.get("names", ()))]
        for step in steps:
            stem, ends = name_of(frozenset(step["name"]["key"])), step.get("parts", ())
            named += [frozenset({f"{stem}_{end}"}) for end in ("mask", "missing", *ends)]
        is_stale = named and (keys is None or any(name <= key for key in keys for name in named))
        return replace(self, recipe={}) if is_stale else self

    def declaring(self, tags: Key, seams: Mapping[Key, RowGaps] | None = None) -> "Schema":
        return replace(self, declared=self.declared | tags, seams={**self.seams, **(seams or {})})

    def derived(self, keys: Iterable[Key], selected: Key = EVERYTHING) -> "Schema":
        """The schema of another set, with these `keys`, that comes from this one's."""
        used = (
            EVERYTHING.union(*keys) if self.declared or self.seams or self.features else EVERYTHING
        )
        seams = {part - selected: seams for part, seams in self.seams.items()}
        return replace(
            self,
            declared=self.declared & used,
            former=self.former | (self.declared - used),
            seams={part: found for part, found in seams.items() if part <= used},
            attrs=copy.deepcopy(self.attrs),
            features={
                tags - selected: names
                for tags, names in self.features.items()
                if EVERYTHING < tags - selected <= used
            },
        )

    def renaming(self, names: ByKey[KeyLike]) -> "Schema":
        seams = {renamed(part, names): seams for part, seams in self.seams.items()}
        single = {
            old: new for old, new in names.items() if len(renamed(frozenset({old}), names)) < 2
        }
        features = {renamed(tags, names): own for tags, own in self.features.items()}
        return replace(
            self.changing(keyify(name) for pair in names.items() for name in pair),
            declared=renamed(self.declared, single),
            seams=seams,
            features=features,
        )

    def merged(self, other: "Schema", under: Key = EVERYTHING) -> "Schema":
        clashes = [n for n, v in other.attrs.items() if not same_value(self.attrs.get(n, v), v)]
        if clashes:
            warn(
                f"The sets differ in the attrs {listing(map(repr, clashes))}; the first one's stay."
            )
        added = {name: value for name, value in other.attrs.items() if name not in self.attrs}
        # Gaps are kept by part, so those of an unsplit set need a part to come under.
        seams = {part or under & self.part_names: found for part, found in other.seams.items()}
        return replace(
            self,
            declared=self.declared | other.declared,
            former=self.former | other.former,
            sources=with_sources(self.sources, other.sources.items()),
            from_folders=self.from_folders | other.from_folders,
            seams={
                **self.seams,
                **{part: found for part, found in seams.items() if part or not under},
            },
            attrs=self.attrs | copy.deepcopy(added),
            features={
                tags: _agreed(self.features.get(tags), names, []) or []
                for tags, names in {**self.features, **other.features}.items()
            },
            recipe=_agreed(self.recipe, other.recipe, {}),
        )

    def to_json(self) -> dict[str, Json]:
        """Only the fields that are not empty."""
        _refuse_other_than_json(self.attrs)
        content: dict[str, Json] = {
            "parts": _plain(self.declared),
            "seams": [[_plain(part), *seams] for part, seams in self.seams.items()],
            "attrs": self.attrs,
            "features": [[_plain(tags), names] for tags, names in self.features.items()],
            "recipe": self.recipe,
            "sources": {name: list(file) for name, file in self.sources.items()},
        }
        return {name: value for name, value in content.items() if value}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Schema":
        seams = {
            frozenset(part): RowGaps(int(rows), list(map(int, places)))
            for part, rows, places in content.get("seams", [])
        }
        declared = frozenset(content.get("parts", []))
        features = {frozenset(tags): list(names) for tags, names in content.get("features", [])}
        attrs = dict(content.get("attrs", {}))
        sources = {name: SourceFile(*file) for name, file in content.get("sources", {}).items()}
        return cls(
            declared, EVERYTHING, seams, attrs, features, content.get("recipe"), sources=sources
        )


def with_sources(
    known: Mapping[str, SourceFile], added: Iterable[tuple[str, SourceFile]]
) -> dict[str, SourceFile]:
    found = dict(known)
    for name, file in added:
        found[name] = file if found.get(name, file) == file else file._replace(rows=None)
    return found


def joined_schema(schemas: Mapping[str, Schema]) -> Schema:
    """Of named sets that are joined end to end, and so must have stacked their features alike."""
    firsts: dict[Key, str] = {}
    for name, schema in schemas.items():
        for tags, names in schema.features.items():
            first = firsts.setdefault(tags, name) if names else name
            if names != (expected := schemas[first].features[tags]):
                warn(
                    f"{show(tags)} was stacked of {listing(expected)} in {first}, but of "
                    f"{listing(names)} in {name}. Its columns are joined by position."
                )
    return reduce(Schema.merged, schemas.values(), Schema())


def _agreed(first: _Fact | None, second: _Fact | None, mixed: _Fact) -> _Fact | None:
    """What two sets know, unless they differ in it, as the folds of one split do."""
    if first is None or second is None:
        return second if first is None else first
    return first if first == second else mixed


def _plain(tags: Key) -> list[Any]:
    return [tag.item() if hasattr(tag, "item") else tag for tag in sorted_tags(tags)]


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


class SchemaDict(SKDict):
    """An `SKDict` with a schema."""

    _schema: Schema | None = None  # a batch has none until it is asked for one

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
        self._schema = schema_of(self)
        return self._schema.attrs

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Value]) -> None:
        self._schema = replace(schema_of(self), attrs=dict(attrs))

    def _recast(self, kind: type[_Kind], entries: Entries, selected: Key = EVERYTHING) -> _Kind:
        new = super()._recast(kind, entries, selected)
        if isinstance(new, SchemaDict) and new._schema is not None:
            new._schema = new._schema.derived(new, selected)
        return new

    def _inherit(self, source: SKDict, under: Key) -> SKDict:
        if isinstance(source, SchemaDict) and source._schema is not None:
            self._schema = schema_of(self).merged(schema_of(source), under)
        return source

    def _overwriting(self, key: Key) -> None:
        """A new value may hold other features in the same places."""
        if self._schema is not None and self._schema.recipe:
            self._schema = self._schema.changing([key])
        if self._schema is not None and self._schema.features:
            kept = {tags: own for tags, own in self._schema.features.items() if not tags <= key}
            self._schema = replace(self._schema, features=kept)

    def _with(self, schema: Schema, entries: Entries) -> Self:
        """A set like this one, with other entries and another schema."""
        new = self._like()
        new._schema = schema
        return new._like(entries)

    def _changed(self, entries: Entries, keys: Iterable[Key] | None = None) -> Self:
        """A set like this one, in which these entries, or any, have other values."""
        return self._with(schema_of(self).changing(keys), entries)

    def __getstate__(self) -> dict[str, Value]:
        """The schema is pickled as plain values, so that no private class is named."""
        if self._schema is None:
            return vars(self)
        gaps = {part: tuple(found) for part, found in self._schema.seams.items()}
        sources = {name: tuple(file) for name, file in self._schema.sources.items()}
        return vars(self) | {"_schema": vars(self._schema) | {"seams": gaps, "sources": sources}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (plain := state.get("_schema")) is not None:
            gaps = {part: RowGaps(*found) for part, found in plain["seams"].items()}
            sources = {name: SourceFile(*file) for name, file in plain["sources"].items()}
            self._schema = replace(Schema(**plain), seams=gaps, sources=sources).derived(self)


def schema_of(data: object) -> Schema:
    return (data._schema if isinstance(data, SchemaDict) else None) or Schema()


def with_schema(data: _WithSchema, schema: Schema, entries: Entries) -> _WithSchema:
    """A set of the same kind as `data`, with other entries and another schema."""
    return data._with(schema, entries)
