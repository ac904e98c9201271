"""What the Keras forms of the steps share.

They use only operations that every back end and ONNX have, but for the layers that look up text,
hold a large vocabulary or raise an error.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from skds.frameworks import keras
from skds.keys import Key, show
from skds.skdict import Value
from skds.steps.classes import Lookup
from skds.values import Array, is_real

if TYPE_CHECKING:
    from keras import KerasTensor

# A model takes "" for a gap, so `predict` gives it this for text that is really empty.
EMPTY_WORD = "\x1f[skds: empty]"
_NO_WORD = "\x1f[skds: none]"  # Keras's own token for unknown words may be a real value
_MOST_SEARCHED = 10_000


@dataclass(frozen=True)
class TensorColumn:
    tensor: "KerasTensor"
    dtype: str  # which it has in a set. Until the end, the tensor may be wider.
    present: "KerasTensor | None" = None  # of a ragged column, the places that hold an item
    blank: object = None  # of text, the value that "" stands for
    is_whole: bool = False  # whether the tensor holds integers, with `whole_gap` for a gap
    is_computed: bool = False  # whether its last digit may differ from the recipe's

    @property
    def gaps(self) -> "KerasTensor":
        ops = keras().ops
        if self.dtype == "string":
            return ops.equal(_by_layer("StringLookup", self.tensor, [""], [0], _NO_WORD, False), 0)
        return ops.equal(self.tensor, whole_gap()) if self.is_whole else ops.isnan(self.floats)

    @property
    def floats(self) -> "KerasTensor":
        """The values in the widest floats that there are, with NaN for a gap."""
        values = cast_to(self.tensor, "float64")
        return select(self.gaps, constant(np.nan), values) if self.is_whole else values

    def as_type(self, dtype: str) -> "KerasTensor":
        return cast_to(self.floats if "float" in dtype else self.tensor, dtype)

    def with_floats(self, tensor: "KerasTensor") -> "TensorColumn":
        """Put other values in these places, as floats of the type that a set would have."""
        dtype = self.dtype if "float" in self.dtype else "float64"
        return replace(self, tensor=cast_to(tensor, dtype), dtype=dtype, is_whole=False)

    def minus(
        self, amount: Array, pick: "Callable[[Array], KerasTensor]" = lambda own: own
    ) -> "KerasTensor":
        """Subtract in pieces where float32 would not hold the terms. `pick` chooses each row's."""
        ops, first = keras().ops, constant(amount)
        if on_tensorflow():
            return ops.subtract(self.floats, pick(first))
        with np.errstate(invalid="ignore"):
            rest = pick(constant(amount - first))
        large = self
        if self.is_whole:
            small = ops.mod(self.tensor, 256)
            large = replace(self, tensor=self.tensor - small)
            rest = ops.subtract(rest, cast_to(small, "float64"))
        near = ops.subtract(large.floats, pick(first))
        # The choice keeps a compiler from adding the two constants first.
        return ops.subtract(select(ops.isnan(near), constant(np.nan), near), rest)


TensorColumns = Mapping[Key, TensorColumn]


def on_tensorflow() -> bool:
    return keras().backend.backend() == "tensorflow"


def own_type(dtype: str) -> str:
    """Narrow a type for the back ends that have none of 64 bits."""
    return dtype if on_tensorflow() else dtype.replace("64", "32")


def whole_gap() -> Array:
    """Return the smallest integer, which stands for a gap as it does in numpy's times."""
    return np.array(np.iinfo(own_type("int64")).min, own_type("int64"))


def as_whole(values: Array) -> tuple[Array, Array]:
    """Convert numbers to the back end's integers, and tell which of them kept their value."""
    limits = np.iinfo(own_type("int64"))
    values = values.astype(float) if values.dtype.kind in "bf" else values
    is_kept = (values > limits.min) & (values < limits.max + 1)
    whole = np.where(is_kept, values, 0).astype(limits.dtype)
    return whole, is_kept & (whole == values)


def constant(values: Array | float) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(own_type("float64"))


def cast_to(tensor: "KerasTensor", dtype: str) -> "KerasTensor":
    ops, dtype = keras().ops, own_type(dtype)
    if tensor.dtype == dtype:
        return tensor
    result = ops.cast(tensor, dtype)
    if dtype in ("float16", "float32") and tensor.dtype == "float64":
        # An export to ONNX would leave out a rounding that a wider cast follows.
        return ops.concatenate([result, result[:0, ...]])
    return result


def select(condition: "KerasTensor", chosen: Value, other: Value) -> "KerasTensor":
    """Choose as ``where`` does. ONNX multiplies by 0, which keeps NaN, unless it tests for NaN."""
    ops = keras().ops
    if "float" in str(chosen.dtype) and on_tensorflow():
        condition = ops.isnan(ops.where(condition, np.float32("nan"), np.float32(0)))
    return ops.where(condition, chosen, other)


