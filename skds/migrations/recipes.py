"""Brings the steps of a stored recipe up to today's format."""

from collections.abc import Mapping
from typing import Any

# Formats 1 and 2 left these fields out where they had these values.
_UNWRITTEN: dict[str, dict[str, Any]] = {
    "encode": {"reserve": 0},
    "standardize": {"unknown": "error"},
}


def upgraded_step(step: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return the stored fields of a step, given the format version of its recipe."""
    fields = dict(step)
    if version < 3:
        fields = _UNWRITTEN.get(fields["step"], {}) | fields
        fields.pop("allows_gaps", None)  # It was true in every recipe.
    return fields
