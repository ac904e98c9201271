"""A fitted recipe as a Keras model, built of Keras's own layers and operations alone."""

import hashlib
import json
import keyword
import re
import traceback
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import Json, PathLike
from skds.columns.base import offsets_of
from skds.columns.ragged import ragged_of
from skds.engine.pipeline import Batch
from skds.errors import warn
from skds.export.forms import Form, Kind
from skds.export.layout import Nest
from skds.export.probes import places_of, steps_after
from skds.export.proof import Trial, refusal, results_of
from skds.frameworks import keras
from skds.keys import Key, listing, name_of, show, suggestion, tags_in
from skds.skdict import Value
from skds.steps import stored
from skds.steps.base import Step
from skds.steps.calendar import Calendar
from skds.steps.chain import Chain, Input
from skds.steps.features import FeatureStep
from skds.steps.pad import mask_name
from skds.steps.tensors import TensorColumn, on_tensorflow, own_type
from skds.values import is_real

if TYPE_CHECKING:
    from keras import KerasTensor, Model


def _refuse_other_types(name: Key, like: Input, steps: Sequence[Step]) -> None:
    if like.dtype.hasobject and not on_tensorflow():
        raise TypeError(
            f"{show(name)} is text, and look-ups of text need Keras's TensorFlow back end. Build "
            "the model there, or apply the recipe in Python."
        )
    is_time = like.dtype.kind == "M" and None not in like.shape
    if not (like.dtype.hasobject or is_real(like.dtype) or is_time):
        raise TypeError(f"{show(name)} holds {like.dtype}, for which Keras has no tensor.")
    if is_time and not any(isinstance(step, Calendar) for step in steps_after(name, steps)):
        raise TypeError(f"{show(name)} holds times, which a model takes only for datetime().")


def _form(name: Key, like: Input, steps: Sequence[Step], needs_integers: bool) -> Form:
    """Choose an input. Numbers come as floats, which have gaps and fractions, if those will do."""
    later = list(steps_after(name, steps))
    shape = tuple(size or places_of(name, steps) or None for size in like.shape)
    if like.dtype.hasobject:
        return Form("text", "string", shape)
    if like.dtype.kind == "M":
        zoned = [step for step in later if isinstance(step, Calendar) and step.shifts]
        kind: Kind = "time" if not zoned else "date" if zoned[0].has_dates else "zoned"
        return Form(kind, own_type("int64"), shape)
    if needs_integers:
        return Form("whole", own_type("int64"), shape)
    is_mask = all(isinstance(s, FeatureStep) and name in s.masks for s in later)
    if like.dtype.kind == "b" and is_mask and None not in like.shape:
        return Form("number", "bool", shape)
    return Form(
        "number", own_type("float64" if like.dtype.kind in "biu" else like.dtype.name), shape
    )


def _column(like: Input, form: Form, tensor: "KerasTensor") -> TensorColumn:
    dtype = "string" if like.dtype.hasobject else like.dtype.name
    dtype = "int64" if like.dtype.kind in "iuM" else dtype  # A narrow type would wrap values round.
    column = TensorColumn(form.marked(tensor), dtype, is_whole="int" in form.dtype)
    if None not in like.shape:
        return column
    ops = keras().ops
    filled = ops.cast(ops.logical_not(column.gaps), "int32")
    while len(filled.shape) > 2:
        filled = ops.max(filled, axis=-1)
    if None not in form.shape:
        return replace(column, present=filled >= 0)
    # A row's items are those up to the last place that holds anything.
    before = ops.cumsum(filled, axis=1) - filled
    return replace(column, present=ops.less(before, ops.sum(filled, axis=1, keepdims=True)))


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


def _part_for(chain: Chain, outputs: Sequence[Key], names: Mapping[Key, str]) -> Chain:
    """Check the names that were asked for, and return the steps and inputs that they need."""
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
    inputs = {name: like for name, like in known.items() if name in needed}
    for name, like in inputs.items():
        _refuse_other_types(name, like, steps)
    return Chain(tuple(steps), inputs, (), chain.extents)


def _output(name: Key, column: TensorColumn) -> "KerasTensor":
    if None in column.tensor.shape[1:] or column.blank is not None:
        raise TypeError(f"{show(name)} is still ragged or text. Add pad() or encode().")
    return column.as_type(column.dtype) if column.is_whole else column.tensor


