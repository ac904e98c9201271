"""Drawing the sizes of groups, and sample rows."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from skds.columns.base import Column, read
from skds.columns.checks import numeric, weight_column
from skds.columns.convert import as_column, has_rows
from skds.columns.reading import chunks
from skds.display.figures import add_legend, axes_for, literal, panel
from skds.display.grouping import grouped
from skds.display.histograms import refuse_crowding
from skds.keys import Key, KeyLike, keyify, name_of, show
from skds.ops.tables import Tables, common_length
from skds.skdict import Value, selected_keys
from skds.values import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SAMPLES = 400


def draw_counts(source: Tables, weight: KeyLike, ax: "Axes | None") -> "Axes":
    data, parts = source.data, source.part_tags
    if weight is None:
        groups = grouped(source, (key for key, value in data.items() if has_rows(value))).items()
        rows = {g: common_length({k: as_column(k, data[k]) for k in keys}) for g, keys in groups}
        return _bars(axes_for(ax), rows, parts, "rows")
    keys = selected_keys(data, weight)
    columns = {key - keyify(weight): weight_column(key, data[key]) for key in keys}
    sums = {g: sum(b.sum(dtype=np.float64) for (b,) in chunks(c)) for g, c in columns.items()}
    ax = axes_for(ax, figsize=(8, 3.2))
    right = panel(ax, "right", 1, sharey=ax)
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
    ax.set_yticks(range(len(groups)), [literal(name_of(group) or "all") for group in groups])
    ax.set(xlabel=title, ylim=(len(groups) - 0.5, -0.5), xmargin=0.18)
    ax.locator_params(axis="x", nbins=5)
    if legend:
        add_legend(ax, handles)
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
    if ax is None and len(rows) > _MOST_SAMPLES:
        raise ValueError(
            f"{len(rows):,} samples are too many for one figure. Ask for at most {_MOST_SAMPLES}."
        )
    if ax is None:
        across = min(len(rows), 8 if is_image else 4)
        down = math.ceil(len(rows) / across)
        size = (across * 1.1, down * 1.3) if is_image else (across * 2.2, down * 1.7)
        ax = axes_for(
            None, nrows=down, ncols=across, figsize=size, squeeze=False, sharey=not is_image
        )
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
            literal(f"{title:.4g}" if isinstance(title, float) else title), fontsize="small"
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
