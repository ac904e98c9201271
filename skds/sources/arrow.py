"""Arrow's own files, such as Feather and Hugging Face's, and what Parquet shares with them."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.columns.arrow import field_at, from_arrow
from skds.columns.base import Block, Column, offsets_of
from skds.columns.kinds import map_items
from skds.columns.lazy import Progression
from skds.sources.base import Choice, Contents, FileSource, Path, contents
from skds.sources.files import File
from skds.sources.reader import Reader
from skds.storage.tables import Leaf, is_entry, named_ranges, outline, pyarrow_module
from skds.values import converted

if TYPE_CHECKING:
    import pyarrow


class TableSource(FileSource):
    """A file of Arrow tables end to end, each of which is a chunk."""

    def __init__(self, file: File, lengths: Sequence[int]) -> None:
        super().__init__(file, sum(lengths))
        self._ends = offsets_of(lengths)
        self.borders = np.unique(self._ends)

    @abstractmethod
    def _table(self, paths: Sequence[Path], chunks: Sequence[int]) -> "pyarrow.Table": ...

    @abstractmethod
    def _stored_bytes(self, leaf: Leaf) -> int: ...

    def _has_gaps(self, path: Path) -> bool:
        """Found by reading, for a format whose metadata do not tell."""
        return any(
            _has_nulls(field_at(self._table([path], [chunk])[path[0]], path[1:]))
            for chunk in range(len(self._ends) - 1)
        )

    def contents(self, schema: "pyarrow.Schema", choice: Choice) -> Contents:
        ours, leaves = outline(schema)
        pa = pyarrow_module()
        nothing = pa.table([pa.nulls(0, field.type) for field in schema], schema.names)
        columns: list[tuple[Sequence[Hashable], Column]] = [
            ((name,), Progression(len(self), rows.start, rows.step))
            for name, rows in named_ranges(schema)
            if len(rows) == len(self) and choice.admits([name])
        ]
        for leaf in leaves:
            if is_entry(leaf) and choice.admits(leaf.tags):
                empty = partial(self._empty_of, nothing, leaf)
                columns.append((leaf.tags, self.offer(leaf.path, empty, self._stored_bytes(leaf))))
        return contents(self.file, columns, ours)

    def _empty_of(self, nothing: "pyarrow.Table", leaf: Leaf) -> Block:
        if len(nothing.schema.get_all_field_indices(leaf.path[0])) > 1:
            raise ValueError("two columns have this name")
        if pyarrow_module().types.is_null(leaf.type):
            self._blanks.add(leaf.path)
        block = self._block(nothing, leaf.path)
        if block.dtype.kind in "biu" and self._has_gaps(leaf.path):
            return map_items(lambda items: items.astype(float), block)
        return block

    def _block(self, table: "pyarrow.Table", path: Path) -> Block:
        what = f"{'.'.join(path)!r} of {self.file}"
        return from_arrow(what, field_at(table[path[0]], path[1:]), is_whole=False)

    def _decoded(self, paths: Sequence[Path], start: int, stop: int) -> list[Block]:
        first, last = self._ends.searchsorted(start, "right") - 1, self._ends.searchsorted(stop)
        table, blocks = self._table(paths, range(first, last)), []
        for path in paths:
            try:
                block, dtype = self._block(table, path), self.empty(path).dtype
                blocks.append(map_items(partial(converted, "it", dtype=dtype), block))
            except ValueError as error:
                raise ValueError(f"in {'.'.join(path)!r}, {error}") from error
        if table.nbytes > budgets.PASS_BYTES:  # Arrow would keep what decoding so much took.
            pyarrow_module().default_memory_pool().release_unused()
        return blocks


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

    def _reader(self) -> Reader:
        return self.file.handle(Reader, lambda: Reader(self.file))

    def _streamed(self) -> "list[pyarrow.RecordBatch]":
        return self.file.handle("batches", lambda: list(self._opened([])))

    def _table(self, paths: Sequence[Path], chunks: Sequence[int]) -> "pyarrow.Table":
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


def open_arrow(file: File, inner: str | None, choice: Choice) -> Contents:
    source = _Batches(file)
    return source.contents(source.schema, choice)
