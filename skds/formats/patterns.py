"""Which files a glob or a folder stands for."""

import glob
import os
import re
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from fsspec.utils import glob_translate

from skds.errors import warn
from skds.io.listing import Info, listing_of, within
from skds.io.stores import VERSION, Store

_WILDCARD = re.compile(r"[*?[]")
_NUMBER = re.compile(r"([0-9]+)(?![^/]*=)")
_PARTITION = re.compile(r"=[^/]*/")
_DASK_FILE = re.compile(r"(.*/)?part\.[0-9]+\.parquet")


class Glob(NamedTuple):
    """A pattern within a folder. A path with no wildcards has no pattern."""

    top: str
    pattern: str

    @classmethod
    def of(cls, store: Store) -> "Glob":
        """A name that exists is no pattern, whatever its characters."""
        path = store.path
        end = len(path.partition("?" if store.is_web else VERSION)[0])
        start = 0
        while wildcard := _WILDCARD.search(path, start, end):
            start = f"{path}/".index("/", wildcard.start())
            if not exists(store, path[:start]):
                top, slash, _ = path[: wildcard.start()].rpartition("/")
                return cls(top + slash, path[len(top + slash) :])
        return cls(path, "")

    def listing(self, store: Store) -> dict[str, Info]:
        """What matches, and for a pattern of several levels what lies beside that."""
        is_flat = "/" not in self.pattern and "**" not in self.pattern
        if store.is_web or (store.is_remote and is_flat):
            store.fs.invalidate_cache()
            whole = glob.escape(self.top) + self.pattern
            found = store.attempt(whole, lambda: store.fs.glob(whole, detail=True))
            return {path[len(self.top) :]: found[path] for path in sorted(found)}
        is_there = store.is_remote or os.path.isdir(self.top)  # noqa: PTH112
        return listing_of(store, self.top, self._may_enter) if is_there else {}

    def matches(self, paths: list[str]) -> list[str]:
        return list(filter(re.compile(glob_translate(self.pattern)).match, paths))

    def _may_enter(self, names: tuple[str, ...]) -> bool:
        steps = self.pattern.split("/")
        if self.hides(names[-1]):
            return False
        for name, step in zip(names, steps, strict=False):
            if step == "**":
                return True
            if not fnmatchcase(name, step):
                return False
        return len(names) < len(steps)

    def hides(self, name: str) -> bool:
        """Hidden files, and markers such as Spark's ``_SUCCESS``, match only where named."""
        is_marked = name.startswith(".") or (name.startswith("_") and "=" not in name)
        return is_marked and not any(step[:1] == name[0] for step in self.pattern.split("/"))


def exists(store: Store, path: str) -> bool:
    """A store may refuse to say so of a path that was not asked for."""
    try:
        return bool(store.attempt(path, lambda: store.fs.info(path)))
    except (FileNotFoundError, PermissionError):
        return False
    except OSError:
        if store.is_remote:
            raise
        return False  # Windows takes a wildcard for a wrong name.


def _by_numbers(path: str) -> list[str | int]:
    return [int(piece) if i % 2 else piece for i, piece in enumerate(_NUMBER.split(path))]


def in_writers_order(paths: list[str]) -> list[str]:
    """Dask reads its files by their numbers. Other writers read them sorted as text."""
    return sorted(paths, key=_by_numbers) if all(map(_DASK_FILE.fullmatch, paths)) else paths


def warn_of_numbers(store: Store, top: str, paths: list[str]) -> None:
    """Of sorted files whose names differ in their numbers alone, and in which those fall."""
    for earlier, later in pairwise(path for path in paths if re.search("[0-9]", path)):
        first, second = (_by_numbers(_PARTITION.sub("=/", path)) for path in (earlier, later))
        is_alike = _PARTITION.findall(earlier) == _PARTITION.findall(later)
        if is_alike and first[::2] == second[::2] and first > second:
            warn(
                f"The files are sorted as text, so {store.shown(within(top, earlier))} comes "
                f"before {later}. If the order of the rows matters, pass a list of the files."
            )
            return
