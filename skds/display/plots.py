"""Drawing with matplotlib, which is imported on first use."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.caution import warn
from skds.columns.base import Column, read
from skds.columns.checks import numeric, weight_column
from skds.columns.convert import as_column, has_rows
from skds.columns.reading import chunks
from skds.display.grouping import facts_of, grouped
from skds.display.histograms import Curve, Histograms, refuse_crowding
from skds.keys import Key, KeyLike, keyify, name_of, show
from skds.ops.tables import Tables, common_length
from skds.skdict import Value, selected_keys
from skds.values import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_RATIO = ("train", "valid")
_MARKERS = "os^vD"


def _axes(ax: "Axes | None", **figure: object) -> "Axes":
    if ax is not None:
        return ax
    return optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1]


def _literal(text: object) -> str:
    """matplotlib reads what stands between dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def _legend(ax: "Axes", handles: Mapping[str, object]) -> None:
    if any(handles):
        # Set afterwards, since matplotlib hides a label that starts with an underscore.
        legend = ax.legend(handles.values(), [" "] * len(handles), frameon=False, fontsize="small")
        for text, label in zip(legend.get_texts(), handles, strict=True):
            text.set_text(_literal(label))


def _panel(ax: "Axes", side: str, size: float, **share: object) -> "Axes":
    """Give the bottom or the right of `ax` to new axes."""
    spec = ax.get_subplotspec()
    if spec is None:
        bounds = (0, -size - 0.05, 1, size) if side == "bottom" else (1.05, 0, size, 1)
        return ax.inset_axes(bounds, **share)
    if side == "bottom":
        cells = spec.subgridspec(2, 1, height_ratios=[1, size], hspace=0.03)
    else:
        cells = spec.subgridspec(1, 2, width_ratios=[1, size], wspace=0.05)
    ax.set_subplotspec(cells[0])
    return ax.figure.add_subplot(cells[1], **share)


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
    ax, edges = _axes(ax), found.edges
    middles = (edges[:-1] + edges[1:]) / 2
    pairs = _ratios(list(found.sums), ratio)
    lower = _panel(ax, "bottom", 0.3, sharex=ax) if pairs else None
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
    _legend(ax, handles)
    _note_outliers(ax, found.beyond)
    if lower is not None:
        _finish_ratio(ax, lower, " / ".join(name_of(keyify(tags)) for tags in ratio or ()))
    (lower or ax).set_xlabel(_literal(title))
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
    lower.set(ylim=(0, max(2, 1.2 * typical)), ylabel=_literal(title))
    lower.locator_params(axis="y", nbins=4, prune="upper")
    ax.tick_params(labelbottom=False)


def _draw_ratio(ax: "Axes", edges: Array, sums: list[Array], colour: str, marker: str) -> None:
    (top, top_error), (bottom, bottom_error) = (_heights(s, edges, density=True) for s in sums)
    bottom = np.where(bottom == 0, np.nan, bottom)
    ratio = top / bottom
    errors = np.hypot(top_error, ratio * bottom_error) / abs(bottom)
    middles = (edges[:-1] + edges[1:]) / 2
    ax.errorbar(middles, ratio, errors, fmt=marker, color=colour, markersize=2.5, elinewidth=0.8)


def draw_counts(source: Tables, weight: KeyLike, ax: "Axes | None") -> "Axes":
    data, parts = source.data, source.parts.tags
    if weight is None:
        facts = {key: facts_of(value) for key, value in data.items() if has_rows(value)}
        groups = grouped(facts, source.parts).items()
        rows = {g: common_length({k: as_column(k, data[k]) for k in keys}) for g, keys in groups}
        return _bars(_axes(ax), rows, parts, "rows")
    keys = selected_keys(data, weight)
    columns = {key - keyify(weight): weight_column(key, data[key]) for key in keys}
    sums = {g: sum(b.sum(dtype=np.float64) for (b,) in chunks(c)) for g, c in columns.items()}
    ax = _axes(ax, figsize=(8, 3.2))
    right = _panel(ax, "right", 1, sharey=ax)
    _bars(ax, {group: len(column) for group, column in columns.items()}, parts, "rows")
    _bars(right, sums, parts, "sum of weights", legend=False).tick_params(labelleft=False)
    return ax


def _bars(
    ax: "Axes", sizes: Mapping[Key, float], parts: Key, title: str, legend: bool = True
) -> "Axes":
    groups = list(dict.fromkeys(place - parts for place in sizes))
    splits = list(dict.fromkeys(place & parts for place in sizes))
    refuse_crowding(len(splits))
    height, handles = 0.8 / max(1, len(splits)), {}
    for i, split in enumerate(splits):
        found = {j: sizes[g | split] for j, g in enumerate(groups) if g | split in sizes}
        centres = np.array(list(found)) - 0.4 + (i + 0.5) * height
        handles[name_of(split)] = bars = ax.barh(centres, list(found.values()), height)
        labels = [f"{v:,.0f}" if abs(v) >= 1000 else f"{v:.3g}" for v in found.values()]
        ax.bar_label(bars, labels, padding=2, fontsize="small")
    ax.set_yticks(range(len(groups)), [_literal(name_of(group) or "all") for group in groups])
    ax.set(xlabel=title, ylim=(len(groups) - 0.5, -0.5), xmargin=0.18)
    ax.locator_params(axis="x", nbins=5)
    if legend:
        _legend(ax, handles)
    return ax


def draw_samples(
    key: Key, column: Column, labels: "Column | None", rows: Array, ax: Value
) -> Array:
    shape = numeric(key, column).shape[1:]
    is_image = None not in shape and (
        (len(shape) == 2 and min(shape) > 4) or (len(shape) == 3 and shape[2] in (1, 3, 4))
    )
    if not len(rows) or not (is_image or len(shape) in (1, 2)):
        raise ValueError(f"{show(key)} has shape {column.shape}: no images, and no series.")
    if ax is None:
        across = min(len(rows), 8 if is_image else 4)
        down = math.ceil(len(rows) / across)
        size = (across * 1.1, down * 1.3) if is_image else (across * 2.2, down * 1.7)
        ax = _axes(None, nrows=down, ncols=across, figsize=size, squeeze=False, sharey=not is_image)
    cells = np.ravel(np.array(ax, dtype=object))
    rows = rows[: len(cells)]
    titles = [f"row {row}" for row in rows] if labels is None else read(labels, rows).tolist()
    for cell, sample, title in zip(cells, read(column, rows), titles, strict=False):
        if is_image:
            cell.imshow(_displayable(sample), cmap="gray")
            cell.set_axis_off()
        else:
            cell.plot(sample, linewidth=1)
            cell.tick_params(labelsize="small")
        cell.set_title(
            _literal(f"{title:.4g}" if isinstance(title, float) else title), fontsize="small"
        )
    for cell in cells[len(rows) :]:
        cell.set_axis_off()
    return ax


def _displayable(image: Array) -> Array:
    if image.dtype == np.uint8:
        return image
    image = image.astype(np.float64)
    low, high = np.nanmin(image), np.nanmax(image)
    return image if 0 <= low <= high <= 1 else (image - low) / (high - low or 1)
