"""Splits, folds and shuffles of whole sets, as views."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import or_

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import Column, row_numbers
from skds.columns.lazy import Progression, select
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify
from skds.ops.gaps import gaps_in
from skds.ops.labels import rows_by_code
from skds.ops.splits import SplitOptions, assign, checked_shares, threshold_rows
from skds.ops.tables import Table, Tables, refuse_existing
from skds.ops.times import Moment, Periods
from skds.randomness import RngLike, as_rng
from skds.schema import RowGaps, Schema
from skds.skdict import Value
from skds.values import Array

_Rows = list[dict[Hashable, Array]]  # for each table, of each part
Divided = tuple[Schema, dict[Key, Value]]


def take(source: Tables, rows: object, stays_lazy: bool) -> dict[Key, Column]:
    result: dict[Key, Column] = {}
    for table in source.over(None, draws=True):
        # Copied for a lazy set, since the caller may change its array.
        own = rows if isinstance(rows, slice) else row_numbers(rows, table.rows, copy=stays_lazy)
        result |= select(table.columns, own)
    return {key: result[key] for key in source.data}


def shuffle(source: Tables, over: Keys, rng: RngLike) -> dict[Key, Value]:
    generator = as_rng(rng)
    result = dict(source.data.items())
    for table in source.over(over, draws=True):
        result |= select(table.columns, generator.permutation(table.rows))
    return result


def split_by_draws(
    source: Tables, thresh: float | Sequence[float], right: bool, rng: RngLike
) -> Iterator[Divided]:
    tables, generator = source.over(None, draws=True), as_rng(rng)
    drawn = [threshold_rows(table.rows, thresh, right, generator) for table in tables]
    for rows in zip(*drawn, strict=True):
        yield _tagged(source, tables, [{(): own} for own in rows])


def split(
    source: Tables,
    shares: Mapping[Hashable, float],
    over: Keys,
    options: SplitOptions,
    rng: RngLike,
) -> Divided:
    tables = _tables(source, over, options, list(shares))
    if options.time is not None:
        shares = dict(sorted(shares.items(), key=lambda item: item[0] != "train"))
        periods = Periods(tables, options.time, options.gap)
        periods.share(checked_shares(shares))
        runs = {name: range(i, i + 1) for i, name in enumerate(shares)}
        return _tagged(source, tables, periods.rows(runs), bool(options.gap))
    assigned = assign(tables, shares, options, rng)
    rows = [dict(zip(shares, rows_by_code(p, len(shares)), strict=True)) for p in assigned]
    return _tagged(source, tables, rows)


def split_at(
    source: Tables, starts: Mapping[Hashable, Moment], over: Keys, options: SplitOptions
) -> Divided:
    if not starts or "train" in starts:
        raise ValueError(f'at= must give the start of each part after "train"; got {starts!r}.')
    tables = _tables(source, over, options, ["train", *starts])
    periods = Periods(tables, options.time, options.gap)
    runs = {name: range(i, i + 1) for i, name in enumerate(["train", *periods.start_at(starts)])}
    return _tagged(source, tables, periods.rows(runs), bool(options.gap))


def folds(
    source: Tables,
    k: int,
    over: Keys,
    options: SplitOptions,
    rng: RngLike,
    index: KeyLike,
    test: bool,
) -> Iterator[Divided]:
    held: list[Hashable] = ["valid", "test"] if test else ["valid"]
    tables = _tables(source, over, options, ["train", *held])
    k = whole_number("k", k, 3 if test and options.time is None else 2)
    if k > (total := sum(table.rows for table in tables)):
        raise ValueError(f"Some of {k:,} folds would be empty, with {total:,} rows. Lower k.")
    if options.time is None:
        assigned = assign(tables, dict.fromkeys(range(k), 1 / k), options, rng)
        rows_of = partial(_in_turn, assigned, k, held)
    else:
        count = k + len(held)
        periods = Periods(tables, options.time, options.gap)
        periods.share(np.full(count, 1 / count))
        rows_of = partial(_walking, periods, held)
    if index is not None:
        first = 0
        for table in tables:
            key = table.tags | keyify(index)
            refuse_existing(source.data, [key])
            table.columns[key] = Progression(table.rows, first, step=1)
            first += table.rows
    return (_tagged(source, tables, rows_of(number), bool(options.gap)) for number in range(k))


def _in_turn(assigned: list[Array], k: int, held: list[Hashable], number: int) -> _Rows:
    """The last of the `held` parts gets share `number`, and any other the next one."""
    shares = {name: (number + len(held) - 1 - i) % k for i, name in enumerate(held)}
    found: _Rows = []
    for parts in assigned:
        masks = {name: parts == share for name, share in shares.items()}
        masks = {"train": ~reduce(or_, masks.values()), **masks}
        found.append({name: np.flatnonzero(mask) for name, mask in masks.items()})
    return found


def _walking(periods: Periods, held: list[Hashable], number: int) -> _Rows:
    later = {name: range(i, i + 1) for i, name in enumerate(held, number + 1)}
    return periods.rows({"train": range(number + 1), **later})


def _tables(
    source: Tables, over: Keys, options: SplitOptions, names: list[Hashable]
) -> list[Table]:
    tables = source.over(over, options.names, draws=True)
    used = EVERYTHING.union(*(key for table in tables for key in table.columns))
    for name in names:
        if keyify(name) <= used:
            raise ValueError(
                f"{name!r} is already a tag of the entries to split. Select that group first, "
                "rename() the tag, or give the part another name."
            )
    return tables


def _tagged(source: Tables, tables: list[Table], rows: _Rows, is_apart: bool = False) -> Divided:
    result: dict[Key, Value] = {}
    gaps: dict[Key, RowGaps] = {}
    for table, parts in zip(tables, rows, strict=True):
        for name, chosen in parts.items():
            tags, found = keyify(name), gaps_in(chosen)
            if is_apart and name != next(iter(parts)):
                found.places.insert(0, 0)
            result |= {key | tags: view for key, view in select(table.columns, chosen).items()}
            if found.places:  # of several tables, that with the fewest
                gaps[tags] = min(found, gaps.get(tags, found), key=lambda s: len(s.places))
    divided = {key for table in tables for key in table.columns}
    others = {key: value for key, value in source.data.items() if key not in divided}
    refuse_existing(others, result)
    return source.schema.declaring(EVERYTHING.union(*map(keyify, rows[0])), gaps), result | others
