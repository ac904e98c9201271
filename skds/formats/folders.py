"""A folder of class folders, as the paths of its files and their classes."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from skds.columns.items import from_objects
from skds.io.listing import walk
from skds.keys import Key, keyify, listing
from skds.schema import Schema
from skds.values import Array

_PICTURES = ".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
_LITTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "__pycache__"})


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def _files(folder: Path) -> list[Path]:
    """Those of a folder come before those of the folders within it."""
    found = walk(folder, lambda names: _is_visible(names[-1]))
    paths = [names for names, is_folder in found if not is_folder and _is_visible(names[-1])]
    return [folder.joinpath(*names) for names in sorted(paths, key=lambda n: (n[:-1], n[-1]))]


def _classes(root: Path, folders: list[str], given: Sequence[str] | None) -> list[str]:
    if given is None:
        return folders
    is_valid = not isinstance(given, str) and all(isinstance(name, str) for name in given)
    if not is_valid or len(set(given)) < len(given):
        raise ValueError(f"classes must be a list of distinct folder names, got {given!r:.80}.")
    if others := [name for name in folders if name not in given]:
        raise ValueError(
            f"{root} has the folders {listing(map(repr, others))}, which are not among the "
            f"classes {listing(map(repr, given))}. Add them to classes=, or move them away."
        )
    return list(map(str, given))


def class_files(
    root: Path, pattern: str | None, given: Sequence[str] | None
) -> tuple[Schema, dict[Key, Array]]:
    folders = sorted(
        path.name for path in root.iterdir() if path.is_dir() and _is_visible(path.name)
    )
    classes = _classes(root, folders, given)
    found = [
        (path, i)
        for i, name in enumerate(classes)
        if name in folders
        for path in _files(root / name)
    ]
    if not folders:
        found = [(path, 0) for path in _files(root)]
    if pattern is not None:
        wanted = pattern.lower().removeprefix("**/")
        found = [own for own in found if fnmatchcase(own[0].name.lower(), wanted)]
    else:
        suffixes = Counter(path.suffix.lower() for path, _ in found)
        pictures = sum(suffixes.pop(suffix, 0) for suffix in _PICTURES)
        if pictures >= max(suffixes.values(), default=0):
            found = [own for own in found if own[0].suffix.lower() in _PICTURES]
    if not found:
        raise FileNotFoundError(
            f"{root} has no files{f' that match {pattern}' if pattern else ''}. Give the folder "
            "that holds them, or that holds one folder for each class."
        )
    paths, labels = from_objects([str(path) for path, _ in found]), np.array([y for _, y in found])
    entries = {keyify("path"): paths} | ({keyify("y"): labels} if folders else {})
    return Schema(attrs={"classes": classes} if classes else {}), entries
