"""Sparse rows. Users give and get scipy's matrices, and this is what stands for one within."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, Rows, Shape, VirtualColumn, buffers_of, count_of, read
from skds.columns.runs import item_count, located
from skds.values import Array, DType

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_NARROW = np.iinfo(np.int32).max


def index_type(width: int) -> DType:
    return np.dtype(np.int32 if width <= _MOST_NARROW else np.int64)


class SparseRows(VirtualColumn):
    """Compressed rows, each with its indices in order and none twice."""

    def __init__(
        self, values: Column, indices: Column, offsets: Array, width: int, is_matrix: bool
    ) -> None:
        """`is_matrix` tells scipy's older class, whose operators differ, from its arrays."""
        self.values, self.indices, self.offsets = values, indices, offsets
        self.width, self.is_matrix = width, is_matrix

    @classmethod
    def of(cls, given: "csr_array") -> "SparseRows":
        if given.ndim != 2:
            raise TypeError(f"it has {given.ndim} axes, and a sparse entry must have two.")
        matrix = given.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        is_matrix = type(matrix).__name__.endswith("matrix")
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], is_matrix)

    def like(self, values: Column, indices: Column, offsets: Array) -> "SparseRows":
        return SparseRows(values, indices, offsets, self.width, self.is_matrix)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> Shape:
        return len(self), self.width

    @property
    def _row_bytes(self) -> int:
        return self._bytes_of(slice(None)) // max(1, len(self))

    def _bytes_of(self, rows: Rows) -> int:
        each = self.dtype.itemsize + self.indices.dtype.itemsize
        return 8 * count_of(rows, len(self)) + each * item_count(self.offsets, rows)

    def _buffers(self) -> list[Array]:
        return [*buffers_of(self.values), *buffers_of(self.indices), self.offsets]

    def _read(self, rows: Rows) -> "SparseRows":
        if not isinstance(rows, slice) and self._gatherer is not None:
            found = self._gatherer[rows]
            return self.like(found.data, found.indices, found.indptr)
        places, offsets = located(self.offsets, rows)
        return self.like(read(self.values, places), read(self.indices, places), offsets)

    @cached_property
    def _gatherer(self) -> "csr_array | None":
        """scipy gathers five times as fast, if it need not first convert all the indices."""
        if not isinstance(self.values, np.ndarray):
            return None
        matrix = self._user_form()
        return matrix if matrix.indices.dtype == matrix.indptr.dtype else None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_gatherer"}

    def _row(self, row: int) -> Block:
        return self._read(slice(row, row + 1))._user_form()

    def _user_form(self) -> "csr_array":
        """Over the same memory, which scipy's constructor would not promise."""
        sparse = optional_module("scipy.sparse", "sparse")
        matrix = (sparse.csr_matrix if self.is_matrix else sparse.csr_array)(self.shape)
        fits = self.offsets[-1] <= np.iinfo(self.indices.dtype).max
        matrix.indptr = (
            self.offsets.astype(self.indices.dtype, copy=False) if fits else self.offsets
        )
        matrix.data, matrix.indices = (
            own if isinstance(own, np.ndarray) else read(own) for own in (self.values, self.indices)
        )
        matrix.has_canonical_format = True
        return matrix

    def _pieces(self, size: int) -> "Iterator[csr_array]":
        """Copies of one matrix with other arrays take a tenth of the time that new ones do."""
        first, whole = self._read(slice(0, size))._user_form(), self._user_form()
        ends = whole.indptr[::size].tolist()
        for i, (start, stop) in enumerate(pairwise(ends)):
            piece = copy(first)
            piece.data, piece.indices = whole.data[start:stop], whole.indices[start:stop]
            piece.indptr = whole.indptr[i * size : (i + 1) * size + 1] - start
            yield piece
