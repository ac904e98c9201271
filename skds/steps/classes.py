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

# From here on, a rounded id would be taken for another id.
_SPARSE_FLOATS = 1 << 24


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
    """Finds the position of each value among some sorted ones, or -1.

    Text is also known as its UTF-8 bytes, and the reverse. A float is also known as what float32
    makes of it, since frameworks and files round so.
    """

    def __init__(self, known: Array) -> None:
        self._known = known

    @cached_property
    def numbers(self) -> tuple[Array, Array]:
        """All sorted values that are known, and the position that each stands for."""
        known, places = self._known, np.arange(len(self._known), dtype=np.int32)
        if known.dtype != np.float64:
            return known, places
        with np.errstate(over="ignore"):
            narrow, first, counts = np.unique(
                known.astype("f4"), return_index=True, return_counts=True
            )
        is_clear = (counts == 1) & np.isfinite(narrow) & (abs(narrow) < _SPARSE_FLOATS)
        values, which = np.unique(np.append(known, narrow[is_clear]), return_index=True)
        return values, np.append(places, first[is_clear])[which].astype(np.int32)

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        places = dict(zip(*(own.tolist() for own in self.numbers), strict=True))
        for value, place in list(places.items()):
            if isinstance(value, str):
                places.setdefault(value.encode(errors="surrogatepass"), place)
            elif isinstance(value, bytes):
                places.setdefault(value.decode(errors="surrogateescape"), place)
        return places

    def __getstate__(self) -> dict[str, Array]:
        return {"_known": self._known}

    def __call__(self, values: Array) -> Array:
        kinds = {self._known.dtype.kind, values.dtype.kind}
        is_sortable = len(kinds) == 1 and kinds != {"O"}
        if not is_sortable or not len(self._known):  # Python compares 1 and 1.0 exactly
            found = map(self._places.get, values.ravel().tolist(), repeat(-1))
            return np.fromiter(found, np.int32, values.size).reshape(values.shape)
        known, codes = self.numbers
        places = np.minimum(np.searchsorted(known, values), len(known) - 1)
        return np.where(known[places] == values, codes[places], np.int32(-1))
