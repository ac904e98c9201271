"""Rows of unequal length, kept as values plus offsets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from skds import budgets
from skds.arguments import MOST_PLACES, library_of, optional_module, whole_number
from skds.columns.base import (
    Block,
    Column,
    Rows,
    Shape,
    VirtualColumn,
    buffers_of,
    count_of,
    offsets_of,
    read,
    row_bytes,
    spans,
)
from skds.columns.items import filled_with, from_awkward_items, is_text, joined_items, with_gaps
from skds.columns.runs import checked_offsets, item_count, located
from skds.pickling import public
from skds.values import Array, DType

if TYPE_CHECKING:
    import awkward

_PLACE_BYTES = 16  # gathering also builds a few 8-byte positions for each item
_METHODS = frozenset({"all", "any", "argmax", "argsort", "max", "mean", "min", "sum"})


@public
class Ragged(VirtualColumn, NDArrayOperatorsMixin):
    """An entry whose rows differ in length, such as the jets of each event.

    Arithmetic and numpy's element-wise functions work item by item, with scalars, with one value
    for each row, and with other `Ragged` of the same lengths. As in Awkward Array, ``r[:, 0]``
    and ``r[:, :2]`` choose places within each row, ``r[r > 30]`` keeps some items, and
    ``r[r.argsort()]`` orders them. ``np.where`` takes the same operands as arithmetic.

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
    >>> jets[jets > 30].tolist()
    [[50.0], [], [70.0]]
    """

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        items = joined_items([values]) if isinstance(values, list) else np.asanyarray(values)
        is_plain = items.ndim and not isinstance(items, np.ma.MaskedArray)
        if not is_plain or (items.dtype.hasobject and not is_text(items)):
            raise TypeError(
                f"Ragged values must be a plain array of numbers or text, got "
                f"{type(items).__name__} of {items.dtype}. Only one axis can be ragged."
            )
        self.values: Array = items
        self.offsets: Array = checked_offsets(np.asanyarray(offsets), len(items))

    @classmethod
    def from_rows(cls, rows: Iterable[ArrayLike]) -> "Ragged":
        """Build from a list of arrays or lists, or from an Awkward array.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [], [3]]).offsets
        array([0, 2, 2, 3])
        """
        if library_of(rows) == "awkward":
            ak = optional_module("awkward", "awkward")
            lengths = ak.to_numpy(ak.num(rows, axis=1), allow_missing=False)
            return cls(from_awkward_items(ak.flatten(rows, axis=1)), offsets_of(lengths))
        listed: list[Block] = list(rows)
        for row in listed:
            has_items = isinstance(row, list | tuple) or np.ndim(row)
            if not has_items or np.ma.is_masked(row):
                raise TypeError("Each ragged row must be a list or an array, with no mask.")
        return cls(joined_items(listed), offsets_of([len(row) for row in listed]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.values.dtype

    @property
    def shape(self) -> Shape:
        """The row count, ``None``, then the shape of an item."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return np.diff(self.offsets)

    @property
    def _row_bytes(self) -> int:
        return self._bytes_of(slice(None)) // max(1, len(self))

    def _bytes_of(self, rows: Rows) -> int:
        each = row_bytes(self.values) + _PLACE_BYTES
        return 8 * count_of(rows, len(self)) + each * item_count(self.offsets, rows)

    def _buffers(self) -> list[Array]:
        return [*buffers_of(self.values), self.offsets]

    def _row(self, row: int) -> Array:
        return read(self.values, slice(self.offsets[row], self.offsets[row + 1]))

    def _read(self, rows: Rows) -> "Ragged":
        if isinstance(rows, slice):
            places, offsets = located(self.offsets, rows)
            return ragged_of(read(self.values, places), offsets)
        starts, stops = read(self.offsets, rows), read(self.offsets, rows + 1)
        offsets = offsets_of(stops - starts)
        is_long = offsets[-1] > budgets.LONG_RUN_ITEMS * len(rows)
        if is_long and isinstance(self.values, np.ndarray):  # An index would dwarf the items.
            runs = map(np.asarray(self.values).__getitem__, map(slice, starts, stops))
            return ragged_of(np.concatenate(list(runs), dtype=self.dtype), offsets)
        return ragged_of(read(self.values, spans(starts, stops - starts)), offsets)

    def __getitem__(self, index: Block) -> Block:
        if library_of(index) == "awkward" and index.ndim > 1:
            index = Ragged.from_rows(index)
        if isinstance(index, VirtualColumn) and None in index.shape:
            return self._chosen(read(index))
        if not isinstance(index, tuple):
            return super().__getitem__(index)
        if index[0] is Ellipsis:
            index = (*[slice(None)] * (self.ndim - len(index) + 1), *index[1:])
        first, *rest = index
        rows = self[first]
        if not isinstance(rows, Ragged):
            return rows[tuple(rest)]
        picked = rows._places(rest[0]) if rest else rows
        within = (slice(None), *rest[1:])
        if isinstance(picked, Ragged):
            return ragged_of(picked.values[within], picked.offsets)
        return picked[within]

    def _chosen(self, index: "Ragged") -> "Ragged":
        """Keep the items of each row that a ragged mask marks, or that ragged places name."""
        rows = read(self)
        if index.ndim != 2 or (index.dtype.kind not in "biu" and len(index.values)):
            raise TypeError(
                f"Items are chosen by booleans or whole numbers with no gaps, but got {index!r}. "
                "For more, use to_awkward()."
            )
        if index.dtype == bool:
            kept = rows._items_of(index)
            return ragged_of(rows.values[kept], offsets_of(kept)[rows.offsets])
        if len(index) != len(rows):
            raise IndexError(f"The index has {len(index)} rows, and {self!r} has {len(rows)}.")
        owners, places = index._owners, index.values
        lengths = rows.lengths[owners]
        if len(wrong := np.flatnonzero((places >= lengths) | (places < -lengths))):
            raise IndexError(
                f"Row {owners[wrong[0]]} has {lengths[wrong[0]]} items, so none at "
                f"{places[wrong[0]]}."
            )
        places = rows.offsets[owners] + places.astype(np.int64) % lengths
        return ragged_of(rows.values[places], index.offsets)

    @property
    def _owners(self) -> Array:
        """The row of each item."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def _places(self, places: object) -> "Ragged | Array":
        starts, lengths = self.offsets[:-1], self.lengths
        if isinstance(places, int | np.integer):
            if len(short := np.flatnonzero(lengths < max(places + 1, -places))):
                raise IndexError(
                    f"Row {short[0]} has {lengths[short[0]]} items, so none at {places}. Keep the "
                    "rows that are long enough, or use .padded() first."
                )
            return self.values[starts + places % np.maximum(lengths, 1)]
        if not isinstance(places, slice):
            raise TypeError("Places are chosen by a number or a slice. For more, use to_awkward().")
        distinct, which = np.unique(lengths, return_inverse=True)
        ranges = [range(length)[places] for length in distinct.tolist()]
        firsts, counts = np.array([(r.start, len(r)) for r in ranges], int).reshape(-1, 2)[which].T
        steps = spans(np.zeros_like(counts), counts) * (places.step or 1)
        return ragged_of(
            self.values[np.repeat(starts + firsts, counts) + steps], offsets_of(counts)
        )

    def _reduced(self, ufunc: np.ufunc, axis: int | None, dtype: DType) -> Block:
        rows, kind = read(self), dtype.type  # A ufunc takes no unit of time.
        if axis is None:
            return ufunc.reduce(rows.values, axis=None, dtype=kind)
        if axis not in (1, 1 - self.ndim):
            raise ValueError(f"axis must be 1 or None, got {axis}. For more, use to_awkward().")
        is_filled = rows.lengths > 0
        out = np.full((len(rows), *self.shape[2:]), ufunc.identity or 0, dtype)
        out[is_filled] = ufunc.reduceat(rows.values, rows.offsets[:-1][is_filled], dtype=kind)
        return out if ufunc.identity is not None else with_gaps(out, ~is_filled)

    def sum(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return the sum of all items, or with ``axis=1`` of each row.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], []]).sum(axis=1)
        array([3, 0])
        """
        return self._reduced(np.add, axis, np.zeros(0, self.dtype).sum().dtype)

    def min(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return the smallest item, or with ``axis=1`` that of each row. An empty row gives NaN.

        Examples
        --------
        >>> Ragged.from_rows([[1.0, 2.0], []]).min(axis=1)
        array([ 1., nan])
        """
        return self._reduced(np.fmin, axis, self.dtype)

    def max(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return the largest item, or with ``axis=1`` that of each row. An empty row gives NaN.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).max(axis=1)
        array([2, 3])
        """
        return self._reduced(np.fmax, axis, self.dtype)

    def any(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return whether any item is true, or with ``axis=1`` any of each row.

        Examples
        --------
        >>> (Ragged.from_rows([[1, 2], []]) > 1).any(axis=1)
        array([ True, False])
        """
        return self._reduced(np.logical_or, axis, np.dtype(bool))

    def all(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return whether all items are true, or with ``axis=1`` all of each row.

        Examples
        --------
        >>> (Ragged.from_rows([[1, 2], []]) > 1).all(axis=1)
        array([False,  True])
        """
        return self._reduced(np.logical_and, axis, np.dtype(bool))

    def mean(self, axis: Literal[1, -1] | None = None) -> Block:
        """Return the mean of all items, or with ``axis=1`` of each row. An empty row gives NaN.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], []]).mean(axis=1)
        array([1.5, nan])
        """
        sums = self._reduced(np.add, axis, np.result_type(self.dtype, float))
        counts = read(self).values.size if axis is None else self.lengths
        with np.errstate(invalid="ignore"):
            return (sums.T / counts).T

    def argsort(self, axis: Literal[1, -1] = 1) -> "Ragged":
        """Return the places that sort each row. Equal items keep their order, and NaN comes last.

        Examples
        --------
        >>> pt = Ragged.from_rows([[20, 50, 30], []])
        >>> pt[(-pt).argsort()].tolist()
        [[50, 30, 20], []]
        """
        rows = self._of_scalars(axis)
        owners = rows._owners
        return ragged_of(np.lexsort((rows.values, owners)) - rows.offsets[owners], rows.offsets)

    def argmax(self, axis: Literal[1, -1] = 1, *, keepdims: bool = False) -> Block:
        """Return the place of each row's first largest item, as `max` finds it, or -1 if none.

        With `keepdims` it is a ragged index, whose row is then empty.

        Examples
        --------
        >>> pt = Ragged.from_rows([[20, 50], []])
        >>> pt.argmax(axis=1), pt[pt.argmax(axis=1, keepdims=True)].tolist()
        (array([ 1, -1]), [[50], []])
        """
        rows = self._of_scalars(axis)
        starts = rows.offsets[:-1][is_filled := rows.lengths > 0]
        largest = np.repeat(np.fmax.reduceat(rows.values, starts), rows.lengths[is_filled])
        hits = np.flatnonzero(rows.values == largest)
        owners, firsts = np.unique(rows._owners[hits], return_index=True)
        places = np.full(len(rows), -1)
        places[owners] = hits[firsts] - rows.offsets[owners]
        return ragged_of(places[owners], offsets_of(places >= 0)) if keepdims else places

    def _of_scalars(self, axis: object) -> "Ragged":
        """Read the rows, for a method that orders their items."""
        if axis not in (1, -1) or self.ndim != 2:
            raise ValueError(
                f"Only single values are ordered, along axis=1; got {self!r} and axis={axis}. For "
                "more, use to_awkward()."
            )
        rows: Ragged = read(self)
        return rows

    def astype(self, dtype: DTypeLike) -> "Ragged":
        """Return the same rows with values of another type, converted as numpy does.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).astype("float32").dtype
        dtype('float32')
        """
        rows = read(self)
        return ragged_of(rows.values.astype(dtype), rows.offsets)

    def to_awkward(self) -> "awkward.Array":
        """Return an Awkward array over the same memory. Text is copied.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).to_awkward()
        <Array [[1, 2], [3]] type='2 * var * int64'>
        """
        ak, values = optional_module("awkward", "awkward"), read(self.values)
        items = ak.from_iter(values.tolist()) if values.dtype.hasobject else ak.from_numpy(values)
        offsets = ak.index.Index64(np.asarray(self.offsets))
        return ak.Array(ak.contents.ListOffsetArray(offsets, items.layout))

    def mask(self, length: int | None = None) -> Array:
        """Return, for each place that `padded` gives, whether it holds an item.

        Examples
        --------
        >>> Ragged.from_rows([[1, 2], [3]]).mask().tolist()
        [[True, True], [True, False]]
        """
        if length is None:
            return np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]
        return np.arange(whole_number("length", length, 1, MOST_PLACES)) < self.lengths[:, None]

    def padded(self, length: int | None = None, fill: object = 0) -> Array:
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
        mask = self.mask(length)
        out = filled_with(fill, mask.shape + self.values.shape[1:], self.dtype)
        out[mask] = read(self.values, spans(self.offsets[:-1], mask.sum(axis=1)))
        return out

    def tolist(self) -> list[list[Block]]:
        """Return the rows as nested lists.

        Examples
        --------
        >>> Ragged([1, 2, 3], [0, 2, 3]).tolist()
        [[1, 2], [3]]
        """
        return [row.tolist() for row in self]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Block, **options: Block
    ) -> "Ragged":
        if method != "__call__" or ufunc.nout != 1 or ufunc.signature is not None:
            raise TypeError(f"{ufunc.__name__} cannot do that on ragged rows: use their .values.")
        rows = read(self)
        if "out" in options:
            options["out"] = rows._items_of(options["out"][0])
        return ragged_of(np.asarray(ufunc(*map(rows._items_of, inputs), **options)), rows.offsets)

    def __array_function__(
        self, func: Block, types: object, args: Sequence[Block], options: Mapping[str, Block]
    ) -> Block:
        if func is np.where and len(args) == 3:
            rows = read(self)
            return ragged_of(np.where(*map(rows._items_of, args)), rows.offsets)
        if func.__name__ in _METHODS and args and args[0] is self:
            return getattr(self, func.__name__)(*args[1:], **options)
        return func._implementation(*args, **options)  # as for a class without this method

    def _items_of(self, other: Block) -> Block:
        if library_of(other) == "awkward" and other.ndim > 1:
            other = Ragged.from_rows(other)
        other = read(other) if isinstance(other, VirtualColumn) else other
        if isinstance(other, Ragged):
            if np.array_equal(other.offsets, self.offsets):
                return other.values
        elif np.ndim(other) == 0:
            return other
        elif np.shape(other) == (len(self),) and self.ndim == 2:
            return np.repeat(other, self.lengths)
        raise ValueError(f"{self!r} pairs only with a scalar, a value a row, or equal row lengths.")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        raise TypeError("Ragged rows are not one array: use .padded(), .values or .tolist().")

    def __awkward_function__(
        self,
        func: Callable[..., Block],
        arrays: object,
        args: Sequence[Block],
        options: Mapping[str, Block],
    ) -> Block:
        """Awkward's functions would otherwise go through the rows one by one."""

        def converted(value: Block) -> Block:
            if isinstance(value, list | tuple):
                return (
                    [converted(item) for item in value]
                    if type(value) is list
                    else tuple(map(converted, value))
                )
            if type(value) is dict:
                return {name: converted(item) for name, item in value.items()}
            return value.to_awkward() if isinstance(value, Ragged) else value

        return func(*converted(args), **converted(dict(options)))

    def __repr__(self) -> str:
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"


def ragged_of(values: Column, offsets: Array) -> Ragged:
    """A `Ragged` of parts that are known to fit. Its values may be lazy."""
    ragged = Ragged.__new__(Ragged)
    vars(ragged).update(values=values, offsets=offsets)
    return ragged


def as_ragged(block: Block) -> Ragged:
    """A block whose rows happen to be of one length, as a `Ragged`."""
    if isinstance(block, Ragged):
        return block
    rows, length, *item = block.shape
    return ragged_of(block.reshape(rows * length, *item), np.arange(rows + 1) * length)
