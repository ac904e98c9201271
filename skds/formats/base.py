"""What the formats share: a source within one file, and the columns that it offers."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from skds.columns.base import Block, Column, row_bytes
from skds.columns.kinds import items_of, kind_of
from skds.columns.source import Source
from skds.columns.stored import Refused, Stored
from skds.io.files import File
from skds.keys import Key, KeyLike, keyify, show
from skds.meaning import Meaning
from skds.schema import Schema
from skds.skdict import Value

# A column's name, and those of the fields that lead to it within a record.
FieldPath: TypeAlias = tuple[str, ...]
Missing: TypeAlias = Literal["error", "skip", "fill"]


class Contents(NamedTuple):
    """What one file holds."""

    schema: Schema
    entries: dict[Key, Column]


@dataclass
class ColumnFilter:
    """The names and patterns that `columns=` lists, and what they have met so far."""

    patterns: Sequence[KeyLike] | None = None
    used: set[Key] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)
    missing: Missing = "error"  # what to do where the source of a wanted column is not there
    decode: bool = True  # whether columns give their values, and not the numbers that encode them

    def admits(self, path: Iterable[Hashable]) -> bool:
        """A pattern may match one name of the path, all of them joined, or as a tuple several."""
        if self.patterns is None:
            return True
        tags = list(map(str, path))
        names = [*tags, ".".join(tags), "/".join(tags)]
        self.offered.update(tags)
        matching = [
            pattern
            for pattern in self.patterns
            if all(
                any(name == str(part) or fnmatchcase(name, str(part)) for name in names)
                for part in keyify(pattern)
            )
        ]
        self.used.update(map(keyify, matching))
        return bool(matching)


class FileSource(Source):
    """Columns of one file. A format supplies `borders`, `_decoded` and what `offer` needs."""

    def __init__(self, file: File, count: int) -> None:
        self.file, self._count = file, count
        self.is_remote, self.fingerprint = file.store.is_remote, file.size
        self._empties: dict[Hashable, Block] = {}
        self._widths: dict[Hashable, int] = {}
        self._blanks: set[Hashable] = set()

    def __len__(self) -> int:
        return self._count

    @property
    def is_folder(self) -> bool:  # type: ignore[override]
        return self.file.is_folder

    def empty(self, name: Hashable) -> Block:
        return self._empties[name]

    def row_bytes(self, name: Hashable) -> int:
        return self._widths[name]

    def opened_bytes(self) -> int:
        return sum(self._widths.values())

    def is_blank(self, name: Hashable) -> bool:
        return name in self._blanks

    def version(self) -> object:
        return self._version_of([self.file])

    @staticmethod
    def _version_of(files: Iterable[File], place: object = None) -> object:
        """`place` tells this source from others in the same files."""
        versions = [file.version() for file in files]
        return None if None in versions else (versions, place)

    def offer(self, path: FieldPath, empty: Callable[[], Block], stored_bytes: int = 0) -> Column:
        """The column at `path`. If `empty` cannot give its block of no rows, it is refused."""
        try:
            block = self._empties[path] = empty()
        except (TypeError, ValueError) as error:
            return self.refused(path, str(error))
        is_even = kind_of(block).name == "dense"
        extra = 0 if is_even else stored_bytes // max(1, len(self))
        self._widths[path] = row_bytes(items_of(block)) + extra
        return Stored(self, path)

    def refused(self, path: FieldPath, reason: str) -> Column:
        return Refused(
            len(self),
            f"Cannot use {'.'.join(path)!r} of {self.file}: {reason.rstrip('.')}. To do without "
            "it, drop() it or list the others in columns=.",
        )

    @abstractmethod
    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]: ...

    def read(self, names: Sequence[Hashable], runs: Sequence[range]) -> list[Block]:
        paths = [name for name in names if isinstance(name, tuple)]
        with self.file.decoding():
            blocks, count = self._decoded(paths, runs), sum(map(len, runs))
            for path, block in zip(paths, blocks, strict=True):
                if len(block) != count:
                    raise ValueError(f"{path} gave {len(block)} rows in place of {count}")
            return blocks


def contents(
    file: File, columns: Iterable[tuple[Sequence[Hashable], Column]], schema: Schema
) -> Contents:
    return Contents(schema, by_key(((tuple(path), c) for path, c in columns), str(file)))


def of_tree(schema: Schema, units: Mapping[tuple[Hashable, ...], str]) -> Schema:
    """Note how the arrays at some paths of a file are nested, and the unit of each."""
    outer = schema.outer.union(*(path[:-1] for path in units))
    meanings = {keyify(path): Meaning(unit=unit) for path, unit in units.items() if unit}
    return replace(schema, outer=outer).noting(meanings)


def by_key(named: Iterable[tuple[tuple[object, ...], Value]], where: str) -> dict[Key, Value]:
    """Values under the tags of their paths, no two of which may give one key."""
    found: dict[Key, tuple[object, Value]] = {}
    for path, value in named:
        key = keyify(path)
        if key in found:
            raise ValueError(
                f"Two columns of {where} are named {show(key)}: {found[key][0]} and {path}. The "
                "order of tags does not count, so rename one."
            )
        found[key] = path, value
    return {key: value for key, (_, value) in found.items()}
