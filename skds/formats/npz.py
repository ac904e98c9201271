"""Sets as npz files."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from skds.formats.archive import INDEX, ArchiveContents, read_entries, write_entries
from skds.formats.overwriting import RowCounts, row_counts
from skds.io.files import File
from skds.io.npy_file import MAX_HEADER_BYTES, header, raw_bytes, read_header
from skds.io.paths import replacing
from skds.io.stores import Store
from skds.keys import Key
from skds.skdict import Value
from skds.values import Array, DType

_MAGIC = np.lib.format.MAGIC_PREFIX


def write_npz(data: Mapping[Key, Value], path: Path) -> None:
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:

        def write(name: str, dtype: DType, shape: tuple[int, ...], blocks: Iterator[Array]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(header(dtype, shape))
                for block in blocks:
                    member.write(raw_bytes(block))

        index = np.array(write_entries(data, write, temporary.parent))
        write(INDEX, index.dtype, (), iter([index]))
        # No checksum covers a zip's list of members, so damage could hide the index.
        archive.comment = INDEX.encode()


@contextmanager
def read_npz(path: Path, sep: str | None) -> Iterator[ArchiveContents]:
    file = File(Store(path, None), path.as_posix())
    with file.decoding():
        archive = zipfile.ZipFile(path)
    with archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        names = [member.filename.removesuffix(".npy") for member in members]
        load = partial(_load_member, file, archive, dict(zip(names, members, strict=True)))
        has_index = INDEX in names or archive.comment == INDEX.encode()
        yield read_entries(str(load(INDEX)) if has_index else "[]", names, load, sep or "/", path)


def _load_member(
    file: File, archive: zipfile.ZipFile, members: Mapping[str, zipfile.ZipInfo], name: str
) -> Array | bytes:
    with file.decoding():
        if name not in members:
            raise ValueError(f"it lacks the array {name}. Restore it from a copy.")
        with archive.open(members[name]) as member:
            if not member.peek(len(_MAGIC)).startswith(_MAGIC):  # type: ignore[attr-defined]
                return member.read()  # as np.load gives a member that is no array
            read_header(member, members[name].file_size)
        # After a seek, newer Pythons no longer verify a member's checksum.
        with archive.open(members[name]) as member:
            return np.lib.format.read_array(member, max_header_size=MAX_HEADER_BYTES)


def npz_rows(path: Path) -> RowCounts:
    with read_npz(path, None) as (_, entries):
        return row_counts(entries)
