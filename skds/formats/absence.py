"""Files that should be there and are not, or are empty."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from skds.columns.arrow import pyarrow_module
from skds.errors import StorageError
from skds.formats.finding import Found, find, listed_friends
from skds.formats.friends.index import INDEX
from skds.formats.layouts import saved_files
from skds.formats.patterns import Glob, exists
from skds.io.files import File
from skds.io.listing import within
from skds.io.paths import is_url
from skds.io.stores import Store
from skds.keys import listing

_REMEDY = 'Restore it, or do without its rows by DSS.open(..., missing="skip").'
_SHARD = re.compile(r"(?P<start>.*?)(?<!\d)(?P<number>\d{2,6})[-_]of[-_](?P<total>\d{2,6})(?!\d)")


def find_all(store: Store, format: str | None, inner: str | None, may_skip: bool) -> list[Found]:
    """Find the files of one place. Unless they may be skipped, none is missing or empty."""
    try:
        files = find(store, format, inner)
    except FileNotFoundError:
        # Only the place itself is skipped, and never a pattern or a folder that has other files.
        if may_skip and not Glob.of(store).pattern and not exists(store, store.path):
            return []
        raise
    gone = _gone(found.friend_of for found in files if found.friend_of)
    if may_skip:
        return [found for found in files if found.friend_of not in gone]
    if orphans := [found for found in files if found.friend_of in gone]:
        raise StorageError(
            f"The sources of {listing((str(found.file) for found in orphans), 3)} are gone, such "
            f"as {orphans[0].friend_of}, so the friends would not line up with those that are "
            'left. Delete these friends, leave them out with missing="skip", or open a list of '
            "the files to read them all."
        )
    if not files[0].is_named:
        _refuse_absent_shards(store, files)
    for file in (found.file for found in files):
        if not (file.size or file.is_folder):
            raise StorageError(f"{file} has 0 bytes, so its writer may have failed. {_REMEDY}")
    if not (store.is_web or files[0].is_named or Glob.of(store).pattern):
        present = {found.file.path for found in files}
        for record, paths in _records(store, files):
            if absent := [
                store.shown(p) for p in paths if p not in present and not exists(store, p)
            ]:
                raise StorageError(
                    f"{store.shown(record)} lists {listing(absent, 3)}, which is missing. {_REMEDY}"
                )
    return files


def _gone(sources: Iterable[str]) -> set[str]:
    """Find the local sources of friends that are gone, unless all are, as after a move."""
    local = {name for name in sources if not is_url(name)}
    gone = {name for name in local if not Path(name).exists()}
    return set() if gone == local else gone


def _refuse_absent_shards(store: Store, files: Sequence[Found]) -> None:
    """Raise if files such as ``train-00002-of-00005`` lack a number that was not left out."""
    series: dict[tuple[str, str], list[tuple[File, re.Match[str]]]] = defaultdict(list)
    for file in (found.file for found in files):
        if (shard := _SHARD.match(file.name)) and len(shard["number"]) == len(shard["total"]):
            series[shard["start"], shard["total"]].append((file, shard))
    glob = Glob.of(store)
    for (start, total), shards in series.items():
        # A series may be spread over folders, or each folder may have a whole one.
        counts = Counter(int(shard["number"]) for _, shard in shards)
        first, most = int(int(total) in counts and 0 not in counts), max(counts.values())
        file, shard = shards[0]
        folder = file.path.rstrip("/").removeprefix(glob.top).rpartition("/")[0]
        names = [
            f"{start}{number:0{len(total)}}{file.name[shard.end('number') :]}"
            for number in range(first, first + int(total))
            if counts[number] < most
        ]
        if glob.pattern and not glob.matches([folder]):
            names = glob.matches([within(folder, name) for name in names])
        if names:
            raise StorageError(
                f"{store.shown(store.path)} lacks {len(names):,} of {int(total):,} shards, named "
                f"like {names[0]}. {_REMEDY}"
            )


def _records(store: Store, files: Sequence[Found]) -> Iterator[tuple[str, list[str]]]:
    """Yield each list of its files that a folder's writer left, with the paths that it names."""
    if files[0].friend_of and exists(store, index := within(store.path, INDEX)):
        gone = _gone((friends := listed_friends(store, store.path)).values())
        yield index, [path for path, source in friends.items() if source not in gone]
    summary = within(store.path, "_metadata")
    has_parquet = any(found.format == "parquet" for found in files)
    if has_parquet and exists(store, summary) and not (file := File(store, summary)).is_folder:
        with file.decoding():
            content = pyarrow_module().BufferReader(file.read())
            metadata = pyarrow_module("pyarrow.parquet").read_metadata(content)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            names = {group.column(0).file_path for group in groups if group.num_rows}
        yield summary, [within(store.path, name) for name in sorted(filter(None, names))]
    for folder in {
        found.file.path.rpartition("/")[0] for found in files if found.format == "arrow"
    }:
        yield within(folder, "state.json"), saved_files(store, folder)
