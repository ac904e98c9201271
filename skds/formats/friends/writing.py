"""`to_friends`: every new friend is written aside, and only then takes its place."""

import os
import shutil
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from filelock import FileLock

from skds.columns.base import Block, Column, no_rows, offsets_of
from skds.columns.chunking import thinness
from skds.columns.convert import in_memory
from skds.columns.joining import joined
from skds.columns.kinds import kind_of
from skds.columns.lazy import select
from skds.columns.reading import chunk_slices, read_runs
from skds.errors import StorageError
from skds.formats.friends.files import (
    Friend,
    Origin,
    as_stored,
    read_friend,
    sampled_digest,
    write_friend,
)
from skds.formats.friends.index import Index
from skds.formats.friends.items import ItemPlaces, with_items
from skds.formats.friends.merging import Merging, Others
from skds.io.paths import naming_full_disk, refuse_in_use, replacing, workspace
from skds.keys import Key, KeyLike, keyify, shared_keys, show, tags_in
from skds.ops.labels import rows_by_code
from skds.ops.origins import ENTRY, FILE, ITEM, collections_of, counts_by_file, file_names
from skds.ops.records import lone_group
from skds.ops.tables import Tables
from skds.progress import progress
from skds.schema import SourceFile
from skds.system import retry_if_locked, sync
from skds.values import Array

FriendFormat: TypeAlias = Literal["root", "parquet"]
_LOCK = ".skds-lock"


class _Rows(NamedTuple):
    """The rows that a set has from one source, in the order of the source."""

    in_set: Array
    entries: Array
    items: ItemPlaces | None = None  # if the rows are items of those entries

    def is_cut(self, entries: int) -> bool:
        return len(self.entries) != (entries if self.items is None else self.items.counts.sum())

    def merged(
        self, merging: Merging, friend: Friend, path: Path, blocks: Mapping[Key, Block]
    ) -> Friend:
        blocks = as_stored(blocks, path)
        if self.items is None:
            return merging.updated(friend, path, blocks, self.entries)
        return with_items(merging, friend, path, blocks, self.entries, self.items)


def write_friends(
    source: Tables,
    folder: Path,
    names: Sequence[KeyLike],
    format: FriendFormat | None,
    fill: object,
    tree: str,
    others: Others | None,
) -> dict[str, str]:
    if format not in (None, "root", "parquet"):
        raise ValueError(f'format must be "root" or "parquet", got {format!r}.')
    if others not in (None, "keep", "fill"):
        raise ValueError(f'others must be "keep" or "fill", got {others!r}.')
    if not names:
        raise ValueError("Name at least one entry to write.")
    records, (place, notes) = _records(source), _item_column(source, names)
    columns = _all_rows(source, [*names, *([place] if notes else [])])
    counts = counts_by_file(notes, {n: r.rows or 0 for n, r in records.items()}) if notes else {}
    rows = _rows_by_source(columns, file_names(source.schema), records, place, counts)
    lone = lone_group(source, source.data)
    columns = {key: c for key, c in columns.items() if any(keyify(n) - lone <= key for n in names)}
    # A file that was cut whole gets a friend if its group is in the set, by name or by its rows.
    tags = {"", *map(str, tags_in(source.data))}
    groups = {records[name].group for name, r in rows.items() if len(r.entries)}
    groups |= {r.group for r in records.values() if tags.issuperset(r.group.split("/"))}
    rows = {name: r for name, r in rows.items() if records[name].group in groups}
    usual = {name: "root" if r.format == "root" else "parquet" for name, r in records.items()}
    origins = {n: Origin(n, r.inner, r.rows or 0, r.digest) for n, r in records.items()}

    def plan() -> tuple[Index, dict[str, str], dict[str, _Rows], Merging]:
        index = Index.read(folder)
        places = index.places(usual, format)
        due = {n: r for n, r in rows.items() if len(r.entries) or not (folder / places[n]).exists()}
        is_cut = any(r.is_cut(origins[name].rows) for name, r in due.items())
        return index, places, due, Merging(others, fill, is_cut)

    # What can be refused with no reading is, before even the folder and its lock are made.
    _, places, _, merging = plan()
    _refuse_sources(folder, places)
    _refuse_types(columns, places.values(), merging, bool(notes))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK), workspace(folder) as aside:
        index, places, due, merging = plan()  # Another process may have written meanwhile.
        moves = {}
        with (
            progress("Writing friends", len(due), "files") as advance,
            closing(_blocks_by_source(columns, [r.in_set for r in due.values()])) as each,
        ):
            for number, (name, blocks) in enumerate(zip(due, each, strict=True)):
                path = folder / places[name]
                friend = _friend_at(path, tree, origins[name])
                friend = due[name].merged(merging, friend, path, blocks)
                moves[path] = aside / f"{number}{path.suffix}"
                with naming_full_disk(path):
                    write_friend(friend, tree, moves[path])
                    sync(moves[path])
                index.add(places[name], name)
                advance(1)
        refuse_in_use(list(moves))
        index.write()
        _move(moves)
    return {name: str(folder / place) for name, place in places.items() if name in rows}


