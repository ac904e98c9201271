"""The order that reads each stored chunk once, and gives each rank chunks of its own.

The set is cut into stretches, one for each lane, and a batch is all lanes side by side. So even
sorted data are mixed in every batch. A lane goes through its chunks in random order, and shuffles
their rows within a window. A rank's share of a batch is a run of lanes.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import Column, nominal_row_bytes, offsets_of, read, row_bytes
from skds.columns.chunking import Chunking
from skds.columns.reading import chunked_bytes
from skds.columns.source import regular_borders
from skds.engine.orders.base import Order, Ordering, RowsToOrder, WindowedOrder, warn_of_few_rows
from skds.engine.orders.exact import permutation
from skds.engine.orders.runs import run_rows
from skds.errors import warn
from skds.keys import Key, name_of, show
from skds.ops.labels import classes_in
from skds.randomness import Purpose, stream
from skds.values import Array

# These numbers decide the order that a seed gives.
_MOST_LANES = 64
_CHUNKS_IN_A_BAND = 6

_FEWEST_MIXED = 8  # With fewer lanes, sorted data mix badly.


_BURSTY = 0.25  # of the batches, which lack a class that the exact shuffle would give them


class Pieces(NamedTuple):
    """For each class that a chunk holds: its rows there, and how many of lower classes are."""

    chunks: Array
    classes: Array
    counts: Array
    firsts: Array


def pieces_by_chunk(chunking: Chunking, codes: Column) -> Pieces:
    found = []
    for chunk in range(chunking.chunks):
        counts = np.bincount(read(codes, chunking.rows_of(chunk)))
        classes = np.flatnonzero(counts)
        counts = counts[classes]
        found.append([np.full(len(classes), chunk), classes, counts, np.cumsum(counts) - counts])
    return Pieces(*np.concatenate(found, axis=1))


class LaneLayout(NamedTuple):
    """How the lanes of a table fit in memory."""

    lanes: int
    window: int  # in batches
    chunk_bytes: int
    is_cramped: bool  # whether large chunks allow fewer lanes than are wanted

    @classmethod
    def of(cls, chunking: Chunking, columns: Collection[Column], batch_size: int) -> "LaneLayout":
        width = 8 + sum(row_bytes(c) if chunked_bytes(c) else nominal_row_bytes(c) for c in columns)
        stored = chunking.stored_rows * (sum(map(chunked_bytes, columns)) or width)
        width = max(width, stored // int(chunking.borders[-1]))
        chunk_bytes = max(1, stored // chunking.chunks)
        wanted = min(_MOST_LANES, batch_size)
        is_roomy = stored <= budgets.LANE_CHUNK_BYTES or chunking.chunks == 1
        lanes = wanted if is_roomy else min(wanted, budgets.LANE_CHUNK_BYTES // chunk_bytes)
        window = max(1, budgets.LANE_WINDOW_BYTES // (width * batch_size))
        return cls(_power_of_two(lanes), window, chunk_bytes, lanes < wanted)


def _coarsened(chunking: Chunking, columns: Collection[Column]) -> Chunking:
    """Many small chunks in runs, since each read has a cost of its own."""
    stored = chunking.stored_rows * sum(map(chunked_bytes, columns))
    run = min(
        budgets.LANE_RUN_BYTES * chunking.chunks // max(1, stored),
        chunking.chunks // budgets.LANE_FEWEST_RUNS,
    )
    borders = np.append(chunking.borders[: -1 : max(1, run)], chunking.borders[-1])
    return chunking._replace(borders=borders)


def _power_of_two(most: int) -> int:
    return 1 << max(0, most.bit_length() - 1)


def lane_of_each_stretch(lanes: int, chunks: int) -> Array:
    """Any run of lanes is spread over the set, in bands that few chunks straddle."""
    bands = np.zeros(1, int)
    while len(bands) < min(lanes, _power_of_two(chunks // _CHUNKS_IN_A_BAND)):
        bands = np.concatenate([2 * bands, 2 * bands + 1])
    return np.arange(lanes).reshape(len(bands), -1)[bands].ravel()


class LaneShuffle(Ordering):
    """``shuffle="lanes"``. Where the rows lie in no chunks, runs of them count as such."""

    def __init__(self, table: RowsToOrder) -> None:
        super().__init__(table)
        if table.chunking is None:
            borders = regular_borders(table.rows, run_rows(table))
            self.chunking = Chunking(borders, None, table.rows)
            self.layout = LaneLayout.of(self.chunking, table.columns, table.batch_size)
        else:
            self.chunking = _coarsened(table.chunking, table.wanted)
            self.layout = LaneLayout.of(self.chunking, table.wanted, table.batch_size)
            self.window_batches = self.layout.window

    def order(self, epoch: int) -> Order:
        return _Lanes(self.chunking, self.layout, self.table.batch_size, self.table.seed, epoch)

    def warn_of_costs(self) -> None:
        layout, chunks = self.layout, self.chunking.chunks
        if self.table.chunking is not None and layout.is_cramped and layout.lanes < _FEWEST_MIXED:
            warn(
                f"The {chunks:,} stored chunks take {layout.chunk_bytes / 1e6:,.0f} MB each, so a "
                f"batch mixes the rows of just {layout.lanes}. That is too few if they are sorted. "
                "Rewrite them in smaller chunks or row groups, as to_parquet() does, or with "
                "to_npy()."
            )
        warn_of_few_rows(self.table)

    def warn_of_bursts(self, key: Key, labels: Column) -> None:
        """A class is absent for part of the epoch if its chunks do not fill one lane."""
        rows, sizes = self.table.rows, np.diff(self.chunking.borders)
        if self.table.chunking is None or self.chunking.chunks < 2:
            return
        names, codes = classes_in({key: labels})
        chunks, classes, counts, _ = pieces_by_chunk(self.chunking, codes)
        absent = 1 - np.bincount(classes, sizes[chunks]) * self.layout.lanes / rows
        by_chance = np.exp(-np.bincount(classes, counts) * self.table.batch_size / rows)
        if (absent - by_chance).max() > _BURSTY:
            worst = int((absent - by_chance).argmax())
            warn(
                f"The class {names[worst]!r} of {show(key)} lies in few chunks, so it comes in "
                f"bursts: about {absent[worst]:.0%} of the batches have none of it. Pass "
                f"stratify={name_of(key)!r} to spread it over the epoch."
            )


class _Lane(NamedTuple):
    """A lane's pieces of chunks, in the order in which it reads them."""

    chunks: list[int]
    firsts: list[int]  # the place in its chunk at which each piece starts
    offsets: Array  # of the pieces in the lane


