"""Fused groups, stratified classes and samplers on chunked files, against plain counts."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import each_kind, flat, peak_megabytes, rows_of
from writers import parquet, table

from skds import DSS, Buckets, ByLength, Proportional, Quotas, SkdsWarning, budgets
from skds.columns import requests
from skds.formats.base import FileSource


@pytest.fixture
def decoded(monkeypatch):
    """How many rows of each column have been decoded."""
    counts, read = Counter(), FileSource.read

    def counting(self, names, runs):
        counts.update({name[0]: sum(map(len, runs)) for name in names})
        return read(self, names, runs)

    monkeypatch.setattr(FileSource, "read", counting)
    monkeypatch.setattr(budgets, "LANE_WINDOW_BYTES", 40_000)
    monkeypatch.setattr(budgets, "LANE_CHUNK_BYTES", 60_000)
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 0)
    return counts


def fused(sizes, chunk=200, width=2):
    firsts = np.cumsum([0, *sizes])
    paths = {
        f"g{i}": parquet(f"g{i}", table(n, firsts[i], width), chunk) for i, n in enumerate(sizes)
    }
    return DSS.open(paths).fuse(*paths, label="group")


def labelled(labels, **more):
    return DSS.open(parquet("a", table(len(labels)) | dict(y=labels, **more), 200))


def assert_even(batches, name):
    """In any run of batches from the start, each class is within a few rows of its share."""
    counts = np.array([np.bincount(batch[name], minlength=99) for batch in batches]).cumsum(axis=0)
    expected = np.outer(counts.sum(axis=1), counts[-1]) / counts[-1].sum()
    assert np.abs(counts - expected).max() < 7


@pytest.mark.parametrize("sizes", [(10_000, 100), (10_000, 10), (3000, 1, 700, 41), (150,) * 40])
def test_each_fused_group_is_spread_over_the_epoch_and_decoded_once(sizes, decoded):
    data = fused(sizes).split({"train": 0.9, "valid": 0.1}, rng=0)["train"]
    loader = data.loader(128, rng=0)
    first = list(loader)
    assert decoded["x"] <= 1.05 * sum(sizes)
    assert_even(first, "group")
    assert sorted(flat(rows_of(first))) == data["row"][:].tolist()
    assert rows_of(loader) != rows_of(first)


@pytest.mark.parametrize("is_fused_first", [True, False])
def test_groups_that_were_shuffled_are_spread_too(is_fused_first):
    groups = DSS.open({"a": parquet("a", table(900), 50), "b": parquet("b", table(90, 900), 50)})
    if not is_fused_first:
        groups = groups.shuffle(0, over=["a", "b"])
    data = groups.fuse("a", "b", label="group").shuffle(1)
    batches = list(data.loader(33, rng=0))
    assert {batch["group"].sum() for batch in batches} == {3}
    assert sorted(flat(rows_of(batches))) == list(range(990))


def test_ranks_share_the_batches_and_each_gets_every_large_group(decoded):
    data = fused((8000, 8000))
    whole = rows_of(data.loader(64, rng=0))
    decoded.clear()
    ranks = [list(data.loader(64, rng=0, shard=(rank, 2))) for rank in range(2)]
    assert list(map(flat, zip(*map(rows_of, ranks), strict=True))) == whole
    assert all(12 <= batch["group"].sum() <= 20 for batch in flat(ranks))
    assert decoded["x"] < 1.7 * 16_000


@pytest.mark.heavy
def test_chunks_that_memory_has_no_room_for_wait_on_disk(decoded, monkeypatch):
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 1 << 20)
    for name in ("LOT_BYTES", "BLOCK_BYTES", "PREPARED_AHEAD_BYTES"):
        monkeypatch.setattr(budgets, name, 1 << 20)
    monkeypatch.setattr(budgets, "LANE_WINDOW_BYTES", 1 << 20)
    monkeypatch.setattr(budgets, "LANE_CHUNK_BYTES", 8 << 20)
    data, rows = fused((500,) * 40, 500, 200), []

    def epoch():
        for batch in data.loader(100, rng=0):
            assert (batch["x"][:, 0] == batch["row"]).all()
            rows.extend(batch["row"].tolist())

    assert peak_megabytes(epoch) < 12  # of 16
    assert (sorted(rows), decoded["x"]) == (list(range(20_000)), 20_000)


def test_a_state_resumes_in_the_order_that_it_was_saved_in(decoded):
    data = fused((5000, 50))
    loader = data.loader(64, rng=0)
    batches = iter(loader)
    list(islice(batches, 20))
    resumed = data.loader(64, rng=0)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert rows_of(resumed) == rows_of(batches)
    with pytest.raises(ValueError, match="stratify"):
        data.loader(64, rng=0, stratify="y").load_state_dict(loader.state_dict())


@pytest.mark.parametrize("is_sorted", [True, False])
def test_stratify_spreads_the_classes_of_a_file(is_sorted, decoded):
    labels = np.random.default_rng(0).choice(4, 20_000, p=[0.7, 0.289, 0.01, 0.001])
    batches = list(
        labelled(np.sort(labels) if is_sorted else labels).loader(128, rng=0, stratify="y")
    )
    assert_even(batches, "y")
    assert sorted(flat(rows_of(batches))) == list(range(20_000))
    assert decoded["x"] <= 1.05 * 20_000


@each_kind
def test_stratify_takes_several_columns_of_any_set(kind):
    data = DSS(row=np.arange(600), a=np.arange(600) // 300, b=np.tile(list("uuv"), 200))
    batches = list(kind(data).loader(6, rng=0, stratify=["a", "b"]))
    assert batches == list(data.loader(6, rng=0, stratify=["a", "b"]))
    assert sorted(flat(rows_of(batches))) == list(range(600))
    for batch in batches:
        assert sorted(Counter(zip(batch["a"], batch["b"], strict=True)).values()) == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="stratify= decides"):
        data.loader(6, stratify="a", shuffle=False)


@pytest.mark.parametrize("dtype", [bool, "float32", str])
def test_a_target_that_would_come_in_bursts_is_stratified_unasked(dtype, decoded):
    labels = (np.arange(40_000) < 200).astype(dtype)
    data = labelled(labels).rename({"y": "rare"})

    def batches_with_it(**options):
        dataset = data.dataset(1000, rng=0, x="row", y="rare", **options)
        return sum((rows.numpy() < 200).any() for rows, _ in dataset)

    assert batches_with_it() == 40
    assert batches_with_it(stratify=False) < 30


def test_sorted_classes_in_few_large_chunks_are_all_in_every_batch(decoded):
    data = DSS.open(parquet("a", table(20_000) | dict(y=np.arange(20_000) // 2000), 2000))
    batches = list(data.loader(100, rng=0))
    assert {len(set(batch["y"])) for batch in batches} == {10}
    assert decoded["x"] == 20_000


def test_a_target_that_is_mixed_or_measured_leaves_the_order_alone(decoded):
    rng = np.random.default_rng(0)
    for labels in (rng.integers(3, size=9000), np.sort(rng.random(9000)), np.arange(9000)):
        data = labelled(labels)
        assert rows_of(data.loader(64, rng=0)) == rows_of(data.loader(64, rng=0, stratify=False))


@pytest.mark.parametrize("is_stored", [False, True])
def test_every_rank_gets_its_share_of_every_class(is_stored):
    labels = np.arange(6400) % 64
    data = labelled(labels) if is_stored else DSS(y=labels)
    for rank in range(4):
        seen = flat(rows_of(data.loader(64, rng=0, stratify="y", shard=(rank, 4)), "y"))
        assert np.abs(np.bincount(seen, minlength=64) - 25).max() <= 5


def test_every_rank_gets_its_share_of_a_small_group():
    data = fused((20_000, 200))
    for rank in range(4):
        seen = flat(rows_of(data.loader(64, rng=0, shard=(rank, 4)), "group"))
        assert abs(sum(seen) - 50) <= 8


def test_an_order_does_not_depend_on_the_columns_that_are_read(decoded):
    data = labelled(np.arange(30_000) % 3)
    expected = rows_of(data.loader(64, rng=0))
    wider = data.define("wide", lambda x: np.tile(x, 50), "x")
    for other, options in [(data.only("row"), {}), (wider, {"cast_floats": "f2", "index": "i"})]:
        assert rows_of(other.loader(64, rng=0, **options)) == expected


def test_each_row_is_computed_once_and_rows_that_were_cut_never(decoded):
    seen = []
    data = labelled(np.arange(9000) % 10).filter(lambda y: y < 3, "y")
    data = data.define("twice", lambda row: seen.append(row) or 2 * row, "row")
    loader = data.loader(64, rng=0)
    seen.clear()
    assert all((batch["twice"] == 2 * batch["row"]).all() for batch in loader)
    assert sorted(np.concatenate(seen)) == data["row"][:].tolist()
    assert all((np.diff(rows) > 0).all() for rows in seen)


def test_windows_are_cut_from_held_rows_and_not_held_themselves():
    windows = labelled(np.arange(40_000)).only("row", "y").windows(500, horizon={"y": 1})

    def epoch():
        for batch in windows.loader(50, rng=0):
            assert (batch["row"][:, [0, -1]] == batch["y"][:, None] - [500, 1]).all()

    assert peak_megabytes(epoch) < 130  # All windows would take 158.


def test_patches_of_windows_and_their_targets_hold_the_frames_once(decoded, monkeypatch):
    frames = np.arange(600 * 64 * 64, dtype="f4").reshape(600, 64, 64)
    DSS(heat=frames).to_hdf5("a.h5")
    data = DSS.open("a.h5").windows(3, horizon={"y": ("heat", 1)}).patches(["heat", "y"], 32)
    held, gathered = [], requests.gathered
    monkeypatch.setattr(requests, "gathered", lambda *a: held.append(made := gathered(*a)) or made)
    for batch in data.loader(200, rng=0):
        assert (batch["y"] - batch["heat"][:, 0] == 3 * 64 * 64).all()
    assert 600 <= sum(map(len, held)) < 700


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_function_that_changes_its_input_gets_a_copy_where_a_stack_would_borrow(shuffle):
    def doubled(a):
        a *= 2
        return a

    values = np.arange(500, dtype="f4")
    data = DSS.open(parquet("a", dict(a=values, b=-values, c=values), 500))
    data = data.define("twice", doubled, "c", check=False).stack(["a", "b"], keep=True)
    for batch in data.loader(50, rng=0, shuffle=shuffle and "auto"):
        assert (batch["x"] == batch["twice"][:, None] * [0.5, -0.5]).all()
        assert all(column.flags.writeable for column in batch.values())


def test_a_light_column_in_one_long_chunk_is_decoded_at_most_twice(decoded, monkeypatch):
    monkeypatch.setattr(budgets, "LOT_BYTES", 1)
    data = labelled(np.arange(9000) % 3)
    data["score"] = DSS.open(parquet("friend", dict(score=np.arange(9000, dtype="i2")), 9000))[
        "score"
    ]
    loader = data.loader(64, rng=0)
    assert all((batch["score"] == batch["row"]).all() for batch in loader)
    assert decoded["score"] <= 2 * 9000


@pytest.mark.parametrize("pinned", [0, 1 << 20])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_quotas_in_lanes(is_sorted, pinned, decoded, monkeypatch):
    monkeypatch.setattr(budgets, "PINNED_BYTES", pinned)
    labels = np.random.default_rng(0).choice(3, 12_000, p=[0.9, 0.05, 0.05])
    labels = np.sort(labels) if is_sorted else labels
    loader = labelled(labels).loader(
        40, rng=0, sampler=Quotas("y", {0: 30, 1: 10}), shuffle="lanes"
    )
    decoded.clear()
    batches = [*loader, *loader]
    assert {tuple(np.bincount(batch["y"])) for batch in batches} == {(30, 10)}
    assert (is_sorted and not pinned) or decoded["x"] < 24_000
    for label in (0, 1):  # No row comes again before all have come.
        counts = np.zeros(len(labels), int)
        for batch in batches:
            assert (batch["y"] == labels[batch["row"]]).all()
            np.add.at(counts, batch["row"], 1)
            assert np.ptp(counts[labels == label]) <= 1


@pytest.mark.parametrize("shuffle", ["lanes", "auto"])
def test_quotas_take_columns_shares_and_names(shuffle):
    data = fused((900, 300))
    data = data if shuffle == "lanes" else data.load()
    sampler = Quotas(["group", "y"], {("g0", 0): 0.35, (0, 2): 0.15, ("g1", 1): 0.5})
    batches = list(data.loader(10, rng=0, sampler=sampler, shuffle=shuffle))
    found = np.array([np.bincount(3 * b["group"] + b["y"], minlength=6) for b in batches])
    assert np.abs((found - [3.5, 0, 1.5, 0, 5, 0]).cumsum(axis=0)).max() <= 2
    for quotas, message in [({"g2": 1.0}, "only 'g0', 'g1'"), ({"g0": 0.5}, "as shares to 1")]:
        with pytest.raises(ValueError, match=message):
            data.loader(10, sampler=Quotas("group", quotas), shuffle=shuffle)


def test_buckets_in_lanes(decoded):
    data = labelled(np.arange(6000) ** 2 / 6000)
    for batch in data.loader(
        60, rng=0, sampler=Buckets("y", bins=[0, 60, 600, 6000]), shuffle="lanes"
    ):
        assert np.histogram(batch["y"], [0, 60, 600, 6000])[0].tolist() == [20] * 3


@pytest.mark.parametrize("label_bytes", [0, 1 << 20])
def test_proportional_in_lanes(label_bytes, decoded, monkeypatch):
    monkeypatch.setattr(budgets, "LABEL_BYTES", label_bytes)
    weights = np.random.default_rng(0).choice([0, 1.0, 4.0], 6000) * np.repeat([1, 0, 3], 2000)
    loader = labelled(weights).loader(100, rng=0, sampler=Proportional("y"), shuffle="lanes")
    counts = np.bincount(flat(flat(rows_of(loader)) for _ in range(5)), minlength=6000)
    expected, is_drawn = 30_000 * weights / weights.sum(), weights > 0
    assert not counts[~is_drawn].any()
    assert 0.9 < np.mean((counts - expected)[is_drawn] ** 2 / expected[is_drawn]) < 1.1
    assert decoded["x"] <= 5 * 4000


def test_by_length_in_lanes(decoded):
    data = labelled(np.random.default_rng(0).integers(1, 200, 6010))
    batches = list(data.loader(20, rng=0, sampler=ByLength("y"), shuffle="lanes"))
    assert sorted(flat(rows_of(batches))) == list(range(6010))
    assert sum(b["y"].sum() for b in batches) > 0.9 * sum(b["y"].max() * b.blen for b in batches)
    assert decoded["x"] <= 1.05 * 6010


def test_an_epoch_that_decodes_far_more_than_it_gives_names_cached(monkeypatch):
    monkeypatch.setattr(budgets, "WASTED_EPOCH_BYTES", 1000)
    few = labelled(np.arange(2000) % 10).filter(lambda y: y == 0, "y")
    with pytest.warns(SkdsWarning, match=r"2,000 stored rows to give 200.*cached\(dir\)"):
        few.loader(10)


@pytest.mark.parametrize("finish", ["load", "to_disk", "to_npy", "cached"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_shared_input_is_computed_once(finish, is_shuffled, decoded, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 20_000)
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 20_000)
    seen = []
    data = labelled(np.arange(3000)).define("shared", lambda x: seen.append(len(x)) or x[:, 0], "x")
    for i in range(5):
        data = data.define(f"d{i}", lambda shared, i=i: shared + i, "shared")
    data = data.shuffle(0) if is_shuffled else data
    seen.clear()
    decoded.clear()
    result = getattr(data, finish)(*["out"][: finish != "load"]) or DSS.from_npy("out")
    assert (sum(seen), decoded["x"]) == (3000, 3000)
    assert (result["d4"] == result["row"] + 4).all()


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_stored_columns_are_cut_before_they_are_stacked(dtype):
    values = np.random.default_rng(0).normal(size=(900, 3))
    values[5, 1] = 1e300  # which is cut before it would have to fit
    columns = dict(row=np.arange(900), a=values[:, 0], b=values[:, 1], c=values[:, 2].astype("f4"))
    paths = [parquet(f"f{i}", DSS(columns).take(slice(i, i + 300)), 70) for i in (0, 300, 600)]
    data = DSS.open({"u": paths[:2], "v": paths[2]}).filter(lambda b: b < 9, "b").fuse("u", "v")
    for batch in data.stack(["c", "a", "b"], dtype=dtype).loader(64, rng=0):
        expected = np.column_stack([columns[name][batch["row"]] for name in "cab"]).astype(dtype)
        np.testing.assert_array_equal(batch["x"], expected, strict=True)


@pytest.mark.parametrize(("chunks", "world"), [(8, 2), (60, 8)])
def test_every_rank_gets_both_classes_of_a_sorted_file(chunks, world):
    rows = np.arange(500 * chunks)
    data = DSS.open(parquet("a", dict(y=2 * rows // len(rows)), 500))
    for rank in range(world):
        loader = data.loader(128, rng=0, shard=(rank, world))
        for _ in range(3):
            assert np.concatenate([b["y"] for b in loader]).mean() == pytest.approx(0.5, abs=0.03)
