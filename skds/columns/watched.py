"""Noticing when the mapped files of saved sets are written to."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from skds.columns.base import Block, Column, Rows, user_form
from skds.columns.mapped import MappedFile, check_files, is_mapped, mapped_files
from skds.columns.planning import ReadMemo, ReadPlan, is_view, unwatched_files
from skds.columns.view import LazyColumn

T = TypeVar("T")


class Watched(LazyColumn):
    """Gives the rows that were mapped, or an error. A file that was replaced whole stays mapped."""

    def __init__(self, source: Column) -> None:
        self._files, self._unwatched = mapped_files(source), ()
        super().__init__(len(source), [source])

    def check(self) -> None:
        check_files(self._files)

    @cached_property
    def _watch(self) -> "Watch":
        return Watch(self._files)

    def _definition(self) -> dict[str, object]:
        return {"_sources": self._sources}

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        self._watch.before_read()
        return ReadPlan([(self._sources[0], rows)], self._watch.checked_copy)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            """The attributes of the mapped value, such as the offsets of ragged rows."""
            if name.startswith("_"):
                raise AttributeError(name)
            self.check()
            return getattr(user_form(self._sources[0]), name)


def check_entries(entries: Iterable[Any]) -> None:
    """Raise if an entry reads a mapped file of a saved set that has been written to since."""
    for entry in entries:
        check_files(entry._unwatched if is_view(entry) else unwatched_files([entry]))


class Watch:
    """Checks files around reads. One that follows another at once needs no second check between."""

    def __init__(self, files: Collection[MappedFile]) -> None:
        self._files, self._holds_until = files, -math.inf

    def before_read(self) -> None:
        """Reading a mapping of a file that has shrunk would end the process."""
        if time.perf_counter() > self._holds_until:
            check_files(self._files)

    def after_read(self) -> None:
        if not self._files:  # Reading the thread's clock may pause it, while it has Python's lock.
            return
        self._holds_until, start = -math.inf, time.thread_time()
        check_files(self._files)
        # Another check would take this long, and leave its first file unwatched for as long.
        self._holds_until = time.perf_counter() + time.thread_time() - start

    def around(self, read: Callable[[], T]) -> T:
        self.before_read()
        result = read()
        self.after_read()
        return result

    def copy_of(self, block: Block) -> Block:
        """Take a block out of its file, where it could still change after a check."""
        return deepcopy(block) if self._files and is_mapped(block) else block

    def checked_copy(self, block: Block) -> Block:
        block = self.copy_of(block)
        self.after_read()
        return block

    def __reduce__(self) -> tuple[object, ...]:
        return Watch, (self._files,)
