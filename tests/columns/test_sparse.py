import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import SHARES, each_format, each_kind, peak_megabytes, round_trip

from skds import DSS, DSSDisk, Recipe

WIDTH = 10**7


def counts(count=30, first=0, make=sp.csr_array):
    """Row ``r`` has ``r`` at the index ``1000 r``. As a dense array it would not fit a test."""
    row = np.arange(first, first + count)
    return DSS(row=row, x=make((row * 1.0, (row - first, 1000 * row)), shape=(count, WIDTH)))


def assert_sparse_and_aligned(data):
    x, row = data["x"][:], np.asarray(data["row"])
    assert sp.issparse(x)
    np.testing.assert_array_equal(
        x.sum(axis=1).ravel().tolist(), [row.tolist()] if sp.isspmatrix(x) else row
    )
    np.testing.assert_array_equal(x.indices[x.data > 0], 1000 * row[row > 0])


@each_kind
@pytest.mark.parametrize("make", [sp.csr_array, sp.coo_matrix])
def test_it_stays_sparse_through_the_verbs_and_batches(kind, make):
    def work():
        data = kind(DSS(a=counts(make=make), b=counts(20, 30, make)))
        data = data.split(SHARES, over=["a", "b"], rng=0).fuse("a", "b", label="y").shuffle(0)
        data = data.filter(lambda x: np.ravel(x.sum(axis=1)) != 7, "x").map_chunks(lambda d: d)
        assert not data.leaks("x")
        assert "10,000,000" in repr(data)
        train = data["train"]
        batches = [*train.loader(4), *train.loader(4, transform=lambda b, rng: b, cast_floats="f4")]
        for own in (train, pickle.loads(pickle.dumps(train)), copy.deepcopy(train), *batches):
            assert_sparse_and_aligned(own)
            assert sp.isspmatrix(own["x"][:]) == (make is sp.coo_matrix)

    assert peak_megabytes(work) < 40


@each_format
@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_it_comes_back_from_every_format(format, cls):
    back = round_trip(counts(), format, cls)
    assert back == counts()
    assert back != counts().take(np.arange(30)[::-1])
    assert isinstance(back["x"].data, np.memmap) == (cls is DSSDisk)


def test_statistics_count_the_zeros_and_nothing_is_made_dense_unasked():
    dense = np.array([[0, 4.0], [0, 0], [2, 0]])
    data = DSS(x=sp.csr_array(dense), v=[1.0, 0.0, 3.0])
    assert data.describe()["x"] == pytest.approx(DSS(x=dense).describe()["x"])
    assert data.stack(["v", "x"], "both")["both"].toarray().tolist() == [
        [1, 0, 4],
        [0, 0, 0],
        [3, 2, 0],
    ]
    assert sp.issparse(DSS.concatenate(dict(x=dense), data.only("x"))["x"])
    with pytest.raises(TypeError, match="{'x'} is sparse"):
        Recipe().standardize("x").fit(data, ref=())


def test_a_model_trains_on_sparse_tensors():
    import keras
    import tensorflow as tf

    x = sp.random(64, 20, 0.3, "csc", random_state=0)
    data = DSS(x=x, y=x @ np.ones(20))
    batches = list(data.dataset(30, x="x", shuffle=False))
    np.testing.assert_array_equal(
        np.concatenate(list(map(tf.sparse.to_dense, batches))), x.toarray()
    )
    model = keras.Sequential([keras.Input((20,), sparse=True), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    losses = model.fit(**data.kfeed("x", "y", batch_size=16), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
