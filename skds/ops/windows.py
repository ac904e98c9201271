"""Cutting series into windows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import whole_number
from skds.columns.base import Column, is_ragged, read, spans
from skds.columns.checks import dense
from skds.columns.lazy import Selected, select
from skds.columns.reading import chunks
from skds.columns.windows import Windows
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, Keys, keyify, listing, show
from skds.lineage import Index, Lineage, joined_lineage
from skds.ops.drafts import Draft, Result
from skds.ops.durations import Duration
from skds.ops.joins import concatenate
from skds.ops.labels import joint_codes, refuse_missing
from skds.ops.ordering import order_in_series
from skds.ops.patches import patches_of_a_row
from skds.ops.records import lone_group
from skds.ops.tables import Table, Tables, refuse_existing, tables_over
from skds.ops.times import jumps, times_in
from skds.schema import TRAINING
from skds.skdict import SKDict, Value
from skds.values import Array

Horizon = ArrayLike | tuple[KeyLike, ArrayLike]


class _Target(NamedTuple):
    """A column that gives values after each window's last row."""

    source: KeyLike
    ahead: Array


@dataclass(frozen=True)
class WindowOptions:
    """The arguments of ``DSS.windows``."""

    length: int
    stride: int
    dilation: int
    series: Keys
    horizon: ByKey[Horizon]
    static: Sequence[KeyLike]
    time: KeyLike
    step: Duration
    context: bool

    def __post_init__(self) -> None:
        for name in ("length", "stride", "dilation"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))

    def targets(self) -> dict[KeyLike, _Target]:
        targets = {}
        for name, given in self.horizon.items():
            is_new = (
                isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], Integral)
            )
            pair: Value = given if is_new else (name, given)
            ahead = np.asarray(pair[1])
            if ahead.dtype.kind not in "iu" or ahead.ndim > 1 or (ahead < 0).any():
                raise ValueError(
                    f"The horizon of {name!r} must be a number of rows from 0 up, or a list of "
                    f"such; got {pair[1]!r}."
                )
            targets[name] = _Target(pair[0], ahead.astype(np.intp))
        return targets

    def series_of(self, table: Table) -> dict[Key, Column]:
        names = [] if self.series is None else table.names_in(self.series)
        return {key: dense(key, column) for key, column in map(table.column, names)}


class _Runs(NamedTuple):
    """The rows that the windows of a table are cut from, in the order of their series."""

    table: Table
    lineage: Lineage
    edges: Array  # the first row of each run that a window may lie in, then the row count
    is_own: Array | None  # false for the context that earlier parts gave


def windows(data: SKDict, over: Keys, cut: WindowOptions) -> Result:
    targets = cut.targets()
    names: list[Keys] = [target.source for target in targets.values()]
    names += [*cut.static, *(name for name in (cut.series, cut.time) if name is not None)]
    source, each = tables_over(data, over, names)
    tables = [table for group in each for table in group]
    draft = Draft(source)
    for table in tables:
        earlier = _parts_before(table, tables, source.part_tags, cut) if cut.context else []
        runs = _runs(source, [*earlier, table], cut)
        last = (cut.length - 1) * cut.dilation
        span = 1 + last + max((int(t.ahead.max()) for t in targets.values()), default=0)
        starts = _starts(runs, span, last, targets, cut)
        # For each new column, its source and the places that it takes from a window's first row on.
        places = {key: (key, np.arange(cut.length) * cut.dilation) for key in table.columns}
        places |= {key: (key, np.asarray(last)) for key in map(table.key, cut.static)}
        for name, (column, ahead) in targets.items():
            home = table.tags | lone_group(source, table.columns, [column])
            key = table.key(name) if column is name else home | keyify(name)
            refuse_existing(table.columns, [key] if key != table.key(column) else [])
            places[key] = table.key(column), np.asarray(last + ahead)
        for key, (old, offsets) in places.items():
            meaning = source.schema.meaning(old)
            is_window = meaning.is_window or offsets.ndim > 0
            draft.note({key: replace(meaning, is_window=is_window, patches=0)})
        columns = {
            key: Selected(_at_offsets(old, runs.table.columns[old], offsets, span), starts)
            for key, (old, offsets) in places.items()
        }
        draft.put(table, columns, runs.lineage.windowed(starts, span))
    return draft.result(keeps_others=False)


