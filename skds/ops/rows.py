"""Splits, folds and shuffles of whole sets, as views."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, row_numbers
from skds.columns.lazy import Progression, select
from skds.keys import Key, keyify, tags_in
from skds.ops.labels import rows_by_code
from skds.ops.parts import Table, refuse_existing, table_of, tables_over
from skds.ops.splits import Rule, assign
from skds.randomness import RngLike, as_rng
from skds.skdict import SKDict


def take(data: SKDict, rows: Any, stays_lazy: bool) -> dict[Key, Column]:
    table = table_of(data)
    if not isinstance(rows, slice):
        rows = row_numbers(rows, table.rows, copy=stays_lazy)  # the caller may change its array
    return select(table.columns, rows)


def shuffle(data: SKDict, over: Any, rng: RngLike) -> dict[Key, Any]:
    generator = as_rng(rng)
    result = dict(data.items())
    for table in tables_over(data, over):
        result |= select(table.columns, generator.permutation(table.rows))
    return result


def split(
    data: SKDict, shares: Mapping[Hashable, float], over: Any, rule: Rule, rng: RngLike
) -> dict[Key, Any]:
    tables = _tables(data, over, list(shares))
    assigned = assign(tables, shares, rule, rng)
    rows = [dict(zip(shares, rows_by_code(p, len(shares)), strict=True)) for p in assigned]
    return _tagged(data, tables, rows)


def folds(
    data: SKDict, k: int, over: Any, rule: Rule, rng: RngLike, index: Any
) -> Iterator[dict[Key, Any]]:
    tables = _tables(data, over, ["train", "valid"])
    assigned = assign(tables, dict.fromkeys(range(k), 1 / k), rule, rng)
    if index is not None:
        first = 0
        for table in tables:
            key = table.tags | keyify(index)
            refuse_existing(data, [key])
            table.columns[key] = Progression(table.rows, first, step=1)
            first += table.rows

    def fold(number: int) -> dict[Key, Any]:
        rows: list[dict[Hashable, Array]] = [
            {"train": np.flatnonzero(parts != number), "valid": np.flatnonzero(parts == number)}
            for parts in assigned
        ]
        return _tagged(data, tables, rows)

    return map(fold, range(k))


def _tables(data: SKDict, over: Any, names: list[Hashable]) -> list[Table]:
    tables = tables_over(data, over)
    used = tags_in(key for table in tables for key in table.columns)
    for name in names:
        if keyify(name).issubset(used):
            raise ValueError(
                f"{name!r} is already a tag of the entries to split. Select that group first, "
                "rename() the tag, or give the part another name."
            )
    return tables


def _tagged(data: SKDict, tables: list[Table], rows: list[dict[Hashable, Array]]) -> dict[Key, Any]:
    result: dict[Key, Any] = {}
    for table, parts in zip(tables, rows, strict=True):
        for name, chosen in parts.items():
            views = select(table.columns, chosen)
            result |= {key | keyify(name): view for key, view in views.items()}
    divided = {key for table in tables for key in table.columns}
    others = {key: value for key, value in data.items() if key not in divided}
    refuse_existing(others, result)
    return result | others


def out_of_fold(rows: Sequence[Any], predictions: Sequence[Any]) -> Array:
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
    wanted, given = [len(fold) for fold in rows], [len(fold) for fold in predictions]
    if wanted != given:
        raise ValueError(f"The folds have {wanted} rows but {given} predictions.")
    positions = np.concatenate(rows)
    order = np.argsort(positions)
    if not np.array_equal(positions[order], np.arange(len(positions))):
        raise ValueError("Each source row must occur once. Pass the validation rows of all folds.")
    return np.concatenate(predictions)[order]
