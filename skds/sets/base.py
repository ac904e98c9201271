"""What every kind of set has, whatever it is used for."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

import numpy as np

from skds.arguments import library_of
from skds.columns.base import Column, VirtualColumn, is_scipy
from skds.columns.convert import (
    as_column,
    as_columns,
    has_rows,
    is_view,
    refuse_backed_sparse,
    same_rows,
)
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, listing, show
from skds.ops import joins
from skds.ops.alignment import RowLabels, has_index, refuse_reordered
from skds.ops.conforming import with_pandas_meanings
from skds.ops.origins import numbered_alike
from skds.ops.tables import Tables, table_of
from skds.schema import Schema, SchemaDict, numbering_of, schema_of
from skds.skdict import Entries, Value
from skds.values import DType

if TYPE_CHECKING:
    from skds.sets.kinds import DSS, DSSLazy

_Fact = TypeVar("_Fact", bound=Hashable)


class _Update:
    """The pandas objects that one update brings, and the set as it was before the first of them."""

    def __init__(self) -> None:
        self.received: dict[Key, Value] = {}
        self.entries: dict[Key, Value] = {}
        self.schema: Schema | None = None


class RowSet(SchemaDict):
    """An `SKDict` of entries whose first axis is rows. `DSS` supplies the two methods it lacks."""

    # In slots, so that copies and pickles leave them behind.
    __slots__ = ("_labels", "_update")
    _labels: dict[Key, RowLabels]  # of the entries that came from pandas
    _update: _Update | None  # the one that is under way

    _keeps_views: ClassVar[bool] = False

    @staticmethod
    def _batch_class() -> "type[DSS]":
        raise NotImplementedError

    def _as_views(self, entries: Entries) -> "DSSLazy":
        raise NotImplementedError

    def _joined(self, batches: Iterator[dict[Key, Value]]) -> Mapping[Key, Column]:
        """Batches end to end, kept where this kind of set keeps its rows."""
        return joins.joined_blocks(list(batches))

    def __setitem__(self, key: KeyLike, value: Value) -> None:
        if type(value) is np.ndarray:
            self._put(key, value)
        else:
            # Pickle assigns whole keys, before it restores the schema that tells tables apart.
            self._add(partial(self._put, key, value), checks_order=type(key) is not frozenset)

    def update(self, /, *sources: Entries, **entries: Value) -> None:  # type: ignore[override]
        """As `SKDict.update`. Series of one table may not have one index in two orders.

        Examples
        --------
        >>> DSS(x=[1, 2]).update(y=[3, 4])
        """
        if sources or entries:
            self._add(partial(super().update, *sources, **entries), checks_order=True)

    def _add(self, assign: Callable[[], None], checks_order: bool) -> None:
        """Assign some entries, and then take in what those from pandas know beside their values."""
        update = self._update = _Update()
        try:
            assign()
        finally:
            self._update = None
        if update.received and checks_order:
            self._refuse_reordered(update)
        if update.received:
            self._schema = with_pandas_meanings(schema_of(self), update.received)

    def _receive(self, key: Key, value: Value) -> None:
        """Look at a value that is about to be stored."""
        library = library_of(value)
        if library == "anndata":
            refuse_backed_sparse(key, value)
        elif library == "pandas" and (update := getattr(self, "_update", None)) and has_rows(value):
            if not update.received:
                update.entries, update.schema = dict(self.items()), self._schema
            update.received[key] = value

    def _refuse_reordered(self, update: _Update) -> None:
        """Undo an update that would pair the rows of pandas objects in spite of their index."""
        known = getattr(self, "_labels", {})
        labels = {
            key: known[key] if key in known and key not in update.received else RowLabels(v.index)
            for key, v in (dict(self.items()) | update.received).items()
            if has_index(v) or (key in known and key not in update.received)
        }
        try:
            refuse_reordered(self, labels, update.received)
        except ValueError:
            dict.clear(self)
            dict.update(self, update.entries)
            self._schema, self._index = update.schema, None
            raise
        self._labels = labels

    def _overwriting(self, key: Key, value: Value) -> None:
        super()._overwriting(key, value)
        getattr(self, "_labels", {}).pop(key, None)

    def _removed(self, keys: Collection[Key]) -> None:
        super()._removed(keys)
        for key in keys:
            getattr(self, "_labels", {}).pop(key, None)

    def _merge(self, source: ByKey[Value], under: Key) -> None:
        super()._merge(
            numbered_alike(self, source) if isinstance(source, RowSet) else source, under
        )

    def rename(self, names: ByKey[KeyLike]) -> Self:
        """As `SKDict.rename`. A part stays one under its new name.

        Examples
        --------
        >>> DSS(x=np.arange(4)).split({"a": 0.5, "b": 0.5}).rename({"a": "train"})["train"].blen
        2
        """
        schema, numbering = schema_of(self), numbering_of(self)
        new = self._with(schema.renaming(names), super().rename(names).items())
        new._numbering = numbering.renaming(self, names, schema.tables | schema.outer)
        return new

    def groups(self, name: KeyLike) -> list[Key]:
        """Return the keys of the groups that hold a column, such as for ``over=``.

        Examples
        --------
        >>> DSS(sig=dict(w=[1.0]), data=dict(x=[2.0])).groups("w")
        [frozenset({'sig'})]
        """
        return [place for place, _ in Tables(self).holding([name])]

    @classmethod
    def _same(cls, a: Value, b: Value) -> bool:
        pair = a, b
        if any(
            isinstance(value, VirtualColumn) or is_view(value) or is_scipy(value) for value in pair
        ) or all(
            isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1) for value in pair
        ):
            try:
                a, b = (as_column(EVERYTHING, value) for value in pair)
            except TypeError:
                return False
            return same_rows(a, b)
        return super()._same(a, b)

    def _common(self, what: str, of: Callable[[Column], _Fact]) -> _Fact:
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
    def dtype(self) -> DType:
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
