"""Lengths of time: fixed ones, and those of pandas that follow the calendar and the clock."""

import datetime
import re
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.arguments import library_of, optional_module
from skds.skdict import Value
from skds.values import Array

# Text is a frequency of pandas, whose offsets are taken too.
Duration: TypeAlias = float | str | datetime.timedelta | np.timedelta64

_FINE_UNITS = ("ms", "us", "ns", "ps", "fs", "as")
_WHOLE_DAYS = ("D", "W", "M", "Y")
_MONTHS = {"Month": 1, "Quarter": 3, "HalfYear": 6, "Year": 12}


class CalendarStep(NamedTuple):
    """A frequency of pandas whose length varies, such as a month, or a day in some zone."""

    offset: Value
    zone: str

    def after(self, times: Array) -> Array:
        return self._in_utc(self._on_clock(times) + self.offset, is_first=False)

    def before(self, times: Array) -> Array:
        return self._in_utc(self._on_clock(times) - self.offset, is_first=True)

    def gap_start(self, ends: Array) -> Array:
        """Go back by at least so many whole months or weeks, on whichever date the ends lie."""
        kind, count = (
            re.sub("Custom|Business|Begin|End|B", "", type(self.offset).__name__),
            self.offset.n,
        )
        whole = optional_module("pandas", "pandas").DateOffset(
            months=count * _MONTHS.get(kind, 0), weeks=count * (kind == "Week")
        )
        return np.minimum(self.before(ends), self._replace(offset=whole).before(ends))

    def period_start(self, ends: Array) -> Array:
        """Find where a period starts that stops short of each end. Months and weeks are whole."""
        pandas, kind = optional_module("pandas", "pandas"), type(self.offset).__name__
        if kind in ("Day", "DateOffset"):
            return self.before(ends)
        day, last = pandas.Timedelta(days=1), self._on_clock(ends - np.timedelta64(1, "ns"))
        last = last.normalize()
        starts = last + day - self.offset if "Begin" in kind else last - self.offset + day
        return self._in_utc(starts, is_first=True)

    def _on_clock(self, times: Array) -> Value:
        is_fine = np.datetime_data(times.dtype)[0] in _FINE_UNITS
        index = optional_module("pandas", "pandas").DatetimeIndex(
            times if is_fine else times.astype("M8[s]")
        )
        if not self.zone:
            return index
        return index.tz_localize("UTC").tz_convert(self.zone).tz_localize(None)

    def _in_utc(self, clock: Value, is_first: bool) -> Array:
        """Turn readings of the clock into times, the first or the last if one comes twice."""
        if self.zone:
            hour = datetime.timedelta(hours=1)
            clock = clock.tz_localize(self.zone, np.full(len(clock), is_first), nonexistent=hour)
            clock = clock.tz_convert(None)
        return clock.to_numpy()


def _frequency(name: str, given: Value, times: Array, zone: str) -> CalendarStep | np.timedelta64:
    pandas = optional_module("pandas", "pandas")
    try:
        offset = pandas.tseries.frequencies.to_offset(given)
    except ValueError:
        raise ValueError(
            f'{name} must be a frequency of pandas, such as "6h", "1D" or "MS"; got {given!r}.'
        ) from None
    if isinstance(given, str) and re.fullmatch(r"\d*W", given):  # pandas would go to a Sunday.
        offset = pandas.offsets.Day(7 * offset.n)
    if isinstance(offset, pandas.offsets.Day):
        if not zone:
            return np.timedelta64(offset.n, "D")
    elif isinstance(offset, pandas.offsets.Tick):
        return pandas.Timedelta(offset).to_timedelta64()
    if times.dtype.kind != "M":
        raise TypeError(
            f"The times are {times.dtype}, which have no calendar for {name}={given!r}."
        )
    if pandas.Timestamp(0) + offset < pandas.Timestamp(0):
        raise ValueError(f"{name} cannot be negative, got {given!r}.")
    return CalendarStep(offset, zone)


def duration(name: str, given: Value, times: Array, zone: str = "") -> Value:
    """Make a `CalendarStep` of `given`, or else what compares with differences of `times`."""
    given = given.to_timedelta64() if hasattr(given, "to_timedelta64") else given
    if times.dtype.kind in "mM" and (isinstance(given, str) or library_of(given) == "pandas"):
        given = _frequency(name, given, times, zone)
        if isinstance(given, CalendarStep):
            return given
    is_span = isinstance(given, datetime.timedelta | np.timedelta64)
    if times.dtype.kind in "mM":
        unit = np.datetime_data(times.dtype)[0]
        is_whole = isinstance(given, int | np.integer)
        # One tick is a safe step, since no smaller one could give a window.
        is_tick = name == "step" and given == 1 and unit not in _FINE_UNITS if is_whole else False
        if not (is_span or is_tick or (is_whole and (not given or unit in _WHOLE_DAYS))):
            raise TypeError(
                f'The times are {times.dtype}, so give {name} with its unit, as in "7D" or '
                f'np.timedelta64(7, "D"); got {given!r}.'
            )
        given = np.timedelta64(given) if is_span else np.timedelta64(int(given), unit)  # type: ignore[call-overload]
    elif is_span or not isinstance(given, int | float | np.number):
        raise TypeError(f"The times are {times.dtype}, so {name} must be a number; got {given!r}.")
    if not given >= given * 0:
        raise ValueError(f"{name} cannot be negative or infinite, got {given!r}.")
    return given
