"""File systems, through fsspec: reaching them, trying again, and keeping secrets out of errors."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from skds import budgets
from skds.arguments import PathLike, library_of
from skds.errors import StorageError
from skds.io.connections import Connection, connect, is_timeout
from skds.io.paths import as_path, is_url
from skds.io.range_cache import RangeCache

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")

# Elsewhere than on the web, a name before an @ may be that of a container.
_LOGIN = re.compile(r"(https?://)[^/\s]*@|(://)[^/\s]*:[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")
VERSION = "?versionId="  # follows the name of one version of a file in S3
_SHORTEST_SECRET = 4
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|credential|header|connection", re.I)


def without_secrets(url: str) -> str:
    """Without any login, and without the query in which a signed link has its signature."""
    return _QUERY.sub(r"\1", _LOGIN.sub(r"\1\2", url))


def local_path(place: PathLike) -> PathLike | None:
    text = os.fspath(place)
    if text.startswith(("file://", "local://")):
        import fsspec

        return fsspec.url_to_fs(text)[1]
    return None if is_url(place) else place


class Store:
    """The file system of a path or URL. It pickles as the way to reach it."""

    def __init__(
        self, place: PathLike, options: Mapping[str, object] | None, cache: RangeCache | None = None
    ) -> None:
        local = local_path(place)
        if local is None and not isinstance(place, str):
            as_path(place)  # which says to give a URL as text
        self.is_remote = local is None
        self._url = os.fspath(place) if local is None else as_path(local).as_posix()
        self._options, self.cache = dict(options or {}), cache if self.is_remote else None
        if self._url.startswith(("s3://", "s3a://")) and VERSION in self._url:
            self._options["version_aware"] = True
        self._reached: tuple[Connection, str] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_reached": None}

    def _reach(self) -> tuple[Connection, str]:
        reached = self._reached
        if reached is None or reached[0].is_stale:
            reached = self._reached = self._connected()
        return reached

    def _connected(self) -> tuple[Connection, str]:
        if not self.is_remote:
            return connect("file://", {})[0], self._url
        try:
            return connect(self._url, self._options)
        except (ImportError, ValueError) as error:
            kind = ImportError if isinstance(error, ImportError) else ValueError
            raise kind(self._scrubbed(f"Cannot reach {self._url} ({error}).")) from None

    @property
    def fs(self) -> "AbstractFileSystem":
        return self._reach()[0].fs

    @property
    def path(self) -> str:
        """The place that this store was made for, as its file system names it."""
        return self._reach()[1]

    @property
    def protocols(self) -> set[str]:
        return self._reach()[0].protocols

    def address(self, path: str) -> tuple[str, str, str]:
        """All that says where a file is: its URL, any archive around it, and the server."""
        options = self._scrubbed(repr(_plain(self._options)))
        return self.fs.unstrip_protocol(path), self._url.partition("::")[2], options

    def unzipped(self, path: str) -> "Store":
        """The store of what a zip archive in this one holds."""
        url = self.fs.unstrip_protocol(path)
        return Store(f"zip://::{url}", {url.partition("://")[0]: self._options}, self.cache)

    @property
    def is_web(self) -> bool:
        """A web server has neither folders nor listings."""
        return "http" in self.protocols

    def shown(self, path: str) -> str:
        if not self.is_remote:
            return os.path.normpath(path)
        archive = self._url.partition("::")[2] if "zip" in self.protocols else ""
        return without_secrets("::".join(filter(None, [self.fs.unstrip_protocol(path), archive])))

    def attempt(self, path: str, action: Callable[[], T]) -> T:
        """Carry out one request, and repeat it after a failure that may pass."""
        pauses = list(budgets.RETRY_PAUSES) if self.is_remote else []
        began, deadline = time.monotonic(), math.inf
        while True:
            try:
                return self._reach()[0].request(action, began) if self.is_remote else action()
            except (StorageError, InterruptedError):
                raise
            except Exception as error:
                # Only text is kept. The error would hold all callers' frames in a cycle.
                kind, text = _diagnosis(error)
                deadline = min(deadline, time.monotonic() + budgets.RETRY_SECONDS)
                if kind not in (OSError, TimeoutError) or not pauses or time.monotonic() > deadline:
                    break
            time.sleep(pauses.pop(0))
        # Outside the handler, since the client's own error may quote a signed URL.
        if kind is FileNotFoundError:
            raise FileNotFoundError(f"{self.shown(path)} does not exist. Check its name.")
        hint = " Check the connection and storage_options." if self.is_remote else ""
        raise kind(f"A request for {self.shown(path)} failed ({self._scrubbed(text)}).{hint}")

    def _scrubbed(self, text: str) -> str:
        for secret in _secrets(self._options):
            text = text.replace(secret, "...")
        return without_secrets(text)


def _diagnosis(error: Exception) -> tuple[type[OSError], str]:
    """The kind of a failure, and what caused it. A plain OSError or a timeout may pass."""
    cause = error.__cause__
    if is_timeout(error):
        return TimeoutError, _described(cause or error)
    # fsspec reports any failed HEAD request as a missing file.
    is_masked = isinstance(error, FileNotFoundError) and library_of(cause) == "aiohttp"
    found = cause if cause is not None and is_masked else error
    status = getattr(found, "status", None)
    if isinstance(found, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return FileNotFoundError, _described(found)
    is_denied = isinstance(found, PermissionError) or "Credentials" in type(found).__name__
    return PermissionError if is_denied or status in (401, 403) else OSError, _described(found)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _plain(options: Mapping[str, object]) -> list[tuple[str, object]]:
    """The options that are text or numbers, and so the same in every process."""
    return [
        (name, _plain(value) if isinstance(value, Mapping) else value)
        for name, value in sorted(options.items())
        if isinstance(value, Mapping | str | int)
    ]


def _secrets(options: Mapping[str, object], is_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        is_named = is_secret or bool(_SECRET_OPTION.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, is_named)
        elif is_named and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield value
