"""Columns of times: dividing rows by them, and finding where they jump."""

import datetime
import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np

from skds.arguments import library_of
from skds.columns.base import Column, read
from skds.columns.checks import dense
from skds.columns.items import as_times
from skds.columns.joining import joined
from skds.columns.lazy import Computed
from skds.keys import Key, KeyLike, keyify, show
from skds.ops.durations import CalendarStep, Duration, duration
from skds.ops.labels import refuse_missing
from skds.ops.tables import Table
from skds.skdict import Value
from skds.values import Array, object_array

Moment: TypeAlias = float | str | datetime.date | np.datetime64 | np.timedelta64
_SLACK = 1e-6  # of a step between floats, which rarely differ by exactly that
_CONVERSIONS = {
    "cftime": 'cftime.date2num(t, "days since 1970-01-01").astype(float)',
    "pandas": "pandas.PeriodIndex(t).to_timestamp().to_numpy()",
}


def times_in(key: Key, column: Column) -> Array:
    if dense(key, column).ndim != 1 or column.dtype.kind not in "iufmM":
        first = next(read(column, slice(0, 1)).flat, None)
        line = _CONVERSIONS.get(library_of(first), 't.astype("datetime64[s]")')
        raise TypeError(
            f"{show(key)} holds {column.dtype} of shape {column.shape}, but must hold one number "
            f"or datetime64 a row. Convert other times with define() and lambda t: {line}."
        )
    times = read(column)
    refuse_missing(key, times)
    return times


def _distances(earlier: Array, later: Array) -> Array:
    """Exact for times that rise, also where the difference would not fit their own type."""
    if earlier.dtype.kind in "iu" and later.dtype.kind in "iu":
        return later.astype(np.uint64) - earlier.astype(np.uint64)
    return later.astype(np.float64) - earlier if earlier.dtype.kind == "f" else later - earlier


def jumps(times: Array, step: Duration, zone: str = "") -> Array:
    """The rows that come more than `step` after the row before, or earlier than it."""
    most = duration("step", step, times, zone)
    if isinstance(most, CalendarStep):
        distinct = np.unique(times)  # Some frequencies take a Python call for each time.
        latest = most.after(distinct)[distinct.searchsorted(times[:-1])]
        is_far = times[1:] > latest
        if is_far.any():  # A month after 30 April is 30 May, but a month before 31 May is 30 April.
            distinct, places = np.unique(times[1:][is_far], return_inverse=True)
            is_far[np.flatnonzero(is_far)] = times[:-1][is_far] < most.before(distinct)[places]
        return 1 + np.flatnonzero((times[1:] < times[:-1]) | is_far)
    if times.dtype.kind == "f":
        most = most + np.minimum(
            most / 4, np.maximum(most * _SLACK, 2 * np.spacing(abs(times[1:])))
        )
    return 1 + np.flatnonzero((times[1:] < times[:-1]) | (_distances(times[:-1], times[1:]) > most))


def _latest(times: Array) -> Array:
    return times.max(axis=1)


def _final(values: Array) -> Array:
    return values.reshape(len(values), math.prod(values.shape[1:]))[:, -1]


def last_of_windows(column: Column) -> Column:
    """Give one value for each row, which is the last where rows are windows."""
    return Computed(_final, column) if column.ndim > 1 else column


def _period_start(end: Array, size: Value) -> Array:
    """Find where a period of some size starts that stops short of `end`."""
    if isinstance(size, CalendarStep):
        return size.period_start(end)
    if end.dtype.kind in "iu":  # Python's numbers do not wrap round.
        return np.array([int(end[0]) - math.floor(size)])
    return end - size


class Periods:
    """Some tables, cut at the same times so that no row of one lies in another's future."""

    def __init__(
        self,
        tables: Sequence[Table],
        name: KeyLike,
        gap: Duration | None,
        are_windows: bool,
        zone: str,
    ) -> None:
        """If the rows `are_windows`, each may have several times, of which the last counts."""
        pieces = {}
        for table in tables:
            key, column = table.column(name)
            is_window = are_windows and column.ndim == 2
            pieces[table.title] = times_in(key, Computed(_latest, column) if is_window else column)
        times = read(joined(keyify(name), pieces))
        self._each = np.split(times, np.cumsum([table.rows for table in tables])[:-1])
        self._gap = duration("gap", gap, times, zone) if gap is not None else None
        self._name, self._times, self._starts, self._zone = name, times, times[:0], zone
        self._train_size: Value = None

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

    def end_with(self, count: int, size: Duration) -> None:
        """Cut so that the last `count` periods have this length, and all earlier rows are one."""
        times, length = self._times, self._length("size", size)
        if times.dtype.kind == "f":
            end = times.max(keepdims=True).astype(np.float64) + length * _SLACK
        elif times.dtype.kind in "iu":
            end = np.array([int(times.max()) + 1])
        else:
            end = times.max(keepdims=True) + 1
        starts, later = [], 0
        for _ in range(count):
            starts.append(end := _period_start(end, length))
            earlier, later = later, int(np.count_nonzero(times >= end))
            if later in (earlier, len(times)):
                raise ValueError(
                    f"The times of {show(keyify(self._name))} run from {times.min()} to "
                    f"{times.max()}, and have no rows {'in' if later == earlier else 'before'} the "
                    f"period that starts at {end[0]}. Choose another size= or k."
                )
        self._starts = np.concatenate([end, *starts[::-1]])

    def limit_training(self, size: Duration) -> None:
        self._train_size = self._length("train_size", size)

    def _length(self, name: str, given: Duration) -> Value:
        length = duration(name, given, self._times, self._zone)
        if not length:
            raise ValueError(f"{name} must be more than nothing, got {given!r}.")
        return length

    def rows(self, parts: Mapping[Hashable, range]) -> list[dict[Hashable, Array]]:
        """For each table, the rows of each part, which is a run of periods."""
        found = [
            {name: self._rows(times, own, name != list(parts)[-1]) for name, own in parts.items()}
            for times in self._each
        ]
        for name in parts:
            if not any(len(rows[name]) for rows in found):
                if name == "train" and self._train_size is not None:
                    raise ValueError("A fold has no row within train_size= to train on. Raise it.")
                raise ValueError(f"The gap leaves no row in {name!r}. Shorten it.")
        return found

    def _rows(self, times: Array, periods: range, is_followed: bool) -> Array:
        keep = times >= self._starts[periods.start] if periods.start else np.ones(len(times), bool)
        if periods.stop < len(self._starts):
            end = self._starts[periods.stop : periods.stop + 1]
            keep &= times < end
            gap = self._gap if is_followed else None
            if isinstance(gap, CalendarStep):
                keep &= times < (end := gap.gap_start(end))
            elif gap is not None:
                keep &= _distances(times, end) > gap
                end = end if self._train_size is None else _period_start(end, gap)
            if not periods.start and self._train_size is not None:
                keep &= times >= _period_start(end, self._train_size)
        return np.flatnonzero(keep)
