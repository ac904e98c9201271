"""Ordinary calls that could leak, misalign or mix rows with no sign of it."""

from itertools import islice

import numpy as np
import pytest
from helpers import SHARES, each_kind, peak_megabytes

from skds import DSS, Recipe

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


def opened(**columns):
    DSS(columns).to_parquet("table.parquet")
    return DSS.open("table.parquet")


COLUMNS = {
    "of a file": lambda rows: opened(x=rows, y=rows),
    "loaded": lambda rows: opened(x=rows, y=rows).load(),
    "in parts": lambda rows: opened(x=rows, y=rows).split({"p": 0.5, "q": 0.5}, rng=0),
}
MOVES = {
    "split": lambda data, over: data.split(SHARES, rng=0, over=over),
    "folds": lambda data, over: next(data.folds(3, rng=0, over=over)),
    "shuffle": lambda data, over: data.shuffle(0, over=over),
    "windows": lambda data, over: data.windows(2, 2, over=over).split(SHARES, shuffle=False),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_columns_named_in_over_stay_aligned(make, move):
    moved = move(make(np.arange(40)), ["x", "y"])
    for data in (moved, moved.only("x", "y").shuffle(1)):
        x, y = ([np.asarray(v[:]).tolist() for k, v in data.items() if n in k] for n in "xy")
        assert x == y != [list(range(40))]


def test_a_shuffle_leaves_no_column_behind():
    with pytest.raises(ValueError, match="no longer line up"):
        opened(x=np.arange(9), y=np.arange(9)).shuffle(over="x")


def test_equally_long_samples_in_over_keep_the_rows_that_a_seed_gave():
    data = DSS(sig=np.arange(10), bkg=np.arange(10))
    parts = data.split({"train": 0.7, "valid": 0.3}, over=["sig", "bkg"], rng=0)
    assert parts["valid"] == DSS({"sig": [3, 6, 8], "bkg": [1, 6, 7]})


def standardised(data, like=None):
    recipe = Recipe().standardize("a").stack(["a", "b"], "x")
    return recipe.fit(data if like is None else like, ref=())(data)


@each_kind
def test_standardised_columns_join_no_raw_ones(kind, tmp_path):
    small, large = kind(DSS(a=[1.0, 3.0], b=[0.0, 0.0])), kind(DSS(a=[10.0, 30.0], b=[0.0, 0.0]))
    standardised(small).to_npy(tmp_path / "set")
    first = DSS.open(tmp_path / "set")
    raw = large.stack(["a", "b"], "x")
    with pytest.raises(ValueError, match="was standardised in .* but not in"):
        DSS.concatenate(first, raw)
    with pytest.raises(ValueError, match="was standardised in .* but not in"):
        DSS(p=raw, q=first).fuse("p", "q")
    joined = DSS.concatenate(first, standardised(large, like=small))
    assert joined["x"][:][:, 0].tolist() == [-1, 1, 8, 28]


def test_columns_that_were_standardised_apart_do_not_meet():
    sets = [standardised(DSS(a=[0.0, top], b=[0.0, 0.0])) for top in (1.0, 9.0)]
    with pytest.raises(ValueError, match="other statistics"):
        DSS(train=sets[0], valid=sets[1]).kfeed("x", "x")
    logged = Recipe().log("x", offset=2)
    for pair in (sets, [logged.fit(data, ())(data) for data in sets]):
        with pytest.raises(ValueError, match="other statistics"):
            DSS.concatenate(*pair)


@pytest.mark.parametrize("way", ["folds", "saved", "windows", "by hand"])
def test_folds_that_were_standardised_apart_join(way, tmp_path):
    data, held = DSS(id=np.arange(12), x=np.arange(12.0) ** 2), []
    folds = list(data.folds(3, shuffle=False))
    if way == "by hand":
        folds = [DSS({p: data.take(f[p, "id"]) for p in ("train", "valid")}) for f in folds]
    for number, fold in enumerate(folds):
        held.append(Recipe().standardize("x").fit(fold)(fold)["valid"])
        held[-1].to_npy(tmp_path / str(number))
    if way == "saved":
        held = [DSS.open(tmp_path / str(number)) for number in range(3)]
    held = [each.windows(1) for each in held] if way == "windows" else held
    joined = DSS.concatenate(DSS.concatenate(*held[:2]), held[2])
    assert np.ravel(joined["id"][:]).tolist() == list(range(12))
    with pytest.raises(ValueError, match="standardised apart"):
        joined.kfeed("x", "id")


def test_gathered_columns_stay_standardised():
    raw = DSS(id=[0, 1], t=[0, 1], user=[0, 0], x=[1.0, 3.0])
    for gather in (
        lambda data: DSS(id=[1]).lookup(data, "id"),
        lambda data: data.history("x", by="user", time="t", last=1).drop("x"),
    ):
        with pytest.raises(ValueError, match="was standardised in"):
            DSS.concatenate(gather(raw), gather(Recipe().standardize("x").fit(raw, ())(raw)))


@pytest.mark.parametrize(
    "names", ["Train Valid TEST", "training validation testing", "train_set valSet TestData"]
)
def test_parts_may_be_spelt_in_other_ways(names):
    train, valid, test = names.split()
    rows = {test: [0, 0, 0, 1], train: [0, 1, 1, 1], valid: [0, 0, 1, 0]}
    data = DSS({name: dict(y=np.array(y), x=np.array(y) * 1.0) for name, y in rows.items()})
    feed = data.kfeed("x", "y")
    assert (feed["y"].tolist(), feed["validation_data"][1].tolist()) == (rows[train], rows[valid])
    assert Recipe().standardize("x").fit(data)(data)[train, "x"].mean() == pytest.approx(0)
    weights = data.balanced(by="y")[train, "w"]
    assert weights[0] == pytest.approx(weights[1:].sum())
    with pytest.raises(KeyError, match="train"):
        data.drop(train).kfeed("x", "y")


def test_batches_mean_what_their_set_does():
    data = standardised(DSS(a=[0.0, 2.0], b=[0.0, 0.0]))
    joined = DSS.concatenate(data, *data.loader(1, shuffle=False))
    assert joined["x"][:, 0].tolist() == [-1, 1, -1, 1]
    with pytest.raises(ValueError, match="was standardised in"):
        DSS.concatenate(next(iter(data.loader(1))), DSS(x=np.zeros((1, 2))))


@each_kind
def test_columns_of_one_table_stay_one_table_in_over(kind):
    data = kind(DSS(x=np.arange(6), y=-np.arange(6), z=np.arange(6))).take(np.s_[:])
    for kept in (
        data.filter(lambda x: x > 3, "x", over=["x", "y"]),
        data.cuts({"high": (lambda x: x > 3, "x")}, over=["x", "y"])[0],
        data.map_chunks(lambda chunk: chunk.take(chunk["x"] > 3), over=["x", "y"]),
    ):
        assert kept.only("x", "y").load() == DSS(x=[4, 5], y=[-4, -5])


def test_equally_long_parts_are_no_one_table(tmp_path):
    pytest.importorskip("pandas")
    whole = DSS(s=np.arange(8.0), y=np.arange(8) % 2)
    split = whole.split({"a": 0.5, "b": 0.5}, stratify="y", rng=0)
    for data in (split, DSS(train=whole, valid=whole)):
        for use in (
            DSS.to_pandas,
            lambda d: d.to_parquet(tmp_path / "f"),
            lambda d: d.roc("s", "y"),
        ):
            with pytest.raises(ValueError, match="parts with rows of their own"):
                use(data)
    assert DSS(dict(split)).to_pandas().shape == (4, 4)
    assert split.only("a").to_pandas().shape == (4, 2)
    assert DSS(train=[1, 2], valid=[3, 4]).to_pandas().shape == (2, 2)


@pytest.mark.parametrize("weight", ["ww", "wt", "weight"])
def test_a_slip_for_the_usual_weights_is_refused(weight):
    with pytest.raises(KeyError, match="but there is {'w'}"):
        DSS(y=[0, 1], w=[2.0, 3.0]).balanced(by="y", weight=weight)


@pytest.mark.parametrize(
    "remade", [lambda d: d.map_chunks(lambda c: c), lambda d: DSS.concatenate(*d.loader(16, rng=0))]
)
def test_windows_whose_overlap_is_forgotten_need_a_gap_to_be_split_in_time(remade):
    steps = np.arange(200)
    data = remade(DSS(t=steps, v=steps).windows(10, horizon={"y": ("v", 3)}))
    with pytest.raises(ValueError, match="gap="):
        data.split({"train": 0.8, "valid": 0.2}, time="t")
    parts = data.split({"train": 0.8, "valid": 0.2}, time="t", gap=13)
    assert parts["train", "y"][:].max() < parts["valid", "v"][:].min()


def test_knowing_the_sources_of_fused_parts_takes_no_second_index():
    data = DSS(w=np.ones(4_000_000, "f4")).lazy()
    halves = DSS(a=data.take(slice(2_000_000)), b=data.take(slice(2_000_000, None))).lazy()
    parts = halves.split({"train": 0.8, "valid": 0.2}, over=["a", "b"], rng=0)
    assert peak_megabytes(lambda: parts.fuse("a", "b")) < 8  # An index would take 32.


@pytest.mark.parametrize("names", [("Train", "Test"), ("training", "test"), ("rest", "test")])
def test_a_split_puts_no_held_out_part_into_training(names):
    data = DSS({name: dict(x=np.arange(8.0 + i)) for i, name in enumerate(names)})
    for call in (lambda: data.split(SHARES, rng=0), lambda: data.folds(2, rng=0)):
        with pytest.raises(ValueError, match="would be trained on"):
            call()
    assert data.split(SHARES, over=names[0], rng=0)[names[1], "x"].tolist() == list(range(9))


@pytest.mark.parametrize(("format", "columns"), [("parquet", ["t"]), ("hdf5", ["t", "s"])])
def test_a_file_is_one_source_however_its_columns_are_listed(format, columns):
    pytest.importorskip("pyarrow" if format == "parquet" else "h5py")
    getattr(DSS(t=np.arange(200), s=np.zeros(200)), f"to_{format}")("a")
    copies = (DSS.open("a", format=format, columns=c).only("t") for c in (columns, ["s", "t"]))
    parts = DSS.concatenate(*copies).split(SHARES, rng=0)
    assert not set(parts["train", "t"][:]) & set(parts["valid", "t"][:])
