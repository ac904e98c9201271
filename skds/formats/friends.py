"""Friend files: new columns for the rows of source files, in the same number and order."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from skds.columns.base import Block, Column, offsets_of
from skds.columns.checks import dense
from skds.columns.convert import all_in_memory, in_memory
from skds.columns.items import placed
from skds.columns.joining import joined
from skds.columns.lazy import select
from skds.columns.ragged import Ragged, ragged_of
from skds.formats.parquet import write_parquet
from skds.formats.root import write_tree
from skds.keys import EVERYTHING, Key, KeyLike, keyify, shared_keys, shared_start, show
from skds.ops.labels import rows_by_code
from skds.ops.origins import ENTRY, FILE, FILES
from skds.ops.tables import Table, Tables
from skds.progress import progress
from skds.schema import Schema, SourceFile
from skds.values import Array

FriendFormat: TypeAlias = Literal["root", "parquet"]
_UNSAFE = re.compile(r'[<>:"|?*\x00-\x1f]|^\.+$')


def _all_rows(source: Tables, names: Sequence[KeyLike]) -> dict[Key, Column]:
    """The origins and the named entries of all parts and groups, end to end."""
    pieces: dict[str, dict[Key, Column]] = {}
    for table, (files, entries) in source.around([FILE, ENTRY]):
        own = pieces[table.title] = {FILE: files, ENTRY: entries}
        for name in map(keyify, names):
            keys = [key for key in table.columns if name <= key] or [table.key(name)]
            own |= {key - table.tags: table.columns[key] for key in keys}
    return {
        key: joined(key, {t: own[key] for t, own in pieces.items()}) for key in shared_keys(pieces)
    }


def _records(source: Tables) -> dict[str, SourceFile]:
    found = {name: source.schema.sources.get(name) for name in FILES.names(source.data)}
    if not found or FILE not in source.data or ENTRY not in source.data:
        raise ValueError(
            "to_friends needs the columns file and entry. Open the set with origin=True, and keep "
            "both."
        )
    for name, record in found.items():
        if record is None or record.rows is None:
            raise ValueError(
                f"The rows of {name} are not known as one table: it has several, or an earlier "
                "skds opened it. Open one tree or group of it, with origin=True."
            )
    return {name: record for name, record in found.items() if record is not None}


def _paths(folder: Path, formats: Mapping[str, str]) -> dict[str, Path]:
    """Below `folder` as the sources lie below their common folder, and each with its own name."""
    steps = {name: list(filter(None, re.split(r"[/\\]", name))) for name in formats}
    shared = shared_start([own[:-1] for own in steps.values()])
    paths, taken = {}, set()
    for name, own in steps.items():
        path = folder.joinpath(*(_UNSAFE.sub("_", step) for step in own[shared:]))
        path = path.with_suffix(f".{formats[name]}")
        while str(path).casefold() in taken:
            path = path.with_stem(f"{path.stem}_")
        taken.add(str(path).casefold())
        paths[name] = path
    sources = {os.path.realpath(name) for name in formats}
    for path in paths.values():
        if not sources.isdisjoint(map(str, [real := path.resolve(), *real.parents])):
            raise FileExistsError(
                f"The friend {path} would overwrite a source. Choose another folder."
            )
    return paths


def _spread(
    key: Key, block: Block, entries: Array, count: int, fill: object, is_cut: bool
) -> Block:
    """`count` rows, of which those at the sorted `entries` are the block's."""
    if isinstance(block, Ragged):
        lengths = np.zeros(count, np.int64)
        lengths[entries] = block.lengths
        return ragged_of(block.values, offsets_of(lengths))
    block = dense(key, block[:, 0] if block.shape[1:] == (1,) else block)
    try:
        # One row more is filled if any file has cut rows, so that all friends get one type.
        return placed(block, entries, count + is_cut, fill)[:count]
    except ValueError as error:
        raise ValueError(f"Cannot fill the cut rows of {show(key)}: {error} Pass fill=.") from error


def write_friends(
    source: Tables,
    folder: Path,
    names: Sequence[KeyLike],
    format: FriendFormat | None,
    fill: object,
    tree: str,
) -> dict[str, str]:
    if format not in (None, "root", "parquet"):
        raise ValueError(f'format must be "root" or "parquet", got {format!r}.')
    if not names:
        raise ValueError("Name at least one entry to write.")
    records, columns = _records(source), _all_rows(source, names)
    formats = {
        n: format or ("root" if r.format == "root" else "parquet") for n, r in records.items()
    }
    paths = _paths(folder, formats)
    numbers = {name: number for number, name in enumerate(records)}  # A file may be listed twice.
    files = np.array([numbers[name] for name in FILES.names(source.data)])[in_memory(columns[FILE])]
    entries = in_memory(columns[ENTRY])
    rows = [own[np.argsort(entries[own])] for own in rows_by_code(files, len(records))]
    for (name, record), own in zip(records.items(), rows, strict=True):
        _refuse_repeats(name, entries[own], record.rows or 0)
    is_cut = len(entries) < sum(record.rows or 0 for record in records.values())
    columns = {key: c for key, c in columns.items() if any(keyify(name) <= key for name in names)}
    with progress("Writing friends", len(records), "files") as advance:
        for (name, record), own in zip(records.items(), rows, strict=True):
            count, blocks = record.rows or 0, all_in_memory(select(columns, own))
            full = {k: _spread(k, b, entries[own], count, fill, is_cut) for k, b in blocks.items()}
            if formats[name] == "root":
                write_tree(full, tree, paths[name])
            else:
                write_parquet(Table(EVERYTHING, full, count), Schema(), paths[name])
            advance(1)
    return {name: str(path) for name, path in paths.items()}


def _refuse_repeats(name: str, entries: Array, count: int) -> None:
    if len(twice := entries[1:][np.diff(entries) == 0]):
        raise ValueError(
            f"Row {twice[0]} of {name} is in the set twice, and a friend has one place for it. "
            "Keep one, such as that of the fold which tested on it."
        )
    if len(entries) and not 0 <= entries[0] <= entries[-1] < count:
        raise ValueError(
            f"The column entry does not count the {count} rows of {name}. Keep it as it is."
        )
