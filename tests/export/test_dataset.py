import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import psutil
import pytest
import tensorflow as tf
from helpers import SHARES, assert_aligned, each_kind, flat, numbered, rows_of, workers_of

from skds import DSS, Buckets, Ragged, budgets


def elements(dataset):
    return list(dataset.as_numpy_iterator())


@each_kind
def test_the_sides_of_a_split_stay_fixed_and_each_pass_is_fresh(kind):
    data = kind(numbered(100)).split(SHARES, rng=0)
    for part in SHARES:
        dataset = data[part].dataset(16, 0)
        passes = [flat(rows_of(dataset)) for _ in range(3)]
        assert all(sorted(rows) == list(data[part, "row"]) for rows in passes)
        assert len(set(map(tuple, passes))) == 3


def test_a_pass_is_whole_when_long_rows_divide_a_block(monkeypatch):
    monkeypatch.setattr(budgets, "BLOCK_BYTES", 2000)
    rows = [np.full(400 if 20 < i < 30 else 1, i) for i in range(203)]
    data = DSS(row=np.arange(203), hits=rows).lazy().pad("hits", 2, mask=False)
    batches = elements(data.dataset(4, shuffle=False))
    assert flat(batch["row"].tolist() for batch in batches) == list(range(203))
    assert all((batch["hits"][:, 0] == batch["row"]).all() for batch in batches)


def test_a_large_set_gives_the_loaders_batches():
    data = numbered(300_007)
    batches = elements(data.dataset(999, 3))
    assert rows_of(batches) == rows_of(data.loader(999, rng=3))
    assert_aligned(DSS.concatenate(*batches))


def test_the_first_batch_of_sorted_classes_is_mixed():
    assert 35 < elements(DSS(y=np.repeat([0, 1], 500)).dataset(100, 0, x="y"))[0].sum() < 65


@pytest.mark.parametrize("options", [{}, {"process": {"y": abs}}])
def test_the_tail(options):
    kept, dropped = (numbered(10).dataset(4, drop_remainder=d, **options) for d in (False, True))
    assert (len(kept), len(dropped)) == (3, 2)
    assert sorted(flat(rows_of(kept))) == list(range(10))
    assert dropped.element_spec["x"].shape == (4, 2)
    endless = numbered(10).dataset(4, repeat=True, **options)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert list(map(len, rows_of(endless.take(6)))) == [4, 4, 2] * 2


def test_sets_built_in_different_orders_concatenate_unswapped():
    first, second = DSS(a=[1], b=[2]).dataset(1), DSS(b=[2], a=[1]).dataset(1)
    assert elements(first.concatenate(second)) == [{"a": 1, "b": 2}] * 2


def test_structures():
    data = DSS(inputs=dict(a=[1], b=[2]), target=dict(t=[3]), w=[4], id=np.array([{}, {}]))
    assert elements(data.dataset(1, x="inputs", y="target", w="w")) == [({"a": 1, "b": 2}, 3, 4)]
    by_position = data.dataset(1, x=[("inputs", "b"), "w"], y={"p": "w", "q": ("target", "t")})
    assert elements(by_position) == [((2, 4), {"p": 4, "q": 3})]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">f8").reshape(3, 2),
        np.arange(3, dtype=">i2"),
        np.asfortranarray(np.arange(6).reshape(3, 2)),
        np.arange(12)[::-4],
        np.broadcast_to(np.arange(2), (3, 2)),
        np.array([True, False, True]),
        np.arange(3, dtype="float16"),
        np.zeros((0, 2)),
    ],
)
@each_kind
def test_unusual_arrays_keep_their_values(array, kind):
    assert flat(rows_of(kind(DSS(row=array)).dataset(2, shuffle=False))) == array.tolist()


@pytest.mark.parametrize(
    ("array", "remedy"),
    [
        (np.array(["2020"], "M8[D]"), "int64"),
        (np.zeros(1, "i4,f4"), "each field"),
        (np.ma.array([1], mask=[1]), "filled"),
        (np.array([{}]), "process="),
    ],
)
def test_arrays_that_no_tensor_holds_are_refused(array, remedy):
    with pytest.raises(TypeError, match=f"{{'odd'}}.*{remedy}"):
        DSS(odd=array).dataset(1)


def test_text_is_not_cut():
    data = DSS(row=np.arange(1, 5), text=["é", "b", "c", "dd"])
    batches = elements(data.dataset(2, shuffle=False, process={"row": lambda n: "a" * n}))
    assert flat(rows_of(batches)) == [b"a", b"aa", b"aaa", b"aaaa"]
    assert elements(data.dataset(4, x="text", shuffle=False))[0][0].decode() == "é"


@each_kind
def test_ragged_entries_become_ragged_tensors(kind):
    jets = [[1.0, 2.0], [], [3.0], [4.0], [5.0]]
    dataset = kind(DSS(jets=Ragged.from_rows(jets))).dataset(2, x="jets", shuffle=False)
    assert flat(batch.to_list() for batch in dataset) == jets


