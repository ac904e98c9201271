"""Distinct values, and looking others up among them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import repeat

import numpy as np

from skds.columns.items import from_objects
from skds.keys import Key, show
from skds.values import (
    Array,
    DType,
    is_missing,
    may_be_text,
    object_array,
)

# From here on, a rounded id would be taken for another id.
_SPARSE_FLOATS = 1 << 24
_MANY_WORDS = 10_000


def sorted_values(name: Key, values: Iterable[Hashable], dtype: DType) -> Array:
    try:
        ordered = sorted(values)  # type: ignore[type-var]
    except TypeError as error:
        raise TypeError(
            f"The values of {show(name)} have no order ({error}). Give them one type."
        ) from error
    if not may_be_text(dtype):
        return np.array(ordered, dtype)
    return as_classes(ordered)


def as_classes(values: Sequence[Hashable]) -> Array:
    """Return these values as an array, with text as objects."""
    with suppress(TypeError):
        # Copies lie in memory in their order, which makes each later pass several times as fast.
        if len(copies := "\0".join(values).split("\0")) == len(values):  # type: ignore[arg-type]
            return object_array(copies)
    is_text = all(issubclass(kind, str | bytes) for kind in set(map(type, values)))
    return object_array(values) if is_text else from_objects(values)


def _in_other_form(value: Hashable) -> Hashable:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


class _Words:
    """A hash table of much text. A dict waits for memory at each word, whereas numpy need not."""

    def __init__(self, known: Array) -> None:
        self._known = known
        self._table = np.zeros(4 << len(known).bit_length(), np.int32)
        slots, places = self._slots(known), np.arange(len(known))
        self._table[slots] = places
        crowded = places[self._table[slots] != places]
        self._others = dict(zip(known[crowded].tolist(), crowded.tolist(), strict=True))

    def _slots(self, words: Array) -> Array:
        return np.fromiter(map(hash, words.tolist()), np.int64, len(words)) % len(self._table)

    def __call__(self, words: Array) -> Array:
        words = words.astype(object, copy=False)
        places = self._table[self._slots(words)]
        try:
            missed = self._known[places] != words
        except TypeError:  # The NA of pandas is neither equal nor unequal to a word.
            return self(np.where(is_missing(words), None, words))  # type: ignore[call-overload]
        places[missed] = _found_in(self._others, words[missed])
        return places


def _found_in(places: Mapping[Hashable, int], values: Array) -> Array:
    return np.fromiter(map(places.get, values.tolist(), repeat(-1)), np.int32, len(values))


class Lookup:
    """Finds the position of each value among some distinct ones, or -1.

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
            order = np.argsort(known)
            return known[order], places[order]
        with np.errstate(over="ignore"):
            narrow, first, counts = np.unique(
                known.astype("f4"), return_index=True, return_counts=True
            )
        is_clear = (counts == 1) & np.isfinite(narrow) & (abs(narrow) < _SPARSE_FLOATS)
        values, which = np.unique(np.append(known, narrow[is_clear]), return_index=True)
        return values, np.append(places, first[is_clear])[which].astype(np.int32)

    @cached_property
    def _find(self) -> Callable[[Array], Array]:
        known = self._known
        if known.dtype.hasobject and len(known) > _MANY_WORDS:
            return _Words(known)
        values, places = (known, np.arange(len(known))) if known.dtype.hasobject else self.numbers
        return partial(_found_in, dict(zip(values.tolist(), places.tolist(), strict=True)))

    def __getstate__(self) -> dict[str, Array]:
        return {"_known": self._known}

    def __call__(self, values: Array) -> Array:
        kinds = {self._known.dtype.kind, values.dtype.kind}
        is_sortable = len(kinds) == 1 and kinds != {"O"}
        if not is_sortable or not len(self._known):  # Python compares 1 and 1.0 exactly
            places = self._find(values.ravel())
            if may_be_text(values.dtype) and (is_unknown := places < 0).any():
                others = map(_in_other_form, values.ravel()[is_unknown].tolist())
                places[is_unknown] = self._find(object_array(others))
            return places.reshape(values.shape)
        known, codes = self.numbers
        places = np.minimum(np.searchsorted(known, values), len(known) - 1)
        return np.where(known[places] == values, codes[places], np.int32(-1))
