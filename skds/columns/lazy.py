"""Views that compute their rows on demand. Every verb is written in terms of these."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from skds.columns.base import (
    Array,
    Column,
    Rows,
    VirtualColumn,
    chunks,
    no_rows,
    read,
    row_bytes,
)
from skds.columns.buffers import aligned_empty
from skds.columns.ragged import Ragged, offsets_of
from skds.keys import Key

_READING_METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumsum mask max mean min padded ravel reshape "  # noqa: SIM905
    "round std sum tolist var".split()
)


class LazyColumn(VirtualColumn, NDArrayOperatorsMixin):
    """An entry of a lazy set. Indexing reads those rows; array methods read them all."""

    def __init__(self, count: int, sources: Sequence[Column]) -> None:
        self._count = count
        self._sources = sources

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _empty(self) -> Any:
        return no_rows(self)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._empty.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return (self._count, *self._empty.shape[1:])

    @cached_property
    def _row_bytes(self) -> int:
        return max(map(row_bytes, [self._empty, *self._sources]))

    @property
    def lengths(self) -> Array:
        """The number of items in each ragged row."""
        return np.concatenate([self._empty.lengths, *(block.lengths for (block,) in chunks(self))])

    if not TYPE_CHECKING:  # else any misspelt attribute would pass

        def __getattr__(self, name: str) -> Any:
            if name not in _READING_METHODS:
                raise AttributeError(f"A lazy entry has no {name!r}. Read it with [:] or load().")
            return getattr(read(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(read(self), dtype) if copy else np.asarray(read(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, LazyColumn) for out in options.get("out", ())):
            raise TypeError("A lazy entry cannot be changed in place: assign a new value.")
        loaded = [read(x) if isinstance(x, LazyColumn) else x for x in inputs]
        return getattr(ufunc, method)(*loaded, **options)

    def __repr__(self) -> str:
        return f"<lazy rows, shape={self.shape}, dtype={self.dtype}>"


def _as_slice(rows: range) -> slice:
    if not rows:
        return slice(0, 0)
    return slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step)


def _compose(index: Array | range, rows: Rows) -> Array | range:
    if isinstance(index, range) and not isinstance(rows, slice):
        return index.start + rows * index.step
    return index[rows]  # type: ignore[return-value]


def _numbers(rows: Rows, count: int) -> Array:
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows


class Selected(LazyColumn):
    """Some rows of a column."""

    def __init__(self, source: Column, index: Array | range) -> None:
        super().__init__(len(index), [source])
        self.source = source
        self.index = index

    def _read(self, rows: Rows) -> Any:
        index = _compose(self.index, rows)
        return read(self.source, _as_slice(index) if isinstance(index, range) else index)


def select(columns: Mapping[Key, Column], rows: Rows) -> dict[Key, Column]:
    """Views of the same `rows` of each column. Columns that shared an index still do."""
    composed: dict[int, Array | range] = {}

    def view(column: Column) -> Column:
        if isinstance(column, Selected):
            if id(column.index) not in composed:
                composed[id(column.index)] = _compose(column.index, rows)
            return Selected(column.source, composed[id(column.index)])
        if not isinstance(rows, slice):
            return Selected(column, rows)
        if isinstance(column, np.ndarray):
            return column[rows]
        return Selected(column, range(len(column))[rows])

    return {key: view(column) for key, column in columns.items()}


class Joined(LazyColumn):
    """Columns end to end."""

    def __init__(self, parts: Sequence[Column], dtype: np.dtype[Any]) -> None:
        # Flattened, so that joining again and again does not deepen the view.
        parts = [
            source
            for part in parts
            for source in (part._sources if isinstance(part, Joined) else [part])
        ]
        self._offsets = offsets_of([len(part) for part in parts])
        self._dtype = dtype
        super().__init__(int(self._offsets[-1]), parts)

    def _read(self, rows: Rows) -> Any:
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            return self._concatenate(
                [
                    read(part, slice(max(start - offset, 0), max(stop - offset, 0)))
                    for part, offset in zip(self._sources, self._offsets.tolist(), strict=False)
                ]
            )
        rows = _numbers(rows, len(self))
        owners = np.searchsorted(self._offsets, rows, side="right") - 1
        places = [np.flatnonzero(owners == i) for i in range(len(self._sources))]
        pieces = [
            read(part, rows[place] - offset)
            for part, place, offset in zip(self._sources, places, self._offsets, strict=False)
        ]
        if type(self._empty) is not np.ndarray:
            return read(self._concatenate(pieces), np.argsort(np.concatenate(places)))
        out = aligned_empty((len(rows), *self.shape[1:]), self._dtype)
        for place, piece in zip(places, pieces, strict=True):
            out[place] = piece
        return out

    def _concatenate(self, pieces: list[Any]) -> Any:
        if isinstance(pieces[0], Ragged):
            return Ragged._concatenate(pieces, self._dtype)
        if any(isinstance(piece, np.ma.MaskedArray) for piece in pieces):
            return np.ma.concatenate(pieces).astype(self._dtype)
        return np.concatenate(pieces, dtype=self._dtype, casting="unsafe")


class Computed(LazyColumn):
    """A function of aligned columns in which each output row depends on its input row alone."""

    def __init__(self, func: Callable[..., Any], *sources: Column) -> None:
        super().__init__(len(sources[0]), sources)
        self._func = func

    def _read(self, rows: Rows) -> Any:
        return self._func(*(read(source, rows) for source in self._sources))

    @cached_property
    def _row_bytes(self) -> int:
        # Arithmetic may pass through float64.
        widest = 8 * math.prod(size or 1 for size in self.shape[1:])
        return max(widest, sum(map(row_bytes, self._sources)))


class Progression(LazyColumn):
    """``first``, ``first + step``, ...: row numbers, or with no step a constant."""

    def __init__(self, count: int, first: Any, step: int = 0) -> None:
        super().__init__(count, [])
        self._first = first
        self._step = step

    def _read(self, rows: Rows) -> Array:
        return self._first + _numbers(rows, len(self)) * self._step


class Windows(LazyColumn):
    """Row ``i`` holds the source's rows ``i + offsets``."""

    def __init__(self, source: Column, offsets: Array) -> None:
        super().__init__(max(0, len(source) - int(offsets.max())), [source])
        self._offsets = offsets

    def _read(self, rows: Rows) -> Any:
        places = np.add.outer(_numbers(rows, len(self)), self._offsets)
        flat = read(self._sources[0], places.ravel())
        return flat.reshape(places.shape + flat.shape[1:])

    @cached_property
    def _row_bytes(self) -> int:
        return self._offsets.size * (row_bytes(self._sources[0]) + 8)
