"""Single npy files, and directories of them."""

import hashlib
import io
from collections.abc import Mapping

import numpy as np

from skds import budgets
from skds.columns.base import Column, run_slices
from skds.columns.watched import Watched
from skds.errors import StorageError
from skds.keys import Key, sorted_tags
from skds.schema import Schema
from skds.sources.arrays import ArraySource, Encoded, Raw, give_chunks
from skds.sources.base import Choice, Contents, Path, contents
from skds.sources.files import File, files_under
from skds.storage import reading
from skds.storage.manifest import MANIFEST, Manifest, is_loose_file, key_from_name
from skds.storage.npy import read_header
from skds.storage.paths import as_path
from skds.threads import on_threads

_HEADER_BYTES = 256  # enough for all but compound types
_THREADS = 16


def _array_in(file: File, path: Path) -> Raw | np.ndarray:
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


def open_npy(file: File, inner: str | None, choice: Choice) -> Contents:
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
    schema, entries = reading.load(as_path(file.path), "_", False, {"mmap_mode": "r"})
    chosen = {key: value for key, value in entries.items() if choice.admits(sorted_tags(key))}
    return Contents(schema, {k: Watched(v) if v.ndim else np.array(v) for k, v in chosen.items()})


def manifest_in(files: Mapping[str, File]) -> Manifest:
    return (
        Manifest.parse(files[MANIFEST].read(), files[MANIFEST]) if MANIFEST in files else Manifest()
    )


def open_directory(folder: File, choice: Choice, sep: str = "_", verify: bool = False) -> Contents:
    """A directory in an object store."""
    files = files_under(folder)
    manifest = manifest_in(files)
    wanted = {
        key: (form, [_listed(folder, files, own.name, own.bytes) for own in listed])
        for key, (form, listed) in manifest.entries.items()
    }
    for name in filter(is_loose_file, files.keys() - manifest.files.keys()):
        if (key := key_from_name(name, sep)) in wanted:
            raise StorageError(f"{files[name]} and {wanted[key][1][0]} mean one key. Remove one.")
        wanted[key] = {"kind": "dense"}, [files[name]]
    if not wanted and MANIFEST not in files:
        raise FileNotFoundError(f"{folder} holds no saved set and no .npy file.")
    for name, saved in manifest.files.items() if verify else ():
        if _checksum(files[name]) != saved.sha256:
            raise StorageError(f"{files[name]} does not match its checksum. Restore it.")

    def opened(key: Key) -> ArraySource | np.ndarray:
        (form, own), path = wanted[key], tuple(map(str, sorted_tags(key)))
        arrays = [_array_in(file, path) for file in own]
        if form == {"kind": "dense"}:
            return arrays[0]
        with own[0].decoding():
            return Encoded(own[0], path, form, [a.whole() for a in arrays if isinstance(a, Raw)])

    keys = [*manifest.entries, *sorted(wanted.keys() - manifest.entries.keys(), key=sorted_tags)]
    keys = [key for key in keys if choice.admits(sorted_tags(key))]
    found = dict(zip(keys, on_threads(opened, keys, _THREADS, _THREADS), strict=True))
    give_chunks(source for source in found.values() if isinstance(source, ArraySource))
    entries: dict[Key, Column] = {
        key: source.whole() if isinstance(source, ArraySource) else source
        for key, source in found.items()
    }
    return Contents(manifest.schema, entries)


def _listed(folder: File, files: Mapping[str, File], name: str, size: int) -> File:
    if name not in files or files[name].size != size:
        raise StorageError(
            f"{folder}/{name} is missing, or lacks its {size:,} bytes. If a save has just "
            "replaced the set, open it again; else restore the file from a copy."
        )
    return files[name]


def _checksum(file: File) -> str:
    hashed = hashlib.sha256()
    for run in run_slices(file.size, budgets.CHECKSUM_BYTES):
        hashed.update(file.read(run.start, run.stop))
    return hashed.hexdigest()
