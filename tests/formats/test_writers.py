"""What a library wrote with its ordinary options opens as the same library reads it back."""

import contextlib
import datetime
import os
import re
import zoneinfo
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import zarr

from skds import DSS


def random_frame(seed, count=60):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "x": rng.normal(size=count),
            "month": rng.choice([1, 2, 10, -3], count),
            "site": rng.choice(["a b", "x/y=1", "Größe", "100%", "07"], count),
            "day": [datetime.date(2024, 2, 27 + i) for i in rng.integers(3, size=count)],
            "maybe": pd.array(rng.choice([4, 5, None], count), "Int64"),
            "at": pd.date_range("2024-03-30", periods=count, freq="h", tz="Europe/Berlin"),
        }
    )


def plain(values):
    """Any library's column as Python values, with times in UTC."""

    def one(value):
        if pd.isna(value):
            return None
        if isinstance(value, datetime.date | np.datetime64):
            return pd.Timestamp(value).as_unit("ns").value
        return value

    return [one(value) for value in values]


def assert_same(data, frame):
    assert set(data.pretty) == set(frame.columns)
    for name in frame.columns:
        assert plain(data[name][:]) == plain(frame[name]), name


def with_pandas(frame, by):
    frame.to_parquet("t", partition_cols=by)


def with_pyarrow(frame, by):
    options = dict(partitioning=by, partitioning_flavor="hive", max_rows_per_group=2)
    table = pa.table(frame).replace_schema_metadata()
    pa.dataset.write_dataset(table, "t", format="parquet", max_rows_per_file=2, **options)


def with_polars(frame, by):
    pl.from_pandas(frame).write_parquet("t", partition_by=by)


def with_duckdb(frame, by):
    duckdb.sql(f"COPY frame TO 't' (FORMAT parquet, PARTITION_BY ({', '.join(by)}))")


@pytest.mark.parametrize("by", [["month"], ["site", "day"], ["maybe", "month"]], ids="+".join)
@pytest.mark.parametrize("write", [with_pandas, with_pyarrow, with_polars, with_duckdb])
@pytest.mark.heavy
def test_partitioned_folders_give_what_was_written(write, by):
    frame = random_frame(len(by))
    write(frame, by)
    data = DSS.open("t")
    assert_same(data.sort("id"), frame)
    files = sorted(
        map(str, Path("t").rglob("*.parquet")),
        key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), name),
    )
    assert data["id"][:].tolist() == pa.dataset.dataset(files).to_table()["id"].to_pylist()
    assert data["month"].dtype == np.int64
    assert data["day"].dtype.kind == data["at"].dtype.kind == "M"
    assert DSS.open(files).sort("id") == data.sort("id")
    assert DSS.open("t/**/*.parquet") == data
    assert DSS.open("t", columns=by).load() == data.only(*by).load()


def write_folders(values, top="t"):
    for value in values:
        DSS(written=[str(value)]).to_parquet(f"{top}/k={value}/0.parquet")


@pytest.mark.parametrize(
    "values",
    [["007", "7"], [True, False], [0.5, 1.0, -2.25], ["1.1", "1.10"], ["nan", "1"], ["-0", "0"]],
    ids=str,
)
def test_partition_values_keep_their_identity(values):
    with_pyarrow(pd.DataFrame({"k": values, "id": range(len(values))}), ["k"])
    found = DSS.open("t").sort("id")["k"][:].tolist()
    assert list(map(repr, found)) == list(map(repr, values))


def test_the_types_of_folders_can_be_declared():
    write_folders(["007", "12"])
    assert DSS.open("t", partitions={"k": int})["k"][:].tolist() == [7, 12]
    write_folders(["10", "12"], "u")
    assert DSS.open("u", partitions={"k": str})["k"][:].tolist() == ["10", "12"]
    with pytest.raises(ValueError, match="k=.*'007' is neither true nor false"):
        DSS.open("t", partitions={"k": bool})
    with pytest.raises(KeyError, match="No folder is named zip="):
        DSS.open("t", partitions={"zip": str})


