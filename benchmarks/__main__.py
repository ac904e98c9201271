"""Run each suite in a process of its own, and print one table: python -m benchmarks [suite ...]"""

import argparse
import multiprocessing
import os
import platform
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions

import psutil

from benchmarks.harness import PeakMemory, run_suite

SUITES = [
    "tfdata",
    "options",
    "fit",
    "backends",
    "batches",
    "kinds",
    "sources",
    "opening",
    "columns",
    "classes",
    "stores",
    "recipes",
    "predicting",
    "cold",
    "verifying",
    "mixing",
    "workers",
    "windows",
    "splits",
    "growth",
    "scale",
]
PACKAGES = [
    "skds",
    "numpy",
    "tensorflow",
    "keras",
    "torch",
    "tensordict",
    "grain",
    "datasets",
    "jax",
    "scikit-learn",
    "scipy",
    "pyarrow",
    "zarr",
    "h5py",
    "pylance",
    "scdataset",
    "annbatch",
    "litdata",
    "uproot",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--dir", help="a folder on a real disk, with 40 GB free for 'scale'")
    parser.add_argument("--rounds", default="7", help="the most timed rounds of each comparison")
    arguments = parser.parse_args()
    os.environ["BENCHMARK_ROUNDS"] = arguments.rounds
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}")
    installed = {package.name.lower(): package.version for package in distributions()}
    print(", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed))
    print("\n| Work | Measure | Median (range) | Target |\n| --- | --- | --- | --- |", flush=True)
    for suite in arguments.suites or SUITES:
        with (
            tempfile.TemporaryDirectory(dir=arguments.dir) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
            PeakMemory(pool.submit(os.getpid).result()) as peak,
        ):
            lines = pool.submit(run_suite, suite, folder).result()
        if suite not in (
            "growth",
            "scale",
            "sources",
            "stores",
            "recipes",
            "backends",
            "classes",
            "predicting",
        ):  # which measure their own
            lines.append((suite, "peak memory, all routes", f"{peak.megabytes:.0f} MB", ""))
        print("\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


if __name__ == "__main__":
    main()
