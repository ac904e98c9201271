"""Each test starts a process, since Keras chooses its back end once."""

import pytest
from helpers import run_python

pytestmark = pytest.mark.heavy

PADDED = """
    import sys
    import keras, numpy as np
    from skds import DSS, ByLength

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    data = DSS(ids=[[1 + label] * rng.integers(1, 20) for label in y], y=y)
    data = data.split({"train": 0.8, "valid": 0.2}, rng=0)
    widths = []

    class Pooled(keras.layers.GlobalAveragePooling1D):
        def call(self, inputs, mask=None):
            widths.append(inputs.shape[1])
            return super().call(inputs, mask)

    ids, mask = keras.Input((None,)), keras.Input((None,), dtype="bool")
    score = keras.layers.Dense(1, "sigmoid")(Pooled()(keras.layers.Embedding(3, 4)(ids), mask=mask))
    model = keras.Model([ids, mask], score)
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    options = dict(sampler=ByLength("ids"), pad={"ids": [8, 16]}, epochs=4, verbose=0)
    for stream in (True, "native"):
        feed = data.kfeed(["ids", "ids_mask"], "y", stream=stream, **options)
        print(model.fit(**feed).history["val_accuracy"][-1])
    print(len(widths))
"""

NATIVE = """
    import sys
    import keras, numpy as np, scipy.sparse
    from skds import DSS

    seen, backend = [], keras.backend.backend()
    data = DSS(x=np.arange(23.0)[:, None], y=np.arange(23) % 2)
    data = data.split({"train": 0.8, "valid": 0.2}, rng=0)

    def fit(stream, callbacks=(), **options):
        model = keras.Sequential([keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.01), "binary_crossentropy")
        feed = data.kfeed("x", "y", stream=stream, rng=0, batch_size=4, epochs=3, verbose=0,
                          callbacks=list(callbacks), class_weight={0: 1.0, 1: 3.0}, **options)
        return model.fit(**feed).history

    class Stop(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs):
            if epoch == 2:
                raise KeyboardInterrupt

    native, later = fit("native"), fit("native", initial_epoch=1, steps_per_epoch=7)
    try:
        fit("native", [keras.callbacks.BackupAndRestore("backup"), Stop()])
    except KeyboardInterrupt:
        resumed = fit("native", [keras.callbacks.BackupAndRestore("backup")])
    assert np.allclose(resumed["val_loss"], native["val_loss"][2:])
    model = keras.Sequential([keras.Input((3,), sparse=backend == "jax"), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    sparse = DSS(x=scipy.sparse.eye(3, format="csr"), y=np.ones(3))
    model.fit(**sparse.kfeed("x", "y", stream="native", verbose=0))
    assert "tensorflow" not in sys.modules

    import tensorflow as tf
    hide = tf.config.set_visible_devices
    tf.config.set_visible_devices = lambda *given: seen.append(given) or hide(*given)
    for ours, options in ((native, {}), (later, dict(initial_epoch=1, steps_per_epoch=7))):
        theirs = fit(True, **options)
        assert all(np.allclose(ours[name], theirs[name]) for name in ("loss", "val_loss"))
    assert seen == [([], "GPU")]
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_padded_batches_train_and_jax_compiles_once_for_each_width(backend):
    pytest.importorskip(backend)
    *accuracies, traces = map(float, run_python(PADDED, KERAS_BACKEND=backend).split())
    assert accuracies == [1, 1]
    assert backend != "jax" or traces < 12


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_a_native_stream_trains_as_a_dataset_does_without_tensorflow(backend):
    pytest.importorskip(backend)
    assert run_python(NATIVE, KERAS_BACKEND=backend) == ""


EPOCHS = """
    import itertools
    import keras, numpy as np
    from skds import DSS

    def weights(batches, executed=1, **options):
        '''Plain SGD on a model that is not built yet, so the result tells the batches' order.'''
        model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.3), "mse", steps_per_execution=executed)
        for _ in range(2):
            if options:
                model.fit(**batches, **options)
            else:
                for batch in itertools.chain(batches, batches):
                    model.train_on_batch(batch["x"], batch["y"])
        return np.concatenate([w.ravel() for w in model.get_weights()])

    def noise(batch, rng):
        return {"x": batch["x"], "y": batch["y"] + rng.normal()}

    sizes = [(1, 1), (2, 1), (9, 1), (1, 4), (3, 3)]
    for (steps, executed), stream in itertools.product(sizes, [True, "native"]):
        data = DSS(x=np.linspace(0, 1, 2 * steps)[:, None], y=np.ones((2 * steps, 1)))
        feed = data.kfeed("x", "y", stream=stream, batch_size=2, rng=0, transform=noise)
        expected = weights(data.loader(2, rng=0, transform=noise))
        len(feed["x"])  # which must not pass for a sign of a fit
        found = weights(feed, executed, epochs=2, verbose=0)
        assert np.allclose(found, expected, atol=1e-4), (steps, executed, stream)
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_the_passes_that_only_build_a_model_count_as_no_epoch(backend):
    pytest.importorskip(backend)
    assert run_python(EPOCHS, KERAS_BACKEND=backend) == ""
