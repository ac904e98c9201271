"""The columns ``file`` and ``entry``, which tie each row to its place in a source file."""

from dataclasses import replace

import numpy as np

from skds.columns.convert import as_column
from skds.columns.lazy import Computed
from skds.keys import Key
from skds.schema import SchemaDict, schema_of, with_schema
from skds.skdict import Value

FILE, ENTRY = frozenset({"file"}), frozenset({"entry"})


def files_of(data: object) -> list[str]:
    """The source files of a set that was opened with ``origin=True``."""
    files = schema_of(data).attrs.get("files")
    return files if isinstance(files, list) and all(isinstance(f, str) for f in files) else []


def joined_files(*sets: object) -> list[str]:
    """The files of all sets. Those of the first keep their numbers."""
    files: list[str] = []
    for own in map(files_of, sets):
        known = set(files)
        files += [file for file in own if file not in known]
    return files


def renumbered(data: Value, files: list[str]) -> Value:
    """`data` with its ``file`` columns counting in `files`, if it has any."""
    own = files_of(data)
    if not isinstance(data, SchemaDict) or own in ([], files):
        return data
    keys: list[Key] = [key for key in data if key >= FILE]
    if not keys:
        return data
    entries = dict(data.items())
    if own != files[: len(own)]:
        places = {file: place for place, file in enumerate(files)}
        numbers = np.array([places[file] for file in own])
        entries |= {key: Computed(numbers.take, as_column(key, data[key])) for key in keys}
    schema = schema_of(data)
    return with_schema(data, replace(schema, attrs=schema.attrs | {"files": files}), entries)
