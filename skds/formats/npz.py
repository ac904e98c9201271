"""Sets as npz files."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from skds.errors import StorageError
from skds.formats.archive import INDEX, ArchiveContents, read_entries, write_entries
from skds.io.npy_file import MAX_HEADER_BYTES, header, raw_bytes, read_header
from skds.io.paths import replacing
from skds.keys import Key
from skds.skdict import Value
from skds.values import Array, DType


def write_npz(data: Mapping[Key, Value], path: Path) -> None:
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:

        def write(name: str, dtype: DType, shape: tuple[int, ...], blocks: Iterator[Array]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(header(dtype, shape))
                for block in blocks:
                    member.write(raw_bytes(block))

        index = np.array(write_entries(data, write, temporary.parent))
        write(INDEX, index.dtype, (), iter([index]))


@contextmanager
def read_npz(path: Path, sep: str | None) -> Iterator[ArchiveContents]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = [member.filename.removesuffix(".npy") for member in members]
            by_name = dict(zip(names, members, strict=True))

            def load(name: str) -> Array | bytes:
                with archive.open(by_name[name]) as file:
                    start = file.read(len(np.lib.format.MAGIC_PREFIX))
                    file.seek(0)
                    if start != np.lib.format.MAGIC_PREFIX:
                        return file.read()  # as np.load gives a member that is no array
                    read_header(file, by_name[name].file_size)
                    file.seek(0)
                    return np.lib.format.read_array(file, max_header_size=MAX_HEADER_BYTES)

            index = str(load(INDEX)) if INDEX in names else "[]"
            yield read_entries(index, names, load, sep or "/", path)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise StorageError(f"Cannot load {path}: {error}") from error
