"""HDF5 files, whose groups become tags."""

import atexit
import sys
import threading
import traceback
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skds import budgets
from skds.arguments import optional_module
from skds.columns.base import Block, Column, offsets_of, read
from skds.columns.items import from_objects
from skds.columns.kinds import decoded
from skds.columns.kinds.base import Form
from skds.columns.ragged import ragged_of
from skds.columns.source import regular_borders
from skds.columns.stored import Refused
from skds.errors import StorageError
from skds.formats.archive import INDEX, ArchiveContents, listed_entries, naming_entry
from skds.formats.arrays import (
    ArraySource,
    Encoded,
    Raw,
    give_chunks,
    plain_attrs,
    units_of,
)
from skds.formats.base import ColumnFilter, Contents, FieldPath, contents, of_tree
from skds.formats.conventions import Conventions
from skds.formats.dimensions import is_bare_dimension, lined_up, netcdf_dimensions
from skds.formats.hdf5_links import OtherFiles, members_of, names_of_targets, refuse_broken_links
from skds.io.files import MOST_OPEN_FILES, File, Span
from skds.io.manifest import PLAIN_ARRAY
from skds.io.reader import Reader
from skds.io.stores import Store
from skds.keys import sorted_tags
from skds.schema import Schema, unit_in
from skds.skdict import Value
from skds.values import OBJECT, Array, DType, object_array

if TYPE_CHECKING:
    from h5py import Dataset, Group
    from h5py import File as OpenFile

_OLDER_FORMATS = {b"CDF": "netCDF-3", b"\x0e\x03\x13": "HDF4"}  # by their first bytes


@atexit.register
def _close_all() -> None:
    """Close skds's files, which HDF5 would do once Python has ended, by calling into Python.

    Only HDF5 knows them all, since a dataset keeps its file open after the file's object is gone.
    """
    if (loaded := sys.modules.get("h5py")) is None:
        return
    for item in loaded.h5f.get_obj_ids(types=loaded.h5f.OBJ_FILE | loaded.h5f.OBJ_DATASET):
        if item.valid and loaded.h5f.get_name(item).startswith(f"<{Reader.__module__}.".encode()):
            loaded.File(loaded.h5i.get_file_id(item)).close()


def _reader_of(file: File) -> Reader:
    """Return the file's reader, through which HDF5 takes no lock and keeps no descriptor."""
    return file.handle(Reader, lambda: Reader(file))


@lru_cache(MOST_OPEN_FILES)
def _handle_of(reader: Reader) -> "tuple[OpenFile, dict[Hashable, Any]]":
    """Open a file, with room for its datasets and types. This cache keeps them from being garbage.

    h5py keeps its lock while it waits for a remote read. If the thread that does the read
    collected an h5py object, it would wait for that lock in turn.
    """
    try:
        return h5py().File(reader, "r", rdcc_nbytes=0), {}
    except BaseException as error:
        # The error's frames hold HDF5's link to the reader, which must not outlive Python.
        traceback.clear_frames(error.__traceback__)
        raise


