"""A program that checks `predict` and `profile` with Keras models, on any back end."""

import keras
import numpy as np
import scipy.sparse
from PIL import Image

from skds import DSS, ByLength, DecodeImage, Ragged, profile


def same(found, expected):
    np.testing.assert_allclose(found[:], keras.ops.convert_to_numpy(expected), atol=1e-5)


rng, layers = np.random.default_rng(0), keras.layers
a, b = rng.random((2, 70, 3))
inputs = {name: keras.Input((3,), name=name) for name in "ab"}
model = keras.Model(inputs, {"u": layers.Dense(1)(inputs["a"]), "v": layers.Dense(2)(inputs["b"])})
for x, data in [(["b", "a"], DSS(a=a, b=b)), ("f", DSS(f=dict(a=a, b=b)))]:
    scored = data.lazy().predict(model, x, batch_size=32)
    for name, expected in model({"a": a, "b": b}).items():
        same(scored["score", name], expected)

ids = Ragged.from_rows([rng.integers(1, 9, n) for n in rng.integers(1, 9, 70)])
tokens = keras.Input((None,), dtype="int32")
tagger = keras.Model(tokens, layers.Embedding(9, 2)(tokens))
tags = DSS(ids=ids).predict(
    tagger, "ids", batch_size=16, sampler=ByLength("ids"), pad={"ids": [4, 8]}
)
assert (tags["score"].lengths == ids.lengths).all()
same(tags["score"].values, tagger(ids.values[None])[0])

dense = keras.Sequential(
    [keras.Input((3,), sparse=keras.backend.backend() != "torch"), layers.Dense(1)]
)
same(DSS(x=scipy.sparse.csr_array(a)).predict(dense, "x")["score"], a @ dense.get_weights()[0])

Image.new("L", (9, 5), 7).save("a.png")
mean = keras.Sequential([layers.Rescaling(1), layers.GlobalAveragePooling2D()])
decoded = DSS(path=["a.png"] * 3).predict(mean, "path", process={"path": DecodeImage(4)}, threads=2)
same(decoded["score"], np.full((3, 3), 7.0))

model = keras.Sequential([layers.Dense(4), layers.BatchNormalization(), layers.Dense(1)])
model.compile("adam", "mse")
feed = DSS(x=a, y=b[:, 0]).kfeed("x", "y", stream="native", batch_size=8, rng=0)
model.fit(**feed, verbose=0)
before = [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]
for given in (feed, DSS(x=a, y=b[:, 0]).kfeed("x", "y"), DSS(x=a, y=b[:, 0]).loader(8)):
    assert profile(given, model, steps=5).stages["model"] > 0
for variable, value in zip((*model.variables, *model.optimizer.variables), before, strict=True):
    assert (variable.numpy() == value).all()

if keras.backend.backend() == "torch":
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

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    rows, text = keras.Input((None,), ragged=True, dtype="int64"), keras.Input((), dtype="string")
    count = layers.Lambda(
        lambda x: tf.reduce_sum(x[0], 1) + tf.cast(tf.strings.length(x[1]), "int64"),
        output_shape=(),
    )
    scored = DSS(ids=ids, t=["abc"] * 70).predict(
        keras.Model([rows, text], count([rows, text])), ["ids", "t"]
    )
    same(scored["score"], ids.sum(axis=1) + 3)