class _Lanes(WindowedOrder):
    """One epoch in that order."""

    def __init__(
        self, chunking: Chunking, layout: LaneLayout, batch_size: int, seed: int, epoch: int
    ) -> None:
        super().__init__(int(chunking.borders[-1]), layout.window * batch_size)
        self._chunking, self._window_batches, self._batch_size = chunking, layout.window, batch_size
        self._seed, self._epoch = seed, epoch
        full, tail = divmod(len(self), batch_size)
        self._places, self._tail_places = (
            np.arange(layout.lanes + 1) * size // layout.lanes for size in (batch_size, tail)
        )
        self._lanes = self._dealt(np.diff(full * self._places + self._tail_places))
        self._shuffled: dict[int, Order] = {}

    def _dealt(self, lengths: Array) -> dict[int, _Lane]:
        rng, count = stream(self._seed, Purpose.LANES, self._epoch), self._chunking.chunks
        chunks = np.roll(np.arange(count), rng.integers(count))  # other stretches in each epoch
        ends = offsets_of(np.diff(self._chunking.borders)[chunks])
        owners = lane_of_each_stretch(len(lengths), count)
        cuts, lanes = offsets_of(lengths[owners]), {}
        for stretch, owner in enumerate(owners.tolist()):
            start, stop = cuts[stretch : stretch + 2]
            slots = np.arange(ends.searchsorted(start, "right") - 1, ends.searchsorted(stop))
            rng.shuffle(slots[1:-1])
            # Every other lane runs backwards, so two that share a chunk need it at the same time.
            slots = slots[::-1] if stretch % 2 else slots
            firsts = np.maximum(ends[slots], start)
            offsets = offsets_of(np.minimum(ends[slots + 1], stop) - firsts)
            lanes[owner] = _Lane(chunks[slots].tolist(), (firsts - ends[slots]).tolist(), offsets)
        return lanes

    def _mixed(self, number: int) -> Array:
        step, size = number * self._window_batches, self._batch_size
        rows = np.empty(min(self._window_batches * size, len(self) - step * size), np.intp)
        full = len(rows) // size
        batches, tail = rows[: full * size].reshape(full, size), rows[full * size :]
        rng = stream(self._seed, Purpose.LANES, self._epoch, 0, number)
        earlier, self._shuffled = self._shuffled, {}
        for owner, lane in self._lanes.items():
            own, own_tail = batches[:, slice(*self._places[owner : owner + 2])], tail[:0]
            if len(tail):
                own_tail = tail[slice(*self._tail_places[owner : owner + 2])]
            start = step * own.shape[1]
            drawn = self._drawn(lane, start, start + own.size + len(own_tail), earlier)
            rng.shuffle(drawn)
            own[:], own_tail[:] = drawn[: own.size].reshape(own.shape), drawn[own.size :]
        return rows if self._chunking.rows is None else self._chunking.rows[rows]

    def _drawn(self, lane: _Lane, start: int, stop: int, earlier: dict[int, Order]) -> Array:
        """The rows at some places of a lane. Part of a chunk is a random part of it."""
        pieces, offsets = [np.arange(0)], lane.offsets
        for i in range(offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)):
            chunk = lane.chunks[i]
            first, end = self._chunking.borders[chunk : chunk + 2].tolist()
            shift = lane.firsts[i] - offsets[i]
            wanted = slice(max(start, offsets[i]) + shift, min(stop, offsets[i + 1]) + shift)
            if wanted.stop - wanted.start == end - first:
                pieces.append(np.arange(first, end))
                continue
            if chunk in earlier:
                self._shuffled[chunk] = earlier[chunk]
            elif chunk not in self._shuffled:
                rng = stream(self._seed, Purpose.LANES, self._epoch, 1, chunk)
                self._shuffled[chunk] = permutation(end - first, rng)
            pieces.append(first + self._shuffled[chunk][wanted])
        return np.concatenate(pieces)
