"""The list of which friend belongs to which source, which a folder of friends holds.

It keeps a friend in its place whichever other sources a later call has. It also gives the friends
the order of their sources, which their own names may not sort in.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from skds.errors import StorageError
from skds.io.paths import replacing
from skds.keys import shared_start

INDEX = ".skds-friends.json"
_VERSION = 1
_UNSAFE = re.compile(r'[<>:"|?*\x00-\x1f]|^\.+$')


def parse_index(text: bytes, where: object) -> dict[str, str]:
    """Return the source of each friend, by the friend's path within its folder."""
    try:
        content = json.loads(text)
        version, sources = content["version"], dict(content["sources"])
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{where} is damaged. Restore it, or delete it.") from error
    if version != _VERSION:
        raise StorageError(f"{where} has the version {version!r}. Upgrade skds.")
    return sources


def _steps(source: str) -> list[str]:
    return list(filter(None, re.split(r"[/\\]", source)))


@dataclass
class Index:
    folder: Path
    sources: dict[str, str]  # by the path of each friend within the folder

    @classmethod
    def read(cls, folder: Path) -> "Index":
        path = folder / INDEX
        return cls(folder, parse_index(path.read_bytes(), path) if path.exists() else {})

    def write(self) -> None:
        with replacing(self.folder / INDEX) as temporary:
            temporary.write_text(json.dumps({"version": _VERSION, "sources": self.sources}))

    def places(self, usual: Mapping[str, str], format: str | None) -> dict[str, str]:
        """Return the path of each source's friend. `usual` gives each source's default format."""
        listed = {
            source: place
            for place, source in self.sources.items()
            if source in usual and (self.folder / place).exists()
        }
        for source, place in listed.items():
            if format and not place.endswith(f".{format}"):
                raise FileExistsError(
                    f"{source} has the friend {self.folder / place}, and a second one would double "
                    "the folder's rows. Leave out format=, or choose another folder."
                )
        formats = {source: format or default for source, default in usual.items()}
        depth, places = self._depth(formats), {}
        taken = {place.casefold() for place in listed.values()}
        for source, suffix in formats.items():
            if source in listed:
                places[source] = listed[source]
                continue
            path = _default_place(source, depth, suffix)
            while str(path).casefold() in taken:
                path = path.with_stem(f"{path.stem}_")
            taken.add(str(path).casefold())
            places[source] = str(path)
        return places

    def _depth(self, formats: Mapping[str, str]) -> int:
        """Count the leading steps of the sources' paths that their friends' paths leave out."""
        folders = [_steps(source)[:-1] for source in formats]
        common = folders[0][: shared_start(folders)]
        roots = (_steps(source)[: -len(_steps(place))] for place, source in self.sources.items())
        if depths := [len(root) for root in roots if root == common[: len(root)]]:
            return max(depths)
        depth = len(common)
        if not self.sources and any(
            (self.folder / _default_place(source, depth, suffix)).exists()
            for source, suffix in formats.items()
        ):
            return depth
        # A folder such as month=1 stays, since the files of the next month may be named alike.
        while depth and "=" in common[depth - 1] and common[depth - 1] not in self.folder.parts:
            depth -= 1
        return depth

    def add(self, place: str, source: str) -> None:
        """List a friend. If it exists and is listed for another path, the sources have moved."""
        former, self.sources[place] = self.sources.get(place, source), source
        if former != source and (self.folder / place).exists():
            tail = shared_start([former[::-1], source[::-1]])
            old, new = former[: len(former) - tail], source[: len(source) - tail]
            self.sources = {
                friend: new + name.removeprefix(old) if name.startswith(old) else name
                for friend, name in self.sources.items()
            } | {place: source}


def _default_place(source: str, depth: int, suffix: str) -> PurePosixPath:
    steps: Sequence[str] = [_UNSAFE.sub("_", step) for step in _steps(source)[depth:]]
    return PurePosixPath(*steps).with_suffix(f".{suffix}")
