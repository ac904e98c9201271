"""Several batches as one set of arrays, since each call from TensorFlow to Python costs a lot."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np

from skds import budgets
from skds.columns.buffers import aligned_empty, is_aligned, is_leased
from skds.engine.feed import Feed
from skds.export.elements import ElementBuilder
from skds.values import Array

_FEWEST_JOINED = 3  # larger batches take longer to copy than to hand over one by one
_QUICKLY_COPIED = 16 << 10
_WAIT_SECONDS = 0.02  # so that slow processing does not keep a finished batch waiting


@dataclass(frozen=True)
class TensorBlock:
    """Batch ``i`` is ``arrays[j][bounds[i, j]:bounds[i + 1, j]]`` for each ``j``."""

    arrays: list[Array]
    bounds: Array
    first_number: int = 0  # from a `BatchCounter`, which takes no notice of a lone batch with 0

    @classmethod
    def of(cls, arrays: list[Array], batches: int = 1) -> "TensorBlock":
        """Of batches that are all of one size."""
        return cls(arrays, np.outer(np.arange(batches + 1), [len(a) // batches for a in arrays]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, stop: int) -> "TensorBlock":
        first, last = self.bounds[start], self.bounds[stop]
        arrays = [array[a:b] for array, a, b in zip(self.arrays, first, last, strict=True)]
        return TensorBlock(arrays, self.bounds[start : stop + 1] - first)


def _rest_of_block(batch: Array) -> Array | None:
    """For a large batch that still lies where it was gathered: its block, from there on."""
    if batch.nbytes < _QUICKLY_COPIED or not (batch.flags.c_contiguous and is_leased(batch.base)):
        return None
    memory = cast(Array, batch.base)
    start = batch.ctypes.data - memory.ctypes.data
    rows = (len(memory) - start) // batch[:1].nbytes
    return np.ndarray((rows, *batch.shape[1:]), batch.dtype, memory, start)


def _lies_at(batch: Array, block: Array, address: int) -> bool:
    """Whether a batch is the run of a block that starts at this address."""
    if batch.base is not block.base or not batch.flags.c_contiguous or not len(batch):
        return False
    return batch.ctypes.data == address


class _BlockBuilder:
    """Copies batches as they come, since a transform may use its arrays again.

    An entry that a transform left where it was gathered lies end to end already.
    """

    def __init__(self, first: list[Array], count: int) -> None:
        gathered = list(map(_rest_of_block, first))
        self._buffers = [
            aligned_empty((count * len(a), *a.shape[1:]), a.dtype) if block is None else block
            for a, block in zip(first, gathered, strict=True)
        ]
        self._addresses = [0 if block is None else block.ctypes.data for block in gathered]
        self._bounds = [[0] * len(first)]
        self._due = time.monotonic() + _WAIT_SECONDS
        self._count = count
        self.add(first)

    def add(self, arrays: list[Array]) -> bool:
        """Whether there was room."""
        ends = []
        places = zip(self._buffers, self._addresses, self._bounds[-1], arrays, strict=True)
        for buffer, address, start, array in places:
            end = start + len(array)
            if end > len(buffer):
                return False
            if not address:
                buffer[start:end] = array
            elif not _lies_at(array, buffer, address + start * buffer.strides[0]):
                return False
            ends.append(end)
        self._bounds.append(ends)
        return True

    @property
    def is_full(self) -> bool:
        return len(self._bounds) > self._count or time.monotonic() > self._due

    def block(self) -> TensorBlock:
        used = [buffer[:end] for buffer, end in zip(self._buffers, self._bounds[-1], strict=True)]
        return TensorBlock(used, np.array(self._bounds))


def _alone(arrays: list[Array]) -> TensorBlock:
    """TensorFlow would adopt an aligned array, which a transform may fill again."""
    return TensorBlock.of(
        [a.copy() if is_aligned(a) and not is_leased(a.base) else a for a in arrays]
    )


def _joined(batches: Iterable[list[Array]], is_table: bool) -> Iterator[TensorBlock]:
    """Join batches in blocks that start small, so that the first comes soon and a peek is cheap.

    The arrays of a table are all cut alike, so there a batch whose arrays differ stands alone.
    """
    most, builder = 1, None
    try:
        for arrays in batches:
            is_odd = is_table and len(set(map(len, arrays))) > 1
            if builder is not None and (is_odd or not builder.add(arrays)):
                yield builder.block()
                builder = None
            if builder is None:
                count = min(
                    most,
                    budgets.TENSOR_BLOCK_BYTES // max(1, sum(array.nbytes for array in arrays)),
                )
                most = min(4 * most, budgets.TENSOR_BLOCK_BATCHES)
                if is_odd or count < _FEWEST_JOINED:
                    yield _alone(arrays)
                    continue
                builder = _BlockBuilder(arrays, count)
            if builder.is_full:
                yield builder.block()
                builder = None
    except Exception:
        if builder is not None:  # an error comes in its place, after the batches before it
            yield builder.block()
        raise
    if builder is not None:
        yield builder.block()


def tensor_blocks(
    feed: Feed, elements: ElementBuilder, epoch: int, step: int = 0
) -> Iterator[TensorBlock]:
    """An epoch from `step` on. Its last batch stands alone, so handing it over ends the epoch."""
    if elements.is_plain and feed.pipeline.only_reads:
        for plan, values in feed.pipeline.read(feed.schedule.plans(epoch, step)):
            yield TensorBlock.of(elements.arrays(values), plan.batches)
    else:
        batches = map(elements.arrays, feed.batches(epoch, step))
        yield from _joined(
            islice(batches, max(0, feed.schedule.steps - step - 1)), elements.is_table
        )
        yield from map(_alone, batches)
