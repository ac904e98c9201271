"""The forms in which a recipe's Keras model takes raw columns."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from skds.columns.base import Block, is_ragged, read
from skds.columns.checks import refuse_mask, refuse_sparse
from skds.columns.convert import as_column
from skds.columns.items import as_times, from_objects, is_plain_date, is_text
from skds.columns.kinds import map_items
from skds.frameworks import keras
from skds.keys import Key, show
from skds.skdict import Value
from skds.steps.survey import last_gaps
from skds.steps.tensors import EMPTY_WORD, as_whole, whole_gap
from skds.values import OBJECT, Array, converted, is_missing, is_real, object_array, rounded

if TYPE_CHECKING:
    from keras import KerasTensor

# A model moves a "zoned" time to a zone's clocks, and so must not be given a "date" in its place.
Kind: TypeAlias = Literal["number", "whole", "text", "time", "zoned", "date"]
_MARK = re.compile(f"skds_({'|'.join(get_args(Kind))})([0-9a-f]*)_")


class Form(NamedTuple):
    """How one input holds a column."""

    kind: Kind
    dtype: str
    shape: tuple[int | None, ...]  # of a row
    stamp: str = ""  # of the step that replaces the column, if one does

    def marked(self, tensor: "KerasTensor") -> "KerasTensor":
        """Note the kind in the name of a layer, which stays when the model is wrapped or saved."""
        floats = self.dtype if "float" in self.dtype else "float32"  # to which it casts floats
        name = f"skds_{self.kind}{self.stamp}_{tensor.name}"
        return keras().layers.Identity(name=name, dtype=floats)(tensor)

    @classmethod
    def of(cls, tensor: "KerasTensor") -> "Form | None":
        """Find the form of an input that goes straight to a recipe's layers, however nested."""
        for operation, place in _users_of(tensor):
            if mark := _MARK.match(operation.name):
                return cls(mark[1], tensor.dtype, tensor.shape[1:], mark[2])  # type: ignore[arg-type]
            inner = operation.inputs if getattr(operation, "output_names", None) else []
            if place < len(inner) and (form := cls.of(inner[place])):
                return form
        return None

    @classmethod
    def of_unused(cls, tensor: "KerasTensor") -> "Form | None":
        """Choose a form for an input that leads nowhere, as saving has dropped its layers."""
        if any(_users_of(tensor)):
            return None
        is_whole = "int" in tensor.dtype
        kind: Kind = "text" if tensor.dtype == "string" else "time" if is_whole else "number"
        return cls(kind, tensor.dtype, tensor.shape[1:])

    def fed(self, key: Key, values: Block, is_checked: bool = True) -> Array:
        """Convert a batch of a raw column. It is refused if the model would misread it."""
        block = read(as_column(key, values))
        refuse_mask(key, block)
        refuse_sparse(key, block)
        if not is_ragged(block):
            return self._items(key, block)
        if self.shape[0] is not None and (block.lengths != self.shape[0]).any():
            raise ValueError(f"The model takes rows of {self.shape[0]} items as {show(key)}.")
        if self.shape[0] is None and is_checked and len(last_gaps(block)):
            raise ValueError(
                f"A row of {show(key)} ends in a gap, which the model would take for padding. "
                "Fill or drop such items first."
            )
        rows = map_items(lambda items: self._items(key, items), block)
        gap = {"text": "", "number": np.nan}.get(self.kind, whole_gap())
        return rows.padded(self.shape[0] or int(rows.lengths.max(initial=1)), gap)

    def _items(self, key: Key, items: Array) -> Array:
        if self.kind == "text":
            return _words(key, items)
        if items.dtype == OBJECT and self.kind in ("number", "whole"):
            items = from_objects(items.ravel().tolist()).reshape(items.shape)
        if not is_real(items.dtype) and is_missing(items).all():
            items = np.full(items.shape, np.nan)
        if self.kind not in ("number", "whole") and not is_real(items.dtype):
            items = self._seconds(key, items)
        if not is_real(items.dtype):
            raise TypeError(f"{show(key)} holds {items.dtype}, but the model takes numbers.")
        if self.kind != "number":
            return _integers(key, items)
        return (converted if self.dtype == "bool" else rounded)(
            show(key), items, np.dtype(self.dtype)
        )

    def _seconds(self, key: Key, items: Array) -> Array:
        times = as_times(show(key), items).astype("M8[s]")
        is_date = is_plain_date(items)[~np.isnat(times)]
        if self.kind != "time" and (is_date != (self.kind == "date")).any():
            raise ValueError(
                f"The model reads {show(key)} in a zone, and takes "
                f"{'plain dates' if self.kind == 'date' else 'times of day'} alone, as in training."
            )
        return np.where(np.isnat(times), np.nan, times.view(np.int64))


def _users_of(tensor: Value) -> Iterator[tuple[Value, int]]:
    """Yield each operation that takes a tensor, and the tensor's place among its inputs."""
    for node in tensor._keras_history.operation._outbound_nodes:
        for place, given in enumerate(node.input_tensors):
            if given is tensor:
                yield node.operation, place


def _words(key: Key, items: Array) -> Array:
    missing = is_missing(items).ravel()
    if not (is_text(items) or missing.all()):
        raise TypeError(f"{show(key)} holds {items.dtype}, but the model takes text.")
    pairs = zip(items.ravel().tolist(), missing.tolist(), strict=True)
    words = ("" if is_gap else word or EMPTY_WORD for word, is_gap in pairs)
    return object_array(words).reshape(items.shape)


def _integers(key: Key, items: Array) -> Array:
    (whole, is_kept), missing = as_whole(items), is_missing(items) | (items == whole_gap())
    if len(lost := items[~is_kept & ~missing]):
        raise ValueError(
            f"{show(key)} holds {lost[0]}, which does not fit the model's input of {whole.dtype}. "
            "Apply the recipe itself to these rows."
        )
    return np.where(missing, whole_gap(), whole)
