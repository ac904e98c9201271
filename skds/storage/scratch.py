"""Temporary files that live as long as the arrays mapped from them."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from skds.columns.base import Column
from skds.columns.pages import mapping_of
from skds.columns.ragged import Ragged
from skds.columns.scattered import by_stretch, dealt_out, is_scattered
from skds.keys import Key, name_of, shared_keys
from skds.progress import progress
from skds.storage.npy import EntryWriter
from skds.storage.reading import open_npy

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child only borrows the file
        path.unlink(missing_ok=True)


def _mapped(path: Path) -> Any:
    array = open_npy(path, mmap_mode="r+")
    weakref.finalize(mapping_of(array), _remove, path, os.getpid())
    return array


def spill_batches(
    batches: Iterable[Mapping[Key, Column]], folder: PathLike | None
) -> dict[Key, Column]:
    """Write batches end to end into scratch files, and map those."""
    parent = as_path(tempfile.gettempdir() if folder is None else folder)
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"skds-{secrets.token_hex(8)}-"
    writers: dict[Key, EntryWriter] = {}
    try:
        for batch in batches:
            shared_keys({"the first chunk": writers or batch, "a later one": batch})
            for key, column in batch.items():
                if key not in writers:
                    stem = parent / f"{prefix}{len(writers)}"
                    writers[key] = EntryWriter(
                        key,
                        column,
                        stem.with_suffix(".npy"),
                        stem.with_suffix(".offsets.npy"),
                        mode=0o600,
                    )
                with progress(f"Writing {name_of(key)}", len(column)) as advance:
                    writers[key].append(column, advance)
        arrays = {key: list(map(_mapped, writer.paths)) for key, writer in writers.items()}
    except BaseException:
        for path in parent.glob(f"{prefix}*"):
            path.unlink(missing_ok=True)
        raise
    return {key: Ragged._unchecked(*a) if len(a) > 1 else a[0] for key, a in arrays.items()}


def spill(key: Key, column: Column, folder: PathLike | None) -> Column:
    return _spill_pieces(key, in_pieces(key, column, folder), folder)


def _spill_pieces(key: Key, pieces: Iterable[Column], folder: PathLike | None) -> Column:
    return spill_batches(({key: piece} for piece in pieces), folder)[key]


def in_pieces(key: Key, column: Column, folder: PathLike | None) -> Iterator[Column]:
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
