"""Replacing the files of a directory all at once.

A writer fills ``.skds-staging`` and renames it to ``.skds-commit``: that rename is the commit.
It then removes the obsolete files and moves the new ones into place, the manifest last. Readers
follow an unfinished commit without writing, and the next writer finishes it.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from filelock import FileLock

from skds.io.manifest import MANIFEST, Manifest, is_loose_file, is_own_file
from skds.system import retry_if_locked, sync

_STAGING = ".skds-staging"
_COMMIT = ".skds-commit"
_OBSOLETE = "obsolete.json"
_LOCK = ".skds-lock"

T = TypeVar("T")


@contextmanager
def staging(directory: Path) -> Iterator[Path]:
    """Hold the writer's lock, and give an empty folder for the new files."""
    directory.mkdir(parents=True, exist_ok=True)
    folder, writer = directory / _STAGING, os.getpid()
    with FileLock(directory / _LOCK):
        _finish_earlier(directory)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            if os.getpid() == writer:  # and not a forked child on its way out
                shutil.rmtree(folder, ignore_errors=True)


def commit(directory: Path, manifest: Manifest, obsolete: list[str]) -> None:
    folder = directory / _STAGING
    (folder / _OBSOLETE).write_text(json.dumps(obsolete))
    (folder / MANIFEST).write_text(manifest.to_json())
    for path in (*folder.iterdir(), folder):
        sync(path)
    retry_if_locked(lambda: folder.rename(directory / _COMMIT))
    sync(directory)
    # On Windows a reader may have mapped a file by now. The save stands all the same.
    with suppress(PermissionError):
        retry_if_locked(lambda: _finish(directory))


def _finish_earlier(directory: Path) -> None:
    try:
        retry_if_locked(lambda: _finish(directory))
    except PermissionError as error:
        raise PermissionError(
            f"{error.filename} cannot be replaced, as it is mapped, open or read-only. Save to "
            "another place, or first delete all that still maps the file."
        ) from error


def _obsolete(directory: Path) -> list[str]:
    try:
        names = json.loads((directory / _COMMIT / _OBSOLETE).read_bytes())
    except FileNotFoundError:
        return []
    return list(filter(is_own_file, names))


def _finish(directory: Path) -> None:
    folder = directory / _COMMIT
    if not folder.exists():
        return
    for name in _obsolete(directory):
        (directory / name).unlink(missing_ok=True)
    sync(directory)
    # The list goes before any move: where case is ignored, it might name a new file too.
    (folder / _OBSOLETE).unlink(missing_ok=True)
    sync(folder)
    for path in list(folder.glob("*.npy")):
        path.replace(directory / path.name)
    sync(directory)
    with suppress(FileNotFoundError):
        (folder / MANIFEST).replace(directory / MANIFEST)
    sync(directory)
    shutil.rmtree(folder)


class Snapshot(NamedTuple):
    """The directory as of one save. It is stale once `Snapshot.of` gives another."""

    directory: Path
    text: bytes | None
    unfinished: bool

    @classmethod
    def of(cls, directory: Path) -> "Snapshot":
        for folder in (directory / _COMMIT, directory):
            with suppress(FileNotFoundError):
                return cls(directory, (folder / MANIFEST).read_bytes(), folder != directory)
        return cls(directory, None, False)

    def manifest(self) -> Manifest:
        if self.text is None:
            return Manifest()
        return Manifest.parse(self.text, self.directory / MANIFEST)

    def unlisted(self, manifest: Manifest) -> list[str]:
        """The visible npy files that belong to no entry of the manifest."""
        known = {*manifest.files, *(_obsolete(self.directory) if self.unfinished else ())}
        return sorted(
            path.name
            for path in self.directory.iterdir()
            if is_loose_file(path.name) and path.name not in known and not path.is_dir()
        )

    def file_names(self) -> list[str]:
        return [path.name for path in self.directory.iterdir() if path.is_file()]

    def use(self, name: str, action: Callable[[Path], T]) -> T:
        """Apply `action` to a listed file, wherever the commit has got it to."""
        if self.unfinished:
            with suppress(FileNotFoundError):
                return action(self.directory / _COMMIT / name)
        return action(self.directory / name)
