"""One row for each item of some ragged columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from skds.columns.base import Column, is_ragged, offsets_of
from skds.columns.checks import dense
from skds.columns.convert import all_in_memory
from skds.columns.exploded import Items, PerItem, Places
from skds.columns.lazy import Computed, select
from skds.columns.ragged import Ragged
from skds.keys import Key, KeyLike, keyify, show
from skds.meaning import Meaning
from skds.ops.drafts import Draft, Result
from skds.ops.origins import ITEM, collections_of, item_counts
from skds.ops.records import first_column, lone_group
from skds.ops.tables import Table, Tables
from skds.schema import Schema
from skds.values import Array

# Tells whether some lists of a table, which have these lengths, hold their source files' items.
IsStored = Callable[[Schema, Table, Iterable[Key], Array], bool]


def explode(source: Tables, names: Sequence[KeyLike], is_stored: IsStored) -> Result:
    draft = Draft(source)
    for whole in source.around([first_column(source, name) for name in names]):
        # A group that holds the origins too is no collection, even if `names` has it.
        lone = lone_group(source, whole.columns, () if source.schema.sources else names)
        table = whole._replace(tags=whole.tags | lone)
        if (place := table.tags | ITEM) in table.columns:
            raise ValueError(
                f"explode adds the column 'item', but {show(place)} exists already. rename() it."
            )
        lists = {key: c for name in names for key, c in _lists(table, name).items()}
        offsets = offsets_of(lengths := _equal_lengths(lists))
        columns = {
            key: _items(key, column, offsets) if key in lists else PerItem(offsets, column)
            for key, column in table.columns.items()
        }
        meaning = Meaning(added_from="position")
        if counts := item_counts(source.schema, table, lengths):
            each = (collections_of(source.schema, key - table.tags) for key in lists)
            meaning = replace(
                meaning,
                item_counts=counts,
                is_stored=is_stored(source.schema, table, lists, lengths),
                collections=tuple(sorted(set[str]().union(*each))),
            )
        draft.note({place: meaning})
        lineage = source.lineage(whole).exploded(offsets)
        draft.put(whole, columns | {place: Places(offsets)}, lineage)
    schema, entries = draft.result()
    return Result(schema.of_one_table([ITEM]).changing(), entries)


def _lists(table: Table, name: KeyLike) -> dict[Key, Column]:
    """Return the ragged columns under a name, or else those whose rows are lists of one length."""
    tags = table.tags | keyify(name)
    keys = [tags] if tags in table.columns else [key for key in table.columns if tags <= key]
    fields = {key: table.columns[key] for key in keys}
    lists = {key: column for key, column in fields.items() if is_ragged(column)}
    lists = lists or {key: dense(key, c) for key, c in fields.items() if c.ndim > 1}
    if not lists:
        raise TypeError(
            f"{show(next(iter(fields)))} has one value a row, and so no items. Name a ragged "
            "column, or a group of them."
        )
    return lists


def _equal_lengths(lists: Mapping[Key, Column]) -> Array:
    """Count the items of each row in one pass, and see that all columns agree."""
    counted = {
        key: Computed(_lengths, column)
        for key, column in lists.items()
        if is_ragged(column) and not isinstance(column, Ragged)
    }
    lengths = all_in_memory(counted)
    first, *others = lists
    for key, column in lists.items():
        if key not in lengths:
            lengths[key] = _lengths(column)
    for key in others:
        if len(rows := np.flatnonzero(lengths[key] != lengths[first])):
            raise ValueError(
                f"Row {rows[0]} has {lengths[first][rows[0]]} items in {show(first)}, but "
                f"{lengths[key][rows[0]]} in {show(key)}. Explode columns of equal lengths; the "
                "others then repeat."
            )
    return np.asarray(lengths[first])


def _lengths(rows: Column) -> Array:
    return rows.lengths if isinstance(rows, Ragged) else np.full(len(rows), rows.shape[1])


def _items(key: Key, column: Column, offsets: Array) -> Column:
    if isinstance(column, Ragged):  # Its items lie end to end already.
        return select({key: column.values}, slice(*column.offsets[[0, -1]].tolist()))[key]
    return Items(offsets, column)
