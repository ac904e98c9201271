"""A compressed table that is sorted into 10 classes, and how well batches mix them."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import zarr

from skds import DSS

SIZE, CLASSES, ROW_BYTES = 256, 10, 132


def table(start, stop, rows):
    """Rounded, so that it compresses as measurements do. The class shows in the first feature."""
    y = (np.arange(start, stop) * CLASSES // rows).astype("i4")
    x = np.random.default_rng(start).normal(size=(stop - start, 32)).round(2).astype("f4")
    x[:, 0] += y
    return dict(x=x, y=y)


def write_parquet(path, rows, first=0, total=None):
    schema = DSS(table(0, 1, 1)).to_arrow().schema
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False) as writer:
        for start in range(first, first + rows, 16_384):
            stop = min(first + rows, start + 16_384)
            writer.write_table(DSS(table(start, stop, total or rows)).to_arrow())
    return path


def write_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        for name, a in table(0, rows, rows).items():
            file.create_dataset(name, data=a, chunks=(2048, *a.shape[1:]), compression="lzf")
    return path


def write_zarr(path, rows):
    group = zarr.open_group(path, mode="w")
    for name, a in table(0, rows, rows).items():
        group.create_array(name, data=a, chunks=(2048, *a.shape[1:]))
    return path


def unevenness(labels):
    """The mean share of a batch's rows that would have to change class to make it even."""
    counts = np.array([np.bincount(y, minlength=CLASSES) for y in labels if len(y) == SIZE])
    return np.abs(counts / SIZE - 1 / CLASSES).sum(axis=1).mean() / 2
