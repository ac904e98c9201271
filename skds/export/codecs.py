"""Each kind of value as plain arrays for TensorFlow, and as a tensor made of those."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from skds.columns.base import Block, read
from skds.columns.kinds.sparse import as_sparse
from skds.columns.ragged import Ragged, as_ragged
from skds.columns.sparse import SparseRows
from skds.engine.collating import naming_odd_rows
from skds.export.values import exportable
from skds.frameworks import tensorflow
from skds.keys import Key, show
from skds.skdict import Value
from skds.values import Array, DType, converted, is_float, plain_type, rounded

if TYPE_CHECKING:
    from tensorflow import Tensor, TypeSpec


def spec_of(block: Block, rows: int | None, floats: DType | None, is_padded: bool) -> "TypeSpec":
    tf = tensorflow()
    dtype = floats if floats is not None and is_float(block.dtype) else block.dtype
    shape = (rows, None, *block.shape[2:]) if is_padded else (rows, *block.shape[1:])
    described = shape, tf.string if dtype.hasobject else tf.as_dtype(dtype)
    if isinstance(block, Ragged):
        return tf.RaggedTensorSpec(*described, ragged_rank=1)
    return (tf.SparseTensorSpec if isinstance(block, SparseRows) else tf.TensorSpec)(*described)


def codec_for(key: Key, spec: "TypeSpec", may_round: bool) -> "TensorCodec":
    tf = tensorflow()
    kinds = {tf.RaggedTensorSpec: _RaggedCodec, tf.SparseTensorSpec: _SparseCodec}
    return kinds.get(type(spec), TensorCodec)(key, spec, may_round)


class TensorCodec:
    """Encodes one dense entry. The arrays of any batches can be joined end to end."""

    def __init__(self, key: Key, spec: "TypeSpec", may_round: bool) -> None:
        self.key, self.spec, self._may_round = key, spec, may_round
        self._shape: list[int | None] = spec.shape.as_list()
        self._row_shape = tuple(self._shape[1:])
        self.dtype: DType = np.dtype(spec.dtype.as_numpy_dtype)
        # Whether it is encoded as one array of its rows, so that any slice of that is a batch.
        self.is_plain = type(self) is TensorCodec and None not in self._row_shape
        self._as_it_is = self.dtype if self.is_plain and not self.dtype.hasobject else None

    def arrays(self, values: Value) -> list[Array]:
        is_ready = type(values) is np.ndarray and values.dtype is self._as_it_is
        if is_ready and values.shape[1:] == self._row_shape:
            return [values]
        if isinstance(values, list) and not values:
            values = np.zeros([0, *(size or 0 for size in self._row_shape)], self.dtype)
        with naming_odd_rows(self.key, values, self._row_shape):
            return self._arrays(exportable(self.key, values))

    def _arrays(self, block: Block) -> list[Array]:
        values = self._checked(block, block if isinstance(block, np.ndarray) else None)
        if self.is_plain:
            return [values]
        return [*self._flat(values)]

    @staticmethod
    def _flat(values: Array) -> tuple[Array, Array]:
        return values.ravel(), np.array(values.shape, np.int64)

    def _checked(self, block: Block, items: Array | None) -> Array:
        """The `items` of a block as this type. None says that the block is of another kind."""
        may_round = self._may_round and is_float(block.dtype) and is_float(self.dtype)
        fits = (
            block.ndim == len(self._shape)
            and all(a in (None, b) for a, b in zip(self._row_shape, block.shape[1:], strict=True))
            and block.dtype.hasobject == self.dtype.hasobject
            and (may_round or np.can_cast(plain_type(block.dtype), plain_type(self.dtype)))
        )
        if items is None or not (fits or not len(block)):
            raise ValueError(
                f"A batch of {show(self.key)} is {block.dtype} of shape {block.shape}, which does "
                f"not fit {self.spec}. Make all batches alike, pass pad=, or describe them "
                "with specs=."
            )
        if not fits:
            return self.arrays([])[0]
        return (rounded if may_round else converted)(show(self.key), items, self.dtype)

    def tensor(self, tensors: Iterator["Tensor"]) -> "Tensor":
        """Takes what `arrays` gave from `tensors`."""
        return self._dense(tensors, self._shape)

    def _dense(self, tensors: Iterator["Tensor"], shape: list[int | None]) -> "Tensor":
        tensor = next(tensors)
        if None in shape[1:]:
            tensor = tensorflow().reshape(tensor, next(tensors))
        tensor.set_shape(shape)
        return tensor


class _RaggedCodec(TensorCodec):
    def _arrays(self, block: Block) -> list[Array]:
        rows = as_ragged(block) if block.ndim > 1 else block
        items = self._checked(rows, rows.values if isinstance(rows, Ragged) else None)
        return [*(self._flat(items) if None in self._shape[2:] else [items]), rows.offsets]

    def tensor(self, tensors: Iterator["Tensor"]) -> "Tensor":
        rows, _, *item = self._shape
        values = self._dense(tensors, [None, *item])
        offsets = self._dense(tensors, [rows and rows + 1])
        return tensorflow().RaggedTensor.from_row_splits(values, offsets, validate=False)


class _SparseCodec(TensorCodec):
    def _arrays(self, block: Block) -> list[Array]:
        rows = as_sparse(block)
        places = np.empty((len(rows.values), 2), np.int64)
        places[:, 0] = np.arange(len(rows)).repeat(np.diff(rows.offsets))
        places[:, 1] = read(rows.indices)
        return [places, self._checked(rows, read(rows.values)), np.array([len(rows)], np.int64)]

    def tensor(self, tensors: Iterator["Tensor"]) -> "Tensor":
        tf, places, values = tensorflow(), next(tensors), next(tensors)
        places.set_shape([None, 2])
        values.set_shape([None])
        rows, width = tf.reshape(next(tensors), []), tf.constant(self._shape[1], tf.int64)
        return tf.SparseTensor(places, values, tf.stack([rows, width]))
