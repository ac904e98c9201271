"""The step that reads the fields of the calendar and the clock from times."""

import datetime
import re
import zoneinfo
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.checks import refuse_mask
from skds.columns.items import as_times, is_plain_date
from skds.columns.kinds import items_of, map_items
from skds.frameworks import keras
from skds.keys import Key, keyify, listing, name_of, show, suggestion
from skds.meaning import Meaning
from skds.ops.accumulators import Maximum, PerKey
from skds.skdict import Value
from skds.steps.base import Formula, Step, Training
from skds.steps.tensors import (
    TensorColumn,
    TensorColumns,
    cast_to,
    last_reached,
    on_tensorflow,
    own_type,
    select,
)
from skds.values import Array

if TYPE_CHECKING:
    from keras import KerasTensor

FIELDS = ("year", "month", "day", "weekday", "dayofyear", "hour", "minute")
_DAY = 86_400
_THURSDAY = 3  # 1 January 1970
_WEDNESDAY = 2  # 1 March of the year 0
_ZONED_YEARS = np.array(["1900", "2101"], "M8[s]")


def _zone(name: str) -> datetime.tzinfo:
    """Look a zone up by its name, or by a fixed offset such as "+02:00"."""
    try:
        if offset := re.fullmatch(r"(?:UTC)?([-+]\d\d:?\d\d)", name):
            return datetime.timezone(datetime.datetime.strptime(offset[1], "%z").utcoffset())  # type: ignore[arg-type]
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'tz must name a zone, such as "Europe/Paris"; got {name!r}.') from None


@cache
def _clock_changes(name: str) -> tuple[Array, Array]:
    """The seconds from which each offset of a zone from UTC holds, and those offsets."""
    zone = _zone(name)
    epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

    def offset(second: int) -> int:
        local = (epoch + datetime.timedelta(seconds=second)).astimezone(zone)
        return int((local.utcoffset() or datetime.timedelta()).total_seconds())

    first, end = _ZONED_YEARS.astype(np.int64).tolist()
    starts, offsets = [first], [offset(first)]
    for day in range(first, end, _DAY):
        if offset(day + _DAY) != offsets[-1]:
            seconds = range(day, day + _DAY + 1)
            starts.append(day + bisect_left(seconds, True, key=lambda s: offset(s) != offsets[-1]))
            offsets.append(offset(day + _DAY))
    return np.array(starts), np.array(offsets)