def test_a_shape_that_varies_needs_a_spec():
    data, options = DSS(n=[1, 1, 2, 3]), dict(x="n", shuffle=False, process={"n": np.ones})
    with pytest.raises(tf.errors.OpError, match="specs="):
        list(data.dataset(2, **options))
    specs = {"n": tf.RaggedTensorSpec([None, None], tf.float64)}
    lengths = [batch.row_lengths().numpy() for batch in data.dataset(2, specs=specs, **options)]
    assert flat(lengths) == [1, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"process": {"y": abs}}])
def test_a_rank_with_no_share_of_the_tail_still_takes_the_step(options):
    dataset = numbered(9).dataset(4, shuffle=False, shard=(1, 2), **options)
    assert (len(dataset), rows_of(dataset)) == (3, [[2, 3], [6, 7], []])


def test_loader_options_give_the_loaders_batches():
    options = dict(
        rng=0,
        sampler=Buckets("y"),
        steps_per_epoch=3,
        process={"y": lambda y: y + 1},
        transform=lambda batch, rng: batch | {"noise": rng.uniform(size=batch.blen)},
        index="i",
        cast_floats="float32",
    )
    loader, dataset = (
        numbered(20).loader(4, **options),
        numbered(20).dataset(4, workers=2, **options),
    )
    for _ in range(2):
        assert list(map(DSS, elements(dataset))) == list(loader)
    del dataset
    gc.collect()
    assert not workers_of()


def test_a_loaders_dataset_counts_resumes_and_replays():
    expected = rows_of(flat([numbered(10).loader(2, rng=0)] * 3))
    first, second = numbered(10).loader(2, rng=0), numbered(10).loader(2, rng=0)
    assert rows_of(first.dataset().take(3)) == expected[:3]
    second.load_state_dict(first.state_dict())
    dataset = second.dataset()
    assert (len(dataset), rows_of(dataset)) == (5, expected[3:5])
    second.replay([0, 0])
    assert rows_of(dataset) + rows_of(dataset) == [[0, 0], *expected[5:14]]


def test_iterators_are_independent_and_a_spare_one_takes_no_epoch():
    dataset, loader = numbered(6).dataset(2, 0), numbered(6).loader(2, rng=0)
    iter(dataset)
    first, second = zip(*zip(dataset, dataset, strict=True), strict=True)
    assert (rows_of(first), rows_of(second)) == (rows_of(loader), rows_of(loader))


def test_an_abandoned_iterator_ends_its_workers():
    dataset = numbered(50).dataset(2, process={"y": abs}, workers=1)
    batches = iter(dataset)
    next(batches)
    assert workers_of()
    del batches
    assert not workers_of()
    assert len(rows_of(dataset)) == 25


def test_an_iterator_outlives_its_dataset():
    iterator = iter(numbered(4).dataset(2, shuffle=False).map(lambda batch: batch["row"]))
    gc.collect()
    assert [rows.numpy().tolist() for rows in iterator] == [[0, 1], [2, 3]]


@pytest.mark.heavy
def test_exporting_again_and_again_leaks_nothing():
    def export():
        x = np.ones((2000, 128))
        batches = iter(DSS(x=x).dataset(200, 0, x="x"))
        for _ in range(3):
            next(batches)
        return weakref.ref(x)

    def usage():
        gc.collect()
        process = psutil.Process()
        if psutil.POSIX:
            held = threading.active_count(), process.num_fds()
        else:  # where Python goes on counting TensorFlow's threads after they have ended
            held = process.num_threads(), process.num_handles()
        return np.array([process.memory_info().rss, *held])

    for _ in range(20):
        export()
    before = usage()
    sources = [export() for _ in range(200)]
    allowed = [2, 0] if psutil.POSIX else [20, 20]  # the system's own counts vary
    assert (usage() - before <= [40e6, *allowed]).all()  # the sources come to 400 MB
    assert sum(source() is not None for source in sources) == 0


def test_chunks_give_the_loaders_rows_whatever_is_exported():
    data = DSS(row=np.arange(5000), wide=np.zeros((5000, 100)))
    exported = elements(data.dataset(64, 0, x="row", shuffle="chunks"))
    assert flat(exported) == flat(rows_of(data.loader(64, rng=0, shuffle="chunks")))


def test_batches_of_any_sizes_and_widths_cross_together():
    reused = np.zeros(8, int)

    def vary(batch, rng):
        kept = batch["row"][rng.uniform(size=batch.blen) < 0.3]
        reused[:] = batch["row"][0]
        wide = np.tile(kept[:, None], rng.integers(4))
        return {
            "row": kept,
            "wide": wide,
            "jets": Ragged(kept, range(len(kept) + 1)),
            "same": reused,
        }

    specs = {"wide": tf.TensorSpec([None, None], tf.int64)}
    loader = numbered(800).loader(8, rng=0, transform=vary)
    for ours, theirs in zip(
        numbered(800).dataset(8, 0, transform=vary, specs=specs), loader, strict=False
    ):
        assert ours["jets"].to_list() == theirs["jets"].tolist()
        assert all(np.array_equal(ours[name], theirs[name]) for name in ("row", "wide"))
    batches = elements(numbered(800).dataset(8, x="same", shuffle=False, transform=vary))
    assert [batch[0] for batch in batches] == list(range(0, 800, 8))


