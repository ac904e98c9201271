"""Friends of 0.3, which hold no record of their source."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def is_unrecorded_friend(metadata: "pyarrow.parquet.FileMetaData") -> bool:
    """Tell by how a Parquet file is stored: with zstd, and with no metadata but its tags."""
    notes = metadata.metadata or {}
    if notes.keys() - {b"ARROW:schema", b"skds"}:
        return False
    if json.loads(notes.get(b"skds", "{}")).keys() - {"tags"}:
        return False
    groups = map(metadata.row_group, range(min(1, metadata.num_row_groups)))
    return metadata.created_by.startswith("parquet-cpp") and all(
        group.column(0).compression == "ZSTD" for group in groups
    )
