"""Local paths, and replacing a single file only once the new one is whole."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from skds.arguments import PathLike
from skds.system import is_in_use, retry_if_locked, sync

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(:|[/\\])")  # Path has made one slash of two
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_url(path: PathLike) -> bool:
    return _URL.match(os.fspath(path)) is not None


def as_path(path: PathLike) -> Path:
    if is_url(path):
        scheme = os.fspath(path).partition(":")[0]
        raise ValueError(
            f"This needs a local path, but got a URL ({scheme}://...). to_npy, from_npy and "
            "DSS.open take URLs, given as text."
        )
    return Path(path).expanduser().absolute()


def refuse_in_use(paths: list[Path]) -> None:
    for path in paths:
        retry_if_locked(partial(_refuse_if_in_use, path))


def _refuse_if_in_use(used: Path) -> None:
    if is_in_use(used):
        raise PermissionError(
            f"{used} is mapped, open or read-only, and Windows cannot replace such a file. Save "
            "to another place, or first load() the set and delete all that still maps the file."
        )


@contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next one made beside it removes it."""
    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob(".skds-work-*.lock"):
        with suppress(OSError), _removing(lock, timeout=0):  # a live one times out
            pass
    lock = parent / f".skds-work-{secrets.token_hex(8)}.lock"
    with _removing(lock, timeout=-1):
        lock.with_suffix("").mkdir(0o700)
        yield lock.with_suffix("")


@contextmanager
def _removing(lock: Path, timeout: float) -> Iterator[None]:
    held = FileLock(lock, timeout)
    held.acquire()
    try:
        yield
    finally:
        shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        held.release()
        with suppress(OSError):
            lock.unlink()


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Name `path` in the error of a write that found no room, in place of a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        entry = "".join(str(error.strerror).partition(", while writing ")[1:])
        raise OSError(error.errno, os.strerror(error.errno) + entry, str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file that then takes the place, and the mode, of `path` or its target."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else FileExistsError
        raise kind(f"{path} is a folder, a device or a pipe. Give the path of a file.")
    refuse_in_use([path])
    with naming_full_disk(path), workspace(path.parent) as folder:
        yield folder / "new"
        sync(folder / "new")
        with suppress(FileNotFoundError):
            shutil.copymode(path, folder / "new")
        retry_if_locked(lambda: (folder / "new").replace(path))
    sync(path.parent)