def test_months_are_numbers_and_a_question_mark_is_text():
    write_folders(["01", "12"])
    assert DSS.open("t")["k"][:].tolist() == [1, 12]
    if os.name == "posix":
        write_folders(["why?", "x"], "what?/t")
        assert DSS.open("what?/t")["k"][:].tolist() == ["why?", "x"]


@pytest.mark.parametrize(
    "values",
    [
        range(100, 120),
        np.arange(20) / 2,
        np.datetime64("2024-01-01") + np.arange(20),
        [True, False],
    ],
)
def test_a_new_folder_moves_no_id(values):
    def parts(salt):
        data = DSS.open("t").split({"a": 0.5, "b": 0.5}, ids=["k", "written"], salt=salt)
        return {text: part for part in "ab" for text in data[part, "written"][:]}

    write_folders(values)
    before = {}
    for salt in range(6):
        with contextlib.suppress(ValueError):  # Two ids may well leave a part empty.
            before[salt] = parts(salt)
    write_folders(["web"])
    assert before
    assert all(old.items() <= parts(salt).items() for salt, old in before.items())


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options", [{}, {"partition_on": ["month"]}, {"write_metadata_file": True}]
)
def test_dask_folders_come_in_dasks_order(options):
    import dask.dataframe as dd

    dd.from_pandas(random_frame(0)[["id", "month"]], npartitions=12).to_parquet(
        "t", write_index=False, **options
    )
    expected = dd.read_parquet("t").compute()
    if "partition_on" in options:  # Dask takes no notice of a minus sign.
        expected = expected.sort_values("month", key=lambda month: month.astype(int), kind="stable")
    assert_same(DSS.open("t"), expected)
    assert_same(DSS.open("t/**/*.parquet"), expected)


@pytest.mark.heavy
def test_a_delta_table_is_refused_with_a_line_that_works():
    import deltalake

    for seed in (0, 1):
        table = pa.table(random_frame(seed)[["id", "x", "site"]])
        deltalake.write_deltalake("lake/t", table, mode="overwrite", partition_by=["site"])
    deltalake.DeltaTable("lake/t").create_checkpoint()
    for source in ("lake", "lake/t/*/*.parquet", "lake/**/*.parquet", "lake/t/site=07", "lake/t"):
        with pytest.raises(ValueError, match="is a Delta table") as refusal:
            DSS.open(source)
    line = re.search(r"DSS\.from_arrow\(.*\)\)", str(refusal.value))[0]
    expected = random_frame(1)[["id", "x", "site"]]
    assert_same(eval(line, {"DSS": DSS, "polars": pl}).sort("id"), expected)


@pytest.mark.heavy
def test_hugging_face_folders_give_what_load_from_disk_gives():
    import datasets

    def numbers(count):
        return datasets.Dataset.from_dict({"id": list(range(count))})

    numbers(30).save_to_disk("one", num_shards=3)
    numbers(12).save_to_disk("one", num_shards=2)
    datasets.load_from_disk("one").map(lambda row: {"id": -row["id"]})
    assert len(list(Path("one").glob("*.arrow"))) == 6
    for source in ("one", "one/*.arrow"):
        assert DSS.open(source)["id"][:].tolist() == list(range(12))

    numbers(7).to_parquet("raw.parquet")
    downloaded = datasets.Dataset.from_parquet("raw.parquet", cache_dir="downloads")
    downloaded.map(lambda row: {"id": -row["id"]})
    folder = Path(downloaded.cache_files[0]["filename"]).parent
    assert len(list(folder.glob("*.arrow"))) == 2
    assert DSS.open(folder)["id"][:].tolist() == list(range(7))

    datasets.DatasetDict(train=numbers(5), extra=numbers(3)).save_to_disk("two")
    saved = datasets.load_from_disk("two")
    saved.filter(lambda row: row["id"] > 1)
    data = DSS.open("two", origin=True)
    assert data.only("id") == DSS.from_arrow(saved)
    assert data.shuffle(0)["extra"].blen == 3


