"""Guessing which of a key's tags names the column, and which the group.

The schema says which tags are parts. Only displays rely on this further guess.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeAlias

from skds.columns.base import Shape
from skds.keys import Key, name_of, sorted_tags
from skds.ops.tables import Parts, row_count

# An entry's row count, and anything that tells one kind of row from another.
Facts: TypeAlias = Mapping[Key, tuple[int | None, Hashable]]


def _axes(keys: list[Key], parts: Parts) -> list[dict[Key, Hashable]]:
    """Families of tags that never occur together, each as the tag that it gives a key."""
    holders = defaultdict(list)
    for key in keys:
        for tag in sorted_tags(key - parts.of(key) or key):
            holders[tag].append(key)
    axes: list[dict[Key, Hashable]] = []
    for tag, held in holders.items():
        free = next((axis for axis in axes if axis.keys().isdisjoint(held)), None)
        if free is None:
            axes.append(free := {})
        free.update(dict.fromkeys(held, tag))
    return axes


def _awkwardness(axis: Mapping[Key, Hashable], facts: Facts) -> tuple[int, ...]:
    """Columns agree in their rows within a group, in their kind across groups, and come last."""
    counts = {(key - {tag}, facts[key][0]) for key, tag in axis.items()}
    groups = [key - {axis[key]} for key in facts if key in axis]
    kinds = {(tag, facts[key][1]) for key, tag in axis.items()}
    return (
        len(facts) - len(axis),
        len(counts) - len(set(groups)) + len(kinds) - len(set(axis.values())),
        sum(a != b for a, b in zip(groups, groups[1:], strict=False)),  # noqa: RUF007
    )


def grouped(facts: Facts, parts: Parts) -> dict[Key, list[Key]]:
    """The keys of each group."""
    axes = sorted(_axes(list(facts), parts), key=lambda axis: _awkwardness(axis, facts))
    groups = defaultdict(list)
    for key in facts:
        groups[key - {next(axis[key] for axis in axes if key in axis)}].append(key)
    return groups


def group_name(group: Key, parts: Key) -> str:
    """With the part last, so that ``sig/train`` and ``zz/train`` read alike."""
    return "/".join(name_of(tags) for tags in (group - parts, group & parts) if tags)


def facts_of(value: object) -> tuple[int | None, Hashable]:
    shape = shape_of(value)
    return (shape[0] if shape else None), (shape[1:], dtype_of(value))


def shape_of(value: object) -> Shape:
    """Without converting or reading anything."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return () if (rows := row_count(value)) is None else (rows,)


def dtype_of(value: object) -> str:
    return str(getattr(value, "dtype", type(value).__name__))
