"""Opening many files, beside the libraries of their formats."""

import numpy as np
import pandas as pd
import pyarrow.dataset
import uproot

from benchmarks import events
from benchmarks.harness import rates, spread, time_against
from skds import DSS

FILES = 5000


def write(folder):
    place = np.repeat(np.arange(FILES), 20)
    frame = pd.DataFrame({f"f{i}": np.ones(len(place), "f4") for i in range(8)})
    frame.assign(id=place, day=place // 10, site=place % 10).to_parquet(
        folder, partition_cols=["day", "site"], max_partitions=FILES
    )


def lines(work, routes, most):
    """Compare two routes that each open the files once."""
    found = rates({name: lambda route=route: route() and 1 for name, route in routes.items()}, 3)
    yield work, "skds", spread(1 / found["skds"], " s"), ""
    yield time_against(work, found, list(routes)[1], most)


def parquet(folder):
    write(folder)
    routes = {
        "skds": lambda: DSS.open(folder).blen,
        "pyarrow's row count": lambda: pyarrow.dataset.dataset(folder).count_rows(),
    }
    yield from lines("opening 5,000 partitioned Parquet files", routes, 3)


def root(folder):
    pattern = events.write_events(folder, 1000, 1000, others=1000)

    def with_uproot():
        rows = 0
        for path in folder.glob(pattern.name):
            with uproot.open(path) as file:
                rows += len(file["Events"].arrays(events.CHOSEN))
        return rows

    routes = {
        "skds": lambda: DSS.open(pattern, columns=events.CHOSEN).load().blen,
        "uproot": with_uproot,
    }
    yield from lines("opening 30 NanoAOD files, and reading 6 of 1,000 branches", routes, 1)


COMPARISONS = {"parquet": parquet, "root": root}
