"""Reading 3 KB rows that are not in the page cache. Each pass starts from an emptied cache."""

import gc
import time

import numpy as np

from benchmarks.harness import compared, rates, rows_in
from benchmarks.workloads import IMAGES, evict
from skds import DSSDisk

ROWS = 1_400_000
# So few that most reads stay cold to the end, as they do when the data far exceed RAM.
EXACT_BATCHES = 40


def run(folder):
    IMAGES.save(folder, ROWS)
    size = IMAGES.batch_size

    def empty_the_cache():
        time.sleep(0.5)  # for reads that are still ahead of the last pass
        gc.collect()
        evict(folder)

    def loader(**options):
        return rows_in(DSSDisk.from_npy(folder).loader(size, **options))

    def memmap():
        x, y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy")
        batches = np.random.default_rng().choice(ROWS, (EXACT_BATCHES, size), replace=False)
        return sum(len((x[rows], y[rows])[1]) for rows in batches)

    def sequential():
        buffer = bytearray(4 << 20)
        for path in folder.glob("*.npy"):
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return ROWS

    exact = {"skds": lambda: loader(steps_per_epoch=EXACT_BATCHES), "`memmap[rows]`": memmap}
    yield from compared(
        "cold, exact shuffle",
        rates(exact, 5, dict.fromkeys(exact, empty_the_cache)),
        {"`memmap[rows]`": 10},
    )
    chunks = {"skds": lambda: loader(shuffle="chunks"), "a sequential read": sequential}
    yield from compared(
        'cold, `"chunks"`',
        rates(chunks, 5, dict.fromkeys(chunks, empty_the_cache)),
        {"a sequential read": 0.6},
    )
