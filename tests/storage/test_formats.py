import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import uproot

from skds import DSS, DSSDisk, Ragged, StorageError


def test_a_frame_goes_through_parquet_and_storage():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, 2], "Int64"),
            "level": pd.array([1.5, None], "Float64"),
            "kind": pd.Categorical(["b", "a"]),
            "name": ["x", "yz"],
            "jets": [[1.0, 2.0], []],
        },
        index=pd.Index([7, 3], name="id"),
    )
    frame.to_parquet("frame.parquet")
    DSS.from_pandas(pd.read_parquet("frame.parquet")).to_npy("set")
    data = DSSDisk.from_npy("set")
    expected = dict(id=[7, 3], count=[1, 2], level=[1.5, np.nan], kind=["b", "a"], name=["x", "yz"])
    assert data == DSS(expected, jets=Ragged([1.0, 2.0], [0, 2, 2]))
    assert DSS.from_pandas(data.to_pandas()) == data


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.Categorical(["a", None]),
        pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        pd.date_range("2020", periods=2, tz="UTC"),
    ],
)
def test_a_column_that_would_lose_its_meaning_is_refused_by_name(column):
    with pytest.raises(TypeError, match="{'tricky'}"):
        DSS.from_pandas(pd.DataFrame({"tricky": column}))


@pytest.mark.parametrize("library", ["ak", "np"])
def test_what_uproot_reads(library):
    jets = [[50.0, 20.0], [], [70.0]]
    with uproot.recreate("events.root") as file:
        file.mktree("events", {"Jet_pt": "var * float64", "met": "float64"})
        file["events"].extend({"Jet_pt": ak.Array(jets), "met": np.arange(3.0)})
    with uproot.open("events.root") as file:
        data = DSS.from_uproot(file["events"].arrays(["Jet_pt", "met"], library=library))
    assert isinstance(data["Jet_pt"], Ragged)
    assert data["Jet_pt"].tolist() == jets
    assert data["met"].tolist() == [0, 1, 2]


def test_a_frame_of_uproots():
    jets = pd.Series([[1.0], [2.0]], dtype=pd.ArrowDtype(pa.list_(pa.float32())))
    data = DSS.from_uproot(pd.DataFrame({"jets": jets, "met": [3, 4]}))
    assert data == DSS(jets=Ragged([1, 2], [0, 1, 2]), met=[3, 4])
    assert data["jets"].dtype == "float32"


def test_a_sliced_awkward_array():
    jets = ak.Array([[1, 2], [3], [4, 5, 6]])[[2, 0]][:, 1:]
    assert DSS(jets=jets).take([1, 0])["jets"].tolist() == [[2], [5, 6]]


@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_an_hdf5_file_of_others(cls):
    with h5py.File("other.h5", "w") as file:
        file.create_dataset("train/x", data=np.eye(2), compression="gzip")
        file["train/name"] = ["a", "é"]
    assert cls.from_hdf5("other.h5") == DSS(train=dict(x=np.eye(2), name=["a", "é"]))


@pytest.mark.parametrize("load", [DSS.from_npz, DSS.from_hdf5])
def test_a_file_of_another_kind_is_named(load, tmp_path):
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(StorageError, match="junk"):
        load("junk")
