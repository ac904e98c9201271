"""Feeding Keras on JAX or PyTorch without TensorFlow. Importing this module imports Keras."""

from collections.abc import Iterator

import numpy as np
from keras.utils import PyDataset

from skds.engine.feed import Feed
from skds.engine.pipeline import Batch
from skds.export.epochs import KerasEpochs
from skds.export.layout import Layout, Nest, keys_in, nested
from skds.export.values import native_block


class NativeBatches(PyDataset):  # type: ignore[misc]
    """Keras asks for the batches of an epoch in order, and batch 0 begins a pass."""

    def __init__(self, feed: Feed, epochs: KerasEpochs, layout: Layout) -> None:
        super().__init__()
        self._epochs, self._feed = epochs, feed
        self._steps = self._feed.schedule.steps
        example = self._feed.example()
        self._nesting = layout.nesting(example)
        example = self._nesting.completed(example)
        self._keys = keys_in(self._nesting.structure)
        # The entries whose batches usually need no conversion, with the type that shows so.
        self._ready = {key: native_block(key, example[key]).dtype for key in self._keys}
        self._pass: Iterator[tuple[int, Batch]] = iter(())
        self._step = 0  # the next one of that pass
        self._is_building = False

    @property
    def workers(self) -> int:
        """Keras reads this as a fit starts. It then ends one epoch, once the model is built."""
        if not self._is_building:
            self._epochs.note_start()
        self._is_building = True
        return 1

    def on_epoch_end(self) -> None:
        if self._is_building:
            self._epochs.note_start()
        self._is_building, self._step = False, 0

    def __len__(self) -> int:
        return self._steps

    def _batches_from(self, step: int) -> Iterator[tuple[int, Batch]]:
        epoch = self._epochs.begin_pass()
        for number, batch in enumerate(self._feed.batches(epoch, step), step):
            if number == self._steps - 1:
                self._epochs.end_pass(epoch)
            yield number, batch

    def __getitem__(self, step: int) -> Nest:
        if not 0 <= step < self._steps:
            raise IndexError(f"There is no batch {step} among {self._steps}.")
        if step < self._step or not self._step:
            self._pass = self._batches_from(step)
        self._step = 0  # If this batch fails, the next request begins a new pass.
        batch = next(batch for number, batch in self._pass if number == step)
        self._step = (step + 1) % self._steps
        if not self._step:
            self._pass = iter(())
        batch = self._nesting.completed(batch)
        for key, dtype in self._ready.items():
            if type(batch[key]) is not np.ndarray or batch[key].dtype is not dtype:
                batch[key] = native_block(key, batch[key])
        return nested(batch.__getitem__, self._nesting.structure)
