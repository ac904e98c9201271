"""``skds.json``, and the names that entries get in a directory or archive."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skds.columns.kinds.base import Form
from skds.errors import StorageError
from skds.io.checksums import ALGORITHMS, checksum_of, file_pieces, verify_fields, with_checksum
from skds.keys import Key, show, sorted_tags
from skds.migrations.sets import upgraded_manifest
from skds.schema import Schema

MANIFEST = "skds.json"
NEWEST_FORMAT = 3
PLAIN_ARRAY: Form = {"kind": "dense"}

_PLAIN_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+=.-]*")
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_OWN_FILE = re.compile(r"[^./\\:\0][^/\\:\0]*\.npy")
_UPLOADED = re.compile(r"~save-[0-9a-f]{16}\.npy$")
_LONGEST_STEM = 200


@dataclass(frozen=True)
class SavedFile:
    name: str
    bytes: int
    checksum: str

    @classmethod
    def describe(cls, path: Path) -> "SavedFile":
        return cls(path.name, path.stat().st_size, checksum_of(file_pieces(path)))


class Entry(NamedTuple):
    """An entry's kind, and the files of the arrays that this kind stores."""

    form: Form
    files: list[SavedFile]


@dataclass
class Manifest:
    entries: dict[Key, Entry] = field(default_factory=dict)
    schema: Schema = field(default_factory=Schema)
    save_id: str = ""

    @property
    def files(self) -> dict[str, SavedFile]:
        return {file.name: file for entry in self.entries.values() for file in entry.files}

    def to_json(self) -> str:
        entries = [
            {"tags": stored_tags(key), "kind": form, "files": list(map(vars, files))}
            for key, (form, files) in self.entries.items()
        ]
        schema = self.schema.derived(self.entries).to_json()
        content = {
            "format": NEWEST_FORMAT,
            "save_id": self.save_id,
            **({"schema": schema} if schema else {}),
            "entries": entries,
        }
        return json.dumps(with_checksum(content), indent=1) + "\n"

    @classmethod
    def parse(cls, text: bytes, path: object) -> "Manifest":
        try:
            content = json.loads(text)
            check_version(content["format"], path)
            manifest = cls._from_content(upgraded_manifest(content))
            verify_fields(content)
            return manifest
        except StorageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise StorageError(
                f"{path} is not a valid manifest ({error!r}). Restore it from a copy, or delete "
                "it to load the files by their names."
            ) from error

    @classmethod
    def _from_content(cls, content: Mapping[str, Any]) -> "Manifest":
        manifest = cls(save_id=content["save_id"])
        for entry in content["entries"]:
            key, files = parse_tags(entry["tags"]), [SavedFile(**file) for file in entry["files"]]
            if not key or key in manifest.entries or not files:
                raise ValueError(f"the entry {show(key)} is empty or repeated")
            for file in files:
                if not is_own_file(file.name):
                    raise ValueError(f"{file.name!r} is not an npy file inside the directory")
                if type(file.bytes) is not int or file.checksum.partition(":")[0] not in ALGORITHMS:
                    raise ValueError(f"the size or the checksum of {file.name!r} is not one")
            manifest.entries[key] = Entry(dict(entry["kind"]), files)
        manifest.schema = Schema.from_json(content.get("schema", {}), manifest.entries)
        return manifest


def check_version(version: object, path: object) -> None:
    if version not in range(1, NEWEST_FORMAT + 1):
        raise StorageError(
            f"{path} has format version {version!r}, but this skds reads up to version "
            f"{NEWEST_FORMAT}. Upgrade skds."
        )


def file_name(stem: str, role: str) -> str:
    """No plain stem holds a tilde, and no escaped one ends in the name of a role."""
    return f"{stem}~{role}.npy" if role else f"{stem}.npy"


def key_from_name(name: str, sep: str) -> Key:
    return frozenset(name.removesuffix(".npy").split(sep))


def is_own_file(name: str) -> bool:
    return _OWN_FILE.fullmatch(name) is not None


def uploaded_name(name: str, save_id: str) -> str:
    """In an object store, a save cannot use the names of the one that it replaces."""
    return f"{name.removesuffix('.npy')}~save-{save_id}.npy"


def is_loose_file(name: str) -> bool:
    """Whether a file is an entry though no manifest lists it. An unfinished upload is none."""
    return is_own_file(name) and not _UPLOADED.search(name)


def stored_tags(key: Key) -> list[str | int]:
    tags = [tag.item() if isinstance(tag, np.generic) else tag for tag in sorted_tags(key)]
    for tag in tags:
        if isinstance(tag, bool) or not isinstance(tag, str | int):
            raise TypeError(
                f"The tag {tag!r} of {show(key)} is a {type(tag).__name__}, but only str and int "
                "tags can be stored. Change it with rename()."
            )
    return tags  # type: ignore[return-value]


def parse_tags(tags: object) -> Key:
    if not isinstance(tags, list) or not all(isinstance(tag, str | int) for tag in tags):
        raise ValueError(f"{tags!r} is not a list of tags")
    return frozenset(tags)


def check_separator(sep: str) -> None:
    if not sep or re.search(r"[/\\:\0]", sep):
        raise ValueError(f"sep must be text that a file name can hold, such as '_'; got {sep!r}.")


class Namer:
    """Gives keys file stems that differ even where case is ignored."""

    def __init__(self, sep: str, taken: Iterable[str] = ()) -> None:
        self._sep = sep
        self._taken = {name.removesuffix(".npy").casefold() for name in taken}

    def stem(self, key: Key) -> str:
        tags = stored_tags(key)
        stem = self._sep.join(map(str, tags))
        plain = (
            stem.split(self._sep) == tags
            and all(_PLAIN_TAG.fullmatch(str(tag)) for tag in tags)
            and len(stem.encode()) <= _LONGEST_STEM
            and not _DEVICE_NAME.match(stem)
        )
        if not plain or stem.casefold() in self._taken:
            digest = hashlib.sha256(json.dumps(tags).encode()).hexdigest()[:16]
            stem = re.sub(r"[^A-Za-z0-9_-]", "-", stem)[:60].lstrip("-") + "~" + digest
        while stem.casefold() in self._taken:
            stem += "~"
        self._taken.add(stem.casefold())
        return stem
