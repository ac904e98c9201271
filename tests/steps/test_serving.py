"""A recipe's Keras model gives the recipe's numbers, or is refused when it is built."""

import datetime
import warnings
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from helpers import run_python

from skds import DSS, Ragged, Recipe, SkdsWarning, StorageError
from skds.steps.clip import Clip
from skds.steps.survey import Extent

FIELDS = ["year", "month", "day", "weekday", "dayofyear", "hour", "minute"]


def fitted(recipe, **columns):
    return recipe.fit(DSS(columns), ref=())


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_random_recipes_agree_with_their_models(backend):
    pytest.importorskip(backend)
    program = Path(__file__).with_name("random_recipes.py").read_text("utf-8")
    assert "agreed" in run_python(program, 0, 16, 16, KERAS_BACKEND=backend)


@pytest.mark.heavy
def test_integer_columns_take_fractions_gaps_and_integer_tensors():
    import tensorflow as tf

    recipe = fitted(
        Recipe().standardize("v").encode("id", "extra"), v=[1, 2, 4, 9], id=np.arange(4, dtype="u1")
    )
    model = recipe.keras_model(["v", "id"])
    for v in (tf.constant([2.7, np.nan]), tf.constant([2, 3])):
        found = model({"v": v, "id": tf.constant([1, 257])})
        np.testing.assert_allclose(found["v"], (np.array(v) - 4) / np.std([1, 2, 4, 9]), 1e-6)
        assert np.array(found["id"]).tolist() == [1, 4]


GAPPY_IDS = np.array([123456789, np.nan, 123456790, 123456791])
SECONDS = 1_700_000_000 + 7 * np.arange(100)


def as_stored_before(recipe):
    """The recipe without what only fitting notes of its inputs, as earlier versions stored it."""
    return Recipe._of(replace(recipe._chain, extents=None))


@pytest.mark.heavy
@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("recipe", "values", "message"),
    [
        (Recipe().standardize("v"), SECONDS + 0.5, "predict rounds.*nearer to 0"),
        (Recipe().encode("v", "extra"), [1.0, 1 + 1e-12], "smaller numbers"),
        (Recipe().impute("v", "mode").encode("v"), ["", "a", "a", None], 'Replace ""'),
        (Recipe().log("v").encode("v"), [1.0, 2.0], "after it was computed"),
        (Recipe().impute("v").pad("v", 3), [[1, np.nan, 3], [2]], "for padding"),
    ],
)
def test_a_model_that_would_differ_is_refused(recipe, values, message, is_old):
    recipe = fitted(recipe.log("u").stack(["u", "v"]), v=values, u=np.ones(len(values)))
    recipe = as_stored_before(recipe) if is_old else recipe
    with pytest.raises(ValueError, match=f"{{'v'}}.*{message}.*exact=False"):
        recipe.keras_model(["x"])
    assert list(recipe.keras_model(["x"], exact=False).output) == ["x"]


