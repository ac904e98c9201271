"""A Parquet file's footer as bytes: its checksum, and the part that describes some row groups.

The checksums of pages leave the footer out, so skds adds one. It lies just before the footer,
where other readers do not look and no rewriting carries it along.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from skds import budgets
from skds.io.checksums import checksum_of
from skds.io.files import File

MAGIC = b"PAR1"
_TAIL_BYTES = 8  # the length of the metadata, and the magic
_MARK = b"skds footer "


def _seal_of(footer: bytes) -> bytes:
    return _MARK + checksum_of([footer]).encode()


_SEAL_BYTES = len(_seal_of(b""))


def _footer_bytes(tail: bytes) -> int:
    return int.from_bytes(tail[:4], "little") + _TAIL_BYTES


def add_footer_checksum(path: Path) -> None:
    with path.open("r+b") as file:
        file.seek(-_TAIL_BYTES, os.SEEK_END)
        start = file.seek(-_footer_bytes(file.read()), os.SEEK_END)
        footer = file.read()
        file.seek(start)
        file.write(_seal_of(footer) + footer)


def has_footer_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        end = file.seek(-_TAIL_BYTES, os.SEEK_END) + _TAIL_BYTES
        file.seek(max(0, end - _footer_bytes(file.read()) - _SEAL_BYTES))
        return file.read(len(_MARK)) == _MARK


def read_footer(file: File) -> bytes:
    """Return the end of a file from its metadata on, verified if skds wrote it."""
    content = file.read(max(0, file.size - max(_TAIL_BYTES, budgets.PAGE_BYTES)))  # Most fit.
    tail = content[-_TAIL_BYTES:]
    if not tail.endswith(MAGIC) or _footer_bytes(tail) > file.size:
        raise ValueError("it is cut short, encrypted or not Parquet at all.")
    size = _footer_bytes(tail)
    if (first := max(0, file.size - size - _SEAL_BYTES)) < file.size - len(content):
        content = file.read(first, file.size - len(content)) + content
    seal, footer = content[-size - _SEAL_BYTES : -size], content[-size:]
    if seal.startswith(_MARK) and seal != _seal_of(footer):
        raise ValueError(
            "its metadata do not match their checksum. Restore it from a copy, or if they were "
            "edited on purpose, rewrite the file with pyarrow."
        )
    return footer


def _list_header(count: int) -> bytes:
    """Encode the start of a list of structs, in Thrift's compact protocol."""
    if count < 15:
        return bytes([count << 4 | 0x0C])
    header = bytearray([0xFC])
    while count >= 0x80:
        header.append(count & 0x7F | 0x80)
        count >>= 7
    return bytes([*header, count])


def row_group_starts(footer: bytes, groups: int, columns: int) -> list[int] | None:
    """Find where the metadata of each row group start in a footer, if that is certain.

    Each starts with its list of columns, and the first of those with its offset. Other bytes may
    look the same, so the matches are right only if there are as many as row groups.
    """
    pattern = re.escape(b"\x19" + _list_header(columns) + b"\x26")
    starts = [match.start() for match in re.finditer(pattern, footer)]
    is_certain = len(starts) == groups > 0 and footer.endswith(_list_header(groups), 0, starts[0])
    return starts if is_certain else None


def footer_of_groups(footer: bytes, starts: Sequence[int], groups: Sequence[int]) -> bytes:
    """Cut out a footer that starts with these sorted row groups, and so is quick to parse.

    The file's last row group always follows them, since where it ends is not known.
    """
    before_last = [group for group in groups if group < len(starts) - 1]
    metadata = b"".join(
        [
            footer[: starts[0] - len(_list_header(len(starts)))],
            _list_header(len(before_last) + 1),
            *(footer[starts[group] : starts[group + 1]] for group in before_last),
            footer[starts[-1] : -_TAIL_BYTES],
        ]
    )
    return metadata + len(metadata).to_bytes(4, "little") + MAGIC