def _at_offsets(key: Key, column: Column, offsets: Array, span: int) -> Column:
    if is_ragged(column) and not offsets.ndim:  # Only several ragged rows have no form as one.
        return Selected(column, range(int(offsets), len(column)))
    return Windows(dense(key, column), offsets, span)


def _parts_before(table: Table, tables: list[Table], parts: Key, cut: WindowOptions) -> list[Table]:
    """Find a group's earlier parts, by their times or else in the set's order."""
    if table.tags & parts & TRAINING:  # Nothing that was held out may reach it.
        return []
    family = [other for other in tables if other.tags - parts == table.tags - parts and other.rows]
    if cut.time is not None:
        family.sort(key=lambda other: times_in(*other.column(cut.time)).min())
    places = [i for i, other in enumerate(family) if other is table]
    return family[: places[0]] if places else []


def _runs(source: Tables, parts: list[Table], cut: WindowOptions) -> _Runs:
    """Find the runs of neighbours in the last of some parts, with the others as its context."""
    table, lineages = parts[-1], list(map(source.lineage, parts))
    lineage, is_own = lineages[-1], None
    if cut.time is None and any(known.runs is None for known in lineages):
        raise ValueError(
            f"It is not known which rows of {table.title} were neighbours, since they were "
            "shuffled, or lost rows before a sort or in very many places. Pass time= to windows, "
            "or sort() the rows before you filter or split them."
        )
    if len(parts) > 1:
        whole = concatenate(
            [{k - p.tags | table.tags: c for k, c in p.columns.items()} for p in parts]
        )
        lineage = joined_lineage(lineages, has_seams=False)
        is_own = np.arange(lineage.rows) >= lineage.rows - table.rows
        table = Table(table.tags, dict(whole.entries), lineage.rows)
    series = cut.series_of(table)
    # Each place of a picture is a series, unless the origins of the patches are named as such.
    is_named = any("row" in key or ("corner" in key and cut.time is not None) for key in series)
    places = 1 if is_named else patches_of_a_row(source, parts[-1], lineage)
    if places > 1:
        series[EVERYTHING] = np.arange(table.rows) % places
    edges = _series_edges(series, table.rows)
    if cut.time is None and is_own is None and places == 1:
        return _Runs(table, lineage, np.union1d(edges, lineage.seams), None)
    if cut.time is not None:
        times = times_in(*table.column(cut.time))
    else:
        times = lineage.positions(np.arange(table.rows) // places * places)
    order = np.arange(0)
    if not _is_in_order(series, edges, times):
        order, edges = _series_order(series, times, is_own)
        table = table._replace(columns=select(table.columns, order))
        times, is_own = times[order], None if is_own is None else is_own[order]
    if cut.time is not None:
        _refuse_equal_times(table, times, edges, cut)
        breaks = jumps(times, cut.step, source.schema.meaning(table.key(cut.time)).zone)
    elif places > 1 or lineage.source_rows == lineages[-1].source_rows:  # as after one split
        breaks = jumps(times, places)
    else:  # A seam ends the series of the row before it, and that of the row after it.
        rows = order if len(order) else np.arange(table.rows)
        breaks = 1 + np.flatnonzero(
            np.isin(rows[1:], lineage.seams) | np.isin(rows[:-1] + 1, lineage.seams)
        )
        if is_own is not None and lineages[-1].positions(np.arange(1))[0]:  # Its start is lost.
            breaks = np.append(breaks, 1 + np.flatnonzero(is_own[:-1] != is_own[1:]))
    if is_own is not None:
        breaks = np.append(breaks, 1 + np.flatnonzero(is_own[:-1] & ~is_own[1:]))
    lineage = lineage.shuffled(order) if len(order) else lineage
    return _Runs(table, lineage, np.union1d(edges, breaks), is_own)


def _is_in_order(series: dict[Key, Column], edges: Array, times: Array) -> bool:
    """Tell whether each series lies in one run, in which its times never fall."""
    if not np.isin(1 + np.flatnonzero(times[1:] < times[:-1]), edges).all():
        return False
    firsts = {key: read(column, edges[:-1]) for key, column in series.items() if len(times)}
    return not firsts or joint_codes(firsts)[1] == len(edges) - 1


def _series_order(
    series: dict[Key, Column], times: Array, is_own: Array | None
) -> tuple[Array, Array]:
    """Order rows by time within series that come as they first appear, and find their edges."""
    rows = np.arange(len(times))
    codes, count = joint_codes(series) if series else (np.zeros_like(rows), 1)
    arrivals = np.arange(count) + len(rows)
    own = slice(None) if is_own is None else is_own
    np.minimum.at(arrivals, codes[own], rows[own])
    order = order_in_series(arrivals[codes], times)[0]
    return order, np.append(0, np.cumsum(np.bincount(codes)[arrivals.argsort()]))


def _refuse_equal_times(table: Table, times: Array, edges: Array, cut: WindowOptions) -> None:
    if len(rows := np.setdiff1d(1 + np.flatnonzero(times[1:] == times[:-1]), edges)):
        raise ValueError(
            f"A series has two rows at the time {times[rows[0]]} in {show(table.key(cut.time))}. "
            "Name all columns that tell series apart with series=, or drop the repeated rows."
        )


def _starts(
    runs: _Runs, span: int, last: int, targets: dict[KeyLike, _Target], cut: WindowOptions
) -> Index:
    """Return the first row of each window."""
    edges, firsts, hint = runs.edges, runs.edges[:-1], ""
    if len(firsts) > 1:
        hint = " Seams of a split, filter or fuse, and jumps in time beyond step=, end a series."
        if isinstance(cut.step, str) and re.search("[MQY][SE]", cut.step):
            hint += (
                f" step={cut.step!r} only reaches the next such date; for a month from any date, "
                "pass pd.DateOffset(months=1)."
            )
    fits = span <= int(np.diff(edges).max(initial=0))
    if (
        runs.is_own is not None
    ):  # The earliest target, or else the last row, must be the part's own.
        reach = last + min((int(t.ahead.min()) for t in targets.values()), default=0)
        owned = np.add.reduceat(runs.is_own, firsts, dtype=np.intp)
        firsts = np.maximum(firsts, edges[1:] - owned - reach)
    if span > int((edges[1:] - firsts).max(initial=0)):
        if fits and len(targets) > 1:
            raise ValueError(
                f"No window has all its targets in {runs.table.title}: their horizons are "
                f"{listing(f'{t.ahead.tolist()} for {name!r}' for name, t in targets.items())}. "
                "Name a column that only tells the series in static=."
            )
        raise ValueError(
            f"No series in {runs.table.title} has the {span} rows that one window spans.{hint} "
            "Shorten the window, or pass time= to put the rows of each series in order."
        )
    if len(edges) == 2:
        return range(firsts[0], runs.table.rows - span + 1, cut.stride)
    counts = np.maximum(0, (edges[1:] - firsts - span) // cut.stride + 1)
    return np.repeat(firsts, counts) + spans(np.zeros_like(counts), counts) * cut.stride


def _series_edges(series: dict[Key, Column], rows: int) -> Array:
    """Return the first row of each run of equal values, and then the row count."""
    edges = [np.array([0, rows])]
    for key, column in series.items():
        first, previous = 0, read(column, slice(0, 1))
        for (block,) in chunks(column):
            refuse_missing(key, block)
            changed = block != np.concatenate([previous, block[:-1]])
            edges.append(first + np.flatnonzero(changed.reshape(len(block), -1).any(axis=1)))
            first, previous = first + len(block), block[-1:]
    return np.unique(np.concatenate(edges))
