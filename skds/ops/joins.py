"""Joining groups and sets end to end."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from skds.columns.base import Block, Column, no_rows, read, user_form
from skds.columns.convert import as_column
from skds.columns.joining import joined
from skds.columns.lazy import Fused, Joined, Progression
from skds.keys import (
    EVERYTHING,
    ByKey,
    Key,
    KeyLike,
    Keys,
    keyify,
    listing,
    name_of,
    shared_keys,
    show,
)
from skds.ops.conforming import conformed, with_pandas_meanings
from skds.ops.drafts import Result
from skds.ops.tables import Tables, disjoint_groups, refuse_existing, row_count
from skds.schema import Schema, numbering_of, schema_of
from skds.skdict import Entries, SKDict, Value, is_leaf, selected_keys, subkeys

_Sets = Mapping[str, Mapping[Key, Value]]  # by the names that messages give them
_Classes = Sequence[tuple[KeyLike, list[KeyLike]]]


def named_classes(groups: Sequence[KeyLike | ByKey[Keys]]) -> _Classes:
    """Pair each class with its groups. In a mapping, a list is several groups and a tuple one."""
    if not any(isinstance(group, Mapping) for group in groups):
        return [(group, [group]) for group in groups]
    if len(groups) > 1:
        raise TypeError("Give fuse either groups or one mapping from classes to their groups.")
    mapping = cast(ByKey[Value], groups[0])
    if empty := [name for name, each in mapping.items() if isinstance(each, list) and not each]:
        raise ValueError(f"The class {empty[0]!r} has no groups. Name one, or leave it out.")
    return [(name, each if isinstance(each, list) else [each]) for name, each in mapping.items()]


def _plain_name(name: KeyLike) -> Hashable:
    (tag, *more) = keyify(name) or [""]
    return name_of(keyify(name)) if more or type(tag) not in (str, int) else tag


def fuse(
    data: SKDict,
    classes: _Classes,
    op: Callable[[Value], Value],
    label: KeyLike,
    origin: KeyLike,
    parts: Keys,
) -> Result:
    groups = disjoint_groups(data, [group for _, members in classes for group in members])
    source = Tables(data, groups=groups, parts=parts)
    pieces = _pieces(source, groups) if op is np.concatenate else {}
    names = list(next(iter(pieces.values())).entries) if pieces else subkeys(data, groups)
    is_numbered = label is not None or origin is not None
    if not all(names) and (len(names) > 1 or is_numbered):
        leaf = next(group for group in groups if is_leaf(data, group))
        raise ValueError(
            f"{show(leaf)} is a single array, so it fuses only with others like it and has no "
            "place for a label. Give each group named columns."
        )
    if op is not np.concatenate:
        if is_numbered:
            raise ValueError("label= follows rows that are joined end to end; leave out op=.")
        schema = replace(source.schema.derived(names, groups[0]), meanings={})
        return Result(schema, {n: op(tuple(_loaded(data, g | n) for g in groups)) for n in names})
    numberings = [numbering_of(data).within(names, group) for group in groups]
    schema, sets = conformed(pieces, has_seams=True, numberings=numberings)
    fused: dict[Key, Value] = _join(sets, schema, Fused)
    tables = Tables(fused, schema)
    class_numbers = [i for i, (_, members) in enumerate(classes) for _ in members]
    for tag, numbers, titles in (
        (label, class_numbers, [name for name, _ in classes]),
        (origin, range(len(groups)), groups),
    ):
        if tag is not None:
            added = _numbered(tables, sets, keyify(tag), numbers)
            refuse_existing(schema.protected_entries(fused), added)
            fused |= added
            schema = replace(
                schema, meanings=_balancing(schema, groups, titles, keyify(tag), added)
            )
            schema = schema.listing_classes(added, name_of(keyify(tag)), map(_plain_name, titles))
    return Result(schema, fused)


def _balancing(
    schema: Schema, groups: list[Key], classes: Sequence[KeyLike], label: Key, added: Iterable[Key]
) -> dict[Key, Value]:
    """Note that weights which even out some groups also even out a label that numbers those."""
    tags = EVERYTHING.union(*groups) if len(classes) == len(groups) else None
    return {
        key: replace(m, balances=m.balances | label) if tags and tags <= m.balances else m
        for key, m in schema.meanings.items()
        if key not in added
    }


def _numbered(tables: Tables, sets: _Sets, tag: Key, numbers: Sequence[int]) -> dict[Key, Column]:
    """Make a column for each table, which has one number for all rows of a group."""
    columns: dict[Key, Column] = {}
    for table in tables.row_counts():
        counts = (row_count(entries[tables.aligned[table][0]]) or 0 for entries in sets.values())
        columns[table | tag] = Joined(list(map(Progression, counts, numbers)), np.dtype(np.int64))
    return columns


def _pieces(source: Tables, groups: list[Key]) -> dict[str, Result]:
    """Return what each group has of each entry. One that lacks a whole table gives it no rows."""
    data = source.data
    members = {g: {key - g: data[key] for key in selected_keys(data, g)} for g in groups}
    examples = {name: value for entries in members.values() for name, value in entries.items()}
    tables = source.aligned
    if any(len(entries) < len(examples) for entries in members.values()):
        _refuse_lacking_columns(source, members, examples)
        tables = source.groups
    schema, pieces = source.schema.dividing(EVERYTHING.union(*tables)), {}
    for group, entries in members.items():
        whole = {
            name: entries[name] if name in entries else no_rows(as_column(name, example))
            for name, example in examples.items()
        }
        pieces[f"the group {show(group)}"] = Result(schema.derived(whole, group), whole)
    return pieces


def _refuse_lacking_columns(
    source: Tables, members: Mapping[Key, Mapping[Key, Value]], examples: Mapping[Key, Value]
) -> None:
    """Refuse a group that lacks more than whole tables, of which it has others that are alike."""
    for group, entries in members.items():
        tables = {source.group_of(name) for name in entries}
        columns = {name - source.group_of(name) for name in entries}
        missing = [name for name in examples if name not in entries]
        if any(
            source.group_of(n) in tables or n - source.group_of(n) not in columns for n in missing
        ):
            raise ValueError(
                f"{listing(map(show, missing))} is in other groups but missing from the group "
                f"{show(group)}. Add it there, or leave it out with drop(). A group may lack only "
                "whole tables, such as a year."
            )


def concatenate(dicts: Sequence[Entries]) -> Result:
    pieces = {}
    for i, given in enumerate(dicts):
        entries = SKDict(given)
        pieces[f"argument {i}"] = Result(with_pandas_meanings(schema_of(given), entries), entries)
    shared_keys({name: piece.entries for name, piece in pieces.items()})
    numberings = list(map(numbering_of, dicts))
    schema, sets = conformed(pieces, numberings=numberings) if pieces else (Schema(), {})
    return Result(schema, _join(sets, schema))


def joined_blocks(blocks: Sequence[Mapping[Key, Value]]) -> dict[Key, Column]:
    """Join the results of one function on successive rows."""
    named = {f"the result for chunk {i}": block for i, block in enumerate(blocks)}
    shared_keys(named)
    return _join(named, Schema())


def _loaded(data: SKDict, key: Key) -> Block:
    return data[key] if np.isscalar(data[key]) else user_form(read(as_column(key, data[key])))


def _join(sets: _Sets, schema: Schema, kind: type[Joined] = Joined) -> dict[Key, Column]:
    result: dict[Key, Column] = {
        key: joined(key, {name: entries[key] for name, entries in sets.items()}, kind)
        for key in next(iter(sets.values()), {})
    }
    refuse_misaligned(Tables(result, schema), sets, "if they are parts, fuse with parts=")
    return result


def refuse_misaligned(whole: Tables, sets: _Sets, remedy: str) -> None:
    """Refuse columns whose pieces differ in length and add up alike, as they would seem aligned."""
    for keys in whole.aligned.values():
        firsts: dict[int | None, tuple[Key, list[int | None]]] = {}
        for key in keys:
            counts = [row_count(entries[key]) for entries in sets.values()]
            first, wanted = firsts.setdefault(row_count(whole.data[key]), (key, counts))
            for name, count, other in zip(sets, counts, wanted, strict=True):
                if count != other:
                    raise ValueError(
                        f"Rows would be misaligned: {name} has {count} rows of {show(key)} but "
                        f"{other} of {show(first)}. Mend it, or {remedy}."
                    )
