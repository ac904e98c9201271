from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARES, numbered

from skds import DSS, Ragged, budgets


def varied():
    data = DSS(
        x=np.arange(24, dtype=">f4").reshape(4, 2, 3),
        ok=np.array([True, False] * 2),
        name=np.array(["a", None, "é", ""], object),
        raw=np.array([None, b"\0", b"a\0", b""], object),
        day=np.array(["2024-01-01", "NaT"] * 2, "M8[D]"),
        hour=np.arange(4).astype("m8[h]"),
        jets={"pt": Ragged.from_rows([[1.5], [], [2.5, np.nan], []]), 7: np.arange(4)},
    )
    data.attrs["unit"] = "GeV"
    return data


@pytest.mark.parametrize("rows", [4, 0])
def test_a_set_comes_back_from_arrow_and_parquet(rows):
    data = varied().take(slice(rows))
    data.to_parquet("a.parquet")
    for back in (DSS.from_arrow(data.to_arrow()), DSS.open("a.parquet").load()):
        assert back == data
        assert back.attrs == data.attrs


def test_numbers_are_not_copied():
    data = DSS(x=np.ones((4, 3)), r=Ragged(np.arange(4.0), np.arange(5)))
    back = DSS.from_arrow(data.to_arrow())
    assert np.shares_memory(back["x"], data["x"])
    assert np.shares_memory(back["r"].values, data["r"].values)


def test_what_arrow_cannot_hold_is_named_and_no_file_is_left(tmp_path):
    for value in (np.ones(2, complex), np.array(["a", b"b"], object), np.array([{}, {}])):
        with pytest.raises(TypeError, match="Arrow cannot hold {'v'}"):
            DSS(v=value).to_parquet("a.parquet")
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match="got a list"):
        DSS.from_arrow([1])


def test_polars_duckdb_and_sliced_tables():
    import duckdb
    import polars as pl

    frame = pl.DataFrame(
        {"n": [1, None, 3], "s": ["a", "b", None], "p": [{"u": [1]}, {"u": []}, {"u": [2]}]}
    )
    frame = frame.with_columns(c=pl.Series(["k", "l", "k"], dtype=pl.Categorical))[1:]
    expected = DSS(n=[np.nan, 3], s=["b", None], p={"u": Ragged.from_rows([[], [2]])}, c=["l", "k"])
    assert DSS.from_arrow(frame) == expected
    assert DSS.from_arrow(duckdb.sql("select range as n from range(3)")) == DSS(n=[0, 1, 2])
    pieces = pa.concat_tables([numbered(5).to_arrow().slice(2), numbered(2, 5).to_arrow()])
    assert DSS.from_arrow(pieces) == numbered(5, 2)
    assert pl.from_arrow(numbered(3).to_arrow())["x"].to_list()[2] == [2, -2]


def test_a_hugging_face_dataset_keeps_its_own_order_and_opens_from_disk():
    import datasets

    source = datasets.Dataset.from_dict({"n": list(range(9)), "ids": [[n] * n for n in range(9)]})
    chosen = source.shuffle(seed=0).select([4, 1, 7])
    data = DSS.from_arrow(chosen)
    assert (data["n"].tolist(), data["ids"].tolist()) == (chosen[:]["n"], chosen[:]["ids"])
    assert DSS.from_arrow(datasets.DatasetDict(train=source, test=chosen))["test"] == data
    chosen.save_to_disk("saved")
    assert DSS.open("saved").load() == data


def pool():
    return ProcessPoolExecutor(2, get_context("spawn"))


def cluster():
    import distributed

    return distributed.Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:Port 8787", "ignore::ResourceWarning")
@pytest.mark.parametrize("start", [pool, cluster])
def test_an_executor_does_the_work_and_the_result_is_the_same(start, monkeypatch):
    import os

    from skds import Recipe

    monkeypatch.setattr(budgets, "PASS_BYTES", 4000)
    numbered(2000).to_parquet("a.parquet")
    data = DSS.open("a.parquet").split(SHARES, rng=0)
    data = data.define("pid", lambda row: np.full(len(row), os.getpid()), "row")
    recipe = Recipe().impute("row").encode("y").standardize("x")
    with start() as workers:
        executor = workers.get_executor() if start is cluster else workers
        data.to_npy("saved", executor=executor)
        kept = data.filter(lambda y: y == 1, "y", executor=executor)
        assert recipe.fit(data, executor=executor) == recipe.fit(data)
    assert kept.drop("pid") == data.filter(lambda y: y == 1, "y").drop("pid")
    saved = DSS.from_npy("saved")
    assert os.getpid() not in saved["train", "pid"]
    assert saved.drop("pid") == data.drop("pid").load()
