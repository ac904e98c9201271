"""Random chains of verbs over random files give the rows that plain numpy gives.

To run many more: ``ORACLE_FILES=1000 pytest tests/oracle``, with ten chains on each set of files.
"""

import os
import warnings
from itertools import islice

import numpy as np
import pytest
from files import WRITERS, write_random_files
from helpers import flat
from verbs import VERBS, as_lists, count

from skds import DSS, Buckets, ByLength, Proportional, SkdsWarning

QUICK_FILES = len(WRITERS)
FILES = int(os.environ.get("ORACLE_FILES", 2 * QUICK_FILES))
FEWEST_ROWS = 12


class Unchunked:
    """An array of another library, which gives runs of rows only."""

    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, run):
        if isinstance(run, np.ndarray):
            raise TypeError("Only slices are allowed.")
        return self._values[run].copy()


def rows_in(columns, names):
    """Each whole row as text, so that rows can be compared and sorted."""
    return [repr(row) for row in zip(*(as_lists(columns[name]) for name in names), strict=True)]


def random_order(rng):
    """Options of a loader, and whether an epoch then has each row once."""
    orders = [({}, True)] * 3 + [
        ({"shuffle": own}, True) for own in (True, False, "chunks", "lanes")
    ]
    orders += [({"sampler": ByLength("y")}, True), ({"sampler": Buckets("y")}, False)]
    orders += [({"sampler": Proportional("id")}, False), ({"steps_per_epoch": 7}, False)]
    orders += [({"stratify": "y"}, True), ({"sampler": ByLength("y"), "shuffle": "lanes"}, True)]
    orders += [
        ({"sampler": s, "shuffle": "lanes"}, False) for s in (Buckets("y"), Proportional("id"))
    ]
    options, is_whole = orders[rng.integers(len(orders))]
    if rng.random() < 0.2:
        options = options | {"transform": lambda batch, rng: batch, "threads": int(rng.integers(3))}
    return options | {"rng": int(rng.integers(99))}, is_whole


def through_loaders(data, model, rng):
    size, (options, is_whole) = int(2 ** rng.uniform(2, 6.5)), random_order(rng)
    expected = rows_in(model, model)

    def batches(loader):
        return [rows_in(batch, model) for batch in loader]

    loader = data.loader(size, **options)
    epochs = [batches(loader), batches(loader)]
    for rows in map(flat, epochs):
        if options.get("shuffle") is False:
            assert rows == expected
        assert sorted(rows) == sorted(expected) if is_whole else set(rows) <= set(expected)

    way = rng.integers(8)
    if way < 3:
        world = min(size, int(rng.integers(2, 5)))
        shares = [batches(data.loader(size, shard=(i, world), **options)) for i in range(world)]
        assert list(map(flat, zip(*shares, strict=True))) == epochs[0]
    elif way < 7:
        stopped = data.loader(size, initial_epoch=1, **options)
        done = len(list(islice(stopped, rng.integers(len(stopped)))))
        resumed = data.loader(size, **options)
        resumed.load_state_dict(stopped.state_dict())
        assert batches(resumed) == epochs[1][done:]
    else:
        dataset = data.dataset(size, **options)
        assert [batches(dataset), batches(dataset)] == epochs


def through_load(data, model, rng):
    assert rows_in(data.load(), model) == rows_in(model, model)
    rows = rng.integers(count(model), size=9)
    for name, values in model.items():
        assert as_lists(data.take(rows).load()[name]) == as_lists(values[rows])


def through_npy(data, model, rng):
    data.to_npy("saved", clean=True)
    assert rows_in(DSS.from_npy("saved"), model) == rows_in(model, model)


def through_parquet(data, model, rng):
    data.to_parquet("saved.parquet")
    assert rows_in(DSS.open("saved.parquet").load(), model) == rows_in(model, model)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.heavy] * (seed >= QUICK_FILES))
        for seed in range(FILES)
    ],
)
def test_chains_give_the_rows_that_numpy_gives(seed, shrink_budgets):
    rng = np.random.default_rng(seed)
    paths, whole = write_random_files(list(WRITERS)[seed % len(WRITERS)], rng)
    for chain in range(4 if seed < QUICK_FILES and "ORACLE_FILES" not in os.environ else 10):
        rng = np.random.default_rng([seed, chain])
        shrink_budgets(rng)
        data, model = DSS.open(paths).only(*whole), whole
        if rng.random() < 0.2:
            data["x"] = Unchunked(whole["x"])
        verbs = [VERBS[i] for i in rng.integers(len(VERBS), size=rng.integers(6))]
        print(f"Chain {chain} on {paths}:", *(verb.__name__ for verb in verbs))
        with warnings.catch_warnings(action="ignore", category=SkdsWarning):
            for verb in verbs:
                if count(model) >= FEWEST_ROWS:
                    data, model = verb(data, model, rng)
            if count(model) > 1:
                through_loaders(data, model, rng)
                [through_load, through_npy, through_parquet][rng.integers(3)](data, model, rng)
