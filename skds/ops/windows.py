"""Cutting series into windows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, chunks
from skds.columns.convert import dense
from skds.columns.lazy import Selected, Windows
from skds.columns.ragged import spans
from skds.keys import Key, show
from skds.ops.labels import refuse_missing
from skds.ops.parts import Table


def windows(
    table: Table, offsets: Array, stride: int, series: Any, horizon: Mapping[Any, Any]
) -> dict[Key, Column]:
    """Each column as the rows at `offsets` from each start, or a `horizon` past the last."""
    places = dict.fromkeys(table.columns, offsets)
    for name, steps in horizon.items():
        ahead = np.asarray(steps)
        if ahead.dtype.kind not in "iu" or ahead.ndim > 1 or (ahead < 0).any():
            raise ValueError(
                f"The horizon of {name!r} must be a number of rows from 0 up, or a list of such; "
                f"got {steps!r}."
            )
        places[table.key(name)] = np.asarray(offsets[-1] + ahead)
    span = 1 + int(max(offsets[-1], *(place.max() for place in places.values())))

    starts: Array | range = range(0, table.rows - span + 1, stride)
    if series is not None:
        edges = _series_edges(*table.column(series))
        counts = np.maximum(0, (np.diff(edges) - span) // stride + 1)
        starts = np.repeat(edges[:-1], counts) + spans(np.zeros_like(counts), counts) * stride
    if not len(starts):
        raise ValueError(
            f"No series in {show(table.tags) if table.tags else 'the set'} has the {span} rows "
            "that one window spans. Shorten the window, or sort the rows by series."
        )
    return {
        key: Selected(Windows(dense(key, column), places[key]), starts)
        for key, column in table.columns.items()
    }


def _series_edges(key: Key, column: Column) -> Array:
    """The first row of each run of equal values, then the row count."""
    column = dense(key, column)
    edges, first, previous = [np.zeros(1, np.int64)], 0, column[:1]
    for (block,) in chunks(column):
        refuse_missing(key, block)
        changed = block != np.concatenate([previous, block[:-1]])
        edges.append(first + np.flatnonzero(changed.reshape(len(block), -1).any(axis=1)))
        first, previous = first + len(block), block[-1:]
    return np.concatenate([*edges, [len(column)]])
