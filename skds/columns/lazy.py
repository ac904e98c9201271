"""Views that compute their rows on demand. Every verb is written in terms of these."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from skds.columns.base import (
    Block,
    Column,
    Rows,
    Shape,
    VirtualColumn,
    in_order,
    no_rows,
    numbers_of,
    offsets_of,
    places_of,
    read,
    row_bytes,
)
from skds.columns.deferred import end_to_end
from skds.columns.kinds import kind_of
from skds.columns.planning import (
    Need,
    ReadMemo,
    ReadPlan,
    Use,
    chunked_bytes,
    is_held_as_view,
    is_view,
)
from skds.columns.stored import Stored, joined_plan
from skds.columns.view import ChunkRuns, LazyColumn
from skds.keys import Key
from skds.values import OBJECT, Array, DType

# A function's results are held in place of its inputs unless they are so much larger.
_GROWTH, _SMALL_ROW_BYTES = 4, 64


def _as_rows(index: Array | range) -> Rows:
    if not isinstance(index, range):
        return index
    if not index:
        return slice(0, 0)
    return slice(index.start, index.stop if index.stop >= 0 else None, index.step)


def _compose(index: Array | range, rows: Rows) -> Array | range:
    if isinstance(rows, slice):
        return index[rows]
    return index.start + rows * index.step if isinstance(index, range) else index.take(rows)


def _picked(index: Array | range, rows: Rows) -> Rows:
    if (
        isinstance(index, range)
        and (index.start, index.step) == (0, 1)
        and not isinstance(rows, slice)
    ):
        return rows
    return _as_rows(_compose(index, rows))


def _picked_once(index: Array | range, rows: Rows, memo: ReadMemo) -> Rows:
    return memo.once(index if isinstance(index, range) else id(index), rows, _picked, index, rows)


def _as_it_is(block: Block) -> Block:
    return block


class Selected(LazyColumn):
    """Some rows of a column."""

    def __init__(self, source: Column, index: Array | range) -> None:
        self.source = source
        self.index = index
        super().__init__(len(index), [source])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        needs = [(self.source, _picked_once(self.index, rows, memo))]
        return ReadPlan(needs, _as_it_is, memo.use_of(self))

    def _chunk_runs(self, of_source: ChunkRuns) -> ChunkRuns:
        (borders, numbers), index = of_source, self.index
        if isinstance(index, range):
            if index.step > 0:
                places = -((index.start - borders) // index.step)
                return ChunkRuns(np.clip(places, 0, len(index)), numbers)
            index = np.arange(index.start, index.stop, index.step)
        if not (index[1:] < index[:-1]).any():
            return ChunkRuns(np.searchsorted(index, borders), numbers)
        each = numbers[np.searchsorted(borders, index, side="right") - 1]
        starts = np.flatnonzero(np.diff(each, prepend=-1))
        return ChunkRuns(np.append(starts, len(each)), each[starts])

    def in_source(self, rows: Array) -> Array:
        return np.asarray(_compose(self.index, rows))


def select(columns: Mapping[Key, Column], rows: Rows) -> dict[Key, Column]:
    """Views of the same `rows` of each column. Columns that shared an index still do."""
    composed: dict[int | range, Array | range] = {}

    def view(column: Column) -> Column:
        if isinstance(column, Selected):
            name = column.index if isinstance(column.index, range) else id(column.index)
            if name not in composed:
                composed[name] = _compose(column.index, rows)
            return Selected(column.source, composed[name])
        if not isinstance(rows, slice):
            return Selected(column, rows)
        if isinstance(column, np.ndarray):
            return column[rows]
        return Selected(column, range(len(column))[rows])

    return {key: view(column) for key, column in columns.items()}


class Joined(LazyColumn):
    """Columns end to end."""

    _what = "A joined entry"

    def __init__(self, parts: Sequence[Column], dtype: DType, what: str = _what) -> None:
        # Flattened, so that joining again and again does not deepen the view.
        parts = [
            source
            for part in parts
            for source in (
                part._sources if type(part) is Joined and part.dtype == dtype else [part]
            )
        ]
        self._offsets = offsets_of([len(part) for part in parts])
        self._dtype, self._what = dtype, what
        super().__init__(int(self._offsets[-1]), parts)

    @cached_property
    def _empty(self) -> Block:
        # The widest first: ragged rows with no items do not show the shape of one.
        # And sparse before dense, so that nothing is made dense unasked.
        each = (part._empty if is_view(part) else no_rows(part) for part in self._sources)
        distinct = {id(empty): empty for empty in each}
        empties = sorted(distinct.values(), key=lambda b: (-b.ndim, isinstance(b, np.ndarray)))
        return kind_of(empties[0]).join(self._what, empties, self._dtype)

    def _typical_inputs(self) -> Sequence[tuple[Column, int]]:
        return [(self._widest_part, 1)]

    @cached_property
    def _widest_part(self) -> Column:
        return max(self._sources, key=lambda part: (chunked_bytes(part), row_bytes(part)))

    @cached_property
    def _within(self) -> tuple[list[Column], list[Array | range]]:
        """Each part as some rows of a column, which spares a view for each part of each column."""
        views = [part if type(part) is Selected else None for part in self._sources]
        pairs = list(zip(views, self._sources, strict=True))
        columns = [part if view is None else view.source for view, part in pairs]
        return columns, [range(len(part)) if view is None else view.index for view, part in pairs]

    @cached_property
    def _routing(self) -> bytes:
        """The same for all columns of a table, which then route their rows once."""
        names = [index if isinstance(index, range) else id(index) for index in self._within[1]]
        return repr(names).encode()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_routing"}

    @cached_property
    def _is_of_files(self) -> bool:
        """Whether each part comes straight from a file of its own, so that no view lies between."""
        columns = self._within[0]
        sources = {id(c.source) for c in columns if type(c) is Stored and c.dtype == self._dtype}
        return len(sources) == len(columns)

    @cached_property
    def _is_of_one_type(self) -> bool:
        empties = map(no_rows, self._sources)
        return all(type(empty) is np.ndarray and empty.dtype == self._dtype for empty in empties)

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        needs, places = self._needs(rows, memo)
        if self._is_of_files:
            return joined_plan(needs, places, self._empty, memo, memo.use_of(self))
        if places is None and memo.use_of(self) == Use.COPIES and self._is_of_one_type:
            return ReadPlan(needs, end_to_end, Use.COPIES)
        return ReadPlan(needs, partial(_arranged, self._what, places, self._empty), Use.BORROWS)

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        needs, places = self._needs(rows, memo)
        return ReadPlan(needs, partial(_arranged_as_view, self._what, places, self._empty))

    def _needs(self, rows: Rows, memo: ReadMemo) -> tuple[list[Need], Array | None]:
        """List the rows that each part gives, and where each row asked for stands among those."""
        columns, indices = self._within
        rows, order = sorted_once(rows, len(self), memo)
        places = None if order is None else memo.once("places", order, places_of, order)
        owned = memo.once(self._offsets.tobytes(), rows, _routed, self._offsets, rows)
        picked = memo.once(self._routing, rows, _picked_in, indices, owned, memo)
        return [(columns[owner], part_rows) for owner, part_rows in picked], places


class Fused(Joined):
    """Groups end to end. It knows where each lies, so that a loader can spread it."""

    def __init__(self, parts: Sequence[Column], dtype: DType, what: str) -> None:
        self.group_offsets = offsets_of([len(part) for part in parts])
        super().__init__(parts, dtype, what)


def _picked_in(
    indices: list[Array | range], owned: list[tuple[int, Rows]], memo: ReadMemo
) -> list[tuple[int, Rows]]:
    return [(owner, _picked_once(indices[owner], own, memo)) for owner, own in owned]


def _arranged(what: str, places: Array | None, empty: Block, *pieces: Block) -> Block:
    block = kind_of(empty).join(what, [empty, *pieces], empty.dtype)
    return block if places is None else read(block, places)


def _arranged_as_view(what: str, places: Array | None, empty: Block, *pieces: Column) -> Column:
    joined = Joined([empty, *pieces], empty.dtype, what)
    return joined if places is None else Selected(joined, places)


def sorted_once(rows: Rows, count: int, memo: ReadMemo) -> tuple[Rows, Array | None]:
    """Sort rows for all views that are asked for them, and tell where each stood if any moved."""
    if isinstance(rows, slice) and rows.step in (None, 1):
        return rows, None
    return memo.once(("in order", count), rows, lambda: in_order(numbers_of(rows, count)))


def _routed(offsets: Array, rows: Rows) -> list[tuple[int, Rows]]:
    """List the parts that own some of these sorted rows, each with its own."""
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(int(offsets[-1]))
        starts = np.clip(offsets, start, stop)
        return [
            (i, slice(int(starts[i] - offsets[i]), int(starts[i + 1] - offsets[i])))
            for i in np.flatnonzero(np.diff(starts)).tolist()
        ]
    starts = np.searchsorted(rows, offsets)
    parts = np.flatnonzero(np.diff(starts)).tolist()
    return [(i, rows[starts[i] : starts[i + 1]] - offsets[i]) for i in parts]


class Computed(LazyColumn):
    """A function of aligned columns in which each output row depends on its input row alone."""

    _use = Use.KEEPS

    def __init__(
        self,
        func: Callable[..., Block],
        *sources: Column,
        empty: Block = None,
        use: Use = Use.KEEPS,
    ) -> None:
        """`empty` stands for the result on no rows, for a function that needs some."""
        self._func, self._use = func, use
        if empty is not None:
            self._empty = empty
        super().__init__(len(sources[0]), sources)

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([(source, rows) for source in self._sources], self._func, self._use)

    def _held_plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        needs, func, _ = self._plan(rows, memo)
        return ReadPlan(needs, partial(Computed, func, empty=self._empty))

    @cached_property
    def _is_held_as_view(self) -> bool:
        inputs = sum(map(row_bytes, self._sources))
        is_larger = row_bytes(self._empty) > _GROWTH * max(inputs, _SMALL_ROW_BYTES)
        return is_larger or any(map(is_held_as_view, self._sources))


class Several(VirtualColumn):
    """The blocks that one call of a function gave, on their way to the views that each pick one."""

    def __init__(self, blocks: Mapping[Key, Block]) -> None:
        self._blocks = blocks

    def part(self, key: Key) -> Block:
        return self._blocks[key]

    def __len__(self) -> int:
        return len(next(iter(self._blocks.values())))

    def _read(self, rows: Rows) -> "Several":
        return Several({key: read(block, rows) for key, block in self._blocks.items()})

    @property
    def _row_bytes(self) -> int:
        return sum(map(row_bytes, self._blocks.values()))

    @property
    def dtype(self) -> DType:
        return OBJECT

    @property
    def shape(self) -> Shape:
        return (len(self),)


class Progression(LazyColumn):
    """``first``, ``first + step``, ...: row numbers, or with no step a constant."""

    def __init__(self, count: int, first: float, step: int = 0) -> None:
        self._first, self._step = first, step
        super().__init__(count, [])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([], lambda: self._first + numbers_of(rows, len(self)) * self._step)


class Runs(LazyColumn):
    """Each of some rows many times over, such as one value for each file."""

    def __init__(self, values: Block, lengths: Sequence[int] | Array) -> None:
        self._values, self._offsets = values, offsets_of(lengths)
        self._empty = read(values, np.arange(0))
        super().__init__(int(self._offsets[-1]), [])

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        places = self._offsets.searchsorted(numbers_of(rows, len(self)), "right") - 1
        return ReadPlan([], partial(read, self._values, places))
