"""Rows of unequal length. Their items are dense or text."""

from collections.abc import Sequence

import numpy as np

from skds.columns.base import Block, Column, read
from skds.columns.kinds.base import Form, Kind
from skds.columns.kinds.dense import Dense
from skds.columns.kinds.text import Text
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.runs import checked_offsets, joined_offsets
from skds.values import Array, DType


def _kind_of(items: Array) -> Kind:
    return Text() if Text().holds(items) else Dense()


class RaggedKind(Kind):
    name = "ragged"

    def holds(self, block: Block) -> bool:
        return isinstance(block, Ragged)

    def items(self, block: Block) -> Array:
        return block.values

    def with_items(self, block: Block, items: Array) -> Block:
        return ragged_of(items, block.offsets)

    def join(self, what: str, blocks: Sequence[Block], dtype: DType) -> Block:
        blocks = [read(block) for block in blocks]
        shape = next((b.values.shape[1:] for b in blocks if len(b.values)), blocks[0].shape[2:])
        items = [b.values if len(b.values) else np.empty((0, *shape), dtype) for b in blocks]
        return ragged_of(
            Dense().join(what, items, dtype), joined_offsets(b.offsets for b in blocks)
        )

    def form(self, block: Block) -> Form:
        return {"kind": self.name, "items": _kind_of(block.values).form(block.values)}

    def encode(self, what: str, block: Block) -> dict[str, Array]:
        return _kind_of(block.values).encode(what, block.values) | {"offsets": block.offsets}

    def decode(self, form: Form, arrays: Sequence[Column]) -> Column:
        kind = {Text.name: Text(), Dense.name: Dense()}[form["items"]["kind"]]
        items, offsets = kind.decode(form["items"], arrays[:-1]), arrays[-1]
        offsets = offsets if isinstance(offsets, np.ndarray) else read(offsets)
        return ragged_of(items, checked_offsets(offsets, len(items)))
