import awkward as ak
import numpy as np
import pytest
from helpers import each_kind
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, DSSDisk, Ragged

rows = st.lists(st.lists(st.integers(-9, 9), max_size=4), min_size=1, max_size=6)
ends = st.none() | st.integers(-5, 5)


def both(lists):
    ragged = Ragged.from_rows(lists).astype("int64")
    return ragged, ak.values_astype(ak.Array([*lists, [0]])[:-1], "int64")


@given(rows, st.builds(slice, ends, ends, st.sampled_from([None, 2, -1])))
def test_places_as_in_python(lists, places):
    assert both(lists)[0][:, places].tolist() == [row[places] for row in lists]


@given(rows)
def test_items_and_reductions_as_in_awkward(lists):
    ours, theirs = both(lists)
    assert ours[ours > 2].tolist() == theirs[theirs > 2].tolist()
    assert ours.sum(axis=1).tolist() == ak.sum(theirs, axis=1).tolist()
    assert (ours > 2).sum(axis=1).tolist() == ak.sum(theirs > 2, axis=1).tolist()
    for name in ("min", "max"):
        expected = ak.fill_none(getattr(ak, name)(theirs, axis=1), np.nan).tolist()
        np.testing.assert_array_equal(getattr(ours, name)(axis=1), expected)


@each_kind
def test_indexing_an_entry(kind):
    data = kind(DSS(jets=Ragged(np.arange(12).reshape(6, 2), [0, 1, 4, 6]))).take([2, 1])
    assert data["jets"][:, 0].tolist() == [[8, 9], [2, 3]]
    assert data["jets"][:, -1, 1].tolist() == [11, 7]
    assert data["jets"][..., 0].tolist() == [[8, 10], [2, 4, 6]]
    assert data["jets"][1, :-1].tolist() == [[2, 3], [4, 5]]
    with pytest.raises(IndexError, match="Row 0 has 2 items"):
        data["jets"][:, 2]


def test_awkward_shares_the_memory():
    jets = Ragged(np.arange(4.0), [1, 2, 4])
    assert jets.to_awkward().tolist() == jets.tolist()
    assert np.shares_memory(jets.to_awkward().layout.content.data, jets.values)


def test_rows_that_happen_to_be_of_one_length():
    assert DSS(jets=[[1, 2]]).pad("jets", 3)["jets"].tolist() == [[1, 2, 0]]
    for chunks in ([[[1, 2]], [[3]], [[]]], [np.array([[1, 2]]), Ragged([3], [0, 1, 1])]):
        with DSS.appender("set") as out:
            for chunk in chunks:
                out.append(jets=chunk)
        assert DSSDisk.from_npy("set")["jets"].tolist() == [[1, 2], [3], []]
        assert DSS.concatenate(*({"j": chunk} for chunk in chunks))["j"].tolist() == [
            [1, 2],
            [3],
            [],
        ]
