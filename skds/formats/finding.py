"""From a path, URL or glob to its files, and from each file to its format."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, TypeAlias

from skds.arguments import PathLike
from skds.formats.arrow import open_arrow
from skds.formats.base import ColumnFilter, Contents
from skds.formats.friends.index import INDEX, parse_index
from skds.formats.hdf5 import open_hdf5
from skds.formats.layouts import (
    marks_around,
    refuse_table_formats,
    saved_splits,
    without_leftovers,
)
from skds.formats.npy.reading import open_npy
from skds.formats.parquet import open_parquet
from skds.formats.part_names import naming_of
from skds.formats.patterns import Glob, exists, numeric_order
from skds.formats.root import open_root
from skds.formats.zarr import ZARR_MARKS, open_zarr
from skds.io.files import File
from skds.io.listing import is_folder, listed, listing_of, within
from skds.io.manifest import MANIFEST, is_own_file
from skds.io.stores import Store
from skds.keys import EVERYTHING, Key, keyify
from skds.migrations.file_order import moved_places

FormatName: TypeAlias = Literal["npy", "parquet", "arrow", "zarr", "hdf5", "root"]


class Format(NamedTuple):
    open: Callable[[File, str | None, ColumnFilter], Contents]
    suffixes: tuple[str, ...]
    has_folders: bool = False  # whether one set is a folder
    has_inner: bool = False  # whether a name after a colon chooses something within
    is_table: bool = False  # whether all its columns have the same rows


_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".nxs", ".nwb")
FORMATS: dict[str, Format] = {
    "npy": Format(open_npy, (".npy",), has_folders=True),
    "parquet": Format(open_parquet, (".parquet", ".parq", ".pq"), is_table=True),
    "arrow": Format(open_arrow, (".arrow", ".arrows", ".feather", ".ipc"), is_table=True),
    "zarr": Format(open_zarr, (".zarr", ".zarr.zip"), has_folders=True, has_inner=True),
    "hdf5": Format(open_hdf5, _HDF5_SUFFIXES, has_inner=True),
    "root": Format(open_root, (".root",), has_inner=True, is_table=True),
}
_TEXT = re.compile(r"\.(csv|tsv|txt|jsonl?|ndjson|xlsx?)(\.\w+)?$", re.IGNORECASE)


class Found(NamedTuple):
    file: File
    format: str
    inner: str | None
    top: str  # the folder below which those named as ``year=2024`` count
    is_named: bool = False  # by the user, and not found by a pattern or in a folder
    split: Key = EVERYTHING  # the part that it belongs to
    friend_of: str = ""  # the source, if it is a friend that an index lists
    is_moved: bool = False  # from the place that it had for earlier loader states


def _format_of(name: str) -> str | None:
    return next((n for n, f in FORMATS.items() if name.lower().endswith(f.suffixes)), None)


def split_inner(place: PathLike, format: str | None) -> tuple[PathLike, str | None]:
    """Split ``file.root:Tree`` into the file and the tree."""
    outer, colon, inner = os.fspath(place).rpartition(":")
    known = _format_of(outer.partition("?")[0] if "://" in outer else outer)
    if known is None and format and "/" not in inner and "\\" not in inner:
        known = format
    if "?" in outer and "://" in outer and ("&" in inner or "=" in inner):
        return place, None  # The colon is in a signed link's query, as in a time.
    is_split = colon and known in FORMATS and FORMATS[str(known)].has_inner
    return (outer, inner) if is_split else (place, None)


def find(store: Store, format: str | None, inner: str | None) -> list[Found]:
    glob = Glob.of(store)
    files = _files_at(store, glob, format, inner)
    if not store.is_web and any(f.format == "parquet" and not f.is_named for f in files):
        refuse_table_formats(store, marks_around(store, glob.top))
    if not store.is_web and all(not f.is_named and f.format in ("parquet", "root") for f in files):
        files = _as_friends(store, glob.top, files)
    paths = [found.file.path for found in files if not found.split]
    for place in moved_places(paths, bool(glob.pattern)):
        files[place] = files[place]._replace(is_moved=True)
    return files if any(found.split for found in files) else _in_parts(store, files)


def _in_parts(store: Store, files: list[Found]) -> list[Found]:
    """Give each file the part that it, or one of its folders, is named for."""
    naming = naming_of([found.file.path.rstrip("/").split("/") for found in files])
    if naming is None or not (naming.covers_most or "train" in naming.parts):
        return files
    if not naming.is_complete:
        raise ValueError(
            f"{naming.cause_of_doubt([found.file for found in files])} Pass a mapping from each "
            f"part to its files, or a list of the files of {store.shown(store.path)} to read them "
            "as one table."
        )
    return [
        found._replace(split=keyify(name))
        for name in naming.names
        for found, part in zip(files, naming.parts, strict=True)
        if part == name
    ]


def listed_friends(store: Store, folder: str) -> dict[str, str]:
    """Return the source of each friend that a folder's index lists, by the friend's path."""
    index = File(store, within(folder, INDEX))
    return {within(folder, path): name for path, name in parse_index(index.read(), index).items()}


def _as_friends(store: Store, top: str, files: list[Found]) -> list[Found]:
    """Put the files of a folder of friends in the order of their sources."""
    # The folders around a remote one would cost a request each.
    around = () if store.is_remote else map(str, PurePosixPath(top).parents)
    folder = next((f for f in (top, *around) if exists(store, within(f, INDEX))), None)
    if folder is None:
        return files
    sources = listed_friends(store, folder)
    if not all(found.file.path in sources for found in files):
        return files
    files = sorted(files, key=lambda found: numeric_order(sources[found.file.path]))
    return [found._replace(friend_of=sources[found.file.path]) for found in files]


def _files_at(store: Store, glob: Glob, format: str | None, inner: str | None) -> list[Found]:
    if glob.pattern:
        matches = _matches(store, glob, format)
        return [Found(*found, inner, glob.top) for found in matches]
    path, top = store.path, store.path.rstrip("/").rpartition("/")[0]
    if store.is_web and (format or _format_of(path.partition("?")[0].rstrip("/"))) == "zarr":
        is_zipped = path.partition("?")[0].lower().endswith(".zip")
        file = File(store, path, None if is_zipped else {"type": "directory", "size": 0})
        return [Found(file, "zarr", inner, top, is_named=True)]
    folder = path.partition("?")[0].rstrip("/")
    may_be_saved = store.is_web and format in (None, "npy") and not _format_of(folder)
    if may_be_saved and exists(store, store.signed(within(folder, MANIFEST))):
        file = File(store, folder, {"type": "directory", "size": 0})
        return [Found(file, "npy", inner, top, is_named=True)]
    file = File(store, path)
    if file.is_folder and not store.is_web and (splits := saved_splits(file)):
        return [
            Found(*found, inner, path, split=keyify(split))
            for split in splits
            for found in _with_formats(File(store, within(path, split)), format)
        ]
    members = _with_formats(file, format)
    return [Found(member, name, inner, top, member is file) for member, name in members]


def real_names(files: Iterable[Found]) -> list[tuple[str, str | None]]:
    """Name what is read of each file, so that all paths and links to it give the same."""
    real_folder = cache(os.path.realpath)

    def real_path(file: File) -> str:
        if file.store.is_remote:
            return repr(file.store.address(file.path))
        folder, name = os.path.split(file.path)
        if os.path.islink(file.path):  # noqa: PTH114
            return os.path.realpath(file.path)
        return real_folder(folder) + os.sep + name

    return [(real_path(found.file), found.inner) for found in files]


def each_once(files: list[Found]) -> list[Found]:
    """Drop the repeats that come of overlapping patterns, or of a link beside its target.

    A file comes as often as the user names it, and then no pattern or folder adds it again.
    """
    if len({found.file.inode for found in files} - {None}) == len(files):
        return files  # Following links takes far longer than this.
    reals = real_names(files)
    named = {real for real, found in zip(reals, files, strict=True) if found.is_named}
    kept: dict[object, tuple[int, bool]] = {}
    for place, (real, found) in enumerate(zip(reals, files, strict=True)):
        is_direct = real[0].replace(os.sep, "/").endswith(found.file.path[len(found.top) :])
        if found.is_named:
            kept[place] = place, is_direct
        elif real not in named and (real not in kept or is_direct > kept[real][1]):
            kept[real] = place, is_direct
    return [files[place] for place, _ in sorted(kept.values())]


def _matches(store: Store, glob: Glob, format: str | None) -> list[tuple[File, str]]:
    infos = glob.listing(store)
    paths = [path for path in glob.matches(list(infos)) if _is_meant(path, glob)]
    if not paths:
        raise FileNotFoundError(f"No file matches {store.shown(store.path)}. Check the pattern.")
    found: list[tuple[File, str]] = []
    folders: set[str] = set()
    for path in paths:
        if folders.isdisjoint(_folders_of(path)):
            file = listed(store, within(glob.top, path), infos[path])
            found += _with_formats(file, format)
            folders.add(path)
    indexes = (f"{path}/{INDEX}" for path in folders if is_folder(infos[path]))
    beside = [*infos, *(path for path in indexes if exists(store, within(glob.top, path)))]
    return _live(store, glob.top, found, beside)


def _is_meant(path: str, glob: Glob) -> bool:
    steps = path.split("/")
    is_hidden = any(glob.hides(s) and (s[0] == "." or not _format_of(s)) for s in steps)
    return not is_hidden and not path.endswith("_$folder$")


def _live(
    store: Store, top: str, found: list[tuple[File, str]], beside: Iterable[str]
) -> list[tuple[File, str]]:
    """Keep the files that their writer's own reader would read, and no friends of those."""
    if store.is_web:
        return found
    if any(format == "parquet" for _, format in found):
        refuse_table_formats(store, (within(top, path) for path in beside))
    live = set(without_leftovers(store, [file.path for file, _ in found]))
    for folder, _, name in (within(top, path).rpartition("/") for path in beside if INDEX in path):
        friends = listed_friends(store, folder) if name == INDEX else {}
        if not {str(file) for file, _ in found}.isdisjoint(friends.values()):
            live -= friends.keys()
    return [(file, format) for file, format in found if file.path in live]


