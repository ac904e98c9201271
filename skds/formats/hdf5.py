"""HDF5 files, whose groups become tags."""

import atexit
import sys
import traceback
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.arguments import optional_module
from skds.columns.base import Block, Column, offsets_of, read
from skds.columns.items import from_objects
from skds.columns.ragged import ragged_of
from skds.columns.source import regular_borders
from skds.columns.stored import Refused
from skds.errors import StorageError
from skds.formats.archive import INDEX, ArchiveContents, listed_entries, read_entries
from skds.formats.arrays import (
    ArraySource,
    Encoded,
    Raw,
    give_chunks,
    plain_attrs,
    units_of,
    warn_of_conventions,
)
from skds.formats.base import ColumnFilter, Contents, FieldPath, contents, of_tree
from skds.formats.hdf5_links import OtherFiles, members_of, names_of_targets, refuse_broken_links
from skds.io.files import MOST_OPEN_FILES, File, Span
from skds.io.reader import Reader
from skds.io.stores import Store
from skds.keys import sorted_tags
from skds.schema import unit_in
from skds.skdict import Value
from skds.values import OBJECT, Array, DType, object_array

if TYPE_CHECKING:
    from h5py import Dataset, Group
    from h5py import File as OpenFile


@atexit.register
def _close_all() -> None:
    """HDF5 would else close our files once Python has ended, and call into it.

    Only HDF5 knows them all, since a dataset keeps its file open after the file's object is gone.
    """
    if (loaded := sys.modules.get("h5py")) is None:
        return
    for own in loaded.h5f.get_obj_ids(types=loaded.h5f.OBJ_FILE | loaded.h5f.OBJ_DATASET):
        if own.valid and loaded.h5f.get_name(own).startswith(f"<{Reader.__module__}.".encode()):
            loaded.File(loaded.h5i.get_file_id(own)).close()


def _reader_of(file: File) -> Reader:
    """Through a reader, the file is not locked and no descriptor stays open."""
    return file.handle(Reader, lambda: Reader(file))


@lru_cache(MOST_OPEN_FILES)
def _handle_of(reader: Reader) -> "tuple[OpenFile, dict[str, Dataset]]":
    """An open file and its datasets. Only this cache holds them, so they never become garbage.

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
    """One that h5py has to decode."""

    _others: Sequence[File] = ()

    def __init__(self, file: File, path: FieldPath, dataset: "Dataset", text: DType | None) -> None:
        super().__init__(file, path, dataset.shape, np.lib.format.drop_metadata(dataset.dtype))
        self._name, self._text = dataset.name, text
        self._is_elsewhere = bool(dataset.is_virtual or dataset.external)
        self._empty = self._block(dataset, 0, 0)
        self.can_crop = self.dtype.kind in "biufc" and not self._is_elsewhere
        self._has_chunks = dataset.chunks is not None
        self.borders = regular_borders(
            len(self), (dataset.chunks or [budgets.HDF5_UNCHUNKED_ROWS])[0]
        )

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
        block = read_rows(dataset, slice(start, stop))
        return block if self._text is None else _as_text(block, self._text)

    def _rows(self, start: int, stop: int) -> Block:
        if self._is_elsewhere:
            with opened(self.file.path, str(self.file)) as file:
                block = self._block(file[self._name], start, stop)
            for used in (self.file, *self._others):  # HDF5 fills in for a file that is gone.
                used.check()
            return block
        dataset, reader = self._opened()
        with reader.ready(self._spans(dataset, start, stop)):
            return self._block(dataset, start, stop)

    def _opened(self) -> "tuple[Dataset, Reader]":
        reader = _reader_of(self.file)
        handle, datasets = _handle_of(reader)
        if self._name not in datasets:
            datasets[self._name] = handle[self._name]
        return datasets[self._name], reader

    def crop(self, window: tuple[slice, ...]) -> Array:
        with self.file.decoding():
            return self._opened()[0][window]

    def _spans(self, dataset: "Dataset", start: int, stop: int) -> list[Span]:
        if not self._has_chunks:
            return []
        places = self.file.handle(("chunks", self._name), lambda: _chunk_places(dataset))
        own = slice(*places[0].searchsorted([start, stop]))
        return list(zip(places[1, own].tolist(), places[2, own].tolist(), strict=True))


def _chunk_places(dataset: "Dataset") -> Array:
    """The first row, the first byte and the end of each chunk, as three sorted rows."""
    found: list[tuple[int, int, int]] = []
    dataset.id.chunk_iter(
        lambda c: found.append((c.chunk_offset[0], c.byte_offset, c.byte_offset + c.size))
    )
    return np.array(sorted(found), np.int64).reshape(-1, 3).T.copy()


def _source(file: File, path: FieldPath, dataset: "Dataset", is_ours: bool) -> ArraySource:
    if not file.store.is_remote and dataset.file.filename != file.path:  # a link led there
        file = File(file.store, dataset.file.filename)
    offset, dtype = dataset.id.get_offset(), dataset.dtype
    is_plain = dtype.kind in "biufc" and dataset.id.get_type() == h5py().h5t.py_create(dtype)
    if offset is not None and is_plain and dataset.size and dataset.id.get_storage_size():
        return Raw(file, path, dataset.shape, np.dtype(dtype.str), offset)
    text = np.dtype(dataset.attrs["dtype"]) if is_ours and "dtype" in dataset.attrs else None
    return _Dataset(file, path, dataset, text)


def _obstacle(dataset: "Dataset") -> str | None:
    """Say why no array can hold a dataset's values, if that is so."""
    try:
        is_of_regions = h5py().check_ref_dtype(dataset.dtype) is h5py().RegionReference
    except (TypeError, ValueError) as error:
        return str(error)
    return "references to regions mean nothing outside the file" if is_of_regions else None


