"""Putting flat columns side by side."""

from collections.abc import Callable, Sequence

import numpy as np

from skds import budgets
from skds.columns.base import run_slices
from skds.columns.buffers import aligned_empty
from skds.values import Array, DType


def side_by_side(
    columns: Sequence[Array], dtype: DType, changes: Sequence[Callable[[Array], None]] = ()
) -> Array:
    """Transposing a tile in the processor's cache is quicker than writing each column in turn.

    Any `changes` work in place on each tile, which has a row for each column, in float64.
    """
    matrix = aligned_empty((len(columns[0]), len(columns)), dtype)
    kind = np.dtype(np.float64) if changes else matrix.dtype
    size = max(1, min(len(matrix), 4 * budgets.CPU_CACHE_BYTES // (len(columns) * kind.itemsize)))
    # Rows whose distance is a power of two would push each other out of the cache.
    buffer = aligned_empty((len(columns), size + (16 - size) % 32), kind)
    for run in run_slices(len(matrix), size):
        tile = buffer[:, : run.stop - run.start]
        for row, column in zip(tile, columns, strict=True):
            row[:] = column[run]
        for change in changes:
            change(tile)
        matrix[run] = tile.T
    return matrix
