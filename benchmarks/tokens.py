"""Memory of packing tokens in Parquet into blocks. BENCHMARK_TOKENS sets their number."""

import os
import time
import tracemalloc
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import PeakMemory, check, in_fresh_process, verdict
from skds import DSS

DOCUMENTS_IN_A_GROUP, MEAN_LENGTH, BLOCK, SIZE = 1000, 1000, 1024, 32


def write(path, tokens):
    rng, written = np.random.default_rng(0), 0
    with pq.ParquetWriter(path, pa.schema({"ids": pa.list_(pa.int32())})) as writer:
        while written < tokens:
            offsets = np.append(0, np.cumsum(rng.geometric(1 / MEAN_LENGTH, DOCUMENTS_IN_A_GROUP)))
            ids = rng.integers(50_000, size=offsets[-1], dtype="int32")
            writer.write_table(pa.table({"ids": pa.ListArray.from_arrays(offsets, ids)}))
            written += len(ids)
    return written


def measured(path):
    with PeakMemory() as peak:
        documents = DSS.open(path)
        tracemalloc.start()
        blocks = documents.explode("ids").only("ids").windows(BLOCK, stride=BLOCK)
        held = tracemalloc.get_traced_memory()[0] / documents.blen
        tracemalloc.stop()
        start = time.perf_counter()
        tokens = sum(batch["ids"].size for batch in blocks.loader(SIZE, rng=0))
    return tokens, held, peak.megabytes, tokens / (time.perf_counter() - start)


def packing(share, folder):
    path = folder / "tokens.parquet"
    written = write(path, share * float(os.environ.get("BENCHMARK_TOKENS", "500e6")))
    tokens, held, megabytes, rate = in_fresh_process(measured, path)
    check(tokens == written // BLOCK * BLOCK, "Some tokens are in no block.")
    work = f"{written / 1e6:.0f} million tokens in Parquet, in shuffled blocks of {BLOCK}"
    yield work, "held by the views, for each document", f"{held:.0f} B", verdict(held < 64, "64 B")
    aim = verdict(megabytes < 512, "512 MB")
    yield work, "memory of `explode`, `windows` and an epoch", f"{megabytes:.0f} MB", aim
    yield work, "skds", f"{rate / 1e6:.0f} M tokens/s", ""


COMPARISONS = {"tenth": partial(packing, 0.1), "all": partial(packing, 1)}
