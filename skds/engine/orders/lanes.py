"""Dealing chunks to lanes, each of which goes through its own one after another.

The set is cut into stretches, one for each lane, and a batch takes its share of rows from every
lane. So even sorted data are mixed in every batch, and each chunk is needed for one short time.
A rank's share of a batch is a run of lanes.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Column, nominal_row_bytes, offsets_of, read, spans
from skds.columns.chunking import Chunking, stored_columns
from skds.columns.planning import chunked_bytes
from skds.columns.source import regular_borders
from skds.engine.orders.base import RowsToOrder
from skds.engine.orders.runs import run_rows
from skds.values import Array

# These numbers decide the order that a seed gives.
_MOST_LANES = 64
_FEWEST_LANES = 8  # for files of many columns, of which a loader may read only a few
_USUAL_ROW_BYTES = 128
_CHUNKS_IN_A_BAND = 6


class LaneLayout(NamedTuple):
    """How the chunks of a table fit in memory. It takes no notice of which columns are read."""

    chunking: Chunking
    lanes: int
    window: int  # the batches whose rows are mixed with each other
    row_bytes: int

    @classmethod
    def of(cls, table: RowsToOrder) -> "LaneLayout":
        """Lay out a table. Where its rows lie in no chunks, runs of them count as such."""
        if (chunking := table.chunking) is None:
            chunking = Chunking(regular_borders(table.rows, run_rows(table)), None, table.rows)
            widest = width = sum(map(nominal_row_bytes, table.columns))
        else:
            sources = {id(column.source): column.source for column in stored_columns(table.columns)}
            width = sum(source.opened_bytes() for source in sources.values())
            widest = max(map(chunked_bytes, table.columns))
        # It is rounded, so that opening a further column rarely changes the order.
        width = 1 << round(math.log2(max(1, width)))
        chunking = _coarsened(chunking, width)
        chunk_rows, lanes = max(1, chunking.stored_rows // chunking.chunks), _MOST_LANES
        if chunking.stored_rows * width > budgets.LANE_CHUNK_BYTES and chunking.chunks > 1:
            room = budgets.LANE_CHUNK_BYTES // chunk_rows
            fewest = min(_FEWEST_LANES, room // max(widest, _USUAL_ROW_BYTES))
            lanes = min(lanes, max(room // width, fewest))
        lanes = _power_of_two(min(lanes, table.batch_size))
        stored = max(budgets.LANE_WINDOW_BYTES // width, lanes * chunk_rows // 8)
        rows = min(budgets.LANE_WINDOW_ROWS, stored * table.rows // chunking.stored_rows)
        return cls(chunking, lanes, max(1, rows // table.batch_size), width)

    @classmethod
    def without_chunks(cls, table: RowsToOrder) -> "LaneLayout":
        """Lay out a table as one chunk, so that any row may come anywhere."""
        whole = Chunking(np.array([0, table.rows]), None, table.rows)
        return cls(whole, 1, max(1, budgets.LANE_WINDOW_ROWS // table.batch_size), 0)


def _coarsened(chunking: Chunking, row_bytes: int) -> Chunking:
    """Make one chunk of each run of small ones, since each read has a cost of its own."""
    run = min(
        budgets.LANE_RUN_BYTES * chunking.chunks // max(1, chunking.stored_rows * row_bytes),
        chunking.chunks // budgets.LANE_FEWEST_RUNS,
    )
    borders = np.append(chunking.borders[: -1 : max(1, run)], chunking.borders[-1])
    return chunking._replace(borders=borders)


def _power_of_two(most: int) -> int:
    return 1 << max(0, most.bit_length() - 1)


class Pieces(NamedTuple):
    """The rows of one stream in one chunk, as a run of that chunk's rows sorted by stream."""

    chunks: Array
    streams: Array
    counts: Array
    firsts: Array

    @classmethod
    def of(cls, chunking: Chunking, codes: "Column | None") -> "Pieces":
        """Divide chunks by each row's stream. With no `codes`, there is just one."""
        if codes is None:
            zeros = np.zeros(chunking.chunks, np.int64)
            return cls(np.arange(chunking.chunks), zeros, np.diff(chunking.borders), zeros)
        pieces = []
        for chunk in range(chunking.chunks):
            counts = np.bincount(read(codes, chunking.rows_of(chunk)))
            streams = np.flatnonzero(counts)
            counts = counts[streams]
            pieces.append([np.full(len(streams), chunk), streams, counts, counts.cumsum() - counts])
        return cls(*np.concatenate(pieces, axis=1))

    def at(self, places: Array) -> "Pieces":
        return Pieces(*(values[places] for values in self))


