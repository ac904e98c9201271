"""Random recipes, whose Keras models must give what they give, or say that they may not.

To run many on a back end: ``KERAS_BACKEND=jax python tests/steps/random_recipes.py 0 2000``.
"""

import contextlib
import io
import sys
import tempfile
import warnings
from collections import Counter

import keras
import numpy as np

from skds import DSS, Ragged, Recipe, SkdsWarning

ROWS = 40
HAS_TEXT = keras.backend.backend() == "tensorflow"


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def numbers(rng, name, recipe, shape=()):
    dtype = pick(rng, "f8", "f8", "f4", "f2", "i8", "i4", "i2", "u1")
    offset = pick(rng, 5, 5, 5, 50, 2000, 1.7e9) if dtype[1] in "48" else 50
    scale = pick(rng, 1, 1e-6, 1e9) if dtype in ("f8", "f4") else 1
    train, served = (offset + rng.uniform(-4, 20, (2, ROWS, *shape))) * scale
    train, served = train.astype(dtype), served.astype(pick(rng, dtype, "f8"))
    if served.dtype.kind == "f" and rng.random() < 0.5:
        served[rng.random(served.shape) < 0.2] = np.nan
    steps = [
        lambda r: r.impute(name, pick(rng, "median", "mean", "mode", 3), rng.random() < 0.3),
        lambda r: r.clip(name, (0.1, 0.9)),
        lambda r: r.log(name, pick(rng, 0, 1)),
        lambda r: r.standardize(name, robust=rng.random() < 0.3),
        lambda r: r.standardize(name, by="series", unknown="overall"),
    ]
    for i in np.sort(rng.choice(len(steps), rng.integers(1, 4), replace=False)):
        recipe = steps[i](recipe)
    return train, served, recipe


def matrix(rng, name, recipe):
    return numbers(rng, name, recipe, (3,))


def labels(rng, name, recipe):
    pools = [np.arange(6, dtype="u1"), np.arange(-3, 3, dtype="i2"), 20240101 + np.arange(6)]
    pools += [2**60 + np.arange(6), np.arange(6) / 10, np.arange(6, dtype="f4") / 10]
    pools += [np.array(list("aäbcde")), np.array([b"a", b"b", b"c", b"d", b"e", b"f"])] * HAS_TEXT
    pool = pick(rng, *pools)
    train, served = rng.choice(pool[:4], ROWS), rng.choice(pool, ROWS)
    if pool.dtype.kind in "iu":
        served = served.astype("i8") + rng.choice([0, 0, 256, 65536], ROWS)
    elif pool.dtype.kind == "f":
        served = served.astype(pick(rng, "f4", "f8"))
    elif rng.random() < 0.5:
        served = np.char.encode(served) if pool.dtype.kind == "U" else np.char.decode(served)
    if rng.random() < 0.3:
        recipe, served = recipe.impute(name, "mode"), served.astype(object)
        served[::5] = None
    return train, served, recipe.encode(name, "extra", pick(rng, 1, 8), reserve=pick(rng, 0, 2))


def lists(rng, name, recipe):
    def rows(gaps):
        found = [rng.integers(1, 6, size).astype(float) for size in rng.integers(6, size=ROWS)]
        for row in found:
            row[:-1][rng.random(max(0, len(row) - 1)) < gaps] = np.nan
        return Ragged.from_rows(found)

    steps = pick(
        rng, lambda: recipe, lambda: recipe.standardize(name), lambda: recipe.encode(name, "extra")
    )
    padded = steps().pad(name, pick(rng, None, 3, 8), pick(rng, 0, -1), pick(rng, "left", "right"))
    return rows(0), rows(0.2), padded


def times(rng, name, recipe):
    train, served = rng.integers(-2 * 10**9, 2 * 10**9, (2, ROWS)).astype("M8[s]")
    field = pick(rng, "year", "month", "day", "weekday", "dayofyear", "hour", "minute")
    recipe = recipe.datetime(name, [field], pick(rng, None, "Europe/Berlin", "America/St_Johns"))
    return train, served, recipe.stack([f"{name}_{field}"], f"{name}_out")


