"""Work and memory follow the job. These count calls and bytes, never seconds."""

import copy
import cProfile
import pickle
import pstats

import h5py
import numpy as np
import pytest
from helpers import SHARES, numbered, peak_megabytes, posix_only, run_python

from skds import DSS, Buckets, Ragged, budgets


def calls_in(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def groups(count):
    return DSS((f"g{i}", {"x": np.arange(5.0), "w": np.ones(5)}) for i in range(count))


@pytest.mark.parametrize(
    "verb",
    [
        lambda data, names: data.fuse(*names, label="y"),
        lambda data, names: data.split(SHARES, over=names).fuse(*names),
        lambda data, names: data.balanced(*names, weight="w"),
        lambda data, names: data.map(lambda group: group.blen, names),
    ],
)
def test_verbs_are_linear_in_the_groups(verb):
    few, many = (
        calls_in(lambda n=n: verb(groups(n), [f"g{i}" for i in range(n)])) for n in (50, 500)
    )
    assert many < 11 * few


def test_a_batch_of_a_fuse_follows_the_rows_read():
    def calls(count):
        fused = groups(count).lazy().fuse(*(f"g{i}" for i in range(count)))
        fused["x"][:1]  # the first read notes where the parts lie
        return calls_in(lambda: fused["x"][np.array([3, 17, 40])])

    assert calls(1000) < 1.5 * calls(10)


def test_rounds_of_lazy_verbs_are_linear():
    def calls(rounds):
        data = numbered(100).lazy()
        for seed in range(rounds):
            data = data.split({"a": 0.5, "b": 0.5}, rng=seed).balanced("a", "b", weight="w")
            data = data.fuse("a", "b")
        assert sorted(data["row"]) == list(range(100))
        return calls_in(data.load)

    assert calls(40) < 11 * calls(4)


def test_a_long_chain_needs_no_recursion():
    data = DSS(x=np.arange(10.0)).lazy()
    for seed in range(400):
        data = data.shuffle(seed).stack(["x"], "x")
    assert sorted(data.load()["x"].ravel()) == list(range(10))


def consume(batches):
    for _ in batches:
        pass


@pytest.mark.parametrize(
    "work",
    [
        lambda data: data.map_chunks(lambda chunk: {"n": chunk["jets"].lengths}),
        lambda data: data.take(np.arange(data.blen)[::-1]).to_npy("set"),
        lambda data: consume(data.loader(16, shuffle=False)),
    ],
)
@pytest.mark.heavy
def test_a_few_huge_rows_among_small_ones(work):
    lengths = np.repeat([1, 100_000], [300_000, 150])
    jets = Ragged(np.zeros(lengths.sum(), "float32"), np.r_[0, lengths.cumsum()])
    assert peak_megabytes(lambda: work(DSS(jets=jets).lazy())) < 130  # all at once: over 300


def test_a_shuffle_by_chunks_asks_the_disk_for_whole_chunks(monkeypatch):
    asked = []
    monkeypatch.setattr("skds.columns.base.announce", lambda array, rows: asked.append(rows))
    data = DSS(x=np.broadcast_to(np.int8(0), (100_000, 3000)))
    assert sum(batch.blen for batch in data.loader(128, rng=0, shuffle="chunks")) == 100_000
    runs = sum(np.count_nonzero(np.diff(np.sort(rows)) > 1) for rows in asked)
    assert 500 < runs < 1500  # a chunk has 87 of these rows


def test_chunks_of_wide_rows():
    data = DSS(x=np.broadcast_to(np.int8(0), (200, 3_000_000)))
    assert peak_megabytes(lambda: consume(data.loader(2, shuffle="chunks"))) < 130


def test_buckets_of_many_classes():
    data = DSS(y=np.arange(4000) // 2)
    assert peak_megabytes(lambda: consume(data.loader(100, sampler=Buckets("y")))) < 10


@pytest.mark.heavy
def test_groups_of_long_ids(monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 2 << 20)  # so that what each row takes counts most
    numbers = np.random.default_rng(0).integers(50_000, size=400_000)
    ids = np.char.add("é-7c9e6679-7425-40de-944b-e07fc", numbers.astype("U5"))
    data = DSS(id=ids, rank=np.unique(ids, return_inverse=True)[1]).lazy()
    assert peak_megabytes(lambda: data.split(SHARES, group="id", rng=0)) < ids.nbytes / 2e6
    assert data.split(SHARES, group="id", rng=0) == data.split(SHARES, group="rank", rng=0)


def test_another_librarys_array_is_read_where_asked():
    class Counting:
        shape, dtype, rows_read = (1_000_000, 8), np.dtype("int64"), 0

        def __getitem__(self, rows):
            numbers = np.arange(*rows.indices(self.shape[0]))
            self.rows_read += len(numbers)
            return np.repeat(numbers[:, None], 8, axis=1)

    data = DSS(x=Counting())
    assert data.blen == 1_000_000
    assert "lazy" in repr(data)
    assert data.take([900_000, 5, 70_000, 5])["x"][:, 0].tolist() == [900_000, 5, 70_000, 5]
    assert data["x"].rows_read == 3


def test_an_h5py_dataset_is_an_entry():
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset(
            "x", data=numbered(500)["x"], chunks=(64, 2), compression="lzf"
        )
        data = numbered(500) | {"x": dataset}
        assert data.split(SHARES, rng=0) == numbered(500).split(SHARES, rng=0)
        assert type(data.load()["x"]) is np.ndarray


@posix_only
def test_absurd_sizes_are_refused_at_once():
    code = """
        import resource, numpy as np, skds
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        data, huge = skds.DSS(x=np.arange(10), jets=[[1], []] * 5), 10**9
        for call in [
            "data.folds(huge)", "data.folds(huge, ids='x')", "data.split(huge)",
            "data.only('x').windows(huge)", "data.only('x').windows(2, dilation=huge**3)",
            "data.batch_generator(10**12)", "data.random_indices(huge)", "data.pad('jets', huge)",
            "data.loader(huge, steps_per_epoch=1)", "data.loader(1, workers=huge)",
            "data.loader(huge, sampler=skds.Quotas('x', {0: huge}))",
            "data.shuffle()['jets'].padded(huge)",
            "data.loader(1, sampler=skds.Buckets('x', huge))", "data.plot_hist('x', bins=huge)",
            "skds.GetNextSlice(lambda: [1]).iter(huge)",
        ]:
            try:
                eval(call)
                print(call)
            except ValueError:
                pass
    """
    assert run_python(code, OPENBLAS_NUM_THREADS="1") == ""


@pytest.mark.heavy
def test_a_long_chain_of_views_pickles():
    data = DSS(a=np.arange(3), b=np.ones(3, int)).lazy()
    for _ in range(300):
        data = data.define("c", np.add, "a", "b").drop("a").rename({"c": "a"})
    for again in (pickle.loads(pickle.dumps(data)), copy.deepcopy(data)):
        assert again["a"][:].tolist() == [300, 301, 302]


def test_a_very_long_row_is_gathered_with_no_index():
    rows = Ragged(np.zeros(5_000_003, "float32"), [0, 3, 5_000_003])
    assert peak_megabytes(lambda: rows[[1, 0]]) < 25
