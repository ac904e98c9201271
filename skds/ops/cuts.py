"""Keeping the rows that pass a filter, or several named cuts whose effect is counted."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, read
from skds.columns.checks import weight_column
from skds.columns.lazy import Progression, Selected, select
from skds.columns.passes import map_blocks
from skds.keys import KeyLike, Keys, keyify, listing, name_of, show
from skds.ops.derived import kept_by, refuse_other_than_function, rowwise_check
from skds.ops.drafts import Draft, Result, column_names
from skds.ops.records import Call, RowFunction, call_in, first_column, is_group, tables_for
from skds.ops.tables import ONE_TABLE_REMEDY, Table, Tables, tables_over
from skds.ops.weights import refuse_misnamed_weights
from skds.progress import progress
from skds.skdict import SKDict, selected_keys
from skds.values import Array

# A function, and then the names of its columns.
Cut: TypeAlias = tuple[RowFunction, *tuple[KeyLike, ...]]


class FlowLine(NamedTuple):
    """What is left of one group after one cut."""

    group: str
    cut: str
    rows: int
    weight: float


def _columns(source: Tables, names: Sequence[KeyLike]) -> list[KeyLike]:
    """Name a column for each of `names`, which may be those of groups."""
    return [first_column(source, n) if is_group(source, n, by_default=True) else n for n in names]


def _tables(
    data: SKDict, given: Sequence[KeyLike], over: Keys
) -> tuple[Tables, list[Table], list[KeyLike]]:
    """Return the tables to cut, and the columns that decide, which all of them must have."""
    source, chosen = tables_for(data, given, over), None
    names = _columns(source, given)
    if over is not None:
        source, each = tables_over(data, over, names)
        chosen = [table for tables in each for table in tables]
    tables, others = source.having(names, chosen)
    if others:
        lacking = dict.fromkeys(keyify(n) for n in names for t in others if t.find(n) is None)
        may_be_one = {table.rows for table in others} <= {table.rows for table in tables}
        raise KeyError(
            f"{listing((table.title for table in others), 5)} lacks {listing(map(show, lacking))}. "
            "Name the groups to cut with over=, or give the column a value there, as with "
            f"defaults= of DSS.open. {ONE_TABLE_REMEDY * may_be_one}".strip()
        )
    return source, tables, names


def _keep(
    draft: Draft, source: Tables, table: Table, rows: Array, names: Sequence[KeyLike]
) -> None:
    lineage = source.lineage(table).selected(rows, column_names(table, map(table.key, names)))
    draft.put(table, select(table.columns, rows), lineage)


def filtered(
    data: SKDict,
    func: RowFunction,
    names: Sequence[KeyLike],
    over: Keys,
    executor: Executor | None,
    check: bool,
) -> Result:
    refuse_other_than_function(func)
    source, tables, deciding = _tables(data, names, over)
    draft = Draft(source)
    check_rowwise = rowwise_check("filter", check)
    with progress("Filtering", sum(table.rows for table in tables)) as advance:
        for table in tables:
            test, columns = call_in(source, table, func, names)
            check_rowwise(test, columns)
            keep = map_blocks(partial(kept_by, test, "filter"), columns, executor, advance)
            _keep(draft, source, table, _true_rows(keep), deciding)
    return draft.result()


def _true_rows(masks: Iterable[Array]) -> Array:
    rows, first = [np.arange(0)], 0
    for mask in masks:
        rows.append(first + np.flatnonzero(mask))
        first += len(mask)
    return np.concatenate(rows)


def cut(
    data: SKDict, cuts: Mapping[str, Cut], weight: KeyLike, over: Keys, check: bool
) -> tuple[Result, list[FlowLine]]:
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
    source, tables, deciding = _tables(data, names, over)
    draft, lines = Draft(source), []
    if weight is not None:
        selected_keys(data, weight)  # which names a misspelt one
        refuse_misnamed_weights(source, weight, [t.tags for t in tables if t.find(weight) is None])
    checks = [rowwise_check(f"the cut {name!r}", check) for name in cuts]
    with progress("Cutting", sum(table.rows for table in tables)) as advance:
        for table in tables:
            calls = [call_in(source, table, func, given) for func, *given in cuts.values()]
            columns = {id(column): column for call in calls for column in call.columns}
            # Recorded data have no weights, so each of their rows counts as one.
            is_weighted = weight is not None and table.find(weight) is not None
            weights = (
                weight_column(*table.column(weight)) if is_weighted else Progression(table.rows, 1)
            )
            if weights.ndim > 1:
                raise ValueError(f"{show(table.key(weight))} must hold one weight a row.")
            totals = np.zeros((len(cuts) + 1, 2))
            passed = partial(_passed, dict(zip(cuts, calls, strict=True)), list(columns), totals)
            checks[0](*calls[0])
            blocks = map_blocks(passed, [weights, *columns.values()], advance=advance)
            counts = np.concatenate([np.zeros(0, np.uint8), *blocks])
            for i in range(1, len(cuts)):  # Only now are the rows known that reach a later cut.
                reaching = np.flatnonzero(counts >= i)
                checks[i](calls[i].func, [Selected(c, reaching) for c in calls[i].columns])
            _keep(draft, source, table, np.flatnonzero(counts == len(cuts)), deciding)
            group = name_of(table.tags | source.name_tags(table.columns))
            for name, (rows, total) in zip(["all", *cuts], totals.tolist(), strict=True):
                lines.append(FlowLine(group, name, int(rows), total))
    return draft.result(), lines


def _passed(
    cuts: Mapping[str, Call], ids: list[int], totals: Array, weights: Array, *blocks: Block
) -> Array:
    """Count the cuts that each row passes before one stops it, and add what is left to `totals`."""
    by_id, rows = dict(zip(ids, blocks, strict=True)), np.arange(len(weights))
    counts = np.zeros(len(rows), np.min_scalar_type(len(cuts)))
    totals[0] += len(rows), weights.sum(dtype=float)
    for total, (name, (func, columns)) in zip(totals[1:], cuts.items(), strict=True):
        if len(rows):
            given = (read(by_id[id(column)], rows) for column in columns)
            rows = rows[kept_by(func, f"the cut {name!r}", *given)]
            total += len(rows), weights[rows].sum(dtype=float)
            counts[rows] += 1
    return counts
