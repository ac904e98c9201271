"""Drawing histograms: overlaid, stacked, or one for each feature."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from skds.display.figures import add_legend, axes_for, literal, panel
from skds.display.histograms import Curve, Histograms
from skds.errors import warn
from skds.keys import KeyLike, keyify, listing, name_of, show
from skds.values import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_RATIO = ("train", "valid")
_MARKERS = "os^vD"
_PANELS_ACROSS = 4


def _heights(sums: Array, edges: Array, density: bool) -> tuple[Array, Array]:
    scale = np.diff(edges) * (sums[0].sum() or 1) if density else 1
    return sums[0] / scale, np.sqrt(sums[1]) / abs(scale)


def _ratios(curves: Sequence[Curve], ratio: Sequence[KeyLike] | None) -> dict[Curve, Curve]:
    """For each curve that has the first tags of `ratio`, its like with the second."""
    if not ratio:
        return {}
    top, bottom = map(keyify, ratio)
    pairs = {
        curve: other
        for curve in curves
        for other in curves
        if top <= curve.tags and other is not curve and other.tags == curve.tags - top | bottom
    }
    if not pairs and tuple(ratio) != USUAL_RATIO:
        warn(f"No two histograms differ just in {show(top)} and {show(bottom)}: no ratio.")
    return pairs


def draw_histograms(
    found: Histograms, title: str, density: bool, ratio: Sequence[KeyLike] | None, ax: "Axes | None"
) -> "Axes":
    ax, edges = axes_for(ax), found.edges
    middles = (edges[:-1] + edges[1:]) / 2
    pairs = _ratios(list(found.sums), ratio)
    lower = panel(ax, "bottom", 0.3, sharex=ax) if pairs else None
    handles = {}
    for i, name in enumerate(dict.fromkeys(curve.title for curve in found.sums)):
        colour = f"C{i}"
        for j, curve in enumerate(curve for curve in found.sums if curve.title == name):
            heights, errors = _heights(found.sums[curve], edges, density)
            label = ", ".join(filter(None, [name, name_of(curve.part)]))
            marker = _MARKERS[(j - 1) % len(_MARKERS)]
            if j == 0:
                handles[label] = ax.stairs(heights, edges, color=colour, linewidth=1.4)
                band = {"fill": True, "color": colour, "alpha": 0.25, "linewidth": 0}
                ax.stairs(heights + errors, edges, baseline=heights - errors, **band)
            else:
                style = {"fmt": marker, "color": colour, "markersize": 3, "elinewidth": 0.8}
                handles[label] = ax.errorbar(middles, heights, errors, **style)
            if lower is not None and curve in pairs:
                _draw_ratio(
                    lower, edges, [found.sums[curve], found.sums[pairs[curve]]], colour, marker
                )
    ax.set_ylabel("density" if density else "sum of weights")
    add_legend(ax, handles)
    _note_outliers(ax, found.beyond)
    if lower is not None:
        _finish_ratio(ax, lower, " / ".join(name_of(keyify(tags)) for tags in ratio or ()))
    (lower or ax).set_xlabel(literal(title))
    return ax


def _note_outliers(ax: "Axes", beyond: Array) -> None:
    for count, side, word in zip(
        beyond.tolist(), ("left", "right"), ("lower", "higher"), strict=True
    ):
        if count:
            ax.set_title(f"with {count:,} {word} in the end bin", loc=side, fontsize="x-small")


def _finish_ratio(ax: "Axes", lower: "Axes", title: str) -> None:
    ratios = np.concatenate([np.asarray(line.get_ydata(), float) for line in lower.lines])
    typical = np.quantile(ratios[np.isfinite(ratios)], 0.9) if np.isfinite(ratios).any() else 1
    lower.axhline(1, color="grey", linewidth=0.8)
    lower.set(ylim=(0, max(2, 1.2 * typical)), ylabel=literal(title))
    lower.locator_params(axis="y", nbins=4, prune="upper")
    ax.tick_params(labelbottom=False)


def _draw_ratio(ax: "Axes", edges: Array, sums: list[Array], colour: str, marker: str) -> None:
    (top, top_error), (bottom, bottom_error) = (_heights(s, edges, density=True) for s in sums)
    bottom = np.where(bottom == 0, np.nan, bottom)
    ratio = top / bottom
    errors = np.hypot(top_error, ratio * bottom_error) / abs(bottom)
    middles = (edges[:-1] + edges[1:]) / 2
    ax.errorbar(middles, ratio, errors, fmt=marker, color=colour, markersize=2.5, elinewidth=0.8)


def _summed(found: Histograms, name: KeyLike) -> Array:
    """All curves of a group or class, over its parts."""
    own = [sums for curve, sums in found.sums.items() if keyify(name) <= curve.tags]
    if not own:
        known = listing(dict.fromkeys(name_of(curve.tags) for curve in found.sums))
        raise KeyError(f"There is no histogram of {show(keyify(name))}, only of {known}.")
    return np.sum(own, axis=0)


def draw_stack(
    found: Histograms, title: str, stacked: Sequence[KeyLike], ratio: KeyLike, ax: "Axes | None"
) -> "Axes":
    """The `stacked` groups on top of each other, `ratio` as points, and any others as lines."""
    layers = {name_of(keyify(name)): _summed(found, name) for name in stacked}
    points = None if ratio is None else _summed(found, ratio)
    ax = axes_for(ax)
    edges = found.edges
    handles = {}
    total = np.zeros((2, len(found.edges) - 1))
    for name, sums in layers.items():
        handles[name] = ax.stairs(total[0] + sums[0], edges, baseline=total[0], fill=True)
        total = total + sums
    error, hatched = np.sqrt(total[1]), {"hatch": "////", "color": "grey", "linewidth": 0}
    ax.stairs(total[0] + error, edges, baseline=total[0] - error, **hatched)
    drawn = [keyify(name) for name in (*stacked, *([] if ratio is None else [ratio]))]
    others = (c.tags - c.part for c in found.sums if not any(tags <= c.tags for tags in drawn))
    for i, tags in enumerate(dict.fromkeys(others), len(layers)):
        handles[name_of(tags)] = ax.stairs(_summed(found, tags)[0], edges, color=f"C{i}", lw=1.6)
    lower = None
    if points is not None:
        name, middles = name_of(keyify(ratio)), (edges[:-1] + edges[1:]) / 2
        style = {"fmt": "o", "color": "black", "markersize": 3, "elinewidth": 0.8}
        handles[name] = ax.errorbar(middles, points[0], np.sqrt(points[1]), **style)
        lower = panel(ax, "bottom", 0.3, sharex=ax)
        expected = np.where(total[0] > 0, total[0], np.nan)
        spread = np.nan_to_num(error / expected)
        lower.stairs(1 + spread, edges, baseline=1 - spread, **hatched)
        lower.errorbar(middles, points[0] / expected, np.sqrt(points[1]) / expected, **style)
        _finish_ratio(ax, lower, f"{name} / stack")
    ax.set_ylabel("sum of weights")
    add_legend(ax, handles)
    _note_outliers(ax, found.beyond)
    (lower or ax).set_xlabel(literal(title))
    return ax


def draw_features(found: Sequence[tuple[Histograms, str]]) -> Array:
    across = min(len(found), _PANELS_ACROSS)
    down = math.ceil(len(found) / across)
    grid = axes_for(None, nrows=down, ncols=across, figsize=(3 * across, 2.3 * down), squeeze=False)
    for i, (cell, (histograms, title)) in enumerate(zip(grid.flat, found, strict=False)):
        draw_histograms(histograms, title, True, None, cell).set(ylabel="", yticks=[])
        if i and cell.get_legend():
            cell.get_legend().remove()
    for cell in grid.flat[len(found) :]:
        cell.set_axis_off()
    return grid
