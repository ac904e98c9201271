"""The methods that join groups, balance weights and make features."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import DTypeLike

from skds.columns.base import Column
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, Keys, keyify, name_of
from skds.ops import features, joins
from skds.ops.chunkwise import mapped_chunks, tables_to_map
from skds.ops.scaling import Scaler, fit_scaler, standardize
from skds.ops.tables import Tables
from skds.ops.weights import Balance, Negative, Reference, balance_classes, balance_groups
from skds.schema import Schema, schema_of
from skds.sets.base import RowSet
from skds.skdict import Entries, Value

if TYPE_CHECKING:
    from skds.sets.kinds import DSS


class Preparing(RowSet):
    def fuse(
        self,
        *groups: KeyLike,
        op: Callable[[Value], Value] = np.concatenate,
        label: KeyLike = None,
        parts: Keys = None,
    ) -> Self:
        """Join the matching entries of `groups`, dropping those tags and all other groups.

        Parameters
        ----------
        *groups : keys
            Joined in this order.
        op : callable
            Gets a tuple of whole arrays. The default alone works in chunks.
        label : tag, optional
            Adds, to each part, the position in `groups` that each row came from.
        parts : list of tags, optional
            The names of parts that `split` did not make and that are not the usual ``train``,
            ``valid``, ``validation``, ``val`` or ``test``.

        Returns
        -------
        set or array
            One array if the groups are leaves.

        Examples
        --------
        >>> fused = DSS(sig=dict(x=[7]), bkg=dict(x=[1, 2])).fuse("bkg", "sig", label="y")
        >>> fused["x"], fused["y"]
        (array([1, 2, 7]), array([0, 0, 1]))
        """
        source = Tables(self, parts)
        fused = joins.fuse(source, groups, op, label)
        if EVERYTHING in fused:  # the rare case, left out of the signature so that chains complete
            return self._stored(keyify(groups[0]), fused[EVERYTHING])
        return self._with(source.schema, fused)

    @classmethod
    def concatenate(cls, *dicts: Entries) -> Self:
        """Join the entries of `dicts` key by key. All must have the same keys.

        Examples
        --------
        >>> DSS.concatenate(dict(x=[1]), dict(x=[2, 3]))["x"]
        array([1, 2, 3])
        """
        first = next((source for source in dicts if isinstance(source, RowSet)), cls())
        schema = reduce(Schema.merged, map(schema_of, dicts), Schema())
        return first._recast(cls, ())._with(schema, joins.concatenate(dicts, schema))

    def balanced(
        self,
        *groups: KeyLike,
        kref: Reference = np.sum,
        iref: Reference = np.sum,
        weight: KeyLike = None,
        target: ByKey[float] | None = None,
        mean: float | None = None,
        by: KeyLike = None,
        negative: Negative = "keep",
        parts: Keys = None,
    ) -> Self:
        """Scale weights so that groups, or classes, have the same total.

        Parameters
        ----------
        *groups : keys
            The groups to balance.
        kref : callable or key
            The total that each group is brought to: this function of the list of totals, or the
            total of this group or class.
        iref : callable or key
            A group's total: this function of the list of its entries' sums, or the sum under
            this key. ``iref="train"`` applies the factors of ``train`` to every part.
        weight : tag, optional
            Scale only the entries with this tag, making them from ones where a group has none,
            and keep everything else. Without it, every entry of `groups` is a weight and other
            groups are dropped.
        target : mapping, optional
            From a group or class to the ratio of its total to the reference; 1 by default.
        mean : float, optional
            Rescale so that the rows that `iref` selects have this mean weight.
        by : key, optional
            A label column, whose classes are balanced in place of `groups`. `weight` is then
            ``"w"`` by default.
        negative : {"keep", "abs", "clip"}
            Keep negative weights, take their absolute values, or set them to zero.
        parts : list of tags, optional
            As for `fuse`.

        Examples
        --------
        >>> DSS(sig=[1.0], bkg=[1.0, 2.0]).balanced("sig", "bkg", kref="bkg")["sig"]
        array([3.])
        >>> DSS(y=[0, 0, 0, 1]).balanced(by="y", weight="w", mean=1.5)["w"]
        array([1., 1., 1., 3.])
        """
        balance = Balance(kref, iref, target or {}, mean, negative)
        source = Tables(self, parts)
        if by is None:
            return self._with(source.schema, balance_groups(source, groups, weight, balance))
        if groups:
            raise TypeError("Balance either groups or the classes of by=, one after the other.")
        return self._like(balance_classes(source, by, "w" if weight is None else weight, balance))

    def stack(
        self,
        names: Keys,
        into: KeyLike = "x",
        *,
        dtype: DTypeLike | None = None,
        keep: bool = False,
    ) -> Self:
        """Make one matrix of the named columns, in every group that has them.

        Parameters
        ----------
        names : list of keys
            In the order of the matrix's columns. Ragged columns give a ragged matrix.
        into : key
        dtype : dtype, optional
            By default, one that holds every value of the columns.
        keep : bool
            Keep the single columns too.

        Examples
        --------
        >>> DSS(pt=[1, 2], eta=[3, 4]).stack(["pt", "eta"], "x")["x"].tolist()
        [[1, 3], [2, 4]]
        """
        return self._like(features.stack(self, names, into, dtype, keep))

    def pad(
        self, name: KeyLike, length: int | None = None, *, fill: object = 0, mask: KeyLike = True
    ) -> Self:
        """Make the ragged entries tagged `name` rectangular, and add their masks.

        Parameters
        ----------
        name : key
        length : int, optional
            Longer rows are cut. By default, the longest row of any group.
        fill : scalar
        mask : tag or bool
            The tag of the mask, which is true where there is an item. ``True`` means
            ``name + "_mask"``, and ``False`` no mask.

        Examples
        --------
        >>> padded = DSS(jets=[[1, 2], [3]]).pad("jets")
        >>> padded["jets"].tolist(), padded["jets_mask"].tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
        """
        if isinstance(mask, bool):
            mask = f"{name_of(keyify(name))}_mask" if mask else None
        return self._like(features.pad(self, name, length, fill, mask))

    def standardize(
        self,
        name: KeyLike,
        *,
        weight: KeyLike = None,
        ref: KeyLike = "train",
        scaler: Scaler | None = None,
    ) -> tuple[Self, Scaler]:
        """Bring each feature of the entries tagged `name` to mean 0 and standard deviation 1.

        Parameters
        ----------
        name : key
            Features lie along the last axis.
        weight : tag, optional
            The column that weights the statistics.
        ref : key
            The only group that the statistics are taken from; ``()`` for all.
        scaler : Scaler, optional
            Statistics to apply in place of new ones.

        Returns
        -------
        data : set
        scaler : Scaler

        Examples
        --------
        >>> data, scaler = DSS(train=dict(x=[1.0, 3.0]), valid=dict(x=[5.0])).standardize("x")
        >>> data["valid", "x"], scaler
        (array([3.]), Scaler(mean=2.0, std=1.0))
        """
        if scaler is None:
            scaler = fit_scaler(Tables(self), name, weight, ref)
        return self._like(standardize(self, name, scaler)), scaler

    def map_chunks(self, func: Callable[["DSS"], ByKey[Value]], *, over: Keys = None) -> Self:
        """Apply a function to a few megabytes of rows at a time, and join what it returns.

        Parameters
        ----------
        func : callable
            From an in-memory `DSS` to a mapping of arrays, with any number of rows. Disk and
            lazy sets write the results to scratch files as they come.
        over : list of keys, optional
            Groups to go through each on its own; others are dropped. By default, each part of a
            split. `func` does not see these tags.

        Examples
        --------
        >>> DSS(x=np.arange(4)).map_chunks(lambda d: d.take(d["x"] % 2 == 1))["x"]
        array([1, 3])
        """
        tables = tables_to_map(Tables(self), over)
        results = (self._joined(mapped_chunks(t, func, self._batch_class())) for t in tables)
        return self._like(item for result in results for item in result.items())

    def _joined(self, batches: Iterator[dict[Key, Value]]) -> Mapping[Key, Column]:
        return joins.concatenate(list(batches), schema_of(self))
