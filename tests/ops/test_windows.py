import keras
import numpy as np
import pytest
from helpers import each_kind, flat

from skds import DSS


def test_the_last_window_is_kept():
    assert DSS(x=np.arange(5)).windows(3)["x"][:].tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]


@pytest.mark.parametrize(("length", "stride", "dilation"), [(4, 1, 1), (3, 2, 1), (3, 3, 2)])
def test_agrees_with_keras(length, stride, dilation):
    x = np.random.default_rng(0).normal(size=(30, 2))
    span = (length - 1) * dilation + 1
    theirs = keras.utils.timeseries_dataset_from_array(
        x, x[span:, 0], length, stride, dilation, batch_size=64
    )
    ours = DSS(x=x, y=x[:, 0]).windows(length, stride, dilation, horizon={"y": 1})
    ours = ours.dataset(64, x="x", y="y", shuffle=False)
    for mine, other in zip(next(iter(ours)), next(iter(theirs)), strict=True):
        np.testing.assert_array_equal(mine, other)


@each_kind
def test_no_window_or_target_crosses_a_series(kind):
    t = np.arange(11)
    data = kind(DSS(x=t, y=t, station=np.repeat(["a", "b", "a"], [5, 2, 4])))
    cut = data.windows(2, series="station", horizon={"y": [1, 2]}).load()
    assert cut["x"].tolist() == [[0, 1], [1, 2], [7, 8]]
    assert cut["y"].tolist() == [[2, 3], [3, 4], [9, 10]]


def test_no_window_crosses_a_split():
    cut = DSS(t=np.arange(10)).split({"past": 0.5, "future": 0.5}, shuffle=False).windows(3)
    assert set(flat(cut["past", "t"])) == set(range(5))
    assert set(flat(cut["future", "t"])) == set(range(5, 10))


def test_windows_copy_nothing():
    x = np.zeros(10)
    cut = DSS(x=x).windows(3)
    x[4] = 1
    assert cut["x"][3].tolist() == [0, 1, 0]


def test_a_series_that_is_too_short_says_so():
    with pytest.raises(ValueError, match="has the 6 rows"):
        DSS(x=np.arange(5)).windows(6)


def test_windows_are_cut_at_the_seams_of_a_split():
    data = DSS(t=np.arange(100), station=np.arange(100) // 10)
    shuffled = data.split({"train": 0.8, "valid": 0.2}, rng=0)
    shuffled.to_npy("set")
    middle = list(data.folds(4, shuffle=False))[1]
    for part in (shuffled["train"], DSS.from_npy("set")["train"], middle["train"]):
        t = part["t"].tolist()
        expected = [[a, a + 1, a + 2] for a in t if a + 1 in t and a + 2 in t]
        assert part.windows(3)["t"][:].tolist() == expected
