"""Joining groups end to end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from skds.columns.base import Column, read
from skds.columns.convert import as_column, joint_dtype
from skds.columns.lazy import Joined, Progression
from skds.keys import Key, keyify, shared_keys, show
from skds.ops.parts import disjoint_groups, part_sizes, refuse_existing
from skds.skdict import SKDict


def fuse(
    data: SKDict, groups: Sequence[Any], op: Callable[[Any], Any], label: Any, known: Key
) -> dict[Key, Any]:
    """The joined entries by sub-key; joined leaves stand under the empty key."""
    keys = disjoint_groups(data, groups)
    subkeys = data._subkeys(keys)
    if not all(subkeys) and (len(subkeys) > 1 or label is not None):
        leaf = next(group for group in keys if data._is_leaf(group))
        raise ValueError(
            f"{show(leaf)} is a single array, so it fuses only with others like it and has no "
            "place for a label. Give each group named columns."
        )
    if op is not np.concatenate:
        if label is not None:
            raise ValueError("label= follows rows that are joined end to end; leave out op=.")
        return {sub: op(tuple(_loaded(data, group | sub) for group in keys)) for sub in subkeys}
    pieces = {
        sub: {f"the group {show(g)}": as_column(g | sub, data[g | sub]) for g in keys}
        for sub in subkeys
    }
    fused = _join(pieces, known)
    if label is not None:
        labels = {
            part | keyify(label): Joined(
                [Progression(size, i) for i, size in enumerate(sizes)], np.dtype(np.int64)
            )
            for part, sizes in part_sizes(_sizes(pieces), known).items()
        }
        refuse_existing(fused, labels)
        fused |= labels
    return fused


def concatenate(dicts: Sequence[Any], known: Key) -> dict[Key, Column]:
    flat = {f"argument {i}": SKDict(source) for i, source in enumerate(dicts)}
    pieces = {
        key: {name: as_column(key, source[key]) for name, source in flat.items()}
        for key in shared_keys(flat)
    }
    return _join(pieces, known)


def _loaded(data: SKDict, key: Key) -> Any:
    return data[key] if np.isscalar(data[key]) else read(as_column(key, data[key]))


def _sizes(pieces: Mapping[Key, Mapping[str, Column]]) -> dict[Key, tuple[int, ...]]:
    return {key: tuple(map(len, named.values())) for key, named in pieces.items()}


def _join(pieces: Mapping[Key, Mapping[str, Column]], known: Key) -> dict[Key, Column]:
    # Totals that agree while their pieces differ would pass every later check, misaligned.
    firsts: dict[tuple[Key, int], Key] = {}
    sizes = _sizes(pieces)
    for key, size in sizes.items():
        first = firsts.setdefault((key & known, sum(size)), key)
        if sizes[first] != size:
            raise ValueError(
                f"Rows would be misaligned: {show(first)} joins pieces of {sizes[first]} rows, "
                f"and {show(key)} of {size}. If they are different parts, fuse with parts=."
            )
    return {
        key: Joined(list(named.values()), joint_dtype(key, named)) for key, named in pieces.items()
    }
