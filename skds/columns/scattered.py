"""Reading a large file in random order, in two passes that are both almost sequential.

Read directly, a small row costs a whole page from disk once the file outgrows the page cache. So
the first pass takes the wanted rows from one stretch of the source after another, each of which
fits in the cache, and the second deals them out again, moving forward through every stretch.
"""

import mmap
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from skds.columns.base import Array, Column, row_bytes, run_slices
from skds.columns.lazy import LazyColumn, Selected
from skds.columns.mapped import is_mapped
from skds.columns.ragged import flat_values, offsets_of, spans

_STRETCH_BYTES = 512 << 20
_FEWEST_STRETCHES = 4
_WIDEST_ROW = 16 << 10  # wider rows are read at random about as fast as twice in order
_INDEX_RUN = 1 << 19


def is_scattered(column: Column) -> TypeGuard[Selected]:
    if not isinstance(column, Selected) or isinstance(column.index, range):
        return False
    width = row_bytes(column.source)
    size = width * len(column.source)
    return (
        width <= _WIDEST_ROW
        and _FEWEST_STRETCHES * _STRETCH_BYTES < size < len(column) * (width + mmap.PAGESIZE)
        and _reads_a_file(column)
        and any((rows[1:] < rows[:-1]).any() for rows in _index_runs(column))
    )


def by_stretch(column: Selected) -> Iterator[Column]:
    """The first pass: the rows of `column`, stably sorted by the stretch that they lie in."""
    for stretch in run_slices(len(column.source), _stretch_rows(column)):
        for rows in _index_runs(column):
            yield Selected(column.source, rows[(stretch.start <= rows) & (rows < stretch.stop)])


def dealt_out(column: Selected, stored: Column) -> Iterator[Column]:
    """The second pass: the rows of `column` in its own order, from a `stored` first pass."""
    size = _stretch_rows(column)
    count = -(-len(column.source) // size)
    totals = sum(np.bincount(rows // size, minlength=count) for rows in _index_runs(column))
    cursors = offsets_of(totals)[:-1]
    for rows in _index_runs(column):
        stretches = (rows // size).astype(np.min_scalar_type(count))
        counts = np.bincount(stretches, minlength=count)
        places = np.empty(len(rows), np.intp)
        places[np.argsort(stretches, kind="stable")] = spans(cursors, counts)
        cursors = cursors + counts
        yield Selected(stored, places)


def _stretch_rows(column: Selected) -> int:
    return max(1, _STRETCH_BYTES // row_bytes(column.source))


def _index_runs(column: Selected) -> Iterator[Array]:
    return (np.asarray(column.index[run]) for run in run_slices(len(column), _INDEX_RUN))


def _reads_a_file(column: Column) -> bool:
    if isinstance(column, LazyColumn):
        return any(map(_reads_a_file, column._sources))
    return is_mapped(flat_values(column))
