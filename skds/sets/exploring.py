"""The methods that show and check a set."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import whole_number
from skds.columns.base import read
from skds.columns.convert import as_column
from skds.columns.lazy import Computed
from skds.display import curves, plots
from skds.display.drift import drift
from skds.display.histograms import Feature, class_tags, every_feature, histogram, histograms
from skds.display.metrics import Metric, metrics
from skds.display.overview import overview
from skds.display.roc import RocCurve, roc_curve
from skds.display.segments import Bins
from skds.display.summary import Summary, describe
from skds.display.uhi import Histogram
from skds.keys import KeyLike, Keys, key_list, keyify, listing, show
from skds.ops.leaks import leaks
from skds.ops.tables import Tables, common_length, sole_table
from skds.randomness import RngLike, as_rng
from skds.schema import schema_of
from skds.sets.base import RowSet
from skds.skdict import SKDict, Value, is_leaf, selected_keys
from skds.values import Array, object_array

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class Exploring(RowSet):
    def __repr__(self) -> str:
        return overview(Tables(self)).text()

    def _repr_html_(self) -> str:
        return overview(Tables(self)).html()

    def describe(self, weight: KeyLike = None) -> Summary:
        """Return each entry's rows, range, mean, spread, and counts of NaN and infinity.

        Parameters
        ----------
        weight : tag, optional
            The entries with this tag also get their sum, effective sample size and negative share.

        Examples
        --------
        >>> DSS(x=[1.0, 3.0, np.nan]).describe()
        Summary
        entry  rows  min  max  mean  std  nan  inf
        x         3    1    3     2    1    1    0
        """
        return describe(Tables(self), weight)

    def leaks(self, *names: KeyLike, parts: Keys = None) -> dict[tuple[Value, Value], Array]:
        """Find the rows that parts have in common, by a 64-bit hash of each.

        Parameters
        ----------
        *names : keys
            The columns to compare, such as an id. By default, whole rows.
        parts : list of keys, optional
            By default, the parts of the split.

        Returns
        -------
        dict
            For each pair ``(a, b)`` with a leak, the rows of ``b`` that are in ``a`` too. It is
            empty if there is none.

        Examples
        --------
        >>> DSS(train=dict(id=[1, 2]), valid=dict(id=[3, 2])).leaks("id")
        {('train', 'valid'): array([1])}
        """
        return leaks(Tables(self), names, parts)

    def metrics(
        self,
        funcs: Mapping[str, Metric],
        y: KeyLike,
        score: KeyLike,
        *,
        weight: KeyLike = None,
        by: Keys = None,
        bins: Bins = None,
    ) -> "pandas.DataFrame":
        """Apply metrics to each part, group and segment that has labels and scores. Needs pandas.

        Parameters
        ----------
        funcs : mapping
            From a name to a function such as scikit-learn's: ``func(y, score)``, with
            ``sample_weight=`` if there is a `weight`. It may return an array. If it fails because
            a segment lacks a class, the cell is NaN.
        y, score : key
            They are read into memory, one table at a time. Ragged rows give their items.
        weight : tag, optional
        by : key or list of keys, optional
            Each value, or combination of values, that occurs is a segment, and so are the gaps.
            Classes show by their names.
        bins : int, edges or mapping, optional
            As for ``np.histogram``, for the column of numbers or times in `by`. For several, a
            mapping from each to its bins. Rows below and above the edges are two more segments.

        Returns
        -------
        pandas.DataFrame
            Its columns are ``rows`` and the names in `funcs`. Its index has the levels ``part``
            and ``group``, where the set has such, and one for each column of `by`.

        Examples
        --------
        >>> data = DSS(y=[1.0, 2.0, 3.0], score=[1.0, 3.0, 5.0], shop=["a", "a", "b"])
        >>> data.metrics({"bias": lambda y, s: (s - y).mean()}, "y", "score", by="shop")
              rows  bias
        shop
        a        2   0.5
        b        1   2.0
        """
        return metrics(Tables(self, names=[y, score]), funcs, y, score, weight, by, bins)

    def roc(
        self,
        score: KeyLike,
        y: KeyLike,
        weight: KeyLike = None,
        *,
        positive: Hashable = None,
        against: Keys = None,
    ) -> RocCurve:
        """Return the ROC curve of a score, for one table.

        Parameters
        ----------
        score : key
            One number a row, higher for the positive class, or a column for each class. Of two
            columns, the positive one less the other counts. Of more, the positive one counts if
            all lie between 0 and 1. Otherwise they are logits, and its log-odds count.
        y : key
        weight : key, optional
            Weights may be negative.
        positive : name or code, optional
            Needed with more than two classes. Of two, it is the second by default.
        against : name, code or list of them, optional
            The negative classes. By default, all others.

        Returns
        -------
        curve
            It has ``fpr``, ``tpr``, ``thresholds`` and ``auc``, and shows as a plot in Jupyter.
            ``plot(ax=None, log=False, label="")`` draws it. ``at(tpr=)`` gives the ``tpr``,
            ``fpr`` and ``threshold`` of the tightest cut that keeps at least that share, and
            ``at(fpr=)`` those of the loosest that lets at most that share through.

        Examples
        --------
        >>> curve = DSS(score=[0.1, 0.4, 0.35, 0.8], y=[0, 0, 1, 1]).roc("score", "y")
        >>> curve.auc, curve.at(tpr=0.9)
        (0.75, WorkingPoint(tpr=1.0, fpr=0.5, threshold=0.35))
        """
        return roc_curve(sole_table(self), schema_of(self), score, y, weight, positive, against)

    def drift(self, reference: SKDict, *, weight: KeyLike = None) -> "pandas.DataFrame":
        """Compare each column and named feature with that of another set, in chunks. Needs pandas.

        Text, and codes that have class names, are labels, and are matched by name. All distinct
        labels of a column must fit in memory. The distance of numbers is exact up to 131,072
        values in each set, and beyond that within 0.0004 unless weights are negative. A matrix
        of up to 256 unnamed features gets their largest `distance` and `unseen`. The values of
        any other array are pooled.

        Parameters
        ----------
        reference : set
            Such as the training rows.
        weight : tag, optional
            In a table that lacks it, each row counts as one.

        Returns
        -------
        pandas.DataFrame
            The largest ``distance`` comes first: Kolmogorov-Smirnov for numbers and times, and
            total variation for labels. ``unseen`` is the share of labels that `reference` lacks,
            or of numbers outside its range. Both leave out missing values, whose shares are
            ``gaps`` and ``reference_gaps``.

        Examples
        --------
        >>> DSS(shop=["a", "c"], price=[1.0, np.nan]).drift(DSS(shop=["a"], price=[1.0]))
               distance  unseen  gaps  reference_gaps
        shop        0.5     0.5   0.0             0.0
        price       0.0     0.0   0.5             0.0
        """
        if not isinstance(reference, SKDict):
            raise TypeError(
                f"reference must be a set, such as data['train']; got a {type(reference).__name__}."
            )
        return drift(Tables(self), Tables(reference), weight)

    def hist(
        self,
        name: KeyLike,
        *,
        bins: ArrayLike,
        range: tuple[float, float] | None = None,
        weight: KeyLike = None,
        column: int | str | None = None,
    ) -> Histogram:
        """Return the histogram that `plot_hist` draws, for one table. It reads in chunks.

        Parameters
        ----------
        name, bins, range, weight, column
            As for `plot_hist`. For a fit, give the edges or a `range`: without them, far outliers
            go into the end bins.

        Returns
        -------
        histogram
            ``values()`` are the sums of the weights, ``variances()`` those of their squares, and
            ``axes[0].edges`` the edges. With ``flow=True``, the two methods add the sums below and
            above the edges. It follows the UHI protocol, so ``mplhep.histplot`` and ``hist.Hist``
            take it.

        Examples
        --------
        >>> counts = DSS(m=[0.5, 1.5, 1.7], w=[1, 2, 3]).hist("m", bins=[0, 1, 2], weight="w")
        >>> counts.values(), counts.variances()
        (array([1., 5.]), array([ 1., 13.]))
        """
        source = Tables(self)
        return histogram(source, *Feature.named(source, name, column, None, weight), bins, range)

    def plot_hist(
        self,
        name: KeyLike,
        *,
        column: int | str | None = None,
        by: KeyLike = None,
        weight: KeyLike = None,
        bins: ArrayLike = 30,
        range: tuple[float, float] | None = None,
        density: bool = True,
        ratio: KeyLike = curves.USUAL_RATIO,
        stacked: Keys = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Overlay the histograms of a feature in every group, with errors. Needs matplotlib.

        Parameters
        ----------
        name : key
            The feature. Each item of a ragged row counts; NaN and infinity do not.
        column : int or str, optional
            Which feature of a matrix. A column that was stacked is also found by its name alone.
        by : key, optional
            A label column, each class of which gets its own curve. The names that `fuse` gave
            the classes stand for their codes.
        weight : tag, optional
        bins, range
            As for ``np.histogram``: a number or the edges, and the span. Without edges or a span,
            whole numbers get bins of whole widths, and far outliers go into the end bins.
        density : bool
            Give each histogram an area of 1.
        ratio : pair of parts, groups or classes, or None
            A lower panel shows the ratio of their histograms as they are drawn. By default, that
            of ``train`` to ``valid`` where the set has both.
        stacked : list of groups or classes, optional
            Draw the sums of their weights on top of each other, as backgrounds are. `ratio` then
            names one other group, which is drawn as points and divided by the stack. A group
            without a `weight` counts its rows.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
            Those of the histograms.

        Examples
        --------
        >>> DSS(sig=dict(pt=[1.0, 2.0]), bkg=dict(pt=[0.5, 1.0])).plot_hist("pt").get_xlabel()
        'pt'
        """
        feature, title = Feature.named(Tables(self), name, column, by, weight)
        if stacked is not None and weight in self:
            feature = replace(feature, may_lack_weights=True)
        found = histograms(Tables(self), feature, bins, range)
        named = partial(class_tags, schema_of(self).class_names(keyify(by)))
        if stacked is not None:
            points = None if ratio is None or ratio == curves.USUAL_RATIO else named(ratio)
            return curves.draw_stack(found, title, list(map(named, key_list(stacked))), points, ax)
        if ratio and len(key_list(ratio)) != 2:
            raise TypeError(f"ratio must be a pair, unless stacked= is given; got {ratio!r}.")
        pair = list(map(named, key_list(ratio or [])))
        return curves.draw_histograms(found, title, density, pair, ax)

    def plot_features(
        self, names: Keys = None, *, by: KeyLike = None, weight: KeyLike = None, bins: int = 30
    ) -> Array:
        """Draw one small `plot_hist` for each feature. Needs matplotlib.

        Parameters
        ----------
        names : key or list of keys, optional
            Columns or matrices. By default, all that hold numbers.
        by, weight, bins
            As for `plot_hist`.

        Returns
        -------
        array of matplotlib.axes.Axes

        Examples
        --------
        >>> data = DSS(pt=[1.0, 2.0], eta=[0.5, 0.1], y=[0, 1]).stack(["pt", "eta"])
        >>> [ax.get_xlabel() for ax in data.plot_features(by="y").flat]
        ['pt', 'eta']
        """
        source = Tables(self)
        each = every_feature(source, names, [by, weight])
        features = (Feature.named(source, name, column, by, weight) for name, column in each)
        return curves.draw_features([(histograms(source, f, bins, None), t) for f, t in features])

    def plot_counts(self, weight: KeyLike = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the rows of each group and part as bars. Needs matplotlib.

        Parameters
        ----------
        weight : tag, optional
            Adds a panel with the sums of these entries.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
            Those of the row counts.

        Examples
        --------
        >>> DSS(sig=dict(w=[1.0]), bkg=dict(w=[2.0, 3.0])).plot_counts("w").get_xlabel()
        'rows'
        """
        return plots.draw_counts(Tables(self), weight, ax)

    def plot_samples(
        self,
        name: KeyLike,
        n: int = 16,
        *,
        label: KeyLike = None,
        rng: RngLike = None,
        ax: "Axes | Sequence[Axes] | Array | None" = None,
    ) -> Array:
        """Draw a grid of random rows, as images or as series. Needs matplotlib.

        Rows are images if they have two axes longer than 4, or three that end in 1, 3 or 4.

        Parameters
        ----------
        name : key
        n : int
            At most 400, unless `ax` is given.
        label : key, optional
            The column of the titles.
        rng : int, Generator, RandomState or None
        ax : Axes or array of Axes, optional
            One for each row to draw.

        Returns
        -------
        array of matplotlib.axes.Axes

        Examples
        --------
        >>> DSS(image=np.zeros((20, 8, 8))).plot_samples("image", 16).shape
        (2, 8)
        """
        columns = []
        for key in map(keyify, [name] if label is None else [name, label]):
            if not is_leaf(self, key):
                found = listing(map(show, selected_keys(self, key)))
                raise ValueError(f"{show(key)} stands for {found}. Select one group first.")
            columns.append((key, as_column(key, self[key])))
        count = common_length(dict(columns))
        generator = np.random.default_rng(list(as_rng(rng).bytes(8)))
        rows = generator.choice(count, min(count, whole_number("n", n)), replace=False)
        labels = None if label is None else columns[1][1]
        names = object_array(schema_of(self).class_names(keyify(label)))
        if labels is not None and np.isin(read(labels, np.sort(rows)), range(len(names))).all():
            labels = Computed(lambda codes: names[codes.astype(int)], labels)
        return plots.draw_samples(*columns[0], labels, np.sort(rows), ax)
