"""Saving to a directory, at once or batch by batch."""

import os
import secrets
import threading
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NoReturn

import numpy as np

from skds.columns.base import Column
from skds.columns.convert import as_columns
from skds.columns.kinds.base import Form
from skds.columns.view import LazyColumn
from skds.errors import StorageError
from skds.formats.npy.guards import refuse_dropping, refuse_misaligning, refuse_restarting
from skds.formats.npy.reading import load
from skds.formats.overwriting import (
    RowCounts,
    Sources,
    is_source,
    refuse_less,
    refuse_replacing_piece,
    source_files,
)
from skds.io.checksums import file_pieces, matches
from skds.io.commit import Snapshot, commit, staging
from skds.io.entries import EntryWriter, naming_failures, storable
from skds.io.manifest import (
    PLAIN_ARRAY,
    Entry,
    Manifest,
    Namer,
    SavedFile,
    check_separator,
    file_name,
    key_from_name,
)
from skds.io.npy_file import header, raw_bytes
from skds.io.paths import naming_full_disk, refuse_in_use
from skds.io.scratch import read_in_lots
from skds.keys import Key, listing, shared_keys, show
from skds.meaning import NO_MEANING
from skds.ops.conforming import conformed, with_pandas_meanings
from skds.ops.drafts import Result
from skds.ops.leaks import stored_schema
from skds.ops.tables import Tables
from skds.progress import Advance, progress
from skds.schema import Schema, schema_of
from skds.skdict import Entries, SKDict, Value


class Staged:
    """The files of some entries, written to one folder and not yet part of a set."""

    def __init__(self, folder: Path, entries: Mapping[Key, Column], namer: Namer) -> None:
        self.keys, self._folder = list(entries), folder
        self._writers: dict[Key, EntryWriter] = {}
        self._singles: dict[Key, Path] = {}
        for key, column in entries.items():
            stem = namer.stem(key)
            if column.ndim:
                self._writers[key] = EntryWriter(key, column, folder / stem, mode=0o666)
                continue
            self._singles[key] = folder / file_name(stem, "")
            with naming_failures(key, folder):
                self._singles[key].write_bytes(
                    header(column.dtype, ()) + raw_bytes(np.asarray(column))
                )

    def append(
        self,
        entries: Mapping[Key, Value],
        advance: Advance = lambda rows: None,
        executor: Executor | None = None,
    ) -> None:
        lazy = {key: entries[key] for key in self._writers if isinstance(entries[key], LazyColumn)}
        plain = {key: entries[key] for key in self._writers if key not in lazy}
        lots = read_in_lots(lazy, self._folder / "scratch", executor)
        for piece in chain([plain], chain.from_iterable(lots)):
            for key, value in piece.items():
                self._writers[key].append(value, advance)

    def _stored(self, key: Key) -> tuple[Form, list[Path]]:
        if key in self._singles:
            return PLAIN_ARRAY, [self._singles[key]]
        return self._writers[key].form, list(self._writers[key].paths.values())

    @property
    def rows(self) -> dict[Key, int]:
        return {key: writer.rows for key, writer in self._writers.items()}

    @property
    def paths(self) -> list[Path]:
        return [path for key in self.keys for path in self._stored(key)[1]]

    def finished(self) -> dict[Key, Entry]:
        """The entries for a manifest, once each has been seen to load."""
        for key, writer in self._writers.items():
            if len(writer.column()) != writer.rows:
                raise StorageError(f"{show(key)} does not read back with its {writer.rows} rows.")
        entries = {}
        with progress("Checksumming", sum(p.stat().st_size for p in self.paths), "B") as advance:
            for key in self.keys:
                form, paths = self._stored(key)
                entries[key] = Entry(form, [SavedFile.describe(path) for path in paths])
                advance(sum(file.bytes for file in entries[key].files))
        return entries


