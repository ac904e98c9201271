"""The result of a verb that moves rows, put together table by table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from skds.columns.base import Column
from skds.keys import EVERYTHING, Key, name_of
from skds.lineage import Lineage
from skds.meaning import NO_MEANING, Meaning
from skds.ops.tables import Table, Tables, refuse_existing
from skds.schema import Schema
from skds.skdict import Value


class Result(NamedTuple):
    """All that a new set is made of."""

    schema: Schema
    entries: Mapping[Key, Value]


class Draft:
    """Keeps what a set knows in step with its entries, so that no verb needs to."""

    def __init__(self, source: Tables) -> None:
        self._source = source
        self._entries: dict[Key, Value] = {}
        self._meanings: dict[Key, Meaning] = dict(source.schema.meanings)
        self._lineages: dict[Key, Lineage] = dict(source.schema.lineages)
        self._replaced: set[Key] = set()
        self._tables: set[Key] = set()
        self._parts: Key = EVERYTHING

    def put(
        self,
        table: Table,
        columns: Mapping[Key, Column],
        lineage: Lineage,
        part: Key = EVERYTHING,
        is_apart: bool = True,
    ) -> None:
        """Put new rows in a table's place, or into one `part` of it.

        With that the table `is_apart` from any other that it might have shared its rows with.
        """
        if self._replaced.isdisjoint(table.columns):
            self._retire(table)
        # A lone group is noted under its name, in case other groups are put beside it later.
        outer = self._source.schema.outer.intersection(*table.columns)
        self._lineages[table.tags | outer | part] = lineage
        self._tables.add(table.tags if is_apart else EVERYTHING)
        self._parts |= part
        self._entries |= (
            {key | part: column for key, column in columns.items()} if part else columns
        )
        if part and self._meanings:
            meant = columns.keys() & self._meanings.keys()
            self._meanings |= {key | part: self._meanings[key] for key in meant}

    def _retire(self, table: Table) -> None:
        """Drop a table's old entries, and what was known of its rows."""
        self._replaced.update(table.columns)
        if self._lineages.pop(table.tags, None) is None and self._source.schema.lineages:
            for tags in self._source.schema.tables_within(EVERYTHING.union(*table.columns)):
                if table.tags < tags:
                    self._lineages.pop(tags, None)

    def note(self, meanings: Mapping[Key, Meaning]) -> None:
        """Give entries new meanings, before they are put."""
        self._meanings |= meanings

    def result(self, keeps_others: bool = True) -> Result:
        """Finish the set. It may keep the entries that no table has replaced."""
        data, schema = dict(self._source.data.items()), self._source.schema
        others = {k: v for k, v in data.items() if keeps_others and k not in self._replaced}
        refuse_existing(others, self._entries)
        entries = self._entries | others
        meanings = {
            key: meaning for key, meaning in self._meanings.items() if meaning is not NO_MEANING
        }
        if keeps_others and not self._parts:  # The entries stay in their order.
            entries = data | entries
        schema = schema.dividing(EVERYTHING.union(*self._tables)).declaring(self._parts)
        return Result(replace(schema, lineages=self._lineages, meanings=meanings), entries)


def column_names(table: Table, keys: Iterable[Key]) -> list[str]:
    """Name columns as `Lineage.cut_by` does, the same in every part and group."""
    return [name_of(key - table.tags) for key in keys]
