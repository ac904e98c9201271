"""Memory maps that pickle as a reference to their file."""

import errno
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np

from skds.columns.base import buffers_of
from skds.columns.pages import mapping_of
from skds.errors import changed_file
from skds.system import allow_open_files, is_unwritten
from skds.values import DType

_marks = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_BY_VALUE_BYTES = 1024  # no larger than a reference, and outlives the file


class MappedFile(NamedTuple):
    path: Path
    writable: bool
    stamp: tuple[int, ...] | None
    address: int  # where byte 0 of the file would lie in memory
    scratch_of: int | None  # the process that removes the file once it is unmapped

    def is_rewritten(self) -> bool:
        """Whether the mapped file itself was written to. One that took its name does no harm."""
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return False
        if self.stamp is None or now.st_ino != self.stamp[0] or not now.st_nlink:
            return False
        return self._differs(now)

    def _differs(self, now: os.stat_result) -> bool:
        return _stamp_of(now, self.writable) != self.stamp

    def is_current(self) -> bool:
        return self.stamp is not None and self.stamp == _stamp(self.path, self.writable)


class SavedMapping(MappedFile):
    """A read-only mapping of a saved set's file, whose readers look for changes."""

    status: os.stat_result
    checksum: str  # to verify once the rows are copied, if it is not empty

    def is_rewritten(self) -> bool:
        # A set may have thousands of files, and nearly always nothing has happened to any.
        try:
            is_untouched = _marks(os.stat(str(self.path))) == _marks(self.status)  # noqa: PTH116
        except FileNotFoundError:
            return False
        return not is_untouched and super().is_rewritten()

    def _differs(self, now: os.stat_result) -> bool:
        return super()._differs(now) or not is_unwritten(self.status, now)


def check_files(files: Iterable[MappedFile]) -> None:
    for file in files:
        if file.is_rewritten():
            raise changed_file(file.path)


def _stamp(path: Path, writable: bool) -> tuple[int, ...] | None:
    """What tells this file from another that took its name."""
    try:
        return _stamp_of(path.stat(), writable)
    except FileNotFoundError:
        return None


def _stamp_of(status: os.stat_result, writable: bool) -> tuple[int, ...]:
    return status.st_ino, status.st_size, 0 if writable else status.st_mtime_ns


class MappedArray(np.memmap[Any, DType]):
    """An ``np.memmap`` whose pickle names the file in place of holding its bytes."""

    _origin: MappedFile | None

    def __array_finalize__(self, source: Any) -> None:
        super().__array_finalize__(source)
        self._origin = getattr(source, "_origin", None)

    # numpy turns computed results into plain arrays for memmap itself, but not for subclasses.
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: Any = None) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else plain

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return np.asarray(item) if isinstance(item, MappedArray) and not is_mapped(item) else item

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        origin = self._origin
        if (
            origin is None
            or origin.stamp is None
            or self.nbytes <= _BY_VALUE_BYTES
            or not is_mapped(self)
            # A pool's worker drops its result, and so the file, before the parent can open it.
            or (origin.scratch_of == os.getpid() and multiprocessing.parent_process())
            or origin.stamp != _stamp(origin.path, origin.writable)
        ):
            return np.asarray(self).__reduce_ex__(protocol)
        layout = self.shape, self.dtype, self.ctypes.data - origin.address, self.strides
        checksum = origin.checksum if isinstance(origin, SavedMapping) else None
        return _reopen, (origin.path, origin.writable, origin.stamp, *layout, checksum)


def is_mapped(value: object) -> bool:
    """Whether the values of this entry lie in a mapped file."""
    return any(mapping_of(array) is not None for array in buffers_of(value)[:1])


def mapped_file(array: object) -> MappedFile | None:
    while isinstance(array, np.ndarray) and not isinstance(array, MappedArray):
        array = array.base
    return array._origin if isinstance(array, MappedArray) else None


def mapped_files(value: object) -> list[MappedFile]:
    """Return the files that the arrays of an entry are mapped from."""
    mapped = (array for array in buffers_of(value) if mapping_of(array) is not None)
    return list(filter(None, map(mapped_file, mapped)))


def watch(array: object, checksum: str) -> None:
    """Mark a read-only mapping as one of a saved set, so that its readers look for changes."""
    if isinstance(array, MappedArray) and array._origin and not array._origin.writable:
        array._origin = origin = SavedMapping(*array._origin)
        origin.status, origin.checksum = origin.path.stat(), checksum


def adopt(array: np.memmap[Any, DType], is_scratch: bool = False) -> MappedArray:
    """Give a view of a mapped file the cheap pickle."""
    if isinstance(array, MappedArray) and not is_scratch:
        return array
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    adopted = array.view(MappedArray)
    if root.filename is not None and root.mode != "c":  # private changes are not in the file
        path, writable = Path(root.filename), root.mode != "r"
        address = root.ctypes.data - root.offset
        owner = os.getpid() if is_scratch else None
        adopted._origin = MappedFile(path, writable, _stamp(path, writable), address, owner)
    return adopted


def _reopen(
    path: Path,
    writable: bool,
    stamp: tuple[int, ...],
    shape: tuple[int, ...],
    dtype: DType,
    offset: int,
    strides: tuple[int, ...],
    checksum: str | None = None,
) -> MappedArray:
    mode: Literal["r", "r+"] = "r+" if writable else "r"
    whole = None
    if path.exists():
        with descriptor_room(path):
            whole = adopt(np.memmap(path, np.uint8, mode))
    if whole is None or _stamp(path, writable) != stamp:
        raise FileNotFoundError(
            f"{path} was removed or replaced after a mapping of it was pickled. Such a pickle "
            "only refers to the file: keep the original set alive, or store it with to_npy()."
        )
    if checksum is not None:
        watch(whole, checksum)
    array = np.ndarray(shape, dtype, whole, offset, strides).view(MappedArray)
    vars(array).update(vars(whole))
    return array


def _descriptors_in_use() -> int:
    """Roughly: the lowest free number, past the few gaps that loading a file leaves."""
    with ExitStack() as opened:
        return max(opened.enter_context(Path(os.devnull).open("rb", 0)).fileno() for _ in range(6))


@contextmanager
def descriptor_room(path: Path) -> Iterator[None]:
    """Make room for the descriptor that a mapping keeps open, or explain the limit."""
    try:
        allow_open_files(2 * _descriptors_in_use())
        yield
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        raise OSError(
            errno.EMFILE,
            f"Cannot map {path}: each mapped entry keeps a file open, and the limit is "
            f"{allow_open_files(0)} open files. Raise it (ulimit -n), stack() columns into fewer "
            "entries, or load them into memory with DSS.from_npy()",
        ) from error