def random_case(rng):
    series = pick(rng, 0, 20240101) + np.arange(ROWS)
    train, served = {"series": series[0] + series % 2}, {"series": series[0] + series % 3}
    recipe, outputs, flat = Recipe(), [], []
    for name in "abc"[: rng.integers(1, 4)]:
        kind = pick(rng, numbers, numbers, matrix, labels, labels, lists, times)
        train[name], served[name], recipe = kind(rng, name, recipe)
        outputs += {lists: [name, f"{name}_mask"], times: [f"{name}_out"]}.get(kind, [name])
        flat += [name] * (kind in (numbers, matrix, labels))
    if flat and rng.random() < 0.5:
        recipe, outputs = recipe.stack(flat, "x"), [*(o for o in outputs if o not in flat), "x"]
        recipe = recipe.standardize("x") if rng.random() < 0.5 else recipe
    return recipe.fit(DSS(train), ref=()), served, outputs


def for_keras(values):
    """A column in the form that the manual gives for the model."""
    if isinstance(values, Ragged):
        return values.padded(fill=np.nan)
    if values.dtype.kind == "O":
        is_text = any(isinstance(value, str | bytes) for value in values)
        values = np.array(
            [("" if is_text else np.nan) if v is None else v for v in values],
            object if is_text else float,
        )
    if values.dtype.kind in "OSU":
        return values.astype(object)
    return values.astype("i8") if values.dtype.kind == "M" else values


def results(model, inputs, is_thorough):
    yield "a call", model(inputs)
    texts = {
        n: keras.ops.convert_to_tensor(v, "string") for n, v in inputs.items() if v.dtype == object
    }
    yield "predict", model.predict(inputs | texts, batch_size=ROWS, verbose=0)
    if is_thorough:
        import tensorflow as tf

        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            model.save(f"{folder}/model.keras")
            yield "a reloaded file", keras.saving.load_model(f"{folder}/model.keras")(inputs)
            model.export(f"{folder}/saved")
            typed = {
                n: keras.ops.convert_to_tensor(inputs[n], t.dtype) for n, t in model.input.items()
            }
            yield "a SavedModel", tf.saved_model.load(f"{folder}/saved").serve(typed)


def check(seed, is_thorough):
    """How the model of one random recipe fared. It raises if that is silently wrong."""
    try:
        recipe, served, outputs = random_case(np.random.default_rng(seed))
        expected = recipe(DSS(served))
    except ValueError:
        return "refused by the recipe"
    try:
        with warnings.catch_warnings(action="error", category=SkdsWarning):
            model = recipe.keras_model(outputs)
    except (SkdsWarning, TypeError) as error:
        if "{'" not in str(error):  # It must name the column.
            raise
        return "warned of or refused"
    inputs = {name: for_keras(served[name]) for name in model.input}
    for route, found in results(model, inputs, is_thorough):
        for name in outputs:
            wanted = expected[name]
            tolerance = {"float16": 2e-3, "float32": 3e-5, "float64": 3e-5}.get(
                wanted.dtype.name, 0
            )
            message = f"{name} of seed {seed}, through {route}\n{recipe}"
            own = np.asarray(found[name]).astype(float)
            np.testing.assert_allclose(
                own, wanted.astype(float), tolerance, tolerance, err_msg=message
            )
    return "agreed"


def main(start, stop, thorough_every=20):
    warnings.simplefilter("ignore")
    outcomes = Counter()
    for seed in range(start, stop):
        try:
            outcomes[check(seed, seed % thorough_every == 0)] += 1
        except Exception as error:
            outcomes["wrong"] += 1
            print(f"Seed {seed}: {error!s:.1200}", file=sys.stderr, flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["wrong"] > 0 or outcomes["agreed"] < (stop - start) / 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
