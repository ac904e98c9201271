from itertools import islice

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, SHARES, assert_aligned, each_kind, flat, numbered, rows_of
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Ragged, budgets
from skds.ops.labels import codes_of
from skds.schema import schema_of


def test_properties():
    data = DSS(a=np.zeros((5, 3)), b=np.zeros((4, 3), "int8"))
    assert (data.shape, data.dims) == ((None, 3), 2)
    with pytest.raises(ValueError, match=r"5 in \{'a'\}; 4 in \{'b'\}.*over="):
        data.shuffle()
    with pytest.raises(ValueError, match="int8 in {'b'}"):
        _ = data.dtype


@each_kind
@pytest.mark.parametrize(("thresh", "edges"), [(0.3, [0.3]), ((0.5, 0.9), [0.5, 0.9]), (2, [0.5])])
def test_positional_split_is_one_uniform_draw(kind, thresh, edges):
    parts = np.digitize(np.random.RandomState(1).uniform(size=50), edges)
    data = kind(numbered(50))
    result = data.split(thresh, rng=np.random.RandomState(1))
    assert rows_of(result) == [np.flatnonzero(parts == i).tolist() for i in range(len(edges) + 1)]
    assert {type(part) for part in result} == {type(data)}


def test_shares_given_as_thresholds_show_the_named_form():
    with pytest.raises(ValueError, match='"train": 0.8'):
        numbered(10).split((0.8, 0.1, 0.1))
    with pytest.raises(TypeError, match="named parts"):
        numbered(10).split(0.8, stratify="y")


@pytest.mark.parametrize("rng", [None, np.random])
def test_the_global_state_seeds(rng):
    np.random.seed(3)
    expected = np.random.permutation(9).tolist()
    np.random.seed(3)
    assert numbered(9).shuffle(rng)["row"].tolist() == expected


def test_series_and_lists_are_taken_by_position():
    data = DSS(s=pd.Series([10, 20, 30], index=[2, 0, 1]), l=["a", "b", "c"]).take([0, 2])
    assert (data["s"].tolist(), data["l"].tolist()) == ([10, 30], ["a", "c"])


def test_masks_survive_row_operations():
    data = DSS(a=dict(x=np.ma.array([1, 2], mask=[0, 1])), b=dict(x=np.array([3])))
    assert data.fuse("a", "b").take([2, 1])["x"].tolist() == [3, None]


@pytest.mark.parametrize("rows", [[5], [True], [0.5]])
def test_bad_rows_are_refused(rows):
    with pytest.raises((IndexError, TypeError)):
        numbered(5).take(rows)


VERBS = {
    "shuffle": lambda d: d.shuffle(1),
    "reverse": lambda d: d.take(slice(None, None, -1)),
    "thin": lambda d: d.take(slice(None, None, 2)),
    "mask": lambda d: d.take(np.arange(d.blen) % 4 != 1),
    "repeat": lambda d: d.take([0, -1, 0]) if d.blen else d,
    "split": lambda d: d.split(0.7, rng=2)[0],
    "fuse": lambda d: type(d)(a=d, b=d.shuffle(3)).fuse("b", "a"),
    "chunks": lambda d: d.map_chunks(lambda chunk: chunk.shuffle(4)),
}


@given(st.integers(0, 30), st.lists(st.sampled_from(list(VERBS)), max_size=5))
def test_every_kind_gives_the_same_aligned_rows(count, verbs):
    source = numbered(count)
    source["jets"] = Ragged.from_rows([np.full(i % 3, i) for i in range(count)])
    results = []
    for kind in KINDS.values():
        data = kind(source)
        for verb in verbs:
            data = VERBS[verb](data)
        results.append(data.load())
        assert_aligned(data)
        assert results[-1]["jets"].tolist() == [[i] * (i % 3) for i in results[-1]["row"]]
    assert results[0] == results[1] == results[2]
    assert source.drop("jets") == numbered(count)


def test_a_lazy_set_keeps_its_own_index():
    rows = np.arange(3)
    views = numbered(9).lazy().take(rows)
    rows += 5
    assert views == numbered(3)


def test_lazy_entries_share_one_index_however_deep():
    source = numbered(100)
    views = source.lazy().shuffle(0).split(SHARES, rng=0)["train"].take(np.arange(10))
    assert views["x"].index is views["y"].index
    assert views["x"].source is source["x"]


@each_kind
def test_batches_are_successive_permutations(kind):
    rng = np.random.default_rng(5)
    expected = np.concatenate([rng.permutation(10) for _ in range(10)])
    data = kind(numbered(10))
    for size in (4, 25):
        batches = list(islice(data.batch_generator(size, 5), 4))
        assert flat(rows_of(batches)) == expected[: 4 * size].tolist()
        assert rows_of(batches) == [r.tolist() for r in islice(data.random_indices(size, 5), 4)]
        assert type(batches[0]) is DSS
        assert type(batches[0]["x"]) is np.ndarray


def test_read_ahead_keeps_the_order():
    data = numbered(100_000)
    batches = list(islice(data.batch_generator(999, 0), 250))
    assert rows_of(batches) == [rows.tolist() for rows in islice(data.random_indices(999, 0), 250)]
    assert_aligned(DSS.concatenate(*batches))


def test_a_feed_dict_checks_only_its_own_entries():
    data = numbered(5) | {"other": np.zeros(2)}
    assert rows_of(data.gen_feed_dict({"row": "y"}, 3)) == [[0, 1, 2], [0, 1]]


@each_kind
def test_an_index_may_be_changed_after_take(kind):
    data, rows = kind(numbered(12)), np.array([0, 2, 3, 7, 9, 10])
    first = data.take(rows)
    rows[:] = [1, 4, 5, 6, 8, 11]
    joined = type(data).concatenate(first, data.take(rows))
    assert joined["row"][:].tolist() == [0, 2, 3, 7, 9, 10, *rows]
    # Had the first set followed the change, each row would seem to be there twice.
    assert [lineage.overlap for lineage in schema_of(joined).lineages.values()] == [None]


@pytest.mark.parametrize("seed", range(8))
def test_long_text_sorts_as_in_numpy(seed, monkeypatch):
    monkeypatch.setattr(budgets, "SORTED_TEXT_BYTES", 0)
    rng = np.random.default_rng(seed)
    letters = rng.choice(list("ab" if seed % 2 else "aé語"), (rng.integers(1, 200), 30))
    letters[:, : rng.integers(25)] = "a"
    words = np.array(["".join(word[: rng.integers(31)]) for word in letters])
    text = rng.choice(words, 300).astype("S30" if seed % 2 else "U30")
    codes, count = codes_of(frozenset("t"), text)
    distinct, expected = np.unique(text, return_inverse=True)
    assert (codes.tolist(), count) == (expected.tolist(), len(distinct))