def widened(tensor: "KerasTensor", ndim: int, axis: int) -> "KerasTensor":
    while len(tensor.shape) < ndim:
        tensor = keras().ops.expand_dims(tensor, axis)
    return tensor


def lookup_fault(name: Key, column: TensorColumn, is_strict: bool, lenient: str) -> str:
    """Say why a look-up may differ from the recipe's on values that no trial would find."""
    if column.is_computed:
        return (
            f"{show(name)} is looked up after it was computed, and the last digit may differ. "
            "Look up the raw values"
        )
    if is_strict and not on_tensorflow():
        return (
            f"no layer on {keras().backend.backend()} can raise an error for an unknown value of "
            f'{show(name)}. Fit the step with unknown="{lenient}"'
        )
    return ""


def looked_up(name: Key, column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    """Find the position of each value among `known`, or else their count."""
    is_text = column.dtype == "string"
    if not len(known) or is_real(known.dtype) == is_text or known.dtype.kind in "mM":
        raise TypeError(f"Keras cannot look up the {len(known)} values of {show(name)}.")
    ops, is_strict = keras().ops, is_strict and on_tensorflow()
    layer_raises = is_strict and column.present is None  # The padding is no known value.
    if is_text:
        places = _among_words(name, column, known, layer_raises)
    elif column.is_whole or as_whole(known)[1].all():
        places = _among_integers(column, known, layer_raises)
    else:
        values, codes = Lookup(known).numbers
        places, layer_raises = _searched(column.floats, constant(values), codes, len(known)), False
    if layer_raises or not is_strict:
        return places
    is_unknown = ops.equal(places, len(known))
    if column.present is not None:
        is_unknown = ops.logical_and(is_unknown, widened(column.present, len(places.shape), -1))
    return places + _by_layer("IntegerLookup", ops.cast(is_unknown, "int64"), [0], [0], -1, True)


def _by_layer(
    layer: str,
    values: "KerasTensor",
    words: Sequence[object],
    codes: list[int],
    token: str | int,
    is_strict: bool,
    otherwise: int = 1,
) -> "KerasTensor":
    options = {"vocabulary": words, "num_oov_indices": int(not is_strict), "oov_token": token}
    table = np.array(codes if is_strict else [otherwise, *codes], np.int32)
    return keras().ops.take(table, getattr(keras().layers, layer)(**options)(values))


def _among_words(name: Key, column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    def text(word: Value) -> Value:
        return word.decode(errors="surrogateescape") if isinstance(word, bytes) else word

    codes = {text(word): code for code, word in enumerate(known.tolist())}
    if odd := [word for word in codes if re.search("\0$|[\ud800-\udfff]", word)]:
        raise ValueError(
            f"{show(name)} has the class {odd[0]!r}, and a Keras look-up holds only UTF-8 text "
            "that does not end in a zero. Clean the column before you fit."
        )
    if "" in codes:
        codes[EMPTY_WORD] = codes[""]
    if text(column.blank) in codes:
        codes.setdefault("", codes[text(column.blank)])
    words, places = list(codes), list(codes.values())
    return _by_layer("StringLookup", column.tensor, words, places, _NO_WORD, is_strict, len(known))


def _among_integers(column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    ops, values, gap = keras().ops, column.tensor, whole_gap()
    if not column.is_whole:
        floats = column.floats
        values = cast_to(select(ops.abs(floats) < -float(gap), floats, constant(0)), "int64")
        values = select(ops.equal(cast_to(values, "float64"), floats), values, gap)
    whole, is_kept = as_whole(known)
    codes = np.flatnonzero(is_kept)
    codes = codes[np.argsort(whole[codes])]
    # Only the layer can raise an error, and it stores many values once.
    if on_tensorflow() and (is_strict or len(codes) > _MOST_SEARCHED):
        words, token = whole[codes].tolist(), int(gap) + 1
        return _by_layer(
            "IntegerLookup", values, words, codes.tolist(), token, is_strict, len(known)
        )
    return _searched(values, np.append(gap, whole[codes]), np.append(len(known), codes), len(known))


def _searched(values: "KerasTensor", known: Array, codes: Array, otherwise: int) -> "KerasTensor":
    ops, places = keras().ops, last_reached(values, known)
    is_known = ops.equal(ops.take(known, places), values)
    return select(is_known, ops.take(codes.astype(np.int32), places), np.int32(otherwise))


def last_reached(values: "KerasTensor", starts: Array) -> "KerasTensor":
    """Find the last of the sorted `starts` that each value has reached, or else 0."""
    ops = keras().ops
    places = ops.zeros_like(values, dtype="int32")
    for bit in reversed(range((len(starts) - 1).bit_length())):
        tried = ops.minimum(places + (1 << bit), len(starts) - 1)
        places = select(ops.less_equal(ops.take(starts, tried), values), tried, places)
    return places
