"""The variables of xarray as columns, which stay in their files or in Dask."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from skds.columns.base import Column
from skds.columns.series import from_series
from skds.columns.stored import sliced_column
from skds.values import Array

if TYPE_CHECKING:
    from xarray import DataArray, Variable


def is_loaded(variable: "DataArray | Variable") -> bool:
    # xarray has no public way to ask this without loading the values.
    return bool(getattr(variable, "_in_memory", True))


def from_variable(given: "DataArray | Variable", dims: Sequence[Hashable] = ()) -> Column:
    """Make a column with these dimensions, by default in the variable's own order."""
    variable = cast("Variable", getattr(given, "variable", given))
    dims = dims or variable.dims
    if getattr(variable.dtype, "tz", None) is not None:
        return from_series("times", variable.to_index())
    if is_loaded(variable):
        return np.asarray(variable).transpose(_axes(variable, dims))
    return sliced_column(_Transposed(variable, dims))


def _axes(variable: "Variable", dims: Sequence[Hashable]) -> Array:
    """List the axes in the order of `dims`, in which a name may occur twice."""
    return np.argsort(list(map(dims.index, variable.dims)), kind="stable")


class _Transposed:
    """A variable with its dimensions in another order. A lazy transpose is slow to slice."""

    def __init__(self, variable: "Variable", dims: Sequence[Hashable]) -> None:
        self._variable, self._dims = variable, dims
        self.shape, self.dtype = tuple(variable.sizes[dim] for dim in self._dims), variable.dtype
        sizes = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
        size: int | tuple[int, ...] | None = sizes.get(dims[0])
        # The sizes that a file lists no longer hold for a selection of its rows.
        if isinstance(size, tuple) and sum(size) != self.shape[0]:
            size = max(size)
        self.chunks = (size,) if size else None

    def __getitem__(self, window: slice | tuple[slice, ...]) -> Array:
        cuts = zip(self._dims, window if isinstance(window, tuple) else [window], strict=False)
        part = self._variable.isel(dict(cuts))
        return np.asarray(part).transpose(_axes(part, self._dims))
