"""Tables of other libraries: pandas, and what uproot reads."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import library_of, optional_module
from skds.columns.base import Column, outward, read
from skds.columns.checks import refuse_mask
from skds.columns.convert import as_column
from skds.columns.ragged import Ragged
from skds.errors import warn
from skds.keys import Key, keyify, show, unique_names
from skds.ops.tables import Table
from skds.schema import is_json
from skds.skdict import Value
from skds.values import Array, in_table_unit, object_array, plain_type

if TYPE_CHECKING:
    import pandas


def by_key(named: Iterable[tuple[tuple[object, ...], Value]], where: str) -> dict[Key, Value]:
    """Values under the tags of their paths, no two of which may give one key."""
    found: dict[Key, tuple[object, Value]] = {}
    for path, value in named:
        key = keyify(path)
        if key in found:
            raise ValueError(
                f"Two columns of {where} are named {show(key)}: {found[key][0]} and {path}. The "
                "order of tags does not count, so rename one."
            )
        found[key] = path, value
    return {key: value for key, (_, value) in found.items()}


def from_pandas(frame: "pandas.DataFrame") -> dict[Key, Column]:
    series = list(frame.items())
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        if name is not None and name not in frame:
            series.insert(0, (name, values))
        elif name is not None and not np.array_equal(frame[name], values):
            warn(f"The index level {name!r} is left out, as a column has its name. Rename one.")
    paths = ((name if isinstance(name, tuple) else (name,), values) for name, values in series)
    return {key: as_column(key, values) for key, values in by_key(paths, "the frame").items()}


def attrs_of(frame: "pandas.DataFrame") -> dict[str, Value]:
    """Those that JSON can hold, as a frame's may be anything."""
    return {name: value for name, value in frame.attrs.items() if is_json({name: value})}


def to_pandas(table: Table) -> "pandas.DataFrame":
    pandas = optional_module("pandas", "pandas")
    names = unique_names(table.columns)
    return pandas.DataFrame({names[key]: _cells(key, c) for key, c in table.columns.items()})


def _cells(key: Key, column: Column) -> Array:
    refuse_mask(key, column)
    block = read(column)
    if not isinstance(block, np.ndarray):
        return object_array(outward(block))
    if block.dtype.kind == "T":
        block = block.astype(object)
    block = block.astype(plain_type(block.dtype).newbyteorder("="), copy=False)
    if block.ndim > 1 or block.dtype.kind == "V":
        return object_array(block)
    if block.dtype.kind in "mM" and np.datetime_data(block.dtype)[0] != "generic":
        return in_table_unit(show(key), block)
    return block


def from_uproot(arrays: Value) -> dict[Key, Column]:
    branches = by_key(_branches(arrays), "the arrays")
    return {key: _branch(key, values) for key, values in branches.items()}


def _branches(arrays: Value) -> Iterator[tuple[tuple[object, ...], Value]]:
    if isinstance(arrays, Mapping) or library_of(arrays) == "pandas":
        for name, values in arrays.items():
            path = name if isinstance(name, tuple) else (name,)
            yield path, values if isinstance(arrays, Mapping) else values.to_numpy()
        return
    for name in arrays.fields:
        if arrays[name].fields:  # as from how="zip"
            yield from (((name, *path), values) for path, values in _branches(arrays[name]))
        else:
            yield (name,), arrays[name]


def _branch(key: Key, values: Value) -> Column:
    if not (isinstance(values, np.ndarray) and values.dtype == object):
        return as_column(key, values)
    if all(isinstance(row, np.ndarray) for row in values):
        return Ragged.from_rows(values)  # even if these rows happen to be of one length
    return as_column(key, values.tolist())
