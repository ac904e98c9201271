"""TensorFlow and Keras, imported on first use."""

import sys
from contextlib import suppress
from functools import cache
from types import ModuleType


def tensorflow() -> ModuleType:
    import tensorflow

    loaded = sys.modules.get("keras")
    if hasattr(loaded, "backend") and keras().backend.backend() != "tensorflow":
        _hide_gpus(tensorflow)
    return tensorflow


@cache
def _hide_gpus(tf: ModuleType) -> None:
    """TensorFlow would reserve the memory that Keras's own back end needs."""
    with suppress(RuntimeError):  # it has started already, and the user has chosen
        tf.config.set_visible_devices([], "GPU")


def keras() -> ModuleType:
    import keras

    return keras
