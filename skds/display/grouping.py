"""The groups that a display divides a set into, and their names."""

from collections import defaultdict
from collections.abc import Iterable

from skds.keys import Key, name_of
from skds.ops.tables import Tables


def grouped(source: Tables, keys: Iterable[Key]) -> dict[Key, list[Key]]:
    """Divide keys by table. A tag that all columns of a table lie under is part of its name."""
    tables = defaultdict(list)
    for key in keys:
        tables[source.group_of(key)].append(key)
    return {source.name_tags(members): members for members in tables.values()}


def group_name(group: Key, parts: Key) -> str:
    """Name a group with its part last, so that ``sig/train`` and ``zz/train`` read alike."""
    return "/".join(name_of(tags) for tags in (group - parts, group & parts) if tags)
