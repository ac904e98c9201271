"""Steps that a stack carries out on its tiles, against the same steps column by column."""

from itertools import pairwise

import numpy as np
import pytest
from writers import parquet

from skds import DSS, Recipe
from skds.columns import kernels

NAMES = list("abcdefg")


def random_table(rng, rows):
    dtype = rng.choice(["f4", "f8"])
    columns = {name: rng.normal(rng.uniform(-1e4, 1e4), 3, rows).astype(dtype) for name in NAMES}
    for values in columns.values():
        values[rng.random(rows) < 0.1] = np.nan
    if rng.random() < 0.3:
        columns["g"] = rng.integers(1000, size=rows).astype(rng.choice(["i2", "f4", "f8"]))
    return columns


def random_steps(rng, recipe, columns):
    for _ in range(rng.integers(4)):
        names = [name for name in columns if rng.random() < 0.7] or columns
        steps = {
            "impute": {"fill": ["mean", 0.1, -7][rng.integers(3)]},
            "standardize": {"robust": bool(rng.integers(2))},
            "clip": {"quantiles": (0.1, 0.9)},
        }
        verb = rng.choice(list(steps), p=[0.3, 0.5, 0.2])
        recipe = getattr(recipe, verb)(names, **steps[verb])
    return recipe


@pytest.mark.filterwarnings("ignore::skds.SkdsWarning")  # of the costs under tiny budgets
@pytest.mark.parametrize("seed", range(20))
def test_a_stack_gives_the_bits_that_its_columns_have_alone(seed, shrink_budgets):
    rng = np.random.default_rng(seed)
    data, steps = (
        DSS(random_table(rng, 400), row=np.arange(400)),
        random_steps(rng, Recipe(), NAMES),
    )
    alone = steps.fit(data, ref=())(data)
    matrix = DSS(x=np.column_stack([alone[name] for name in NAMES]))
    after = random_steps(np.random.default_rng(seed), Recipe(), ["x"])
    expected = after.fit(matrix, ref=())(matrix)["x"]
    recipe = random_steps(np.random.default_rng(seed), steps.stack(NAMES), ["x"]).fit(data, ref=())
    cuts = [0, *np.sort(rng.choice(np.arange(1, 400), rng.integers(3), replace=False)), 400]
    paths = [
        parquet(f"f{start}", data.take(slice(start, stop)), rng.integers(20, 200))
        for start, stop in pairwise(cuts)
    ]
    shrink_budgets(rng)
    np.testing.assert_array_equal(recipe(data)["x"], expected, strict=True)
    joined = DSS.concatenate(*(DSS.open(path).load().lazy() for path in paths))
    selections = slice(None), rng.random(400) < 0.7, rng.integers(400, size=150)
    for lazy in (joined, *map(DSS.open(paths).take, selections)):
        prepared = recipe(lazy)
        for batch in [prepared.load(), *prepared.loader(64, rng=0)]:
            np.testing.assert_array_equal(batch["x"], expected[batch["row"]], strict=True)


def test_the_steps_of_all_columns_take_one_call_each(monkeypatch):
    data = DSS(random_table(np.random.default_rng(0), 50))
    recipe = Recipe().impute(NAMES[:3]).standardize(NAMES).stack(NAMES).fit(data, ref=())
    seen, stacked = [], kernels._stacked
    monkeypatch.setattr(kernels, "_stacked", lambda *a: seen.append(a[0]) or stacked(*a))
    recipe(data)
    assert [kernel.columns for kernel in seen[-1]] == [slice(0, 3), slice(0, 7)]


def test_integers_beside_floats_do_not_keep_steps_out_of_the_stack():
    columns = {"a": np.array([1, np.nan, 5], "f4"), "n": np.array([7, 8, 9], "i2")}
    recipe = Recipe().impute("a", 3).clip("a", (0, 0.5)).stack(["a", "n"])
    matrix = recipe.fit(DSS(columns), ref=())(DSS(columns).lazy())["x"]
    assert [kernel.columns for kernel in matrix.kernels] == [slice(0, 1)] * 2
    np.testing.assert_array_equal(matrix[:], np.array([[1, 7], [3, 8], [3, 9]], "f4"), strict=True)


def test_a_scaled_value_beyond_its_type_is_named():
    columns = {name: np.array([0, 1e-3], "f4") for name in "abc"}
    recipe = Recipe().standardize(list("abc")).stack(list("abc")).fit(DSS(columns), ref=())
    with pytest.raises(ValueError, match="A standardised feature reaches .* beyond float32"):
        recipe(DSS(columns | {"b": np.array([0, 3e38], "f4")}))


def test_a_cache_tells_stacks_apart_by_their_statistics():
    path = parquet("a", {name: np.arange(9.0) for name in "abc"}, 4)
    steps = Recipe().standardize(list("abc")).stack(list("abc"))
    for rows in (slice(9), slice(5), slice(9)):
        prepared = steps.fit(DSS.open(path).take(rows), ref=())(DSS.open(path))
        np.testing.assert_array_equal(prepared.cached("cache")["x"], prepared["x"][:])
