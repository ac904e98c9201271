"""pandas frames as sets, and sets as frames."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column, read, user_form
from skds.columns.checks import refuse_mask
from skds.columns.convert import as_column
from skds.columns.kinds import map_items
from skds.columns.series import zone_of
from skds.formats.arrow_schema import index_name
from skds.formats.base import by_key
from skds.keys import Key, show, unique_names
from skds.meaning import Meaning
from skds.ops.tables import Table
from skds.schema import Schema, is_json
from skds.skdict import Value
from skds.values import Array, in_table_unit, object_array, plain_type

if TYPE_CHECKING:
    import pandas

_TIMES = "datetime64", "datetime", "date", "timedelta64", "timedelta", "period"


def from_pandas(frame: "pandas.DataFrame") -> tuple[Schema, dict[Key, Column]]:
    series = list(frame.items())
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        if name is None:
            if values.inferred_type in _TIMES:
                series.insert(0, (index_name([*frame.index.names, *dict(series)]), values))
        elif name not in frame:
            series.insert(0, (name, values))
        elif not _is_copy(frame[name], values):
            raise ValueError(
                f"The index and a column are both named {name!r}, and their values differ. Name "
                "the index otherwise with rename_axis(), or leave it out with "
                "reset_index(drop=True)."
            )
    paths = ((name if isinstance(name, tuple) else (name,), values) for name, values in series)
    keyed = by_key(paths, "the frame")
    zones = {key: Meaning(zone=zone_of(values)) for key, values in keyed.items()}
    columns = {key: as_column(key, values) for key, values in keyed.items()}
    return Schema(attrs=_json_attrs(frame)).noting(zones), columns


def _is_copy(column: "pandas.Series", index: "pandas.Index") -> bool:
    return column.ndim == 1 and column.reset_index(drop=True).astype(object).equals(
        index.to_series().reset_index(drop=True).astype(object)
    )


def _json_attrs(frame: "pandas.DataFrame") -> dict[str, Value]:
    """Those that JSON can hold, as a frame's may be anything."""
    return {name: value for name, value in frame.attrs.items() if is_json({name: value})}


def to_pandas(table: Table, schema: Schema) -> "pandas.DataFrame":
    pandas = optional_module("pandas", "pandas")
    names = unique_names(table.columns)
    columns = {}
    for key, column in table.columns.items():
        zone = schema.meaning(key).zone if column.dtype.kind == "M" else ""
        if zone and column.ndim > 1:
            column = map_items(partial(_timestamps, key, zone), read(column))
        cells = _cells(key, column)
        columns[names[key]] = _zoned(cells, zone) if zone and column.ndim == 1 else cells
    return pandas.DataFrame(columns)


def _zoned(times: Array, zone: str) -> "pandas.DatetimeIndex":
    return optional_module("pandas", "pandas").DatetimeIndex(times, tz="UTC").tz_convert(zone)


def _timestamps(key: Key, zone: str, times: Array) -> Array:
    """Make objects of some times, since an array in a cell has no place for their zone."""
    return _zoned(_cells(key, times.ravel()), zone).to_numpy(object).reshape(times.shape)


def _cells(key: Key, column: Column) -> Array:
    refuse_mask(key, column)
    block = read(column)
    if not isinstance(block, np.ndarray):
        return object_array(user_form(block))
    if block.dtype.kind == "T":
        block = block.astype(object)
    block = block.astype(plain_type(block.dtype).newbyteorder("="), copy=False)
    if block.ndim > 1 or block.dtype.kind == "V":
        return object_array(block)
    if block.dtype.kind in "mM" and np.datetime_data(block.dtype)[0] != "generic":
        return in_table_unit(show(key), block)
    return block
