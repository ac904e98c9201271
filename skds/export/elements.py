"""Batches as the nested, typed arrays that make up the elements of a dataset."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from skds.columns.base import Array
from skds.columns.ragged import Ragged, flat_values
from skds.export.layout import Layout, keys_in, nested
from skds.export.values import exportable
from skds.keys import Key, keyify, show
from skds.loading.gather import Batch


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
        tf = tensorflow()
        self._ragged = {
            key for key, spec in self._specs.items() if isinstance(spec, tf.RaggedTensorSpec)
        }
        self._forms = {
            key: (spec.shape.as_list()[1:], np.dtype(spec.dtype.as_numpy_dtype))
            for key, spec in self._specs.items()
        }
        self.is_ragged = bool(self._ragged)
        self._signature = nested(self._specs.__getitem__, self._structure)
        element = self._element(example)
        if layout.class_weight:
            self._signature = (*self._signature[:2], _spec(element[2], rows))
        self._nothing: Batch = {key: [] for key in values}
        self.dtypes = [
            tf.string if array.dtype == object else tf.as_dtype(array.dtype)
            for array in self.arrays(example)
        ]

    def _element(self, batch: Batch) -> Any:
        return self._layout.packed(self._structure, {k: self._value(batch, k) for k in self._specs})

    def arrays(self, batch: Batch | None) -> list[Array]:
        """The flat form in which a batch crosses into TensorFlow. None gives one with no rows."""
        return [
            array
            for leaf in tensorflow().nest.flatten(self._element(batch or self._nothing))
            for array in ((leaf.values, leaf.offsets) if isinstance(leaf, Ragged) else (leaf,))
        ]

    def tensors(self, arrays: Iterable[Any]) -> Any:
        """The element that the tensors of `arrays` stand for."""
        tf, remaining = tensorflow(), iter(arrays)

        def shaped(shape: list[int | None]) -> Any:
            tensor = tf.convert_to_tensor(next(remaining))
            tensor.set_shape(shape)
            return tensor

        def leaf(spec: Any) -> Any:
            shape = spec.shape.as_list()
            if isinstance(spec, tf.TensorSpec):
                return shaped(shape)
            values, offsets = shaped([None, *shape[2:]]), shaped([shape[0] and shape[0] + 1])
            return tf.RaggedTensor.from_row_splits(values, offsets, validate=False)

        return tf.nest.map_structure(leaf, self._signature)

    def _value(self, batch: Batch, key: Key) -> Any:
        if key not in batch:
            raise KeyError(f"{show(key)} was in the first batch but is not in a later one.")
        shape, dtype = self._forms[key]
        if len(batch[key]):
            values = exportable(key, batch[key])
        else:
            values = np.zeros([0, *(size or 0 for size in shape)], dtype)
        if key in self._ragged and not isinstance(values, Ragged) and values.ndim > 1:
            values = Ragged._of_equal_rows(values)
        if isinstance(values, Ragged) != (key in self._ragged) or not _fits(values, shape, dtype):
            raise ValueError(
                f"A batch of {show(key)} is {values.dtype} of shape {values.shape}, which does not "
                f"fit {self._specs[key]}. Make all batches alike, or describe them with specs=."
            )
        flat = flat_values(values).astype(dtype, copy=False)
        return values._with_values(flat) if isinstance(values, Ragged) else flat
