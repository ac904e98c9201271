"""Where the rows of a table came from, and how that passes through a selection and a join."""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skds import budgets
from skds.arguments import Json
from skds.keys import ByKey, Key, KeyLike, plain_tags, renamed
from skds.numbering import Index as Index
from skds.numbering import SourceRows, new_start, share_rows, shift_of
from skds.numbering import as_array as as_array
from skds.values import Array, same_value

# Stands in `Lineage.cut_by` where chance or position, and no column, chose the rows.
NO_COLUMN = ""
# Stands there once `fuse` has joined groups, which a leading column of a sort may tell apart.
_FUSED = "<fuse>"
_SOURCES_APART = 1 << 40  # Rows of two sources lie closer than this once in millions of pairs.


class Overlap(NamedTuple):
    """The source rows that each row is made of, where several rows may be made of the same.

    Row ``i`` covers `span` source rows from ``firsts[i // repeats]`` on. Each source is numbered
    from a random start, so that tables from different sources join and compare with no more ado.
    With `offsets`, the rows from ``offsets[j]`` to ``offsets[j + 1]`` start at ``firsts[j]``.
    """

    firsts: Index
    repeats: int = 1
    span: int = 1  # 0 if it is no longer known which rows overlap
    offsets: Array | None = None

    @classmethod
    def of_new_source(cls, rows: int) -> "Overlap":
        return cls(SourceRows.of(new_start(), rows).numbers())

    def at(self, rows: Index) -> Index:
        """Return the first source row of each of these rows."""
        is_plain = self.repeats == 1 and self.offsets is None
        if isinstance(rows, range) and is_plain and rows.step > 0:
            return self.firsts[rows.start : rows.stop : rows.step]
        places = self._places(as_array(rows))
        if isinstance(self.firsts, range):
            return self.firsts.start + places * self.firsts.step
        return self.firsts[places]

    def _places(self, rows: Array) -> Array:
        """Return the position in `firsts` of each of these rows."""
        if self.offsets is None:
            return rows // self.repeats
        return self.offsets.searchsorted(rows, "right") - 1

    @property
    def borders(self) -> Array:
        """The first row that starts at each of `firsts`, and then the row count."""
        if self.offsets is None:
            return np.arange(len(self.firsts) + 1) * self.repeats
        return self.offsets

    def selected(self, rows: Index) -> "Overlap":
        if self.offsets is not None and isinstance(rows, range) and rows.step > 0:
            return self._replace(offsets=np.minimum(_places_in(rows, self.offsets), len(rows)))
        return Overlap(self.at(rows), 1, self.span) if self.span else self

    def repeated(self, times: int) -> "Overlap":
        if self.offsets is None:
            return self._replace(repeats=self.repeats * times)
        return self._replace(offsets=self.offsets * times)

    def exploded(self, offsets: Array) -> "Overlap":
        return Overlap(self.firsts, 1, self.span, offsets[self.borders]) if self.span else self

    def windowed(self, starts: Index, span: int, may_renumber: bool = True) -> "Overlap":
        """Find what windows at rising `starts` cover, if each runs forward through one source."""
        if not self.span:
            return self
        windows, firsts, given = self.selected(starts), as_array(self.firsts), starts
        if windows.offsets is not None:  # Of those in one source row, the last reaches farthest.
            lasts = windows.offsets[1:][np.diff(windows.offsets) > 0] - 1
            starts = starts[0] + lasts * starts.step if isinstance(starts, range) else starts[lasts]
        heads, tails = (self._places(as_array(starts) + step) for step in (0, span - 1))
        steps = np.diff(firsts, prepend=firsts[:1])
        turns = np.cumsum((steps < 0) | (steps > _SOURCES_APART))
        if (turns[heads] != turns[tails]).any():
            if self.span > 1 or not may_renumber:
                return UNKNOWN_OVERLAP
            # Source rows may have been sorted or joined, and any numbers tell them apart.
            renumbered = self._replace(firsts=new_start() + by_appearance(firsts))
            return renumbered.windowed(given, span, may_renumber=False)
        reach = int((firsts[tails] - firsts[heads]).max(initial=0))
        return windows._replace(span=reach + self.span)


UNKNOWN_OVERLAP = Overlap(range(0), span=0)


class LookBack(NamedTuple):
    """Rows hold values of the rows that agree with them in the columns `by`, at an earlier time."""

    by: tuple[Key, ...]
    time: Key


