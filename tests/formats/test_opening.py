import datetime
import pickle
import shutil
import sys
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import zarr
from helpers import SHARES, assert_aligned, posix_only, run_python
from writers import each_writer, hdf5, parquet, table

from skds import DSS, DSSLazy, Ragged, StorageError


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


@each_writer
def test_files_join_end_to_end_and_give_any_rows(write):
    paths = [
        write(f"part{i}", table(n, first), 16) for i, (first, n) in enumerate([(0, 50), (50, 70)])
    ]
    data = DSS.open(paths, origin=True)
    assert isinstance(data, DSSLazy)
    assert data.only("row", "x", "y").load() == DSS(table(120))
    rows = np.random.default_rng(0).integers(120, size=200)
    taken = pickle.loads(pickle.dumps(data.take(rows))).load()
    assert taken["row"].tolist() == rows.tolist()
    assert_aligned(taken)
    assert (taken["entry"] + 50 * taken["file"]).tolist() == rows.tolist()
    assert [Path(name).name for name in data.attrs["files"]] == paths
    assert DSS.open("part*", columns=["y"]).load() == DSS(y=np.arange(120) % 3)


@each_writer
def test_a_file_with_no_rows_is_ordinary(write):
    empty, full = write("a", table(0), 4), write("b", table(9), 4)
    assert DSS.open([empty, full]).load() == DSS(table(9))
    assert DSS.open(empty)["x"].shape == (0, 2)


@pytest.mark.parametrize("write", [parquet, hdf5])
def test_a_file_that_changes_is_an_error_and_never_wrong_rows(write):
    data = DSS.open(path := write("a", table(40), 8))
    assert data["row"][0] == 0
    write("a", table(41, first=100), 8)
    with pytest.raises(StorageError, match=f"{path} was changed"):
        data["row"][:]


def test_a_zarr_chunk_that_goes_is_not_taken_for_the_fill_value():
    zarr.create_array("a.zarr", data=np.arange(1, 9), chunks=(4,))
    data = DSS.open("a.zarr")
    assert data["a"][:].tolist() == list(range(1, 9))
    shutil.rmtree("a.zarr/c")
    with pytest.raises(StorageError, match="changed or removed"):
        data["a"][:]


def test_a_mapping_makes_groups_and_names_lone_arrays():
    np.save("features.npy", np.asfortranarray(np.arange(12).reshape(6, 2)))
    np.save("records.npy", np.array([(1, 2.5)] * 3, [("n", "i2"), ("v", "f4")]))
    data = DSS.open({"sig": {"x": "features.npy"}, ("bkg", 2024): "records.npy"})
    assert data["sig", "x"][[4, 1]].tolist() == [[8, 9], [2, 3]]
    assert data["bkg", 2024].load() == DSS(n=np.ones(3, "i2"), v=np.full(3, 2.5, "f4"))
    assert list(DSS.open("features.npy")) == [{"features"}]


def test_parquet_values_follow_the_rules_of_pandas_columns():
    jets = [[{"pt": 5.0, "n": 1}, {"pt": 6.0, "n": 2}], [], [{"pt": 7.0, "n": 3}]]
    when = [datetime.datetime(2024, 1, 1), None, datetime.datetime(2024, 1, 3)]
    path = write_parquet(
        "a.parquet",
        tags=pa.array([[("a", 1)], [], []], pa.map_(pa.string(), pa.int8())),
        age=[1, 2, None],
        city=pa.array(["é", None, "b"]).dictionary_encode(),
        raw=[b"a\0", b"", None],
        jets=jets,
        met=[{"pt": 1.0}] * 3,
        when=when,
        ids=[[1], [], [2, 3]],
        nested=[[[1]], [], []],
    )
    data = DSS.open(path)
    np.testing.assert_array_equal(data["age"][:2], np.array([1.0, 2.0]), strict=True)
    assert np.isnan(data["age"][2])
    assert np.isnat(data["when"][1])
    assert data["city"][:].tolist() == ["é", None, "b"]
    assert data["raw"][:].tolist() == [b"a\0", b"", None]
    assert data["jets", "pt"][[2, 0]].tolist() == [[7.0], [5.0, 6.0]]
    assert data["ids"].dtype == data["jets", "n"].dtype == np.int64
    assert len(data.split(SHARES, rng=0)["train"].drop("tags", "nested").load()) == 8
    for name in ("tags", "nested"):
        with pytest.raises(TypeError, match=rf"'{name}' of .*a.parquet: .*columns="):
            data[name][:1]
    assert set(DSS.open(path, columns=["jets.n", "a*"])) == {
        frozenset({"jets", "n"}),
        frozenset({"age"}),
    }


def test_gaps_are_found_where_a_file_has_no_statistics():
    pq.write_table(
        pa.table({"n": [1, 2, None]}), "a.parquet", row_group_size=2, write_statistics=False
    )
    np.testing.assert_array_equal(DSS.open("a.parquet")["n"][:], [1, 2, np.nan])


