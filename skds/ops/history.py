"""Giving each row the earlier rows of its series, and keeping later splits from leaking those."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skds import budgets
from skds.arguments import whole_number
from skds.columns.base import Column, is_ragged, offsets_of, read, row_bytes, run_slices
from skds.columns.checks import dense
from skds.columns.indexed import Hold, IndexedRuns
from skds.columns.joining import joined
from skds.columns.lazy import Selected
from skds.columns.planning import chunked_bytes
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify, listing, name_list, name_of, show
from skds.lineage import Lineage, LookBack
from skds.ops.drafts import Draft, Result
from skds.ops.labels import joint_codes
from skds.ops.ordering import order_in_series
from skds.ops.records import lone_group
from skds.ops.tables import Table, Tables, refuse_existing
from skds.ops.times import last_of_windows, times_in
from skds.schema import TRAINING
from skds.skdict import SKDict
from skds.values import Array

_NARROW_BYTES = 16  # Such values are held in order, since a history is then one run of memory.


class _Pasts(NamedTuple):
    """The rows in order of series and time, and for each row its run of those."""

    order: Array
    stops: Array
    lengths: Array


def _pasts(series: Array, times: Array, last: int, first: int) -> _Pasts:
    """Find the earlier rows of each row from `first` on."""
    count = len(times)
    order, is_tied = order_in_series(series, times)
    is_first = np.zeros(count, bool)
    is_first[offsets_of(np.bincount(series))[:-1]] = True
    # A row's two numbers lie side by side, so that one move puts both in place.
    runs = np.empty((count, 2), np.min_scalar_type(count))
    pairs = runs.view(f"V{2 * runs.itemsize}")[:, 0]
    # Where the latest series starts, and where the rows before its latest time stop.
    start = stop = runs.dtype.type(0)
    for run in run_slices(count, budgets.INDEX_RUN_ROWS):
        numbers = np.arange(run.start, run.stop, dtype=runs.dtype)
        starts = np.maximum.accumulate(np.where(is_first[run], numbers, start))
        stops = np.maximum.accumulate(np.where(is_tied[run], stop, numbers))
        lengths = np.minimum(stops - starts, runs.dtype.type(min(last, count)))
        pairs[order[run]] = np.column_stack([stops, lengths]).view(pairs.dtype)[:, 0]
        start, stop = starts[-1], stops[-1]
    return _Pasts(order, *runs[first:].T)


def _end_to_end(tables: Sequence[Table], name: KeyLike) -> tuple[Key, Column]:
    pieces = {table.title: dense(*table.column(name)) for table in tables}
    key = tables[-1].key(name)
    return key, joined(key, pieces) if len(pieces) > 1 else pieces[tables[0].title]


def _looked_back_at(table: Table, parts: Key, periods: Mapping[Key, Array]) -> list[Key]:
    """Name the parts of a table's group that lie wholly before it. None held out reaches train."""
    if table.tags not in periods:
        return []
    earlier = [
        tags
        for tags, span in periods.items()
        if tags != table.tags
        and tags - parts == table.tags - parts
        and table.tags & parts & TRAINING <= tags
        and span[1] <= periods[table.tags][0]
    ]
    return sorted(earlier, key=lambda tags: tuple(periods[tags]))


def _new_names(names: Sequence[KeyLike], into: Keys) -> list[Key]:
    if into is None:
        return [keyify(f"{name_of(keyify(name))}_history") for name in names]
    if not isinstance(into, list):
        return [keyify(into) | (keyify(name) if len(names) > 1 else EVERYTHING) for name in names]
    if len({*map(keyify, into)}) != len(names) or len(into) != len(names):
        raise ValueError(f"into= needs one tag, or a name for each of {names}; got {into}.")
    return list(map(keyify, into))