def _item_column(source: Tables, names: Sequence[KeyLike]) -> tuple[Key, set[str]]:
    """Find the name of the column that `explode` added, and its notes of the items' counts."""
    name: Key = ITEM
    notes = set[str]()
    for key, meaning in source.schema.meanings.items():
        if meaning.item_counts:
            table = source.group_of(key)
            own = key - table - lone_group(source, source.groups[table])
            if notes and name != own:
                raise ValueError(
                    "The set was exploded twice, and a friend holds no lists of lists. Write it "
                    "after the first explode()."
                )
            if not meaning.is_stored:
                _refuse_stored_names(source, key, names)
            name = own
            notes.update(meaning.item_counts)
    return name, notes


def _refuse_stored_names(source: Tables, place: Key, names: Sequence[KeyLike]) -> None:
    """Refuse items that are not the files' own, if they or their columns are named as those are."""
    schema, table = source.schema, source.group_of(place)
    used = set(schema.meaning(place).collections)
    used.update(*(collections_of(schema, keyify(name) - table) for name in names))
    stored = (n for key, m in schema.meanings.items() if key >= ENTRY for n in m.collections)
    if shared := sorted(used.intersection(stored)):
        raise ValueError(
            f"The friend may not line up with the files' own {shared[0]!r}: the items were "
            "selected or sorted, or no field shows that they were not. Select items with filter() "
            "after explode(), and keep one field unchanged. For lists of another length or order, "
            'give the collection and the written columns a new name, such as "GoodJet".'
        )


def _all_rows(source: Tables, names: Sequence[KeyLike]) -> dict[Key, Column]:
    """Return the origins and the named entries of all parts and groups, end to end."""
    pieces: dict[str, dict[Key, Column]] = {}
    for table in source.having([FILE, ENTRY], None)[0]:
        own = pieces[table.title] = {name: table.column(name)[1] for name in (FILE, ENTRY)}
        home = table.tags | lone_group(source, table.columns)
        for name in map(keyify, names):
            keys = [key for key in table.columns if name <= key] or [table.key(name)]
            own |= {key - home: table.columns[key] for key in keys}
    return {
        key: joined(key, {t: own[key] for t, own in pieces.items()}) for key in shared_keys(pieces)
    }


def _records(source: Tables) -> dict[str, SourceFile]:
    found = {name: source.schema.sources.get(name) for name in file_names(source.schema)}
    if not found or FILE not in source.data or ENTRY not in source.data:
        raise ValueError(
            "to_friends needs the columns file and entry. Open the set with origin=True, and keep "
            "both."
        )
    for name, record in found.items():
        if record is None or record.rows is None:
            raise ValueError(
                f"The rows of {name} are not known as one table: it has several, it changed "
                "between two openings, or an earlier skds opened it. Open one tree or group of it, "
                "with origin=True."
            )
    return {name: record for name, record in found.items() if record is not None}


