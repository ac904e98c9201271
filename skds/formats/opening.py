"""`DSS.open`: files, lists of them and groups as one lazy set."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from skds.arguments import PathLike, whole_number
from skds.columns.base import Column
from skds.columns.lazy import Progression
from skds.errors import warn
from skds.formats.base import ColumnFilter, Contents
from skds.formats.finding import FORMATS, Found, find, split_inner
from skds.formats.joining import across_files
from skds.io.paths import as_path
from skds.io.range_cache import DEFAULT_BYTES, RangeCache
from skds.io.stores import Store
from skds.keys import EVERYTHING, ByKey, Key, keyify, listing, show, suggestion
from skds.ops.tables import Parts, refuse_existing, row_count
from skds.progress import progress
from skds.schema import Schema, joined_schema
from skds.threads import on_threads

Locations: TypeAlias = "PathLike | Iterable[PathLike] | ByKey[Locations]"

_THREADS = 16


def cache_at(folder: PathLike | None, limit: int | None) -> RangeCache | None:
    if folder is None and limit is not None:
        raise ValueError("cache_bytes limits the folder that cache= names. Pass both.")
    size = DEFAULT_BYTES if limit is None else whole_number("cache_bytes", limit)
    return None if folder is None else RangeCache(as_path(folder), size)


@dataclass
class Opening:
    """One call of `DSS.open`."""

    choice: ColumnFilter
    format: str | None
    origin: bool
    cache: RangeCache | None
    options: Mapping[str, object] | None
    _files: list[str] = field(default_factory=list)

    def __call__(self, places: Locations) -> Contents:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {self.format!r}.")
        schema, entries = Schema(), dict[Key, Column]()
        for tags, own in _groups(places, EVERYTHING):
            group = self._group(tags, [found for place in own for found in self._found(place)])
            # Lone arrays side by side are one table, whose rows have the origin of the first.
            origins = ({"file"}, {"entry"}) if self.origin and tags in group.entries else ()
            added = {k: c for k, c in group.entries.items() if not (k in origins and k in entries)}
            refuse_existing(entries, added)
            earlier, later = _with_shared_attrs([schema, group.schema])
            schema, entries = earlier.merged(later), entries | added
        if unused := [p for p in self.choice.patterns or () if keyify(p) not in self.choice.used]:
            offered = sorted(self.choice.offered)
            hint = suggestion(map(str, unused), offered)
            raise KeyError(
                f"No column matches {listing(map(repr, unused))}.{hint} "
                f"The columns are {listing(offered)}."
            )
        files = {"files": self._files} if self.origin else {}
        return Contents(replace(schema, attrs=schema.attrs | files), entries)

    def _found(self, place: PathLike) -> list[Found]:
        outer, inner = split_inner(place, self.format)
        return find(Store(outer, self.options, self.cache), self.format, inner)

    def _opened(self, found: Found) -> Contents:
        file, format, inner = found
        if not (file.size or file.is_folder):
            return Contents(Schema(), {})
        try:
            with file.decoding():
                return FORMATS[format].open(file, inner, self.choice)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"Cannot open {file}. {error}") from error

    def _group(self, tags: Key, files: list[Found]) -> Contents:
        is_remote = len(files) > 1 and files[0].file.store.is_remote
        opened = (
            on_threads(self._opened, files, _THREADS, _THREADS)
            if is_remote
            else map(self._opened, files)
        )
        # A lone array has no name, so it takes that of its group, or else of its file.
        lone = tags or keyify(files[0].file.name.partition(".")[0])
        schemas, tables = [], []
        with progress("Opening", len(files), "files") as advance:
            for (file, _, _), (schema, own) in zip(files, opened, strict=True):
                if not (file.size or file.is_folder):
                    warn(f"{file} has no bytes at all, and is taken for a file with no rows.")
                entries = {key | tags if key else lone: column for key, column in own.items()}
                if self.origin:
                    entries |= self._origins(own, schema, EVERYTHING if EVERYTHING in own else tags)
                self._files.append(str(file))
                schemas.append(schema)
                tables.append((str(file), entries))
                advance(1)
        named = {
            name: own for (name, _), own in zip(tables, _with_shared_attrs(schemas), strict=True)
        }
        return Contents(joined_schema(named), _joined(tables))

    def _origins(self, own: Mapping[Key, Column], schema: Schema, tags: Key) -> dict[Key, Column]:
        sizes = {key: len(column) for key, column in own.items() if row_count(column) is not None}
        added: dict[Key, Column] = {}
        for part, count in Parts(sizes, schema).sizes(sizes).items():
            refuse_existing(own, [part | {"file"}, part | {"entry"}])
            added[tags | part | {"file"}] = Progression(count, len(self._files))
            added[tags | part | {"entry"}] = Progression(count, 0, step=1)
        return added


def _groups(places: Locations, tags: Key) -> Iterator[tuple[Key, list[PathLike]]]:
    if isinstance(places, Mapping) and places:
        for name, own in places.items():
            yield from _groups(own, tags | keyify(name))
        return
    listed = (
        list(places) if isinstance(places, Iterable) and not isinstance(places, str) else [places]
    )
    if not listed or not all(isinstance(place, str | os.PathLike) for place in listed):
        raise (TypeError if listed else ValueError)(
            "DSS.open takes a path, a URL or a glob, a list of at least one of those, or a mapping "
            f"from keys to them. It got {listing(type(p).__name__ for p in listed[:3]) or 'none'}."
        )
    yield tags, listed


def _with_shared_attrs(schemas: Sequence[Schema]) -> list[Schema]:
    """Attributes in which files differ, such as when each was written, belong to none."""
    attrs = {name: value for schema in schemas for name, value in schema.attrs.items()}
    shared = {n: v for n, v in attrs.items() if all(s.attrs.get(n, v) == v for s in schemas)}
    return [replace(schema, attrs=shared) for schema in schemas]


def _joined(tables: list[tuple[str, dict[Key, Column]]]) -> dict[Key, Column]:
    """A file with no rows has no say, as its writer may not have known the columns."""
    filled = [table for table in tables if any(map(row_count, table[1].values()))]
    filled = filled or [max(tables, key=lambda table: len(table[1]))]
    owners = {key: name for name, entries in reversed(filled) for key in entries}
    for name, entries in filled:
        if missing := [key for key in owners if key not in entries]:
            raise ValueError(
                f"{name} lacks {listing(map(show, missing), 5)}, which {owners[missing[0]]} has. "
                "List the shared columns in columns=, or open the files as groups of their own."
            )
    _refuse_misaligned(filled)
    return {key: across_files(key, [(n, own[key]) for n, own in filled]) for key in filled[0][1]}


def _refuse_misaligned(tables: list[tuple[str, dict[Key, Column]]]) -> None:
    """Columns whose rows add up to the same, though not in each file, would only seem aligned."""
    seen: dict[Hashable, tuple[Key, list[int]]] = {}
    first = {key: len(column) for key, column in tables[0][1].items() if column.ndim}
    parts = Parts(first, Schema())
    for key in first:
        counts = [len(entries[key]) for _, entries in tables]
        other, expected = seen.setdefault((parts.of(key), len(key), sum(counts)), (key, counts))
        for (name, _), count, wanted in zip(tables, counts, expected, strict=True):
            if count != wanted and len(key - other) == 1:
                raise ValueError(
                    f"{name} has {count} rows of {show(key)} but {wanted} of {show(other)}. Mend "
                    "that file, or leave one of them out with columns=."
                )
