"""Orders in which each group of rows is a stream of its own, spread evenly over the epoch.

The chunks are dealt to lanes, and each stream goes through its rows of every lane chunk by chunk.
A window takes from each stream its share, and deals those rows out to its batches in turn. Streams
follow the same timetable, so those that share a chunk need it at about the same time.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.columns.base import (
    Column,
    nominal_row_bytes,
    numbers_of,
    offsets_of,
    places_of,
    read,
    row_bytes,
    spans,
)
from skds.columns.chunking import Chunking
from skds.columns.lazy import Progression
from skds.columns.reading import chunk_slices, chunked_bytes
from skds.engine.orders.base import (
    Order,
    Ordering,
    RowsToOrder,
    WindowedOrder,
    cycle_of,
    cycle_rows,
    slice_across,
    warn_of_single_rows,
)
from skds.engine.orders.lanes import LaneShuffle, Pieces, lane_of_each_stretch, pieces_by_chunk
from skds.keys import T
from skds.ops.labels import rows_by_code
from skds.randomness import Purpose, stream
from skds.skdict import Value
from skds.values import Array

_THINNEST = 4  # decoded rows for each row of a stream, beyond which it is copied
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class _Timetable(NamedTuple):
    """One pass of all streams: their pieces by stream, then by lane, then in the lane's order."""

    pieces: Pieces
    offsets: Array  # of the pieces, end to end
    sizes: Array  # for each stream, its rows in each lane


class _Recent(dict[Hashable, Value]):
    """What one window works out, and takes over from the window before."""

    def __init__(self, earlier: Mapping[Hashable, Value]) -> None:
        self._earlier = dict(earlier)

    def of(self, make: Callable[..., T], *key: int) -> T:
        name = make.__name__, *key
        if name not in self:
            self[name] = self._earlier.pop(name) if name in self._earlier else make(*key)
        return self[name]


def _shares(counts: Array, sizes: Array, phase: float) -> Array:
    """Divide each count among a row of `sizes` in proportion. No share falls as its count rises.

    That holds for a division in two, so the sizes are halved again and again.
    """
    width = sizes.shape[1]
    kind = object if sizes.sum() >> 31 else np.int64  # Products of two row counts may not fit.
    levels = [np.pad(sizes, [(0, 0), (0, (1 << (width - 1).bit_length()) - width)]).astype(kind)]
    while levels[0].shape[1] > 1:
        levels.insert(0, levels[0][:, ::2] + levels[0][:, 1::2])
    found = counts[:, None].astype(kind)
    for wholes, halves in pairwise(levels):
        left = (found * halves[:, ::2] + wholes * int(phase * 2**30) // 2**30) // np.maximum(
            wholes, 1
        )
        found = np.stack([left, found - left], axis=-1).reshape(len(counts), -1)
    return found[:, :width].astype(np.int64)


def _slots(counts: Array, batches: int, rng: np.random.Generator) -> Array:
    """Where in a window each row goes, for rows that are listed stream by stream."""
    size = int(counts.sum()) // batches
    # Each run of as many rows as batches takes one place in all of them. Any part of a run is
    # spread evenly too, since it goes round the batches in steps of the golden ratio.
    step = next(s for s in count(round(batches * _GOLDEN_RATIO)) if math.gcd(s, batches) == 1)
    turns = (np.arange(batches) * step + rng.integers(batches)) % batches
    # The streams' places interleave, so that a rank gets its share of each, from a few lanes.
    starts, within = offsets_of(counts), (np.arange(size) + rng.uniform(size=size)) * batches
    owners = starts.searchsorted(within, "right") - 1
    places = places_of(np.argsort((within - starts[owners]) / counts[owners], kind="stable"))
    return np.add.outer(places, turns * size).ravel()


