"""Fetching stored chunks ahead of use, and holding each for as long as reads go on needing it."""

import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from skds import budgets
from skds.columns.base import Block
from skds.errors import warn
from skds.system import allow_open_files
from skds.threads import cores

_FEWEST_HELD = 2  # however large they are, since one read may straddle two chunks
_REMOTE_THREADS = 24
_LOCAL_THREADS = 8

Names: TypeAlias = tuple[Hashable, ...]
SINGLE_ROWS_REMEDY = "load() the set, or save it with to_npy() and map that with DSSDisk.from_npy()"


class ChunkSource(Protocol):
    """What fetching needs of a `Source`."""

    is_remote: bool

    def row_bytes(self, name: Hashable) -> int: ...

    def read(self, names: Sequence[Hashable], start: int, stop: int) -> list[Block]: ...


class OnDisk:
    """Decoded blocks in a temporary file, which is mapped only while they are in use."""

    def __init__(self, blocks: list[Block]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        allow_open_files(4 * self._file.fileno())
        self._pickled = pickle.dumps(blocks, protocol=5, buffer_callback=buffers.append)
        self._places = []
        for buffer in buffers:
            start = self._file.tell()
            self._places.append(slice(start, start + self._file.write(buffer.raw())))
            self._file.write(bytes(64 - self._file.tell() % 64))  # which aligns the next
        self._file.write(b"\0")  # An empty file cannot be mapped.
        self._file.flush()

    def blocks(self) -> list[Block]:
        mapped = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self._pickled, buffers=[mapped[place] for place in self._places])


@dataclass(eq=False)
class Fetch:
    """The reading of neighbouring chunks. Unless it was started ahead, it happens on demand."""

    source: ChunkSource
    names: Names
    start: int
    stop: int
    width: int
    future: Future[list[Block] | OnDisk] | None = None

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.width

    def blocks(self) -> list[Block]:
        if self.future is None:
            return self.source.read(self.names, self.start, self.stop)
        found = self.future.result()
        return found.blocks() if isinstance(found, OnDisk) else found


def threads_for(source: ChunkSource) -> int:
    return _REMOTE_THREADS if source.is_remote else min(cores(), _LOCAL_THREADS)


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

    def begin_read(self) -> None:
        self._earlier, self._current, self._held, self._bytes = self._current, {}, set(), 0

    def fetches(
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
            self._start(fetch, list)
        self._bytes += 0 if fetch in self._held else fetch.size
        self._held.add(fetch)

    def _start(self, fetch: Fetch, keep: Callable[[list[Block]], list[Block] | OnDisk]) -> None:
        count = threads_for(fetch.source)
        if count not in self._pools:
            self._pools[count] = ThreadPoolExecutor(count, "skds")
        read = partial(fetch.source.read, fetch.names, fetch.start, fetch.stop)
        fetch.future = self._pools[count].submit(lambda: keep(read()))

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


class StreamPrefetcher(ChunkPrefetcher):
    """For an order of many streams, each of which is part way through a chunk.

    Chunks that memory has no room for wait on disk, so each is still decoded once. A slow stream
    is not in every read, so small chunks linger for a while.
    """

    def __init__(self) -> None:
        super().__init__()
        self._reads = 0
        self._last_read: dict[Fetch, int] = {}

    def begin_read(self) -> None:
        self._reads += 1
        ages = {fetch: self._reads - 1 - read for fetch, read in self._last_read.items()}
        lingering = 0
        for fetch in sorted(filter(ages.get, ages), key=lambda fetch: ages[fetch] * fetch.size):
            lingering += fetch.size
            if lingering > budgets.LINGERING_CHUNK_BYTES:
                del self._last_read[fetch]
        self._held &= self._last_read.keys()
        self._bytes = sum(fetch.size for fetch in self._held)
        self._current = {
            key: kept
            for key, known in self._current.items()
            if (kept := {start: f for start, f in known.items() if f in self._last_read})
        }

    def fetches(
        self, source: ChunkSource, names: Names, chunks: Iterable[tuple[int, int]]
    ) -> dict[int, Fetch]:
        known = self._current.setdefault((id(source), names), {})
        found = fetches_of(source, names, chunks, known)
        for fetch in dict.fromkeys(found.values()):
            self._last_read[fetch] = self._reads
            if fetch.future is not None:
                continue
            if self._bytes + fetch.size <= budgets.HELD_CHUNK_BYTES or not self._held:
                self._hold(fetch)
            else:
                self._start(fetch, OnDisk)
        known |= found
        return found