@pytest.mark.heavy
def test_the_proof_finds_a_wrong_layer(monkeypatch):
    monkeypatch.setattr(Clip, "in_keras", lambda step, columns: columns)
    with pytest.raises(ValueError, match="would not agree.*{'v'}"):
        fitted(Recipe().clip("v"), v=[1.0, 2.0]).keras_model(["v"])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("recipe", "values", "served", "dtype"),
    [
        (Recipe().standardize("v"), 2000.0 + np.arange(20), [1990.5], "float64"),
        (Recipe().standardize("v"), np.arange(20, dtype="f2"), [np.nan], "float16"),
        (Recipe().impute("v").standardize("v"), SECONDS, [np.nan, 1_700_000_003], "int64"),
        (Recipe().encode("v", "extra"), GAPPY_IDS, [*GAPPY_IDS, 123456792], "int64"),
        (Recipe().encode("v"), [20240101.0, 20240102.0], [20240101.0], "int64"),
        (Recipe().encode("v", "extra"), [0, 1, 2, 3], [2.7, np.nan, 2], "float64"),
        (Recipe().standardize("v"), [300.3] * 3, [300.3, 301], "float64"),
        (Recipe().pad("v", 3), [[123456789, 5], []], None, "int64"),
        (Recipe().pad("v"), [[1, 2], [3]], Ragged.from_rows([[1.5], []]), "float64"),
        (Recipe().standardize("v"), Ragged.from_rows([[1, 9], [2, 7]]), [[3, 4]], "float64"),
        (Recipe().standardize("v", axis=1), np.arange(24).reshape(2, 3, 4), None, "float64"),
    ],
)
def test_ordinary_numbers_are_exact_through_predict(recipe, values, served, dtype):
    recipe, served = fitted(recipe, v=values), DSS(v=values if served is None else served)
    model, expected = recipe.keras_model(["v"]), recipe(served)["v"].tolist()
    assert model.input["v"].dtype == dtype
    np.testing.assert_allclose(served.predict(model, "v")["score", "v"], expected, 1e-6, 1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("recipe", "values", "served"),
    [
        (Recipe().encode("v"), [0.5, 1.5], [2.5]),
        (Recipe().encode("v"), [1, 2], [1.5]),
        (Recipe().encode("v").pad("v", 3), [["a"], ["b", "a"]], [["a", "new"]]),
        (Recipe().pad("v"), [[1], []], [[1, 2]]),
        (Recipe().pad("v"), [[1, 2], [3]], [[1, 2, 3]]),
    ],
)
def test_a_model_raises_where_its_recipe_does(recipe, values, served):
    import tensorflow as tf

    model = fitted(recipe, v=values).keras_model(["v"])
    with pytest.raises(tf.errors.InvalidArgumentError):
        model({"v": tf.constant(served)})


@pytest.mark.heavy
def test_what_jax_cannot_do_is_refused():
    pytest.importorskip("jax")
    code = """
        import numpy as np, pytest
        from skds import DSS, Recipe
        seconds = DSS(v=1_700_000_000 + 7 * np.arange(50))
        recipe = Recipe().standardize("v").fit(seconds, ())
        model = recipe.keras_model(["v"])
        found = seconds.predict(model, "v")["score", "v"]
        np.testing.assert_allclose(found, recipe(seconds)["v"], atol=1e-6)
        with pytest.raises(ValueError, match="does not fit the model's input of int32"):
            DSS(v=[2**31]).predict(model, "v")
        with pytest.raises(ValueError, match="{'v'} has whole numbers beyond int32"):
            recipe.fit(DSS(v=[2**31, 2**40]), ()).keras_model(["v"])
        with pytest.raises(ValueError, match='unknown="extra"'):
            Recipe().encode("v").fit(DSS(v=[1, 2]), ()).keras_model(["v"])
    """
    run_python(code, KERAS_BACKEND="jax")


