"""Cutting series into windows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import whole_number
from skds.columns.base import Column, read, spans
from skds.columns.checks import dense
from skds.columns.lazy import Selected, Windows
from skds.columns.reading import chunks
from skds.keys import ByKey, Key, KeyLike, Keys
from skds.ops.labels import refuse_missing
from skds.ops.seams import warn_of_seams
from skds.ops.tables import Table, Tables
from skds.values import Array


@dataclass(frozen=True)
class Cut:
    """The arguments of ``DSS.windows``."""

    length: int
    stride: int
    dilation: int
    series: KeyLike
    horizon: ByKey[ArrayLike]

    def __post_init__(self) -> None:
        for name in ("length", "stride", "dilation"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))


def windows(source: Tables, over: Keys, cut: Cut) -> dict[Key, Column]:
    names = [*cut.horizon, *([] if cut.series is None else [cut.series])]
    result: dict[Key, Column] = {}
    for table in source.over(over, names):
        edges = np.array([0, table.rows])
        if cut.series is not None:
            edges = _series_edges(*table.column(cut.series))
        result |= _windows(table, edges, cut)
        warn_of_seams(source.schema, table, edges)
    return result


def _windows(table: Table, edges: Array, cut: Cut) -> dict[Key, Column]:
    """Each column as the rows of each window, or as those a horizon past its last."""
    last = (cut.length - 1) * cut.dilation
    aheads = {}
    for name, steps in cut.horizon.items():
        ahead = aheads[table.key(name)] = np.asarray(steps)
        if ahead.dtype.kind not in "iu" or ahead.ndim > 1 or (ahead < 0).any():
            raise ValueError(
                f"The horizon of {name!r} must be a number of rows from 0 up, or a list of such; "
                f"got {steps!r}."
            )
    span = 1 + last + max((int(ahead.max()) for ahead in aheads.values()), default=0)
    if span > int(np.diff(edges).max()):
        raise ValueError(
            f"No series in {table.title} has the {span} rows that one window spans. Shorten the "
            "window, or sort the rows by series."
        )
    starts: Array | range = range(0, table.rows - span + 1, cut.stride)
    if len(edges) > 2:
        counts = np.maximum(0, (np.diff(edges) - span) // cut.stride + 1)
        starts = np.repeat(edges[:-1], counts) + spans(np.zeros_like(counts), counts) * cut.stride
    window = np.arange(cut.length) * cut.dilation
    places = {key: np.asarray(last + ahead.astype(np.intp)) for key, ahead in aheads.items()}
    return {
        key: Selected(Windows(dense(key, column), places.get(key, window)), starts)
        for key, column in table.columns.items()
    }


def _series_edges(key: Key, column: Column) -> Array:
    """The first row of each run of equal values, then the row count."""
    column = dense(key, column)
    edges, first, previous = [np.zeros(1, np.int64)], 0, read(column, slice(0, 1))
    for (block,) in chunks(column):
        refuse_missing(key, block)
        changed = block != np.concatenate([previous, block[:-1]])
        edges.append(first + np.flatnonzero(changed.reshape(len(block), -1).any(axis=1)))
        first, previous = first + len(block), block[-1:]
    return np.concatenate([*edges, [len(column)]])
