"""Parquet's metadata: shared between like files, and parsed in parts when they are large."""

import gc

import numpy as np
import pytest

from skds import DSS, budgets
from skds.formats import parquet
from skds.formats.parquet_footer import read_footer, row_group_starts
from skds.io.files import File
from skds.io.stores import Store

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def write_with_polars(table, path, rows):
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, row_group_size=rows)


def write_with_pyarrow(table, path, rows):
    pq.write_table(table, path, row_group_size=rows)


def starts_in(path):
    metadata, footer = pq.read_metadata(path), read_footer(File(Store(path, None), path.as_posix()))
    return row_group_starts(footer, metadata.num_row_groups, metadata.num_columns)


@pytest.mark.parametrize("write", [write_with_pyarrow, write_with_polars])
@pytest.mark.parametrize(
    ("groups", "columns"), [(1, 1), (2, 3), (14, 14), (15, 15), (130, 2), (3, 130)]
)
def test_parts_of_a_footer_give_the_stored_rows(tmp_path, monkeypatch, write, groups, columns):
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 8)
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 100 * columns)
    rng = np.random.default_rng(groups)
    stored = {f"c{i}": rng.integers(100, size=5 * groups) for i in range(columns)}
    write(pa.table(stored), path := tmp_path / "a.parquet", 5)
    assert len(starts_in(path)) == pq.read_metadata(path).num_row_groups
    data, rows = DSS.open(path), rng.integers(5 * groups, size=7)
    assert data.take(rows).load() == DSS(stored).take(rows)
    assert data.load() == DSS(stored)


def test_bytes_that_look_like_the_start_of_a_row_group_do_not_mislead(tmp_path, monkeypatch):
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 8)
    values = [b"\x19\x1c\x26" + bytes([i]) for i in range(6)]  # Statistics put these in the footer.
    pq.write_table(pa.table({"x": values}), path := tmp_path / "a.parquet", row_group_size=2)
    assert starts_in(path) is None
    assert DSS.open(path)["x"][2:4].tolist() == values[2:4]


def test_parsed_footers_stay_within_their_budget(tmp_path, monkeypatch):
    for i in range(6):
        pq.write_table(pa.table({"x": np.arange(40)}), tmp_path / f"{i}.pq", row_group_size=2)
    monkeypatch.setattr(budgets, "MERGED_CHUNK_BYTES", 1)
    gc.collect()
    before = sum(parquet._parsed_bytes.values())
    each = 10 * pq.read_metadata(tmp_path / "0.pq").serialized_size
    monkeypatch.setattr(budgets, "HELD_CHUNK_BYTES", 8 * (before + int(2.5 * each)))
    data = DSS.open(tmp_path)
    assert [data["x"][40 * i + 3] for i in range(6)] == [3] * 6
    assert round((sum(parquet._parsed_bytes.values()) - before) / each) == 2


def test_files_of_one_schema_keep_their_own_rows_and_gaps(tmp_path):
    numbers = [[1, 2], [3, None, 5], [6], [], [7, 8, 9, 10]]
    for day, values in enumerate(numbers):
        (tmp_path / f"day={day}").mkdir()
        table = pa.table({"n": pa.array(values, pa.int32()), "x": np.full(len(values), day / 2)})
        pq.write_table(table, tmp_path / f"day={day}" / "a.parquet")
    data, days = DSS.open(tmp_path).load(), np.repeat(range(5), list(map(len, numbers)))
    np.testing.assert_array_equal(data["n"], [1, 2, 3, np.nan, 5, 6, 7, 8, 9, 10])
    assert data["day"].tolist() == days.tolist() == (2 * data["x"]).tolist()
    assert DSS.open(tmp_path / "day=2" / "a.parquet")["n"].dtype == np.int32


def test_sets_of_one_file_share_no_attributes(tmp_path):
    data = DSS(x=[1, 2])
    data.attrs["runs"] = [1]
    data.to_parquet(path := tmp_path / "a.parquet")
    DSS.open(path).attrs["runs"].append(2)
    assert DSS.open(path).attrs == {"runs": [1]}


def test_a_file_of_empty_lists_joins_gaps_but_not_plain_numbers():
    for name, values in {"lists": [[], []], "gaps": [None], "numbers": [1.0]}.items():
        pq.write_table(pa.table({"v": values}), f"{name}.parquet")
    assert DSS.open(["lists.parquet", "gaps.parquet"])["v"][:].tolist() == [[], [], []]
    with pytest.raises(ValueError, match="differ in shape.*lists.parquet"):
        DSS.open(["lists.parquet", "numbers.parquet"])
