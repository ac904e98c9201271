"""The loaders of other libraries, over the same mapped arrays."""

import grain
import numpy as np
import torch
from absl import flags

flags.FLAGS.mark_as_parsed()  # grain's workers read absl flags
# Its guide advises no reader threads for data that are in memory.
NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


class Rows:
    """A set as the sequence of rows that grain and torch expect."""

    def __init__(self, data, process=None):
        self._data, self._process = data.pretty, process
        self._arrays = None

    def __len__(self):
        return len(self._data["y"])

    def __getitem__(self, rows):
        self._arrays = self._arrays or {name: np.asarray(a) for name, a in self._data.items()}
        if isinstance(rows, list | np.ndarray):  # `take` is faster than indexing.
            rows = np.asarray(rows)
            return {name: array.take(rows, axis=0) for name, array in self._arrays.items()}
        row = {name: array[rows] for name, array in self._arrays.items()}
        return row if self._process is None else row | {"x": self._process(row["x"])}


def with_grain(rows, size):
    """Map over a source of index batches, so that grain reads a whole batch in each call."""
    order = np.random.default_rng().permutation(len(rows))
    source = grain.MapDataset.source(np.split(order, range(size, len(rows), size)))
    return source.map(rows.__getitem__).to_iter_dataset(NO_THREADS)


def with_grain_workers(rows, size, workers):
    """Read and process single rows in workers, without end."""
    shuffled = grain.MapDataset.source(rows).shuffle(0).repeat()
    batches = shuffled.to_iter_dataset(NO_THREADS).batch(size)
    return batches.mp_prefetch(grain.MultiprocessingOptions(workers))


def with_torch(rows, size):
    """Whole batches by one index, which its guide advises where that is cheaper."""
    sampler = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(rows), size, False)
    return torch.utils.data.DataLoader(rows, batch_size=None, sampler=sampler)