@pytest.mark.heavy
@pytest.mark.parametrize("wrapping", ["extended", "nested", "subclassed"])
def test_predict_feeds_a_served_model_from_raw_columns(wrapping):
    import keras

    def columns(item, seen):
        times = np.array(["1965-07-14T10:30", "NaT", "2024-07-01T23:00"], "M8[us]")
        return dict(item=item, seen=Ragged.from_rows(seen), t=times, id=GAPPY_IDS[:3])

    recipe = Recipe().impute("item", "mode").encode(["item", "seen"], "extra", shared=True)
    recipe = recipe.pad("seen", 2, keep="last").datetime("t", ["hour"], "Europe/Oslo")
    recipe = recipe.encode("id", "extra").stack(["item", "seen", "t_hour", "id"])
    old = fitted(recipe, **columns(["m", "m", None], [["n"], [], []]))
    recipe = recipe.fit(DSS(columns(["a"] * 3, [["z"], [], []])), (), extend=old)
    data = DSS(columns([None, "", "m"], [["a", "z", "new"], [], ["n"]]))
    prepare = recipe.keras_model(["x"])
    names = list(prepare.input)

    class Served(keras.Model):
        def call(self, inputs):
            return self.prepare(inputs)["x"]

    if wrapping == "subclassed":
        served = Served(dtype="float64")
        served.prepare = prepare
    else:
        inputs = {n: keras.Input(t.shape[1:], dtype=t.dtype) for n, t in prepare.input.items()}
        nested = list(inputs.values()), prepare(inputs)["x"]
        served = keras.Model(
            *(nested if wrapping == "nested" else (prepare.input, prepare.output["x"]))
        )
        served.save("served.keras")
        served = keras.saving.load_model("served.keras")
    x = dict(zip(names, names, strict=True)) if wrapping == "subclassed" else names
    for options in ({}, dict(pad={"seen": {"length": [5], "side": "left"}})):
        np.testing.assert_array_equal(
            data.predict(served, x, **options)["score"], recipe(data)["x"]
        )
    for change, message in [
        ({"t": ["2024-01-01"] * 3}, "times of day"),
        ({"seen": Ragged.from_rows([["a", None]] * 3)}, "ends in a gap"),
    ]:
        with pytest.raises(ValueError, match=message):
            (data | change).predict(served, x)


@pytest.mark.heavy
def test_predict_also_feeds_the_inputs_that_a_served_model_does_not_use():
    import keras

    data = DSS(t=np.array(["2024-05-01T10", "NaT"], "M8[s]"), c=["a", None], v=[1.0, 3.0])
    recipe = Recipe().datetime("t", ["day"]).encode("c", "extra").standardize("v").fit(data, ())
    prepare = recipe.keras_model(["t_day", "c", "v"])
    keras.Model(prepare.input, prepare.output["v"]).save("served.keras")
    served = keras.saving.load_model("served.keras")
    assert data.predict(served, ["t", "c", "v"])["score"].tolist() == [-1, 1]


@pytest.mark.heavy
def test_a_served_model_prepares_nothing_twice():
    import keras

    raw = DSS(train=dict(v=[1.0, 9.0], u=[2.0, 4.0]))
    recipe = Recipe().log("v").standardize("v").fit(raw)
    prepare = recipe.keras_model(["v"])
    keras.Model(prepare.input, prepare.output["v"]).save("served.keras")
    served, prepared = keras.saving.load_model("served.keras"), recipe(raw)
    prepared.to_npy("prepared")
    for data in (prepared, prepared["train"].shuffle(0), DSS.open("prepared")):
        with pytest.raises(ValueError, match="prepared {'v'} already"):
            data.predict(served, "v")
    expected = np.log([2, 4]) / np.log(3) - 1
    np.testing.assert_allclose(
        prepared.predict(served, {"v": "u"})["train", "score"], expected, 1e-5
    )
    second = Recipe().standardize("v").fit(prepared).keras_model(["v"])
    np.testing.assert_allclose(prepared.predict(second, "v")["train", "score", "v"], [-1, 1], 1e-5)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", [["a", "b"], [5, 7]])
def test_no_model_around_a_look_up_writes_an_onnx_file(values):
    import keras
    import tensorflow as tf

    prepare = fitted(Recipe().encode("v"), v=values).keras_model(["v"])
    inputs = {"v": keras.Input((), dtype=prepare.input["v"].dtype, name="raw")}
    around = keras.Model(prepare.input, prepare.output["v"] + 1)
    nested = keras.Model(inputs, prepare(inputs)["v"] + 1)
    raw = {"v": tf.constant(values, prepare.input["v"].dtype)}
    for model in (prepare, around, nested):
        model(raw)
        with pytest.raises(ValueError, match="ONNX has no form"):
            model.export("model.onnx", "onnx", verbose=False)
    assert not Path("model.onnx").exists()
    around.export("saved", verbose=False)
    assert tf.saved_model.load("saved").serve(raw).numpy().tolist() == [1, 2]


