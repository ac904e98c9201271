"""Reading lazy columns by table: what several of them share is worked out once a block.

A read goes down the views to find the rows that each is asked for, and back up to compute them.
It is a loop and no recursion, and all requests to one view are merged, so the work is linear in
the number of views however they are chained.
"""

import heapq
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar

import numpy as np

from skds.columns.base import (
    Block,
    Column,
    Rows,
    Shape,
    VirtualColumn,
    count_of,
    is_even,
    numbers_of,
    read,
    row_bytes,
)
from skds.columns.deferred import taken
from skds.columns.fetching import Fetcher
from skds.columns.mapped import SavedMapping, check_files, is_mapped, mapped_files
from skds.errors import misread
from skds.values import Array, DType

T = TypeVar("T")
Need: TypeAlias = tuple[Column, Rows]
_Input: TypeAlias = Need | int  # rows of an array, or the slot that a view fills

_VIEW_TYPES: set[type] = set()  # several times as quick to ask as isinstance is of an ABC


class Use(IntEnum):
    """What a view does with its inputs. The less that is, the less they need to be copied."""

    KEEPS = 0  # It may change them or hand them on.
    BORROWS = 1  # It only reads them.
    COPIES = 2  # It only writes their rows to other places, so they may come as `Deferred`.


class ReadPlan(NamedTuple):
    """The rows that a view needs of other columns, and how it makes its block of theirs.

    `combine` must not refer to the view, whose indices would then be sent along with it.
    """

    needs: Sequence[Need]
    combine: Callable[..., Block]
    use: Use = Use.KEEPS


class ReadMemo:
    """What the views of one read have worked out, such as an index that all of them have."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Any, Rows]] = {}
        self._uses: dict[int, Use] = {}
        self.starters: list[Callable[[Fetcher], None]] = []  # of what can be fetched ahead

    def once(self, name: Hashable, rows: Rows, compute: Callable[..., T], *given: object) -> T:
        key = name, _identity(rows)
        known = self._results.get(key)
        if known is None:  # the rows are held to keep their id from being used again
            known = self._results[key] = compute(*given), rows
        return known[0]

    def use_of(self, view: Column) -> Use:
        """Tell the most that any reader does with a view's block."""
        return self._uses.get(id(view), Use.KEEPS)

    def note_use(self, view: Column, use: Use) -> None:
        self._uses[id(view)] = min(use, self._uses.get(id(view), use))


def _identity(rows: Rows) -> Hashable:
    return (rows.start, rows.stop, rows.step) if isinstance(rows, slice) else id(rows)


class View(VirtualColumn):
    """A column that says which rows of its sources it needs, and how it makes its own of them."""

    def __init_subclass__(cls) -> None:
        _VIEW_TYPES.add(cls)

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

    def _read(self, rows: Rows) -> Block:
        if not count_of(rows, self._count):
            return self._empty
        check_files(self._unwatched)
        return PlannedRead([self], rows)()[0]

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _height(self) -> int:
        return 1 + max((s._height for s in self._sources if isinstance(s, View)), default=0)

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
        return any(map(is_held_as_view, self._sources))

    @cached_property
    def _unwatched(self) -> Collection[SavedMapping]:
        """The mapped files of saved sets that it reads, and that no view checks."""
        return unwatched_files(self._sources)

    def _own_bytes(self, rows: Rows) -> int:
        """What reading takes beside the rows of the sources, where rows differ in size."""
        return 0


def chunked_bytes(column: Column) -> int:
    return column._chunked_bytes if is_view(column) else 0


def is_held_as_view(column: Column) -> bool:
    return is_view(column) and column._is_held_as_view


def is_view(column: Column) -> TypeGuard[View]:
    return type(column) in _VIEW_TYPES


def views_in(column: Column) -> list[Column]:
    """List a column and all that it is made of, each once."""
    views, waiting, seen = [], [column], {id(column)}
    while waiting:
        views.append(column := waiting.pop())
        if is_view(column):
            fresh = {id(source): source for source in column._sources if id(source) not in seen}
            seen.update(fresh)
            waiting += fresh.values()
    return views


def unwatched_files(columns: Iterable[Column]) -> Collection[SavedMapping]:
    """List the files of saved sets that columns read unchecked. Views that know are not entered."""
    files, waiting, seen = dict[SavedMapping, None](), list(columns), set[int]()
    while waiting:
        if not is_view(column := waiting.pop()):
            files |= {f: None for f in mapped_files(column) if isinstance(f, SavedMapping)}
        elif column._sources and id(column) not in seen:
            seen.add(id(column))
            if "_unwatched" in vars(column):
                files |= dict.fromkeys(column._unwatched)
            else:
                waiting += column._sources
    return tuple(files)


