"""Reading lazy columns by table: what several of them share is worked out once a block.

A read goes down the views to find the rows that each is asked for, and back up to compute them.
It is a loop and no recursion, and all requests to one view are merged, so the work is linear in
the number of views however they are chained.
"""

import heapq
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice, pairwise
from operator import attrgetter, call, methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from skds import budgets
from skds.columns.base import (
    Block,
    Column,
    Rows,
    Shape,
    VirtualColumn,
    bytes_of,
    count_of,
    is_even,
    numbers_of,
    offsets_of,
    read,
    row_bytes,
    run_slices,
    user_form,
)
from skds.columns.fetching import ChunkPrefetcher, Fetcher
from skds.columns.mapped import is_mapped
from skds.errors import misread
from skds.threads import ahead_of_use, on_threads
from skds.values import Array, DType

T = TypeVar("T")
Need: TypeAlias = tuple[Column, Rows]

_READS_AHEAD = 2
_PICKLED_LEVELS = 16
_LAZY_TYPES: set[type] = set()  # several times as quick to ask as isinstance is of an ABC
_READING_METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumsum mask max mean min padded ravel reshape "  # noqa: SIM905
    "round std sum to_awkward toarray tolist var".split()
)


class ReadPlan(NamedTuple):
    """The rows that a view needs of other columns, and how it makes its block of theirs.

    `combine` must not refer to the view, whose indices would then be sent along with it.
    """

    needs: Sequence[Need]
    combine: Callable[..., Block]
    borrows: bool = False  # whether `combine` neither changes its inputs nor hands them on


class ChunkRuns(NamedTuple):
    """Runs of rows, each with the number of its stored chunk."""

    borders: Array
    numbers: Array


