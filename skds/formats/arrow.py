"""Arrow's tables and files, such as Feather and Hugging Face's, and what Parquet shares."""

import json
import re
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skds import budgets
from skds.arguments import library_of, optional_module
from skds.columns.arrow import field_at, fields_of, from_arrow, to_arrow
from skds.columns.base import Block, Column, no_rows, offsets_of, read
from skds.columns.checks import refuse_mask
from skds.columns.kinds import items_of, map_items
from skds.columns.lazy import Progression
from skds.columns.reading import chunks
from skds.errors import warn
from skds.formats.base import ColumnFilter, Contents, FieldPath, FileSource, by_key, contents
from skds.io.files import File
from skds.io.manifest import parse_tags, stored_tags
from skds.io.reader import Reader
from skds.keys import EVERYTHING, Key, keyify, show, unique_names
from skds.migrations.schemas import upgraded_schema
from skds.ops.tables import Table
from skds.schema import Schema, unit_in
from skds.skdict import Value
from skds.values import Array, DType, converted

if TYPE_CHECKING:
    import pyarrow

_METADATA = b"skds"
_PLAIN_EXTENSIONS = ("", "arrow.fixed_shape_tensor", "arrow.json")
_HUGGING_FACE_ARRAY = re.compile(r"datasets\..*\.Array\dDExtensionType")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class Leaf(NamedTuple):
    """A column of a table, or one field of a column of records."""

    path: tuple[str, ...]
    tags: tuple[Hashable, ...]
    type: "pyarrow.DataType"  # of its values, within any lists
    extension: str  # the name of its extension type, if it has one


class TableSource(FileSource):
    """A file of Arrow tables end to end, each of which is a chunk."""

    _shaped: "Mapping[FieldPath, pyarrow.DataType]" = MappingProxyType({})
    _plain: Set[FieldPath] = frozenset()  # flat numbers, which need no conversion

    def __init__(self, file: File, lengths: Sequence[int]) -> None:
        super().__init__(file, sum(lengths))
        self._ends = offsets_of(lengths)
        self.borders = np.unique(self._ends)

    @abstractmethod
    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table": ...

    @abstractmethod
    def _stored_bytes(self, leaf: Leaf) -> int: ...

    def _has_gaps(self, path: FieldPath) -> bool:
        """Found by reading, for a format whose metadata do not tell."""
        return any(
            _has_nulls(field_at(self._table([path], [chunk])[path[0]], path[1:]))
            for chunk in range(len(self._ends) - 1)
        )

    def contents(self, schema: "pyarrow.Schema", choice: ColumnFilter) -> Contents:
        ours, leaves = outline(schema)
        pa = pyarrow_module()
        nothing = pa.table([pa.nulls(0, field.type) for field in schema], schema.names)
        self._shaped, self._plain = shaped_types(schema), set()
        columns: list[tuple[Sequence[Hashable], Column]] = [
            ((name,), Progression(len(self), rows.start, rows.step))
            for name, rows in named_ranges(schema)
            if len(rows) == len(self) and choice.admits([name])
        ]
        for leaf in leaves:
            if is_entry(leaf) and choice.admits(leaf.tags):
                warn_of_extension(leaf)
                empty = partial(self._empty_of, nothing, leaf)
                columns.append((leaf.tags, self.offer(leaf.path, empty, self._stored_bytes(leaf))))
        return contents(self.file, columns, ours)

    def _empty_of(self, nothing: "pyarrow.Table", leaf: Leaf) -> Block:
        if len(nothing.schema.get_all_field_indices(leaf.path[0])) > 1:
            raise ValueError("two columns have this name")
        if pyarrow_module().types.is_null(leaf.type):
            self._blanks.add(leaf.path)
        kind = nothing.schema.field(leaf.path[0]).type
        is_number = (types := pyarrow_module().types).is_floating(kind) or types.is_integer(kind)
        block = _no_numbers(kind) if is_number else self._block(nothing, leaf.path)
        if block.dtype.kind in "biu" and self._has_gaps(leaf.path):
            return map_items(lambda items: items.astype(float), block)
        if is_number:
            self._plain |= {leaf.path}
        return block

    def _block(self, table: "pyarrow.Table", path: FieldPath) -> Block:
        what = f"{'.'.join(path)!r} of {self.file}"
        return from_arrow(what, array_at(table, path, self._shaped), is_whole=False)

    def _decoded(self, paths: Sequence[FieldPath], start: int, stop: int) -> list[Block]:
        first, last = self._ends.searchsorted(start, "right") - 1, self._ends.searchsorted(stop)
        table, blocks = self._table(paths, range(first, last)), []
        for path in paths:
            if path in self._plain and not (column := table.column(path[0])).null_count:
                blocks.append(_numbers(column, self.empty(path).dtype))
                continue
            try:
                block, dtype = self._block(table, path), self.empty(path).dtype
                blocks.append(map_items(partial(converted, "it", dtype=dtype), block))
            except ValueError as error:
                raise ValueError(f"in {'.'.join(path)!r}, {error}") from error
        if (
            table.get_total_buffer_size() > budgets.PASS_BYTES
        ):  # Arrow would keep what decoding so much took.
            pyarrow_module().default_memory_pool().release_unused()
        return blocks


