"""Writing one entry, of any kind, to the npy files that its kind makes of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np

from skds.columns.base import Column, no_rows
from skds.columns.checks import refuse_mask
from skds.columns.convert import as_column, has_rows
from skds.columns.joining import joint_dtype, may_be_ragged, of_one_shape
from skds.columns.kinds import decoded, kind_of
from skds.columns.lazy import Joined
from skds.columns.reading import chunks
from skds.io.manifest import file_name, stored_tags
from skds.io.npy_file import GrowingFile, load_npy_file
from skds.keys import Key, show
from skds.progress import Advance
from skds.skdict import Value
from skds.values import Array, is_extension


def storable(data: Mapping[Key, Value]) -> dict[Key, Column]:
    """The entries as columns, or as 0-d arrays if single values, checked before any is written."""
    checked: dict[Key, Column] = {}
    for key, value in data.items():
        stored_tags(key)
        if has_rows(value) or isinstance(value, tuple):
            checked[key] = as_column(key, value)
            refuse_mask(key, checked[key])
            continue
        single = checked[key] = np.asanyarray(value)
        refuse_mask(key, single[None])
        is_cut = isinstance(value, str | bytes) and single.item() != value
        if single.dtype.hasobject or is_extension(single.dtype) or is_cut:
            raise TypeError(
                f"{show(key)} is a single {type(value).__name__} that an npy file would not give "
                "back. Put it in a list, or in attrs."
            )
    return checked


@contextmanager
def naming_failures(key: Key, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.strerror or error}, while writing {show(key)}"
        raise OSError(error.errno, message, str(path)) from error
    except (TypeError, UnicodeError) as error:
        if show(key) in str(error):
            raise
        raise TypeError(f"Cannot store {show(key)}: {str(error).rstrip('.')}.") from error


def _mapped(path: Path) -> Array:
    return load_npy_file(path, {"mmap_mode": "r"})


class EntryWriter:
    """Appends rows to an entry's files, and rewrites them if later rows need a wider type."""

    def __init__(self, key: Key, first: Column, stem: Path, mode: int) -> None:
        self._key, self._stem, self._mode = key, stem, mode
        self._is_loose = True  # whether all rows so far may be of one length by chance
        refuse_mask(key, first)
        with naming_failures(key, stem):
            self._start(first)

    def _start(self, like: Column) -> None:
        self._empty = no_rows(like)
        self._kind = kind_of(self._empty)
        self.form, self.rows = self._kind.form(self._empty), 0
        self._files: dict[str, GrowingFile] = {}
        self._ends: dict[str, int] = {}
        for role, array in self._kind.encode(show(self._key), self._empty).items():
            path = self._stem.with_name(file_name(self._stem.name, role))
            self._files[role] = GrowingFile(path, array, self._mode)
            self._files[role].append(array)
            if role.endswith("offsets"):
                self._ends[role] = 0

    @property
    def paths(self) -> dict[str, Path]:
        return {role: file.path for role, file in self._files.items()}

    def column(self, opened: Callable[[Path], Array] = _mapped) -> Column:
        """What has been written, read back."""
        return decoded(self.form, list(map(opened, self.paths.values())))

    def append(self, value: Value, advance: Advance = lambda rows: None) -> None:
        column = as_column(self._key, value)
        refuse_mask(self._key, column)
        self._is_loose &= may_be_ragged(value, column)
        with naming_failures(self._key, self._stem):
            if (column.dtype, column.shape[1:]) != (self._empty.dtype, self._empty.shape[1:]):
                column = self._fitted(column)
            self._write(column, advance)

    def _fitted(self, column: Column) -> Column:
        """`column` in the form of the files, after any change that those need."""
        earlier, later = self._alike(self.column(), column)
        if (earlier.dtype, earlier.shape[1:]) == (self._empty.dtype, self._empty.shape[1:]):
            return later
        del earlier  # Windows moves no file that is mapped
        old = [path.rename(path.with_suffix(".old")) for path in self.paths.values()]
        earlier = self._alike(decoded(self.form, list(map(_mapped, old))), column)[0]
        self._start(earlier)
        self._write(earlier)
        del earlier
        for path in old:
            path.unlink()
        return later

    def _alike(self, earlier: Column, later: Column) -> list[Column]:
        named = {"the earlier rows": earlier, "these rows": later}
        pieces = of_one_shape(self._key, named, self._is_loose)
        dtype = joint_dtype(self._key, named)
        empties = [deepcopy(no_rows(piece)) for piece in pieces.values()]  # which map no file
        return [Joined([piece, *empties], dtype, show(self._key)) for piece in pieces.values()]

    def _write(self, column: Column, advance: Advance = lambda rows: None) -> None:
        for (block,) in chunks(column):
            for role, array in self._kind.encode(show(self._key), block).items():
                if role in self._ends:
                    shifted = self._ends[role] + array
                    array, self._ends[role] = shifted[1:], shifted[-1]
                self._files[role].append(array)
            self.rows += len(block)
            advance(len(block))
