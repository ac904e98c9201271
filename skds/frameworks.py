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


def refuse_keras_sharding() -> None:
    """Keras would take every n-th batch of a stream, and leave the others out."""
    distribution = keras().distribution.distribution()
    if getattr(distribution, "auto_shard_dataset", False) and (
        getattr(distribution, "num_data_shards", 1) > 1
    ):
        raise ValueError(
            "Keras shards this stream among the processes itself, which would lose or repeat rows. "
            "Make the distribution with auto_shard_dataset=False, and pass shard=(rank, world)."
        )
