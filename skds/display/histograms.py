"""Weighted histograms of one feature, filled in chunks."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BINS, whole_number
from skds.columns.base import Block, Column
from skds.columns.checks import numeric, weight_column
from skds.columns.convert import as_column, has_rows
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks
from skds.display.grouping import grouped
from skds.display.uhi import Axis, Histogram
from skds.keys import (
    Key,
    KeyLike,
    Keys,
    key_list,
    keyify,
    listing,
    name_of,
    renamed,
    show,
    suggestion,
)
from skds.ops.accumulators import Quantiles
from skds.ops.labels import class_columns
from skds.ops.tables import Tables, members
from skds.skdict import Value
from skds.values import Array, is_real

_MOST_CURVES = 20
_MOST_PANELS = 100
_FENCE = 2  # how far an outlier lies from the central 90%, in units of their span


class Curve(NamedTuple):
    """What one histogram is of."""

    group: Key
    part: Key
    label: tuple[Hashable, ...]  # its class, if classes are told apart
    title: str

    @property
    def tags(self) -> Key:
        return self.group.union(self.part, self.label)


@dataclass(frozen=True)
class Feature:
    """The arguments of ``DSS.plot_hist`` that say what is counted."""

    name: KeyLike
    column: int | None
    by: KeyLike
    weight: KeyLike
    is_last_axis: bool = False  # whether `column` counts along that, and not through a flat row
    may_lack_weights: bool = False  # as measured data do beside simulations

    @classmethod
    def named(
        cls, source: Tables, name: KeyLike, column: int | str | None, by: KeyLike, weight: KeyLike
    ) -> "tuple[Feature, str]":
        """With its title. A column that was stacked away is found in its matrix."""
        if column is None and name not in source.data:
            own = name_of(keyify(name))
            stacked = (key for key, m in source.schema.meanings.items() if own in m.features)
            holders = [key - source.group_of(key) for key in stacked]
            name, column = (holders[0], own) if holders else (name, None)
        names, title = features_in(source, name), name_of(keyify(name))
        if isinstance(column, str):
            if column not in names:
                raise KeyError(
                    f"{title} has no feature {column!r}.{suggestion([column], names)} Its named "
                    f"features are: {listing(names) or 'none'}."
                )
            column = names.index(column)
        if column is not None:
            title = names[column] if -len(names) <= column < len(names) else f"{title}[{column}]"
        return cls(name, column, by, weight, bool(names)), title

    def pieces(self, source: Tables) -> Iterator[tuple[Curve, Array, Array]]:
        """Finite values and their weights."""
        columns = members(source.data, self.name)
        beside = {
            key: source.column_beside(key, self.name, self.by)
            for key in columns
            if self.by is not None
        }
        classes = class_columns(dict(beside.values()))
        titles: dict[Hashable, Value] = dict(enumerate(source.schema.class_names(keyify(self.by))))
        for key, column in columns.items():
            part = source.part_of(key) - keyify(self.name)
            group = key - keyify(self.name) - part
            is_bare = self.may_lack_weights and source.beside(key, self.name, self.weight) is None
            weight = None if is_bare else self.weight
            aligned = [numeric(key, column), *weights_beside(source, key, self.name, weight)]
            for blocks in chunks(*aligned, *([classes[beside[key][0]]] if beside else []), widen=4):
                for label, rows in _classes(blocks.pop() if beside else None):
                    values, weights = weighted_items(*(block[rows] for block in blocks))
                    values, weights = self._chosen(key, values, weights)
                    keep = np.isfinite(values)
                    names = [str(titles.get(n, f"{name_of(keyify(self.by))} = {n}")) for n in label]
                    title = ", ".join(filter(None, [name_of(group), *names]))
                    curve = Curve(group, part, tuple(titles.get(n, n) for n in label), title)
                    yield curve, values[keep], finite_weights(key, weights[keep])

    def _chosen(self, key: Key, values: Array, weights: Array) -> tuple[Array, Array]:
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        if self.is_last_axis and values.ndim > 2:
            flat = flat.reshape(-1, values.shape[-1])
            weights = weights.repeat(math.prod(values.shape[1:-1]))
        width = flat.shape[1]
        if (self.column is None and width != 1) or not -width <= (self.column or 0) < width:
            raise ValueError(f"{show(key)} has {width} features: choose one with column=.")
        return flat[:, self.column or 0].astype(np.float64), weights


def features_in(source: Tables, name: KeyLike) -> list[str]:
    """The names of the columns of a matrix, if they are known."""
    key, column = next(iter(members(source.data, name).items()))
    return source.schema.features_of(key, column.shape)


def every_feature(source: Tables, names: Keys, left_out: Keys) -> list[tuple[KeyLike, int | None]]:
    """Each feature of the columns `names`, or of all that hold numbers and differ in name."""
    if names is None:
        counted = (key for key, value in source.data.items() if has_rows(value))
        real = (
            k - g
            for g, keys in grouped(source, counted).items()
            for k in keys
            if is_real(as_column(k, source.data[k]).dtype)
        )
        names = [
            name for name in dict.fromkeys(real) if name not in map(keyify, key_list(left_out))
        ]
    found: list[tuple[KeyLike, int | None]] = []
    for name in key_list(names):
        shape = (
            next(iter(members(source.data, name).values())).shape if name in source.data else (0,)
        )
        width = shape[-1] if len(shape) > 1 else None
        found += [(name, None)] if width is None else [(name, i) for i in range(width)]
    if not 0 < len(found) <= _MOST_PANELS:
        raise ValueError(f"There are {len(found)} features to draw. Name 1 to {_MOST_PANELS}.")
    return found


def _classes(labels: Array | None) -> list[tuple[tuple[Hashable, ...], Array | slice]]:
    if labels is None:
        return [((), slice(None))]
    names, codes = np.unique(labels, return_inverse=True)
    refuse_crowding(len(names))
    return [((name,), codes == code) for code, name in enumerate(names.tolist())]


def class_tags(names: Sequence[Hashable], given: KeyLike) -> KeyLike:
    """A group or class as the curves know it, which is by its name where it has one."""
    codes = {code: name for code, name in enumerate(names) if code not in names}
    return renamed(keyify(given), codes) if keyify(given) & codes.keys() else given


def refuse_crowding(curves: int) -> None:
    if curves > _MOST_CURVES:
        raise ValueError(f"{curves} curves are more than {_MOST_CURVES}. Select fewer with only().")


class Histograms(NamedTuple):
    edges: Array
    # For each curve, the bins' sums of weights and of their squares.
    sums: dict[Curve, Array]
    # The same for the values below and above the edges.
    flow: dict[Curve, Array]
    # How many outliers the first and the last bin hold.
    beyond: Array


def _edges_for(pieces: Iterator[Array], bins: int) -> Array:
    """Bins over all values but far outliers; for whole numbers, equally many in each."""
    quantiles, is_whole = Quantiles(np.zeros(0)), True
    for values in pieces:
        quantiles.merge(Quantiles(values))
        is_whole = is_whole and bool((values == np.floor(values)).all())
    if not len(seen := quantiles.kept()):
        return np.histogram_bin_edges([], bins)
    low, high = (seen[abs(seen - point).argmin()] for point in quantiles.at([0.05, 0.95]))
    reach = _FENCE * (high - low) or np.inf
    inside = seen[(low - reach <= seen) & (seen <= high + reach)]
    low, high = inside.min(), inside.max()
    if not is_whole or max(-low, high) > 2**52:
        return np.histogram_bin_edges([], bins, (low, high))
    width = math.ceil((high - low + 1) / bins)
    return low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1)


def histograms(
    source: Tables, feature: Feature, bins: ArrayLike, limits: tuple[float, float] | None
) -> Histograms:
    is_free = limits is None and np.ndim(bins) == 0
    count = whole_number("bins", bins, 1, MOST_BINS) if np.ndim(bins) == 0 else 0
    if is_free:
        edges = _edges_for((values for _, values, _ in feature.pieces(source)), count)
    else:
        edges = np.histogram_bin_edges([], bins, limits).astype(np.float64)
        if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
            raise ValueError(f"The edges must be two or more, and rise; got {bins!r}.")
    found = Histograms(edges, {}, {}, np.zeros(2, int))
    for curve, values, weights in feature.pieces(source):
        if is_free:
            found.beyond[:] += (values < edges[0]).sum(), (values > edges[-1]).sum()
            values = values.clip(edges[0], edges[-1])
        # np.histogram takes differences of running sums, which lose the light bins of a tail.
        places = np.searchsorted(edges[:-1], values, "right") + (values > edges[-1])
        filled = np.array([np.bincount(places, w, len(edges) + 1) for w in (weights, weights**2)])
        found.sums[curve] = found.sums.get(curve, 0.0) + filled[:, 1:-1]
        found.flow[curve] = found.flow.get(curve, 0.0) + filled[:, [0, -1]]
    refuse_crowding(len({curve.title for curve in found.sums}))
    return found


def histogram(
    source: Tables,
    feature: Feature,
    title: str,
    bins: ArrayLike,
    limits: tuple[float, float] | None,
) -> Histogram:
    """Fill the histogram of a feature that is in just one table."""
    if len(keys := members(source.data, feature.name)) > 1:
        raise ValueError(
            f"{show(keyify(feature.name))} stands for {listing(map(show, keys), 5)}, but a "
            "histogram is of one table. Select one group first, or fuse() them."
        )
    filled = histograms(source, feature, bins, limits)
    sums = np.zeros((2, len(filled.edges) + 1))
    for curve in filled.sums:
        sums[:, 1:-1], sums[:, [0, -1]] = filled.sums[curve], filled.flow[curve]
    return Histogram(Axis(filled.edges, title), sums)


def finite_weights(key: Key, weights: Array) -> Array:
    """Return the weights of the entry `key` as float64."""
    if not np.isfinite(weights := weights.astype(np.float64)).all():
        raise ValueError(f"Some weights of {show(key)} are NaN or infinite. filter() those out.")
    return weights


def weights_beside(source: Tables, key: Key, name: KeyLike, weight: KeyLike) -> list[Column]:
    """The weights of the rows of `key`, which is a column `name`, if any are asked for."""
    if weight is None:
        return []
    found, weights = source.column_beside(key, name, weight)
    if weight_column(found, weights).ndim != 1:
        raise ValueError(f"{show(found)} has shape {weights.shape}; give one weight a row.")
    return [weights]


def weighted_items(block: Block, weights: Array | None = None) -> tuple[Array, Array]:
    """A block's items, each with the weight of its row."""
    if weights is None:
        weights = np.ones(len(block))
    if isinstance(block, Ragged):
        return block.values, weights.repeat(block.lengths)
    return block, weights
