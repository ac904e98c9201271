"""A fitted recipe as a Keras model, built of Keras's own layers and operations alone."""

import keyword
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from skds.errors import warn
from skds.frameworks import keras
from skds.keys import Key, listing, name_of, show, suggestion, tags_in
from skds.steps.base import Step
from skds.steps.calendar import Calendar
from skds.steps.chain import Chain, Input
from skds.steps.tensors import TensorColumn, is_blank, on_tensorflow, own_type, warn_of_float32
from skds.values import is_real

if TYPE_CHECKING:
    from keras import KerasTensor, Model


def _input(
    name: Key, like: Input, title: str, is_exact: bool
) -> "tuple[KerasTensor, TensorColumn]":
    """Integers come as floats unless they are only compared, since a fraction would be cut off."""
    if like.dtype.hasobject and not on_tensorflow():
        raise TypeError(
            f"{show(name)} is text, and look-ups of text need Keras's TensorFlow back end. Build "
            "the model there, or apply the recipe in Python."
        )
    is_ragged, kind = None in like.shape, like.dtype.kind
    if not (like.dtype.hasobject or is_real(like.dtype) or (kind == "M" and not is_ragged)):
        raise TypeError(f"{show(name)} holds {like.dtype}, for which Keras has no tensor.")
    dtype = own = "string" if like.dtype.hasobject else like.dtype.name
    if kind in "biuM" and (is_ragged or not is_exact):
        own = "float64"
    elif kind in "iuM":
        own = "int64"
    if kind in "iuM" and dtype != "int32":
        dtype = "int64"  # A narrow type would wrap a larger value round.
    if dtype == "float16" and not is_exact:
        warn_of_float32(name, "is rounded to float16 after each step", "Fit on it as float32.")
    tensor = keras().Input(like.shape, dtype=own_type(own), name=title)
    column = TensorColumn(tensor, dtype, is_rounded=dtype == "float64")
    return tensor, replace(column, present=_present(column)) if is_ragged else column


def _present(column: TensorColumn) -> "KerasTensor":
    """The places of ragged rows up to the last that holds anything."""
    ops = keras().ops
    is_gap = is_blank(column) if column.dtype == "string" else ops.isnan(column.tensor)
    filled = ops.cast(ops.logical_not(is_gap), "int32")
    while len(filled.shape) > 2:
        filled = ops.max(filled, axis=-1)
    before = ops.cumsum(filled, axis=1) - filled
    return ops.less(before, ops.sum(filled, axis=1, keepdims=True))


def _only_compared(name: Key, steps: Sequence[Step]) -> bool:
    for step in steps:
        if name in step.inputs and name not in step.exact_inputs:
            return False
        if name in step.outputs:
            break
    return True


def _identifiers(titles: Iterable[str]) -> dict[str, str]:
    """An export needs distinct ASCII identifiers, whatever their case."""
    found: dict[str, str] = {}
    for title in sorted(titles, key=lambda title: not (title.isidentifier() and title.isascii())):
        plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
        is_fit = title == plain and title.isidentifier()
        name = title if is_fit else re.sub(r"\W+", "_", plain).strip("_")
        name = name if name[:1].isalpha() and not keyword.iskeyword(name) else f"input_{name}"
        while name.lower() in map(str.lower, found.values()):
            name += "_2"
        found[title] = name
    return found


def _titles(keys: Iterable[Key], names: Mapping[Key, str], sep: str) -> dict[Key, str]:
    titles = {key: names.get(key, name_of(key).replace("/", sep)) for key in keys}
    if twice := [title for title, count in Counter(titles.values()).items() if count > 1]:
        both = listing(show(key) for key, title in titles.items() if title == twice[0])
        raise ValueError(f"{both} would both be called {twice[0]!r}. Choose others with names=.")
    return titles


def _leading_to(chain: Chain, outputs: Sequence[Key]) -> tuple[list[Step], set[Key]]:
    steps, needed = list[Step](), set(outputs)
    for step in reversed(chain.steps):
        if needed & set(step.outputs):
            steps.insert(0, step)
            needed = needed - set(step.outputs) | set(step.inputs)
    return steps, needed


def keras_model(chain: Chain, outputs: Sequence[Key], names: Mapping[Key, str]) -> "Model":
    known = dict(chain.inputs or {})
    made = dict.fromkeys(known)
    for step in chain.steps:
        made = {n: None for n in made if n not in step.consumed} | dict.fromkeys(step.outputs)
    for name in outputs:
        if name not in made:
            raise KeyError(f"The recipe makes no {show(name)}, but {listing(map(show, made))}.")
    steps, needed = _leading_to(chain, outputs)
    for key, title in names.items():
        if key not in made and key not in known:
            hint = suggestion(key, tags_in([*made, *known]))
            raise KeyError(f"names= has {show(key)}, which is no input or output.{hint}")
        if not (isinstance(title, str) and title):
            raise TypeError(f"The name of {show(key)} must be text, got {title!r}.")
    titles = _titles((name for name in known if name in needed), names, "_")
    exported = _identifiers(titles.values())
    if changed := {title: name for title, name in exported.items() if title != name}:
        warn(f"In an exported signature, these inputs get other names: {changed}. See names=.")
    inputs, columns = {}, {}
    for name, title in titles.items():
        is_exact = _only_compared(name, steps)
        if known[name].dtype.kind == "M" and not any(
            isinstance(s, Calendar) and s.name == name for s in steps
        ):
            raise TypeError(f"{show(name)} holds times, which a model takes only for datetime().")
        inputs[title], columns[name] = _input(name, known[name], exported[title], is_exact)
    for step in steps:
        columns |= step.in_keras(columns)
    for name in outputs:
        if columns[name].present is not None or columns[name].blank is not None:
            raise TypeError(f"{show(name)} is still ragged or text. Add pad() or encode().")
    results = {title: columns[name].tensor for name, title in _titles(outputs, names, "/").items()}
    with warnings.catch_warnings():  # The keys stay the columns' own names, for all other calls.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return keras().Model(inputs, results, name="recipe")
