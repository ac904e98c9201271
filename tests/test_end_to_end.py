"""Two whole analyses, from raw files to scores. Each is also a notebook."""

from pathlib import Path

import awkward as ak
import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import uproot
from writers import parquet

from skds import DSS, Recipe

SHARES = {"train": 0.8, "valid": 0.2}


def write_claims(count=3, rows=400):
    rng = np.random.default_rng(0)
    for i in range(count):
        region = rng.choice(["north", "south", "east"], rows)
        amount = rng.lognormal(5, 1, rows)
        frame = pd.DataFrame(
            dict(
                claim=np.arange(rows) + i * rows,
                customer=[f"c{n}" for n in rng.integers(300, size=rows)],
                age=pd.array(rng.integers(18, 90, rows), "Int64"),
                sum=amount.astype("f4" if i else "f8"),
                region=region,
                y=np.where((region == "north") | (amount > 400), "paid", "refused"),
            )
        )
        frame.loc[rng.random(rows) < 0.1 * i, "age"] = None
        frame[rng.permutation(frame.columns)].to_parquet(f"claims-{i}.parquet", row_group_size=100)


def claims_model():
    keras.utils.set_random_seed(0)
    x, region = keras.Input((2,), name="x"), keras.Input((), dtype="int32", name="region")
    joined = keras.layers.concatenate([x, keras.layers.Embedding(4, 3)(region)])
    score = keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(16, "relu")(joined))
    model = keras.Model({"x": x, "region": region}, score)
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    return model


@pytest.mark.heavy
def test_a_messy_table_from_parquet_files_to_one_served_record():
    write_claims()
    data = DSS.open("claims-*.parquet").split(SHARES, ids="customer")
    assert not data.leaks("customer")
    recipe = Recipe().impute("age").encode("region", "extra").encode("y").log("sum")
    recipe = recipe.standardize(["age", "sum"]).stack(["age", "sum"], "x").fit(data)
    prepared, model, inputs = recipe(data), claims_model(), {"x": "x", "region": "region"}
    model.fit(**prepared.kfeed(inputs, "y", rng=0, batch_size=64, epochs=10, verbose=0))

    scores = model.predict(prepared["valid"].dataset(256, x=inputs, training=False), verbose=0)
    guesses = pd.Series(recipe.inverse("y", scores[:, 0]), prepared["valid", "claim"][:])
    truth = pd.concat(map(pd.read_parquet, [f"claims-{i}.parquet" for i in range(3)]))
    truth = truth.set_index("claim").loc[guesses.index]
    assert (guesses == truth["y"]).mean() > 0.95

    recipe.save("recipe.json")
    row = truth["age"].isna().argmax()
    record = {"age": None, "sum": truth["sum"].iloc[row], "region": truth["region"].iloc[row]}
    np.testing.assert_allclose(model(Recipe.load("recipe.json")(record))[0], scores[row], atol=1e-6)


@pytest.mark.heavy
def test_the_same_from_an_object_store(s3, monkeypatch):
    import fsspec

    write_claims()
    s3.fs.put("claims-*.parquet", f"{s3.bucket}/claims/")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options)
    data = DSS.open(f"{s3.bucket}/claims/*.parquet").split(SHARES, ids="customer")
    recipe = Recipe().impute(["age"]).encode(["region", "y"]).standardize(["age", "sum"])
    recipe = recipe.stack(["age", "sum"], "x").fit(data)
    model = claims_model()
    model = keras.Model([model.input["x"], model.input["region"]], model.output)
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    losses = model.fit(
        **recipe(data).kfeed(["x", "region"], "y", batch_size=256, epochs=10)
    ).history
    assert losses["val_loss"][-1] < losses["val_loss"][0] / 2
    assert recipe({"age": None, "sum": 120.0, "region": "north"})["region"].tolist() == [1]


def write_events(name, year, hardness, count=600):
    rng = np.random.default_rng([year, hardness])
    jets = rng.poisson(3, count)
    pt, eta = 20 + rng.exponential(hardness, jets.sum()), rng.normal(0, 60 / hardness, jets.sum())
    with uproot.recreate(f"{name}-{year}.root") as file:
        arrays = dict(
            event=rng.permutation(count),
            Jet_pt=ak.unflatten(pt, jets),
            Jet_eta=ak.unflatten(eta, jets),
            w=np.where(rng.random(count) < 0.05, -1.0, 1.0),
        )
        file.mktree("Events", arrays)