class Timetable(NamedTuple):
    """One pass through all rows: the pieces by stream, then by lane, then in the lane's order."""

    pieces: Pieces
    offsets: Array  # of the pieces, end to end
    cells: Array  # for each piece, its place in the flattened `sizes`
    sizes: Array  # for each stream, its rows in each lane

    @classmethod
    def of(
        cls, pieces: Pieces, paces: Array, layout: LaneLayout, rng: np.random.Generator
    ) -> "Timetable":
        """Give each lane an equal share of the draws, where each stream goes at its own pace."""
        count, lanes = layout.chunking.chunks, layout.lanes
        chunks = np.roll(np.arange(count), rng.integers(count))  # other stretches in each pass
        demand = np.bincount(pieces.chunks, pieces.counts * paces[pieces.streams], count)[chunks]
        ends, owners = np.append(0, demand.cumsum()), _lane_of_each_stretch(lanes, count)
        total = max(1, round(ends[-1]))
        cuts = offsets_of(shares(np.array([total]), np.ones((1, lanes), int))[0, owners])
        cuts = cuts * (ends[-1] / total)

        # A chunk that lies across the end of a stretch is divided among lanes.
        places = np.argsort(chunks)[pieces.chunks]
        first = np.minimum(cuts.searchsorted(ends[places], "right") - 1, lanes - 1)
        last = np.clip(cuts.searchsorted(ends[places + 1]) - 1, first, lanes - 1)
        stretches, parts = spans(first, last - first + 1), last - first + 1
        pieces, places = pieces.at(np.arange(len(parts)).repeat(parts)), places.repeat(parts)
        begins, goes_on = stretches > first.repeat(parts), stretches < last.repeat(parts)
        scale = pieces.counts / np.maximum(demand[places], np.finfo(float).tiny ** 0.5)
        low = np.where(begins, np.rint((cuts[stretches] - ends[places]) * scale), 0)
        high = np.where(
            goes_on, np.rint((cuts[stretches + 1] - ends[places]) * scale), pieces.counts
        )
        counts, firsts = (high - low).astype(np.int64), pieces.firsts + low.astype(np.int64)

        # Every other lane runs backwards, so two that share a chunk need it at the same time.
        turns = np.where(begins, -1, np.where(goes_on, count, rng.permutation(count)[places]))
        cells = pieces.streams * lanes + owners[stretches]
        order = np.lexsort((np.where(stretches % 2, -turns, turns), cells))
        order = order[counts[order] > 0]
        sizes = np.bincount(cells, counts, len(paces) * lanes).astype(np.int64)
        pieces = pieces._replace(counts=counts, firsts=firsts).at(order)
        return cls(pieces, offsets_of(pieces.counts), cells[order], sizes.reshape(-1, lanes))

    def cursors(self, drawn: Array) -> Array:
        """Find where each cell stands among `offsets`, after so many draws from each stream."""
        return offsets_of(self.sizes.ravel())[:-1] + shares(drawn, self.sizes).ravel()


def _lane_of_each_stretch(lanes: int, chunks: int) -> Array:
    """Spread any run of lanes over the set, in bands that few chunks straddle."""
    bands = np.zeros(1, int)
    while len(bands) < min(lanes, _power_of_two(chunks // _CHUNKS_IN_A_BAND)):
        bands = np.concatenate([2 * bands, 2 * bands + 1])
    return np.arange(lanes).reshape(len(bands), -1)[bands].ravel()


def shares(counts: Array, sizes: Array, phase: float = 0.5) -> Array:
    """Divide each count among a row of `sizes` in proportion. No share falls as its count rises.

    That holds for a division in two, so the sizes are halved again and again.
    """
    width = sizes.shape[1]
    is_large = int(sizes.sum()) * int(counts.max(initial=0)) >> 62 or sizes.sum() >> 31
    kind = object if is_large else np.int64
    levels = [np.zeros((len(sizes), 1 << (width - 1).bit_length()), kind)]
    levels[0][:, :width] = sizes
    while levels[0].shape[1] > 1:
        levels.insert(0, levels[0][:, ::2] + levels[0][:, 1::2])
    divided = counts[:, None].astype(kind)
    for wholes, halves in pairwise(levels):
        rounding = wholes * int(phase * 2**30) // 2**30
        left = (divided * halves[:, ::2] + rounding) // np.maximum(wholes, 1)
        divided = divided.repeat(2, axis=1)
        divided[:, ::2] = left
        divided[:, 1::2] -= left
    return divided[:, :width].astype(np.int64)
