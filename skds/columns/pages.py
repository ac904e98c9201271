"""Telling the kernel which pages of a mapped file a gather is about to touch.

Left alone, each fault on a cold mapping reads far more than its row, and reads it alone. A hint
costs a system call, so hints are given only when touching a few of the rows had to go to disk.
"""

import mmap

import numpy as np

from skds import budgets
from skds.system import disk_faults
from skds.values import Array

_HAS_HINTS = hasattr(mmap, "MADV_WILLNEED")
_PROBED_ROWS = 32
_BRIDGED_PAGES = 2  # reading a gap this small is cheaper than another request
_HINT_PAGES = (128 << 10) // mmap.PAGESIZE  # Linux ignores a hint beyond its read-ahead size


def mapping_of(array: object) -> mmap.mmap | None:
    """The mapping whose memory `array` is a view of, if any."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def announce(array: Array, rows: Array) -> None:
    if not _HAS_HINTS or array.nbytes < budgets.SMALLEST_HINTED_BYTES or not len(rows):
        return
    mapping = mapping_of(array)
    if mapping is not None and array[:1].flags.c_contiguous and _is_cold(array, rows):
        origin = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        starts = np.sort(origin + rows * array.strides[0])
        for first, end in _page_runs(starts, array[:1].nbytes):
            for page in range(first, end, _HINT_PAGES):
                length = min(_HINT_PAGES, end - page) * mmap.PAGESIZE
                mapping.madvise(mmap.MADV_WILLNEED, page * mmap.PAGESIZE, length)


def _is_cold(array: Array, rows: Array) -> bool:
    first_values = array.T[(0,) * (array.ndim - 1)]
    sample = rows[:: -(len(rows) // _PROBED_ROWS + 1)]
    before = disk_faults()
    for probe in (sample[:1], sample[1:4], sample[4:]):
        first_values[probe]
        if disk_faults() > before:
            return True
    return False


def _page_runs(starts: Array, length: int) -> list[tuple[int, int]]:
    """Ranges of pages that cover `length` bytes from each of the sorted `starts`."""
    firsts = starts // mmap.PAGESIZE
    ends = (starts + length - 1) // mmap.PAGESIZE + 1
    apart = firsts[1:] > ends[:-1] + _BRIDGED_PAGES
    run_firsts, run_ends = firsts[np.r_[True, apart]], ends[np.r_[apart, True]]
    return list(zip(run_firsts.tolist(), run_ends.tolist(), strict=True))
