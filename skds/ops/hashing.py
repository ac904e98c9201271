"""A hash of each row's values, the same on every platform."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce

import numpy as np

from skds.columns.base import Block, Column, read, spans
from skds.columns.checks import refuse_mask
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks
from skds.columns.sparse import SparseRows
from skds.keys import Key, show
from skds.values import Array, is_missing, object_array, plain_type

_MISSING_WORD = 0x7FF8 << 48  # the bits of NaN
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,19})(\.0)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def _mix(words: Array) -> Array:
    """The SplitMix64 finaliser. Splits by id depend on these constants."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _text_word(key: Key, item: object) -> int:
    if isinstance(item, int | np.integer):
        return int(item) % 2**64
    if not isinstance(item, str | bytes):
        if is_missing(object_array([item]))[0]:
            return _MISSING_WORD
        raise TypeError(f"Cannot hash the {type(item).__name__} in {show(key)}: use text or ints.")
    text = item.encode("utf-8", "surrogatepass") if isinstance(item, str) else item
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def _words(key: Key, values: Array) -> Array:
    """One word for each value, equal for equal values whatever their width or byte order."""
    values = values.astype(plain_type(values.dtype), copy=False)
    kind = values.dtype.kind
    if kind in "biu":
        return values.astype(np.uint64)
    if kind in "mM":
        return values.astype(f"{kind}8[ns]").view(np.uint64)
    if kind == "f":
        wide = np.where(np.isnan(values), np.nan, values.astype(np.float64))
        whole = (wide == np.floor(wide)) & (np.abs(wide) < 2.0**63)
        as_integer = np.where(whole, wide, 0).astype(np.int64).view(np.uint64)
        return np.where(whole, as_integer, np.ascontiguousarray(wide).view(np.uint64))
    words = [_text_word(key, item) for item in values.ravel().tolist()]
    return np.array(words, np.uint64).reshape(values.shape)


def folder_words(key: Key, values: Array) -> Array:
    """Hash the values of folders as they are written, since a new folder may change their type."""
    if values.dtype.kind not in "bfO":
        return _words(key, values)
    items = values.ravel().tolist()
    words = {item: _folder_word(key, str(item)) for item in set(items)}
    return np.array([words[item] for item in items], np.uint64).reshape(values.shape)


def _folder_word(key: Key, text: str) -> int:
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return int(whole[1]) % 2**64
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return int(_words(key, np.array([text], "M8[D]"))[0])
    return _text_word(key, text.lower() if text in ("True", "False") else text)


def _summed_by_row(hashes: Array, offsets: Array) -> Array:
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    return _mix(np.diff(sums[offsets]))


def _hash_block(key: Key, block: Block) -> Array:
    if isinstance(block, SparseRows):
        values, places = read(block.values), read(block.indices).astype(np.uint64)
        items = _mix(_words(key, values) ^ _mix(places))
        return _summed_by_row(items * (values != 0), block.offsets)  # a stored zero is no value
    if isinstance(block, Ragged):
        places = spans(np.zeros(len(block), np.int64), block.lengths).astype(np.uint64)
        return _summed_by_row(_mix(_hash_block(key, block.values) ^ _mix(places)), block.offsets)
    words = _words(key, block).reshape(len(block), block[:1].size)
    places = _mix(np.arange(words.shape[1], dtype=np.uint64))
    return _mix(words ^ places).sum(axis=1, dtype=np.uint64)


def hash_rows(key: Key, column: Column) -> Array:
    refuse_mask(key, column)
    hashes = [_hash_block(key, block) for (block,) in chunks(column, widen=8)]
    return np.concatenate([np.zeros(0, np.uint64), *hashes])


def hash_together(columns: Mapping[Key, Column]) -> Array:
    """Of several columns as one, in their order."""
    each = (hash_rows(key, column) for key, column in columns.items())
    return reduce(lambda first, second: _mix(first) ^ second, each)


def salted(hashes: Array, salt: int | str) -> Array:
    if not isinstance(salt, int | np.integer | str):
        raise TypeError(f"salt must be a whole number or text, got {salt!r}.")
    return _mix(hashes ^ _mix(np.array([_text_word(frozenset(), salt)], np.uint64)))
