import datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from skds import DSS

THREE = {"train": 0.6, "valid": 0.2, "test": 0.2}


@given(st.lists(st.integers(-128, 127), min_size=3, max_size=80), st.integers(0, 3))
def test_earlier_rows_train_and_only_the_gap_is_left_out(times, gap):
    assume(len(set(times)) >= 3)
    data = DSS(t=np.array(times, "int8"))
    whole = [data.split(THREE, time="t")[part, "t"].astype(int) for part in THREE]
    assert sorted(np.concatenate(whole)) == sorted(times)
    assert whole[0].max() < whole[1].min() <= whole[1].max() < whole[2].min()
    expected = [own[own < later.min() - gap] for own, later in pairwise(whole)]
    assume(all(map(len, expected)))
    parts = data.split(THREE, time="t", gap=gap)
    assert [parts[part, "t"].tolist() for part in THREE] == [
        t.tolist() for t in (*expected, whole[2])
    ]


def test_groups_are_cut_at_the_same_date():
    days = np.datetime64("2024-01-01", "ns") + np.arange(10) * np.timedelta64(1, "D")
    data = DSS(a=dict(t=days), b=dict(t=days[5:]))
    parts = data.split(
        {"train": 0.6, "valid": 0.4}, over=["a", "b"], time="t", gap=datetime.timedelta(1)
    )
    assert [parts[key].blen for key in [("a", "train"), ("b", "train"), "valid"]] == [6, 1, 3]
    with pytest.raises(TypeError, match="with its unit"):
        data["a"].split(THREE, time="t", gap=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(k=2, time="t"), [[[0, 1], [2, 3]], [[0, 1, 2, 3], [4, 5]]]),
        (dict(k=2, time="t", gap=1), [[[0], [2, 3]], [[0, 1, 2], [4, 5]]]),
        (dict(k=4, time="t", test=True), [[[*range(i + 1)], [i + 1], [i + 2]] for i in range(4)]),
        (
            dict(k=3, ids="t", modulo=True, test=True),
            [[[2, 5], [1, 4], [0, 3]], [[0, 3], [2, 5], [1, 4]], [[1, 4], [0, 3], [2, 5]]],
        ),
    ],
)
def test_folds_walk_forward_or_take_turns_to_test(options, expected):
    folds = DSS(t=[5, 3, 1, 0, 2, 4]).folds(**options)
    assert [[sorted(fold[p, "t"]) for p in THREE if p in fold] for fold in folds] == expected


def test_no_window_spans_a_jump():
    t = np.array([0, 1, 2, 5, 6, 7, 8, 20, 21, 22, 23, 24])
    expected = [0, 5, 6, 20, 21, 22]
    for times, step in (
        (t, 1),
        (t * 0.1, 0.1),
        (t.astype("M8[h]").astype("M8[ns]"), np.timedelta64(1, "h")),
    ):
        cut = DSS(t=times, v=t, y=t).windows(2, horizon={"y": 1}, time="t", step=step)
        assert cut["v"][:, 0].tolist() == expected


@pytest.mark.parametrize("time", [None, "t"])
def test_context_gives_every_later_row_a_window_and_no_target_lies_before(time):
    t = np.tile(np.arange(10), 2)
    data = DSS(t=t, s=np.repeat([7, 3], 10), v=np.arange(20), y=np.arange(20)).split(
        THREE, time="t"
    )
    cut = data.windows(4, series="s", horizon={"y": 1}, time=time, context=True).load()
    assert [cut[part, "y"].tolist() for part in THREE] == [
        [4, 5, 14, 15],
        [6, 7, 16, 17],
        [8, 9, 18, 19],
    ]
    for part in THREE:
        np.testing.assert_array_equal(cut[part, "v"], cut[part, "y"][:, None] + np.arange(-4, 0))


def test_rows_that_are_not_in_order_of_time_are_put_in_it():
    data = DSS(t=np.arange(200))
    assert data.shuffle(0).windows(3, time="t") == data.windows(3)


def test_context_does_not_bridge_a_gap():
    data = DSS(t=np.arange(20)).split({"train": 0.5, "valid": 0.5}, time="t", gap=2)
    assert data.windows(3, time="t", context=True)["valid", "t"][0].tolist() == [10, 11, 12]
    assert data.windows(3, context=True) == data.windows(3)
