"""Writing one entry to ``.npy`` files, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, chunks, is_ragged, no_rows
from skds.columns.convert import common_dtype, refuse_mask
from skds.columns.ragged import Ragged
from skds.keys import Key, show
from skds.progress import Advance

# numpy's default refuses the header of a structured array with a few hundred fields.
MAX_HEADER_BYTES = 1 << 20
_WIDEST_COUNT = 20


def refuse_unstorable(key: Key, column: Column) -> None:
    refuse_mask(key, column)
    if column.dtype.hasobject:
        raise TypeError(
            f"{show(key)} holds Python objects ({column.dtype}), and skds stores no pickles. "
            "Convert it: np.array(values.tolist()) for text, Ragged.from_rows() for uneven rows."
        )


def header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """An npy header whose length does not depend on the row count, so it can be rewritten."""
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    text = repr(fields).encode() + b" " * (_WIDEST_COUNT - len(str(shape[0])) if shape else 0)
    version, size_bytes = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    magic = np.lib.format.magic(version, 0)
    text += b" " * (-(len(magic) + size_bytes + len(text) + 1) % 64) + b"\n"
    return magic + len(text).to_bytes(size_bytes, "little") + text


def raw_bytes(block: Array) -> Any:
    return np.ascontiguousarray(block).reshape(-1).view(np.uint8).data if block.nbytes else b""


class _GrowingFile:
    """An npy file that is whole after each append, and holds no descriptor in between."""

    def __init__(self, path: Path, empty: Array, mode: int) -> None:
        self.path = path
        self.empty = empty
        self.rows = 0
        path.touch(mode, exist_ok=False)
        path.write_bytes(header(empty.dtype, empty.shape))

    def append(self, block: Array) -> None:
        self.rows += len(block)
        # Written, not mapped: a full disk under a mapping is SIGBUS rather than OSError.
        with self.path.open("r+b") as file:
            file.write(header(self.empty.dtype, (self.rows, *self.empty.shape[1:])))
            file.seek(0, 2)
            file.write(raw_bytes(block.astype(self.empty.dtype, copy=False)))

    def widened(self, dtype: np.dtype[Any]) -> "_GrowingFile":
        narrow = self.path.rename(self.path.with_suffix(".narrow"))
        old = np.load(narrow, mmap_mode="r", max_header_size=MAX_HEADER_BYTES)
        wide = _GrowingFile(self.path, np.zeros(self.empty.shape, dtype), narrow.stat().st_mode)
        narrow.unlink()
        for (block,) in chunks(old, widen=dtype.itemsize // old.itemsize + 1):
            wide.append(block)
        return wide


class EntryWriter:
    """Appends rows to an entry's file, and to its offsets file if it is ragged."""

    def __init__(self, key: Key, first: Column, path: Path, offsets_path: Path, mode: int) -> None:
        refuse_unstorable(key, first)
        self._key = key
        empty = no_rows(first)
        self._offsets = None
        with self._naming_failures(path):
            self._values = _GrowingFile(
                path, np.array(empty.values if is_ragged(first) else empty), mode
            )
            if is_ragged(first):
                self._offsets = _GrowingFile(offsets_path, np.zeros(0, np.int64), mode)
                self._offsets.append(np.zeros(1, np.int64))

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in (self._values, self._offsets) if file is not None]

    def append(self, column: Column, advance: Advance = lambda rows: None) -> None:
        refuse_unstorable(self._key, column)
        written = self._written()
        dtype = common_dtype(self._key, {"the earlier rows": written, "these rows": column})
        with self._naming_failures(self._values.path):
            if dtype != written.dtype:  # such as strings that have grown longer
                self._values = self._values.widened(dtype)
            for (block,) in chunks(column):
                if self._offsets is not None:
                    self._offsets.append(self._values.rows + block.offsets[1:])
                self._values.append(block if self._offsets is None else block.values)
                advance(len(block))

    def _written(self) -> Column:
        """A stand-in with the dtype and row shape of the file, and a row if that has any."""
        empty = self._values.empty
        values = np.zeros((min(1, self._values.rows), *empty.shape[1:]), empty.dtype)
        return values if self._offsets is None else Ragged(values, [0, len(values)])

    @contextmanager
    def _naming_failures(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"{error.strerror or error}, while writing {show(self._key)}"
            raise OSError(error.errno, message, str(path)) from error
