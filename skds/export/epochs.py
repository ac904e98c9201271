"""Keeping the data at the epoch that Keras's ``fit`` is at."""

import sys
import traceback
from typing import TYPE_CHECKING

from skds.export.datasets import Epochs
from skds.export.frameworks import keras

if TYPE_CHECKING:
    from keras.callbacks import Callback

_PASSES_IN_AN_EPOCH = 2  # the real one, and a spare that a strategy may read ahead to its end


class FitEpochs(Epochs):
    """Counts only the passes that reach their last batch, since ``fit`` peeks at the data."""

    # A callback knows better. Its word runs out, in case that fit is interrupted.
    _told_passes = 0

    def begin(self) -> int:
        return self.upcoming

    def end(self, epoch: int) -> None:
        if self._told_passes:
            self._told_passes -= 1
        elif not _is_building():
            self.upcoming = epoch + 1

    def callback(self) -> "Callback":
        """With this, the data follow ``fit`` to any epoch, as after ``BackupAndRestore``."""

        def begin(epoch: int, logs: object) -> None:
            self.upcoming, self._told_passes = epoch, _PASSES_IN_AN_EPOCH

        def end(epoch: int, logs: object) -> None:
            self.upcoming, self._told_passes = epoch + 1, 0

        return keras().callbacks.LambdaCallback(on_epoch_begin=begin, on_epoch_end=end)


def _is_building() -> bool:
    """Whether Keras is peeking to build a model. Nothing else tells that from a short epoch."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    callers = (frame.f_code.co_name for stack in stacks for frame, _ in stack)
    return any(name.endswith("_symbolic_build") for name in callers)
