"""What a newcomer tries first, by the habits of pandas and scikit-learn, gets a remedy."""

import pickle

import numpy as np
import pytest

from skds import DSS, Recipe


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda d: d[d["x"] > 1], r"take\(\)"),
        (lambda d: d[:2], r"take\(\)"),
        (lambda d: d.filter(d["x"] > 1), r"take\(\)"),
        (lambda d: d.split(["train", "test"]), "a share"),
        (lambda d: d.split({"train": 0.75, "valid": 0.25}).blen, r'data\["train"\]'),
        (lambda d: Recipe().stack(["x", "city"], "v").fit(d, ref=()), r"encode\(\)"),
        (lambda d: Recipe().standardize("x").fit(d, ref=())(d["x"]), "by name"),
    ],
)
def test_the_error_names_a_remedy(mistake, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        mistake(DSS(x=np.arange(4.0), city=list("abab")))


def test_pickling_a_loader_names_what_to_send():
    with pytest.raises(TypeError, match="Send the set"):
        pickle.dumps(DSS(x=np.arange(4)).loader(2))
