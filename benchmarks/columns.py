"""Files with a column for each feature, and selections, beside the plain code for each."""

import os
import subprocess
from contextlib import contextmanager

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from benchmarks.harness import check, compared, rates, rows_in
from skds import DSS

NAMES = [f"f{i}" for i in range(24)]
SIZE, ROWS = 1024, 2_000_000
JETS = ["Jet_pt", "Jet_eta", "Jet_phi"]


def features(rows, seed=0, label=None):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows) if label is None else np.broadcast_to(label, rows)
    return {n: (rng.normal(size=rows) + y / 4).round(2).astype("f4") for n in NAMES} | {
        "y": y.astype("i4")
    }


def write_parquet(path, columns, group):
    pq.write_table(pa.table(columns), path, row_group_size=group, compression="zstd")
    return path


def write_root(path, columns, basket, compression):
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree("Events", {name: values.dtype for name, values in columns.items()})
        for start in range(0, len(columns["y"]), basket):
            tree.extend({name: values[start : start + basket] for name, values in columns.items()})
    return path


def stacked(columns):
    return {"x": np.array([np.asarray(columns[n]) for n in NAMES]).T.copy(), "y": columns["y"]}


def parquet_in_order(path):
    file = pq.ParquetFile(path)
    return map(stacked, map(file.read_row_group, range(file.num_row_groups)))


def root_in_order(path):
    return map(stacked, uproot.iterate(f"{path}:Events", step_size=100_000, library="np"))


ROOT_LOADER = """
import sys, ROOT
frame = ROOT.RDataFrame("Events", sys.argv[1])
loader = ROOT.Experimental.ML.RDataLoader(frame, int(sys.argv[2]), target="y", drop_remainder=False)
for _ in sys.stdin:
    print(sum(len(y) for _, y in loader.as_numpy()), flush=True)
"""


@contextmanager
def root_loader(path):
    """As a route, in the Python that ROOT_PYTHON names, since pip does not install ROOT."""
    if path.suffix != ".root" or "ROOT_PYTHON" not in os.environ:
        yield {}
        return
    command = [os.environ["ROOT_PYTHON"], "-c", ROOT_LOADER, path, str(SIZE)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def epoch():
            print(file=peer.stdin, flush=True)
            return int(peer.stdout.readline())

        yield {"`RDataLoader`": epoch}


def shuffled(work, path, in_order):
    loader = DSS.open(path).stack(NAMES).loader(SIZE, rng=0)
    peer = "decoding and stacking in order"
    routes = {"skds": lambda: rows_in(loader), peer: lambda: rows_in(in_order(path))}
    with root_loader(path) as others:
        yield from compared(work, rates(routes | others, 5), {peer: 0.7, "`RDataLoader`": 2})


def write_events(path, rows, seed):
    rng = np.random.default_rng(seed)
    with uproot.recreate(path) as file:
        for start in range(0, rows, 10_000):
            counts = rng.poisson(4, 10_000)
            items = rng.exponential(25, counts.sum()) + 20, *rng.normal(size=(2, counts.sum()))
            fields = {
                n[4:]: ak.unflatten(v.astype("f4"), counts)
                for n, v in zip(JETS, items, strict=True)
            }
            events = {"Jet": ak.zip(fields), "HLT": rng.random(10_000) < 0.3, "y": counts}
            if not start:
                file.mktree("Events", {"Jet": events["Jet"].type.content, "HLT": bool, "y": "i8"})
            file["Events"].extend(events)


def kinematics(pt, eta, phi):
    return {
        "ht": pt.sum(axis=1),
        "lead": pt[:, 0],
        "ratio": pt[:, 1] / pt[:, 0],
        "deta": eta[:, 0] - eta[:, 1],
        "dphi": phi[:, 0] - phi[:, 1],
    }


def select_with_skds(pattern):
    data = DSS.open(pattern, columns=["HLT", *JETS]).filter(lambda passed: passed, "HLT")
    data = data.filter(lambda pt: (pt > 40).sum(axis=1) >= 3, "Jet_pt")
    return data.define((), kinematics, *JETS).drop("HLT", *JETS).load()


def select_by_hand(pattern):
    pieces = []
    for events in uproot.iterate(
        dict.fromkeys(sorted(pattern.parent.glob(pattern.name)), "Events"), ["HLT", *JETS]
    ):
        events = events[events.HLT]
        pt, eta, phi = ak.unzip(events[ak.sum(events.Jet_pt > 40, axis=1) >= 3][JETS])
        found = ak.sum(pt, axis=1), pt[:, 0], pt[:, 1] / pt[:, 0]
        pieces.append(np.array([*found, eta[:, 0] - eta[:, 1], phi[:, 0] - phi[:, 1]]))
    return np.concatenate(pieces, axis=1)


def selection(folder):
    for i in range(30):
        write_events(folder / f"events-{i:02}.root", 60_000, i)
    pattern = folder / "events-*.root"
    check(np.allclose(select_with_skds(pattern)["deta"], select_by_hand(pattern)[3]), "rows differ")
    routes = {
        "skds": lambda: select_with_skds(pattern) and 1_800_000,
        "uproot and Awkward": lambda: len(select_by_hand(pattern)) and 1_800_000,
    }
    yield from compared(
        "a selection over 30 ROOT files", rates(routes, 3), {"uproot and Awkward": 0.67}
    )


def run(folder):
    columns = features(ROWS)
    for group in (10_000, 122_880):
        path = write_parquet(folder / f"{group}.parquet", columns, group)
        yield from shuffled(f"24 Parquet columns, row groups of {group:,}", path, parquet_in_order)
    half = {name: values[: ROWS // 2] for name, values in columns.items()}
    for name, codec, basket in [
        ("zlib", uproot.ZLIB(1), 10_000),
        ("zstd", uproot.ZSTD(1), 10_000),
        ("LZ4", uproot.LZ4(1), 20_000),
    ]:
        path = write_root(folder / f"{name}.root", half, basket, codec)
        yield from shuffled(f"24 ROOT branches, {name}", path, root_in_order)
    yield from selection(folder)
