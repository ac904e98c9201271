"""A `File` as the file object that the libraries of the formats read."""

import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache, partial

from skds import budgets
from skds.io.files import File, Span


class _Place(threading.local):
    position = 0
    starts: tuple[int, ...] = ()
    contents: tuple[bytes, ...] = ()


class Reader(io.RawIOBase):
    """Each thread has its own position, and its own bytes that were fetched beforehand."""

    def __init__(self, file: File) -> None:
        # A copy, since a handle that referred to its own file would keep that alive.
        self._file, self._place = copy(file), _Place()
        self._page = lru_cache(budgets.HELD_PAGES)(partial(_page, self._file))
        self._failure: OSError | None = None

    @contextmanager
    def ready(self, spans: Iterable[Span]) -> Iterator[None]:
        """Fetch at once, and outside the library's own lock, all that it is about to ask for."""
        ordered = sorted(spans)
        self._place.contents = tuple(self._file.fetch(ordered))
        self._place.starts = tuple(start for start, _ in ordered)
        try:
            yield
        except OSError as error:
            # Arrow reads on threads of its own, and turns their errors into text.
            if self._failure is not None and str(self._failure) in str(error):
                raise copy(self._failure) from None
            raise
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
        try:
            return self._read(size)
        except OSError as error:
            self._failure = copy(error)
            raise

    def _read(self, size: int | None) -> bytes:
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

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        content = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)


def _page(file: File, number: int) -> bytes:
    start = number * budgets.PAGE_BYTES
    return file.read(start, min(start + budgets.PAGE_BYTES, file.size))
