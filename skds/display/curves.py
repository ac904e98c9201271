"""Drawing histograms: overlaid, stacked, or one for each feature."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.display.figures import add_legend, axes_for, literal, panel
from skds.display.histograms import Curve, Histograms
from skds.keys import KeyLike, keyify, listing, name_of, show
from skds.values import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_RATIO = ("train", "valid")
_MARKERS = "os^vD"
_PANELS_ACROSS = 4
_BAND = "statistical error"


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
        raise KeyError(
            f"No two histograms differ just in {show(top)} and {show(bottom)}. There are "
            f"{listing(name_of(curve.tags) or 'all rows' for curve in curves)}. Name two parts, "
            "groups or classes, or pass ratio=None."
        )
    return pairs


def draw_histograms(
    found: Histograms, title: str, density: bool, ratio: Sequence[KeyLike] | None, ax: "Axes | None"
) -> "Axes":
    pairs = _ratios(list(found.sums), ratio)
    ax, edges = axes_for(ax), found.edges
    middles = (edges[:-1] + edges[1:]) / 2
    lower = panel(ax, "bottom", 0.3, sharex=ax) if pairs else None
    handles, ratios = {}, []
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
                below = _heights(found.sums[pairs[curve]], edges, density)
                ratios.append(_divided(heights, errors, *below))
                style = {"fmt": marker, "color": colour, "markersize": 2.5, "elinewidth": 0.8}
                lower.errorbar(middles, *ratios[-1], **style)
    if handles:
        patch = optional_module("matplotlib.patches", "plot").Patch
        handles[_BAND] = patch(color="grey", alpha=0.25, linewidth=0)
    ax.set_ylabel("density" if density else "sum of weights")
    add_legend(ax, handles)
    _note_outliers(ax, found.beyond)
    if lower is not None:
        fraction = " / ".join(name_of(keyify(tags)) for tags in ratio or ())
        _finish_ratio(ax, lower, fraction, *np.concatenate(ratios, axis=1))
    (lower or ax).set_xlabel(literal(title))
    return ax


def _note_outliers(ax: "Axes", beyond: Array) -> None:
    for count, side, word in zip(
        beyond.tolist(), ("left", "right"), ("lower", "higher"), strict=True
    ):
        if count:
            ax.set_title(f"with {count:,} {word} in the end bin", loc=side, fontsize="x-small")


def _divided(
    top: Array, top_error: Array, bottom: Array, bottom_error: Array
) -> tuple[Array, Array]:
    bottom = np.where(bottom == 0, np.nan, bottom)
    ratio = top / bottom
    return ratio, np.hypot(top_error, ratio * bottom_error) / abs(bottom)


def _finish_ratio(ax: "Axes", lower: "Axes", title: str, ratios: Array, errors: Array) -> None:
    """Fit the panel to 1 and the ratios. Far ones that may be chance get an arrow at its edge."""
    middles = np.concatenate([np.asarray(bars[0].get_xdata(), float) for bars in lower.containers])
    is_known = np.isfinite(ratios)
    middles, ratios, errors = middles[is_known], ratios[is_known], errors[is_known]
    low, high = 1.0, 1.0
    if len(ratios):
        centre, usual = np.median(ratios), np.median(errors)
        is_chance = (errors > 3 * usual) & (abs(ratios - centre) < 2 * errors)
        low = min(low, ratios[~is_chance].min() - usual)
        high = max(high, ratios[~is_chance].max() + usual)
    margin = 0.12 * (high - low) or 0.1
    low, high = low - margin, high + margin
    lower.axhline(1, color="grey", linewidth=0.8)
    for is_off, edge, marker in ((ratios < low, low, 7), (ratios > high, high, 6)):
        if is_off.any():
            lower.plot(middles[is_off], [edge] * is_off.sum(), marker=marker, ls="", color="grey")
    lower.set(ylim=(low, high), ylabel=literal(title))
    lower.locator_params(axis="y", nbins=4, prune="upper")
    ax.tick_params(labelbottom=False)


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
    handles[_BAND] = ax.stairs(total[0] + error, edges, baseline=total[0] - error, **hatched)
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
        ratios = points[0] / expected, np.sqrt(points[1]) / expected
        lower.errorbar(middles, *ratios, **style)
        _finish_ratio(ax, lower, f"{name} / stack", *ratios)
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
        elif legend := cell.get_legend():  # A small panel has no empty corner for it.
            cell.set_ylim(top=cell.get_ylim()[1] * (1 + 0.17 * min(len(legend.get_texts()), 6)))
            legend.set_loc("upper right")
    for cell in grid.flat[len(found) :]:
        cell.set_axis_off()
    return grid
