"""Verifying the mapped files of saved sets at the moment when their rows are copied."""

from collections import defaultdict
from collections.abc import Iterable

from skds.columns.base import buffers_of
from skds.columns.mapped import SavedMapping, check_files, is_mapped, mapped_file
from skds.columns.planning import views_in
from skds.columns.view import LazyColumn
from skds.io.checksums import file_pieces, verify
from skds.skdict import Value

_HEADER_BYTES = 4096  # or fewer, but for wide compound types


def verify_mapped(entries: Iterable[Value]) -> None:
    """Verify each file of which the entries hold half or more.

    A checksum covers a whole file, so for fewer rows it would cost far more than their copy.
    """
    used: dict[SavedMapping, float] = defaultdict(float)
    for entry in entries:
        views = views_in(entry) if isinstance(entry, LazyColumn) else [entry]
        share = len(entry) / max(1, *map(len, views)) if len(views) > 1 else 1
        for array in (array for view in views for array in buffers_of(view)):
            if isinstance(file := mapped_file(array), SavedMapping) and is_mapped(array):
                used[file] += share * array.nbytes
    check_files(list(used))
    for file, size in used.items():
        if file.checksum and 2 * size + _HEADER_BYTES >= file.status.st_size and file.is_current():
            verify(file_pieces(file.path), file.checksum, file.path)
