"""Random recipes, whose Keras models must give what they give, or be refused.

To run many: ``KERAS_BACKEND=jax python tests/steps/random_recipes.py 0 2000``. A third argument is
how often a model is also saved and exported, or ``onnx`` to run each in ONNX Runtime.
"""

import contextlib
import io
import sys
import tempfile
import warnings
from collections import Counter

import keras
import numpy as np

from skds import DSS, Ragged, Recipe

ROWS = 64
IS_ONNX = "onnx" in sys.argv
HAS_TABLES = keras.backend.backend() == "tensorflow" and not IS_ONNX


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def numbers(rng, name, recipe, shape=()):
    dtype = pick(rng, "f8", "f8", "f4", "f2", "i8", "i4", "i2", "u1")
    offset = pick(rng, 5, 5, 5, 50, 2000, 1.7e9) if dtype[1] in "48" else 50
    scale = pick(rng, 1, 1e-6, 1e9) if dtype in ("f8", "f4") else 1
    train, served = ((offset + rng.uniform(-4, high, (ROWS, *shape))) * scale for high in (20, 60))
    train, served = train.astype(dtype), served.astype(pick(rng, dtype, "f8"))
    if served.dtype.kind == "f" and rng.random() < 0.5:
        served[rng.random(served.shape) < 0.2] = np.nan
    if served.dtype.kind == "f" and rng.random() < 0.1:
        served[0] = np.inf
    steps = [
        lambda r: r.impute(name, pick(rng, "median", "mean", "mode", 3), rng.random() < 0.3),
        lambda r: r.clip(name, (0.1, 0.9)),
        lambda r: r.log(name, pick(rng, 0, 1)),
        lambda r: r.standardize(name, robust=rng.random() < 0.3),
        lambda r: r.standardize(name, axis=None),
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
    pools += [np.array(list("aäbcde")), np.array([b"a", b"b", b"c", b"d", b"e", b"f"])] * HAS_TABLES
    pool = pick(rng, *pools)
    train, served = rng.choice(pool[:4], ROWS), rng.choice(pool, ROWS)
    if pool.dtype.kind in "iu":
        served = served.astype("i8") + rng.choice([0, 0, 256, 65536], ROWS)
    elif pool.dtype.kind == "f":
        served = served.astype(pick(rng, "f4", "f8"))
    elif rng.random() < 0.5:
        served = np.char.encode(served) if pool.dtype.kind == "U" else np.char.decode(served)
    if rng.random() < 0.2:
        return train, served, recipe.encode(name, "extra", classes=pool[[3, 0, 2]])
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
    options = dict(side=pick(rng, "left", "right"), keep=pick(rng, "first", "last"))
    padded = steps().pad(name, pick(rng, None, 3, 8), pick(rng, 0, -1), **options)
    return rows(0), rows(0.2), padded.standardize(name) if rng.random() < 0.3 else padded


def ordinary(rng, name, recipe):
    """A column of a usual table. The served values reach twice as far, and have new ids."""
    kind = pick(rng, "age", "price", "year", "unix", "latitude", "postcode", "id")
    span = pick(rng, 3600, 86_400, 30 * 86_400, 10**8)
    degrees, ids = pick(rng, 0.1, 2, 8), rng.integers(10**8, 10**9, 40)
    ids = pick(rng, ids, ids[0] + np.arange(40))
    draw = {
        "age": lambda far: rng.integers(18 // far, 60 * far, ROWS),
        "price": lambda far: rng.lognormal(4, far, ROWS).round(2),
        "year": lambda far: 2010 + rng.integers(-15 * far, 15 * far, ROWS),
        "unix": lambda far: 1_700_000_000 + rng.integers(span * far, size=ROWS),
        "latitude": lambda far: rng.normal(48, degrees * far, ROWS),
        "postcode": lambda far: ids[rng.integers(20 * far, size=ROWS)] % 100_000,
        "id": lambda far: ids[rng.integers(20 * far, size=ROWS)],
    }[kind]
    train, served, form = draw(1), draw(2), pick(rng, "plain", "plain", "floats", "gaps")
    is_label = kind in ("postcode", "id") or (kind == "year" and rng.random() < 0.3)
    if kind == "postcode" and form == "plain" and HAS_TABLES and rng.random() < 0.5:
        train, served = train.astype(str), served.astype(str)
    elif form != "plain":
        gaps = rng.random((2, ROWS)) < 0.1 * (form == "gaps")
        train, served = np.where(gaps, np.nan, [train, served])
    if form == "gaps" and rng.random() < 0.7:
        recipe = recipe.impute(name, "mode" if is_label else pick(rng, "median", "mean"))
    if is_label and form != "gaps" and HAS_TABLES and rng.random() < 0.3:
        return train, rng.permutation(train), recipe.encode(name)
    if is_label:
        return train, served, recipe.encode(name, "extra", pick(rng, 1, 2))
    recipe = recipe.clip(name, (0.01, 0.99)) if rng.random() < 0.3 else recipe
    recipe = recipe.log(name, 1) if kind == "price" and rng.random() < 0.7 else recipe
    by = pick(rng, {}, {}, dict(robust=True), dict(by="series", unknown="overall"))
    return train, served, recipe.standardize(name, **by)


def times(rng, name, recipe):
    train, served = rng.integers(-2 * 10**9, 2 * 10**9, (2, ROWS)).astype("M8[s]")
    field = pick(rng, "year", "month", "day", "weekday", "dayofyear", "hour", "minute")
    recipe = recipe.datetime(name, [field], pick(rng, None, "Europe/Berlin", "America/St_Johns"))
    return train, served, recipe.stack([f"{name}_{field}"], f"{name}_out")


def random_case(rng, is_ordinary):
    series = pick(rng, 0, 20240101) + np.arange(ROWS)
    train, served = {"series": series[0] + series % 2}, {"series": series[0] + series % 3}
    recipe, outputs, flat = Recipe(), [], []
    for name in "abc"[: rng.integers(1, 4)]:
        kind = pick(rng, numbers, numbers, matrix, labels, labels, lists, times)
        kind = ordinary if is_ordinary else kind
        train[name], served[name], recipe = kind(rng, name, recipe)
        outputs += {lists: [name, f"{name}_mask"], times: [f"{name}_out"]}.get(kind, [name])
        flat += [name] * (kind in (numbers, matrix, labels, ordinary))
    if flat and rng.random() < 0.5:
        recipe, outputs = recipe.stack(flat, "x"), [*(o for o in outputs if o not in flat), "x"]
        recipe = recipe.standardize("x") if rng.random() < 0.5 else recipe
    return recipe.fit(DSS(train), ref=()), train, served, outputs


def for_keras(values, dtype):
    """A column in the form that the manual gives for an input of this type."""
    if isinstance(values, Ragged):
        values = values.padded(fill=np.nan)
    if dtype == "string":
        return np.array(["" if value is None else value for value in values.tolist()], object)
    if "int" in dtype and values.dtype.kind in "fO":
        gap = np.iinfo(dtype).min
        return np.array([gap if v is None or v != v else v for v in values.flat], dtype).reshape(
            values.shape
        )
    return values.astype("i8").astype(dtype) if values.dtype.kind == "M" else values.astype(dtype)


def in_onnx(model, inputs):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        model.export(f"{folder}/model.onnx", format="onnx", verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    names = [f"{name}_out" if name in inputs else name for name in model.output]
    return dict(zip(model.output, session.run(names, inputs), strict=True))


def results(model, served, is_thorough):
    inputs = {name: for_keras(served[name], tensor.dtype) for name, tensor in model.input.items()}
    if IS_ONNX:
        yield "ONNX Runtime", in_onnx(model, inputs)
        return
    typed = {n: keras.ops.convert_to_tensor(inputs[n], t.dtype) for n, t in model.input.items()}
    texts = {name: typed[name] for name, values in inputs.items() if values.dtype == object}
    yield "a call", model(typed)
    yield "predict", model.predict(inputs | texts, batch_size=ROWS, verbose=0)
    if not is_thorough:
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        model.save(f"{folder}/model.keras")
        loaded = keras.saving.load_model(f"{folder}/model.keras")
        yield "a reloaded file", DSS(served).predict(loaded, list(inputs))["score"]
        if HAS_TABLES:
            import tensorflow as tf

            model.export(f"{folder}/saved")
            yield "a SavedModel", tf.saved_model.load(f"{folder}/saved").serve(typed)


def tolerance(wanted, in_training):
    """A ten-thousandth of the spread in training, and the last digits of the recipe's own type."""
    if wanted.dtype.kind != "f":
        return 0
    wide, middle = in_training.astype(float), np.nanmedian(in_training.astype(float), axis=0)
    spread = np.where(np.nanstd(wide, axis=0) > 1e-9 * abs(middle), np.nanstd(wide, axis=0), 0)
    spread = np.where(spread > 0, spread, np.maximum(abs(middle) / 100, 1e-2))
    return np.nan_to_num(1e-4 * spread + 2e-6 * abs(wanted - middle) + 2 * abs(np.spacing(wanted)))


def check(seed, is_thorough):
    """How the model of one random recipe fared. It raises if that is silently wrong."""
    try:
        recipe, train, served, outputs = random_case(np.random.default_rng(seed), seed % 2)
        expected, in_training = recipe(DSS(served)), recipe(DSS(train))
    except ValueError:
        return "refused by the recipe"
    try:
        with warnings.catch_warnings(action="error"):
            model = recipe.keras_model(outputs)
    except ValueError as error:
        if "would not agree" not in str(error) or "{'" not in str(error):  # It names the column.
            raise
        if seed % 2 and HAS_TABLES:
            print(f"Seed {seed}: {error}", file=sys.stderr, flush=True)
        return "refused"
    for name, tensor in model.input.items():
        if "int" in tensor.dtype and served[name].dtype.kind == "f":  # It takes whole numbers.
            served[name] = np.where(np.isinf(served[name]), np.nan, served[name].round())
            expected = recipe(DSS(served))
    for route, found in results(model, served, is_thorough):
        for name in outputs:
            wanted = expected[name]
            own = np.asarray(found[name]).astype(float).reshape(wanted.shape)
            is_near = abs(own - wanted) <= tolerance(wanted, in_training[name])
            is_near |= (own == wanted) | (np.isnan(own) & np.isnan(wanted))
            assert is_near.all(), (
                f"{name}, {route}: {own[~is_near][:3]} {wanted[~is_near][:3]}\n{recipe}"
            )
    return "agreed"


def main(start, stop, thorough_every=20):
    warnings.simplefilter("ignore")
    outcomes = {"odd": Counter(), "ordinary": Counter()}
    for seed in range(start, stop):
        try:
            outcome = check(seed, seed % thorough_every < 2)
        except Exception as error:
            outcome = "wrong"
            print(f"Seed {seed}: {error!r:.1200}", file=sys.stderr, flush=True)
        outcomes["ordinary" if seed % 2 else "odd"][outcome] += 1
    print({kind: dict(counts) for kind, counts in outcomes.items()})
    total = outcomes["odd"] + outcomes["ordinary"]
    sys.exit(total["wrong"] > 0 or total["agreed"] < (stop - start) / 2)


if __name__ == "__main__":
    main(*(int(argument) for argument in sys.argv[1:] if argument != "onnx"))
