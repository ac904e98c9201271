"""Finding rows that several parts share."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from skds.keys import Key, KeyLike, Keys, key_list, key_order, keyify, shared_keys, show, tags_in
from skds.ops.hashing import hash_together
from skds.ops.tables import Tables, common_length, members
from skds.progress import progress
from skds.skdict import Value
from skds.values import Array


def leaks(
    source: Tables, names: Sequence[KeyLike], given: Keys
) -> dict[tuple[Value, Value], Array]:
    data = source.data
    # Equally long arrays named train and valid pass for columns, but can only be meant as parts.
    known = source.parts.tags if len(source.parts.tags) > 1 else source.schema.part_names
    parts = key_list([tag for tag in tags_in(data) if tag in known] if given is None else given)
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
            ordered = {key | keyify(part): columns[key] for key in keys}
            common_length(ordered)
            hashes[part] = hash_together(ordered)
            advance(1)
    shared = {
        (first, second): np.flatnonzero(np.isin(hashes[second], hashes[first]))
        for first, second in combinations(parts, 2)
    }
    return {pair: rows for pair, rows in shared.items() if len(rows)}
