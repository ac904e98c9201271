"""Columns that stay in their files, and are read only where rows are asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from skds.columns.base import Block, Rows, Shape, in_order, numbers_of, read, row_bytes
from skds.columns.kinds import kind_of
from skds.columns.reading import LazyColumn, Plan, Shared
from skds.values import Array, DType

_RUN_BYTES = 8 << 20
_BRIDGED_BYTES = 4 << 10  # reading a gap this small is cheaper than another call


class Source(ABC):
    """Named columns that share their rows. It must pickle, and reopen its file when it is read."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def empty(self, name: str) -> Block:
        """A block with no rows, which shows the column's kind, dtype and row shape."""

    @abstractmethod
    def borders(self, name: str) -> Array | None:
        """The first row of each chunk and then the row count, or None if single rows are cheap."""

    @abstractmethod
    def read(self, names: Sequence[str], start: int, stop: int) -> list[Block]:
        """A run of rows of each of these columns."""

    def row_bytes(self, name: str) -> int:
        return row_bytes(self.empty(name))


class Stored(LazyColumn):
    """One column of a source."""

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.name = source, name
        self._empty = source.empty(name)
        super().__init__(len(source), [])

    @cached_property
    def _row_bytes(self) -> int:
        return self.source.row_bytes(self.name)

    def _plan(self, rows: Rows, shared: Shared) -> Plan:
        # All plans are made before any is carried out, so the first to read reads for all.
        request = shared.once(
            ("source", id(self.source)), rows, lambda: _Request(self.source, rows)
        )
        request.names.append(self.name)
        return Plan([], lambda: request.blocks[self.name])


class _Request:
    """Some rows of several columns of a source, read in sorted runs."""

    def __init__(self, source: Source, rows: Rows) -> None:
        self._source, self._rows = source, rows
        self.names: list[str] = []

    @cached_property
    def blocks(self) -> dict[str, Block]:
        source, names = self._source, list(dict.fromkeys(self.names))
        numbers, places = in_order(numbers_of(self._rows, len(source)))
        pieces = []
        for rows in self._runs(numbers):
            blocks = source.read(names, int(rows[0]), int(rows[-1]) + 1)
            pieces.append([read(block, rows - rows[0]) for block in blocks])
        found = {}
        for name, own in zip(names, zip(*pieces, strict=True), strict=True):
            empty = source.empty(name)
            block = kind_of(empty).join(repr(name), own, empty.dtype)
            found[name] = block if places is None else read(block, places)
        return found

    def _runs(self, numbers: Array) -> Iterator[Array]:
        width = sum(map(self._source.row_bytes, self.names))
        borders = self._source.borders(max(self.names, key=self._source.row_bytes))
        if borders is None:
            firsts, is_apart = numbers, np.diff(numbers) > 1 + _BRIDGED_BYTES // width
        else:
            chunks = np.searchsorted(borders, numbers, side="right") - 1
            firsts, is_apart = borders[chunks], np.diff(chunks) > 1
        is_apart |= np.diff(firsts // max(1, _RUN_BYTES // width)) > 0
        ends = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(numbers)]
        return (numbers[start:stop] for start, stop in pairwise(ends))


class Sliceable(Protocol):
    """An array of another library, such as Zarr or h5py."""

    shape: Shape
    dtype: DType

    def __getitem__(self, rows: slice, /) -> Block: ...


class Sliced(Source):
    """A source of one such array."""

    def __init__(self, array: Sliceable) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.shape[0]

    def empty(self, name: str) -> Block:
        return np.empty((0, *self._array.shape[1:]), self._array.dtype)

    def borders(self, name: str) -> Array | None:
        chunks = getattr(self._array, "chunks", None)
        if not isinstance(chunks, tuple) or not chunks:
            return None
        if isinstance(chunks[0], tuple):  # as Dask gives them
            return np.cumsum([0, *chunks[0]])
        return np.append(np.arange(0, len(self), chunks[0]), len(self))

    def read(self, names: Sequence[str], start: int, stop: int) -> list[Block]:
        return [np.asanyarray(self._array[start:stop])]
