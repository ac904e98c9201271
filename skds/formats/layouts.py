"""Folders in which a writer's own records decide which files hold the rows."""

import json
import re
from collections.abc import Iterable, Iterator

from skds.formats.patterns import exists
from skds.io.files import File
from skds.io.listing import listing_of, within
from skds.io.stores import Store
from skds.skdict import Value

# The folder that marks each kind of table, and a line that gives its rows.
_TABLES = {
    "_delta_log": ("a Delta", "DSS.from_arrow(polars.read_delta({path!r}))"),
    ".hoodie": ("a Hudi", "DSS.from_arrow(daft.read_hudi({path!r}).to_arrow())"),
    "metadata": ("an Iceberg", "DSS.from_arrow(catalog.load_table(name).scan().to_arrow())"),
}
_CACHED_MAP = re.compile(r"/cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow$")


def marks_around(store: Store, top: str) -> list[str]:
    """The marks of any table that a folder is, or is part of."""
    paths = (within(folder, mark) for folder in _table_folders(top) for mark in _TABLES)
    return [path for path in paths if exists(store, path)]


def refuse_table_formats(store: Store, paths: Iterable[str]) -> None:
    """Their folders keep the files of old versions. Some of `paths` may be their marks."""
    for marker in (path for path in paths if path.rpartition("/")[2] in _TABLES):
        folder, _, mark = marker.rpartition("/")
        if mark == "metadata" and not _is_iceberg(store, marker):
            continue
        (kind, line), table = _TABLES[mark], store.shown(folder)
        raise ValueError(
            f"{table} is {kind} table, whose folder also holds rows that were "
            f"replaced or deleted. Let its own reader choose: {line.format(path=table)}."
        )


def _table_folders(folder: str) -> Iterator[str]:
    """A folder, and those around it while it could be part of a table."""
    folder = folder.rstrip("/")
    while folder:
        yield folder
        folder, _, name = folder.rpartition("/")
        if "=" not in name and name != "data":
            return


def _is_iceberg(store: Store, metadata: str) -> bool:
    paths = (
        listing_of(store, metadata, lambda names: False) if File(store, metadata).is_folder else ()
    )
    return any(path.endswith(".metadata.json") for path in paths)


def _record(store: Store, path: str, name: str) -> list[Value] | None:
    """One list in a JSON file of Hugging Face's, if there is such a file."""
    if not exists(store, path):
        return None
    file = File(store, path)
    with file.decoding():
        content = json.loads(file.read())
    return content.get(name) if isinstance(content, dict) else None


def saved_splits(folder: File) -> list[str]:
    """The splits of a Hugging Face ``DatasetDict`` that was saved to this folder."""
    return _record(folder.store, within(folder.path, "dataset_dict.json"), "splits") or []


def saved_files(store: Store, folder: str) -> list[str]:
    """List the files of a Hugging Face ``Dataset`` that was saved to this folder."""
    saved = _record(store, within(folder, "state.json"), "_data_files") or []
    return [within(folder, file["filename"]) for file in saved]


def without_leftovers(store: Store, paths: list[str]) -> list[str]:
    """Beside a saved or downloaded dataset, Hugging Face leaves caches and earlier saves."""
    stale = set()
    for folder in {path.rpartition("/")[0] for path in paths if path.endswith(".arrow")}:
        live = set(saved_files(store, folder))
        own = {path for path in paths if path.rpartition("/")[0] == folder}
        if not live and exists(store, within(folder, "dataset_info.json")):
            live = {path for path in own if not _CACHED_MAP.search(path)}
        if own & live:
            stale |= own - live
    return [path for path in paths if path not in stale]
