"""Named dimensions decide which values belong together, whatever their lengths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from skds import DSS, DSSDisk, DSSLazy

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
# On Windows, xarray fails to guess the engine of a folder.
ENGINES = {"nc": "h5netcdf", "2.zarr": "zarr", "3.zarr": "zarr"}
FILES = pytest.mark.parametrize("suffix", ENGINES)


def cube(start=0):
    heat = np.arange(64.0).reshape(4, 4, 4) + start
    return xr.Dataset({"heat": (("time", "lat", "lon"), heat)}, {"time": np.arange(4) + start})


def save(dataset, stem, suffix):
    path, encoding = f"{stem}.{suffix}", {"heat": {"_FillValue": -1.0}}
    if suffix == "nc":
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)
    else:
        dataset.to_zarr(path, zarr_format=int(suffix[0]), encoding=encoding)
    return path


def test_a_dimension_without_a_coordinate_is_no_column():
    path, expected = save(cube(), "a", "nc"), DSS(heat=cube()["heat"].values, time=np.arange(4))
    assert DSS.open(path).load() == DSS.from_hdf5(path) == expected
    assert DSS.open(path, decode=False)["lat"].shape == (4,)


@FILES
def test_rows_along_another_dimension_are_refused(suffix):
    path = save(cube().transpose("lat", "lon", "time"), "a", suffix)
    with pytest.raises(TypeError, match="'time'.*'heat' along 'lat'.*from_xarray"):
        DSS.open(path).load()
    assert DSS.open(path, columns=["time"])["time"][:].tolist() == [0, 1, 2, 3]
    with xr.open_dataset(path, engine=ENGINES[suffix]) as dataset:
        np.testing.assert_array_equal(DSS.from_xarray(dataset)["heat"][:], cube()["heat"])


@FILES
def test_files_with_their_dimensions_in_two_orders_are_refused(suffix):
    later = {"b": cube(4).transpose("time", "lon", "lat"), "c": cube(4).rename(lat="y")}
    a, b, c = (save(d, stem, suffix) for stem, d in ({"a": cube()} | later).items())
    with pytest.raises(ValueError, match="several orders.*open_mfdataset"):
        DSS.open([a, b])
    expected = np.concatenate([cube()["heat"], cube(4)["heat"]])
    np.testing.assert_array_equal(DSS.open([a, c])["heat"][:], expected)
    with xr.open_mfdataset([a, b], engine=ENGINES[suffix]) as dataset:
        np.testing.assert_array_equal(DSS.from_xarray(dataset)["heat"][:], expected)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_variables_of_the_same_dimensions_get_one_order(is_loaded):
    grid = cube().assign(turned=cube()["heat"].transpose("lon", "time", "lat"))
    with xr.open_dataset(save(grid, "a", "nc")) as dataset:
        data = DSS.from_xarray(dataset.load() if is_loaded else dataset)
        np.testing.assert_array_equal(data["turned"][:], grid["heat"])
        tiles = data.patches(["heat", "turned"], (2, 3)).load()
    np.testing.assert_array_equal(tiles["turned"], tiles["heat"])


@FILES
@pytest.mark.parametrize("fill", [None, -1.0])
def test_variables_of_one_file_get_one_order(suffix, fill):
    heat = xr.DataArray(np.arange(240.0).reshape(2, 4, 5, 6), dims=("time", "z", "lat", "lon"))
    turned = heat.transpose("time", "lat", "lon", "z")
    turned.encoding["_FillValue"] = fill
    path = save(xr.Dataset({"heat": heat, "turned": turned}), "a", suffix)
    sets = [DSS.open(path), pickle.loads(pickle.dumps(DSS.open(path)))]
    if suffix == "nc":
        sets += [kind.from_hdf5(path) for kind in (DSS, DSSDisk, DSSLazy)]
    for data in sets:
        np.testing.assert_array_equal(data["turned"][[1, 0]], heat[[1, 0]])
        tiles = data.patches(["heat", "turned"], (2, 3)).load()
        np.testing.assert_array_equal(tiles["turned"], tiles["heat"])
    np.testing.assert_array_equal(DSS.open(path, decode=False)["turned"][:], turned)


@pytest.mark.parametrize("kind", [DSS, DSSDisk, DSSLazy])
def test_from_hdf5_refuses_rows_along_another_dimension(kind):
    path = save(cube().transpose("lat", "lon", "time"), "a", "nc")
    with pytest.raises(TypeError, match="'time'.*'heat' along 'lat'.*from_xarray"):
        kind.from_hdf5(path).load()


def test_times_keep_their_zone():
    days = pd.date_range("2024-03-30", periods=4, tz="Europe/Paris")
    data = DSS.from_xarray(cube().assign_coords(time=days).assign(due=("time", days.array)))
    assert data.to_pandas()["time"].tolist() == data.to_pandas()["due"].tolist() == days.tolist()
    assert data.windows(2, time="time", step="1D").blen == 3