class _Save:
    """One save, from the first staged file to the commit. Its caller holds the lock."""

    def __init__(self, folder: Path, sep: str, clean: bool | None, force: bool) -> None:
        self._folder, self._sep, self._force = folder, sep, force
        self._clean = clean is None or bool(clean)
        self._may_lose = force or bool(clean)
        self._snapshot = Snapshot.of(folder.parent)
        try:
            self._old = self._snapshot.manifest()
        except StorageError as error:
            if not (self._clean and force):
                raise StorageError(f"{error} To replace the set, pass force=True.") from error
            self._old = Manifest()

    def begin(self, entries: Mapping[Key, Column]) -> Staged:
        """Create the empty files, and see that all which they displace may go."""
        if self._clean and not self._may_lose:
            refuse_dropping(self._snapshot.directory, self._old.entries, entries)
        kept = [] if self._clean else [e for k, e in self._old.entries.items() if k not in entries]
        staged = Staged(
            self._folder, entries, Namer(self._sep, (f.name for e in kept for f in e.files))
        )
        self._obsolete(staged)
        if not self._force:
            self._refuse_deleting(
                [file.name for file in self._replaced(staged) if self._is_edited(file)]
            )
        return staged

    def _replaced(self, staged: Staged) -> list[SavedFile]:
        gone = self._old.entries.keys() if self._clean else self._old.entries.keys() & staged.keys
        return [file for key in gone for file in self._old.entries[key].files]

    def _obsolete(self, staged: Staged) -> list[str]:
        names, keys = {path.name.casefold() for path in staged.paths}, set(staged.keys)
        foreign = [
            name
            for name in self._snapshot.unlisted(self._old)
            if self._clean or name.casefold() in names or key_from_name(name, self._sep) in keys
        ]
        if not self._force:
            self._refuse_deleting(foreign)
        obsolete = foreign + [file.name for file in self._replaced(staged)]
        refuse_in_use([self._snapshot.directory / name for name in obsolete])
        return obsolete

    def _refuse_deleting(self, names: list[str]) -> None:
        if names:
            raise FileExistsError(
                f"Saving to {self._snapshot.directory} would delete {listing(names)}, which skds "
                "did not write or which changed since. Choose another folder, or pass force=True."
            )

    def _is_edited(self, file: SavedFile) -> bool:
        path = self._snapshot.directory / file.name
        return path.exists() and not matches(file_pieces(path), file.checksum)

    def check_rows(self, rows: RowCounts, schema: Schema, sources: Sources) -> None:
        """Refuse row counts that would cut the set's own source, or misalign a merged table."""
        directory = self._snapshot.directory
        if self._may_lose or not self._old.entries:
            return
        is_own_source = is_source(directory, sources)
        if self._clean and not is_own_source:
            return
        saved = self._saved_rows()
        if not self._clean:
            refuse_misaligning(directory, saved, rows, self._merged(schema, rows))
        if is_own_source:
            replaced = {key: count for key, count in saved.items() if key in rows}
            remedy = "clean=True" if self._clean else "force=True"
            refuse_less(directory, replaced, rows, remedy)
            if replaced:
                refuse_replacing_piece(directory, sources, rows, remedy)

    def check_appending(self, rows: RowCounts) -> None:
        """Refuse a merge that the user may take for adding rows."""
        if self._old.entries and not (self._clean or self._may_lose):
            refuse_restarting(self._snapshot.directory, self._saved_rows(), rows, self._old.schema)

    def _saved_rows(self) -> RowCounts:
        try:
            _, entries = load(self._snapshot.directory, self._sep, False, {"mmap_mode": "r"})
        except OSError:  # The save may be meant to mend the set.
            return {}
        return {key: len(value) for key, value in entries.items() if value.ndim}

    def _merged(self, schema: Schema, keys: Collection[Key]) -> Schema:
        """Merge a schema into the saved one. The newer value of an attribute wins."""
        old = self._old.schema
        old = old if schema.recipe else old.changing(self._old.entries.keys() & keys)
        old = replace(old, attrs=old.attrs | schema.attrs).noting(dict.fromkeys(keys, NO_MEANING))
        return old.merged(schema)

    def commit(self, staged: Staged, schema: Schema) -> None:
        entries = ({} if self._clean else self._old.entries) | staged.finished()
        schema = schema if self._clean else self._merged(schema, staged.keys)
        manifest = Manifest(entries, schema, secrets.token_hex(8))
        with naming_full_disk(self._snapshot.directory):
            commit(self._snapshot.directory, manifest, self._obsolete(staged))


