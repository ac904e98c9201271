"""`cached` computes a set once, and never gives a stale copy."""

import os
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import KILL, eventually, output_of, run_python, start_python
from writers import each_writer, parquet, table

from skds import DSS, DSSDisk, Ragged, Recipe, StorageError
from skds.formats.base import FileSource

FACTOR = 2


def copies():
    return sorted(Path("cache").glob("skds-*"))


def prepared(path, shift=1, seed=0, func=None, fill=0.0):
    data = DSS.open(path).define("z", func or (lambda row: FACTOR * row + shift), "row")
    data = data.split({"train": 0.5, "valid": 0.5}, rng=seed)
    return Recipe().impute("x", fill).encode("y").fit(data)(data)


@each_writer
def test_a_second_call_reads_no_rows_and_a_changed_file_is_noticed(write, monkeypatch):
    path = write("a", table(40), 7)
    first, again = prepared(path).cached("cache"), prepared(path)
    assert isinstance(first, DSSDisk)
    assert (first, first.recipe) == (again, again.recipe)
    with monkeypatch.context() as patch:
        patch.setattr(FileSource, "read", None)
        assert again.cached("cache") == first
    assert len(copies()) == 1
    del again
    write("a", table(40, first=40), 7)
    assert prepared(path).cached("cache") == prepared(path) != first


def test_all_that_made_the_set_counts(monkeypatch):
    path = parquet("a", table(40), 7)
    changes = [{}, {"shift": 2}, {"seed": 1}, {"fill": 1.0}]
    changes += [
        {"func": f} for f in (lambda row: row + 1, lambda row: row + 2, lambda row: row - 1)
    ]
    for change in changes:
        assert prepared(path, **change).cached("cache") == prepared(path, **change)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert prepared(path).cached("cache") == prepared(path)
    prepared(path).cached("cache", version=2)
    assert len(copies()) == len(changes) + 2


def test_arrays_count_by_their_values_and_groups_of_a_file_by_their_place():
    values, jets = np.arange(4), Ragged.from_rows([[1], [], [2], [3]])
    for change in (values, jets.values, np.zeros(1)):
        assert DSS(x=values, j=jets).cached("cache") == DSS(x=values, j=jets)
        change[0] += 1
    with h5py.File("a.h5", "w") as file:
        file["a/x"], file["b/x"] = [1], [2]
    assert [DSS.open(f"a.h5:{group}").cached("cache")["x"][0] for group in "ab"] == [1, 2]


def test_a_file_that_changed_after_it_was_opened_is_an_error():
    data = DSS.open(parquet("a", table(9), 7))
    data.cached("cache")
    parquet("a", table(10), 7)
    with pytest.raises(StorageError, match="was changed"):
        data.cached("cache")


def test_an_opaque_function_needs_a_version():
    lock, path = threading.Lock(), parquet("a", table(9), 7)
    data = DSS.open(path).define("z", lambda row: row + lock.locked(), "row")
    with pytest.raises(TypeError, match="{'z'}.*version="):
        data.cached("cache")
    for rows in (data, data, data.take([0])):
        assert rows.cached("cache", version=1) == rows
    assert len(copies()) == 2


def test_a_damaged_copy_is_made_again_and_other_files_stay():
    DSS(own=[1]).to_npy("cache")
    data = DSS(x=np.arange(9))
    data.cached("cache")
    os.truncate(copies()[0] / "x.npy", 130)
    assert data.cached("cache") == data
    assert DSS.from_npy("cache") == DSS(own=[1])


WRITER = """
    import os, time
    from skds import DSS

    def slow(row):
        if len(row) > 8:  # and so not the trial on a few rows
            with open("calls", "a") as calls:
                calls.write("x")
            time.sleep(float(os.environ["PAUSE"]))
        return 2 * row

    data = DSS.open("a.parquet").define("z", slow, "row", check=False)
    print(data.cached("cache", 1)["z"].sum())
"""


@pytest.mark.heavy
def test_a_killed_writer_and_two_writers_at_once():
    parquet("a", table(10), 7)
    with start_python(WRITER, PAUSE="60") as killed:
        eventually(Path("calls").exists, 60)
        killed.send_signal(KILL)
    assert list(map(output_of, [start_python(WRITER, PAUSE="1") for _ in range(2)])) == ["90"] * 2
    assert run_python(WRITER, PAUSE="60") == "90"
    assert (Path("calls").read_text(), len(copies())) == ("xx", 1)
