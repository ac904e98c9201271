"""Stand-ins for the classes and functions that only old pickles hold."""

from collections import UserDict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skds.columns.base import Block
from skds.columns.kinds import map_items
from skds.keys import keyify
from skds.steps.standardize import Standardize
from skds.values import Array, is_float


class Attributes:
    """Takes the attributes of an instance of any class, for its owner's upgrade to read."""


class Seams(NamedTuple):
    rows: int
    places: list[int]


class _Statistics(dict[str, Any]):
    """A dict that pickle can fill with the attributes of a `Scaler`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(_statistics(state))

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class Scaler(UserDict[str, Any]):
    """Loads as a dict of `mean` and `std`.

    Protocols 0 and 1 bypass ``__new__`` and cannot make a dict, so they get this mapping.
    """

    def __new__(cls, *arguments: object, **options: object) -> Any:
        if arguments or options:
            raise TypeError("skds has no Scaler since 0.4. Use Recipe().standardize(...).")
        return _Statistics()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.data = _statistics(state)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def inner_bins(edges: list[Array], *blocks: Array) -> Array:
    """Number bins from 1 as `reweighted` did until 0.3, with 0 for all rows outside the edges."""
    is_inside = np.all([(e[0] <= v) & (v <= e[-1]) for e, v in zip(edges, blocks, strict=True)], 0)
    places = [np.searchsorted(e[1:-1], v, "right") for e, v in zip(edges, blocks, strict=True)]
    return (np.ravel_multi_index(places, [len(e) - 1 for e in edges]) + 1) * is_inside


def _statistics(state: dict[str, Any]) -> dict[str, Any]:
    return {name: state[name].tolist() for name in ("mean", "std")}


def as_function(func: Any) -> Callable[..., Block]:
    """Return the function that a pickled `Scaler` was, or any other function as it is."""
    if not isinstance(func, Scaler | _Statistics):
        return func
    return partial(map_items, partial(_scaled, np.array(func["mean"]), np.array(func["std"])))


def _scaled(mean: Array, std: Array, values: Array) -> Array:
    dtype = values.dtype.name if is_float(values.dtype) else "float32"
    step = Standardize(keyify("values"), center=mean, spread=std, dtype=dtype)
    return step.formulas[0].func(values.reshape(-1, *mean.shape)).reshape(values.shape)
