"""Shuffled numpy batches from compressed files, beside decoding them in order and other loaders."""

from functools import cache, partial
from importlib.util import find_spec
from itertools import islice

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import zarr
from sklearn.linear_model import SGDClassifier

from benchmarks import compressed
from benchmarks.compressed import CLASSES, SIZE, unevenness
from benchmarks.harness import (
    SLOW_PEERS_BATCHES,
    check,
    compared,
    rates,
    rows_in,
)
from skds import DSS

ROWS, RUN = 4_000_000, 65_536


def parquet_in_order(path):
    file = pq.ParquetFile(path)
    for group in map(file.read_row_group, range(file.num_row_groups)):
        x = group["x"].chunk(0).values.to_numpy().reshape(-1, 32)
        yield {"x": x, "y": group["y"].to_numpy()}


def arrays_in_order(file):
    x, y = file["x"], file["y"]
    return ({"x": x[i : i + RUN], "y": y[i : i + RUN]} for i in range(0, y.shape[0], RUN))


def hugging_face(path):
    import datasets

    stream = datasets.IterableDataset.from_parquet(str(path), cache_dir=str(path.parent / "cache"))
    stream = stream.reshard().shuffle(seed=0, buffer_size=10_000).with_format("numpy")
    return lambda: islice(stream.iter(SIZE), SLOW_PEERS_BATCHES)


@cache
def as_lance(path):
    import lance

    file = pq.ParquetFile(path)
    return lance.write_dataset(file.iter_batches(), path.with_suffix(".lance"), file.schema_arrow)


def from_record_batch(batch):
    return {"x": batch["x"].flatten().to_numpy().reshape(-1, 32), "y": batch["y"].to_numpy()}


def lance_take(path):
    """Take the rows of many batches in each call, which Lance reads faster than few."""
    stored, rng = as_lance(path), np.random.default_rng(0)

    def batches():
        for rows in rng.choice(ROWS, (4, SLOW_PEERS_BATCHES * SIZE), replace=False):
            yield from map(from_record_batch, stored.take(rows).combine_chunks().to_batches(SIZE))

    return batches


def lance_sampler(path):
    """Use its sampler for training, which shuffles whole batches of neighbouring rows."""
    from lance.sampler import ShardedBatchSampler

    stored, sampler = as_lance(path), ShardedBatchSampler(0, 1, randomize=True)
    return lambda: map(
        from_record_batch, islice(sampler(stored, batch_size=SIZE), 10 * SLOW_PEERS_BATCHES)
    )


def sc_dataset(path):
    from scdataset import BlockShuffling, scDataset

    file = h5py.File(path)

    def fetch(_, rows):
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return {n: np.concatenate([file[n][r[0] : r[-1] + 1] for r in runs]) for n in ("x", "y")}

    def cut(fetched, rows):
        return {name: values[rows] for name, values in fetched.items()}

    options = dict(fetch_factor=256, fetch_callback=fetch, batch_callback=cut)
    batches = scDataset(file["y"], BlockShuffling(block_size=2048), SIZE, **options)
    return lambda: islice(batches, 10 * SLOW_PEERS_BATCHES)


def ann_batch(path):
    """On the layout that it writes itself: small chunks in a shard, read through zarrs."""
    from annbatch import Loader

    source, codec = (
        zarr.open_group(path),
        zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"),
    )
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        x = zarr.create_array(
            path.with_stem("sharded"),
            data=source["x"][:],
            chunks=(256, 32),
            shards=(1 << 20, 32),
            compressors=codec,
        )
    loader = Loader(batch_size=SIZE, chunk_size=256, preload_nchunks=256, shuffle=True, to=None)
    loader.add_dataset(x, pd.DataFrame({"y": source["y"][:]}))
    return lambda: (
        {"x": b["X"], "y": b["obs"]["y"].to_numpy()}
        for b in islice(loader, 20 * SLOW_PEERS_BATCHES)
    )


FORMATS = {
    "Parquet": ("a.parquet", compressed.write_parquet, parquet_in_order),
    "HDF5": ("a.h5", compressed.write_hdf5, lambda path: arrays_in_order(h5py.File(path))),
    "Zarr": ("a.zarr", compressed.write_zarr, lambda path: arrays_in_order(zarr.open_group(path))),
}
PEERS = {
    "Parquet": {"datasets": hugging_face, "lance": lance_take, "lance.sampler": lance_sampler},
    "HDF5": {"scdataset": sc_dataset},
    "Zarr": {"annbatch": ann_batch},
}


def accuracy(batches):
    model, test = (
        SGDClassifier("log_loss", random_state=0, average=True),
        compressed.table(1, 50_001, 50_001),
    )
    for batch in islice(batches, 2000):
        x = batch["x"][:, :1] - 4.5
        model.partial_fit(x, batch["y"], classes=range(CLASSES))
    return model.score(test["x"][:, :1] - 4.5, test["y"])


def batches_of(work, folder):
    name, write, in_order = FORMATS[work]
    path = write(folder / name, ROWS)
    loader = DSS.open(path).loader(SIZE, rng=0)
    counts = np.bincount(np.concatenate([batch["y"] for batch in loader]))
    check(counts.tolist() == [ROWS // CLASSES] * CLASSES, work)
    installed = [peer for peer in PEERS[work] if find_spec(peer.partition(".")[0])]
    loops = {"skds": lambda: loader} | {peer: PEERS[work][peer](path) for peer in installed}
    routes = {name: lambda loop=loop: rows_in(loop()) for name, loop in loops.items()}
    routes["decoding in order"] = lambda: rows_in(in_order(path))
    targets = {"decoding in order": 0.6} | dict.fromkeys(PEERS[work], 1)
    yield from compared(work, rates(routes, 3), targets)
    for name, loop in loops.items():
        yield work, f"unevenness, {name}", f"{unevenness(b['y'] for b in loop()):.3f}", ""


def learning(folder):
    data = DSS.open(compressed.write_parquet(folder / "a.parquet", ROWS))
    exact = data.load().loader(SIZE, rng=0)
    yield "the exact shuffle", "unevenness", f"{unevenness(b['y'] for b in exact):.3f}", ""
    for name, loader in (("the exact shuffle", exact), ("lanes", data.loader(SIZE, rng=0))):
        yield name, "accuracy of a linear model", f"{accuracy(loader):.3f}", ""


COMPARISONS = {work.lower(): partial(batches_of, work) for work in FORMATS} | {"learning": learning}
