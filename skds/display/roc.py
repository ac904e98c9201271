"""The curve of true against false positives, as numbers and as a plot."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column
from skds.columns.checks import dense, numeric, weight_column
from skds.columns.convert import in_memory
from skds.display.figures import axes_for, literal
from skds.keys import Key, KeyLike, keyify, listing, name_of, show
from skds.ops.labels import classes_in
from skds.ops.tables import Table
from skds.values import Array, is_missing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RocCurve:
    """The shares of each class's weight with a score at or above each falling threshold."""

    fpr: Array
    tpr: Array
    thresholds: Array
    auc: float
    classes: Sequence[str]  # the negative one, then the positive

    def plot(self, ax: "Axes | None" = None, *, log: bool = False, label: str = "") -> "Axes":
        """Draw the curve, and return its axes. `log` suits a class that must be kept out well."""
        ax = axes_for(ax, figsize=(5, 4.5))
        if not ax.lines:
            chance = np.geomspace(1e-7, 1, 200) if log else np.array([0, 1])
            ax.plot(chance, chance, color="grey", linewidth=1, linestyle=":")
        title = literal(f"{label}, " * bool(label) + f"AUC {self.auc:.3f}")
        ax.plot(self.fpr, self.tpr, linewidth=2.2, label=f" {title}")  # No "_" may start a label.
        if log:
            ax.set_xscale("log", nonpositive="mask")
        lowest = min(self.fpr[self.fpr > 0].min(), 0.1) if log else -0.01
        ax.set(xlim=(lowest, 1.01), ylim=(-0.01, 1.01))
        ax.set_xlabel(literal(f"False positive rate ({self.classes[0]})"), fontsize="large")
        ax.set_ylabel(literal(f"True positive rate ({self.classes[1]})"), fontsize="large")
        ax.grid(alpha=0.3)
        ax.legend(loc="upper left" if log else "lower right", frameon=False, fontsize="large")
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


def _scores(key: Key, column: Column) -> Array:
    scores = in_memory(numeric(key, dense(key, column)))
    if scores.shape[1:] not in ((), (1,), (2,)):
        raise ValueError(
            f"{show(key)} has the shape {scores.shape}, but a ROC curve needs one score a row. "
            "Choose a class's with define()."
        )
    if gaps := int(is_missing(scores).sum()):
        raise ValueError(f"{show(key)} has {gaps} missing values. filter() those rows out.")
    return scores if scores.ndim == 1 else scores[:, -1]


def roc_curve(
    table: Table, score: KeyLike, y: KeyLike, weight: KeyLike, titles: Sequence[object]
) -> RocCurve:
    scores = _scores(*table.column(score))
    classes, codes = classes_in(dict([table.column(y)]))
    if len(classes) != 2:
        raise ValueError(
            f"A ROC curve needs two classes, but {show(table.key(y))} has {len(classes)}: "
            f"{listing(map(repr, classes), 5)}. filter() two, or define() one against the rest."
        )
    named = dict(enumerate(titles))
    names = [
        str(named.get(c, c if isinstance(c, str) else f"{name_of(keyify(y))} = {c}"))
        for c in classes
    ]
    weights = np.ones(table.rows)
    if weight is not None:
        weights = in_memory(weight_column(*table.column(weight))).astype(np.float64)
        if weights.ndim != 1 or not np.isfinite(weights).all():
            raise ValueError(f"{show(table.key(weight))} must hold one finite weight a row.")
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
