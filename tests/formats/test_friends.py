"""`to_friends`, against what pyarrow and uproot read back."""

import errno
import shutil
import zipfile
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from helpers import KINDS, SHARES, output_of, posix_only, run_python, start_python
from writers import hdf5, npy, parquet, table, ttree

from skds import DSS, Ragged, StorageError

each_format = pytest.mark.parametrize("write", [parquet, ttree])


def column(path, name):
    return np.array([row[name] for row in read_friend(path)])


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != ".skds-lock"}


def sources(write, stems=("a", "b", "c"), rows=6):
    """A set over these files, whose column `row` counts through all of them."""
    for stem in stems:
        Path(stem).parent.mkdir(parents=True, exist_ok=True)
    paths = [write(stem, table(rows, rows * i), 4) for i, stem in enumerate(stems)]
    return DSS.open(paths, origin=True).define("s", lambda row: row + 0.5, "row")


def assert_column(folder, name, expected):
    np.testing.assert_array_equal(DSS.open(folder)[name][:], expected)


def read_friend(path):
    if str(path).endswith(".root"):
        with uproot.open(path) as file:
            return file["Friends"].arrays().to_list()
    return pq.read_table(path).to_pylist()


@pytest.mark.parametrize("write", [parquet, ttree])
@pytest.mark.parametrize("finish", [DSS.lazy, DSS.load, lambda data: data.cached("cache")])
def test_friends_line_up_with_their_sources(write, finish):
    sizes = {"a/f": 30, "b/f": 20, "b/empty": 0, "b/cut": 1}
    for folder in "ab":
        Path(folder).mkdir()
    paths = [write(name, table(size, 100 * i), 7) for i, (name, size) in enumerate(sizes.items())]
    data = DSS.open({"u": paths[:1], "v": paths[1:]}, origin=True).filter(lambda y: y > 0, "y")
    data = finish(data.fuse("u", "v").shuffle(0).split(SHARES, rng=0))
    data = data.predict(lambda x: x[:, :1], "x")
    data = data.define("hits", lambda y: Ragged.from_rows([[1.5] * n for n in y]), "y")
    friends = data.to_friends("friends", ["score", "row", "hits"], fill=-1)
    assert list(friends) == [str(Path(path).absolute()) for path in paths]
    for i, (size, path) in enumerate(zip(sizes.values(), friends.values(), strict=True)):
        rows = [row if row % 3 else -1 for row in range(100 * i, 100 * i + size)]
        found = [(own["score"], own["row"], len(own["hits"])) for own in read_friend(path)]
        assert found == [(row, row, max(row, 0) % 3) for row in rows]
        assert Path(path).suffix == Path(paths[0]).suffix
    gaps = data.to_friends("gaps", ["row"], format="parquet")
    assert np.isnan(read_friend(gaps[next(iter(gaps))])[0]["row"])


def test_friends_that_would_be_wrong_are_refused_before_any_is_written():
    data = DSS.open([parquet("a", table(5), 5), parquet("b", table(5), 5)], origin=True)
    for call, message in [
        (
            lambda: data.take([0, 7, 7]).to_friends("out", ["y"]),
            "Row 2 of .*b.parquet is in the set twice",
        ),
        (lambda: data.take([0]).to_friends("out", ["y"], fill=0.5), "Cannot fill"),
        (lambda: data.to_friends("out", ["y"], others="drop"), "others must be"),
        (lambda: (data | dict(t=["a"] * 10)).to_friends("out", ["t"], format="root"), "Encode it"),
        (lambda: data.to_friends(".", ["y"]), "would overwrite a source"),
        (lambda: data.to_friends("out", ["score"]), "no column {'score'}"),
        (lambda: DSS.open("a.parquet").to_friends("out", ["y"]), "origin=True"),
    ]:
        with pytest.raises((ValueError, TypeError, KeyError, FileExistsError), match=message):
            call()
    assert sorted(map(str, Path().iterdir())) == ["a.parquet", "b.parquet"]


