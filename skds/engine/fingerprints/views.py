"""Digests of columns by how they are made, so that no row of a file has to be read."""

import os
import stat
from contextlib import suppress
from functools import partial

import numpy as np

from skds.columns.base import Block, Column, VirtualColumn
from skds.columns.planning import views_in
from skds.columns.reading import chunks
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.engine.fingerprints.values import Digest, digest, place_in_file
from skds.skdict import Value
from skds.values import may_be_text


class ColumnHasher:
    """Hashes columns, and what several of them share only once."""

    def __init__(self, object_digest: Digest) -> None:
        """`object_digest` hashes what is neither a view nor an array, such as a function."""
        self._object_digest = object_digest
        self._known: dict[int, tuple[str, object]] = {}  # The object keeps its id in use.

    def of_column(self, column: Column) -> str:
        # From the bottom up, so that a long chain needs no deep recursion.
        for view in sorted(views_in(column), key=lambda view: getattr(view, "_height", 0)):
            self._digest(view)
        return self._digest(column)

    def _digest(self, value: Value) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = digest(self._description(value)), value
        return self._known[id(value)][0]

    def _description(self, value: Value) -> object:
        if isinstance(value, Source):
            return value.version()
        if isinstance(value, Stored):
            version = self._digest(value.source)
            rows = self._rows(value) if version == digest(None) else version
            return value.name, str(value.dtype), rows
        if isinstance(value, VirtualColumn):
            parts = sorted(value._definition().items())
            return type(value).__name__, [(name, self._digest(part)) for name, part in parts]
        if type(value) in (list, tuple):
            return type(value).__name__, list(map(self._digest, value))
        if isinstance(value, partial):
            pieces = value.func, *value.args, *value.keywords.values()
            return "partial", list(value.keywords), list(map(self._digest, pieces))
        if type(value) is np.ndarray or isinstance(value, np.memmap):
            content = (place_in_file(value) or self._rows(value)) if value.ndim else value
            return str(value.dtype), value.shape, content
        return self._object_digest(value)

    def _rows(self, column: Column) -> str:
        return values_digest(column, self._object_digest)


def values_digest(column: Column, object_digest: Digest) -> str:
    """Hash every value of a column, and the size and time of each file that a value names."""
    hashed = object_digest if column.dtype.hasobject else digest
    return digest(
        [
            (digest(block), hashed(_classes(block)), _file_stamps(block))
            for (block,) in chunks(column)
        ]
    )


def _classes(block: Block) -> list[type]:
    """List the classes of a block's objects, whose methods a function may call."""
    has_objects = isinstance(block, np.ndarray) and block.dtype == object
    return list(dict.fromkeys(map(type, block.flat))) if has_objects else []


def _file_stamps(block: Block) -> list[tuple[int, int]]:
    stamps = []
    if isinstance(block, np.ndarray) and may_be_text(block.dtype):
        for value in block.ravel().tolist():
            if isinstance(value, str | bytes | os.PathLike):
                with suppress(OSError, ValueError):
                    status = os.stat(value)  # noqa: PTH116  (Path takes no bytes)
                    if stat.S_ISREG(status.st_mode):
                        stamps.append((status.st_size, status.st_mtime_ns))
    return stamps
