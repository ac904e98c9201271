"""Stacking stored columns as their chunks are decoded.

A shuffled read then gathers whole rows once, in place of gathering each column on its own.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from skds.columns.base import Block, Column, cached_runs
from skds.columns.buffers import aligned_empty
from skds.columns.lazy import Joined, Selected
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.values import Array, DType, always_holds


class _Matrix(Source):
    """Flat columns of one source, side by side."""

    def __init__(self, source: Source, names: Sequence[Hashable], dtype: DType) -> None:
        self._source, self._names, self._dtype = source, names, dtype
        self.borders, self.is_remote = source.borders, source.is_remote

    def __len__(self) -> int:
        return len(self._source)

    def empty(self, name: Hashable) -> Block:
        return np.empty((0, len(self._names)), self._dtype)

    def read(self, names: Sequence[Hashable], start: int, stop: int) -> list[Block]:
        return [side_by_side(self._source.read(self._names, start, stop), self._dtype)]


def side_by_side(columns: Sequence[Array], dtype: DType) -> Array:
    """Transposing a tile in the processor's cache is quicker than writing each column in turn."""
    matrix = aligned_empty((len(columns[0]), len(columns)), dtype)
    for run in cached_runs(matrix):
        matrix[run] = np.array([column[run] for column in columns], dtype).T
    return matrix


def stored_matrix(columns: Sequence[Column], dtype: DType) -> "Column | None":
    """Flat columns as a matrix of a `dtype` that holds them, if they lie alike in chunked files."""
    first = columns[0]
    if isinstance(first, Stored) and first.source.borders is not None:
        names = [c.name for c in columns if isinstance(c, Stored) and c.source is first.source]
        if len(set(names)) == len(columns):
            return Stored(_Matrix(first.source, names, dtype), "the matrix")
    elif isinstance(first, Selected):
        alike = [c.source for c in columns if isinstance(c, Selected) and _is_same(c, first)]
        if len(alike) == len(columns) and (inner := stored_matrix(alike, dtype)) is not None:
            return Selected(inner, first.index)
    elif isinstance(first, Joined):
        joined = [c for c in columns if isinstance(c, Joined) and _has_its_type(c)]
        if len(joined) == len(columns) and len({c._offsets.tobytes() for c in joined}) == 1:
            parts = [
                stored_matrix(own, dtype) for own in zip(*(c._sources for c in joined), strict=True)
            ]
            found = [part for part in parts if part is not None]
            return Joined(found, dtype) if len(found) == len(parts) else None
    return None


def _is_same(a: Selected, b: Selected) -> bool:
    are_ranges = isinstance(a.index, range) and isinstance(b.index, range)
    return len(a.source) == len(b.source) and (
        a.index == b.index if are_ranges else a.index is b.index
    )


def _has_its_type(joined: Joined) -> bool:
    return all(always_holds(joined.dtype, part.dtype) for part in joined._sources)
