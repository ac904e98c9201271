"""Rows of unequal length, kept as values plus offsets."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from skds.arguments import optional_module, whole_number
from skds.columns.base import Array, Rows, VirtualColumn, chunks, read, row_bytes


def offsets_of(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Array, lengths: Array) -> Array:
    """All of ``arange(start, start + length)``, joined."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


class Ragged(VirtualColumn, NDArrayOperatorsMixin):
    """An entry whose rows differ in length, such as the jets of each event.

    Arithmetic and numpy's element-wise functions work item by item, with scalars, with one value
    for each row, and with other `Ragged` of the same lengths.

    Parameters
    ----------
    values : array
        The items of all rows, end to end. An item may itself be an array of fixed shape.
    offsets : array of int
        Row ``i`` is ``values[offsets[i]:offsets[i + 1]]``.

    Examples
    --------
    >>> jets = Ragged([50.0, 20.0, 70.0], [0, 2, 2, 3])
    >>> jets[0], jets.lengths, jets.shape
    (array([50., 20.]), array([2, 0, 1]), (3, None))
    >>> (jets / 10).tolist()
    [[5.0, 2.0], [], [7.0]]
    """

    def __init__(self, values: Any, offsets: Any) -> None:
        values, offsets = np.asanyarray(values), np.asanyarray(offsets)
        if values.ndim == 0 or values.dtype.hasobject or isinstance(values, np.ma.MaskedArray):
            raise TypeError(
                f"Ragged values must be a plain array, got {type(values).__name__} of "
                f"{values.dtype}. Only one axis can be ragged, and no value can be missing."
            )
        if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
            raise TypeError("Ragged offsets must be a flat array of integers, one more than rows.")
        if offsets.dtype != np.int64:
            offsets = offsets.astype(np.int64)
        falls = any((ends < starts).any() for starts, ends in chunks(offsets[:-1], offsets[1:]))
        if falls or offsets[0] < 0 or offsets[-1] > len(values):
            raise ValueError(f"Ragged offsets must rise and stay within the {len(values)} values.")
        self.values: Array = values
        self.offsets: Array = offsets

    @classmethod
    def _unchecked(cls, values: Array, offsets: Array) -> "Ragged":
        ragged = cls.__new__(cls)
        ragged.values, ragged.offsets = values, offsets
        return ragged

    @classmethod
    def from_rows(cls, rows: Iterable[Any]) -> "Ragged":
        """Build from a list of arrays or lists, or from an Awkward array.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [], [3]]).offsets
        array([0, 2, 2, 3])
        """
        if type(rows).__module__.startswith("awkward"):
            ak = optional_module("awkward", "awkward")
            lengths = ak.to_numpy(ak.num(rows, axis=1), allow_missing=False)
            values = ak.to_numpy(ak.flatten(rows, axis=1), allow_missing=False)
            return cls(values, offsets_of(lengths))
        rows = list(rows)
        arrays = [np.asanyarray(row) for row in rows]
        if any(array.ndim == 0 or np.ma.is_masked(array) for array in arrays):
            raise TypeError("Each ragged row must be a list or an array, with no missing value.")
        # An empty list has no dtype or item shape of its own, so it must not get a say.
        typed = [array for array in arrays if len(array)] or arrays[:1] or [np.zeros(0)]
        return cls(np.asarray(np.concatenate(typed)), offsets_of([len(a) for a in arrays]))

    @classmethod
    def _of_equal_rows(cls, array: Array) -> "Ragged":
        rows, length, *item = array.shape
        return cls._unchecked(array.reshape(rows * length, *item), np.arange(rows + 1) * length)

    @classmethod
    def _concatenate(cls, parts: Sequence["Ragged"], dtype: np.dtype[Any]) -> "Ragged":
        pieces = [read(part).values for part in parts]
        values = np.concatenate(pieces, dtype=dtype, casting="unsafe")
        return cls._unchecked(values, offsets_of(np.concatenate([p.lengths for p in parts])))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """The row count, ``None``, then the shape of an item."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return np.diff(self.offsets)

    @property
    def _row_bytes(self) -> int:
        # Gathering also builds a few 8-byte positions for each item.
        return 8 + (row_bytes(self.values) + 16) * len(self.values) // max(1, len(self))

    def _row(self, row: int) -> Array:
        return read(self.values, slice(self.offsets[row], self.offsets[row + 1]))

    def _read(self, rows: Rows) -> "Ragged":
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step == 1:
                offsets = read(self.offsets, slice(start, max(start, stop) + 1))
                values = read(self.values, slice(offsets[0], offsets[-1]))
                return self._unchecked(values, offsets - offsets[0] if offsets[0] else offsets)
            rows = np.arange(start, stop, step)
        starts = read(self.offsets, rows)
        lengths = read(self.offsets, rows + 1) - starts
        return self._unchecked(read(self.values, spans(starts, lengths)), offsets_of(lengths))

    def _with_values(self, values: Array) -> "Ragged":
        return self._unchecked(values, self.offsets)

    def mask(self, length: int | None = None) -> Array:
        """Return, for each place that `padded` gives, whether it holds an item.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).mask().tolist()
        [[True, True], [True, False]]
        """
        width = self.lengths.max(initial=0) if length is None else whole_number("length", length)
        return np.arange(width) < self.lengths[:, None]

    def padded(self, length: int | None = None, fill: Any = 0) -> Array:
        """Return a rectangular array.

        Parameters
        ----------
        length : int, optional
            Places in a row; longer rows are cut. By default, the length of the longest row.
        fill : scalar
            The value of empty places. It must fit the dtype.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).padded(3).tolist()
        [[1, 2, 0], [3, 0, 0]]
        """
        if self.dtype.kind in "biu" and not (
            np.isfinite(fill) and np.asarray(fill).astype(self.dtype) == fill
        ):
            raise ValueError(f"fill={fill!r} does not fit {self.dtype} values; choose another.")
        mask = self.mask(length)
        out = np.full(mask.shape + self.values.shape[1:], fill, self.dtype)
        out[mask] = read(self.values, spans(self.offsets[:-1], mask.sum(axis=1)))
        return out

    def tolist(self) -> list[Any]:
        """Return the rows as nested lists.

        Examples
        --------
        >>> Ragged([1, 2, 3], [0, 2, 3]).tolist()
        [[1, 2], [3]]
        """
        return [row.tolist() for row in self]

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.nout != 1 or ufunc.signature is not None:
            raise TypeError(f"{ufunc.__name__} cannot do that on ragged rows: use their .values.")
        rows = read(self)
        if "out" in options:
            options["out"] = rows._items_of(options["out"][0])
        return rows._with_values(np.asarray(ufunc(*map(rows._items_of, inputs), **options)))

    def _items_of(self, other: Any) -> Any:
        other = read(other) if isinstance(other, VirtualColumn) else other
        if isinstance(other, Ragged):
            if np.array_equal(other.offsets, self.offsets):
                return other.values
        elif np.ndim(other) == 0:
            return other
        elif np.shape(other) == (len(self),) and self.ndim == 2:
            return np.repeat(other, self.lengths)
        raise ValueError(f"{self!r} pairs only with a scalar, a value a row, or equal row lengths.")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError("Ragged rows are not one array: use .padded(), .values or .tolist().")

    def __repr__(self) -> str:
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"


def flat_values(block: Any) -> Array:
    """The items of a block that `read` gave, ragged or not."""
    return block.values if isinstance(block, Ragged) else block
