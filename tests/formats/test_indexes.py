"""What becomes of a pandas frame's index."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from skds import DSS

DAYS = pd.date_range("2024-01-01", periods=2)


def through_parquet(frame):
    frame.to_parquet("a.parquet")
    return DSS.open("a.parquet").load()


each_reader = pytest.mark.parametrize(
    "read", [DSS.from_pandas, lambda frame: DSS.from_arrow(pa.table(frame)), through_parquet]
)


@each_reader
@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (DAYS, DAYS),
        (DAYS.tz_localize("UTC"), DAYS),
        (pd.Index(DAYS.date), DAYS),
        (DAYS - DAYS[0], DAYS - DAYS[0]),
        (pd.MultiIndex.from_arrays([[5, 3], DAYS]), DAYS),
    ],
)
def test_an_index_of_times_is_kept_though_it_has_no_name(read, index, expected):
    data = read(pd.DataFrame({"x": [1, 2]}, index=index))
    assert set(data.pretty) == {"index", "x"}
    np.testing.assert_array_equal(data["index"], expected)


@each_reader
def test_such_an_index_takes_no_columns_name(read):
    data = read(pd.DataFrame({"index": [1, 2]}, index=DAYS))
    assert data["index"].tolist() == [1, 2]
    np.testing.assert_array_equal(data["index_"], DAYS)


@each_reader
@pytest.mark.parametrize("values", [[1.5, np.nan], ["a", None], DAYS])
def test_an_index_that_copies_a_column_adds_nothing(read, values):
    assert list(read(pd.DataFrame({"id": values}).set_index("id", drop=False)).pretty) == ["id"]


def test_an_index_that_is_named_as_another_column_is_refused():
    frame = pd.DataFrame({"id": [1]}, index=pd.Index([2], name="id"))
    with pytest.raises(ValueError, match="both named 'id'.*rename_axis"):
        DSS.from_pandas(frame)
    assert DSS.from_pandas(frame.rename_axis("row")) == DSS(row=[2], id=[1])
