"""Loading a file that is not in the page cache, with its checksums and without."""

import os

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import compared, rates
from skds import DSS
from skds.formats.hdf5_writing import write_hdf5

ROWS = 4_000_000
PEER = "an unchecked load"


def _evict(folder):
    for path in filter(os.path.isfile, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(folder):
    data = DSS(x=np.random.default_rng(0).random((ROWS, 32), "float32"), y=np.arange(ROWS))
    data.to_npy(folder / "set")
    data.to_hdf5(folder / "checked.h5")
    write_hdf5(data, folder / "plain.h5", is_mappable=True)
    data.to_parquet(folder / "checked.parquet")
    source = pq.ParquetFile(folder / "checked.parquet")
    options = {"compression": "zstd", "use_dictionary": False, "data_page_version": "1.0"}
    with pq.ParquetWriter(folder / "plain.parquet", source.schema_arrow, **options) as writer:
        for group in range(source.num_row_groups):
            writer.write_table(source.read_row_group(group))
    del data

    def mapped(verify):
        return DSS.from_npy(folder / "set", verify=verify, mmap_mode="r").load()

    loads = {
        "`from_npy`": lambda verify: DSS.from_npy(folder / "set", verify=verify),
        "`load` of mapped files": mapped,
        "`from_hdf5`": lambda verify: DSS.from_hdf5(folder / f"{_stem(verify)}.h5"),
        "Parquet": lambda verify: DSS.open(folder / f"{_stem(verify)}.parquet").load(),
    }
    for name, load in loads.items():
        routes = {
            "skds": lambda load=load: load(None).blen,
            PEER: lambda load=load: load(False).blen,
        }
        found = rates(routes, 5, dict.fromkeys(routes, lambda: _evict(folder)))
        yield from compared(f"cold, checked, {name}", found, {PEER: 0.5})


def _stem(verify):
    return "plain" if verify is False else "checked"
