"""A `File` as the file object that the libraries of the formats read."""

import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy

from skds import budgets
from skds.sources.files import File, Span


class _Place(threading.local):
    position = 0
    starts: tuple[int, ...] = ()
    contents: tuple[bytes, ...] = ()


class Reader(io.RawIOBase):
    """Each thread has its own position, and its own bytes that were fetched beforehand."""

    def __init__(self, file: File) -> None:
        # A copy has no handles, so the handle that holds this reader is in no cycle.
        self._file, self._place = copy(file), _Place()
        self._pages: dict[int, bytes] = {}

    @contextmanager
    def ready(self, spans: Iterable[Span]) -> Iterator[None]:
        """Fetch at once, and outside the library's own lock, all that it is about to ask for."""
        ordered = sorted(spans)
        self._place.contents = tuple(self._file.fetch(ordered))
        self._place.starts = tuple(start for start, _ in ordered)
        try:
            yield
        finally:
            self._place.starts = self._place.contents = ()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place.position = int(offset) + (0, self._place.position, self._file.size)[whence]
        return self._place.position

    def read(self, size: int | None = -1) -> bytes:
        place, end = self._place, self._file.size
        start = min(place.position, end)
        stop = place.position = end if size is None or size < 0 else min(start + int(size), end)
        i = bisect_right(place.starts, start) - 1
        if i >= 0 and stop <= place.starts[i] + len(place.contents[i]):
            return place.contents[i][start - place.starts[i] : stop - place.starts[i]]
        if not 0 < stop - start <= budgets.PAGE_BYTES:
            return self._file.read(start, stop)
        first = start // budgets.PAGE_BYTES
        pages = b"".join(map(self._page, range(first, (stop - 1) // budgets.PAGE_BYTES + 1)))
        return pages[start - first * budgets.PAGE_BYTES : stop - first * budgets.PAGE_BYTES]

    def _page(self, number: int) -> bytes:
        page = self._pages.get(number)
        if page is None:
            start = number * budgets.PAGE_BYTES
            page = self._file.read(start, min(start + budgets.PAGE_BYTES, self._file.size))
            self._pages = (self._pages if len(self._pages) < budgets.HELD_PAGES else {}) | {
                number: page
            }
        return page

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        content = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)
