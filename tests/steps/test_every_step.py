"""The checks that every step of a recipe must pass."""

import pickle

import numpy as np
import pytest
from helpers import each_kind

from skds import DSS, Recipe
from skds.steps.base import STEPS

# For each step, a recipe that ends with it and the entry that it makes.
EXAMPLES = {
    "impute": (Recipe().impute("gappy", flag=True), "gappy"),
    "encode": (Recipe().encode("label"), "label"),
    "clip": (Recipe().clip("v", (0.1, 0.9)), "v"),
    "log": (Recipe().log("v", 1), "v"),
    "standardize": (Recipe().standardize("v"), "v"),
    "stack": (Recipe().stack(["v", "label"]), "x"),
    "datetime": (Recipe().datetime("t", ["hour"], "Asia/Tehran"), "t_hour"),
    "pad": (Recipe().pad("hits"), "hits"),
}
each_step = pytest.mark.parametrize("verb", STEPS)


def table(seed, count=40):
    rng = np.random.default_rng(seed)
    return DSS(
        v=rng.exponential(size=count),
        gappy=np.where(rng.random(count) < 0.3, np.nan, rng.normal(size=count)),
        label=10 * rng.permutation(np.arange(count) % 3),
        t=rng.integers(2 * 10**9, size=count).astype("M8[s]"),
        hits=[rng.normal(size=size).tolist() for size in rng.integers(4, size=count)],
    )


def fitted(verb, valid_seed=1):
    data = DSS(train=table(0), valid=table(valid_seed))
    return data, EXAMPLES[verb][0].fit(data), EXAMPLES[verb][1]


@each_step
def test_it_learns_from_the_training_rows_alone(verb):
    assert fitted(verb, 1)[1] == fitted(verb, 2)[1]


@each_step
@each_kind
def test_it_gives_the_same_on_any_kind_of_set_and_leaves_that_as_it_was(verb, kind):
    data, recipe, _ = fitted(verb)
    given = kind(data)
    assert EXAMPLES[verb][0].fit(given)(given).load() == recipe(data)
    assert given.load() == fitted(verb)[0]


@each_step
def test_a_record_gives_its_row(verb):
    data, recipe, name = fitted(verb)
    for row, expected in enumerate(recipe(data)["valid", name]):
        record = {own: values[row] for (own,), values in data["valid"].items()}
        np.testing.assert_array_equal(recipe(record)[name], [expected])


@each_step
def test_no_rows_give_no_rows_of_the_same_type(verb):
    data, recipe, name = fitted(verb)
    full, empty = (recipe(data["valid"].take(rows))[name] for rows in (slice(9), slice(0)))
    assert (empty.dtype, empty.shape) == (full.dtype, (0, *full.shape[1:]))


@each_step
def test_it_is_saved_pickled_and_shown(verb):
    data, recipe, _ = fitted(verb)
    recipe.save("recipe.json")
    assert Recipe.load("recipe.json")(data) == recipe(data)
    assert pickle.loads(pickle.dumps(recipe(data.lazy()))).load() == recipe(data)
    assert verb in repr(recipe)


@each_step
def test_its_inverse_undoes_any_change_of_units(verb):
    data, recipe, name = fitted(verb)
    prepared = recipe(data)["valid", name]
    back = recipe.inverse("t" if verb == "datetime" else name, prepared)
    if verb in ("encode", "log", "standardize"):
        np.testing.assert_allclose(back, data["valid", name], atol=1e-12)
    else:
        np.testing.assert_array_equal(back, prepared)


@pytest.mark.heavy
@each_step
def test_its_keras_form_gives_the_same(verb):
    data, recipe, name = fitted(verb)
    model, raw = recipe.keras_model([name]), data["valid"].pad("hits", fill=np.nan)
    raw["t"] = raw["t"].astype("int64")
    found = model({own: raw[own] for own in model.input})[name]
    np.testing.assert_allclose(found, recipe(data)["valid", name], rtol=1e-6)
