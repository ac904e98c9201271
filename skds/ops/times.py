"""Columns of times: dividing rows by them, and finding where they jump."""

import datetime
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np

from skds.columns.base import Column, read
from skds.columns.checks import dense
from skds.columns.items import as_times
from skds.columns.joining import joined
from skds.columns.lazy import Computed
from skds.keys import Key, KeyLike, keyify, show
from skds.ops.labels import refuse_missing
from skds.ops.tables import Table
from skds.skdict import Value
from skds.values import Array, object_array

Duration: TypeAlias = float | datetime.timedelta | np.timedelta64

Moment: TypeAlias = float | str | datetime.date | np.datetime64 | np.timedelta64
_FINE_UNITS = ("ms", "us", "ns", "ps", "fs", "as")
_WHOLE_DAYS = ("D", "W", "M", "Y")
_SLACK = 1e-6  # of a step between floats, which rarely differ by exactly that


def times_in(key: Key, column: Column) -> Array:
    if dense(key, column).ndim != 1 or column.dtype.kind not in "iufmM":
        raise TypeError(
            f"{show(key)} holds {column.dtype} of shape {column.shape}, but must hold one number "
            'or datetime64 a row. Convert text with define() and .astype("datetime64[s]").'
        )
    times = read(column)
    refuse_missing(key, times)
    return times


def duration(name: str, given: Value, times: Array) -> Value:
    """`given` as something that compares with differences of `times`."""
    given = given.to_timedelta64() if hasattr(given, "to_timedelta64") else given
    is_span = isinstance(given, datetime.timedelta | np.timedelta64)
    if times.dtype.kind in "mM":
        unit = np.datetime_data(times.dtype)[0]
        is_whole = isinstance(given, int | np.integer)
        # One tick is a safe step, since no smaller one could give a window.
        is_tick = name == "step" and given == 1 and unit not in _FINE_UNITS if is_whole else False
        if not (is_span or is_tick or (is_whole and (not given or unit in _WHOLE_DAYS))):
            raise TypeError(
                f"The times are {times.dtype}, so give {name} with its unit, as in "
                f'np.timedelta64(7, "D"); got {given!r}.'
            )
        given = np.timedelta64(given) if is_span else np.timedelta64(int(given), unit)  # type: ignore[call-overload]
    elif is_span or not isinstance(given, int | float | np.number):
        raise TypeError(f"The times are {times.dtype}, so {name} must be a number; got {given!r}.")
    if not given >= given * 0:
        raise ValueError(f"{name} cannot be negative or infinite, got {given!r}.")
    return given


def _distances(earlier: Array, later: Array) -> Array:
    """Exact for times that rise, also where the difference would not fit their own type."""
    if earlier.dtype.kind in "iu" and later.dtype.kind in "iu":
        return later.astype(np.uint64) - earlier.astype(np.uint64)
    return later.astype(np.float64) - earlier if earlier.dtype.kind == "f" else later - earlier


def jumps(times: Array, step: Duration) -> Array:
    """The rows that come more than `step` after the row before, or earlier than it."""
    most = duration("step", step, times)
    if times.dtype.kind == "f":
        most = most + np.minimum(
            most / 4, np.maximum(most * _SLACK, 2 * np.spacing(abs(times[1:])))
        )
    return 1 + np.flatnonzero((times[1:] < times[:-1]) | (_distances(times[:-1], times[1:]) > most))


def _last(times: Array) -> Array:
    return times.max(axis=1)


class Periods:
    """Some tables, cut at the same times so that no row of one lies in another's future."""

    def __init__(
        self, tables: Sequence[Table], name: KeyLike, gap: Duration | None, are_windows: bool
    ) -> None:
        """If the rows `are_windows`, each may have several times, of which the last counts."""
        pieces = {}
        for table in tables:
            key, column = table.column(name)
            is_window = are_windows and column.ndim == 2
            pieces[table.title] = times_in(key, Computed(_last, column) if is_window else column)
        times = read(joined(keyify(name), pieces))
        self._each = np.split(times, np.cumsum([table.rows for table in tables])[:-1])
        self._gap = duration("gap", gap, times) if gap is not None else None
        self._name, self._times, self._starts = name, times, times[:0]

    def start_at(self, starts: Mapping[Hashable, Moment]) -> list[Hashable]:
        """Cut at these times, and return their names from the earliest to the latest."""
        times, given = self._times, object_array(starts.values())
        if times.dtype.kind == "M":
            given = as_times("at=", given)
        elif all(isinstance(own, Real | np.timedelta64) for own in given):
            given = np.array(given.tolist())
        else:
            raise TypeError(f"The times are {times.dtype}, so at= must give numbers; got {starts}.")
        refuse_missing(keyify("at"), given)
        order = np.argsort(given)
        names = [list(starts)[i] for i in order]
        self._starts = given[np.append(order[0], order)]
        filled = np.bincount(
            self._starts[1:].searchsorted(times, "right"), minlength=len(names) + 1
        )
        if not filled.all():
            span = f"run from {times.min()} to {times.max()}" if len(times) else "are none"
            raise ValueError(
                f"Part {['train', *names][filled.argmin()]!r} would be empty: the times of "
                f"{show(keyify(self._name))} {span}. Choose other times for at=."
            )
        return names

    def share(self, shares: Array) -> None:
        """Cut so that the periods get these shares of the rows, as nearly as equal times allow."""
        name, times = self._name, self._times
        distinct, counts = np.unique(times, return_counts=True)
        if len(distinct) < len(shares):
            raise ValueError(
                f"{show(keyify(name))} has {len(distinct)} distinct times, too few for "
                f"{len(shares)} periods. Ask for fewer parts or folds."
            )
        # A time goes to the period in which its middle row lies, and each period gets one.
        cuts = np.searchsorted(np.cumsum(counts) - counts / 2, np.cumsum(shares)[:-1] * len(times))
        before = np.arange(1, len(shares))
        spare = np.maximum.accumulate(np.clip(cuts - before, 0, len(distinct) - len(shares)))
        self._starts = distinct[np.append(0, spare + before)]

    def rows(self, parts: Mapping[Hashable, range]) -> list[dict[Hashable, Array]]:
        """For each table, the rows of each part, which is a run of periods."""
        found = [
            {name: self._rows(times, own, name != list(parts)[-1]) for name, own in parts.items()}
            for times in self._each
        ]
        for name in parts:
            if not any(len(rows[name]) for rows in found):
                raise ValueError(f"The gap leaves no row in {name!r}. Shorten it.")
        return found

    def _rows(self, times: Array, periods: range, is_followed: bool) -> Array:
        keep = times >= self._starts[periods.start] if periods.start else np.ones(len(times), bool)
        if periods.stop < len(self._starts):
            end = self._starts[periods.stop : periods.stop + 1]
            keep &= times < end
            if is_followed and self._gap is not None:
                keep &= _distances(times, end) > self._gap
        return np.flatnonzero(keep)
