"""A folder of class folders, as the paths of its files and their classes."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from operator import itemgetter
from pathlib import Path

import numpy as np

from skds.columns.items import from_objects
from skds.formats.part_names import in_usual_order, naming_of, without_part
from skds.io.listing import walk
from skds.keys import EVERYTHING, Key, keyify, listing
from skds.schema import Schema
from skds.values import Array

# Those that DecodeImage cannot read count too, so that they are an error and not silently lost.
_PICTURES = frozenset(
    ".apng .arw .avif .bmp .cr2 .cr3 .dcm .dib .dng .exr .gif .hdr .heic .heif .hif .ico .j2k "  # noqa: SIM905
    ".jfif .jp2 .jpe .jpeg .jpg .jxl .mpo .nef .orf .pbm .pcx .pfm .pgm .png .pnm .ppm .psd .qoi "
    ".raf .rw2 .svg .tga .tif .tiff .webp".split()
)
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


def _chosen(files: list[Path], pattern: str | None) -> list[Path]:
    if pattern is not None:
        wanted = pattern.lower().removeprefix("**/")
        return [path for path in files if fnmatchcase(path.name.lower(), wanted)]
    suffixes = Counter(path.suffix.lower() for path in files)
    pictures = sum(suffixes.pop(suffix, 0) for suffix in _PICTURES)
    if pictures < max(suffixes.values(), default=0):
        return files
    return [path for path in files if path.suffix.lower() in _PICTURES]


def _parts_and_classes(
    files: list[Path], steps: list[tuple[str, ...]]
) -> list[tuple[str, str | None]] | None:
    """Return each file's part and the name of its class, if the files are named for parts."""
    naming = naming_of(steps)
    if naming is None or not naming.covers_most:  # Classes may be trains and test tubes.
        return None
    if not naming.is_complete:
        raise ValueError(
            f"{naming.cause_of_doubt(files)} Call from_folder on the folder of each part. If the "
            "folders are classes, list them in classes=."
        )
    named = list(zip(steps, map(str, naming.parts), naming.steps, strict=True))
    # In train_cat and train_dog, one folder names both the part and the class.
    has_both = len({path[i] for path, _, i in named if i < len(path) - 1}) > len(naming.names)
    places: list[tuple[str, str | None]] = []
    for path, part, i in named:
        folders = [name for j, name in enumerate(path[:-1]) if j != i]
        rest = without_part(path[i], part).strip("-_0123456789") if has_both else ""
        places.append((part, folders[0] if folders else rest or None))
    return places


def class_files(
    root: Path, pattern: str | None, given: Sequence[str] | None
) -> tuple[Schema, dict[Key, Array]]:
    folders = sorted(
        path.name for path in root.iterdir() if path.is_dir() and _is_visible(path.name)
    )
    files = _chosen([p for name in folders or [""] for p in _files(root / name)], pattern)
    if not files:
        raise FileNotFoundError(
            f"{root} has no files{f' that match {pattern}' if pattern else ''}. Give the folder "
            "that holds them, or that holds one folder for each class."
        )
    steps = [path.parts[len(root.parts) :] for path in files]
    are_classes = bool(folders) and given is not None and all(name in given for name in folders)
    places = None if are_classes else _parts_and_classes(files, steps)
    if places is None:
        places = [("", path[0] if folders else None) for path in steps]
    else:
        folders = sorted({name for _, name in places if name is not None})
    classes = _classes(root, folders, given)
    codes = {name: code for code, name in enumerate(classes)}
    schema, entries = Schema(), {}
    for part in in_usual_order({part for part, _ in places}):
        tags = keyify(part) if part else EVERYTHING
        rows = [(str(f), name) for f, (p, name) in zip(files, places, strict=True) if p == part]
        # Files beside the class folders, such as a README, are no rows.
        labelled = sorted(((f, codes[n]) for f, n in rows if n is not None), key=itemgetter(1))
        entries[tags | {"path"}] = from_objects([path for path, _ in labelled or rows])
        if labelled:
            entries[tags | {"y"}] = np.array([code for _, code in labelled])
        schema = schema.declaring(tags)
    labels = [key for key in entries if "y" in key]
    return (schema.listing_classes(labels, "classes", classes) if classes else schema), entries
