"""Blocks of batches as a ``tf.data.Dataset``.

Python hands over a block at a time and ``rebatch`` slices it, so a batch costs no Python call and
no copy. Nothing runs in the background on TensorFlow's side, so that a pass is over exactly when
its consumer has had the last batch.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from skds.columns.ragged import Ragged
from skds.export.layout import Layout, keys_in, nested
from skds.export.values import exportable
from skds.keys import Key, keyify, show
from skds.loading.gather import Batch, Block

Passes = Callable[[], Iterator[Block]]


def tensorflow() -> Any:
    import tensorflow

    return tensorflow


def _spec(values: Any, rows: int | None) -> Any:
    tf = tensorflow()
    dtype = tf.string if values.dtype == object else tf.as_dtype(values.dtype)
    if isinstance(values, Ragged):
        return tf.RaggedTensorSpec((rows, *values.shape[1:]), dtype, ragged_rank=1)
    return tf.TensorSpec((rows, *values.shape[1:]), dtype)


def _fits(values: Any, shape: list[int | None], dtype: np.dtype[Any]) -> bool:
    return (
        values.ndim == len(shape) + 1
        and all(size in (None, found) for size, found in zip(shape, values.shape[1:], strict=True))
        and values.dtype.hasobject == dtype.hasobject
        and np.can_cast(values.dtype, dtype)
    )


class Elements:
    """Turns batches into dataset elements, given one that shows what they hold."""

    def __init__(
        self, example: Batch, layout: Layout, specs: Mapping[Any, Any] | None, rows: int | None
    ) -> None:
        self._layout = Layout(class_weight=layout.class_weight)  # lets go of the model
        self._structure = layout.structure(example)
        if layout.y is None and isinstance(self._structure, tuple):
            self._structure = (self._structure,)  # else Keras reads the inputs as (x, y, w)
        values = {key: exportable(key, example[key]) for key in keys_in(self._structure)}
        self._specs = {key: _spec(column, rows) for key, column in values.items()}
        for name, spec in (specs or {}).items():
            if keyify(name) not in values:
                raise KeyError(f"specs names {name!r}, which is not among the exported entries.")
            self._specs[keyify(name)] = spec
        ragged_spec = tensorflow().RaggedTensorSpec
        self._ragged = {key for key, spec in self._specs.items() if isinstance(spec, ragged_spec)}
        self._forms = {
            key: (spec.shape.as_list()[1:], np.dtype(spec.dtype.as_numpy_dtype))
            for key, spec in self._specs.items()
        }
        self.is_ragged = bool(self._ragged)
        self.signature = nested(self._specs.__getitem__, self._structure)
        element = self(example)
        if layout.class_weight:
            self.signature = (*self.signature[:2], _spec(element[2], rows))

    def __call__(self, batch: Batch) -> Any:
        return self._layout.packed(self._structure, {k: self._value(batch, k) for k in self._specs})

    def _value(self, batch: Batch, key: Key) -> Any:
        if key not in batch:
            raise KeyError(f"{show(key)} was in the first batch but is not in a later one.")
        shape, dtype = self._forms[key]
        if not len(batch[key]) and key not in self._ragged:
            return np.zeros([0, *(size or 0 for size in shape)], dtype)
        values = exportable(key, batch[key])
        if key in self._ragged and not isinstance(values, Ragged) and values.ndim > 1:
            values = Ragged._of_equal_rows(values)
        if isinstance(values, Ragged) != (key in self._ragged) or not _fits(values, shape, dtype):
            raise ValueError(
                f"A batch of {show(key)} is {values.dtype} of shape {values.shape}, which does not "
                f"fit {self._specs[key]}. Make all batches alike, or describe them with specs=."
            )
        if isinstance(values, Ragged):
            flat = values.values.astype(dtype, copy=False)
            return tensorflow().RaggedTensor.from_row_splits(flat, values.offsets, validate=False)
        return values


class _Generator:
    def __init__(self, passes: Passes, elements: Elements, whole_blocks: bool) -> None:
        self._passes, self._elements, self._whole_blocks = passes, elements, whole_blocks

    def __call__(self) -> Iterator[Any]:
        for block in self._passes():
            yield from map(self._elements, [block.values] if self._whole_blocks else block.cut())


def from_passes(passes: Passes, elements: Elements, whole_blocks: bool = False) -> Any:
    generator = _Generator(passes, elements, whole_blocks)
    # TensorFlow never lets go of a Python function, so the dataset owns it and not the reverse.
    borrowed = weakref.proxy(generator)
    dataset = tensorflow().data.Dataset.from_generator(
        lambda: borrowed(), output_signature=elements.signature
    )
    dataset._skds_generator = generator
    return dataset


def finished(dataset: Any, repeat: bool, is_shard: bool) -> Any:
    tf = tensorflow()
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_shard else policy.DATA
    return (dataset.repeat() if repeat else dataset).with_options(options)


def at_most(dataset: Any, steps: int) -> Any:
    """The first `steps` elements, with that as the cardinality even where a pass is shorter."""
    # An empty dataset repeated for ever ends at once, but counts as endless.
    return dataset.concatenate(dataset.take(0).repeat()).take(steps)
