"""Copies of the rows that an order draws so often that their chunks are not decoded each time."""

from collections.abc import Mapping
from contextlib import suppress

from skds import budgets
from skds.columns.base import Column, row_bytes
from skds.columns.convert import all_in_memory
from skds.columns.lazy import select
from skds.columns.planning import chunked_bytes
from skds.io.scratch import spill_all
from skds.keys import Key
from skds.values import Array


def pinned_copies(columns: Mapping[Key, Column], rows: Array) -> dict[Key, Column]:
    """Copy some rows of the chunked columns into memory, or into scratch files if they are many."""
    copies = select({key: column for key, column in columns.items() if chunked_bytes(column)}, rows)
    if len(rows) * sum(map(row_bytes, copies.values())) > budgets.PINNED_BYTES:
        with suppress(TypeError):  # Python objects other than text cannot be written.
            return spill_all(copies, None)
    return all_in_memory(copies)
