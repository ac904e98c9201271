"""Run each suite in a process of its own, and print one table."""

import argparse
import os
import platform
from importlib.metadata import distributions

import psutil

from benchmarks.harness import in_fresh_process, run_suite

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
    "events",
    "tracks",
    "memory",
    "classes",
    "stores",
    "recipes",
    "predicting",
    "drift",
    "cold",
    "verifying",
    "mixing",
    "workers",
    "windows",
    "tokens",
    "grids",
    "splits",
    "entries",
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
    "xarray",
    "xbatcher",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"of {', '.join(SUITES)}; by default all. SUITE.PATTERN runs the comparisons "
        "of a suite whose names match, as in 'columns.job-*'",
    )
    parser.add_argument("--dir", help="a folder on a real disk, with 40 GB free for 'scale'")
    parser.add_argument("--rounds", default="21", help="the most timed rounds of each comparison")
    arguments = parser.parse_args()
    os.environ["BENCHMARK_ROUNDS"] = arguments.rounds
    if unknown := {name.partition(".")[0] for name in arguments.suites} - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}")
    installed = {package.name.lower(): package.version for package in distributions()}
    print(", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed))
    print("\n| Work | Measure | Median (range) | Target |\n| --- | --- | --- | --- |", flush=True)
    patterns = {}
    for name in arguments.suites or SUITES:
        suite, _, pattern = name.partition(".")
        patterns.setdefault(suite, []).append(pattern or "*")
    for suite, chosen in patterns.items():
        in_fresh_process(run_suite, suite, chosen, arguments.dir)


if __name__ == "__main__":
    main()
