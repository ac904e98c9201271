"""Shuffled batches in a plain Python loop."""

from itertools import islice

import torch
from tensordict import TensorDict

from benchmarks.harness import SLOW_PEERS_BATCHES, compared, rates, rows_in
from benchmarks.peers import Rows, with_grain, with_torch
from benchmarks.workloads import IMAGES, TABLE, check_pass


def routes(data, size, folder):
    mapped = TensorDict(data.load().pretty, [data.blen]).memmap(str(folder / f"td{data.blen}"))
    loader, rows = data.loader(size, rng=0), Rows(data)
    return {
        "skds": lambda: loader,
        "tensordict": lambda: (mapped[i] for i in torch.randperm(data.blen).split(size)),
        "torch's DataLoader": lambda: with_torch(rows, size),
        "grain": lambda: islice(with_grain(rows, size), SLOW_PEERS_BATCHES),
    }


def one_pass(batches):
    return lambda: rows_in(batches())


def run(folder):
    for work, workload, target in [("table", TABLE, 3), ("images", IMAGES, 2)]:
        size, own = workload.batch_size, folder / work
        small = workload.save(own / "small", 1500)
        for name, batches in routes(small, size, own).items():
            check_pass(name, batches(), small)
        timed = routes(workload.save(own / "set"), size, own)
        found = rates({name: one_pass(batches) for name, batches in timed.items()})
        yield from compared(f"numpy batches, {work}", found, {"tensordict": target})
