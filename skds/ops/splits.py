"""Splits and folds of whole sets, as views."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby, product
from operator import or_

import numpy as np

from skds.arguments import whole_number
from skds.columns.lazy import Progression, select
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify, show
from skds.lineage import NO_COLUMN, Lineage, as_array, overlapping, related
from skds.meaning import Meaning
from skds.ops.dealing import SplitOptions, assign, checked_shares, numbered_sources, threshold_edges
from skds.ops.drafts import Draft, Result, column_names
from skds.ops.history import refuse_seen_futures
from skds.ops.labels import rows_by_code
from skds.ops.tables import Table, refuse_existing, tables_over
from skds.ops.times import Moment, Periods
from skds.randomness import RngLike, as_rng
from skds.schema import TRAINING, USUAL_PARTS
from skds.skdict import SKDict
from skds.values import Array

_Rows = list[dict[Hashable, Array]]  # for each table, of each part


class _Division:
    """The tables that one call divides, and what it knows of their rows."""

    def __init__(
        self, data: SKDict, over: Keys, options: SplitOptions, parts: Sequence[Hashable]
    ) -> None:
        self.source, each = tables_over(data, over, options.names)
        self.tables = [table for tables in each for table in tables]
        self.lineages = list(map(self.source.lineage, self.tables))
        self.meanings: dict[Key, Meaning] = {}
        keys = (key for table in self.tables for key in table.columns)
        folders = (key for key in keys if self.source.schema.meaning(key).added_from == "folders")
        self.options = replace(self._salted(options), from_folders=frozenset(folders))
        self.sources = numbered_sources(
            self.tables, list(map(self._firsts, self.tables, related(self.lineages)))
        )
        # The tables of a group are dealt alike if nothing tells them apart, as they may be one.
        self.leaders: list[int] = []
        for tables in each:
            places = range(len(self.leaders), len(self.leaders) + len(tables))
            is_alike = not options.names and len({table.rows for table in tables}) == 1
            is_alike = is_alike and all(self.sources.codes[place] is None for place in places)
            self.leaders += [places[0]] * len(tables) if is_alike else places
        self._refuse_used(parts)
        if over is None and not TRAINING.isdisjoint(parts):
            self._refuse_held_out()

    def _refuse_used(self, parts: Sequence[Hashable]) -> None:
        used = EVERYTHING.union(*(key for table in self.tables for key in table.columns))
        for name in parts:
            if keyify(name) <= used:
                raise ValueError(
                    f"{name!r} is already a tag of the entries to split. Select that group first, "
                    "rename() the tag, or give the part another name."
                )

    def _refuse_held_out(self) -> None:
        """Refuse to put rows of a part such as ``test`` into training, beside those of others."""
        held = [
            table.tags & self.source.part_tags & USUAL_PARTS - TRAINING for table in self.tables
        ]
        if len(set(held)) > 1:
            raise ValueError(
                f"Rows of {show(next(filter(None, held)))} would be trained on. Name the groups to "
                "split with over=, or fuse() the parts first."
            )

    def _salted(self, options: SplitOptions) -> SplitOptions:
        """Give ids another hash for each split that has used them, and note this use."""
        if options.ids is None or options.modulo or options.salt is not None:
            return options
        uses = 0
        for table in self.tables:
            keys = list(map(table.key, table.names_in(options.ids)))
            marks = {key: f"{place}/{len(keys)}" for place, key in enumerate(keys)}
            old = {key: self.source.schema.meaning(key) for key in keys}
            uses = max(uses, min(Counter(old[key].hashed)[marks[key]] for key in keys))
            self.meanings |= {k: replace(m, hashed=(*m.hashed, marks[k])) for k, m in old.items()}
        return replace(options, salt=f"split {uses + 1}") if uses else options

    def _firsts(self, table: Table, lineage: Lineage) -> Array | None:
        """Return each row's source row, if those are to decide which rows stay together."""
        overlap, options = lineage.overlap, self.options
        is_chosen = any(name is not None for name in (options.group, options.ids, options.time))
        if overlap is None or overlap.span > 1 or is_chosen:
            return None
        if not overlap.span:
            raise ValueError(
                f"The rows of {table.title} are patches, windows or repeats, and it is no longer "
                "known which share a source row. Split before you make them, or pass group= a "
                "column that tells their source."
            )
        return as_array(overlap.at(range(table.rows)))

    def assigned(self, shares: Mapping[Hashable, float], rng: RngLike) -> list[Array]:
        """Return the position in `shares` of each row's part, for each table."""
        leaders = list(dict.fromkeys(self.leaders))
        tables = [self.tables[i] for i in leaders]
        sources = self.sources._replace(codes=[self.sources.codes[i] for i in leaders])
        dealt = dict(zip(leaders, assign(tables, sources, shares, self.options, rng), strict=True))
        return [dealt[leader] for leader in self.leaders]

    def periods(self) -> Periods:
        are_windows = any(rows.overlap and rows.overlap.span != 1 for rows in self.lineages)
        time, meaning = self.options.time, self.source.schema.meaning
        for table, rows in zip(self.tables, self.lineages, strict=True):
            has_steps = table.column(time)[1].ndim > 1 or any(
                meaning(k).is_window for k in table.columns
            )
            if self.options.gap is None and rows.overlap and not rows.overlap.span and has_steps:
                raise ValueError(
                    f"It is no longer known which windows of {table.title} overlap. Split before "
                    "you make them, or pass a gap= as long as a window and its horizon."
                )
        zone = max(meaning(table.key(time)).zone for table in self.tables)
        return Periods(self.tables, time, self.options.gap, are_windows, zone)

    def apart(self, rows: _Rows) -> _Rows:
        """See to it that no windows of different parts share a source row, in any tables."""
        refuse_seen_futures(self.tables, self.lineages, rows, self.options.time)
        overlaps = {
            place: known.overlap
            for place, known in enumerate(self.lineages)
            if known.overlap and known.overlap.span > 1
        }
        if not overlaps:
            return rows
        span, later = max(overlap.span for overlap in overlaps.values()), np.arange(0)
        kept = [dict(parts) for parts in rows]
        for name in sorted(rows[0], key=lambda name: name not in TRAINING)[::-1]:
            each = [as_array(overlap.at(rows[place][name])) for place, overlap in overlaps.items()]
            is_shared = overlapping(firsts := np.concatenate(each), later, span)
            marks = np.split(is_shared, np.cumsum(list(map(len, each)))[:-1])
            for place, is_lost in zip(overlaps, marks, strict=True):
                self._refuse_losing(place, name, is_lost)
                kept[place][name] = rows[place][name][~is_lost]
            later = np.append(later, firsts[~is_shared])
        return kept

    def _refuse_losing(self, place: int, part: Hashable, is_lost: Array) -> None:
        """Refuse to leave out more windows of a table than those at the end of a period."""
        title, is_mixed = self.tables[place].title, self.lineages[place].runs is None
        if is_lost.any() and self.options.time is None and (self.options.shuffle or is_mixed):
            raise ValueError(
                f"The windows of {title} overlap, so its parts would share rows. Split before "
                "windows(), or by series with group=, or in time with time= or, if the windows "
                "are in order, shuffle=False."
            )
        if len(is_lost) and is_lost.all():
            raise ValueError(
                f"Each window of {title} in {part!r} overlaps one of a later part. Raise its "
                "share, or shorten the windows."
            )

    def _deciding(self, table: Table) -> list[str]:
        """Name the columns that decide which rows a part lacks. A period lacks none of its own."""
        options = self.options
        if options.time is not None:
            return []
        names = options.ids if options.group is None else options.group
        if names is None:
            return [NO_COLUMN]
        return column_names(table, map(table.key, table.names_in(names)))

    def result(self, rows: _Rows) -> Result:
        draft = Draft(self.source)
        draft.note(self.meanings)
        # Tables that were dealt alike come part by part. A later split draws in this order.
        for _, places in groupby(range(len(rows)), self.leaders.__getitem__):
            for name, place in product(rows[0], places):
                table, chosen = self.tables[place], rows[place][name]
                lineage = self.lineages[place].selected(chosen, self._deciding(table))
                draft.put(table, select(table.columns, chosen), lineage, keyify(name))
        return draft.result()


