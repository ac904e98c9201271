"""A mapped entry that notices when its files are written to."""

import math
import time
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING

from skds.columns.base import Block, Column, Rows, user_form
from skds.columns.mapped import MappedFile, SavedMapping, is_mapped, mapped_files
from skds.columns.planning import ReadMemo, ReadPlan, views_in
from skds.columns.view import LazyColumn
from skds.errors import changed_file


class Watched(LazyColumn):
    """Gives the rows that were mapped, or an error. A file that was replaced whole stays mapped."""

    def __init__(self, source: Column, files: Sequence[MappedFile] = ()) -> None:
        self._files = list(files) or mapped_files(source)
        super().__init__(len(source), [source])

    def check(self) -> None:
        check_files(self._files)

    @cached_property
    def _checks(self) -> "_Checks":
        return _Checks(self._files)

    def _definition(self) -> dict[str, object]:
        return {"_sources": self._sources}

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        self._checks.before_read()
        return ReadPlan([(self._sources[0], rows)], self._checks.after_read)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            """The attributes of the mapped value, such as the offsets of ragged rows."""
            if name.startswith("_"):
                raise AttributeError(name)
            self.check()
            return getattr(user_form(self._sources[0]), name)


def watched(column: Column) -> Column:
    """Make a column watch the files of saved sets that it reads, unless it does so already."""
    views = views_in(column)
    covered = {file for view in views if isinstance(view, Watched) for file in view._files}
    mapped = (file for view in views for file in mapped_files(view))
    files = [file for file in mapped if isinstance(file, SavedMapping) and file not in covered]
    return Watched(column, files) if files else column


def check_files(files: Sequence[MappedFile]) -> None:
    for file in files:
        if file.is_rewritten():
            raise changed_file(file.path)


def check_entries(entries: Iterable[object]) -> None:
    """Raise if an entry is mapped from a saved set's file that has been written to since."""
    files = (file for entry in entries for file in mapped_files(entry))
    check_files([file for file in files if isinstance(file, SavedMapping)])


class _Checks:
    """Checks files around reads. One that follows another at once needs no second check between."""

    def __init__(self, files: Sequence[MappedFile]) -> None:
        self._files, self._holds_until = files, -math.inf

    def before_read(self) -> None:
        """Reading a mapping of a file that has shrunk would end the process."""
        if time.perf_counter() > self._holds_until:
            check_files(self._files)

    def after_read(self, block: Block) -> Block:
        block = deepcopy(block) if is_mapped(block) else block
        self._holds_until, start = -math.inf, time.thread_time()
        check_files(self._files)
        # Another check would take this long, and leave its first file unwatched for as long.
        self._holds_until = time.perf_counter() + time.thread_time() - start
        return block

    def __reduce__(self) -> tuple[object, ...]:
        return _Checks, (self._files,)
