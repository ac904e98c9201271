"""Saved copies of whole sets, each named by a digest of all that its rows were made from."""

from collections.abc import Mapping
from pathlib import Path

from skds.engine.cache_store import CacheStore
from skds.engine.fingerprints.functions import function_digest, outline_digest
from skds.engine.fingerprints.libraries import Opaque, environment
from skds.engine.fingerprints.values import digest
from skds.engine.fingerprints.views import ColumnHasher
from skds.formats.base import Contents
from skds.formats.npy.saving import save
from skds.io.entries import storable
from skds.keys import Key, show
from skds.schema import schema_of
from skds.skdict import Value


def saved_copy(data: Mapping[Key, Value], folder: Path, version: str | int | None) -> Contents:
    """Map the copy of a set that `folder` holds, or make it first."""
    if not isinstance(version, str | int | None):
        raise TypeError(f"version must be text or a whole number, got {version!r:.60}.")
    opaque = []

    def function_or_outline(function: object) -> str:
        try:
            return function_digest(function)
        except Opaque:
            if version is None:
                raise
            opaque.append(function)
            return outline_digest(function)

    hasher, columns = ColumnHasher(function_or_outline), {}
    for key, column in storable(data).items():
        try:
            columns[key] = hasher.of_column(column)
        except Opaque as error:
            raise error.asking_for("version", show(key)) from error.__cause__
    fingerprint = digest((columns, version, environment()))
    copy = CacheStore(folder / f"skds-{fingerprint}", columns.__contains__).get(
        fingerprint,
        write=lambda path: save(data, path, "_", clean=True, force=True),
        follows_files=not opaque,
    )
    return Contents(schema_of(data), {key: copy.entries[key] for key in columns})
