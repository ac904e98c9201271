"""Where `define` finds a function's arguments, and where it puts the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from skds.columns.base import Column
from skds.keys import EVERYTHING, Key, KeyLike, Keys, key_list, keyify, listing, show
from skds.meaning import NO_MEANING
from skds.ops.derived import refuse_other_than_function, rowwise_check
from skds.ops.drafts import Result
from skds.ops.records import Call, RowFunction, fields_in, first_column, is_group
from skds.ops.tables import Tables, disjoint_groups

# Makes the columns that a function gives under a key, as views or at once.
Make = Callable[[Key, RowFunction, Sequence[Column]], Mapping[Key, Column]]


def define(
    source: Tables,
    name: Key,
    func: RowFunction,
    names: Sequence[KeyLike],
    make: Make,
    *,
    over: Keys,
    replaces: bool,
    check: bool,
) -> Result:
    refuse_other_than_function(func)
    calls, entries = _calls(source, func, names, over), dict(source.data.items())
    protected = {} if replaces else source.schema.protected_entries(entries)
    _refuse_existing(protected, [place | name for place in calls])
    check_rowwise, made, nested = rowwise_check(show(name), check), dict[Key, Column](), list[Key]()
    for place, call in calls.items():
        check_rowwise(*call)
        columns = make(place | name, *call)
        if place in columns and not name:
            raise ValueError("With the name (), the function must return a dict of columns.")
        _refuse_existing(protected, list(columns))
        made |= columns
        nested += [key - place for key in columns if name and key != place | name]
    replaced = _replaced(source, name, list(calls)) - made.keys() if replaces else set()
    schema = source.schema.changing([*made, *replaced]).noting(dict.fromkeys(made, NO_MEANING))
    if nested:
        groups = (keyify(n) for n in names if is_group(source, n))
        nested += [tags for tags in groups if not source.group_of(tags)]
        schema = replace(schema.of_one_table(nested), outer=schema.outer | name)
    return Result(schema, {k: v for k, v in (entries | made).items() if k not in replaced})


def _calls(
    source: Tables, func: RowFunction, names: Sequence[KeyLike], over: Keys
) -> dict[Key, Call]:
    """Return the call to make in each group that has the arguments."""
    given = list(map(keyify, names))
    groups = {name for name in given if is_group(source, name)}
    # A group that is a table of its own has to hold the result.
    tables = EVERYTHING.union(*groups) & source.schema.tables
    calls = {}
    for place, columns in source.holding(
        [first_column(source, name) if name in groups else name for name in given]
    ):
        arguments = [
            (name, fields_in(source, place, name) if name in groups else column)
            for name, column in zip(given, columns, strict=True)
        ]
        calls[place | tables] = Call.of(func, arguments)
    if over is None:
        return calls
    chosen = disjoint_groups(source.data, key_list(over))
    if lacking := [group for group in chosen if not any(group <= place for place in calls)]:
        raise KeyError(
            f"{listing(map(show, lacking))} of over= lacks some of {listing(map(show, given))}. "
            "Name only groups that have the columns."
        )
    return {place: call for place, call in calls.items() if any(g <= place for g in chosen)}


def _replaced(source: Tables, name: Key, places: list[Key]) -> set[Key]:
    """Return the keys of the column or group `name` in these places."""
    keys = {place | name for place in places}
    if name and is_group(source, name):
        for place in places:
            table = source.group_of(place | name)
            keys.update(key for key in source.groups.get(table, ()) if place | name <= key)
    return keys & source.data.keys()


def _refuse_existing(entries: Mapping[Key, object], keys: list[Key]) -> None:
    if key := next((key for key in keys if key in entries), None):
        raise ValueError(f"{show(key)} exists already. Choose another name, or pass replace=True.")
