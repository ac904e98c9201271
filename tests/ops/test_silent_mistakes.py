"""Ordinary calls that could leak, misalign or mix rows with no sign of it."""

from itertools import islice

import numpy as np
import pytest
from helpers import SHARES

from skds import DSS

RELATED = {
    "patches": lambda: DSS(x=np.zeros((10, 4, 4)), id=np.arange(10)).patches("x", (2, 2)),
    "windows": lambda: DSS(x=np.arange(41)).windows(2),
    "items": lambda: DSS(x=[[1, 2, 3, 4]] * 10, id=np.arange(10)).explode("x"),
    "a part": lambda: RELATED["patches"]().split(SHARES, rng=0).only("train"),
    "a group": lambda: DSS(sig=RELATED["patches"]()),
}


@pytest.mark.parametrize("make", RELATED.values(), ids=RELATED)
def test_joined_batches_of_related_rows_refuse_a_random_split(make, tmp_path):
    data = make()
    with DSS.appender(tmp_path / "set") as out:
        for batch in data.loader(7):
            out.append(batch)
    drawn = islice(data.batch_generator(7), 3)
    for joined in (
        DSS.open(tmp_path / "set"),
        DSS.concatenate(*data.loader(7)),
        DSS.concatenate(*drawn),
    ):
        with pytest.raises(ValueError, match="share a source row"):
            joined.split({"a": 0.5, "b": 0.5})


def test_joined_batches_split_by_their_source_or_if_unrelated():
    parts = DSS.concatenate(*RELATED["patches"]().loader(7)).split(SHARES, group="id")
    assert set(parts["train", "id"][:]).isdisjoint(parts["valid", "id"][:])
    plain = DSS.concatenate(*DSS(x=np.arange(10)).loader(3))
    assert plain.split({"a": 0.5, "b": 0.5})["a"].blen == 5


def test_batches_have_their_own_attributes():
    first, second = RELATED["patches"]().loader(20)
    first.attrs["seen"] = True
    assert (first.attrs, second.attrs) == ({"seen": True}, {})
