"""The pipelines that people really run, through tf.data, beside the plain one."""

from functools import partial

import numpy as np

from benchmarks.harness import check, compared, rates
from benchmarks.tfdata import hand_tuned, one_pass
from benchmarks.workloads import IMAGES, TABLE, check_pass
from skds import DSS, DSSDisk, Ragged, Recipe

ROWS, SIZE = 1_000_000, 256


def unchanged(batch, rng):
    return batch


def prepared(folder, groups=60):
    """30 scalar columns and a weight: lazily split, balanced, fused, stacked and standardised."""
    rng, columns = np.random.default_rng(0), [f"c{i}" for i in range(30)]
    names = [f"g{i}" for i in range(groups)]
    stored = DSS(((g, c), rng.random(ROWS // groups, "f4")) for g in names for c in [*columns, "w"])
    stored.to_npy(folder / "groups")
    data = DSSDisk.from_npy(folder / "groups").lazy()
    data = data.split({"train": 0.8, "valid": 0.2}, over=names, rng=0)
    data = data.balanced(*names, weight="w", ref="train", mean=1).fuse(*names, label="y")
    data = data.stack(columns)
    return Recipe().standardize("x").fit(data)(data)["train"]


def ragged(folder):
    """Six items of four floats in a row, on average."""
    rng = np.random.default_rng(0)
    offsets = np.r_[0, rng.poisson(6, ROWS).cumsum()]
    jets = Ragged(rng.random((offsets[-1], 4), "f4"), offsets)
    DSS(jets=jets, y=np.arange(ROWS, dtype="i4")).to_npy(folder / "ragged")
    return DSSDisk.from_npy(folder / "ragged")


def against(work, ours, peer, theirs, target):
    found = rates({"skds": one_pass(ours), peer: one_pass(theirs)})
    return compared(f"tf.data, {work}", found, {peer: target})


def transform(work, workload, target, folder):
    small, size = workload.save(folder / "small", 1500), workload.batch_size
    check_pass("a transform", small.dataset(size, 0, transform=unchanged), small)
    data = workload.save(folder / work)
    plain, transformed = data.dataset(size, 0), data.dataset(size, 0, transform=unchanged)
    yield from against(f"{work}, a transform", transformed, "no transform", plain, target)


def through_a_loader(folder):
    small, data = TABLE.save(folder / "small", 1500), TABLE.save(folder / "table")
    check_pass("loader.dataset()", small.loader(SIZE, rng=0).dataset(), small)
    counted = data.loader(SIZE, rng=0).dataset()
    yield from against("`loader.dataset()`", counted, "`dataset()`", data.dataset(SIZE, 0), 0.4)


def lazily_prepared(folder):
    lazy = prepared(folder)
    lazy.to_npy(folder / "saved")
    saved = DSSDisk.from_npy(folder / "saved")
    check(
        next(iter(lazy.loader(SIZE, rng=0))) == next(iter(saved.loader(SIZE, rng=0))), "rows differ"
    )
    yield from against(
        "prepared", lazy.dataset(SIZE, 0), "the saved set", saved.dataset(SIZE, 0), 0.5
    )


def ragged_rows(folder):
    data = ragged(folder)
    routes = data.dataset(SIZE, 0), hand_tuned(data, SIZE, folder)
    for batch in (next(iter(route)) for route in routes):
        check(batch["jets"].to_list() == data["jets"][batch["y"].numpy()].tolist(), "rows differ")
    yield from against("ragged", routes[0], "hand-tuned", routes[1], 1.5)


COMPARISONS = {
    "transform-table": partial(transform, "table", TABLE, 0.45),
    "transform-images": partial(transform, "images", IMAGES, 0.5),
    "loader": through_a_loader,
    "prepared": lazily_prepared,
    "ragged": ragged_rows,
}