@cache
def _no_numbers(kind: "pyarrow.DataType") -> Array:
    return pyarrow_module().nulls(0, kind).to_numpy()


def _numbers(column: "pyarrow.ChunkedArray", dtype: DType) -> Array:
    """Arrow's own conversion gives up Python's lock, and waiting for that takes far longer."""
    each = [
        np.frombuffer(c.buffers()[1], dtype, len(c), c.offset * dtype.itemsize)
        for c in column.chunks
        if len(c)
    ]
    if len(each) != 1:
        return np.concatenate([np.empty(0, dtype), *each])
    each[0].flags.writeable = False
    return each[0]


def _has_nulls(array: "pyarrow.Array | pyarrow.ChunkedArray") -> bool:
    """Whether any value is missing. A missing list of no fixed size is just empty."""
    if hasattr(array, "chunks"):
        return any(map(_has_nulls, array.chunks))
    if hasattr(array, "storage"):
        return _has_nulls(array.storage)
    if not hasattr(array, "value_lengths"):
        return bool(array.null_count)
    lacks_fixed_lists = bool(array.null_count) and hasattr(array.type, "list_size")
    return lacks_fixed_lists or _has_nulls(array.flatten())


class _Batches(TableSource):
    """Their metadata give no row counts and no gaps, so opening reads the columns that tell."""

    def __init__(self, file: File) -> None:
        self.file, self._is_stream = file, file.read(0, min(6, file.size)) != b"ARROW1"
        if self._is_stream and file.store.is_remote:
            raise ValueError("an Arrow stream has no index. Download it, or convert it to Parquet.")
        reader = self._opened([])
        self.schema = reader.schema
        count = len(self._streamed()) if self._is_stream else reader.num_record_batches
        widths = [getattr(f.type, "num_buffers", 3) + 4 * f.type.num_fields for f in self.schema]
        lightest = [(self.schema.names[int(np.argmin(widths))],)] if widths else []
        super().__init__(file, [len(self._table(lightest, [i])) for i in range(count)])

    def _opened(self, fields: list[int]) -> "pyarrow.RecordBatchFileReader":
        pa = pyarrow_module()
        if self._is_stream:
            return pa.ipc.open_stream(pa.memory_map(self.file.path))
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with self._reader().ready(()):
            return pa.ipc.open_file(self._reader(), options=options)

    def lacks_end(self) -> bool:
        """Tell whether a stream stops right after a message, with no mark of its end."""
        if not self._is_stream:
            return False
        with pyarrow_module().memory_map(self.file.path) as stream:
            messages = pyarrow_module().ipc.MessageReader.open_stream(stream)
            return self.file.size in (stream.tell() for _ in messages)

    def _reader(self) -> Reader:
        return self.file.handle(Reader, lambda: Reader(self.file))

    def _streamed(self) -> "list[pyarrow.RecordBatch]":
        return self.file.handle("batches", lambda: list(self._opened([])))

    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table":
        if self._is_stream:
            self.file.check()  # a mapping of a file that has shrunk would end the process
            batches = [self._streamed()[chunk] for chunk in chunks]
        else:
            reader = self._opened(sorted({self.schema.names.index(path[0]) for path in paths}))
            with self._reader().ready(()):
                batches = [reader.get_batch(chunk) for chunk in chunks]
        return pyarrow_module().Table.from_batches(batches)

    def _stored_bytes(self, leaf: Leaf) -> int:
        return self.file.size // len(self.schema)


