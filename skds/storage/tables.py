"""Sets as Arrow tables and Parquet files, and tables of other libraries as sets."""

import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skds import budgets
from skds.arguments import library_of, optional_module
from skds.columns.arrow import field_at, fields_of, from_arrow, to_arrow
from skds.columns.base import Column, no_rows, read, row_bytes, run_slices
from skds.columns.checks import refuse_mask
from skds.columns.kinds import items_of
from skds.columns.reading import chunks, read_runs
from skds.keys import Key, keyify, show, unique_names
from skds.ops.tables import Table
from skds.progress import progress
from skds.schema import Schema
from skds.skdict import Value
from skds.storage.frames import by_key
from skds.storage.manifest import parse_tags, stored_tags
from skds.storage.paths import replacing
from skds.storage.scratch import in_stored_order

if TYPE_CHECKING:
    import pyarrow

_METADATA = b"skds"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def pyarrow_module(name: str = "pyarrow") -> ModuleType:
    return optional_module(name, "arrow")


class Leaf(NamedTuple):
    """A column of a table, or one field of a column of records."""

    path: tuple[str, ...]
    tags: tuple[Hashable, ...]
    type: "pyarrow.DataType"  # of its values, within any lists


def outline(schema: "pyarrow.Schema") -> tuple[Schema, list[Leaf]]:
    """The schema of the set that a table stands for, and the table's leaves in stored order."""
    metadata = schema.metadata or {}
    ours = json.loads(metadata.get(_METADATA, "{}"))
    attrs = json.loads(metadata.get(b"PANDAS_ATTRS", "{}"))
    tags = {name: tuple(parse_tags(own)) for name, own in ours.get("tags", {}).items()}
    leaves = [
        Leaf((field.name, *path), (*tags.get(field.name, [field.name]), *path), kind)
        for field in schema
        for path, kind in fields_of(field.type)
    ]
    return Schema.from_json({"attrs": attrs} | ours.get("schema", {})), leaves


def is_entry(leaf: Leaf) -> bool:
    """An index of pandas that has no name is none, as in `from_pandas`."""
    return not _UNNAMED_INDEX.fullmatch(leaf.path[0])


def named_ranges(schema: "pyarrow.Schema") -> Iterator[tuple[str, range]]:
    """The named indexes that pandas stored as a rule and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            yield index["name"], range(index["start"], index["stop"], index["step"])


def from_table(given: Value) -> tuple[Schema, dict[Key, Column]]:
    if library_of(given) == "datasets" and isinstance(given, Mapping):
        parts = {keyify(name): from_table(part)[1] for name, part in given.items()}
        entries = {tags | key: c for tags, part in parts.items() for key, c in part.items()}
        return Schema(frozenset(given)), entries
    table = _as_table(given)
    schema, leaves = outline(table.schema)
    found = by_key(((leaf.tags, leaf.path) for leaf in filter(is_entry, leaves)), "the table")
    entries = {
        keyify(name): np.arange(rows.start, rows.stop, rows.step)
        for name, rows in named_ranges(table.schema)
        if len(rows) == len(table)
    }
    for key, path in found.items():
        try:
            entries[key] = from_arrow(show(key), field_at(table[path[0]], path[1:]), is_whole=True)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Cannot use {show(key)} as an entry: {error}") from error
    return schema, entries


def _as_table(given: Value) -> "pyarrow.Table":
    if library_of(given) == "datasets" and hasattr(given, "__len__"):
        return given.with_format("arrow")[:]  # its own table lacks any select() or shuffle()
    if not hasattr(given, "__arrow_c_stream__"):
        raise TypeError(
            "from_arrow takes a table with Arrow's stream interface or a Hugging Face Dataset, "
            f"but got a {type(given).__name__}. Collect it first, or use DSS.open for files."
        )
    return pyarrow_module().table(given)


class _Converter:
    """Turns the blocks of a table into record batches of one schema."""

    def __init__(self, table: Table, schema: Schema) -> None:
        self._keys, names = list(table.columns), unique_names(table.columns)
        self._are_bytes = [_holds_bytes(key, column) for key, column in table.columns.items()]
        types = [array.type for array in self._arrays(map(no_rows, table.columns.values()))]
        tags = {name: stored_tags(key) for key, name in names.items() if key != {name}}
        ours = {name: v for name, v in [("tags", tags), ("schema", schema.to_json())] if v}
        self.schema = pyarrow_module().schema(
            zip(names.values(), types, strict=True), {_METADATA: json.dumps(ours)} if ours else None
        )

    def _arrays(self, blocks: Value) -> "list[pyarrow.Array]":
        arrays = []
        for key, block, is_bytes in zip(self._keys, blocks, self._are_bytes, strict=True):
            try:
                arrays.append(to_arrow(block, is_bytes))
            except (TypeError, ValueError, NotImplementedError) as error:
                raise TypeError(
                    f"Arrow cannot hold {show(key)} ({error}). Convert it, or use to_npy()."
                ) from error
        return arrays

    def table(self, blocks: Sequence[Value]) -> "pyarrow.Table":
        return pyarrow_module().table(self._arrays(blocks), schema=self.schema)


def _holds_bytes(key: Key, column: Column) -> bool:
    """Only the first value shows whether an array of objects is text."""
    refuse_mask(key, column)
    if not column.dtype.hasobject:
        return column.dtype.kind == "S"
    items = (item for (block,) in chunks(column) for item in items_of(block).flat)
    return isinstance(next((i for i in items if isinstance(i, str | bytes)), ""), bytes)


def to_table(table: Table, schema: Schema) -> "pyarrow.Table":
    return _Converter(table, schema).table(list(map(read, table.columns.values())))


def write_parquet(table: Table, schema: Schema, path: Path) -> None:
    """In row groups that are small enough for `shuffle="lanes"` to mix many of them."""
    converter, parquet = _Converter(table, schema), pyarrow_module("pyarrow.parquet")
    with replacing(path) as temporary, progress("Saving", table.rows) as advance:
        columns = [in_stored_order(k, c, temporary.parent) for k, c in table.columns.items()]
        budget = max(budgets.ROW_GROUP_BYTES, budgets.COLUMN_CHUNK_BYTES * len(columns))
        runs = run_slices(table.rows, max(1, budget // sum(map(row_bytes, columns))))
        # A dictionary of measured numbers makes a file larger and slower.
        plain = [field.name for field in converter.schema if "string" in str(field.type)]
        options = {"compression": "zstd", "use_dictionary": plain}
        with parquet.ParquetWriter(temporary, converter.schema, **options) as writer:
            for blocks in read_runs(columns, runs):
                writer.write_table(converter.table(blocks))
                advance(len(blocks[0]))
        del columns  # whose scratch files Windows could not remove
