"""pandas columns as blocks."""

import datetime
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.arrow import from_bare_array, warn_of_missing_rows
from skds.columns.base import Block
from skds.columns.items import from_objects, stacked, with_gaps
from skds.columns.ragged import Ragged
from skds.values import OBJECT, holding_all, is_missing, object_array

if TYPE_CHECKING:
    import pandas


def from_series(what: str, series: "pandas.Series") -> Block:
    if not hasattr(series, "array"):  # pandas's bare arrays, as pd.cut gives
        series = optional_module("pandas", "pandas").Series(series, copy=False)
    dtype = series.dtype
    if getattr(dtype, "tz", None) is not None:
        return series.to_numpy(dtype.base)  # in UTC
    if hasattr(dtype, "pyarrow_dtype"):
        return _as_matrix_if_even(from_bare_array(what, series.array.__arrow_array__()))
    if hasattr(dtype, "numpy_dtype"):  # nullable numbers and booleans
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return with_gaps(values, np.asarray(series.isna()))
    if hasattr(dtype, "categories") and len(dtype.categories):
        codes = np.asarray(series.array.codes)
        values = from_series(what, dtype.categories)[codes]
        return (
            with_gaps(values, codes < 0)
            if values.dtype.kind not in "SU"
            else _from_cells(what, series.tolist())
        )
    values = series.to_numpy()
    return _from_cells(what, values.tolist()) if values.dtype == OBJECT else values


def zone_of(values: "pandas.Series | pandas.Index") -> str:
    """Name the zone of some times as Arrow does, or give "" if they have none."""
    dtype = values.dtype.categories.dtype if values.dtype == "category" else values.dtype
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    if zone is None or isinstance(zone, str):
        return zone or ""
    if (offset := zone.utcoffset(None)) is not None:
        return datetime.timezone(offset).tzname(None).removeprefix("UTC") or "UTC"
    # A zone of dateutil knows only the path of its file.
    return str(getattr(zone, "_filename", zone)).replace("\\", "/").rpartition("zoneinfo/")[2]


def from_frame(what: str, frame: "pandas.DataFrame") -> Block:
    """A matrix of a frame's columns."""
    columns = [from_series(what, series) for _, series in frame.items()]
    if not columns or any(column.ndim > 1 for column in columns):
        return frame.to_numpy()
    return np.stack(columns, axis=1, dtype=holding_all(columns) or OBJECT, casting="unsafe")


def _from_cells(what: str, cells: list[Block]) -> Block:
    if not any(isinstance(cell, list | np.ndarray) for cell in cells):
        return from_objects(cells)
    if (matrix := stacked(cells)) is not None:
        return matrix
    objects = object_array(cells)
    missing = is_missing(objects)
    try:
        rows = Ragged.from_rows(
            [] if gap else cell for cell, gap in zip(cells, missing, strict=True)
        )
    except (TypeError, ValueError):  # such as images that differ in two axes
        return objects
    if missing.any():
        warn_of_missing_rows(what)
    return _as_matrix_if_even(rows)


def _as_matrix_if_even(block: Block) -> Block:
    if not isinstance(block, Ragged) or len(lengths := np.unique(block.lengths)) != 1:
        return block
    return block.values.reshape(len(block), lengths[0], *block.shape[2:])
