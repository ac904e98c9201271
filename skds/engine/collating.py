"""The stage that gives batches their final form."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import optional_module
from skds.columns.base import Block, VirtualColumn
from skds.columns.items import stacked
from skds.columns.kinds import map_items
from skds.engine.bundles import Batch
from skds.keys import Key, show
from skds.values import DType, is_float, rounded


def collated(items: Sequence[Block]) -> Block:
    array = stacked(items)
    return list(items) if array is None else array


def float_type(dtype: DTypeLike | None) -> DType | None:
    if dtype is None:
        return None
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8")):
        optional_module("ml_dtypes", "keras")  # which teaches numpy these names
    if not is_float(np.dtype(dtype)):
        raise TypeError(f"cast_floats must be a float type such as 'float32', got {dtype!r}.")
    return np.dtype(dtype)


def with_floats(values: Block, key: Key, dtype: DType) -> Block:
    if isinstance(values, list):
        return [with_floats(item, key, dtype) for item in values]
    if not isinstance(values, np.ndarray | VirtualColumn):
        return values
    if values.dtype == dtype or not is_float(values.dtype):
        return values
    return map_items(partial(rounded, show(key), dtype=dtype), values)


def finished(batch: Batch, floats: DType | None) -> Batch:
    if floats is None:
        return batch
    return {key: with_floats(values, key, floats) for key, values in batch.items()}
