"""Cutting series into windows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import whole_number
from skds.columns.base import Column, read, spans
from skds.columns.checks import dense
from skds.columns.joining import joined
from skds.columns.lazy import Selected, Windows, select
from skds.columns.reading import chunks
from skds.errors import warn
from skds.keys import ByKey, Key, KeyLike, Keys, shared_keys
from skds.ops.gaps import warn_of_gaps
from skds.ops.labels import codes_of, refuse_missing
from skds.ops.tables import Table, Tables
from skds.ops.times import Duration, jumps, times_in
from skds.values import Array


@dataclass(frozen=True)
class WindowOptions:
    """The arguments of ``DSS.windows``."""

    length: int
    stride: int
    dilation: int
    series: KeyLike
    horizon: ByKey[ArrayLike]
    time: KeyLike
    step: Duration
    context: bool

    def __post_init__(self) -> None:
        for name in ("length", "stride", "dilation"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))

    def edges(self, table: Table) -> Array:
        """The first row of each run that a window may lie in, then the row count."""
        edges = np.array([0, table.rows])
        if self.series is not None:
            edges = _series_edges(*table.column(self.series))
        if self.time is not None and table.rows:
            times = times_in(*table.column(self.time))
            falls = np.setdiff1d(1 + np.flatnonzero(times[1:] < times[:-1]), edges)
            if len(falls) > 1 + table.rows // 4:
                warn(f"The rows of {table.title} are not in order of time. sort() them first.")
            edges = np.union1d(edges, jumps(times, self.step))
        return edges


def windows(source: Tables, over: Keys, cut: WindowOptions) -> dict[Key, Column]:
    names = [*cut.horizon, *(name for name in (cut.series, cut.time) if name is not None)]
    tables, result = source.over(over, names), dict[Key, Column]()
    for table in tables:
        earlier = _parts_before(table, tables, source.parts.tags, cut) if cut.context else []
        whole, is_own = _with_context(table, earlier, cut) if earlier else (table, None)
        edges = cut.edges(whole)
        result |= _windows(whole, edges, is_own, cut)
        if cut.time is None:
            warn_of_gaps(
                source.schema, table, cut.edges(table) if earlier else edges, bool(earlier)
            )
    return result


def _parts_before(table: Table, tables: list[Table], parts: Key, cut: WindowOptions) -> list[Table]:
    """Of the same group: by their times if there are any, and else in the order of the set."""
    family = [own for own in tables if own.tags - parts == table.tags - parts and own.rows]
    if cut.time is not None:
        family.sort(key=lambda own: times_in(*own.column(cut.time)).min())
    places = [i for i, own in enumerate(family) if own is table]
    return family[: places[0]] if places else []


def _with_context(table: Table, earlier: list[Table], cut: WindowOptions) -> tuple[Table, Array]:
    """A part with the earlier rows of each series before its own, and which rows are its own."""
    each = {t.title: {key - t.tags: c for key, c in t.columns.items()} for t in [*earlier, table]}
    columns: dict[Key, Column] = {
        table.tags | name: joined(name, {title: own[name] for title, own in each.items()})
        for name in shared_keys(each)
    }
    first = sum(own.rows for own in earlier)
    whole, order = Table(table.tags, columns, first + table.rows), np.arange(first + table.rows)
    if cut.series is not None:
        codes, count = codes_of(*whole.column(cut.series))
        arrivals = np.full(count, whole.rows)  # so that the series keep their order in the part
        np.minimum.at(arrivals, codes[first:], order[first:])
        order = np.lexsort((codes, arrivals[codes]))
        whole = whole._replace(columns=select(columns, order))
    return whole, order >= first


def _windows(
    table: Table, edges: Array, is_own: Array | None, cut: WindowOptions
) -> dict[Key, Column]:
    """Each column as the rows of each window, or as those a horizon past its last."""
    last = (cut.length - 1) * cut.dilation
    aheads = {}
    for name, steps in cut.horizon.items():
        ahead = aheads[table.key(name)] = np.asarray(steps)
        if ahead.dtype.kind not in "iu" or ahead.ndim > 1 or (ahead < 0).any():
            raise ValueError(
                f"The horizon of {name!r} must be a number of rows from 0 up, or a list of such; "
                f"got {steps!r}."
            )
    span = 1 + last + max((int(ahead.max()) for ahead in aheads.values()), default=0)
    firsts = edges[:-1]
    if is_own is not None:  # the earliest target, or else the last row, must be the part's own
        reach = last + min((int(ahead.min()) for ahead in aheads.values()), default=0)
        owned = np.add.reduceat(is_own, firsts, dtype=np.intp)
        firsts = np.maximum(firsts, edges[1:] - owned - reach)
    if span > int((edges[1:] - firsts).max()):
        raise ValueError(
            f"No series in {table.title} has the {span} rows that one window spans. Shorten the "
            "window, or sort the rows by series and time."
        )
    starts: Array | range = range(firsts[0], table.rows - span + 1, cut.stride)
    if len(edges) > 2:
        counts = np.maximum(0, (edges[1:] - firsts - span) // cut.stride + 1)
        starts = np.repeat(firsts, counts) + spans(np.zeros_like(counts), counts) * cut.stride
    window = np.arange(cut.length) * cut.dilation
    places = {key: np.asarray(last + ahead.astype(np.intp)) for key, ahead in aheads.items()}
    return {
        key: Selected(Windows(dense(key, column), places.get(key, window)), starts)
        for key, column in table.columns.items()
    }


def _series_edges(key: Key, column: Column) -> Array:
    """The first row of each run of equal values, then the row count."""
    column = dense(key, column)
    edges = [np.zeros(1, np.int64)]
    first = 0
    previous = read(column, slice(0, 1))
    for (block,) in chunks(column):
        refuse_missing(key, block)
        changed = block != np.concatenate([previous, block[:-1]])
        edges.append(first + np.flatnonzero(changed.reshape(len(block), -1).any(axis=1)))
        first, previous = first + len(block), block[-1:]
    return np.concatenate([*edges, [len(column)]])
