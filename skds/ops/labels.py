"""Columns read as labels: the class of each row, and the distinct values in sorted order."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from skds import budgets
from skds.columns.base import Column, cached_runs, in_order, nominal_row_bytes, read
from skds.columns.checks import dense
from skds.columns.convert import in_memory
from skds.columns.lazy import Computed, Selected
from skds.columns.planning import Use
from skds.columns.reading import chunks
from skds.keys import Key, listing, show
from skds.skdict import Value
from skds.values import Array, is_missing, is_real

_FEW_CLASSES = 20
_SUM_TOLERANCE = 0.02  # of soft labels that were rounded


def refuse_missing(key: Key, values: Array) -> None:
    if values.dtype.kind not in "biuSU" and is_missing(values).any():
        raise ValueError(f"{show(key)} has missing values. Fill them, or filter() those rows out.")


def refuse_continuous(columns: Mapping[Key, Column], classes: int) -> None:
    """Refuse to stratify by measurements, in which nearly every row is a class of its own."""
    for key, column in columns.items():
        if column.dtype.kind in "fmM" and classes > max(_FEW_CLASSES, len(column) // 2):
            raise ValueError(
                f"stratify= needs classes, but {show(key)} makes {classes:,} of {len(column):,} "
                'rows. Bin it first, as in define("bin", lambda v: np.digitize(v, edges), ...).'
            )


def code_of(name: Value, class_names: Sequence[Value]) -> Value:
    """Return the code that a class's name stands for, or else `name` itself."""
    return class_names.index(name) if name in class_names else name


def classes_of(labels: Array) -> Array:
    """Labels that are flat, a single column or one-hot, as one class a row."""
    if labels.ndim == 1:
        return labels
    return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)


def _checked_classes(labels: Array, key: Key, by_row: bool) -> Array:
    refuse_missing(key, labels)
    if not by_row:
        return classes_of(labels)
    records = np.empty(len(labels), [("", labels.dtype)] * labels.shape[1])
    for name, values in zip(records.dtype.names or (), labels.T, strict=True):
        records[name] = values
    return records


def _are_shares(column: Column) -> bool:
    return is_real(column.dtype) and all(
        not (block < 0).any()
        and not (abs(block.sum(axis=1, dtype=float) - 1) > _SUM_TOLERANCE).any()
        for (block,) in chunks(column)
    )


def class_columns(values: Mapping[Key, Value]) -> dict[Key, Column]:
    """One class a row. Rows that all sum to 1 give their largest; others are each a class."""
    columns = {key: dense(key, value) for key, value in values.items()}
    for key, column in columns.items():
        if column.ndim > 2:
            raise ValueError(f"{show(key)} has shape {column.shape}; give one label a row.")
    wide = [column for column in columns.values() if column.shape[1:] > (1,)]
    by_row = not all(map(_are_shares, wide))
    return {
        key: Computed(partial(_checked_classes, key=key, by_row=by_row and c.ndim > 1), c)
        for key, c in columns.items()
    }


def codes_of(key: Key, column: Column) -> tuple[Array, int]:
    """Each row's position among the sorted distinct rows, and their number."""
    column = dense(key, column)
    is_large = len(column) * nominal_row_bytes(column) > budgets.SORTED_TEXT_BYTES
    if column.ndim == 1 and column.dtype.kind in "SU" and is_large:
        return _refined(len(column), _text_words(column))
    if column.dtype.hasobject:
        return _object_codes(key, column)
    values = read(column)
    refuse_missing(key, values)
    if values.ndim > 1 and values.size == len(values):
        values = values.reshape(-1)
    counting = values.ndim == 1 and values.dtype.kind in "biu" and len(values)
    if counting and values.min() >= 0 and values.max() < budgets.COUNTED_LABELS:  # no sort needed
        present = np.zeros(int(values.max()) + 1, bool)
        numbers = values.view(np.uint8) if values.dtype == bool else values
        present[numbers] = True
        positions = (np.cumsum(present) - 1).astype(np.min_scalar_type(len(present)))
        return positions[numbers], int(present.sum())
    distinct, codes = np.unique(values, axis=0 if values.ndim > 1 else None, return_inverse=True)
    return codes.reshape(-1), len(distinct)


def joint_codes(columns: Mapping[Key, Column]) -> tuple[Array, int]:
    """As `codes_of`, for several columns as one. The first counts most."""
    if len(columns) == 1:
        return codes_of(*next(iter(columns.items())))
    count = len(next(iter(columns.values())))
    return _refined(count, (codes_of(key, column)[0] for key, column in columns.items()))


def factorize(key: Key, column: Column) -> tuple[Array, Array]:
    """The sorted distinct rows of a column, and each row's position among them."""
    codes, count = codes_of(key, column)
    examples = np.empty(count, np.intp)
    examples[codes] = np.arange(len(codes))
    return read(column, examples), codes


