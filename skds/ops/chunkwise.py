"""Applying a user's function to a table, a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from skds.columns.base import Column, chunk_slices, read
from skds.columns.convert import as_columns
from skds.keys import Key
from skds.ops.parts import Table
from skds.progress import progress
from skds.skdict import SKDict


def mapped_chunks(
    table: Table, func: Callable[[Any], Any], chunk_class: Any
) -> Iterator[dict[Key, Column]]:
    with progress("Mapping", table.rows) as advance:
        for run in list(chunk_slices(*table.columns.values())) or [slice(0, 0)]:
            rows = np.arange(run.start, run.stop)  # a copy, which func may change in place
            chunk = chunk_class((k - table.tags, read(c, rows)) for k, c in table.columns.items())
            result = func(chunk)
            if not isinstance(result, Mapping):
                raise TypeError(f"func must return a mapping of arrays, got {type(result)}.")
            yield as_columns(SKDict({table.tags: result}))
            advance(len(rows))
