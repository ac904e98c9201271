"""Deciding the part that each row goes to."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import Array, chunks, read
from skds.columns.convert import dense, joint_dtype
from skds.columns.lazy import Joined
from skds.keys import show
from skds.ops.apportion import class_table, largest_remainder
from skds.ops.grouped import assign_groups
from skds.ops.labels import factorize, hash_rows, refuse_missing, rows_by_code
from skds.ops.parts import Table
from skds.randomness import RngLike, as_rng


def threshold_rows(count: int, thresh: Any, right: bool, rng: RngLike) -> list[Array]:
    if isinstance(thresh, Integral):
        edges = np.linspace(0, 1, whole_number("The number of parts", thresh) + 1)[1:-1]
    else:
        edges = np.atleast_1d(np.asarray(thresh, dtype=float))
    if edges.ndim > 1 or not ((edges >= 0) & (edges <= 1)).all() or (np.diff(edges) <= 0).any():
        raise ValueError(
            f"Thresholds are increasing, cumulative fractions such as (0.8, 0.9); got {thresh}. "
            'To give shares, name them: split({"train": 0.8, "valid": 0.1, "test": 0.1}).'
        )
    parts = np.digitize(as_rng(rng).uniform(size=count), edges, right=right)
    return rows_by_code(parts, len(edges) + 1)


@dataclass(frozen=True)
class Rule:
    """How rows are dealt to parts. The first three fields name columns."""

    stratify: Any = None
    group: Any = None
    ids: Any = None
    shuffle: bool = True
    modulo: bool = False

    def __post_init__(self) -> None:
        others = self.stratify is not None or self.group is not None or not self.shuffle
        if self.ids is not None and others:
            raise ValueError(
                "With ids=, a row's part depends on its id alone (so equal ids stay together). "
                "Leave out stratify=, group= and shuffle=False, or use group= in place of ids=."
            )
        if self.modulo and self.ids is None:
            raise ValueError("modulo=True needs ids=, the column of whole numbers to divide.")


def assign(
    tables: list[Table], named: Mapping[Hashable, float], rule: Rule, rng: RngLike
) -> list[Array]:
    """For each table, the position in `named` of each row's part."""
    shares = np.array(list(named.values()), dtype=float)
    if not (shares > 0).all() or not np.isclose(shares.sum(), 1, rtol=0, atol=1e-6):
        raise ValueError(
            f"Shares must be positive and sum to 1, but {dict(named)} sum to {shares.sum():g}."
        )
    for table in tables:
        _refuse_empty(table, named, np.arange(min(table.rows, len(shares))))
    generator = as_rng(rng) if rule.shuffle else None
    if rule.ids is not None:
        assigned = [_by_id(table, shares, rule) for table in tables]
    elif rule.group is not None:
        assigned = _by_group(tables, shares, rule, generator)
    else:
        assigned = [_exact(table, shares, rule, generator) for table in tables]
    for table, parts in zip(tables, assigned, strict=True):
        _refuse_empty(table, named, parts)
    return assigned


def _refuse_empty(table: Table, named: Mapping[Hashable, float], parts: Array) -> None:
    filled = np.zeros(len(named), bool)
    filled[parts] = True
    if not filled.all():
        name = list(named)[filled.argmin()]
        raise ValueError(
            f"Part {name!r}, with a share of {named[name]:g}, would be empty: "
            f"{show(table.tags) if table.tags else 'the set'} has {table.rows} rows, and too few "
            "distinct ones if ids= or group= is given. Raise its share, or ask for fewer parts."
        )


def _exact(table: Table, shares: Array, rule: Rule, rng: Any | None) -> Array:
    names = np.arange(len(shares), dtype=np.min_scalar_type(len(shares)))

    def dealt(sizes: Array) -> Array:
        parts = np.repeat(names, sizes)
        if rng is not None:
            rng.shuffle(parts)
        return parts

    sizes = largest_remainder(table.rows, shares)
    if rule.stratify is None:
        return dealt(sizes)
    distinct, codes = factorize(*table.column(rule.stratify))
    classes = rows_by_code(codes, len(distinct))
    if rng is not None:  # rounding favours the first classes
        classes = [classes[i] for i in rng.permutation(len(classes))]
    quotas = class_table(np.array([len(rows) for rows in classes]), sizes)
    parts = np.empty(table.rows, names.dtype)
    for rows, quota in zip(classes, quotas, strict=True):
        parts[rows] = dealt(quota)
    return parts


def _by_group(tables: list[Table], shares: Array, rule: Rule, rng: Any | None) -> list[Array]:
    """All tables at once, since one value may occur in several and must still not straddle."""
    key = tables[0].key(rule.group)
    pieces = {show(table.tags): dense(*table.column(rule.group)) for table in tables}
    _, groups = factorize(key, Joined(list(pieces.values()), joint_dtype(key, pieces)))
    classes, used = [], 0
    for table in tables:
        codes = np.zeros(table.rows, np.intp)
        if rule.stratify is not None:
            codes += factorize(*table.column(rule.stratify))[1]
        classes.append(codes + used)
        used += int(codes.max()) + 1
    parts = assign_groups(groups, np.concatenate(classes), shares, rng)
    return np.split(parts, np.cumsum([table.rows for table in tables])[:-1])


def _by_id(table: Table, shares: Array, rule: Rule) -> Array:
    key, column = table.column(rule.ids)
    for (block,) in chunks(dense(key, column)):
        refuse_missing(key, block)
    if not rule.modulo:
        uniform = (hash_rows(key, column) >> np.uint64(11)) * 2.0**-53
        return np.digitize(uniform, np.cumsum(shares)[:-1])
    if column.dtype.kind not in "iu" or column.ndim != 1:
        raise TypeError(
            f"modulo=True needs one integer a row, but {show(key)} holds {column.dtype} of shape "
            f"{column.shape}. Convert it, or leave modulo out to assign by hash."
        )
    return (read(column) % len(shares)).astype(np.intp)
