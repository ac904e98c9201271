"""What an Arrow schema says of a set: its entries, their tags and what they mean."""

import json
import re
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from typing import TYPE_CHECKING, NamedTuple

from skds.columns.arrow import (
    HUGGING_FACE_ARRAY,
    array_at,
    fields_of,
    from_arrow,
    no_numbers,
    pyarrow_module,
)
from skds.columns.base import Block
from skds.formats.base import FieldPath
from skds.io.manifest import parse_tags
from skds.keys import keyify
from skds.migrations.schemas import upgraded_schema
from skds.schema import Schema, unit_in
from skds.values import Array

if TYPE_CHECKING:
    import pyarrow


METADATA = b"skds"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class Leaf(NamedTuple):
    """A column of a table, or one field of a column of records."""

    path: tuple[str, ...]
    tags: tuple[Hashable, ...]
    type: "pyarrow.DataType"  # of its values, within any lists
    extension: str  # the name of its extension type, if it has one


class Layout:
    """All that follows from a schema alone, which many files therefore share."""

    def __init__(self, arrow_schema: "pyarrow.Schema") -> None:
        self.arrow_schema = arrow_schema
        self.schema, self.leaves = _outline(arrow_schema)
        self.entries = [leaf for leaf in self.leaves if not _is_unnamed_index(leaf)]
        self.shaped = _shaped_types(arrow_schema)
        self.ranges = list(_named_ranges(arrow_schema))
        self._empties: dict[FieldPath, Block] = {}

    @cached_property
    def numbers(self) -> dict[FieldPath, Array]:
        """The block of no rows of each column that holds one plain number in a row."""
        types = pyarrow_module().types
        return {
            (field.name,): no_numbers(field.type)
            for field in self.arrow_schema
            if types.is_floating(field.type) or types.is_integer(field.type)
        }

    @cached_property
    def places(self) -> dict[FieldPath, int]:
        """The number of each leaf's first column in a Parquet file."""
        starts = accumulate((_leaf_count(leaf.type) for leaf in self.leaves), initial=0)
        return dict(zip((leaf.path for leaf in self.leaves), starts, strict=False))

    @cached_property
    def nanosecond_times(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if str(leaf.type) == "timestamp[ns]"]

    @cached_property
    def blanks(self) -> set[FieldPath]:
        """The leaves that have no type, since they hold nothing but gaps."""
        return {leaf.path for leaf in self.leaves if pyarrow_module().types.is_null(leaf.type)}

    def empty(self, path: FieldPath) -> Block:
        """Return a leaf's block of no rows, or raise if no entry can hold its values."""
        if path not in self._empties:
            self._empties[path] = self._make_empty(path)
        return self._empties[path]

    def _make_empty(self, path: FieldPath) -> Block:
        if len(self.arrow_schema.get_all_field_indices(path[0])) > 1:
            raise ValueError("two columns have this name")
        if path in self.numbers:
            return self.numbers[path]
        pa, field = pyarrow_module(), self.arrow_schema.field(path[0])
        nothing = pa.table([pa.nulls(0, field.type)], [field.name])
        return from_arrow(field.name, array_at(nothing, path, self.shaped), is_whole=False)


_LATEST_LAYOUTS: deque[Layout] = deque(maxlen=4)


def layout_of(schema: "pyarrow.Schema") -> Layout:
    """Return the layout of a file's schema. It is worked out once for a run of like files."""
    for layout in tuple(_LATEST_LAYOUTS):
        if layout.arrow_schema.equals(schema, check_metadata=True):
            return layout
    _LATEST_LAYOUTS.appendleft(layout := Layout(schema))
    return layout


def _leaf_count(kind: "pyarrow.DataType") -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _outline(schema: "pyarrow.Schema") -> tuple[Schema, list[Leaf]]:
    """Return the schema of the set that a table stands for, and its leaves in stored order."""
    metadata, names = schema.metadata or {}, set(schema.names)
    ours = json.loads(metadata.get(METADATA, "{}"))
    attrs = json.loads(metadata.get(b"PANDAS_ATTRS", "{}"))
    tags = {name: tuple(parse_tags(listed)) for name, listed in ours.get("tags", {}).items()}
    # An index of pandas that has no name only numbers the rows, unless it holds times.
    for column in reversed((schema.pandas_metadata or {}).get("columns", [])):
        name = column.get("field_name")
        is_unnamed = column["name"] is None and name in names
        if is_unnamed and pyarrow_module().types.is_temporal(schema.field(name).type):
            tags[name] = (index_name([*schema.names, *chain(*tags.values())]),)
    leaves = [
        Leaf(
            (field.name, *path),
            (*tags.get(field.name, [field.name]), *path),
            kind,
            _extension_of(field, kind)[0],
        )
        for field in schema
        for path, kind in fields_of(field.type)
    ]
    keys = [keyify(leaf.tags) for leaf in leaves]
    known = Schema.from_json({"attrs": attrs, **upgraded_schema(ours.get("schema", {}))}, keys)
    if not ours:  # The fields of a struct lie within it, unless skds has recorded otherwise.
        known = replace(known, outer=known.outer.union(*(leaf.path[:-1] for leaf in leaves)))
    return _with_meanings(known.of_one_table(keys), schema, leaves), leaves


def _with_meanings(known: Schema, schema: "pyarrow.Schema", leaves: list[Leaf]) -> Schema:
    """Note the zones of times, and the units that the metadata of fields state."""
    units = {
        field.name: unit_in(
            {name.decode(errors="replace"): v for name, v in field.metadata.items()}
        )
        for field in schema
        if field.metadata
    }
    meanings = {}
    for leaf in leaves:
        zone, unit = getattr(leaf.type, "tz", None), units.get(leaf.path[0])
        if zone or unit:
            old = known.meaning(key := keyify(leaf.tags))
            meanings[key] = replace(old, zone=zone or old.zone, unit=unit or old.unit)
    return known.noting(meanings)


def _is_unnamed_index(leaf: Leaf) -> bool:
    return bool(_UNNAMED_INDEX.fullmatch(str(leaf.tags[0])))


def index_name(taken: Sequence[Hashable]) -> str:
    """Name the entry of an index that has no name: ``index``, unless a column is named so."""
    name = "index"
    while name in taken:
        name += "_"
    return name


def _extension_of(field: "pyarrow.Field", kind: "pyarrow.DataType") -> tuple[str, bytes]:
    """Return an extension's name and parameters, which are metadata until it is registered."""
    if hasattr(kind, "extension_name"):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode()
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _shaped_types(schema: "pyarrow.Schema") -> "dict[FieldPath, pyarrow.DataType]":
    """Return types with sizes for Hugging Face's arrays, which it stores as plain lists."""
    shaped: dict[FieldPath, pyarrow.DataType] = {}
    for field in schema:
        name, parameters = _extension_of(field, field.type)
        if HUGGING_FACE_ARRAY.fullmatch(name):
            ((_, kind),) = fields_of(getattr(field.type, "storage_type", field.type))
            for size in reversed(json.loads(parameters)[0]):
                kind = pyarrow_module().list_(kind, -1 if size is None else size)
            shaped[field.name,] = kind
    return shaped


def _named_ranges(schema: "pyarrow.Schema") -> Iterator[tuple[str, range]]:
    """Yield the named indexes that pandas stored as a rule and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            yield index["name"], range(index["start"], index["stop"], index["step"])
