"""Random tables in random files, written by each format's own library.

Every cell encodes the id of its row. The model of a table is a dict of plain arrays, in which
ragged rows and text are objects.
"""

from itertools import pairwise
from pathlib import Path

import awkward as ak
import fsspec
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot
import zarr

from skds import DSS, Ragged


def objects(items):
    return np.fromiter(items, object)


def table(ids, width):
    return {
        "id": ids,
        "x": (16 * ids[:, None] + np.arange(width)).astype("float32"),
        "y": (ids % 3).astype("int8"),
        "z": ids / 4,
        "ragged": objects(np.full(i % 5, i, "float32") for i in ids),
        "text": objects(f"row {i}" for i in ids),
    }


def chunk_size(rng, least=1):
    return max(least, int(2 ** rng.uniform(0, 6.5)))


def runs(rng, count, least=1):
    """Slices of unequal lengths that cover the rows."""
    sizes = rng.integers(least, 1 + chunk_size(rng, least), count)
    ends = np.unique(np.minimum([0, *sizes.cumsum()], count))
    return [slice(start, stop) for start, stop in pairwise(ends.tolist())]


def arrow_table(columns):
    x = columns["x"]
    return pa.table(
        {name: columns[name] for name in ("id", "y", "z")}
        | {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])}
        | {"ragged": pa.array(list(columns["ragged"]), pa.list_(pa.float32()))}
        | {"text": pa.array(list(columns["text"]), pa.string())}
    )


def parquet(path, columns, rng):
    whole = arrow_table(columns)
    with pq.ParquetWriter(path, whole.schema) as writer:
        for run in runs(rng, len(whole)):
            writer.write_table(whole[run])


def arrow(path, columns, rng):
    whole = arrow_table(columns)
    with pa.ipc.new_file(path, whole.schema) as writer:
        for run in runs(rng, len(whole)):
            writer.write_table(whole[run])


def hdf5(path, columns, rng):
    types = {"ragged": h5py.vlen_dtype("float32"), "text": h5py.string_dtype()}
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            row, options = values.shape[1:], {}
            if rng.random() < 0.8:
                options = dict(chunks=(chunk_size(rng), *row), maxshape=(None, *row))
            dataset = file.create_dataset(
                name, values.shape, types.get(name, values.dtype), **options
            )
            if name == "ragged":
                for place, items in enumerate(values):
                    dataset[place] = items
            else:
                dataset[:] = values


def zarr_group(path, columns, rng):
    group = zarr.open_group(path, mode="w", zarr_format=int(rng.integers(2, 4)))
    for name, values in columns.items():
        group.create_array(name, data=values, chunks=(chunk_size(rng, 8), *values.shape[1:]))


def branches(columns, run):
    return {
        name: ak.unflatten(np.concatenate(values[run]), list(map(len, values[run])))
        if name == "ragged"
        else values[run]
        for name, values in columns.items()
    }


def ttree(path, columns, rng):
    types = {name: np.dtype((values.dtype, values.shape[1:])) for name, values in columns.items()}
    with uproot.recreate(path) as file:
        tree = file.mktree("Events", types | {"ragged": "var * float32"})
        for run in runs(rng, len(columns["id"]), 4):
            tree.extend(branches(columns, run))


def rntuple(path, columns, rng):
    first, *later = runs(rng, len(columns["id"]), 16)
    with uproot.recreate(path) as file:
        tree = file.mkrntuple("Events", branches(columns, first))
        for run in later:
            tree.extend(branches(columns, run))


def as_set(columns):
    ragged = {"ragged": Ragged.from_rows(columns["ragged"])} if "ragged" in columns else {}
    return DSS(columns | ragged)


def saved_directory(path, columns, rng):
    as_set(columns).to_npy(path)


def saved_hdf5(path, columns, rng):
    as_set(columns).to_hdf5(path)


# Each writer, with the end of its files' names and the columns that its format lacks.
WRITERS = {
    parquet: (".parquet", ()),
    arrow: (".arrow", ()),
    hdf5: (".h5", ()),
    zarr_group: (".zarr", ("ragged", "text")),
    ttree: (".root", ("text",)),
    rntuple: (".root", ("text",)),
    saved_directory: ("", ()),
    saved_hdf5: (".h5", ()),
}


def write_random_files(write, rng):
    """Return their paths or URLs, and the model of all their rows."""
    suffix, lacking = WRITERS[write]
    counts = rng.integers(14, rng.choice([30, 120], p=[0.9, 0.1]), rng.integers(1, 4))
    model = table(rng.permutation(counts.sum()), int(rng.integers(2, 16)))
    model = {name: values for name, values in model.items() if name not in lacking}
    paths = [f"file{number}{suffix}" for number in range(len(counts))]
    for path, (start, stop) in zip(paths, pairwise([0, *counts.cumsum()]), strict=True):
        write(path, {name: values[start:stop] for name, values in model.items()}, rng)
    if rng.random() < 0.3:  # To skds, a file system in memory is as remote as any other.
        memory = fsspec.filesystem("memory")
        memory.store.clear()
        for path in paths:
            for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
                memory.pipe_file(f"/oracle/{file.as_posix()}", file.read_bytes())
        paths = [f"memory://oracle/{path}" for path in paths]
    return paths, model
