"""The methods that give each row values from other rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skds import budgets
from skds.columns.base import Column, row_bytes
from skds.columns.convert import all_in_memory
from skds.formats.friends.comparing import holds_stored_items
from skds.io.scratch import spill_all
from skds.keys import ByKey, Key, KeyLike, Keys, key_list
from skds.ops.explode import explode
from skds.ops.history import history
from skds.ops.lookup import Unknown, lookup
from skds.ops.records import tables_for
from skds.sets.base import RowSet
from skds.skdict import Value

if TYPE_CHECKING:
    from skds.sets.kinds import DSSLazy


class Relating(RowSet):
    def _held(self, columns: Mapping[Key, Column]) -> Mapping[Key, Column]:
        """Read views once, into memory or, if they are large, into scratch files."""
        if sum(len(c) * row_bytes(c) for c in columns.values()) <= budgets.HELD_CHUNK_BYTES:
            return all_in_memory(columns)
        return spill_all(columns, getattr(self, "scratch_dir", None))

    def lookup(
        self,
        table: ByKey[Value],
        on: Keys | ByKey[KeyLike],
        names: Keys = None,
        *,
        unknown: Unknown = "error",
    ) -> "DSSLazy":
        """Return a lazy set with the columns of another table added to each row, by its key.

        The table is held once, and its rows are gathered as they are read.

        Parameters
        ----------
        table : set
            It has one row for each key.
        on : key, list of keys, or mapping
            The columns that make the key, in every group that has them. ``{"seen": "item"}``
            pairs a column with one of the table, and puts the new columns under ``"seen"``. A
            ragged key gives ragged columns.
        names : key or list of keys, optional
            The table's columns to add; by default all but the key.
        unknown : {"error", "gap"}
            Refuse a key that the table lacks, or give it missing values.

        Returns
        -------
        DSSLazy

        Examples
        --------
        >>> items = DSS(item=["hat", "cap"], price=[30, 12])
        >>> DSS(item=["cap", "cap", "hat"]).lookup(items, on="item")["price"][:]
        array([12, 12, 30])
        """
        side = table if isinstance(table, RowSet) else self._batch_class()(table)
        return self._as_views(())._with(*lookup(self, side, on, names, unknown, self._held))

    def history(
        self, names: Keys, *, by: Keys, time: KeyLike, last: int, into: Keys = None
    ) -> "DSSLazy":
        """Return a lazy set in which each row also has the values of its series' earlier rows.

        The rows keep their order, and need no sorting. A later part of a split in time looks back
        into the earlier ones. A split that follows must be in time, or keep each series together.

        Parameters
        ----------
        names : key or list of keys
            Each gives a ragged column, with the oldest value first.
        by : key or list of keys
            The columns that tell the series, such as a user.
        time : key
            Only rows with a strictly earlier time count.
        last : int
            The most rows that a history holds.
        into : key or list of keys, optional
            The new names; by default each name with ``"_history"``. With one key for several
            `names`, they lie under it.

        Returns
        -------
        DSSLazy

        Examples
        --------
        >>> clicks = DSS(user=[1, 2, 1, 1], t=[5, 6, 9, 7], item=[10, 20, 30, 40])
        >>> clicks.history("item", by="user", time="t", last=2)["item_history"].tolist()
        [[], [], [10, 40], [10]]
        """
        return self._as_views(())._with(*history(self, names, by, time, last, into, self._held))

    def explode(self, names: Keys) -> "DSSLazy":
        """Return a lazy set with one row for each item of some ragged columns.

        Other columns repeat, and the new column ``item`` is the place in the row. A split that
        follows keeps the items of a row together, and `to_friends` makes lists of them again.
        It counts the items in one pass, and holds no index for each.

        Parameters
        ----------
        names : key or list of keys
            Columns with equal lengths in each row, or a group of them.

        Returns
        -------
        DSSLazy

        Examples
        --------
        >>> jets = DSS(pt=[[50, 20], [], [70]], event=[1, 2, 3]).explode("pt").load()
        >>> jets["pt"], jets["event"], jets["item"]
        (array([50, 20, 70]), array([1, 1, 3]), array([0, 1, 0]))
        """
        source = tables_for(self, chosen := key_list(names))
        return self._as_views(())._with(*explode(source, chosen, holds_stored_items))
