"""Single ``.npy`` files: their headers, opening them, and growing them a chunk at a time."""

import math
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from skds.columns.mapped import adopt, descriptor_room
from skds.errors import StorageError
from skds.values import Array, DType

# numpy's default refuses the header of a structured array with a few hundred fields.
MAX_HEADER_BYTES = 1 << 20
_WIDEST_COUNT = 20


def header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """An npy header whose length does not depend on the row count, so it can be rewritten."""
    descr = np.lib.format.dtype_to_descr(np.lib.format.drop_metadata(dtype))
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    try:
        is_readable = not dtype.hasobject and np.lib.format.descr_to_dtype(descr) == dtype
    except (TypeError, ValueError):
        is_readable = False
    if not is_readable or len(text) > MAX_HEADER_BYTES - 100:
        raise TypeError(
            f"an npy file would not give back its type, {dtype!s:.80}. Convert it with "
            "astype(), or make an entry of each field"
        )
    text += b" " * (_WIDEST_COUNT - len(str(shape[0])) if shape else 0)
    version, size_bytes = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    magic = np.lib.format.magic(version, 0)
    text += b" " * (-(len(magic) + size_bytes + len(text) + 1) % 64) + b"\n"
    return magic + len(text).to_bytes(size_bytes, "little") + text


def raw_bytes(block: Array) -> memoryview | bytes:
    return np.ascontiguousarray(block).reshape(-1).view(np.uint8).data if block.nbytes else b""


def read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, DType]:
    """The shape, whether it is in Fortran order, and the type, checked against the file's size."""
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(file, max_header_size=MAX_HEADER_BYTES)
    claimed, found = math.prod(shape) * dtype.itemsize, size - file.tell()
    if (claimed != found and not dtype.hasobject) or min(shape, default=0) < 0:
        raise ValueError(
            f"its header gives the shape {shape}, which takes {claimed:,} bytes, but {found:,} "
            "follow. It is damaged, or holds several arrays."
        )
    return shape, is_fortran, dtype


def load_npy_file(path: Path, options: Mapping[str, Any]) -> Array:
    """`options` are those of ``np.load``."""
    try:
        with descriptor_room(path):
            with path.open("rb") as file:
                if file.read(2) == b"PK":
                    raise ValueError("it is not an npy file. If it is an npz, use from_npz().")
                file.seek(0)
                read_header(file, path.stat().st_size)
            array = np.load(path, **{"max_header_size": MAX_HEADER_BYTES, **options})
    except (ValueError, EOFError, TypeError, SyntaxError, TokenError) as error:
        raise StorageError(f"Cannot load {path}: {error}") from error
    return adopt(array) if isinstance(array, np.memmap) else array


class GrowingFile:
    """An npy file that is whole after each append, and holds no descriptor in between."""

    def __init__(self, path: Path, like: Array, mode: int) -> None:
        self.path, self.rows = path, 0
        self._dtype, self._shape = like.dtype, like.shape[1:]
        content = header(self._dtype, (0, *self._shape))
        path.touch(mode, exist_ok=False)
        path.write_bytes(content)

    def append(self, block: Array) -> None:
        self.rows += len(block)
        # Written, not mapped: a full disk under a mapping is SIGBUS rather than OSError.
        with self.path.open("r+b") as file:
            file.write(header(self._dtype, (self.rows, *self._shape)))
            file.seek(0, 2)
            file.write(raw_bytes(block))
