"""Applying a user's function to a table, a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from skds.columns.base import outward
from skds.columns.reading import chunk_slices, read_runs
from skds.errors import warn
from skds.keys import Key, Keys, listing, show
from skds.ops.tables import Table, Tables
from skds.progress import progress
from skds.skdict import SKDict, Value

if TYPE_CHECKING:
    from skds.sets.kinds import DSS


def tables_to_map(source: Tables, over: Keys) -> list[Table]:
    tables = source.over(over)
    is_doubtful = (
        len(tables) > 1
        and over is None
        and not any(table.tags & (source.schema.declared | {"train"}) for table in tables)
        and {(len(table.columns), table.rows) for table in tables} == {(1, tables[0].rows)}
    )
    if is_doubtful:
        warn(
            f"{listing(show(table.tags) for table in tables)} are taken for parts, each with rows "
            "of its own. If they are columns of one table, name its group with over=."
        )
    return tables


def mapped_chunks(
    table: Table, func: Callable[[Value], Value], chunk_class: "type[DSS]"
) -> Iterator[dict[Key, Value]]:
    names = [key - table.tags or key for key in table.columns]
    columns = list(table.columns.values())
    with progress("Mapping", table.rows) as advance:
        runs = list(chunk_slices(*columns)) or [slice(0, 0)]
        # Row numbers give copies, which func may change in place.
        for blocks in read_runs(columns, (np.arange(run.start, run.stop) for run in runs)):
            result = func(chunk_class(zip(names, map(outward, blocks), strict=True)))
            if not isinstance(result, Mapping):
                raise TypeError(f"func must return a mapping of arrays, got {type(result)}.")
            yield dict(SKDict({table.tags: result}).items())
            advance(len(blocks[0]))