class _Dataset(ArraySource):
    """A dataset that h5py has to decode."""

    _others: Sequence[File] = ()

    def __init__(self, file: File, path: FieldPath, dataset: "Dataset", text: DType | None) -> None:
        super().__init__(file, path, dataset.shape, np.lib.format.drop_metadata(dataset.dtype))
        self._name, self._text = dataset.name, text
        self._is_elsewhere = bool(dataset.is_virtual or dataset.external)
        self._empty = self._block(dataset, 0, 0)
        self.can_crop = self.dtype.kind in "biufc" and not self._is_elsewhere
        self._has_chunks = dataset.chunks is not None
        rows = min(budgets.HDF5_UNCHUNKED_ROWS, budgets.HDF5_UNCHUNKED_BYTES // self.width)
        self.borders = regular_borders(len(self), (dataset.chunks or [rows])[0])

    def follow(self, dataset: "Dataset", may_fill: bool) -> None:
        """Find the other files that hold the values, and refuse to do without any."""
        if self._is_elsewhere and not self.is_remote:
            others = OtherFiles.of(dataset)
            others.refuse_absence(f"{self._name} of {self.file}", may_fill)
            paths = dict.fromkeys(path.as_posix() for path in others.paths)
            self._others = [File(self.file.store, path) for path in paths]

    def _nothing(self) -> Block:
        if self._is_elsewhere and self.is_remote:
            raise TypeError("its values lie in other files, which only a local file can lead to")
        return self._empty

    def version(self) -> object:
        return self._version_of([self.file, *self._others], self._name)

    def _block(self, dataset: "Dataset", start: int, stop: int) -> Block:
        return read_rows(dataset, slice(start, stop), self._text)

    def _rows(self, start: int, stop: int) -> Block:
        if self._is_elsewhere:
            with _open_local(self.file) as file:
                block = self._block(file[self._name], start, stop)
            for used in (self.file, *self._others):  # HDF5 fills in for a file that is gone.
                used.check()
            return block
        dataset, reader = self._open()
        with reader.ready(self._spans(dataset, start, stop)):
            return self._block(dataset, start, stop)

    @property
    def reads_apart(self) -> bool:  # type: ignore[override]
        return bool(self.dtype.names) and not (self.dtype.hasobject or self._is_elsewhere)

    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]:
        if not self.reads_apart:
            return super()._decoded(paths, runs)
        dataset, reader = self._open()
        with reader.ready(s for run in runs for s in self._spans(dataset, run.start, run.stop)):
            records = self._records(dataset, runs)
        return [self.field(records, path) for path in paths]

    def _records(self, dataset: "Dataset", runs: Sequence[range]) -> Array:
        """Read a compound type, which h5py's own indexing would translate anew for each call."""
        records = np.zeros((sum(map(len, runs)), *self.shape[1:]), self.dtype)
        pieces = np.split(records, np.cumsum(list(map(len, runs)))[:-1]) if records.size else []
        held, name = _handle_of(_reader_of(self.file))[1], ("type", self._name)
        # HDF5 serves one thread at a time. Taking long turns lets the others work meanwhile.
        with held.setdefault("turn", threading.Lock()):
            if name not in held:
                held[name] = h5py().h5t.py_create(dataset.dtype)
            for run, piece in zip(runs, pieces, strict=False):
                space = dataset.id.get_space()
                space.select_hyperslab((run.start, *[0] * (piece.ndim - 1)), piece.shape)
                dataset.id.read(h5py().h5s.create_simple(piece.shape), space, piece, held[name])
        return records

    def _open(self) -> "tuple[Dataset, Reader]":
        reader = _reader_of(self.file)
        handle, datasets = _handle_of(reader)
        if self._name not in datasets:
            datasets[self._name] = handle[self._name]
        return datasets[self._name], reader

    def crop(self, window: tuple[slice, ...]) -> Array:
        with self.file.decoding():
            return self._open()[0][window]

    def _spans(self, dataset: "Dataset", start: int, stop: int) -> list[Span]:
        if not self._has_chunks:
            return []
        places = self.file.handle(("chunks", self._name), lambda: _chunk_places(dataset))
        chunks = slice(*places[0].searchsorted([start, stop]))
        return list(zip(places[1, chunks].tolist(), places[2, chunks].tolist(), strict=True))


def _chunk_places(dataset: "Dataset") -> Array:
    """Find the first row, the first byte and the end of each chunk, as three sorted rows."""
    places: list[tuple[int, int, int]] = []
    dataset.id.chunk_iter(
        lambda c: places.append((c.chunk_offset[0], c.byte_offset, c.byte_offset + c.size))
    )
    return np.array(sorted(places), np.int64).reshape(-1, 3).T.copy()


def _source(
    file: File, path: FieldPath, dataset: "Dataset", is_ours: bool, choice: ColumnFilter
) -> ArraySource:
    """Make the source of a dataset that has rows. It is mapped if it lies there as in memory."""
    if not file.store.is_remote and dataset.file.filename != file.path:  # A link led there.
        file = File(file.store, dataset.file.filename)
    offset, dtype = dataset.id.get_offset(), dataset.dtype
    is_plain = _is_numeric(dtype) and dataset.id.get_type() == h5py().h5t.py_create(dtype)
    if offset is not None and is_plain and dataset.size and dataset.id.get_storage_size():
        raw = Raw(file, path, dataset.shape, np.lib.format.drop_metadata(dtype), offset)
        if (
            dtype.names
        ):  # Records are read in runs, so that their fields are stacked in large calls.
            raw.borders = regular_borders(len(raw), budgets.HDF5_UNCHUNKED_ROWS)
        return raw
    source = _Dataset(file, path, dataset, _text_type(dataset, is_ours))
    if any(map(choice.admits, source.paths())):
        source.follow(dataset, may_fill=choice.missing == "fill")
    return source


def _is_numeric(dtype: DType) -> bool:
    fields = dtype.names or ()
    return (
        all(_is_numeric(dtype[name].base) for name in fields) if fields else dtype.kind in "biufc"
    )


def _text_type(dataset: "Dataset", is_ours: bool) -> DType | None:
    """Return the type that text had when skds saved it."""
    return np.dtype(dataset.attrs["dtype"]) if is_ours and "dtype" in dataset.attrs else None


