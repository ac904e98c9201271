"""Fetching stored chunks ahead of use, and holding each for as long as reads go on needing it."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias, cast

from skds import budgets
from skds.columns.base import Block
from skds.errors import warn
from skds.threads import cores

_FEWEST_HELD = 2  # however large they are, since one read may straddle two chunks
_REMOTE_THREADS = 24

Names: TypeAlias = tuple[Hashable, ...]
SINGLE_ROWS_REMEDY = "load() the set, or save it with to_npy() and map that with DSSDisk.from_npy()"


class ChunkSource(Protocol):
    """What fetching needs of a `Source`."""

    is_remote: bool

    def row_bytes(self, name: Hashable) -> int: ...

    def read(self, names: Sequence[Hashable], start: int, stop: int) -> list[Block]: ...


@dataclass(eq=False)
class Fetch:
    """The reading of neighbouring chunks. Unless it was started ahead, it happens on demand."""

    source: ChunkSource
    names: Names
    start: int
    stop: int
    width: int
    future: Future[list[Block]] | None = None

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.width

    def blocks(self) -> list[Block]:
        if self.future is None:
            return self.source.read(self.names, self.start, self.stop)
        return self.future.result()


def threads_for(source: ChunkSource) -> int:
    return _REMOTE_THREADS if source.is_remote else cores()


def fetches_of(
    source: ChunkSource, names: Names, chunks: Iterable[tuple[int, int]], known: Mapping[int, Fetch]
) -> dict[int, Fetch]:
    """The fetch of each of the sorted chunks, by its first row. Small neighbours share one."""
    found = {}
    latest = None
    width = sum(map(source.row_bytes, names))
    for start, stop in chunks:
        if start in known:
            found[start] = known[start]
        elif (
            latest
            and latest.stop == start
            and (stop - latest.start) * width <= budgets.MERGED_CHUNK_BYTES
        ):
            found[start], latest.stop = latest, stop
        else:
            found[start] = latest = Fetch(source, names, start, stop, width)
    return found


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
        """As `fetches_of`, with as many under way as memory allows."""
        key = id(source), names
        current = self._current.setdefault(key, {})
        found = fetches_of(source, names, chunks, self._earlier.get(key, {}) | current)
        for fetch in dict.fromkeys(found.values()):
            if fetch.future is None:
                self._warn_of_repeats(fetch)
            if self._bytes < budgets.HELD_CHUNK_BYTES or len(self._held) < _FEWEST_HELD:
                self._hold(fetch)
        current |= {start: fetch for start, fetch in found.items() if fetch in self._held}
        return found

    def _hold(self, fetch: Fetch) -> None:
        if fetch.future is None:
            count = threads_for(fetch.source)
            if count not in self._pools:
                self._pools[count] = ThreadPoolExecutor(count, "skds")
            read = partial(fetch.source.read, fetch.names, fetch.start, fetch.stop)
            fetch.future = self._pools[count].submit(read)
        self._bytes += 0 if fetch in self._held else fetch.size
        self._held.add(fetch)

    def _warn_of_repeats(self, fetch: Fetch) -> None:
        key, before = (id(fetch.source), fetch.names, fetch.start), self._repeated_bytes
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
    """Decodes chunks in the thread that reads them, and keeps those that are asked for twice.

    Most are needed once. But a light column may have far longer chunks than the others, and
    windows reach into the chunks beside their own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: set[Hashable] = set()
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
            fetches = fetches_of(source, names, runs.items(), known)
            fresh = [f for f in dict.fromkeys(fetches.values()) if f.future is None]
            # A read that is too large to hold decodes its chunks one by one, as it takes its rows.
            if sum(fetch.size for fetch in fresh[1:]) > budgets.SHARED_CHUNK_BYTES:
                return fetches
            for fetch in fresh:
                fetch.future = Future()
            for start in runs.keys() - known.keys():
                self._note((id(source), names, start), fetches[start])
        known |= fetches
        for fetch in fresh:
            future = cast(Future[list[Block]], fetch.future)
            try:
                future.set_result(source.read(names, fetch.start, fetch.stop))
            except Exception as error:  # Whoever reads its rows gets the error.
                future.set_exception(error)
        return fetches

    def _used(self, key: Hashable) -> Fetch | None:
        if (fetch := self._kept.pop(key, None)) is not None:
            self._kept[key] = fetch
        return fetch

    def _note(self, key: Hashable, fetch: Fetch) -> None:
        if key in self._seen:
            self._kept[key] = fetch
            self._bytes += fetch.size
        self._seen.add(key)
        while self._bytes > budgets.SHARED_CHUNK_BYTES and len(self._kept) > 1:
            self._bytes -= self._kept.pop(next(iter(self._kept))).size
