"""What keeps a save from replacing one of the set's own sources with less of it."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from skds.columns.mapped import mapped_files
from skds.columns.planning import roots
from skds.columns.stored import Stored
from skds.columns.view import LazyColumn
from skds.formats.base import ColumnFilter, Contents, FileSource
from skds.io.files import File
from skds.io.paths import is_url
from skds.io.stores import Store
from skds.keys import Key, listing, show
from skds.ops.tables import row_count
from skds.schema import schema_of
from skds.skdict import Value

RowCounts = Mapping[Key, int]
Sources = Mapping[str, float]  # as `Schema.read_from`


def source_files(data: Mapping[Key, Value]) -> Sources:
    """Return the paths and URLs that a set was read from, or that any of its entries reads."""
    files: set[object] = set()
    for value in data.values():
        for column in roots(value) if isinstance(value, LazyColumn) else [value]:
            if isinstance(column, Stored) and isinstance(column.source, FileSource):
                files.add(column.source.file)
            else:
                files.update(file.path for file in mapped_files(column) if not file.scratch_of)
    return {**dict.fromkeys(map(str, files), 0), **schema_of(data).read_from}


def _resolved(name: str) -> str:
    return name.rstrip("/") if is_url(name) else os.path.realpath(name)


def is_source(place: object, sources: Iterable[str]) -> bool:
    """Tell whether a file is among `sources`, or a saved directory has a file among them."""
    names = set(sources)
    names |= {os.path.dirname(name) for name in names if name.endswith(".npy")}  # noqa: PTH120
    return _resolved(str(place)) in map(_resolved, names)


def refuse_replacing_piece(place: object, sources: Sources, new: RowCounts, remedy: str) -> None:
    """Raise if a set that was joined from several files would take the place of just one.

    It may lack that file's rows whatever its size, and a folder would have the others' twice.
    """
    target = _resolved(str(place))
    needed = max((n for name, n in sources.items() if n and _resolved(name) == target), default=0)
    if max(new.values(), default=0) < needed:
        risk = "lose its rows, or double the others'" if needed == math.inf else "lose its rows"
        raise FileExistsError(
            f"{place} is one of several files that this set comes from, and saving there may "
            f"{risk}. To change one file, open it alone. Or choose another place, or pass {remedy}."
        )


def row_counts(entries: Iterable[tuple[Key, Value]]) -> dict[Key, int]:
    return {key: row_count(value) or 0 for key, value in entries}


def refuse_less(place: object, saved: RowCounts, new: RowCounts, remedy: str) -> None:
    """Raise if the new entries lack one of a source's, or have fewer rows of it."""
    lost = [
        f"{rows - new[key]:,} of the {rows:,} rows of {show(key)}" if key in new else show(key)
        for key, rows in saved.items()
        if new.get(key, -1) < rows
    ]
    if lost:
        raise FileExistsError(
            f"This set comes from {place}, and saving it there would delete {listing(lost, 5)}. "
            f"Save it to another place, or pass {remedy}."
        )


def refuse_less_of_file(
    data: Mapping[Key, Value], path: Path, saved_rows: Callable[[Path], RowCounts]
) -> None:
    """Raise if the file at `path` is a source of the set, and holds more than the set does."""
    if not (path.is_file() and is_source(path, sources := source_files(data))):
        return
    try:
        saved = saved_rows(path)
    except (OSError, ValueError) as error:
        raise FileExistsError(
            f"This set comes from {path}, which has another format or is damaged, so saving there "
            "may delete what the set lacks. Save it to another place, or pass force=True."
        ) from error
    rows = row_counts(data.items())
    refuse_less(path, saved, rows, "force=True")
    refuse_replacing_piece(path, sources, rows, "force=True")


def opened_rows(
    open_file: Callable[[File, None, ColumnFilter], Contents], path: Path
) -> dict[Key, int]:
    """Count the rows of each entry that a format's reader finds in a local file."""
    file = File(Store(path, None), path.as_posix())
    with file.decoding():
        return row_counts(open_file(file, None, ColumnFilter()).entries.items())
