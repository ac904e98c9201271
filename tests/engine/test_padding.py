import numpy as np
import pytest
from helpers import flat, rows_of

from skds import DSS, ByLength, Ragged

OPTIONS = dict(rng=0, sampler=ByLength("ids"), pad={"ids": True})


def sentences(count=5000):
    lengths = np.random.default_rng(0).lognormal(3, 0.8, count).astype(int)
    row = np.arange(count)
    return DSS(row=row, ids=Ragged(row.repeat(lengths) % 7 + 1, np.append(0, lengths.cumsum())))


def test_like_lengths_share_a_batch_with_no_drift_and_other_companions_each_epoch():
    loader = sentences().loader(32, **OPTIONS)
    first, second = list(loader), list(loader)
    assert sorted(flat(rows_of(first))) == list(range(5000))
    masks = [batch["ids_mask"] for batch in first]
    assert sum(mask.sum() for mask in masks) > 0.9 * sum(mask.size for mask in masks)
    assert abs(np.corrcoef([mask.shape[1] for mask in masks], range(len(masks)))[0, 1]) < 0.25
    assert len(set(map(frozenset, rows_of(first))) & set(map(frozenset, rows_of(second)))) < 5


def test_it_shards_and_resumes():
    data = sentences(100)
    whole = rows_of(data.loader(8, **OPTIONS))
    shares = [rows_of(data.loader(8, shard=(rank, 2), **OPTIONS)) for rank in range(2)]
    assert list(map(flat, zip(*shares, strict=True))) == whole
    first, second = data.loader(8, **OPTIONS), data.loader(8, **OPTIONS)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert rows_of(second) == whole[1:]


@pytest.mark.parametrize("process", [None, {"ids": np.asarray}])
def test_a_batch_takes_the_first_width_that_fits_and_grows_past_the_last(process):
    data = DSS(ids=[[1], [], [1, 2, 3], [4, 5, 6], [1] * 9, [2]])
    options = dict(training=False, pad={"ids": [2, 4]}, process=process)
    expected = [[[1, 0], [0, 0]], [[1, 2, 3, 0], [4, 5, 6, 0]], [[1] * 9 + [0] * 3, [2] + [0] * 11]]
    assert rows_of(data.loader(2, **options), "ids") == expected
    masks = [mask.numpy().tolist() for mask in data.dataset(2, x="ids_mask", **options)]
    assert masks == [(np.array(batch) > 0).tolist() for batch in expected]


@pytest.mark.parametrize(
    ("pad", "error"),
    [
        ({"isd": True}, KeyError),
        ({"ids": [8, 4]}, ValueError),
        ({"row": True}, TypeError),
        ("ids", TypeError),
        ({"ids": {"value": 0}}, TypeError),
        ({"ids": {"keep": "middle"}}, ValueError),
    ],
)
def test_wrong_padding_is_refused(pad, error):
    with pytest.raises(error):
        list(sentences(9).loader(4, pad=pad))
