"""Keeping the rows that pass a filter, or several named cuts whose effect is counted."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, Column, read
from skds.columns.checks import weight_column
from skds.columns.convert import has_rows
from skds.columns.lazy import Progression, select
from skds.columns.passes import map_blocks
from skds.errors import warn
from skds.keys import EVERYTHING, Key, KeyLike, Keys, key_list, keyify, listing, name_of, show
from skds.ops.derived import RowFunction, kept_by, refuse_other_than_function
from skds.ops.tables import Table, Tables, disjoint_groups
from skds.progress import progress
from skds.skdict import SKDict, Value, selected_keys
from skds.values import Array

# A function, and then the names of its columns.
Cut: TypeAlias = tuple[RowFunction, *tuple[KeyLike, ...]]


class FlowLine(NamedTuple):
    """What is left of one group after one cut."""

    group: str
    cut: str
    rows: int
    weight: float


def _tables(
    source: Tables, names: Sequence[KeyLike], over: Keys
) -> tuple[list[tuple[Table, list[Column]]], list[Key]]:
    """The tables within `over` that have the columns, and the groups there that lack some."""
    if over is not None:
        groups = disjoint_groups(source.data, key_list(over))
        chosen = Tables(SKDict(source.data.items()).only(*groups))
        chosen.schema, source = source.schema, chosen
    found = source.around(names)
    covered = {key for table, _ in found for key in table.columns}
    columns = {key - table.tags for table, _ in found for key in table.columns}

    def group_of(key: Key) -> Key:
        """Its tags but for those that name a column in the other tables."""
        return key - max((own for own in columns if own < key), key=len, default=EVERYTHING)

    left = (key for key, value in source.data.items() if key not in covered and has_rows(value))
    lacking = dict.fromkeys(map(group_of, left))
    return found, [group for group in lacking if not any(other < group for other in lacking)]


def _lack(source: Tables, groups: list[Key], names: Sequence[KeyLike]) -> str:
    missing = [keyify(n) for n in names if any(g | keyify(n) not in source.data for g in groups)]
    return f"{listing(map(show, groups), 5)} lacks {listing(map(show, dict.fromkeys(missing)))}"


def _refuse_lacking(source: Tables, groups: list[Key], names: Sequence[KeyLike]) -> None:
    if groups:
        raise KeyError(
            f"{_lack(source, groups, names)}. Leave it out of over=, or give the column a value "
            "there, as with defaults= of DSS.open."
        )


def filtered(
    source: Tables,
    func: RowFunction,
    names: Sequence[KeyLike],
    over: Keys,
    executor: Executor | None,
) -> dict[Key, Value]:
    refuse_other_than_function(func)
    result, (found, lacking) = dict(source.data.items()), _tables(source, names, over)
    if over is not None:
        _refuse_lacking(source, lacking, names)
    elif lacking:
        warn(
            f"{_lack(source, lacking, names)}, and so keeps all its rows. Name the groups to cut "
            "with over=, or give the column a value there, as with defaults= of DSS.open."
        )
    with progress("Filtering", sum(table.rows for table, _ in found)) as advance:
        for table, columns in found:
            keep = map_blocks(partial(kept_by, func, "filter"), columns, executor, advance)
            result |= select(table.columns, _true_rows(keep))
    return result


def _true_rows(masks: Iterable[Array]) -> Array:
    rows, first = [np.arange(0)], 0
    for mask in masks:
        rows.append(first + np.flatnonzero(mask))
        first += len(mask)
    return np.concatenate(rows)


def cut(
    source: Tables, cuts: Mapping[str, Cut], weight: KeyLike, over: Keys
) -> tuple[dict[Key, Value], list[FlowLine]]:
    is_valid = isinstance(cuts, Mapping) and cuts and "all" not in cuts
    if not is_valid or not all(
        isinstance(own, tuple | list) and len(own) > 1 for own in cuts.values()
    ):
        raise TypeError(
            'Give cuts as {"name": (function, column, ...)}, with at least one and none named '
            f'"all"; got {cuts!r:.80}.'
        )
    for func, *_ in cuts.values():
        refuse_other_than_function(func)
    names = list(dict.fromkeys(keyify(name) for _, *own in cuts.values() for name in own))
    result, (found, lacking) = dict(source.data.items()), _tables(source, names, over)
    _refuse_lacking(source, lacking, names)
    if weight is not None:
        selected_keys(source.data, weight)  # which names a misspelt one
    lines = []
    with progress("Cutting", sum(table.rows for table, _ in found)) as advance:
        for table, columns in found:
            named = dict(zip(names, columns, strict=True))
            # Recorded data have no weights, so each of their rows counts as one.
            is_weighted = weight is not None and table.has(weight)
            weights = (
                weight_column(*table.column(weight)) if is_weighted else Progression(table.rows, 1)
            )
            if weights.ndim > 1:
                raise ValueError(f"{show(table.key(weight))} must hold one weight a row.")
            totals = np.zeros((len(cuts) + 1, 2))
            passed = partial(_passed, cuts, names, totals)
            keep = map_blocks(passed, [weights, *named.values()], advance=advance)
            result |= select(table.columns, _true_rows(keep))
            for name, (rows, total) in zip(["all", *cuts], totals.tolist(), strict=True):
                lines.append(FlowLine(name_of(table.tags), name, int(rows), total))
    return result, lines


def _passed(
    cuts: Mapping[str, Cut], names: list[Key], totals: Array, weights: Array, *blocks: Block
) -> Array:
    """Each cut sees only the rows that passed those before it. It adds what is left to `totals`."""
    named, rows = dict(zip(names, blocks, strict=True)), np.arange(len(weights))
    totals[0] += len(rows), weights.sum(dtype=float)
    for total, (name, (func, *own)) in zip(totals[1:], cuts.items(), strict=True):
        if len(rows):
            given = (read(named[keyify(column)], rows) for column in own)
            rows = rows[kept_by(func, f"the cut {name!r}", *given)]
            total += len(rows), weights[rows].sum(dtype=float)
    keep = np.zeros(len(weights), bool)
    keep[rows] = True
    return keep
