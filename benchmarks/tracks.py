"""A compound HDF5 array of 40 tracks with 19 fields in each row, beside h5py."""

from functools import partial

import h5py
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from benchmarks.harness import check, compared, rates, rows_in, time_against
from skds import DSS, Recipe

ROWS, SLOTS, CHUNK, SIZE, RUN = 100_000, 40, 100, 1024, 1000
TRACK = np.dtype([(f"f{i}", "f4" if i < 8 else "f2" if i < 12 else "u1") for i in range(19)])
FIELDS = [("tracks", name) for name in TRACK.names]
SHARES = {"train": 0.8, "valid": 0.2}


def write(path, compression):
    """Write jets of 10 tracks on average. The other slots hold zeros."""
    rng, tracks = np.random.default_rng(0), np.zeros((ROWS // 10, SLOTS), TRACK)
    is_track = np.arange(SLOTS) < rng.poisson(10, (len(tracks), 1))
    for name in TRACK.names:
        tracks[name][is_track] = rng.exponential(3, is_track.sum()).round(2)
    options = {"chunks": (CHUNK, SLOTS), "compression": compression} if compression else {}
    with h5py.File(path, "w") as file:
        file.create_dataset("tracks", data=np.tile(tracks, (10, 1)), **options)
        file["y"] = rng.integers(3, size=ROWS, dtype="i4")
    return path


def in_order(path):
    with h5py.File(path) as file:
        tracks, y = file["tracks"], file["y"]
        for start in range(0, ROWS, RUN):
            x = structured_to_unstructured(tracks[start : start + RUN], np.float32)
            yield {"x": x, "y": y[start : start + RUN]}


def moments_by_hand(path):
    total, squares = np.zeros((2, len(FIELDS)))
    for batch in in_order(path):
        x = batch["x"].reshape(-1, len(FIELDS)).astype("f8")
        total += x.sum(axis=0)
        squares += np.einsum("ij,ij->j", x, x)
    mean = total / (ROWS * SLOTS)
    return mean, np.sqrt(squares / (ROWS * SLOTS) - mean**2)


def stacked(data):
    return data.stack(FIELDS, dtype="float32", axis=-1)


def tracks(compression, folder):
    path, work = write(folder / "jets.h5", compression), f"HDF5 tracks, {compression or 'plain'}"
    data = stacked(DSS.open(path))
    check(np.array_equal(data["x"][:RUN], next(in_order(path))["x"]), "rows differ")
    loader = data.loader(SIZE, rng=0)
    routes = {"skds": lambda: rows_in(loader), "h5py in order": lambda: rows_in(in_order(path))}
    yield from compared(f"{work}, batches", rates(routes, 3), {"h5py in order": 0.9})

    recipe, (mean, scale) = Recipe().standardize("x"), moments_by_hand(path)
    scaled = recipe.fit(data, ref=())(data)["x"][:9]
    check(np.allclose(scaled, (data["x"][:9] - mean) / scale, atol=1e-4), "the statistics differ")
    routes = {
        "skds": lambda: recipe.fit(data, ref=()) and ROWS,
        "h5py": lambda: moments_by_hand(path) and ROWS,
    }
    yield time_against(f"{work}, fitting", rates(routes, 3), "h5py", 1.5)

    sets = {"skds": DSS.open(path).take(slice(ROWS - ROWS // 20)), "no `take`": DSS.open(path)}
    routes = {
        name: partial(rows_in, stacked(whole.split(SHARES, rng=0)["train"]).loader(SIZE, rng=0))
        for name, whole in sets.items()
    }
    yield time_against(f"{work}, a split after `take`", rates(routes, 3), "no `take`", 1.1)


COMPARISONS = {"plain": partial(tracks, None), "lzf": partial(tracks, "lzf")}
