"""Bringing sets to one meaning, so that joining them changes that of no value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import zip_longest

import numpy as np

from skds.arguments import library_of
from skds.columns.convert import as_column, has_rows, is_sparse
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed
from skds.columns.series import zone_of
from skds.keys import EVERYTHING, Key, listing, show
from skds.lineage import Lineage, joined_lineage, joined_sources
from skds.meaning import Meaning, joined_meaning
from skds.numbering import Numbering
from skds.ops.drafts import Result
from skds.ops.leaks import refuse_unlike_splits
from skds.ops.tables import Tables, row_count
from skds.schema import Schema, unit_in
from skds.skdict import Value
from skds.values import Array, converted, is_real

Pieces = Mapping[str, Result]  # by the names that messages give them


def with_pandas_meanings(schema: Schema, entries: Mapping[Key, Value]) -> Schema:
    """Note the zones of Series, and the columns' names of frames, which an array would lose."""
    meanings = {}
    for key, value in entries.items():
        if library_of(value) != "pandas" or not has_rows(value):
            continue
        if value.ndim == 1 and (zone := zone_of(value)):
            meanings[key] = replace(schema.meaning(key), zone=zone)
        elif value.ndim == 2 and all(isinstance(name, str) for name in value.columns):
            meanings[key] = replace(schema.meaning(key), features=tuple(map(str, value.columns)))
    return schema.noting(meanings) if meanings else schema


def conformed(
    pieces: Pieces, has_seams: bool = False, numberings: Sequence[Numbering] = ()
) -> tuple[Schema, dict[str, dict[Key, Value]]]:
    """Return the schema of sets with the same keys end to end, and their entries brought to it.

    Without their `numberings`, each is a source of its own.
    """
    schemas = {name: piece.schema for name, piece in pieces.items()}
    if len({unit_in(schema.attrs) for schema in schemas.values()}) > 1:
        schemas = {n: p.schema.with_units_in_entries(p.entries) for n, p in pieces.items()}
    entries = {name: dict(piece.entries.items()) for name, piece in pieces.items()}
    schema, meanings = reduce(Schema.merged, schemas.values()), {}
    for key in schema.meanings:
        # A piece with no rows has no values that could mean something else.
        holders = [name for name in pieces if key in entries[name]]
        filled = [name for name in holders if row_count(entries[name][key])] or holders
        each = {name: schemas[name].meaning(key) for name in filled}
        meanings[key] = joined_meaning(key, each) if each else Meaning()
        _refuse_unnamed(key, each)
        _refuse_raw_numbers(key, each)
        _refuse_other_statistics(key, each, pieces)
        for name, meaning in each.items():
            entries[name][key] = recoded(key, entries[name][key], meaning, meanings[key])
    schema = schema.noting(meanings)
    listed = {m.listed_in: list(m.classes) for m in meanings.values() if m.listed_in and m.classes}
    if numberings or schema.lineages:
        schema = replace(schema, lineages=_joined_lineages(pieces, schema, has_seams, numberings))
    if not all(piece.schema.recipe for piece in pieces.values()):
        schema = schema.changing()
    return replace(
        schema, attrs=schema.attrs | listed, disputed=schema.disputed - {*listed}
    ), entries


def _refuse_unnamed(key: Key, pieces: Mapping[str, Meaning]) -> None:
    """Refuse a piece with no names among others whose orders differ, since it could have any."""
    for fact in ("classes", "features"):
        lists = {name: getattr(meaning, fact) for name, meaning in pieces.items()}
        longest = max(lists.values(), key=len, default=())
        if not all(lists.values()) and any(n != longest[: len(n)] for n in lists.values()):
            unnamed = listing((name for name, names in lists.items() if not names), 4)
            raise ValueError(
                f"The {fact} of {show(key)} come in several orders, and have no names in "
                f"{unnamed}. Join those that have names first, and give the rest the same order."
            )


def _refuse_raw_numbers(key: Key, pieces: Mapping[str, Meaning]) -> None:
    """Refuse plain numbers beside the codes of encoded numbers, since they could be either."""
    plain = [name for name, meaning in pieces.items() if not meaning.classes]
    for name, meaning in pieces.items() if plain else ():
        if not meaning.listed_in and any(
            isinstance(value, int | float) and value != code
            for code, value in enumerate(meaning.classes)
        ):
            raise ValueError(
                f"{show(key)} holds the codes of encoded numbers in {name}, but plain numbers in "
                f"{listing(plain, 4)}. Apply the recipe there too. If those are codes already, "
                f"delete the entry from {name} and assign its values anew."
            )


def _refuse_other_statistics(key: Key, meanings: Mapping[str, Meaning], pieces: Pieces) -> None:
    """Refuse pieces that were standardised apart, unless they are folds, as for their scores."""
    scalings = {meaning.scalings: name for name, meaning in meanings.items()}
    if len(scalings) < 2:
        return
    each = [
        pieces[name].schema.lineage(EVERYTHING, [key], row_count(pieces[name].entries[key]) or 0)
        for name in meanings
    ]
    is_one_table = all(rows.rows < rows.source_rows == each[0].source_rows for rows in each)
    if not is_one_table and not all(rows.is_fold for rows in each):
        raise ValueError(
            f"{show(key)} was standardised with other statistics in "
            f"{listing(scalings.values(), 4)}, so equal numbers stand for different values. Apply "
            "one fitted recipe to all, or leave the entry out with drop(). For statistics of each "
            "group, join first and use standardize(by=)."
        )


def _joined_lineages(
    pieces: Pieces, schema: Schema, has_seams: bool, numberings: Sequence[Numbering]
) -> dict[Key, Lineage]:
    tables = Tables(max((piece.entries for piece in pieces.values()), key=len), schema)
    each = {}
    for table, keys in tables.aligned.items():
        counts = (row_count(piece.entries.get(keys[0])) or 0 for piece in pieces.values())
        each[table] = [
            piece.schema.lineage(table, keys, count, numbering)
            for piece, count, numbering in zip_longest(pieces.values(), counts, numberings)
        ]
    if not numberings:
        return {table: joined_lineage(own, has_seams) for table, own in each.items()}
    refuse_unlike_splits(each, tables.part_tags)
    return {table: joined_sources(own, has_seams) for table, own in each.items()}


def recoded(key: Key, value: Value, old: Meaning, new: Meaning) -> Value:
    """Give an entry the codes and the order of features that another meaning has."""
    if new.classes and old.classes != new.classes[: len(old.classes)]:
        codes = {name: code for code, name in enumerate(new.classes)}
        renumber = partial(_renumbered, key, np.array([codes[name] for name in old.classes]))
        if is_real((column := as_column(key, value)).dtype):
            value = Computed(partial(map_items, renumber), column)
    if new.features and old.features != new.features:
        if is_sparse(column := as_column(key, value)) or len({*new.features}) < len(new.features):
            raise ValueError(
                f"{show(key)} was stacked of {listing(old.features)} in one set, but of "
                f"{listing(new.features)} in another. Stack its columns in one order."
            )
        places = list(map(old.features.index, new.features))
        value = Computed(partial(map_items, partial(np.take, indices=places, axis=-1)), column)
    return value


def _renumbered(key: Key, new_codes: Array, codes: Array) -> Array:
    if len(odd := codes[~np.isin(codes, np.arange(len(new_codes)))]):
        raise ValueError(
            f"{show(key)} holds {odd[0]}, which is the code of none of its classes, so it cannot "
            "be numbered as in the other sets. Assign it anew before the join."
        )
    return converted(show(key), new_codes[codes.astype(np.intp)], codes.dtype)
