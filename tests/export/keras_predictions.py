"""A program that checks `predict` and `profile` with Keras models, on any back end."""

import os
from contextlib import contextmanager, nullcontext
from itertools import product

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import keras
import numpy as np
import pytest
import scipy.sparse
from PIL import Image

from skds import DSS, ByLength, DecodeImage, Ragged, profile

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf

    cpu, half = tf.config.list_physical_devices("CPU")[0], tf.config.LogicalDeviceConfiguration()
    tf.config.set_logical_device_configuration(cpu, [half, half])


def same(found, expected):
    np.testing.assert_allclose(found[:], keras.ops.convert_to_numpy(expected), atol=1e-5)


rng, layers = np.random.default_rng(0), keras.layers
a, b = rng.random((2, 70, 3))
inputs = {name: keras.Input((3,), name=name) for name in "ab"}
model = keras.Model(inputs, {"u": layers.Dense(1)(inputs["a"]), "v": layers.Dense(2)(inputs["b"])})
for x, data in [(["b", "a"], DSS(a=a, b=b)), ("f", DSS(f=dict(a=a, b=b)))]:
    scored = data.lazy().predict(model, x, batch_size=32)
    for name, expected in model({"a": a, "b": b}).items():
        same(scored["score", name], expected[:, 0] if name == "u" else expected)

ids = Ragged.from_rows([rng.integers(1, 9, n) for n in rng.integers(1, 9, 70)])
tokens = keras.Input((None,), dtype="int32")
tagger = keras.Model(tokens, layers.Embedding(9, 2)(tokens))
tags = DSS(ids=ids).predict(
    tagger, "ids", batch_size=16, sampler=ByLength("ids"), pad={"ids": [4, 8]}
)
assert (tags["score"].lengths == ids.lengths).all()
same(tags["score"].values, tagger(ids.values[None])[0])

dense = keras.Sequential([keras.Input((3,), sparse=BACKEND != "torch"), layers.Dense(1)])
same(
    DSS(x=scipy.sparse.csr_array(a)).predict(dense, "x")["score"], a @ dense.get_weights()[0][:, 0]
)


