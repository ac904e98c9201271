"""Saving a directory to an object store, all or nothing.

The arrays go up under names that no other save uses. Then the manifest is replaced, which such a
store does in one step, and only then are the files of the old manifest removed.
"""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from skds.errors import StorageError
from skds.formats.base import ColumnFilter
from skds.formats.npy.guards import refuse_dropping
from skds.formats.npy.reading import manifest_in, open_directory
from skds.formats.overwriting import (
    is_source,
    refuse_less,
    refuse_replacing_piece,
    row_counts,
    source_files,
)
from skds.io.commit import Snapshot
from skds.io.files import File
from skds.io.listing import files_under
from skds.io.manifest import (
    MANIFEST,
    Entry,
    Manifest,
    is_loose_file,
    is_own_file,
    uploaded_name,
)
from skds.io.paths import workspace
from skds.io.stores import Store
from skds.keys import Key, listing
from skds.progress import progress
from skds.skdict import Value

# Those in which a file appears whole or not at all.
_ATOMIC = frozenset({"s3", "gs", "gcs", "abfs", "az", "oci", "oss", "memory"})


def folder_of(store: Store) -> File:
    return File(store, store.path.rstrip("/"), {"type": "directory", "size": 0})


def upload(
    data: Mapping[Key, Value],
    save: Callable[[Path], None],
    store: Store,
    clean: bool | None,
    force: bool,
) -> None:
    """Upload the directory of `data`, which `save` writes to a local folder."""
    folder = folder_of(store)
    if not store.protocols & _ATOMIC:
        raise ValueError(
            f"{folder} is not in an object store, so a failed save could leave half a set there. "
            "Save to a local folder, and copy that."
        )
    if not (clean or clean is None):
        raise ValueError(
            f"An object store has no lock, so a merge into {folder} could lose another's entries. "
            "Load the set, add to it and save it whole."
        )

    def obsolete_among(files: Mapping[str, File]) -> set[str]:
        names = _obsolete(files, force)
        if names and not (clean or force):
            _refuse_losses(data, folder, manifest_in(files))
        return names

    obsolete_among(files_under(folder))  # before the long part
    with workspace(Path(tempfile.gettempdir())) as local:
        save(local)
        saved = Snapshot.of(local).manifest()
        names = {name: uploaded_name(name, saved.save_id) for name in saved.files}
        try:
            with progress("Uploading", sum(f.bytes for f in saved.files.values()), "B") as advance:
                for name, file in saved.files.items():
                    path = f"{folder.path}/{names[name]}"
                    store.attempt(path, partial(store.fs.put_file, str(local / name), path))
                    advance(file.bytes)
            files = files_under(folder)
            for name, file in saved.files.items():
                if names[name] not in files or files[names[name]].size != file.bytes:
                    raise StorageError(f"{folder}/{names[name]} did not arrive whole. Save again.")
            obsolete = obsolete_among(files) - set(names.values())
        except BaseException:
            with suppress(OSError):
                _remove(folder, set(names.values()))
            raise
    text, path = _renamed(saved, names).to_json().encode(), f"{folder.path}/{MANIFEST}"
    store.attempt(path, lambda: store.fs.pipe_file(path, text))
    _remove(folder, obsolete)


def _refuse_losses(data: Mapping[Key, Value], folder: File, saved: Manifest) -> None:
    refuse_dropping(folder, saved.entries, set(data), can_merge=False)
    if is_source(folder, sources := source_files(data)):
        counts = row_counts(open_directory(folder, ColumnFilter()).entries.items())
        refuse_less(folder, counts, row_counts(data.items()), "clean=True")
        refuse_replacing_piece(folder, sources, row_counts(data.items()), "clean=True")


def _renamed(manifest: Manifest, names: Mapping[str, str]) -> Manifest:
    entries = {
        key: Entry(form, [replace(file, name=names[file.name]) for file in files])
        for key, (form, files) in manifest.entries.items()
    }
    return replace(manifest, entries=entries)


def _obsolete(files: Mapping[str, File], force: bool) -> set[str]:
    """Without `force`, what other saves have uploaded stays, as they may still be running."""
    if force:
        return set(filter(is_own_file, files))
    try:
        old = manifest_in(files).files
    except StorageError as error:
        raise StorageError(f"{error} To replace the set, pass force=True.") from error
    foreign = [
        str(file)
        for name, file in files.items()
        if (file.size != old[name].bytes if name in old else is_loose_file(name))
    ]
    if foreign:
        raise FileExistsError(
            f"Saving would delete {listing(foreign)}, which skds did not write or which changed "
            "since. Choose another place, or pass force=True."
        )
    return set(old)


def _remove(folder: File, names: set[str]) -> None:
    for name in names:
        path = f"{folder.path}/{name}"
        with suppress(FileNotFoundError):
            folder.store.attempt(path, partial(folder.store.fs.rm_file, path))
