"""Telling whether some lists still hold their source files' items, in the files' order.

A function may have selected or sorted the items, or only changed their values. So lists that are
not known to be the stored ones are compared with those of the same field in the files.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from skds.columns.base import Column
from skds.columns.convert import in_memory
from skds.columns.kinds import items_of
from skds.columns.lazy import Selected
from skds.columns.ragged import as_ragged
from skds.columns.reading import chunks
from skds.formats.base import ColumnFilter
from skds.formats.friends.files import sampled_digest
from skds.formats.opening import Opening
from skds.keys import Key, name_of
from skds.ops.labels import rows_by_code
from skds.ops.origins import ENTRY, FILE, collections_of, file_names
from skds.ops.tables import Table
from skds.schema import Schema
from skds.values import Array


@dataclass
class _Evidence:
    """How a field compares with the stored one, over all rows so far."""

    has_lengths: bool = True  # those of the exploded lists
    is_equal: bool = True
    has_values: bool = True  # in any order within each row
    has_steps: bool = True  # it rises and falls from item to item as the stored one does
    steps: frozenset[float] = frozenset()  # the signs that occur among those

    def add(self, ours: Array, stored: Array, lengths: Array) -> None:
        rows = np.repeat(np.arange(len(lengths)), lengths)
        pair = ours.astype(float), stored.astype(float)
        with np.errstate(invalid="ignore"):
            steps = [np.nan_to_num(np.sign(np.diff(v)))[np.diff(rows) == 0] for v in pair]
        self.steps = self.steps.union(np.unique(steps[1]).tolist())
        self.has_steps &= np.array_equal(*steps)
        if not np.array_equal(*pair, equal_nan=True):
            self.is_equal = False
            if self.has_values:
                new, old = (values[np.lexsort((values, rows))] for values in pair)
                self.has_values = np.array_equal(new, old, equal_nan=True)

    @property
    def is_reordered(self) -> bool:
        return self.has_values and not self.is_equal

    @property
    def proves_order(self) -> bool:
        # A constant proves nothing, and new values that only fall may have been sorted again.
        is_telling = self.steps != {0} if self.is_equal else self.steps >= {-1, 1}
        return self.has_lengths and self.has_steps and (is_telling or not self.steps)


def holds_stored_items(schema: Schema, table: Table, lists: Iterable[Key], lengths: Array) -> bool:
    """Tell whether the lists have the stored lengths, and a field proves the stored order."""
    names = {key: collections_of(schema, key - table.tags) for key in lists}
    collections = set[str]().union(*names.values())
    keys = [key for key in names if not schema.meaning(key).is_stored]
    if not (is_proved := len(keys) < len(names)):
        keys = [k for k in table.columns if collections_of(schema, k - table.tags) & collections]
    fields = {
        _words(key - table.tags) - collections: column
        for key in keys
        if _holds_numbers(column := table.columns[key])
    }
    known = schema.meaning(table.tags | ENTRY).collections
    tried = {name: {field: _Evidence() for field in fields} for name in known if fields}
    tried = {name: each for name, each in tried.items() if name in collections or not is_proved}
    if not tried:
        return is_proved
    for rows, stored in _stored_lists(schema, table):
        for name, each in list(tried.items()):
            tried[name] = {f: evidence for f, evidence in each.items() if f | {name} in stored}
            if not all(
                _compare(evidence, lengths[rows], Selected(fields[f], rows), stored[f | {name}])
                for f, evidence in tried[name].items()
            ):
                del tried[name]
        if not any(tried.values()):
            break
    return any(
        (is_proved or any(field.proves_order for field in each.values()))
        and not any(field.is_reordered for field in each.values())
        for each in tried.values()
    )


def _words(name: Key) -> frozenset[str]:
    """Spell ``Jet_pt`` and ``("Jet", "pt")`` alike."""
    return frozenset(re.split("[_/]", name_of(name)))


def _holds_numbers(column: Column) -> bool:
    return column.ndim == 2 and column.dtype.kind in "biuf"


def _stored_lists(schema: Schema, table: Table) -> Iterator[tuple[Array, Mapping[Key, Column]]]:
    """Yield the table's rows from each file, and the file's lists there if it is at hand."""
    names = file_names(schema)
    files, entries = (in_memory(table.columns[table.tags | name]) for name in (FILE, ENTRY))
    for name, unsorted in zip(names, rows_by_code(files, len(names)), strict=True):
        rows, source = unsorted[entries[unsorted].argsort()], schema.sources.get(name)
        if not len(rows):
            continue
        if not (source and source.rows and source.digest and source.digest == sampled_digest(name)):
            yield rows, {}
            continue
        opening = Opening(ColumnFilter(), source.format, False, None, None, {}, {})
        columns = opening(f"{name}:{source.inner}" if source.inner else name).entries
        lists = {key: column for key, column in columns.items() if _holds_numbers(column)}
        yield rows, {_words(key): Selected(column, entries[rows]) for key, column in lists.items()}


def _compare(evidence: _Evidence, lengths: Array, ours: Column, stored: Column) -> bool:
    """Add to the evidence, and tell whether the two have equally many items in each row."""
    done = 0
    for blocks in chunks(ours, stored):
        new, old = map(as_ragged, blocks)
        if not np.array_equal(new.lengths, old.lengths):
            return False
        evidence.has_lengths &= np.array_equal(new.lengths, lengths[done : done + len(new)])
        evidence.add(items_of(new), items_of(old), new.lengths)
        done += len(new)
    return True