class Subclassed(keras.Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def call(self, x):
        for step in self.steps:
            x = step(x)
        return x


def functional(shape, *steps):
    x = inputs = keras.Input(shape)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


FORMS = {
    "functional": functional,
    "sequential": lambda _, *steps: keras.Sequential(steps),
    "subclassed": lambda _, *steps: Subclassed(*steps),
}


@contextmanager
def on_two_devices():
    if BACKEND == "tensorflow":
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            yield
    else:
        with keras.distribution.DataParallel().scope():
            yield


def state_of(model):
    return [v.numpy().tolist() for v in (*model.variables, *model.optimizer.variables)]


places = [nullcontext] if BACKEND == "torch" else [nullcontext, on_two_devices]
for (form, make), executed, place in product(FORMS.items(), (1, 3), places):
    with place():
        model = make((3,), layers.Dense(2), layers.Dropout(0.5))
        model.compile("sgd", "mse", steps_per_execution=executed)
        # The model is not built yet, and the last batch has one row for two devices.
        scores = DSS(x=a[:33]).predict(model, "x", batch_size=16)["score"]
        same(scores, model.predict(a[:34], batch_size=34, verbose=0)[:33])
        can_fit = (BACKEND, executed, place) != ("tensorflow", 3, on_two_devices)  # as of 3.16
        if form == "sequential" and can_fit:
            before = state_of(model)
            feed = DSS(x=a, y=b[:, :2]).kfeed("x", "y", batch_size=16)
            assert profile(feed, model, steps=3).stages["model"] > 0
            assert state_of(model) == before


class Calibrated(Subclassed):
    def predict(self, x):
        return 2 * super().predict(x, verbose=0)


model = Calibrated(layers.Dense(2))
same(DSS(x=a).predict(model, "x")["score"], model.predict(a))

short = Ragged.from_rows([row[:3] for row in ids])
pairs = DSS(a=short, b=ids)
for make, shape in [*product(FORMS.values(), [(None,)]), (functional, (8,))]:
    model = make(shape, layers.Embedding(9, 2))
    options = dict(batch_size=35, pad={"b": 8 if shape[0] else True})
    tags = pairs.predict(model, "b", **options)["score"]
    assert (tags.lengths == ids.lengths).all()
    same(tags.values, model.get_weights()[0][ids.values])

# Both inputs are padded to 8 places, and the second output has 8 classes.
first, second = keras.Input((None,), name="a"), keras.Input((None,), name="b")
embed = layers.Embedding(9, 8)
model = keras.Model([first, second], [embed(second), layers.GlobalMaxPooling1D()(embed(first))])
scored = pairs.predict(model, ["a", "b"], pad={"a": 8, "b": 8})
assert (scored["score", 0].lengths == ids.lengths).all()
assert scored["score", 1].shape == (70, 8)
model = keras.Model([first, second], embed(first) + embed(second))
with pytest.raises(ValueError, match="padding cannot be cut"):
    pairs.predict(model, ["a", "b"], pad={"a": 8, "b": 8})

Image.new("L", (9, 5), 7).save("a.png")
mean = keras.Sequential([layers.Rescaling(1), layers.GlobalAveragePooling2D()])
decoded = DSS(path=["a.png"] * 3).predict(mean, "path", process={"path": DecodeImage(4)}, threads=2)
same(decoded["score"], np.full((3, 3), 7.0))

model = functional((3,), layers.Dense(4), layers.BatchNormalization(), layers.Dense(1))
model.compile("adam", "mse")
feed = DSS(x=a, y=b[:, 0]).kfeed("x", "y", stream="native", batch_size=8, rng=0)


class Stop(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt


with pytest.raises(KeyboardInterrupt):
    model.fit(
        **feed, epochs=3, verbose=0, callbacks=[keras.callbacks.BackupAndRestore("b"), Stop()]
    )
model.fit(**feed, epochs=3, verbose=0, callbacks=[keras.callbacks.BackupAndRestore("b")])
before = [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]
for given in (feed, DSS(x=a, y=b[:, 0]).kfeed("x", "y"), DSS(x=a, y=b[:, 0]).loader(8)):
    assert profile(given, model, steps=5).stages["model"] > 0
for variable, value in zip((*model.variables, *model.optimizer.variables), before, strict=True):
    assert (variable.numpy() == value).all()

if BACKEND == "torch":
    import torch

    def traces():
        """All that training changes, in Keras and in torch."""
        tensors = [*wrapped.state_dict().values(), *(v.value for v in model.optimizer.variables)]
        modes = [module.training for module in wrapped.modules()]
        metrics = model.optimizer.built and model.get_metrics_result()
        return [t.tolist() for t in (*tensors, torch.get_rng_state())], modes, metrics

    wrapped = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.5))
    model = keras.Sequential(
        [keras.Input((3,)), layers.TorchModuleWrapper(wrapped), layers.Dense(1)]
    )
    model.compile("adam", "mse", metrics=["mae"])
    for _ in range(2):  # before the optimizer is built, and after
        predictions, before = model.predict(a, verbose=0), traces()
        profile(DSS(x=a, y=b[:, 0]).loader(8), model, steps=2)
        assert traces() == before
        assert (model.predict(a, verbose=0) == predictions).all()
        model.fit(a, b[:, 0], verbose=0)

if BACKEND == "tensorflow":
    rows, text = keras.Input((None,), ragged=True, dtype="int64"), keras.Input((), dtype="string")
    count = layers.Lambda(
        lambda x: tf.reduce_sum(x[0], 1) + tf.cast(tf.strings.length(x[1]), "int64"),
        output_shape=(),
    )
    scored = DSS(ids=ids, t=["abc"] * 70).predict(
        keras.Model([rows, text], count([rows, text])), ["ids", "t"]
    )
    same(scored["score"], ids.sum(axis=1) + 3)