def split_by_draws(
    data: SKDict, thresh: float | Sequence[float], right: bool, rng: RngLike
) -> list[Result]:
    division, generator = _Division(data, None, SplitOptions(), []), as_rng(rng)
    edges, drawn = threshold_edges(thresh), dict[int, dict[Hashable, Array]]()
    shared = generator.uniform(size=division.sources.shared) if division.sources.shared else None
    for leader in dict.fromkeys(division.leaders):
        codes = division.sources.codes[leader]
        count = division.tables[leader].rows if codes is None else int(codes.max(initial=0)) + 1
        draws = generator.uniform(size=count) if shared is None else shared
        parts = np.digitize(draws if codes is None else draws[codes], edges, right=right)
        drawn[leader] = dict(enumerate(rows_by_code(parts, len(edges) + 1)))
    rows = division.apart([drawn[leader] for leader in division.leaders])
    return [division.result([{(): parts[i]} for parts in rows]) for i in range(len(edges) + 1)]


def split(
    data: SKDict, shares: Mapping[Hashable, float], over: Keys, options: SplitOptions, rng: RngLike
) -> Result:
    division = _Division(data, over, options, list(shares))
    if options.time is not None:
        shares = dict(sorted(shares.items(), key=lambda item: item[0] not in TRAINING))
        periods = division.periods()
        periods.share(checked_shares(shares))
        rows = periods.rows({name: range(i, i + 1) for i, name in enumerate(shares)})
    else:
        assigned = division.assigned(shares, rng)
        rows = [dict(zip(shares, rows_by_code(p, len(shares)), strict=True)) for p in assigned]
    return division.result(division.apart(rows))


