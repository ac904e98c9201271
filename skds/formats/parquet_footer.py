"""A checksum for a Parquet file's footer, which the checksums of its pages leave out.

It lies just before the footer, where other readers do not look and no rewriting carries it along.
"""

import os
from pathlib import Path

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
    tail = file.read(max(0, file.size - _TAIL_BYTES))
    if not tail.endswith(MAGIC) or _footer_bytes(tail) > file.size:
        raise ValueError("it is cut short, encrypted or not Parquet at all.")
    start = file.size - _footer_bytes(tail)
    first = max(0, start - _SEAL_BYTES)
    content = file.read(first, file.size - _TAIL_BYTES) + tail
    seal, footer = content[: start - first], content[start - first :]
    if seal.startswith(_MARK) and seal != _seal_of(footer):
        raise ValueError(
            "its metadata do not match their checksum. Restore it from a copy, or if they were "
            "edited on purpose, rewrite the file with pyarrow."
        )
    return footer
