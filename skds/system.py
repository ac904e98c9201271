"""All that differs between Linux, macOS and Windows."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection
from operator import attrgetter
from pathlib import Path
from typing import IO, TypeVar

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl
    import resource

T = TypeVar("T")

_labels = attrgetter("st_mode", "st_uid", "st_gid", "st_nlink")

_WATCH_SECONDS = 0.2
_TRIES, _RETRY_SECONDS = 100, 0.01
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EBADF)
_MACOS_MOST_FILES = 10_240  # setrlimit refuses more there, whatever the hard limit says


def sync(path: Path) -> None:
    """Put a file or a directory on the disk itself, where the file system can."""
    if sys.platform == "win32" and path.is_dir():  # which cannot be opened, and needs no sync
        return
    if sys.platform == "win32":  # In text mode, opening would cut off a last byte of 0x1A.
        descriptor = os.open(path, os.O_RDWR | os.O_BINARY)
    else:
        descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync stops at the drive's cache
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def is_in_use(path: Path) -> bool:
    """Whether a mapping or an open handle would keep this file from being replaced."""
    if sys.platform != "win32":
        return False
    else:  # noqa: RET505  (mypy tells platforms apart by branches)
        try:
            alone = _winapi.CreateFile(
                str(path), _winapi.GENERIC_WRITE, 0, _winapi.NULL, _winapi.OPEN_EXISTING, 0, 0
            )
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        _winapi.CloseHandle(alone)
        return False


def is_unwritten(before: os.stat_result, now: os.stat_result) -> bool:
    """Tell whether a path still has its content, even if a copy restored its size and time."""
    if sys.platform == "win32":  # where ctime is the time of creation
        return now.st_ino == before.st_ino
    else:  # noqa: RET505
        # No program can set ctime. But a new mode, owner or link moves it too, and is harmless.
        return now.st_ctime_ns == before.st_ctime_ns or (
            now.st_ino == before.st_ino and _labels(now) != _labels(before)
        )


def retry_if_locked(action: Callable[[], T]) -> T:
    """On Windows, even a brief reader such as a virus scanner keeps others from a file."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return action()
        time.sleep(_RETRY_SECONDS)
    return action()


def remove_when_closed(path: Path) -> None:
    """Remove a file whose mapping is about to be closed, which Windows makes us wait for."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        threading.Thread(target=_remove_soon, args=[path]).start()


def _remove_soon(path: Path) -> None:
    with suppress(PermissionError):
        retry_if_locked(lambda: path.unlink(missing_ok=True))


def disk_faults() -> int:
    """How often this thread has waited for a page of a mapping. Windows does not tell."""
    if sys.platform == "win32":
        return 0
    else:  # noqa: RET505
        whose = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
        return resource.getrusage(whose).ru_majflt


def allow_open_files(wanted: int) -> int | None:
    """Raise the soft limit on open files towards `wanted`. Return the limit, if there is one."""
    if sys.platform == "win32":  # a mapping there holds a handle, which has no such limit
        return None
    else:  # noqa: RET505
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < wanted:
            most = _MACOS_MOST_FILES if sys.platform == "darwin" else 2 * wanted
            soft = max(soft, min(2 * wanted, most, most if hard < 0 else hard))
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return soft


def at_fork(in_child: Callable[[], None], in_parent: Callable[[], None] = lambda: None) -> None:
    """Run these after each fork, on the platforms that have one."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child, after_in_parent=in_parent)


def nameless_file() -> IO[bytes]:
    """A file, in memory if possible, that is gone once no process has it open."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("skds"), "w+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def handle_of(file: IO[bytes]) -> int:
    """The number by which a child process can inherit a file."""
    if sys.platform == "win32":
        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def inherited_file(handle: int) -> IO[bytes]:
    if sys.platform == "win32":
        handle = msvcrt.open_osfhandle(handle, 0)
    os.set_inheritable(handle, False)
    return os.fdopen(handle, "r+b", buffering=0)


def inherited_pipe(handle: int) -> "connection._ConnectionBase":
    """The end of a ``multiprocessing.Pipe``."""
    if sys.platform == "win32":
        return connection.PipeConnection(handle)
    else:  # noqa: RET505
        os.set_inheritable(handle, False)
        return connection.Connection(handle)


def start_detached(
    command: list[str], handles: list[int], env: dict[str, str]
) -> subprocess.Popen[bytes]:
    """Start a process that inherits `handles`, and that Ctrl-C does not reach."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            env=env,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
    else:  # noqa: RET505
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=env, pass_fds=handles, start_new_session=True
        )


def kill_detached(pid: int) -> None:
    """End a process that `start_detached` started, and on POSIX its own children too."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def wait_for_end_of(parent: int) -> None:
    if sys.platform == "win32":
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
