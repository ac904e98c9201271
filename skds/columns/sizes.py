"""How many bytes a row of some aligned columns takes, where what they share counts once."""

import math
from collections.abc import Iterable, Sequence

from skds.columns.base import Column, no_rows, row_bytes
from skds.columns.reading import LazyColumn, chunked_bytes, typical_inputs


def stored_bytes(columns: Iterable[Column]) -> int:
    """Count the bytes of a row that must be decoded from chunks."""
    leaves = (view for view, _ in typical_inputs(columns) if isinstance(view, LazyColumn))
    return sum(chunked_bytes(view) for view in leaves if not view._sources)


def held_bytes(columns: Sequence[Column], stored_rows: int) -> int:
    """Count the bytes of a prepared row.

    For a column that is held as a view, its sources count. Its rows may share those, as patches do.
    """
    views = [column for column in columns if getattr(column, "_is_held_as_view", False)]
    blocks = (column for column in columns if not getattr(column, "_is_held_as_view", False))
    share = min(1, stored_rows / len(columns[0]))
    return math.ceil(share * stored_bytes(views)) + sum(map(_result_bytes, blocks))


def _result_bytes(column: Column) -> int:
    """Tell the size of a row by its shape, or by its sources if rows differ in size."""
    empty = no_rows(column)
    is_fixed = None not in empty.shape and not empty.dtype.hasobject and hasattr(empty, "strides")
    return row_bytes(empty if is_fixed else column)
