"""What a file format must say about the columns that it holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise

import numpy as np

from skds import budgets
from skds.columns.base import Block, in_order, places_of, read, row_bytes
from skds.columns.kinds import kind_of
from skds.values import Array


class Source(ABC):
    """Named columns that share their rows. It must pickle, and reopen its file when it is read."""

    # The first row of each stored chunk and then the row count, or None if single rows are cheap.
    borders: Array | None = None
    is_remote = False
    is_folder = False
    can_crop = False
    reads_apart = False  # whether `read` takes more than one run, and is quicker for it
    # What tells these data from others without a read, and is the same for a copy of them.
    fingerprint: object = None
    units = ""  # what the stored numbers count, where a convention says so
    far_times: Collection[Hashable] = ()  # the columns whose times nanoseconds may not hold

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def empty(self, name: Hashable) -> Block:
        """A block with no rows, which shows the column's kind, dtype and row shape."""

    @abstractmethod
    def read(self, names: Sequence[Hashable], runs: Sequence[range]) -> list[Block]:
        """Read runs of rows of these columns, end to end. They start and end at any borders."""

    def records_of(self, names: Collection[Hashable]) -> Hashable | None:
        """Name the records whose fields these columns are, if those are quicker to move whole."""
        return None

    def field(self, records: Block, name: Hashable) -> Block:
        """View one column within a block of the records that `records_of` named."""
        raise NotImplementedError

    def row_bytes(self, name: Hashable) -> int:
        return row_bytes(self.empty(name))

    @abstractmethod
    def opened_bytes(self) -> int:
        """Count the bytes of a row in all columns that were opened, whichever are in use."""

    def is_blank(self, name: Hashable) -> bool:
        """Whether the column holds nothing but gaps, and so has no type of its own."""
        return False

    def version(self) -> object:
        """What changes whenever the rows do, or None if only reading them tells."""
        return None

    def crop(self, window: tuple[slice, ...]) -> Array:
        """Part of the only column of a source that `can_crop`."""
        raise NotImplementedError

    def take(self, names: Sequence[Hashable], rows: Array) -> list[Block]:
        """Any rows of a source with no chunks, read in sorted runs."""
        rows, order = in_order(rows)
        width = sum(map(self.row_bytes, names))
        is_apart = np.diff(rows) > 1 + budgets.BRIDGED_BYTES // width
        is_apart |= np.diff(rows // max(1, budgets.RUN_BYTES // width)) > 0
        ends = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(rows)]
        pieces = []
        for run in (rows[start:stop] for start, stop in pairwise(ends)):
            blocks = self.read(names, [range(run[0], run[-1] + 1)])
            pieces.append([read(block, run - run[0]) for block in blocks])
        blocks = self.joined(names, pieces)
        return blocks if order is None else [read(block, places_of(order)) for block in blocks]

    def joined(self, names: Sequence[Hashable], pieces: Sequence[Sequence[Block]]) -> list[Block]:
        """Several runs of rows of these columns, end to end."""
        return [
            kind_of(empty).join(repr(name), own, empty.dtype)
            for name, empty, *own in zip(names, map(self.empty, names), *pieces, strict=True)
        ]


def ends_of(runs: Sequence[range]) -> tuple[int, int]:
    """Return the start and the stop of the one run that most sources are asked for."""
    (run,) = runs
    return run.start, run.stop


def regular_borders(count: int, size: int) -> Array:
    size = max(1, size)
    merged = max(1, -(-count // (size * budgets.MOST_CHUNKS)))
    return np.append(np.arange(0, count, size * merged), count)
