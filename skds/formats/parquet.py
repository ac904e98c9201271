"""Parquet files, whose row groups are the chunks."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skds import budgets
from skds.columns.base import row_bytes, run_slices
from skds.columns.reading import read_runs
from skds.formats.arrow import Leaf, TableConverter, TableSource, outline, pyarrow_module
from skds.formats.base import ColumnFilter, Contents, FieldPath
from skds.io.files import File, Span
from skds.io.paths import replacing
from skds.io.reader import Reader
from skds.io.scratch import in_stored_order
from skds.ops.tables import Table
from skds.progress import progress
from skds.schema import Schema

if TYPE_CHECKING:
    import pyarrow


_MAGIC = b"PAR1"
_TAIL_BYTES = 8  # the length of the metadata, and the magic


class _RowGroups(TableSource):
    def __init__(self, file: File) -> None:
        tail = file.read(max(0, file.size - _TAIL_BYTES))
        if not tail.endswith(_MAGIC):
            raise ValueError("it is cut short, encrypted or not Parquet at all.")
        start = file.size - _TAIL_BYTES - int.from_bytes(tail[:4], "little")
        # Kept as bytes, which take a tenth of the memory that the parsed metadata do.
        self.file, self._footer = file, file.read(start, file.size - _TAIL_BYTES) + tail
        super().__init__(file, [group.num_rows for group in self._groups()])
        self.fingerprint = zlib.crc32(self._footer)
        self._places: dict[FieldPath, int] = {}

    def _metadata(self) -> "pyarrow.parquet.FileMetaData":
        def parsed() -> "pyarrow.parquet.FileMetaData":
            content = pyarrow_module().BufferReader(_MAGIC + self._footer)
            return pyarrow_module("pyarrow.parquet").read_metadata(content)

        return self.file.handle("metadata", parsed)

    def _groups(self) -> "list[pyarrow.parquet.RowGroupMetaData]":
        metadata = self._metadata()
        return list(map(metadata.row_group, range(metadata.num_row_groups)))

    def _opened(self, reader: Reader) -> "pyarrow.parquet.ParquetReader":
        opened = pyarrow_module("pyarrow.parquet").ParquetReader()
        opened.open(
            reader, metadata=self._metadata(), pre_buffer=False, page_checksum_verification=True
        )
        return opened

    def described(self, choice: ColumnFilter) -> Contents:
        schema, place = self._opened(Reader(self.file)).schema_arrow, 0
        extra = {key: v for key, v in (self._metadata().metadata or {}).items() if b":" not in key}
        schema = schema.with_metadata(extra | (schema.metadata or {}))
        for leaf in outline(schema)[1]:
            self._places[leaf.path] = place
            place += _leaf_count(leaf.type)
        return self.contents(schema, choice)

    def _pieces(self, path: FieldPath) -> "list[pyarrow.parquet.ColumnChunkMetaData]":
        groups = self.file.handle("groups", self._groups)
        return [group.column(self._places[path]) for group in groups if group.num_rows]

    def _stored_bytes(self, leaf: Leaf) -> int:
        is_plain = pyarrow_module().types.is_primitive(leaf.type) and str(leaf.type) != "null"
        if (
            is_plain
            and not self._metadata().schema.column(self._places[leaf.path]).max_repetition_level
        ):
            return 0
        item = max(1, leaf.type.bit_width // 8) if is_plain else 0
        pieces = self._pieces(leaf.path)
        return sum(max(p.total_uncompressed_size, p.num_values * item) for p in pieces)

    def _has_gaps(self, path: FieldPath) -> bool:
        column = self._metadata().schema.column(self._places[path])
        found = [piece.statistics for piece in self._pieces(path)]
        counts = [s.null_count if s is not None and s.has_null_count else None for s in found]
        if not column.max_definition_level or all(count == 0 for count in counts):
            return False
        # Within lists, the statistics count an empty list as a gap too.
        return (any(counts) and not column.max_repetition_level) or super()._has_gaps(path)

    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table":
        places, reader = sorted(self._places[path] for path in paths), Reader(self.file)
        groups = map(self._metadata().row_group, chunks)
        with reader.ready(_span(group.column(place)) for group in groups for place in places):
            return self._opened(reader).read_row_groups(list(chunks), places, use_threads=False)


def _leaf_count(kind: "pyarrow.DataType") -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _span(piece: "pyarrow.parquet.ColumnChunkMetaData") -> Span:
    start = min(filter(None, [piece.data_page_offset, piece.dictionary_page_offset]), default=0)
    return start, start + piece.total_compressed_size


def open_parquet(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    return _RowGroups(file).described(choice)


def write_parquet(table: Table, schema: Schema, path: Path) -> None:
    """In row groups that are small enough for `shuffle="lanes"` to mix many of them."""
    converter, parquet = TableConverter(table, schema), pyarrow_module("pyarrow.parquet")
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
