"""What the Keras forms of the steps share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from skds.errors import warn
from skds.frameworks import keras
from skds.keys import Key, show
from skds.skdict import Value
from skds.steps.classes import Lookup
from skds.values import Array, is_real

if TYPE_CHECKING:
    from keras import KerasTensor

_NO_WORD = "\x1f[skds: none]"  # Keras's own token for unknown words may be a real value
_NO_NUMBER = np.iinfo(np.int64).min
_MOST_SEARCHED = 10_000
EXACT_IN_FLOAT32 = 1 << 24  # whole numbers up to this
# An offset of so many times the spread costs float32 its last two digits.
LARGEST_OFFSET = 128


@dataclass(frozen=True)
class TensorColumn:
    tensor: "KerasTensor"
    dtype: str  # which it has in a set. Until the end, the tensor may be wider.
    present: "KerasTensor | None" = None  # of a ragged column, the places that hold an item
    blank: object = None  # of text, the value that "" stands for
    is_rounded: Array | bool = False  # for each feature, whether float32 changes its values
    is_computed: bool = False  # whether its last digit may differ from the recipe's


TensorColumns = Mapping[Key, TensorColumn]


def on_tensorflow() -> bool:
    return keras().backend.backend() == "tensorflow"


def own_type(dtype: str) -> str:
    """The other back ends have no 64-bit types."""
    return dtype if on_tensorflow() else dtype.replace("64", "32")


def wide(tensor: "KerasTensor") -> "KerasTensor":
    return cast_to(tensor, "float64")


def constant(values: Array) -> Array:
    return cast_quietly(np.asarray(values), own_type("float64"))


def cast_quietly(values: Array, dtype: str) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def minus(
    values: "KerasTensor", amount: Array, pick: "Callable[[Array], KerasTensor]" = lambda own: own
) -> "KerasTensor":
    """In two steps, since float32 may not hold the amount. `pick` chooses each row's."""
    ops, first = keras().ops, constant(amount)
    values = ops.subtract(values, pick(first))
    with np.errstate(invalid="ignore"):
        return values if on_tensorflow() else ops.subtract(values, pick(constant(amount - first)))


def with_values(
    name: Key, column: TensorColumn, tensor: "KerasTensor", *added: Array
) -> TensorColumn:
    """A column of floats, of which some were replaced by these constants."""
    check_range(name, *added)
    dtype = column.dtype if "float" in column.dtype else "float64"
    is_rounded = column.is_rounded
    for values in added if dtype == "float64" else ():
        is_rounded = is_rounded | (cast_quietly(values, "float32") != values)
    return replace(column, tensor=cast_to(tensor, dtype), dtype=dtype, is_rounded=is_rounded)


def cast_to(tensor: "KerasTensor", dtype: str) -> "KerasTensor":
    return keras().ops.cast(tensor, own_type(dtype))


def warn_of_float32(name: Key, fault: str, remedy: str) -> None:
    when = (
        "Keras's predict() rounds arrays of floats to float32, though a direct call, a dataset and "
        "a SavedModel do not"
        if on_tensorflow()
        else f"Keras on {keras().backend.backend()} computes in float32"
    )
    warn(f"The model may differ from the recipe, since {show(name)} {fault}. {when}. {remedy}")


def check_range(name: Key, *fitted: Array) -> None:
    sizes = abs(np.concatenate([np.zeros(0), *map(np.ravel, fitted)]))
    limits = np.finfo(np.float32)
    if ((sizes > limits.max / 16) | ((sizes > 0) & (sizes < limits.tiny * 2**24))).any():
        warn_of_float32(name, "has values near or beyond float32's range", "Rescale it first.")


