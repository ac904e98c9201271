"""Joining groups end to end."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from skds.columns.base import Block, Column, outward, read
from skds.columns.convert import as_column
from skds.columns.joining import joined
from skds.columns.lazy import Joined, Progression
from skds.keys import Key, KeyLike, keyify, listing, shared_keys, show
from skds.ops.tables import Parts, Tables, disjoint_groups, refuse_existing, row_count
from skds.schema import Schema
from skds.skdict import Entries, SKDict, Value, is_leaf, subkeys

_Pieces = Mapping[Key, Mapping[str, Value]]


def fuse(
    source: Tables, groups: Sequence[KeyLike], op: Callable[[Value], Value], label: KeyLike
) -> dict[Key, Value]:
    """The joined entries by sub-key; joined leaves stand under the empty key."""
    data = source.data
    keys = disjoint_groups(data, groups)
    subs = subkeys(data, keys)
    if not all(subs) and (len(subs) > 1 or label is not None):
        leaf = next(group for group in keys if is_leaf(data, group))
        raise ValueError(
            f"{show(leaf)} is a single array, so it fuses only with others like it and has no "
            "place for a label. Give each group named columns."
        )
    if op is not np.concatenate:
        if label is not None:
            raise ValueError("label= follows rows that are joined end to end; leave out op=.")
        return {sub: op(tuple(_loaded(data, group | sub) for group in keys)) for sub in subs}
    titles = {group: f"the group {show(group)}" for group in keys}
    pieces = {sub: {titles[group]: data[group | sub] for group in keys} for sub in subs}
    fused = _join(pieces, source.schema)
    if label is not None:
        sizes = _sizes(pieces)
        labels = {
            part | keyify(label): Joined(
                [Progression(size or 0, i) for i, size in enumerate(each)], np.dtype(np.int64)
            )
            for part, each in Parts(sizes, source.schema).sizes(sizes).items()
        }
        refuse_existing(fused, labels)
        fused |= labels
    return fused


def concatenate(dicts: Sequence[Entries], schema: Schema) -> dict[Key, Column]:
    flat = {f"argument {i}": SKDict(source) for i, source in enumerate(dicts)}
    pieces = {key: {name: d[key] for name, d in flat.items()} for key in shared_keys(flat)}
    return _join(pieces, schema)


def _loaded(data: SKDict, key: Key) -> Block:
    return data[key] if np.isscalar(data[key]) else outward(read(as_column(key, data[key])))


def _sizes(pieces: _Pieces) -> dict[Key, tuple[int | None, ...]]:
    return {key: tuple(map(row_count, named.values())) for key, named in pieces.items()}


def _join(pieces: _Pieces, schema: Schema) -> dict[Key, Column]:
    result: dict[Key, Column] = {key: joined(key, named) for key, named in pieces.items()}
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
