"""What every kind of set has, whatever it is used for."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np

from skds.columns.base import Column, VirtualColumn
from skds.columns.convert import as_column, as_columns, same_rows
from skds.keys import Key, key_list, listing, show
from skds.ops.parts import USUAL_PARTS, Table, part_tables, table_of, tables_over
from skds.skdict import SKDict


class RowSet(SKDict):
    """An `SKDict` of entries whose first axis is rows."""

    # The tags that name parts, whose rows are unrelated to one another.
    _parts: Key = USUAL_PARTS
    _in_memory: ClassVar[type[Any]]
    _lazy: ClassVar[type[Any]]

    def _inherit(self, source: SKDict) -> None:
        if isinstance(source, RowSet):
            self._learn_parts(source._parts)

    def _learn_parts(self, *names: Key) -> None:
        if not all(map(self._parts.issuperset, names)):
            self._parts = self._parts.union(*names)

    def _parts_with(self, parts: Any) -> Key:
        return self._parts if parts is None else self._parts.union(key_list(parts))

    def _tables(self, over: Any) -> list[Table]:
        """The groups `over`, or by default the parts."""
        return part_tables(self, self._parts) if over is None else tables_over(self, over)

    @classmethod
    def _same(cls, a: Any, b: Any) -> bool:
        pair = a, b
        if any(isinstance(value, VirtualColumn) for value in pair):
            try:
                a, b = (as_column(frozenset(), value) for value in pair)
            except TypeError:
                return False
        elif not all(isinstance(value, np.ndarray) and value.ndim for value in pair):
            return super()._same(a, b)
        return same_rows(a, b, SKDict._same)

    def _common(self, what: str, of: Callable[[Column], Any]) -> Any:
        found = {key: of(column) for key, column in as_columns(self).items()}
        if len(set(found.values())) != 1:
            each = listing(f"{value} in {show(key)}" for key, value in found.items())
            raise ValueError(
                f"The entries have no common {what}: {each or 'there are none'}. "
                "Select those that share one."
            )
        return found.popitem()[1]

    @property
    def blen(self) -> int:
        """The row count that all entries share.

        Examples
        --------
        >>> DSS(x=np.zeros((5, 3)), y=np.zeros(5)).blen
        5
        """
        return table_of(self).rows

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype that all entries share.

        Examples
        --------
        >>> DSS(x=np.zeros((5, 3)), y=np.zeros(5)).dtype
        dtype('float64')
        """
        return self._common("dtype", lambda column: column.dtype)

    @property
    def dims(self) -> int:
        """The number of axes that all entries share.

        Examples
        --------
        >>> DSS(a=np.zeros((5, 3)), b=np.zeros((4, 3))).dims
        2
        """
        return self._common("number of axes", lambda column: column.ndim)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The entries' shape, with ``None`` for each axis in which they differ.

        Examples
        --------
        >>> DSS(a=np.zeros((5, 3)), b=np.zeros((4, 3))).shape
        (None, 3)
        """
        axes = zip_longest(*(column.shape for column in as_columns(self).values()))
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
