"""Shuffled windows of 64 steps with a target, over 8 channels, through tf.data."""

import keras
import numpy as np

from benchmarks.harness import compared, rates
from benchmarks.tfdata import one_pass
from benchmarks.workloads import check_pass
from skds import DSS, DSSDisk

LENGTH, SIZE = 64, 256


def routes(folder, steps):
    x, y = np.random.default_rng(0).random((steps, 8), "float32"), np.arange(steps)
    DSS(x=x, y=y).to_npy(folder)
    windows = DSSDisk.from_npy(folder).windows(LENGTH, horizon={"y": 1})
    theirs = keras.utils.timeseries_dataset_from_array(
        x[:-1], y[LENGTH:], LENGTH, batch_size=SIZE, shuffle=True
    )
    return windows, {
        "skds": windows.dataset(SIZE, 0),
        "`timeseries_dataset_from_array`": theirs.map(lambda x, y: {"x": x, "y": y}),
    }


def run(folder):
    windows, small = routes(folder, 1000)
    for name, dataset in small.items():
        check_pass(name, dataset, windows)
    found = rates({name: one_pass(d) for name, d in routes(folder, 200_000)[1].items()}, 5)
    yield from compared("windows", found, {"`timeseries_dataset_from_array`": 10})
