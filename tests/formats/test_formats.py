import tempfile
from decimal import Decimal

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import uproot
from helpers import FORMATS, numbered, posix_only, round_trip, run_python
from hypothesis import given
from hypothesis import strategies as st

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
        pd.array([2**60 + 1, None], "Int64"),
        [Decimal("0.12345678901234567891")] * 2,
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


@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_hdf5_links_are_followed_and_references_become_names(cls):
    with h5py.File("far.h5", "w") as file:
        file["x"] = [3]
    with h5py.File("links.h5", "w") as file:
        file["a/x"] = [1]
        file["hard"], file["soft"] = file["a/x"], h5py.SoftLink("/a")
        file["far"] = h5py.ExternalLink("far.h5", "x")
        file["a/up"] = file["/"]
        file["cells"] = np.array([file["hard"].ref], h5py.ref_dtype)
    data = cls.from_hdf5("links.h5")
    assert data.pop("cells")[:].tolist() == ["/a/x"]
    assert data == DSS(a=dict(x=[1]), soft=dict(x=[1]), hard=[1], far=[3])


@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_unusual_hdf5_datasets(cls):
    with h5py.File("other.h5", "w") as file:
        file.create_dataset("vectors", (2,), np.dtype("(3,)f4"))[...] = np.ones((2, 3))
        file["nothing"] = h5py.Empty("f4")
        file["names"], file["latin"] = (
            ["a", "long"],
            np.array([b"\xe9"], h5py.string_dtype("ascii")),
        )
        file["names"].attrs["dtype"] = "U1"
        file["kinds"] = np.array([1, 0], h5py.enum_dtype({"a": 0, "b": 1}))
        file.create_dataset("hits", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
        file["title"], file["count"] = "run", 3
    expected = dict(vectors=np.ones((2, 3)), nothing=[], names=["a", "long"], latin=[b"\xe9"])
    expected |= dict(kinds=[1, 0], hits=[[1, 2], []], title="run", count=3)
    assert cls.from_hdf5("other.h5") == DSS(expected)


def _hdf5(paths):
    with h5py.File("other.h5", "w") as file:
        for i, path in enumerate(paths):
            file["/".join(path)] = [i]
    return DSS.from_hdf5("other.h5")


def _npz(paths):
    np.savez("other.npz", **{"_".join(path): [i] for i, path in enumerate(paths)})
    return DSS.from_npz("other.npz", sep="_")


def _npy(paths):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for i, path in enumerate(paths):
            np.save(f"{folder}/{'_'.join(path)}", [i])
        return DSS.from_npy(folder)


def _records(paths):
    record = {}
    for i, (outer, inner) in enumerate(paths):
        record.setdefault(outer, {})[inner] = i
    return DSS.from_uproot(ak.Array([record]))


def _frame(paths):
    return DSS.from_pandas(pd.DataFrame({path: [i] for i, path in enumerate(paths)}))


@pytest.mark.parametrize("read", [_hdf5, _npz, _npy, _records, _frame])
@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2), min_size=1, max_size=4, unique=True))
def test_no_reader_makes_one_key_of_two_names(read, paths):
    if len(set(map(frozenset, paths))) == len(paths):
        assert read(paths) == DSS((path, [i]) for i, path in enumerate(paths))
    else:
        with pytest.raises(ValueError, match="both|Two columns"):
            read(paths)


@posix_only
@pytest.mark.parametrize("format", ["npz", "hdf5"])
def test_a_link_and_a_mode_are_kept(format, tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / FORMATS[format]).symlink_to(target)
    round_trip(numbered(3), format)
    assert getattr(DSS, f"from_{format}")(target) == numbered(3)
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "write",
    [
        "data.to_npz('a.npz')",
        "data.to_hdf5('a.h5')",
        "data.loader(1, process={'x': abs}, cache='a.h5')",
    ],
)
@pytest.mark.heavy
def test_the_next_write_clears_what_a_killed_one_left(write, tmp_path):
    code = f"""
        import os, sys, skds
        data = skds.DSS(x=[1, 2])
        sys.addaudithook(lambda event, arguments: event == "os.rename" and os._exit(0))
        {write}
    """
    run_python(code)
    assert list(tmp_path.glob(".skds-*"))
    numbered(1).to_npz("b.npz")
    assert not list(tmp_path.glob(".skds-*"))
