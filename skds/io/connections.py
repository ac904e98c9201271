"""Clients of remote file systems, made safe for threads, forks, silent servers and Ctrl-C."""

import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from skds import budgets
from skds.arguments import optional_module
from skds.io.ranges import check_web_reply, checked_s3_call, prompt_replies, prompt_s3_sessions
from skds.skdict import Value
from skds.system import at_fork

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")

_POLL_SECONDS = 0.2

_open: "weakref.WeakValueDictionary[int, Connection]" = weakref.WeakValueDictionary()
_inherited: "list[AbstractFileSystem]" = []
_is_exiting = threading.Event()

# Python joins the threads of pools before it runs atexit's functions. Only this hook comes sooner,
# and it must be set after that of the pools, which importing their class has set.
_ = ThreadPoolExecutor
threading._register_atexit(_is_exiting.set)  # type: ignore[attr-defined]


class Connection:
    """One client, which all stores with the same options share."""

    def __init__(self, fs: "AbstractFileSystem") -> None:
        self.fs = fs
        self.is_stale = False
        self.protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        # Others, such as that of a tar file, may seek and read in one shared file.
        is_safe = fs.async_impl or "hdfs" in self.protocols
        self._turn: AbstractContextManager[object] = nullcontext() if is_safe else threading.Lock()
        self._timed_out_at = -math.inf

    def request(self, action: Callable[[], T], since: float) -> T:
        """Run `action` on a thread that can be left behind. The first try began at `since`."""
        if "memory" in self.protocols:  # which never waits
            return action()
        _give_up_at_exit()
        outcome: Future[T] = Future()
        thread = threading.Thread(target=self._run, args=[action, outcome], daemon=True)
        thread.start()
        thread.join(_POLL_SECONDS)
        while thread.is_alive():
            # A client's own timeout does not count the wait behind other requests that hang.
            is_late = time.monotonic() > since + 3 * budgets.SILENCE_SECONDS
            if is_late and self._timed_out_at > since:
                raise TimeoutError("the server is silent")
            _give_up_at_exit()
            thread.join(_POLL_SECONDS)
        try:
            return outcome.result()
        finally:
            del outcome  # An error's traceback holds this frame, which would make a cycle.

    def _run(self, action: Callable[[], T], outcome: Future[T]) -> None:
        try:
            with self._turn:
                outcome.set_result(action())
            self._timed_out_at = -math.inf
        except BaseException as error:
            if is_timeout(error):
                self._timed_out_at = time.monotonic()
            outcome.set_exception(error)
            del outcome


def _give_up_at_exit() -> None:
    """Python would else wait for the threads that read ahead, through all their retries."""
    thread = threading.current_thread()
    if _is_exiting.is_set() and (thread.daemon or thread.name.startswith("skds")):
        raise InterruptedError("Python is exiting")


def pause(seconds: float) -> None:
    """Wait before another try, but keep no thread that reads ahead from ending with Python."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        _give_up_at_exit()
        time.sleep(min(left, _POLL_SECONDS))


def is_timeout(error: BaseException) -> bool:
    """Each client has its own class for this, and some wrap it."""
    return any("Timeout" in type(found).__name__ for found in (error, error.__cause__))


def connect(url: str, options: Mapping[str, object]) -> tuple[Connection, str]:
    """The connection for a URL, and the URL's path in its file system."""
    import fsspec

    fs, path = fsspec.url_to_fs(url, **_with_safeguards(url, options))
    connection = _open.setdefault(id(fs), Connection(fs))
    if "s3" in connection.protocols:
        fs.retries = 1  # since `Store.attempt` retries, and keeps to a deadline
        fs._call_s3 = partial(checked_s3_call, weakref.proxy(fs))
    return connection, path


def _with_safeguards(url: str, given: Mapping[str, object]) -> dict[str, Value]:
    """Add a limit on silence for each client in a chain of URLs, and a check of web replies."""
    options: dict[str, Value] = dict(given)
    seconds = budgets.SILENCE_SECONDS
    for place, link in enumerate(url.split("::")):
        protocol = link.partition("://")[0]
        if protocol in ("http", "https"):
            timeout = optional_module("aiohttp", "http").ClientTimeout
            name = "client_kwargs"
            defaults = {"timeout": timeout(sock_connect=seconds, sock_read=seconds)}
            defaults["response_class"] = prompt_replies()
            options[protocol] = {"raise_for_status": check_web_reply, **options.get(protocol, {})}
        elif protocol in ("s3", "s3a"):
            name = "config_kwargs"
            defaults = {"connect_timeout": seconds, "read_timeout": seconds}
            defaults |= {"retries": {"max_attempts": 0}, "http_session_cls": prompt_s3_sessions()}
        else:
            continue
        own = dict(options.get(protocol, {}))
        outer = options.pop(name, None) if place == 0 else None
        options[protocol] = own | {name: defaults | (outer or own.get(name) or {})}
    return options


def _reconnect() -> None:
    """Parent and child share their sockets after a fork, and either may close them for both."""
    for connection in list(_open.values()):
        connection.is_stale = True
        connection.fs.clear_instance_cache()
    _open.clear()


def _reconnect_in_child() -> None:
    # Collecting these clients would break the requests that the parent has under way.
    _inherited.extend(connection.fs for connection in _open.values())
    _reconnect()


at_fork(in_parent=_reconnect, in_child=_reconnect_in_child)
