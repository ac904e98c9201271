"""The same table in each format that `DSS.open` reads, written by the format's own library."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import zarr

from skds import DSS


def table(count, first=0, width=2):
    row = np.arange(first, first + count)
    noise = np.random.default_rng(first).random((count, width - 2))
    return dict(row=row, x=np.column_stack([row, -row, noise]).astype("float32"), y=row % 3)


def parquet(stem, columns, chunk):
    pq.write_table(DSS(columns).to_arrow(), f"{stem}.parquet", row_group_size=chunk)
    return f"{stem}.parquet"


def arrow(stem, columns, chunk):
    arrays = DSS(columns).to_arrow()
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(f"{stem}.arrow", arrays.schema, options=options) as writer:
        writer.write_table(arrays, chunk)
    return f"{stem}.arrow"


def hdf5(stem, columns, chunk):
    with h5py.File(f"{stem}.h5", "w") as file:
        for name, a in columns.items():
            shape = a.shape[1:]
            file.create_dataset(
                name, data=a, chunks=(chunk, *shape), maxshape=(None, *shape), compression="lzf"
            )
    return f"{stem}.h5"


def zarr_group(stem, columns, chunk):
    group = zarr.open_group(f"{stem}.zarr", mode="w")
    for name, values in columns.items():
        group.create_array(name, data=values, chunks=(chunk, *values.shape[1:]))
    return f"{stem}.zarr"


def ttree(stem, columns, chunk):
    with uproot.recreate(f"{stem}.root") as file:
        tree = file.mktree(
            "Events", {n: np.dtype((a.dtype, a.shape[1:])) for n, a in columns.items()}
        )
        for start in range(0, len(columns["row"]), chunk):
            tree.extend({name: a[start : start + chunk] for name, a in columns.items()})
    return f"{stem}.root"


def rntuple(stem, columns, chunk):
    with uproot.recreate(f"{stem}.root") as file:
        tree = file.mkrntuple("Events", {name: a[:chunk] for name, a in columns.items()})
        for start in range(chunk, len(columns["row"]), chunk):
            tree.extend({name: a[start : start + chunk] for name, a in columns.items()})
    return f"{stem}.root"


def npy(stem, columns, chunk):
    DSS(columns).to_npy(stem)
    return stem


CHUNKED = [parquet, arrow, hdf5, zarr_group, ttree, rntuple]
each_writer = pytest.mark.parametrize("write", [*CHUNKED, npy])
