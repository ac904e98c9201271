"""The numbers by which sets that were made of one source know their rows again."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skds import budgets
from skds.keys import ByKey, Key, KeyLike, renamed
from skds.values import Array

Index: TypeAlias = Array | range

_STARTS = 1 << 62  # Each source is numbered from a random one, so that no two meet.


def new_start() -> int:
    return secrets.randbelow(_STARTS)


def shift_of(tags: Iterable[object]) -> int:
    """Tell how far the numbers of a group lie from those of the set around it."""
    return sum(map(hash, map(str, tags)))


def as_array(index: Index) -> Array:
    if isinstance(index, range):
        return index.start + np.arange(len(index), dtype=np.int64) * index.step
    return index


def picked(index: Index, rows: Index) -> Index:
    """Return some of an index's numbers, as a range if both are one."""
    if not isinstance(index, range):
        return index[as_array(rows)]
    if isinstance(rows, range):
        start, step = index.start + rows.start * index.step, rows.step * index.step
        return range(start, start + len(rows) * step, step)
    return index.start + rows.astype(np.int64, copy=False) * index.step


class SourceRows(NamedTuple):
    """Some rows of sources that lie end to end. No row is there twice."""

    spans: tuple[range, ...]  # the numbers of each source's rows
    # None if all are there, as they were. The pieces of a join are listed only when that is needed.
    rows: "Index | list[SourceRows] | None" = None

    @classmethod
    def of(cls, start: int, count: int) -> "SourceRows":
        return cls((range(start % _STARTS, start % _STARTS + count),))

    @classmethod
    def joined(cls, pieces: Sequence["SourceRows"]) -> "SourceRows":
        spans = tuple(span for piece in pieces for span in piece.spans)
        if all(piece.rows is None for piece in pieces):
            return cls(spans)
        flat = [
            p for piece in pieces for p in (piece.rows if isinstance(piece.rows, list) else [piece])
        ]
        return cls(_merged(spans), flat)

    @property
    def _dtype(self) -> type[np.integer[Any]]:
        return np.int64 if sum(map(len, self.spans)) >> 31 else np.int32

    @property
    def _rows(self) -> Index:
        if not isinstance(self.rows, list):
            return range(sum(map(len, self.spans))) if self.rows is None else self.rows
        dtype = self._dtype
        runs = (run.astype(dtype) for piece in self.rows for run in piece._places_in(self.spans))
        return np.concatenate([np.empty(0, dtype), *runs])

    def _places_in(self, spans: Sequence[range]) -> Iterator[Array]:
        """Yield the places of its rows in rising spans that cover its own, a run at a time."""
        rows, (starts, firsts) = self._rows, _borders(spans)
        for first in range(0, len(rows), budgets.INDEX_RUN_ROWS):
            run = self._replace(rows=rows[first : first + budgets.INDEX_RUN_ROWS])
            numbers = as_array(run.numbers())
            yield numbers - (starts - firsts)[starts.searchsorted(numbers, "right") - 1]

    def selected(self, rows: Index) -> "SourceRows":
        rows = rows if self.rows is None else picked(self._rows, rows)
        if not isinstance(rows, range) or rows.step != 1:
            return SourceRows(self.spans, rows)
        spans, first = [], 0  # A slice becomes spans, which show at once what it has no part in.
        for span in self.spans:
            spans.append(span[max(0, rows.start - first) : max(0, rows.stop - first)])
            first += len(span)
        return SourceRows(tuple(filter(None, spans)))

    def copied(self) -> "SourceRows":
        """Copy its list of rows, in as little memory as will do."""
        is_listed = isinstance(self.rows, np.ndarray)
        return self._replace(rows=np.array(self.rows, self._dtype)) if is_listed else self

    def shifted(self, shift: int) -> "SourceRows":
        spans = (self.of(span.start + shift, len(span)).spans[0] for span in self.spans)
        return SourceRows(tuple(spans), None if self.rows is None else self._rows)

    def numbers(self) -> Index:
        if len(self.spans) == 1:
            return picked(self.spans[0], self._rows)
        (starts, firsts), rows = _borders(self.spans), as_array(self._rows)
        return rows + (starts - firsts)[firsts.searchsorted(rows, "right") - 1]


def _borders(spans: Sequence[range]) -> tuple[Array, Array]:
    """Return the first number of each span, and its first row when all lie end to end."""
    firsts = np.cumsum([0, *map(len, spans)], dtype=np.int64)[:-1]
    return np.array([span.start for span in spans], np.int64), firsts


def _merged(spans: Iterable[range]) -> tuple[range, ...]:
    """Sort spans, and make one of those that meet. Else each split and join would double them."""
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        last = merged.pop() if merged and span.start <= merged[-1].stop else span
        merged.append(range(last.start, max(last.stop, span.stop)))
    return tuple(merged)


def share_sources(tables: Iterable[Iterable[range]]) -> bool:
    """Tell whether any number lies in the spans of two tables."""
    spans = [span for table in tables for span in _merged(table)]
    return sum(map(len, _merged(spans))) < sum(map(len, spans))


def share_rows(tables: Sequence[SourceRows]) -> bool:
    """Tell whether any row is in two tables. Only tables with a source in common are searched."""
    if not share_sources(table.spans for table in tables):
        return False
    merged = _merged(span for table in tables for span in table.spans)
    is_seen = np.zeros(sum(map(len, merged)), bool)
    for places in (run for table in tables for run in table._places_in(merged)):
        if is_seen[places].any():
            return True
        is_seen[places] = True
    return False


class Numbering(NamedTuple):
    """Where the numbers of a set's rows start, until a method moves the rows and notes them.

    It passes to each set that is made of this one, but to no file.
    """

    start: int
    others: dict[Key, int]  # the starts of the entries that other sets brought
    assigned: set[Key]  # the entries that were given other values

    @classmethod
    def new(cls) -> "Numbering":
        return cls(new_start(), {}, set())

    def start_of(self, key: Key) -> int:
        return self.others.get(key, self.start)

    def within(self, keys: Iterable[Key], group: Key) -> "Numbering":
        """Return the numbering of a set with these `keys`, from which the tags `group` went."""
        if not group:
            return Numbering(self.start, dict(self.others), set(self.assigned))
        shift = shift_of(group)
        others = {k: self.start_of(k | group) + shift for k in keys} if self.others else {}
        return Numbering(self.start + shift, others, set())

    def renaming(self, keys: Iterable[Key], names: ByKey[KeyLike], groups: Key) -> "Numbering":
        """Keep the numbers of entries whose tags change, among them those of `groups`."""
        if not self.others and groups.isdisjoint(names):
            return Numbering(self.start, {}, set())
        others = {}
        for key in keys:
            shift = shift_of(key & groups) - shift_of(renamed(key & groups, names))
            others[renamed(key, names)] = self.start_of(key) + shift
        return Numbering(self.start, others, set())
