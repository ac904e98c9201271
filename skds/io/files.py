"""A file as it was when it was opened: its bytes, or an error once it has changed."""

import math
import os
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar, cast

from skds.errors import StorageError, changed_file
from skds.io.credentials import without_secrets
from skds.io.range_cache import RangeCache
from skds.io.stores import VERSION, Store
from skds.system import at_fork, is_unwritten

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]  # the first byte, and the one after the last

# What file systems call the version of a file, the most telling first.
_VERSIONS = (
    *("ETag", "etag", "generation", "mtime", "Last-Modified", "LastModified"),
    *("modify", "created", "CRC"),
)
MOST_OPEN_FILES = 96


@lru_cache(MOST_OPEN_FILES)
def _handles_of(
    file: "weakref.ref[File]",
) -> "weakref.WeakKeyDictionary[File, dict[object, object]]":
    """Hold a file's handles until it goes, or until so many other files have been used."""
    return weakref.WeakKeyDictionary()


at_fork(in_child=_handles_of.cache_clear)  # Handles may hold locks that no thread there releases.


def _stamp(info: Mapping[str, Any]) -> tuple[int, str]:
    version = next((info[name] for name in _VERSIONS if info.get(name)), "")
    # A listing may give as a number the time that a request for one file gives as a datetime.
    return info["size"], str(version.timestamp() if isinstance(version, datetime) else version)


def _local_info(status: os.stat_result) -> dict[str, Any]:
    """Describe a local file as fsspec would, which takes several times as long."""
    created = getattr(status, "st_birthtime", status.st_ctime)
    return {"type": "file", "size": status.st_size, "mtime": status.st_mtime, "created": created}


class _Checks:
    """Threads that finish their reads at about the same time share the next check."""

    def __init__(self) -> None:
        self._lock, self._owner = threading.Lock(), os.getpid()
        self._passed_at = self._failed_at = -math.inf
        self._failure = OSError()

    def run(self, check: Callable[[], None]) -> None:
        if self._owner != os.getpid():  # A fork copies a lock as it is, even a held one.
            self._lock, self._owner = threading.Lock(), os.getpid()
        asked = time.monotonic()
        with self._lock:
            began = time.monotonic()
            if self._passed_at > asked:
                return
            if self._failed_at > asked:
                raise copy(self._failure)
            try:
                check()
            except OSError as error:
                self._failed_at, self._failure = time.monotonic(), copy(error)
                raise
            self._passed_at = began

    def __reduce__(self) -> tuple[object, ...]:
        return _Checks, ()


