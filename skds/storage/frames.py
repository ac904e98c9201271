"""Tables of other libraries: pandas, and what uproot reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column, read
from skds.columns.convert import as_column, object_array, refuse_mask
from skds.columns.ragged import Ragged
from skds.keys import Key, keyify, show, unique_names
from skds.ops.parts import Table


def from_pandas(frame: Any) -> dict[Key, Column]:
    named_levels = [name for name in frame.index.names if name is not None and name not in frame]
    series = [
        *((name, frame.index.get_level_values(name)) for name in named_levels),
        *frame.items(),
    ]
    columns: dict[Key, Column] = {}
    for name, values in series:
        key = keyify(name)
        if key in columns:
            raise ValueError(f"Two columns of the frame are named {show(key)}. Rename one.")
        columns[key] = as_column(key, values)
    return columns


def to_pandas(table: Table) -> Any:
    pandas = optional_module("pandas", "pandas")
    columns = {}
    for key, name in unique_names(table.columns).items():
        refuse_mask(key, table.columns[key])
        block = read(table.columns[key])
        if isinstance(block, np.ndarray):
            block = block.astype(block.dtype.newbyteorder("="), copy=False)
        columns[name] = block if block.ndim == 1 else object_array(list(block))
    return pandas.DataFrame(columns)


def from_uproot(arrays: Any) -> dict[Key, Column]:
    if isinstance(arrays, Mapping):
        return {keyify(name): _branch(name, values) for name, values in arrays.items()}
    if type(arrays).__module__.startswith("pandas"):
        return from_uproot({name: series.to_numpy() for name, series in arrays.items()})
    columns: dict[Key, Column] = {}
    for name in arrays.fields:
        if arrays[name].fields:  # as from how="zip"
            columns |= {key | {name}: c for key, c in from_uproot(arrays[name]).items()}
        else:
            columns[keyify(name)] = as_column(keyify(name), arrays[name])
    return columns


def _branch(name: Any, values: Any) -> Column:
    if not (isinstance(values, np.ndarray) and values.dtype == object):
        return as_column(keyify(name), values)
    if all(isinstance(row, np.ndarray) for row in values):
        return Ragged.from_rows(values)  # even if these rows happen to be of one length
    return as_column(keyify(name), values.tolist())
