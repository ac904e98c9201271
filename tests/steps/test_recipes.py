import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARES, each_format, each_kind, peak_megabytes, round_trip
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OrdinalEncoder, RobustScaler, StandardScaler

from skds import DSS, Ragged, Recipe, StorageError, budgets

close = np.testing.assert_allclose


def messy(count=60):
    rng = np.random.default_rng(0)
    age = np.where(rng.random(count) < 0.2, np.nan, rng.integers(18, 80, count)).astype("float32")
    lengths = rng.integers(0, 4, count)
    return DSS(
        age=age,
        visits=rng.integers(0, 9, count),
        spent=rng.lognormal(3, 1, count),
        city=rng.choice(np.array(["Oslo", "Köln", "Rome", None]), count),
        shop=np.arange(count) % 2 + 10,
        hits=Ragged(rng.normal(size=lengths.sum()), np.append(0, lengths.cumsum())),
        y=rng.choice(["no", "yes"], count),
    ).split(SHARES, rng=0)


FULL = (
    Recipe()
    .impute(["age", "visits"], flag=True)
    .impute("city", "mode")
    .encode("city", unknown="extra")
    .encode("y")
    .clip("spent", (0.1, 0.9))
    .log("spent", 1)
    .standardize(["age", "visits", "hits"])
    .standardize("spent", robust=True, by="shop")
    .stack(["age", "age_missing", "visits", "spent"], "x")
    .pad("hits", 2, fill=-9, side="left")
)
OUTPUTS = ["x", "city", "hits", "hits_mask"]


def records(data):
    names = [name for name in data.pretty if name != "y"]
    columns = [
        np.asarray(data[n], object).tolist() if n != "hits" else data[n].tolist() for n in names
    ]
    return [
        {n: None if v != v else v for n, v in zip(names, row, strict=True)}
        for row in zip(*columns, strict=True)
    ]


@st.composite
def matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    x = rng.normal(draw(st.sampled_from([0, 1e6])), 3, (draw(st.integers(2, 300)), 3)).round(
        draw(st.integers(0, 3))
    )
    x[1:][rng.random(x[1:].shape) < draw(st.sampled_from([0, 0.3]))] = np.nan
    return x


@given(matrices())
@pytest.mark.parametrize(
    ("recipe", "peer"),
    [
        (Recipe().impute("x"), SimpleImputer(strategy="median")),
        (Recipe().impute("x", "mean"), SimpleImputer()),
        (Recipe().impute("x", "mode"), SimpleImputer(strategy="most_frequent")),
        (Recipe().impute("x", -1), SimpleImputer(strategy="constant", fill_value=-1)),
        (Recipe().standardize("x"), StandardScaler()),
        (Recipe().standardize("x", robust=True), RobustScaler()),
    ],
)
def test_numbers_agree_with_scikit_learn(recipe, peer, monkeypatch, x):
    monkeypatch.setattr(budgets, "PASS_BYTES", 1000)
    data = DSS(train=dict(x=x), valid=dict(x=x[::-1] + 1))
    close(recipe.fit(data)(data)["valid", "x"], peer.fit(x).transform(x[::-1] + 1), atol=1e-7)


@given(
    st.lists(st.text(max_size=2), min_size=1)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
)
def test_codes_agree_with_scikit_learn_and_go_back(values):
    recipe = Recipe().encode("v").fit(DSS(v=values), ref=())
    codes = recipe(DSS(v=values))["v"]
    close(codes, OrdinalEncoder().fit_transform(np.array(values, object)[:, None])[:, 0])
    assert recipe.inverse("v", codes).tolist() == values


@each_kind
def test_a_set_a_frame_and_a_record_give_the_same_numbers(kind):
    data = messy()
    recipe = FULL.fit(kind(data))
    assert recipe == FULL.fit(DSS(train=data["train"]))
    result = recipe(kind(data))
    assert type(result) is type(kind(data))
    expected, frame = result["valid"].load(), data["valid"].to_pandas()
    assert recipe(frame[frame.columns[::-1]]) == expected
    assert recipe(frame.drop(columns="y")) == expected.drop("y")
    for i, record in enumerate(records(data["valid"])):
        row = recipe(record)
        for name in OUTPUTS:
            np.testing.assert_array_equal(row[name], expected[name][i : i + 1], strict=True)


def test_what_a_recipe_knows():
    data = messy()
    recipe = FULL.fit(data)
    assert recipe.features("x") == ["age", "age_missing", "visits", "spent"]
    assert recipe.classes("city").tolist() == ["Köln", "Oslo", "Rome"]
    assert recipe.inverse("city", [3, 0]).tolist() == [None, "Köln"]
    assert recipe.inverse("y", [[0.2], [0.9]]).tolist() == [["no"], ["yes"]]
    back = recipe.inverse("x", recipe(data)["train", "x"], by=data["train", "shop"])
    close(back[:, 2], data["train", "visits"], atol=1e-5)
    close(
        back[:, 3],
        np.clip(data["train", "spent"], *np.quantile(data["train", "spent"], [0.1, 0.9])),
    )
    assert "classes Köln, Oslo, Rome" in repr(recipe)
    assert "&lt;b&gt;" in Recipe().log("<b>")._repr_html_()