def history(
    data: SKDict, names: Keys, by: Keys, time: KeyLike, last: int, into: Keys, hold: Hold
) -> Result:
    last, wanted, keys = whole_number("last", last), name_list(names), name_list(by)
    new, used = _new_names(wanted, into), [*wanted, *keys, time]
    source = Tables(data, names=used)
    tables = {table.tags: table for table in source.having(used, None)[0]}
    homes = {tags: tags | lone_group(source, table.columns) for tags, table in tables.items()}
    refuse_existing(data, [home | name for home in homes.values() for name in new])
    if parts := source.schema.tables.intersection(EVERYTHING.union(*new)):
        raise ValueError(f"{show(parts)} is the name of a part or group. Choose another into=.")
    times = {tags: times_in(*table.column(time)) for tags, table in tables.items()}
    periods = {tags: t[[t.argmin(), t.argmax()]] for tags, t in times.items() if len(t)}
    draft = Draft(source)
    for tags, table in tables.items():
        family = [
            *map(tables.__getitem__, _looked_back_at(table, source.part_tags, periods)),
            table,
        ]
        moments = joined(table.key(time), {each.title: times[each.tags] for each in family})
        pasts = _pasts(
            joint_codes(dict(_end_to_end(family, name) for name in keys))[0],
            read(moments) if len(family) > 1 else times[tags],
            last,
            len(moments) - table.rows,
        )
        columns = dict(_end_to_end(family, name) for name in wanted)
        columns |= hold({key: column for key, column in columns.items() if chunked_bytes(column)})
        columns = {key: Selected(column, pasts.order) for key, column in columns.items()}
        columns |= hold({key: c for key, c in columns.items() if row_bytes(c) <= _NARROW_BYTES})
        added: dict[Key, Column] = {}
        for name, key in zip(new, map(table.key, wanted), strict=True):
            added[homes[tags] | name] = IndexedRuns(columns[key], pasts.stops, pasts.lengths)
            draft.note({homes[tags] | name: source.schema.meaning(key).gathered()})
        look = LookBack(tuple(table.key(name) - tags for name in keys), table.key(time) - tags)
        lineage = source.lineage(table)
        lineage = replace(lineage, looks_back=lineage.looks_back | {look})
        draft.put(table, table.columns | added, lineage, is_apart=False)
    schema, entries = draft.result()
    return Result(schema.of_one_table(new).changing(new), entries)


def _all_have(tables: Sequence[Table], name: Key) -> bool:
    """Tell whether a column gives each row its series or time, as no ragged one does."""
    return all(table.has(name) and not is_ragged(table.column(name)[1]) for table in tables)


def refuse_seen_futures(
    tables: Sequence[Table],
    lineages: Sequence[Lineage],
    rows: Sequence[Mapping[Hashable, Array]],
    time: KeyLike,
) -> None:
    """Refuse parts if a row's history could hold a row of a later part. `time` cut them, if any."""
    for look in frozenset[LookBack]().union(*(lineage.looks_back for lineage in lineages)):
        places = [i for i, lineage in enumerate(lineages) if look in lineage.looks_back]
        each = [tables[i] for i in places]
        has_times = _all_have(each, look.time)
        if time is not None and (not has_times or each[0].key(time) == each[0].key(look.time)):
            continue
        if not _is_in_order(each, [rows[i] for i in places], look, has_times):
            by, when = listing(map(show, look.by)), show(look.time)
            raise ValueError(
                f"The rows of {each[0].title} hold the history of their {by}, so one part would "
                f"see the rows of a later one. Split in time, with time={when}, or keep each {by} "
                "together, with group= or ids=. Or split before history()."
            )


def _is_in_order(
    tables: Sequence[Table],
    rows: Sequence[Mapping[Hashable, Array]],
    look: LookBack,
    has_times: bool,
) -> bool:
    """Tell whether no series goes back in time from part to part, as far as the columns show."""

    def values(name: Key) -> Column:
        each = {table.title: dense(*table.column(name)) for table in tables}
        return joined(name, {title: last_of_windows(column) for title, column in each.items()})

    firsts = offsets_of([table.rows for table in tables])
    names = [name for name in look.by if _all_have(tables, name)]
    series, count = np.zeros(firsts[-1], np.uint8), 1
    if names:
        series, count = joint_codes({name: values(name) for name in names})
    ranks = np.unique(read(values(look.time)), return_inverse=True)[1] if has_times else None
    latest = np.full(count, -1)
    for part in sorted(rows[0], key=lambda name: name not in TRAINING):
        chosen = np.concatenate([first + r[part] for first, r in zip(firsts, rows, strict=False)])
        if (latest[series[chosen]] > (-1 if ranks is None else ranks[chosen])).any():
            return False
        np.maximum.at(latest, series[chosen], 0 if ranks is None else ranks[chosen])
    return True
