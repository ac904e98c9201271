"""Columns that number the names in an attribute: the source files, and the classes of folders.

Sets that are joined must count in one list, or a number would stand for another name.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skds.columns.convert import as_column
from skds.columns.lazy import Computed
from skds.keys import Key
from skds.schema import SchemaDict, schema_of, with_schema
from skds.skdict import Value

FILE, ENTRY = frozenset({"file"}), frozenset({"entry"})


class Numbering(NamedTuple):
    attr: str
    column: Key
    beside: Key  # a column that shows that skds made the other

    def names(self, data: Value) -> list[str]:
        names = schema_of(data).attrs.get(self.attr)
        is_ours = isinstance(names, list) and (self.beside == FILE or self.beside in data)
        return names if names and is_ours and all(isinstance(name, str) for name in names) else []

    def joined(self, *sets: object) -> list[str]:
        """The names of all sets. Those of the first keep their numbers."""
        names: list[str] = []
        for own in map(self.names, sets):
            known = set(names)
            names += [name for name in own if name not in known]
        return names

    def renumbered(self, data: Value, names: list[str]) -> Value:
        """`data` with its columns counting in `names`, if it has any."""
        own = self.names(data)
        if not isinstance(data, SchemaDict) or own in ([], names):
            return data
        keys: list[Key] = [key for key in data if key >= self.column]
        if not keys:
            return data
        entries = dict(data.items())
        if own != names[: len(own)]:
            places = {name: place for place, name in enumerate(names)}
            numbers = np.array([places[name] for name in own])
            entries |= {key: Computed(numbers.take, as_column(key, data[key])) for key in keys}
        schema = schema_of(data)
        return with_schema(data, replace(schema, attrs=schema.attrs | {self.attr: names}), entries)


FILES = Numbering("files", FILE, FILE)
NUMBERINGS = FILES, Numbering("classes", frozenset({"y"}), frozenset({"path"}))
