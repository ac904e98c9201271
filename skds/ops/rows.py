"""Verbs that choose or order the rows of each table by their positions or values."""

from collections.abc import Sequence

import numpy as np

from skds.columns.base import Column, read, row_numbers
from skds.columns.checks import dense
from skds.columns.lazy import select
from skds.keys import Key, KeyLike, Keys, show
from skds.ops.drafts import Draft, Result, column_names
from skds.ops.labels import codes_of
from skds.ops.tables import Tables, tables_over
from skds.randomness import RngLike, as_rng
from skds.skdict import SKDict
from skds.values import Array, is_missing


def take(source: Tables, rows: object, keeps_views: bool) -> Result:
    """Choose rows. Whatever outlasts the call gets a copy, since the caller may change them."""
    draft = Draft(source)
    for table in source.over(None)[0]:
        chosen = rows if isinstance(rows, slice) else row_numbers(rows, table.rows, keeps_views)
        index = range(table.rows)[chosen] if isinstance(chosen, slice) else chosen
        lineage = source.lineage(table).taken(index)
        if lineage.source and not keeps_views:
            lineage = lineage.having(source=lineage.source.copied())
        draft.put(table, select(table.columns, chosen), lineage)
    return draft.result()


def shuffle(data: SKDict, over: Keys, rng: RngLike) -> Result:
    source, each = tables_over(data, over, keeps_count=True)
    source = source if over is None else Tables(data)  # A shuffle sets no groups apart.
    generator, draft = as_rng(rng), Draft(source)
    for tables in each:
        # One order is right for groups that may share their rows, whether they do or not.
        shared = generator.permutation(tables[0].rows) if source.may_be_one(tables) else None
        for table in tables:
            order = generator.permutation(table.rows) if shared is None else shared
            lineage = source.lineage(table).shuffled(order)
            draft.put(table, select(table.columns, order), lineage, is_apart=False)
    return draft.result()


def sort(source: Tables, names: Sequence[KeyLike], descending: bool) -> Result:
    draft = Draft(source)
    for table in source.around(names):
        # They are reversed, since lexsort goes by the last one first.
        keys = [_sortable(*table.column(name)) for name in reversed(names)]
        if descending:  # They are reversed twice, so that equal rows keep their order.
            order = table.rows - 1 - np.lexsort([values[::-1] for values in keys])[::-1]
        else:
            order = np.lexsort(keys)
        by, lineage = column_names(table, map(table.key, names)), source.lineage(table)
        lineage = lineage.sorted(order, by, bool(lineage.cut_by) and _only_gathers(order, keys[1:]))
        draft.put(table, select(table.columns, order), lineage)
    return draft.result()


def _only_gathers(order: Array, leading: Sequence[Array]) -> bool:
    """Tell whether rows that agree in the `leading` columns of a sort keep their order."""
    falls = np.flatnonzero(order[1:] < order[:-1])
    differs = np.zeros(len(falls), bool)
    for values in leading:
        differs |= values[order[falls]] != values[order[falls + 1]]
    return bool(differs.all())


def _sortable(key: Key, column: Column) -> Array:
    """Read a column as values that sort as it does, with missing ones as the largest."""
    values = read(dense(key, column))
    if values.ndim != 1:
        raise ValueError(f"{show(key)} has shape {values.shape}; sort by one value a row.")
    if values.dtype.kind not in "OT":
        return values
    ranks, is_present = np.full(len(values), len(values)), ~is_missing(values)
    ranks[is_present] = codes_of(key, values[is_present])[0]
    return ranks
