"""From a path, URL or glob to its files, and from each file to its format."""

import os
import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from skds.arguments import PathLike
from skds.errors import warn
from skds.formats.arrow import open_arrow
from skds.formats.base import ColumnFilter, Contents
from skds.formats.hdf5 import open_hdf5
from skds.formats.npy.reading import open_npy
from skds.formats.parquet import open_parquet
from skds.formats.root import open_root
from skds.formats.zarr import open_zarr
from skds.io.files import File, files_under, listed
from skds.io.manifest import MANIFEST, is_own_file
from skds.io.stores import Store

FormatName: TypeAlias = Literal["npy", "parquet", "arrow", "zarr", "hdf5", "root"]


class Format(NamedTuple):
    open: Callable[[File, str | None, ColumnFilter], Contents]
    suffixes: tuple[str, ...]
    has_folders: bool = False  # whether one set is a folder
    has_inner: bool = False  # whether a name after a colon chooses something within


FORMATS: dict[str, Format] = {
    "npy": Format(open_npy, (".npy",), has_folders=True),
    "parquet": Format(open_parquet, (".parquet", ".parq", ".pq")),
    "arrow": Format(open_arrow, (".arrow", ".arrows", ".feather", ".ipc")),
    "zarr": Format(open_zarr, (".zarr",), has_folders=True, has_inner=True),
    "hdf5": Format(open_hdf5, (".h5", ".hdf5", ".hdf", ".he5", ".nc"), has_inner=True),
    "root": Format(open_root, (".root",), has_inner=True),
}
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_TEXT = re.compile(r"\.(csv|tsv|txt|jsonl?|ndjson|xlsx?)(\.\w+)?$", re.IGNORECASE)


class Found(NamedTuple):
    file: File
    format: str
    inner: str | None


def _format_of(name: str) -> str | None:
    return next((n for n, f in FORMATS.items() if name.lower().endswith(f.suffixes)), None)


def split_inner(place: PathLike, format: str | None) -> tuple[PathLike, str | None]:
    """``file.root:Tree`` as the file and the tree."""
    outer, colon, inner = os.fspath(place).rpartition(":")
    known = _format_of(outer.partition("?")[0] if "://" in outer else outer)
    if known is None and format and "/" not in inner and "\\" not in inner:
        known = format
    is_split = colon and known in FORMATS and FORMATS[str(known)].has_inner
    return (outer, inner) if is_split else (place, None)


def find(store: Store, format: str | None, inner: str | None) -> list[Found]:
    return [
        Found(file, name, inner)
        for match in _matches(store, format)
        for file, name in _with_formats(match, format)
    ]


def _matches(store: Store, format: str | None) -> list[File]:
    path = store.path
    if store.is_web and (format or _format_of(path.partition("?")[0].rstrip("/"))) == "zarr":
        return [File(store, path, {"type": "directory", "size": 0})]
    pattern = path.partition("?")[0] if store.is_web else path
    if not re.search(r"[*?[]", pattern) or (not store.is_remote and store.fs.exists(path)):
        return [File(store, path)]
    store.fs.invalidate_cache()
    found = store.attempt(path, lambda: store.fs.glob(path, detail=True))
    names = [name for name in sorted(found) if _is_meant(name, path)]
    if not names:
        raise FileNotFoundError(f"No file matches {store.shown(path)}. Check the pattern.")
    return [listed(store, name, found[name]) for name in names]


def _is_meant(path: str, pattern: str) -> bool:
    """Hidden files, and markers such as Spark's ``_SUCCESS``, match only where they are named."""
    fixed = re.split(r"[*?[]", pattern)[0].count("/")
    named = {step[:1] for step in pattern.split("/")[fixed:]}
    return not any(
        step[:1] not in named and (step[:1] == "." or (step[:1] == "_" and not _format_of(step)))
        for step in path.split("/")[fixed:]
    )


def _with_formats(file: File, format: str | None) -> list[tuple[File, str]]:
    name = format or _format_of(file.name)
    if not file.is_folder:
        return [(file, name or _refuse(file))]
    if name is not None and FORMATS[name].has_folders:
        return [(file, name)]
    within = files_under(file)
    if name is None and any(mark in within for mark in _ZARR_MARKS):
        return [(file, "zarr")]
    if name is None and (MANIFEST in within or any(map(is_own_file, within))):
        return [(file, "npy")]
    visible = {path: own for path, own in within.items() if _is_meant(path, "*")}
    known = {path: own for path, own in visible.items() if _format_of(path)}
    if not (known or (name and visible)):
        for own in visible.values():
            _refuse(own)
        raise FileNotFoundError(f"{file} holds no files of data. Check its name.")
    if partition := next((path for path in known if "=" in path.rpartition("/")[0]), None):
        warn(
            f"In {file}, folders such as {partition.rpartition('/')[0]} do not become columns. "
            "Open them as a mapping of groups, and fuse() those with a label."
        )
    return [
        (own, format or _format_of(path) or str(name)) for path, own in (known or visible).items()
    ]


def _refuse(file: File) -> str:
    if _TEXT.search(file.name):
        raise ValueError(
            f"{file} is a table of text, which cannot be read by row. Read it with pandas and use "
            "DSS.from_pandas(), or convert it to Parquet once."
        )
    if file.name.lower().endswith(".npz"):
        raise ValueError(f"{file} is an archive, which cannot be read by row. Use from_npz().")
    raise ValueError(
        f"The name of {file} does not tell its format. Pass format= as one of {', '.join(FORMATS)}."
    )
