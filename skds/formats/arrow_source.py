"""What Parquet and Arrow's own files share: reading columns from tables that lie end to end."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import partial
from itertools import accumulate
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.columns.arrow import (
    array_at,
    flat_numbers,
    from_arrow,
    has_nulls,
    pyarrow_module,
    refuse_extension,
)
from skds.columns.base import Block, Column
from skds.columns.kinds import map_items
from skds.columns.lazy import Progression
from skds.columns.stored import Stored
from skds.formats.arrow_schema import Layout, Leaf
from skds.formats.base import ColumnFilter, Contents, FieldPath, FileSource, contents
from skds.io.files import File
from skds.values import converted

if TYPE_CHECKING:
    import pyarrow


class TableSource(FileSource):
    """A file of Arrow tables end to end, each of which is a chunk."""

    _shaped: "Mapping[FieldPath, pyarrow.DataType]" = MappingProxyType({})
    _plain: Set[FieldPath] = frozenset()  # flat numbers, which need no conversion

    def __init__(self, file: File, lengths: Sequence[int]) -> None:
        super().__init__(file, sum(lengths))
        ends = list(accumulate(lengths, initial=0))
        self._ends, self.borders = np.array(ends, np.int64), np.array(sorted({*ends}), np.int64)

    @abstractmethod
    def _table(self, paths: Sequence[FieldPath], chunks: Sequence[int]) -> "pyarrow.Table": ...

    @abstractmethod
    def _stored_bytes(self, leaf: Leaf) -> int: ...

    def _has_gaps(self, path: FieldPath) -> bool:
        """Look for gaps by reading, for a format whose metadata do not tell."""
        return any(
            has_nulls(array_at(self._table([path], [chunk]), path, self._shaped))
            for chunk in range(len(self._ends) - 1)
        )

    def contents(self, layout: Layout, choice: ColumnFilter) -> Contents:
        self._shaped, self._plain = layout.shaped, frozenset(layout.numbers)
        self._blanks.update(layout.blanks)
        columns: list[tuple[Sequence[Hashable], Column]] = [
            ((name,), Progression(len(self), rows.start, rows.step))
            for name, rows in layout.ranges
            if len(rows) == len(self) and choice.admits([name])
        ]
        for leaf in layout.entries:
            if choice.admits(leaf.tags):
                columns.append((leaf.tags, self._column(layout, leaf, choice.decode)))
        return contents(self.file, columns, layout.schema)

    def _column(self, layout: Layout, leaf: Leaf, decode: bool) -> Column:
        try:
            if decode:
                refuse_extension(leaf.extension)
            empty = layout.empty(path := leaf.path)
            has_gaps = empty.dtype.kind in "biu" and self._has_gaps(path)
        except (TypeError, ValueError) as error:
            return self.refused(leaf.path, str(error))
        if has_gaps:
            empty = map_items(lambda items: items.astype(float), empty)
            self._plain -= {path}
        elif path in layout.numbers:
            self._empties[path], self._widths[path] = empty, empty.itemsize
            return Stored(self, path)
        return self.offer(path, lambda: empty, self._stored_bytes(leaf))

    def _block(self, table: "pyarrow.Table", path: FieldPath) -> Block:
        what = f"{'.'.join(path)!r} of {self.file}"
        return from_arrow(what, array_at(table, path, self._shaped), is_whole=False)

    def _chunks_in(self, start: int, stop: int) -> range:
        return range(self._ends.searchsorted(start, "right") - 1, self._ends.searchsorted(stop))

    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]:
        chunks = [chunk for run in runs for chunk in self._chunks_in(run.start, run.stop)]
        return self._blocks(self._table(paths, chunks), paths)

    def _blocks(self, table: "pyarrow.Table", paths: Sequence[FieldPath]) -> list[Block]:
        blocks = []
        for path in paths:
            if path in self._plain and not (column := table.column(path[0])).null_count:
                blocks.append(flat_numbers(column, self._empties[path].dtype))
                continue
            try:
                block, dtype = self._block(table, path), self.empty(path).dtype
                blocks.append(map_items(partial(converted, "it", dtype=dtype), block))
            except ValueError as error:
                raise ValueError(f"in {'.'.join(path)!r}, {error}") from error
        # Arrow would keep the memory that decoding so much took.
        if table.get_total_buffer_size() > 4 * budgets.PASS_BYTES:
            pyarrow_module().default_memory_pool().release_unused()
        return blocks