def _with_formats(file: File, format: str | None) -> list[tuple[File, str]]:
    """List a file, a folder that is one set, or else a folder's files, with their formats."""
    name = format or _format_of(file.name)
    if not file.is_folder:
        return [(file, name or _refuse(file))]
    if name is not None and FORMATS[name].has_folders:
        return [(file, name)]
    store, glob = file.store, Glob(file.path, "**")
    infos = listing_of(store, file.path, lambda names: _is_meant(names[-1], glob))
    if name is None and any(mark in infos for mark in ZARR_MARKS):
        return [(file, "zarr")]
    if name is None and (MANIFEST in infos or any(map(is_own_file, infos))):
        return [(file, "npy")]
    visible = [p for p, info in infos.items() if not is_folder(info) and _is_meant(p, glob)]
    sets = {} if name else _sets_in(infos, glob)
    visible = [path for path in visible if sets.keys().isdisjoint(_folders_of(path))]
    paths = sorted([*sets, *filter(_format_of, visible)] or visible, key=numeric_order)
    if not paths:
        raise FileNotFoundError(f"{file} holds no files of data. Check its name.")
    found = []
    for path in paths:
        member = listed(store, within(file.path, path), infos[path])
        known = format or sets.get(path) or _format_of(path) or name
        found.append((member, known or _refuse(member)))
    return _live(store, file.path, found, infos)


def _sets_in(paths: Iterable[str], glob: Glob) -> dict[str, str]:
    """Return the format of each outermost subfolder that is one set."""
    marks = dict.fromkeys(ZARR_MARKS, "zarr") | {MANIFEST: "npy"}
    pieces = (path.rpartition("/") for path in paths)
    sets = {top: marks[name] for top, _, name in pieces if name in marks and _is_meant(top, glob)}
    return {top: name for top, name in sets.items() if sets.keys().isdisjoint(_folders_of(top))}


def _folders_of(path: str) -> Iterable[str]:
    return accumulate(path.split("/")[:-1], "{}/{}".format)


def _refuse(file: File) -> str:
    if _TEXT.search(file.name):
        raise ValueError(
            f"{file} is a table of text, which cannot be read by row. Read it with pandas and use "
            "DSS.from_pandas(), or convert it to Parquet once. For a CSV, that is "
            f"polars.scan_csv({str(file)!r}).sink_parquet('table.parquet')."
        )
    if file.name.lower().endswith(".npz"):
        raise ValueError(f"{file} is an archive, which cannot be read by row. Use from_npz().")
    raise ValueError(
        f"The name of {file} does not tell its format. Pass format= as one of {', '.join(FORMATS)}."
    )