def classes_in(values: Mapping[Key, Value], most: float = math.inf) -> tuple[list[Value], Array]:
    """The sorted classes of some label columns, and each row's position among them.

    It reads in blocks and holds about a byte a row. A class of several columns is a tuple.
    """
    columns = {key: class_columns({key: value})[key] for key, value in values.items()}
    arrivals: dict[Value, int] = {}
    codes, done = np.zeros(len(next(iter(columns.values()))), np.uint8), 0
    for blocks in chunks(*columns.values(), widen=4):
        own, count = joint_codes(dict(zip(columns, blocks, strict=True)))
        examples = np.empty(count, np.intp)
        examples[own] = np.arange(len(own))
        names = zip(*(block[examples].tolist() for block in blocks), strict=True)
        numbers = [arrivals.setdefault(name, len(arrivals)) for name in names]
        if len(arrivals) > most:
            raise ValueError(f"{listing(map(show, values))} has more than {most:,} classes.")
        codes = codes.astype(np.min_scalar_type(len(arrivals)), copy=False)
        codes[done : done + len(own)] = np.array(numbers)[own]
        done += len(own)
    ordered = sorted(arrivals)
    ranks = np.argsort([arrivals[name] for name in ordered])
    for run in cached_runs(codes):
        codes[run] = ranks[codes[run]]
    return [name if len(columns) > 1 else name[0] for name in ordered], codes


def _refined(count: int, keys: Iterable[Column]) -> tuple[Array, int]:
    """Rank rows by one key after another."""
    codes, distinct = np.zeros(count, np.min_scalar_type(count)), min(1, count)
    for key in keys:
        if (distinct := _break_ties(codes, distinct, key)) == count:
            break
    return codes, distinct


def _break_ties(codes: Array, distinct: int, column: Column) -> int:
    """Renumber `codes` by a further key, read only for the rows that are tied, and count them."""
    is_tied = np.bincount(codes) > 1
    tied = None if is_tied.all() else np.flatnonzero(is_tied[codes])
    column, old = (column, codes) if tied is None else (Selected(column, tied), codes[tied])
    old, key, order = _sorted_pairs(old, column)
    is_split = np.zeros(len(order), bool)
    is_split[1:] = (key[1:] != key[:-1]) & (old[1:] == old[:-1])
    new = old + np.cumsum(is_split, dtype=codes.dtype)
    if tied is not None:
        codes += np.bincount(old[is_split], minlength=distinct).cumsum(dtype=codes.dtype)[codes]
    codes[order if tied is None else tied[order]] = new
    return distinct + int(np.count_nonzero(is_split))


def _sorted_pairs(codes: Array, column: Column) -> tuple[Array, Array, Array]:
    """Sort by `codes` and then by a column. Return both, and where each row stood."""
    key, order = in_order(in_memory(column))
    order = np.arange(len(key)) if order is None else order
    codes, places = in_order(codes[order] if codes.any() else codes)
    if places is not None:  # One after the other, they take less memory.
        key = key[places]
        order = order[places]
    return codes, key, order


def _text_words(column: Column) -> Iterator[Column]:
    """Text of one width as numbers that sort as it does, a few characters in each."""
    unit = np.dtype("u1" if column.dtype.kind == "S" else "u4").newbyteorder(column.dtype.byteorder)
    width = column.dtype.itemsize // unit.itemsize

    def characters(block: Array) -> Array:
        return np.ascontiguousarray(block).view(unit).reshape(len(block), width)

    bits = max(int(characters(block).max()) for (block,) in chunks(column)).bit_length() or 1
    size = (63 - len(column).bit_length()) // bits  # so that a word sorts with its row's number
    factors = np.uint64(1) << np.arange(size, dtype=np.uint64)[::-1] * np.uint64(bits)

    def word(first: int, block: Array) -> Array:
        return characters(block)[:, first : first + size] @ factors[: width - first]

    return (
        Computed(partial(word, first), column, use=Use.BORROWS) for first in range(0, width, size)
    )


def _object_codes(key: Key, column: Column) -> tuple[Array, int]:
    seen: dict[Value, int] = {}
    arrivals = [np.zeros(0, np.intp)]
    for (block,) in chunks(column):
        refuse_missing(key, block)
        rows = block.tolist() if block.ndim == 1 else map(tuple, block.reshape(len(block), -1))
        arrivals.append(np.array([seen.setdefault(row, len(seen)) for row in rows], np.intp))
    try:
        order = [seen[value] for value in sorted(seen)]
    except TypeError as error:
        raise TypeError(
            f"The values of {show(key)} have no order ({error}). Give them one type."
        ) from error
    return np.argsort(order)[np.concatenate(arrivals)], len(seen)


def rows_by_code(codes: Array, count: int) -> list[Array]:
    """The rows that hold each of the codes ``0 .. count - 1``, in order."""
    if count <= 8:
        return [np.flatnonzero(codes == code) for code in range(count)]
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])
