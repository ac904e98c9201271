"""What the single-file formats share: named arrays, and an index that ties them to entries."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skds.columns.base import Column, no_rows
from skds.columns.kinds import decoded, kind_of
from skds.columns.kinds.base import Form
from skds.columns.reading import chunks
from skds.errors import StorageError
from skds.io.checksums import verify_fields, with_checksum
from skds.io.entries import EntryWriter, naming_failures, storable
from skds.io.manifest import (
    NEWEST_FORMAT,
    PLAIN_ARRAY,
    Namer,
    check_version,
    file_name,
    key_from_name,
    parse_tags,
    stored_tags,
)
from skds.io.npy_file import load_npy_file
from skds.io.scratch import in_pieces
from skds.keys import Key, show
from skds.migrations.sets import index_with_version, upgraded_index
from skds.ops.leaks import stored_schema
from skds.progress import progress
from skds.schema import Schema
from skds.skdict import Value
from skds.values import Array, DType

INDEX = "skds~index"

# Writes one named array, given its dtype, its shape and its blocks in order.
WriteArray = Callable[[str, DType, tuple[int, ...], Iterator[Array]], None]
# A schema, and entries that must each be read before the next is asked for.
ArchiveContents = tuple[Schema, Iterator[tuple[Key, Value]]]


def write_entries(data: Mapping[Key, Value], write: WriteArray, scratch: Path) -> str:
    """Write every entry, and return the index."""
    namer = Namer("_")
    entries = storable(data)
    schema = stored_schema(data).to_json()
    index: list[dict[str, object]] = []
    with progress("Saving", len(entries), "entries") as advance:
        for key, column in entries.items():
            stem = namer.stem(key)
            with naming_failures(key, scratch.parent):
                index.append(
                    {"tags": stored_tags(key), **_write(key, column, stem, write, scratch)}
                )
            advance(1)
    return json.dumps(with_checksum({"format": NEWEST_FORMAT, "schema": schema, "entries": index}))


def _write(
    key: Key, column: Column, stem: str, write: WriteArray, scratch: Path
) -> dict[str, object]:
    if not column.ndim:
        write(stem, column.dtype, (), iter([np.asarray(column)]))
        return {"arrays": [stem], "kind": PLAIN_ARRAY}
    pieces = in_pieces(key, column, scratch)
    if kind_of(no_rows(column)).form(no_rows(column)) == PLAIN_ARRAY:
        write(stem, column.dtype, column.shape, (b for piece in pieces for (b,) in chunks(piece)))
        return {"arrays": [stem], "kind": PLAIN_ARRAY}
    # An archive takes one array at a time, and its size first.
    writer = EntryWriter(key, column, scratch / stem, 0o600)
    for piece in pieces:
        writer.append(piece)
    names = [file_name(stem, role).removesuffix(".npy") for role in writer.paths]
    for name, path in zip(names, writer.paths.values(), strict=True):
        _copy(load_npy_file(path, {"mmap_mode": "r"}), name, write)
        path.unlink()
    return {"arrays": names, "kind": writer.form}


def _copy(array: Array, name: str, write: WriteArray) -> None:
    write(name, array.dtype, array.shape, (block for (block,) in chunks(array)))


def read_entries(
    index: str | bytes, names: list[str], load: Callable[[str], Value], sep: str, path: Path
) -> ArchiveContents:
    schema, sources = listed_entries(index, names, sep, path)

    def entries() -> Iterator[tuple[Key, Value]]:
        for key, (arrays, form) in sources.items():
            with naming_entry(key, path):
                yield key, decoded(form, list(map(load, arrays)))

    return schema, entries()


@contextmanager
def naming_entry(key: Key, path: object) -> Iterator[None]:
    """Name an entry and its file in the errors of loading it."""
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        raise StorageError(f"Cannot load {show(key)} from {path}: {error}") from error


def listed_entries(
    index: str | bytes, names: list[str], sep: str, path: object, with_unlisted: bool = True
) -> tuple[Schema, dict[Key, tuple[list[str], Form]]]:
    """Return the arrays and the form of each entry. Unlisted arrays get their names' tags."""
    try:
        schema, listed = _parsed(json.loads(index), path)
        sources: dict[Key, tuple[list[str], Form]] = {
            parse_tags(e["tags"]): (list(e["arrays"]), dict(e["kind"])) for e in listed
        }
    except StorageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise StorageError(
            f"The index in {path} is damaged ({error!r}). Restore a copy."
        ) from error
    used = {name for arrays, _ in sources.values() for name in arrays}
    if missing := used.difference(names):
        raise StorageError(f"{path} lacks the array {min(missing)}. Restore it from a copy.")
    for name, count in Counter(names).items():
        if count > 1:
            raise StorageError(f"{path} has {count} arrays named {name}. Remove all but one.")
        if with_unlisted and name not in used and name != INDEX:
            key = key_from_name(name, sep)
            if key in sources:
                raise StorageError(
                    f"{name} and {sources[key][0][0]} in {path} both mean {show(key)}."
                )
            sources[key] = [name], PLAIN_ARRAY
    return schema, sources


def _parsed(index: Any, path: object) -> tuple[Schema, list[Any]]:
    index = index_with_version(index)
    check_version(index["format"], path)
    verify_fields(index)
    index = upgraded_index(index)
    keys = [parse_tags(entry["tags"]) for entry in index["entries"]]
    return Schema.from_json(index["schema"], keys), index["entries"]
