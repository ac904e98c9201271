"""Fetching stored chunks ahead of use, and holding each for as long as reads go on needing it."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeAlias, cast

import numpy as np

from skds import budgets
from skds.columns.base import Block, Rows
from skds.errors import misread, warn
from skds.threads import cores
from skds.values import Array

_FEWEST_HELD = 2  # however large they are, since one read may straddle two chunks
_REMOTE_THREADS = 24

Names: TypeAlias = tuple[Hashable, ...]
SINGLE_ROWS_REMEDY = "load() the set, or save it with to_npy() and map that with DSSDisk.from_npy()"


class ChunkSource(Protocol):
    """What fetching needs of a `Source`."""

    is_remote: bool
    reads_apart: bool

    def row_bytes(self, name: Hashable) -> int: ...

    def read(self, names: Sequence[Hashable], runs: Sequence[range]) -> list[Block]: ...


@dataclass(eq=False)
class Fetch:
    """The reading of some chunks in one call. Unless it was started ahead, it happens on demand."""

    source: ChunkSource
    names: Names
    width: int
    runs: list[range] = field(default_factory=list)  # of neighbouring chunks, in stored order
    size: int = 0
    future: Future[list[Block]] | None = None

    def add(self, start: int, stop: int) -> None:
        self.size += (stop - start) * self.width
        if self.runs and self.runs[-1].stop == start:
            start = self.runs.pop().start
        self.runs.append(range(start, stop))

    def places(self, rows: Array) -> Rows:
        """Find some sorted rows of the source in the fetched blocks. Neighbours give a slice."""
        starts, stops = np.array([(run.start, run.stop) for run in self.runs]).T
        counts = rows.searchsorted(stops) - rows.searchsorted(starts)
        if counts.sum() != len(rows):
            raise misread(f"The rows {rows[0]} to {rows[-1]} lie outside their fetched chunks")
        shifts = stops - np.cumsum(stops - starts)
        first, last = (rows[[0, -1]] - shifts[counts > 0][[0, -1]]).tolist()
        if last - first == len(rows) - 1 and (rows[1:] != rows[:-1]).all():
            return slice(first, last + 1)
        return rows - (shifts[0] if len(shifts) == 1 else shifts.repeat(counts))

    def decode(self) -> list[Block]:
        return self.source.read(self.names, self.runs)

    def blocks(self) -> list[Block]:
        return self.decode() if self.future is None else self.future.result()


def threads_for(source: ChunkSource) -> int:
    return _REMOTE_THREADS if source.is_remote else cores()


def fetches_of(
    source: ChunkSource,
    names: Names,
    chunks: Iterable[tuple[int, int]],
    known: Mapping[int, Fetch],
    single_use: Container[int] = (),
) -> dict[int, Fetch]:
    """Give each of the sorted chunks a fetch, under its first row. Small neighbours share one.

    Chunks of `single_use` will not be held, so many share one if the source reads them together.
    """
    fetches, latest = {}, None
    width = sum(map(source.row_bytes, names))
    single_use = single_use if source.reads_apart else ()
    for start, stop in chunks:
        if start in known:
            fetches[start] = known[start]
            continue
        if latest is None:
            room = 0
        elif start in single_use and latest.runs[0].start in single_use:
            room = budgets.LOT_BYTES - latest.size
        else:
            room = (latest.runs[-1].stop == start) * budgets.MERGED_CHUNK_BYTES - latest.size
        if latest is None or (stop - start) * width > room:
            latest = Fetch(source, names, width)
        latest.add(start, stop)
        fetches[start] = latest
    return fetches


# Gives the fetches of some sorted chunks for one read. It decides when those are decoded.
Fetcher: TypeAlias = Callable[[ChunkSource, Names, Iterable[tuple[int, int]]], dict[int, Fetch]]


class ChunkPrefetcher:
    """Decodes the chunks of one pass on threads. It drops each that the next read does not need."""

    def __init__(self) -> None:
        self._earlier: dict[tuple[int, Names], dict[int, Fetch]] = {}
        self._current: dict[tuple[int, Names], dict[int, Fetch]] = {}
        self._held: set[Fetch] = set()
        self._bytes = 0
        self._seen: set[tuple[int, Names, int]] = set()
        self._repeated_bytes = 0
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._owner = os.getpid()

    def begin_read(self) -> Fetcher:
        self._earlier, self._current, self._held, self._bytes = self._current, {}, set(), 0
        return self._fetches

    def _fetches(
        self, source: ChunkSource, names: Names, chunks: Iterable[tuple[int, int]]
    ) -> dict[int, Fetch]:
        """Find the fetches of some chunks, and start as many as memory allows."""
        key = id(source), names
        current = self._current.setdefault(key, {})
        fetches = fetches_of(source, names, chunks, self._earlier.get(key, {}) | current)
        for fetch in dict.fromkeys(fetches.values()):
            if fetch.future is None:
                self._warn_of_repeats(fetch)
            if self._bytes < budgets.HELD_CHUNK_BYTES or len(self._held) < _FEWEST_HELD:
                self._hold(fetch)
        current |= {start: fetch for start, fetch in fetches.items() if fetch in self._held}
        return fetches

    def _hold(self, fetch: Fetch) -> None:
        if fetch.future is None:
            count = threads_for(fetch.source)
            if count not in self._pools:
                self._pools[count] = ThreadPoolExecutor(count, "skds")
            fetch.future = self._pools[count].submit(fetch.decode)
        self._bytes += 0 if fetch in self._held else fetch.size
        self._held.add(fetch)

    def _warn_of_repeats(self, fetch: Fetch) -> None:
        key, before = (id(fetch.source), fetch.names, fetch.runs[0].start), self._repeated_bytes
        self._repeated_bytes += fetch.size if key in self._seen else 0
        self._seen.add(key)
        if before < budgets.REPEATED_CHUNK_BYTES <= self._repeated_bytes:
            warn(
                "Rows are being read out of their stored order, so the same chunks are decoded "
                f"again and again. Shuffle or sort last, or first {SINGLE_ROWS_REMEDY}."
            )

    def close(self) -> None:
        if os.getpid() == self._owner:
            for pool in self._pools.values():
                pool.shutdown(wait=False, cancel_futures=True)


class SharedChunks:
    """Decodes chunks in the thread that reads them, and keeps those that many reads will need.

    Most are needed once, or once more by windows that reach in from the chunk before. But a light
    column may have far longer chunks than the `usual_rows`, and long windows span many chunks.
    """

    def __init__(self, usual_rows: int) -> None:
        self._usual_rows = usual_rows
        self._lock = threading.Lock()
        self._reads = Counter[Hashable]()
        self._kept: dict[Hashable, Fetch] = {}  # from the least to the most recently used
        self._bytes = 0

    def begin_read(self) -> Fetcher:
        return partial(self._fetches, {})

    def _fetches(
        self,
        of_read: dict[Hashable, dict[int, Fetch]],
        source: ChunkSource,
        names: Names,
        chunks: Iterable[tuple[int, int]],
    ) -> dict[int, Fetch]:
        runs, known = dict(chunks), of_read.setdefault((id(source), names), {})
        with self._lock:
            known |= {s: f for s in runs if (f := self._used((id(source), names, s))) is not None}
            passing = {s for s in runs if not self._is_popular((id(source), names, s), runs[s] - s)}
            fetches = fetches_of(source, names, runs.items(), known, passing)
            fresh = [f for f in dict.fromkeys(fetches.values()) if f.future is None]
            # A read that is too large to hold decodes its chunks one by one, as it takes its rows.
            if sum(fetch.size for fetch in fresh[1:]) > budgets.SHARED_CHUNK_BYTES:
                return fetches
            for fetch in fresh:
                fetch.future = Future()
            for start in runs.keys() - known.keys():
                self._reads[id(source), names, start] += 1
                if start not in passing:
                    self._keep((id(source), names, start), fetches[start])
        known |= fetches
        for fetch in fresh:
            future = cast(Future[list[Block]], fetch.future)
            try:
                future.set_result(fetch.decode())
            except Exception as error:  # Whoever reads its rows gets the error.
                future.set_exception(error)
        return fetches

    def _is_popular(self, key: Hashable, rows: int) -> bool:
        return self._reads[key] >= (1 if rows > 2 * self._usual_rows else 2)

    def _used(self, key: Hashable) -> Fetch | None:
        if (fetch := self._kept.pop(key, None)) is not None:
            self._kept[key] = fetch
        return fetch

    def _keep(self, key: Hashable, fetch: Fetch) -> None:
        self._kept[key] = fetch
        self._bytes += fetch.size
        while self._bytes > budgets.SHARED_CHUNK_BYTES and len(self._kept) > 1:
            self._bytes -= self._kept.pop(next(iter(self._kept))).size
