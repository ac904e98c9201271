"""The place of one cache on disk: telling whether it is fresh, and building it once if not.

A cache is a saved directory or an HDF5 file. A hidden record beside it says what it was made from.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from skds.engine.fingerprints.values import digest
from skds.engine.opened_files import stamp, watching
from skds.errors import StorageError
from skds.formats import hdf5
from skds.formats.base import Contents
from skds.formats.npy import reading
from skds.io.checksums import checksum_of, file_pieces
from skds.io.commit import Snapshot
from skds.io.manifest import MANIFEST
from skds.io.paths import replacing
from skds.keys import Key, listing, show

HDF5_SUFFIXES = (".h5", ".hdf5")
_HDF5_SIGNATURE = b"\x89HDF"


@dataclass(frozen=True)
class _Record:
    fingerprints: list[str]
    inputs: list[str]  # the files that the functions read
    input_stamps: str
    checksums: dict[str, str]  # of the cache's own files, by name
    stamps: dict[str, str]  # of the same, when their checksums last matched


@dataclass(frozen=True)
class CacheStore:
    path: Path
    is_cache_key: Callable[[Key], bool]  # whether a build could have written this entry
    always_verifies: bool = False  # for a cache that is only ever mapped, and never loaded

    def get(
        self,
        fingerprint: str,
        write: Callable[[Path], None],
        follows_files: bool,
        later_fingerprint: Callable[[], str] | None = None,
    ) -> Contents:
        """Map the cache, after `write` has made it unless it is fresh.

        A function that fills a memo is the same function afterwards, so the cache also fits the
        `later_fingerprint`, which is taken once it is written.
        """
        if fresh := self._fresh(fingerprint):  # This needs no lock, so a read-only cache works.
            return fresh
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._beside("lock")):
            if fresh := self._fresh(fingerprint):
                return fresh
            self._refuse_foreign_data()
            with watching() as opened:
                write(self.path)
            inputs = {path: first for path, first in opened.items() if first and follows_files}
            fingerprints = (
                [fingerprint, later_fingerprint()] if later_fingerprint else [fingerprint]
            )
            stamps = self._stamps()
            input_stamps = digest(list(inputs.values()))
            self._save(_Record(fingerprints, list(inputs), input_stamps, self._checksums(), stamps))
            return self._mapped()

    @property
    def _is_hdf5(self) -> bool:
        return self.path.suffix in HDF5_SUFFIXES

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")

    def _files(self) -> list[Path]:
        return (
            [self.path] if self._is_hdf5 else [self.path / MANIFEST, *self.path.glob("[!.]*.npy")]
        )

    def _stamps(self) -> dict[str, str]:
        return {path.name: stamp(path) for path in self._files()}

    def _checksums(self) -> dict[str, str]:
        return {path.name: checksum_of(file_pieces(path)) for path in self._files()}

    def _record(self) -> _Record | None:
        try:
            return _Record(**json.loads(self._beside("json").read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def _save(self, record: _Record) -> None:
        with replacing(self._beside("json")) as path:
            path.write_text(json.dumps(asdict(record)))

    def _mapped(self) -> Contents:
        if self._is_hdf5:
            schema, entries = hdf5.read_hdf5(self.path, is_mapped=True)
            return Contents(schema, dict(entries))
        return Contents(*reading.load(self.path, "_", verify=None, options={"mmap_mode": "r"}))

    def _fresh(self, fingerprint: str) -> Contents | None:
        """Map the cache if it fits `fingerprint`, and neither its inputs nor its files changed."""
        record = self._record()
        if record is None or fingerprint not in record.fingerprints:
            return None
        if digest(list(map(stamp, record.inputs))) != record.input_stamps:
            return None
        stamps = self._stamps()
        try:
            # Files with other stamps may only have been copied or made read-only.
            is_touched = stamps != record.stamps
            if (is_touched or self.always_verifies) and self._checksums() != record.checksums:
                return None
            if is_touched:
                with suppress(OSError):
                    self._save(replace(record, stamps=stamps))
            contents = self._mapped()
        except (FileNotFoundError, StorageError):
            return None
        return (
            contents if self._stamps() == stamps else None
        )  # Another build may have come between.

    def _refuse_foreign_data(self) -> None:
        foreign = self._foreign_datasets() if self._is_hdf5 else self._foreign_files()
        if foreign:
            raise FileExistsError(
                f"The cache {self.path} must be written, but it holds {listing(foreign)}, which no "
                "cache made. Move that away, or choose another place for the cache."
            )

    def _foreign_files(self) -> list[str]:
        names = {path.name for path in self._files() if path.exists()}
        if record := self._record():
            names -= record.checksums.keys()
        with suppress(StorageError):  # A build that was killed has left no record.
            snapshot = Snapshot.of(self.path)
            entries = snapshot.manifest().entries
            ours = [entry for key, entry in entries.items() if self.is_cache_key(key)]
            names -= {MANIFEST, *(file.name for entry in ours for file in entry.files)}
        return sorted(names)

    def _foreign_datasets(self) -> list[str]:
        if not self.path.exists():
            return []
        try:
            keys = list(self._mapped().entries)
        except (OSError, ValueError):
            with self.path.open("rb") as file:
                is_damaged = file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE and self._record()
            return [] if is_damaged else ["other data"]
        return [show(key) for key in keys if not self.is_cache_key(key)] if keys else ["other data"]
