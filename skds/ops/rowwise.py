"""The check that a user's function computes each row's result from that row alone.

The function runs on a sample of rows, and then on parts of that sample. The sample depends on the
table's length and values only, so that every kind of set gets the same verdict.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from skds.columns.base import Block, Column, Shape, no_rows, nominal_row_bytes, read
from skds.columns.kinds import items_of
from skds.columns.reading import chunk_slices, read_together
from skds.columns.sparse import SparseRows
from skds.values import Array, is_float, is_missing, is_real, plain_type, same_value

Results: TypeAlias = Mapping[Any, Block]

# Rows are drawn in stretches, since neighbours lie in one stored chunk.
_SAMPLE = 4, 8
_SEARCH = 16, 256  # for a row that differs, in a column whose sampled rows are all alike
_SAMPLE_BYTES = 8 << 20  # This is no budget, since the verdict depends on it.
_CROWD = 16  # copies of one row, beside which another row is an outlier
# Kernels round differently for each batch size, and some of a GPU's keep only three digits.
_SHARE_OF_SPREAD = 1e-2
_SHARE_OF_SIZE = 1e-5
_COMPARABLE = str | bytes | int | float | np.generic | np.ndarray | None


class RowwiseCheck:
    """Tries one function on one table after another, until a table has put it to a real test."""

    def __init__(self, what: str, is_wanted: bool) -> None:
        self._what, self._is_wanted = what, is_wanted
        self._passed_shapes: set[tuple[Shape, ...]] = set()

    def __call__(self, call: Callable[..., Results], columns: Sequence[Column]) -> None:
        self._call = call
        shapes = tuple(column.shape[1:] for column in columns)
        if not self._is_wanted or len(columns[0]) < 2 or shapes in self._passed_shapes:
            return
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                sample = read_together(columns, rows := _sampled_rows(columns))
            except Exception:  # The real pass reports a failure that is not the sample's doing.
                return
            is_telling = self._try_on(sample)
            if self._minds_gaps(sample):  # Only then are gaps worth a search through all rows.
                self._try_on(read_together(columns, np.union1d(rows, _rows_with_gaps(columns))))
            elif is_telling:
                self._passed_shapes.add(shapes)

    def _try_on(self, sample: Sequence[Block]) -> bool:
        """Refuse the function if a sample shows it up. Tell whether every column had the means."""
        try:
            whole = self._call(*sample)
        except Exception:  # as above
            return False
        outliers = list(map(_most_unlike, sample))
        gaps = [row for block in sample for row in _first_gap(block)]
        for rows in _trials(len(sample[0]), set(filter(None, outliers)), gaps):
            if difference := self._difference(sample, whole, rows):
                raise self._refusal(sample, whole, difference)
        return all(outliers)

    def _minds_gaps(self, sample: Sequence[Block]) -> bool:
        """Tell whether the results for made-up gaps depend on the other rows."""
        places = [i for i, b in enumerate(sample) if _may_have_gaps(b) and not len(_first_gap(b))]
        rows, holed = 1 + np.arange(len(places)) % (len(sample[0]) - 1), list(sample)
        try:
            for place, row in zip(places, rows, strict=True):
                holed[place] = block = np.array(sample[place])
                block[row] = np.nan if block.dtype.kind == "f" else None
            return bool(places and self._difference(holed, self._call(*holed), rows[::-1]))
        except Exception:  # A right function may fail on a gap.
            return False

    def _difference(self, sample: Sequence[Block], whole: Results, rows: Array) -> str:
        """Describe how the results for these rows alone differ from those in the whole sample."""
        try:
            part = self._call(*(read(block, rows) for block in sample))
        except Exception:  # A right function may fail on one row, or on rows that are all empty.
            return ""
        for name in filter(part.__contains__, whole):
            is_dense = type(whole[name]) is type(part[name]) is np.ndarray
            if is_dense and _agree(whole[name][rows], part[name], None):
                continue
            tolerance = _tolerance(whole[name], sample)
            for place, row in enumerate(rows):
                old, new = _row(whole[name], row), _row(part[name], place)
                if not _agree(old, new, tolerance):
                    return _described(old, new)
        return ""

    def _refusal(self, sample: Sequence[Block], whole: Results, difference: str) -> ValueError:
        if self._difference(sample, whole, np.arange(len(sample[0]))):
            return ValueError(
                f"The function of {self._what} gives other results each time that it runs, so a "
                "lazy column would change with each read. Make the random numbers a column of "
                "their own, or draw them in a loader's transform=. Pass check=False where the "
                "function runs once: in a filter, or on a set that is not lazy."
            )
        return ValueError(
            f"The function of {self._what} looks at other rows: for one row it gave {difference} "
            "It gets a block of rows at a time, so its results would depend on the blocks. Compute "
            "any statistic beforehand, fit a Recipe, or use map() on whole columns. If each row "
            "does stand alone, pass check=False."
        )


def _stretches(columns: Sequence[Column], count: int, length: int) -> Array:
    """Spread stretches of rows from a table's start to its end. Large rows get shorter ones."""
    rows, row_bytes = len(columns[0]), sum(map(nominal_row_bytes, columns))
    length = min(rows, length, max(1, _SAMPLE_BYTES // (count * row_bytes)))
    starts = np.arange(count) * (rows - length) // (count - 1)
    return np.unique(starts[:, None] + np.arange(length))


def _sampled_rows(columns: Sequence[Column]) -> Array:
    rows = _stretches(columns, *_SAMPLE)
    for column, block in zip(columns, read_together(columns, rows), strict=True):
        if not _first_unlike(block):
            searched = _stretches([column], *_SEARCH)
            rows = np.union1d(rows, searched[_first_unlike(read(column, searched))])
    return rows


def _rows_with_gaps(columns: Sequence[Column]) -> Array:
    """Find the first row with a missing value in each column, however far on it lies."""
    rows = [np.arange(0)]
    for column in filter(lambda column: _may_have_gaps(no_rows(column)), columns):
        gaps = (run.start + _first_gap(read(column, run)) for run in chunk_slices(column))
        rows += islice(filter(len, gaps), 1)
    return np.concatenate(rows)


def _may_have_gaps(block: Block) -> bool:
    return type(block) is np.ndarray and block.dtype.kind in "fmMOT"


def _first_gap(block: Block) -> Array:
    """Find the first row that has a missing value, as an array that is empty if none has."""
    return np.nonzero(is_missing(block) if _may_have_gaps(block) else [])[0][:1]


def _first_unlike(block: Block) -> int:
    """Find the first row that differs from row 0, or give 0."""
    if type(block) is np.ndarray and block.dtype.kind not in "OV":
        is_unlike = (block != block[0]) & ~(is_missing(block) & is_missing(block[:1]))
        return int(is_unlike.any(axis=tuple(range(1, block.ndim))).argmax())
    first = _row(block, 0)
    return next((i for i in range(1, len(block)) if not _agree(first, _row(block, i), None)), 0)


def _most_unlike(block: Block) -> int:
    """Find the number that lies farthest from that in row 0, or else any row that differs."""
    numbers = _numbers(block)
    is_flat = block.ndim == 1 and len(numbers) and not np.ma.is_masked(numbers[0])
    return (int(abs(numbers - numbers[0]).argmax()) if is_flat else 0) or _first_unlike(block)


def _trials(count: int, outliers: set[int], gaps: list[int]) -> Iterator[Array]:
    """Yield the rows of a sample in other company: halved, reversed, alone and outnumbered."""
    rows = np.arange(count)
    yield from (rows[count // 2 :], rows[: count // 2][::-1], rows[:1])
    yield from [rows[gaps[:1]], rows[gaps[::-1]]][: len(gaps)]
    for outlier in sorted(outliers)[:2]:
        yield rows[[outlier]]
        yield np.repeat([0, outlier], [min(count, _CROWD), 1])
        yield np.repeat([outlier, 0], [min(count, _CROWD), 1])


def _row(block: Block, row: int) -> Array:
    """Give one row of any kind of block as an array, in which what is masked is missing."""
    one = read(block, np.array([row]))
    if isinstance(one, SparseRows):
        return np.stack([read(one.indices), items_of(one)], axis=1)[items_of(one) != 0]
    values = one.reshape(one.shape[1:]) if isinstance(one, np.ndarray) else items_of(one)
    is_masked = np.ma.isMA(values) and is_real(values.dtype)
    return np.ma.filled(np.ma.array(values, float), np.nan) if is_masked else np.asarray(values)


def _numbers(block: Block) -> "np.ma.MaskedArray[Any, Any]":
    """Give the finite values of a block as floats, or nothing if it holds no real numbers."""
    return np.ma.masked_invalid(items_of(block).astype(float) if is_real(block.dtype) else [])


def _size(block: Block) -> float:
    return float(abs(_numbers(block).compressed()).max(initial=0))


def _tolerance(results: Block, sample: Sequence[Block]) -> Array:
    """Work out how far rounding may move each feature of these results."""
    values = _numbers(results)
    tolerance = _SHARE_OF_SPREAD * np.ma.filled(values.ptp(axis=0) if values.size else 0, 0)
    if not is_float(results.dtype):
        return tolerance
    # Results that cancel to nearly nothing still have the rounding errors of the inputs.
    size = max(_size(results), min(1, *(_size(block) or 1 for block in sample)))
    return tolerance + size * (_SHARE_OF_SIZE if results.dtype.itemsize > 2 else _SHARE_OF_SPREAD)


def _agree(old: Array, new: Array, tolerance: Array | None) -> bool:
    """Compare two results for one row by their values, since their types may follow the batch."""
    if old.shape != new.shape:
        return not old.size and not new.size
    is_same = is_missing(old) & is_missing(new) if old.dtype.kind != "V" else np.False_
    if old.dtype.hasobject or new.dtype.hasobject:
        is_same = is_same | np.vectorize(_same_object, [bool])(old, new)
    elif tolerance is not None and old.dtype.kind == "c":
        is_same = is_same | (abs(old - new) <= _SHARE_OF_SIZE * abs(old).max(initial=1))
    elif tolerance is not None and is_real(old.dtype) and is_real(new.dtype):
        old, new = (values.astype(plain_type(values.dtype)) for values in (old, new))
        is_same = is_same | (old == new) | (abs(old.astype(float) - new) < tolerance)
    else:
        is_same = is_same | (old == new)
    return bool(np.all(is_same))


def _same_object(old: object, new: object) -> bool:
    """Compare two objects, unless they are of a class whose equality may mean identity."""
    if isinstance(old, _COMPARABLE) and isinstance(new, _COMPARABLE):
        with suppress(TypeError, ValueError):
            return same_value(old, new) or bool(np.allclose(np.asarray(old), np.asarray(new)))
        return False
    return True


def _described(old: Array, new: Array) -> str:
    if old.shape != new.shape:
        return (
            f"the shape {old.shape}, and among other rows {new.shape}. Columns of the shapes "
            "(N, 1) and (N,) do that when they meet; write x[:, 0]."
        )
    old_text, new_text = (
        np.array2string(values, threshold=4, edgeitems=2) for values in (old, new)
    )
    return f"{old_text:.80}, and among other rows {new_text:.80}."
