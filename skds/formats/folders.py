"""A folder of class folders, as the paths of its files and their classes."""

import os
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from skds.columns.items import from_objects
from skds.keys import Key, keyify
from skds.schema import Schema
from skds.values import Array

_PICTURES = ".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
_LITTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "__pycache__"})


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def _raise(error: OSError) -> None:
    raise error


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(filter(_is_visible, folders))
        yield from (Path(parent, name) for name in sorted(filter(_is_visible, names)))


def class_files(root: Path, pattern: str | None) -> tuple[Schema, dict[Key, Array]]:
    classes = sorted(
        path.name for path in root.iterdir() if path.is_dir() and _is_visible(path.name)
    )
    found = [(path, number) for number, name in enumerate(classes) for path in _files(root / name)]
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
            f"{root} has no folders with files{f' that match {pattern}' if pattern else ''}. Give "
            "the folder that holds one folder for each class."
        )
    paths, labels = from_objects([str(path) for path, _ in found]), np.array([y for _, y in found])
    return Schema(attrs={"classes": classes}), {keyify("path"): paths, keyify("y"): labels}