@dataclass(frozen=True, eq=False)
class Lineage:
    """The facts about one table's rows. They no longer hold once it has another row count."""

    rows: int
    # The start and stop of each run of rows that lay side by side in the source. It is None for
    # rows that were shuffled, or that lie in too many runs.
    runs: Array | None
    source_rows: int
    cut_by: frozenset[str] = frozenset()  # the columns that decided which rows went
    overlap: Overlap | None = None
    looks_back: frozenset[LookBack] = frozenset()
    # Which source row each row is, if there is no `overlap`. It is not saved.
    source: SourceRows | None = None
    is_fold: bool = False  # whether `folds` chose the rows

    @classmethod
    def of_source(cls, rows: int) -> "Lineage":
        return cls(rows, np.array([[0, rows]]), rows)

    @classmethod
    def with_seams(cls, rows: int, seams: Array, is_detached: bool = False) -> "Lineage":
        """Number rows anew, of which those at `seams` do not follow the row before.

        If the table `is_detached`, its first row does not follow the last of any other either.
        """
        edges = np.unique(np.concatenate([[0], seams, [rows]]).astype(np.int64))
        runs = np.column_stack([edges[:-1], edges[1:]]) + np.arange(len(edges) - 1)[:, None]
        return cls(rows, _merged(runs + is_detached), rows + max(0, len(runs) - 1) + is_detached)

    def renaming(self, names: ByKey[KeyLike]) -> "Lineage":
        looks = (
            LookBack(tuple(renamed(name, names) for name in by), renamed(time, names))
            for by, time in self.looks_back
        )
        return replace(self, looks_back=frozenset(looks)) if self.looks_back else self

    def _renumbered(self, rows: int, seams: Array, is_detached: bool) -> "Lineage":
        new = self.with_seams(rows, seams, is_detached)
        return replace(self, rows=rows, runs=new.runs, source_rows=new.source_rows)

    @property
    def seams(self) -> Array:
        """The rows that did not follow the row before them. The runs must be known."""
        return np.cumsum(np.diff(np.asarray(self.runs)))[:-1]

    @property
    def is_unmoved(self) -> bool:
        """Whether this says no more than that whole sources lie end to end."""
        is_whole = self.source is not None and self.source.rows is None and not self.looks_back
        return is_whole and not self.is_fold and self.is_like(self.of_source(self.rows))

    def source_overlap(self) -> Overlap:
        """Return the source rows of each row, also where each has one of its own."""
        if self.overlap is None and self.source is not None:
            return Overlap(self.source.numbers())
        return self.overlap or Overlap.of_new_source(self.rows)

    def shifted(self, tags: Key) -> "Lineage":
        """Give one of several groups, whose rows were moved alike, a source of its own."""
        if not tags or self.source is None:
            return self
        return self.having(source=self.source.shifted(shift_of(tags)))

    def _moved(self, rows: Index, **facts: Any) -> "Lineage":
        """Keep these rows of the sources, and change some other facts."""
        overlap = self.overlap and self.overlap.selected(rows)
        source = self.source.selected(rows) if self.source and not overlap else None
        return self.having(rows=len(rows), overlap=overlap, source=source, **facts)

    def having(self, **facts: Any) -> "Lineage":
        """Do as `dataclasses.replace`, which would slow down a split of many small tables."""
        new = object.__new__(Lineage)
        vars(new).update(vars(self), **facts)
        return new

    def is_like(self, other: "Lineage") -> bool:
        """Tell whether the same is known of the rows of two tables."""
        pair = self, other
        facts = {(k.rows, k.source_rows, k.cut_by, k.overlap and k.overlap[1:3]) for k in pair}
        firsts = (k.overlap.firsts if k.overlap else () for k in pair)
        offsets = (k.overlap and k.overlap.offsets for k in pair)
        arrays = (self.runs, other.runs), firsts, offsets
        return self is other or (len(facts) == 1 and all(same_value(*two) for two in arrays))

    def positions(self, rows: Array) -> Array:
        """Return where these rows lay in the source. The runs must be known."""
        starts = np.asarray(self.runs)[:, 0]
        if len(starts) == 1:
            return rows + starts
        firsts = np.append(0, self.seams)
        return rows + (starts - firsts)[firsts.searchsorted(rows, "right") - 1]

    def selected(self, rows: Index, by: Iterable[str] = (NO_COLUMN,)) -> "Lineage":
        """Keep some rows, given in rising order, which the columns `by` chose."""
        if not len(rows):
            return self._moved(rows, runs=np.zeros((0, 2), np.int64))
        jumps = np.arange(0) if isinstance(rows, range) else _jumps(rows)
        cut_by = self.cut_by.union(by) if len(rows) < self.rows else self.cut_by
        if self.runs is None or jumps is None:
            return self._moved(rows, runs=None, cut_by=cut_by)
        firsts = np.concatenate([[0], jumps])
        if len(self.runs) > 1:
            firsts = np.union1d(firsts, _places_in(rows, self.seams))
            firsts = firsts[firsts < len(rows)]
        if isinstance(rows, range) and rows.step > 1:  # Every n-th row makes a coarser series.
            coarser = self._moved(rows, cut_by=cut_by)
            return coarser._renumbered(len(rows), firsts, self.rows < self.source_rows)
        runs = np.empty((len(firsts), 2), np.int64)
        runs[:, 0] = self.positions(
            rows.start + firsts if isinstance(rows, range) else rows[firsts]
        )
        runs[:, 1] = runs[:, 0] + np.concatenate([firsts[1:], [len(rows)]]) - firsts
        known = runs if len(self.runs) < 2 else _merged(runs)
        return self._moved(rows, runs=known, cut_by=cut_by)

    def shuffled(self, order: Array) -> "Lineage":
        return self._moved(order, runs=None)

    def sorted(self, order: Array, by: Sequence[str], was_in_order: bool) -> "Lineage":
        """Put the rows in the order of the columns `by`, which then says who are neighbours.

        Each series `was_in_order` if the sort only gathers rows that agree in the leading columns.
        """
        mixed = self.shuffled(order)
        if self.runs is not None and (moved := self._moved_runs(order)) is not None:
            return replace(mixed, runs=moved)
        # Rows that were chosen by a leading column left with their whole series.
        cut_by = self.cut_by.difference(by[:-1], [_FUSED] * (len(by) > 1))
        whole = replace(mixed, cut_by=cut_by)
        if not cut_by:
            return whole._renumbered(self.rows, np.arange(0), is_detached=False)
        if self.runs is not None and _rises(order[::-1]):
            return self.taken(range(self.rows)[::-1])
        if self.runs is not None and len(self.runs) == 1 and was_in_order:  # It is one period.
            return whole._renumbered(self.rows, np.arange(0), bool(self.runs[0, 0] == 0))
        return whole

    def _moved_runs(self, order: Array) -> Array | None:
        """Return the runs in a new order of the rows, unless that tears one apart."""
        runs, firsts = np.asarray(self.runs), np.append(0, self.seams)
        if _rises(order):
            return runs
        is_first = np.isin(order, firsts)
        if not (is_first[0] and (is_first[1:] | (np.diff(order) == 1)).all()):
            return None
        return _merged(runs[firsts.searchsorted(order[is_first])])

    def taken(self, rows: Index) -> "Lineage":
        """Keep any rows in any order, also more than once."""
        rows = rows if isinstance(rows, range) else _as_range(rows) or rows
        if isinstance(rows, range) and rows.step < 0 and rows:
            kept = self.selected(rows[::-1])
            if kept.runs is not None:
                is_part = kept.rows < kept.source_rows
                kept = kept._renumbered(len(rows), len(rows) - kept.seams, is_part)
            return self._moved(
                rows, runs=kept.runs, source_rows=kept.source_rows, cut_by=kept.cut_by
            )
        if isinstance(rows, range) or _rises(rows):
            return self.selected(rows)
        is_taken = np.zeros(self.rows, bool)
        is_taken[rows] = True
        distinct = np.count_nonzero(is_taken)
        known = replace(self, overlap=self.source_overlap()) if distinct < len(rows) else self
        cut_by = self.cut_by | {NO_COLUMN} if distinct < self.rows else self.cut_by
        return known._moved(rows, runs=None, cut_by=cut_by)

    def repeated(self, times: int) -> "Lineage":
        """Make several rows of each, such as the patches of a picture."""
        overlap = self.source_overlap().repeated(times)
        runs = None if self.runs is None else self.runs * times
        rows, source_rows = self.rows * times, self.source_rows * times
        return replace(self, rows=rows, runs=runs, source_rows=source_rows, overlap=overlap)

    def exploded(self, offsets: Array) -> "Lineage":
        """Make a row of each item. The items of all rows are one new series."""
        return self._new_series(int(offsets[-1]), self.source_overlap().exploded(offsets))

    def windowed(self, starts: Index, span: int) -> "Lineage":
        """Make a row of the `span` rows from each of `starts` on."""
        if self.overlap is not None:
            return self._new_series(len(starts), self.overlap.windowed(starts, span))
        rows = self.source_overlap()
        if not _are_neighbours(rows.firsts, starts, span):
            rows = Overlap.of_new_source(self.rows)
        return self._new_series(len(starts), rows.selected(starts)._replace(span=span))

    def _new_series(self, rows: int, overlap: Overlap) -> "Lineage":
        known = self.of_source(rows)
        return replace(known, overlap=overlap, looks_back=self.looks_back, is_fold=self.is_fold)

    def remade(self, rows: int) -> "Lineage":
        """Keep what still holds after a user's own code has made so many rows of these."""
        overlap = self.overlap and UNKNOWN_OVERLAP
        if rows == self.rows:
            return replace(self, overlap=overlap)
        is_one_run = self.runs is not None and len(self.runs) < 2
        runs = np.array([[0, rows]]) if is_one_run else None
        source = SourceRows.of(new_start(), rows)
        return replace(self, rows=rows, runs=runs, source_rows=rows, overlap=overlap, source=source)

    def to_json(self) -> dict[str, Json]:
        content: dict[str, Json] = {"rows": self.rows, "source_rows": self.source_rows}
        content["runs"] = None if self.runs is None else _packed(self.runs.ravel())
        content["cut_by"] = sorted(self.cut_by)
        if self.overlap is not None:
            firsts, repeats, span, offsets = self.overlap
            packed = _packed(firsts)
            if packed is None and span == 1 and len(np.unique(firsts)) == len(firsts):
                packed = _packed(Overlap.of_new_source(len(firsts)).firsts)
            stored = [
                packed,
                repeats,
                span,
                *([] if offsets is None else [_packed(offsets)]),
            ]
            content["overlap"] = [_packed(range(0)), 1, 0] if None in stored else stored
        if self.looks_back:
            looks = (list(map(plain_tags, (time, *by))) for by, time in self.looks_back)
            content["looks_back"] = sorted(looks, key=repr)
        return content | ({"is_fold": True} if self.is_fold else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Lineage":
        runs, overlap = content["runs"], content.get("overlap")
        return cls(
            int(content["rows"]),
            None if runs is None else as_array(_unpacked(runs)).reshape(-1, 2),
            int(content["source_rows"]),
            frozenset(content["cut_by"]),
            overlap and _overlap_from_json(*overlap),
            frozenset(
                LookBack(tuple(map(frozenset, by)), frozenset(time))
                for time, *by in content.get("looks_back", [])
            ),
            is_fold=bool(content.get("is_fold")),
        )


def _overlap_from_json(firsts: Json, repeats: int, span: int, offsets: Json = None) -> Overlap:
    borders = None if offsets is None else as_array(_unpacked(offsets))
    return Overlap(_unpacked(firsts), int(repeats), int(span), borders)


def joined_lineage(pieces: Sequence[Lineage], has_seams: bool) -> Lineage:
    """Put tables end to end. Unless the join `has_seams`, each source goes on where one ended."""
    rows, size = sum(piece.rows for piece in pieces), pieces[0].source_rows
    runs, cut_by = None, frozenset[str]().union(*(piece.cut_by for piece in pieces))
    if has_seams and sum(piece.rows > 0 for piece in pieces) > 1:
        cut_by |= {_FUSED}
    if all(piece.runs is not None for piece in pieces):
        each = [np.asarray(piece.runs) for piece in pieces]
        runs = np.concatenate(each)
        ordered = runs[runs[:, 0].argsort()]
        is_one_source = (
            not has_seams
            and all(piece.source_rows == size for piece in pieces)
            and (ordered[1:, 0] >= ordered[:-1, 1]).all()
        )
        if not is_one_source:
            starts = np.cumsum([0, *(piece.source_rows + has_seams for piece in pieces)])
            runs = np.concatenate(list(map(np.add, each, starts)))
            size = int(starts[-1]) - has_seams
        elif pieces[0].rows < rows == size:  # The pieces make their source whole again.
            cut_by = frozenset()
        runs = _merged(runs)
    looks_back = frozenset[LookBack]().union(*(piece.looks_back for piece in pieces))
    is_fold = all(piece.is_fold for piece in pieces)
    return Lineage(rows, runs, size, cut_by, _joined_overlap(pieces), looks_back, None, is_fold)


def related(tables: Sequence[Lineage]) -> list[Lineage]:
    """Give each table an overlap if some rows of several may have one source row."""
    sources = [table.source for table in tables if table.source and not table.overlap]
    spans = {table.overlap.span for table in tables if table.overlap}
    if 1 not in spans and not share_rows(sources):
        return list(tables)
    return [replace(table, overlap=table.source_overlap(), source=None) for table in tables]


def joined_sources(pieces: Sequence[Lineage], has_seams: bool) -> Lineage:
    """Put tables end to end, and keep track of the source rows that they have in common."""
    whole = joined_lineage(related(pieces), has_seams)
    sources = [piece.source for piece in pieces if piece.source]
    return whole if whole.overlap else replace(whole, source=SourceRows.joined(sources))


def _joined_overlap(pieces: Sequence[Lineage]) -> Overlap | None:
    spans = [piece.overlap.span for piece in pieces if piece.overlap]
    if not spans or not all(spans):
        return UNKNOWN_OVERLAP if spans else None
    overlaps = []
    for piece in pieces:
        # Rows that stand alone lie so far apart that no span reaches from one to the next.
        alone = Overlap(Overlap.of_new_source(piece.rows * max(spans)).firsts[:: max(spans)])
        overlaps.append(piece.overlap or alone)
    firsts = np.concatenate([as_array(overlap.firsts) for overlap in overlaps])
    counts = np.concatenate([np.diff(overlap.borders) for overlap in overlaps])
    offsets = None if (counts == 1).all() else np.append(0, np.cumsum(counts))
    return Overlap(firsts, 1, max(spans), offsets)


def overlapping(firsts: Array, others: Array, span: int) -> Array:
    """Mark the rows that share a source row with any of some others."""
    others = np.sort(others)
    return others.searchsorted(firsts + span) > others.searchsorted(firsts - span, "right")


def by_appearance(values: Array) -> Array:
    """Number values in the order in which they first appear."""
    _, places, codes = np.unique(values, return_index=True, return_inverse=True)
    return places.argsort().argsort()[codes]


def _are_neighbours(numbers: Index, starts: Index, span: int) -> bool:
    """Tell whether the `span` numbers from each of `starts` on rise one by one."""
    if isinstance(numbers, range):
        return numbers.step == 1
    breaks, firsts = np.flatnonzero(np.diff(numbers) != 1), as_array(starts)
    return bool((breaks.searchsorted(firsts) == breaks.searchsorted(firsts + span - 1)).all())


def _steps(rows: Array) -> Iterable[tuple[int, Array]]:
    """Yield the differences between neighbours in pieces, each with its first place."""
    size = budgets.SEAMS_SEARCHED_AT_ONCE
    later, earlier = rows[1:], rows[:-1]
    return ((i, later[i : i + size] - earlier[i : i + size]) for i in range(0, len(later), size))


def _rises(rows: Array) -> bool:
    return all((steps > 0).all() for _, steps in _steps(rows))


def _as_range(rows: Array) -> range | None:
    """Return rows that lie evenly apart as a range. Two rows are too few to tell."""
    step = int(rows[1] - rows[0]) if len(rows) > 2 else 0
    is_even = step and all((steps == step).all() for _, steps in _steps(rows))
    return range(int(rows[0]), int(rows[-1]) + step, step) if is_even else None


def _jumps(rows: Array) -> Array | None:
    """Find the places at which rising rows skip some, unless there are too many."""
    jumps, count = [np.arange(0)], 0
    for first, steps in _steps(rows):
        jumps.append(first + 1 + (steps > 1).nonzero()[0])
        if (count := count + len(jumps[-1])) >= budgets.MOST_RUNS:
            return None
    return np.concatenate(jumps)


def _places_in(rows: Index, wanted: Array) -> Array:
    """Find the place of the first of some rising rows that is not before each wanted row."""
    if isinstance(rows, range):
        return np.maximum(0, -((rows.start - wanted) // rows.step))
    return rows.searchsorted(wanted)


def _merged(runs: Array) -> Array | None:
    """Make one run of those that touch, and give up if there are still too many."""
    runs = runs[runs[:, 1] > runs[:, 0]]
    if (touches := runs[1:, 0] == runs[:-1, 1]).any():
        runs = np.column_stack(
            [runs[np.append(True, ~touches), 0], runs[np.append(~touches, True), 1]]
        )
    return runs if len(runs) <= budgets.MOST_RUNS else None


def _packed(numbers: Index) -> Json:
    """Write whole numbers as a range or as compressed differences, unless those are too long."""
    if isinstance(numbers, range):
        return [numbers.start, numbers.stop, numbers.step]
    packed = zlib.compress(np.diff(numbers, prepend=0).astype("<i8").tobytes(), 1)
    return base64.b64encode(packed).decode() if len(packed) <= budgets.LINEAGE_BYTES else None


def _unpacked(content: Any) -> Index:
    if isinstance(content, list):
        return range(*content)
    try:
        return np.cumsum(np.frombuffer(zlib.decompress(base64.b64decode(content)), "<i8"))
    except zlib.error as error:
        raise ValueError(f"the origins of its rows are damaged ({error})") from error
