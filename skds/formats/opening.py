"""`DSS.open`: files, lists of them and groups as one lazy set."""

import math
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeAlias, get_args

from numpy.typing import DTypeLike

from skds.arguments import PathLike, whole_number
from skds.columns.base import Column
from skds.columns.lazy import Progression, Runs
from skds.columns.stored import Refused
from skds.formats.absence import find_all
from skds.formats.base import ColumnFilter, Contents, Missing
from skds.formats.finding import FORMATS, Found, each_once, real_names, split_inner
from skds.formats.friends.files import digest_of
from skds.formats.joining import across_files, has_no_type, refuse_bare_times
from skds.formats.part_names import without_part
from skds.formats.partitions import default_row, partition_values
from skds.io.paths import as_path
from skds.io.range_cache import DEFAULT_BYTES, RangeCache
from skds.io.stores import Store
from skds.keys import (
    EVERYTHING,
    ByKey,
    Key,
    keyify,
    listing,
    name_of,
    show,
    sorted_tags,
    suggestion,
    tags_in,
)
from skds.migrations.file_order import mark_as_moved
from skds.ops.conforming import conformed
from skds.ops.drafts import Result
from skds.ops.joins import refuse_misaligned
from skds.ops.origins import ENTRY, FILE, FILES, collections_of
from skds.ops.tables import Tables, refuse_existing, row_count
from skds.progress import progress
from skds.schema import USUAL_PARTS, Schema, SourceFile, with_sources
from skds.threads import on_threads
from skds.values import Array

Locations: TypeAlias = "PathLike | Iterable[PathLike] | ByKey[Locations]"

_THREADS = 16
_MISSPELT = 0.75  # the likeness of two names from which one counts as a slip for the other


def cache_at(folder: PathLike | None, limit: int | None) -> RangeCache | None:
    if folder is None and limit is not None:
        raise ValueError("cache_bytes limits the folder that cache= names. Pass both.")
    size = DEFAULT_BYTES if limit is None else whole_number("cache_bytes", limit)
    return None if folder is None else RangeCache(as_path(folder), size)


class _OpenedFile(NamedTuple):
    name: str
    schema: Schema
    entries: dict[Key, Column]
    rows: Mapping[Key, int]  # of each of its tables, if columns are to be added to them

    @property
    def has_rows(self) -> bool:
        return any(self.rows.values()) or any(map(row_count, self.entries.values()))


