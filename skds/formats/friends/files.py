"""One friend file: its columns, and its record of its source and of the rows that have values."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skds.arguments import optional_module
from skds.columns.arrow import pyarrow_module
from skds.columns.base import Block, is_ragged
from skds.columns.convert import all_in_memory
from skds.errors import StorageError
from skds.formats.base import ColumnFilter
from skds.formats.parquet import open_parquet, write_row_groups
from skds.formats.parquet_footer import has_footer_checksum
from skds.formats.root import counter_of, open_root, write_tree
from skds.io.files import File
from skds.io.paths import is_url
from skds.io.stores import Store
from skds.keys import EVERYTHING, Key, keyify, listing, show, unique_names
from skds.migrations.friends import is_unrecorded_friend
from skds.ops.tables import Table
from skds.schema import Schema
from skds.values import Array, is_real

_RECORD = "skds_friend"
_VERSION = 1
# These decide the digests that friends hold, and so they never change.
_SAMPLES, _SAMPLE_BYTES = 16, 16 << 10


class Origin(NamedTuple):
    """The source of a friend."""

    name: str
    inner: str | None  # the tree or group, if it was named
    rows: int
    digest: str | None  # None if it is not known

    def matches(self, other: "Origin") -> bool:
        """Compare by content where that is known, so that sources may be moved or copied."""
        if self.rows != other.rows or len({self.inner, other.inner} - {None}) > 1:
            return False
        is_hashed = self.digest and other.digest
        return self.digest == other.digest if is_hashed else self.name == other.name


class Friend(NamedTuple):
    columns: dict[Key, Block]
    has_value: dict[Key, Array]  # for each row of the columns that skds has a record of
    origin: Origin


def sampled_digest(name: str) -> str | None:
    """Hash the sizes and some evenly spread bytes of a local file, or of a folder's files."""
    source = Path(name)
    if is_url(name) or not source.exists():
        return None
    paths = [source] if source.is_file() else sorted(source.rglob("[!.]*"), key=Path.as_posix)
    paths, hashed = list(filter(Path.is_file, paths)), hashlib.sha256()
    for path in paths[:: 1 + len(paths) // _SAMPLES**2]:
        size = path.stat().st_size
        hashed.update(size.to_bytes(8))
        last = max(0, size - _SAMPLE_BYTES)
        with path.open("rb") as file:
            for start in sorted({i * last // (_SAMPLES - 1) for i in range(_SAMPLES)}):
                file.seek(start)
                hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.hexdigest()[:32]


def digest_of(file: File) -> str | None:
    """Hash samples of a local source, or the URL and version that a remote one has."""
    if not file.store.is_remote:
        return sampled_digest(str(file))
    if file.is_folder or not file.stamp[1]:
        return None
    return hashlib.sha256(json.dumps([str(file), *file.stamp]).encode()).hexdigest()[:32]


def as_stored(blocks: Mapping[Key, Block], path: Path) -> Mapping[Key, Block]:
    """Give blocks the keys that they are read back under, and refuse what ROOT cannot hold."""
    if path.suffix != ".root":
        return blocks
    for key, block in blocks.items():
        if not is_real(block.dtype):
            raise TypeError(
                f'{show(key)} holds {block.dtype}. Encode it, or pass format="parquet".'
            )
    branches = {keyify(re.sub(r"\W", "_", n)): blocks[k] for k, n in unique_names(blocks).items()}
    if len(branches) < len(blocks):
        raise ValueError(f"Some of {listing(map(show, blocks))} give one branch name. Rename them.")
    return branches


def read_friend(path: Path, tree: str, origin: Origin) -> Friend:
    """Load the friend of `origin`, and refuse any other file."""
    text = _tree_record(path, tree) if path.suffix == ".root" else _parquet_record(path)
    record = json.loads(text or "{}")
    if record.get("version", _VERSION) != _VERSION:
        raise StorageError(f"{path} is a friend of the version {record['version']}. Upgrade skds.")
    if not record and origin.digest == sampled_digest(str(path)):
        raise _no_friend(path, "it is a copy of the source")
    file = File(Store(path, None), path.as_posix())
    with file.decoding():
        open_file = open_root if path.suffix == ".root" else open_parquet
        columns = all_in_memory(open_file(file, tree, ColumnFilter()).entries)
    file.drop_handles()
    rows = max(map(len, columns.values()), default=0)
    former = Origin(
        record.get("source", origin.name), record.get("inner"), rows, record.get("digest")
    )
    if not former.matches(origin):
        raise _mismatch(path, former, origin)
    masks = record.get("has_value", {})
    has_value = {key: _unpacked(masks[show(key)], rows) for key in columns if show(key) in masks}
    if path.suffix == ".root":
        for counter in _counters(columns) - has_value.keys():
            del columns[counter]  # Writing the tree makes it anew.
    return Friend(columns, has_value, former)


def _mismatch(path: Path, former: Origin, origin: Origin) -> FileExistsError:
    start = f"{path} does not match {origin.name}"
    if (former.name, former.inner) != (origin.name, origin.inner):
        return FileExistsError(
            f"{start}: it is the friend of {':'.join(filter(None, [former.name, former.inner]))}. "
            "Choose another folder. For sources in several folders, you can also open the folder "
            "that holds them all, and filter its rows."
        )
    cause = (
        f"it has {former.rows} rows, and the source has {origin.rows}"
        if former.rows != origin.rows
        else "the source has changed since the friend was written"
    )
    return FileExistsError(
        f"{start}: {cause}. Choose another folder, or delete the friend if its columns are out of "
        "date."
    )


def _counters(branches: Mapping[Key, Block]) -> set[Key]:
    """Return the branches that only count the items of another."""
    arrays = {str(name): block for (name,), block in branches.items()}
    ragged = (name for name, block in arrays.items() if is_ragged(block))
    return {keyify(counter_of(name, arrays)) for name in ragged} & branches.keys()


def _no_friend(path: Path, cause: str) -> FileExistsError:
    return FileExistsError(
        f"{path} exists and is no friend that skds can update: {cause}. Choose another folder, or "
        "move that file away."
    )


def _parquet_record(path: Path) -> str | None:
    parquet = pyarrow_module("pyarrow.parquet")
    try:
        metadata = parquet.read_metadata(path)
    except (OSError, ValueError) as error:
        raise _no_friend(path, f"it cannot be read as Parquet ({error})") from error
    record: bytes | None = (metadata.metadata or {}).get(_RECORD.encode())
    if record is None and (has_footer_checksum(path) or not is_unrecorded_friend(metadata)):
        raise _no_friend(path, "to_friends did not write it")
    return None if record is None else record.decode()


def _tree_record(path: Path, tree: str) -> str | None:
    uproot = optional_module("uproot", "root")
    try:
        with path.open("rb") as stream, uproot.open(stream) as file:
            classes = file.classnames(cycle=False)
            record = str(file[_RECORD]) if classes.pop(_RECORD, None) else None
    except (OSError, ValueError) as error:
        raise _no_friend(path, f"it cannot be read as ROOT ({error})") from error
    objects = [name for name in classes if not tree.startswith(f"{name}/")]
    if objects != [tree] or classes[tree] != "TTree":
        found = listing(map(repr, objects)) or "nothing"
        raise _no_friend(path, f"it holds {found}, and not just a TTree named by tree={tree!r}")
    return record


def write_friend(friend: Friend, tree: str, path: Path) -> None:
    """Write a new file in the format that the suffix of `path` names."""
    record = {
        "version": _VERSION,
        "source": friend.origin.name,
        "inner": friend.origin.inner,
        "digest": friend.origin.digest,
        "has_value": {show(key): _packed(mask) for key, mask in friend.has_value.items()},
    }
    notes = {_RECORD: json.dumps(record)}
    if path.suffix == ".root":
        write_tree(_with_counts(friend), tree, path, notes)
    else:
        table = Table(EVERYTHING, friend.columns, friend.origin.rows)
        write_row_groups(table, Schema(), path, notes)


def _with_counts(friend: Friend) -> Mapping[Key, Block]:
    """Give a branch that counts the items of another, as nJet does, 0 in the rows that were cut."""
    columns = dict(friend.columns)
    for (name,), block in friend.columns.items():
        counter = keyify(f"n{name}")
        if is_ragged(block) and counter in friend.has_value and columns[counter].ndim == 1:
            counts = np.where(friend.has_value[counter], columns[counter], 0)
            if np.array_equal(counts, block.lengths):
                columns[counter] = block.lengths.astype(np.int32)
    return columns


def _packed(mask: Array) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()


def _unpacked(text: str, rows: int) -> Array:
    bits = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(bits, count=rows).astype(bool)
