"""Reading single npy files and directories of them, on a local disk or in a store."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import numpy as np

from skds import budgets
from skds.columns.base import Column, run_slices
from skds.columns.kinds import decoded
from skds.columns.kinds.base import Form
from skds.columns.mapped import is_mapped, watch
from skds.columns.reading import chunks
from skds.columns.watched import Watched
from skds.errors import StorageError
from skds.formats.arrays import ArraySource, Encoded, Raw, give_chunks
from skds.formats.base import ColumnFilter, Contents, FieldPath, contents
from skds.io import checksums
from skds.io.checksums import Pieces, file_pieces
from skds.io.commit import Snapshot
from skds.io.files import File
from skds.io.listing import files_under, within
from skds.io.manifest import (
    MANIFEST,
    Manifest,
    SavedFile,
    check_separator,
    is_loose_file,
    is_own_file,
    key_from_name,
)
from skds.io.npy_file import load_npy_file, raw_bytes, read_header
from skds.io.paths import as_path
from skds.keys import Key, listing, show, sorted_tags
from skds.progress import progress
from skds.schema import Schema
from skds.skdict import Value
from skds.system import retry_if_locked
from skds.threads import on_threads
from skds.values import Array

_HEADER_BYTES = 256  # enough for all but compound types
_THREADS = 16


def _array_in(file: File, path: FieldPath) -> Raw | np.ndarray:
    """A single value is read at once."""
    with file.decoding():
        start = file.read(0, min(file.size, _HEADER_BYTES))
        if not start.startswith(np.lib.format.MAGIC_PREFIX):
            raise ValueError("it is not an npy file.")
        end = 10 if start[6] == 1 else 12
        offset = end + int.from_bytes(start[8:end], "little")
        header = start if offset <= len(start) else file.read(0, offset)
        shape, is_fortran, dtype = read_header(io.BytesIO(header), file.size)
        if dtype.hasobject:
            raise ValueError("it holds a pickle. Use from_npy(allow_pickle=True) if you trust it.")
        if not shape:
            return np.frombuffer(file.read(offset), dtype).reshape(()).copy()
        return Raw(file, path, shape, dtype, offset, is_fortran)


def open_npy(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    """`inner` is the name of a lone array's entry."""
    if not file.is_folder:
        source = _array_in(file, ())
        if not isinstance(source, Raw):
            raise ValueError("it holds a single value, which has no rows.")
        give_chunks([source])
        found = [(path, c) for path, c in source.columns() if not path or choice.admits(path)]
        return contents(file, found, Schema())
    if file.store.is_remote:
        return open_directory(file, choice)
    schema, entries = load(as_path(file.path), "_", None, {"mmap_mode": "r"})
    chosen = {key: value for key, value in entries.items() if choice.admits(sorted_tags(key))}
    return Contents(schema, {k: Watched(v) if v.ndim else np.array(v) for k, v in chosen.items()})


def manifest_in(files: Mapping[str, File]) -> Manifest:
    return (
        Manifest.parse(files[MANIFEST].read(), files[MANIFEST]) if MANIFEST in files else Manifest()
    )


def _remote_pieces(file: File) -> Iterator[bytes]:
    return (file.read(run.start, run.stop) for run in run_slices(file.size, budgets.CHECKSUM_BYTES))


def _pieces_of(path: Path, array: Array) -> Pieces:
    """Give the bytes of an npy file, and take those that have been loaded from memory."""
    if is_mapped(array) or array.dtype.hasobject:
        return file_pieces(path)
    with path.open("rb") as file:
        return file.read(path.stat().st_size - array.nbytes), raw_bytes(array)


_Options = Mapping[str, object]


def load(
    directory: Path, sep: str, verify: bool | None, options: _Options
) -> tuple[Schema, dict[Key, Value]]:
    """Load the set as of one save. `options` are those of ``np.load``.

    With `verify=None`, a mapped file is verified only when `verify_mapped` is asked to.
    """
    check_separator(sep)
    if options.get("mmap_mode") in ("w+", "write"):
        raise ValueError("mmap_mode='w+' would erase the files. Use 'r', 'r+' or 'c'.")
    if not directory.is_dir():
        raise FileNotFoundError(f"{directory} is not a directory. Give the folder of a saved set.")
    return retry_if_locked(lambda: _load_one_save(directory, sep, verify, options))


def _load_one_save(
    directory: Path, sep: str, verify: bool | None, options: _Options
) -> tuple[Schema, dict[Key, Value]]:
    """No lock, as the directory may be read-only: start again if a save came in between."""
    while True:
        snapshot = Snapshot.of(directory)
        try:
            loaded = _load(snapshot, sep, verify, options)
        except OSError:
            if Snapshot.of(directory) == snapshot:
                raise
        else:
            if Snapshot.of(directory) == snapshot:
                return loaded


def _entry_files(
    manifest: Manifest, unlisted: Iterable[str], sep: str, folder: object
) -> dict[Key, tuple[Form, list[str]]]:
    """The form and the files of each entry. A file that is not listed gets its name's tags."""
    found = {k: (form, [f.name for f in files]) for k, (form, files) in manifest.entries.items()}
    for name in sorted(unlisted):
        key = key_from_name(name, sep)
        if key in found:
            raise StorageError(
                f"{name} and {found[key][1][0]} in {folder} both stand for {show(key)}. "
                "Rename or remove one."
            )
        found[key] = {"kind": "dense"}, [name]
    if not found and not manifest.save_id:
        raise FileNotFoundError(f"{folder} holds no saved set and no .npy file.")
    return found


