"""Loading a directory of npy files."""

from pathlib import Path
from typing import Any

import numpy as np

from skds.columns.mapped import adopt, descriptor_room
from skds.columns.ragged import Ragged
from skds.keys import Key, show
from skds.progress import progress
from skds.storage.commit import Snapshot
from skds.storage.manifest import File, StorageError, check_separator
from skds.storage.npy import MAX_HEADER_BYTES


def open_npy(path: Path, **options: Any) -> Any:
    try:
        with descriptor_room(path):
            array = np.load(path, **{"max_header_size": MAX_HEADER_BYTES, **options})
    except (ValueError, EOFError) as error:
        raise StorageError(f"Cannot load {path}: {error}") from error
    if not isinstance(array, np.ndarray):
        if hasattr(array, "close"):
            array.close()
        raise StorageError(f"{path} is not an npy file. If it is an npz, use from_npz().")
    return adopt(array) if isinstance(array, np.memmap) else array


def key_from_name(name: str, sep: str) -> Key:
    return frozenset(name.removesuffix(".npy").split(sep))


def load(directory: Path, sep: str, verify: bool, **options: Any) -> tuple[dict[Key, Any], Key]:
    """The entries, and the tags that name parts, as of one save."""
    check_separator(sep)
    if options.get("mmap_mode") in ("w+", "write"):
        raise ValueError("mmap_mode='w+' would erase the files. Use 'r', 'r+' or 'c'.")
    if not directory.is_dir():
        raise FileNotFoundError(f"{directory} is not a directory. Give the folder of a saved set.")
    # No lock, as the directory may be read-only: start again if a save came in between.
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


def _load(
    snapshot: Snapshot, sep: str, verify: bool, options: dict[str, Any]
) -> tuple[dict[Key, Any], Key]:
    manifest = snapshot.manifest()
    unlisted = snapshot.unlisted(manifest)
    if snapshot.text is None and not unlisted:
        raise FileNotFoundError(f"{snapshot.directory} holds no saved set and no .npy file.")
    entries: dict[Key, Any] = {}
    sources = {key: files[0].name for key, files in manifest.entries.items()}
    total = sum(file.bytes for file in manifest.files.values())
    with progress("Verifying" if verify else "Loading", total, "B") as advance:
        for key, files in manifest.entries.items():
            arrays = [_listed(snapshot, key, file, verify, options) for file in files]
            try:
                entries[key] = Ragged(*arrays) if len(arrays) > 1 else arrays[0]
            except (TypeError, ValueError) as error:
                raise StorageError(f"{snapshot.directory / files[1].name}: {error}") from error
            advance(sum(file.bytes for file in files))
    for name in unlisted:
        key = key_from_name(name, sep)
        if sources.setdefault(key, name) != name:
            raise StorageError(
                f"{name} and {sources[key]} in {snapshot.directory} both stand for {show(key)}. "
                "Rename or remove one."
            )
        entries[key] = open_npy(snapshot.directory / name, **options)
    return entries, manifest.parts


def _listed(snapshot: Snapshot, key: Key, file: File, verify: bool, options: dict[str, Any]) -> Any:
    def checked(path: Path) -> Any:
        size = path.stat().st_size
        if size != file.bytes:
            problem = f"has {size} bytes, but {file.bytes} were saved"
        elif verify and File.describe(path) != file:
            problem = "does not match its checksum"
        else:
            return open_npy(path, **options)
        raise StorageError(f"{path}, the file of {show(key)}, {problem}. Restore it from a copy.")

    try:
        return snapshot.use(file.name, checked)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{snapshot.directory / file.name}, the file of {show(key)}, is missing. Restore it, "
            "or take its entry out of the manifest."
        ) from error