class ReadMemo:
    """What the views of one read have worked out, such as an index that all of them have."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[Any, Rows]] = {}
        self.owned: set[int] = set()  # the ids of views whose blocks someone may keep or change
        self.starters: list[Callable[[Fetcher], None]] = []  # of what can be fetched ahead

    def once(self, name: Hashable, rows: Rows, compute: Callable[..., T], *given: object) -> T:
        key = name, _identity(rows)
        found = self._found.get(key)
        if found is None:  # the rows are held to keep their id from being used again
            found = self._found[key] = compute(*given), rows
        return found[0]


def _identity(rows: Rows) -> Hashable:
    return (rows.start, rows.stop, rows.step) if isinstance(rows, slice) else id(rows)


class LazyColumn(VirtualColumn, NDArrayOperatorsMixin):
    """An entry of a lazy set. Indexing reads those rows; array methods read them all."""

    _repeats = 1  # how many of its rows come from each row of the sources

    def __init_subclass__(cls) -> None:
        _LAZY_TYPES.add(cls)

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


def chunked_bytes(column: Column) -> int:
    return column._chunked_bytes if isinstance(column, LazyColumn) else 0


def views_in(column: Column) -> list[Column]:
    """A column and all that it is made of, each once."""
    found, waiting, seen = [], [column], {id(column)}
    while waiting:
        found.append(column := waiting.pop())
        if isinstance(column, LazyColumn):
            fresh = {id(source): source for source in column._sources if id(source) not in seen}
            seen.update(fresh)
            waiting += fresh.values()
    return found


def typical_inputs(columns: Iterable[Column]) -> list[tuple[Column, float]]:
    """List each column that a typical row of these is made of, with how many of its rows."""
    inputs, waiting = dict[int, tuple[Column, float]](), [(column, 1.0) for column in columns]
    while waiting:
        column, rows = waiting.pop()
        if rows > inputs.get(id(column), (None, 0))[1]:
            inputs[id(column)] = column, rows
            if isinstance(column, LazyColumn):
                waiting += [(source, rows * each) for source, each in column._typical_inputs()]
    return list(inputs.values())


def reading_bytes(columns: Sequence[Column]) -> int:
    """Estimate the memory that reading a row takes. What the columns share counts once."""
    sizes = [(view, round(rows * row_bytes(view))) for view, rows in typical_inputs(columns)]
    sources = sum(size for view, size in sizes if not getattr(view, "_sources", ()))
    return max(1, sources, sum(map(row_bytes, columns)), *(size for _, size in sizes))


def roots(column: Column) -> list[Column]:
    """The columns that a view comes down to, each once."""
    return [c for c in views_in(column) if not (isinstance(c, LazyColumn) and c._sources)]


class _ViewRead(NamedTuple):
    """One view, with all that is asked of it as one request."""

    view: LazyColumn
    requests: list[Rows]
    rows: Rows
    plan: ReadPlan


def _steps(
    columns: Sequence[Column], rows: Rows, memo: ReadMemo, plan_of: Callable[..., ReadPlan]
) -> list[_ViewRead]:
    """The views that a read touches, each before those that it needs."""
    steps = []
    asked: dict[int, dict[Hashable, Rows]] = {}
    waiting: list[tuple[int, int, LazyColumn]] = []

    def ask(needs: Sequence[Need], borrows: bool = False) -> None:
        for column, wanted in needs:
            if type(column) in _LAZY_TYPES:
                if not borrows:
                    memo.owned.add(id(column))
                if id(column) not in asked:
                    view = cast(LazyColumn, column)
                    heapq.heappush(waiting, (-view._height, len(asked), view))
                asked.setdefault(id(column), {})[_identity(wanted)] = wanted

    ask([(column, rows) for column in columns])
    while waiting:
        view = heapq.heappop(waiting)[2]
        requests = list(asked[id(view)].values())
        wanted = requests[0] if len(requests) == 1 else _merged(requests, len(view), memo)
        if count_of(wanted, len(view)):
            plan = plan_of(view, wanted, memo)
        else:
            plan = ReadPlan([], partial(read, view._empty, np.arange(0)))
        steps.append(_ViewRead(view, requests, wanted, plan))
        ask(plan.needs, plan.borrows)
    return steps


def _merged(requests: list[Rows], count: int, memo: ReadMemo) -> Array:
    def merge() -> Array:
        return np.concatenate([numbers_of(rows, count) for rows in requests])

    return memo.once((count, *map(_identity, requests)), requests[0], merge)


class PlannedRead:
    """A planned read of the same rows of some columns, to be carried out once.

    It holds no view and no index, so that it is cheap to send to another process.
    """

    def __init__(self, columns: Sequence[Column], rows: Rows) -> None:
        memo = ReadMemo()
        slots: dict[tuple[int, Hashable], int] = {}

        def inputs(needs: Sequence[Need]) -> list[Need | int]:
            return [
                slots[id(c), _identity(r)] if type(c) in _LAZY_TYPES else (c, r) for c, r in needs
            ]

        # Each step: its inputs, its function, and the row counts of the slots that it then fills.
        self._steps: list[tuple[list[Need | int], Callable[..., Block], list[int]]] = []
        for view, requests, _, plan in reversed(_steps(columns, rows, memo, self._plan_of)):
            counts = [count_of(request, len(view)) for request in requests]
            self._steps.append((inputs(plan.needs), plan.combine, counts))
            for request in requests:
                slots[id(view), _identity(request)] = len(slots)
        self._results = inputs([(column, rows) for column in columns])
        self._starters = memo.starters

    @staticmethod
    def _plan_of(view: LazyColumn, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return view._plan(rows, memo)

    @staticmethod
    def _part(block: Block, rows: Rows) -> Block:
        return read(block, rows)

    def start(self, fetcher: Fetcher) -> "PlannedRead":
        """Begin to fetch the stored chunks that it needs."""
        for start in self._starters:
            start(fetcher)
        return self

    def _inputs(self) -> list[list[Need | int]]:
        return [self._results, *(inputs for inputs, _, _ in self._steps)]

    def detached(self) -> "PlannedRead":
        """With only the wanted rows of what lies in this process's memory."""
        for inputs in self._inputs():
            for i, need in enumerate(inputs):
                if not isinstance(need, int) and not is_mapped(need[0]):
                    inputs[i] = read(*need), slice(None)
        return self

    def __call__(self) -> list[Block]:
        uses = Counter(need for inputs in self._inputs() for need in inputs if type(need) is int)
        slots: list[Block] = []

        def taken(slot: int) -> Block:
            block, uses[slot] = slots[slot], uses[slot] - 1
            slots[slot] = block if uses[slot] else None  # so that a long chain holds few blocks
            return block

        def blocks_of(inputs: list[Need | int]) -> list[Block]:
            return [taken(need) if isinstance(need, int) else read(*need) for need in inputs]

        for inputs, combine, counts in self._steps:
            block = combine(*blocks_of(inputs))
            if len(block) != sum(counts):
                raise misread(f"A view gave {len(block)} rows in place of {sum(counts)}")
            if len(counts) == 1:
                slots.append(block)
            else:
                slots += [self._part(block, slice(*ends)) for ends in pairwise(offsets_of(counts))]
        # A block that stands twice is copied, since its reader may change either.
        firsts, blocks = dict[int, int](), blocks_of(self._results)
        return [
            block
            if firsts.setdefault(id(block), i) == i
            else self._part(block, np.arange(len(block)))
            for i, block in enumerate(blocks)
        ]


