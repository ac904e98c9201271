"""Putting flat columns side by side."""

from collections.abc import Callable, Sequence

from skds import budgets
from skds.columns.base import row_bytes, run_slices
from skds.columns.buffers import aligned_empty
from skds.columns.gathering import Deferred, write
from skds.values import Array, DType


class SideBySide(Deferred):
    """Flat columns that are still to be put side by side.

    Transposing a tile in the processor's cache is quicker than writing each column in turn. Any
    `changes` work in place on each tile, which has a row for each column.
    """

    def __init__(
        self, columns: Sequence[Array | Deferred], changes: Sequence[Callable[[Array], None]] = ()
    ) -> None:
        self._columns, self._changes = columns, changes

    def __len__(self) -> int:
        return len(self._columns[0])

    def write(self, start: int, out: Array) -> None:
        size = max(1, min(len(out), budgets.TILE_BYTES // row_bytes(out)))
        # Rows whose distance is a power of two would push each other out of the cache.
        buffer = aligned_empty((len(self._columns), size + (16 - size) % 32), out.dtype)
        for run in run_slices(len(out), size):
            tile = buffer[:, : run.stop - run.start]
            for row, column in zip(tile, self._columns, strict=True):
                write(column, start + run.start, row)
            for change in self._changes:
                change(tile)
            out[run] = tile.T

    def matrix(self, dtype: DType) -> Array:
        matrix = aligned_empty((len(self), len(self._columns)), dtype)
        self.write(0, matrix)
        return matrix
