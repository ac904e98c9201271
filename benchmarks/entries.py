"""Building, splitting and indexing a set of 2,000 entries, against the last release."""

import inspect
from functools import partial

import numpy as np

import skds
from benchmarks.harness import peer_in, rates, spread, time_against

RELEASE = "skds 0.3"
SHAPES = [(1, 2000), (54, 37), (1000, 2)]
REPEATS = {"build": 20, "split": 1, "index": 10}


def route(step, groups, columns, repeats):
    """Return a pass of one step. It uses only what the last release has, which runs it too."""
    entries = {
        f"group{i}": {f"column{j}": np.arange(50.0 + i % 7) for j in range(columns)}
        for i in range(groups)
    }
    over = list(entries) if groups > 1 else None
    entries = entries if over else entries["group0"]
    split = partial(skds.DSS(entries).split, {"train": 0.8, "valid": 0.2}, over=over, rng=0)
    parts = split()
    keys = ["train", *((group, "valid") for group in over or ()), *parts]
    steps = {
        "build": lambda: skds.DSS(entries),
        "split": split,
        "index": lambda: [parts[key] for key in keys],
    }
    return lambda: len([steps[step]() for _ in range(repeats)])


PROGRAM = f"""
import sys
sys.path.remove("")  # The working directory holds today's skds.
from functools import partial
import numpy as np
import skds
assert skds.__file__ != {skds.__file__!r}, "RELEASED_PYTHON imports today's skds"
{inspect.getsource(route)}
one_pass = route(sys.argv[1], *map(int, sys.argv[2:]))
for _ in sys.stdin:
    print(one_pass(), flush=True)
"""


def run(folder):
    for groups, columns in SHAPES:
        for step, repeats in REPEATS.items():
            work, arguments = f"{step}, {groups:,} x {columns:,}", (step, groups, columns, repeats)
            with peer_in("RELEASED_PYTHON", RELEASE, PROGRAM, *arguments) as peer:
                found = rates({"skds": route(*arguments), **peer})
            yield work, "skds", spread(1000 / found["skds"], " ms"), ""
            if peer:
                yield time_against(work, found, RELEASE, 1)