def read_together(columns: Sequence[Column], rows: Rows) -> list[Block]:
    """The same `rows` of each column, as `read` gives them."""
    if any(type(column) in _LAZY_TYPES for column in columns):
        return PlannedRead(columns, rows)()
    return [read(column, rows) for column in columns]


def bytes_together(columns: Sequence[Column], rows: Rows) -> int:
    """About how much memory the reading of `rows` takes, by the sizes of those very rows."""
    uneven = [column for column in columns if not is_even(column)]
    steps = _steps(uneven, rows, ReadMemo(), PlannedRead._plan_of)
    needs = [*((c, rows) for c in uneven), *(need for step in steps for need in step.plan.needs)]
    return (
        sum(count_of(rows, len(c)) * row_bytes(c) for c in columns if is_even(c))
        + sum(bytes_of(*need) for need in needs if not isinstance(need[0], LazyColumn))
        + sum(step.view._own_bytes(step.rows) for step in steps)
    )


def within_budget(
    start: int, stop: int, size_of: Callable[[int, int], int], budget: int
) -> Iterator[tuple[int, int]]:
    """Halve a range until each piece is not far over the budget, or has just one member."""
    if stop - start > 1 and size_of(start, stop) > 2 * budget:
        middle = (start + stop) // 2
        yield from within_budget(start, middle, size_of, budget)
        yield from within_budget(middle, stop, size_of, budget)
    else:
        yield start, stop


def chunk_slices(*columns: Column, widen: int = 1) -> Iterator[slice]:
    """Cover aligned columns in bounded chunks; `widen` allows for wider temporaries."""
    budget = budgets.PASS_BYTES // widen
    runs = run_slices(len(columns[0]), max(1, budget // reading_bytes(columns)))
    if all(map(is_even, columns)):
        return runs

    def size_of(start: int, stop: int) -> int:
        return bytes_together(columns, slice(start, stop))

    return (slice(*ends) for r in runs for ends in within_budget(r.start, r.stop, size_of, budget))


def chunks(*columns: Column, widen: int = 1) -> Iterator[list[Block]]:
    return read_runs(columns, chunk_slices(*columns, widen=widen))


def read_runs(
    columns: Sequence[Column], runs: Iterable[Rows], threads: int = 0
) -> Iterator[list[Block]]:
    """One read after another. A stored chunk that several in a row need is fetched once.

    With `threads`, so many reads are carried out ahead of their use.
    """
    with closing(ChunkPrefetcher()) as prefetcher:
        reads: Iterator[Callable[[], list[Block]]]
        if any(map(chunked_bytes, columns)):
            reads = (PlannedRead(columns, rows).start(prefetcher.begin_read()) for rows in runs)
            reads = reads if threads else ahead_of_use(reads, _READS_AHEAD)
        else:
            reads = (partial(read_together, columns, rows) for rows in runs)
            yield from map(call, islice(reads, 1))  # A single read needs no threads.
        run = methodcaller("__call__")
        yield from on_threads(run, reads, threads, threads) if threads else map(run, reads)