def _refusal(file: File, dataset: "Dataset") -> str | None:
    """Say why no array can hold a dataset's values, if that is so."""
    try:
        if h5py().check_ref_dtype(dataset.dtype) is not h5py().RegionReference:
            return None
        reason = "references to regions mean nothing outside the file"
    except (TypeError, ValueError) as error:
        reason = str(error)
    name = dataset.name.lstrip("/")
    return f"Cannot use {name!r} of {file}: {reason}. List the others in DSS.open(..., columns=)."


class _Entry(NamedTuple):
    """The datasets that hold one entry. There are several only for some kinds that skds saved."""

    tags: tuple[Hashable, ...]
    form: Form
    datasets: "list[Dataset]"

    @property
    def path(self) -> FieldPath:
        return tuple(map(str, self.tags))


class _Tree:
    """The entries within a group of an open file, as lazy columns or as whole values."""

    def __init__(self, file: File, root: "Group", choice: ColumnFilter) -> None:
        members = members_of(root, str(file))
        refuse_broken_links(members, choice, str(file))
        self._file, self._choice, self._attrs = file, choice, root.attrs
        self._is_ours = INDEX in root.attrs  # `attrs.get` would take a damaged index for none.
        decode = choice.decode and not self._is_ours
        index = root.attrs[INDEX] if self._is_ours else "[]"
        self._dimensions = netcdf_dimensions(members.attributes) if decode else {}
        bare = {name for name in self._dimensions if is_bare_dimension(members.attributes[name])}
        stored = [name for name in members.datasets if name not in bare]
        named = self._dimensions.keys() & stored
        arrays = {name: (members.datasets[name].dtype, self._dimensions[name]) for name in named}
        self._conventions = Conventions(members.attributes, arrays, file, decode)
        self._schema, listed = listed_entries(index, stored, "/", file)
        self._entries = {
            key: _Entry(
                tuple(sorted_tags(key) if self._is_ours else filter(None, names[0].split("/"))),
                form,
                [members.datasets[name] for name in names],
            )
            for key, (names, form) in listed.items()
        }

    def columns(self) -> Contents:
        """Give a column for each field. The single values of other writers become attributes."""
        attrs = {name: value for name, value in plain_attrs(self._attrs).items() if name != INDEX}
        columns: list[tuple[tuple[Hashable, ...], Column]] = []
        sources: list[tuple[_Entry, ArraySource]] = []
        for entry in self._entries.values():
            first = entry.datasets[0]
            if refusal := _refusal(self._file, first):
                if first.shape and self._choice.admits(entry.tags):
                    columns.append((entry.tags, Refused(len(first), refusal)))
            elif first.shape:
                sources.append((entry, self._entry_source(entry)))
            elif not self._is_ours:
                value = None if first.shape is None else read_rows(first, ())
                attrs |= plain_attrs({"/".join(entry.path): value})
            elif self._choice.admits(entry.tags):
                columns.append((entry.tags, self._value(first, is_mapped=False)))
        give_chunks(source for _, source in sources)
        units = {tags: "" for tags, _ in columns}
        for entry, source in sources:
            size = self._file.size // len(self._entries)
            fields = [(source.path, source.whole(size))] if self._is_ours else source.columns(size)
            for path, column in fields:
                tags = (*entry.tags, *path[len(entry.tags) :])
                if not tags or self._choice.admits(tags):
                    name = "/".join(entry.path)
                    if (text := self._conventions.single_text(name, column)) is not None:
                        attrs[name] = text
                        continue
                    columns.append((tags, self._conventions.values(name, column)))
                    units[tags] = self._conventions.unit(name, entry.datasets[0].attrs)
        schema, columns = self._schema_with(units), lined_up(columns, self._file)
        return contents(self._file, columns, replace(schema, attrs=attrs | schema.attrs))

    def values(self, is_mapped: bool) -> ArchiveContents:
        """Give each entry whole, with its fields together. Numbers may be mapped where they lie."""
        values, units = [], {}
        for key, entry in self._entries.items():
            with naming_entry(key, self._file):
                arrays = [self._value(dataset, is_mapped) for dataset in entry.datasets]
                name, value = "/".join(entry.path), decoded(entry.form, arrays)
                values.append((key, self._conventions.values(name, value) if value.ndim else value))
            unit = self._conventions.unit(name, entry.datasets[0].attrs)
            units[entry.tags] = unit or unit_in(self._attrs)
        if self._dimensions:
            paths = [entry.path for entry in self._entries.values()]
            known = [self._dimensions.get("/".join(path), ()) for path in paths]
            named = lined_up(
                list(zip(paths, dict(values).values(), strict=True)), self._file, known
            )
            values = list(zip(self._entries, dict(named).values(), strict=True))
        return self._schema_with(units), iter(values)

    def _schema_with(self, units: Mapping[tuple[Hashable, ...], str]) -> Schema:
        return self._schema if self._is_ours else of_tree(self._schema, units)

    def _source(self, path: FieldPath, dataset: "Dataset") -> ArraySource:
        source = _source(self._file, path, dataset, self._is_ours, self._choice)
        source.dimensions = self._dimensions.get("/".join(path).lstrip("/"), ())
        return source

    def _entry_source(self, entry: _Entry) -> ArraySource:
        source, *others = (self._source(entry.path, dataset) for dataset in entry.datasets)
        if entry.form != PLAIN_ARRAY and self._choice.admits(entry.tags):
            arrays = [part.whole() for part in (source, *others)]
            source = Encoded(self._file, entry.path, entry.form, arrays)
        source.units = units_of(entry.datasets[0].attrs)
        return source

    def _value(self, dataset: "Dataset", is_mapped: bool) -> Value:
        if refusal := _refusal(self._file, dataset):
            raise TypeError(refusal)
        if dataset.shape is None:  # It has an empty dataspace.
            return np.zeros(0, np.lib.format.drop_metadata(dataset.dtype))
        item, text = h5py().check_vlen_dtype(dataset.dtype), _text_type(dataset, self._is_ours)
        if dataset.ndim:
            source = self._source((dataset.name,), dataset)
            if is_mapped and isinstance(source, Raw):
                return source.mapped()
            if not is_mapped and (item is None or text is not None):
                return source.whole()
            values = read(source.whole())
        else:
            values = read_rows(dataset, (), text)
        if item in (str, bytes) and text is None:  # Text gets one width if all its rows allow it.
            texts = from_objects(values.ravel().tolist()) if values.size else np.zeros(0, str)
            return texts.reshape(values.shape)
        return values


