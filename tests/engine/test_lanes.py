import threading

import numpy as np
import pytest
from helpers import SHARES, flat, numbered, peak_megabytes, rows_of
from hypothesis import given
from hypothesis import strategies as st
from writers import parquet, table

from skds import DSS, Buckets, SkdsWarning, budgets


class Counted:
    """An array in chunks that counts how often each is read."""

    def __init__(self, values, size):
        self.shape, self.dtype, self.chunks = values.shape, values.dtype, (size,)
        self._values, self._lock = values, threading.Lock()
        self.reads = np.zeros(-(-len(values) // size), int)

    def __getitem__(self, rows):
        with self._lock:
            self.reads[rows.start // self.chunks[0] : -(-rows.stop // self.chunks[0])] += 1
        return self._values[rows]


@pytest.fixture(autouse=True)
def _small_memory(monkeypatch):
    monkeypatch.setattr(budgets, "LANE_WINDOW_BYTES", 16 << 10)
    monkeypatch.setattr(budgets, "LANE_CHUNK_BYTES", 64 << 10)
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 0)


def chunked(count=20_000, size=100):
    source = Counted(np.arange(count), size)
    return source, DSS(row=source, y=np.arange(count) * 10 // count).lazy()


@given(st.integers(1, 3000), st.integers(1, 400), st.integers(1, 200), st.integers(1, 5))
def test_each_row_comes_once_and_ranks_make_up_the_same_batches(count, size, batch, world):
    data, world = chunked(count, min(size, 100))[1], min(world, batch)
    whole = rows_of(data.loader(batch, rng=1))
    assert sorted(flat(whole)) == list(range(count))
    shares = [rows_of(data.loader(batch, rng=1, shard=(rank, world))) for rank in range(world)]
    assert list(map(flat, zip(*shares, strict=True))) == whole


def prepared(data):
    groups = DSS().lazy()
    groups["a"], groups["b"] = (
        data.take(np.arange(0, 20_000, 3)),
        data.take(np.arange(1, 20_000, 3)),
    )
    groups = groups.split(SHARES, over=["a", "b"], rng=0).fuse("a", "b", label="class")
    return groups["train"].shuffle(0)


@pytest.mark.parametrize("prepare", [lambda data: data, prepared])
@pytest.mark.parametrize("options", [{}, dict(transform=lambda batch, rng: batch, threads=2)])
def test_an_epoch_reads_each_chunk_once(prepare, options):
    source, data = chunked()
    data = prepare(data)
    source.reads[:] = 0
    rows = flat(rows_of(data.loader(64, rng=0, **options)))
    assert source.reads.tolist() == [1] * 200
    assert sorted(rows) == sorted(data.load()["row"].tolist())


def test_a_pass_in_order_reads_a_large_chunk_once():
    source, data = chunked(size=10_000)
    assert flat(rows_of(data.loader(64, shuffle=False))) == list(range(20_000))
    assert source.reads.tolist() == [1, 1]


def test_a_rank_reads_its_own_chunks_and_sees_many_classes():
    source, data = chunked()
    for rank in range(4):
        batches = list(data.loader(64, rng=0, shard=(rank, 4)))
        assert len(set(batches[0]["y"])) >= 7
    assert source.reads.sum() <= 1.2 * 200


def test_a_resumed_run_goes_on_without_reading_what_it_finished():
    source, data = chunked()
    first, second = data.loader(64, rng=0), chunked()[1].loader(64, rng=0)
    whole = rows_of(chunked()[1].loader(64, rng=0))
    for _ in zip(range(250), second, strict=False):
        pass
    first.load_state_dict(second.state_dict())
    assert rows_of(first) == whole[250:]
    assert source.reads.sum() < 0.2 * 200 + 64


def test_sorted_classes_are_mixed_as_by_the_exact_shuffle_and_anew_in_each_epoch():
    def unevenness(loader):
        return np.mean(
            [np.abs(np.bincount(b["y"], minlength=10) / b.blen - 0.1).sum() for b in loader]
        )

    data = chunked()[1]
    loader = data.loader(250, rng=0)
    assert unevenness(loader) <= unevenness(data.load().loader(250, rng=0))
    assert len(set(rows_of(loader)[0]) & set(rows_of(loader)[0])) < 50


def test_auto_is_exact_on_arrays_and_true_is_the_same_for_any_source():
    data = chunked(1000)[1]
    exact = rows_of(data.load().loader(64, rng=0))
    with pytest.warns(SkdsWarning, match="shuffle=True needs single rows.* 10 chunks.*to_npy"):
        assert rows_of(data.loader(64, rng=0, shuffle=True)) == exact
    assert (
        rows_of(data.loader(64, rng=0)) == rows_of(data.loader(64, rng=0, shuffle="lanes")) != exact
    )
    assert sorted(flat(rows_of(numbered(999).loader(64, shuffle="lanes")))) == list(range(999))


def test_samplers_say_what_they_cost():
    with pytest.warns(SkdsWarning, match="A sampler needs single rows.* MB.*lanes"):
        chunked()[1].loader(64, sampler=Buckets("y"))


@pytest.mark.heavy
def test_an_exact_shuffle_holds_no_more_than_its_budget(monkeypatch):
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 1 << 20)
    data = DSS.open(parquet("a", table(100_000, width=64), 500))
    rows = np.random.default_rng(0).permutation(100_000)[:1000]
    assert peak_megabytes(lambda: list(data.take(rows).loader(100, shuffle=False))) < 8


def test_a_shuffled_set_is_saved_and_loaded_in_one_reading(monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 8000)
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 8000)
    source, data = chunked()
    data.shuffle(0).to_npy("saved")
    assert data.shuffle(0).load() == DSS.from_npy("saved") == chunked()[1].load().shuffle(0)
    assert source.reads.max() == 2


@pytest.mark.heavy
def test_workers_and_datasets_give_the_loader_s_batches():
    data = DSS.open(parquet("a", table(300), 20))
    expected = rows_of(data.loader(32, rng=0))
    with data.loader(32, rng=0, process={"y": abs}, workers=1) as loader:
        assert rows_of(loader) == expected
    assert [b["row"].numpy().tolist() for b in data.dataset(32, rng=0)] == expected


@pytest.mark.parametrize("chunks", [3, 64, 200])
def test_chunks_that_are_each_sorted_alike_are_mixed_as_by_the_exact_shuffle(chunks):
    """Chunks share a permutation, which must not make their rows come in step."""
    places = np.tile(np.arange(500), chunks)
    data = DSS.open(parquet("a", dict(place=places), 500))

    def distinct(data):
        batches = data.loader(256, rng=0, drop_remainder=True)
        return np.mean([len(np.unique(batch["place"])) for batch in batches])

    assert distinct(data) > 0.97 * distinct(DSS(place=places))
