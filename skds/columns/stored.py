"""Columns that stay in their files, and are read only where rows are asked for."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Protocol, cast
from weakref import WeakValueDictionary

import numpy as np

from skds.arguments import library_of, optional_module
from skds.columns.base import (
    Block,
    Rows,
    Shape,
    read,
)
from skds.columns.planning import Need, ReadMemo, ReadPlan, Use
from skds.columns.requests import Request, block_of
from skds.columns.source import Source, ends_of, regular_borders
from skds.columns.view import LazyColumn
from skds.values import Array, DType


class Stored(LazyColumn):
    """One column of a source. A set may have a million of these, so it caches nothing."""

    _height, _is_even, _is_held_as_view, _unwatched = 1, True, False, ()

    def __init__(self, source: Source, name: Hashable) -> None:
        self.source, self.name = source, name
        self._empty = source.empty(name)
        super().__init__(len(source), [])

    @property
    def _row_bytes(self) -> int:
        return self.source.row_bytes(self.name)

    @property
    def _chunked_bytes(self) -> int:
        return 0 if self.source.borders is None else self._row_bytes

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        use = memo.use_of(self)
        return ReadPlan([], partial(self._request(rows, memo, use).block, self.name, use))

    def _request(self, rows: Rows, memo: ReadMemo, use: Use) -> Request:
        # All plans are made before any is carried out, so the first to read reads for all.
        request = memo.once(("source", id(self.source)), rows, Request, self.source, rows, memo)
        request.names[self.name] = min(use, request.names.get(self.name, use))
        return request


def joined_plan(
    needs: Sequence[Need], places: Array | None, empty: Block, memo: ReadMemo, use: Use
) -> ReadPlan:
    """Plan to join rows of several sources straight from their chunks, in the order of `places`."""
    columns = cast(Sequence[tuple[Stored, Rows]], needs)
    parts = [(column._request(rows, memo, Use.BORROWS), column.name) for column, rows in columns]

    def join() -> Block:
        pieces = [piece for request, name in parts for piece in request.pieces(name)]
        if places is None:
            return block_of(pieces, empty, use)
        return read(block_of(pieces, empty, Use.BORROWS), places)

    return ReadPlan([], join)


class Refused(LazyColumn):
    """Stands for a stored column that skds cannot hold, so that only its use is an error."""

    def __init__(self, count: int, message: str) -> None:
        self.message, self._empty = message, np.zeros(0)
        super().__init__(count, [])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        raise TypeError(self.message)

    def __repr__(self) -> str:
        return "<rows that skds cannot read>"


class Sliceable(Protocol):
    """An array of another library, such as Zarr or h5py."""

    shape: Shape
    dtype: DType

    def __getitem__(self, rows: slice | tuple[slice, ...], /) -> Block: ...


class Sliced(Source):
    """A source of one such array."""

    can_crop = True

    def __init__(self, array: Sliceable) -> None:
        self._array = array
        chunks = getattr(array, "chunks", None)
        if isinstance(chunks, tuple) and chunks:
            is_listed = isinstance(chunks[0], tuple)  # as Dask gives them
            self.borders = (
                np.cumsum([0, *chunks[0]]) if is_listed else regular_borders(len(self), chunks[0])
            )

    def __len__(self) -> int:
        return self._array.shape[0]

    def empty(self, name: Hashable) -> Block:
        return np.empty((0, *self._array.shape[1:]), self._array.dtype)

    def opened_bytes(self) -> int:
        return self.row_bytes(None)

    def read(self, names: Sequence[Hashable], runs: Sequence[range]) -> list[Block]:
        start, stop = ends_of(runs)
        block = np.asanyarray(self._array[start:stop])
        if np.ma.is_masked(block) or len(block) != stop - start:
            raise ValueError(
                f"Rows {start} to {stop} of a {type(self._array).__name__} are masked or gone. "
                "Fill any gaps, and do not resize it while a set uses it."
            )
        return [np.ma.getdata(block)]

    def crop(self, window: tuple[slice, ...]) -> Array:
        return self._array[window]

    def __reduce__(self) -> tuple[object, ...]:
        array: Block = self._array
        if library_of(array) == "h5py":  # whose datasets do not pickle
            return _reopened, (array.file.filename, array.name)
        return Sliced, (array,)


def _reopened(path: str, name: str) -> Sliced:
    return Sliced(optional_module("h5py", "hdf5").File(path, "r")[name])


_SLICED: WeakValueDictionary[tuple[int, Shape], Sliced] = WeakValueDictionary()


def sliced_column(array: Sliceable) -> Stored:
    """All views of one array share a source, so that they read each chunk together."""
    return Stored(_SLICED.setdefault((id(array), tuple(array.shape)), Sliced(array)), "the array")
