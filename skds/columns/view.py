"""What every lazy column has, and how it acts as an array."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from skds.columns.base import (
    Block,
    Column,
    Rows,
    Shape,
    VirtualColumn,
    count_of,
    is_even,
    read,
    row_bytes,
    user_form,
)
from skds.columns.planning import VIEW_TYPES, PlannedRead, ReadMemo, ReadPlan, views_in
from skds.columns.reading import chunks
from skds.columns.sizes import bytes_together, chunked_bytes
from skds.values import Array, DType

_PICKLED_LEVELS = 16
_READING_METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumsum mask max mean min padded ravel reshape "  # noqa: SIM905
    "round std sum to_awkward toarray tolist var".split()
)


class ChunkRuns(NamedTuple):
    """Runs of rows, each with the number of its stored chunk."""

    borders: Array
    numbers: Array


class LazyColumn(VirtualColumn, NDArrayOperatorsMixin):
    """An entry of a lazy set. Indexing reads those rows; array methods read them all."""

    _repeats = 1  # how many of its rows come from each row of the sources

    def __init_subclass__(cls) -> None:
        VIEW_TYPES.add(cls)

    def __init__(self, count: int, sources: Sequence[Column]) -> None:
        """To be called last, as it tries the view on no rows."""
        self._count = count
        self._sources = sources
        if sources:  # Worked out now, from theirs, so that a long chain needs no recursion later.
            _ = self._height, self._is_even, self._row_bytes, self._chunked_bytes
            _ = self._is_held_as_view

    @abstractmethod
    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan: ...

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        """Plan some rows of a view that `_is_held_as_view`, as a view that needs no chunks."""
        return self._plan(rows, memo)

    def _typical_inputs(self) -> Sequence[tuple[Column, float]]:
        """Name the columns that a typical row needs, and how many rows of each."""
        return [(source, 1) for source in self._sources]

    def _chunk_runs(self, of_source: ChunkRuns) -> ChunkRuns:
        """Tell which of its rows come from which chunks, given the same of its heaviest source."""
        borders = np.minimum(of_source.borders * self._repeats, len(self))
        return of_source._replace(borders=borders)

    def _read(self, rows: Rows) -> Block:
        if not count_of(rows, self._count):
            return self._empty
        return PlannedRead([self], rows)()[0]

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _height(self) -> int:
        return 1 + max((s._height for s in self._sources if isinstance(s, LazyColumn)), default=0)

    @cached_property
    def _is_even(self) -> bool:  # type: ignore[override]
        return all(map(is_even, self._sources))

    @cached_property
    def _empty(self) -> Block:
        needs, combine, _ = self._plan(slice(0, 0), ReadMemo())
        return combine(*(read(source, rows) for source, rows in needs))

    @property
    def dtype(self) -> DType:
        return self._empty.dtype

    @property
    def shape(self) -> Shape:
        return (self._count, *self._empty.shape[1:])

    @cached_property
    def _row_bytes(self) -> int:
        return max(map(row_bytes, [self._empty, *self._sources]))

    @cached_property
    def _chunked_bytes(self) -> int:
        """The bytes of a row in the widest of its stored columns that lie in chunks, or 0."""
        return max(map(chunked_bytes, self._sources), default=0)

    @cached_property
    def _is_held_as_view(self) -> bool:
        """Whether its rows are so much larger than their sources that those are better held."""
        return any(getattr(source, "_is_held_as_view", False) for source in self._sources)

    def _bytes_of(self, rows: Rows) -> int:
        return bytes_together([self], rows)

    def _own_bytes(self, rows: Rows) -> int:
        """What reading takes beside the rows of the sources, where rows differ in size."""
        return 0

    @property
    def lengths(self) -> Array:
        """The number of items in each ragged row."""
        return np.concatenate([self._empty.lengths, *(block.lengths for (block,) in chunks(self))])

    if not TYPE_CHECKING:  # else any misspelt attribute would pass

        def __getattr__(self, name: str) -> object:
            if name not in _READING_METHODS:
                raise AttributeError(f"A lazy entry has no {name!r}. Read it with [:] or load().")
            return getattr(user_form(read(self)), name)

    def __iter__(self) -> Iterator[Block]:
        return (block[i] for (block,) in chunks(self) for i in range(len(block)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(read(self), dtype) if copy else np.asarray(read(self), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Block, **options: Block
    ) -> Block:
        if any(isinstance(out, LazyColumn) for out in options.get("out", ())):
            raise TypeError("A lazy entry cannot be changed in place: assign a new value.")
        loaded = [read(x) if isinstance(x, LazyColumn) else x for x in inputs]
        return getattr(ufunc, method)(*loaded, **options)

    def __getstate__(self) -> dict[str, object]:
        """Pickle recurses, so the state first lists views further down, which it then knows."""
        below = [source for source in self._sources if isinstance(source, LazyColumn)]
        first = sorted(below, key=attrgetter("_height"))[-1:]
        if self._height % _PICKLED_LEVELS == 0:
            below = [view for view in views_in(self)[1:] if isinstance(view, LazyColumn)]
            first = [view for view in below if view._height % _PICKLED_LEVELS == 0]
            first.sort(key=attrgetter("_height"))
        return {"_pickled_first": first, **vars(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        vars(self).pop("_pickled_first", None)

    def __repr__(self) -> str:
        return f"<lazy rows, shape={self.shape}, dtype={self.dtype}>"
