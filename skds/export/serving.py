"""A fitted recipe as a Keras model, built of Keras's own layers and operations alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skds.frameworks import keras
from skds.keys import Key, listing, name_of, show
from skds.steps.base import Step
from skds.steps.chain import Chain, Input
from skds.steps.tensors import TensorColumn, looked_up, on_tensorflow
from skds.values import is_real

if TYPE_CHECKING:
    from keras import KerasTensor, Model


def _input(name: Key, like: Input, may_have_gaps: bool) -> "tuple[KerasTensor, TensorColumn]":
    if like.dtype.hasobject and not on_tensorflow():
        raise TypeError(
            f"{show(name)} is text, and look-ups of text need Keras's TensorFlow back end. Build "
            "the model there, or apply the recipe in Python."
        )
    if not (like.dtype.hasobject or is_real(like.dtype)):
        raise TypeError(f"{show(name)} holds {like.dtype}, for which Keras has no tensor.")
    is_ragged, dtype = None in like.shape, "string" if like.dtype.hasobject else like.dtype.name
    own = "float64" if like.dtype.kind in "biu" and (may_have_gaps or is_ragged) else dtype
    own = own if on_tensorflow() else own.replace("64", "32")
    tensor = keras().Input(like.shape, dtype=own, name=name_of(name).replace("/", "_"))
    column, ops = TensorColumn(tensor, dtype), keras().ops
    if is_ragged and dtype == "string":
        return tensor, replace(column, present=looked_up(name, column, np.array([""]), False))
    if is_ragged:
        first = tensor[(slice(None), slice(None), *[0] * (len(like.shape) - 1))]
        return tensor, replace(column, present=ops.logical_not(ops.isnan(first)))
    return tensor, column


def _leading_to(chain: Chain, outputs: Sequence[Key]) -> tuple[list[Step], set[Key]]:
    steps, needed = list[Step](), set(outputs)
    for step in reversed(chain.steps):
        if needed & set(step.outputs):
            steps.insert(0, step)
            needed = needed - set(step.outputs) | set(step.inputs)
    return steps, needed


def keras_model(chain: Chain, outputs: Sequence[Key]) -> "Model":
    known = dict(chain.inputs or {})
    made = dict.fromkeys(known)
    for step in chain.steps:
        made = {n: None for n in made if n not in step.consumed} | dict.fromkeys(step.outputs)
    for name in outputs:
        if name not in made:
            raise KeyError(f"The recipe makes no {show(name)}, but {listing(map(show, made))}.")
    steps, needed = _leading_to(chain, outputs)
    imputed = {step.name for step in steps if step.fills_gaps}
    opened = {n: _input(n, like, n in imputed) for n, like in known.items() if n in needed}
    columns = {name: column for name, (_, column) in opened.items()}
    for step in steps:
        columns |= step.in_keras(columns)
    for name in outputs:
        if columns[name].present is not None or columns[name].blank is not None:
            raise TypeError(f"{show(name)} is still ragged or text. Add pad() or encode().")
    inputs = {tensor.name: tensor for tensor, _ in opened.values()}
    return keras().Model(inputs, {name_of(n): columns[n].tensor for n in outputs}, name="recipe")
