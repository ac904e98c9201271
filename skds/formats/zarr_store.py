"""A folder as Zarr reads it. Importing this module imports zarr.

Zarr's own stores take a missing chunk for one that holds the fill value, so a folder that was
replaced during a run would give wrong rows. This one knows which files there were.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache, cached_property
from typing import NoReturn

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from skds.io.files import File

_THREADS = 32
_NO_SUCH_KEY = "skds-no-such-key"


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so it needs a pool of its own."""
    return ThreadPoolExecutor(_THREADS, "skds")


def _absent_like(key: str) -> str:
    """Make up a key beside `key`. Many servers forbid the names that start with a dot."""
    folder, slash, name = key.rpartition("/")
    return folder + slash + "." * name.startswith(".") + _NO_SUCH_KEY


class OpenedFiles(Store):  # type: ignore[misc]
    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True
    denial: PermissionError | None = None  # the latest

    def __init__(self, folder: File, files: Mapping[str, File] | None) -> None:
        """A web server lists no `files`, so there each is looked up when it is needed."""
        super().__init__(read_only=True)
        self._folder, self._files = folder, files
        if files is None:  # now, as a server may later forbid everything for a while
            self._forbids(_NO_SUCH_KEY)

    def __eq__(self, other: object) -> bool:
        return self is other

    @cached_property
    def _seen(self) -> dict[str, File]:
        """The files that were looked up on a web server, as they were then."""
        return {}

    @cached_property
    def _is_forbidden(self) -> dict[str, bool]:
        """For keys that cannot exist, whether a web server answered that they are forbidden."""
        return {}

    def _looked_up(self, key: str) -> File:
        base, mark, query = self._folder.path.partition("?")
        return File(self._folder.store, f"{base.rstrip('/')}/{key}{mark}{query}")

    def _forbids_absent(self, key: str) -> bool:
        """Ask whether the server says "forbidden" for absent keys, at the top and beside `key`."""
        probes = _absent_like(key.rpartition("/")[2]), _absent_like(key)
        return all(map(self._forbids, probes))

    def _forbids(self, absent: str) -> bool:
        if absent not in self._is_forbidden:
            try:
                self._looked_up(absent)
            except FileNotFoundError:
                pass
            except PermissionError:
                self._is_forbidden.setdefault(absent, True)
        return self._is_forbidden.setdefault(absent, False)

    def file(self, key: str) -> File | None:
        if self._files is not None:
            return self._files.get(key)
        if key not in self._seen:
            try:
                self._seen[key] = self._looked_up(key)
            except FileNotFoundError:  # So this server tells what is absent from what is forbidden.
                self._is_forbidden[_absent_like(key.rpartition("/")[2])] = False
            except PermissionError as error:
                if not self._forbids_absent(key):
                    raise
                # If access has ended, the check of the array's metadata after each read fails too.
                self.denial = copy(error)
        return self._seen.get(key)

    def files_of(self, array: str) -> Sequence[File] | None:
        if self._files is None:
            return None
        start = f"{array}/".lstrip("/")
        return [file for key, file in self._files.items() if key.startswith(start)]

    def _read(self, key: str, wanted: ByteRequest | None) -> bytes | None:
        file = self.file(key)
        if file is None:
            return None
        if hasattr(wanted, "suffix"):
            return file.read(max(0, file.size - wanted.suffix))  # type: ignore[union-attr]
        start = getattr(wanted, "start", getattr(wanted, "offset", 0))
        return file.read(start, getattr(wanted, "end", None))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self._folder.store.is_remote:
            reading = _threads(os.getpid()).submit(self._read, key, byte_range)
            content = await asyncio.wrap_future(reading)
        else:
            content = self._read(key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> Sequence[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, own) for key, own in key_ranges))

    async def exists(self, key: str) -> bool:
        return self.file(key) is not None

    async def set(self, *_: object) -> NoReturn:
        raise PermissionError(f"{self._folder} is open for reading only.")

    delete = set

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._files or ():
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        start = f"{prefix.rstrip('/')}/".lstrip("/")
        for name in {key[len(start) :].partition("/")[0] async for key in self.list_prefix(start)}:
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")