@pytest.mark.heavy
def test_hugging_face_arrays_have_their_shape():
    import datasets
    from helpers import run_python

    values = np.arange(24, dtype="f4").reshape(4, 2, 3)
    shapes = {"a": datasets.Array2D((2, 3), "float32"), "b": datasets.Array2D((None, 3), "float32")}
    uneven = [rows[: i % 2 + 1] for i, rows in enumerate(values)]
    saved = datasets.Dataset.from_dict({"a": values, "b": uneven}, datasets.Features(shapes))
    saved.to_parquet("a.parquet")
    saved.save_to_disk("saved")
    for data in (DSS.open("a.parquet").load(), DSS.open("saved").load(), DSS.from_arrow(saved)):
        np.testing.assert_array_equal(data["a"], values, strict=True)
        assert data["b"].tolist() == [rows.tolist() for rows in uneven]
    code = "import skds; print(skds.DSS.open('a.parquet')['a'][:].shape)"
    assert run_python(code) == "(4, 2, 3)"  # where the type is not registered


def test_a_backed_sparse_matrix_is_named():
    backed = type("Backed", (), {"__module__": "anndata._core", "format": "csr"})()
    with pytest.raises(TypeError, match="{'X'} is a backed sparse.*to_memory"):
        DSS(X=backed)


def test_zoned_times_and_ordered_categories_are_their_values():
    frame = random_frame(0)[["at"]]
    frame["size"] = pd.cut(np.arange(60), [-1, 9, 30, 50], labels=["s", "m", "l"])
    frame.loc[3, "at"] = pd.NaT
    frame.to_parquet("a.parquet")
    frame.to_feather("a.feather")
    enums = pl.from_pandas(frame).with_columns(
        pl.col("size").cast(pl.String).cast(pl.Enum(list("sml")))
    )
    enums.write_parquet("b.parquet")
    for data in (
        *map(DSS.open, ["a.parquet", "a.feather", "b.parquet"]),
        *map(DSS.from_arrow, [pa.table(frame), enums]),
        DSS.from_pandas(frame),
    ):
        assert_same(data, frame)
    zones = map(zoneinfo.ZoneInfo, ["Asia/Tokyo", "UTC"])
    mixed = pd.Series([datetime.datetime(2024, 1, 1, 9, tzinfo=zone) for zone in zones])
    hours = DSS.from_pandas(mixed.to_frame("t"))["t"].astype("M8[h]")
    assert hours.astype(str).tolist() == ["2024-01-01T00", "2024-01-01T09"]


def test_int96_times_keep_their_years_and_their_nanoseconds():
    far = np.array(["0001-01-01", "9999-12-31T23:59:59.999999", "NaT"], "M8[us]")
    fine = np.array(["2024-01-01T00:00:00.000000001"], "M8[ns]")
    for name, times in dict(far=far, fine=fine, near=fine.astype("M8[us]")).items():
        pq.write_table(
            pa.table({"t": times}), f"{name}.parquet", use_deprecated_int96_timestamps=True
        )
    np.testing.assert_array_equal(DSS.open("far.parquet")["t"][:], far, strict=True)
    np.testing.assert_array_equal(DSS.open("fine.parquet")["t"][:], fine, strict=True)
    np.testing.assert_array_equal(DSS.open(["near.parquet", "far.parquet"])["t"][1:], far)


def test_an_extension_array_is_refused_outside_a_table_too():
    periods = pd.Series(pd.period_range("2024-01", periods=2, freq="M"))
    array = pa.array(periods)
    lists = pa.ListArray.from_arrays([0, 1, 2], array)
    for given in (array, pa.chunked_array([array]), lists, pd.arrays.ArrowExtensionArray(array)):
        with pytest.raises(TypeError, match="'p'.* extension type pandas.period.*to_pandas"):
            DSS(p=given).to_pandas()
    assert DSS(p=array.to_pandas()).to_pandas()["p"].tolist() == periods.tolist()
    assert DSS(p=array.storage).to_pandas()["p"].tolist() == [648, 649]


