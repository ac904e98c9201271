"""Files that should be there and are not, or are empty."""

from collections.abc import Iterator, Sequence

from skds.errors import StorageError
from skds.formats.arrow import pyarrow_module
from skds.formats.finding import Found, find
from skds.formats.friends.index import INDEX, parse_index
from skds.formats.layouts import saved_files
from skds.formats.patterns import Glob, exists
from skds.io.files import File
from skds.io.listing import within
from skds.io.stores import Store
from skds.keys import listing

_REMEDY = 'Restore it, or do without its rows by DSS.open(..., missing="skip").'


def find_all(store: Store, format: str | None, inner: str | None, may_skip: bool) -> list[Found]:
    """Find the files of one place. Unless they may be skipped, none is missing or empty."""
    try:
        files = find(store, format, inner)
    except FileNotFoundError:
        # Only the place itself is skipped, and never a pattern or a folder that has other files.
        if may_skip and not Glob.of(store).pattern and not exists(store, store.path):
            return []
        raise
    if may_skip:
        return files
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


def _records(store: Store, files: Sequence[Found]) -> Iterator[tuple[str, list[str]]]:
    """Yield each list of its files that a folder's writer left, with the paths that it names."""
    if files[0].is_friend and exists(store, index := within(store.path, INDEX)):
        friends = parse_index(File(store, index).read(), store.shown(index))
        yield index, [within(store.path, path) for path in friends]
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
