"""Sparse rows: values, their indices, and offsets."""

from collections.abc import Sequence

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, read
from skds.columns.kinds.base import Form, Kind
from skds.columns.kinds.dense import Dense
from skds.columns.runs import checked_offsets, joined_offsets
from skds.columns.sparse import SparseRows, index_type
from skds.values import Array, DType


def as_sparse(block: Block) -> SparseRows:
    if isinstance(block, SparseRows):
        return block
    rows = block.reshape(len(block), int(np.prod(block.shape[1:])))
    return SparseRows.of(optional_module("scipy.sparse", "sparse").csr_array(rows))


class Sparse(Kind):
    name = "sparse"

    def holds(self, block: Block) -> bool:
        return isinstance(block, SparseRows)

    def items(self, block: Block) -> Array:
        return block.values

    def with_items(self, block: Block, items: Array) -> Block:
        return block.like(items, block.indices, block.offsets)

    def join(self, what: str, blocks: Sequence[Block], dtype: DType) -> Block:
        pieces = [read(as_sparse(block)) for block in blocks]
        return pieces[0].like(
            Dense().join(what, [piece.values for piece in pieces], dtype),
            np.concatenate([piece.indices for piece in pieces], dtype=index_type(pieces[0].width)),
            joined_offsets(piece.offsets for piece in pieces),
        )

    def form(self, block: Block) -> Form:
        return {"kind": self.name, "width": int(block.width), "matrix": block.is_matrix}

    def encode(self, what: str, block: Block) -> dict[str, Array]:
        block = as_sparse(block)
        return {
            "": block.values,
            "indices": block.indices.astype(index_type(block.width), copy=False),
            "offsets": block.offsets.astype(np.int64, copy=False),
        }

    def decode(self, form: Form, arrays: Sequence[Column]) -> Column:
        values, indices, offsets = arrays
        if len(values) != len(indices) or indices.dtype != index_type(form["width"]):
            raise ValueError("the files of these sparse rows do not belong together")
        checked = checked_offsets(read(offsets), len(values))
        return SparseRows(values, indices, checked, form["width"], form["matrix"])