class File:
    """One version of a file. It holds no descriptor between reads."""

    _status: os.stat_result | None = None  # of a local file, where it tells more than the stamp

    def __init__(self, store: Store, path: str, info: Mapping[str, Any] | None = None) -> None:
        self.store, self.path = store, path
        status = None if store.is_remote else store.attempt(path, partial(os.stat, path))
        if status and not stat.S_ISDIR(status.st_mode):
            self._status, info = status, info or _local_info(status)
        info = info or self._info()
        self.is_folder = info["type"] == "directory"
        if info["size"] is None and not self.is_folder:
            raise OSError(f"The server does not tell the size of {self}. Download the file.")
        self._stamp = _stamp(info)
        self.size = self._stamp[0]
        self._checks = _Checks()

    def __getstate__(self) -> dict[str, object]:
        """Leave any login and query to the store, which puts them back in each request."""
        return vars(self) | {"path": self.store.unsigned(self.path)}

    def __str__(self) -> str:
        return self.store.shown(self.path)

    @property
    def name(self) -> str:
        return without_secrets(self.path).partition(VERSION)[0].rstrip("/").rpartition("/")[2]

    def _info(self) -> Mapping[str, Any]:
        def ask() -> Mapping[str, Any]:
            self.store.fs.invalidate_cache()  # Some clients would keep the listing of its folder.
            return self.store.fs.info(self.store.signed(self.path))

        return self.store.attempt(self.path, ask)

    def check(self) -> None:
        """Raise if the file has changed. After a read, this shows that the read was right."""
        if self.store.is_remote:
            self._checks.run(self._compare)
        else:
            self._compare()

    def version(self) -> object:
        """Tell where the file is and what it is now, or None if its server does not say."""
        self.check()
        changed = self._status and self._status.st_ctime_ns
        return (self.store.address(self.path), self._stamp, changed) if self._stamp[1] else None

    @property
    def stamp(self) -> tuple[int, str]:
        """The size and version that it had when it was opened. The version may be empty."""
        return self._stamp

    @property
    def inode(self) -> tuple[int, int] | None:
        """What all links to a local file share, or None for anything else."""
        return self._status and (self._status.st_dev, self._status.st_ino)

    def _compare(self) -> None:
        with suppress(FileNotFoundError):
            before, now = self._status, self._status and os.stat(self.path)  # noqa: PTH116
            is_replaced = before and now and not is_unwritten(before, now)
            size, version = _stamp(_local_info(now) if now else self._info())
            # Azure quotes an ETag in some replies, and not in others.
            is_same = self._stamp[1].strip('"') in (version.strip('"'), "")
            if size == self.size and is_same and not is_replaced:
                self._status = now
                return
        raise changed_file(self)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self.fetch([(start, self.size if stop is None else stop)])[0]

    def fetch(self, spans: Sequence[Span]) -> list[bytes]:
        """Read the bytes of each span. Neighbours share a request, and requests run at once."""
        spans = [(int(start), int(stop)) for start, stop in spans]
        found = {span: b"" for span in spans if span[0] == span[1]}
        cache = self._cache()
        if cache is not None:
            key = self.store.address(self.path), self._stamp
            found |= {span: got for span in spans if (got := cache.get((key, span))) is not None}
        if missing := sorted(set(spans) - found.keys()):
            found |= self._fetched(missing)
        if cache is not None:
            for span in missing:
                cache.put((key, span), found[span])
        return [found[span] for span in spans]

    def _cache(self) -> RangeCache | None:
        cache = self.store.cache
        if cache is None or self._stamp[1]:
            return cache
        cache.warn_once(
            f"The server tells no version of {self} (no ETag or Last-Modified), so a cached copy "
            "could be out of date. Such files are not cached. Download them to read them locally."
        )
        return None

    def _fetched(self, spans: list[Span]) -> dict[Span, bytes]:
        if max(stop for _, stop in spans) > self.size or spans[0][0] < 0:
            raise StorageError(f"{self} is cut short, at {self.size:,} bytes. Restore a copy.")
        runs: list[list[Span]] = []
        for span in spans:
            if runs and runs[-1][-1][1] == span[0] and self.store.is_remote:
                runs[-1].append(span)
            else:
                runs.append([span])
        wanted = [(run[0][0], run[-1][1]) for run in runs]
        try:
            replies = self.store.attempt(self.path, lambda: self._request(wanted))
        except (TimeoutError, InterruptedError, PermissionError):
            raise
        except OSError:
            self.check()  # A change would explain the failure.
            raise
        self.check()
        return {
            (start, stop): reply[start - run[0][0] : stop - run[0][0]]
            for run, reply in zip(runs, replies, strict=True)
            for start, stop in run
        }

    def _request(self, spans: list[Span]) -> list[bytes]:
        starts, stops = map(list, zip(*spans, strict=True))
        if self.store.is_remote:
            paths = [self.store.signed(self.path)] * len(spans)
            replies = self.store.fs.cat_ranges(paths, starts, stops, on_error="raise")
        else:  # fsspec would open the file anew for each span
            replies = []
            with open(self.path, "rb") as file:  # noqa: PTH123
                for start, stop in spans:
                    file.seek(start)
                    replies.append(file.read(stop - start))
        for i, ((start, stop), reply) in enumerate(zip(spans, replies, strict=True)):
            if isinstance(reply, Exception):
                raise reply
            if len(reply) == self.size:  # also from a server that takes no notice of ranges
                replies[i] = reply[start:stop]
            elif len(reply) != stop - start:
                raise OSError(f"it gave {len(reply):,} of {stop - start:,} bytes")
        return replies

    def handle(self, name: object, make: Callable[[], T]) -> T:
        """Return what a library needs to read this file. That is kept for the files used last."""
        handles = _handles_of(weakref.ref(self)).setdefault(self, {})
        if name not in handles:
            handles.setdefault(name, make())
        return cast(T, handles[name])

    def drop_handles(self) -> None:
        _handles_of(weakref.ref(self)).pop(self, None)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Name this file in whatever its format's library raises."""
        try:
            yield
        except (MemoryError, ImportError, InterruptedError, Warning):
            raise
        except Exception as error:
            is_named = isinstance(error, OSError) and str(self).rstrip("/") in str(error)
            if not self.is_folder and not (is_named and self.store.is_remote):
                self.check()
            if is_named:
                raise
            raise StorageError(f"Cannot read {self}: {error}") from error
