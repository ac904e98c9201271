"""New columns and other rows, made by a user's function a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from skds.arguments import library_of
from skds.columns.base import Block, Column, no_rows, offsets_of, read, user_form
from skds.columns.checks import dense
from skds.columns.convert import as_column, has_rows
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed, select
from skds.columns.passes import map_blocks
from skds.columns.ragged import as_ragged, ragged_of
from skds.columns.reading import chunk_slices, read_runs, read_together
from skds.errors import warn
from skds.keys import Key, KeyLike, Keys, keyify, listing, show
from skds.ops.labels import codes_of
from skds.ops.tables import Table, Tables, refuse_existing
from skds.progress import progress
from skds.skdict import SKDict, Value
from skds.values import OBJECT, Array, converted, is_missing

RowFunction = Callable[..., object]

_TRIED_ROWS = 8


def _called(func: RowFunction, what: str, *blocks: Block) -> Block:
    """`func` gets copies, since it may change them in place."""
    result: Value = func(*(user_form(read(block, np.arange(len(block)))) for block in blocks))
    block = read(as_column(keyify(what), result)) if has_rows(result) else None
    if block is None or len(block) != len(blocks[0]):
        found = f"a {type(result).__name__}" if block is None else f"{len(block)} values"
        raise ValueError(
            f"The function of {what} gave {found} for {len(blocks[0])} rows. It must give one "
            "value for each row."
        )
    is_optional = library_of(result) == "awkward" and result.layout.is_option
    if is_optional and block.dtype.kind in "biu":  # as other rows may be missing
        return map_items(partial(converted, what, dtype=np.dtype(float)), block)
    return block


def _like(empty: Block, func: RowFunction, what: str, *blocks: Block) -> Block:
    """The function's result, in the form that its first rows had."""
    block = _called(func, what, *blocks)
    if None in empty.shape and None not in block.shape and block.ndim > 1:
        block = as_ragged(block)
    if block.shape[1:] != empty.shape[1:]:
        raise ValueError(
            f"The function of {what} gave rows of the shape {empty.shape[1:]} and then of "
            f"{block.shape[1:]}. Return one shape, or a Ragged."
        )
    return map_items(partial(converted, f"After its first rows, {what}", dtype=empty.dtype), block)


def lazily_defined(key: Key, func: RowFunction, columns: Sequence[Column]) -> Column:
    """The first few rows show the type, since many functions fail or differ on none."""
    empty = no_rows(_called(func, show(key), *read_together(columns, slice(0, _TRIED_ROWS))))
    if empty.dtype.kind in "SU":  # later text may be longer
        empty = map_items(lambda items: items.astype(OBJECT), empty)
    return Computed(partial(_like, empty, func, show(key)), *columns, empty=empty)


def defined_blocks(key: Key, func: RowFunction, columns: Sequence[Column]) -> Iterator[Block]:
    call = partial(_called, func, show(key))
    if not len(columns[0]):
        yield call(*map(no_rows, columns))
    with progress("Defining", len(columns[0])) as advance:
        yield from map_blocks(call, columns, advance=advance)


def new_columns(
    source: Tables, name: KeyLike, func: RowFunction, names: Sequence[KeyLike]
) -> dict[Key, list[Column]]:
    """The key that `name` gets in each group, and the columns that it is made of."""
    _refuse_other_than_function(func)
    found = {place | keyify(name): columns for place, columns in source.holding(names)}
    refuse_existing(source.schema.firm(source.data), found)
    return found


def _refuse_other_than_function(func: object) -> None:
    if not callable(func):
        raise TypeError(f"Give a function and then the names of its columns; got {func!r:.60}.")


def _kept(func: RowFunction, *blocks: Block) -> Array:
    keep = _called(func, "filter", *blocks)
    if keep.dtype != bool or keep.ndim != 1:
        raise TypeError(
            f"The function of filter must give one boolean for each row, but gave {keep.dtype} of "
            f"shape {keep.shape}. Reduce ragged rows first, as in (pt > 30).sum(axis=1) >= 2, and "
            "fill any gaps."
        )
    return keep


