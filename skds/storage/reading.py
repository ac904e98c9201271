"""Loading a directory of npy files."""

from collections.abc import Mapping
from pathlib import Path

from skds.columns.kinds import decoded
from skds.errors import StorageError, warn
from skds.keys import Key, listing, show
from skds.progress import progress
from skds.schema import Schema
from skds.skdict import Value
from skds.storage.commit import Snapshot
from skds.storage.manifest import File, check_separator, key_from_name
from skds.storage.npy import open_npy
from skds.system import patiently
from skds.values import Array

_Options = Mapping[str, object]


def load(
    directory: Path, sep: str, verify: bool, options: _Options
) -> tuple[Schema, dict[Key, Value]]:
    """The set as of one save. `options` are those of ``np.load``."""
    check_separator(sep)
    if options.get("mmap_mode") in ("w+", "write"):
        raise ValueError("mmap_mode='w+' would erase the files. Use 'r', 'r+' or 'c'.")
    if not directory.is_dir():
        raise FileNotFoundError(f"{directory} is not a directory. Give the folder of a saved set.")
    return patiently(lambda: _load_one_save(directory, sep, verify, options))


def _load_one_save(
    directory: Path, sep: str, verify: bool, options: _Options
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


def _load(
    snapshot: Snapshot, sep: str, verify: bool, options: _Options
) -> tuple[Schema, dict[Key, Value]]:
    manifest = snapshot.manifest()
    unlisted = snapshot.unlisted(manifest)
    if odd := snapshot.unreadable():
        warn(f"{listing(odd)} is left out. Give it a name with no : or \\, that ends in .npy.")
    if snapshot.text is None and not unlisted:
        raise FileNotFoundError(f"{snapshot.directory} holds no saved set and no .npy file.")
    entries: dict[Key, Value] = {}
    sources = {key: entry.files[0].name for key, entry in manifest.entries.items()}
    total = sum(file.bytes for file in manifest.files.values())
    with progress("Verifying" if verify else "Loading", total, "B") as advance:
        for key, (form, files) in manifest.entries.items():
            arrays = [_listed(snapshot, key, file, verify, options) for file in files]
            try:
                entries[key] = decoded(form, arrays)
            except (TypeError, ValueError, KeyError, AttributeError) as error:
                raise StorageError(
                    f"{snapshot.directory / files[-1].name}, of {show(key)}: {error}"
                ) from error
            advance(sum(file.bytes for file in files))
    for name in unlisted:
        key = key_from_name(name, sep)
        if sources.setdefault(key, name) != name:
            raise StorageError(
                f"{name} and {sources[key]} in {snapshot.directory} both stand for {show(key)}. "
                "Rename or remove one."
            )
        entries[key] = open_npy(snapshot.directory / name, options)
    return manifest.schema, entries


def _listed(snapshot: Snapshot, key: Key, file: File, verify: bool, options: _Options) -> Array:
    def checked(path: Path) -> Array:
        size = path.stat().st_size
        if size != file.bytes:
            problem = f"has {size} bytes, but {file.bytes} were saved"
        elif verify and File.describe(path) != file:
            problem = "does not match its checksum"
        else:
            return open_npy(path, options)
        raise StorageError(f"{path}, the file of {show(key)}, {problem}. Restore it from a copy.")

    try:
        return snapshot.use(file.name, checked)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{snapshot.directory / file.name}, the file of {show(key)}, is missing. Restore it, "
            "or take its entry out of the manifest."
        ) from error
