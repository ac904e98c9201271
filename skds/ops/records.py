"""Groups of columns that stand for records, such as the jets of each event."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.arguments import library_of, optional_module
from skds.columns.base import Block, Column, is_ragged
from skds.columns.convert import as_column
from skds.columns.ragged import Ragged, ragged_of
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify, name_of, show
from skds.ops.tables import Table, Tables
from skds.schema import schema_of
from skds.skdict import SKDict, Value, selected_keys

RowFunction: TypeAlias = Callable[..., object]
# The name that a user gave, and its column or else the columns of its fields.
Argument: TypeAlias = "tuple[Key, Column | dict[Key, Column]]"


class Call(NamedTuple):
    """A user's function as one that takes plain columns, and those columns."""

    func: RowFunction
    columns: list[Column]

    @classmethod
    def of(cls, func: RowFunction, arguments: Sequence[Argument]) -> "Call":
        layout, columns = [], list[Column]()
        for name, given in arguments:
            fields = given if isinstance(given, dict) else {}
            layout.append((show(name), [name_of(field) for field in fields]))
            columns += fields.values() if isinstance(given, dict) else [given]
        has_records = any(fields for _, fields in layout)
        return cls(partial(_with_records, func, layout) if has_records else func, columns)


def _names_under(source: Tables, tags: Key) -> list[Key]:
    """List what tells the entries with these tags from each other within their tables."""
    return [key - source.group_of(key) - tags for key in selected_keys(source.data, tags)]


def is_group(source: Tables, name: KeyLike, by_default: bool = False) -> bool:
    """Tell whether a name is that of a group, as ``Jet`` is, and not of a field, as ``pt`` is.

    Tags have no order, so only the way that they were nested tells. Otherwise it is `by_default`.
    """
    tags, outer = keyify(name), source.schema.outer
    if tags not in source.data or not all(fields := _names_under(source, tags)):
        return False
    keys = selected_keys(source.data, tags)
    if source.group_of(tags) - source.schema.tables:
        # It may as well be a column of equally long tables, as in x={"sig": ..., "bkg": ...}.
        return any(is_ragged(as_column(key, source.data[key])) for key in keys)
    if tags <= outer | source.part_tags:
        return True
    tables = set(map(source.group_of, keys))
    return by_default and len(fields) > len(tables) and not any(field & outer for field in fields)


def tables_for(data: SKDict, names: Sequence[KeyLike], over: Keys = None) -> Tables:
    """See a set as tables, for a call whose `names` are those of columns or of groups."""
    plain, outer = Tables(data, groups=over), schema_of(data).outer
    columns = [name for name in names if not (keyify(name) <= outer and is_group(plain, name))]
    return Tables(data, groups=over, names=columns)


def lone_group(source: Tables, keys: Iterable[Key], names: Iterable[KeyLike] = ()) -> Key:
    """Return the group that all of a table's `keys` lie in, unless it is among the `names`.

    It holds the table's new columns, as it would with other groups beside it.
    """
    return source.schema.outer.intersection(*keys).difference(*map(keyify, names))


def first_column(source: Tables, name: KeyLike) -> Key:
    """Name the column `name`, or else the field of that group which the most tables have."""
    fields = _names_under(source, tags := keyify(name))
    field = Counter(fields).most_common(1)[0][0] if all(fields) else EVERYTHING
    return tags | field - lone_group(source, source.data)


def fields_in(source: Tables, place: Key, name: KeyLike) -> dict[Key, Column]:
    """Return the columns of the group `name` in the table at `place`, by their names within it."""
    table = source.group_of(place | (tags := keyify(name)))
    keys = source.groups.get(table, ())
    around = table | tags | lone_group(source, keys)
    return {key - around: as_column(key, source.data[key]) for key in keys if tags <= key}


def call_in(source: Tables, table: Table, func: RowFunction, names: Sequence[KeyLike]) -> Call:
    """Find a function's arguments in a table, where each name may be that of a group."""

    def argument(name: Key) -> Argument:
        if is_group(source, name, by_default=True):
            return name, fields_in(source, table.tags, name)
        return name, table.column(name)[1]

    return Call.of(func, [argument(keyify(name)) for name in names])


def _with_records(
    func: RowFunction, layout: Sequence[tuple[str, Sequence[str]]], *blocks: Block
) -> object:
    left = iter(blocks)
    return func(
        *(
            _records(what, dict(zip(fields, islice(left, len(fields)), strict=True)))
            if fields
            else next(left)
            for what, fields in layout
        )
    )


def _records(what: str, fields: dict[str, Block]) -> Value:
    """Zip fields into an Awkward array, or leave them as a dict if none is ragged."""
    if not any(map(is_ragged, fields.values())):
        return fields
    arrays = {name: _as_awkward(block) for name, block in fields.items()}
    try:
        return optional_module("awkward", "awkward").zip(arrays, depth_limit=2)
    except ValueError as error:
        raise ValueError(
            f"The fields of {what} differ in their rows' lengths, so they make no records. Name "
            "the columns in full, each as an argument of its own."
        ) from error


def _as_awkward(block: Block) -> Value:
    if isinstance(block, Ragged):
        return block.to_awkward()
    return ragged_of(block, np.array([0, len(block)])).to_awkward()[0]


def as_fields(result: Value) -> Value:
    """Turn Awkward's records, also within a dict, into dicts of their fields."""
    if isinstance(result, Mapping):
        return {name: as_fields(value) for name, value in result.items()}
    if library_of(result) == "awkward" and getattr(result, "fields", None):
        return {name: as_fields(result[name]) for name in result.fields}
    return result
