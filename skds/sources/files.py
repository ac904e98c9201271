"""A file as it was when it was opened: its bytes, or an error once it has changed."""

import math
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, TypeAlias, TypeVar, cast

from skds.sources.stores import Store, without_secrets
from skds.storage.manifest import StorageError

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]  # the first byte, and the one after the last

# What file systems call the version of a file, the most telling first.
_VERSIONS = "ETag", "etag", "generation", "mtime", "Last-Modified", "LastModified", "created"
_MOST_HANDLES = 96

_with_handles: "OrderedDict[int, weakref.ref[File]]" = OrderedDict()
_handles_lock = threading.Lock()


def _stamp(info: Mapping[str, Any]) -> tuple[int, str]:
    version = next((info[name] for name in _VERSIONS if info.get(name)), "")
    # A listing may give as a number the time that a request for one file gives as a datetime.
    return info["size"], str(version.timestamp() if isinstance(version, datetime) else version)


class _Checks:
    """Threads that finish their reads at about the same time share the next check."""

    def __init__(self) -> None:
        self.lock, self.began = threading.Lock(), -math.inf

    def __reduce__(self) -> tuple[object, ...]:
        return _Checks, ()


class File:
    """One version of a file. It holds no descriptor between reads."""

    def __init__(self, store: Store, path: str, info: Mapping[str, Any] | None = None) -> None:
        self.store, self.path = store, path
        info = info or self._info()
        self.is_folder = info["type"] == "directory"
        if info["size"] is None and not self.is_folder:
            raise OSError(f"The server does not tell the size of {self}. Download the file.")
        self._stamp = _stamp(info)
        self.size = self._stamp[0]
        self._handles: dict[object, object] = {}
        self._checks = _Checks()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_handles": {}}

    def __str__(self) -> str:
        return self.store.shown(self.path)

    @property
    def name(self) -> str:
        return without_secrets(self.path).rstrip("/").rpartition("/")[2]

    def _info(self) -> Mapping[str, Any]:
        def ask() -> Mapping[str, Any]:
            self.store.fs.invalidate_cache(self.path)
            return self.store.fs.info(self.path)

        return self.store.attempt(self.path, ask)

    def check(self) -> None:
        """To be called after a read, which then is known to be of the version that was opened."""
        asked = time.monotonic()
        checks = self._checks if self.store.is_remote else _Checks()
        with checks.lock, suppress(FileNotFoundError):
            began = time.monotonic()
            if checks.began > asked:
                return
            if _stamp(self._info()) == self._stamp:
                checks.began = began
                return
        raise StorageError(f"{self} was changed or removed after it was opened. Open it again.")

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self.fetch([(start, self.size if stop is None else stop)])[0]

    def fetch(self, spans: Sequence[Span]) -> list[bytes]:
        """The bytes of each span. Neighbours share a request, and requests run at once."""
        spans = [(int(start), int(stop)) for start, stop in spans]
        found = {span: content for span in spans if (content := self._known(span)) is not None}
        if missing := sorted(set(spans) - found.keys()):
            found |= self._fetched(missing)
        if self.store.cache is not None:
            for span in missing:
                self.store.cache.put((self.path, self._stamp, span), found[span])
        return [found[span] for span in spans]

    def _known(self, span: Span) -> bytes | None:
        if span[0] == span[1]:
            return b""
        cache = self.store.cache
        return None if cache is None else cache.get((self.path, self._stamp, span))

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
        except FileNotFoundError:
            self.check()
            raise
        self.check()
        return {
            (start, stop): reply[start - run[0][0] : stop - run[0][0]]
            for run, reply in zip(runs, replies, strict=True)
            for start, stop in run
        }

    def _request(self, spans: list[Span]) -> list[bytes]:
        starts, stops = map(list, zip(*spans, strict=True))
        replies = self.store.fs.cat_ranges([self.path] * len(spans), starts, stops)
        for i, ((start, stop), reply) in enumerate(zip(spans, replies, strict=True)):
            if isinstance(reply, Exception):
                raise reply
            if len(reply) == self.size:  # also from a server that takes no notice of ranges
                replies[i] = reply[start:stop]
            elif len(reply) != stop - start:
                self.check()
                raise OSError(f"it gave {len(reply):,} of {stop - start:,} bytes")
        return replies

    def handle(self, name: object, make: Callable[[], T]) -> T:
        """What a format's library needs to read this file, kept for the files used last."""
        handle = self._handles.get(name)
        if handle is None:
            handle = self._handles[name] = make()
        with _handles_lock:
            _with_handles.pop(id(self), None)
            _with_handles[id(self)] = weakref.ref(self)
            is_over = len(_with_handles) > _MOST_HANDLES
            oldest = _with_handles.popitem(last=False)[1]() if is_over else None
        if oldest is not None:
            oldest.forget()
        return cast(T, handle)

    def forget(self) -> None:
        self._handles = {}

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Name this file in whatever its format's library raises."""
        try:
            yield
        except (MemoryError, ImportError, Warning):
            raise
        except Exception as error:
            if isinstance(error, OSError) and str(self) in str(error):
                raise
            if not self.is_folder:
                self.check()
            raise StorageError(f"Cannot read {self}: {error}") from error


def files_under(folder: File) -> dict[str, File]:
    """All files of a folder and of those within, by their relative paths."""
    store, root = folder.store, folder.path.rstrip("/")
    store.fs.invalidate_cache()
    found = store.attempt(root, lambda: store.fs.find(root, detail=True))
    return {path[len(root) + 1 :]: listed(store, path, found[path]) for path in sorted(found)}


def listed(store: Store, path: str, info: Mapping[str, Any]) -> File:
    """A file from a listing, which describes a link and not what it leads to."""
    return File(store, path, None if info.get("islink") or store.is_web else info)
