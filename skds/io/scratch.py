"""Temporary files that live as long as the arrays mapped from them."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from skds import budgets
from skds.arguments import PathLike
from skds.columns.base import Column, places_of
from skds.columns.chunking import by_stored_order, stored_order, thinness
from skds.columns.convert import as_column
from skds.columns.lazy import Selected, select
from skds.columns.mapped import adopt
from skds.columns.pages import mapping_of
from skds.columns.passes import map_blocks
from skds.columns.planning import chunked_bytes
from skds.columns.scattered import by_stretch, dealt_out, is_scattered
from skds.columns.sizes import stored_bytes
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
    if chunked_bytes(column):
        return spill_all({key: column}, folder)[key]
    return _spill_pieces(key, in_pieces(key, column, folder), folder)


def _spill_pieces(key: Key, pieces: Iterable[Column], folder: PathLike | None) -> Column:
    return spill_batches(({key: piece} for piece in pieces), folder)[key]


def _outgrows_memory(column: Column) -> bool:
    return len(column) * stored_bytes([column]) > budgets.HELD_CHUNK_BYTES // 2


def read_in_lots(
    columns: Mapping[Key, Column], folder: PathLike | None, executor: Executor | None = None
) -> Iterator[Iterator[dict[Key, Value]]]:
    """Whole columns in pieces. Those that share their rows come together, and share the work."""
    scattered = {key: column for key, column in columns.items() if is_scattered(column)}
    for key, column in scattered.items():
        yield map(partial(_named, key), in_pieces(key, column, folder))
    for lot, order in by_stored_order({k: c for k, c in columns.items() if k not in scattered}):
        if order is not None and any(map(_outgrows_memory, lot.values())):
            by_chunk = _blocks({key: Selected(c, order) for key, c in lot.items()}, executor)
            stored = select(spill_batches(by_chunk, folder), places_of(order))
            yield from read_in_lots(stored, folder)
        else:
            yield _blocks(lot, executor)


def _named(key: Key, piece: Value) -> dict[Key, Value]:
    return {key: piece}


def _blocks(columns: Mapping[Key, Column], executor: Executor | None) -> Iterator[dict[Key, Value]]:
    own = list(columns.values())
    pieces = map_blocks(lambda *blocks: blocks, own, executor, widen=thinness(own))
    for blocks in pieces if len(own[0]) else [own]:
        yield dict(zip(columns, blocks, strict=True))


def spill_all(columns: Mapping[Key, Column], folder: PathLike | None) -> dict[Key, Column]:
    found: dict[Key, Column] = {}
    with progress("Writing", sum(map(len, columns.values()))) as advance:

        def counted(pieces: Iterable[dict[Key, Value]]) -> Iterator[dict[Key, Value]]:
            for piece in pieces:
                yield piece
                advance(sum(map(len, piece.values())))

        for lot in read_in_lots(columns, folder):
            found |= spill_batches(counted(lot), folder)
    return found


def in_stored_order(key: Key, column: Column, folder: PathLike | None) -> Column:
    """`column`, through a scratch file if its rows would be slow to read one run after another."""
    return spill(key, column, folder) if is_out_of_order(column) else column


def is_out_of_order(column: Column) -> bool:
    return is_scattered(column) or (_outgrows_memory(column) and stored_order(column) is not None)


def in_pieces(key: Key, column: Value, folder: PathLike | None) -> Iterator[Value]:
    """The rows of `column` in pieces that are quick to read, if need be through a scratch file."""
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
