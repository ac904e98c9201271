"""Saved copies of whole sets, each named by a digest of all that its rows were made from."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from skds.columns.base import Column, VirtualColumn
from skds.columns.mapped import is_mapped, mapped_file
from skds.columns.reading import views_in
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.engine.fingerprints import digest, source_digest
from skds.errors import StorageError
from skds.formats.npy.reading import load
from skds.formats.npy.saving import save
from skds.io.entries import storable
from skds.io.manifest import MANIFEST
from skds.keys import Key, show
from skds.schema import Schema, schema_of
from skds.skdict import Value
from skds.values import Array, may_be_text

# The attributes of views that only speed up their reading, or that follow from the others.
_DERIVED = {
    "_empty",
    "_row_bytes",
    "_chunked_bytes",
    "_height",
    "_is_even",
    "_within",
    "_routing",
    "_route",
    "_gatherer",
    "_files",
}


class _Lineage:
    """Digests of columns by how they are made, so that no row of a file has to be read."""

    def __init__(self, has_version: bool) -> None:
        self._has_version = has_version
        self._known: dict[int, tuple[str, object]] = {}  # The object keeps its id in use.

    def of_entry(self, key: Key, column: Column) -> str:
        try:
            # From the bottom up, so that a long chain needs no deep recursion.
            for view in sorted(views_in(column), key=lambda view: getattr(view, "_height", 0)):
                self.of(view)
        except _Opaque as error:
            raise TypeError(
                f"Cannot tell when {show(key)} changes, since its function uses something opaque "
                f"({error}). Pass version=, and change that whenever the function's results would."
            ) from None
        return self.of(column)

    def of(self, value: Value) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = digest(self._described(value)), value
        return self._known[id(value)][0]

    def _described(self, value: Value) -> object:
        if isinstance(value, Stored):
            return value.name, str(value.dtype), self._version(value.source) or source_digest(value)
        if isinstance(value, VirtualColumn):
            own = {
                name: self.of(item) for name, item in vars(value).items() if name not in _DERIVED
            }
            return type(value).__name__, sorted(own.items())
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        if isinstance(value, np.ndarray) and value.ndim:
            return str(value.dtype), value.shape, _place_in_file(value) or source_digest(value)
        return self._function(value) if callable(value) else value

    def _version(self, source: Source) -> str:
        if id(source) not in self._known:
            version = source.version()
            self._known[id(source)] = "" if version is None else digest(version), source
        return self._known[id(source)][0]

    def _function(self, func: Value) -> object:
        try:
            if (found := digest(func)) == digest(func):
                return found
            cause = "it looks different each time"
        except Exception as error:
            cause = str(error)
        if not self._has_version:
            raise _Opaque(cause)
        if isinstance(func, partial):  # What can be seen of it still counts.
            return [self._function(own) for own in (func.func, *func.args, *func.keywords.values())]
        return getattr(func, "__code__", type(func).__qualname__)


class _Opaque(Exception):
    """A function holds something that has no digest, such as a lock or a connection."""


def _place_in_file(array: Array) -> object:
    """For an array that is mapped from a file which it cannot change: that file's version."""
    file = mapped_file(array) if is_mapped(array) else None
    if file is None or file.writable or not file.is_current() or may_be_text(array.dtype):
        return None
    return str(file.path), file.stamp, array.ctypes.data - file.address, array.strides


def saved_copy(
    data: Mapping[Key, Value], folder: Path, version: str | int | None
) -> tuple[Schema, dict[Key, Value]]:
    if not isinstance(version, str | int | None):
        raise TypeError(f"version must be text or a whole number, got {version!r:.60}.")
    lineage = _Lineage(version is not None)
    entries = [(key, lineage.of_entry(key, column)) for key, column in storable(data).items()]
    path = folder / f"skds-{digest((entries, schema_of(data).to_json(), version))}"

    def mapped() -> tuple[Schema, dict[Key, Value]] | None:
        with suppress(FileNotFoundError, StorageError):  # A damaged copy is made again.
            if (path / MANIFEST).exists():
                return load(path, "_", verify=False, options={"mmap_mode": "r"})
        return None

    if found := mapped():  # This needs no lock, so a folder that is read-only works.
        return found
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{path.name}.lock"):
        if found := mapped():
            return found
        save(data, path, "_", clean=True, force=True)
        return load(path, "_", verify=False, options={"mmap_mode": "r"})
