"""An epoch of model.fit on JAX and PyTorch: a native stream, beside arrays and a dataset."""

import os

from benchmarks.harness import compared, in_fresh_process, rates
from benchmarks.workloads import TABLE

ROWS = {"jax": 500_000, "torch": 60_000}
TARGETS = {"jax": 1.1, "torch": 1}


def constant(batches):
    from keras.utils import PyDataset

    batch, steps = batches[0], len(batches)

    class Constant(PyDataset):
        def __len__(self):
            return steps

        def __getitem__(self, step):
            return batch

    return Constant()


def on_backend(backend, folder):
    os.environ["KERAS_BACKEND"] = backend
    from benchmarks.fit import epoch_of

    data, options = TABLE.save(folder / backend, ROWS[backend]), dict(batch_size=TABLE.batch_size)
    feeds = {
        "skds": data.kfeed("x", "y", "w", stream="native", **options),
        "arrays": data.load().kfeed("x", "y", "w", **options),
        "a dataset": data.kfeed("x", "y", "w", **options),
    }
    feeds["a constant batch"] = {"x": constant(feeds["skds"]["x"]), "shuffle": False}
    found = rates({name: epoch_of(feed, ROWS[backend], 1) for name, feed in feeds.items()})
    return list(compared(f"`fit` on {backend}, native", found, {"arrays": TARGETS[backend]}))


def run(folder):
    for backend in ROWS:
        yield from in_fresh_process(on_backend, backend, folder)