def filtered(
    source: Tables, func: RowFunction, names: Sequence[KeyLike], executor: Executor | None
) -> dict[Key, Value]:
    _refuse_other_than_function(func)
    result, found = dict(source.data.items()), source.around(names)
    with progress("Filtering", sum(table.rows for table, _ in found)) as advance:
        for table, columns in found:
            rows, first = [np.arange(0)], 0
            for keep in map_blocks(partial(_kept, func), columns, executor, advance):
                rows.append(first + np.flatnonzero(keep))
                first += len(keep)
            result |= select(table.columns, np.concatenate(rows))
    return result


def _sortable(key: Key, column: Column) -> Array:
    """Missing values count as the largest."""
    values = read(dense(key, column))
    if values.ndim != 1:
        raise ValueError(f"{show(key)} has shape {values.shape}; sort by one value a row.")
    if values.dtype.kind not in "OT":
        return values
    ranks, is_present = np.full(len(values), len(values)), ~is_missing(values)
    ranks[is_present] = codes_of(key, values[is_present])[0]
    return ranks


def sorted_rows(source: Tables, names: Sequence[KeyLike], descending: bool) -> dict[Key, Value]:
    result = dict(source.data.items())
    for table, columns in source.around(names):
        keys = [_sortable(keyify(n), column) for n, column in zip(names, columns, strict=True)]
        keys.reverse()  # as lexsort goes by the last one first
        if descending:  # reversed twice, so that equal rows keep their order
            order = table.rows - 1 - np.lexsort([values[::-1] for values in keys])[::-1]
        else:
            order = np.lexsort(keys)
        result |= select(table.columns, order)
    return result


def _unpadded(values: Array, mask: Array) -> Block:
    mask = converted("The mask", mask, np.dtype(bool))
    return ragged_of(values[mask], offsets_of(mask.sum(axis=1)))


def unpad(source: Tables, name: KeyLike, mask: KeyLike) -> dict[Key, Value]:
    result = dict(source.data.items())
    for key in (place | keyify(name) for place, _ in source.holding([name])):
        values = dense(key, source.data[key])
        found, marks = source.column_beside(key, name, mask)
        if dense(found, marks).ndim != 2 or marks.shape != values.shape[:2]:
            raise ValueError(
                f"{show(found)} has shape {marks.shape}, but must have one value for each place "
                f"of {show(key)}, whose shape is {values.shape}."
            )
        result[key] = Computed(_unpadded, values, marks)
    return result


def tables_to_map(source: Tables, over: Keys) -> list[Table]:
    tables = source.over(over)
    is_doubtful = (
        len(tables) > 1
        and over is None
        and not any(table.tags & (source.schema.declared | {"train"}) for table in tables)
        and {(len(table.columns), table.rows) for table in tables} == {(1, tables[0].rows)}
    )
    if is_doubtful:
        warn(
            f"{listing(show(table.tags) for table in tables)} are taken for parts, each with rows "
            "of its own. If they are columns of one table, name its group with over=."
        )
    return tables


def mapped_chunks(
    table: Table, func: Callable[[Value], Value], chunk_class: type[SKDict]
) -> Iterator[dict[Key, Value]]:
    names = [key - table.tags or key for key in table.columns]
    columns = list(table.columns.values())
    with progress("Mapping", table.rows) as advance:
        runs = list(chunk_slices(*columns)) or [slice(0, 0)]
        # Row numbers give copies, which func may change in place.
        for blocks in read_runs(columns, (np.arange(run.start, run.stop) for run in runs)):
            result = func(chunk_class(zip(names, map(user_form, blocks), strict=True)))
            if not isinstance(result, Mapping):
                raise TypeError(f"func must return a mapping of arrays, got {type(result)}.")
            yield dict(SKDict({table.tags: result}).items())
            advance(len(blocks[0]))
