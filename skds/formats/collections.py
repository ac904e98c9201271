"""Columns whose names start alike, such as ``Jet_pt`` and ``Jet_eta``, as the fields of a group."""

from collections.abc import Sequence
from dataclasses import replace

from skds.formats.base import Contents
from skds.keys import Key, KeyLike, keyify, listing, renamed, show, suggestion, tags_in


def stored_pattern(pattern: KeyLike, collections: Sequence[KeyLike]) -> KeyLike:
    """Spell a collection, or a field of one, as `columns=` must to match the names in files."""
    tags = keyify(pattern)
    name = next((name for name in collections if name in tags), None)
    if name is None or len(tags) > 2:
        return pattern
    return f"{name}_{next(iter(tags - {name}), '*')}"


def with_collections(contents: Contents, collections: Sequence[KeyLike]) -> Contents:
    if not collections:
        return contents
    if not all(isinstance(name, str) for name in collections):
        raise TypeError(f'collections must list names such as "Jet", got {collections!r:.60}.')
    schema, tags = contents.schema, tags_in(contents.entries)
    fields: dict[KeyLike, KeyLike] = {}
    # The longest name comes last, and so wins.
    for name in sorted(map(str, collections), key=len):
        start = f"{name}_"
        columns = [t for t in tags if str(t).startswith(start) and t not in {start, *schema.tables}]
        if not columns and name not in schema.outer:
            starts = sorted({str(tag).partition("_")[0] for tag in tags if "_" in str(tag)})
            raise KeyError(
                f"No column starts with {start!r}, which collections= asks for."
                f"{suggestion([name], starts)} The names start with {listing(starts) or 'none'}."
            )
        fields |= {tag: (name, str(tag).removeprefix(start)) for tag in columns}
    sources: dict[Key, Key] = {}
    for key in contents.entries:
        new = renamed(key, fields)
        if new in sources or (key != new and len(new) <= len(key)) or (new - key) & schema.tables:
            raise ValueError(
                f"{show(key)} would become {show(new)}, which names another column or group. "
                "Leave it out with columns=."
            )
        sources[new] = key
    schema = schema.renaming(fields).of_one_table(map(keyify, fields.values()))
    entries = {new: contents.entries[key] for new, key in sources.items()}
    return Contents(replace(schema, outer=schema.outer.union(collections)), entries)