@dataclass
class Opening:
    """One call of `DSS.open`."""

    choice: ColumnFilter
    format: str | None
    origin: bool
    cache: RangeCache | None
    options: Mapping[str, object] | None
    defaults: ByKey[object]
    partitions: Mapping[str, DTypeLike]
    # Which files were opened, in which version. Calls that agree in it give one source's rows.
    versions: list[object] = field(default_factory=list)
    _folder_names: set[str] = field(default_factory=set)
    _files: list[tuple[str, SourceFile]] = field(default_factory=list)
    _read_from: dict[str, float] = field(default_factory=dict)
    _origins: dict[Key, set[Key]] = field(default_factory=lambda: {FILE: set(), ENTRY: set()})

    def __call__(self, places: Locations) -> Contents:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {self.format!r}.")
        if self.choice.missing not in get_args(Missing):
            raise ValueError(
                f"missing must be one of {get_args(Missing)}, got {self.choice.missing!r}."
            )
        if not isinstance(self.defaults, Mapping):
            raise TypeError(f"defaults must map columns to values, got {self.defaults!r:.60}.")
        if not isinstance(self.partitions, Mapping):
            raise TypeError(f"partitions must map names to types, got {self.partitions!r:.60}.")
        wanted = list(self._find_groups(places))
        _refuse_shared_files([(tags, found) for tags, files, _ in wanted for found in files])
        groups = [(group[0], *self._open_group(*group)) for group in wanted]
        if not groups:
            raise FileNotFoundError("All of the files are missing. Check their names.")
        if unknown := [name for name in self.partitions if name not in self._folder_names]:
            raise KeyError(
                f"No folder is named {unknown[0]}=..., which partitions= declares."
                f"{suggestion(unknown, self._folder_names)} Correct it, or leave it out."
            )
        self._fill_defaults([file for _, files, _ in groups for file in files])
        schema, entries = Schema(), dict[Key, Column]()
        for tags, files, partitions in groups:
            group = _joined(files, tags, partitions)
            own = group.entries
            # Lone arrays side by side are one table, whose added columns are those of the first.
            added = {
                k: c for k, c in own.items() if tags not in own or tags <= k or k not in entries
            }
            refuse_existing(entries, added)
            schema = schema.merged(
                group.schema.with_units_in_entries(own) if tags else group.schema
            )
            entries |= added
        if unused := [p for p in self.choice.patterns or () if keyify(p) not in self.choice.used]:
            offered = sorted(self.choice.offered)
            hint = suggestion(map(str, unused), offered)
            raise KeyError(
                f"No column matches {listing(map(repr, unused))}.{hint} "
                f"The columns are {listing(offered)}."
            )
        if self.origin:
            schema = replace(schema, sources=with_sources({}, self._files))
            schema = schema.listing_classes(self._origins[FILE], FILES, (n for n, _ in self._files))
            schema = schema.adding(chain(*self._origins.values()), added_from="position")
            schema = self._noting_lists(schema, entries)
        return Contents(replace(schema, read_from=self._read_from), entries)

    def _noting_lists(self, schema: Schema, entries: Mapping[Key, Column]) -> Schema:
        """Note which lists the files hold, since the friends of their items must line up."""
        lists = [key for key, column in entries.items() if column.ndim > 1]
        tables = EVERYTHING.union(*self._origins[ENTRY])
        names = sorted({name for key in lists for name in collections_of(schema, key - tables)})
        return schema.adding(lists, is_stored=True).adding(
            self._origins[ENTRY], collections=tuple(names)
        )

    def _find_groups(
        self, places: Locations
    ) -> Iterator[tuple[Key, list[Found], dict[str, Array]]]:
        """Yield the files of each part of each group, and the values that their folders give."""
        for tags, listed in _groups(places, EVERYTHING):
            files: list[Found] = []
            for outer, inner in (split_inner(place, self.format) for place in listed):
                store = Store(outer, self.options, self.cache)
                files += find_all(store, self.format, inner, self.choice.missing == "skip")
            files = each_once(files)
            _refuse_mixed_parts(tags, files)
            values = partition_values(files, self.partitions)
            self._folder_names.update(values)
            values = {n: v for n, v in values.items() if self.choice.admits([n])}
            for split in dict.fromkeys(found.split for found in files):
                chosen = [place for place, found in enumerate(files) if found.split == split]
                partitions = {name: column[chosen] for name, column in values.items()}
                yield tags | split, [files[place] for place in chosen], partitions

    def _open_file(self, found: Found, choice: ColumnFilter) -> Contents:
        file = found.file
        if not (file.size or file.is_folder):
            return Contents(Schema(), {})
        try:
            with file.decoding():
                return FORMATS[found.format].open(file, found.inner, choice)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"Cannot open {file}. {error}") from error

    def _open_group(
        self, tags: Key, files: list[Found], partitions: Mapping[str, Array]
    ) -> tuple[list[_OpenedFile], dict[Key, Column]]:
        """Open the files of a group, and make the columns that their folders give."""
        open_one = partial(self._open_file, choice=self.choice)
        is_remote = len(files) > 1 and files[0].file.store.is_remote
        each = (
            on_threads(open_one, files, _THREADS, _THREADS) if is_remote else map(open_one, files)
        )
        # A lone array has no name, so it takes that of its group, or else of its file.
        split = files[0].split
        lone = tags if tags - split else split | {_lone_name(files[0])}
        opened: list[_OpenedFile] = []
        is_counted = partitions or self._adds or all(found.friend_of for found in files)
        last = Contents(Schema(), {})
        with progress("Opening", len(files), "files") as advance:
            for found, contents in zip(files, each, strict=True):
                stored, place = contents.entries, split if EVERYTHING in contents.entries else tags
                entries = {key | tags if key else lone: column for key, column in stored.items()}
                # Arrow's files of one layout share their schema, and all their columns their rows.
                if (
                    contents.schema is last.schema
                    and stored
                    and stored.keys() == last.entries.keys()
                ):
                    count = len(next(iter(stored.values())))
                    schema, rows = opened[-1].schema, dict.fromkeys(opened[-1].rows, count)
                else:
                    schema = Schema(split, split, outer=place).merged(contents.schema, place)
                    counts = self._row_counts(found, *contents) if is_counted else {}
                    rows = {place | table: count for table, count in counts.items()}
                opened.append(_OpenedFile(str(found.file), schema, entries, rows))
                last = contents
                if self.origin:
                    self._add_origins(opened[-1], found, tags)
                if found.is_moved:
                    mark_as_moved(stored.values())
                advance(1)
        self._note_files(files, opened)
        # Two choices of arrays may be two tables, but all columns of a table have its rows.
        arrays = [] if FORMATS[files[0].format].is_table else sorted(map(show, opened[0].entries))
        self.versions += [(tags, str(f.file), f.inner, f.file.stamp) for f in files] + arrays
        if all(found.friend_of for found in files):
            _add_gaps(opened)
        return opened, _partition_columns(partitions, opened)

    def _note_files(self, files: list[Found], opened: list[_OpenedFile]) -> None:
        """Note what may replace each file: all rows of a list, and nothing in a folder."""
        counts = (max((row_count(c) or 0 for c in f.entries.values()), default=0) for f in opened)
        total = sum(counts) if any(found.is_named for found in files) else 0
        for found, file in zip(files, opened, strict=True):
            needed = total if found.is_named else math.inf
            self._read_from[file.name] = needed if len(files) > 1 else 0

    @property
    def _adds(self) -> bool:
        return self.origin or bool(self.defaults)

    def _row_counts(
        self, found: Found, schema: Schema, entries: Mapping[Key, Column]
    ) -> dict[Key, int]:
        """Count the rows of each table of a file, even if none of its own columns was chosen."""
        entries = (
            entries or self._open_file(found, ColumnFilter(missing=self.choice.missing)).entries
        )
        try:
            return Tables(entries, schema).row_counts()
        except ValueError as error:
            if self._adds:
                raise
            raise ValueError(
                f"{found.file} is no single table, so the columns that its folders name have no "
                f"place in it. List the entries that you want in columns=. {error}"
            ) from error

    def _add_origins(self, file: _OpenedFile, found: Found, tags: Key) -> None:
        for table, count in file.rows.items():
            refuse_existing(file.entries, [table | FILE, table | ENTRY])
            for name, keys in self._origins.items():
                keys.add(table | name)
            file.entries[table | FILE] = Progression(count, len(self._files))
            file.entries[table | ENTRY] = Progression(count, 0, step=1)
        rows = sum(file.rows.values()) if len(file.rows) < 2 else None
        record = SourceFile(found.format, found.inner, rows, name_of(tags), digest_of(found.file))
        self._files.append((file.name, record))

    def _fill_defaults(self, files: list[_OpenedFile]) -> None:
        """Add the defaults, each in the type that its column has in any file of any group."""
        known = {*self.choice.offered, *tags_in({key for file in files for key in file.entries})}
        for name, value in self.defaults.items():
            self._refuse_misspelt(tags := keyify(name), known)
            if not self.choice.admits(sorted_tags(tags)):
                continue
            places = [(file, table | tags, n) for file in files for table, n in file.rows.items()]
            held = (file.entries[key] for file, key, _ in places if key in file.entries)
            like = next((c for c in held if not (has_no_type(c) or isinstance(c, Refused))), None)
            try:
                row = default_row(value, like)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{value!r} is no default for {show(tags)}: {error}.") from error
            for file, key, count in places:
                if key not in file.entries:
                    file.entries[key] = Runs(row, [count])

    def _refuse_misspelt(self, default: Key, known: set[Hashable]) -> None:
        """Refuse a default that no file has but one nearly has, unless `columns=` names it."""
        is_listed = default in map(keyify, self.choice.patterns or ())
        if not is_listed and (hint := suggestion(default - known, known, _MISSPELT)):
            raise KeyError(
                f"No file has {show(default)}, which defaults= names.{hint} To give it to all "
                f"rows, list it too, as in columns=['*', {name_of(default)!r}]."
            )


