"""Brings the steps of a stored recipe up to today's format."""

from collections.abc import Iterator, Mapping
from typing import Any

# Formats 1 and 2 left these fields out where they had these values.
_UNWRITTEN: dict[str, dict[str, Any]] = {
    "encode": {"reserve": 0},
    "standardize": {"unknown": "error"},
}


def upgraded_steps(recipe: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the stored fields of each step. A field that is newer takes its default.

    A fitted `pad` did not note whether its length was stated, so it goes on cutting longer rows.
    """
    if recipe["format"] >= 3:
        yield from recipe["steps"]
        return
    texts = [name for name, dtype, _ in recipe["inputs"] or () if dtype == "object"]
    for step in recipe["steps"]:
        fields = _UNWRITTEN.get(step["step"], {}) | step
        fields.pop("allows_gaps", None)  # It was true in every recipe.
        if step["step"] == "standardize" and recipe["inputs"] is None and not step["mask"]:
            fields["mask"] = False  # It did not yet look for the mask of any padding.
        if step["name"] in texts and step["step"] == "encode":
            texts.remove(step["name"])
        if step["name"] in texts and step["step"] == "pad" and step["fill"] == 0:
            fields["fill"] = str(step["fill"])  # It was not yet blank text.
        yield fields
