"""A histogram in the form that plotting and fitting libraries share (the UHI protocol)."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skds.values import Array


class _Traits(NamedTuple):
    circular: bool = False
    discrete: bool = False
    underflow: bool = True
    overflow: bool = True


@dataclass(frozen=True, eq=False)
class Axis:
    """A sequence of bins, each a pair of edges."""

    edges: Array
    label: str
    traits = _Traits()

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, index: int) -> tuple[float, float]:
        return float(self.edges[:-1][index]), float(self.edges[1:][index])

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return pairwise(self.edges.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and np.array_equal(self.edges, other.edges)


class Histogram:
    """Sums of weights by bin. With `flow`, those below and above the edges stand at the ends."""

    kind = "COUNT"

    def __init__(self, axis: Axis, sums: Array) -> None:
        self.axes, self._sums = (axis,), sums

    def values(self, flow: bool = False) -> Array:
        """Return the sums of the weights."""
        return self._sums[0, slice(None) if flow else slice(1, -1)].copy()

    def variances(self, flow: bool = False) -> Array:
        """Return the sums of the squared weights."""
        return self._sums[1, slice(None) if flow else slice(1, -1)].copy()

    def counts(self, flow: bool = False) -> Array:
        """Return the effective numbers of entries."""
        variances = self.variances(flow)
        return self.values(flow) ** 2 / np.where(variances == 0, 1, variances)

    def _to_boost_histogram_(self) -> object:
        """Convert the histogram for ``hist.Hist`` and ``boost_histogram.Histogram``."""
        boost, (axis,) = import_module("boost_histogram"), self.axes
        bins = boost.axis.Variable(axis.edges, __dict__={"label": axis.label})
        histogram = boost.Histogram(bins, storage=boost.storage.Weight())
        histogram[...] = self._sums.T
        return histogram

    def __repr__(self) -> str:
        (axis,) = self.axes
        return (
            f"<Histogram of {axis.label}: {len(axis)} bins from {axis.edges[0]:g} to "
            f"{axis.edges[-1]:g}, with a sum of {self.values().sum():g}>"
        )
