"""Arrow's tables in memory as sets, and sets as such tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import library_of
from skds.columns.arrow import (
    array_at,
    from_arrow,
    pyarrow_module,
    refuse_extension,
    to_arrow,
)
from skds.columns.base import Column, no_rows, read
from skds.columns.checks import refuse_mask
from skds.columns.kinds import items_of
from skds.columns.reading import chunks
from skds.formats.arrow_schema import METADATA, Layout
from skds.formats.base import by_key
from skds.io.manifest import stored_tags
from skds.keys import EVERYTHING, Key, keyify, show, unique_names
from skds.ops.tables import Table
from skds.schema import Schema
from skds.skdict import Value

if TYPE_CHECKING:
    import pyarrow


def from_table(given: Value) -> tuple[Schema, dict[Key, Column]]:
    if library_of(given) == "datasets" and isinstance(given, Mapping):
        schema, entries = Schema().declaring(frozenset(given)), dict[Key, Column]()
        for name, (known, part) in zip(given, map(from_table, given.values()), strict=True):
            schema = schema.merged(known, keyify(name))
            entries |= {key | {name}: column for key, column in part.items()}
        return schema, entries
    table = _as_table(given)
    layout = Layout(table.schema)
    leaves = by_key(((leaf.tags, leaf) for leaf in layout.entries), "the table")
    entries = {
        keyify(name): np.arange(rows.start, rows.stop, rows.step)
        for name, rows in layout.ranges
        if len(rows) == len(table)
    }
    for key, leaf in leaves.items():
        try:
            refuse_extension(leaf.extension)
            array = array_at(table, leaf.path, layout.shaped)
            entries[key] = from_arrow(show(key), array, is_whole=True)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Cannot use {show(key)} as an entry: {error}") from error
    return layout.schema, entries


def _as_table(given: Value) -> "pyarrow.Table":
    if library_of(given) == "datasets" and hasattr(given, "__len__"):
        return given.with_format("arrow")[:]  # its own table lacks any select() or shuffle()
    if not hasattr(given, "__arrow_c_stream__"):
        raise TypeError(
            "from_arrow takes a table with Arrow's stream interface or a Hugging Face Dataset, "
            f"but got a {type(given).__name__}. Collect it first, or use DSS.open for files."
        )
    return pyarrow_module().table(given)


class TableConverter:
    """Turns the blocks of a table into record batches of one schema."""

    def __init__(self, table: Table, schema: Schema) -> None:
        self._keys, names = list(table.columns), unique_names(table.columns)
        self._zones = [schema.meaning(key).zone for key in table.columns]
        self._are_bytes = [_holds_bytes(key, column) for key, column in table.columns.items()]
        types = [array.type for array in self._arrays(map(no_rows, table.columns.values()))]
        tags = {name: stored_tags(key) for key, name in names.items() if key != {name}}
        known = replace(schema, columns=EVERYTHING).to_json()  # A table's tags all name columns.
        ours = {name: v for name, v in [("tags", tags), ("schema", known)] if v}
        self.schema = pyarrow_module().schema(
            zip(names.values(), types, strict=True), {METADATA: json.dumps(ours)} if ours else None
        )

    def _arrays(self, blocks: Value) -> "list[pyarrow.Array]":
        arrays = []
        columns = zip(self._keys, blocks, self._are_bytes, self._zones, strict=True)
        for key, block, is_bytes, zone in columns:
            try:
                arrays.append(to_arrow(block, is_bytes, zone))
            except (TypeError, ValueError, NotImplementedError) as error:
                raise TypeError(
                    f"Arrow cannot hold {show(key)} ({error}). Convert it, or use to_npy()."
                ) from error
        return arrays

    def table(self, blocks: Sequence[Value]) -> "pyarrow.Table":
        return pyarrow_module().table(self._arrays(blocks), schema=self.schema)


def _holds_bytes(key: Key, column: Column) -> bool:
    """Tell whether a column holds bytes. In an array of objects, only the first value shows."""
    refuse_mask(key, column)
    if not column.dtype.hasobject:
        return column.dtype.kind == "S"
    items = (item for (block,) in chunks(column) for item in items_of(block).flat)
    return isinstance(next((i for i in items if isinstance(i, str | bytes)), ""), bytes)


def to_table(table: Table, schema: Schema) -> "pyarrow.Table":
    return TableConverter(table, schema).table(list(map(read, table.columns.values())))
