"""Digests that tell whether data or a function is still the same, in any process."""

import hashlib
import os
import pickle
import stat
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from skds.columns.base import Block, Column, VirtualColumn, buffers_of, nominal_row_bytes, read
from skds.columns.kinds import map_items
from skds.columns.lazy import Selected
from skds.columns.reading import chunked_bytes, chunks, read_together, roots, views_in
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.keys import Key, key_order, show
from skds.values import Array, may_be_text

_SAMPLED_RUNS = 64
_SAMPLED_ROWS = 1 << 20  # of an index
_ROWS_AT_A_PLACE = 64
_SAMPLED_RUN_BYTES = 64 << 10
_USUAL_FOLDER_BYTES = 4096  # A folder's own size depends on the file system.


def digest(value: object) -> str:
    hashed = hashlib.sha256()
    _CodePickler(SimpleNamespace(write=hashed.update)).dump(value)
    return hashed.hexdigest()[:32]


def _is_library(module: object) -> bool:
    package = getattr(module, "__name__", "__main__").partition(".")[0]
    if package in ("__main__", "skds"):
        return package == "skds"
    path = getattr(module, "__file__", None)
    return path is None or "-packages" in path or path.startswith(sysconfig.get_path("stdlib"))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _counts(name: str, member: object) -> bool:
    """Whether a member of a class may bear on its results. A private lock or the like does not."""
    if callable(member) or name[0] != "_" or isinstance(member, property | classmethod):
        return True
    try:
        return not name.startswith("__") and bool(pickle.dumps(member))
    except Exception:
        return False


class _CodePickler(pickle.Pickler):
    """Writes what a function does and reads, where pickle would write just its name."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # else the output would depend on which objects are identical
        self._seen: set[object] = set()

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, set | frozenset):
            return sorted(map(digest, value))
        if isinstance(value, VirtualColumn) and (buffers := buffers_of(value)):
            return tuple(buffers)
        if isinstance(value, np.ma.MaskedArray):
            return value.data, np.ma.getmaskarray(value)
        if isinstance(value, np.ndarray | np.generic):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return str(value.dtype), value.shape, content
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, ModuleType):
            package = sys.modules.get(value.__name__.partition(".")[0])
            return value.__name__, str(getattr(package, "__version__", ""))
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        return [value.__wrapped__] if hasattr(type(value), "cache_info") else None

    def _definition(self, value: FunctionType | type) -> object:
        if value in self._seen:
            return [value.__qualname__]
        self._seen.add(value)
        module = sys.modules.get(value.__module__)
        if _is_library(module) and "<" not in value.__qualname__:  # not a closure or a lambda
            return module, value.__qualname__
        if isinstance(value, type):
            return value.__bases__, [item for item in vars(value).items() if _counts(*item)]
        names = sorted(_names_in(value.__code__))
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                used.append(cell.cell_contents)
        for item in used:  # grows, to follow package.module.function
            if isinstance(item, ModuleType) and not _is_library(item):
                found = (vars(item).get(name) for name in names)
                used.extend([m for m in found if m is not None and all(m is not u for u in used)])
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), used


def _file_stamps(values: Block) -> list[tuple[int, int]]:
    stamps = []
    if isinstance(values, np.ndarray) and may_be_text(values.dtype):
        for value in values.ravel().tolist():
            if isinstance(value, str | bytes | os.PathLike):
                with suppress(OSError, ValueError):
                    status = os.stat(value)  # noqa: PTH116  (Path takes no bytes)
                    if stat.S_ISREG(status.st_mode):
                        stamps.append((status.st_size, status.st_mtime_ns))
    return stamps


def source_digest(column: Column) -> str:
    """Of every value, and of the size and time of each file that a value names."""
    return digest([digest((block, _file_stamps(block))) for (block,) in chunks(column)])


def _sampled_runs(column: Column) -> list[slice]:
    size = max(1, _SAMPLED_RUN_BYTES // nominal_row_bytes(column))
    if len(column) <= size * _SAMPLED_RUNS:
        return [slice(None)]
    starts = (i * (len(column) - size) // (_SAMPLED_RUNS - 1) for i in range(_SAMPLED_RUNS))
    return [slice(start, start + size) for start in starts]


def _without_padding(values: Array) -> Array:
    """The bytes between the fields of a record are whatever the memory held."""
    if values.dtype.names is None:
        return values
    zeroed = np.zeros(values.shape, values.dtype)
    for name in values.dtype.names:
        zeroed[name] = _without_padding(values[name])
    return zeroed


def rows_digest(columns: Mapping[Key, Column]) -> str:
    """What `sampled_digest` leaves out for chunked files: which rows, and some of their values."""
    views = [view for c in columns.values() if chunked_bytes(c) for view in views_in(c)]
    indices = {id(view.index): view.index for view in views if isinstance(view, Selected)}
    chosen = {digest(index[:: 1 + len(index) // _SAMPLED_ROWS]) for index in indices.values()}
    by_source: dict[Source, list[Column]] = {}
    for column in filter(chunked_bytes, columns.values()):
        stored = [root for root in roots(column) if isinstance(root, Stored) and len(root)]
        for root in (stored[i] for i in _ends_and_middle(len(stored))):
            by_source.setdefault(root.source, []).append(root)
    values = set()
    for own in by_source.values():
        size = min(_ROWS_AT_A_PLACE, 1 + _SAMPLED_RUN_BYTES // sum(map(nominal_row_bytes, own)))
        size = min(size, len(own[0]))
        starts = _ends_and_middle(len(own[0]) - size + 1)
        rows = np.add.outer(starts, np.arange(size)).ravel()
        values |= {digest(map_items(_without_padding, b)) for b in read_together(own, rows)}
    return digest((chosen, values))


def _ends_and_middle(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1}) if count else []


def released_digests(columns: Mapping[Key, Column]) -> Iterator[str]:
    """`sampled_digest` as the states of the first and the second release hold it."""
    yield sampled_digest(columns, with_padding=True)
    yield sampled_digest(columns, with_folder_sizes=True)


def sampled_digest(
    columns: Mapping[Key, Column], with_padding: bool = False, with_folder_sizes: bool = False
) -> str:
    """Of the keys and a few megabytes of each entry."""

    def mark(source: Source) -> object:
        is_own = with_folder_sizes or not source.is_folder
        return source.fingerprint if is_own else _USUAL_FOLDER_BYTES

    def sampled(column: Column) -> list[str]:
        if chunked_bytes(column):  # where a sample would cost dozens of whole chunks
            marks = [mark(root.source) for root in roots(column) if isinstance(root, Stored)]
            return [digest((column.shape, str(column.dtype), marks))]
        blocks = (read(column, run) for run in _sampled_runs(column))
        return [digest(b if with_padding else map_items(_without_padding, b)) for b in blocks]

    return digest([(show(key), sampled(columns[key])) for key in sorted(columns, key=key_order)])
