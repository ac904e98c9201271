"""The loaders of other libraries, over the same mapped arrays."""

import grain
import numpy as np
import torch
from absl import flags

flags.FLAGS.mark_as_parsed()  # grain's workers read absl flags


class Rows:
    """A set as the sequence of rows that grain and torch expect."""

    def __init__(self, data, process=None):
        self._data, self._process = data.pretty, process
        self._arrays = None

    def __len__(self):
        return len(self._data["y"])

    def __getitem__(self, rows):
        self._arrays = self._arrays or {name: np.asarray(a) for name, a in self._data.items()}
        found = {name: array[rows] for name, array in self._arrays.items()}
        return found if self._process is None else found | {"x": self._process(found["x"])}


def with_grain(rows, size, workers=0):
    # Its guide advises no reader threads for data that are in memory.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    shuffled = grain.MapDataset.source(rows).shuffle(0)
    batches = (shuffled.repeat() if workers else shuffled).to_iter_dataset(options).batch(size)
    return batches.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else batches


def with_torch(rows, size):
    """Whole batches by one index, which its guide advises where that is cheaper."""
    sampler = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(rows), size, False)
    return torch.utils.data.DataLoader(rows, batch_size=None, sampler=sampler)