@each_format
@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_calls_gives_what_a_dict_of_cells_would(write, seed, shrink_budgets):
    rng = np.random.default_rng(seed)
    shrink_budgets(rng)
    sizes = rng.integers(1, 7, 4)
    firsts = np.cumsum([0, *sizes])
    paths = [write(f"run{9 + i}", table(size, firsts[i]), 3) for i, size in enumerate(sizes)]
    whole, owners = DSS.open(paths, origin=True), np.repeat(range(4), sizes)
    # For each file that has a friend, each column's fill and its values by row.
    model = {}
    for step in range(10):
        is_in = (rng.random(4) < 0.6)[owners] & (rng.random(len(owners)) < rng.choice([0.5, 1]))
        rows = rng.permutation(np.flatnonzero(is_in))
        # The values include the fills, which must not pass for cut rows.
        new = dict(
            real=rng.choice([step + 0.5, np.nan, -1], len(rows)),
            whole=rng.choice([step, 0, -1], len(rows)),
            hits=Ragged(np.full(2 * len(rows), step), np.arange(len(rows) + 1) // 2 * 3),
        )
        names = rng.choice(list(new), rng.integers(1, 3), replace=False).tolist()
        others, fill = rng.choice([None, "keep", "fill"]), [np.nan, -1, 0][rng.integers(3)]
        data = KINDS[rng.choice(list(KINDS))](whole.take(rows) | new)
        touched = [i for i in range(4) if i in owners[rows] or i not in model]
        earlier = {(i, n): model.get(i, {}).get(n, (0, {}))[1] for i in touched for n in names}
        before = contents("f")
        if others is None and any(set(cells) - set(rows) for cells in earlier.values()):
            with pytest.raises(ValueError, match='rows that the set lacks. Pass others="keep"'):
                data.to_friends("f", names, fill=fill)
            assert contents("f") == before
            continue
        friends = list(data.to_friends("f", names, fill=fill, others=others).values())
        for (i, name), cells in earlier.items():
            given = {row: v for row, v in zip(rows, new[name], strict=True) if owners[row] == i}
            empty = [] if name == "hits" else fill
            model.setdefault(i, {})[name] = empty, (cells if others == "keep" else {}) | given
        for i, columns in model.items():
            stored = read_friend(friends[i])
            assert set(stored[0]) - {"nhits"} == set(columns)
            for name, (empty, cells) in columns.items():
                for row, found in zip(range(*firsts[i : i + 2]), stored, strict=True):
                    np.testing.assert_array_equal(found[name], cells.get(row, empty))
            assert i in touched or Path(friends[i]).read_bytes() == before[Path("f", paths[i])]


@each_format
def test_a_column_of_some_friends_has_gaps_in_the_others(write):
    data = sources(write)
    data.to_friends("f", ["s"])
    data.take([7]).define("hits", lambda s: Ragged(s, np.arange(len(s) + 1)), "s").to_friends(
        "f", ["row", "hits"]
    )
    assert_column("f", "s", np.arange(18) + 0.5)
    assert_column("f", "row", np.where(np.arange(18) == 7, 7, np.nan))
    assert DSS.open("f")["hits"].lengths.tolist() == [0] * 7 + [1] + [0] * 10


@each_format
def test_one_group_after_another(write):
    sources(write, ["tt/0", "tt/1", "data/0"])
    data = DSS.open({"tt": "tt", "data": "data"}, origin=True)
    assert len(data["tt"].take([0]).load().to_friends("f", ["row"])) == 2
    assert sorted(path.parent.name for path in Path("f").glob("*/*")) == ["tt", "tt"]
    data["tt"].to_friends("f", ["row"])
    data["data"].to_friends("f", ["row"])
    assert_column("f/tt", "row", range(12))
    assert_column("f/data", "row", range(12, 18))


@each_format
@pytest.mark.parametrize("whole_first", [False, True])
def test_sources_that_are_opened_one_by_one_keep_one_friend_each(write, whole_first):
    months = [1, 2, 10]
    sources(write, [f"lake/month={month}/part" for month in months])
    if whole_first:
        DSS.open("lake", origin=True).to_friends("f", ["y"])
    for month in reversed(months):
        DSS.open(f"lake/month={month}", origin=True).to_friends("f", ["row"])
    DSS.open("lake", origin=True).to_friends("f", ["y"])
    assert DSS.open("f").load() == DSS.open("lake").only("row", "y", "month").load()


@pytest.mark.parametrize(
    ("write", "stems"),
    [
        (parquet, [f"run{i}" for i in range(12)]),
        (npy, ["run", "run-1", "run_1.25", "run_1.5"]),
        (hdf5, ["a", "a.i"]),
        pytest.param(parquet, ["run 1:5", "run 1A"], marks=posix_only),
        pytest.param(ttree, ["run 1:5", "run 1?5", "run 1A"], marks=posix_only),
    ],
)
def test_friends_come_in_the_order_of_their_sources(write, stems):
    sources(write, [f"in/{stem}" for stem in stems])
    data = DSS.open("in/*", origin=True)
    np.testing.assert_array_equal(data["row"][:], range(data.blen))
    data.shuffle(0).to_friends("f", ["row"])
    assert_column("f", "row", range(data.blen))
    assert_column("f/*", "row", range(data.blen))


@each_format
@pytest.mark.parametrize(("rows", "cause"), [(7, "6 rows, and the source has 7"), (6, "changed")])
def test_the_friend_of_a_source_that_changed_is_refused(write, rows, cause):
    sources(write).to_friends("f", ["s"])
    before = contents("f")
    last = write("c", table(rows, 100), 4)
    data = DSS.open(f"*{Path(last).suffix}", origin=True)
    for options in [{}, {"others": "keep"}, {"others": "fill"}]:
        with pytest.raises(FileExistsError, match=f"{last} does not match .*{cause}"):
            data.to_friends("f", ["row"], **options)
    assert contents("f") == before
    Path("f", last).unlink()
    data.to_friends("f", ["row"])
    assert_column("f", "row", data["row"][:])


@each_format
def test_the_friend_of_another_source_is_refused_and_that_of_a_moved_one_is_not(write):
    sources(write, ["m/a", "m/b", "other/a"])
    DSS.open("m", origin=True).to_friends("f", ["y"])
    with pytest.raises(FileExistsError, match="it is the friend of .*m.a.*holds them all"):
        DSS.open("other", origin=True).to_friends("f", ["row"])
    shutil.move("m", "z")
    DSS.open("z", origin=True).take([0]).to_friends("f", ["row"])
    assert_column("f", "y", np.arange(12) % 3)
    assert_column("f", "row", [0] + [np.nan] * 11)


@each_format
@pytest.mark.parametrize("is_saved", [False, True])
def test_rows_of_a_source_that_changed_since_get_no_friend(write, is_saved):
    data = sources(write).load()
    if is_saved:
        data.to_npy("kept")
        data = DSS.from_npy("kept")
    last = write("c", table(6, 100), 4)
    with pytest.raises(StorageError, match=f"{last} has changed since these rows were read"):
        data.to_friends("f", ["s"])
    assert not contents("f")
    newer = DSS.open(last, origin=True).load()
    with pytest.raises(ValueError, match="changed between two openings"):
        DSS.concatenate(data.drop("s").take([12]), newer.take([1])).to_friends("f", ["y"])
    # With the source out of reach, the friend still records the version that was read.
    shutil.move(last, "away")
    data.to_friends("f", ["s"])
    shutil.move("away", last)
    with pytest.raises(FileExistsError, match="changed since the friend was written"):
        newer.to_friends("f", ["y"])


@pytest.mark.heavy
def test_the_friend_of_a_remote_source_that_changed_is_refused(s3):
    url = f"{s3.bucket}/a.npy"
    np.save("a.npy", np.arange(6))
    s3.fs.put("a.npy", url)
    for place in (url, f"{s3.bucket}/*.npy"):
        DSS.open(place, origin=True, storage_options=s3.options).to_friends("f", ["a"])
    np.save("a.npy", -np.arange(6))
    s3.fs.put("a.npy", url)
    with pytest.raises(FileExistsError, match="changed since the friend was written"):
        DSS.open(url, origin=True, storage_options=s3.options).to_friends("f", ["a"])


def test_friends_of_sources_that_are_gone_are_not_read_with_the_others():
    friends = list(sources(parquet, ["in/a", "in/b", "in/c"]).to_friends("f", ["row"]).values())
    shutil.move("in", "moved")
    assert_column("f", "row", range(18))
    shutil.move("moved", "in")
    Path("in/a.parquet").unlink()
    for place in ("f", "f/*"):
        with pytest.raises(StorageError, match="sources of .*a.parquet are gone.*Delete these"):
            DSS.open(place)
        assert DSS.open(place, missing="skip").load() == DSS.open("in").only("row").load()
    assert_column(friends, "row", range(18))
    Path(friends[0]).unlink()
    assert_column("f", "row", range(6, 18))


def test_a_source_gets_no_second_friend_in_another_format():
    data = sources(parquet)
    data.to_friends("f", ["s"])
    before = contents("f")
    with pytest.raises(FileExistsError, match="has the friend .*Leave out format="):
        data.to_friends("f", ["row"], format="root")
    assert contents("f") == before


def test_months_in_plain_folders_are_scored_through_their_common_folder():
    sources(parquet, ["lake/2024-01/p", "lake/2024-02/p"])
    DSS.open("lake/2024-01", origin=True).to_friends("f", ["row"])
    DSS.open("lake", origin=True).filter(lambda file: file == 1, "file").to_friends("f", ["row"])
    assert_column("f", "row", range(12))


@pytest.mark.parametrize("place", ["lake", "lake/**/*.parquet", "lake/*"])
def test_friends_within_the_folder_of_their_sources_are_no_sources(place):
    sources(parquet, ["lake/a", "lake/b"]).to_friends("lake/scores", ["s"])
    assert_column(place, "row", range(12))
    assert_column("lake/scores", "s", np.arange(12) + 0.5)


def test_an_appender_keeps_each_rows_source():
    sources(parquet, ["lake/month=1/p", "lake/month=2/p"], rows=2)
    with DSS.appender("all") as out:
        for month in (1, 2):
            out.append(DSS.open(f"lake/month={month}", origin=True).take([month - 1]))
    DSS.from_npy("all").to_friends("f", ["row"])
    assert_column("f", "row", [0, np.nan, np.nan, 3])


def test_the_friend_of_another_tree_is_refused():
    with uproot.recreate("a.root") as file:
        for name in ("Reco", "Truth"):
            file.mktree(name, {"x": np.arange(3)})
    DSS.open("a.root:Reco", origin=True).to_friends("f", ["x"])
    with pytest.raises(FileExistsError, match="it is the friend of .*a.root:Reco"):
        DSS.open("a.root:Truth", origin=True).to_friends("f", ["x"])


def histogram_beside(path):
    with uproot.update(path) as file:
        file["h"] = np.histogram([1, 2])


@pytest.mark.parametrize(
    ("write", "spoil"),
    [
        (parquet, lambda path: path.write_text("notes")),
        (parquet, lambda path: pq.write_table(pa.table({"s": [1] * 6}), path)),
        (parquet, lambda path: pd.DataFrame({"s": [1] * 6}).to_parquet(path, compression="zstd")),
        (parquet, lambda path: pq.write_table(pa.table({"s": [1] * 6}), path, compression="zstd")),
        (parquet, lambda path: DSS(s=[1] * 6).to_parquet(path, force=True)),
        (parquet, lambda path: shutil.copy("c.parquet", path)),
        (ttree, lambda path: path.write_text("notes")),
        (ttree, lambda path: shutil.copy("c.root", path)),
        (ttree, histogram_beside),
    ],
)
def test_a_file_that_is_no_friend_stays(write, spoil):
    data = sources(write)
    *_, last = data.to_friends("f", ["row"]).values()
    spoil(Path(last))
    before = contents("f")
    with pytest.raises(FileExistsError, match=f"{Path(last).name} exists and is no friend"):
        data.to_friends("f", ["s"], others="fill")
    assert contents("f") == before


def test_a_counter_beside_its_ragged_branch():
    jets = ak.Array([[1.0, 2.0], [3.0], [], [4.0, 5.0, 6.0]])
    with uproot.recreate("a.root") as file:
        file.mktree("Events", {"Jet": jets, "row": np.arange(4)})
    data = DSS.open("a.root", origin=True)
    (path,) = data.take([0, 2]).to_friends("f", ["nJet", "Jet"]).values()
    assert column(path, "nJet").tolist() == [2, 0, 0, 0]
    data.take([3]).to_friends("f", ["nJet", "Jet"], others="keep")
    data.to_friends("f", ["row"])
    assert read_friend(path)[3] == {"nJet": 3, "Jet": [4, 5, 6], "row": 3}
    # The counts from before a choice of jets are a column like any other.
    (data | dict(Jet=jets[jets > 1])).to_friends("f", ["Jet"])
    assert read_friend(path)[0] == {"nJet": 2, "nJet_": 1, "Jet": [2], "row": 0}


def test_friends_of_windows_need_one_row_for_each():
    data = sources(parquet, ["a"])
    with pytest.raises(ValueError, match="as a window does.*horizon="):
        data.windows(3).to_friends("f", ["s"])
    windows = data.windows(3, horizon={"file": 0, "entry": 0})
    windows.define("mean", lambda s: s.mean(axis=1), "s").to_friends("f", ["mean"])
    assert_column("f", "mean", [np.nan, np.nan, 1.5, 2.5, 3.5, 4.5])


def test_a_set_may_read_the_friends_that_it_updates():
    data = sources(parquet)
    data.to_friends("f", ["s"])
    (data.drop("s") | DSS.open("f")).define("up", np.negative, "s").to_friends("f", ["up"])
    assert_column("f", "up", -np.arange(18) - 0.5)


@each_format
@pytest.mark.parametrize("fill", [np.nan, -1])
def test_friends_of_0_3_can_be_updated(write, fill):
    """Those hold `s` and `hits` for the odd rows."""
    data, name = sources(write), f"{write.__name__}{fill}"
    with zipfile.ZipFile(Path(__file__).parents[1] / "released" / "friends_3.zip") as archive:
        archive.extractall()
    even = data.take(range(0, 18, 2))
    with pytest.raises(ValueError, match="has values of {'s'} in 3 rows"):
        even.to_friends(name, ["s"], fill=fill)
    data.take(range(1, 18, 2)).to_friends(name, ["s", "row"], fill=fill)
    even.to_friends(name, ["s"], fill=fill, others="keep")
    assert_column(name, "s", np.arange(18) + 0.5)
    assert DSS.open(name)["hits"].lengths.tolist() == [0, 1] * 9


@posix_only
@pytest.mark.heavy
@each_format
def test_a_full_disk_names_the_friend_and_changes_none(write):
    paths = [write("a", table(5, width=4), 5), write("b", table(50_000, 5, width=4), 50_000)]
    friends = DSS.open(paths, origin=True).to_friends("f", ["y"])
    before = contents("f")
    code = """
        import resource, sys
        from skds import DSS
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            DSS.open(sys.argv[1:], origin=True).to_friends("f", ["x"])
        except OSError as error:
            print(error.errno, error.filename)
    """
    assert run_python(code, *paths) == f"{errno.EFBIG} {list(friends.values())[1]}"
    assert contents("f") == before


@pytest.mark.heavy
def test_two_processes_that_write_to_one_folder_lose_nothing():
    paths = [parquet("a", table(20), 5), ttree("b", table(20, 20), 5)]
    code = """
        import sys, time
        from pathlib import Path
        from skds import DSS
        me, data = int(sys.argv[1]), DSS.open(sys.argv[2:], origin=True)
        Path(f"ready{me}").touch()
        while not Path(f"ready{1 - me}").exists():
            time.sleep(0.001)
        for fold in range(me, 10, 2):
            data.take(range(fold, 40, 10)).to_friends("f", ["row"], others="keep")
            data.define(f"c{fold}", abs, "row").to_friends("f", [f"c{fold}"])
    """
    for process in [start_python(code, me, *paths) for me in (0, 1)]:
        output_of(process)
    for name in ["row", *(f"c{fold}" for fold in range(10))]:
        assert_column("f", name, range(40))


@pytest.mark.heavy
def test_a_model_scores_a_lake_month_by_month_and_fold_by_fold():
    import keras

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=720)
    x = rng.normal(2.0 * y - 1).astype("float32")
    month = np.arange(720) // 60 + 1
    frame = pd.DataFrame(dict(id=np.arange(720), x=x, y=y, month=month))
    frame.to_parquet("lake", partition_cols=["month"])
    data = DSS.open("lake", origin=True).stack(["x"], into="features")
    expected = np.full(720, np.nan)
    for fold in data.folds(3, ids="id", test=True):
        model = keras.Sequential([keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
        model.fit(**fold.kfeed("features", "y", epochs=2, verbose=0))
        ids, (slope, offset) = fold["test", "id"][:], (w.item() for w in model.get_weights())
        expected[ids] = 1 / (1 + np.exp(-slope * x[ids] - offset))
        for number in rng.permutation(12) + 1:
            rows = fold["test"].filter(lambda m, number=number: m == number, "month")
            rows.predict(model, "features").to_friends("scores", ["score"], others="keep")
    assert np.mean((expected > 0.5) == y) > 0.75
    np.testing.assert_array_equal(data["id"][:], range(720))
    np.testing.assert_allclose(DSS.open("scores")["score"][:], expected, 1e-5, equal_nan=False)
    assert_column("scores", "month", month)
