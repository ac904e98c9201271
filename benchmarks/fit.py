"""An epoch of model.fit on the table: a 64-64-1 MLP with steps_per_execution=32."""

import keras
import tensorflow as tf

from benchmarks.harness import compared, rates
from benchmarks.workloads import TABLE


def epoch_of(feed, rows=TABLE.rows, steps_per_execution=32):
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((32,)), *layers])
    model.compile("adam", "mse", steps_per_execution=steps_per_execution)
    return lambda: model.fit(**feed, verbose=0) and rows


def run(folder):
    data, size = TABLE.save(folder), TABLE.batch_size
    batch = next(iter(data.dataset(size, x="x", y="y", w="w")))
    constant = tf.data.Dataset.from_tensors(batch).repeat(-(-TABLE.rows // size))
    feeds = {
        "skds": data.kfeed("x", "y", "w", batch_size=size),
        "a constant batch": {"x": constant, "shuffle": False},
        "arrays": data.load().kfeed("x", "y", "w", batch_size=size),
    }
    found = rates({name: epoch_of(feed) for name, feed in feeds.items()})
    yield from compared("`model.fit`, table", found, {"a constant batch": 0.95, "arrays": 1.4})
