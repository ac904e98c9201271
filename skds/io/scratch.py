"""Temporary files that live as long as the arrays mapped from them."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from skds import budgets
from skds.arguments import PathLike
from skds.columns.base import Column
from skds.columns.chunking import sorted_by_chunk
from skds.columns.convert import as_column
from skds.columns.lazy import Selected
from skds.columns.mapped import adopt
from skds.columns.pages import mapping_of
from skds.columns.reading import LazyColumn, chunked_bytes
from skds.columns.scattered import by_stretch, dealt_out, is_scattered
from skds.io.entries import EntryWriter
from skds.io.npy_file import load_npy_file
from skds.io.paths import as_path
from skds.keys import Key, name_of, shared_keys
from skds.ops.tables import row_count
from skds.progress import progress
from skds.skdict import Value
from skds.system import remove_when_closed
from skds.values import Array


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child only borrows the file
        remove_when_closed(path)


def _mapped(path: Path) -> Array:
    array = adopt(cast(np.memmap, load_npy_file(path, {"mmap_mode": "r+"})), is_scratch=True)
    weakref.finalize(mapping_of(array), _remove, path, os.getpid())
    return array


def spill_batches(
    batches: Iterable[Mapping[Key, Value]], folder: PathLike | None
) -> dict[Key, Column]:
    """Write batches end to end into scratch files, and map those."""
    parent = as_path(tempfile.gettempdir() if folder is None else folder)
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"skds-{secrets.token_hex(8)}-"
    writers: dict[Key, EntryWriter] = {}
    try:
        for batch in batches:
            shared_keys({"the first chunk": writers or batch, "a later one": batch})
            for key, value in batch.items():
                if key not in writers:
                    stem = parent / f"{prefix}{len(writers)}"
                    writers[key] = EntryWriter(key, as_column(key, value), stem, mode=0o600)
                with progress(f"Writing {name_of(key)}", row_count(value) or 0) as advance:
                    writers[key].append(value, advance)
        return {key: writer.column(_mapped) for key, writer in writers.items()}
    except BaseException:
        for path in parent.glob(f"{prefix}*"):
            with suppress(OSError):
                path.unlink()
        raise


def spill(key: Key, column: Column, folder: PathLike | None) -> Column:
    return _spill_pieces(key, in_pieces(key, column, folder), folder)


def _spill_pieces(key: Key, pieces: Iterable[Column], folder: PathLike | None) -> Column:
    return spill_batches(({key: piece} for piece in pieces), folder)[key]


def _sorted_by_chunk_if_large(column: Column) -> tuple[Column, Array] | None:
    return (
        sorted_by_chunk(column)
        if len(column) * chunked_bytes(column) > budgets.HELD_CHUNK_BYTES // 2
        else None
    )


def in_stored_order(key: Key, column: Column, folder: PathLike | None) -> Column:
    """`column`, through a scratch file if its rows would be slow to read one run after another."""
    return spill(key, column, folder) if is_out_of_order(column) else column


def is_out_of_order(column: Column) -> bool:
    return is_scattered(column) or _sorted_by_chunk_if_large(column) is not None


def in_pieces(key: Key, column: Value, folder: PathLike | None) -> Iterator[Value]:
    """The rows of `column` in pieces that are quick to read, if need be through a scratch file."""
    if isinstance(column, LazyColumn) and (found := _sorted_by_chunk_if_large(column)):
        by_chunk, places = found
        stored = _spill_pieces(key, [by_chunk], folder)
        yield from in_pieces(key, Selected(stored, places), folder)
        return
    if not is_scattered(column):
        yield column
        return
    with progress(f"Reordering {name_of(key)}", 2 * len(column)) as advance:

        def counted(pieces: Iterable[Column]) -> Iterator[Column]:
            for piece in pieces:
                yield piece
                advance(len(piece))

        stored = _spill_pieces(key, counted(by_stretch(column)), folder)
        yield from counted(dealt_out(column, stored))
