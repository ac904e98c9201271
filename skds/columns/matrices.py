"""Putting flat columns side by side."""

from collections.abc import Callable, Sequence

import numpy as np

from skds import budgets
from skds.columns.base import run_slices
from skds.columns.buffers import aligned_empty
from skds.values import Array, DType


def side_by_side(
    columns: Sequence[Array], dtype: DType, change: Callable[[Array], None] | None = None
) -> Array:
    """Transposing a tile in the processor's cache is quicker than writing each column in turn.

    A `change` works in place on each tile, which then is in float64 and has a row for each column.
    """
    matrix = aligned_empty((len(columns[0]), len(columns)), dtype)
    kind = np.dtype(np.float64) if change else matrix.dtype
    size = max(1, min(len(matrix), 2 * budgets.CPU_CACHE_BYTES // (len(columns) * kind.itemsize)))
    # Rows whose distance is a power of two would push each other out of the cache.
    buffer = aligned_empty((len(columns), size + (16 - size) % 32), kind)
    for run in run_slices(len(matrix), size):
        tile = buffer[:, : run.stop - run.start]
        for row, column in zip(tile, columns, strict=True):
            row[:] = column[run]
        if change:
            change(tile)
        matrix[run] = tile.T
    return matrix
