"""Making sets of the batches that are read from a set."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from skds.keys import EVERYTHING, Key
from skds.lineage import UNKNOWN_OVERLAP, Lineage
from skds.schema import SHARED_ATTRS, Schema, schema_of
from skds.skdict import SKDict, Value, from_flat

_Kind = TypeVar("_Kind", bound=SKDict)


def batch_maker(
    kind: type[_Kind], data: SKDict, is_changed: bool = False
) -> Callable[[Mapping[Key, Value]], _Kind]:
    """Return a function that makes a batch of `data`, which knows if its rows may be related.

    It knows what its entries mean too, unless it `is_changed` by a user's functions.

    All batches share one schema, since finding the source rows of each would slow them down.
    """
    known = schema_of(data)
    tables = [table for table, lineage in known.lineages.items() if lineage.overlap]
    meanings = {} if is_changed else known.meanings
    if not tables and not meanings:
        return partial(from_flat, kind)
    related = replace(Lineage.of_source(1), overlap=UNKNOWN_OVERLAP)
    lineages = dict.fromkeys([EVERYTHING, *tables] if tables else [], related)
    schema = Schema(
        known.declared, known.tables, lineages=lineages, meanings=meanings, attrs=SHARED_ATTRS
    )

    def make(entries: Mapping[Key, Value]) -> _Kind:
        batch = from_flat(kind, entries)
        vars(batch)["_schema"] = schema
        return batch

    return make
