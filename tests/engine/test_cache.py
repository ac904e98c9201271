import functools
import gc
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import flat, numbered, output_of, rows_of, run_python, start_python

from skds import DSS, ProcessingError

each_file = pytest.mark.parametrize("cache", ["cache", "cache.h5"])


def logged(value):
    with Path("calls").open("a") as log:
        log.write(".")
    return value


def calls():
    count = len(Path("calls").read_text()) if Path("calls").exists() else 0
    Path("calls").unlink(missing_ok=True)
    return count


def epoch(data, func, **options):
    return flat(rows_of(data.loader(4, shuffle=False, process={"row": func}, **options)))


@pytest.mark.parametrize("cache", [True, "cache", "cache.h5"])
@pytest.mark.parametrize("fraction", [1, 0.3])
@pytest.mark.parametrize(
    "func",
    [lambda r: r / 2, lambda r: "a" * r, lambda r: np.full((2, 3), r), lambda r: np.ones((r, 2))],
    ids=["number", "text", "image", "uneven"],
)
def test_a_cache_changes_no_batch_and_spares_the_calls(cache, fraction, func):
    options = dict(rng=0, process={"row": lambda row: func(logged(row))})
    expected = flat([numbered(10).loader(4, **options)] * 2)
    assert calls() == 20
    loader = numbered(10).loader(4, cache=cache, cache_fraction=fraction, **options)
    assert calls() == 10 * fraction
    assert flat([loader] * 2) == expected
    assert calls() == round(20 * (1 - fraction))


def test_changing_a_batch_does_not_reach_the_cache():
    loader = numbered(3, first=1).loader(3, shuffle=False, process={"row": np.ones}, cache=True)
    next(iter(loader))["row"][0][:] = 7
    assert next(iter(loader))["row"][0] == [1]


@pytest.mark.heavy
@each_file
def test_another_process_reopens_it(cache):
    code = """
        import sys, numpy as np, skds
        WANTED = {"a", "b", "c"}
        def double(x):
            print("called")
            return np.float32(2 * x * ("a" in WANTED))
        (batch,) = skds.DSS(x=[4]).loader(1, process={"x": double}, cache=sys.argv[1])
        print(batch["x"])
    """
    assert run_python(code, cache, PYTHONHASHSEED="1") == "called\n[8.]"
    assert run_python(code, cache, PYTHONHASHSEED="2") == "[8.]"


def test_a_function_that_counts_its_calls_is_still_the_same():
    seen = []

    def noted(row):
        seen.append(row)
        return row

    assert epoch(numbered(5), noted, cache="cache") == epoch(numbered(5), noted, cache="cache")
    assert len(seen) == 5


class Adder:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, row):
        return row + self.amount


def from_source(amount):
    scope = {}
    exec(f"N = {amount}\ndef helper(r): return r + N\ndef func(r): return helper(r)", scope)
    return scope["func"]


@each_file
@pytest.mark.parametrize(
    "adding",
    [
        lambda n: lambda row: row + n,
        lambda n: lambda row, n=n: row + n,
        lambda n: functools.partial(np.add, n),
        lambda n: Adder(n).__call__,
        Adder,
        from_source,
    ],
)
def test_a_changed_function_or_source_rebuilds_it(cache, adding):
    assert epoch(numbered(2), adding(1), cache=cache) == [1, 2]
    assert epoch(numbered(2), adding(5), cache=cache) == [5, 6]
    assert epoch(numbered(2, first=10), adding(5), cache=cache) == [15, 16]


def test_a_changed_file_behind_a_path_rebuilds_it():
    for content in ([1], [2]):
        np.save("image.npy", content)
        assert epoch(DSS(row=["image.npy"]), np.load, cache="cache") == [content]


@each_file
def test_a_half_written_cache_is_rebuilt(cache):
    def fragile(row):
        if row == 6 and Path("break").read_text():
            raise OSError
        return logged(row)

    Path("break").write_text("yes")
    with pytest.raises(ProcessingError, match="row 6"):
        epoch(numbered(9), fragile, cache=cache)
    Path("break").write_text("")
    assert epoch(numbered(9), fragile, cache=cache) == list(range(9))
    calls()
    victim = Path(cache) if cache.endswith(".h5") else next(Path(cache).rglob("*values*.npy"))
    victim.write_bytes(victim.read_bytes()[:-8])
    assert epoch(numbered(9), fragile, cache=cache) == list(range(9))
    assert calls() == 9


@pytest.mark.parametrize("cache", ["cache", "cache.h5"])
def test_a_finished_loader_lets_go_of_its_cache_at_once(cache):
    """Windows cannot replace a file that is still mapped."""
    data = numbered(9)
    alive = weakref.ref(data["row"])
    gc.disable()
    try:
        epoch(data, abs, cache=cache)
        del data
        assert alive() is None
    finally:
        gc.enable()


def test_it_never_overwrites_data():
    numbered(3).to_npy("set")
    numbered(3).to_hdf5("set.h5")
    epoch(numbered(3), abs, cache="set")
    with pytest.raises(FileExistsError, match="set.h5"):
        epoch(numbered(3), abs, cache="set.h5")
    assert DSS.from_npy("set") == DSS.from_hdf5("set.h5") == numbered(3)


def test_an_opaque_function_needs_a_version():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cache_version="):
        epoch(numbered(1), lambda row: lock.locked(), cache="cache")
    assert epoch(numbered(1), lambda row: lock.locked(), cache="cache", cache_version=1) == [False]


@pytest.mark.heavy
@each_file
def test_ranks_share_a_directory_and_build_one_cache(cache):
    numbered(12).to_npy("set")
    before = {path: path.stat().st_mtime_ns for path in [Path("set"), *Path("set").iterdir()]}
    code = """
        import sys, time, skds
        def slow(row):
            time.sleep(0.05)
            with open("calls", "a") as log:
                log.write(".")
            return row
        options = dict(process={"row": slow}, cache=sys.argv[2], shard=(int(sys.argv[1]), 3))
        for batch in skds.DSSDisk.from_npy("set").loader(6, rng=0, workers=1, **options):
            print(*batch["row"])
    """
    ranks = [start_python(code, rank, cache) for rank in range(3)]
    assert sorted(int(row) for rank in ranks for row in output_of(rank).split()) == list(range(12))
    assert calls() == 12
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_a_private_setting_of_a_class_counts():
    class Scaled:
        _factor, _lock = 2, threading.Lock()

        def __call__(self, value):
            return value * self._factor

    for Scaled._factor in (2, 3):
        (batch,) = DSS(x=[1]).loader(1, process={"x": Scaled()}, cache="cache")
        assert batch["x"].tolist() == [Scaled._factor]


@pytest.mark.parametrize("cache", [True, "cache", "cache.h5"])
def test_bytes_keep_their_zeros(cache):
    (batch,) = DSS(x=[1, 2]).loader(
        2, shuffle=False, process={"x": lambda n: bytes(int(n))}, cache=cache
    )
    assert list(batch["x"]) == [b"\0", b"\0\0"]
