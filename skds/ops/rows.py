"""Splits, folds and shuffles of whole sets, as views."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import whole_number
from skds.columns.base import Column, row_numbers
from skds.columns.joining import joined
from skds.columns.lazy import Progression, select
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify
from skds.ops.labels import rows_by_code
from skds.ops.seams import seams_in
from skds.ops.splits import Rule, assign, threshold_rows
from skds.ops.tables import Table, Tables, refuse_existing
from skds.randomness import RngLike, as_rng
from skds.schema import Schema, Seams
from skds.skdict import Value
from skds.values import Array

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
    source: Tables, shares: Mapping[Hashable, float], over: Keys, rule: Rule, rng: RngLike
) -> Divided:
    tables = _tables(source, over, rule, list(shares))
    assigned = assign(tables, shares, rule, rng)
    rows = [dict(zip(shares, rows_by_code(p, len(shares)), strict=True)) for p in assigned]
    return _tagged(source, tables, rows)


def folds(
    source: Tables, k: int, over: Keys, rule: Rule, rng: RngLike, index: KeyLike
) -> Iterator[Divided]:
    tables = _tables(source, over, rule, ["train", "valid"])
    k = whole_number("k", k, 2)
    if k > (total := sum(table.rows for table in tables)):
        raise ValueError(f"Some of {k:,} folds would be empty, with {total:,} rows. Lower k.")
    assigned = assign(tables, dict.fromkeys(range(k), 1 / k), rule, rng)
    if index is not None:
        first = 0
        for table in tables:
            key = table.tags | keyify(index)
            refuse_existing(source.data, [key])
            table.columns[key] = Progression(table.rows, first, step=1)
            first += table.rows

    def fold(number: int) -> Divided:
        rows: list[dict[Hashable, Array]] = [
            {"train": np.flatnonzero(parts != number), "valid": np.flatnonzero(parts == number)}
            for parts in assigned
        ]
        return _tagged(source, tables, rows)

    return map(fold, range(k))


def _tables(source: Tables, over: Keys, rule: Rule, names: list[Hashable]) -> list[Table]:
    tables = source.over(over, rule.names, draws=True)
    used = EVERYTHING.union(*(key for table in tables for key in table.columns))
    for name in names:
        if keyify(name) <= used:
            raise ValueError(
                f"{name!r} is already a tag of the entries to split. Select that group first, "
                "rename() the tag, or give the part another name."
            )
    return tables


def _tagged(source: Tables, tables: list[Table], rows: list[dict[Hashable, Array]]) -> Divided:
    result: dict[Key, Value] = {}
    seams: dict[Key, Seams] = {}
    for table, parts in zip(tables, rows, strict=True):
        for name, chosen in parts.items():
            tags, found = keyify(name), seams_in(chosen)
            result |= {key | tags: view for key, view in select(table.columns, chosen).items()}
            if found.places:  # of several tables, that with the fewest
                seams[tags] = min(found, seams.get(tags, found), key=lambda s: len(s.places))
    divided = {key for table in tables for key in table.columns}
    others = {key: value for key, value in source.data.items() if key not in divided}
    refuse_existing(others, result)
    return source.schema.declaring(EVERYTHING.union(*map(keyify, rows[0])), seams), result | others


def out_of_fold(rows: Sequence[ArrayLike], predictions: Sequence[ArrayLike]) -> Array:
    """Put the predictions for each fold's validation rows back in source order.

    Parameters
    ----------
    rows : sequence of arrays
        For each fold, the validation entry that ``folds(index=...)`` added.
    predictions : sequence of arrays
        For each fold, one prediction for each of those rows.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> out_of_fold([[0, 2], [1]], [[0.1, 0.9], [0.5]])
    array([0.1, 0.5, 0.9])
    """
    wanted, given = ([len(np.asarray(fold)) for fold in folds] for folds in (rows, predictions))
    if wanted != given:
        raise ValueError(f"The folds have {wanted} rows but {given} predictions.")
    positions = np.concatenate(rows)
    order = np.argsort(positions)
    if not np.array_equal(positions[order], np.arange(len(positions))):
        raise ValueError("Each source row must occur once. Pass the validation rows of all folds.")
    scores = {f"fold {i}": np.asanyarray(fold) for i, fold in enumerate(predictions)}
    return joined(keyify("predictions"), scores)[order]
