"""Memory that the prepared chunks of a pass share, so that one `take` gathers from all of them."""

import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from skds.columns.buffers import aligned_empty
from skds.values import Array


class _Lease(NamedTuple):
    start: int
    stop: int
    holder: weakref.ref[object]


class Slab:
    """One array for each column. Pages that no rows are written to take no memory."""

    def __init__(self, empties: Sequence[Array], rows: int) -> None:
        self.columns = [aligned_empty((rows, *empty.shape[1:]), empty.dtype) for empty in empties]
        self._leases: list[_Lease] = []  # in the order of their rows
        self._lock = threading.Lock()

    def lease(self, count: int, holder: object) -> int | None:
        """Reserve the first free run of `count` rows while `holder` lives, and give its start."""
        with self._lock:
            self._leases = leases = [lease for lease in self._leases if lease.holder() is not None]
            starts = [0, *(lease.stop for lease in leases)]
            stops = [*(lease.start for lease in leases), len(self.columns[0])]
            for place, (start, stop) in enumerate(zip(starts, stops, strict=True)):
                if stop - start >= count:
                    leases.insert(place, _Lease(start, start + count, weakref.ref(holder)))
                    return start
        return None
