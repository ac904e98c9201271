"""The columns that say which file a row is from, and the lists of names that a whole set shares."""

import base64
import zlib
from collections.abc import Iterable

import numpy as np

from skds.columns.convert import in_memory
from skds.keys import Key
from skds.meaning import collection_of, joined_meaning
from skds.ops.conforming import recoded
from skds.ops.labels import rows_by_code
from skds.ops.tables import Table
from skds.schema import Schema, SchemaDict, schema_of, with_schema
from skds.values import Array

FILE, ENTRY, ITEM = frozenset({"file"}), frozenset({"entry"}), frozenset({"item"})
FILES = "files"

# A set has one list of source files and one of class folders, in which all its groups count.
_SHARED_LISTS = FILES, "classes"


def file_names(schema: Schema) -> list[str]:
    """Return the names of the files that the column ``file`` counts in."""
    return next((list(map(str, schema.meanings[k].classes)) for k in _listed(schema, FILES)), [])


def collections_of(schema: Schema, name: Key) -> set[str]:
    """Name the group of a table's column, or else the collection that its name starts with."""
    return set(map(collection_of, name & schema.outer or name))


def item_counts(schema: Schema, table: Table, lengths: Array) -> tuple[str, ...]:
    """Write down the number of items in each entry of each source file, for `Meaning`."""
    names, keys = file_names(schema), [table.tags | FILE, table.tags | ENTRY]
    if not names or not all(
        schema.meaning(key).added_from and table.columns[key].ndim == 1 for key in keys
    ):
        return ()
    files, entries = (in_memory(table.columns[key]) for key in keys)
    notes = []
    for name, rows in zip(names, rows_by_code(files, len(names)), strict=True):
        if len(rows):
            counts = np.zeros(entries[rows].max() + 1, "<u4")
            counts[entries[rows]] = lengths[rows]
            notes.append(f"{base64.b64encode(zlib.compress(counts.data, 1)).decode()} {name}")
    return tuple(notes)


def counts_by_file(notes: Iterable[str], rows: dict[str, int]) -> dict[str, Array]:
    """Read what `item_counts` wrote, for files with so many `rows`."""
    counts = {name: np.zeros(count, np.int64) for name, count in rows.items()}
    for packed, _, name in (note.partition(" ") for note in notes):
        known = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<u4")
        start = counts[name][: len(known)]
        np.maximum(start, known, out=start)
    return counts


def _listed(schema: Schema, attr: str) -> list[Key]:
    return [key for key, meaning in schema.meanings.items() if meaning.listed_in == attr]


def numbered_alike(data: SchemaDict, added: SchemaDict) -> SchemaDict:
    """Lengthen the lists of `data` by those of a set that joins it, and renumber that set."""
    for attr in _SHARED_LISTS:
        ours, theirs = schema_of(data), schema_of(added)
        if not (keys := _listed(theirs, attr)) or not (known := _listed(ours, attr)):
            continue
        both = {"the set": ours.meaning(known[0]), "the added one": theirs.meaning(keys[0])}
        new = joined_meaning(keys[0], both)
        entries = {key: recoded(key, added[key], theirs.meaning(key), new) for key in keys}
        data._schema = ours.listing_classes(known, attr, new.classes)
        schema = theirs.listing_classes(keys, attr, new.classes)
        added = with_schema(added, schema, dict(added.items()) | entries)
    return added
