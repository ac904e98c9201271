"""The MNIST-1D table of Greydanus and Kobak (arXiv 2011.14439): python -m benchmarks.published

Four small models get 6,000 steps of Adam at 0.01 on batches of 100. Each model is
trained through to_npy, DSSDisk.from_npy and kfeed, again on plain arrays, and again through
skds in the one order that Keras 3.16 gives arrays in every epoch and for every seed.
"""

import tempfile

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from mnist1d.data import make_dataset

from skds import DSS, DSSDisk

SEEDS = range(5)
EPOCHS = 150  # 6,000 steps


def logistic(x):
    return x


def mlp(x):
    hidden = layers.Dense(100, "relu")(x)
    return hidden + layers.Dense(100, "relu")(hidden)


def cnn(x):
    x = layers.Reshape((40, 1))(x)
    for width in (5, 3, 3):
        x = layers.Conv1D(25, width, 2, activation="relu")(layers.ZeroPadding1D(1)(x))
    return layers.Flatten()(x)


def gru(x):
    states = layers.Bidirectional(layers.GRU(6, return_sequences=True, unroll=True))
    return layers.Flatten()(states(layers.Reshape((40, 1))(x)))


PUBLISHED = {logistic: 32, mlp: 68, cnn: 94, gru: 91}


def accuracies(body, seed, feed):
    """The test accuracy in percent at the end, and at the best epoch."""
    keras.utils.set_random_seed(seed)
    inputs = keras.Input((40,))
    model = keras.Model(inputs, layers.Dense(10)(body(inputs)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["acc"], steps_per_execution=40)
    history = model.fit(**feed, epochs=EPOCHS, verbose=0).history["val_acc"]
    return 100 * history[-1], 100 * max(history)


def routes(folder):
    """From a route's name to a function from a seed to the arguments of fit."""
    made = make_dataset()
    x, x_test = made["x"].astype("float32"), made["x_test"].astype("float32")
    DSS(train=dict(x=x, y=made["y"]), valid=dict(x=x_test, y=made["y_test"])).to_npy(folder)
    data = DSSDisk.from_npy(folder)
    arrays = {"x": x, "y": made["y"], "validation_data": (x_test, made["y_test"])}
    order = tf.random.experimental.stateless_shuffle(np.arange(len(x)), seed=[0, 0]).numpy()
    ordered = data | {"train": data["train"].take(order)}
    return {
        "skds": lambda seed: data.kfeed("x", "y", batch_size=100, rng=seed),
        "arrays": lambda seed: arrays | {"batch_size": 100},
        "skds in Keras's order": lambda _: ordered.kfeed("x", "y", batch_size=100, shuffle=False),
    }


def cell(body, feed_of):
    last, best = np.transpose([accuracies(body, seed, feed_of(seed)) for seed in SEEDS])
    return f"{last.mean():.1f} ± {last.std(ddof=1):.1f} (best {best.mean():.1f})"


def main():
    with tempfile.TemporaryDirectory() as folder:
        feeds = routes(folder)
        print(f"| Model | Paper | {' | '.join(feeds)} |\n{'| --- ' * (2 + len(feeds))}|")
        for body, published in PUBLISHED.items():
            cells = " | ".join(cell(body, feed_of) for feed_of in feeds.values())
            print(f"| {body.__name__} | {published} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
