import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SHARES, each_kind, flat, numbered, run_python
from sklearn.datasets import load_digits

from skds import DSS, Buckets, DSSDisk, Stream, training_only
from skds.columns.buffers import aligned_empty

pytestmark = pytest.mark.heavy

each_route = pytest.mark.parametrize("stream", [False, True])


class Recorder(keras.Model):
    """Notes the first input column of every batch that it trains or validates on."""

    def __init__(self, **compile_options):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.notes = notes = Notes()
        self.compile("sgd", lambda y, prediction: 0 * prediction, **compile_options)
        self.note = lambda role, x: tf.numpy_function(
            lambda x: notes.batches[role].append(x[:, 0].astype(int).tolist()), [x], []
        )

    def call(self, x):
        return self.dense(x)

    def train_step(self, data):
        self.note("train", data[0])
        return super().train_step(data)

    def test_step(self, data):
        self.note("valid", data[0])
        return super().test_step(data)


class Notes:
    def __init__(self):
        self.batches = {"train": [], "valid": []}


def received(feed, **compile_options):
    model = Recorder(**compile_options)
    model.fit(**feed, verbose=0)
    return model.notes.batches


def test_digits_from_arrays_through_disk_to_a_trained_model():
    x, y = load_digits(return_X_y=True)
    data = DSS(x=x / 16, y=y).split(SHARES, stratify="y", rng=0)
    data.balanced(by="y", iref="train", mean=1).to_npy("digits")
    data = DSSDisk.from_npy("digits")
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    history = model.fit(**data.kfeed("x", "y", "w", batch_size=64, epochs=6, verbose=0))
    assert history.params["steps"] == 23
    valid = data["valid"]
    predictions = model.predict(valid.dataset(50, x="x", shuffle=False), verbose=0)
    np.testing.assert_allclose(predictions, model(np.array(valid["x"])), atol=1e-5)
    _, accuracy = model.evaluate(valid.dataset(50, x="x", y="y", shuffle=False), verbose=0)
    assert accuracy == pytest.approx((predictions.argmax(axis=1) == valid["y"]).mean())
    assert accuracy == pytest.approx(history.history["val_acc"][-1])
    assert accuracy > 0.93


@pytest.mark.parametrize("steps_per_execution", [1, 4])
@each_kind
def test_each_epoch_sees_each_row_once_in_the_seeds_order(kind, steps_per_execution):
    data = kind(numbered(55)).split(SHARES, rng=0)
    feed = data.kfeed("x", "y", stream=True, rng=7, batch_size=8, epochs=3)
    batches = received(feed, steps_per_execution=steps_per_execution)
    loader = data["train"].loader(8, rng=7)
    assert batches["train"] == [batch["row"].tolist() for batch in flat([loader] * 3)]
    assert flat(batches["valid"]) == list(data["valid", "row"]) * 3


def test_initial_epoch_continues_the_run():
    options = dict(stream=True, rng=0, batch_size=4, epochs=4)
    whole = received(numbered(10).kfeed("x", "y", **options))["train"]
    assert received(numbered(10).kfeed("x", "y", initial_epoch=2, **options))["train"] == whole[6:]


