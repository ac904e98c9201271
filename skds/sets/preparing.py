"""The methods that join groups, balance weights and make features."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skds.arguments import either_name
from skds.columns.base import Column
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, Keys, keyify
from skds.ops import derived, joins
from skds.ops.derived import mapped_chunks, tables_to_map
from skds.ops.origins import NUMBERINGS
from skds.ops.reweighting import Reweighting, reweight
from skds.ops.tables import Tables
from skds.ops.weights import Balance, Negative, Reference, balance_classes, balance_groups
from skds.schema import joined_schema, schema_of
from skds.sets.base import RowSet
from skds.skdict import Entries, Value
from skds.steps.pad import Pad, Side, mask_name, padded_set
from skds.steps.stack import stacked_set

if TYPE_CHECKING:
    from skds.recipe import Recipe
    from skds.sets.kinds import DSS


class Preparing(RowSet):
    def fuse(
        self,
        *groups: KeyLike | ByKey[Keys],
        op: Callable[[Value], Value] = np.concatenate,
        label: KeyLike = None,
        origin: KeyLike = None,
        parts: Keys = None,
    ) -> Self:
        """Join the matching entries of `groups`, dropping those tags and all other groups.

        Parameters
        ----------
        *groups : keys, or one mapping
            Joined in this order. A mapping makes classes, each of one group or of a list of them.
            A group may lack a whole table that others have, such as a year.
        op : callable
            Gets a tuple of whole arrays. The default alone works in chunks.
        label : tag, optional
            Adds, to each part, the number of each row's class. `attrs` lists their names.
        origin : tag, optional
            The same for each row's group.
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
        classes = joins.named_classes(groups)
        schema, fused = joins.fuse(source, classes, op, label, origin)
        if EVERYTHING in fused:  # the rare case, left out of the signature so that chains complete
            return self._stored(keyify(classes[0][0]), fused[EVERYTHING])
        return self._with(schema, fused)

    @classmethod
    def concatenate(cls, *dicts: Entries) -> Self:
        """Join the entries of `dicts` key by key. All must have the same keys.

        Examples
        --------
        >>> DSS.concatenate(dict(x=[1]), dict(x=[2, 3]))["x"]
        array([1, 2, 3])
        """
        first = next((source for source in dicts if isinstance(source, RowSet)), cls())
        for numbering in NUMBERINGS:
            names = numbering.joined(*dicts)
            dicts = tuple(numbering.renumbered(own, names) for own in dicts)
        schema = joined_schema({f"argument {i}": schema_of(own) for i, own in enumerate(dicts)})
        if not all(schema_of(own).recipe for own in dicts):
            schema = schema.changing()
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
        into: KeyLike = None,
        ref: Reference = None,
    ) -> Self:
        """Scale weights so that groups, or classes, have the same total.

        Parameters
        ----------
        *groups : keys
            The groups to balance.
        kref : callable or key
            The total that each group is brought to: this function of the list of totals, or the
            total of this group or class.
        ref, iref : callable or key
            Two names for a group's total: this function of the list of its entries' sums, or the
            sum under this key. ``ref="train"`` applies the factors of ``train`` to every part.
        weight : tag, optional
            Scale only the entries with this tag, making them from ones where a group has none,
            and keep everything else. Without it, every entry of `groups` is a weight and other
            groups are dropped.
        target : mapping, optional
            From a group or class to the ratio of its total to the reference; 1 by default.
        mean : float, optional
            Rescale so that the rows that `ref` selects have this mean weight.
        by : key, optional
            A label column, whose classes are balanced in place of `groups`. `weight` is then
            ``"w"`` by default.
        negative : {"keep", "abs", "clip"}
            Keep negative weights, take their absolute values, or set them to zero.
        parts : list of tags, optional
            As for `fuse`.
        into : tag, optional
            Write the new weights here, and keep the old ones.

        Examples
        --------
        >>> DSS(sig=[1.0], bkg=[1.0, 2.0]).balanced("sig", "bkg", kref="bkg")["sig"]
        array([3.])
        >>> DSS(y=[0, 0, 0, 1]).balanced(by="y", weight="w", mean=1.5)["w"]
        array([1., 1., 1., 3.])
        """
        balance = Balance(kref, either_name(iref, ref, np.sum), target or {}, mean, negative)
        source = Tables(self, parts)
        if by is None:
            changed = None if weight is None else [keyify(weight if into is None else into)]
            entries = balance_groups(source, groups, weight, balance, into)
            return self._with(source.schema.changing(changed), entries)
        if groups:
            raise TypeError("Balance either groups or the classes of by=, one after the other.")
        weight = "w" if weight is None else weight
        changed = [keyify(weight if into is None else into)]
        return self._changed(balance_classes(source, by, weight, balance, into), changed)

    def reweighted(
        self,
        bins: ByKey[ArrayLike],
        *,
        by: KeyLike,
        like: Hashable = None,
        weight: KeyLike = "w",
        ref: KeyLike = "train",
        max_ratio: float | None = None,
        into: KeyLike = None,
    ) -> Self:
        """Scale weights so that every class has the same shape in some columns, and its own total.

        Rows outside the edges, and rows in a bin where their class has no positive sum, keep their
        weights. A bin where the target has none gets the factor 0.

        Parameters
        ----------
        bins : mapping
            From each column to its bin edges. The last bin includes its upper edge.
        by : key
            The column of classes.
        like : optional
            The class whose shape is the target. By default, that of all rows together.
        weight : tag
            It starts from ones if there is no such column. Weights may be negative.
        ref : key
            The part that the factors are taken from; ``()`` for all rows.
        max_ratio : float, optional
            The largest factor. The other bins then make up the total.
        into : tag, optional
            Write the new weights here, and keep the old ones.

        Examples
        --------
        >>> data = DSS(pt=[1, 1, 1, 9, 1, 9], y=[0, 0, 0, 0, 1, 1])
        >>> data.reweighted({"pt": [0, 5, 10]}, by="y", like=0, ref=())["w"]
        array([1. , 1. , 1. , 1. , 1.5, 0.5])
        """
        rule = Reweighting(bins, by, like, weight, ref, max_ratio)
        changed = [keyify(weight if into is None else into)]
        return self._changed(reweight(Tables(self), rule, into), changed)

    def define(self, name: KeyLike, func: derived.RowFunction, *columns: KeyLike) -> Self:
        """Add a column that a function makes of others, in every group that has those.

        Parameters
        ----------
        name : key
        func : callable
            Gets some rows of each column, and returns one value for each row: as an array, a
            `Ragged` or an Awkward array. A lazy set tries it on a few rows, and runs it on demand.
            A dict of such results gives an entry for each key, under `name`. With ``name=()``
            they stand alone.
        *columns : keys

        Examples
        --------
        >>> DSS(px=[3.0], py=[4.0]).define("pt", np.hypot, "px", "py")["pt"]
        array([5.])
        >>> DSS(v=[7]).define((), lambda v: {"half": v // 2, "odd": v % 2}, "v")["half"]
        array([3])
        """
        source, result = Tables(self), dict(self.items())
        found = derived.new_columns(source, name, func, columns)
        for key, own in found.items():
            made: Mapping[Key, Column]
            if self._keeps_views:
                made = derived.lazily_defined(key, func, own)
            else:
                made = self._joined(derived.defined_blocks(key, func, own))
            derived.refuse_clashes(source, key - keyify(name), made)
            result |= made
        return self._changed(result, result.keys() - self.keys())

    def stack(
        self,
        names: Keys,
        into: KeyLike = "x",
        *,
        dtype: DTypeLike | None = None,
        keep: bool = False,
        axis: int | None = None,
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
        axis : int, optional
            Put the columns along a new axis: -1 makes two of shape ``(N, 40)`` one of
            ``(N, 40, 2)``. By default, their rows are flattened and joined.

        Examples
        --------
        >>> DSS(pt=[1, 2], eta=[3, 4]).stack(["pt", "eta"], "x")["x"].tolist()
        [[1, 3], [2, 4]]
        """
        schema, entries = stacked_set(Tables(self), names, into, dtype, keep, axis)
        reused = [keyify(into)]  # a name that the recipe may have used too
        return self._with(schema.changing(reused), entries.items())

    def pad(
        self,
        name: KeyLike,
        length: int | None = None,
        *,
        fill: object = 0,
        mask: KeyLike = True,
        side: Side = "right",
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
        side : {"right", "left"}
            Where the empty places go. Either way, a row that is too long keeps its first items.

        Examples
        --------
        >>> padded = DSS(jets=[[1, 2], [3]]).pad("jets")
        >>> padded["jets"].tolist(), padded["jets_mask"].tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
        """
        marks = mask_name(keyify(name)) if mask is True else keyify(mask)
        step = Pad(
            keyify(name), length, fill, side, None if mask is False or mask is None else marks
        )
        return self._changed(padded_set(Tables(self), step).items())

    def unpad(self, name: KeyLike, mask: KeyLike) -> Self:
        """Turn padded rows into a `Ragged` of the places where the column `mask` is true.

        Examples
        --------
        >>> DSS(pt=[[5, 0]], valid=[[True, False]]).unpad("pt", "valid")["pt"].tolist()
        [[5]]
        """
        return self._changed(derived.unpad(Tables(self), name, mask))

    @property
    def recipe(self) -> "Recipe | None":
        """The fitted `Recipe` that made this set, if just one did. Saved sets keep it.

        It is None once a method or an assignment has changed what the recipe gave.

        Examples
        --------
        >>> data = DSS(train=dict(y=["b", "a"]))
        >>> Recipe().encode("y").fit(data)(data).recipe.classes("y").tolist()
        ['a', 'b']
        """
        from skds.recipe import recipe_in

        return recipe_in(schema_of(self))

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
        return self._changed(item for result in results for item in result.items())
