"""Reading some rows of a source from its chunks, for all columns that want them."""

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import groupby, starmap
from operator import itemgetter
from typing import TypeAlias, cast

import numpy as np

from skds import budgets
from skds.columns.base import (
    Block,
    Rows,
    in_order,
    numbers_of,
    read,
)
from skds.columns.deferred import end_to_end, taken
from skds.columns.fetching import Fetch, Fetcher, Names, fetches_of, threads_for
from skds.columns.gathering import Piece, gathered
from skds.columns.planning import ReadMemo, Use
from skds.columns.source import Source
from skds.errors import misread
from skds.threads import on_threads
from skds.values import Array

# A block of each column, and the rows that are wanted of them.
_Decoded: TypeAlias = tuple[Mapping[Hashable, Block], Rows]


def block_of(pieces: list[Piece], empty: Block, use: Use) -> Block:
    """Join pieces of chunks, with no more copying than their use needs."""
    is_plain = type(empty) is np.ndarray and all(
        type(block) is np.ndarray and block.dtype == empty.dtype for block, _ in pieces
    )
    if use >= Use.BORROWS and is_plain and len(pieces) == 1 and isinstance(pieces[0][1], slice):
        return read(*pieces[0])
    if use == Use.COPIES and is_plain:
        return end_to_end(*starmap(taken, pieces))
    return gathered(pieces, empty)


class _Sorting:
    """Sorts some rows once for all sources that are asked for them, and only if they are read."""

    def __init__(self, rows: Rows, count: int) -> None:
        self._rows, self._count = rows, count
        self._result: tuple[Array, Array | None] | None = None

    def __call__(self) -> tuple[Array, Array | None]:
        self._result = self._result or in_order(numbers_of(self._rows, self._count))
        return self._result


class Request:
    """Some rows of several columns of a source, read together and in stored order."""

    def __init__(self, source: Source, rows: Rows, memo: ReadMemo) -> None:
        self._source, self._rows = source, rows
        self.names: dict[Hashable, Use] = {}
        self._sorting = memo.once(("sorted", len(source)), rows, _Sorting, rows, len(source))
        if source.borders is not None:
            memo.starters.append(self.start)
        self._fetches: list[tuple[Fetch, Rows]] | None = None
        self._decoded: list[_Decoded] | None = None
        self._is_copy = False  # whether that is one block of each column, which no one else has

    def _fetched(self) -> Names:
        """Name what is fetched. Fields that are only borrowed may stay within their records."""
        records = None if Use.KEEPS in self.names.values() else self._source.records_of(self.names)
        return tuple(self.names) if records is None else (records,)

    def start(self, fetcher: Fetcher) -> None:
        """Find the chunks, and have `fetcher` begin to fetch them."""
        (numbers, _), borders = self._sorting(), cast(Array, self._source.borders)
        cuts = numbers.searchsorted(borders)
        touched = np.flatnonzero(cuts[1:] > cuts[:-1])
        chunks = zip(borders[touched].tolist(), borders[touched + 1].tolist(), strict=True)
        fetches = fetcher(self._source, self._fetched(), chunks)
        # Rows go to the fetch of their own chunk, since the ranges of two fetches may overlap.
        self._fetches, first = [], 0
        ends = zip(fetches.values(), cuts[touched + 1].tolist(), strict=True)
        for fetch, of_fetch in groupby(ends, itemgetter(0)):
            last = max(end for _, end in of_fetch)
            self._fetches.append((fetch, fetch.places(numbers[first:last])))
            first = last
        if first != len(numbers):
            raise misread(f"The pieces of a read hold {first} of its {len(numbers)} rows")

    def block(self, name: Hashable, use: Use) -> Block:
        pieces = self.pieces(name)
        return pieces[0][0] if self._is_copy else block_of(pieces, self._source.empty(name), use)

    def pieces(self, name: Hashable) -> list[Piece]:
        """Give one column's rows in the order that they were asked for."""
        if self._decoded is None:
            self._decoded = self._unchunked() if self._source.borders is None else self._chunked()
        return [(blocks[name], rows) for blocks, rows in self._decoded]

    def _unchunked(self) -> list[_Decoded]:
        source, rows, names = self._source, self._rows, list(self.names)
        if isinstance(rows, slice) and rows.step in (None, 1):
            blocks = source.read(names, [range(len(source))[rows]])
        else:
            blocks = source.take(names, numbers_of(rows, len(source)))
        self._is_copy = True
        return [(dict(zip(names, blocks, strict=True)), slice(None))]

    def _chunked(self) -> list[_Decoded]:
        if self._fetches is None:
            self.start(partial(fetches_of, known={}))
        source, names = self._source, self._fetched()
        pieces, self._fetches = _finished(source, self._fetches or []), None
        order, is_records = self._sorting()[1], names != tuple(self.names)
        is_run = len(pieces) == 1 and isinstance(pieces[0][1], slice)
        if order is not None or (is_records and not is_run):
            copies = [
                gathered([(blocks[i], rows) for blocks, rows in pieces], empty, order)
                for i, empty in enumerate(map(source.empty, names))
            ]
            pieces, self._is_copy = [(copies, slice(None))], True
        if is_records:
            return [({n: source.field(b[0], n) for n in self.names}, rows) for b, rows in pieces]
        return [(dict(zip(names, blocks, strict=True)), rows) for blocks, rows in pieces]


def _finished(source: Source, fetches: list[tuple[Fetch, Rows]]) -> list[tuple[list[Block], Rows]]:
    """Decode the chunks that were not fetched ahead, and keep only their wanted rows."""
    waiting = [fetch.size for fetch, _ in fetches if fetch.future is None]
    if not waiting:
        return [(fetch.blocks(), rows) for fetch, rows in fetches]
    room = budgets.HELD_CHUNK_BYTES // 2 // max(1, *waiting)
    count = min(threads_for(source), len(waiting), room)
    each = on_threads(_taken, fetches, count, 2 * count) if count > 1 else map(_taken, fetches)
    return [(blocks, slice(None)) for blocks in each]


def _taken(piece: tuple[Fetch, Rows]) -> list[Block]:
    fetch, rows = piece
    return [read(block, rows) for block in fetch.blocks()]
