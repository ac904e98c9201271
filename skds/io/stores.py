"""File systems, through fsspec: reaching them, trying again, and keeping secrets out of errors."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, TypeVar

from skds import budgets
from skds.arguments import PathLike, library_of
from skds.errors import StorageError
from skds.io.connections import Connection, connect, is_timeout, pause
from skds.io.credentials import Access, plain_options, recall, remember, without_secrets
from skds.io.paths import as_path, is_url
from skds.io.range_cache import RangeCache
from skds.sending import reduce_for_workers

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")

VERSION = "?versionId="  # follows the name of one version of a file in S3
_SERVER = ("host", "port", "username", "user", "account_name")
_LONGEST_WAIT = 120.0  # in seconds, that a server may ask for
_SEND_SECRETS = (
    "Or send the set by multiprocessing or with executor=, which carry its credentials along."
)


def local_path(place: PathLike) -> PathLike | None:
    text = os.fspath(place)
    if text.startswith(("file://", "local://")):
        import fsspec

        return fsspec.url_to_fs(text)[1]
    return None if is_url(place) else place


class Store:
    """The file system of a path or URL. It pickles as the way to reach it, less the secrets."""

    # While a store that was pickled lacks its secrets: what stands for them, and whether the URL
    # had some.
    _ticket: str | None = None
    _lacks_url = False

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
        if self.is_remote:
            remember(self._access)

    @property
    def _access(self) -> Access:
        return Access(self._url, self._options)

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"_reached": None}
        if ticket := remember(self._access):
            url, options = self._access.public()
            state.update(_url=url, _options=options, _ticket=ticket, _lacks_url=url != self._url)
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        access = recall(self._access, self._ticket) if self._ticket else None
        if access and (access.url != self._url) == self._lacks_url:
            (self._url, self._options), self._ticket, self._lacks_url = access, None, False

    def _reach(self) -> tuple[Connection, str]:
        reached = self._reached
        if reached is None or reached[0].is_stale:
            reached = self._reached = self._connected()
        return reached

    def _connected(self) -> tuple[Connection, str]:
        if not self.is_remote:
            return connect("file://", {})[0], self._url
        if self._lacks_url:
            raise PermissionError(
                f"A pickle leaves out the login and the query of {self._url}. Open the whole URL "
                f"in this process, and use that set. {_SEND_SECRETS}"
            )
        kind: type[Exception]
        try:
            return connect(self._url, self._options)
        except (ImportError, ValueError) as error:
            kind, text = ImportError if isinstance(error, ImportError) else ValueError, str(error)
        except Exception as error:  # Some clients log in, or read an archive, at once.
            kind, text = _diagnosis(error)
        hint = self._hint() if self._ticket else ""
        raise kind(self._access.scrubbed(f"Cannot reach {self._url} ({text}).") + hint)

    def _hint(self) -> str:
        """Say what may mend a failed request."""
        if self._ticket:
            return (
                " This set came from a pickle, which holds no credentials. Put them in the "
                f"environment, or call DSS.open({self._url!r}, storage_options=...) with the same "
                f"options before you load the pickle. {_SEND_SECRETS}"
            )
        return " Check the connection and storage_options." if self.is_remote else ""

    def unsigned(self, path: str) -> str:
        """Return `path` without what `signed` can put back."""
        public = without_secrets(path) if self.is_remote else path
        return public if self.signed(public) == self.signed(path) else path

    def signed(self, path: str) -> str:
        """Return `path` as a request needs it, with any login and query that a pickle left out."""
        return self._access.signed(path) if self.is_remote else path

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
        # Some clients take their server from the URL, and leave it out of their paths.
        server = {name: value for name, value in self.fs.storage_options.items() if name in _SERVER}
        options = self._access.scrubbed(repr(plain_options(server | self._options)))
        return self.fs.unstrip_protocol(self.signed(path)), self._url.partition("::")[2], options

    def unzipped(self, path: str) -> "Store":
        """The store of what a zip archive in this one holds."""
        url = self._url_of(self.signed(path))
        return Store(f"zip://::{url}", {url.partition("://")[0]: self._options}, self.cache)

    @property
    def is_web(self) -> bool:
        """A web server has neither folders nor listings."""
        return "http" in self.protocols

    def shown(self, path: str) -> str:
        if not self.is_remote:
            return os.path.normpath(path)
        if self._lacks_url:
            return self._url
        archive = self._url.partition("::")[2] if "zip" in self.protocols else ""
        return "::".join(map(without_secrets, filter(None, [self._url_of(path), archive])))

    def _url_of(self, path: str) -> str:
        """Return the URL of a path, with the server that clients such as FTP's take out of it."""
        fs, server = self.fs, "/".join(self._url.split("/")[:3])
        if "::" in self._url or not fs._get_kwargs_from_urls(self._url).keys() & _SERVER:
            return fs.unstrip_protocol(path)
        return server + path.removeprefix(fs._strip_protocol(f"{server}/").rstrip("/"))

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
                (kind, text), wait = _diagnosis(error), _asked_wait(error)
                deadline = min(deadline, time.monotonic() + budgets.RETRY_SECONDS) + wait
                if wait > _LONGEST_WAIT:
                    text += f"; the server asks for a wait of {wait:,.0f} seconds"
                    break
                if kind not in (OSError, TimeoutError) or not pauses or time.monotonic() > deadline:
                    break
            pause(max(wait, pauses.pop(0)))
            began += wait
        # Outside the handler, since the client's own error may quote a signed URL.
        if kind is FileNotFoundError:
            hint = self._hint() if self._ticket else " Check its name."
            raise FileNotFoundError(f"{self.shown(path)} does not exist.{hint}")
        text = self._access.scrubbed(text)
        raise kind(f"A request for {self.shown(path)} failed ({text}).{self._hint()}")


def _diagnosis(error: Exception) -> tuple[type[OSError], str]:
    """The kind of a failure, and what caused it. A plain OSError or a timeout may pass."""
    cause = error.__cause__
    if is_timeout(error):
        return TimeoutError, _described(cause or error)
    found = _unmasked(error)
    # These are the names in aiohttp, Azure's client and gcsfs.
    names = (name for name in ("status", "status_code", "code") if hasattr(found, name))
    status = getattr(found, next(names, ""), None)
    if isinstance(found, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return FileNotFoundError, _described(found)
    is_denied = (
        isinstance(found, PermissionError)
        or status in (401, 403)
        or any(word in type(found).__name__ for word in ("Credential", "Authentication"))
        or str(found).startswith("Forbidden: ")  # as gcsfs says it
    )
    return PermissionError if is_denied else OSError, _described(found)


def _unmasked(error: Exception) -> BaseException:
    """Return the client's own error, where fsspec or adlfs reports a failure as a missing file."""
    cause = error.__cause__
    is_masked = isinstance(error, FileNotFoundError) and library_of(cause) in ("aiohttp", "azure")
    return cause if cause is not None and is_masked else error


def _asked_wait(error: Exception) -> float:
    """Return the seconds that a reply's Retry-After asks for, or 0."""
    for found in (error, error.__cause__):
        reply = getattr(found, "response", None) or found
        if isinstance(reply, Mapping):  # of botocore
            headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(reply, "headers", None)
        asked = str((headers or {}).get("retry-after", "")).strip()
        if asked.isdecimal():
            return float(asked)
        with suppress(ValueError):
            return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _with_secrets(store: Store) -> tuple[object, ...]:
    return object.__new__, (Store,), vars(store) | {"_reached": None}


reduce_for_workers(Store, _with_secrets)