@pytest.mark.heavy
def test_a_model_of_plain_dates_shifts_none():
    data = DSS(t=np.array(["2024-05-01", "1965-01-01"], "M8[D]"))
    model = Recipe().datetime("t", ["day"], "America/Los_Angeles").fit(data).keras_model(["t_day"])
    assert data.predict(model, "t")["score", "t_day"].tolist() == [1, 1]


@pytest.mark.heavy
def test_any_column_name_exports():
    import keras
    import tensorflow as tf

    names = ["sepal length (cm)", "Größe", "km/h", "Age", "age", "2nd", "class", "年"]
    columns = {name: np.array([1.0, i + 2]) for i, name in enumerate(names)}
    recipe = Recipe().log(names).fit(DSS(columns))
    with pytest.warns(SkdsWarning, match="'sepal length \\(cm\\)': 'sepal_length_cm'"):
        model = recipe.keras_model(names)
    model.export("saved", verbose=False)
    saved = tf.saved_model.load("saved")
    inputs = {name.replace("/", "_"): values for name, values in columns.items()}
    by_signature = {tensor.name: tf.constant(inputs[name]) for name, tensor in model.input.items()}
    model.save("model.keras")
    with warnings.catch_warnings(action="ignore"):  # of the names, from Keras
        reloaded = keras.saving.load_model("model.keras")
    for found in (
        model(inputs),
        reloaded.predict(inputs, verbose=0),
        saved.serve(inputs),
        saved.signatures["serve"](**by_signature),
    ):
        for name in names:
            np.testing.assert_allclose(found[name], np.log(columns[name]))
    chosen = recipe.keras_model(["Größe"], names={"Größe": "size"})
    assert list(chosen.input) == list(chosen.output) == ["size"]
    with pytest.raises(KeyError, match="Did you mean 'Größe'"):
        recipe.keras_model(["Größe"], names={"Grösse": "size"})


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_numeric_steps_run_in_onnx_runtime():
    import onnxruntime

    rng = np.random.default_rng(0)
    raw = dict(
        a=np.where(rng.random(50) < 0.2, np.nan, rng.random(50)), id=rng.integers(5, size=50)
    )
    raw |= dict(
        half=rng.integers(4, size=50) / 2, t=rng.integers(-(10**9), 10**9, 50).astype("M8[s]")
    )
    raw["jets"] = Ragged.from_rows([rng.random(size) for size in rng.integers(5, size=50)])
    recipe = (
        Recipe()
        .impute("a", flag=True)
        .clip("a")
        .log("a", 1)
        .standardize("a", by="id", unknown="overall")
    )
    recipe = recipe.encode(["half", "id"], "extra").datetime("t", FIELDS, "Europe/Berlin")
    recipe = recipe.stack(["a", "a_missing", "half", "id", *(f"t_{f}" for f in FIELDS)])
    recipe = recipe.pad("jets", 3).stack(["jets"], "padded").fit(DSS(raw), ref=())
    model = recipe.keras_model(["x", "padded"])
    inputs = raw | dict(t=raw["t"].astype("i8"), jets=raw["jets"].padded(fill=np.nan))
    inputs["id"] = raw["id"].astype(float)
    inputs["a"][0] = raw["a"][0] = np.inf
    model.export("recipe.onnx", format="onnx", verbose=False)
    found = onnxruntime.InferenceSession("recipe.onnx").run(["x", "padded"], inputs)
    for name, values in zip(["x", "padded"], found, strict=True):
        np.testing.assert_allclose(values, recipe(DSS(raw))[name], atol=1e-6)
    fitted(Recipe().log("v"), v=[1.0]).keras_model(["v"]).export("log.onnx", "onnx", False)
    assert onnxruntime.InferenceSession("log.onnx").run(["v_out"], {"v": np.ones(1)}) == [0]


