"""What a function of `map_chunks` may return."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import each_kind

from skds import DSS, budgets


@each_kind
@pytest.mark.parametrize("form", [pd.DataFrame, lambda frame: pa.table(frame.to_dict("list"))])
def test_a_function_may_return_a_table(kind, form, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 400)
    frame = pd.DataFrame({"n": np.arange(90), "name": ["a", "bb", "ccc"] * 30})

    def changed(rows):
        return rows[rows.n % 2 == 0].assign(twice=2 * rows.n)

    found = kind(DSS.from_pandas(frame)).map_chunks(lambda d: form(changed(d.to_pandas())))
    assert found.to_pandas().to_dict("list") == changed(frame).to_dict("list")
