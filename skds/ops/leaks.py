"""Finding the rows that parts and groups have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from skds.columns.base import Column
from skds.keys import Key, KeyLike, Keys, key_list, key_order, keyify, shared_keys, show, tags_in
from skds.lineage import Lineage, as_array, overlapping, related
from skds.numbering import share_sources
from skds.ops.hashing import hash_together
from skds.ops.tables import Table, Tables, common_length, members, row_count
from skds.progress import progress
from skds.schema import Schema, numbering_of, schema_of
from skds.skdict import Value
from skds.values import Array


def leaks(
    source: Tables, names: Sequence[KeyLike], given: Keys
) -> dict[tuple[Value, Value], Array]:
    # Equally long arrays named train and valid pass for columns, but can only be meant as parts.
    known = source.part_tags if len(source.part_tags) > 1 else source.schema.part_names
    parts = key_list([t for t in tags_in(source.data) if t in known] if given is None else given)
    if len(parts) < 2:
        raise ValueError(f"A leak needs two parts, found {list(parts)}. Name them with parts=.")
    compared = {part: _compared(source, keyify(part), names) for part in parts}
    keys = shared_keys({f"the part {show(keyify(p))}": each for p, each in compared.items()})
    hashes, lineages = {}, {}
    with progress("Hashing", len(parts), "parts") as advance:
        for part, columns in compared.items():
            ordered = {key | keyify(part): columns[key] for key in sorted(keys, key=key_order)}
            table = Table(keyify(part), ordered, common_length(ordered))
            hashes[part], lineages[part] = hash_together(ordered), source.lineage(table)
            advance(1)
    shared = {}
    for first, second in combinations(parts, 2):
        is_shared = np.isin(hashes[second], hashes[first])
        if not names:
            is_shared |= _shares_sources(*related([lineages[second], lineages[first]]))
        if is_shared.any():
            shared[first, second] = np.flatnonzero(is_shared)
    return shared


def _compared(source: Tables, part: Key, names: Sequence[KeyLike]) -> dict[Key, Column]:
    """Return the named columns of a part, or else all but those that only tell a row's position."""
    if names:
        columns = {k: c for n in names for k, c in members(source.data, part | keyify(n)).items()}
    else:
        columns = members(source.data, part)
        given = (k for k in columns if source.schema.meaning(k).added_from != "position")
        columns = {key: columns[key] for key in given} or columns
    return {key - part: column for key, column in columns.items()}


def _shares_sources(rows: Lineage, others: Lineage) -> Array | bool:
    """Mark the rows that were made of the same source rows as any of some others."""
    if not (rows.overlap and others.overlap and rows.overlap.span and others.overlap.span):
        return False
    firsts = as_array(rows.overlap.at(range(rows.rows)))
    span = max(rows.overlap.span, others.overlap.span)
    return overlapping(firsts, as_array(others.overlap.at(range(others.rows))), span)


def refuse_unlike_splits(tables: Mapping[Key, Sequence[Lineage]], parts: Key) -> None:
    """Refuse a join that puts a source row in two parts, given the pieces of each of its tables."""
    alike = defaultdict(list)
    for table in tables:
        alike[table - parts].append(table)
    for first, second in (pair for each in alike.values() for pair in combinations(each, 2)):
        pieces = list(zip(tables[first], tables[second], strict=True))
        if not share_sources([*_extent(a), *_extent(b)] for a, b in pieces):
            continue
        # Parts that overlapped before the join are the user's own choice.
        if _meet(tables[first], tables[second]) and not any(_meet([a], [b]) for a, b in pieces):
            raise ValueError(
                f"This join would put rows of one source in both {show(first)} and {show(second)}, "
                "since its pieces were split in different ways. Join them first, and then split."
            )


def stored_schema(data: Mapping[Key, Value]) -> Schema:
    """Note the source rows of groups that share some, since a set's numbering is not stored."""
    schema, numbering = schema_of(data), numbering_of(data)
    if not numbering.others and len(schema.lineages) < 2:
        return schema
    source, lineages, extents = Tables(data), {}, defaultdict[Key, list[range]](list)
    for tags, keys in source.groups.items():
        if count := row_count(data[keys[0]]):
            lineages[tags] = schema.lineage(tags, keys, count, numbering)
            extents[tags - source.part_tags] += _extent(lineages[tags])
    if not share_sources(extents.values()):
        return schema
    pairs = zip(lineages, related(list(lineages.values())), strict=True)
    return replace(schema, lineages={**schema.lineages, **{t: r for t, r in pairs if r.overlap}})


def _extent(rows: Lineage) -> Sequence[range]:
    """Return spans of numbers that cover all known source rows of a table."""
    if rows.overlap is None:
        return rows.source.spans if rows.source else ()
    firsts, span = rows.overlap.firsts, rows.overlap.span
    if isinstance(firsts, range):  # Windows may be far too many to list.
        firsts = np.array([*firsts[:1], *firsts[-1:]])
    return [range(firsts.min(), firsts.max() + span)] if len(firsts) else ()


def _meet(some: Sequence[Lineage], others: Sequence[Lineage]) -> bool:
    """Tell whether two lists of tables are known to have a source row in common."""
    sides = [[rows.source_overlap() for rows in side] for side in (some, others)]
    firsts, seconds = (
        np.concatenate([as_array(o.firsts)[np.diff(o.borders) > 0] for o in side]) for side in sides
    )
    return bool(overlapping(firsts, seconds, max(o.span for side in sides for o in side)).any())
