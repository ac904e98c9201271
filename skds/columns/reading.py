"""Reading lazy columns by table: what several of them share is worked out once a block.

A read goes down the views to find the rows that each is asked for, and back up to compute them.
It is a loop and no recursion, and all requests to one view are merged, so the work is linear in
the number of views however they are chained.
"""

import heapq
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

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
    outward,
    read,
    row_bytes,
    run_slices,
)
from skds.values import Array, DType

T = TypeVar("T")

CHUNK_BYTES = 8 << 20
_READING_METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumsum mask max mean min padded ravel reshape "  # noqa: SIM905
    "round std sum to_awkward toarray tolist var".split()
)


class Plan(NamedTuple):
    """The rows that a view needs of other columns, and how it makes its block of theirs."""

    needs: Sequence[tuple[Column, Rows]]
    combine: Callable[..., Block]


class Shared:
    """What the views of one read have worked out, such as an index that all of them have."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[object, Rows]] = {}

    def once(self, name: Hashable, rows: Rows, compute: Callable[[], T]) -> T:
        key = name, _identity(rows)
        if key not in self._found:
            self._found[key] = compute(), rows  # holding the rows keeps their id from reuse
        return cast(T, self._found[key][0])


def _identity(rows: Rows) -> Hashable:
    return (rows.start, rows.stop, rows.step) if isinstance(rows, slice) else id(rows)


class LazyColumn(VirtualColumn, NDArrayOperatorsMixin):
    """An entry of a lazy set. Indexing reads those rows; array methods read them all."""

    def __init__(self, count: int, sources: Sequence[Column]) -> None:
        """To be called last, as it tries the view on no rows."""
        self._count = count
        self._sources = sources
        # Worked out now, from the sources' own, so that a long chain needs no recursion later.
        _ = self._height, self._is_even, self._row_bytes

    @abstractmethod
    def _plan(self, rows: Rows, shared: Shared) -> Plan: ...

    def _read(self, rows: Rows) -> Block:
        return read_together([self], rows)[0]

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
        needs, combine = self._plan(slice(0, 0), Shared())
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
            return getattr(outward(read(self)), name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(read(self), dtype) if copy else np.asarray(read(self), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Block, **options: Block
    ) -> Block:
        if any(isinstance(out, LazyColumn) for out in options.get("out", ())):
            raise TypeError("A lazy entry cannot be changed in place: assign a new value.")
        loaded = [read(x) if isinstance(x, LazyColumn) else x for x in inputs]
        return getattr(ufunc, method)(*loaded, **options)

    def __repr__(self) -> str:
        return f"<lazy rows, shape={self.shape}, dtype={self.dtype}>"


def roots(column: Column) -> Iterator[Column]:
    """The columns that a view comes down to, each once."""
    waiting, seen = [column], {id(column)}
    while waiting:
        column = waiting.pop()
        if not (isinstance(column, LazyColumn) and column._sources):
            yield column
            continue
        fresh = {id(source): source for source in column._sources if id(source) not in seen}
        seen.update(fresh)
        waiting += fresh.values()


class _Step(NamedTuple):
    """One view, with all that is asked of it as one request."""

    view: LazyColumn
    requests: list[Rows]
    rows: Rows
    plan: Plan


def _steps(columns: Sequence[Column], rows: Rows) -> list[_Step]:
    """The views that a read touches, each before those that it needs."""
    shared, steps = Shared(), []
    asked: dict[int, dict[Hashable, Rows]] = {}
    waiting: list[tuple[int, int, LazyColumn]] = []

    def ask(needs: Sequence[tuple[Column, Rows]]) -> None:
        for column, wanted in needs:
            if not isinstance(column, np.ndarray) and isinstance(column, LazyColumn):
                if id(column) not in asked:
                    heapq.heappush(waiting, (-column._height, len(asked), column))
                asked.setdefault(id(column), {})[_identity(wanted)] = wanted

    ask([(column, rows) for column in columns])
    while waiting:
        view = heapq.heappop(waiting)[2]
        requests = list(asked[id(view)].values())
        wanted = requests[0] if len(requests) == 1 else _merged(requests, len(view), shared)
        if count_of(wanted, len(view)):
            plan = view._plan(wanted, shared)
        else:
            plan = Plan([], lambda view=view: read(view._empty, np.arange(0)))
        steps.append(_Step(view, requests, wanted, plan))
        ask(plan.needs)
    return steps


def _merged(requests: list[Rows], count: int, shared: Shared) -> Array:
    def merge() -> Array:
        return np.concatenate([numbers_of(rows, count) for rows in requests])

    return shared.once((count, *map(_identity, requests)), requests[0], merge)


def read_together(columns: Sequence[Column], rows: Rows) -> list[Block]:
    """The same `rows` of each column, as `read` gives them."""
    steps = _steps(columns, rows)
    if not steps:
        return [read(column, rows) for column in columns]
    blocks: dict[tuple[int, Hashable], Block] = {}
    last = Plan([(column, rows) for column in columns], lambda *found: found)
    uses = Counter(
        (id(column), _identity(wanted))
        for plan in (last, *(step.plan for step in steps))
        for column, wanted in plan.needs
        if not isinstance(column, np.ndarray)
    )

    def block_of(column: Column, wanted: Rows) -> Block:
        if isinstance(column, np.ndarray) or not isinstance(column, LazyColumn):
            return read(column, wanted)
        key = id(column), _identity(wanted)
        uses[key] -= 1
        return blocks[key] if uses[key] else blocks.pop(key)

    while steps:
        view, requests, _, plan = steps.pop()
        block = plan.combine(*[block_of(*need) for need in plan.needs])
        if len(requests) == 1:
            blocks[id(view), _identity(requests[0])] = block
            continue
        ends = offsets_of([count_of(request, len(view)) for request in requests]).tolist()
        for request, start, stop in zip(requests, ends, ends[1:], strict=False):
            blocks[id(view), _identity(request)] = read(block, slice(start, stop))
    return _apart([block_of(*need) for need in last.needs])


def _apart(blocks: list[Block]) -> list[Block]:
    """Copy a block that stands twice, since its reader may change either."""
    firsts: dict[int, int] = {}
    return [
        block if firsts.setdefault(id(block), i) == i else read(block, np.arange(len(block)))
        for i, block in enumerate(blocks)
    ]


def bytes_together(columns: Sequence[Column], rows: Rows) -> int:
    """About how much memory the reading of `rows` takes, by the sizes of those very rows."""
    uneven = [column for column in columns if not is_even(column)]
    steps = _steps(uneven, rows)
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
    budget = CHUNK_BYTES // widen
    runs = run_slices(len(columns[0]), max(1, budget // sum(map(row_bytes, columns))))
    if all(map(is_even, columns)):
        return runs

    def size_of(start: int, stop: int) -> int:
        return bytes_together(columns, slice(start, stop))

    return (slice(*ends) for r in runs for ends in within_budget(r.start, r.stop, size_of, budget))


def chunks(*columns: Column, widen: int = 1) -> Iterator[list[Block]]:
    for rows in chunk_slices(*columns, widen=widen):
        yield read_together(columns, rows)
