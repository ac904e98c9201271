"""A fitted recipe as a Keras model, built of Keras's own layers and operations alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import TYPE_CHECKING

import numpy as np

from skds.export.frameworks import keras
from skds.keys import Key, listing, name_of, show
from skds.steps.base import Step
from skds.steps.labels import Encode, Impute
from skds.steps.numbers import Clip, Log, Standardize
from skds.steps.plan import Input, Plan
from skds.steps.shapes import Pad, Stack
from skds.values import Array, is_real

if TYPE_CHECKING:
    from keras import KerasTensor, Model

_NO_WORD = "\x1f[skds: none]"  # Keras's own token for unknown words may be a real value
_NO_NUMBER = np.iinfo(np.int64).min


@dataclass(frozen=True)
class _Column:
    tensor: "KerasTensor"
    dtype: str  # which it has in a set. Until the end, the tensor may be wider.
    present: "KerasTensor | None" = None  # of a ragged column, the places that hold an item
    blank: object = None  # of text, the value that "" stands for


_Columns = Mapping[Key, _Column]


def _on_tensorflow() -> bool:
    return keras().backend.backend() == "tensorflow"


def _wide(tensor: "KerasTensor") -> "KerasTensor":
    return keras().ops.cast(tensor, "float64" if _on_tensorflow() else "float32")


def _constant(values: Array) -> Array:
    return np.asarray(values, "float64" if _on_tensorflow() else "float32")


def _floats(column: _Column, tensor: "KerasTensor") -> _Column:
    dtype = column.dtype if "float" in column.dtype else "float64"
    return replace(column, tensor=_cast(tensor, dtype), dtype=dtype)


def _cast(tensor: "KerasTensor", dtype: str) -> "KerasTensor":
    return keras().ops.cast(tensor, dtype if _on_tensorflow() else dtype.replace("64", "32"))


def _looked_up(name: Key, column: _Column, known: Array, is_strict: bool) -> "KerasTensor":
    """The position of each value among `known`, or else their count."""
    ops, layers, words = keras().ops, keras().layers, known.tolist()
    codes, lookup = list(range(len(words))), None
    token: str | int
    if column.dtype == "string":
        if column.blank in words and "" not in words:
            words, codes = [*words, ""], [*codes, words.index(column.blank)]
        lookup, token = layers.StringLookup, _NO_WORD
    elif "int" in column.tensor.dtype and _on_tensorflow():
        lookup, token = layers.IntegerLookup, int(_NO_NUMBER)
    if lookup is None or not words:
        return _searched(name, column, known)
    is_strict = is_strict and column.present is None  # the padding is no known value
    layer = lookup(vocabulary=words, num_oov_indices=int(not is_strict), oov_token=token)
    table = np.array(codes if is_strict else [len(known), *codes], np.int32)
    return ops.take(table, layer(column.tensor))


def _searched(name: Key, column: _Column, known: Array) -> "KerasTensor":
    if not is_real(known.dtype) or not len(known):
        raise TypeError(f"Keras cannot look up the {len(known)} values of {show(name)}.")
    ops, values = keras().ops, _wide(column.tensor)
    is_equal = ops.cast(ops.equal(ops.expand_dims(values, -1), _constant(known)), "int32")
    return len(known) - ops.sum(is_equal * np.arange(len(known), 0, -1, dtype=np.int32), axis=-1)


@singledispatch
def _built(step: Step, columns: _Columns) -> _Columns:
    raise NotImplementedError(step.verb)


@_built.register
def _impute(step: Impute, columns: _Columns) -> _Columns:
    ops, column = keras().ops, columns[step.name]
    if column.dtype == "string":
        missing = ops.equal(_looked_up(step.name, column, np.array([""]), is_strict=False), 0)
        filled = replace(column, blank=step.value.flat[0])
    else:
        missing = ops.isnan(_wide(column.tensor))
        filled = _floats(column, ops.where(missing, _constant(step.value), _wide(column.tensor)))
    flag = {step.flag_name: _Column(missing, "bool", column.present)} if step.flag else {}
    return {step.name: filled, **flag}


@_built.register
def _encode(step: Encode, columns: _Columns) -> _Columns:
    column = columns[step.name]
    classes = np.asarray(step.classes)
    is_strict = step.unknown == "error"
    codes = _looked_up(step.name, column, classes, is_strict)
    if is_strict:  # where no layer could raise an error
        codes = keras().ops.where(keras().ops.equal(codes, len(classes)), np.int32(-1), codes)
    return {step.name: _Column(codes, "int32", column.present)}


@_built.register
def _clip(step: Clip, columns: _Columns) -> _Columns:
    ops, values = keras().ops, _wide(columns[step.name].tensor)
    low, high = _constant(step.low), _constant(step.high)
    clipped = ops.where(
        ops.less(values, low), low, ops.where(ops.greater(values, high), high, values)
    )
    return {step.name: _floats(columns[step.name], clipped)}


@_built.register
def _log(step: Log, columns: _Columns) -> _Columns:
    shifted = _wide(columns[step.name].tensor) + _constant(np.array(step.offset))
    return {step.name: _floats(columns[step.name], keras().ops.log(shifted))}


def _widened(tensor: "KerasTensor", ndim: int, axis: int) -> "KerasTensor":
    while len(tensor.shape) < ndim:
        tensor = keras().ops.expand_dims(tensor, axis)
    return tensor


@_built.register
def _standardize(step: Standardize, columns: _Columns) -> _Columns:
    ops, column = keras().ops, columns[step.name]
    values = _wide(column.tensor)
    center = _constant(step.center)
    scale = _constant(step.scale)
    if step.by is not None:
        places = _looked_up(step.by, columns[step.by], np.asarray(step.series), is_strict=True)
        padded = (np.concatenate([own, np.full_like(own[:1], np.nan)]) for own in (center, scale))
        center, scale = (
            _widened(ops.take(p, places, axis=0), len(values.shape), 1) for p in padded
        )
    result = ops.divide(ops.subtract(values, center), scale)
    if step.mask is not None:
        mask = _widened(ops.cast(columns[step.mask].tensor, "bool"), len(values.shape), -1)
        result = ops.where(mask, result, values)
    return {step.name: replace(column, tensor=_cast(result, step.dtype), dtype=step.dtype)}


@_built.register
def _stack(step: Stack, columns: _Columns) -> _Columns:
    ops, own = keras().ops, [columns[name] for name in step.names]
    dtype = step.dtype or np.result_type(*(column.dtype for column in own)).name
    tensors, present = [_cast(column.tensor, dtype) for column in own], own[0].present
    if step.axis is not None:
        return {step.name: _Column(ops.stack(tensors, step.axis), dtype, present)}
    if present is None:
        flat = [ops.reshape(t, (-1, width)) for t, width in zip(tensors, step.widths, strict=True)]
    else:
        flat = [_widened(tensor, 3, -1) for tensor in tensors]
    return {step.name: _Column(ops.concatenate(flat, axis=-1), dtype, present)}


@_built.register
def _pad(step: Pad, columns: _Columns) -> _Columns:
    ops = keras().ops
    column = columns[step.name]
    length = step.length or 1
    if column.dtype == "string":
        raise TypeError(f"Keras cannot pad the text {show(step.name)}. Encode it first.")
    values, ndim = _wide(column.tensor), len(column.tensor.shape)
    present = ops.ones_like(values[(slice(None), slice(None), *[0] * (ndim - 2))])
    present = present if column.present is None else _wide(column.present)
    places = np.arange(length, dtype=np.int32)
    counts = ops.cast(ops.minimum(ops.sum(present, axis=1, keepdims=True), length), "int32")
    sources = ops.add((counts - length) * int(step.side == "left"), places)
    mask = ops.logical_and(ops.greater_equal(sources, 0), ops.less(sources, counts))
    values = ops.pad(values, [(0, 0), (0, length), *[(0, 0)] * (ndim - 2)])
    taken = ops.take_along_axis(values, _widened(ops.maximum(sources, 0), ndim, -1), axis=1)
    taken = ops.reshape(taken, (-1, length, *column.tensor.shape[2:]))
    filled = ops.where(_widened(mask, ndim, -1), taken, _constant(np.array(step.fill)))
    masks = {} if step.mask is None else {step.mask: _Column(mask, "bool")}
    return {step.name: _Column(_cast(filled, column.dtype), column.dtype), **masks}


def _input(name: Key, like: Input, may_have_gaps: bool) -> "tuple[KerasTensor, _Column]":
    if like.dtype.hasobject and not _on_tensorflow():
        raise TypeError(
            f"{show(name)} is text, and look-ups of text need Keras's TensorFlow back end. Build "
            "the model there, or apply the recipe in Python."
        )
    if not (like.dtype.hasobject or is_real(like.dtype)):
        raise TypeError(f"{show(name)} holds {like.dtype}, for which Keras has no tensor.")
    is_ragged, dtype = None in like.shape, "string" if like.dtype.hasobject else like.dtype.name
    own = "float64" if like.dtype.kind in "biu" and (may_have_gaps or is_ragged) else dtype
    own = own if _on_tensorflow() else own.replace("64", "32")
    tensor = keras().Input(like.shape, dtype=own, name=name_of(name).replace("/", "_"))
    column, ops = _Column(tensor, dtype), keras().ops
    if is_ragged and dtype == "string":
        return tensor, replace(column, present=_looked_up(name, column, np.array([""]), False))
    if is_ragged:
        first = tensor[(slice(None), slice(None), *[0] * (len(like.shape) - 1))]
        return tensor, replace(column, present=ops.logical_not(ops.isnan(first)))
    return tensor, column


def _leading_to(plan: Plan, outputs: Sequence[Key]) -> tuple[list[Step], set[Key]]:
    steps, needed = list[Step](), set(outputs)
    for step in reversed(plan.steps):
        if needed & set(step.outputs):
            steps.insert(0, step)
            needed = needed - set(step.outputs) | set(step.inputs)
    return steps, needed


def keras_model(plan: Plan, outputs: Sequence[Key]) -> "Model":
    known = dict(plan.inputs or {})
    made = dict.fromkeys(known)
    for step in plan.steps:
        made = {n: None for n in made if n not in step.consumed} | dict.fromkeys(step.outputs)
    for name in outputs:
        if name not in made:
            raise KeyError(f"The recipe makes no {show(name)}, but {listing(map(show, made))}.")
    steps, needed = _leading_to(plan, outputs)
    imputed = {step.name for step in steps if isinstance(step, Impute)}
    opened = {n: _input(n, like, n in imputed) for n, like in known.items() if n in needed}
    columns = {name: column for name, (_, column) in opened.items()}
    for step in steps:
        columns |= _built(step, columns)
    for name in outputs:
        if columns[name].present is not None or columns[name].blank is not None:
            raise TypeError(f"{show(name)} is still ragged or text. Add pad() or encode().")
    inputs = {tensor.name: tensor for tensor, _ in opened.values()}
    return keras().Model(inputs, {name_of(n): columns[n].tensor for n in outputs}, name="recipe")