def test_weights_masks_and_rare_values():
    x, mask = np.array([[1.0, 9.0], [3.0, 5.0]])[..., None], np.array([[1, 0], [1, 1]], bool)
    data = DSS(x=x, m=mask, w=[2.0, 1.0], c=["a", "b"], k=["a", "a"])
    recipe = Recipe().standardize("x", weight="w", mask="m").fit(data, ref=())
    close(
        recipe(data.drop("w"))["x"][..., 0],
        [[-1.5 / 2.75**0.5, 9], [0.5 / 2.75**0.5, 2.5 / 2.75**0.5]],
    )
    rare = Recipe().encode("c", "extra", min_count=2).fit(DSS(c=["z", "a", "z", None]), ref=())
    assert rare(DSS(c=["a", "z", None, "new"]))["c"].tolist() == [1, 0, 1, 1]


def test_independent_steps_share_a_pass_over_the_training_rows():
    reads = []
    data = DSS(a=np.arange(100.0), unused=np.arange(100)).lazy().split(SHARES, rng=0)
    data = data.define("b", lambda a: reads.append(len(a)) or a, "a")
    reads.clear()
    Recipe().impute(["a", "b"]).log("b", 1).standardize(["a", "b"]).stack(["a", "b"]).fit(data)
    assert [count for count in reads if count] == [80, 80]


def test_quantiles_beyond_the_exact_size_keep_their_stated_error_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(budgets, "ALL_QUANTILE_VALUES", 0)
    monkeypatch.setattr(budgets, "PASS_BYTES", 1 << 19)
    values = np.sort(np.random.default_rng(0).random(3_000_000)) ** 4
    found = []
    peak = peak_megabytes(
        lambda: found.append(Recipe().clip("v", (0.001, 0.5)).fit(DSS(v=values), ()))
    )
    ranks = np.searchsorted(values, found[0](DSS(v=[-1.0, 2.0]))["v"]) / len(values)
    close(ranks, [0.001, 0.5], atol=2e-4, rtol=0)
    assert peak < values.nbytes / 2e6


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (dict(age=..., Age=1), KeyError, "needs {'age'}.*'Age'"),
        (dict(age="old"), TypeError, "{'age'} holds 'old'"),
        (dict(visits=[1, 2]), ValueError, "{'visits'} has the shape"),
        (dict(shop=12), ValueError, "series 12 has no training rows"),
        (dict(y="maybe"), ValueError, "'maybe'.*unknown="),
    ],
)
def test_a_bad_record_names_its_column(change, error, message):
    record = records(messy()["valid"])[0] | change
    with pytest.raises(error, match=message):
        FULL.fit(messy())({name: value for name, value in record.items() if value is not ...})


@pytest.mark.parametrize(
    ("work", "error", "message"),
    [
        (lambda d: Recipe().log("spent")(d), ValueError, "not fitted"),
        (lambda d: Recipe().clip("spent").fit(d["train"]), KeyError, r"ref=\(\)"),
        (lambda d: Recipe().log("spnet").fit(d), KeyError, "'spent'"),
        (lambda d: Recipe().log("visits").fit(d)(d), ValueError, "no logarithm"),
        (lambda d: Recipe().impute("city").fit(d), TypeError, "mode"),
        (lambda d: Recipe().impute("age", "none").fit(d), TypeError, "does not fit"),
        (lambda d: Recipe().impute("v").fit(DSS(v=[np.nan]), ()), ValueError, "no values"),
        (lambda d: Recipe().standardize("city").fit(d), TypeError, "real numbers"),
        (lambda d: Recipe().log(["age", "spent"]).fit(d)(d.drop("age")), KeyError, "needs {'age'}"),
        (lambda d: Recipe().clip("age", (0.9, 0.1)), ValueError, "rising"),
        (lambda d: d.kfeed("age", "y"), TypeError, "{'y'} is text.*encode"),
        (lambda d: d.kfeed("age", "y", stream=False), TypeError, "{'y'} is text.*encode"),
    ],
)
def test_mistakes_are_named(work, error, message):
    with pytest.raises(error, match=message):
        work(messy())


def test_a_field_of_a_record_is_not_taken_for_the_column_of_its_name():
    data = DSS(train={"pt": [1.0, 3.0], "jets": {"pt": [10.0, 30.0]}})
    assert Recipe().standardize("pt").fit(data)(data)["train", "jets", "pt"] == [10.0, 30.0]


@each_format
def test_a_set_keeps_its_recipes_and_feature_names(format):
    data = messy()
    first = FULL.fit(data)
    result = Recipe().standardize("x").fit(first(data))(first(data))
    back = round_trip(result, format)
    assert back.recipe(data) == result
    assert back.describe()["valid", "visits"]["mean"] == pytest.approx(
        result["valid", "x"][:, 2].mean()
    )
    assert data.recipe is None
    clipped = Recipe().clip("x").fit(result)(result)
    assert DSS.concatenate(result, clipped, result).recipe is None