def test_backup_and_restore_resumes_with_the_same_batches():
    class Interrupt(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def run(*extra):
        callbacks = [keras.callbacks.BackupAndRestore("backup"), *extra]
        model = Recorder()
        model(np.zeros((1, 2)))
        feed = (
            numbered(10).lazy().kfeed("x", "y", rng=0, batch_size=4, epochs=4, callbacks=callbacks)
        )
        model.fit(**feed, verbose=0)
        return model.notes.batches["train"]

    whole = run()
    with pytest.raises(KeyboardInterrupt):
        run(Interrupt())
    assert run() == whole[6:]


def test_loader_options_reach_training_but_not_validation():
    data = numbered(30).split(SHARES, shuffle=False)
    options = dict(
        sampler=Buckets("y", like=[1]),
        process={"x": lambda x: x + 100},
        transform=training_only(lambda batch, rng: batch | {"x": -batch["x"]}),
        cache="cache",
        workers=1,
    )
    batches = received(data.kfeed("x", "y", batch_size=4, steps_per_epoch=1, epochs=2, **options))
    assert sorted(flat(batches["train"])) == sorted(-100 - np.arange(1, 24, 3))
    assert batches["valid"] == [[124, 125, 126, 127], [128, 129]] * 2


# Keras 3.10 warns at the end of any data whose length it did not know.
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_a_stream_trains():
    records = [{"x": [float(i)], "y": 0.0} for i in range(6)]
    valid = Stream(records[:3], 2, training=False)
    batches = received(Stream(records, 2).kfeed("x", "y", valid=valid, steps_per_epoch=2, epochs=3))
    rows = flat(batches["train"])
    assert sorted(rows[:6]) == sorted(rows[6:]) == list(range(6))
    assert batches["valid"] == [[0, 1], [2]] * 3


def ones_model(nest):
    inputs = keras.Input((1,), name="x")
    layers = (keras.layers.Dense(1, None, True, "zeros", "ones", name=name) for name in "za")
    model = keras.Model(inputs, nest([layer(inputs) for layer in layers]))
    model.compile(keras.optimizers.SGD(0.0), nest(["mae", "mae"]), metrics=nest([["mae"], ["mae"]]))
    return model


def as_dict(items):
    return dict(zip("za", items, strict=True))


@each_route
@pytest.mark.parametrize(
    ("nest", "y", "w", "needs_model"),
    [
        (as_dict, "y", "w", False),
        (list, [("y", "z"), ("y", "a")], [("w", "z"), ("w", "a")], True),
        (list, "y", "w", True),
        (as_dict, [("y", "z"), ("y", "a")], "w", True),
    ],
)
def test_targets_and_weights_reach_their_outputs(stream, nest, y, w, needs_model):
    values = dict(x=[[0.0]], y=dict(a=[[11.0]], z=[[2.0]]), w=dict(a=[3.0], z=[2.0]))
    data, model = DSS(train=values, valid=values), ones_model(nest)
    feed = data.kfeed("x", y, w, stream=stream, model=model if needs_model else None, verbose=0)
    history = {name: value for name, (value,) in model.fit(**feed).history.items()}
    assert (history["z_mae"], history["a_mae"]) == (1, 10)
    assert history["loss"] == history["val_loss"] == 32


@each_route
def test_one_weight_serves_all_outputs(stream):
    data = DSS(x=[[0.0]], y=dict(a=[[11.0]], z=[[2.0]]), w=[2.0])
    feed = data.kfeed("x", "y", "w", stream=stream, model=ones_model(list), verbose=0)
    assert ones_model(list).fit(**feed).history["loss"] == [22]


class Heads(keras.Model):
    def __init__(self, nest):
        super().__init__()
        self.nest = lambda outputs: nest(outputs)

    def call(self, x):
        return self.nest([x, x])


@each_route
def test_a_list_of_targets_needs_a_model_that_takes_it_in_order(stream):
    data, y = DSS(x=[[0.0]], z=[[2.0]], a=[[11.0]], other=[[0.0]]), ["z", "a"]
    for model in (None, Heads(as_dict)):
        with pytest.raises(TypeError, match="Pass a dict"):
            data.kfeed("x", y, stream=stream, model=model)
    with pytest.raises(TypeError, match="Pass a dict"):
        data.kfeed("x", as_dict(y), y, stream=stream)
    assert "x" in data.kfeed("x", y, stream=stream, model=Heads(list))
    for nest, y in [(list, ["a", "z"]), (as_dict, ["a", "other"])]:
        with pytest.raises(ValueError, match="y lists {'a'} where the model has 'z'"):
            data.kfeed("x", y, stream=stream, model=ones_model(nest))


@pytest.mark.parametrize("nest", [list, as_dict])
def test_a_list_of_weights_must_not_have_two_orders_to_follow(nest):
    data, model = DSS(x=[[0.0]], p=[[2.0]], q=[[11.0]], u=[2.0], v=[3.0]), ones_model(nest)
    feed = data.kfeed("x", {"z": "p", "a": "q"}, ["u", "v"], model=model, verbose=0)
    assert model.fit(**feed).history["loss"] == [32]
    with pytest.raises(ValueError, match="Pass w={model name: key}"):
        data.kfeed("x", {"a": "q", "z": "p"}, ["v", "u"], model=model)


def test_outputs_in_a_list_give_entries_by_the_names_that_they_were_given():
    data, inputs = DSS(x=[[3.0]], z=[0]), keras.Input((1,))
    twice, unnamed = keras.layers.Rescaling(2, name="z"), keras.layers.Conv1D(1, 1)
    model = keras.Model(inputs, [twice(inputs), keras.layers.Rescaling(-1, name="a")(inputs)])
    assert data.predict(model, "x")["score"] == DSS(z=np.float32([6]), a=np.float32([-3]))
    for other in (unnamed(inputs[..., None]), -inputs, twice(-inputs)):
        scored = data.predict(keras.Model(inputs, [twice(inputs), other]), "x")
        assert scored["score", 0] == [6]


def test_a_stream_of_records_refuses_a_list_of_targets():
    with pytest.raises(TypeError, match="Pass a dict"):
        Stream([{"x": 0.0, "z": 0, "a": 0}], 1, passes=1).kfeed("x", ["z", "a"])


def test_names_are_checked_early():
    with pytest.raises(ValueError, match=r"the model has \['z', 'a'\]"):
        DSS(x=[[0.0]], y=dict(a=[1], zz=[2])).kfeed("x", "y", model=ones_model(list))


@each_route
@pytest.mark.parametrize("x", ["features", [("features", "b"), ("features", "a")]])
def test_several_inputs(stream, x):
    b, a = keras.Input((1,), name="b"), keras.Input((1,), name="a")
    model = keras.Model([b, a], keras.layers.Rescaling(1.0)(b - a))
    model.compile(loss="mae")
    data = DSS(features=dict(a=[[1.0]], b=[[5.0]]), target=dict(t=[[4.0]]), id=["unrelated"])
    feed = data.kfeed(x, "target", stream=stream, model=model)
    assert model.evaluate(feed["x"], feed.get("y"), verbose=0) == 0
    assert model.predict(data.dataset(1, x=x, shuffle=False), verbose=0).tolist() == [[4]]


@each_route
@pytest.mark.parametrize(("w", "loss"), [("w", 35), (None, 7)])
def test_class_weight_multiplies_the_training_weights(stream, w, loss):
    values = dict(x=np.zeros((2, 1)), y=[0, 1], w=[5.0, 5.0])
    model = keras.Sequential(
        [keras.layers.Dense(1, None, True, "zeros", keras.initializers.Constant(2))]
    )
    model.compile(keras.optimizers.SGD(0.0), "mae")
    data = DSS(train=values, valid=values)
    history = model.fit(
        **data.kfeed("x", "y", w, stream=stream, class_weight={0: 2, 1: 10}, verbose=0)
    )
    assert history.history == {"loss": [loss], "val_loss": [7.5 if w else 1.5]}


def test_in_memory_the_arrays_themselves_are_passed():
    data = numbered(10).split(SHARES)
    feed = data.kfeed("x", "y", "row", batch_size=2)
    assert list(feed) == ["x", "y", "sample_weight", "validation_data", "batch_size"]
    assert np.shares_memory(feed["x"], data["train", "x"])
    assert np.shares_memory(feed["validation_data"][2], data["valid", "row"])
    assert DSS(x=np.ones(2, ">f4"), y=[0, 1]).kfeed("x", "y")["x"].dtype.isnative


def test_text_in_memory_trains():
    hashed = keras.layers.Hashing(4, output_mode="one_hot")
    model = keras.Sequential([keras.Input((1,), dtype="string"), hashed, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    feed = DSS(x=[["é"], ["b"]], y=[5, 5]).kfeed("x", "y", epochs=2, verbose=0)
    first, second = model.fit(**feed).history["loss"]
    assert second < first


def test_mapped_arrays_stream_even_in_a_plain_set():
    numbered(10).to_npy("set")
    assert isinstance(DSS.from_npy("set", mmap_mode="r").kfeed("x", "y")["x"], tf.data.Dataset)


def test_mistakes_are_named():
    data = numbered(10).split(SHARES)
    with pytest.raises(KeyError, match="Did you mean 'valid'"):
        data.kfeed("x", "y", valid="vaild")
    with pytest.raises(KeyError, match="'train'"):
        data.only("valid").kfeed("x", "y")
    with pytest.raises(TypeError, match="validation_split"):
        data.kfeed("x", "y", stream=True, validation_split=0.1)
    with pytest.raises(TypeError, match="workers="):
        data.kfeed("x", "y", stream=False, workers=2)


@each_route
@pytest.mark.parametrize(("nest", "needs_model"), [(list, True), (as_dict, True), (as_dict, False)])
def test_a_weight_for_one_output_leaves_the_other_alone(stream, nest, needs_model):
    data, model = DSS(x=[[0.0]], y=dict(a=[[11.0]], z=[[2.0]]), w=[3.0]), ones_model(nest)
    feed = data.kfeed("x", "y", {"a": "w"}, stream=stream, model=model if needs_model else None)
    assert model.fit(**feed, verbose=0).history["loss"] == [31]


@pytest.mark.parametrize("name", ["val", "validation", "dev"])
def test_other_usual_names_validate(name):
    assert (
        len(numbered(10).split({"train": 0.7, name: 0.3}).kfeed("x", "y")["validation_data"][1])
        == 3
    )


def test_a_seed_gives_a_stream():
    batches = received(numbered(10).kfeed("x", "y", rng=0, batch_size=4))["train"]
    assert batches == [batch["row"].tolist() for batch in numbered(10).loader(4, rng=0)]
    with pytest.raises(TypeError, match="rng= works on a stream"):
        numbered(10).kfeed("x", "y", rng=0, stream=False)


def test_a_feed_with_callbacks_fitted_again_without_them_goes_on():
    feed = numbered(24).kfeed("x", "y", stream=True, batch_size=4, steps_per_epoch=2, callbacks=[])
    first = received(feed)["train"]
    again = received(feed | {"callbacks": [], "epochs": 2})["train"]
    assert sorted(flat(first + again)) == list(range(24))


@each_route
def test_the_model_gets_the_same_types_both_ways(stream):
    model = keras.Sequential([keras.layers.Dense(1, None, True, "zeros", "ones")])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=[lambda y, p: keras.ops.mean(y - p)])
    feed = DSS(x=np.zeros((2, 1)), y=np.full((2, 1), 3.0)).kfeed("x", "y", stream=stream)
    assert model.fit(**feed, verbose=0).history["lambda"] == [2]


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_back_ends(backend):
    pytest.importorskip(backend)
    code = """
        import keras, numpy as np, skds
        data = skds.DSS(x=np.zeros((12, 1)), y=np.arange(12.0), jets=[[1], []] * 6, text=["a"] * 12)
        for steps in (1, 2):
            model = keras.Sequential([keras.layers.Dense(1, None, True, "zeros")])
            model.compile(keras.optimizers.SGD(0.0), "mae")
            options = dict(shuffle=False, batch_size=1, steps_per_epoch=steps, epochs=3, verbose=0)
            print(model.fit(**data.kfeed("x", "y", stream=True, **options)).history["loss"])
        for name in ("jets", "text"):
            try:
                data.kfeed(name, "y")
            except TypeError as error:
                print(type(error).__name__, "pad" in str(error), "encode" in str(error))
    """
    assert run_python(code, KERAS_BACKEND=backend).splitlines() == [
        "[0.0, 1.0, 2.0]",
        "[0.5, 2.5, 4.5]",
        "TypeError True False",
        "TypeError False True",
    ]


class TestWhatTheExportReliesOn:
    def test_a_map_can_run_on_the_calling_thread(self):
        from tensorflow.python.data.ops.map_op import _MapDataset

        doubled = _MapDataset(
            tf.data.Dataset.range(2), lambda x: 2 * x, use_inter_op_parallelism=False
        )
        assert list(doubled.as_numpy_iterator()) == [0, 2]

    def test_rebatch_slices_a_block_and_keeps_the_tail(self):
        batches = tf.data.Dataset.from_tensors(np.arange(5)).rebatch(2)
        assert [batch.tolist() for batch in batches.as_numpy_iterator()] == [[0, 1], [2, 3], [4]]

    def test_a_tensor_adopts_an_aligned_array(self):
        array = aligned_empty((1,), np.dtype("int64"))
        tensor = tf.function(lambda: tf.numpy_function(lambda: array, [], tf.int64))()
        array[0] = 7
        assert tensor.numpy() == 7

    def test_keras_repeats_one_order_of_arrays(self):
        keras.utils.set_random_seed(0)
        first, second = received(numbered(20).kfeed("x", "y", batch_size=20, epochs=2))["train"]
        assert first == second != list(range(20))

    def test_a_tuple_of_targets_binds_to_dict_outputs_in_sorted_order(self):
        targets = np.array([[2.0]]), np.array([[11.0]])
        found = ones_model(as_dict).evaluate(np.zeros((1, 1)), targets, verbose=0, return_dict=True)
        assert (found["a_loss"], found["z_loss"]) == (1, 10)
