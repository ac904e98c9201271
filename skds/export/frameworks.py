"""TensorFlow and Keras, imported on first use."""

from types import ModuleType


def tensorflow() -> ModuleType:
    import tensorflow

    return tensorflow


def keras() -> ModuleType:
    import keras

    return keras
