"""How many bytes the rows of aligned columns take, where what they share counts once."""

import math
from collections.abc import Iterable, Sequence
from itertools import filterfalse, starmap

from skds.columns.base import (
    Column,
    Rows,
    bytes_of,
    count_of,
    is_even,
    no_rows,
    row_bytes,
)
from skds.columns.planning import (
    PlannedRead,
    ReadMemo,
    ReadPlan,
    View,
    chunked_bytes,
    is_held_as_view,
    is_view,
    roots,
)


def typical_inputs(columns: Iterable[Column]) -> list[tuple[Column, float]]:
    """List each column that a typical row of these is made of, with how many of its rows."""
    inputs, waiting = dict[int, tuple[Column, float]](), [(column, 1.0) for column in columns]
    while waiting:
        column, rows = waiting.pop()
        if rows > inputs.get(id(column), (None, 0))[1]:
            inputs[id(column)] = column, rows
            if is_view(column):
                waiting += [(source, rows * each) for source, each in column._typical_inputs()]
    return list(inputs.values())


def reading_bytes(columns: Sequence[Column]) -> int:
    """Estimate the memory that reading a row takes. What the columns share counts once."""
    sizes = [(view, round(rows * row_bytes(view))) for view, rows in typical_inputs(columns)]
    sources = sum(size for view, size in sizes if not getattr(view, "_sources", ()))
    return max(1, sources, sum(map(row_bytes, columns)), *(size for _, size in sizes))


class _SizedRead(PlannedRead):
    """A read that is only planned, to add up what its views take."""

    size = 0

    def _plan_of(self, view: View, rows: Rows, memo: ReadMemo) -> ReadPlan:
        plan = view._plan(rows, memo)
        arrays = (need for need in plan.needs if not is_view(need[0]))
        self.size += view._own_bytes(rows) + sum(starmap(bytes_of, arrays))
        return plan


def bytes_together(columns: Sequence[Column], rows: Rows) -> int:
    """Estimate the memory that the reading of `rows` takes, by the sizes of those very rows."""
    views = [column for column in columns if is_view(column) and not is_even(column)]
    plain = sum(count_of(rows, len(c)) * row_bytes(c) for c in columns if is_even(c))
    blocks = sum(bytes_of(c, rows) for c in columns if not (is_view(c) or is_even(c)))
    return plain + blocks + _SizedRead(views, rows).size


def array_count(columns: Iterable[Column]) -> int:
    """Count the arrays that are gathered from for those of the columns that lie in no chunks."""
    return len({id(root) for c in columns if not chunked_bytes(c) for root in roots(c)})


def stored_bytes(columns: Iterable[Column]) -> int:
    """Count the bytes of a row that must be decoded from chunks."""
    leaves = (view for view, _ in typical_inputs(columns) if is_view(view))
    return sum(chunked_bytes(view) for view in leaves if not view._sources)


def held_bytes(columns: Sequence[Column], stored_rows: int) -> int:
    """Count the bytes of a prepared row.

    For a column that is held as a view, its sources count. Its rows may share those, as patches do.
    """
    views, blocks = filter(is_held_as_view, columns), filterfalse(is_held_as_view, columns)
    share = min(1, stored_rows / len(columns[0]))
    return math.ceil(share * stored_bytes(views)) + sum(map(_result_bytes, blocks))


def _result_bytes(column: Column) -> int:
    """Tell the size of a row by its shape, or by its sources if rows differ in size."""
    empty = no_rows(column)
    is_fixed = None not in empty.shape and not empty.dtype.hasobject and hasattr(empty, "strides")
    return row_bytes(empty if is_fixed else column)
