"""``skds.json``, and the names that entries get in a directory or archive."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from skds.keys import Key, show, sorted_tags

MANIFEST = "skds.json"
FORMAT_VERSION = 1

_PLAIN_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+=.-]*")
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_OWN_FILE = re.compile(r"[^./\\:\0][^/\\:\0]*\.npy")
_LONGEST_STEM = 200


class StorageError(OSError, ValueError):
    """A saved set is damaged, incomplete, or from a newer version of skds.

    Examples
    --------
    >>> issubclass(StorageError, OSError) and issubclass(StorageError, ValueError)
    True
    """


@dataclass(frozen=True)
class File:
    name: str
    bytes: int
    sha256: str

    @classmethod
    def describe(cls, path: Path) -> "File":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path.name, path.stat().st_size, digest)


@dataclass
class Manifest:
    """Each entry's files: its values, then its offsets if it is ragged."""

    entries: dict[Key, list[File]] = field(default_factory=dict)
    parts: Key = frozenset()
    save_id: str = ""

    @property
    def files(self) -> dict[str, File]:
        return {file.name: file for files in self.entries.values() for file in files}

    def to_json(self) -> str:
        entries = [
            {"tags": stored_tags(key), "files": [vars(file) for file in files]}
            for key, files in self.entries.items()
        ]
        used = self.parts & frozenset().union(*self.entries)
        content = {
            "format": FORMAT_VERSION,
            "save_id": self.save_id,
            "parts": stored_tags(used),
            "entries": entries,
        }
        return json.dumps(content, indent=1) + "\n"

    @classmethod
    def parse(cls, text: bytes, path: Path) -> "Manifest":
        try:
            content = json.loads(text)
            version = content["format"]
            if version == FORMAT_VERSION:
                return cls._from_content(content)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise StorageError(
                f"{path} is not a valid manifest ({error!r}). Restore it from a copy, or delete "
                "it to load the files by their names."
            ) from error
        raise StorageError(
            f"{path} has format version {version!r}, but this skds reads version "
            f"{FORMAT_VERSION}. Upgrade skds."
        )

    @classmethod
    def _from_content(cls, content: Any) -> "Manifest":
        manifest = cls({}, parse_tags(content["parts"]), content["save_id"])
        for entry in content["entries"]:
            key, files = parse_tags(entry["tags"]), [File(**file) for file in entry["files"]]
            if not key or key in manifest.entries or len(files) not in (1, 2):
                raise ValueError(f"the entry {show(key)} is empty or repeated")
            for file in files:
                if not is_own_file(file.name):
                    raise ValueError(f"{file.name!r} is not an npy file inside the directory")
            manifest.entries[key] = files
        return manifest


def is_own_file(name: str) -> bool:
    return _OWN_FILE.fullmatch(name) is not None


def stored_tags(key: Key) -> list[str | int]:
    tags = [tag.item() if isinstance(tag, np.generic) else tag for tag in sorted_tags(key)]
    for tag in tags:
        if isinstance(tag, bool) or not isinstance(tag, str | int):
            raise TypeError(
                f"The tag {tag!r} of {show(key)} is a {type(tag).__name__}, but only str and int "
                "tags can be stored. Change it with rename()."
            )
    return tags  # type: ignore[return-value]


def parse_tags(tags: Any) -> Key:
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

    @staticmethod
    def offsets(stem: str) -> str:
        """No plain stem holds a tilde, and no escaped one ends like this."""
        return stem + "~offsets"
