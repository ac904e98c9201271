"""The one order over chunks, in which each group of rows is a stream that is spread over the epoch.

A plain shuffle has one stream. Fused groups, the classes of `stratify` and the buckets of a
sampler each have their own. A window takes from each stream its share, lane by lane, and deals
those rows out to its batches.
"""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from itertools import count, pairwise

import numpy as np

from skds import budgets
from skds.columns.base import Column, offsets_of, places_of, read, spans
from skds.columns.chunking import PLACE_BITS, chunks_of
from skds.columns.preparing import ChunkPlan
from skds.columns.reading import chunk_slices
from skds.engine.orders.base import Ordering, RowsToOrder, cycle_of, cycled
from skds.engine.orders.lanes import LaneLayout, Pieces, Timetable, shares
from skds.io.scratch import spill
from skds.keys import T, keyify
from skds.ops.labels import rows_by_code
from skds.randomness import Purpose, stream
from skds.skdict import Value
from skds.values import Array

_THINNEST = 4  # decoded rows for each row of a stream, beyond which it is copied
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def _recent(method: Callable[..., T]) -> Callable[..., T]:
    """Keep each result of a method for as long as one window after another asks for it."""

    def remembered(streams: "Streams", *key: int) -> T:
        (current, earlier), name = streams._results, (method, *key)
        if name not in current:
            known = earlier.pop(name, None)
            current[name] = method(streams, *key) if known is None else known
        return current[name]

    return remembered


@lru_cache(8)
def _permutation(seed: int, cycle: int, size: int) -> Array:
    order = stream(seed, Purpose.MIX, cycle, 2, size).permutation(size)
    return order.astype(np.min_scalar_type(-size - 1))


def _random_order(seed: int, cycle: int, chunk: int, rows: int) -> Array:
    """Permute a chunk's places. That is slow, so chunks of like size each turn one permutation."""
    shared = _permutation(seed, cycle, rows + -rows % (1 << (rows >> 3).bit_length()))
    turn = int(chunk * _GOLDEN_RATIO % 1 * len(shared))
    order = np.concatenate([shared[turn:], shared[:turn]])
    return order.compress(order < rows)


def _dealing(counts: Array, batches: int, rng: np.random.Generator) -> Array:
    """Choose a row for each place of a window, of rows that are listed by stream and by lane."""
    total = int(counts.sum())
    size = total // batches
    # Each run of as many rows as batches has one row in each. Any part of a run is spread evenly
    # too, since it goes round the batches in steps of the golden ratio.
    step = next(s for s in count(round(batches * _GOLDEN_RATIO)) if math.gcd(s, batches) == 1)
    turns = places_of((np.arange(batches) * step + rng.integers(batches)) % batches)
    if counts.max() == total:
        return np.add.outer(turns, np.arange(0, total, batches)).ravel()
    # Each stream is dealt from another point on, and a batch is sorted by how far through their
    # streams its rows are. So a rank gets its share of every stream, and that from a few lanes.
    starts = offsets_of(counts)[:-1]
    turned = ((np.arange(len(counts)) * _GOLDEN_RATIO + rng.random()) % 1 * counts).astype(int)
    firsts = np.column_stack([starts + turned, starts]).ravel()
    dealt = spans(firsts, np.column_stack([counts - turned, turned]).ravel())
    progress = dealt - (starts - rng.random(len(counts))).repeat(counts)
    progress *= (np.iinfo(np.uint16).max / np.maximum(counts, 1)).repeat(counts)
    order = progress.astype(np.uint16).reshape(size, batches).T.argsort(axis=1, kind="stable")
    order = order * batches + np.arange(batches)[:, None]
    return dealt.take(order[turns].ravel())


