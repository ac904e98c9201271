"""Where a split left rows side by side that were not, so that windows can warn of it."""

import numpy as np

from skds import budgets
from skds.columns.base import run_slices
from skds.errors import warn
from skds.ops.tables import Table
from skds.schema import RowGaps, Schema
from skds.values import Array

_MOST_PLACES = 32


def gaps_in(rows: Array) -> RowGaps:
    """Of a part that has these rows of its source, in rising order."""
    places: list[int] = []
    for run in run_slices(len(rows), budgets.GAPS_SEARCHED_AT_ONCE):
        some = rows[run.start : run.stop + 1]
        if some[-1] - some[0] >= len(some):
            jumps = np.flatnonzero(np.diff(some) > 1)[: _MOST_PLACES - len(places)]
            places += (run.start + 1 + jumps).tolist()
        if len(places) == _MOST_PLACES:
            break
    return RowGaps(len(rows), places)


def warn_of_gaps(schema: Schema, table: Table, edges: Array, looks_back: bool) -> None:
    """Warn if a window would span rows that a split removed. Gaps between series do no harm."""
    for part, (rows, places) in schema.seams.items():
        # Once rows were added or taken, only the number of gaps still tells anything.
        is_safe = (
            np.isin(places, edges).all() if rows == table.rows else len(places) < len(edges) - 1
        )
        is_safe = is_safe and not (looks_back and 0 in places)
        if not is_safe and any(part <= key for key in table.columns):
            warn(
                f"A split took rows out of {table.title}, so some windows join rows that were not "
                "neighbours. Split with shuffle=False or by group=, or pass time= to windows."
            )
            return
