"""Scaling weights so that classes have the same shape in some binned columns."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BINS
from skds.columns.base import Column
from skds.columns.checks import dense, numeric
from skds.columns.lazy import Computed
from skds.columns.reading import chunks
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, keyify, listing, show
from skds.ops.drafts import Result
from skds.ops.labels import code_of
from skds.ops.tables import Tables
from skds.ops.weights import labelled_weights, scaled_type, with_weights
from skds.progress import progress
from skds.skdict import Value
from skds.values import Array, rounded


@dataclass(frozen=True)
class Reweighting:
    """The arguments of ``DSS.reweighted``."""

    bins: ByKey[ArrayLike]
    by: KeyLike
    like: Hashable
    weight: KeyLike
    ref: KeyLike
    max_ratio: float | None

    @property
    def weight_name(self) -> KeyLike:
        return "w" if self.weight is None else self.weight

    def edges(self) -> list[Array]:
        if not hasattr(self.bins, "items") or not self.bins:
            raise TypeError('bins must map columns to their edges, as in {"pt": [0, 50, 100]}.')
        found = [np.asarray(edges, float) for edges in self.bins.values()]
        for name, edges in zip(self.bins, found, strict=True):
            if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
                raise ValueError(f"The edges of {name!r} must be two or more rising numbers.")
        if (count := math.prod(len(edges) + 1 for edges in found)) > MOST_BINS:
            raise ValueError(f"These edges make {count:,} bins, over {MOST_BINS:,}. Use fewer.")
        if self.max_ratio is not None and not self.max_ratio >= 1:
            raise ValueError(f"max_ratio must be at least 1 to keep a total, got {self.max_ratio}.")
        return found


def _bins(edges: Sequence[Array], *blocks: Array) -> Array:
    """Number each row's bin from 1, with one below and one above the edges. NaN gets 0."""
    cells, is_known = np.zeros(len(blocks[0]), np.intp), np.ones(len(blocks[0]), bool)
    for own, values in zip(edges, blocks, strict=True):
        is_known &= values == values
        places = np.searchsorted(own[:-1], values, side="right") + (values > own[-1])
        cells = cells * (len(own) + 1) + places
    return (cells + 1) * is_known


def _factors(own: Array, target: Array, most: float) -> Array:
    """For bins with positive sums `own`. What `most` holds back goes to the other bins."""
    wanted = np.maximum(target, 0)
    factors, is_free = np.full(len(own), most), np.ones(len(own), bool)
    while is_free.any():
        left = own.sum() - factors[~is_free] @ own[~is_free]
        shares = wanted[is_free] if wanted[is_free].any() else own[is_free]
        found = max(left, 0) * (shares / shares.sum()) / own[is_free]
        factors[is_free] = np.minimum(found, most)
        if (found <= most).all():
            break
        is_free[is_free] = found <= most
    return factors


def _reweighted(key: Key, classes: Array, factors: Array, *blocks: Array) -> Array:
    weights, labels, cells = blocks
    places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    if len(unknown := labels[classes[places] != labels]):
        raise ValueError(
            f"The class {unknown[0]} of {show(key)} has no rows under ref=, so it has no "
            "factors. Filter it out, or pass ref=()."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = weights * factors[places, cells]
    if not np.isfinite(scaled).all():
        raise ValueError(f"{show(key)} has weights that are not finite. Mend or filter them.")
    return rounded(f"Once reweighted, {show(key)}", scaled, scaled_type(weights.dtype))


def _aligned(source: Tables, rule: Reweighting, edges: list[Array]) -> dict[Key, list[Column]]:
    """Each weight entry with the classes and the bins of its rows."""
    found = {}
    for key, (weights, labels) in labelled_weights(source, rule.by, rule.weight).items():
        label = key - keyify(rule.weight_name) | keyify(rule.by)
        columns = dict(source.column_beside(label, rule.by, name) for name in rule.bins)
        for name, column in {**columns, key: weights}.items():
            if numeric(name, dense(name, column)).ndim != 1:
                raise ValueError(f"{show(name)} has shape {column.shape}; give one value a row.")
        found[key] = [weights, labels, Computed(partial(_bins, edges), *columns.values())]
    return found


def _histograms(columns: dict[Key, list[Column]], size: int) -> dict[Value, Array]:
    sums: dict[Value, Array] = {}
    with progress("Reweighting", sum(len(own[0]) for own in columns.values())) as advance:
        for key, own in columns.items():
            for weights, labels, cells in chunks(*own, widen=2):
                if not np.isfinite(weights).all():
                    raise ValueError(f"{show(key)} has NaN or infinite weights. Filter them out.")
                names, codes = np.unique(labels, return_inverse=True)
                if max(len(names), len(sums)) * size > 100 * MOST_BINS:
                    raise ValueError("There are too many classes for so many bins. Use fewer.")
                filled = np.bincount(codes * size + cells, weights, len(names) * size)
                for name, row in zip(names, filled.reshape(-1, size), strict=True):
                    sums[name] = sums.get(name, 0) + row
                advance(len(weights))
    return dict(sorted(sums.items()))


def reweight(source: Tables, rule: Reweighting, into: KeyLike) -> Result:
    edges = rule.edges()
    columns = _aligned(source, rule, edges)
    ref = keyify(source.part(rule.ref))
    counted = {key: own for key, own in columns.items() if ref <= key and len(own[0])}
    if not counted:
        raise KeyError(f"There are no rows under ref={rule.ref!r}. For all rows, pass ref=().")
    sums = _histograms(counted, 1 + math.prod(len(own) + 1 for own in edges))
    class_names = source.schema.class_names(keyify(rule.by))
    like = rule.like if rule.like in sums else code_of(rule.like, class_names)
    if like is not None and like not in sums:
        known = listing(map(str, class_names or sums))
        raise KeyError(f"like={rule.like!r} is not a class of {rule.by!r}: {known}.")
    target = np.sum(list(sums.values()), axis=0) if like is None else sums[like]
    factors = np.ones((len(sums), len(target)))
    for row, (name, own) in zip(factors, sums.items(), strict=True):
        is_scaled = (own > 0) & (np.arange(len(own)) > 0)
        if not (target[is_scaled] > 0).any():
            raise ValueError(
                f"The class {name} of {rule.by!r} has no positive weight in any bin that the "
                "target fills. Widen the bins."
            )
        if name != like:
            most = min(rule.max_ratio or np.inf, float(np.finfo(float).max))
            row[is_scaled] = _factors(own[is_scaled], target[is_scaled], most)
    classes = np.array(list(sums))
    new = {k: Computed(partial(_reweighted, k, classes, factors), *c) for k, c in columns.items()}
    return with_weights(source, new, rule.weight_name, into, EVERYTHING)
