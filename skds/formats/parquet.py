"""Parquet files, whose row groups are the chunks."""

import weakref
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.columns.arrow import pyarrow_module
from skds.columns.base import Block, row_bytes, run_slices
from skds.columns.kinds import items_of, map_items
from skds.columns.reading import read_runs
from skds.formats.arrow_schema import Layout, Leaf, layout_of
from skds.formats.arrow_source import TableSource
from skds.formats.arrow_tables import TableConverter
from skds.formats.base import ColumnFilter, Contents, FieldPath
from skds.formats.parquet_footer import (
    MAGIC,
    add_footer_checksum,
    footer_of_groups,
    read_footer,
    row_group_starts,
)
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


_PARSING_GROWTH = 10  # how many times its stored size a parsed footer takes
_CHUNKS_TO_FOOTERS = 8  # how many times more memory decoded chunks get than parsed footers
_parsed_bytes: dict[int, int] = {}  # of each whole footer that is held, by its id


def _reader_of(footer: bytes) -> "pyarrow.parquet.ParquetReader":
    reader = pyarrow_module("pyarrow.parquet").ParquetReader()
    reader.open(pyarrow_module().BufferReader(MAGIC + footer))
    return reader


def _parse(footer: bytes) -> "pyarrow.parquet.FileMetaData":
    return _reader_of(footer).metadata


def _layout_in(reader: "pyarrow.parquet.ParquetReader") -> Layout:
    schema, stored = reader.schema_arrow, reader.metadata.metadata or {}
    notes = {key: value for key, value in stored.items() if b":" not in key}
    if not notes.keys() <= (known := schema.metadata or {}).keys():
        schema = schema.with_metadata(notes | known)
    return layout_of(schema)