def _lone_name(found: Found) -> str:
    """Name an array for its file, and alike in all parts: ``pt_train_0.npy`` holds ``pt``."""
    stem = found.file.name.partition(".")[0]
    if not found.split:
        return stem
    return without_part(stem, name_of(found.split)).rstrip("-_0123456789") or "x"


def _refuse_mixed_parts(tags: Key, files: list[Found]) -> None:
    """Refuse files of no part beside those of parts, and parts within a part."""
    named = next((found for found in files if found.split - tags), None)
    if named is None:
        return
    start = f"{named.file} is named for the part {name_of(named.split)}"
    remedy = "Pass a mapping from each part to its own files."
    if tags & USUAL_PARTS:
        raise ValueError(f"{start}, but is among the files of {show(tags)}. {remedy}")
    if other := next((found for found in files if not found.split), None):
        raise ValueError(f"{start}, but {other.file} is in no part. {remedy}")


def _refuse_shared_files(files: list[tuple[Key, Found]]) -> None:
    """Refuse a file that a pattern or a folder puts in one part, if it is in another too."""
    in_parts = [(tags & USUAL_PARTS, found) for tags, found in files if tags & USUAL_PARTS]
    firsts: dict[object, tuple[Key, Found]] = {}
    for real, (part, found) in zip(real_names(f for _, f in in_parts), in_parts, strict=True):
        other, first = firsts.setdefault(real, (part, found))
        if other != part and not (found.is_named and first.is_named):
            raise ValueError(
                f"{found.file} is among the files of both {show(other)} and {show(part)}. Narrow "
                "the pattern, or list the files of each part."
            )


