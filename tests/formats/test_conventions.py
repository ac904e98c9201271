"""Encoded arrays give what xarray gives, and other conventions are refused."""

import pickle
import re
import sys
import warnings
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from skds import DSS, DSSDisk, DSSLazy, StorageError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def write(path, year=2024, version=3):
    """Write six days in every encoding, with a packing and an epoch that depend on the year."""
    rng, days = np.random.default_rng(year), pd.date_range(f"{year}-01-01", periods=6)
    heat = rng.normal(288, 9, (6, 3))
    heat[1, 2] = np.nan
    variables = {
        "packed": (("time", "lat"), heat, {"units": "K"}),
        "filled": (("time", "lat"), heat),
        "plain": (("time", "lat"), heat),
        "unsigned": ("time", np.int8([-56, 1, 2, 3, 4, 5]), {"_Unsigned": "true"}),
        "is_wet": ("time", rng.random(6) < 0.5),
        "lead": ("time", days - days[2]),
        "edges": (("time", "end"), np.stack([days, days + pd.Timedelta("1D")], axis=1)),
    }
    dataset = xr.Dataset(variables, {"time": ("time", days, {"bounds": "edges"})})
    dataset["time"].encoding["units"] = f"hours since {year}-01-01"
    packing = dict(dtype="i2", scale_factor=0.01, add_offset=year - 1740.0, _FillValue=-32767)
    encoding = {"packed": packing, "filled": {"_FillValue": -9999.0}}
    if path.endswith(".nc"):
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)
    else:
        dataset.to_zarr(path, encoding=encoding, zarr_format=version)
    with xr.open_dataset(path, engine="h5netcdf" if path.endswith(".nc") else "zarr") as written:
        return written.load()


def assert_as_xarray(data, dataset):
    for name, variable in dataset.variables.items():
        np.testing.assert_array_equal(data[name][:], variable.values, strict=True, err_msg=name)


@pytest.mark.parametrize(("suffix", "version"), [("zarr", 2), ("zarr", 3), ("nc", None)])
def test_encoded_files_give_what_xarray_gives(suffix, version):
    years = [write(f"{year}.{suffix}", year, version) for year in (2023, 2024)]
    data = DSS.open(f"*.{suffix}", columns=list(years[0].variables))
    assert_as_xarray(pickle.loads(pickle.dumps(data)), xr.concat(years, "time"))
    assert data["unsigned"][0] == 200
    assert DSS.open(f"2023.{suffix}", decode=False)["packed"].dtype == np.int16
    with pytest.raises(ValueError, match="since 2023.*since 2024"):
        DSS.open(f"*.{suffix}", columns=["time"], decode=False)
    if suffix == "nc":
        for kind in (DSS, DSSDisk):
            assert_as_xarray(kind.from_hdf5("2023.nc"), years[0])


def test_without_xarray_only_encoded_columns_are_refused(monkeypatch):
    write("a.zarr")
    monkeypatch.setitem(sys.modules, "xarray", None)
    data = DSS.open("a.zarr")
    assert data["plain"][:].shape == (6, 3)
    with pytest.raises(TypeError, match="'packed'.*pip install xarray.*decode=False"):
        data["packed"][:]


def test_odd_marks():
    group, days = zarr.open_group("a.zarr"), {"units": "days since 2000-01-01"}
    group.create_array("v", data=np.array([1, np.nan]), attributes={"_FillValue": "NaN"})
    group.create_array("t", data=np.arange(2), attributes=days | {"calendar": "360_day"})
    data = DSS.open("a.zarr")
    np.testing.assert_array_equal(data["v"][:], [1, np.nan])
    with pytest.raises(TypeError, match="'t'.*calendar"):
        data["t"][:]


@pytest.mark.parametrize(
    ("node", "mark", "value", "reader"),
    [
        ("g/x", "MATLAB_class", np.bytes_("double"), "mat73"),
        ("g", "pandas_type", np.bytes_("frame"), "read_hdf"),
        ("g", "encoding-type", "categorical", "read_h5ad"),
    ],
)
def test_other_conventions_are_refused_when_they_are_read(node, mark, value, reader):
    with h5py.File("a.h5", "w") as file:
        file["g/x"], file["plain"] = [1, 2], [3, 4]
        file[node].attrs[mark], file["plain"].attrs["encoding-type"] = value, "array"
    assert DSS.open("a.h5")["plain"][:].tolist() == [3, 4]
    assert DSS.open("a.h5", decode=False)["g", "x"][:].tolist() == [1, 2]
    for read in (lambda: DSS.open("a.h5")["g", "x"][:], lambda: DSS.from_hdf5("a.h5")):
        with pytest.raises(TypeError, match=f"'g/x'.*{reader}"):
            read()