def test_an_unknown_extension_type_is_refused_when_it_is_read():
    frame = pd.DataFrame({"p": pd.period_range("2024-01", periods=2, freq="M"), "x": 1})
    frame.to_parquet("a.pq")
    for read in (lambda: DSS.open("a.pq").load(), lambda: DSS.from_arrow(pa.table(frame))):
        with pytest.raises(TypeError, match="'p'.* extension type pandas.period"):
            read()
    assert DSS.open("a.pq").drop("p").load() == DSS(x=[1, 1])
    assert DSS.open("a.pq", decode=False)["p"][:].tolist() == frame["p"].array.asi8.tolist()


@pytest.mark.heavy
def test_a_missing_hugging_face_array_is_gaps():
    import datasets

    features = datasets.Features(a=datasets.Array2D((1, 2), "int32"))
    saved = datasets.Dataset.from_dict({"a": [[[1, 2]], None]}, features)
    saved.to_parquet("a.parquet")
    saved.save_to_disk("saved")
    for data in (DSS.open("a.parquet"), DSS.open("saved"), DSS.from_arrow(saved)):
        np.testing.assert_array_equal(data["a"][:], [[[1, 2]], [[np.nan] * 2]], strict=True)


def test_optional_integers_of_an_rntuple_are_floats():
    import awkward as ak
    import uproot

    with uproot.recreate("a.root") as file:
        file.mkrntuple("t", {"n": ak.Array([1, None, 3]), "each": ak.Array([[1, None], [], [2]])})
    data = DSS.open("a.root").load()
    np.testing.assert_array_equal(data["n"], [1, np.nan, 3], strict=True)
    np.testing.assert_array_equal(data["each"].values, [1, np.nan, 2], strict=True)


def test_root_baskets_without_offsets_take_their_lengths_from_the_counter(monkeypatch):
    import awkward as ak
    import uproot

    rows = [[1.0, 2.0], [], [3.0]]
    with uproot.recreate("a.root") as file:
        file.mktree("t", {"pt": "var * float64"}).extend({"pt": ak.Array(rows)})
    # uproot cannot write such baskets, so the offsets are hidden from it.
    monkeypatch.setattr(uproot.models.TBasket.Model_TBasket, "byte_offsets", None)
    assert (
        DSS.open("a.root")["pt"][:].tolist() == uproot.open("a.root:t/pt").array().tolist() == rows
    )


def test_arrays_of_very_many_chunks_or_very_large_rows_are_read_in_small_pieces():
    from helpers import peak_megabytes

    zarr.create_array("a.zarr", shape=(10**9,), chunks=(1,), dtype="i1", fill_value=7)
    with h5py.File("frames.h5", "w") as file:
        file.create_dataset("x", (200, 1000, 1000), "i4", chunks=(1, 1000, 1000), fillvalue=7)
    with h5py.File("scan.nxs", "w") as file:
        layout = h5py.VirtualLayout((200, 1000, 1000), "i4")
        layout[:] = h5py.VirtualSource("frames.h5", "x", layout.shape)
        file.create_virtual_dataset("x", layout)
    rows = []
    assert peak_megabytes(lambda: rows.append(DSS.open("a.zarr")["a"][10**8])) < 200
    assert peak_megabytes(lambda: rows.append(DSS.open("scan.nxs")["x"][100].max())) < 50
    assert rows == [7, 7]


@pytest.mark.parametrize("values", [["a", "b"], pd.to_datetime(["2024-01-01", "2024-01-02"])])
def test_a_column_that_pandas_left_empty_is_gaps(values):
    frames = [pd.DataFrame({"v": [np.nan] * 3}), pd.DataFrame({"v": values})]
    for i, frame in enumerate(frames):
        frame.to_parquet(f"{i}.parquet")
    assert plain(DSS.open("*.parquet")["v"][:]) == [None] * 3 + plain(values)
    pd.DataFrame({"v": [np.nan, 1.0]}).to_parquet("0.parquet")
    with pytest.raises(TypeError, match="no common type"):
        DSS.open("*.parquet")
