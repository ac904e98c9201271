"""The checksums of saved files, and of the JSON that describes them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from skds import budgets
from skds.errors import StorageError

# XXH3 is faster than a disk on any processor, which neither SHA-256 nor zlib's CRC is.
ALGORITHM = "xxh3"
ALGORITHMS: dict[str, Callable[[], Any]] = {ALGORITHM: xxhash.xxh3_64, "sha256": hashlib.sha256}
_FIELD = "checksum"

Pieces = Iterable[bytes | memoryview]


def checksum_of(pieces: Pieces, algorithm: str = ALGORITHM) -> str:
    """Return the checksum of the pieces end to end, as ``algorithm:digits``."""
    hashed = ALGORITHMS[algorithm]()
    for piece in pieces:
        hashed.update(piece)
    return f"{algorithm}:{hashed.hexdigest()}"


def matches(pieces: Pieces, checksum: str) -> bool:
    return checksum_of(pieces, checksum.partition(":")[0]) == checksum


def verify(pieces: Pieces, checksum: str, what: object) -> None:
    if not matches(pieces, checksum):
        raise StorageError(
            f"{what} does not match its checksum. Restore it from a copy, or if it was changed on "
            "purpose, load the set with from_npy(verify=False)."
        )


def file_pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(partial(file.read, budgets.CPU_CACHE_BYTES), b"")


def with_checksum(content: Mapping[str, object]) -> dict[str, object]:
    """Add a field to a JSON object that covers all its other fields."""
    return {**content, _FIELD: checksum_of([json.dumps(content).encode()])}


def verify_fields(content: Mapping[str, Any]) -> None:
    """Raise unless a JSON object matches its checksum. One that has none may have been edited."""
    fields = {name: value for name, value in content.items() if name != _FIELD}
    if _FIELD in content and with_checksum(fields)[_FIELD] != content[_FIELD]:
        raise ValueError(f"it does not match its field {_FIELD!r}, which must go after an edit")
