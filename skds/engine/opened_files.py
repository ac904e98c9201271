"""Noting which files the user's functions read, through Python's audit events."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any, TypeAlias

from skds.engine.fingerprints.values import digest

# By path, as it was given: the file's stamp when it was first opened, or None if that made it.
Opened: TypeAlias = dict[str, str | None]

_EVENTS = frozenset({"open", "os.listdir", "os.scandir"})
_NO_FILES = ("/proc/", "/sys/")
# Code is followed in another way, and the files that skds reads are the sources of its views.
_OTHER_READERS = ("importlib._bootstrap", "_frozen_importlib", "linecache", "zipimport")
_STORAGE = ("skds.io.", "skds.formats.", "skds.system", "skds.columns.mapped")

_watchers: dict[int, Opened] = {}


def stamp(path: str | os.PathLike[str]) -> str:
    """Return what changes with a file's content, or with the names in a folder."""
    try:
        status = os.stat(path)  # noqa: PTH116  (There may be millions.)
        if stat.S_ISDIR(status.st_mode):
            return digest(sorted(os.listdir(path)))  # noqa: PTH208
    except (OSError, ValueError):
        return "missing"
    is_file = stat.S_ISREG(status.st_mode)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_file else "device"


@contextmanager
def watching() -> Iterator[Opened]:
    """Collect the files that any thread opens meanwhile."""
    _install_hook()
    opened: Opened = {}
    _watchers[id(opened)] = opened
    try:
        yield opened
    finally:
        del _watchers[id(opened)]


def report(opened: Opened) -> None:
    """Tell all who watch of these files, which may have been opened in a worker process."""
    for watcher in list(_watchers.values()):
        for path, first in opened.items():
            watcher.setdefault(path, first)


@cache
def _install_hook() -> None:
    """Add the hook when it is first needed, since Python never removes one."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watchers or event not in _EVENTS or isinstance(arguments[0], int):
        return
    path = os.fsdecode(arguments[0] or ".")
    if path.startswith(_NO_FILES) or not _is_for_the_user(sys._getframe().f_back):
        return
    flags = arguments[2] if event == "open" else os.O_RDONLY
    if flags & (os.O_TRUNC | os.O_EXCL):
        report({path: None})
    elif not flags & os.O_WRONLY:
        report({path: stamp(path)})


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Tell from the stack that a file is opened neither by an import nor by skds's storage."""
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith((*_OTHER_READERS, *_STORAGE, __name__)):
            return False
        if module.startswith("skds."):
            return True
        frame = frame.f_back
    return True
