"""Feeding Keras on JAX or PyTorch without TensorFlow. Importing this module imports Keras."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from keras.utils import PyDataset

from skds.columns.base import Block, is_ragged, outward
from skds.columns.convert import is_sparse
from skds.engine.bundles import Batch
from skds.engine.collating import naming_odd_rows
from skds.export.datasets import Epochs
from skds.export.frameworks import keras, refuse_keras_sharding
from skds.export.layout import Layout, Nest, keys_in, nested
from skds.export.values import exportable, refuse_off_tensorflow
from skds.keys import Key


class NativeBatches(PyDataset):  # type: ignore[misc]
    """Keras asks for the batches of an epoch in order, and batch 0 begins a pass."""

    def __init__(self, epochs: Epochs, layout: Layout) -> None:
        super().__init__()
        self._epochs, self._steps = epochs, epochs.feed.schedule.steps
        example = epochs.feed.example()
        self._nesting = layout.nesting(example)
        example = self._nesting.completed(example)
        self._keys = keys_in(self._nesting.structure)
        # The entries whose batches usually need no conversion, with the type that shows so.
        self._ready = {key: self._converted(key, example[key]).dtype for key in self._keys}
        self._batches: Iterator[Batch] = iter(())
        self._epoch = self._step = 0

    def on_epoch_begin(self) -> None:
        refuse_keras_sharding()

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int) -> Nest:
        if not 0 <= step < self._steps:
            raise IndexError(f"There is no batch {step} among {self._steps}.")
        if step < self._step or not self._step:
            self._epoch, self._step = self._epochs.begin(), step
            self._batches = self._epochs.feed.batches(self._epoch, step)
        batch = self._nesting.completed(next(islice(self._batches, step - self._step, None)))
        self._step = step + 1
        if self._step == self._steps:
            self._epochs.end(self._epoch)
            self._batches, self._step = iter(()), 0
        for key, dtype in self._ready.items():
            if type(batch[key]) is not np.ndarray or batch[key].dtype is not dtype:
                batch[key] = self._converted(key, batch[key])
        return nested(batch.__getitem__, self._nesting.structure)

    @staticmethod
    def _converted(key: Key, values: Block) -> Block:
        with naming_odd_rows(key, values):
            block = exportable(key, values)
            refuse_off_tensorflow(key, block.dtype.hasobject, is_ragged(block))
        if is_sparse(block) and keras().backend.backend() == "torch":
            return outward(block).toarray()  # as Keras does there with a dataset's sparse tensors
        return outward(block)