def _refuse_links(file: "OpenFile") -> None:
    def check(name: str, link: object) -> str | None:
        return name if isinstance(link, h5py().ExternalLink) else None

    if name := file.visititems_links(check):
        raise ValueError(f"{name} is a link to another file, which only a local file can follow.")


def _refuse_older_formats(file: File) -> None:
    """Name the formats that share HDF5's suffixes."""
    if file.name.lower().endswith((".nc", ".hdf")) and (
        name := _OLDER_FORMATS.get(file.read(0, min(3, file.size)))
    ):
        raise ValueError(
            f"it is in the format {name}, and not in HDF5. Use "
            f"DSS.from_xarray(xarray.open_dataset({str(file)!r}), rows=...)."
        )


def open_hdf5(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    _refuse_older_formats(file)
    if file.store.is_remote:
        handle = _handle_of(_reader_of(file))[0]
        _refuse_links(handle)
        return _Tree(file, handle[inner or "/"], choice).columns()
    with _open_local(file) as handle:
        return _Tree(file, handle[inner or "/"], choice).columns()


def read_hdf5(path: Path, is_mapped: bool = False) -> ArchiveContents:
    file = File(Store(path, None), path.as_posix())
    with _open_local(file) as handle, file.decoding():
        return _Tree(file, handle, ColumnFilter()).values(is_mapped)


def h5py() -> ModuleType:
    return optional_module("h5py", "hdf5")


def _text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def read_rows(dataset: "Dataset", rows: slice | tuple[()], text: DType | None = None) -> Block:
    """Read text of any length as objects or as `text`, and other such rows as a `Ragged`."""
    if text is not None:
        values = read_rows(dataset, rows)
        decoded = np.char.decode(values) if values.dtype.kind == "S" else values
        return decoded.astype(text).reshape(values.shape)  # numpy 1 flattens what has no rows.
    values = np.asarray(dataset[rows], OBJECT if dataset.dtype == OBJECT else None)
    if h5py().check_ref_dtype(dataset.dtype):
        return names_of_targets(values, dataset)
    item = h5py().check_vlen_dtype(dataset.dtype)
    if item in (str, bytes):
        return object_array(map(_text, values.flat)).reshape(values.shape)
    if item is not None and dataset.ndim == 1:
        items = np.concatenate([np.zeros(0, item), *values], dtype=item, casting="unsafe")
        return ragged_of(items, offsets_of([len(row) for row in values]))
    return (
        values.view(np.lib.format.drop_metadata(values.dtype))
        if not values.dtype.hasobject
        else values
    )


def _open_local(file: File) -> "OpenFile":
    try:
        return h5py().File(file.path, "r")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot load {file}: {error}") from error
