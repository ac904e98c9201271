"""The methods that show and check a set."""

from collections.abc import Sequence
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
from skds.display.histograms import Feature, class_tags, every_feature, histograms
from skds.display.overview import overview
from skds.display.roc import RocCurve, roc_curve
from skds.display.summary import Summary, describe
from skds.keys import KeyLike, Keys, key_list, keyify, listing, show
from skds.ops.leaks import leaks
from skds.ops.tables import Tables, common_length, table_of
from skds.randomness import RngLike, as_rng
from skds.schema import schema_of
from skds.sets.base import RowSet
from skds.skdict import Value, is_leaf, selected_keys
from skds.values import Array, object_array

if TYPE_CHECKING:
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

    def roc(self, score: KeyLike, y: KeyLike, weight: KeyLike = None) -> RocCurve:
        """Return the ROC curve of a score, for one table with two classes.

        Parameters
        ----------
        score : key
            Higher for the second class. Of two columns, the second counts.
        y : key
        weight : key, optional
            Weights may be negative.

        Returns
        -------
        curve
            It has ``fpr``, ``tpr``, ``thresholds`` and ``auc``, and shows as a plot in Jupyter.
            ``plot(ax=None, log=False, label="")`` draws it.

        Examples
        --------
        >>> DSS(score=[0.1, 0.4, 0.35, 0.8], y=[0, 0, 1, 1]).roc("score", "y").auc
        0.75
        """
        return roc_curve(table_of(self), score, y, weight, schema_of(self).class_names(keyify(y)))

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
            Where the set has both, a lower panel shows the ratio of their densities.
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
