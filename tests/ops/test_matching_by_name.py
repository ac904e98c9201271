"""Frames, stacked features and units keep their meaning through joins and recipes."""

import numpy as np
import pandas as pd
import pytest

from skds import DSS, Recipe

FRAME = pd.DataFrame({"age": [20.0, 40.0], "pay": [1000.0, 3000.0]})
SWAPPED = FRAME[["pay", "age"]]
SCALED = [[-1, -1], [1, 1]]


def appended(*sets):
    with DSS.appender("out") as out:
        for each in sets:
            out.append(each)
    return DSS.from_npy("out")


@pytest.mark.parametrize(
    "kind", [dict, DSS, lambda x: DSS(x=x).lazy(), lambda x: DSS(x=x).to_disk()]
)
@pytest.mark.parametrize(
    "join", [DSS.concatenate, lambda a, b: DSS(a=a, b=b).fuse("a", "b"), appended]
)
def test_frames_are_joined_by_the_names_of_their_columns(join, kind):
    assert (
        join(kind(x=FRAME), kind(x=SWAPPED))["x"][:].tolist()
        == pd.concat([FRAME, SWAPPED]).to_numpy().tolist()
    )
    with pytest.raises(ValueError, match="age.*years"):
        join(kind(x=FRAME), kind(x=FRAME.rename(columns={"age": "years"})))


def test_an_array_beside_a_frame_is_joined_by_position():
    assert DSS.concatenate(dict(x=FRAME), dict(x=[[1.0, 2.0]]))["x"][-1].tolist() == [1, 2]


def test_a_recipe_puts_features_in_the_order_of_training():
    data = DSS(valid=dict(x=SWAPPED), train=dict(a=dict(x=FRAME), b=dict(x=SWAPPED)))
    recipe = Recipe().standardize("x").fit(data)
    assert [x.tolist() for x in recipe(data).values()] == [SCALED] * 3
    recipe.save("recipe.json")
    new = DSS.from_pandas(FRAME).stack(["pay", "age"], "x")
    for each in (
        Recipe.load("recipe.json"),
        Recipe().clip("x").fit(recipe(data))(recipe(data)).recipe,
    ):
        assert np.allclose(each(DSS(x=FRAME * [1, 0] + [0, 2000]))["x"], [[-1, 0], [1, 0]])
        assert np.allclose(each(DSS(x=SWAPPED * [0, 1] + [2000, 0]))["x"], [[-1, 0], [1, 0]])
    assert recipe(new)["x"].tolist() == SCALED
    with pytest.raises(ValueError, match="features.*years.*in training"):
        recipe(DSS(x=FRAME.rename(columns={"age": "years"})))


def test_a_recipe_refuses_another_unit():
    gev, mev = DSS(pt=[1.0, 3.0]), DSS(pt=[1000.0, 3000.0])
    gev.attrs["unit"], mev.attrs["unit"] = "GeV", "MeV"
    recipe = Recipe().standardize("pt").fit(gev, ref=())
    assert recipe(gev)["pt"].tolist() == recipe(DSS(pt=[1.0, 3.0]))["pt"].tolist() == [-1, 1]
    for call in (lambda: recipe(mev), lambda: recipe.fit(DSS(train=gev, valid=mev))):
        with pytest.raises(ValueError, match="in MeV, but in training it was in GeV"):
            call()


def test_codes_are_not_joined_with_the_numbers_that_they_stand_for():
    raw = DSS(store=[1, 2])
    recipe = Recipe().encode("store").fit(raw, ref=())
    coded = recipe(raw)
    with pytest.raises(ValueError, match="codes of encoded numbers in argument 0"):
        DSS.concatenate(coded, raw)
    assert DSS.concatenate(coded, recipe(raw))["store"].tolist() == [0, 1, 0, 1]
    coded["store"] = coded.pop("store")
    assert DSS.concatenate(coded, DSS(store=[1]))["store"].tolist() == [0, 1, 1]


@pytest.mark.parametrize("export", [DSS.to_arrow, DSS.to_pandas])
def test_months_do_not_become_seconds(export):
    with pytest.raises((TypeError, ValueError), match="months or years"):
        export(DSS(term=np.array([1, 12], "m8[M]")))
