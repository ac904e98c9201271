"""How well each shuffle mixes a million 3 KB rows that are sorted into classes."""

import numpy as np

from benchmarks.harness import spread
from skds import DSS

ROWS, SIZE = 1_000_000, 128


def run(folder):
    data = DSS(x=np.broadcast_to(np.uint8(0), (ROWS, 3072)))
    for shuffle in (True, "chunks"):
        loader = data.loader(SIZE, rng=0, shuffle=shuffle, index="row", drop_remainder=True)
        rows = np.array([batch["row"] for batch in loader])
        for classes in (10, 1000):
            distinct = [len(np.unique(batch * classes // ROWS)) for batch in rows]
            measure = f"distinct of {classes} classes in a batch of {SIZE}"
            yield f"mixing, `shuffle={shuffle!r}`", measure, spread(distinct), ""
