"""Which epoch each pass over a dataset or a native stream is.

Keras does not tell its data the epoch, and it begins more passes than it trains on. So a pass
counts as an epoch once it has given its last batch. Only a very short epoch needs more, since Keras
may read all of it just to build the model. A fit touches its data once before it builds and once
after, and a pass between two such signs does not count.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from skds.frameworks import keras

if TYPE_CHECKING:
    from keras.callbacks import Callback
    from tensorflow import Tensor
    from tensorflow.data import Dataset

_PASSES_IN_AN_EPOCH = 2  # the real one, and a spare that a strategy may read ahead to its end


class Epochs:
    """Makes every pass that begins the next epoch."""

    def __init__(self, first: int) -> None:
        self._next = first

    def begin_pass(self) -> int:
        self._next += 1
        return self._next - 1

    def end_pass(self, epoch: int) -> None:
        """Note that the last batch of a pass is being handed over."""


class KerasEpochs(Epochs):
    """Guesses the epoch that ``fit`` is at. `check` may refuse a fit as it starts."""

    def __init__(self, first: int, check: Callable[[], None]) -> None:
        super().__init__(first)
        self._check = check
        self._begun = first  # by the latest pass
        # Trust the callback's epoch for so many passes, then count again: a fit may be interrupted.
        self._trusted_passes = 0
        self._signs = 0  # of a fit that starts, since the latest pass began
        self._may_be_building = False

    def note_start(self) -> None:
        """Note that a fit is about to build its model, or has just done so."""
        self._check()
        self._signs += 1

    def begin_pass(self) -> int:
        # Two signs in a row mean that another fit has begun, and that it had nothing to build.
        was_building = self._may_be_building and self._signs == 1
        if was_building and not self._trusted_passes:
            self._next = self._begun
        self._may_be_building = self._signs > 0 and not was_building
        self._signs, self._begun = 0, self._next
        return self._begun

    def end_pass(self, epoch: int) -> None:
        if self._trusted_passes:
            self._trusted_passes -= 1
        else:
            self._next = epoch + 1

    def watching(self, dataset: "Dataset", steps: int) -> "Dataset":
        """Make a dataset report the signs of a fit, which are requests for its cardinality."""

        def cardinality(watched: "Dataset") -> "Tensor":
            self.note_start()
            return plain.cardinality(watched)

        def rebatch(watched: "Dataset", *arguments: object, **keywords: object) -> "Dataset":
            self._check()  # Keras asks for no cardinality when it shards the dataset itself.
            return plain.rebatch(watched, *arguments, **keywords)

        plain = type(dataset)
        methods = {"cardinality": cardinality, "rebatch": rebatch, "__len__": lambda _: steps}
        dataset.__class__ = type(plain.__name__, (plain,), methods)
        return dataset

    def callback(self) -> "Callback":
        """Return a callback that follows ``fit`` to any epoch, as after ``BackupAndRestore``."""

        def go_to(epoch: int, trusted_passes: int) -> None:
            self._next = self._begun = epoch
            self._trusted_passes = trusted_passes

        return keras().callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: go_to(epoch, _PASSES_IN_AN_EPOCH),
            on_epoch_end=lambda epoch, logs: go_to(epoch + 1, 0),
        )
