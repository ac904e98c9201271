"""Columns read as labels: their distinct values, and a stable hash of each row."""

import hashlib
from typing import Any

import numpy as np

from skds.columns.base import Array, Column, chunks, read
from skds.columns.convert import dense, refuse_mask
from skds.columns.ragged import Ragged, spans
from skds.keys import Key, show

_COUNTED_RANGE = 1 << 22


def refuse_missing(key: Key, values: Array) -> None:
    if values.dtype.kind in "fmMO" and (
        (values != values).any() or (values.dtype == object and np.equal(values, None).any())  # type: ignore[call-overload]
    ):
        raise ValueError(f"{show(key)} has missing values, which name no row. Fill or drop them.")


def label_column(key: Key, value: Any) -> Column:
    column = dense(key, value)
    if column.ndim > 2:
        raise ValueError(f"{show(key)} has shape {column.shape}; give one label a row.")
    return column


def classes_of(labels: Array) -> Array:
    """Labels that are flat, a single column or one-hot, as one class a row."""
    if labels.ndim == 1:
        return labels
    return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)


def factorize(key: Key, column: Column) -> tuple[Array, Array]:
    """The sorted distinct rows of a column, and each row's position among them."""
    values = read(dense(key, column))
    refuse_missing(key, values)
    if values.ndim > 1 and values.size == len(values):
        values = values.reshape(-1)
    if values.ndim > 1:
        distinct, codes = np.unique(values, axis=0, return_inverse=True)
        return distinct, codes.reshape(-1)
    counting = values.dtype.kind in "biu" and len(values)
    if counting and values.min() >= 0 and values.max() < _COUNTED_RANGE:  # no sort needed
        present = np.zeros(int(values.max()) + 1, bool)
        numbers = values.view(np.uint8) if values.dtype == bool else values
        present[numbers] = True
        positions = (np.cumsum(present) - 1).astype(np.min_scalar_type(len(present)))
        return np.flatnonzero(present).astype(values.dtype), positions[numbers]
    return np.unique(values, return_inverse=True)


def rows_by_code(codes: Array, count: int) -> list[Array]:
    """The rows that hold each of the codes ``0 .. count - 1``, in order."""
    if count <= 8:
        return [np.flatnonzero(codes == code) for code in range(count)]
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])


def _mix(words: Array) -> Array:
    """The SplitMix64 finaliser. Splits by id depend on these constants."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _text_word(key: Key, item: Any) -> int:
    if isinstance(item, int | np.integer):
        return int(item) % 2**64
    if not isinstance(item, str | bytes):
        raise TypeError(f"Cannot hash the {type(item).__name__} in {show(key)}: use text or ints.")
    text = item.encode("utf-8", "surrogatepass") if isinstance(item, str) else item
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def _words(key: Key, values: Array) -> Array:
    """One word for each value, equal for equal values whatever their width or byte order."""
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


def _hash_block(key: Key, block: Any) -> Array:
    if isinstance(block, Ragged):
        places = spans(np.zeros(len(block), np.int64), block.lengths).astype(np.uint64)
        items = _mix(_hash_block(key, block.values) ^ _mix(places))
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(items)])
        return _mix(np.diff(sums[block.offsets]))
    words = _words(key, block).reshape(len(block), block[:1].size)
    places = _mix(np.arange(words.shape[1], dtype=np.uint64))
    return _mix(words ^ places).sum(axis=1, dtype=np.uint64)


def hash_rows(key: Key, column: Column) -> Array:
    """A 64-bit hash of each row's values, the same in every process and on every platform."""
    refuse_mask(key, column)
    hashes = [_hash_block(key, block) for (block,) in chunks(column, widen=8)]
    return np.concatenate([np.zeros(0, np.uint64), *hashes])


def combine_hashes(first: Array, second: Array) -> Array:
    return _mix(first) ^ second