def _add_gaps(friends: list[_OpenedFile]) -> None:
    """Give each friend the columns of the others, as a column may be written to some alone."""
    columns = {key: column for file in friends for key, column in file.entries.items()}
    for file in friends:
        for key, like in columns.items():
            if key not in file.entries:
                file.entries[key] = Runs(default_row(None, like), [sum(file.rows.values())])


def _partition_columns(values: Mapping[str, Array], files: list[_OpenedFile]) -> dict[Key, Column]:
    """Make the columns that folders give. One that some files hold is added to the others."""
    columns: dict[Key, Column] = {}
    for table in dict.fromkeys(table for file in files for table in file.rows):
        counts = [file.rows.get(table, 0) for file in files]
        for name, each in values.items():
            key = table | {name}
            if not any(key in file.entries for file in files):
                columns[key] = Runs(each, counts)
                continue
            for i, file in enumerate(files):
                if key not in file.entries and table in file.rows:
                    file.entries[key] = Runs(each[i : i + 1], counts[i : i + 1])
    return columns


def _groups(places: Locations, tags: Key) -> Iterator[tuple[Key, list[PathLike]]]:
    if isinstance(places, Mapping) and places:
        for name, inner in places.items():
            yield from _groups(inner, tags | keyify(name))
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


def _joined(files: list[_OpenedFile], tags: Key, partitions: dict[Key, Column]) -> Contents:
    """Join files end to end. An empty one has no say, as its writer may not know the columns."""
    chosen = [file for file in files if file.has_rows] or [max(files, key=lambda f: len(f.entries))]
    filled = [(file.name, file.entries) for file in chosen]
    owners = {key: name for name, entries in reversed(filled) for key in entries}
    for name, entries in filled:
        if missing := [key for key in owners if key not in entries]:
            names = [key - tags or key for key in missing]
            raise ValueError(
                f"{name} lacks {listing(map(show, names), 5)}, which {owners[missing[0]]} has. "
                f"Give it a value there with defaults={{{name_of(names[0])!r}: ...}}, list the "
                "shared columns in columns=, or open the files as groups of their own."
            )
    pieces: dict[str, Result] = {}
    for place, file in enumerate(chosen):  # A list may name a file more than once.
        name = f"{file.name} (file {place})" if file.name in pieces else file.name
        pieces[name] = Result(file.schema, file.entries)
    refuse_bare_times(pieces)
    schema, sets = conformed(pieces)
    entries = {k: across_files(k, [(n, e[k]) for n, e in sets.items()]) for k in chosen[0].entries}
    refuse_misaligned(Tables(entries, schema), sets, "leave one of them out with columns=")
    return Contents(schema.adding(partitions, added_from="folders"), entries | partitions)