def test_older_formats_are_named_with_a_line_that_works():
    xr.Dataset({"v": ("time", [1.0, 2.0])}).to_netcdf("a.nc", engine="scipy")
    Path("a.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(60))
    for path, name in [("a.nc", "netCDF-3"), ("a.hdf", "HDF4")]:
        with pytest.raises(StorageError, match=f"{name}.*from_xarray"):
            DSS.open(path)
    with xr.open_dataset("a.nc") as dataset:
        assert DSS.from_xarray(dataset).load() == DSS(v=[1.0, 2.0])


@pytest.mark.parametrize("chunks", [None, {}], ids=["backend", "dask"])
def test_xarray_stays_lazy_and_is_read_by_chunk(chunks, monkeypatch):
    values = np.arange(120.0).reshape(3, 40)
    grid = xr.Dataset({"v": (("lat", "time"), values)}, {"time": np.arange(40), "lat": [0, 1, 2]})
    grid.to_zarr("a.zarr", encoding={"v": {"chunks": (3, 10)}})
    dataset, asked = xr.open_dataset("a.zarr", engine="zarr", chunks=chunks), []
    get = zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore, "get", lambda *a, **k: asked.append(a[1]) or get(*a, **k)
    )
    data = DSS.from_xarray(dataset)
    parts = data.split({"train": 0.5, "valid": 0.5}, rng=0)
    by_latitude = DSSLazy(v=dataset["v"]).split({"train": 0.6, "valid": 0.4}, shuffle=False)
    assert not asked
    batches = list(parts["train"].loader(4, rng=0))
    assert sorted(asked) == [f"v/c/0/{chunk}" for chunk in range(4)]
    for batch in batches:
        np.testing.assert_array_equal(batch["v"], values.T[batch["time"]])
    np.testing.assert_array_equal(by_latitude["valid", "v"][:], values[2:])
    assert pickle.loads(pickle.dumps(data)).load() == DSS(v=values.T, time=np.arange(40))


def test_the_rows_of_a_dataset_may_be_a_stacked_dimension():
    grid = xr.DataArray([[1, 2], [3, 4]], {"lat": [5, 6], "lon": [7, 8]})
    expected = DSS(x=[1, 2, 3, 4], lat=[5, 5, 6, 6], lon=[7, 8, 7, 8])
    assert DSS.from_xarray(grid.stack(cell=["lat", "lon"]), "cell").load() == expected
    with pytest.raises(KeyError, match="'time'.*'lat'"):
        DSS.from_xarray(grid)


@pytest.mark.parametrize("path", ["a.nc", "a.zarr"])
def test_characters_are_joined_where_xarray_joins_them(path):
    letters = np.array([[b"a", b"b"], [b"c", b""], [b"", b""]])
    variables = {
        "name": (("time", "length"), letters),
        "grid": (("time", "lat", "length"), np.stack([letters, letters[::-1]], axis=1)),
        "by_coordinate": (("time", "lat"), letters),
        "by_shared": (("time", "end"), letters),
        "edges": (("time", "end"), np.ones((3, 2))),
        "lat": (("lat",), np.arange(2)),
    }
    with h5netcdf.File("a.nc", "w") as file:
        file.dimensions, group = dict(time=3, length=2, lat=2, end=2), zarr.open_group("a.zarr")
        for name, (dims, values) in variables.items():
            file.create_variable(name, dims, data=values)
            with warnings.catch_warnings(action="ignore"):  # Zarr 3 has not settled on bytes.
                group.create_array(name, data=values, dimension_names=dims)
    options = dict(engine="zarr", consolidated=False) if path == "a.zarr" else {}
    with xr.open_dataset(path, **options) as dataset:
        assert dataset["name"].values.tolist() == [b"ab", b"c", b""]
        for data in (DSS.open(path), DSS.from_hdf5("a.nc")):
            assert_as_xarray(data, dataset)
    assert DSS.open(path, decode=False)["name"].shape == (3, 2)


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("path", ["a.nc", "a.zarr"])
def test_text_that_xarray_stored_as_bytes_is_text(path):
    variables = {"word": ("time", ["bé", ""]), "letter": ("time", ["a", "b"]), "site": "Köln"}
    dataset = xr.Dataset(variables, {"time": [1, 2]})
    encoding = {name: {"dtype": "S1"} for name in variables}
    if path == "a.nc":
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)
        assert DSS.open(path).attrs == {"site": "Köln"}
    else:
        dataset.to_zarr(path, encoding=encoding)
    assert DSS.open(path).to_pandas().to_dict("list") == {
        name: dataset[name].values.tolist() for name in ("word", "letter", "time")
    }


@pytest.mark.parametrize(
    "times",
    [
        xr.date_range("2001-02-27", periods=6, calendar="360_day", use_cftime=True),
        pd.period_range("2001-02", periods=6, freq="M"),
        pd.date_range("2001-02", periods=6).strftime("%Y-%m-%d"),
    ],
    ids=["cftime", "periods", "text"],
)
def test_times_that_numpy_lacks_are_refused_with_a_line_that_works(times):
    import cftime

    grid = xr.Dataset({"v": ("time", np.arange(6))}, {"time": times})
    data, shares = DSS.from_xarray(grid).take([5, 0, 4, 1, 3, 2]), {"train": 0.5, "valid": 0.5}
    with pytest.raises(TypeError, match="'time'") as refusal:
        data.split(shares, time="time")
    line = re.search("lambda t: .*(?=\\.$)", str(refusal.value))[0]
    data = data.define("day", eval(line, {"cftime": cftime, "pandas": pd}), "time")
    assert data.split(shares, time="day")["valid", "v"][:].tolist() == [5, 4, 3]