@dataclass(frozen=True, eq=False)
class Calendar(Step):
    """It keeps its zone's changes of clock, so that it needs no database of zones at serving."""

    parts: tuple[str, ...]
    zone: str | None
    starts: Array = field(default_factory=partial(np.zeros, 0))
    offsets: Array = field(default_factory=partial(np.zeros, 0))
    fits_int32: bool = True  # whether the seconds of all training times do
    has_dates: bool = False  # whether some training values were plain dates
    has_times: bool = True  # and whether some were not
    is_column_zone: bool = False  # whether the zone came with the column, and not from the user

    verb = "datetime"
    shown_options = ("parts", "zone")
    learns = False

    @classmethod
    def of(cls, name: Key, fields: str | Sequence[str], tz: object) -> Self:
        parts = (fields,) if isinstance(fields, str) else tuple(dict.fromkeys(fields))
        if not parts or (unknown := [part for part in parts if part not in FIELDS]):
            hint = suggestion(unknown, FIELDS) if parts else ""
            raise ValueError(f"fields must be some of {', '.join(FIELDS)}; got {fields!r}.{hint}")
        if tz is not None:
            _zone(str(tz))
        return cls(name, parts, None if tz is None else str(tz))

    @property
    def outputs(self) -> tuple[Key, ...]:
        return tuple(keyify(f"{name_of(self.name)}_{part}") for part in self.parts)

    @property
    def added(self) -> tuple[Key, ...]:
        return self.outputs

    def informed(self, training: Training) -> Self:
        if self.zone is not None and not self.is_column_zone:
            return self
        zones = sorted({meaning.zone for meaning in training.meanings if meaning.zone})
        if len(zones) > 1:
            raise ValueError(f"{show(self.name)} is in the zones {listing(zones)}. Pass tz=.")
        return replace(self, zone=next(iter(zones), None), is_column_zone=bool(zones))

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        return dict.fromkeys(self.outputs, known[self.name].of_places())

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        if column.dtype.kind not in "MOTU":
            raise TypeError(
                f"{show(key)} holds {column.dtype}, but times are needed. For seconds since 1970, "
                'define() a column of its .astype("datetime64[s]").'
            )
        return column

    def _seconds(self, items: Array) -> Array:
        return as_times(show(self.name), items).astype("M8[s]")

    def accumulate(self, *blocks: Block) -> PerKey[Maximum]:
        items = items_of(blocks[0])
        times = self._seconds(items)
        is_date = is_plain_date(items)[~np.isnat(times)]
        is_far = abs(times[~np.isnat(times)].view(np.int64)) >= 2**31 - _DAY
        facts = {"far": is_far, "dates": is_date, "times": ~is_date}
        return PerKey((name, Maximum(int(own.any()))) for name, own in facts.items())

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        starts, offsets = _clock_changes(self.zone) if self.zone else (np.zeros(0), np.zeros(0))
        is_far, has_dates, has_times = (bool(own.value) for own in accumulator.each.values())
        step = replace(self, starts=starts, offsets=offsets, fits_int32=not is_far)
        return replace(step, has_dates=has_dates, has_times=has_times)

    @property
    def shifts(self) -> bool:
        """Whether its zone's clocks ever differ from UTC."""
        return self.zone is not None and bool(self.offsets.any())

    def _local(self, items: Array) -> Array:
        """Read times off the zone's clocks. A plain date is the same day everywhere."""
        times = self._seconds(items)
        if self.zone is None:
            return times
        is_date = is_plain_date(items)
        is_outside = ((times < _ZONED_YEARS[0]) | (times >= _ZONED_YEARS[1])) & ~is_date
        if len(self.offsets) > 1 and is_outside.any():
            raise ValueError(
                f"{show(self.name)} holds {times[is_outside][0]}, but zones are known from 1900 "
                'to 2100. Make such times missing, or pass tz="UTC".'
            )
        offsets = self.offsets[self.starts.searchsorted(times.view(np.int64), "right") - 1]
        return times + np.where(is_date, 0, offsets)

    def _part(self, part: str, items: Array) -> Array:
        """Read one field as floats, since a missing time gives NaN."""
        times = self._local(items)

        def since(unit: str, start: str | None = None) -> Array:
            whole = times.astype(f"M8[{unit}]")
            return (whole if start is None else whole - times.astype(f"M8[{start}]")).view(np.int64)

        formulas: dict[str, Callable[[], Array]] = {
            "year": lambda: since("Y") + 1970,
            "month": lambda: since("M", "Y") + 1,
            "day": lambda: since("D", "M") + 1,
            "weekday": lambda: (since("D") + _THURSDAY) % 7,
            "dayofyear": lambda: since("D", "Y") + 1,
            "hour": lambda: since("h", "D"),
            "minute": lambda: since("m", "h"),
        }
        return np.where(np.isnat(times), np.nan, formulas[part]()).astype(np.float32)

    def _formulas(self) -> list[Formula]:
        each = zip(self.outputs, self.parts, strict=True)
        return [
            Formula(key, partial(map_items, partial(self._part, p)), self.inputs) for key, p in each
        ]

    def keras_fault(self, columns: TensorColumns) -> str:
        if self.shifts and self.has_dates and self.has_times:
            return (
                f"{show(self.name)} holds both plain dates and times, which seconds do not tell "
                "apart. Give each date a time before you fit"
            )
        if not (on_tensorflow() or self.fits_int32):
            return (
                f"{show(self.name)} has times outside 1902 to 2037, and Keras on "
                f"{keras().backend.backend()} takes seconds as int32. Build it on TensorFlow"
            )
        return ""

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        ops, column, limits = keras().ops, columns[self.name], np.iinfo(own_type("int64"))
        is_missing = column.gaps
        seconds = select(is_missing, np.zeros((), limits.dtype), column.tensor)
        if self.shifts and not self.has_dates:
            starts = self.starts.clip(limits.min, limits.max).astype(limits.dtype)
            seconds += ops.take(self.offsets.astype(limits.dtype), last_reached(seconds, starts))
        parts = _parts_of(seconds)
        gap = np.array(np.nan, np.float32)
        return {
            key: TensorColumn(
                ops.where(is_missing, gap, ops.cast(parts[part], "float32")), "float32"
            )
            for key, part in zip(self.outputs, self.parts, strict=True)
        }


def _parts_of(seconds: "KerasTensor") -> "dict[str, KerasTensor]":
    """By arithmetic alone. Years are counted from March, which puts each leap day last."""

    def new_year(year: "KerasTensor") -> "KerasTensor":
        return 365 * year + year // 4 - year // 100 + year // 400

    days = seconds // _DAY
    clock = cast_to(seconds - days * _DAY, "int32")
    is_early = cast_to(clock < 0, "int32")  # ONNX divides towards zero, and so wrongly before 1970.
    days, clock = cast_to(days, "int32") - is_early, clock + is_early * _DAY
    count = days + 719_468  # from 1 March of the year 0
    centuries = (4 * count + 3) // 146_097
    within = count - 146_097 * centuries // 4
    years = 100 * centuries + (4 * within + 3) // 1461
    day = count - new_year(years)
    months = (5 * day + 2) // 153
    year = years + months // 10
    return {
        "year": year,
        "month": (months + 2) % 12 + 1,
        "day": day - (153 * months + 2) // 5 + 1,
        "weekday": (count + _WEDNESDAY) % 7,
        "dayofyear": count - new_year(year - 1) - 305,
        "hour": clock // 3600,
        "minute": clock // 60 % 60,
    }
