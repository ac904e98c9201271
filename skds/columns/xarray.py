"""The variables of xarray as columns, which stay in their files or in Dask."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, cast

import numpy as np

from skds.columns.base import Column
from skds.columns.stored import sliced_column
from skds.values import Array

if TYPE_CHECKING:
    from xarray import DataArray, Variable


def is_loaded(variable: "DataArray | Variable") -> bool:
    # xarray has no public way to ask this without loading the values.
    return bool(getattr(variable, "_in_memory", True))


def from_variable(given: "DataArray | Variable", rows: Hashable = None) -> Column:
    """Make a column whose rows lie along a dimension, by default the first."""
    variable = cast("Variable", getattr(given, "variable", given))
    rows = variable.dims[0] if rows is None else rows
    if is_loaded(variable):
        return np.moveaxis(np.asarray(variable), variable.dims.index(rows), 0)
    return sliced_column(_RowsFirst(variable, rows))


class _RowsFirst:
    """A variable with one dimension moved to the front. A lazy transpose is slow to slice."""

    def __init__(self, variable: "Variable", rows: Hashable) -> None:
        self._variable, self._axis = variable, variable.dims.index(rows)
        self._dims = (rows, *(dim for dim in variable.dims if dim != rows))
        self.shape, self.dtype = tuple(variable.sizes[dim] for dim in self._dims), variable.dtype
        sizes = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
        size: int | tuple[int, ...] | None = sizes.get(rows)
        # The sizes that a file lists no longer hold for a selection of its rows.
        if isinstance(size, tuple) and sum(size) != self.shape[0]:
            size = max(size)
        self.chunks = (size,) if size else None

    def __getitem__(self, window: slice | tuple[slice, ...]) -> Array:
        cuts = zip(self._dims, window if isinstance(window, tuple) else [window], strict=False)
        return np.moveaxis(np.asarray(self._variable.isel(dict(cuts))), self._axis, 0)
