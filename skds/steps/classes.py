"""Sorted distinct values, and looking others up among them."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import repeat

import numpy as np

from skds.columns.items import from_objects
from skds.keys import Key, show
from skds.values import (
    Array,
    DType,
    may_be_text,
    object_array,
)


def sorted_values(name: Key, values: Iterable[Hashable], dtype: DType) -> Array:
    try:
        ordered = sorted(values)  # type: ignore[type-var]
    except TypeError as error:
        raise TypeError(
            f"The values of {show(name)} have no order ({error}). Give them one type."
        ) from error
    if not may_be_text(dtype):
        return np.array(ordered, dtype)
    return (
        object_array(ordered)
        if all(isinstance(v, str | bytes) for v in ordered)
        else from_objects(ordered)
    )


class Lookup:
    """Finds the position of each value among some sorted ones, or -1."""

    def __init__(self, known: Array) -> None:
        self._known = known

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {value: place for place, value in enumerate(self._known.tolist())}

    def __getstate__(self) -> dict[str, Array]:
        return {"_known": self._known}

    def __call__(self, values: Array) -> Array:
        known, kinds = self._known, {self._known.dtype.kind, values.dtype.kind}
        is_sortable = len(kinds) == 1 and kinds != {"O"}
        if not is_sortable or not len(known):  # Python compares 1 and 1.0 exactly
            found = map(self._places.get, values.ravel().tolist(), repeat(-1))
            return np.fromiter(found, np.int32, values.size).reshape(values.shape)
        places = np.minimum(np.searchsorted(known, values), len(known) - 1).astype(np.int32)
        return np.where(known[places] == values, places, np.int32(-1))
