"""Feeding Keras on JAX or PyTorch without TensorFlow. Importing this module imports Keras."""

from collections.abc import Iterator

import numpy as np
from keras.utils import PyDataset

from skds.engine.pipeline import Batch
from skds.export.epochs import KerasEpochs
from skds.export.layout import Layout, Nest, keys_in, nested
from skds.export.values import native_block
from skds.frameworks import refuse_keras_sharding

# Keras asks for the length more often around a pass that only builds the model. Should that
# change, a whole epoch that fits in the building is counted, and nothing worse.
_REQUESTS_BEFORE_AN_EPOCH, _REQUESTS_AFTER_AN_EPOCH = 2, 1


class NativeBatches(PyDataset):  # type: ignore[misc]
    """Keras asks for the batches of an epoch in order, and batch 0 begins a pass."""

    def __init__(self, epochs: KerasEpochs, layout: Layout) -> None:
        super().__init__()
        self._epochs, self._feed = epochs, epochs.cursor.feed
        self._steps = self._feed.schedule.steps
        example = self._feed.example()
        self._nesting = layout.nesting(example)
        example = self._nesting.completed(example)
        self._keys = keys_in(self._nesting.structure)
        # The entries whose batches usually need no conversion, with the type that shows so.
        self._ready = {key: native_block(key, example[key]).dtype for key in self._keys}
        self._pass: Iterator[tuple[int, Batch]] = iter(())
        self._length_requests = 0  # since the latest batch, or the end of an epoch
        self._is_first_pass = False  # of a fit

    def on_epoch_begin(self) -> None:
        refuse_keras_sharding()

    def on_epoch_end(self) -> None:
        if self._is_first_pass and self._length_requests > _REQUESTS_AFTER_AN_EPOCH:
            self._epochs.discount_pass()
        self._length_requests, self._is_first_pass = 0, False

    def __len__(self) -> int:
        self._length_requests += 1
        return self._steps

    def _batches_from(self, step: int) -> Iterator[tuple[int, Batch]]:
        epoch = self._epochs.begin_pass()
        self._is_first_pass = self._length_requests > _REQUESTS_BEFORE_AN_EPOCH
        for number, batch in enumerate(self._feed.batches(epoch, step), step):
            self._length_requests = 0
            if number == self._steps - 1:
                self._epochs.end_pass(epoch)
            yield number, batch

    def __getitem__(self, step: int) -> Nest:
        if not 0 <= step < self._steps:
            raise IndexError(f"There is no batch {step} among {self._steps}.")
        position = self._epochs.cursor.position
        if step < position.step or not position.step:
            self._pass = self._batches_from(step)
        position.step = 0  # If this batch fails, the next request begins a new pass.
        batch = next(batch for number, batch in self._pass if number == step)
        position.step = (step + 1) % self._steps
        if not position.step:
            self._pass = iter(())
        batch = self._nesting.completed(batch)
        for key, dtype in self._ready.items():
            if type(batch[key]) is not np.ndarray or batch[key].dtype is not dtype:
                batch[key] = native_block(key, batch[key])
        return nested(batch.__getitem__, self._nesting.structure)
