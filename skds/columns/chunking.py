"""Which rows of a view lie in the same stored chunk."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Column, Rows, offsets_of, spans
from skds.columns.lazy import Fused, Joined, Runs
from skds.columns.planning import chunked_bytes
from skds.columns.sizes import typical_inputs
from skds.columns.source import regular_borders
from skds.columns.stored import Stored
from skds.columns.view import ChunkRuns, LazyColumn
from skds.keys import Key
from skds.values import Array

# An address names a row by its chunk, in the bits above these, and by its place in that chunk.
PLACE_BITS = 40


def chunks_of(addresses: Array) -> Array:
    """List the chunks that some addresses name, each once."""
    chunks = addresses >> PLACE_BITS
    is_named = np.zeros(chunks.max(initial=0) + 1, bool)
    is_named[chunks] = True  # Unlike bincount, this lets go of Python's lock.
    return np.flatnonzero(is_named)


class Chunking(NamedTuple):
    """Chunk ``i`` holds the rows ``rows[borders[i]:borders[i + 1]]``."""

    borders: Array
    rows: Array | None  # None if the rows of each chunk follow one another
    stored_rows: int  # in those chunks, with the rows that the view leaves out

    @property
    def chunks(self) -> int:
        return len(self.borders) - 1

    def rows_of(self, *chunks: int) -> Rows:
        starts, stops = self.borders.take(chunks), self.borders[1:].take(chunks)
        is_run = len(chunks) == 1
        places = slice(int(starts[0]), int(stops[0])) if is_run else spans(starts, stops - starts)
        return places if self.rows is None else self.rows[places]

    def rows_at(self, addresses: Array, pinned: Array) -> Array:
        """Turn addresses into row numbers. The `pinned` rows are a chunk after the last."""
        shifts = self.borders - (np.arange(len(self.borders)) << PLACE_BITS)
        places = shifts.take(addresses >> PLACE_BITS)
        places += addresses
        rows = places if self.rows is None else self.rows.take(places, mode="clip")
        if len(pinned):
            beyond = places - self.borders[-1]
            rows = np.where(beyond >= 0, pinned.take(beyond, mode="clip"), rows)
        return rows


def chunking_of(columns: Iterable[Column]) -> Chunking | None:
    """Of aligned columns, by the one that has most to fetch. None if none is stored in chunks."""
    heaviest = max(columns, key=chunked_bytes, default=None)
    if heaviest is None or not chunked_bytes(heaviest) or not len(heaviest):
        return None
    finder = _ChunkFinder()
    borders, numbers = finder.runs(heaviest)
    lengths = np.diff(borders)
    starts, numbers, lengths = (values[lengths > 0] for values in (borders[:-1], numbers, lengths))
    distinct, which = np.unique(numbers, return_inverse=True)
    stored = int(np.concatenate(finder.sizes)[distinct].sum())
    if len(distinct) == len(numbers):
        return Chunking(offsets_of(lengths), None, stored)
    order = np.argsort(which, kind="stable")
    sizes = np.bincount(which, lengths).astype(np.int64)
    return Chunking(offsets_of(sizes), spans(starts[order], lengths[order]), stored)


class _ChunkFinder:
    """Follows a view down to its files, and numbers the chunks that it meets."""

    def __init__(self) -> None:
        self.sizes: list[Array] = []
        self._total = 0
        self._known: dict[int, ChunkRuns] = {}

    def runs(self, column: Column) -> ChunkRuns:
        above: list[LazyColumn] = []
        while isinstance(column, LazyColumn) and not isinstance(column, Stored | Joined):
            if not chunked_bytes(column):
                break
            above.append(column)
            column = max(column._sources, key=chunked_bytes)
        runs = self._bottom(column)
        for view in reversed(above):
            runs = view._chunk_runs(runs)
        return runs

    def _bottom(self, column: Column) -> ChunkRuns:
        if isinstance(column, Stored) and column.source.borders is not None:
            if id(column.source) not in self._known:
                self._known[id(column.source)] = self._numbered(column.source.borders)
            return self._known[id(column.source)]
        if not (isinstance(column, Joined) and chunked_bytes(column)):
            return self._numbered(regular_borders(len(column), budgets.UNCHUNKED_ROWS))
        if id(column) not in self._known:
            parts = [self.runs(part) for part in column._sources]
            lengths = np.concatenate([np.diff(part.borders) for part in parts])
            numbers = np.concatenate([part.numbers for part in parts])
            self._known[id(column)] = ChunkRuns(offsets_of(lengths), numbers)
        return self._known[id(column)]

    def _numbered(self, borders: Array) -> ChunkRuns:
        first, self._total = self._total, self._total + len(borders) - 1
        self.sizes.append(np.diff(borders))
        return ChunkRuns(borders, np.arange(first, self._total))


class _GroupFinder(_ChunkFinder):
    """Numbers the groups that `fuse` joined in place of the chunks."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[tuple[int, int], int] = {}  # by a group, and one within it

    def _bottom(self, column: Column) -> ChunkRuns:
        if not isinstance(column, Joined):
            return ChunkRuns(np.array([0, len(column)]), np.array([0]))
        ends = column.group_offsets if isinstance(column, Fused) else np.arange(0)
        lengths, numbers = [], []
        for start, part in zip(column._offsets, column._sources, strict=False):
            group, (borders, inner) = int(ends.searchsorted(start, "right")), self.runs(part)
            if group:
                names, which = np.unique(inner, return_inverse=True)
                known = self._numbers
                inner = np.array(
                    [known.setdefault((group, n), 1 + len(known)) for n in names], int
                )[which]
            lengths.append(np.diff(borders))
            numbers.append(inner)
        return ChunkRuns(offsets_of(np.concatenate(lengths)), np.concatenate(numbers))


def fused_groups(columns: Iterable[Column]) -> "Column | None":
    """For each row, the number of the group that it was fused from. None if there is just one."""
    borders, numbers = _GroupFinder().runs(max(columns, key=chunked_bytes))
    lengths = np.diff(borders)
    distinct, codes = np.unique(numbers[lengths > 0], return_inverse=True)
    if len(distinct) < 2:
        return None
    return Runs(codes.astype(np.min_scalar_type(len(distinct))), lengths[lengths > 0])


def stored_columns(columns: Iterable[Column]) -> list[Stored]:
    """List the columns in chunked files that a typical row of these is made of."""
    return [c for c, _ in typical_inputs(columns) if isinstance(c, Stored) and chunked_bytes(c)]


def stored_order(column: Column) -> Array | None:
    """The rows of a view chunk by chunk, or None if they come so already."""
    chunking = chunking_of([column])
    return None if chunking is None else chunking.rows


def thinness(columns: Sequence[Column]) -> int:
    """How much shorter runs must be, where a view keeps few rows of each chunk."""
    chunking = chunking_of(columns)
    return 1 if chunking is None else max(1, chunking.stored_rows // len(columns[0]) // 2)


def by_stored_order(columns: Mapping[Key, Column]) -> list[tuple[dict[Key, Column], Array | None]]:
    """The columns that are best read together, each lot with its `stored_order`."""
    lots: dict[tuple[int, bytes], tuple[dict[Key, Column], Array | None]] = {}
    for key, column in columns.items():
        order = stored_order(column)
        name = len(column), b"" if order is None else hashlib.sha1(order.data).digest()
        lots.setdefault(name, ({}, order))[0][key] = column
    return list(lots.values())
