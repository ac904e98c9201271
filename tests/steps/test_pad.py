"""One `pad` everywhere, and steps that know which places of a padded column are empty."""

import numpy as np
import pandas as pd
import pytest
from helpers import each_format, each_kind, round_trip
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Ragged, Recipe, training_only

close = np.testing.assert_allclose


def tracks(seed, most=5):
    rng = np.random.default_rng(seed)
    return Ragged.from_rows([rng.uniform(3, 9, size) for size in np.arange(30) % (most + 1)])


@given(
    st.lists(st.lists(st.integers(1, 9), max_size=6), min_size=1, max_size=5).filter(any),
    st.none() | st.integers(1, 7),
    st.sampled_from(["left", "right"]),
    st.sampled_from(["first", "last"]),
)
def test_a_set_a_recipe_and_a_loader_pad_alike(rows, length, side, keep):
    width = length or max(map(len, rows))
    kept = [row[:width] if keep == "first" else row[-width:] for row in rows]
    fills = [[-100] * (width - len(row)) for row in kept]
    expected = [f + row if side == "left" else row + f for row, f in zip(kept, fills, strict=True)]
    data, options = DSS(v=Ragged.from_rows(rows)), dict(fill=-100, side=side, keep=keep)
    for result in (
        data.pad("v", length, **options),
        Recipe().pad("v", length, **options).fit(data, ())(data),
        next(iter(data.loader(5, training=False, pad={"v": {"length": length, **options}}))),
    ):
        assert result["v"].tolist() == expected
        assert (result["v_mask"] == (result["v"] > 0)).all()


def test_text_is_padded_with_blanks_everywhere():
    data = DSS(v=Ragged.from_rows([["a", "0"], ["b"]]))
    batch = next(iter(data.loader(2, training=False, pad={"v": True})))
    assert data.pad("v")["v"].tolist() == batch["v"].tolist() == [["a", "0"], ["b", ""]]


def test_only_a_stated_length_cuts():
    data = DSS(train=dict(v=[[1], [2, 3]]), valid=dict(v=[[4, 5, 6], []]))
    recipe = Recipe().pad("v").fit(data)
    for longer in (data, {"v": [4, 5, 6]}):
        with pytest.raises(ValueError, match="{'v'} has a row of 3 items.*length="):
            recipe(longer)
    assert recipe.fit(data, "valid")(data)["train", "v"].shape == (2, 3)
    assert Recipe().pad("v", 2).fit(data)(data)["valid", "v"][0].tolist() == [4, 5]
    for given_width, width in [(2, 2), ([2], 4), ({"length": [1, 2]}, 4), (True, 3)]:
        assert next(iter(data["valid"].loader(2, pad={"v": given_width})))["v"].shape == (2, width)


@each_kind
@pytest.mark.parametrize("on_set", [False, True])
@pytest.mark.parametrize("fill", [0, -1, np.nan])
def test_standardize_after_pad_leaves_the_empty_places(kind, on_set, fill):
    data = kind(DSS(train=dict(v=tracks(0))))
    if on_set:
        data = data.pad("v", fill=fill, mask="there")
    recipe = Recipe() if on_set else Recipe().pad("v", fill=fill, mask="there")
    result = recipe.standardize("v").fit(data)(data)["train"].load()
    items = tracks(0).padded(fill=np.nan)
    expected = (items - np.nanmean(items, 0)) / np.nanstd(items, 0)
    close(result["v"], np.nan_to_num(expected, nan=np.nan_to_num(fill)))
    if fill == -1:
        unmasked = recipe.standardize("v", mask=False).fit(data)(data)["train"].load()
        close(unmasked["v"].mean(axis=0), 0, atol=1e-12)


@each_format
def test_each_feature_of_a_stack_keeps_its_own_mask(format):
    data = DSS(train=dict(a=tracks(0), b=tracks(1, most=3)))
    expected = Recipe().standardize(["a", "b"]).pad(["a", "b"], 5).stack(["a", "b"], axis=-1)
    expected = expected.fit(data)(data)["train", "x"]
    stacked = Recipe().pad(["a", "b"], 5).stack(["a", "b"], axis=-1)
    close(stacked.standardize("x").fit(data)(data)["train", "x"], expected)
    saved = round_trip(data.pad("a", 5).pad("b", 5).stack(["a", "b"], axis=-1), format)
    close(Recipe().standardize("x").fit(saved)(saved).load()["train", "x"], expected)


def test_the_fields_of_a_padded_record_find_their_masks():
    data = DSS(train=dict(jets=dict(pt=tracks(0), eta=tracks(1)))).pad("jets")
    result = Recipe().standardize(("jets", "pt"), axis=None).fit(data)(data)["train"]
    close(result["jets", "pt"][result["jets_mask", "pt"]].std(), 1)
    assert not result["jets", "pt"][~result["jets_mask", "pt"]].any()


def test_other_steps_keep_padding_out_of_their_statistics():
    data = DSS(train=dict(v=Ragged.from_rows([[1.0, 2], [3, 4], [5, np.nan], [7], [], []])))
    result = Recipe().pad("v").impute("v").clip("v", (0, 0.5)).log("v").fit(data)(data)
    close(result["train", "v"], np.log([[1, 2], [3, 3], [4, 3], [4, 1], [1, 1], [1, 1]]))


@pytest.mark.parametrize(
    "recipe", [Recipe().standardize("e"), Recipe().clip("e", (0.2, 0.8)), Recipe().impute("e")]
)
def test_a_matrix_that_pandas_wrote_as_lists_has_statistics_for_each_place(recipe):
    matrix = np.random.default_rng(0).normal([0, 10, 100], 1, (200, 3))
    matrix[::7, 1] = np.nan
    pd.DataFrame({"e": list(matrix)}).to_parquet("a.parquet")
    data = DSS.open("a.parquet")
    fitted = recipe.fit(data, ())
    close(fitted(data).load()["e"].tolist(), recipe.fit(DSS(e=matrix), ())(DSS(e=matrix))["e"])
    with pytest.raises(ValueError, match="row of 2 items.*axis=None"):
        fitted({"e": [1.0, 2.0]})
    uneven = DSS(e=Ragged.from_rows([*matrix, [5.0]]))
    assert recipe.fit(uneven, ())({"e": [1.0, 2.0]})["e"].lengths == [2]


def test_a_stack_may_keep_its_columns_and_state_a_type():
    data, options = DSS(a=[1, 2], b=[0.5, 3]), dict(keep=True, dtype="float32")
    result = Recipe().stack(["a", "b"], **options).fit(data)(data)
    assert result == data.stack(["a", "b"], **options)
    assert (result["x"].dtype, result["a"].tolist()) == ("float32", [1, 2])


@pytest.mark.parametrize("wrap", [lambda r: r, lambda r: [training_only(r)]])
def test_a_recipe_is_a_transform(wrap):
    data = DSS(v=tracks(0), y=np.array(list("abc") * 10))
    recipe = Recipe().encode("y").pad("v").standardize("v")
    with pytest.raises(ValueError, match="not fitted"):
        data.loader(30, transform=wrap(recipe))
    recipe = recipe.fit(data, ())
    assert next(iter(data.loader(30, shuffle=False, transform=wrap(recipe)))) == recipe(data)
