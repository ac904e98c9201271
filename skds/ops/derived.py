"""New columns and other rows, made by a user's function a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from skds.arguments import library_of
from skds.columns.base import Block, Column, no_rows, offsets_of, read, user_form
from skds.columns.checks import dense
from skds.columns.convert import as_column, has_rows
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed, Several
from skds.columns.passes import map_blocks
from skds.columns.ragged import as_ragged, ragged_of
from skds.columns.reading import chunk_slices, read_runs, read_together
from skds.keys import EVERYTHING, Key, KeyLike, Keys, keyify, listing, shared_keys, show
from skds.meaning import NO_MEANING
from skds.ops.drafts import Draft, Result
from skds.ops.records import RowFunction, as_fields
from skds.ops.rowwise import RowwiseCheck
from skds.ops.tables import Table, Tables, tables_over
from skds.progress import progress
from skds.schema import TRAINING, SchemaDict, schema_of, with_schema
from skds.skdict import SKDict, Value
from skds.values import OBJECT, Array, converted

_TRIED_ROWS = 8


def _result(func: RowFunction, blocks: Sequence[Block]) -> Value:
    """`func` gets copies, since it may change them in place."""
    return func(*(user_form(read(block, np.arange(len(block)))) for block in blocks))


def _as_block(what: str, result: Value, rows: int) -> Block:
    block = read(as_column(keyify(what), result)) if has_rows(result) else None
    if block is None or len(block) != rows:
        found = f"a {type(result).__name__}" if block is None else f"{len(block)} values"
        raise ValueError(
            f"The function of {what} gave {found} for {rows} rows. It must give one value for "
            "each row."
        )
    is_optional = library_of(result) == "awkward" and result.layout.is_option
    if is_optional and block.dtype.kind in "biu":  # as other rows may be missing
        return map_items(partial(converted, what, dtype=np.dtype(float)), block)
    return block


def _called(func: RowFunction, what: str, *blocks: Block) -> Block:
    return _as_block(what, _result(func, blocks), len(blocks[0]))


def _defined(func: RowFunction, key: Key, *blocks: Block) -> dict[Key, Block]:
    """The function's result under `key`, or each of a dict of results under its own name there."""
    result = as_fields(_result(func, blocks))
    named = SKDict({key: result}) if isinstance(result, Mapping) else {key: result}
    if not named:
        raise ValueError(f"The function of {show(key)} gave an empty dict. Return some columns.")
    return {own: _as_block(show(own), value, len(blocks[0])) for own, value in named.items()}


def rowwise_check(what: str, is_wanted: bool) -> Callable[[RowFunction, Sequence[Column]], None]:
    """Return what tries a function, in the form that it has for each table, on its columns."""
    check = RowwiseCheck(what, is_wanted)
    return lambda func, columns: check(partial(_defined, func, keyify(what)), columns)


def _like(empty: Block, func: RowFunction, what: str, *blocks: Block) -> Block:
    return _in_first_form(empty, what, _called(func, what, *blocks))


def _in_first_form(empty: Block, what: str, block: Block) -> Block:
    """A function's result, in the form that its first rows had."""
    if None in empty.shape and None not in block.shape and block.ndim > 1:
        block = as_ragged(block)
    if block.shape[1:] != empty.shape[1:]:
        raise ValueError(
            f"The function of {what} gave rows of the shape {empty.shape[1:]} and then of "
            f"{block.shape[1:]}. Return one shape, or a Ragged."
        )
    return map_items(partial(converted, f"After its first rows, {what}", dtype=empty.dtype), block)


def _all_like(empties: Mapping[Key, Block], func: RowFunction, key: Key, *blocks: Block) -> Block:
    found = _defined(func, key, *blocks)
    shared_keys({"the first rows' result": empties, "a later one": found})
    return Several({own: _in_first_form(e, show(own), found[own]) for own, e in empties.items()})


def lazily_defined(key: Key, func: RowFunction, columns: Sequence[Column]) -> dict[Key, Column]:
    """The first few rows show the type, since many functions fail or differ on none."""
    tried = _defined(func, key, *read_together(columns, slice(0, _TRIED_ROWS)))
    empties = {own: no_rows(block) for own, block in tried.items()}
    for own, empty in empties.items():
        if empty.dtype.kind in "SU":  # later text may be longer
            empties[own] = map_items(lambda items: items.astype(OBJECT), empty)
    if list(empties) == [key]:
        func = partial(_like, empties[key], func, show(key))
        return {key: Computed(func, *columns, empty=empties[key])}
    whole = Computed(partial(_all_like, empties, func, key), *columns, empty=Several(empties))
    return {own: Computed(methodcaller("part", own), whole) for own in empties}


