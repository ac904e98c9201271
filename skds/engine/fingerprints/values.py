"""Digests of values. Loader states hold these, so what they hash must not change."""

import hashlib
import pickle
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from skds.columns.base import VirtualColumn, buffers_of
from skds.columns.mapped import is_mapped, mapped_file
from skds.values import Array, may_be_text

Digest: TypeAlias = Callable[[object], str]


def digest(value: object) -> str:
    """Hash a value by its content. Functions and classes count by their names alone."""
    return Hasher().digest(value)


def place_in_file(array: Array) -> object:
    """Return the file, its version and the place of an array that is mapped read-only."""
    file = mapped_file(array) if is_mapped(array) else None
    if file is None or file.writable or not file.is_current() or may_be_text(array.dtype):
        return None
    return str(file.path), file.stamp, array.ctypes.data - file.address, array.strides


class Hasher:
    """Hashes the pickle of a value, with stand-ins for what pickles differently each time."""

    def digest(self, value: object) -> str:
        hashed = hashlib.sha256()
        pickler = _Pickler(SimpleNamespace(write=hashed.update), protocol=5)
        pickler.fast = True  # Else the output would depend on which objects are identical.
        pickler.hasher = self
        pickler.dump(value)
        return hashed.hexdigest()[:32]

    def stand_in(self, value: Any) -> object:
        """Return what to hash in place of `value`, or None to pickle it."""
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, VirtualColumn) and (buffers := buffers_of(value)):
            return tuple(buffers)
        if isinstance(value, np.ma.MaskedArray):
            return value.data, np.ma.getmaskarray(value)
        if isinstance(value, np.ndarray | np.generic):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return str(value.dtype), value.shape, content
        if isinstance(value, FunctionType | type):
            return value.__module__, value.__qualname__
        return None


class _Pickler(pickle.Pickler):
    hasher: Hasher

    def persistent_id(self, value: object) -> object:
        return None if type(value) in (int, float) else self.hasher.stand_in(value)
