"""Weighted histograms of one feature, filled in chunks."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BINS, whole_number
from skds.columns.checks import numeric
from skds.columns.reading import chunks
from skds.keys import Key, KeyLike, keyify, name_of, show
from skds.ops.labels import class_columns
from skds.ops.scaling import weighted_items, weights_beside
from skds.ops.tables import Tables, members
from skds.values import Array

_MOST_CURVES = 20
_SAMPLED = 1 << 16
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

    def pieces(self, source: Tables) -> Iterator[tuple[Curve, Array, Array]]:
        """Finite values and their weights."""
        columns = members(source.data, self.name)
        beside = {
            key: source.column_beside(key, self.name, self.by)
            for key in columns
            if self.by is not None
        }
        classes = class_columns(dict(beside.values()))
        for key, column in columns.items():
            part = source.parts.of(key) - keyify(self.name)
            group = key - keyify(self.name) - part
            aligned = [numeric(key, column), *weights_beside(source, key, self.name, self.weight)]
            for blocks in chunks(*aligned, *([classes[beside[key][0]]] if beside else []), widen=4):
                for label, rows in _classes(blocks.pop() if beside else None):
                    values, weights = weighted_items(*(block[rows] for block in blocks))
                    values = self._chosen(key, values).astype(np.float64)
                    keep = np.isfinite(values)
                    names = [name_of(group), *(f"{name_of(keyify(self.by))} = {n}" for n in label)]
                    curve = Curve(group, part, label, ", ".join(filter(None, names)))
                    yield curve, values[keep], weights[keep].astype(np.float64)

    def _chosen(self, key: Key, values: Array) -> Array:
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        width = flat.shape[1]
        if (self.column is None and width != 1) or not -width <= (self.column or 0) < width:
            raise ValueError(f"{show(key)} has {width} features: choose one with column=.")
        return flat[:, self.column or 0]


def _classes(labels: Array | None) -> list[tuple[tuple[Hashable, ...], Array | slice]]:
    if labels is None:
        return [((), slice(None))]
    names, codes = np.unique(labels, return_inverse=True)
    refuse_crowding(len(names))
    return [((name,), codes == code) for code, name in enumerate(names.tolist())]


def refuse_crowding(curves: int) -> None:
    if curves > _MOST_CURVES:
        raise ValueError(f"{curves} curves are more than {_MOST_CURVES}. Select fewer with only().")


class Histograms(NamedTuple):
    edges: Array
    # For each curve, the bins' sums of weights and of their squares.
    sums: dict[Curve, Array]
    # How many outliers the first and the last bin hold.
    beyond: Array


def _edges_for(pieces: Iterator[Array], bins: int) -> Array:
    """Bins over all values but far outliers; for whole numbers, equally many in each."""
    sample, stride, ends, is_whole = np.zeros(0), 1, [], True
    for values in filter(len, pieces):
        ends += [values.min(), values.max()]
        is_whole = is_whole and bool((values == np.floor(values)).all())
        sample = np.concatenate([sample, values[::stride]])
        while len(sample) > _SAMPLED:
            sample, stride = sample[::2], 2 * stride
    if not ends:
        return np.histogram_bin_edges([], bins)
    low, high = np.quantile(sample, [0.05, 0.95], method="nearest")
    reach = _FENCE * (high - low) or np.inf
    seen = np.concatenate([sample, ends])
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
        edges = np.histogram_bin_edges([], bins, limits)
    found = Histograms(edges, {}, np.zeros(2, int))
    for curve, values, weights in feature.pieces(source):
        if is_free:
            found.beyond[:] += (values < edges[0]).sum(), (values > edges[-1]).sum()
            values = values.clip(edges[0], edges[-1])
        filled = np.array(
            [np.histogram(values, edges, weights=w)[0] for w in (weights, weights**2)]
        )
        found.sums[curve] = found.sums.get(curve, 0) + filled
    refuse_crowding(len({curve.title for curve in found.sums}))
    return found
