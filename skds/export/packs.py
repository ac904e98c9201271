"""Several batches as one set of arrays, since each crossing into TensorFlow costs a lot."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np

from skds import budgets
from skds.columns.buffers import aligned_empty, is_aligned, is_leased
from skds.engine.feed import Feed
from skds.export.elements import Elements
from skds.values import Array

_FEWEST_PACKED = 3  # larger batches take longer to copy than to hand over one by one
_QUICKLY_COPIED = 16 << 10
_PACK_SECONDS = 0.02  # so that slow processing does not keep a finished batch waiting


@dataclass(frozen=True)
class Pack:
    """Batch ``i`` is ``arrays[j][bounds[i, j]:bounds[i + 1, j]]`` for each ``j``."""

    arrays: list[Array]
    bounds: Array

    @classmethod
    def of(cls, arrays: list[Array], batches: int = 1) -> "Pack":
        """Of batches that are all of one size."""
        return cls(arrays, np.outer(np.arange(batches + 1), [len(a) // batches for a in arrays]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, stop: int) -> "Pack":
        return Pack(self.arrays, self.bounds[start : stop + 1])


def _rest_of_block(batch: Array) -> Array | None:
    """For a large batch that still lies where it was gathered: its block, from there on."""
    if batch.nbytes < _QUICKLY_COPIED or not (batch.flags.c_contiguous and is_leased(batch.base)):
        return None
    memory = cast(Array, batch.base)
    start = batch.ctypes.data - memory.ctypes.data
    rows = (len(memory) - start) // batch[:1].nbytes
    return np.ndarray((rows, *batch.shape[1:]), batch.dtype, memory, start)


def _lies_at(batch: Array, block: Array, start: int) -> bool:
    """Whether this is the very next run of the block."""
    if batch.base is not block.base or not batch.flags.c_contiguous or not len(batch):
        return False
    return batch.ctypes.data == block[start:].ctypes.data


class _Packer:
    """Copies batches as they come, since a transform may use its arrays again.

    An entry that a transform left where it was gathered lies end to end already.
    """

    def __init__(self, first: list[Array], count: int) -> None:
        self._blocks = list(map(_rest_of_block, first))
        self._buffers = [
            aligned_empty((count * len(a), *a.shape[1:]), a.dtype) if block is None else block
            for a, block in zip(first, self._blocks, strict=True)
        ]
        self._bounds = [[0] * len(first)]
        self._due = time.monotonic() + _PACK_SECONDS
        self._count = count
        self.add(first)

    def add(self, arrays: list[Array]) -> bool:
        """Whether there was room."""
        ends = []
        places = zip(self._buffers, self._blocks, self._bounds[-1], arrays, strict=True)
        for buffer, block, start, array in places:
            end = start + len(array)
            if end > len(buffer):
                return False
            if block is None:
                buffer[start:end] = array
            elif not _lies_at(array, block, start):
                return False
            ends.append(end)
        self._bounds.append(ends)
        return True

    @property
    def is_full(self) -> bool:
        return len(self._bounds) > self._count or time.monotonic() > self._due

    def pack(self) -> Pack:
        used = [buffer[:end] for buffer, end in zip(self._buffers, self._bounds[-1], strict=True)]
        return Pack(used, np.array(self._bounds))


def _alone(arrays: list[Array]) -> Pack:
    """TensorFlow would adopt an aligned array, which a transform may fill again."""
    return Pack.of([a.copy() if is_aligned(a) and not is_leased(a.base) else a for a in arrays])


def packed(batches: Iterable[list[Array]]) -> Iterator[Pack]:
    """Packs start small, so that the first batch comes soon and a peek costs little."""
    most, packer = 1, None
    try:
        for arrays in batches:
            if packer is not None and not packer.add(arrays):
                yield packer.pack()
                packer = None
            if packer is None:
                count = min(
                    most,
                    budgets.TENSOR_BLOCK_BYTES // max(1, sum(array.nbytes for array in arrays)),
                )
                most = min(4 * most, budgets.TENSOR_BLOCK_BATCHES)
                if count < _FEWEST_PACKED:
                    yield _alone(arrays)
                    continue
                packer = _Packer(arrays, count)
            if packer.is_full:
                yield packer.pack()
                packer = None
    except Exception:
        if packer is not None:  # an error comes in its place, after the batches before it
            yield packer.pack()
        raise
    if packer is not None:
        yield packer.pack()


def packs_of(feed: Feed, elements: Elements, epoch: int, step: int = 0) -> Iterator[Pack]:
    """An epoch from `step` on. Its last batch stands alone, so handing it over ends the epoch."""
    if elements.is_plain and feed.is_as_read:
        for job, values in feed.bundles(epoch, step):
            yield Pack.of(elements.arrays(values), job.batches)
    else:
        batches = map(elements.arrays, feed.batches(epoch, step))
        yield from packed(islice(batches, max(0, feed.schedule.steps - step - 1)))
        yield from map(_alone, batches)
