"""Weighted histograms of one feature, filled in chunks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skds.columns.base import Array, chunks
from skds.columns.convert import numeric
from skds.keys import Key, keyify, name_of, show
from skds.ops.labels import classes_of, label_column, refuse_missing
from skds.ops.parts import common_length, members
from skds.ops.scaling import weighted_items, weights_beside
from skds.skdict import SKDict

_MOST_CURVES = 20


@dataclass(frozen=True)
class Feature:
    """The arguments of ``DSS.plot_hist`` that say what is counted."""

    name: Any
    column: int | None
    by: Any
    weight: Any

    def pieces(self, data: SKDict, parts: Key) -> Iterator[tuple[str, Key, Array, Array]]:
        """Finite values and their weights, with the curve and the part that they belong to."""
        for key, column in members(data, self.name).items():
            place = key - keyify(self.name)
            aligned = [(key, numeric(key, column))]
            aligned += weights_beside(data, key, self.name, self.weight).items()
            if self.by is not None:
                label_key = place | keyify(self.by)
                aligned.append((label_key, label_column(label_key, data[label_key])))
            common_length(dict(aligned))
            for blocks in chunks(*(column for _, column in aligned), widen=4):
                labels = None if self.by is None else classes_of(blocks.pop())
                for label, rows in self._classes(place, labels):
                    values, weights = weighted_items(*(block[rows] for block in blocks))
                    values = self._chosen(key, values).astype(np.float64)
                    keep = np.isfinite(values)
                    curve = ", ".join(filter(None, [name_of(place - parts), label]))
                    yield curve, place & parts, values[keep], weights[keep].astype(np.float64)

    def _classes(self, place: Key, labels: Array | None) -> list[tuple[str, Any]]:
        if labels is None:
            return [("", slice(None))]
        refuse_missing(place | keyify(self.by), labels)
        names = np.unique(labels)
        refuse_crowding(len(names))
        return [(f"{name_of(keyify(self.by))} = {name}", labels == name) for name in names]

    def _chosen(self, key: Key, values: Array) -> Array:
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        width = flat.shape[1]
        if (self.column is None and width != 1) or not -width <= (self.column or 0) < width:
            raise ValueError(f"{show(key)} has {width} features: choose one with column=.")
        return flat[:, self.column or 0]


def refuse_crowding(curves: int) -> None:
    if curves > _MOST_CURVES:
        raise ValueError(f"{curves} curves are more than {_MOST_CURVES}. Select fewer with only().")


def histograms(
    data: SKDict, feature: Feature, bins: Any, limits: Any, parts: Key
) -> tuple[Array, dict[str, dict[Key, Array]]]:
    """The edges, and for each curve and part the bins' sums of weights and of their squares."""
    if limits is None and np.ndim(bins) == 0:
        ends = [(v.min(), v.max()) for _, _, v, _ in feature.pieces(data, parts) if len(v)]
        limits = (np.min(ends), np.max(ends)) if ends else None
    edges = np.histogram_bin_edges([], bins, limits)
    sums: dict[str, dict[Key, Array]] = defaultdict(dict)
    for curve, part, values, weights in feature.pieces(data, parts):
        filled = np.array(
            [np.histogram(values, edges, weights=w)[0] for w in (weights, weights**2)]
        )
        sums[curve][part] = sums[curve].get(part, 0) + filled
    refuse_crowding(len(sums))
    return edges, sums