def test_what_pandas_saved_opens_as_the_frame_would():
    frame = pd.DataFrame({"v": [1.5, 2.5, 3.5]}, index=pd.RangeIndex(4, 10, 2, name="id"))
    frame.attrs["unit"] = "m"
    for saved in (frame, frame.reset_index().iloc[[2, 0, 1]]):
        saved.to_parquet("a.parquet")
        data = DSS.open("a.parquet").load()
        assert data == DSS.from_pandas(saved)
        assert data.attrs == {"unit": "m"}


def test_files_that_differ_in_order_width_and_gaps_are_one_table():
    write_parquet("1.parquet", n=pa.array([1], pa.int8()), s=["a"], k=[1], t=[[1]])
    write_parquet("2.parquet", s=[None], k=[None], n=[2**40], t=[[]])
    pd.DataFrame().to_parquet("3.parquet")
    Path("._1.parquet").write_text("left by macOS")
    data = DSS.open("*.parquet").load()
    assert (data["n"].tolist(), data["s"].tolist()) == ([1, 2**40], ["a", None])
    np.testing.assert_array_equal(data["k"], [1, np.nan])
    assert (data["t"].tolist(), data["t"].dtype) == ([[1], []], np.int64)


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (dict(n=["a"]), TypeError, "int64 in .*1.parquet, object in .*2.parquet"),
        (dict(m=[1]), ValueError, "1.parquet lacks {'m'}.*columns="),
        (dict(n=[[1]]), ValueError, "differ in shape.*2.parquet"),
        (dict(n=[0.5]), ValueError, "1.parquet holds 9007199254740993"),
    ],
)
def test_a_real_mismatch_names_the_file(second, error, message):
    write_parquet("1.parquet", n=[2**53 + 1])
    write_parquet("2.parquet", **second)
    with pytest.raises(error, match=message):
        DSS.open("*.parquet").load()


def test_columns_that_only_add_up_to_one_length_are_refused():
    for name, sizes in (("a", (2, 3)), ("b", (3, 2))):
        hdf5(name, dict(x=np.zeros(sizes[0]), y=np.zeros(sizes[1])), 2)
    with pytest.raises(ValueError, match="a.h5 has 3 rows of {'y'} but 2"):
        DSS.open("*.h5")


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("none/*.parquet", {}, FileNotFoundError, r"No file matches .*\*.parquet"),
        ("none.parquet", {}, FileNotFoundError, "none.parquet does not exist"),
        ("a.csv", {}, ValueError, "a.csv .*from_pandas"),
        ("a.bin", {}, ValueError, "a.bin .*format="),
        *[
            ("a.bin", dict(format=f), StorageError, "a.bin")
            for f in ("parquet", "arrow", "hdf5", "root", "npy")
        ],
        ("a.parquet", dict(columns=["rwo"]), KeyError, "'rwo'. Did you mean 'row'"),
        ("a.parquet", dict(format="orc"), ValueError, "format must be one of"),
        ("a.parquet", dict(cache_bytes=1), ValueError, "Pass both"),
        ([], {}, ValueError, "at least one"),
        (np.zeros(2), {}, TypeError, "float64"),
    ],
)
def test_what_cannot_be_opened_says_why(source, options, error, message):
    Path("a.csv").write_text("x\n1\n")
    Path("a.bin").write_text("no table at all, in any format")
    parquet("a", table(3), 2)
    with pytest.raises(error, match=message):
        DSS.open(source, **options)


def test_a_missing_extra_is_named_with_the_file(monkeypatch):
    path = hdf5("a", table(3), 2)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="a.h5.*'hdf5' extra"):
        DSS.open(path)


def test_a_folder_as_spark_writes_it():
    Path("out.parquet/year=1").mkdir(parents=True)
    parquet("out.parquet/year=1/part-0", table(4), 2)
    Path("out.parquet/_SUCCESS").touch()
    assert DSS.open("out.parquet")["year"][:].tolist() == [1] * 4
    assert DSS.open("out.parquet/**/*.parquet").blen == 4


def test_hdf5_groups_compounds_text_and_links():
    with h5py.File("other.h5", "w") as file:
        file["far"] = np.arange(3) + 10
    with h5py.File("a.h5", "w") as file:
        file["train/jets"] = np.array([[(1.5, 2)] * 2] * 3, [("pt", "f4"), ("n", "i1")])
        file["train/name"] = ["a", "é", ""]
        file["train/hits"] = np.array([np.arange(n) for n in (2, 0, 1)], h5py.vlen_dtype(int))
        file["train/far"] = h5py.ExternalLink("other.h5", "far")
        file["version"], file.attrs["site"] = 3, "CERN"
    data = DSS.open("a.h5")
    assert data.attrs == {"version": 3, "site": "CERN"}
    assert data["train", "jets", "pt"][:].tolist() == [[1.5, 1.5]] * 3
    assert data["train", "name"][::-1].tolist() == ["", "é", "a"]
    assert data["train", "hits"][:].tolist() == [[0, 1], [], [0]]
    assert DSS.open("a.h5:train")["far"][[2, 0]].tolist() == [12, 10]