def roots(column: Column) -> list[Column]:
    """List the columns that a view comes down to, each once."""
    return [c for c in views_in(column) if not (is_view(c) and c._sources)]


class _Step(NamedTuple):
    """How one view makes its block, which is then cut into what each of its readers asked for."""

    inputs: list[_Input]
    combine: Callable[..., Block]
    use: Use
    counts: dict[int, int]  # the rows of each slot that it fills


def _merged(requests: list[Rows], count: int, memo: ReadMemo) -> Array:
    def merge() -> Array:
        return np.concatenate([numbers_of(rows, count) for rows in requests])

    return memo.once((count, *map(_identity, requests)), requests[0], merge)


class PlannedRead:
    """A planned read of the same rows of some columns, to be carried out once.

    It holds no view and no index, so that it is cheap to send to another process.
    """

    def __init__(self, columns: Sequence[Column], rows: Rows, use: Use = Use.KEEPS) -> None:
        memo, self._use = ReadMemo(), use
        self._steps: list[_Step] = []  # each before those that it needs
        self._readers: list[int] = []  # how many take the block in each slot
        asked: dict[int, dict[Hashable, tuple[int, Rows]]] = {}
        waiting: list[tuple[int, int, View]] = []

        def slot_for(view: View, rows: Rows, use: Use) -> int:
            memo.note_use(view, use)
            if (requests := asked.get(id(view))) is None:
                heapq.heappush(waiting, (-view._height, len(asked), view))
                requests = asked[id(view)] = {}
            slot, _ = requests.setdefault(_identity(rows), (len(self._readers), rows))
            if slot == len(self._readers):
                self._readers.append(0)
            self._readers[slot] += 1
            return slot

        def inputs_for(needs: Sequence[Need], use: Use) -> list[_Input]:
            return [slot_for(n[0], n[1], use) if is_view(n[0]) else n for n in needs]

        self._results = inputs_for([(column, rows) for column in columns], use)
        while waiting:
            view = heapq.heappop(waiting)[2]
            requests = dict(asked[id(view)].values())
            counts = {slot: count_of(wanted, view._count) for slot, wanted in requests.items()}
            wanted, *others = requests.values()
            if others:
                wanted = _merged([wanted, *others], view._count, memo)
                memo.note_use(view, Use.BORROWS)  # to be cut up again
            if any(counts.values()):
                needs, combine, use = self._plan_of(view, wanted, memo)
            else:
                needs, combine, use = ReadPlan([], partial(read, view._empty, np.arange(0)))
            self._steps.append(_Step(inputs_for(needs, use), combine, use, counts))
        self._starters = memo.starters

    def _plan_of(self, view: View, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return view._plan(rows, memo)

    @staticmethod
    def _part(block: Block, rows: Rows) -> Block:
        return read(block, rows)

    def start(self, fetcher: Fetcher) -> "PlannedRead":
        """Begin to fetch the stored chunks that it needs."""
        for start in self._starters:
            start(fetcher)
        return self

    def detached(self) -> "PlannedRead":
        """Cut arrays in memory down to the wanted rows, so that it can be sent."""
        for inputs in (self._results, *(step.inputs for step in self._steps)):
            for i, need in enumerate(inputs):
                if not isinstance(need, int) and not is_mapped(need[0]):
                    inputs[i] = read(*need), slice(None)
        return self

    def __call__(self) -> list[Block]:
        slots, readers = dict[int, Block](), self._readers.copy()

        def released(slot: int) -> Block:
            readers[slot] -= 1
            return slots[slot] if readers[slot] else slots.pop(slot)  # so that few blocks are held

        def blocks_of(inputs: list[_Input], use: Use) -> list[Block]:
            get = taken if use == Use.COPIES else read
            return [released(need) if isinstance(need, int) else get(*need) for need in inputs]

        for inputs, combine, use, counts in reversed(self._steps):
            block, start = combine(*blocks_of(inputs, use)), 0
            if len(block) != sum(counts.values()):
                raise misread(f"A view gave {len(block)} rows in place of {sum(counts.values())}")
            for slot, count in counts.items():
                rows, start = slice(start, start + count), start + count
                slots[slot] = block if len(counts) == 1 else self._part(block, rows)
        # A block that stands twice is copied, since its reader may change either.
        firsts, blocks = dict[int, int](), blocks_of(self._results, self._use)
        return [
            block
            if firsts.setdefault(id(block), i) == i or self._use != Use.KEEPS
            else self._part(block, np.arange(len(block)))
            for i, block in enumerate(blocks)
        ]