def test_odd_values_survive_json_and_pickle():
    data = DSS(
        b=[b"\xff\0", b""],
        t=np.array(["2024-01-01", "NaT"], "M8[s]"),
        r=[[1.0], []],
        n=[2**62 + 1, 0],
    )
    recipe = (
        Recipe().impute("t", "mode").encode(["b", "t", "n"]).pad("r", fill=np.nan).fit(data, ())
    )
    recipe.save("r.json")
    json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)
    for back in (Recipe.load("r.json"), pickle.loads(pickle.dumps(recipe))):
        assert back(data) == DSS(
            b=[1, 0], t=[0, 0], r=[[1], [np.nan]], r_mask=[[True], [False]], n=[1, 0]
        )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "r.json"),
        (lambda text: text.replace('"format": 3', '"format": "3"'), "r.json: .*no number"),
        (lambda text: "[]", "r.json: it is no recipe"),
        (lambda text: text.replace("Oslo", "Olso"), "r.json: .*checksum"),
        (lambda text: text.replace('"format": ', '"format": 9'), "r.json: .*version 9.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(damage, message):
    FULL.fit(messy()).save("r.json")
    Path("r.json").write_text(damage(Path("r.json").read_text()))
    with pytest.raises(StorageError, match=message):
        Recipe.load("r.json")


def test_a_tool_may_write_whole_numbers_as_floats():
    recipe = FULL.fit(messy())
    recipe.save("r.json")
    Path("r.json").write_text(json.dumps(json.loads(Path("r.json").read_text(), parse_int=float)))
    assert Recipe.load("r.json")(messy()) == recipe(messy())


def test_the_first_format_still_loads():
    recipe = Recipe.load(Path(__file__).parents[1] / "released/recipe_1.json")
    row = recipe(dict(age=None, visits=3, spent=25.0, city="Rome", shop=11, hits=[0.5]))
    close(row["x"], [[-0.0898894, 1.0, -0.4833682, 0.3330547]], rtol=1e-5)
    assert (row["city"].tolist(), row["hits_mask"].tolist()) == ([2], [[False, True]])


def raw_for_keras(data):
    columns = {name: np.asarray(data[name]) for name in ("age", "visits", "spent", "shop")}
    city = pd.Series(data["city"], dtype=object).fillna("").to_numpy()
    return columns | dict(city=city, hits=data["hits"].padded(fill=np.nan))


def test_the_keras_model_gives_the_same_numbers():
    import tensorflow as tf

    data = messy()
    data["valid", "city"][0] = "Paris"
    recipe = FULL.fit(data)
    found = recipe.keras_model(OUTPUTS)(
        {n: tf.constant(v) for n, v in raw_for_keras(data["valid"]).items()}
    )
    for name in OUTPUTS:
        close(found[name], recipe(data)["valid", name], rtol=1e-6, atol=1e-6)
        assert found[name].numpy().dtype == recipe(data)["valid", name].dtype
    with pytest.raises(KeyError, match="makes no {'age'}"):
        recipe.keras_model(["age"])


def test_the_keras_model_keeps_large_numbers_and_stacks_along_an_axis():
    data = DSS(
        t=1.7e9 + np.arange(8.0).reshape(4, 2),
        v=np.ones((4, 2)),
        m=np.eye(4, 2) == 0,
        k=[0.5, 2, 2, 7],
        n=[5, 3, 3, 9],
    )
    recipe = (
        Recipe()
        .standardize("t", mask="m")
        .stack(["t", "v"], axis=-1)
        .encode(["k", "n"])
        .fit(data, ())
    )
    model = recipe.keras_model(["x", "k", "n"])
    found = model({name: np.asarray(v) for name, v in data.pretty.items()})
    for name in found:
        close(found[name], recipe(data)[name])


@pytest.mark.heavy
def test_the_keras_model_loads_where_skds_cannot_be_imported():
    from helpers import run_python

    data = messy()
    recipe = FULL.fit(data)
    model = recipe.keras_model(OUTPUTS)
    model.save("recipe.keras")
    model.export("exported", verbose=False)
    np.savez(
        "raw.npz",
        **{n: v.astype(str) if n == "city" else v for n, v in raw_for_keras(data["valid"]).items()},
    )
    code = """
        import sys
        sys.modules["skds"] = None
        import keras, numpy as np, tensorflow as tf
        model = keras.saving.load_model("recipe.keras")
        raw = {n: tf.constant(v, model.input[n].dtype) for n, v in np.load("raw.npz").items()}
        np.savez("loaded.npz", **model(raw))
        exported = tf.saved_model.load("exported")
        np.savez("exported.npz", **exported.serve(raw))
    """
    run_python(code)
    for path in ("loaded.npz", "exported.npz"):
        with np.load(path) as found:
            for name in OUTPUTS:
                close(found[name], recipe(data)["valid", name], rtol=1e-6, atol=1e-6)
