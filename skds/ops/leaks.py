"""Finding rows that several parts share."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from skds.columns.base import Array
from skds.keys import Key, key_order, keyify, shared_keys, show
from skds.ops.labels import combine_hashes, hash_rows
from skds.ops.parts import common_length, members
from skds.progress import progress
from skds.skdict import SKDict


def leaks(data: SKDict, names: Sequence[Any], parts: Sequence[Any]) -> dict[tuple[Any, Any], Array]:
    if len(parts) < 2:
        raise ValueError(f"A leak needs two parts, found {list(parts)}. Name them with parts=.")
    tables = {}
    for part in parts:
        tags = keyify(part)
        chosen = [members(data, tags | keyify(name)) for name in names or [()]]
        tables[part] = {key - tags: column for found in chosen for key, column in found.items()}
    keys: list[Key] = shared_keys({f"the part {show(keyify(p))}": t for p, t in tables.items()})
    keys.sort(key=key_order)
    hashes = {}
    with progress("Hashing", len(parts), "parts") as advance:
        for part, columns in tables.items():
            common_length({key | keyify(part): column for key, column in columns.items()})
            each = (hash_rows(key | keyify(part), columns[key]) for key in keys)
            hashes[part] = reduce(combine_hashes, each)
            advance(1)
    shared = {
        (first, second): np.flatnonzero(np.isin(hashes[second], hashes[first]))
        for first, second in combinations(parts, 2)
    }
    return {pair: rows for pair, rows in shared.items() if len(rows)}
