"""Putting rows in order of series and time, several times as fast as `np.lexsort`."""

import numpy as np

from skds.columns.base import in_order
from skds.values import Array


def order_in_series(series: Array, times: Array) -> Array:
    """Order rows by the codes of their series, and then by time. Equal rows keep their order."""
    order = _refined(None, times.view(np.int64) if _is_native_time(times) else times)
    order = _refined(order, series)
    return np.arange(len(times)) if order is None else order


def _is_native_time(times: Array) -> bool:
    return times.dtype.kind in "mM" and times.dtype.isnative


def _refined(order: Array | None, values: Array) -> Array | None:
    """Sort an order, or the rows as they are, by some values. Ties stay as they were."""
    if order is None and not (values[1:] < values[:-1]).any():
        return None
    if values.dtype.kind not in "iu" or not len(values):
        step = (values if order is None else values[order]).argsort(kind="stable")
        return step if order is None else order[step]
    rests = values.astype(np.uint64)
    rests -= values.min(keepdims=True).astype(np.uint64)
    # `in_order` keeps ties in order where a row's number fits beside its value in one word.
    bits = 63 - len(values).bit_length()
    for shift in range(0, int(rests.max()).bit_length(), bits):
        digits = (rests if order is None else rests[order]) >> np.uint64(shift)
        digits &= np.uint64((1 << bits) - 1)
        if (moves := in_order(digits.view(np.int64))[1]) is not None:
            order = moves if order is None else order[moves]
    return order
