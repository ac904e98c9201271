"""Listing folders exactly: links are followed, and a folder that cannot be read is an error."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from skds.io.files import File
from skds.io.stores import Store
from skds.skdict import Value

Info: TypeAlias = Mapping[str, Value]  # what fsspec says of a file or folder
# Whether to look into a folder, given the names that lead to it from the top.
MayEnter: TypeAlias = Callable[[tuple[str, ...]], bool]


def walk(top: Path, may_enter: MayEnter) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield the names that lead to all within a local folder, and whether each is a folder."""
    # Paths are text here, since making a `Path` takes longer than listing a small folder.
    waiting: list[tuple[tuple[str, ...], list[str]]] = [((), [str(top)])]
    while waiting:
        above, folders = waiting.pop()
        for entry in _entries(folders[-1]):
            names, is_folder = (*above, entry.name), _leads_to_folder(entry)
            yield names, is_folder
            if is_folder and may_enter(names) and not _is_loop(entry, folders):
                waiting.append((names, [*folders, entry.path]))


def _leads_to_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _is_loop(entry: os.DirEntry[str], folders: list[str]) -> bool:
    """Tell whether an entry is a link to one of the folders that led to it, or to above one."""
    if not entry.is_symlink():
        return False
    target = Path(entry).resolve()
    return any(Path(folder).resolve().is_relative_to(target) for folder in folders)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except PermissionError:
        raise PermissionError(
            f"The folder {folder} cannot be read, so any rows in it would be missed. Change its "
            "permissions, or name only the other folders."
        ) from None


def listing_of(store: Store, top: str, may_enter: MayEnter = lambda names: True) -> dict[str, Info]:
    """List the files and folders in a folder, by their relative paths and sorted by those."""
    found: dict[str, Info]
    if store.is_remote:
        store.fs.invalidate_cache()
        infos = store.attempt(top, lambda: store.fs.find(top, withdirs=True, detail=True))
        start = len(within(top, ""))
        found = {path[start:]: info for path, info in infos.items() if path[start:]}
    else:
        kinds = {True: {"type": "directory"}, False: {"type": "file"}}
        found = {"/".join(names): kinds[folder] for names, folder in walk(Path(top), may_enter)}
    # Some tools mark a folder in an object store by an empty file.
    return {path: found[path] for path in sorted(found) if not path.endswith(("/", "_$folder$"))}


def within(folder: str, path: str) -> str:
    return f"{folder.rstrip('/')}/{path}" if folder else path


def is_folder(info: Info) -> bool:
    return info["type"] == "directory"


def listed(store: Store, path: str, info: Info) -> File:
    """Make a file of a listing, which may describe a link and not what it leads to."""
    is_described = store.is_remote and not (info.get("islink") or store.is_web)
    return File(store, path, info if is_described else None)


def files_under(folder: File) -> dict[str, File]:
    """List all files of a folder and of those within, by their relative paths."""
    return {
        path: listed(folder.store, within(folder.path, path), info)
        for path, info in listing_of(folder.store, folder.path).items()
        if not is_folder(info)
    }
