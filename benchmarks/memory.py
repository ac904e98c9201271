"""Memory in an epoch over 1 GB and 10 GB of Parquet, each in a fresh process."""

from functools import partial

from benchmarks import compressed
from benchmarks.classes import SAMPLERS, write_mixed
from benchmarks.columns import NAMES, SIZE
from benchmarks.harness import PeakMemory, in_fresh_process, rows_in, verdict
from skds import DSS

FILES_IN_A_GIGABYTE = 5


def peak_of_an_epoch(paths, sampler):
    with PeakMemory() as peak:
        data = DSS.open(paths)
        if "x" in data:
            rows_in(data.loader(compressed.SIZE, rng=0))
        else:
            rows_in(data.stack(NAMES).loader(SIZE, rng=0, sampler=sampler, shuffle="lanes"))
    return peak.megabytes


def write_matrix(path):
    return compressed.write_parquet(path, 10**9 // FILES_IN_A_GIGABYTE // compressed.ROW_BYTES)


def epoch(work, write, sampler, gigabytes, folder):
    first = write(folder / "first.parquet")
    paths = [folder / f"{number}.parquet" for number in range(gigabytes * FILES_IN_A_GIGABYTE)]
    for path in paths:
        path.hardlink_to(first)
    peak = in_fresh_process(peak_of_an_epoch, paths, sampler)
    aim = verdict(peak < 512, "512 MB")
    yield f"{gigabytes} GB of Parquet, {work}", "memory in an epoch", f"{peak:.0f} MB", aim


COMPARISONS = {
    f"{name}-{gigabytes}": partial(epoch, *arguments, gigabytes)
    for name, *arguments in [
        ("matrix", "a matrix", write_matrix, None),
        ("columns", "24 columns", write_mixed, None),
        ("quotas", "24 columns, `Quotas`", write_mixed, SAMPLERS["`Quotas`"]),
        ("proportional", "24 columns, `Proportional`", write_mixed, SAMPLERS["`Proportional`"]),
    ]
    for gigabytes in (1, 10)
}
