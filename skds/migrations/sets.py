"""Brings a saved set's manifest, or an archive's index, up to today's format."""

from typing import Any

from skds.migrations.schemas import upgraded_schema

# Formats 1 and 2 named no kind for these two, and told them apart by their number of arrays.
_UNNAMED_KINDS = {1: {"kind": "dense"}, 2: {"kind": "ragged", "items": {"kind": "dense"}}}


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format"] >= 3:
        return manifest
    entries = [
        _with_kind(entry, "files") | {"files": list(map(_with_checksum, entry["files"]))}
        for entry in manifest["entries"]
    ]
    schema = dict(upgraded_schema(manifest.get("schema", {})))
    # This field, which is all that 0.1 wrote, also lists the tags that were only spelt like parts.
    usual = "train", "valid", "validation", "val", "dev", "test"
    others = [tag for tag in manifest["parts"] if tag not in usual]
    schema["parts"] = [*schema.get("parts", []), *others]
    return manifest | {"entries": entries, "schema": schema}


def index_with_version(index: Any) -> dict[str, Any]:
    """Wrap an index of format 1, which was a bare list whose first entry held any schema."""
    if not isinstance(index, list):
        return index
    return {"format": 1, "schema": index[0].get("schema", {}) if index else {}, "entries": index}


def upgraded_index(index: dict[str, Any]) -> dict[str, Any]:
    if index["format"] >= 3:
        return index
    entries = [_with_kind(entry, "arrays") for entry in index["entries"]]
    return index | {"entries": entries, "schema": upgraded_schema(index["schema"])}


def _with_kind(entry: dict[str, Any], arrays: str) -> dict[str, Any]:
    return entry if "kind" in entry else entry | {"kind": _UNNAMED_KINDS[len(entry[arrays])]}


def _with_checksum(file: dict[str, Any]) -> dict[str, Any]:
    return {"name": file["name"], "bytes": file["bytes"], "checksum": "sha256:" + file["sha256"]}
