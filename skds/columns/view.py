"""A view as users meet it: an entry that acts as an array, and that pickles."""

from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from skds.columns.base import (
    Block,
    Rows,
    read,
    user_form,
)
from skds.columns.mapped import check_files
from skds.columns.planning import (
    View,
    is_view,
    unwatched_files,
    views_in,
)
from skds.columns.reading import chunks
from skds.columns.sizes import bytes_together
from skds.values import Array

_PICKLED_LEVELS = 16
_READING_METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumsum mask max mean min padded ravel reshape "  # noqa: SIM905
    "round std sum to_awkward toarray tolist var".split()
)


class ChunkRuns(NamedTuple):
    """Runs of rows, each with the number of its stored chunk."""

    borders: Array
    numbers: Array


class LazyColumn(View, NDArrayOperatorsMixin):
    """An entry of a lazy set. Indexing reads those rows; array methods read them all."""

    _repeats = 1  # how many of its rows come from each row of the sources

    def _chunk_runs(self, of_source: ChunkRuns) -> ChunkRuns:
        """Tell which of its rows come from which chunks, given the same of its heaviest source."""
        borders = np.minimum(of_source.borders * self._repeats, len(self))
        return of_source._replace(borders=borders)

    def _bytes_of(self, rows: Rows) -> int:
        return bytes_together([self], rows)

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
        check_files(unwatched_files(source for source in self._sources if not is_view(source)))
        below = [source for source in self._sources if isinstance(source, LazyColumn)]
        first = sorted(below, key=attrgetter("_height"))[-1:]
        if self._height % _PICKLED_LEVELS == 0:
            below = [view for view in views_in(self)[1:] if isinstance(view, LazyColumn)]
            first = [view for view in below if view._height % _PICKLED_LEVELS == 0]
            first.sort(key=attrgetter("_height"))
        state = {"_pickled_first": first, **vars(self)}
        if state.get("_unwatched"):  # Small arrays are pickled by value, and then need no files.
            del state["_unwatched"]
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        vars(self).pop("_pickled_first", None)

    def __repr__(self) -> str:
        return f"<lazy rows, shape={self.shape}, dtype={self.dtype}>"