def looked_up(name: Key, column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    """The position of each value among `known`, or else their count."""
    if (
        not len(known)
        or is_real(known.dtype) == (column.dtype == "string")
        or known.dtype.kind in "mM"
    ):
        raise TypeError(f"Keras cannot look up the {len(known)} values of {show(name)}.")
    is_strict = is_strict and column.present is None  # The padding is no known value.
    if column.dtype == "string":
        return _among_words(name, column, known, is_strict)
    if "float" in column.tensor.dtype:
        return _among_floats(name, column, known)
    limits = np.iinfo(own_type("int64"))
    if known.dtype.kind == "f" or int(known[0]) <= limits.min or int(known[-1]) > limits.max:
        raise TypeError(
            f"{show(name)} has values beyond {limits.dtype}, the widest integer of Keras on "
            f"{keras().backend.backend()}. Apply the recipe in Python, or give it smaller ids."
        )
    values, known = cast_to(column.tensor, "int64"), known.astype(limits.dtype)
    codes = list(range(len(known)))
    # Only the layer can raise an error, and it stores many values once. ONNX lacks it.
    needs_layer = (is_strict or len(known) > _MOST_SEARCHED) and column.dtype != "bool"
    if not (needs_layer and on_tensorflow()):
        return _searched(values, known, np.array(codes), len(known))
    return _by_layer("IntegerLookup", values, known.tolist(), codes, int(_NO_NUMBER), is_strict)


def is_blank(column: TensorColumn) -> "KerasTensor":
    """Where text is "", which stands for a gap."""
    codes = _by_layer("StringLookup", column.tensor, [""], [0], _NO_WORD, is_strict=False)
    return keras().ops.equal(codes, 0)


def _by_layer(
    layer: str,
    values: "KerasTensor",
    words: Sequence[object],
    codes: list[int],
    token: str | int,
    is_strict: bool,
) -> "KerasTensor":
    options = {"vocabulary": words, "num_oov_indices": int(not is_strict), "oov_token": token}
    table = np.array(codes if is_strict else [max(codes) + 1, *codes], np.int32)
    return keras().ops.take(table, getattr(keras().layers, layer)(**options)(values))


def _among_words(name: Key, column: TensorColumn, known: Array, is_strict: bool) -> "KerasTensor":
    def text(word: Value) -> Value:
        return word.decode(errors="surrogateescape") if isinstance(word, bytes) else word

    words, codes = list(map(text, known.tolist())), list(range(len(known)))
    if odd := [word for word in words if re.search("\0$|[\ud800-\udfff]", word)]:
        raise ValueError(
            f"{show(name)} has the class {odd[0]!r}, and a Keras look-up holds only UTF-8 text "
            "that does not end in a zero. Clean the column before you fit."
        )
    if "" in words:
        warn(
            f'{show(name)} has the class "", but a model also takes "" for missing text, so it '
            'cannot tell the two apart. Replace "" by None, or by a word, before you fit.'
        )
    elif text(column.blank) in words:
        words, codes = [*words, ""], [*codes, words.index(text(column.blank))]
    return _by_layer("StringLookup", column.tensor, words, codes, _NO_WORD, is_strict)


def _among_floats(name: Key, column: TensorColumn, known: Array) -> "KerasTensor":
    narrow = cast_quietly(known, "float32")
    largest = abs(known.astype(float)).max()
    is_inexact = largest >= EXACT_IN_FLOAT32 and column.dtype != "float32"
    if known.dtype.kind != "f" and largest >= 2**53:
        raise TypeError(f"{show(name)} has ids that no float holds. Do nothing but encode it.")
    if is_inexact or len(np.unique(narrow)) < len(known) or not np.isfinite(narrow).all():
        remedy = "Give it whole numbers with no gaps, and do nothing but encode it."
        warn_of_float32(name, "has classes that float32 does not keep apart", remedy)
    elif column.is_computed:
        warn(
            f"{show(name)} is looked up after it was computed, and the model's last digit may "
            "differ from the recipe's. Encode the raw values."
        )
    values, codes = Lookup(known).numbers if on_tensorflow() else (narrow, np.arange(len(known)))
    return _searched(wide(column.tensor), constant(values), codes, len(known))


def _searched(values: "KerasTensor", known: Array, codes: Array, otherwise: int) -> "KerasTensor":
    ops, places = keras().ops, last_reached(values, known)
    is_known = ops.equal(ops.take(known, places), values)
    return ops.where(is_known, ops.take(codes.astype(np.int32), places), np.int32(otherwise))


def last_reached(values: "KerasTensor", starts: Array) -> "KerasTensor":
    """The place of the last of the sorted `starts` that each value has reached, or else 0.

    It is a binary search in plain operations, which every back end and ONNX have.
    """
    ops = keras().ops
    places = ops.zeros_like(values, dtype="int32")
    for bit in reversed(range((len(starts) - 1).bit_length())):
        tried = ops.minimum(places + (1 << bit), len(starts) - 1)
        places = ops.where(ops.less_equal(ops.take(starts, tried), values), tried, places)
    return places


def widened(tensor: "KerasTensor", ndim: int, axis: int) -> "KerasTensor":
    while len(tensor.shape) < ndim:
        tensor = keras().ops.expand_dims(tensor, axis)
    return tensor