def _rows_by_source(
    columns: Mapping[Key, Column],
    names: list[str],
    records: Mapping[str, SourceFile],
    place: Key,
    counts: Mapping[str, Array],
) -> dict[str, _Rows]:
    """With `counts`, each row is the item of its entry that the column `place` names."""
    if any(columns[key].ndim > 1 for key in (FILE, ENTRY, place if counts else FILE)):
        raise ValueError(
            "Each row of the set comes from several rows of a file, as a window does, and a friend "
            'needs one. Pass horizon={"file": 0, "entry": 0} to windows() for its last row, or a '
            "target's steps in place of 0."
        )
    numbers = {name: number for number, name in enumerate(records)}  # A file may be listed twice.
    files = np.array([numbers[name] for name in names])[in_memory(columns[FILE])]
    entries, rows = in_memory(columns[ENTRY]), {}
    places = in_memory(columns[place]) if counts else np.zeros(len(entries), np.int8)
    for name, unsorted in zip(records, rows_by_code(files, len(records)), strict=True):
        in_set = unsorted[np.lexsort((places[unsorted], entries[unsorted]))]
        items = ItemPlaces(places[in_set], counts[name]) if counts else None
        rows[name] = _Rows(in_set, entries[in_set], items)
        _refuse_repeats(name, entries[in_set], places[in_set], records[name].rows or 0)
        if items and (items.places >= items.counts[entries[in_set]]).any():
            raise ValueError(f"{show(place)} does not count the items of {name}. Keep it as it is.")
    return rows


def _refuse_repeats(name: str, entries: Array, places: Array, count: int) -> None:
    if len(twice := entries[1:][(np.diff(entries) == 0) & (np.diff(places) == 0)]):
        raise ValueError(
            f"Row {twice[0]} of {name} is in the set twice, and a friend has one place for it. "
            "Keep one, such as that of the fold which tested on it. After explode(), keep the "
            "column item."
        )
    if len(entries) and not 0 <= entries[0] <= entries[-1] < count:
        raise ValueError(
            f"The column entry does not count the {count} rows of {name}. Keep it as it is."
        )


def _refuse_sources(folder: Path, places: Mapping[str, str]) -> None:
    sources = set(map(os.path.realpath, places))
    for path in (folder / place for place in places.values()):
        if not sources.isdisjoint(map(str, [real := path.resolve(), *real.parents])):
            raise FileExistsError(
                f"The friend {path} would overwrite a source. Choose another folder."
            )


def _refuse_types(
    columns: Mapping[Key, Column], places: Iterable[str], merging: Merging, are_items: bool
) -> None:
    """Try the fill and each format on no rows."""
    empties = {key: no_rows(column) for key, column in columns.items()}
    nothing = Friend({}, {}, Origin("", None, 0, None))
    none = np.arange(0)
    rows = _Rows(none, none, ItemPlaces(none, none) if are_items else None)
    for path in {path.suffix: path for path in map(Path, places)}.values():
        rows.merged(merging, nothing, path, empties)


def _blocks_by_source(
    columns: Mapping[Key, Column], rows: list[Array]
) -> Generator[dict[Key, Block], None, None]:
    """Read each lot of rows in turn, in one pass over the set."""
    if not rows:
        return
    ordered = list(select(columns, np.concatenate(rows)).values())
    empties, ends = list(map(no_rows, ordered)), offsets_of(list(map(len, rows)))
    runs = chunk_slices(*ordered, widen=thinness(ordered)) if ends[-1] else ()
    borders = sorted({*ends.tolist(), *(run.start for run in runs)})
    reads = read_runs(ordered, [slice(*pair) for pair in pairwise(borders)])
    for count in np.diff(np.searchsorted(borders, ends)).tolist():
        pieces = zip(columns, empties, *islice(reads, count), strict=True)
        yield {
            key: kind_of(empty).join(show(key), [empty, *blocks], empty.dtype)
            for key, empty, *blocks in pieces
        }


def _friend_at(path: Path, tree: str, origin: Origin) -> Friend:
    """Load the friend that is to be updated, or start a new one."""
    now = sampled_digest(origin.name)
    if now and origin.digest and now != origin.digest:
        raise StorageError(
            f"{origin.name} has changed since these rows were read from it, so they may not line "
            "up with it. Open it again, and compute the columns anew."
        )
    origin = origin._replace(digest=origin.digest or now)
    if not path.exists():
        return Friend({}, {}, origin)
    friend = read_friend(path, tree, origin)
    return friend._replace(origin=origin._replace(digest=origin.digest or friend.origin.digest))


def _move(moves: Mapping[Path, Path]) -> None:
    """Put each new file in the place of its friend, or of the file that a link leads to."""
    targets = {path.resolve(): temporary for path, temporary in moves.items()}
    folders = {path.parent for path in targets}
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for path, temporary in targets.items():
        if path.parent.stat().st_dev != temporary.stat().st_dev:
            with replacing(path) as beside:
                shutil.copyfile(temporary, beside)
            continue
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        retry_if_locked(partial(temporary.replace, path))
    for folder in folders:
        sync(folder)
