"""Columns that stay in their files, and are read only where rows are asked for."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from typing import Protocol, cast
from weakref import WeakValueDictionary

import numpy as np

from skds import budgets
from skds.arguments import library_of, optional_module
from skds.columns.base import (
    Block,
    Rows,
    Shape,
    in_order,
    numbers_of,
    read,
)
from skds.columns.fetching import Fetch, Fetcher, fetches_of, threads_for
from skds.columns.gathering import Piece, gathered
from skds.columns.planning import ReadMemo, ReadPlan
from skds.columns.source import Source, ends_of, regular_borders
from skds.columns.view import LazyColumn
from skds.errors import misread
from skds.threads import on_threads
from skds.values import Array, DType


class Stored(LazyColumn):
    """One column of a source. A set may have a million of these, so it caches nothing."""

    _height, _is_even, _is_held_as_view = 1, True, False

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
        def begin() -> _Request:
            request = _Request(self.source, rows, memo.once("sorted", rows, _Sorting, rows))
            memo.starters.append(request.start)
            return request

        # All plans are made before any is carried out, so the first to read reads for all.
        request, name = memo.once(("source", id(self.source)), rows, begin), self.name
        request.names[name] = request.names.get(name, True) and id(self) not in memo.owned
        return ReadPlan([], lambda: request.block(name))


class _Sorting:
    """Sorts some rows once for all sources that are asked for them."""

    def __init__(self, rows: Array) -> None:
        self._rows = rows

    @cached_property
    def result(self) -> tuple[Array, Array | None]:
        return in_order(self._rows)


class _Request:
    """Some rows of several columns of a source, read together and in stored order."""

    def __init__(self, source: Source, rows: Rows, sorting: _Sorting) -> None:
        self._source, self._rows, self._sorting = source, rows, sorting
        is_run = isinstance(rows, slice) and rows.step in (None, 1)
        self._run = range(len(source))[cast(slice, rows)] if is_run else None
        self.names: dict[Hashable, bool] = {}  # each with whether its block is only borrowed
        self._pieces: list[tuple[Fetch, Rows]] | None = None
        self._order: Array | None = None
        self._blocks: dict[Hashable, Block] | None = None

    @cached_property
    def _fetched(self) -> dict[Hashable, bool]:
        """Name what is fetched. Fields that are only borrowed may stay within their records."""
        records = self._source.records_of(self.names) if all(self.names.values()) else None
        return self.names if records is None else {records: True}

    def start(self, fetcher: Fetcher) -> None:
        """Find the chunks, and have `fetcher` begin to fetch them."""
        source, borders = self._source, self._source.borders
        if borders is None:
            return
        if isinstance(self._rows, slice):
            numbers, self._order = in_order(numbers_of(self._rows, len(source)))
        else:
            numbers, self._order = self._sorting.result
        cuts = np.searchsorted(numbers, borders)
        touched = np.flatnonzero(np.diff(cuts))
        chunks = zip(borders[touched].tolist(), borders[touched + 1].tolist(), strict=True)
        fetches = fetcher(source, tuple(self._fetched), chunks)
        # Rows go to the fetch of their own chunk, since the ranges of two fetches may overlap.
        self._pieces, first = [], 0
        ends = zip(fetches.values(), cuts[touched + 1].tolist(), strict=True)
        for fetch, of_fetch in groupby(ends, itemgetter(0)):
            last = max(end for _, end in of_fetch)
            self._pieces.append((fetch, fetch.places(numbers[first:last])))
            first = last
        if first != len(numbers):
            raise misread(f"The pieces of a read hold {first} of its {len(numbers)} rows")

    def block(self, name: Hashable) -> Block:
        if self._blocks is None:
            names = list(self.names)
            blocks = (
                self._unchunked(names) if self._source.borders is None else self._chunked(names)
            )
            self._blocks = dict(zip(names, blocks, strict=True))
        return self._blocks[name]

    def _unchunked(self, names: list[Hashable]) -> list[Block]:
        if self._run is not None:
            return self._source.read(names, [self._run])
        return self._source.take(names, numbers_of(self._rows, len(self._source)))

    def _chunked(self, names: list[Hashable]) -> list[Block]:
        if self._pieces is None:
            self.start(partial(fetches_of, known={}))
        pieces, self._pieces = self._pieces or [], None
        empties = list(map(self._source.empty, self._fetched))
        if len(pieces) == 1 and self._order is None and isinstance(pieces[0][1], slice):
            blocks = list(map(_lent_or_copied, self._fetched.values(), _taken(pieces[0]), empties))
        else:
            blocks = gathered(self._decoded(pieces), empties, self._order)
        if self._fetched is self.names:
            return blocks
        return [self._source.field(blocks[0], name) for name in names]

    def _decoded(self, pieces: list[tuple[Fetch, Rows]]) -> list[Piece]:
        """Decode the chunks that were not fetched ahead, and keep only their wanted rows."""
        waiting = [fetch.size for fetch, _ in pieces if fetch.future is None]
        if not waiting:
            return [(fetch.blocks(), rows) for fetch, rows in pieces]
        room = budgets.HELD_CHUNK_BYTES // 2 // max(1, *waiting)
        count = min(threads_for(self._source), len(waiting), room)
        taken = on_threads(_taken, pieces, count, 2 * count) if count > 1 else map(_taken, pieces)
        return [(blocks, slice(None)) for blocks in taken]


def _lent_or_copied(is_borrowed: bool, block: Block, empty: Block) -> Block:
    if is_borrowed and type(block) is np.ndarray and block.dtype == empty.dtype:
        return block
    return gathered([([block], slice(None))], [empty], None)[0]


def _taken(piece: tuple[Fetch, Rows]) -> list[Block]:
    fetch, rows = piece
    return [read(block, rows) for block in fetch.blocks()]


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
