"""Shuffled batches in a plain Python loop."""

import numpy as np
import torch
from tensordict import TensorDict

from benchmarks.harness import compared, rates, rows_in
from benchmarks.peers import Rows, with_grain, with_torch
from benchmarks.workloads import IMAGES, TABLE, check_pass

RNG = np.random.default_rng(0)


def take_loop(data, size):
    """The strongest plain numpy: ``take`` is faster than indexing, and arrays than memmaps."""
    arrays, order = (
        {name: np.asarray(a) for name, a in data.pretty.items()},
        RNG.permutation(data.blen),
    )
    for start in range(0, data.blen, size):
        rows = order[start : start + size]
        yield {name: array.take(rows, axis=0) for name, array in arrays.items()}


def routes(data, size, folder):
    mapped = TensorDict(data.load().pretty, [data.blen]).memmap(str(folder / f"td{data.blen}"))
    loader, rows = data.loader(size, rng=0), Rows(data)
    return {
        "skds": lambda: loader,
        "a `take` loop": lambda: take_loop(data, size),
        "tensordict": lambda: (mapped[i] for i in torch.randperm(data.blen).split(size)),
        "torch's DataLoader": lambda: with_torch(rows, size),
        "grain": lambda: with_grain(rows, size),
    }


def one_pass(batches):
    return lambda: rows_in(batches())


def run(folder):
    for work, workload, targets in [
        ("table", TABLE, {"a `take` loop": 1.5, "tensordict": 3}),
        ("images", IMAGES, {"tensordict": 2}),
    ]:
        size, own = workload.batch_size, folder / work
        small = workload.save(own / "small", 1500)
        for name, batches in routes(small, size, own).items():
            check_pass(name, batches(), small)
        timed = routes(workload.save(own / "set"), size, own)
        found = rates({name: one_pass(batches) for name, batches in timed.items()})
        yield from compared(f"numpy batches, {work}", found, targets)