def test_an_error_comes_after_the_batches_before_it():
    process = {"row": lambda row: row + 0 // (int(row) - 12)}
    batches = iter(numbered(99).dataset(1, x="row", shuffle=False, process=process))
    assert [int(next(batches)[0]) for _ in range(12)] == list(range(12))
    with pytest.raises(tf.errors.OpError, match="row 12"):
        next(batches)


@pytest.mark.parametrize("options", [{}, {"process": {"y": abs}}])
def test_a_loaders_dataset_is_as_exact_as_its_loop(options):
    def run(loader, passes):
        for batch in islice((batch for _ in range(9) for batch in passes), 250):
            rows = np.asarray(batch["row"])
            loader.replay(rows[rows % 7 == 0])
            yield rows.tolist(), loader.state_dict()

    first, second = (numbered(402).loader(4, rng=0, **options) for _ in range(2))
    assert list(run(first, first.dataset())) == list(run(second, second))


def test_a_loaders_dataset_yields_to_a_newer_loop():
    loader = numbered(400).loader(2, rng=0)
    stale = iter(loader.dataset())
    next(stale), next(stale)
    assert list(loader) == list(numbered(400).loader(2, rng=0, initial_epoch=1))
    with pytest.raises(tf.errors.OpError, match="newer loop"):
        next(stale)


@pytest.mark.parametrize("is_dataset", [False, True])
@pytest.mark.parametrize("stalled_batch", [0, 1, 6])
def test_a_batch_that_an_older_loop_is_making_does_not_move_a_newer_one(is_dataset, stalled_batch):
    calls, has_stalled, may_go_on = count(), threading.Event(), threading.Event()

    def stall_once(batch, rng):
        if next(calls) == stalled_batch + is_dataset:  # A dataset first makes an example.
            has_stalled.set()
            may_go_on.wait(20)
        return batch

    loader = numbered(60).loader(2, rng=0, transform=stall_once)
    passes = loader.dataset() if is_dataset else loader
    with ThreadPoolExecutor(1) as thread:
        older = thread.submit(rows_of, passes)
        assert has_stalled.wait(20)
        newer = iter(passes)
        rows = rows_of(islice(newer, 3))
        may_go_on.set()
        assert "newer loop" in str(older.exception())
    assert sorted(flat(rows + rows_of(newer))) == list(range(60))
    assert loader.step == 0


def test_batches_are_the_same_without_the_private_classes_of_tf_data(monkeypatch):
    def batches():
        dataset = DSS(hits=[[1], [2, 3], [], [4]] * 9).dataset(4, x="hits", rng=0)
        return [batch.to_list() for batch in dataset]

    expected, plain_map, maps = batches(), tf.data.Dataset.map, []
    monkeypatch.setattr("skds.export.tfdata._INLINE_MAP", ("tensorflow.moved", "_MapDataset"))
    monkeypatch.setattr(tf.data.Dataset, "map", lambda *given: maps.append(1) or plain_map(*given))
    assert batches() == expected
    assert maps


@pytest.mark.parametrize("through_loader", [False, True])
@pytest.mark.parametrize("uneven_share", [0, 0.05, 1])
def test_a_transform_may_give_each_entry_any_number_of_rows(uneven_share, through_loader):
    def cut(batch, rng):
        is_uneven = batch["a"][0] > 0 and rng.random() < uneven_share
        first, second = rng.integers(5, size=2)
        return DSS(a=batch["a"][:first], b=batch["b"][: second if is_uneven else first])

    data = DSS(a=np.arange(1200), b=np.arange(2400.0).reshape(-1, 2))
    options = dict(shuffle=False, transform=cut)
    expected = list(data.loader(4, rng=0, **options))
    loader = data.loader(4, rng=0, **options)
    batches = elements(loader.dataset() if through_loader else data.dataset(4, 0, **options))
    assert [DSS(batch) for batch in batches] == expected


def test_an_entry_that_only_later_batches_have_is_not_dropped():
    def late(batch, rng):
        return batch | {"z": batch["x"]} if batch["x"][0] else batch

    data, options = DSS(x=np.arange(4)), dict(shuffle=False, transform=late)
    with pytest.raises(tf.errors.OpError, match="in a later batch but was not in the first"):
        elements(data.dataset(2, **options))
    assert len(elements(data.dataset(2, x="x", **options))) == 2


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_empty_batches_come_in_their_places(seed):
    rng = np.random.default_rng(seed)
    is_kept = (rng.random(60) < 0.5).repeat(rng.integers(1, 40, 60))
    data = DSS(row=np.arange(len(is_kept)))
    dataset = data.dataset(4, shuffle=False, transform=lambda b, rng: b.take(is_kept[b["row"]]))
    expected = [
        [r for r in range(i, i + 4) if r < data.blen and is_kept[r]] for i in data["row"][::4]
    ]
    assert [batch["row"].tolist() for batch in elements(dataset)] == expected
