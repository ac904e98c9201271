"""Putting rows in order of series and time, several times as fast as `np.lexsort`."""

import numpy as np

from skds.columns.base import cached_runs
from skds.values import Array

_WORD_BITS = 64


def order_in_series(series: Array, times: Array) -> tuple[Array, Array]:
    """Order rows by the codes of their series, and then by time. Equal rows keep their order.

    Also mark each place in the order whose series and time are those of the place before.
    """
    if not len(times):
        return np.arange(0), np.zeros(0, bool)
    ticks, row_bits = _as_integers(times), len(times).bit_length()
    time_bits = _WORD_BITS - row_bits - int(series.max()).bit_length()
    earliest = ticks.min(keepdims=True)
    lost_bits = max(0, (int(ticks.max()) - int(earliest[0])).bit_length() - time_bits)
    if time_bits < 0:
        raise ValueError(f"{len(times):,} rows in so many series are too many. Take fewer at once.")
    # One word holds a row's series, the leading bits of its time, and its number.
    words = np.empty(len(times), np.uint64)
    for run in cached_runs(words):
        word = series[run].astype(np.uint64) << np.uint64(time_bits)
        word |= (ticks[run].astype(np.uint64) - earliest.astype(np.uint64)) >> np.uint64(lost_bits)
        word <<= np.uint64(row_bits)
        words[run] = word | np.arange(run.start, run.stop, dtype=np.uint64)
    words.sort()
    numbers = np.uint64((1 << row_bits) - 1)
    is_tied = np.append(False, (words[1:] ^ words[:-1]) <= numbers)
    words &= numbers
    order = words.view(np.int64)
    if lost_bits:
        _settle_ties(order, is_tied, ticks)
    return order, is_tied


def _as_integers(times: Array) -> Array:
    """Return whole numbers that rise and tie as the times do."""
    if times.dtype.kind in "mM":
        return times.view(np.dtype(np.int64).newbyteorder(times.dtype.byteorder))
    return times if times.dtype.kind in "iu" else np.unique(times, return_inverse=True)[1]


def _settle_ties(order: Array, is_tied: Array, ticks: Array) -> None:
    """Order and mark, by their whole times, the rows that agree in the leading bits."""
    places = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    rows, follows = order[places], is_tied[places]
    exact = ticks[rows]
    if (follows[1:] & (exact[1:] < exact[:-1])).any():
        moves = np.lexsort((exact, np.cumsum(~follows)))
        order[places], exact = rows[moves], exact[moves]
    is_tied[places[1:]] &= exact[1:] == exact[:-1]