def _refusal(name: str, file: File, reason: str) -> str:
    return f"Cannot use {name!r} of {file}: {reason}. List the others in DSS.open(..., columns=)."


def _datasets_in(root: "Group", choice: ColumnFilter, where: str) -> dict[str, "Dataset"]:
    members = members_of(root, where)
    refuse_broken_links(members, choice, where)
    warn_of_conventions(members.attributes, where)
    return members.datasets


def _refuse_links(file: "OpenFile") -> None:
    def check(name: str, link: object) -> str | None:
        return name if isinstance(link, h5py().ExternalLink) else None

    if name := file.visititems_links(check):
        raise ValueError(f"{name} is a link to another file, which only a local file can follow.")


def open_hdf5(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    if file.store.is_remote:
        handle = _handle_of(_reader_of(file))[0]
        _refuse_links(handle)
        return _described(file, handle, inner, choice)
    with opened(file.path, str(file)) as handle:
        return _described(file, handle, inner, choice)


def _described(file: File, handle: "OpenFile", inner: str | None, choice: ColumnFilter) -> Contents:
    root = handle[inner or "/"]
    datasets, attrs = _datasets_in(root, choice, str(file)), plain_attrs(root.attrs)
    is_ours, attrs = INDEX in root.attrs, {n: value for n, value in attrs.items() if n != INDEX}
    index = root.attrs[INDEX] if is_ours else "[]"
    schema, listed = listed_entries(index, list(datasets), "/", file)
    columns: list[tuple[Sequence[Hashable], Column]] = []
    sources: list[tuple[Sequence[Hashable], ArraySource, int]] = []
    units: dict[tuple[Hashable, ...], str] = {}
    for key, (names, form) in listed.items():
        tags: Sequence[Hashable] = (
            sorted_tags(key) if is_ours else list(filter(None, names[0].split("/")))
        )
        path, first = tuple(map(str, tags)), datasets[names[0]]
        if reason := _obstacle(first):
            if first.shape and choice.admits(tags):
                columns.append((tags, Refused(len(first), _refusal(names[0], file, reason))))
            continue
        if not first.shape:  # a single value
            if is_ours:
                columns += [(tags, _entry(file, first, True, False))] if choice.admits(tags) else []
            else:
                value = None if first.shape is None else read_rows(first, ())
                attrs |= plain_attrs({names[0]: value})
            continue
        own = [_source(file, path, datasets[name], is_ours) for name in names]
        for source, name in zip(own, names, strict=True):
            if isinstance(source, _Dataset) and any(map(choice.admits, source.paths())):
                source.follow(datasets[name], may_fill=choice.missing == "fill")
        if form != {"kind": "dense"} and choice.admits(tags):
            own = [Encoded(file, path, form, [source.whole() for source in own])]
        own[0].units = units_of(first.attrs)
        units[tuple(tags)] = unit_in(first.attrs)
        sources.append((tags, own[0], file.size // len(listed)))
    give_chunks(source for _, source, _ in sources)
    for tags, source, size in sources:
        found = [(source.path, source.whole(size))] if is_ours else source.columns(size)
        named = (([*tags, *path[len(tags) :]], column) for path, column in found)
        columns += [(path, column) for path, column in named if not path or choice.admits(path)]
    if not is_ours:  # The fields of a compound array have its unit.
        paths = (tuple(path) for path, _ in columns)
        schema = of_tree(schema, {p: units.get(p) or units.get(p[:-1], "") for p in paths})
    return contents(file, columns, replace(schema, attrs=attrs | schema.attrs))


def h5py() -> ModuleType:
    return optional_module("h5py", "hdf5")


def _text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _as_text(values: Array, dtype: DType) -> Array:
    return (np.char.decode(values) if values.dtype.kind == "S" else values).astype(dtype)


def read_rows(dataset: "Dataset", rows: slice | tuple[()]) -> Block:
    """Text of any length comes as objects, and other rows of any length as a `Ragged`."""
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


def opened(file: object, where: str) -> "OpenFile":
    try:
        return h5py().File(file, "r")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot load {where}: {error}") from error


def read_hdf5(path: Path, is_mapped: bool = False) -> ArchiveContents:
    """Each dataset as one entry, for `from_hdf5`. Numbers may be mapped where they lie."""
    file = File(Store(path, None), path.as_posix())
    with opened(path, str(path)) as handle, file.decoding():
        # attrs.get would take a damaged index for none.
        index = handle.attrs[INDEX] if INDEX in handle.attrs else None  # noqa: SIM401
        datasets = _datasets_in(handle, ColumnFilter(), str(path))

        def load(name: str) -> Value:
            return _entry(file, datasets[name], index is not None, is_mapped)

        schema, entries = read_entries(index or "[]", list(datasets), load, "/", path)
        if index is None:
            units = {
                tuple(filter(None, n.split("/"))): unit_in(d.attrs) for n, d in datasets.items()
            }
            schema = of_tree(
                schema, {p: unit or unit_in(handle.attrs) for p, unit in units.items()}
            )
        return schema, iter(list(entries))


def _entry(file: File, dataset: "Dataset", is_ours: bool, is_mapped: bool) -> Value:
    if reason := _obstacle(dataset):
        raise TypeError(_refusal(dataset.name, file, reason))
    if dataset.shape is None:  # an empty dataspace
        return np.zeros(0, np.lib.format.drop_metadata(dataset.dtype))
    item = h5py().check_vlen_dtype(dataset.dtype)
    has_one_width = is_ours and "dtype" in dataset.attrs
    if dataset.ndim and (item is None or has_one_width):
        source = _source(file, (dataset.name,), dataset, is_ours)
        if isinstance(source, _Dataset):
            source.follow(dataset, may_fill=False)
        if not is_mapped:
            return source.whole()
        return source.mapped() if isinstance(source, Raw) else read(source.whole())
    values = read_rows(dataset, slice(None) if dataset.ndim else ())
    if has_one_width:
        return _as_text(values, np.dtype(dataset.attrs["dtype"]))
    if item in (str, bytes):  # Text gets one width if it can, which takes all its rows to tell.
        texts = from_objects(values.ravel().tolist()) if values.size else np.zeros(0, str)
        return texts.reshape(values.shape)
    return values
