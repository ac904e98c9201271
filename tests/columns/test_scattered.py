"""Large mapped entries are reordered in two passes, which must give what one pass does."""

import errno
from pathlib import Path

import numpy as np
import pytest
from helpers import numbered, peak_megabytes
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, DSSDisk, budgets
from skds.columns import scattered
from skds.io import scratch

ROWS = 100


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(budgets, "STRETCH_BYTES", 150)
    monkeypatch.setattr(budgets, "INDEX_RUN_ROWS", 32)


def mixed():
    jets = [np.arange(row, row + row % 4) for row in range(ROWS)]
    return numbered(ROWS) | {"jets": jets, "name": [f"row {row}" for row in range(ROWS)]}


@given(st.lists(st.integers(0, ROWS - 1), max_size=2 * ROWS))
def test_any_rows_come_out_as_in_memory(rows):
    assert mixed().to_disk(".").take(rows) == mixed().take(rows)


def test_a_lazy_chain_is_saved_with_nothing_left_behind():
    def chain(data):
        return type(data)(a=data, b=data.take(slice(9, 60))).fuse("a", "b", label="z").shuffle(0)

    lazy = chain(mixed().to_disk("scratch").lazy())
    assert scattered.is_scattered(lazy["jets"])
    lazy.to_npy("set")
    assert DSSDisk.from_npy("set", verify=True) == chain(mixed())
    assert [path.name for path in Path("set").iterdir() if path.is_dir()] == []


def test_only_random_orders_of_mapped_rows_take_two_passes():
    mapped = numbered(ROWS).to_disk(".").lazy()
    assert scattered.is_scattered(mapped.shuffle(0)["x"])
    assert not scattered.is_scattered(mapped.split(0.5, rng=0)[0]["x"])
    assert not scattered.is_scattered(numbered(ROWS).lazy().shuffle(0)["x"])


@pytest.mark.parametrize("fails", [False, True])
def test_the_first_pass_is_removed(fails, monkeypatch):
    def full_disk(column, stored):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = DSS(x=np.arange(ROWS)).to_disk("scratch")
    if fails:
        monkeypatch.setattr(scratch, "dealt_out", full_disk)
        with pytest.raises(OSError, match="No space"):
            data.shuffle(0)
    else:
        data = data.shuffle(0)
    assert len(list(Path("scratch").iterdir())) == 1


def test_the_first_pass_holds_far_less_than_a_second_index(monkeypatch):
    count = 400_000
    monkeypatch.setattr(budgets, "STRETCH_BYTES", 1 << 16)
    monkeypatch.setattr(budgets, "INDEX_RUN_ROWS", 2048)
    column = DSS(x=np.arange(count)).to_disk(".").lazy().shuffle(0)["x"]
    lengths = []
    peak = peak_megabytes(lambda: lengths.extend(map(len, scattered.by_stretch(column))))
    assert sum(lengths) == count
    assert peak < 2 * count / 1e6
