"""The stage "collate": padding and casting each batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import MOST_PLACES, optional_module, whole_number
from skds.columns.base import Block, Shape, VirtualColumn, is_scipy, read, user_form
from skds.columns.convert import as_column
from skds.columns.items import stacked
from skds.columns.kinds import map_items
from skds.columns.ragged import Ragged
from skds.engine.pipeline import Batch
from skds.keys import ByKey, Key, keyify, listing, show
from skds.ops.tables import refuse_existing
from skds.skdict import SKDict, Value, selected_keys
from skds.steps.pad import Pad, mask_name, pad_mask, uneven
from skds.values import Array, DType, is_float, rounded

# How to pad one entry: its length, or a mapping of that and the other options of `DSS.pad`.
Widths: TypeAlias = bool | int | Sequence[int] | Mapping[str, Value]
_PAD_OPTIONS: dict[str, Value] = {"length": None, "fill": 0, "side": "right", "keep": "first"}


class Unstacked(list[Block]):
    """The results for a batch's rows, which make no one array. It remembers the rows' numbers."""

    rows: Array


def collated(items: Sequence[Block], rows: Array | None = None) -> Block:
    array = stacked(items)
    if array is not None or rows is None:
        return list(items) if array is None else array
    listed = Unstacked(items)
    listed.rows = rows
    return listed


def refuse_odd_rows(key: Key, values: Block, shape: Shape | None = None) -> None:
    """Name the first row whose shape is not `shape`, or else not that of the first."""
    if not isinstance(values, Unstacked) or not all(isinstance(v, np.ndarray) for v in values):
        return
    like = f"row {values.rows[0]} has" if shape is None else "earlier rows have"
    shape = values[0].shape if shape is None else shape
    for row, item in zip(values.rows.tolist(), values, strict=False):
        fits = all(a in (None, b) for a, b in zip(shape, item.shape, strict=False))
        if not fits or item.ndim != len(shape):
            raise ValueError(
                f"Row {row} of {show(key)} has the shape {item.shape}, but {like} {shape}, and a "
                "batch needs rows of one shape. Resize them, as DecodeImage(size) does, or pass "
                "pad= or specs= if they are meant to differ."
            )


@contextmanager
def naming_odd_rows(key: Key, values: Block, shape: Shape | None = None) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError):
        refuse_odd_rows(key, values, shape)
        raise


def float_type(dtype: DTypeLike | None) -> DType | None:
    if dtype is None:
        return None
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8")):
        optional_module("ml_dtypes", "keras")  # which teaches numpy these names
    if not is_float(np.dtype(dtype)):
        raise TypeError(f"cast_floats must be a float type such as 'float32', got {dtype!r}.")
    return np.dtype(dtype)


def with_floats(values: Block, key: Key, dtype: DType) -> Block:
    if isinstance(values, list):
        values = copy(values)
        values[:] = [with_floats(item, key, dtype) for item in values]
        return values
    if is_scipy(values):
        return user_form(with_floats(as_column(key, values), key, dtype))
    if not isinstance(values, np.ndarray | VirtualColumn):
        return values
    if values.dtype == dtype or not is_float(values.dtype):
        return values
    return map_items(partial(rounded, show(key), dtype=dtype), values)


@dataclass(frozen=True)
class Padding:
    """The step `pad`, with a length that is stated or chosen for each batch."""

    step: Pad
    widths: list[int]  # to choose from

    @classmethod
    def of(cls, key: Key, given: Widths) -> "Padding":
        options: dict[str, Value] = dict(given) if isinstance(given, Mapping) else {"length": given}
        if others := [name for name in options if name not in _PAD_OPTIONS]:
            raise TypeError(
                f"pad takes {listing(_PAD_OPTIONS)}, but {show(key)} has {others[0]!r}."
            )
        length, fill, side, keep = (_PAD_OPTIONS | options).values()
        if length is True or not np.ndim(length):
            stated = None if length is True else length
            return cls(Pad(key, stated, fill, side, mask_name(key), keep), [])
        widths = [whole_number(f"A width of {show(key)}", w, 1, MOST_PLACES) for w in length]
        if not widths or any(a >= b for a, b in pairwise(widths)):
            raise ValueError(f"The widths of {show(key)} must be one or more that rise: {length}.")
        return cls(Pad(key, None, fill, side, mask_name(key), keep), widths)

    def _width(self, longest: int) -> int:
        """Choose the first width that fits, or else a multiple of the last, to keep shapes few."""
        last = self.widths[-1] if self.widths else 1
        return next((w for w in self.widths if w >= longest), -(-longest // last) * last)

    def __call__(self, values: Block) -> Batch:
        step = self.step
        rows = values if type(values) is Ragged else read(uneven(step.name, values))
        width = step.length or self._width(int(rows.lengths.max(initial=1)))
        return {
            step.name: step.values_of(rows, width),
            mask_name(step.name): pad_mask(rows, width, step.side),
        }


def widths_by_key(data: SKDict, pad: ByKey[Widths] | None) -> dict[Key, Padding]:
    """Check the option `pad`, and return how each entry is padded."""
    if pad is not None and not isinstance(pad, Mapping):
        raise TypeError(f'pad must map keys to True or to widths, as {{"ids": True}}; got {pad!r}.')
    return {
        key: Padding.of(key, given)
        for name, given in (pad or {}).items()
        if given is not False
        for key in (selected_keys(data, name) if name in data else [keyify(name)])
    }


@dataclass(frozen=True)
class Collation:
    floats: DType | None
    widths: Mapping[Key, Padding]

    @property
    def has_work(self) -> bool:
        return self.floats is not None or bool(self.widths)

    @property
    def padded(self) -> list[Key]:
        return [*self.widths, *map(mask_name, self.widths)]

    def __call__(self, batch: Batch) -> Batch:
        for key, padding in self.widths.items():
            if key not in batch:
                raise KeyError(f"pad names {show(key)}, which is not in the batch.")
            refuse_existing(batch, [mask_name(key)])
            batch = batch | padding(batch[key])
        if self.floats is None:
            return batch
        return {key: with_floats(values, key, self.floats) for key, values in batch.items()}
