"""Reading shuffled rows chunk first.

Each chunk is decoded, cut and computed once, in stored order and on a thread. A block of batches
then takes each finished row from there in one move.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Block, Column, Rows, count_of, no_rows, numbers_of, offsets_of
from skds.columns.chunking import PLACE_BITS, Chunking, chunks_of, stored_columns
from skds.columns.deferred import write
from skds.columns.fetching import SharedChunks, threads_for
from skds.columns.gathering import Piece, gathered
from skds.columns.lazy import Selected
from skds.columns.planning import PlannedRead, ReadMemo, ReadPlan, Use, View, is_view
from skds.columns.reading import read_together
from skds.columns.sizes import held_bytes, stored_bytes
from skds.columns.slab import Slab
from skds.columns.spilling import OnDisk
from skds.columns.view import LazyColumn
from skds.columns.watched import Watch
from skds.values import Array, may_be_text


class ChunkPlan(NamedTuple):
    """Names the chunks of some rows, and those that later rows will need again."""

    addresses: Array  # For each row, its chunk above `PLACE_BITS` and its place in that below.
    unfinished: Array


class _HeldRead(PlannedRead):
    """A read that stops short of views which are far larger than their sources, such as windows.

    Those come as views of rows in memory, and are worked out when their rows are gathered.
    """

    def _plan_of(self, view: View, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return view._held_plan(rows, memo) if view._is_held_as_view else view._plan(rows, memo)

    @staticmethod
    def _part(block: Block, rows: Rows) -> Block:
        if isinstance(block, LazyColumn):
            return Selected(block, numbers_of(rows, len(block)))
        return PlannedRead._part(block, rows)


@dataclass(eq=False)
class _Prepared:
    """Finished rows, which lie in some columns from `first` on."""

    columns: Sequence[Column] | OnDisk
    first: int = 0


@dataclass(eq=False)
class _Lot:
    """Chunks that are prepared in one call, since each call has a cost of its own."""

    prepared: Future[_Prepared]
    size: int  # in memory


class ChunkPool:
    """Prepares the chunks of aligned columns for one pass, and holds each until it is finished."""

    def __init__(
        self,
        columns: Sequence[Column],
        chunking: Chunking,
        pinned: Sequence[Column],
        watch: Watch,
    ) -> None:
        """`pinned` are rows that are always at hand, as a chunk after the last."""
        self._columns, self._chunking, self._watch = columns, chunking, watch
        self._empties = list(map(no_rows, columns))
        self._row_bytes = held_bytes(columns, chunking.stored_rows)
        stored = stored_bytes(columns) * chunking.stored_rows // chunking.chunks
        prepared = self._row_bytes * int(chunking.borders[-1]) // chunking.chunks
        chunk_bytes = max(1, stored, prepared)
        sources = [column.source for column in stored_columns(columns)]
        threads = max(map(threads_for, sources), default=1)
        # Requests to a server wait side by side, so there each chunk is a lot of its own.
        is_remote = any(source.is_remote for source in sources)
        self._lot_chunks = 1 if is_remote else max(1, budgets.LOT_BYTES // chunk_bytes)
        fitting = max(1, budgets.HELD_CHUNK_BYTES // (2 * chunk_bytes * self._lot_chunks))
        # Blocks are gathered on these too. They never wait for ever, as their lots come first.
        self.threads = ThreadPoolExecutor(min(threads, fitting), "skds")
        # How many blocks to request before they are due, so that each thread has work.
        self.lead = min(max(1, threads - 1), budgets.PREPARED_AHEAD_BYTES // budgets.BLOCK_BYTES)
        self._shared = SharedChunks(chunking.stored_rows // chunking.chunks)
        self._owner = os.getpid()
        self._held: dict[int, tuple[_Lot, int]] = {}  # each chunk's lot, and its first row there
        self._pinned = _Lot(Future(), 0)
        self._pinned.prepared.set_result(_Prepared(pinned))
        # Lots stay a little past their last request, and leave gaps between them.
        room = min(len(columns[0]), 3 * budgets.HELD_CHUNK_BYTES // (2 * self._row_bytes))
        self._slab = Slab(self._empties, room) if all(map(_fits_slab, columns)) else None

    def request(self, plan: ChunkPlan) -> Callable[[], list[Block]]:
        """Begin to prepare the chunks that a plan names, and return what gathers its rows."""
        self._held[self._chunking.chunks] = self._pinned, 0
        needed = chunks_of(plan.addresses).tolist()
        fresh = [chunk for chunk in needed if chunk not in self._held]
        lots = -(-len(fresh) // self._lot_chunks)
        for lot in range(lots):
            self._begin(fresh[lot * len(fresh) // lots : (lot + 1) * len(fresh) // lots])
        places = {chunk: self._held[chunk] for chunk in needed}
        unfinished = self._held.keys() & plan.unfinished.tolist()
        self._held = {chunk: self._held[chunk] for chunk in unfinished}
        return partial(_gathered, plan.addresses, places, self._empties)

    def _begin(self, chunks: list[int]) -> None:
        firsts = offsets_of(np.diff(self._chunking.borders)[chunks]).tolist()
        size = firsts[-1] * self._row_bytes
        held = sum(lot.size for lot in {lot for lot, _ in self._held.values()})
        # Those that memory has no room for wait on disk, so that each is still decoded once.
        is_kept = not held or held + size <= budgets.HELD_CHUNK_BYTES
        prepare = partial(self._prepared, chunks, is_kept)
        lot = _Lot(self.threads.submit(self._watch.around, prepare), size * is_kept)
        self._held |= {chunk: (lot, first) for chunk, first in zip(chunks, firsts, strict=False)}

    def _prepared(self, chunks: list[int], is_kept: bool) -> _Prepared:
        rows, fetcher = self._chunking.rows_of(*chunks), self._shared.begin_read()
        size = count_of(rows, len(self._columns[0]))
        if is_kept and self._slab is not None:
            prepared = _Prepared(self._slab.columns)
            if (first := self._slab.lease(size, prepared)) is not None:
                blocks = PlannedRead(self._columns, rows, Use.COPIES).start(fetcher)()
                for block, column in zip(blocks, self._slab.columns, strict=True):
                    write(block, 0, column[first : first + size])
                prepared.first = first
                return prepared
        columns = _HeldRead(self._columns, rows).start(fetcher)()
        return _Prepared(columns if is_kept else OnDisk(columns))

    def close(self) -> None:
        if os.getpid() == self._owner:
            self.threads.shutdown(wait=False, cancel_futures=True)


def _fits_slab(column: Column) -> bool:
    """Tell whether a column is held as an array whose rows all have one size."""
    empty = no_rows(column)
    is_fixed = type(empty) is np.ndarray and not (may_be_text(empty.dtype) or empty.dtype.hasobject)
    return is_fixed and is_view(column) and not column._is_held_as_view


def _gathered(
    addresses: Array, places: dict[int, tuple[_Lot, int]], empties: list[Block]
) -> list[Block]:
    """Gather rows from the slab, or from each of the stores that their chunks lie in."""
    stores: dict[int, tuple[int, Sequence[Column] | OnDisk]] = {}
    shifts, store_of = np.zeros((2, max(places, default=0) + 1), np.int64)
    for chunk, (lot, first) in places.items():
        prepared = lot.prepared.result()
        shifts[chunk] = prepared.first + first - (chunk << PLACE_BITS)
        store_of[chunk], _ = stores.setdefault(
            id(prepared.columns), (len(stores), prepared.columns)
        )
    chunks = addresses >> PLACE_BITS
    rows = shifts.take(chunks)
    rows += addresses
    order, each = None, [rows]
    if len(stores) > 1:
        numbers = store_of.astype(np.min_scalar_type(len(stores))).take(chunks)
        order = numbers.argsort(kind="stable")  # which for such small numbers takes a single pass
        each = np.split(rows.take(order), np.bincount(numbers).cumsum()[:-1])
    pieces = [_pieces(store, own) for (_, store), own in zip(stores.values(), each, strict=False)]
    return [gathered(own, empty, order) for empty, *own in zip(empties, *pieces, strict=True)]


def _pieces(store: Sequence[Column] | OnDisk, rows: Array) -> list[Piece]:
    """Give the piece of each column of a store. Views among those are worked out now."""
    columns = store.mapped() if isinstance(store, OnDisk) else store
    if any(isinstance(column, LazyColumn) for column in columns):
        return [(block, slice(None)) for block in read_together(columns, rows)]
    return [(column, rows) for column in columns]
