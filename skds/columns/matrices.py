"""Putting flat columns side by side."""

from collections.abc import Sequence

import numpy as np

from skds.columns.base import cached_runs
from skds.columns.buffers import aligned_empty
from skds.values import Array, DType


def side_by_side(columns: Sequence[Array], dtype: DType) -> Array:
    """Transposing a tile in the processor's cache is quicker than writing each column in turn."""
    matrix = aligned_empty((len(columns[0]), len(columns)), dtype)
    for run in cached_runs(matrix):
        matrix[run] = np.array([column[run] for column in columns], dtype).T
    return matrix
