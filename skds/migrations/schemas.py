"""Brings the stored schema of a set up to today's format.

Formats 1 and 2 noted no tables, so those are inferred as for any plain arrays. What they knew of
rows and columns lay in several places, and is gathered here.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from skds.keys import plain_tags
from skds.lineage import NO_COLUMN, Lineage
from skds.meaning import Meaning

_MOST_SEAMS = 32  # Only so many were noted, so a list of that length may lack some.


def upgraded_schema(content: Mapping[str, Any]) -> Mapping[str, Any]:
    if "format" in content or not content:
        return content
    meanings = dict(_meanings(content))
    return {
        "format": 3,
        "parts": content.get("parts", []),
        "tables": content.get("parts", []),
        "lineages": [
            [part, _lineage(*seams).to_json()] for part, *seams in content.get("seams", [])
        ],
        "meanings": [[[plain_tags(tags)], meaning.to_json()] for tags, meaning in meanings.items()],
        "attrs": content.get("attrs", {}),
        "recipe": _recipe(content.get("recipe"))[0],
        "sources": content.get("sources", {}),
    }


def _lineage(rows: int, seams: list[int]) -> Lineage:
    # A seam before the first row marked the gap of a split in time.
    lineage = Lineage.with_seams(rows, np.array(seams), is_detached=0 in seams)
    runs = lineage.runs if len(seams) < _MOST_SEAMS else None
    return replace(lineage, runs=runs, cut_by=frozenset({NO_COLUMN}))


def _recipe(stored: Any) -> tuple[Any, dict[frozenset[Any], Meaning]]:
    """Return a recipe in today's form, and the meanings that it gave its columns."""
    from skds.steps.driver import meanings_after
    from skds.steps.stored import from_json, to_json

    with suppress(ValueError):  # A damaged recipe is an error only for those who ask for it.
        if stored:
            chain = from_json(stored)
            return to_json(chain), meanings_after(chain.steps)
    return stored, {}


def _meanings(content: Mapping[str, Any]) -> Iterator[tuple[frozenset[Any], Meaning]]:
    """Yield meanings for all entries with some tags. Later ones take the place of earlier ones."""
    for attr, names in content.get("attrs", {}).items():
        is_list = isinstance(names, list) and all(isinstance(name, str | int) for name in names)
        if is_list and (attr == "y" or any(isinstance(name, str) for name in names)):
            meaning = Meaning(classes=tuple(names), listed_in=attr)
            if attr == "files":
                yield frozenset({"file"}), replace(meaning, added_from="position")
                yield frozenset({"entry"}), Meaning(added_from="position")
            elif attr != "classes" or "y" not in content["attrs"]:
                yield frozenset({"y" if attr == "classes" else attr}), meaning
    for tag in content.get("from_folders", []):
        yield frozenset({tag}), Meaning(added_from="folders")
    made = _recipe(content.get("recipe"))[1]
    yield from made.items()
    for tags, names in content.get("features", []):
        yield frozenset(tags), replace(made.get(frozenset(tags), Meaning()), features=tuple(names))
