"""Shuffled samples in space and time from a chunked Zarr store, beside xbatcher in order."""

import numpy as np
import xarray as xr
import xbatcher
import zarr

from benchmarks.harness import (
    PeakMemory,
    check,
    compared,
    in_fresh_process,
    rates,
    rows_in,
    verdict,
)
from skds import DSS

TIMES, SIDE, CHUNK, STEPS, PATCH, SIZE = 2400, 256, 24, 4, 64, 32
RATES_TIMES = 480  # Only the line on memory needs all the times.
PEERS_TIMES = 120  # It is slow, and its rate does not depend on the length.
OPENERS = {
    "`from_xarray`": lambda path: DSS.from_xarray(xr.open_zarr(path, chunks=None)),
    "`open`": lambda path: DSS.open(path, columns=["heat"]),
}


def write(path, times):
    """Write temperatures, packed as weather archives pack them."""
    day = np.random.default_rng(0).normal(288, 9, (CHUNK, SIDE, SIDE)).astype("f4")
    dataset = xr.Dataset({"heat": (("time", "lat", "lon"), day)})
    packing = {"scale_factor": 0.01, "add_offset": 288.0, "_FillValue": -32767, "dtype": "i2"}
    dataset.to_zarr(path, encoding={"heat": packing | {"chunks": day.shape}}, zarr_format=2)
    stored = zarr.open_array(path / "heat")
    stored.append(np.tile(stored[:], (times // CHUNK - 1, 1, 1)))
    zarr.consolidate_metadata(path)
    return path


def samples(path, opener):
    windows = OPENERS[opener](path).windows(STEPS, horizon={"y": ("heat", 1)})
    return windows.patches(["heat", "y"], PATCH)


def in_order(path):
    """Make batches as xbatcher's manual does for a lazy dataset."""
    heat = xr.open_zarr(path, chunks=None)[["heat"]].isel(time=slice(PEERS_TIMES))
    batches = xbatcher.BatchGenerator(
        heat,
        input_dims={"time": STEPS + 1, "lat": PATCH, "lon": PATCH},
        input_overlap={"time": STEPS},
        batch_dims={"time": CHUNK},
        concat_input_dims=True,
    )
    for batch in batches:
        values = batch["heat"].to_numpy()
        yield {"heat": values[:, :STEPS], "y": values[:, STEPS]}


def by_hand(path):
    """Load each chunk by hand, and use xbatcher only to cut it."""
    heat = xr.open_zarr(path, chunks=None)["heat"][:PEERS_TIMES]
    for start in range(0, len(heat) - STEPS, CHUNK):
        slab = heat[start : start + CHUNK + STEPS].load()
        sizes = {"time": STEPS + 1, "lat": PATCH, "lon": PATCH}
        boxes = xbatcher.BatchGenerator(slab, sizes, input_overlap={"time": STEPS})
        for first in range(0, len(boxes), SIZE):
            batch = np.stack([boxes[i].data for i in range(first, min(first + SIZE, len(boxes)))])
            yield {"heat": batch[:, :STEPS], "y": batch[:, STEPS]}


def peak_of_an_epoch(path, opener):
    with PeakMemory() as peak:
        rows_in(samples(path, opener).loader(SIZE, rng=0))
    return peak.megabytes


def run(folder, times=TIMES):
    path = write(folder / "short.zarr", min(times, RATES_TIMES))
    long = write(folder / "long.zarr", times)
    for opener in OPENERS:
        work, data = f"samples in space and time, {opener}", samples(path, opener)
        first = next(by_hand(path))
        check(all(np.array_equal(data[name][:SIZE], first[name]) for name in first), "rows differ")
        loader = data.loader(SIZE, rng=0)
        routes = {
            "skds": lambda loader=loader: rows_in(loader),
            "xbatcher in order": lambda: rows_in(in_order(path)),
            "xbatcher on loaded chunks": lambda: rows_in(by_hand(path)),
        }
        yield from compared(work, rates(routes, 3), {"xbatcher in order": 1})
        peak = in_fresh_process(peak_of_an_epoch, long, opener)
        yield work, "memory in an epoch", f"{peak:.0f} MB", verdict(peak < 512, "512 MB")
