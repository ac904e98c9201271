"""Parquet files, whose row groups are the chunks."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.columns.base import Block, row_bytes, run_slices
from skds.columns.kinds import items_of, map_items
from skds.columns.reading import read_runs
from skds.formats.arrow import Leaf, TableConverter, TableSource, outline, pyarrow_module
from skds.formats.base import ColumnFilter, Contents, FieldPath
from skds.formats.parquet_footer import MAGIC, add_footer_checksum, read_footer
from skds.io.files import File, Span
from skds.io.paths import replacing
from skds.io.reader import Reader
from skds.io.scratch import in_stored_order
from skds.ops.tables import Table
from skds.progress import progress
from skds.schema import Schema
from skds.values import Array

if TYPE_CHECKING:
    import pyarrow


# Pages of version 2 keep the lengths of their parts in the header, which no checksum covers.
_CHECKED_PAGES = {"write_page_checksum": True, "data_page_version": "1.0"}
_NANOSECOND_TIMES = np.array(["1677-09-22", "2262-04-11"], "M8[us]")
_FIRST_JULIAN_DAY = np.datetime64("-4713-11-24", "us")
# Beyond the year 287,000 Spark writes a negative day and time, which Arrow reads as unsigned.
_UNSIGNED_EXCESS = np.timedelta64((2**32 * 86_400_000_000 + 2**64 // 1000) % 2**64, "us")


class _RowGroups(TableSource):
    def __init__(self, file: File) -> None:
        # Kept as bytes, which take a tenth of the memory that the parsed metadata do.
        self.file, self._footer = file, read_footer(file)
        super().__init__(file, [group.num_rows for group in self._groups()])
        self.fingerprint = zlib.crc32(self._footer)
        self._places: dict[FieldPath, int] = {}

    def _metadata(self) -> "pyarrow.parquet.FileMetaData":
        def parsed() -> "pyarrow.parquet.FileMetaData":
            content = pyarrow_module().BufferReader(MAGIC + self._footer)
            return pyarrow_module("pyarrow.parquet").read_metadata(content)

        return self.file.handle("metadata", parsed)

    def _groups(self) -> "list[pyarrow.parquet.RowGroupMetaData]":
        metadata = self._metadata()
        return list(map(metadata.row_group, range(metadata.num_row_groups)))

    def _opened(self, reader: "Reader | pyarrow.NativeFile") -> "pyarrow.parquet.ParquetReader":
        opened = pyarrow_module("pyarrow.parquet").ParquetReader()
        opened.open(
            reader,
            metadata=self._metadata(),
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us" if self.far_times else "ns",
        )
        return opened

    def described(self, choice: ColumnFilter) -> Contents:
        schema, place = self._opened(Reader(self.file)).schema_arrow, 0
        extra = {key: v for key, v in (self._metadata().metadata or {}).items() if b":" not in key}
        schema = schema.with_metadata(extra | (schema.metadata or {}))
        leaves = outline(schema)[1]
        for leaf in leaves:
            self._places[leaf.path] = place
            place += _leaf_count(leaf.type)
        if self._widen_times(schema, leaves, choice):
            schema = self._opened(Reader(self.file)).schema_arrow.with_metadata(schema.metadata)
        return self.contents(schema, choice)

    def _widen_times(
        self, schema: "pyarrow.Schema", leaves: list[Leaf], choice: ColumnFilter
    ) -> bool:
        """Read INT96 times in microseconds if nanoseconds, which span 584 years, might wrap."""
        stored = self._metadata().schema
        self.far_times = [
            leaf.path
            for leaf in leaves
            if str(leaf.type) == "timestamp[ns]"
            and stored.column(self._places[leaf.path]).physical_type == "INT96"
            and choice.admits(leaf.tags)
        ]
        # Spark has no nanoseconds to lose. Any other writer's times must be read to tell.
        is_sparks = any(name.startswith(b"org.apache.spark") for name in schema.metadata or ())
        if not (is_sparks or any(map(self._reaches_far, self.far_times))):
            self.far_times = ()
        return bool(self.far_times)

    def _block(self, table: "pyarrow.Table", path: FieldPath) -> Block:
        block = super()._block(table, path)
        return map_items(_signed, block) if path in self.far_times else block

    def _decoded(self, paths: Sequence[FieldPath], start: int, stop: int) -> list[Block]:
        blocks = super()._decoded(paths, start, stop)
        if stop == len(self):  # A pass in order is done with this file's metadata.
            self.file.drop_handles()
        return blocks

    def _reaches_far(self, path: FieldPath) -> bool:
        first, last = _NANOSECOND_TIMES
        for chunk in range(len(self._ends) - 1):
            times = items_of(self._block(self._table([path], [chunk]), path))
            if ((times < first) | (times > last)).any():
                return True
        return False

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
        places = sorted(self._places[path] for path in paths)
        if not self.is_remote:  # Arrow then needs Python's lock for none of its reads.
            with pyarrow_module().OSFile(self.file.path) as file:
                table = self._opened(file).read_row_groups(list(chunks), places, use_threads=False)
            self.file.check()
            return table
        reader, groups = Reader(self.file), map(self._metadata().row_group, chunks)
        with reader.ready(_span(group.column(place)) for group in groups for place in places):
            return self._opened(reader).read_row_groups(list(chunks), places, use_threads=False)


def _signed(times: Array) -> Array:
    return np.where(times < _FIRST_JULIAN_DAY, times - _UNSIGNED_EXCESS, times)


def _leaf_count(kind: "pyarrow.DataType") -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _span(piece: "pyarrow.parquet.ColumnChunkMetaData") -> Span:
    start = min(filter(None, [piece.data_page_offset, piece.dictionary_page_offset]), default=0)
    return start, start + piece.total_compressed_size


def open_parquet(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    found = _RowGroups(file).described(choice)
    file.drop_handles()  # Parsed metadata take a kilobyte for each column of each row group.
    return found


def write_parquet(table: Table, schema: Schema, path: Path) -> None:
    with replacing(path) as temporary:
        write_row_groups(table, schema, temporary, {})


def write_row_groups(table: Table, schema: Schema, path: Path, notes: Mapping[str, str]) -> None:
    """Write row groups that are small enough for `shuffle="lanes"` to mix many of them."""
    converter, parquet = TableConverter(table, schema), pyarrow_module("pyarrow.parquet")
    with progress("Saving", table.rows) as advance:
        columns = [in_stored_order(k, c, path.parent) for k, c in table.columns.items()]
        budget = max(budgets.ROW_GROUP_BYTES, budgets.COLUMN_CHUNK_BYTES * len(columns))
        runs = run_slices(table.rows, max(1, budget // sum(map(row_bytes, columns))))
        # A dictionary of measured numbers makes a file larger and slower.
        plain = [field.name for field in converter.schema if "string" in str(field.type)]
        options = {"compression": "zstd", "use_dictionary": plain, **_CHECKED_PAGES}
        with parquet.ParquetWriter(path, converter.schema, **options) as writer:
            for blocks in read_runs(columns, runs):
                writer.write_table(converter.table(blocks))
                advance(len(blocks[0]))
            writer.add_key_value_metadata(dict(notes))
        add_footer_checksum(path)
        del columns  # whose scratch files Windows could not remove
