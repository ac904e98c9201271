"""The curve of true against false positives, as numbers and as a plot."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column
from skds.columns.checks import dense, numeric, weight_column
from skds.columns.convert import in_memory
from skds.display.figures import axes_for, literal
from skds.display.segments import class_name
from skds.keys import Key, KeyLike, Keys, key_list, keyify, listing, name_of, show
from skds.ops.labels import classes_in
from skds.ops.tables import Table
from skds.schema import Schema
from skds.skdict import Value
from skds.values import Array, is_missing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATES = ("False positive rate", "True positive rate")
_ROUNDING = 1e-12  # of the sums of weights


class WorkingPoint(NamedTuple):
    """The rates of the rows with a score at or above a threshold."""

    tpr: float
    fpr: float
    threshold: float


@dataclass(frozen=True, eq=False, repr=False)
class RocCurve:
    """The shares of each class's weight with a score at or above each falling threshold."""

    fpr: Array
    tpr: Array
    thresholds: Array
    auc: float
    classes: Sequence[str]  # the negative one, then the positive

    def at(self, *, tpr: float | None = None, fpr: float | None = None) -> WorkingPoint:
        """Return the tightest cut that keeps at least `tpr`, or the loosest with at most `fpr`."""
        rates = [rate for rate in (tpr, fpr) if rate is not None]
        if len(rates) != 1:
            raise TypeError("Give either tpr= or fpr=.")
        if not 0 <= (rate := rates[0]) <= 1:
            raise ValueError(f"A rate lies between 0 and 1, got {rate}.")
        if tpr is None:
            place = np.flatnonzero(self.fpr <= rate + _ROUNDING * rate)[-1]
        else:
            place = np.flatnonzero(self.tpr >= rate - _ROUNDING * rate)[0]
        return WorkingPoint(*(float(v[place]) for v in (self.tpr, self.fpr, self.thresholds)))

    def plot(self, ax: "Axes | None" = None, *, log: bool = False, label: str = "") -> "Axes":
        """Draw the curve, and return its axes. `log` suits a class that must be kept out well."""
        ax = axes_for(ax, figsize=(5, 4.5))
        if not ax.lines:
            chance = np.geomspace(1e-7, 1, 200) if log else np.array([0, 1])
            ax.plot(chance, chance, color="grey", linewidth=1, linestyle=":")
        is_first = len(ax.lines) == 1
        label = label or f"{self.classes[1]} against {self.classes[0]}"
        title = literal(f"{label}, AUC {self.auc:.3f}")
        ax.plot(self.fpr, self.tpr, linewidth=2.2, label=f" {title}")  # No "_" may start a label.
        if log:
            ax.set_xscale("log", nonpositive="mask")
        lowest = min(self.fpr[self.fpr > 0].min(), 0.1) if log else -0.01
        if not is_first and ax.get_xlim()[0] > 0:
            lowest = min(lowest, ax.get_xlim()[0])
        ax.set(xlim=(lowest, 1.01), ylim=(-0.01, 1.01))
        for axis, rate, name in zip((ax.xaxis, ax.yaxis), _RATES, self.classes, strict=True):
            # An axis names a class only while that is true of all its curves.
            named = literal(f"{rate} ({name})")
            is_shared = axis.get_label_text().startswith(rate) and axis.get_label_text() != named
            axis.set_label_text(rate if is_shared else named, fontsize="large")
        ax.grid(alpha=0.3)
        ax.legend(loc="upper left" if log else "lower right", frameon=False)
        return ax

    def _repr_png_(self) -> bytes | None:
        if find_spec("matplotlib") is None:
            return None
        # Not through pyplot, which would show the figure a second time.
        figure = optional_module("matplotlib.figure", "plot").Figure((5, 4.5), layout="constrained")
        self.plot(figure.subplots())
        figure.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()

    def __repr__(self) -> str:
        return f"<ROC curve of {self.classes[1]} against {self.classes[0]}, AUC {self.auc:.4f}>"


