"""Which files a glob or a folder stands for."""

import glob
import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from fsspec.utils import glob_translate

from skds.io.listing import Info, listing_of
from skds.io.stores import VERSION, Store

_WILDCARD = re.compile(r"[*?[]")
_NUMBER = re.compile(
    r"""
    # The digits of a UUID or a hash count nothing, and its writer's reader sorts it as text.
    (?P<hash>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | (?<![0-9A-Za-z])(?=[0-9]*[a-f])[0-9a-f]{16,})
    # A number has one point at most, unlike a version. Only a folder's value has a sign.
    | (?:(?<==)-)? (?:(?<![0-9]\.)[0-9]+\.[0-9]++(?!\.[0-9]) | [0-9]+)
    """,
    re.VERBOSE,
)
_WIDTH = 32
_REVERSED = str.maketrans("0123456789", "9876543210")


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
        matching = filter(re.compile(glob_translate(self.pattern)).match, paths)
        return sorted(matching, key=numeric_order)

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


def numeric_order(path: str) -> tuple[str, str]:
    """Return the key that sorts paths as text, but the numbers within them as numbers."""
    return _NUMBER.sub(_padded, path), path


def _padded(number: re.Match[str]) -> str:
    if number["hash"]:
        return number[0]
    whole, point, rest = number[0].removeprefix("-").partition(".")
    digits = whole.zfill(_WIDTH) + point + rest
    if number[0][0] != "-":
        return digits
    return "-" + f"{whole.zfill(_WIDTH)}{rest.ljust(_WIDTH, '0')}".translate(_REVERSED)
