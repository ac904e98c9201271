"""Single-file formats: npz and HDF5."""

import json
import secrets
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column, Rows, chunks, is_ragged, read
from skds.columns.lazy import LazyColumn, Selected
from skds.columns.ragged import Ragged, flat_values, offsets_of
from skds.keys import Key, show
from skds.progress import progress
from skds.storage.commit import sync
from skds.storage.manifest import Namer, StorageError, parse_tags, stored_tags
from skds.storage.npy import MAX_HEADER_BYTES, header, raw_bytes
from skds.storage.reading import key_from_name
from skds.storage.saving import storable

_INDEX = "skds~index"

# Writes one named array, given its dtype, its shape and its blocks in order.
_WriteArray = Callable[[str, np.dtype[Any], tuple[int, ...], Iterator[Any]], None]


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".skds-{secrets.token_hex(8)}")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _write_entries(data: Mapping[Key, Any], write: _WriteArray) -> str:
    """Write every entry, and return the index that ties array names to tags."""
    namer, index = Namer("_"), []
    entries = storable(data)
    with progress("Saving", len(entries), "entries") as advance:
        for key, column in entries.items():
            names, shape = [namer.stem(key)], column.shape
            if is_ragged(column):
                names.append(namer.offsets(names[0]))
                offsets = offsets_of(column.lengths)  # type: ignore[union-attr]
                write(names[1], offsets.dtype, offsets.shape, iter([offsets]))
                shape = (int(offsets[-1]), *shape[2:])
            blocks = (flat_values(b) for (b,) in chunks(column)) if shape else iter([column])
            try:
                write(names[0], column.dtype, shape, blocks)
            except TypeError as error:
                raise TypeError(f"Cannot store {show(key)}: {error}. Use to_npy().") from error
            index.append({"tags": stored_tags(key), "arrays": names})
            advance(1)
    return json.dumps(index)


def _read_entries(
    index: str, names: list[str], load: Callable[[str], Any], sep: str, path: Path
) -> Iterator[tuple[Key, Any]]:
    sources = {parse_tags(entry["tags"]): entry["arrays"] for entry in json.loads(index)}
    listed = {_INDEX, *(name for arrays in sources.values() for name in arrays)}
    for name in names:
        key = key_from_name(name, sep)
        if name not in listed and sources.setdefault(key, [name]) != [name]:
            raise StorageError(f"{name} and {sources[key][0]} in {path} both mean {show(key)}.")
    for key, arrays in sources.items():
        yield key, load(arrays[0]) if len(arrays) == 1 else _ragged(*map(load, arrays))


def _ragged(values: Any, offsets: Any) -> Column:
    if isinstance(values, np.ndarray):
        return Ragged(values, read(offsets))
    return Selected(Ragged._unchecked(values, read(offsets)), range(len(offsets) - 1))


def write_npz(data: Mapping[Key, Any], path: Path) -> None:
    with _replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:

        def write(name: str, dtype: Any, shape: tuple[int, ...], blocks: Iterator[Any]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(header(dtype, shape))
                for block in blocks:
                    member.write(raw_bytes(block))

        index = np.array(_write_entries(data, write))
        write(_INDEX, index.dtype, (), iter([index]))


def read_npz(path: Path, sep: str | None) -> Iterator[tuple[Key, Any]]:
    try:
        with (
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file, max_header_size=MAX_HEADER_BYTES) as archive,
        ):
            index = str(archive[_INDEX]) if _INDEX in archive.files else "[]"
            yield from _read_entries(index, archive.files, archive.__getitem__, sep or "/", path)
    except (ValueError, zipfile.BadZipFile) as error:
        raise StorageError(f"Cannot load {path}: {error}") from error


def write_hdf5(data: Mapping[Key, Any], path: Path) -> None:
    h5py = optional_module("h5py", "hdf5")
    with _replacing(path) as temporary, h5py.File(temporary, "w") as file:

        def write(name: str, dtype: Any, shape: tuple[int, ...], blocks: Iterator[Any]) -> None:
            stored = dtype
            if dtype.kind == "U":  # HDF5 has no UTF-32
                stored = h5py.string_dtype()
            elif dtype.kind in "mM":
                stored = h5py.opaque_dtype(dtype)
            dataset = file.create_dataset(name, shape, stored)
            if dtype.kind == "U":
                dataset.attrs["dtype"] = dtype.str
            start = 0
            for block in blocks:
                rows = slice(start, start := start + len(block)) if shape else ()
                if block.size:
                    dataset[rows] = block.astype(stored)

        file.attrs[_INDEX] = _write_entries(data, write)


class _StoredRows(LazyColumn):
    """An HDF5 dataset, which is only ever read in slices."""

    def __init__(self, dataset: Any, dtype: Any) -> None:
        super().__init__(len(dataset), [])
        self._dataset, self._dtype = dataset, dtype

    def _read(self, rows: Rows) -> Any:
        return self._dataset[rows].astype(self._dtype, copy=False).view(self._dtype)


def _from_dataset(h5py: Any, dataset: Any) -> Any:
    text = h5py.check_string_dtype(dataset.dtype)
    if text is not None and text.length is None:
        strings = dataset.asstr("utf-8")
        if "dtype" in dataset.attrs and dataset.ndim:
            return _StoredRows(strings, dataset.attrs["dtype"])
        return np.asarray(strings[()], dtype=str)
    if h5py.check_vlen_dtype(dataset.dtype) is not None:
        return Ragged.from_rows(dataset[()])
    plain = dataset.dtype.str if dataset.dtype.metadata else dataset.dtype
    return _StoredRows(dataset, plain) if dataset.ndim else np.asarray(dataset[()])


def _mapped_dataset(h5py: Any, dataset: Any) -> Any:
    offset = dataset.id.get_offset()
    if offset is None or dataset.dtype.kind not in "biufc":
        value = _from_dataset(h5py, dataset)
        return read(value) if isinstance(value, LazyColumn) else value
    return np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)


def map_hdf5(path: Path) -> dict[Key, Any]:
    """The entries of a file that `write_hdf5` wrote, with numbers mapped where they lie."""
    return dict(read_hdf5(path, _mapped_dataset))


def read_hdf5(
    path: Path, convert: Callable[[Any, Any], Any] = _from_dataset
) -> Iterator[tuple[Key, Any]]:
    """Entries that must be read before the next is asked for."""
    h5py = optional_module("h5py", "hdf5")
    try:
        file = h5py.File(path, "r")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot load {path}: {error}") from error
    with file:
        names: list[str] = []
        file.visit(names.append)
        names = [name for name in names if isinstance(file[name], h5py.Dataset)]
        index = file.attrs.get(_INDEX, "[]")
        yield from _read_entries(index, names, lambda n: convert(h5py, file[n]), "/", path)