class _RowGroups(TableSource):
    reads_apart = True
    _column_count = 0

    def __init__(self, file: File, footer: bytes, metadata: "pyarrow.parquet.FileMetaData") -> None:
        self.file, self._footer = file, footer
        file.handle("metadata", lambda: metadata)
        super().__init__(file, [group.num_rows for group in self._groups()])
        self.fingerprint, self._column_count = zlib.crc32(footer), metadata.num_columns
        self._places: Mapping[FieldPath, int] = {}

    def _metadata(self) -> "pyarrow.parquet.FileMetaData":
        def parse_whole() -> "pyarrow.parquet.FileMetaData":
            metadata = _parse(self._footer)
            _parsed_bytes[id(metadata)] = _PARSING_GROWTH * len(self._footer)
            weakref.finalize(metadata, _parsed_bytes.pop, id(metadata))
            return metadata

        return self.file.handle("metadata", parse_whole)

    def _metadata_for(
        self, chunks: Sequence[int]
    ) -> "tuple[pyarrow.parquet.FileMetaData, Sequence[int]]":
        """Return metadata that describe some row groups, and the numbers of those within them.

        Whole footers are held while they fit a budget. Past it, each read parses its own part.
        """

        def starts_if_too_large() -> list[int] | None:
            size = sum(_parsed_bytes.copy().values()) + _PARSING_GROWTH * len(self._footer)
            if size <= budgets.HELD_CHUNK_BYTES // _CHUNKS_TO_FOOTERS:
                return None
            return row_group_starts(self._footer, len(self._ends) - 1, self._column_count)

        starts = self.file.handle("starts", starts_if_too_large)
        if starts is None or not chunks:
            return self._metadata(), chunks
        return _parse(footer_of_groups(self._footer, starts, chunks)), range(len(chunks))

    def _groups(self) -> "list[pyarrow.parquet.RowGroupMetaData]":
        def listed() -> "list[pyarrow.parquet.RowGroupMetaData]":
            metadata = self._metadata()
            return list(map(metadata.row_group, range(metadata.num_row_groups)))

        return self.file.handle("groups", listed)

    def _open(
        self, content: "Reader | pyarrow.NativeFile", metadata: "pyarrow.parquet.FileMetaData"
    ) -> "pyarrow.parquet.ParquetReader":
        reader = pyarrow_module("pyarrow.parquet").ParquetReader()
        reader.open(
            content,
            metadata=metadata,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us" if self.far_times else "ns",
        )
        return reader

    def described(self, layout: Layout, choice: ColumnFilter) -> Contents:
        self._places = layout.places
        if self._widen_times(layout, choice):
            layout = _layout_in(self._open(pyarrow_module().BufferReader(b""), self._metadata()))
        return self.contents(layout, choice)

    def _widen_times(self, layout: Layout, choice: ColumnFilter) -> bool:
        """Read INT96 times in microseconds if nanoseconds, which span 584 years, might wrap."""
        self.far_times = [
            leaf.path
            for leaf in layout.nanosecond_times
            if self._stored_type(leaf.path).physical_type == "INT96" and choice.admits(leaf.tags)
        ]
        # Spark has no nanoseconds to lose. Any other writer's times must be read to tell.
        notes = layout.arrow_schema.metadata if self.far_times else None
        is_sparks = any(name.startswith(b"org.apache.spark") for name in notes or ())
        if not (is_sparks or any(map(self._reaches_far, self.far_times))):
            self.far_times = ()
        return bool(self.far_times)

    def _block(self, table: "pyarrow.Table", path: FieldPath) -> Block:
        block = super()._block(table, path)
        return map_items(_signed, block) if path in self.far_times else block

    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]:
        blocks = super()._decoded(paths, runs)
        if runs[-1].stop == len(self):  # A pass in order is done with this file's metadata.
            self.file.drop_handles()
        return blocks

    def _reaches_far(self, path: FieldPath) -> bool:
        first, last = _NANOSECOND_TIMES
        for chunk in range(len(self._ends) - 1):
            times = items_of(self._block(self._table([path], [chunk]), path))
            if ((times < first) | (times > last)).any():
                return True
        return False

    def _stored_type(self, path: FieldPath) -> "pyarrow.parquet.ColumnSchema":
        # The attribute `schema` would make a cycle, which keeps the metadata until a collection.
        schema = pyarrow_module("pyarrow.parquet").ParquetSchema(self._metadata())
        return schema.column(self._places[path])

    def _pieces(self, path: FieldPath) -> "list[pyarrow.parquet.ColumnChunkMetaData]":
        return [group.column(self._places[path]) for group in self._groups() if group.num_rows]

    def _stored_bytes(self, leaf: Leaf) -> int:
        is_plain = pyarrow_module().types.is_primitive(leaf.type) and str(leaf.type) != "null"
        if is_plain and not self._stored_type(leaf.path).max_repetition_level:
            return 0
        item = max(1, leaf.type.bit_width // 8) if is_plain else 0
        pieces = self._pieces(leaf.path)
        return sum(max(p.total_uncompressed_size, p.num_values * item) for p in pieces)

    def _has_gaps(self, path: FieldPath) -> bool:
        column = self._stored_type(path)
        statistics = [piece.statistics for piece in self._pieces(path)]
        counts = [s.null_count if s is not None and s.has_null_count else None for s in statistics]
        if not column.max_definition_level or all(count == 0 for count in counts):
            return False
        # Within lists, the statistics count an empty list as a gap too.
        return (any(counts) and not column.max_repetition_level) or super()._has_gaps(path)

    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table":
        places = sorted(self._places[path] for path in paths)
        metadata, groups = self._metadata_for(chunks)
        if not self.is_remote:  # Arrow then needs Python's lock for none of its reads.
            with pyarrow_module().OSFile(self.file.path) as file:
                table = self._open(file, metadata).read_row_groups(
                    groups, places, use_threads=False
                )
            self.file.check()
            return table
        reader, described = Reader(self.file), map(metadata.row_group, groups)
        with reader.ready(_span(group.column(place)) for group in described for place in places):
            return self._open(reader, metadata).read_row_groups(groups, places, use_threads=False)


def _signed(times: Array) -> Array:
    return np.where(times < _FIRST_JULIAN_DAY, times - _UNSIGNED_EXCESS, times)


def _span(piece: "pyarrow.parquet.ColumnChunkMetaData") -> Span:
    start = min(filter(None, [piece.data_page_offset, piece.dictionary_page_offset]), default=0)
    return start, start + piece.total_compressed_size


def open_parquet(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    reader = _reader_of(footer := read_footer(file))
    contents = _RowGroups(file, footer, reader.metadata).described(_layout_in(reader), choice)
    file.drop_handles()  # Parsed metadata take a kilobyte for each column of each row group.
    return contents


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