class _Classes:
    """The classes that a label column holds, in sorted order."""

    def __init__(self, table: Table, y: KeyLike, schema: Schema) -> None:
        self._key, column = table.column(y)
        self._tag = name_of(keyify(y))
        self.values, self.codes = classes_in({self._key: column})
        listed = schema.meaning(self._key).classes or schema.features_of(self._key, column.shape)
        self._names = [class_name(value, listed) for value in self.values]

    def title(self, place: int) -> str:
        name = self._names[place]
        return name if isinstance(name, str) else f"{self._tag} = {name}"

    def _listing(self) -> str:
        return listing(map(repr, self._names), 8)

    def _place_of(self, given: Value) -> int:
        for known in (self._names, self.values):
            if given in known:
                return known.index(given)
        raise KeyError(f"No row of {show(self._key)} is {given!r}. It has {self._listing()}.")

    def sides(self, positive: Value, against: Keys) -> tuple[int, list[int]]:
        """Return the place of the positive class, and those of the negative ones."""
        places = range(len(self.values))
        if len(places) < 2 or (len(places) > 2 and positive is None):
            raise ValueError(
                f"A ROC curve needs two classes, but {show(self._key)} has {len(places)}: "
                f"{self._listing()}.{' Choose one with positive=.' * (len(places) > 2)}"
            )
        others = [] if against is None else sorted(set(map(self._place_of, key_list(against))))
        chosen = int(others != [1]) if positive is None else self._place_of(positive)
        if chosen in others or (against is not None and not others):
            raise ValueError(f"against= must name other classes than {self._names[chosen]!r}.")
        return chosen, others or [place for place in places if place != chosen]

    def column_of(self, place: int, key: Key, width: int, features: list[str]) -> int:
        """Find a class's column of the scores: by its name, its code or else its sorted place."""
        if str(self._names[place]) in features:
            return features.index(str(self._names[place]))
        if not any(str(name) in features for name in self._names):
            if all(value in range(width) for value in self.values):
                return int(self.values[place])
            if len(self.values) == width:
                return place
        raise ValueError(
            f"{show(key)} has {listing(features) or width} as columns, and none is known to be "
            f"that of {self._names[place]!r}. Choose it with define()."
        )


def _scores(key: Key, column: Column, schema: Schema, classes: _Classes, positive: int) -> Array:
    """Give one score a row, which is higher for the positive class."""
    scores = in_memory(numeric(key, dense(key, column)))
    if scores.ndim > 2:
        raise ValueError(
            f"{show(key)} has the shape {scores.shape}, but a ROC curve needs one score a row, or "
            "one for each class. Choose it with define()."
        )
    if scores.shape[1:] > (1,):
        width = scores.shape[1]
        place = classes.column_of(positive, key, width, schema.features_of(key, scores.shape))
        if width > 2 and not ((scores < 0) | (scores > 1)).any():
            scores = scores[:, place]
        else:
            # A logit means nothing without the others. For two, this is just their difference.
            with np.errstate(invalid="ignore"):
                others = np.logaddexp.reduce(np.delete(scores, place, 1).astype(float), axis=1)
                scores = scores[:, place].astype(float) - others
    if gaps := int(is_missing(scores).sum()):
        raise ValueError(f"{show(key)} has {gaps} missing values. filter() those rows out.")
    return scores.reshape(-1)


def roc_curve(
    table: Table,
    schema: Schema,
    score: KeyLike,
    y: KeyLike,
    weight: KeyLike,
    positive: Value,
    against: Keys,
) -> RocCurve:
    classes = _Classes(table, y, schema)
    chosen, others = classes.sides(positive, against)
    scores = _scores(*table.column(score), schema, classes, chosen)
    is_rest = against is None and len(others) > 1
    names = [
        "the rest" if is_rest else listing(map(classes.title, others), 3),
        classes.title(chosen),
    ]
    codes = classes.codes == chosen
    weights = np.ones(table.rows)
    if weight is not None:
        weights = in_memory(weight_column(*table.column(weight))).astype(np.float64)
        if weights.ndim != 1 or not np.isfinite(weights).all():
            raise ValueError(f"{show(table.key(weight))} must hold one finite weight a row.")
    weights = weights * np.isin(classes.codes, [chosen, *others])
    for name, total in zip(names, np.bincount(codes, weights), strict=True):
        if total <= 0:
            raise ValueError(f"The weights of {name} sum to {total:g}, so it has no rates.")

    order = np.argsort(scores)[::-1]
    order = order[weights[order] != 0]
    scores, weights, codes = scores[order], weights[order], codes[order]
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))  # Equal scores pass together.
    sums = [np.append(0, np.cumsum(weights * (codes == code))[ends]) for code in (0, 1)]
    fpr, tpr = (own / own[-1] for own in sums)
    auc = float(np.diff(fpr) @ (tpr[1:] + tpr[:-1]) / 2)  # Negative weights may run it backwards.
    return RocCurve(fpr, tpr, np.append(np.inf, scores[ends]), auc, names)
