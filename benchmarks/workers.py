"""Two workers on a function that computes for about a millisecond a row."""

import statistics
import timeit
from functools import partial
from itertools import islice

import torch

from benchmarks.harness import compared, rates, rows_in
from benchmarks.peers import Rows, with_grain_workers
from benchmarks.workloads import IMAGES

ROWS, SIZE = 4096, 32


def busy(image, steps):
    total = 0
    for step in range(steps):
        total += step * step
    return image.astype("float32")


def run(folder):
    data = IMAGES.save(folder, ROWS)
    seconds = statistics.median(
        timeit.repeat(lambda: busy(data["x"][0], 100_000), number=1, repeat=20)
    )
    process = partial(busy, steps=int(100 / seconds))
    rows = Rows(data, process)

    def one_pass(batches):
        return lambda: rows_in(batches)

    def grain_pass():
        # Its workers start anew with each iterator and run ahead between passes, so each pass has
        # an iterator of its own, and the clock starts at its first batch.
        return rows_in(islice(started.pop(), ROWS // SIZE))

    def start_grain():
        started.append(iter(with_grain_workers(rows, SIZE, workers=2)))
        next(started[-1])

    started = []
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    with data.loader(SIZE, process={"x": process}, workers=2) as loader:
        routes = {
            "skds": one_pass(loader),
            "inline": one_pass(data.loader(SIZE, process={"x": process})),
            "torch's DataLoader": one_pass(torch.utils.data.DataLoader(rows, SIZE, **options)),
            "grain": grain_pass,
        }
        found = rates(routes, 5, prepare={"grain": start_grain})
    yield from compared("two workers", found, {"inline": 1.7, "torch's DataLoader": 1, "grain": 1})