def open_arrow(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    source = _Batches(file)
    if choice.missing != "skip" and source.lacks_end():
        raise ValueError(
            f"the Arrow stream stops after {len(source):,} rows with no mark of its end, so it may "
            'be cut short. Restore it, or read those rows with missing="skip".'
        )
    return source.contents(source.schema, choice)


def pyarrow_module(name: str = "pyarrow") -> ModuleType:
    return optional_module(name, "arrow")


def outline(schema: "pyarrow.Schema") -> tuple[Schema, list[Leaf]]:
    """The schema of the set that a table stands for, and the table's leaves in stored order."""
    metadata = schema.metadata or {}
    ours = json.loads(metadata.get(_METADATA, "{}"))
    attrs = json.loads(metadata.get(b"PANDAS_ATTRS", "{}"))
    tags = {name: tuple(parse_tags(own)) for name, own in ours.get("tags", {}).items()}
    # An index of pandas that has no name only numbers the rows, unless it holds times.
    for column in reversed((schema.pandas_metadata or {}).get("columns", [])):
        name = column.get("field_name")
        is_unnamed = column["name"] is None and name in schema.names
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


def is_entry(leaf: Leaf) -> bool:
    return not _UNNAMED_INDEX.fullmatch(str(leaf.tags[0]))


def index_name(taken: Sequence[Hashable]) -> str:
    """Name the entry of an index that has no name: ``index``, unless a column is named so."""
    name = "index"
    while name in taken:
        name += "_"
    return name


def _extension_of(field: "pyarrow.Field", kind: "pyarrow.DataType") -> tuple[str, bytes]:
    """Its name and parameters. They stay in the field's metadata until a library registers it."""
    if hasattr(kind, "extension_name"):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode()
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def warn_of_extension(leaf: Leaf) -> None:
    name = leaf.extension
    if name not in _PLAIN_EXTENSIONS and not _HUGGING_FACE_ARRAY.fullmatch(name):
        warn(
            f"{'.'.join(leaf.path)!r} has the Arrow extension type {name}, and is read as the "
            "plain values that store it. Decode those with define(), or use from_pandas()."
        )


def shaped_types(schema: "pyarrow.Schema") -> "dict[FieldPath, pyarrow.DataType]":
    """Hugging Face stores arrays as plain lists. These types give the lists their sizes."""
    found: dict[FieldPath, pyarrow.DataType] = {}
    for field in schema:
        name, parameters = _extension_of(field, field.type)
        if _HUGGING_FACE_ARRAY.fullmatch(name):
            ((_, kind),) = fields_of(getattr(field.type, "storage_type", field.type))
            for size in reversed(json.loads(parameters)[0]):
                kind = pyarrow_module().list_(kind, -1 if size is None else size)
            found[field.name,] = kind
    return found


def array_at(
    table: "pyarrow.Table", path: FieldPath, shaped: "Mapping[FieldPath, pyarrow.DataType]"
) -> "pyarrow.Array":
    array = field_at(table[path[0]], path[1:])
    return array.cast(shaped[path]) if path in shaped else array


def named_ranges(schema: "pyarrow.Schema") -> Iterator[tuple[str, range]]:
    """The named indexes that pandas stored as a rule and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            yield index["name"], range(index["start"], index["stop"], index["step"])


def from_table(given: Value) -> tuple[Schema, dict[Key, Column]]:
    if library_of(given) == "datasets" and isinstance(given, Mapping):
        schema, entries = Schema().declaring(frozenset(given)), dict[Key, Column]()
        for name, (known, part) in zip(given, map(from_table, given.values()), strict=True):
            schema = schema.merged(known, keyify(name))
            entries |= {key | {name}: column for key, column in part.items()}
        return schema, entries
    table = _as_table(given)
    schema, leaves = outline(table.schema)
    found = by_key(((leaf.tags, leaf) for leaf in filter(is_entry, leaves)), "the table")
    shaped = shaped_types(table.schema)
    entries = {
        keyify(name): np.arange(rows.start, rows.stop, rows.step)
        for name, rows in named_ranges(table.schema)
        if len(rows) == len(table)
    }
    for key, leaf in found.items():
        warn_of_extension(leaf)
        try:
            entries[key] = from_arrow(show(key), array_at(table, leaf.path, shaped), is_whole=True)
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
            zip(names.values(), types, strict=True), {_METADATA: json.dumps(ours)} if ours else None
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
    """Only the first value shows whether an array of objects is text."""
    refuse_mask(key, column)
    if not column.dtype.hasobject:
        return column.dtype.kind == "S"
    items = (item for (block,) in chunks(column) for item in items_of(block).flat)
    return isinstance(next((i for i in items if isinstance(i, str | bytes)), ""), bytes)


def to_table(table: Table, schema: Schema) -> "pyarrow.Table":
    return TableConverter(table, schema).table(list(map(read, table.columns.values())))
