"""What the formats of plain arrays share: npy, HDF5 and Zarr."""

import math
from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import getitem

import numpy as np

from skds import budgets
from skds.columns.base import Block, Column, no_rows, read, row_bytes
from skds.columns.kinds import decoded
from skds.columns.kinds.base import Form
from skds.columns.source import ends_of, regular_borders
from skds.formats.base import FieldPath, FileSource
from skds.io.files import File
from skds.schema import is_json
from skds.skdict import Value
from skds.values import Array, DType

_FEWEST_REQUESTS = 256


def _fields(dtype: DType) -> Iterator[FieldPath]:
    if dtype.base.names is None:
        yield ()
    for name in dtype.base.names or ():
        yield from ((name, *path) for path in _fields(dtype.base[name]))


class ArraySource(FileSource):
    """One stored array. Each field of a compound type is a column."""

    dimensions: tuple[str, ...] = ()  # their names, where a convention gives them

    def __init__(self, file: File, path: FieldPath, shape: tuple[int, ...], dtype: DType) -> None:
        super().__init__(file, shape[0])
        self.path, self.shape, self.dtype = path, shape, dtype
        self.width = max(1, math.prod(shape[1:]) * dtype.itemsize)

    @abstractmethod
    def _rows(self, start: int, stop: int) -> Block: ...

    def _nothing(self) -> Block:
        return np.empty((0, *self.shape[1:]), self.dtype)

    def field(self, records: Block, name: Hashable) -> Block:
        return reduce(getitem, name[len(self.path) :], records)  # type: ignore[index]

    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]:
        block = self._rows(*ends_of(runs))
        return [self.field(block, path) for path in paths]

    def records_of(self, names: Collection[Hashable]) -> Hashable | None:
        is_plain = self.dtype.names is not None and not self.dtype.hasobject
        return self.path if is_plain and 2 * sum(map(self.row_bytes, names)) > self.width else None

    def empty(self, name: Hashable) -> Block:
        return self._empties[name] if name in self._empties else self._nothing()

    def row_bytes(self, name: Hashable) -> int:
        return self._widths.get(name, self.width)

    def whole(self, stored_bytes: int = 0) -> Column:
        return self.offer(self.path, self._nothing, stored_bytes)

    def paths(self) -> Iterator[FieldPath]:
        return (self.path + field for field in _fields(self.dtype))

    def columns(self, stored_bytes: int = 0) -> Iterator[tuple[FieldPath, Column]]:
        for path in self.paths():
            empty = partial(lambda path: self.field(self._nothing(), path), path)
            yield path, self.offer(path, empty, stored_bytes)


class Raw(ArraySource):
    """An array that lies in a file as it would in memory. On a local disk it is mapped."""

    def __init__(
        self,
        file: File,
        path: FieldPath,
        shape: tuple[int, ...],
        dtype: DType,
        offset: int,
        is_fortran: bool = False,
    ) -> None:
        super().__init__(file, path, shape, dtype)
        self._offset, self._is_fortran = offset, is_fortran
        self.can_crop = not self.is_remote and dtype.names is None
        if is_fortran and self.is_remote and len(shape) > 1:
            self.borders = regular_borders(len(self), len(self))  # as no row lies in one place

    def _over(self, buffer: Array | bytes, offset: int, count: int) -> Array:
        shape, order = (count, *self.shape[1:]), "F" if self._is_fortran else "C"
        return np.ndarray(shape, self.dtype, buffer, offset, order=order)  # type: ignore[arg-type]

    def version(self) -> object:
        return self._version_of([self.file], self._offset)

    def _rows(self, start: int, stop: int) -> Array:
        if not self.is_remote:
            return self._gathered(np.arange(start, stop))
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        content = self.file.read(self._offset + start * size, self._offset + stop * size)
        block = self._over(content, 0, stop - start)
        return block if self.borders is not None else block.copy()

    def mapped(self) -> Array:
        self.file.check()  # a mapping of a file that has shrunk would end the process
        mapped = self.file.handle(np.memmap, lambda: np.memmap(self.file.path, np.uint8, "r"))
        return self._over(mapped, self._offset, len(self))

    def crop(self, window: tuple[slice, ...]) -> Array:
        return self.mapped()[window]

    def _gathered(self, rows: Array) -> Array:
        block = read(self.mapped(), rows)
        self.file.check()
        return block

    def take(self, names: Sequence[Hashable], rows: Array) -> list[Block]:
        if self.is_remote:
            return super().take(names, rows)
        block = self._gathered(rows)
        return [self.field(block, name) for name in names]


class Encoded(ArraySource):
    """An entry that skds stored as several arrays, such as text. It reads their offsets at once."""

    def __init__(self, file: File, path: FieldPath, form: Form, arrays: Sequence[Column]) -> None:
        self._column = decoded(form, arrays)
        super().__init__(file, path, (len(self._column),), self._column.dtype)
        self.width = row_bytes(self._column)

    def _nothing(self) -> Block:
        return no_rows(self._column)

    def version(self) -> object:
        return None  # Its arrays may lie in other files.

    def _rows(self, start: int, stop: int) -> Block:
        return read(self._column, slice(start, stop))

    def whole(self, stored_bytes: int = 0) -> Column:
        return super().whole(self.width * len(self))


def give_chunks(sources: Iterable[ArraySource]) -> None:
    """Cut remote arrays that have no chunks, so that those of one table are cut alike."""
    tables: dict[int, list[ArraySource]] = {}
    for source in sources:
        tables.setdefault(len(source), []).append(source)
    for count, table in tables.items():
        widest = max(table, key=lambda source: source.width)
        wanted = count * widest.width // _FEWEST_REQUESTS
        size = (
            min(max(wanted, budgets.REQUEST_BYTES.start), budgets.REQUEST_BYTES.stop)
            // widest.width
        )
        borders = regular_borders(count, size) if widest.borders is None else widest.borders
        for source in table:
            if source.borders is None and source.is_remote:
                source.borders = borders


def units_of(attrs: Mapping[str, Value]) -> str:
    """Return what must be alike in two files for their stored numbers to be joined."""

    def text(name: str) -> str:
        value = attrs.get(name, "")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    is_time = " since " in text("units") or "timedelta" in text("dtype")
    packing = [f"{name} {text(name)}" for name in ("scale_factor", "add_offset") if name in attrs]
    return ", ".join([text("units"), *packing] if is_time else packing)


def plain_attrs(attrs: Mapping[str, Value]) -> dict[str, Value]:
    """Keep the attributes that JSON can hold."""
    plain = {name: v.tolist() if hasattr(v, "tolist") else v for name, v in attrs.items()}
    return {name: value for name, value in plain.items() if is_json({name: value})}
