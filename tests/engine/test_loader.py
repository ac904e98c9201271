import json
import re
from itertools import islice

import numpy as np
import pytest
from helpers import KINDS, assert_aligned, each_kind, flat, numbered, rows_of
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, Buckets, ProcessingError, Proportional, Quotas, RandomFlip, training_only
from skds.engine.options import LoaderOptions, Options
from skds.engine.orders import exact

ORDERS = {
    "exact": {},
    "in order": {"shuffle": False},
    "chunks": {"shuffle": "chunks"},
    "steps": {"steps_per_epoch": 3},
    "buckets": {"sampler": Buckets("y")},
    "quotas": {"sampler": Quotas("y", {0: 1, 1: 2, 2: 3})},
    "weights": {"sampler": Proportional("row")},
}
each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


@given(st.integers(0, 60), st.integers(1, 70), st.sampled_from([True, False, "chunks"]))
def test_an_epoch_has_each_row_once_for_every_kind(count, size, shuffle):
    loaders = [
        kind(numbered(count)).loader(size, rng=0, shuffle=shuffle) for kind in KINDS.values()
    ]
    for _ in range(2):
        first, *others = (list(loader) for loader in loaders)
        assert all(other == first for other in others)
        assert sorted(flat(rows_of(first))) == list(range(count))
        assert len(first) == len(loaders[0]) == -(-count // size)
        for batch in first:
            assert_aligned(batch)


def test_a_seed_keeps_its_order_and_neighbouring_seeds_share_no_epoch():
    zero, one = (numbered(10).loader(10, rng=seed) for seed in (0, 1))
    epochs = [flat(rows_of(loader)) for loader in (zero, zero, one, one)]
    assert epochs[0] == [6, 0, 7, 4, 1, 9, 5, 3, 2, 8]
    assert len(set(map(tuple, epochs))) == 4


@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_millions_of_sorted_rows_are_mixed_and_complete(shuffle):
    count = 5_000_011
    epoch = np.concatenate([b["r"] for b in DSS(r=np.arange(count)).loader(1000, shuffle=shuffle)])
    assert (np.bincount(epoch, minlength=count) == 1).all()
    shares = (epoch[:3_000_000].reshape(-1, 1000) < count / 2).mean(axis=1)
    assert abs(shares.mean() - 0.5) < 0.01
    assert shares.std() < 0.02  # 0.016 for a perfect shuffle


def test_a_billion_rows_need_no_stored_permutation():
    rows = exact.feistel(np.arange(100_000), 10**9, np.random.default_rng(0))
    assert len(set(rows.tolist())) == 100_000
    assert abs(np.corrcoef(rows[1:], rows[:-1])[0, 1]) < 0.02
    assert abs(np.histogram(rows, 10, (0, 10**9))[0] - 10_000).max() < 500


@each_kind
def test_batches_are_the_callers_to_keep_and_change(kind):
    data = kind(numbered(9))
    for batch in data.loader(4, shuffle=False):
        batch["x"] += 1
    assert_aligned(data)


def test_steps_per_epoch_carries_the_cursor_over():
    loader = numbered(10).loader(2, steps_per_epoch=3)
    rows = flat(flat(rows_of(loader)) for _ in range(4))
    assert len(rows) == 24
    assert sorted(rows[:10]) == sorted(rows[10:20]) == list(range(10))


def test_process_and_transform():
    def add_and_drop(batch, rng):
        return batch.drop("x") | {"half": batch["y"] / 2}

    process = {"row": lambda row: "a" * row, "y": lambda y: y + 1}
    options = dict(process=process, transform=add_and_drop, cast_floats="float16", index="i")
    first, second = numbered(4).loader(2, shuffle=False, **options)
    assert second == DSS(row=["aa", "aaa"], y=[3, 1], half=[1.5, 0.5], i=[2, 3])
    assert (first["half"].dtype, first["y"].dtype) == ("float16", "int64")


def test_values_that_do_not_stack_stay_lists():
    (batch,) = numbered(3).loader(3, shuffle=False, process={"row": np.ones, "y": lambda y: {1: y}})
    assert [len(item) for item in batch["row"]] == [0, 1, 2]
    assert isinstance(batch["row"], list)
    assert batch["y"] == [{1: 0}, {1: 1}, {1: 2}]


def test_inference_is_in_order_with_its_tail_and_no_training_transform():
    transform = [training_only(lambda batch, rng: {}), lambda batch, rng: batch.only("row")]
    loader = numbered(5).loader(
        2, training=False, drop_remainder=True, sampler=Buckets("y"), transform=transform
    )
    assert list(loader) == [DSS(row=[0, 1]), DSS(row=[2, 3]), DSS(row=[4])]


def test_a_failure_names_the_source_row_and_keeps_its_cause():
    with pytest.raises(ProcessingError, match="row 7 of {'row'}") as caught:
        list(numbered(9, first=10).loader(4, process={"row": lambda row: 1 // (int(row) - 17)}))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.heavy
def test_flips_are_joint_per_row_fresh_and_the_same_with_workers():
    image = np.tile(np.arange(3), (128, 2, 1))
    data = DSS(image=image, mask=image == 0)
    options = dict(rng=0, transform=RandomFlip("image", "mask"))
    with data.loader(32, workers=4, **options) as parallel:
        inline = data.loader(32, **options)
        batches = flat([inline] * 3)
        assert flat([parallel] * 3) == batches
    draws = {tuple(batch["image"][:, 0, 0]) for batch in batches}
    assert len(draws) == 12
    assert all(set(draw) == {0, 2} for draw in draws)
    assert all((batch["mask"] == (batch["image"] == 0)).all() for batch in batches)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shufle": False}, "Did you mean 'shuffle'"),
        ({"shuffle": "yes"}, "chunks"),
        ({"process": {"z": abs}}, "No entry has the tags {'z'}"),
        ({"index": "row"}, "exists already"),
        ({"shard": (0, 2)}, "shared seed"),
        ({"shard": (2, 2), "rng": 0}, "rank < world"),
        ({"cache": True}, "process="),
        ({"sampler": Quotas("y", {0: 1})}, "sum to the batch size 4"),
        ({"sampler": Quotas("y", {7: 4})}, "no row with the value 7"),
        ({"sampler": Buckets("row", bins=[0, 5])}, "outside the bins"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        numbered(9).loader(4, **options)


class TestSamplers:
    def test_buckets_are_even_skip_empty_bins_and_cycle(self):
        angle = np.repeat([0.1, 0.5, 2.9], [100, 15, 5])
        sampler = Buckets("angle", bins=np.linspace(0, 3, 11))
        loader = DSS(angle=angle).loader(12, sampler=sampler, index="row")
        batches = flat([loader] * 3)
        assert all((np.unique(b["angle"], return_counts=True)[1] == 4).all() for b in batches)
        rows = np.concatenate([batch["row"] for batch in batches])
        assert sorted(rows[rows < 100][:100]) == list(range(100))
        assert (np.sort(rows[rows >= 115].reshape(-1, 5)) == np.arange(115, 120)).all()

    def test_buckets_follow_another_set(self):
        loader = numbered(90).loader(90, sampler=Buckets("y", like=DSS(y=[0, 2, 2, 9])))
        assert np.bincount(next(iter(loader))["y"]).tolist() == [30, 0, 60]

    def test_quotas_hold_in_every_batch(self):
        loader = numbered(20).loader(6, sampler=Quotas("y", {0: 5, 2: 1}))
        assert {tuple(np.bincount(batch["y"])) for batch in flat([loader] * 2)} == {(5, 0, 1)}

    def test_draws_follow_the_weights(self):
        loader = numbered(9000).loader(9000, rng=0, sampler=Proportional("y"))
        assert np.bincount(next(iter(loader))["y"]) == pytest.approx([0, 3000, 6000], abs=150)
        with pytest.raises(ValueError, match="negative"):
            DSS(w=[1, -1, 2]).loader(1, sampler=Proportional("w"))

    def test_rows_outside_the_set_are_refused(self):
        class Careless:
            def bind(self, data, batch_size, seed):
                return lambda epoch: [data.blen]

        with pytest.raises(ValueError, match="Row 3 is outside"):
            numbered(3).loader(1, sampler=Careless())


class TestResuming:
    @pytest.mark.heavy
    def test_what_workers_read_ahead_does_not_count(self):
        def loader():
            return numbered(24).loader(1, process={"y": abs}, workers=2)

        with loader() as first, loader() as second:
            seen = flat(rows_of(islice(first, 5)))
            second.load_state_dict(json.loads(json.dumps(first.state_dict())))
            assert sorted(seen + flat(rows_of(second))) == list(range(24))
            assert (second.epoch, second.step, second.global_step) == (1, 0, 24)

    @each_order
    def test_a_run_with_replays_resumes_from_every_batch(self, order):
        def loader():
            noise = lambda batch, rng: batch | {"noise": rng.uniform(size=batch.blen)}  # noqa: E731
            return numbered(20).loader(6, rng=1, transform=noise, **order)

        def run(loader):
            while loader.epoch < 3:
                for batch in loader:
                    loader.replay(batch["row"][batch["y"] == 1])
                    yield batch, json.dumps(loader.state_dict())

        whole = list(run(loader()))
        assert len(whole) > 3 * len(loader())
        for done, (_, state) in enumerate(whole, 1):
            resumed = loader()
            resumed.load_state_dict(json.loads(state))
            assert list(run(resumed)) == whole[done:]

    def test_replayed_rows_come_once_more_within_the_epoch(self):
        loader, seen = numbered(20).loader(4), []
        for batch in loader:
            if not seen:
                loader.replay([7, 9])
            seen += batch["row"].tolist()
        assert sorted(seen) == sorted([*range(20), 7, 9])

    @pytest.mark.parametrize(
        ("data", "options", "name"),
        [
            (numbered(21), {}, "rows"),
            (numbered(20, first=1), {}, "data"),
            (numbered(20), {"batch_size": 5}, "batch_size"),
            (numbered(20), {"rng": 1}, "seed"),
            (numbered(20), {"sampler": Buckets("y", like=[0, 1])}, "order"),
            (numbered(20), {"sampler": None}, "sampler"),
        ],
    )
    def test_a_state_of_other_data_or_settings_is_refused(self, data, options, name):
        usual = {"batch_size": 4, "rng": 0, "sampler": Buckets("y")}
        state = numbered(20).loader(**usual).state_dict()
        with pytest.raises(ValueError, match=f"its {name} is"):
            data.loader(**usual | options).load_state_dict(state)

    def test_a_loop_left_early_counts_as_an_epoch(self):
        loader = numbered(9).loader(2, rng=0)
        stale = iter(loader)
        next(stale)
        assert list(loader) == list(numbered(9).loader(2, rng=0, initial_epoch=1))
        with pytest.raises(RuntimeError, match="newer loop"):
            next(stale)


class TestShards:
    @each_order
    @pytest.mark.parametrize("process", [None, {"x": np.abs}])
    def test_the_shares_make_up_each_batch(self, order, process):
        options = dict(rng=0, process=process, **order)
        whole = numbered(20).loader(6, **options)
        ranks = [numbered(20).loader(6, shard=(rank, 4), **options) for rank in range(4)]
        for _ in range(2):
            assert [DSS.concatenate(*shares) for shares in zip(*ranks, strict=True)] == list(whole)

    def test_a_state_of_two_ranks_resumes_with_three(self):
        before = numbered(30).loader(6, rng=0, shard=(1, 2))
        list(islice(before, 2))
        ranks = [numbered(30).loader(6, rng=0, shard=(rank, 3)) for rank in range(3)]
        for rank in ranks:
            rank.load_state_dict(before.state_dict())
        steps = [flat(rows_of(shares)) for shares in zip(*ranks, strict=True)]
        assert steps == rows_of(numbered(30).loader(6, rng=0))[2:]

    def test_a_rank_touches_only_its_own_rows(self):
        touched = []
        process = {"row": lambda row: touched.append(row) or row}
        assert (
            flat(rows_of(numbered(12).loader(4, rng=0, shard=(1, 2), process=process))) == touched
        )
        assert len(touched) == 6


def test_the_padding_between_fields_does_not_hinder_resuming():
    def loader(filler):
        records = np.full(20 * 16, filler, "u1").view(np.dtype("i1,f8", align=True))
        records["f0"], records["f1"] = 1, 2
        return DSS(a=dict(x=records), b=dict(x=records)).fuse("a", "b").loader(4, rng=0)

    first, second = loader(0), loader(7)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 9


def test_the_options_are_typed_defaulted_and_documented_alike():
    assert ["batch_size", "rng", *LoaderOptions.__annotations__] == Options.names()
    assert re.findall(r"^ *(\w+) : ", DSS.loader.__doc__, re.MULTILINE) == Options.names()
