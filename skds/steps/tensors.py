"""What the Keras forms of the steps share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from skds.frameworks import keras
from skds.keys import Key, show
from skds.values import Array, is_real

if TYPE_CHECKING:
    from keras import KerasTensor

_NO_WORD = "\x1f[skds: none]"  # Keras's own token for unknown words may be a real value
_NO_NUMBER = np.iinfo(np.int64).min


@dataclass(frozen=True)
class TensorColumn:
    tensor: "KerasTensor"
    dtype: str  # which it has in a set. Until the end, the tensor may be wider.
    present: "KerasTensor | None" = None  # of a ragged column, the places that hold an item
    blank: object = None  # of text, the value that "" stands for


TensorColumns = Mapping[Key, TensorColumn]


def on_tensorflow() -> bool:
    return keras().backend.backend() == "tensorflow"


def wide(tensor: "KerasTensor") -> "KerasTensor":
    return keras().ops.cast(tensor, "float64" if on_tensorflow() else "float32")


def constant(values: Array) -> Array:
    return np.asarray(values, "float64" if on_tensorflow() else "float32")


def as_floats(column: TensorColumn, tensor: "KerasTensor") -> TensorColumn:
    dtype = column.dtype if "float" in column.dtype else "float64"
    return replace(column, tensor=cast_to(tensor, dtype), dtype=dtype)


def cast_to(tensor: "KerasTensor", dtype: str) -> "KerasTensor":
    return keras().ops.cast(tensor, dtype if on_tensorflow() else dtype.replace("64", "32"))


def looked_up(name: Key, column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    """The position of each value among `known`, or else their count."""
    ops, layers, words = keras().ops, keras().layers, known.tolist()
    codes, lookup = list(range(len(words))), None
    token: str | int
    if column.dtype == "string":
        if column.blank in words and "" not in words:
            words, codes = [*words, ""], [*codes, words.index(column.blank)]
        lookup, token = layers.StringLookup, _NO_WORD
    elif "int" in column.tensor.dtype and on_tensorflow():
        lookup, token = layers.IntegerLookup, int(_NO_NUMBER)
    if lookup is None or not words:
        return _searched(name, column, known)
    is_strict = is_strict and column.present is None  # the padding is no known value
    layer = lookup(vocabulary=words, num_oov_indices=int(not is_strict), oov_token=token)
    table = np.array(codes if is_strict else [len(known), *codes], np.int32)
    return ops.take(table, layer(column.tensor))


def _searched(name: Key, column: TensorColumn, known: Array) -> "KerasTensor":
    if not is_real(known.dtype) or not len(known):
        raise TypeError(f"Keras cannot look up the {len(known)} values of {show(name)}.")
    ops, values = keras().ops, wide(column.tensor)
    is_equal = ops.cast(ops.equal(ops.expand_dims(values, -1), constant(known)), "int32")
    return len(known) - ops.sum(is_equal * np.arange(len(known), 0, -1, dtype=np.int32), axis=-1)


def widened(tensor: "KerasTensor", ndim: int, axis: int) -> "KerasTensor":
    while len(tensor.shape) < ndim:
        tensor = keras().ops.expand_dims(tensor, axis)
    return tensor
