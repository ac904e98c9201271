"""Turning what a model returns for a batch into entries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from skds.arguments import library_of
from skds.columns.base import Block, Column, offsets_of, read
from skds.columns.convert import as_column, has_rows
from skds.columns.ragged import Ragged, ragged_of
from skds.engine.pipeline import Batch
from skds.export.layout import Nest, keys_in
from skds.export.models import Predictor, Runner
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, keyify, listing, show
from skds.meaning import Meaning
from skds.schema import schema_of
from skds.skdict import SKDict, Value, selected_keys
from skds.steps.pad import mask_name

_Shapes = dict[Key, tuple[int | None, ...]]
_SCORING_METHODS = ("predict_proba", "predict_log_proba", "decision_function")
_PAD_FIRST = "To get the output as the model gives it, pad() the set first and leave pad= out."


class Outputs:
    """Gives a model's outputs for the batches of one table, under keys that start with `into`."""

    def __init__(
        self, runner: Runner, into: Key, padded: Collection[Key], classes: "ClassColumns"
    ) -> None:
        self._runner, self._into, self._classes = runner, into, classes
        inputs = keys_in(runner.structure)
        self._padded = [
            key
            for key in padded
            if mask_name(key) in padded and (key in inputs or mask_name(key) in inputs)
        ]
        # For each output that has a value for each place of padded inputs, those inputs.
        self._followed: dict[Key, list[Key]] | None = None

    def __call__(self, batch: Batch, rows: int) -> dict[Key, Block]:
        try:
            named = _named(self._runner.named(self._runner(batch)), self._into)
        except Exception as error:
            for key in keys_in(self._runner.structure):
                if isinstance(batch[key], Ragged) or _are_uneven(batch[key]):
                    error.add_note(
                        f"{show(key)} is ragged. If the model needs one length, see pad=."
                    )
            raise
        blocks = {
            key: self._classes.ordered(key, value, _as_block(key, value, rows))
            for key, value in named
        }
        if self._followed is None:
            self._followed = self._find_followed(batch, blocks)
        for key, block in blocks.items():
            if key in self._followed:
                blocks[key] = _without_padding(key, block, self._followed[key], batch)
            elif isinstance(block, np.ndarray) and block.shape[1:] == (1,):
                blocks[key] = block[:, 0]
        return blocks

    def _find_followed(self, batch: Batch, blocks: Mapping[Key, Block]) -> dict[Key, list[Key]]:
        """Try each padded input at another width, and see which outputs change their shapes."""
        is_narrow = any(batch[key].shape[1] == 1 for key in self._padded)
        shapes = {
            key: block.shape[1:]
            for key, block in blocks.items()
            if isinstance(block, np.ndarray)
            and block.ndim > 1
            and (block.shape[1:] != (1,) or is_narrow)
        }
        if not shapes:
            return {}
        trials = [([key], self._shapes_at_other_width(batch, [key])) for key in self._padded]
        # Inputs that the model combines place by place can only change together.
        if len(tied := [keys[0] for keys, found in trials if not found]) > 1:
            trials.append((tied, self._shapes_at_other_width(batch, tied)))
        followed: dict[Key, list[Key]] = {}
        for inputs, other in trials:
            for key, shape in shapes.items():
                if other.get(key, shape)[1:] != shape[1:]:
                    raise _unplaced(key, inputs)
                if other.get(key, shape) != shape:
                    followed.setdefault(key, []).extend(inputs)
        return followed

    def _shapes_at_other_width(self, batch: Batch, inputs: list[Key]) -> _Shapes:
        """Return the shapes of the outputs' rows, or none if the model takes only one width."""
        width = batch[inputs[0]].shape[1]
        # Narrower comes first, since a model may know no more positions. One place would broadcast.
        for other in (size for size in (width // 2, 2 * width) if size > 1):
            places = np.arange(other) % width
            with suppress(Exception):  # A model may refuse a width in any way.
                keys = [*inputs, *map(mask_name, inputs)]
                outputs = self._runner.shaped_like_outputs(
                    batch | {key: batch[key][:, places] for key in keys}
                )
                return {
                    key: tuple(value.shape if hasattr(value, "shape") else np.shape(value))[1:]
                    for key, value in _named(self._runner.named(outputs), self._into)
                }
        return {}


def _are_uneven(rows: Value) -> bool:
    return isinstance(rows, list) and len({getattr(row, "shape", None) for row in rows}) > 1


def _without_padding(key: Key, block: Block, inputs: list[Key], batch: Batch) -> Ragged:
    """Make an output as ragged as the padded inputs whose places it follows."""
    mask, *others = (batch[mask_name(name)] for name in inputs)
    if block.shape[:2] != mask.shape or not all(np.array_equal(mask, m) for m in others):
        raise _unplaced(key, inputs)
    return ragged_of(block[mask], offsets_of(mask.sum(axis=1)))


def _unplaced(key: Key, inputs: list[Key]) -> ValueError:
    return ValueError(
        f"The shape of {show(key)} depends on the padding of {listing(map(show, inputs))}, but not "
        f"with one value for each place of one input, so the padding cannot be cut. {_PAD_FIRST}"
    )


def _named(outputs: Nest, key: Key) -> Iterator[tuple[Key, Value]]:
    """Yield each of some nested outputs, under `key` and its names or positions."""
    is_several = (
        isinstance(outputs, list | tuple)
        and outputs
        and all(len(getattr(item, "shape", ())) or isinstance(item, Mapping) for item in outputs)
    )
    if not (is_several or isinstance(outputs, Mapping)):
        yield key, outputs
        return
    for name, item in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
        if item is not None:  # as for an output that was not asked for
            yield from _named(item, key | keyify(name))


def _as_block(key: Key, value: Value, rows: int) -> Block:
    if library_of(value) == "torch":
        is_unknown_to_numpy = str(value.dtype).startswith(("torch.bfloat", "torch.float8"))
        value = (value.float() if is_unknown_to_numpy else value).numpy(force=True)
    elif hasattr(value, "row_splits"):
        value = Ragged(value.values.numpy(), value.row_splits.numpy())
    if rows == 1 and getattr(value, "shape", None) == ():  # as squeeze() leaves a batch of one
        value = np.reshape(value, 1)
    block = read(as_column(key, value)) if has_rows(value) else None
    if block is None or len(block) != rows:
        found = f"a {type(value).__name__}" if block is None else f"{len(block)} rows"
        raise ValueError(
            f"The model gave {found} as {show(key)} for a batch of {rows}. It must give one row "
            "for each, in their order, as an array or a Ragged. A list of those is several outputs."
        )
    return read(block, np.arange(rows))  # The model may use its array again.


def _class_names(data: SKDict, classes: KeyLike | ByKey[KeyLike]) -> dict[Key, tuple[str, ...]]:
    """Look up the option `classes`. The key with no tags stands for whichever output fits."""
    labels = classes if isinstance(classes, Mapping) else {} if classes is None else {(): classes}
    names = {}
    for output, label in labels.items():
        known = {schema_of(data).meaning(key).classes for key in selected_keys(data, label)}
        if len(known) > 1 or not (listed := known.pop()):
            raise ValueError(
                f"{show(keyify(label))} has no one list of class names. Give it one with "
                "Recipe().encode() or fuse(label=), or leave classes= out."
            )
        names[keyify(output)] = tuple(str(i if n is None else n) for i, n in enumerate(listed))
    return names


def _named_columns(
    outputs: Mapping[Key, Column], names: Mapping[Key, tuple[str, ...]]
) -> dict[Key, Meaning]:
    """Give the columns of one table's outputs the `names` of their classes."""
    meanings: dict[Key, Meaning] = {}
    for tags, classes in names.items():
        chosen = {key: column for key, column in outputs.items() if tags <= key}
        fitting = [key for key, c in chosen.items() if c.shape[1:][-1:] == (len(classes),)]
        is_binary = len(classes) == 2 and [column.ndim for column in chosen.values()] == [1]
        if len(fitting) != 1 and not is_binary:  # One score for two classes has no columns.
            shapes = listing(f"{show(key)} has shape {c.shape}" for key, c in outputs.items())
            remedy = " Pass classes={output: label}." * (tags == EVERYTHING and len(outputs) > 1)
            raise ValueError(
                f"classes= needs just one output with a column for each of {listing(classes)}, "
                f"but {shapes}.{remedy}"
            )
        meanings |= dict.fromkeys(fitting, Meaning(features=classes))
    return meanings


class ClassColumns:
    """Names the columns of outputs by a label's classes, or by those that the model knows."""

    def __init__(self, data: SKDict, classes: KeyLike | ByKey[KeyLike], model: Predictor) -> None:
        self._wanted = _class_names(data, classes)
        is_scoring = getattr(model, "__name__", "") in _SCORING_METHODS
        estimator = getattr(model, "__self__", None) if is_scoring else None
        self._fitted = _as_names(getattr(estimator, "classes_", ()))
        self._known: dict[Key, Meaning] = {}

    def ordered(self, key: Key, output: Value, block: Block) -> Block:
        """Put the columns that the model names itself in the order of the label's codes."""
        names = self._fitted or _as_names(getattr(output, "columns", ()))
        if not names or block.shape[1:] != (len(names),):
            return block
        if self._fitted:
            self._known[key] = Meaning(features=names)
        for tags, wanted in self._wanted.items():
            if tags <= key and sorted(wanted) == sorted(names):
                return block.take(list(map(names.index, wanted)), axis=1)
        return block

    def meanings(self, outputs: Mapping[Key, Column]) -> dict[Key, Meaning]:
        return self._known | _named_columns(outputs, self._wanted)


def _as_names(labels: Sequence[object]) -> tuple[str, ...]:
    """Keep labels only if they are text, since numbers may be a label's codes."""
    return tuple(map(str, labels)) if all(isinstance(label, str) for label in labels) else ()
