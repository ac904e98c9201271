"""A whole click model, with the features of items and the history of each user."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from skds import DSS, Recipe

INPUTS = ["item", "seen", "price"]


def write_shop(rows=6000):
    """Half of the users like the even items, and mostly see those. All like low prices."""
    rng = np.random.default_rng(0)
    user, price = rng.integers(60, size=rows), rng.normal(size=20).astype("float32")
    is_liked = rng.random(rows) < 0.75
    item = 2 * rng.integers(10, size=rows) + (user + ~is_liked) % 2
    t = pd.Timestamp("2026-09-01") + pd.to_timedelta(rng.integers(75 * 24, size=rows), "h")
    y = is_liked & (price[item] < 1)
    clicks = pd.DataFrame(dict(user=user, item=[f"sku{n}" for n in item], t=t, y=y))
    clicks.assign(month=t.month).to_parquet("clicks", partition_cols=["month"])
    items = pd.DataFrame(dict(item=[f"sku{n}" for n in range(20)], price=price))
    items.to_parquet("items.parquet")
    return clicks.merge(items)


def click_model(codes):
    keras.utils.set_random_seed(0)
    item = keras.Input((), dtype="int32", name="item")
    seen, price = keras.Input((20,), dtype="int32", name="seen"), keras.Input((), name="price")
    embedding = keras.layers.Embedding(codes, 4)
    match = embedding(item) * keras.ops.mean(embedding(seen), axis=1)
    joined = keras.layers.Concatenate()([10 * match, keras.layers.Reshape((1,))(price)])
    model = keras.Model([item, seen, price], keras.layers.Dense(1, "sigmoid")(joined))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    return model


@pytest.mark.heavy
def test_a_click_model_learns_from_histories_and_prices():
    frame = write_shop()
    clicks = DSS.open("clicks").history("item", by="user", time="t", last=20, into="seen")
    clicks = clicks.lookup(DSS.open("items.parquet"), on="item")
    clicks = clicks.split(time="t", at={"valid": "2026-11-01"})
    recipe = Recipe().encode(["item", "seen"], "extra", shared=True, reserve=1).pad("seen", 20)
    recipe = recipe.fit(clicks)
    model = click_model(22)
    model.fit(**recipe(clicks).kfeed(INPUTS, "y", batch_size=1024, epochs=10, verbose=0))
    scored = recipe(clicks).predict(model, INPUTS)["valid"].load()

    late = frame[frame.t >= "2026-11-01"]
    assert sorted(scored["price"]) == sorted(late.price)
    assert scored["seen_mask"].all()  # The first rows of November look back into October.
    assert roc_auc_score(scored["y"], scored["score"]) > 0.9
    assert roc_auc_score(late.y, -late.price) < 0.8
