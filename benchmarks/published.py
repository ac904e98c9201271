"""The MNIST-1D table of Greydanus and Kobak (arXiv 2011.14439): python -m benchmarks.published

Four small models get 6,000 steps of Adam at 0.01 on batches of 100. Each model is
trained through to_npy, DSSDisk.from_npy and kfeed, and again on plain arrays.
"""

import tempfile

import keras
import numpy as np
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


def main():
    made = make_dataset()
    train, test = ((made[f"x{part}"].astype("float32"), made[f"y{part}"]) for part in ("", "_test"))
    plain = {"x": train[0], "y": train[1], "validation_data": test, "batch_size": 100}
    print("| Model | Paper | skds, last | arrays, last | skds, best | arrays, best |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        DSS(train=dict(x=train[0], y=train[1]), test=dict(x=test[0], y=test[1])).to_npy(folder)
        data = DSSDisk.from_npy(folder)
        for body, published in PUBLISHED.items():
            feeds = (data.kfeed("x", "y", valid="test", rng=s, batch_size=100) for s in SEEDS)
            ours = np.array([accuracies(body, s, f) for s, f in zip(SEEDS, feeds, strict=True)])
            arrays = np.array([accuracies(body, seed, plain) for seed in SEEDS])
            columns = (route[:, which] for which in (0, 1) for route in (ours, arrays))
            cells = " | ".join(f"{c.mean():.1f} ± {c.std(ddof=1):.1f}" for c in columns)
            print(f"| {body.__name__} | {published} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