@pytest.mark.parametrize("route", ["recipe", pytest.param("model", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"])
def test_datetime_fields_agree_with_pandas(zone, route):
    rng = np.random.default_rng(0)
    first, last = np.array(["1900", "2101"] if zone else ["0001", "9999"], "M8[s]").astype("i8")
    around_a_change = np.datetime64("2024-03-31T01:00:00").astype("i8") + np.arange(-2, 2)
    seconds = np.r_[rng.integers(first, last, 3000), around_a_change, np.iinfo("i8").min]
    times = seconds.astype("M8[s]")
    recipe = Recipe().datetime("t", FIELDS, zone).fit(DSS(t=times[:3]))
    names = [f"t_{field}" for field in FIELDS]
    found = recipe(DSS(t=times)) if route == "recipe" else recipe.keras_model(names)({"t": seconds})
    local = pd.Series(times).dt.tz_localize("UTC").dt.tz_convert(ZoneInfo(zone or "UTC")).dt
    for field in FIELDS:
        pandas_name = {"weekday": "day_of_week", "dayofyear": "day_of_year"}.get(field, field)
        np.testing.assert_array_equal(found[f"t_{field}"], getattr(local, pandas_name), field)


@pytest.mark.parametrize("training", [np.array(["2024-01-01"], "M8[D]"), ["2024-01-01 08:00"]])
def test_a_record_gives_a_time_in_any_usual_form(training):
    recipe = fitted(Recipe().datetime("t", ["hour"], "Asia/Tokyo"), t=training)
    aware = datetime.datetime.fromisoformat("2024-07-01T12:30+02:00")
    for time in (
        aware,
        aware.isoformat(),
        pd.Timestamp(aware),
        "2024-07-01T10:30Z",
        "2024-07-01 10:30",
        datetime.datetime(2024, 7, 1, 10),
        np.datetime64("2024-07-01T10"),
    ):
        assert recipe({"t": time})["t_hour"] == [19], time
    assert np.isnan(recipe({"t": None})["t_hour"])
    for time, message in [("July", "{'t'} must hold times"), ("2200-01-01T10", "1900 to 2100")]:
        with pytest.raises(ValueError, match=message):
            recipe({"t": time})
    with pytest.raises(KeyError, match="needs {'t'}"):
        recipe({"other": 1})
    for options in (dict(fields=["hours"]), dict(fields=["hour"], tz="Tokyo")):
        with pytest.raises(ValueError, match="must"):
            Recipe().datetime("t", **options)


def test_reserved_codes():
    recipe = fitted(Recipe().encode("v", "extra", reserve=1).pad("v"), v=[["a", "b"], ["b"]])
    assert recipe({"v": ["new"]})["v"].tolist() == [[3, 0]]
    assert recipe.inverse("v", [0, 1, 2, 3]).tolist() == [None, "a", "b", None]


def test_a_new_series_gets_the_statistics_of_all_rows():
    columns = dict(v=[0.0, 2, 10, 14], s=list("aabb"))
    recipe = fitted(Recipe().standardize("v", by="s", unknown="overall"), **columns)
    found = recipe(DSS(v=[2.0, 2.0], s=["a", "new"]))["v"]
    np.testing.assert_allclose(found, [1, (2 - 6.5) / np.std(columns["v"])])
    np.testing.assert_allclose(recipe.inverse("v", found, by=[["a"] * 3, ["new"] * 3]), [2, 2])
    with pytest.raises(ValueError, match="one series for each row"):
        recipe.inverse("v", found, by=[["a", "b"]] * 2)
    with pytest.raises(ValueError, match='unknown="overall"'):
        fitted(Recipe().standardize("v", by="s"), **columns)({"v": 1.0, "s": "new"})


def test_a_list_of_records_gives_a_set():
    recipe = Recipe().impute("a").encode("c").pad("j").stack(["a", "c"])
    recipe = fitted(recipe, a=[1, 3], c=["u", "v"], j=[[1], [2, 3]])
    found = recipe([{"a": None, "c": "v", "j": [], "id": 7}, {"id": 8, "j": [5], "c": "u", "a": 5}])
    assert found.drop("j_mask") == DSS(x=[[2, 1], [5, 0]], j=[[0, 0], [5, 0]], id=[7, 8])
    with pytest.raises(ValueError, match="{'j'} is in record 0 but missing from record 1"):
        recipe([{"a": 1, "c": "v", "j": []}, {"a": 1, "c": "v"}])


def test_text_and_bytes_and_rounded_floats_are_the_same_classes():
    assert fitted(Recipe().encode("v"), v=["a", "ä"])({"v": "ä".encode()})["v"] == [1]
    assert fitted(Recipe().encode("v"), v=np.array([b"a", b"b"]))({"v": "b"})["v"] == [1]
    rounded = DSS(v=np.array([0.2, 0.1, 0.3], "f4"))
    assert fitted(Recipe().encode("v", "extra"), v=[0.1, 0.2])(rounded)["v"].tolist() == [1, 0, 2]


def test_a_tuple_is_one_entry_where_it_names_one():
    data = DSS(jets=dict(pt=[1.0, 3.0], label=[0.0, 4.0]), a=[0.0, 2.0])
    Recipe().standardize(("jets", "pt")).save("unfitted.json")
    found = Recipe.load("unfitted.json").fit(data, ref=())(data)
    assert found == data | {("jets", "pt"): [-1, 1]}
    assert fitted(Recipe().log(("a", "b")), a=[1], b=[1])({"a": 1, "b": 1}) == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.pad("j"),
        lambda data: data.map(lambda values: 2 * values),
        lambda data: data.map_chunks(lambda chunk: {"a": chunk["b"]}),
        lambda data: data | {"a": [5.0, 6.0]},
        lambda data: data.rename({"a": "b", "b": "a"}),
        lambda data: data.drop("a").define("a", np.negative, "b"),
        lambda data: data.stack(["a", "b"], "a"),
        lambda data: data.balanced(by="b", weight="a"),
        lambda data: DSS.concatenate(data, dict(a=[1.0], b=[1.0], j=[[1]])),
    ],
)
def test_a_set_keeps_no_recipe_that_would_give_other_values(change):
    raw = DSS(a=[2.0, 3.0], b=[1.0, 2.0], j=Ragged.from_rows([[1], [2, 3]]))
    recipe = Recipe().log("a").fit(raw)
    assert change(recipe(raw)).recipe is None
    assert recipe(raw).shuffle(0).balanced(by="b").define("c", np.negative, "a").recipe == recipe


@pytest.mark.parametrize("given", ["User", "usr"])
def test_a_misspelt_feature_is_refused(given):
    recipe = fitted(Recipe().encode(["user", "y"]).log("a"), user=[5], y=[6], a=[1])
    with pytest.raises(KeyError, match=f"{{'user'}}.*{{'{given}'}}"):
        recipe({given: 5, "a": 1})
    assert recipe({"user": 5, "note": "x"})["user"] == [0]


def test_every_digit_of_a_stored_recipe_counts():
    fitted(Recipe().encode("v"), v=[2**53]).save("recipe.json")
    text = Path("recipe.json").read_text()
    Path("recipe.json").write_text(text.replace(str(2**53), str(2**53 + 1)))
    with pytest.raises(StorageError, match="checksum"):
        Recipe.load("recipe.json")


@pytest.mark.parametrize("rows", [1, 63, 64, 200])
def test_the_extent_of_a_matrix_is_that_of_each_feature(rows):
    values = np.random.default_rng(rows).normal(size=(rows, 5))
    values[1::7, 2] = np.nan
    extent = Extent.of(values)
    np.testing.assert_array_equal(extent[:2], [np.nanmin(values, 0), np.nanmax(values, 0)])
