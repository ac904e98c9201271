"""The same column of many files as one, by their types alone and so without a read."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, product

import numpy as np

from skds.columns.base import Block, Column, is_ragged, no_rows
from skds.columns.items import with_gaps
from skds.columns.kinds import items_of, map_items
from skds.columns.lazy import Computed, Joined, Progression
from skds.columns.ragged import as_ragged, ragged_of
from skds.columns.reading import chunks
from skds.columns.stored import Refused, Stored
from skds.formats.dimensions import refuse_transposed
from skds.keys import Key, listing, show
from skds.ops.drafts import Result
from skds.values import (
    Array,
    always_holds,
    common_types,
    converted,
    is_real,
    may_be_text,
    no_common_type,
)


def has_no_type(column: Column) -> bool:
    return isinstance(column, Stored) and column.source.is_blank(column.name)


def _share_a_type(columns: list[Column]) -> bool:
    """Tell whether one description serves all these columns, as in Arrow's files of one schema."""
    empties = {id(c.source.empty(c.name)) if type(c) is Stored else None for c in columns}
    return len(empties) == 1 and None not in empties and not has_no_type(columns[0])


def _blanks(columns: list[Column]) -> set[int]:
    """Find the ids of columns with nothing but gaps. pandas writes even empty text as floats."""
    floats = [column for column in columns if column.dtype.kind == "f" and column.ndim == 1]
    has_others = any(c.ndim > 1 or not is_real(c.dtype) for c in columns if not has_no_type(c))
    empty = (c for c in floats if has_others and all(np.isnan(b).all() for (b,) in chunks(c)))
    return set(map(id, chain(filter(has_no_type, columns), empty)))


def _refuse_other_units(key: Key, pieces: Sequence[tuple[str, Column]]) -> None:
    units = {c.source.units: name for name, c in pieces if isinstance(c, Stored)}
    if len(units) > 1:
        listed = listing(f"{unit or 'plain numbers'} in {name}" for unit, name in units.items())
        raise ValueError(
            f"The stored numbers of {show(key)} mean different things: {listed}. Leave it out with "
            "columns=, or open the files without decode=False."
        )


def refuse_bare_times(files: Mapping[str, Result]) -> None:
    """Raise if times have a zone in one file and none in another, which may hold local times."""
    zoned = {
        key: (name, meaning.zone)
        for name, file in files.items()
        for key, meaning in file.schema.meanings.items()
        if meaning.zone not in ("", "UTC", "Etc/UTC", "+00:00")
    }
    for (name, file), (key, (other, zone)) in product(files.items(), zoned.items()):
        times = None if file.schema.meaning(key).zone else file.entries.get(key)
        if isinstance(times, Stored) and times.dtype.kind == "M" and _has_times(times):
            raise ValueError(
                f"{show(key)} is in the zone {zone} in {other}, but has no zone in {name}. Save it "
                "there with its zone, or leave it out with columns=. If those times are in UTC, "
                "open the files apart and join them with DSS.concatenate."
            )


def _has_times(column: Column) -> bool:
    return not all(np.isnat(items_of(block)).all() for (block,) in chunks(column))


def across_files(key: Key, pieces: Sequence[tuple[str, Column]]) -> Column:
    """Join the columns of several files, each of which comes with the name of its file."""
    if len(pieces) == 1:
        return pieces[0][1]
    if _share_a_type(columns := [column for _, column in pieces]):
        return Joined(columns, columns[0].dtype, show(key))
    for name, column in pieces:
        if isinstance(column, Refused):
            return Refused(sum(map(len, columns)), column.message)
        if not column.ndim:
            raise TypeError(f"{show(key)} of {name} is a single value. Leave it out with columns=.")
    _refuse_other_units(key, pieces)
    refuse_transposed(key, pieces)
    blanks = _blanks(columns)
    typed = [piece for piece in pieces if id(piece[1]) not in blanks]
    if not any(is_ragged(column) for _, column in typed):  # Empty lists still show a shape.
        typed += [piece for piece in pieces if is_ragged(piece[1])]
    like = _widest(key, typed or pieces)
    filled = [(name, _as_gaps(c, like) if id(c) in blanks else c) for name, c in pieces]
    dtypes = {c.dtype: name for name, c in filled if not (has_no_type(c) and is_ragged(c))}
    common = common_types(dtypes or [like.dtype])
    if not common or len(set(map(may_be_text, dtypes))) > 1:
        raise no_common_type(key, {name: dtype for dtype, name in dtypes.items()})
    wide = [c.dtype for _, c in pieces if isinstance(c, Stored) and c.name in c.source.far_times]
    common = wide or common
    dtype, parts = common[0], []
    for name, column in filled:
        if not always_holds(dtype, column.dtype):  # checked as it is read
            convert = partial(converted, f"{show(key)} of {name}", dtype=dtype)
            column = Computed(partial(map_items, convert), column)
        parts.append(
            Computed(as_ragged, column) if is_ragged(like) and not is_ragged(column) else column
        )
    return Joined(parts, dtype, show(key))


def _widest(key: Key, pieces: Sequence[tuple[str, Column]]) -> Column:
    """Find the column whose rows have the shape that all must take."""
    like = next((column for _, column in pieces if is_ragged(column)), pieces[0][1])
    skipped = 2 if is_ragged(like) else 1
    if any((c.ndim, c.shape[skipped:]) != (like.ndim, like.shape[skipped:]) for _, c in pieces):
        shapes = {column.shape[1:]: name for name, column in reversed(pieces)}
        listed = listing(f"{shape} in {name}" for shape, name in shapes.items())
        raise ValueError(
            f"The rows of {show(key)} differ in shape: {listed}. Open those files as groups of "
            "their own, or leave it out with columns=."
        )
    return like


def _as_gaps(blank: Column, like: Column) -> Column:
    if is_ragged(blank):
        return blank
    return Computed(partial(_gaps, no_rows(like)), Progression(len(blank), 0))


def _gaps(like: Block, rows: Array) -> Block:
    if is_ragged(like):
        return ragged_of(like.values, np.zeros(len(rows) + 1, np.int64))
    shape = (len(rows) + 1, *like.shape[1:])  # one more, so that no rows give the same type
    return with_gaps(np.zeros(shape, like.dtype), np.ones(shape, bool))[1:]