def keras_model(
    chain: Chain, outputs: Sequence[Key], names: Mapping[Key, str], exact: bool
) -> "Model":
    chain = _part_for(chain, outputs, names)
    likes, trial = chain.inputs or {}, Trial(chain, outputs)
    titles, output_titles = _titles(likes, names, "_"), _titles(outputs, names, "/")
    exported = _identifiers(titles.values())
    forms = {n: _form(n, like, chain.steps, trial.needs_integers(n)) for n, like in likes.items()}
    inputs, columns = {}, {}
    faults = [] if trial.has_rows else ["it accepts none of the values to try. Fit it again"]
    written: Value = stored.to_json(chain)["steps"]
    for name, form in forms.items():
        pairs = zip(chain.steps, written, strict=True)
        stamp = next((_stamp(text) for step, text in pairs if name in step.outputs), "")
        form = form._replace(stamp=stamp)
        tensor = keras().Input(form.shape, dtype=form.dtype, name=exported[titles[name]])
        inputs[titles[name]], columns[name] = tensor, _column(likes[name], form, tensor)
        faults.append(trial.width_fault(name))
    for step in chain.steps:
        faults.append(step.keras_fault(columns))
        columns |= step.in_keras(columns)
    results = {title: _output(name, columns[name]) for name, title in output_titles.items()}
    model = _functional(inputs, results)
    if exact:
        if fault := next(filter(None, faults), ""):
            raise refusal(fault)
        fed = {titles[n]: form.fed(n, trial.columns[n], False) for n, form in forms.items()}
        for route, found in results_of(model, fed):
            if difference := trial.difference({n: found[t] for n, t in output_titles.items()}):
                raise trial.explained(difference, route)
    if changed := {title: name for title, name in exported.items() if title != name}:
        warn(f"In an exported signature, these inputs get other names: {changed}. See names=.")
    model.export = partial(_export, model)
    for layer in model.layers:
        if isinstance(layer, keras().layers.StringLookup | keras().layers.IntegerLookup):
            layer.call = partial(_look_up, layer)
    return model


def _stamp(step: Json) -> str:
    """Digest the stored form of a step."""
    plain = json.loads(json.dumps(step), parse_int=float)  # Loading may turn 0 into 0.0.
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:8]


def _look_up(layer: Value, inputs: Value) -> Value:
    """Call a look-up layer, unless that is to write an ONNX file, which would not load.

    The layer is all that a model built around it shares, and only its callers tell the format.
    """
    if any(frame.f_code.co_name == "export_onnx" for frame, _ in traceback.walk_stack(None)):
        raise ValueError(
            "ONNX has no form for Keras's look-up layers, which this model needs for text, for "
            'unknown="error" or for over 10,000 classes. Encode those columns outside the '
            'model, pass unknown="extra" or "overall", or export a SavedModel.'
        )
    return type(layer).call(layer, inputs)


def _export(
    model: "Model", filepath: PathLike, format: str = "tf_saved_model", *more: Value, **named: Value
) -> None:
    """Export as Keras does. In ONNX, an output cannot have the name of an input."""
    if format == "onnx":
        taken = {tensor.name for tensor in model.inputs}
        outputs = {f"{n}_out" if n in taken else n: tensor for n, tensor in model.output.items()}
        model = _functional(model.input, outputs)
        model(model.input)  # Keras exports only a model that has been called.
    keras().Model.export(model, filepath, format, *more, **named)


def _functional(inputs: Nest, outputs: Nest) -> "Model":
    with warnings.catch_warnings():  # The keys stay the columns' own names, for all other calls.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return keras().Model(inputs, outputs, name="recipe")


def _forms_in(model: Value, structure: Nest) -> dict[Key, Form]:
    """Find the entries that go to a recipe's layers. `structure` is nested as the inputs are."""
    if getattr(model, "output_names", None):
        keys, tensors = _leaves(structure), keras().tree.flatten(model.input)
        marked = list(map(Form.of, tensors))
        if any(marked):
            marked = [form or Form.of_unused(t) for form, t in zip(marked, tensors, strict=True)]
        pairs = zip(keys, marked, strict=False)
        return {key: form for key, form in pairs if form}
    # A model that has no graph is taken to hand its inputs on by name.
    forms: dict[Key, Form] = {}
    for layer in getattr(model, "layers", ()) if isinstance(structure, dict) else ():
        names = layer.input if getattr(layer, "output_names", None) else structure
        if isinstance(names, dict) and names.keys() <= structure.keys():
            forms |= _forms_in(layer, {name: structure[name] for name in names})
    return forms


def _leaves(structure: Nest) -> list[Key]:
    """List the keys of a nest in the order in which Keras flattens it."""
    if isinstance(structure, dict):
        return [key for name in sorted(structure) for key in _leaves(structure[name])]
    if isinstance(structure, tuple):
        return [key for item in structure for key in _leaves(item)]
    return [structure]


def refuse_prepared(model: Value, structure: Nest, recipe: Mapping[str, Value] | None) -> None:
    """Refuse to feed a recipe's layers with entries that the set's own `recipe` has prepared."""
    steps = (recipe or {}).get("steps", ())
    for key, form in _forms_in(model, structure).items():
        named = (step for step in steps if frozenset(step["name"]["key"]) == key)
        if form.stamp in (_stamp(step) for step in named):
            raise ValueError(
                f"The recipe has prepared {show(key)} already, and its layers in the model would "
                "do so again. Predict on the raw set, or with the model behind those layers."
            )


def as_served(model: Value, structure: Nest) -> Callable[[Batch], Batch]:
    """Return what turns a batch of raw columns into the inputs of a model that holds a recipe.

    `structure` has the batch's keys in the places of the inputs. Other models' entries stay as they
    are. All that it needs is in the model, so it also works on one that was wrapped or loaded.
    """
    forms = _forms_in(model, structure)

    def served(batch: Batch) -> Batch:
        batch = dict(batch)
        for key, form in forms.items():
            values, mask = batch[key], batch.get(mask_name(key))
            if None in form.shape and isinstance(values, np.ndarray) and mask is not None:
                values = ragged_of(values[mask], offsets_of(mask.sum(axis=1)))
            batch[key] = form.fed(key, values)
        return batch

    return served
