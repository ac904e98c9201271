"""Saving to a directory, at once or batch by batch."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skds.columns.base import Column
from skds.columns.convert import as_column, as_columns, has_rows
from skds.keys import Key, listing, shared_keys
from skds.ops.parts import USUAL_PARTS, part_tables
from skds.progress import Advance, progress
from skds.skdict import SKDict
from skds.storage.commit import Snapshot, commit, staging
from skds.storage.manifest import (
    MANIFEST,
    File,
    Manifest,
    Namer,
    StorageError,
    check_separator,
    stored_tags,
)
from skds.storage.npy import EntryWriter, header, raw_bytes, refuse_unstorable
from skds.storage.reading import key_from_name
from skds.storage.scratch import in_pieces


def storable(data: Mapping[Key, Any]) -> dict[Key, Column]:
    """The entries as columns, or as 0-d arrays if single values, checked before any is written."""
    checked = {}
    for key, value in data.items():
        stored_tags(key)
        single = not has_rows(value) and not isinstance(value, tuple)
        checked[key] = np.asanyarray(value) if single else as_column(key, value)
        refuse_unstorable(key, checked[key][None] if single else checked[key])
    return checked


class _Save:
    """One save, from the first staged file to the commit. Its caller holds the lock."""

    def __init__(self, folder: Path, sep: str, clean: bool, force: bool) -> None:
        self._folder, self._sep, self._clean, self._force = folder, sep, clean, force
        self._snapshot = Snapshot.of(folder.parent)
        try:
            self._old = self._snapshot.manifest()
        except StorageError as error:
            if not (clean and force):
                raise StorageError(f"{error} To replace the set, pass force=True.") from error
            self._old = Manifest()
        self._kept: dict[Key, list[File]] = {}
        self._obsolete: list[str] = []
        self._writers: dict[Key, EntryWriter] = {}
        self._paths: dict[Key, list[Path]] = {}

    def begin(self, entries: Mapping[Key, Column]) -> None:
        """Settle the file names and what they displace, and create the empty files."""
        if not self._clean:
            self._kept = {k: files for k, files in self._old.entries.items() if k not in entries}
        kept_names = [file.name for files in self._kept.values() for file in files]
        namer = Namer(self._sep, kept_names)
        stems = {key: namer.stem(key) for key in entries}
        names = {key: (f"{stem}.npy", f"{namer.offsets(stem)}.npy") for key, stem in stems.items()}
        self._claim({name.casefold() for pair in names.values() for name in pair}, entries)
        for key, column in entries.items():
            path, offsets_path = (self._folder / name for name in names[key])
            if isinstance(column, np.ndarray) and not column.ndim:
                path.write_bytes(header(column.dtype, ()) + raw_bytes(column))
                self._paths[key] = [path]
            else:
                self._writers[key] = EntryWriter(key, column, path, offsets_path, mode=0o666)
                self._paths[key] = self._writers[key].paths

    def _claim(self, names: set[str], entries: Mapping[Key, Column]) -> None:
        replaced = [
            f for k, files in self._old.entries.items() if k not in self._kept for f in files
        ]
        foreign = [
            name
            for name in self._snapshot.unlisted(self._old)
            if self._clean or name.casefold() in names or key_from_name(name, self._sep) in entries
        ]
        self._obsolete = foreign + [file.name for file in replaced]
        if not self._force and (others := foreign + [f.name for f in replaced if self._edited(f)]):
            raise FileExistsError(
                f"Saving to {self._snapshot.directory} would delete {listing(others)}, which skds "
                "did not write or which changed since. Choose another folder, or pass force=True."
            )

    def _edited(self, file: File) -> bool:
        path = self._snapshot.directory / file.name
        if not path.exists():
            return False
        saved = (self._snapshot.directory / MANIFEST).stat().st_mtime_ns
        return path.stat().st_mtime_ns >= saved and File.describe(path) != file

    def append(self, entries: Mapping[Key, Column], advance: Advance = lambda rows: None) -> None:
        for key, writer in self._writers.items():
            for piece in in_pieces(key, entries[key], self._folder / "scratch"):
                writer.append(piece, advance)

    def commit(self, parts: Key) -> None:
        entries = {} if self._clean else dict(self._old.entries)
        total = sum(path.stat().st_size for paths in self._paths.values() for path in paths)
        with progress("Checksumming", total, "B") as advance:
            for key, paths in self._paths.items():
                entries[key] = [File.describe(path) for path in paths]
                advance(sum(file.bytes for file in entries[key]))
        parts |= frozenset() if self._clean else self._old.parts
        manifest = Manifest(entries, parts, secrets.token_hex(8))
        commit(self._snapshot.directory, manifest, self._obsolete)


def save(
    data: Mapping[Key, Any], parts: Key, directory: Path, sep: str, clean: bool, force: bool
) -> None:
    check_separator(sep)
    entries = storable(data)
    with staging(directory) as folder:
        saving = _Save(folder, sep, clean, force)
        saving.begin(entries)
        with progress("Saving", sum(len(c) for c in entries.values() if c.ndim)) as advance:
            saving.append(entries, advance)
        saving.commit(parts)


class Appender:
    """Adds rows to a directory that `DSS.appender` opened."""

    def __init__(self, saving: _Save) -> None:
        self._saving: _Save | None = saving
        self._keys: list[Key] = []
        self._parts: Key = frozenset()

    def append(self, batch: Any = (), /, **entries: Any) -> None:
        """Write one batch, given as a mapping or by keyword, with the keys of the first."""
        saving = self._open()
        columns = storable(as_columns(SKDict(batch, **entries)))
        parts = self._parts | getattr(batch, "_parts", USUAL_PARTS)
        if not part_tables(SKDict(columns), parts):
            raise ValueError("The batch has no entries.")
        shared_keys({"the first batch": self._keys or columns, "this batch": columns})
        self._saving = None  # a failure from here on leaves the entries out of step
        if not self._keys:
            saving.begin(columns)
        saving.append(columns)
        self._saving, self._keys, self._parts = saving, list(columns), parts

    def _open(self) -> _Save:
        if self._saving is None:
            raise RuntimeError("This appender is finished, or an append failed. Open a new one.")
        return self._saving


@contextmanager
def appending(directory: Path, sep: str, clean: bool, force: bool) -> Iterator[Appender]:
    check_separator(sep)
    with staging(directory) as folder:
        appender = Appender(_Save(folder, sep, clean, force))
        try:
            yield appender
            if not appender._keys:
                raise ValueError(f"No batch was appended, so {directory} is left as it was.")
            appender._open().commit(appender._parts)
        finally:
            appender._saving = None