class Streams(Ordering):
    """`codes` give each row's stream, and `draws` each stream's rows in an epoch: by default all.

    A stream is gone through before any of it repeats. If the order `is_exact`, it takes no notice
    of chunks, and any row of a stream may come anywhere.
    """

    def __init__(
        self,
        table: RowsToOrder,
        codes: "Column | None" = None,
        draws: Array | None = None,
        is_exact: bool = False,
    ) -> None:
        if isinstance(codes, np.ndarray) and codes.nbytes > budgets.LABEL_BYTES and not is_exact:
            codes = spill(keyify("codes"), codes, None)  # Only those of a few chunks are in use.
        layout = LaneLayout.without_chunks(table) if is_exact else LaneLayout.of(table)
        rows = table.rows if draws is None else int(draws.sum())
        super().__init__(table, layout.window * table.batch_size, rows)
        self._codes, self._has_one_pace = codes, draws is None
        self._results: tuple[dict[Hashable, Value], dict[Hashable, Value]] = {}, {}
        self.exact_name = "An exact order" if is_exact else None
        self.layout, self._chunking = layout, layout.chunking
        self.chunking = None if is_exact or table.chunking is None else layout.chunking
        self._pieces = Pieces.of(layout.chunking, codes)
        self._sizes = np.bincount(self._pieces.streams, self._pieces.counts).astype(np.int64)
        self._draws = self._sizes if draws is None else draws
        self._listed = {} if draws is None else self._pin(self._small_streams())
        self._is_streamed = self._draws > 0
        self._is_streamed[list(self._listed)] = False
        if draws is not None:  # Streams that go through a chunk at other paces each need a copy.
            streamed = np.count_nonzero(self._is_streamed[self._pieces.streams])
            crowding = max(1, int(streamed) // self._chunking.chunks)
            self.layout = layout._replace(lanes=max(1, layout.lanes >> (crowding - 1).bit_length()))

    def _small_streams(self) -> Array:
        """Find the streams to draw from a copy: the oversampled ones that fit in memory.

        So is one that is spread thinly over many chunks, whose every pass would decode them all.
        """
        if self.exact_name:
            return np.flatnonzero(self._draws)
        repeated = np.flatnonzero(self._draws > self._sizes)
        repeated = repeated[np.argsort(self._sizes[repeated], kind="stable")]
        fits = np.cumsum(self._sizes[repeated]) * self.layout.row_bytes <= budgets.PINNED_BYTES
        pieces = self._pieces
        decoded = np.bincount(pieces.streams, np.diff(self._chunking.borders)[pieces.chunks])
        return repeated[fits | (decoded > _THINNEST * self._sizes)[repeated]]

    def _pin(self, streams: Array) -> dict[int, Array]:
        """Make a last chunk of the rows of some streams, and return each one's addresses."""
        if self._codes is None or not len(streams):
            return {}
        is_wanted = np.isin(np.arange(len(self._sizes)), streams)
        runs = chunk_slices(self._codes)
        rows = [run.start + np.flatnonzero(is_wanted[read(self._codes, run)]) for run in runs]
        self.pinned = np.concatenate(rows)
        places = rows_by_code(read(self._codes, self.pinned), len(self._sizes))
        return {n: (self._chunking.chunks << PLACE_BITS) + places[n] for n in streams.tolist()}

    def rows_at(self, drawn: Array) -> Array:
        return self._chunking.rows_at(drawn, self.pinned)

    def chunk_plan(self, drawn: Array, stop: int) -> ChunkPlan | None:
        if self.chunking is None:
            return None
        rest = self._rest_of_window(stop - 1)[1:]
        return ChunkPlan(drawn, np.append(self._open_chunks(stop + len(rest)), chunks_of(rest)))

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        """Work out the addresses of a window. They name each row's chunk and its place there."""
        self._results = {}, self._results[0]
        ends = sorted({start, stop - stop % self.table.batch_size, stop})
        dealt = [self._dealt(epoch * self.epoch_rows + a, b - a) for a, b in pairwise(ends)]
        return dealt[0] if len(dealt) == 1 else np.concatenate(dealt)

    @_recent
    def _drawn_before(self, position: int) -> Array:
        """Count the rows that each stream has given before a position in the run."""
        if len(self._draws) == 1:
            return np.array([position])
        epoch, place = divmod(position, self.epoch_rows)
        phase = stream(self.table.seed, Purpose.MIX, epoch).random()
        return epoch * self._draws + shares(np.array([place]), self._draws[None], phase)[0]

    def _dealt(self, start: int, rows: int) -> Array:
        """Return the addresses of whole batches, or of the short last one, from a position on."""
        first, last = self._drawn_before(start), self._drawn_before(start + rows)
        epoch, place = divmod(start, self.epoch_rows)
        rng = stream(self.table.seed, Purpose.MIX, epoch, 0, place)
        dealing = _dealing(last - first, max(1, rows // self.table.batch_size), rng)
        # A stream that begins another pass here must keep its order, or a row would repeat early.
        is_ordered = ~self._is_streamed | (first // self._sizes < (last - 1) // self._sizes)
        offsets = offsets_of(last - first)
        if is_ordered.any():
            slots = places_of(dealing)
            for number in np.flatnonzero(is_ordered).tolist():
                slots[offsets[number] : offsets[number + 1]].sort()
            dealing = places_of(slots)

        listed = np.empty(rows, np.int64)
        for number, own in self._listed.items():
            drawn = cycled(partial(self._pass, number), own, int(first[number]), int(last[number]))
            listed[offsets[number] : offsets[number + 1]] = drawn
        for cycle in self._cycles(first, last):
            before, after = self._drawn_in(cycle, first), self._drawn_in(cycle, last)
            drawn, ends = self._taken(cycle, start, start + rows), offsets_of(after - before)
            for i in np.flatnonzero(is_ordered & (after > before)):  # else they come lane by lane
                rng.shuffle(drawn[ends[i] : ends[i + 1]])
            if len(drawn) == len(listed):
                listed = drawn
            else:
                starts = offsets[:-1] + cycle * self._sizes + before - first
                listed[spans(starts, after - before)] = drawn
        return listed.take(dealing)

    @_recent
    def _open_chunks(self, position: int) -> Array:
        """Find the chunks that are begun but not finished at a position."""
        cycles, drawn = np.divmod(self._drawn_before(position), self._sizes)
        is_open = np.zeros(self._chunking.chunks, bool)
        for cycle in set(cycles[self._is_streamed & (drawn > 0)].tolist()):
            (chunks, _, counts, _), offsets, cells, _ = self._timetable(cycle)
            cursors = self._cursors(cycle, position)
            taken = np.clip(cursors[cells] - offsets[:-1], 0, counts)
            if self._has_one_pace:  # Then the other streams of a chunk are never far behind.
                taken, counts = np.bincount(chunks, taken), np.bincount(chunks, counts)
                chunks = np.arange(len(taken))
            is_open[chunks[(taken > 0) & (taken < counts)]] = True
        return np.flatnonzero(is_open)

    def _cycles(self, first: Array, last: Array) -> list[int]:
        """List the passes that the streams' draws from `first` to `last` lie in."""
        lowest, highest = first // self._sizes, (last - 1) // self._sizes
        counts = (highest - lowest + 1) * (self._is_streamed & (first < last))
        return sorted(set(spans(lowest, counts).tolist()))

    def _drawn_in(self, cycle: int, drawn: Array) -> Array:
        """Count how many of each stream's draws so far came from the chunks in one pass."""
        return np.clip(drawn - cycle * self._sizes, 0, self._sizes) * self._is_streamed

    @_recent
    def _cursors(self, cycle: int, position: int) -> Array:
        return self._timetable(cycle).cursors(self._drawn_in(cycle, self._drawn_before(position)))

    @_recent
    def _pass(self, number: int, cycle: int) -> Array:
        return cycle_of(self._listed[number], self.table.seed, number, cycle)

    def _taken(self, cycle: int, start: int, stop: int) -> Array:
        """Return the addresses that one pass gives to some positions, by stream and by lane."""
        pieces, offsets, _, _ = self._timetable(cycle)
        first, end = self._cursors(cycle, start), self._cursors(cycle, stop)
        first, end = first[first < end], end[first < end]
        lowest = offsets.searchsorted(first, "right") - 1
        touched = offsets.searchsorted(end) - lowest
        which = spans(lowest, touched)
        shifts = pieces.firsts[which] - offsets[which]
        lows = np.maximum(first.repeat(touched), offsets[which]) + shifts
        highs = np.minimum(end.repeat(touched), offsets[which + 1]) + shifts
        runs = zip(pieces.chunks[which].tolist(), lows.tolist(), highs.tolist(), strict=True)
        addresses = (pieces.chunks[which] << PLACE_BITS).repeat(highs - lows)
        addresses += np.concatenate([self._places(cycle, c)[a:b] for c, a, b in runs])
        return addresses

    def _pieces_in(self, cycle: int) -> Pieces:
        return self._pieces

    @_recent
    def _timetable(self, cycle: int) -> Timetable:
        rng = stream(self.table.seed, Purpose.MIX, cycle, 1)
        paces = self._is_streamed * self._draws / self._sizes
        return Timetable.of(self._pieces_in(cycle), paces, self.layout, rng)

    @_recent
    def _places(self, cycle: int, chunk: int) -> Array:
        """Sort the places in a chunk by stream, with those of each stream in random order."""
        rows = int(self._chunking.borders[chunk + 1] - self._chunking.borders[chunk])
        order = _random_order(self.table.seed, cycle, chunk, rows)
        if self._codes is None or np.ptp(self._pieces.chunks.searchsorted([chunk, chunk + 1])) < 2:
            return order
        codes = read(self._codes, self._chunking.rows_of(chunk))
        return order.take(codes.take(order).argsort(kind="stable"))


class WeightedStream(Streams):
    """Draws with replacement. Each pass first decides how many of them fall in each chunk."""

    def __init__(self, table: RowsToOrder, weights: Column) -> None:
        super().__init__(table)
        self._weights = weights
        totals = np.array([self._weights_in(chunk).sum() for chunk in range(self._chunking.chunks)])
        self._chances = totals / totals.sum()

    def _weights_in(self, chunk: int) -> Array:
        return read(self._weights, self._chunking.rows_of(chunk)).astype(np.float64)

    @_recent
    def _counts(self, cycle: int) -> Array:
        rng, possible = stream(self.table.seed, Purpose.MIX, cycle, 3), self._chances > 0
        counts = np.zeros(len(possible), np.int64)
        counts[possible] = rng.multinomial(self.table.rows, self._chances[possible])
        return counts

    def _pieces_in(self, cycle: int) -> Pieces:
        pieces = self._pieces._replace(counts=self._counts(cycle))
        return pieces.at(pieces.counts > 0)

    @_recent
    def _places(self, cycle: int, chunk: int) -> Array:
        rng = stream(self.table.seed, Purpose.MIX, cycle, 2, chunk)
        ends = self._weights_in(chunk).cumsum()
        points = np.sort(rng.random(self._counts(cycle)[chunk]))  # which are quicker to look up
        return rng.permutation((ends / ends[-1]).searchsorted(points, "right"))
