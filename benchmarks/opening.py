"""Opening a folder of 5,000 partitioned files, beside pyarrow and beside the files alone."""

import numpy as np
import pandas as pd
import pyarrow.dataset

from benchmarks.harness import rates, spread
from skds import DSS

FILES = 5000


def write(folder):
    place = np.repeat(np.arange(FILES), 20)
    frame = pd.DataFrame({f"f{i}": np.ones(len(place), "f4") for i in range(8)})
    frame.assign(id=place, day=place // 10, site=place % 10).to_parquet(
        folder, partition_cols=["day", "site"], max_partitions=FILES
    )
    return [*frame, "id"]


def run(folder):
    stored = write(folder)
    found = rates(
        {
            "skds": lambda: DSS.open(folder).blen,
            "skds without the folders' columns": lambda: DSS.open(folder, columns=stored).blen,
            "pyarrow's row count": lambda: pyarrow.dataset.dataset(folder).count_rows(),
        },
        3,
    )
    for name, rate in found.items():
        yield "opening 5,000 partitioned files", name, spread(20 * FILES / rate, " s"), ""