def split_at(
    data: SKDict, starts: Mapping[Hashable, Moment], over: Keys, options: SplitOptions
) -> Result:
    if not starts or "train" in starts:
        raise ValueError(f'at= must give the start of each part after "train"; got {starts!r}.')
    division = _Division(data, over, options, ["train", *starts])
    periods = division.periods()
    runs = {name: range(i, i + 1) for i, name in enumerate(["train", *periods.start_at(starts)])}
    return division.result(division.apart(periods.rows(runs)))


def folds(
    data: SKDict,
    k: int,
    over: Keys,
    options: SplitOptions,
    rng: RngLike,
    index: KeyLike,
    test: bool,
) -> Iterator[Result]:
    held: list[Hashable] = ["valid", "test"] if test else ["valid"]
    division = _Division(data, over, options, ["train", *held])
    fewest = 3 if test and options.time is None else 2 if options.size is None else 1
    k = whole_number("k", k, fewest)
    if k > (total := sum(table.rows for table in division.tables)):
        raise ValueError(f"Some of {k:,} folds would be empty, with {total:,} rows. Lower k.")
    if options.time is None:
        rows_of = partial(_in_turn, division.assigned(dict.fromkeys(range(k), 1 / k), rng), k, held)
    else:
        count = k + len(held)
        periods = division.periods()
        if options.size is None:
            periods.share(np.full(count, 1 / count))
        else:
            periods.end_with(count - 1, options.size)
        if options.train_size is not None:
            periods.limit_training(options.train_size)
        rows_of = partial(_walking, periods, held)
    division.lineages = [replace(lineage, is_fold=True) for lineage in division.lineages]
    if index is not None:
        first = 0
        for table in division.tables:
            key = table.tags | keyify(index)
            refuse_existing(data, [key])
            table.columns[key] = Progression(table.rows, first, step=1)
            division.meanings[key] = Meaning(added_from="position")
            first += table.rows
    if any(lineage.overlap or lineage.looks_back for lineage in division.lineages):
        division.apart(rows_of(0))  # A refusal comes with the call, and not with the first fold.
    return (division.result(division.apart(rows_of(number))) for number in range(k))


def _in_turn(assigned: list[Array], k: int, held: list[Hashable], number: int) -> _Rows:
    """Give the last of the `held` parts share `number`, and any other the next one."""
    shares = {name: (number + len(held) - 1 - i) % k for i, name in enumerate(held)}
    rows: _Rows = []
    for parts in assigned:
        masks = {name: parts == share for name, share in shares.items()}
        masks = {"train": ~reduce(or_, masks.values()), **masks}
        rows.append({name: np.flatnonzero(mask) for name, mask in masks.items()})
    return rows


def _walking(periods: Periods, held: list[Hashable], number: int) -> _Rows:
    later = {name: range(i, i + 1) for i, name in enumerate(held, number + 1)}
    return periods.rows({"train": range(number + 1), **later})