def defined_blocks(
    key: Key, func: RowFunction, columns: Sequence[Column]
) -> Iterator[dict[Key, Block]]:
    call = partial(_defined, func, key)
    if not len(columns[0]):
        yield call(*map(no_rows, columns))
    with progress("Defining", len(columns[0])) as advance:
        yield from map_blocks(call, columns, advance=advance)


def refuse_other_than_function(func: object) -> None:
    if not callable(func):
        raise TypeError(
            f"Give a function and then the names of its columns; got {func!r:.60}. To use an "
            "array, assign it as a column, or select rows by it with take()."
        )


def kept_by(func: RowFunction, what: str, *blocks: Block) -> Array:
    keep = _called(func, what, *blocks)
    if keep.dtype != bool or keep.ndim != 1:
        raise TypeError(
            f"The function of {what} must give one boolean for each row, but gave {keep.dtype} of "
            f"shape {keep.shape}. Reduce ragged rows first, as in (pt > 30).sum(axis=1) >= 2, and "
            "fill any gaps."
        )
    return keep


def _unpadded(values: Array, mask: Array) -> Block:
    mask = converted("The mask", mask, np.dtype(bool))
    return ragged_of(values[mask], offsets_of(mask.sum(axis=1)))


def unpad(source: Tables, name: KeyLike, mask: KeyLike) -> Result:
    result: dict[Key, Value] = {}
    for key in (place | keyify(name) for place, _ in source.holding([name])):
        values = dense(key, source.data[key])
        found, marks = source.column_beside(key, name, mask)
        if dense(found, marks).ndim != 2 or marks.shape != values.shape[:2]:
            raise ValueError(
                f"{show(found)} has shape {marks.shape}, but must have one value for each place "
                f"of {show(key)}, whose shape is {values.shape}."
            )
        result[key] = Computed(_unpadded, values, marks)
    schema = source.schema.changing().adding(result, mask=EVERYTHING)
    return Result(schema, dict(source.data.items()) | result)


def map_chunks(
    source: Tables,
    func: Callable[[Value], Value],
    over: Keys,
    chunk_class: type[SchemaDict],
    collect: Callable[[Iterator[dict[Key, Value]]], Mapping[Key, Column]],
) -> Result:
    draft = Draft(source)
    draft.note(dict.fromkeys(source.schema.meanings, NO_MEANING))
    for table in _tables_to_map(source, over):
        columns = collect(_mapped_chunks(source, table, func, chunk_class, draft))
        rows = max(map(len, columns.values()), default=0)
        draft.put(table, columns, source.lineage(table).remade(rows), is_apart=False)
    schema, entries = draft.result(keeps_others=False)
    return Result(schema.changing(), entries)


def _tables_to_map(source: Tables, over: Keys) -> list[Table]:
    tables = [table for group in tables_over(source.data, over)[1] for table in group]
    is_doubtful = (
        over is None
        and len(tables) > 1
        and source.may_be_one(tables)
        and all(len(t.columns) == 1 and not t.tags & TRAINING for t in tables)
        and source.schema.outer.isdisjoint(source.part_tags)
        and all(table.tags & source.part_tags for table in tables)
    )
    if is_doubtful:
        raise ValueError(
            f"{listing(table.title for table in tables)} could be parts with rows of their own, or "
            "columns of one table. Name those parts, or the table's group, with over=."
        )
    return tables


def _mapped_chunks(
    source: Tables,
    table: Table,
    func: Callable[[Value], Value],
    chunk_class: type[SchemaDict],
    draft: Draft,
) -> Iterator[dict[Key, Value]]:
    """Yield what `func` makes of each chunk, and note the meanings that its results keep."""
    names = [key - table.tags or key for key in table.columns]
    columns = list(table.columns.values())
    schema = replace(source.schema.derived(names, table.tags), lineages={}, recipe=None)
    with progress("Mapping", table.rows) as advance:
        runs = list(chunk_slices(*columns)) or [slice(0, 0)]
        # Row numbers give copies, which func may change in place.
        for blocks in read_runs(columns, (np.arange(run.start, run.stop) for run in runs)):
            entries = zip(names, map(user_form, blocks), strict=True)
            result = func(with_schema(chunk_class(), schema, entries))
            if not isinstance(result, Mapping):
                raise TypeError(f"func must return a mapping of arrays, got {type(result)}.")
            draft.note({key | table.tags: m for key, m in schema_of(result).meanings.items()})
            yield dict(SKDict({table.tags: result}).items())
            advance(len(blocks[0]))
