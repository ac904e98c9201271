"""A bounded local folder of fetched byte ranges, which several processes can share."""

import hashlib
import os
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from skds.errors import warn

DEFAULT_BYTES = 10_000_000_000
_SUFFIX = ".skds-range"
_COUNTER_BYTES = 8
_CHECK_BYTES = 4
_LEFT_AFTER_CLEARING = 0.8
_POLL_SECONDS = 0.002


@cache
def _writing(process: int) -> threading.Lock:
    """A file's lock is polled, so only one thread of a process should wait for it."""
    return threading.Lock()


@dataclass(frozen=True)
class RangeCache:
    """Each range is a file that ends in its checksum. The least recently used go first."""

    folder: Path
    limit: int

    def _path(self, key: object) -> Path:
        return self.folder / (hashlib.sha256(repr(key).encode()).hexdigest() + _SUFFIX)

    def get(self, key: object) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        content = stored[:-_CHECK_BYTES]
        return content if stored[-_CHECK_BYTES:] == _checksum(content) else None

    def warn_once(self, message: str) -> None:
        if vars(self).setdefault("_warning", message) is message:
            warn(message)

    def put(self, key: object, content: bytes) -> None:
        try:
            self._write(key, content)
        except OSError as error:
            with suppress(OSError):
                self._path(key).unlink()
            self.warn_once(
                f"Cannot write to the cache {self.folder} ({error.strerror}), so reads go on "
                "without it. Make room there, or lower cache_bytes."
            )

    def _write(self, key: object, content: bytes) -> None:
        size, room = len(content) + _CHECK_BYTES, self.limit - _COUNTER_BYTES
        if size > room:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        counter = self.folder / ".skds-tally"
        with (
            _writing(os.getpid()),
            FileLock(self.folder / ".skds-lock").acquire(poll_interval=_POLL_SECONDS),
        ):
            counted = counter.read_bytes() if counter.exists() else b""
            used = int.from_bytes(counted) if counted else room
            if used + size > room:
                used = self._clear(min(room - size, int(room * _LEFT_AFTER_CLEARING)))
            # Counted first, so that a process that is killed leaves the count too high, not low.
            counter.write_bytes((used + size).to_bytes(_COUNTER_BYTES))
            self._path(key).write_bytes(content + _checksum(content))

    def _clear(self, most: int) -> int:
        files = [(path.stat(), path) for path in self.folder.glob(f"*{_SUFFIX}")]
        used = sum(status.st_size for status, _ in files)
        for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if used > most:
                with suppress(PermissionError):  # on Windows, while another process reads it
                    path.unlink()
                    used -= status.st_size
        return used


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK_BYTES)