def _refuse_odd_names(names: Iterable[str], folder: object) -> None:
    """Refuse visible arrays whose names a set cannot have, since Windows or a save would differ."""
    arrays = (n for n in names if n.lower().endswith(".npy") and n[0] != "." and "/" not in n)
    if odd := sorted(name for name in arrays if not is_own_file(name)):
        raise StorageError(
            f"{listing(odd)} in {folder} cannot be an entry. Give it a name that has no : or \\ "
            "and ends in .npy, or move it away."
        )


def _check_size(saved: SavedFile | None, what: str, size: int) -> None:
    if saved is not None and size != saved.bytes:
        raise StorageError(
            f"{what} has {size} bytes, but {saved.bytes} were saved. Restore it from a copy."
        )


def _missing(what: str) -> str:
    return (
        f"{what} is missing. If a save has just replaced the set, open it again. Otherwise restore "
        "the file, or take its entry and the last field, checksum, out of the manifest."
    )


def _load(snapshot: Snapshot, sep: str, verify: bool | None, options: _Options) -> Contents:
    manifest, folder = snapshot.manifest(), snapshot.directory
    saved = manifest.files
    _refuse_odd_names(snapshot.file_names(), folder)

    def array(key: Key, name: str) -> Array:
        what = f"{folder / name}, the file of {show(key)},"

        def checked(path: Path) -> Array:
            _check_size(saved.get(name), what, path.stat().st_size)
            loaded = load_npy_file(path, options)
            checksum = saved[name].checksum if name in saved and verify in (None, True) else ""
            if checksum and (verify or not is_mapped(loaded)):
                checksums.verify(_pieces_of(path, loaded), checksum, what)
            watch(loaded, "" if verify else checksum)
            return loaded

        try:
            return snapshot.use(name, checked)
        except FileNotFoundError as error:
            raise FileNotFoundError(_missing(what)) from error

    entries: dict[Key, Column] = {}
    wanted = _entry_files(manifest, snapshot.unlisted(manifest), sep, folder)
    total = sum(file.bytes for file in saved.values())
    with progress("Verifying" if verify else "Loading", total, "B") as advance:
        for key, (form, names) in wanted.items():
            arrays = [array(key, name) for name in names]
            try:
                entries[key] = decoded(form, arrays)
            except (TypeError, ValueError, KeyError, AttributeError) as error:
                raise StorageError(f"{folder / names[-1]}, of {show(key)}: {error}") from error
            advance(sum(saved[name].bytes for name in names if name in saved))
    return Contents(manifest.schema, entries)


def _files_on_web(folder: File) -> dict[str, File]:
    """Look up the files that a manifest names, since a web server need not list them."""
    top = folder.path.partition("?")[0]

    def look_up(name: str) -> dict[str, File]:
        try:
            return {name: File(folder.store, within(top, quote(name)))}
        except FileNotFoundError:
            return {}

    if not (files := look_up(MANIFEST)):
        return files_under(folder)
    for file in on_threads(look_up, list(manifest_in(files).files), _THREADS, _THREADS):
        files |= file
    return files


def open_directory(
    folder: File,
    choice: ColumnFilter,
    sep: str = "_",
    verify: bool | None = None,
    download: Callable[[Column], Array] | None = None,
) -> Contents:
    """Open a directory in an object store. Its arrays are read by ranges, or else by `download`."""
    files = _files_on_web(folder) if folder.store.is_web else files_under(folder)
    manifest = manifest_in(files)
    saved = manifest.files
    _refuse_odd_names(files, folder)
    wanted = _entry_files(manifest, filter(is_loose_file, files.keys() - saved.keys()), sep, folder)
    for name, file in saved.items():
        if name not in files:
            raise StorageError(_missing(f"{folder}/{name}"))
        _check_size(file, f"{folder}/{name}", files[name].size)
        if verify and not download:
            checksums.verify(_remote_pieces(files[name]), file.checksum, files[name])

    def downloaded(key: Key, download: Callable[[Column], Array]) -> Column:
        (form, names), arrays = wanted[key], []
        for name in names:
            source = _array_in(file := files[name], (name,))
            if isinstance(source, Raw):
                give_chunks([source])
            arrays.append(array := download(source.whole()) if isinstance(source, Raw) else source)
            if name in saved and verify in (None, True):
                blocks = (block for (block,) in chunks(array)) if array.ndim else [array]
                pieces = chain([file.read(0, file.size - array.nbytes)], map(raw_bytes, blocks))
                checksums.verify(pieces, saved[name].checksum, file)
        with file.decoding():
            return decoded(form, arrays)

    def opened(key: Key) -> ArraySource | np.ndarray:
        (form, names), path = wanted[key], tuple(map(str, sorted_tags(key)))
        arrays = [_array_in(files[name], path) for name in names]
        if form == {"kind": "dense"}:
            return arrays[0]
        with files[names[0]].decoding():
            columns = [array.whole() for array in arrays if isinstance(array, Raw)]
            return Encoded(files[names[0]], path, form, columns)

    keys = [*manifest.entries, *sorted(wanted.keys() - manifest.entries.keys(), key=sorted_tags)]
    keys = [key for key in keys if choice.admits(sorted_tags(key))]
    if download:
        return Contents(manifest.schema, {key: downloaded(key, download) for key in keys})
    found = dict(zip(keys, on_threads(opened, keys, _THREADS, _THREADS), strict=True))
    give_chunks(source for source in found.values() if isinstance(source, ArraySource))
    entries: dict[Key, Column] = {
        key: source.whole() if isinstance(source, ArraySource) else source
        for key, source in found.items()
    }
    return Contents(manifest.schema, entries)