class Streams(Ordering):
    """`codes` give each row's stream, and `draws` each stream's rows in an epoch: by default all.

    A stream is gone through before any of it repeats. If the order `is_exact`, it takes no notice
    of chunks, and any row of a stream may come anywhere.
    """

    def __init__(
        self, table: RowsToOrder, codes: Column, draws: Array | None = None, is_exact: bool = False
    ) -> None:
        super().__init__(table)
        self._plain, self._codes, self._is_exact = LaneShuffle(table), codes, is_exact
        self.window = self._plain.layout.window
        self.has_streams = not is_exact
        self.window_batches = self._plain.window_batches if self.has_streams else None
        whole = Chunking(np.array([0, table.rows]), None, table.rows)
        self._chunking = whole if is_exact else self._plain.chunking
        self._pieces = pieces_by_chunk(self._chunking, codes)
        self._sizes = np.bincount(self._pieces.classes, self._pieces.counts).astype(np.int64)
        self._draws = self._sizes if draws is None else draws
        self._listed = {} if draws is None else self._rows_of(self._small_streams())
        if self._listed and self.has_streams and table.chunking is not None:
            self.pinned = np.sort(np.concatenate(list(self._listed.values())))
        self._is_streamed = self._draws > 0
        self._is_streamed[list(self._listed)] = False
        # Streams that go through the same chunks at different paces each need their own.
        paces = np.count_nonzero(self._is_streamed[self._pieces.classes]) // self._chunking.chunks
        crowding = 1 if draws is None else max(1, int(paces))
        lanes = self._plain.layout.lanes >> (crowding - 1).bit_length()
        self._lanes = 1 if is_exact else max(1, lanes)

    def _small_streams(self) -> Array:
        """Those that are drawn row by row, from a copy: the oversampled ones that fit in memory.

        So is one that is spread thinly over many chunks, whose every pass would decode them all.
        """
        if self._is_exact:
            return np.flatnonzero(self._draws)
        repeated = np.flatnonzero(self._draws > self._sizes)
        repeated = repeated[np.argsort(self._sizes[repeated], kind="stable")]
        columns = self.table.wanted
        width = 8 + sum(row_bytes(c) if chunked_bytes(c) else nominal_row_bytes(c) for c in columns)
        fits = np.cumsum(self._sizes[repeated]) * width <= budgets.PINNED_BYTES
        pieces = self._pieces
        decoded = np.bincount(pieces.classes, np.diff(self._chunking.borders)[pieces.chunks])
        return repeated[fits | (decoded > _THINNEST * self._sizes)[repeated]]

    def _rows_of(self, streams: Array) -> dict[int, Array]:
        is_wanted = np.isin(np.arange(len(self._sizes)), streams)
        runs = chunk_slices(self._codes) if len(streams) else ()
        found = [run.start + np.flatnonzero(is_wanted[read(self._codes, run)]) for run in runs]
        rows = np.concatenate([np.arange(0), *found])
        each = rows_by_code(read(self._codes, rows), len(self._sizes))
        return {number: rows[each[number]] for number in streams.tolist()}

    def warn_of_costs(self) -> None:
        if self._is_exact:
            warn_of_single_rows(self.table, "An exact order")
        else:
            self._plain.warn_of_costs()

    def order(self, epoch: int) -> Order:
        return _Epoch(self, epoch, int(self._draws.sum()))

    def mixed(self, epoch: int, start: int, stop: int, recent: _Recent) -> Array:
        """The rows at these positions, which are whole batches or the short last one."""
        seed, draws = self.table.seed, self._draws
        phase = stream(seed, Purpose.MIX, epoch).random()
        # How many rows each stream has given in the whole run, before and after these positions.
        first, last = epoch * draws + _shares(np.array([start, stop]), np.array([draws] * 2), phase)
        rng, offsets = stream(seed, Purpose.MIX, epoch, 0, start), offsets_of(last - first)
        slots = _slots(last - first, max(1, (stop - start) // self.table.batch_size), rng)
        # A stream that begins another pass here must keep its order, or a row would repeat early.
        is_ordered = ~self._is_streamed | (first // self._sizes < (last - 1) // self._sizes)
        for number in np.flatnonzero(is_ordered).tolist():
            slots[offsets[number] : offsets[number + 1]].sort()

        result = np.empty(stop - start, np.intp)
        for number, rows in self._listed.items():
            passes = partial(recent.of, self._passes, number)
            drawn = slice_across(passes, cycle_rows(rows), int(first[number]), int(last[number]))
            result[slots[offsets[number] : offsets[number + 1]]] = drawn
        for cycle, own, starts, counts in self._runs(first, last):
            drawn = self._taken(cycle, own, starts - cycle * self._sizes[own], counts, recent)
            ends = offsets_of(counts)
            for i in np.flatnonzero(is_ordered[own]):  # These would else come lane by lane.
                rng.shuffle(drawn[ends[i] : ends[i + 1]])
            if len(drawn) == len(slots):
                result[slots] = drawn
            else:
                result[slots[spans(offsets[own] + starts - first[own], counts)]] = drawn
        return result

    def _runs(self, first: Array, last: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        """Each pass that some draws lie in, with its streams and their first draws and counts."""
        done = np.where(self._is_streamed, first, last)
        while (is_left := done < last).any():
            cycles = done // self._sizes
            cycle = int(cycles[is_left].min())
            own = np.flatnonzero(is_left & (cycles == cycle))
            counts = np.minimum(last[own], (cycle + 1) * self._sizes[own]) - done[own]
            yield cycle, own, done[own], counts
            done[own] += counts

    def _passes(self, number: int, cycle: int) -> Array:
        return cycle_of(self._listed[number], self.table.seed, number, cycle)

    def _taken(
        self, cycle: int, streams: Array, starts: Array, counts: Array, recent: _Recent
    ) -> Array:
        """A run of one pass of each of these streams, lane by lane."""
        pieces, offsets, sizes = recent.of(self._timetable, cycle)
        lanes = offsets_of(sizes.ravel())[:-1].reshape(sizes.shape)[streams]
        first, end = (
            (lanes + _shares(n, sizes[streams], 0.5)).ravel() for n in (starts, starts + counts)
        )
        first, end = first[first < end], end[first < end]
        lowest = offsets.searchsorted(first, "right") - 1
        touched = offsets.searchsorted(end) - lowest
        which = spans(lowest, touched)
        shifts = pieces.firsts[which] - offsets[which]
        lows = np.maximum(first.repeat(touched), offsets[which]) + shifts
        highs = np.minimum(end.repeat(touched), offsets[which + 1]) + shifts
        runs = zip(pieces.chunks[which].tolist(), lows.tolist(), highs.tolist(), strict=True)
        return np.concatenate([recent.of(self._drawn, cycle, chunk)[a:b] for chunk, a, b in runs])

    def _pieces_in(self, cycle: int) -> Pieces:
        return self._pieces

    def _timetable(self, cycle: int) -> _Timetable:
        pieces, total, lanes = self._pieces_in(cycle), self._chunking.chunks, self._lanes
        rng = stream(self.table.seed, Purpose.MIX, cycle, 1)
        rates = self._is_streamed * self._draws / self._sizes
        rolled = np.roll(np.arange(total), rng.integers(total))  # other stretches in each pass
        demand = np.bincount(pieces.chunks, pieces.counts * rates[pieces.classes], total)[rolled]
        stretches = ((np.cumsum(demand) - demand / 2) * lanes / demand.sum()).astype(int)
        lane_of = lane_of_each_stretch(lanes, total).take(stretches, mode="clip")[places_of(rolled)]
        cells = pieces.classes * lanes + lane_of[pieces.chunks]
        order = np.lexsort((rng.permutation(total)[pieces.chunks], cells))
        sizes = np.bincount(cells, pieces.counts, len(self._sizes) * lanes).astype(np.int64)
        pieces = Pieces(*(values[order] for values in pieces))
        return _Timetable(pieces, offsets_of(pieces.counts), sizes.reshape(-1, lanes))

    def _drawn(self, cycle: int, chunk: int) -> Array:
        """A chunk's rows by stream, and those of each stream in random order."""
        rows = self._chunking.rows_of(chunk)
        numbers = numbers_of(rows, self.table.rows)
        order = stream(self.table.seed, Purpose.MIX, cycle, 2, chunk).permutation(len(numbers))
        if np.diff(self._pieces.chunks.searchsorted([chunk, chunk + 1]))[0] > 1:
            order = order[np.argsort(read(self._codes, rows)[order], kind="stable")]
        return numbers[order].astype(np.min_scalar_type(self.table.rows))


class WeightedStream(Streams):
    """Draws with replacement. Each pass first decides how many of them fall in each chunk."""

    def __init__(self, table: RowsToOrder, weights: Column) -> None:
        super().__init__(table, Progression(table.rows, 0))
        self._weights = weights
        totals = np.array([self._weights_in(chunk).sum() for chunk in range(self._chunking.chunks)])
        self._chances, self._latest = totals / totals.sum(), (-1, totals)

    def _weights_in(self, chunk: int) -> Array:
        return read(self._weights, self._chunking.rows_of(chunk)).astype(np.float64)

    def _counts(self, cycle: int) -> Array:
        latest, counts = self._latest
        if latest != cycle:
            rng, possible = stream(self.table.seed, Purpose.MIX, cycle, 3), self._chances > 0
            counts = np.zeros(len(possible), np.int64)
            counts[possible] = rng.multinomial(self.table.rows, self._chances[possible])
            self._latest = cycle, counts
        return counts

    def _pieces_in(self, cycle: int) -> Pieces:
        pieces = self._pieces._replace(counts=self._counts(cycle))
        return Pieces(*(values[pieces.counts > 0] for values in pieces))

    def _drawn(self, cycle: int, chunk: int) -> Array:
        rng, ends = (
            stream(self.table.seed, Purpose.MIX, cycle, 2, chunk),
            self._weights_in(chunk).cumsum(),
        )
        points = np.sort(rng.random(self._counts(cycle)[chunk]))  # which are quicker to look up
        rows = numbers_of(self._chunking.rows_of(chunk), self.table.rows)
        return rng.permutation(rows[(ends / ends[-1]).searchsorted(points, "right")])


class _Epoch(WindowedOrder):
    def __init__(self, streams: Streams, epoch: int, rows: int) -> None:
        super().__init__(rows, streams.window * streams.table.batch_size)
        self._streams, self._epoch, self._recent = streams, epoch, _Recent({})

    def _mixed(self, window: int) -> Array:
        start, recent = window * self._window_rows, _Recent(self._recent)
        stop = min(start + self._window_rows, len(self))
        ends = sorted({start, stop - stop % self._streams.table.batch_size, stop})
        rows = [self._streams.mixed(self._epoch, *own, recent) for own in pairwise(ends)]
        self._recent = recent
        return rows[0] if len(rows) == 1 else np.concatenate(rows)