def save(
    data: Mapping[Key, Value],
    directory: Path,
    sep: str,
    clean: bool | None,
    force: bool,
    executor: Executor | None = None,
) -> None:
    check_separator(sep)
    entries, schema = storable(data), stored_schema(data)
    schema.to_json()  # refuses what it cannot hold, before the long part
    rows = {key: len(column) for key, column in entries.items() if column.ndim}
    with staging(directory) as folder:
        saving = _Save(folder, sep, clean, force)
        staged = saving.begin(entries)
        saving.check_rows(rows, schema, source_files(data))
        with progress("Saving", sum(rows.values())) as advance:
            staged.append(entries, advance, executor)
        saving.commit(staged, schema)


class Appender:
    """Adds rows to a directory that `DSS.appender` opened, from any thread of its process."""

    def __init__(self, saving: _Save) -> None:
        self._saving: _Save | None = saving
        self._staged: Staged | None = None
        self._schema, self._sources = Schema(), dict[str, float]()
        self._owner, self._lock = os.getpid(), threading.Lock()

    def append(self, batch: Entries = (), /, **entries: Value) -> None:
        """Write one batch, given as a mapping or by keyword, with the keys of the first."""
        if os.getpid() != self._owner:
            self._refuse_other_process()
        values = SKDict(batch, **entries)
        columns = storable(as_columns(values))
        if not columns:
            raise ValueError("The batch has no entries.")
        with self._lock:
            saving, schema = self._open(), with_pandas_meanings(schema_of(batch), values)
            Tables(columns, schema).row_counts()  # which refuses a table of unequal columns
            if self._staged is not None:
                shared_keys({"the first batch": self._staged.keys, "this batch": columns})
                written = Result(self._schema, {k: range(n) for k, n in self._staged.rows.items()})
                pieces = {"the earlier batches": written, "this batch": Result(schema, columns)}
                schema, sets = conformed(pieces)
                columns = sets["this batch"]
            else:
                saving.check_appending({key: len(column) for key, column in columns.items()})
            self._saving = None  # a failure from here on leaves the entries out of step
            self._staged = self._staged or saving.begin(columns)
            self._staged.append(
                {k: v if isinstance(v, list) else columns[k] for k, v in values.items()}
            )
            self._saving, self._schema = saving, schema
            self._sources |= source_files(batch if isinstance(batch, SKDict) else values)

    def _open(self) -> _Save:
        if self._saving is None:
            raise RuntimeError("This appender is finished, or an append failed. Open a new one.")
        return self._saving

    def _refuse_other_process(self) -> NoReturn:
        raise RuntimeError(
            "Only the process that opened an appender can use it. Let the others return their "
            "batches, and append those here."
        )

    def __reduce__(self) -> NoReturn:
        self._refuse_other_process()


@contextmanager
def appending(directory: Path, sep: str, clean: bool | None, force: bool) -> Iterator[Appender]:
    check_separator(sep)
    with staging(directory) as folder:
        appender = Appender(_Save(folder, sep, clean, force))
        try:
            yield appender
            if os.getpid() != appender._owner:
                appender._refuse_other_process()
            if appender._staged is None:
                raise ValueError(f"No batch was appended, so {directory} is left as it was.")
            saving = appender._open()
            saving.check_rows(appender._staged.rows, appender._schema, appender._sources)
            saving.commit(appender._staged, appender._schema)
        finally:
            appender._saving = None
