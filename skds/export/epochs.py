"""Keeping a cursor at the epoch that Keras's ``fit`` is at.

Keras does not tell a dataset its epoch, and it begins more passes than it trains on. So a pass
counts as an epoch once it has given its last batch. Only a very short epoch needs more: Keras may
read all of it just to build the model, and then it asks for the length before it starts to train.
"""

from typing import TYPE_CHECKING

from skds.engine.cursor import Cursor
from skds.frameworks import keras

if TYPE_CHECKING:
    from keras.callbacks import Callback
    from tensorflow import Tensor
    from tensorflow.data import Dataset

_PASSES_IN_AN_EPOCH = 2  # the real one, and a spare that a strategy may read ahead to its end


class KerasEpochs:
    """Moves a cursor from epoch to epoch by what Keras does."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self._begun = cursor.position.epoch  # by the latest pass
        # Trust the callback's epoch for so many passes, then count again: a fit may be interrupted.
        self._trusted_passes = 0
        self._length_requests = 0  # since the latest pass began
        self._may_be_building = False

    def begin_pass(self) -> int:
        # A fit asks for the length once before it builds, and once after. So two requests in a
        # row mean that another fit has begun.
        was_building = self._may_be_building and self._length_requests == 1
        if was_building:
            self.discount_pass()
        self._may_be_building = self._length_requests > 0 and not was_building
        self._length_requests = 0
        self._begun = self.cursor.position.epoch
        return self._begun

    def end_pass(self, epoch: int) -> None:
        """To be called as the last batch of a pass is handed over."""
        if self._trusted_passes:
            self._trusted_passes -= 1
        else:
            self.cursor.position.epoch = epoch + 1

    def discount_pass(self) -> None:
        """The latest pass only served to build the model."""
        if not self._trusted_passes:
            self.cursor.position.epoch = self._begun

    def watching(self, dataset: "Dataset") -> "Dataset":
        """The dataset, which from now on reports when Keras asks for its length."""

        def cardinality(own: "Dataset") -> "Tensor":
            self._length_requests += 1
            return plain.cardinality(own)

        plain, steps = type(dataset), self.cursor.feed.schedule.steps
        methods = {"cardinality": cardinality, "__len__": lambda _: steps}
        dataset.__class__ = type(plain.__name__, (plain,), methods)
        return dataset

    def callback(self) -> "Callback":
        """With this, the data follow ``fit`` to any epoch, as after ``BackupAndRestore``."""

        def go_to(epoch: int, trusted_passes: int) -> None:
            self.cursor.position.epoch = self._begun = epoch
            self._trusted_passes = trusted_passes

        return keras().callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: go_to(epoch, _PASSES_IN_AN_EPOCH),
            on_epoch_end=lambda epoch, logs: go_to(epoch + 1, 0),
        )
