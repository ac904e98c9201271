"""Joining groups end to end."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from skds.columns.base import Block, Column, no_rows, read, user_form
from skds.columns.convert import as_column
from skds.columns.joining import joined
from skds.columns.lazy import Fused, Joined, Progression
from skds.errors import warn
from skds.keys import ByKey, Key, KeyLike, Keys, keyify, listing, name_of, shared_keys, show
from skds.ops.tables import Parts, Tables, disjoint_groups, refuse_existing, row_count
from skds.schema import Schema
from skds.skdict import Entries, SKDict, Value, is_leaf, selected_keys, subkeys
from skds.values import may_be_text

_Sizes = tuple[int | None, ...]
_Pieces = Mapping[Key, Mapping[str, Value]]


def named_classes(groups: Sequence[KeyLike | ByKey[Keys]]) -> list[tuple[KeyLike, list[KeyLike]]]:
    """Each class with its groups. In a mapping, a list is several groups and a tuple is one."""
    if not any(isinstance(group, Mapping) for group in groups):
        return [(group, [group]) for group in groups]
    if len(groups) > 1:
        raise TypeError("Give fuse either groups or one mapping from classes to their groups.")
    mapping = cast(ByKey[Value], groups[0])
    if empty := [name for name, own in mapping.items() if isinstance(own, list) and not own]:
        raise ValueError(f"The class {empty[0]!r} has no groups. Name one, or leave it out.")
    return [(name, own if isinstance(own, list) else [own]) for name, own in mapping.items()]


def _plain_name(name: KeyLike) -> Hashable:
    (tag, *more) = keyify(name) or [""]
    return name_of(keyify(name)) if more or type(tag) not in (str, int) else tag


def fuse(
    source: Tables,
    classes: Sequence[tuple[KeyLike, list[KeyLike]]],
    op: Callable[[Value], Value],
    label: KeyLike,
    origin: KeyLike,
) -> tuple[Schema, dict[Key, Value]]:
    data, schema = source.data, source.schema
    keys = disjoint_groups(data, [group for _, groups in classes for group in groups])
    titles = {group: f"the group {show(group)}" for group in keys}
    pieces = _pieces(source, titles) if op is np.concatenate else {}
    subs = list(pieces) or subkeys(data, keys)
    is_numbered = label is not None or origin is not None
    if not all(subs) and (len(subs) > 1 or is_numbered):
        leaf = next(group for group in keys if is_leaf(data, group))
        raise ValueError(
            f"{show(leaf)} is a single array, so it fuses only with others like it and has no "
            "place for a label. Give each group named columns."
        )
    if op is not np.concatenate:
        if is_numbered:
            raise ValueError("label= follows rows that are joined end to end; leave out op=.")
        return schema, {
            sub: op(tuple(_loaded(data, group | sub) for group in keys)) for sub in subs
        }
    fused: dict[Key, Value] = _join(pieces, schema, Fused)
    class_numbers = [i for i, (_, groups) in enumerate(classes) for _ in groups]
    for tag, numbers, names in (
        (label, class_numbers, [name for name, _ in classes]),
        (origin, range(len(keys)), keys),
    ):
        if tag is not None:
            added = _numbered(_sizes(pieces), schema, keyify(tag), numbers)
            refuse_existing(schema.firm(fused), added)
            fused |= added
            named = {name_of(keyify(tag)): list(map(_plain_name, names))}
            schema = replace(schema, attrs=schema.attrs | named)
    return schema, fused


def _numbered(
    sizes: Mapping[Key, _Sizes], schema: Schema, tag: Key, numbers: Sequence[int]
) -> dict[Key, Column]:
    return {
        part | tag: Joined(
            [Progression(size or 0, n) for n, size in zip(numbers, each, strict=True)],
            np.dtype(np.int64),
        )
        for part, each in Parts(sizes, schema).sizes(sizes).items()
    }


def _pieces(source: Tables, titles: Mapping[Key, str]) -> _Pieces:
    """What each group has of each entry. One that lacks a whole table gives it no rows."""
    data = source.data
    own = {g: {key - g: data[key] for key in selected_keys(data, g)} for g in titles}
    examples = {sub: value for entries in own.values() for sub, value in entries.items()}
    for sub in [sub for sub in examples if sub & source.schema.from_folders]:
        if not all(any(sub & source.schema.from_folders <= k for k in e) for e in own.values()):
            warn(f"{show(sub)} is left out, since only the folders of some groups give it.")
            for entries in (examples, *own.values()):
                entries.pop(sub, None)
    if any(len(entries) < len(examples) for entries in own.values()):
        if not _lacks_only_tables(list(own.values()), examples, source.schema):
            group = min(own, key=lambda group: len(own[group]))
            missing = listing(show(sub) for sub in examples if sub not in own[group])
            raise ValueError(
                f"{missing} is in other groups but missing from {titles[group]}. Add it there, or "
                "leave it out with drop(). A group may lack only whole tables, such as a year."
            )
        nothing = {sub: no_rows(as_column(sub, value)) for sub, value in examples.items()}
        own = {group: nothing | entries for group, entries in own.items()}
    return {sub: {titles[group]: own[group][sub] for group in titles} for sub in examples}


def _lacks_only_tables(
    groups: Sequence[Mapping[Key, Value]], examples: Mapping[Key, Value], schema: Schema
) -> bool:
    """Such as a year, in which case each group has all the same columns under another tag."""
    sizes = {sub: tuple(row_count(g.get(sub, ())) for g in groups) for sub in examples}
    try:
        tables = Parts(sizes, schema).sizes(sizes)
    except ValueError:
        return False
    columns: dict[Key, set[tuple[Key, object, object]]] = {table: set() for table in tables}
    for sub, value in examples.items():
        table, column = max((t for t in tables if t <= sub), key=len), as_column(sub, value)
        columns[table].add((sub - table, column.ndim, may_be_text(column.dtype)))
    first = next(iter(columns.values()))
    return all(own == first and all(key for key, _, _ in own) for own in columns.values())


def concatenate(dicts: Sequence[Entries], schema: Schema) -> dict[Key, Column]:
    flat = {f"argument {i}": SKDict(source) for i, source in enumerate(dicts)}
    pieces = {key: {name: d[key] for name, d in flat.items()} for key in shared_keys(flat)}
    return _join(pieces, schema)


def _loaded(data: SKDict, key: Key) -> Block:
    return data[key] if np.isscalar(data[key]) else user_form(read(as_column(key, data[key])))


def _sizes(pieces: _Pieces) -> dict[Key, _Sizes]:
    return {key: tuple(map(row_count, named.values())) for key, named in pieces.items()}


def _join(pieces: _Pieces, schema: Schema, kind: type[Joined] = Joined) -> dict[Key, Column]:
    result: dict[Key, Column] = {key: joined(key, named, kind) for key, named in pieces.items()}
    # Totals that agree while their pieces differ would pass every later check, misaligned.
    parts = Parts({key: len(column) for key, column in result.items()}, schema)
    firsts: dict[tuple[Key, int], Key] = {}
    sizes = _sizes(pieces)
    for key, size in sizes.items():
        first = firsts.setdefault((parts.of(key), len(result[key])), key)
        if sizes[first] != size:
            raise ValueError(
                f"Rows would be misaligned: {show(first)} joins pieces of "
                f"({listing(map(str, sizes[first]))}) rows, and {show(key)} of "
                f"({listing(map(str, size))}). If they are different parts, fuse with parts=."
            )
    return result
