"""Arrow's own files and streams, such as Feather and Hugging Face's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from skds.columns.arrow import (
    pyarrow_module,
)
from skds.formats.arrow_schema import Leaf, layout_of
from skds.formats.arrow_source import TableSource
from skds.formats.base import ColumnFilter, Contents, FieldPath
from skds.io.files import File
from skds.io.reader import Reader

if TYPE_CHECKING:
    import pyarrow


class _Batches(TableSource):
    """Record batches. Their metadata give no row counts or gaps, so opening reads a column."""

    def __init__(self, file: File) -> None:
        self.file, self._is_stream = file, file.read(0, min(6, file.size)) != b"ARROW1"
        if self._is_stream and file.store.is_remote:
            raise ValueError("an Arrow stream has no index. Download it, or convert it to Parquet.")
        reader = self._open([])
        self.schema = reader.schema
        count = len(self._streamed()) if self._is_stream else reader.num_record_batches
        widths = [getattr(f.type, "num_buffers", 3) + 4 * f.type.num_fields for f in self.schema]
        lightest = [(self.schema.names[int(np.argmin(widths))],)] if widths else []
        super().__init__(file, [len(self._table(lightest, range(i, i + 1))) for i in range(count)])

    def _open(self, fields: list[int]) -> "pyarrow.RecordBatchFileReader":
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
        return self.file.handle("batches", lambda: list(self._open([])))

    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table":
        if self._is_stream:
            self.file.check()  # a mapping of a file that has shrunk would end the process
            batches = [self._streamed()[chunk] for chunk in chunks]
        else:
            reader = self._open(sorted({self.schema.names.index(path[0]) for path in paths}))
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
    return source.contents(layout_of(source.schema), choice)
