"""The methods that choose and order rows."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import starmap
from typing import TYPE_CHECKING, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from skds.display.flow import CutFlow
from skds.keys import ByKey, KeyLike, Keys, key_list, keyify
from skds.ops import rows as ops
from skds.ops import splits
from skds.ops.cuts import Cut, cut, filtered
from skds.ops.dealing import SplitOptions
from skds.ops.durations import Duration
from skds.ops.patches import Extent, patches
from skds.ops.records import RowFunction
from skds.ops.tables import Tables
from skds.ops.times import Moment
from skds.ops.windows import Horizon, WindowOptions, windows
from skds.randomness import RngLike
from skds.sets.base import RowSet

if TYPE_CHECKING:
    from skds.sets.kinds import DSSLazy


class Selecting(RowSet):
    @overload
    def split(
        self,
        thresh: ByKey[float],
        *,
        rng: RngLike = None,
        over: Keys = None,
        stratify: Keys = None,
        group: Keys = None,
        ids: Keys = None,
        shuffle: bool = True,
        salt: int | str | None = None,
        time: KeyLike = None,
        gap: Duration | None = None,
    ) -> Self: ...

    @overload
    def split(
        self, *, time: KeyLike, at: ByKey[Moment], over: Keys = None, gap: Duration | None = None
    ) -> Self: ...
    @overload
    def split(
        self, thresh: float | Sequence[float], right: bool = False, rng: RngLike = None
    ) -> tuple[Self, ...]: ...

    def split(
        self,
        thresh: ByKey[float] | float | Sequence[float] | None = None,
        right: bool = False,
        rng: RngLike = None,
        *,
        over: Keys = None,
        stratify: Keys = None,
        group: Keys = None,
        ids: Keys = None,
        shuffle: bool = True,
        salt: int | str | None = None,
        time: KeyLike = None,
        gap: Duration | None = None,
        at: ByKey[Moment] | None = None,
    ) -> Self | tuple[Self, ...]:
        """Divide the rows into parts. Each part keeps the order of its rows.

        The patches of a picture, and the repeats of a row, stay in one part. Windows that overlap
        can be split by series or in order, and then those that would share rows are left out.

        Parameters
        ----------
        thresh : mapping, float, sequence of float, or int
            ``{name: share}`` gives one set in which each name is a further tag, with exact
            sizes. A fraction, increasing cumulative fractions or a number of parts gives a tuple
            of sets, by one uniform draw for each row.
        right : bool
            For thresholds, as in ``np.digitize``.
        rng : int, Generator, RandomState or None
        over : list of keys, optional
            The groups to split; other entries are kept as they are. By default, every table.
        stratify : key or list of keys, optional
            A column whose classes keep their shares in every part.
        group : key or list of keys, optional
            A column whose equal values stay together. Sizes are then as close as groups allow.
        ids : key or list of keys, optional
            A column whose hash decides the part, so that added or reordered rows move no other
            row. Sizes are then approximate, and `rng` has no say.
        shuffle : bool
            ``False`` gives the first rows to the first part, and so on.
        salt : int or str, optional
            Gives `ids` another, independent assignment. Ids that were split by before get one
            unasked.
        time : key, optional
            A column of numbers or times. The earliest rows go to ``train`` and later ones to the
            other parts in turn, whatever the row order. Equal times stay together.
        gap : number, timedelta or frequency, optional
            Leave out the rows whose `time` is within so much before a later part. A frequency of
            pandas, such as ``"7D"`` or ``"MS"``, follows the calendar of the column's zone.
        at : mapping, optional
            In place of shares, the `time` at which each part starts. Earlier rows are ``train``.

        Examples
        --------
        >>> data = DSS(x=np.arange(10))
        >>> parts = data.split({"train": 0.8, "valid": 0.2}, rng=0)
        >>> parts["train"].blen, parts["valid"].blen
        (8, 2)
        >>> first, second = data.split(0.5, rng=0)
        >>> first["x"]
        array([1, 2, 3])
        """
        rule = SplitOptions(stratify, group, ids, shuffle, salt=salt, time=time, gap=gap)
        if (thresh is None) == (at is None) or (at is not None and time is None):
            raise TypeError(
                'Give split either shares, as in {"train": 0.8, "valid": 0.2}, or time= with at=.'
            )
        if thresh is None:
            return self._with(*splits.split_at(self, at or {}, over, rule))
        is_named = isinstance(thresh, Mapping)
        if not isinstance(right, bool | np.bool_) or (is_named and right):
            raise TypeError(
                f"The second argument of split is right=, so {right!r} is no seed. Pass it as rng=."
            )
        if isinstance(thresh, Mapping):
            return self._with(*splits.split(self, thresh, over, rule, rng))
        if over is not None or rule != SplitOptions():
            raise TypeError(
                "over=, stratify=, group=, ids=, time= and shuffle= need named parts: "
                'split({"train": 0.8, "valid": 0.2}, ...).'
            )
        return tuple(starmap(self._with, splits.split_by_draws(self, thresh, right, rng)))

    def folds(
        self,
        k: int,
        *,
        rng: RngLike = None,
        over: Keys = None,
        stratify: Keys = None,
        group: Keys = None,
        ids: Keys = None,
        shuffle: bool = True,
        modulo: bool = False,
        index: KeyLike = None,
        salt: int | str | None = None,
        time: KeyLike = None,
        gap: Duration | None = None,
        test: bool = False,
        size: Duration | None = None,
        train_size: Duration | None = None,
    ) -> Iterator[Self]:
        """Yield `k` sets tagged ``train`` and ``valid``; each row is in ``valid`` once.

        Parameters
        ----------
        k : int
        rng, over, stratify, group, ids, shuffle, salt
            As for `split`.
        modulo : bool
            Fold ``i`` validates on the rows whose `ids` leave the remainder ``i`` modulo `k`.
        index : tag, optional
            Adds each row's source position under this tag. With `over`, positions run on
            from one group to the next.
        time, gap : optional
            Walk forward: the rows are cut into ``k + 1`` periods, and fold ``i`` trains on those
            up to ``i`` and validates on the next. The first period is never in ``valid``.
        test : bool
            Add a ``test`` part. Fold ``i`` tests on share ``i``, validates on the next and trains
            on the rest. With `time`, it tests on the period after that of ``valid``.
        size : number, timedelta or frequency, optional
            With `time`, the last `k` periods of this length validate in turn.
        train_size : number, timedelta or frequency, optional
            With `time`, each fold trains on just so long a period, which ends where `gap` starts.

        Examples
        --------
        >>> data = DSS(event=np.array([10, 11, 12, 15]))
        >>> [fold["valid", "event"] for fold in data.folds(2, ids="event", modulo=True)]
        [array([10, 12]), array([11, 15])]
        """
        rule = SplitOptions(
            stratify, group, ids, shuffle, modulo, salt, time, gap, size, train_size
        )
        return starmap(self._with, splits.folds(self, k, over, rule, rng, index, test))

    def shuffle(self, rng: RngLike = None, *, over: Keys = None) -> Self:
        """Return the rows of each part in the order of an ``rng.permutation``.

        Parameters
        ----------
        rng : int, Generator, RandomState or None
        over : list of keys, optional
            The groups to shuffle; other entries are kept as they are. By default, every table.

        Examples
        --------
        >>> DSS(x=np.arange(4)).shuffle(0)["x"]
        array([2, 0, 1, 3])
        """
        return self._with(*ops.shuffle(self, over, rng))

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return the rows that an index array, a mask or a slice selects, in each part.

        Examples
        --------
        >>> data = DSS(x=np.arange(4), y=list("abcd"))
        >>> data.take(data["x"] > 1)["y"].tolist()
        ['c', 'd']
        """
        return self._with(*ops.take(Tables(self), rows, self._keeps_views))

    def filter(
        self,
        func: RowFunction,
        *columns: KeyLike,
        over: Keys = None,
        executor: Executor | None = None,
        check: bool = True,
    ) -> Self:
        """Keep the rows for which a function of some columns is true. Only those are read.

        Parameters
        ----------
        func : callable
            Gets some rows of each column, and returns one boolean for each row.
        *columns : keys
            A group arrives as records, as in `define`.
        over : list of keys, optional
            The groups to cut; by default all. Each must have the columns.
        executor : concurrent.futures.Executor, optional
            Does the reading and computing, with the same result.
        check : bool
            As for `define`: refuse a function such as ``x > np.median(x)``.

        Examples
        --------
        >>> DSS(pt=[10, 50], y=[0, 1]).filter(lambda pt: pt > 30, "pt")["y"]
        array([1])
        """
        return self._with(*filtered(self, func, columns, over, executor, check))

    def cuts(
        self,
        cuts: Mapping[str, Cut],
        weight: KeyLike = None,
        over: Keys = None,
        *,
        check: bool = True,
    ) -> tuple[Self, CutFlow]:
        """Apply named cuts in their order, in one pass, and count what each leaves.

        Parameters
        ----------
        cuts : mapping
            From a name to ``(func, *columns)``, as for `filter`. A function sees only the rows
            that passed the cuts before it.
        weight : key, optional
            The column to sum. In a group without it, each row counts as one.
        over : list of keys, optional
            The groups to cut; by default all. Each must have the cuts' columns.
        check : bool
            As for `define`: refuse a function that looks at other rows.

        Returns
        -------
        kept : set
        flow : table
            It prints, shows in Jupyter, and has ``to_pandas()``.

        Examples
        --------
        >>> data = DSS(sig=dict(pt=[10, 50], w=[1.0, 0.5]))
        >>> kept, flow = data.cuts({"hard": (lambda pt: pt > 30, "pt")}, weight="w")
        >>> flow.to_pandas().values.tolist()
        [['sig', 'all', 2, 1.5], ['sig', 'hard', 1, 0.5]]
        """
        kept, lines = cut(self, cuts, weight, over, check)
        return self._with(*kept), CutFlow(lines)

    def sort(self, by: Keys, descending: bool = False) -> Self:
        """Order the rows by a column or a list of them, in every group that has those.

        Equal rows keep their order, and missing values count as the largest.

        Examples
        --------
        >>> DSS(t=[3, 1, 2], v=[30, 10, 20]).sort("t")["v"]
        array([10, 20, 30])
        """
        names = key_list(by) if isinstance(by, list) else [keyify(by)]
        return self._with(*ops.sort(Tables(self, names=names), names, descending))

    def windows(
        self,
        length: int,
        stride: int = 1,
        dilation: int = 1,
        series: Keys = None,
        *,
        horizon: ByKey[Horizon] | None = None,
        static: Keys = None,
        over: Keys = None,
        time: KeyLike = None,
        step: Duration = 1,
        context: bool = False,
    ) -> "DSSLazy":
        """Return a lazy set whose rows are windows. No row is copied.

        No window crosses a place where a split or a filter took rows out, or where `fuse` joined
        groups. Shuffled rows need `time`.

        Parameters
        ----------
        length : int
            Rows in a window.
        stride : int
            Rows from the start of one window to the start of the next.
        dilation : int
            Rows from one place in a window to the next.
        series : key or list of keys, optional
            No window or target crosses a change in these columns.
        horizon : mapping, optional
            From a column to a number of rows, or a list of such. In place of a window, that
            column gives the value so many rows after the window's last. ``{"target": ("y", 1)}``
            makes a new column, and keeps the window of ``y``.
        static : key or list of keys, optional
            Columns that give one value for each window, that of its last row.
        over : list of keys, optional
            The groups to cut; others are dropped. By default, every table.
        time : key, optional
            A column that puts the rows of each series in order. No window or target crosses a
            jump in it of more than `step`.
        step : number, timedelta or frequency
            A frequency of pandas, such as ``"1D"`` or ``"MS"``, follows the calendar of the
            column's zone.
        context : bool
            Let the windows of a later part start in the parts before it. Their targets, or
            without a `horizon` their last rows, always lie in the part itself.

        Returns
        -------
        DSSLazy

        Examples
        --------
        >>> t = np.arange(5)
        >>> cut = DSS(x=t, y=t).windows(3, horizon={"y": 1}).load()
        >>> cut["x"].tolist(), cut["y"].tolist()
        ([[0, 1, 2], [1, 2, 3]], [3, 4])
        """
        fixed = [] if static is None else key_list(static)
        cut = WindowOptions(
            length, stride, dilation, series, horizon or {}, fixed, time, step, context
        )
        return self._as_views(())._with(*windows(self, over, cut))

    def patches(
        self,
        names: Keys,
        size: Extent,
        stride: Extent | None = None,
        *,
        cover: bool = True,
        origin: bool = False,
    ) -> "DSSLazy":
        """Return a lazy set whose rows are crops of images or volumes. Other entries repeat.

        Parameters
        ----------
        names : key or list of keys
            The entries to crop alike, such as an image and its mask.
        size : int or tuple of int
            A length for each of the leading axes of a row. One number stands for up to three
            axes, but not for a last axis of up to 4 channels. In `windows` of pictures, the steps
            stay whole unless they get a length too.
        stride : int or tuple of int, optional
            From one crop to the next; by default `size`.
        cover : bool
            Add a last crop flush with each edge that the grid misses. ``False`` leaves that out.
        origin : bool
            Add each crop's ``row`` in its table, and the ``corner`` at which it starts there.

        Returns
        -------
        DSSLazy

        Examples
        --------
        >>> DSS(image=np.zeros((5, 64, 64, 3)), y=np.arange(5)).patches("image", 32)["image"].shape
        (20, 32, 32, 3)
        """
        source = Tables(self, names=(chosen := key_list(names)))
        return self._as_views(())._with(*patches(source, chosen, size, stride, bool(cover), origin))
