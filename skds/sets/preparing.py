"""The methods that join groups, balance weights and make features."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skds.arguments import either_name, library_of
from skds.columns.base import Column
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, Keys, keyify
from skds.ops import derived, joins
from skds.ops.defining import define
from skds.ops.records import RowFunction
from skds.ops.reweighting import Reweighting, reweight
from skds.ops.tables import Tables
from skds.ops.weights import Balance, Negative, Reference, balance_classes, balance_groups
from skds.schema import schema_of
from skds.sets.base import RowSet
from skds.skdict import Entries, Value
from skds.steps.pad import Keep, Pad, Side, mask_for, padded_set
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
            ``valid``, ``validation``, ``val``, ``dev`` or ``test``.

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
        classes = joins.named_classes(groups)
        schema, fused = joins.fuse(self, classes, op, label, origin, parts)
        if EVERYTHING in fused:  # the rare case, left out of the signature so that chains complete
            return self._stored(keyify(classes[0][0]), fused[EVERYTHING])
        return self._with(schema, fused)

    @classmethod
    def concatenate(cls, *dicts: Entries) -> Self:
        """Join the entries of `dicts` key by key. All must have the same keys.

        Stacked features and classes are matched by their names, and units must agree.

        Examples
        --------
        >>> DSS.concatenate(dict(x=[1]), dict(x=[2, 3]))["x"]
        array([1, 2, 3])
        """
        first = next((source for source in dicts if isinstance(source, RowSet)), cls())
        return first._recast(cls, ())._with(*joins.concatenate(dicts))

    def balanced(
        self,
        *groups: KeyLike,
        kref: Reference = np.sum,
        iref: Reference = None,
        weight: KeyLike = None,
        target: ByKey[float] | None = None,
        mean: float | None = None,
        by: Keys = None,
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
            sum under this key. With `weight` or `by`, the default is ``"train"`` if that is a
            part, whose factors then apply to every part. Otherwise it is ``np.sum``.
        weight : tag, optional
            Scale only the entries with this tag, making them from ones where a group has none,
            and keep everything else. Without it, `groups` must hold weights alone, and other
            groups are dropped.
        target : mapping, optional
            From a group or class to the ratio of its total to the reference; 1 by default.
        mean : float, optional
            Rescale so that the rows that `ref` selects have this mean weight.
        by : key or list of keys, optional
            Label columns, whose classes are balanced in place of `groups`. `weight` is then
            ``"w"`` by default. Labels may be flat or one-hot. Where a row can have several, each
            combination is a class.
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
        if groups and by is not None:
            raise TypeError("Balance either groups or the classes of by=, one after the other.")
        source, ref = Tables(self, groups=groups, parts=parts), either_name(iref, ref, None)
        if ref is None:
            is_bare = weight is None and by is None
            train = source.part("train")
            ref = train if train in source.part_tags and not is_bare else np.sum
        balance = Balance(kref, ref, target or {}, mean, negative)
        if by is None:
            return self._with(*balance_groups(source, groups, weight, balance, into))
        return self._with(*balance_classes(source, by, weight, balance, into))

    def reweighted(
        self,
        bins: ByKey[ArrayLike],
        *,
        by: KeyLike,
        like: Hashable = None,
        weight: KeyLike = None,
        ref: KeyLike = "train",
        max_ratio: float | None = None,
        into: KeyLike = None,
    ) -> Self:
        """Scale weights so that every class has the same shape in some columns, and its own total.

        Rows below and above the edges are two more bins. Rows with NaN, and rows in a bin where
        their class has no positive sum, keep their weights. A bin where the target has none gets
        the factor 0.

        Parameters
        ----------
        bins : mapping
            From each column to its bin edges. The last bin includes its upper edge.
        by : key
            The column of classes.
        like : optional
            The class, by name or code, whose shape is the target. By default, that of all rows.
        weight : tag, optional
            By default ``"w"``. With no such column, it starts from ones. Weights may be negative.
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
        return self._with(*reweight(Tables(self), rule, into))

    def define(
        self,
        name: KeyLike,
        func: RowFunction,
        *columns: KeyLike,
        replace: bool = False,
        over: Keys = None,
        check: bool = True,
    ) -> Self:
        """Add a column that a function makes of others, in every group that has those.

        Parameters
        ----------
        name : key
        func : callable
            Gets some rows of each column, and returns one value for each row: as an array, a
            `Ragged` or an Awkward array. A lazy set tries it on a few rows, and runs it on demand.
            Records, or a dict of such results, give an entry for each field, under `name`. With
            ``name=()`` they stand alone.
        *columns : keys
            A group arrives as one Awkward array of records, or as a dict if no field is ragged.
        replace : bool
            Let the result take the place of the column, or the whole group, that has this name.
        over : list of keys, optional
            The only groups to add it to. Each must have the columns.
        check : bool
            Try `func` on a few rows, and refuse it if it looks at other rows, as ``x - x.mean()``
            does, or if it draws random numbers.

        Examples
        --------
        >>> DSS(px=[3.0], py=[4.0]).define("pt", np.hypot, "px", "py")["pt"]
        array([5.])
        >>> DSS(v=[7]).define((), lambda v: {"half": v // 2, "odd": v % 2}, "v")["half"]
        array([3])
        """

        def made(key: Key, call: RowFunction, given: Sequence[Column]) -> Mapping[Key, Column]:
            if self._keeps_views:
                return derived.lazily_defined(key, call, given)
            return self._joined(derived.defined_blocks(key, call, given))

        return self._with(
            *define(
                Tables(self),
                keyify(name),
                func,
                columns,
                made,
                over=over,
                replaces=replace,
                check=check,
            )
        )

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
        return self._with(*stacked_set(Tables(self), names, into, dtype, keep, axis))

    def pad(
        self,
        name: KeyLike,
        length: int | None = None,
        *,
        fill: object = 0,
        mask: KeyLike = True,
        side: Side = "right",
        keep: Keep = "first",
    ) -> Self:
        """Make the ragged entries tagged `name` rectangular, and add their masks.

        Parameters
        ----------
        name : key
        length : int, optional
            Longer rows are cut. By default, the longest row of any group.
        fill : scalar
            For text, 0 stands for ``""``.
        mask : tag or bool
            The tag of the mask, which is true where there is an item. ``True`` means
            ``name + "_mask"``, and ``False`` no mask.
        side : {"right", "left"}
            Where the empty places go.
        keep : {"first", "last"}
            The items that are left of a row that is longer than `length`.

        Examples
        --------
        >>> padded = DSS(jets=[[1, 2], [3]]).pad("jets")
        >>> padded["jets"].tolist(), padded["jets_mask"].tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
        """
        step = Pad(keyify(name), length, fill, side, mask_for(keyify(name), mask), keep)
        return self._with(*padded_set(Tables(self), step))

    def unpad(self, name: KeyLike, mask: KeyLike) -> Self:
        """Turn padded rows into a `Ragged` of the places where the column `mask` is true.

        Examples
        --------
        >>> DSS(pt=[[5, 0]], valid=[[True, False]]).unpad("pt", "valid")["pt"].tolist()
        [[5]]
        """
        return self._with(*derived.unpad(Tables(self), name, mask))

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

    def map_chunks(self, func: Callable[["DSS"], Value], *, over: Keys = None) -> Self:
        """Apply a function to a few megabytes of rows at a time, and join what it returns.

        Parameters
        ----------
        func : callable
            From an in-memory `DSS` to a mapping of arrays or a table, with any number of rows. Disk
            and lazy sets write the results to scratch files as they come.
        over : list of keys, optional
            Groups to go through each on its own; others are dropped. By default, each table.
            `func` does not see these tags.

        Examples
        --------
        >>> DSS(x=np.arange(4)).map_chunks(lambda d: d.take(d["x"] % 2 == 1))["x"]
        array([1, 3])
        """
        chunk_class = self._batch_class()

        def entries(chunk: "DSS") -> Value:
            result = func(chunk)
            if library_of(result) == "pandas" and result.ndim == 2:
                return chunk_class.from_pandas(result)
            is_table = hasattr(result, "schema") and library_of(result) in ("pyarrow", "polars")
            return chunk_class.from_arrow(result) if is_table else result

        result = derived.map_chunks(Tables(self), entries, over, chunk_class, self._joined)
        return self._with(*result)
