"""Interleaved timing, and the lines of the table."""

import contextlib
import fnmatch
import importlib
import multiprocessing
import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

SLOW_PEERS_BATCHES = 200


def run_suite(suite, patterns, parent):
    """Print the lines of those comparisons of a suite whose names match any of `patterns`.

    A comparison takes an empty folder and yields lines. A suite names several in `COMPARISONS`,
    or else has the one function `run`.
    """
    module = importlib.import_module(f"benchmarks.{suite}")
    comparisons = getattr(module, "COMPARISONS", None) or {"run": module.run}
    for pattern in patterns:
        check(
            fnmatch.filter(comparisons, pattern),
            f"{suite} has no comparison {pattern}. It has {', '.join(comparisons)}.",
        )
    for name, comparison in comparisons.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                for line in comparison(Path(folder)):
                    print(f"| {' | '.join(line)} |", flush=True)


def in_fresh_process(func, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(func, *arguments).result()


def rows_in(batches):
    return sum(len(batch["y"]) for batch in batches)


def rates(routes, rounds=7, prepare=None):
    """Each route's rows a second in each round.

    A route does one pass and returns its rows. `prepare` maps routes to untimed work before it.
    """
    rounds = min(rounds, int(os.environ.get("BENCHMARK_ROUNDS", rounds)))
    found = {name: [] for name in routes}
    for _ in range(1 + rounds):
        for name, route in routes.items():
            if name in (prepare or {}):
                prepare[name]()
            start = time.perf_counter()
            rows = route()
            found[name].append(rows / (time.perf_counter() - start))
    return {name: np.array(values[1:]) for name, values in found.items()}  # the first warms up


def spread(values, unit=""):
    low, middle, high = (
        np.format_float_positional(value, 3, fractional=False, trim="-")
        for value in np.percentile(values, [0, 50, 100])
    )
    return f"{middle}{unit} ({low} to {high})"


def verdict(is_met, target):
    return f"{target}: {'met' if is_met else 'MISSED'}"


def compared(work, found, targets):
    """The rate of skds, and its ratio to each peer's in the same round."""
    yield work, "skds", spread(found["skds"] / 1e6, " M rows/s"), ""
    for peer in found:
        if peer != "skds":
            ratios, target = found["skds"] / found[peer], targets.get(peer)
            aim = "" if target is None else verdict(np.median(ratios) >= target, f"{target}x")
            yield work, f"against {peer}", spread(ratios, "x"), aim


def time_against(work, found, peer, most):
    """Give the time of skds as a multiple of a peer's, which should be at most `most`."""
    ratios = found[peer] / found["skds"]
    aim = verdict(np.median(ratios) <= most, f"at most {most}x")
    return work, f"time against {peer}", spread(ratios, "x"), aim


@contextlib.contextmanager
def peer_in(variable, name, program, *arguments):
    """Give the route of a peer that runs in the Python that an environment variable names.

    For each line of its input, `program` does a pass and prints the number of rows.
    """
    if variable not in os.environ:
        yield {}
        return
    command = [os.environ[variable], "-c", program, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def one_pass():
            print(file=peer.stdin, flush=True)
            return int(peer.stdout.readline())

        yield {name: one_pass}


def check(condition, message):
    if not condition:
        raise RuntimeError(message)


class PeakMemory:
    """How far a process's anonymous memory rises. Mapped files do not count."""

    def __init__(self, pid=None):
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self.megabytes = 0

    def _now(self):
        info = self._process.memory_info()
        return (info.rss - info.shared) / 1e6

    def _watch(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            while not self._done.wait(0.005):
                self.megabytes = max(self.megabytes, self._now() - self._start)

    def __enter__(self):
        self._start = self._now()
        self._watcher.start()
        return self

    def __exit__(self, *error):
        self._done.set()
        self._watcher.join()
