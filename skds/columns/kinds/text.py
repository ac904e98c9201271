"""Text and bytes of any length, with gaps: objects in memory, and bytes plus offsets on disk."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from skds import budgets
from skds.columns.base import Block, Column, Rows, buffers_of, count_of, offsets_of, read, spans
from skds.columns.kinds.base import Form
from skds.columns.kinds.dense import Dense
from skds.columns.planning import ReadMemo, ReadPlan
from skds.columns.runs import checked_offsets, item_count, located
from skds.columns.view import LazyColumn
from skds.values import OBJECT, Array, DType, is_missing, object_array

# What each stored item is. The numbers are part of the format.
_STR, _BYTES, _NONE, _NAN = range(4)
_ITEM_BYTES = 80  # of a Python object and its place
_COPIES = 3  # of the bytes, while they are gathered and decoded


class Text(Dense):
    name = "text"

    def holds(self, block: Block) -> bool:
        return isinstance(block, np.ndarray) and block.dtype.kind in "OT"

    def form(self, block: Block) -> Form:
        form: dict[str, object] = {"kind": self.name, "shape": list(block.shape[1:])}
        if block.dtype.kind == "T":
            gap = getattr(block.dtype, "na_object", "")
            form["strings"] = "plain" if isinstance(gap, str) else "none" if gap is None else "nan"
        return form

    def encode(self, what: str, block: Block) -> dict[str, Array]:
        items = block.ravel().tolist()
        types = np.full(len(items), _STR, np.uint8)
        for place, item in enumerate(items):
            if isinstance(item, str):
                items[place] = item.encode("utf-8", "surrogatepass")
            elif isinstance(item, bytes):
                types[place] = _BYTES
            elif item is None or is_missing(object_array([item]))[0]:
                types[place], items[place] = _NAN if isinstance(item, float) else _NONE, b""
            else:
                raise TypeError(
                    f"{what} holds Python objects, such as a {type(item).__name__}, and skds "
                    "stores no pickles. Convert them to numbers, text, bytes or a Ragged."
                )
        return {
            "": np.frombuffer(b"".join(items), np.uint8),
            "text-offsets": offsets_of(np.fromiter(map(len, items), np.int64)),
            "types": types,
        }

    def decode(self, form: Form, arrays: Sequence[Column]) -> Column:
        content, offsets, types = arrays
        offsets = checked_offsets(read(offsets), len(content))
        if len(types) != len(offsets) - 1 or content.dtype != np.uint8:
            raise ValueError("the files of this text do not belong together")
        return StoredText(content, offsets, types, tuple(form["shape"]), _dtype_of(form))


def _dtype_of(form: Form) -> DType:
    if "strings" not in form or not hasattr(np.dtypes, "StringDType"):
        return OBJECT
    if form["strings"] == "plain":
        return np.dtypes.StringDType()
    return np.dtypes.StringDType(na_object=None if form["strings"] == "none" else np.nan)


class StoredText(LazyColumn):
    """Text where it is stored. Reading gives an array of Python objects."""

    _is_even = False

    def __init__(
        self, content: Column, offsets: Array, types: Column, shape: tuple[int, ...], dtype: DType
    ) -> None:
        self._content, self._offsets, self._types = content, offsets, types
        self._row_shape, self._dtype, self._width = shape, dtype, math.prod(shape)
        super().__init__(len(types) // max(1, self._width), [])

    def _buffers(self) -> list[Array]:
        return [*buffers_of(self._content), self._offsets, *buffers_of(self._types)]

    @cached_property
    def _row_bytes(self) -> int:
        return self._own_bytes(slice(None)) // max(1, len(self))

    def _own_bytes(self, rows: Rows) -> int:
        items = self._items(rows)
        count = count_of(items, len(self._types))
        return _COPIES * item_count(self._offsets, items) + _ITEM_BYTES * count

    def _items(self, rows: Rows) -> Rows:
        if self._width == 1:
            return rows
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return spans(numbers * self._width, np.full(len(numbers), self._width))

    def _plan(self, rows: Rows, memo: ReadMemo) -> ReadPlan:
        return ReadPlan([], lambda: self._decoded(rows))

    def _decoded(self, rows: Rows) -> Array:
        items = self._items(rows)
        values = [
            _value(content, kind)
            for content, kind in zip(
                self._contents(items), read(self._types, items).tolist(), strict=True
            )
        ]
        shape = (count_of(rows, len(self)), *self._row_shape)
        return object_array(values).astype(self._dtype, copy=False).reshape(shape)

    def _contents(self, items: Rows) -> list[bytes]:
        are_long = item_count(self._offsets, items) > budgets.LONG_RUN_ITEMS * count_of(
            items, len(self._types)
        )
        if are_long and not isinstance(items, slice):
            ends = zip(read(self._offsets, items), read(self._offsets, items + 1), strict=True)
            return [read(self._content, slice(start, stop)).tobytes() for start, stop in ends]
        places, offsets = located(self._offsets, items)
        content = read(self._content, places).tobytes()
        return [content[start:stop] for start, stop in pairwise(offsets.tolist())]


def _value(content: bytes, kind: int) -> str | bytes | float | None:
    if kind == _STR:
        return content.decode("utf-8", "surrogatepass")
    return content if kind == _BYTES else math.nan if kind == _NAN else None
