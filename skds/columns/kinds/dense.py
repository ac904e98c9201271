"""Rows of one shape in a plain array."""

from collections.abc import Sequence
from operator import methodcaller

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, Rows
from skds.columns.kinds.base import Form, Kind
from skds.columns.planning import ReadMemo, ReadPlan
from skds.columns.view import LazyColumn
from skds.values import Array, DType, converted, is_extension


class _Viewed(LazyColumn):
    """Stored bits as the type that they stand for."""

    def __init__(self, bits: Column, dtype: DType) -> None:
        self._dtype = dtype
        super().__init__(len(bits), [bits])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([(self._sources[0], rows)], methodcaller("view", self._dtype))


class Dense(Kind):
    name = "dense"

    def holds(self, block: Block) -> bool:
        return isinstance(block, np.ndarray)

    def join(self, what: str, blocks: Sequence[Block], dtype: DType) -> Block:
        pieces = [b if b.dtype == dtype else converted(what, b, dtype) for b in blocks]
        if any(isinstance(piece, np.ma.MaskedArray) for piece in pieces):
            return np.ma.concatenate(pieces)
        return np.concatenate(pieces, dtype=dtype)

    def form(self, block: Block) -> Form:
        return {"kind": self.name} | (
            {"dtype": block.dtype.name} if is_extension(block.dtype) else {}
        )

    def encode(self, what: str, block: Block) -> dict[str, Array]:
        # An npy header cannot name bfloat16 and its like, so their bits are stored.
        return {"": block.view(f"u{block.itemsize}") if is_extension(block.dtype) else block}

    def decode(self, form: Form, arrays: Sequence[Column]) -> Column:
        (values,) = arrays
        if "dtype" not in form:
            return values
        dtype = np.dtype(getattr(optional_module("ml_dtypes", "keras"), form["dtype"]))
        if dtype.itemsize != values.dtype.itemsize:
            raise ValueError(f"{values.dtype} does not hold the bits of {dtype}")
        return values.view(dtype) if isinstance(values, np.ndarray) else _Viewed(values, dtype)
