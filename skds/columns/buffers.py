"""Memory for gathered rows: aligned for TensorFlow, and used again once nothing refers to it.

The first touch of fresh pages costs more than the gather itself, and the allocator often returns
freed blocks to the system: always, once anything in the process has used ``from_generator``.
"""

import math
import weakref

import numpy as np
from numpy.typing import NDArray

from skds import budgets
from skds.values import Array, DType

_ALIGNMENT = 64  # TensorFlow adopts a buffer on this boundary and copies any other.
_ROOMIEST = 1.5  # Unless blocks of many sizes share buffers, the allocator is left with holes.
_LARGE_BYTES = 1 << 20  # smaller buffers are many, and are counted only now and then

# Any thread, and the garbage collector, may come here: hence single dict operations and no lock.
_idle: dict[tuple[int, int], memoryview] = {}  # by size and identity


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype.hasobject:
        return np.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    is_recycled = budgets.SMALL_BYTES <= size < budgets.LARGEST_RECYCLED_BYTES
    return np.ndarray(shape, dtype, _leased(size) if is_recycled else _aligned_bytes(size))


def _aligned_bytes(size: int) -> NDArray[np.uint8]:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


def is_aligned(array: Array) -> bool:
    return not array.ctypes.data % _ALIGNMENT


def is_leased(base: object) -> bool:
    """Whether an array with this ``base`` lies in memory that `aligned_empty` recycles."""
    owner: object = getattr(base, "base", None)
    return isinstance(base, np.ndarray) and base.dtype == np.uint8 and type(owner) is memoryview


def _leased(size: int) -> NDArray[np.uint8]:
    size += -size % (1 << max(0, size.bit_length() - 5))  # up to 6% more, so that near sizes share
    # Equal blocks come in a row, so the newest is most often the one.
    for name in reversed(list(_idle)):
        if size <= name[0] <= _ROOMIEST * size and (memory := _idle.pop(name, None)) is not None:
            break
    else:
        memory = _aligned_bytes(size).data
    lease = np.frombuffer(memory, np.uint8)  # the base of every view that follows
    weakref.finalize(lease, _give_back, memory).atexit = False
    return lease


def _give_back(memory: memoryview) -> None:
    _idle[len(memory), id(memory)] = memory
    if len(memory) >= _LARGE_BYTES or len(_idle) % 16 == 0:
        _trim()


def _trim() -> None:
    names = list(_idle)
    excess = sum(size for size, _ in names) - budgets.IDLE_BYTES
    for oldest in names:
        if excess <= 0:
            break
        excess -= oldest[0]
        _idle.pop(oldest, None)
