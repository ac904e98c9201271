"""Friends of 0.3, which hold no record of their source."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def is_unrecorded_friend(metadata: "pyarrow.parquet.FileMetaData") -> bool:
    """Tell a Parquet friend by its zstd, its numbers with no dictionary and its bare metadata."""
    notes = metadata.metadata or {}
    if notes.keys() - {b"ARROW:schema", b"skds"}:
        return False
    if json.loads(notes.get(b"skds", "{}")).keys() - {"tags"}:
        return False
    groups = map(metadata.row_group, range(min(1, metadata.num_row_groups)))
    pieces = (group.column(i) for group in groups for i in range(group.num_columns))
    return metadata.created_by.startswith("parquet-cpp") and all(
        piece.compression == "ZSTD"
        and (piece.physical_type == "BYTE_ARRAY" or not piece.has_dictionary_page)
        for piece in pieces
    )
