"""Reading a large file in random order, in two passes that are both almost sequential.

Read directly, a small row costs a whole page from disk once the file outgrows the page cache. So
the first pass takes the wanted rows from one stretch of the source after another, each of which
fits in the cache, and the second deals them out again, moving forward through every stretch.
"""

import mmap
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from skds import budgets
from skds.columns.base import Column, count_of, offsets_of, row_bytes, run_slices, spans
from skds.columns.lazy import Selected
from skds.columns.mapped import is_mapped
from skds.columns.planning import roots
from skds.values import Array

_FEWEST_STRETCHES = 4
_SCANS = 4  # of the index, each of which holds only its share of the sorted row numbers


def is_scattered(column: Column) -> TypeGuard[Selected]:
    if not isinstance(column, Selected) or isinstance(column.index, range):
        return False
    width = row_bytes(column.source)
    size = width * len(column.source)
    return (
        width <= budgets.WIDEST_REORDERED_ROW
        and _FEWEST_STRETCHES * budgets.STRETCH_BYTES < size < len(column) * (width + mmap.PAGESIZE)
        and any(map(is_mapped, roots(column)))
        and any((rows[1:] < rows[:-1]).any() for rows in _index_runs(column))
    )


def by_stretch(column: Selected) -> Iterator[Column]:
    """The first pass: the rows of `column`, stably sorted by the stretch that they lie in."""
    for part in run_slices(len(column), -(-len(column) // _SCANS)):
        yield from _placed_in(column, part)


def _placed_in(column: Selected, part: slice) -> Iterator[Column]:
    by_place = np.empty(count_of(part, len(column)), np.min_scalar_type(len(column.source)))
    for rows, places in _places(column):
        inside = (part.start <= places) & (places < part.stop)
        by_place[places[inside] - part.start] = rows[inside]
    for run in run_slices(len(by_place), budgets.INDEX_RUN_ROWS):
        yield Selected(column.source, by_place[run].astype(np.intp))


def dealt_out(column: Selected, stored: Column) -> Iterator[Column]:
    """The second pass: the rows of `column` in its own order, from a `stored` first pass."""
    return (Selected(stored, places) for _, places in _places(column))


def _places(column: Selected) -> Iterator[tuple[Array, Array]]:
    """Each run of the index, and where its rows stand in the first pass."""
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
        yield rows, places


def _stretch_rows(column: Selected) -> int:
    return max(1, budgets.STRETCH_BYTES // row_bytes(column.source))


def _index_runs(column: Selected) -> Iterator[Array]:
    return (
        np.asarray(column.index[run]) for run in run_slices(len(column), budgets.INDEX_RUN_ROWS)
    )