def test_an_hdf5_file_that_skds_wrote_opens_as_it_was():
    data = DSS(
        r=Ragged.from_rows([[1], [], [2, 3], []]), u=["a", "bc", "", "d"], t=[None, "x", "y", "z"]
    )
    data = data.split({"a": 0.5, "b": 0.5}, rng=0)
    data.to_hdf5("a.h5")
    assert DSS.open("a.h5").load() == data


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_jagged_branches_are_ragged_and_trees_are_named(make):
    arrays = {"Jet_pt": ak.Array([[1.0, 2.0], [], [3.0]]), "n": np.arange(3)}
    with uproot.recreate("a.root") as file:
        getattr(file, make)("Events", arrays)
        getattr(file, make)("Runs", {"run": np.arange(1)})
    with pytest.raises(StorageError, match="a.root:Events"):
        DSS.open("a.root")
    data = DSS.open("*.root:Events", columns="Jet_*")
    assert data.take([2, 0]).load() == DSS(Jet_pt=Ragged.from_rows([[3.0], [1.0, 2.0]]))


def test_zarr_and_h5py_arrays_work_as_entries():
    columns = table(40)
    with h5py.File(hdf5("a", columns, 8)) as file:
        x = zarr.create_array({}, data=columns["x"], chunks=(8, 1))
        data = DSS(x=x, row=file["row"], y=columns["y"]).lazy().split(SHARES, rng=0)
        for batch in pickle.loads(pickle.dumps(data))["train"].loader(8):
            assert_aligned(batch)


@posix_only
@pytest.mark.heavy
def test_ten_thousand_files_open_under_a_low_limit_on_descriptors():
    sources = [parquet("a", table(3), 2), hdf5("a", table(3), 2), "a.npy"]
    np.save("a.npy", np.arange(3))
    for source, count in zip(sources, (10_000, 600, 600), strict=True):
        for i in range(count):
            shutil.copy(source, f"row.{i}{Path(source).suffix}")
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        from skds import DSS
        for suffix in ("parquet", "h5", "npy"):
            print(sum(int(b["row"].sum()) for b in DSS.open(f"row.*.{suffix}").loader(500)))
    """
    assert run_python(code).split() == ["30000", "1800", "1800"]


def test_arrow_tensors_keep_their_shape():
    values = np.arange(12.0).reshape(3, 2, 2)
    write_parquet("a.parquet", t=pa.FixedShapeTensorArray.from_numpy_ndarray(values), n=[1, 2, 3])
    assert DSS.open("a.parquet").load() == DSS(t=values, n=[1, 2, 3])


def test_series_of_lone_arrays_are_one_table():
    for i in range(2):
        np.save(f"x{i}.npy", np.full(2, i))
        np.save(f"y{i}.npy", np.full(2, -i))
    data = DSS.open({"x": "x*.npy", "y": "y*.npy"}, origin=True).load()
    assert data == DSS(x=[0, 0, 1, 1], y=[0, 0, -1, -1], file=[0, 0, 1, 1], entry=[0, 1, 0, 1])


def test_any_file_system_of_fsspec_serves():
    DSS(table(5)).to_npy("memory://set")
    assert DSS.open("memory://set").load() == DSS(table(5))


def test_matrices_that_were_stacked_in_other_orders_are_joined_by_name():
    raw = DSS(pt=[1.0, 3.0], eta=[0.0, 0.5])
    first, second = raw.stack(["pt", "eta"]), raw.stack(["eta", "pt"])
    first.to_parquet("a.parquet")
    second.to_parquet("b.parquet")
    for joined in (DSS.open("*.parquet"), DSS.concatenate(first, second)):
        assert joined["x"][:].tolist() == [[1, 0], [3, 0.5]] * 2
    assert DSS.open(["a.parquet", "a.parquet"]).describe()["eta"]["max"] == 0.5


@pytest.mark.heavy
def test_small_chunks_that_were_fetched_together_keep_their_rows():
    count = 20_000
    with h5py.File("a.h5", "w") as file:
        rows = np.arange(count, dtype="f4")[:, None].repeat(2048, 1)
        file.create_dataset("x", data=rows, chunks=(4, 2048), compression="lzf")
        file["id"] = np.arange(count)
    batches = list(DSS.open("a.h5").loader(256, rng=0))
    ids = np.concatenate([batch["id"] for batch in batches])
    assert np.concatenate([batch["x"][:, 0] for batch in batches]).tolist() == ids.tolist()
    assert sorted(ids) == list(range(count))
