"""The memory that prepared chunks share."""

import numpy as np
import pytest
from writers import parquet

from skds import DSS, budgets
from skds.columns.slab import Slab


class Holder:
    pass


@pytest.mark.parametrize("seed", range(5))
def test_a_lease_gets_the_first_rows_that_no_living_holder_has(seed):
    rng, slab = np.random.default_rng(seed), Slab([np.empty((0, 3))], 100)
    taken, holders = np.zeros(100, bool), {}
    for count in rng.integers(1, 30, 200).tolist():
        free = [start for start in range(101 - count) if not taken[start : start + count].any()]
        holder = Holder()
        assert slab.lease(count, holder) == (free[0] if free else None)
        if free:
            holders[free[0], free[0] + count], taken[free[0] : free[0] + count] = holder, True
        del holder
        if holders and rng.random() < 0.6:
            start, stop = list(holders)[rng.integers(len(holders))]
            del holders[start, stop]
            taken[start:stop] = False


@pytest.mark.parametrize("room", [1, 3000, 30_000, 10**6])
def test_batches_outlive_the_reuse_of_their_chunks_memory(room, monkeypatch):
    rows = np.arange(20_000)
    data = DSS.open(parquet("a", {"row": rows, "a": rows / 2, "b": rows / 4}, 100))
    for name, size in {"LANE_CHUNK": 20_000, "LANE_WINDOW": 4000, "BLOCK": 4000, "LOT": 1}.items():
        monkeypatch.setattr(budgets, f"{name}_BYTES", size)
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", room)
    batches = list(data.take(rows % 3 > 0).stack(["a", "b"]).loader(50, rng=0))
    seen, x = (np.concatenate([batch[name] for batch in batches]) for name in ("row", "x"))
    np.testing.assert_array_equal(np.sort(seen), rows[rows % 3 > 0])
    np.testing.assert_array_equal(x, seen[:, None] / [2, 4])
