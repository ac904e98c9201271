"""Prepared rows that wait in a temporary file."""

import io
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

from skds.columns.base import Column
from skds.system import allow_open_files

_ALIGNMENT = 64


class OnDisk:
    """Columns whose arrays lie in a file, which is mapped only while they are in use."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        allow_open_files(4 * self._file.fileno())
        self._places: list[slice] = []
        self._functions: list[object] = []
        pickler: Any = _Pickler(rest := io.BytesIO(), 5, buffer_callback=self._write)
        pickler.functions = self._functions
        pickler.dump(columns)
        self._rest = rest.getvalue()
        self._file.write(b"\0")  # An empty file cannot be mapped.
        self._file.flush()

    def _write(self, buffer: pickle.PickleBuffer) -> None:
        start = self._file.tell()
        self._places.append(slice(start, start + self._file.write(buffer.raw())))
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))

    def mapped(self) -> Sequence[Column]:
        mapped = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        buffers = [mapped[place] for place in self._places]
        unpickler: Any = _Unpickler(io.BytesIO(self._rest), buffers=buffers)
        unpickler.functions = self._functions
        return unpickler.load()


class _Pickler(pickle.Pickler):
    """Leaves functions in memory, since those of a view may be lambdas or hold a model."""

    functions: list[object]

    def persistent_id(self, value: object) -> int | None:
        if not callable(value) or isinstance(value, type):
            return None
        self.functions.append(value)
        return len(self.functions) - 1


class _Unpickler(pickle.Unpickler):
    functions: list[object]

    def persistent_load(self, number: int) -> object:
        return self.functions[number]
