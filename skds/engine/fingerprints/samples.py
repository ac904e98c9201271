"""Digests of a few rows of a set, by which a loader's state recognises its data."""

from collections.abc import Mapping

import numpy as np

from skds.columns.base import Column, nominal_row_bytes, read
from skds.columns.kinds import map_items
from skds.columns.lazy import Selected
from skds.columns.planning import chunked_bytes, roots, views_in
from skds.columns.reading import read_together
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.engine.fingerprints.values import Digest, digest
from skds.keys import Key, key_order, show
from skds.values import Array

_SAMPLED_RUNS = 64
_SAMPLED_ROWS = 1 << 20  # of an index
_ROWS_AT_A_PLACE = 64
_SAMPLED_RUN_BYTES = 64 << 10
_USUAL_FOLDER_BYTES = 4096  # A folder's own size depends on the file system.


def sampled_runs(column: Column) -> list[slice]:
    size = max(1, _SAMPLED_RUN_BYTES // nominal_row_bytes(column))
    if len(column) <= size * _SAMPLED_RUNS:
        return [slice(None)]
    starts = (i * (len(column) - size) // (_SAMPLED_RUNS - 1) for i in range(_SAMPLED_RUNS))
    return [slice(start, start + size) for start in starts]


def without_padding(values: Array) -> Array:
    """Zero the bytes between the fields of a record, which are whatever the memory held."""
    if values.dtype.names is None:
        return values
    zeroed = np.zeros(values.shape, values.dtype)
    for name in values.dtype.names:
        zeroed[name] = without_padding(values[name])
    return zeroed


def rows_digest(columns: Mapping[Key, Column], digest: Digest = digest) -> str:
    """Hash what `sampled_digest` leaves out for chunked files: which rows, and a few values."""
    views = [view for c in columns.values() if chunked_bytes(c) for view in views_in(c)]
    indices = {id(view.index): view.index for view in views if isinstance(view, Selected)}
    chosen = {digest(index[:: 1 + len(index) // _SAMPLED_ROWS]) for index in indices.values()}
    by_source: dict[Source, list[Stored]] = {}
    for column in filter(chunked_bytes, columns.values()):
        stored = [root for root in roots(column) if isinstance(root, Stored) and len(root)]
        for root in (stored[i] for i in _ends_and_middle(len(stored))):
            by_source.setdefault(root.source, []).append(root)
    values = set()
    for stored in by_source.values():
        size = min(_ROWS_AT_A_PLACE, 1 + _SAMPLED_RUN_BYTES // sum(map(nominal_row_bytes, stored)))
        size = min(size, len(stored[0]))
        starts = _ends_and_middle(len(stored[0]) - size + 1)
        rows = np.add.outer(starts, np.arange(size)).ravel()
        blocks = read_together(stored, rows)
        values |= {digest(map_items(without_padding, block)) for block in blocks}
    return digest((chosen, values))


def _ends_and_middle(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1}) if count else []


def sampled_digest(columns: Mapping[Key, Column]) -> str:
    """Hash the keys and a few megabytes of each entry."""

    def mark(source: Source) -> object:
        return _USUAL_FOLDER_BYTES if source.is_folder else source.fingerprint

    def sampled(column: Column) -> list[str]:
        if chunked_bytes(column):  # A sample would cost dozens of whole chunks.
            marks = [mark(root.source) for root in roots(column) if isinstance(root, Stored)]
            return [digest((column.shape, str(column.dtype), marks))]
        blocks = (read(column, run) for run in sampled_runs(column))
        return [digest(map_items(without_padding, block)) for block in blocks]

    return digest([(show(key), sampled(columns[key])) for key in sorted(columns, key=key_order)])