@pytest.mark.heavy
def test_root_files_from_cuts_to_a_score_for_every_event():
    for name, year, hardness in [
        ("tt", 16, 80),
        ("tt", 17, 80),
        ("st", 17, 70),
        ("qcd", 16, 25),
        ("qcd", 17, 25),
    ]:
        write_events(name, year, hardness)
    raw = DSS.open({name: f"{name}-*.root" for name in ("tt", "st", "qcd")}, origin=True)
    data = raw.filter(lambda pt: (pt > 30).sum(axis=1) >= 2, "Jet_pt")
    data = data.define("ht", lambda pt: pt.sum(axis=1), "Jet_pt")
    data = data.define("spread", lambda eta: abs(eta).max(axis=1), "Jet_eta")
    data = data.fuse({"qcd": "qcd", "top": ["tt", "st"]}, label="y", origin="process")
    tested = []
    for fold in data.folds(3, ids="event", modulo=True, test=True):
        fold = fold.reweighted({"ht": [0, 150, 200, 300, np.inf]}, by="y", like=0, into="flat")
        fold = fold.balanced(by="y", weight="flat", iref="train", mean=1)
        fold = Recipe().log("spread").standardize("spread").stack(["spread"]).fit(fold)(fold)
        model = keras.Sequential([keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
        model.fit(**fold.kfeed("x", "y", "flat", rng=0, batch_size=128, epochs=2, verbose=0))
        test = fold["test"].only("x", "file", "entry").load()
        test["score"] = model.predict(test["x"], batch_size=1024, verbose=0)[:, 0]
        tested.append(test)

    tested, means = DSS.concatenate(*tested), {}
    for number, path in enumerate(raw.attrs["files"]):
        own = tested.filter(lambda file, number=number: file == number, "file")
        scores = np.full(DSS.open(path).blen, np.nan)
        scores[own["entry"]] = own["score"]
        with uproot.open(path) as file:
            passed = ak.sum(file["Events/Jet_pt"].array() > 30, axis=1) >= 2
            spread = ak.max(abs(file["Events/Jet_eta"].array()[passed]), axis=1)
        assert (~np.isnan(scores)).tolist() == passed.tolist()
        assert np.corrcoef(scores[passed], np.log(spread))[0, 1] < -0.85
        means[Path(path).stem] = np.nanmean(scores)
    assert means["tt-16"] > 0.6 > 0.4 > means["qcd-16"]


def pictures_in_chunks_of_8():
    ids = np.arange(6000)
    pictures = np.zeros((len(ids), 64, 64, 3), "uint8")
    pictures[:, 0, 0, :2] = np.column_stack(np.divmod(ids, 256))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=pictures, chunks=(8, 64, 64, 3), compression="gzip")
        file["y"] = ids
    return DSS.open("a.h5")


def row_groups_of_10():
    ids = np.arange(16_000)
    x = np.zeros((len(ids), 1024), "float32")
    x[:, :2] = np.column_stack(np.divmod(ids, 256))
    return DSS.open(parquet("a", dict(x=x, y=ids), 10))


@pytest.mark.heavy
@pytest.mark.parametrize("opened", [pictures_in_chunks_of_8, row_groups_of_10])
def test_a_model_trains_on_every_row_of_a_file_with_small_chunks(opened):
    import tensorflow as tf

    data = opened().split({"train": 0.8, "valid": 0.2}, rng=0)
    seen = tf.Variable(np.zeros(data["train"].blen + data["valid"].blen, "int32"))

    class Checking(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            first = tf.cast(tf.reshape(x, [tf.shape(x)[0], -1])[:, :2], y.dtype)
            is_aligned = tf.cast(256 * first[:, 0] + first[:, 1] == y, "int32")
            seen.scatter_nd_add(tf.cast(y, "int32")[:, None], is_aligned)
            return super().compute_loss(x, y, y_pred, sample_weight, training)

    model = Checking([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("adam", "mae")
    losses = model.fit(**data.kfeed("x", "y", epochs=2, verbose=0)).history["loss"]
    assert set(seen.numpy().tolist()) == {2}
    assert losses[1] < losses[0]
