"""Saving a set as an HDF5 file in which a checksum covers every byte."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skds import budgets
from skds.formats.archive import INDEX, listed_entries, write_entries
from skds.formats.hdf5 import h5py
from skds.formats.hdf5_links import member_names
from skds.io.paths import replacing
from skds.keys import Key, listing
from skds.skdict import Value
from skds.values import Array, DType

if TYPE_CHECKING:
    from h5py import Dataset
    from h5py import File as OpenFile

# From HDF5 1.10 on, all metadata have checksums, but for text of no fixed length.
_VERSIONS = "v110", "v110"
_LARGEST_COMPACT_BYTES = 60_000  # of a dataset that lies within its own header


def write_hdf5(data: Mapping[Key, Value], path: Path, is_mappable: bool = False) -> None:
    """Save a set. If it `is_mappable`, its values lie in one piece, and so have no checksums."""
    # Through a Python file, a full disk is a plain OSError.
    with (
        replacing(path) as temporary,
        temporary.open("w+b") as handle,
        h5py().File(handle, "w", libver=_VERSIONS, rdcc_nbytes=0) as file,
    ):
        index = write_entries(data, partial(_write_array, file, is_mappable), temporary.parent)
        file.attrs[INDEX] = np.bytes_(index)


def _write_array(
    file: "OpenFile",
    is_mappable: bool,
    name: str,
    dtype: DType,
    shape: tuple[int, ...],
    blocks: Iterator[Array],
) -> None:
    stored = dtype
    if dtype.kind == "U":  # HDF5 has no UTF-32, and UTF-8 never takes more bytes.
        stored = h5py().string_dtype("utf-8", max(1, dtype.itemsize))
    elif dtype.kind in "mM":
        stored = h5py().opaque_dtype(dtype)
    if is_mappable:
        dataset = file.create_dataset(name, shape, stored)
    else:
        dataset = _checked_dataset(file, name, shape, stored)
    if dtype.kind == "U":
        dataset.attrs["dtype"] = np.bytes_(dtype.str)
    elif dataset.dtype != dtype:
        raise TypeError(f"HDF5 would not give back {dtype}. Use to_npy()")
    start = 0
    for block in blocks:
        rows = slice(start, start + len(block)) if shape else ()
        start += len(block) if shape else 0
        if dtype.kind == "U":
            if any("\0" in text for text in block.ravel().tolist()):
                raise TypeError("HDF5 text ends at a zero. Use astype(object) or to_npy()")
            block = np.char.encode(block)
        if block.size:
            dataset[rows] = block.astype(stored, copy=False).view(stored)


def _checked_dataset(
    file: "OpenFile", name: str, shape: tuple[int, ...], dtype: DType
) -> "Dataset":
    """Create a dataset whose values lie under a checksum."""
    if shape and 0 not in shape:
        chunks = _chunk_shape(shape, dtype.itemsize)
        return file.create_dataset(name, shape, dtype, chunks=chunks, fletcher32=True)
    if shape or dtype.itemsize > _LARGEST_COMPACT_BYTES:
        return file.create_dataset(name, shape, dtype)
    # A single value can have no chunks, and create_dataset ignores any layout for it.
    h5 = h5py()
    layout = h5.h5p.create(h5.h5p.DATASET_CREATE)
    layout.set_layout(h5.h5d.COMPACT)
    kind, space = h5.h5t.py_create(dtype, logical=True), h5.h5s.create(h5.h5s.SCALAR)
    return h5.Dataset(h5.h5d.create(file.id, name.encode(), kind, space, layout))


def _chunk_shape(shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    """Choose chunks of whole rows where they fit. Powers of two give columns common borders."""
    most_items, row = max(1, budgets.HDF5_CHUNK_BYTES // item_bytes), list(shape[1:])
    while math.prod(row) > most_items:
        longest = row.index(max(row))
        row[longest] = math.ceil(row[longest] / 2)
    return min(shape[0], 1 << (most_items // math.prod(row)).bit_length() - 1), *row


def refuse_foreign_content(path: Path) -> None:
    """Raise if a file holds anything that `write_hdf5` did not put there."""
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        with h5py().File(path, "r") as file:
            foreign = _foreign_names(file, path)
    except (OSError, KeyError, RuntimeError) as error:
        raise FileExistsError(
            f"Cannot tell what saving would delete in {path} ({error}). Choose another file, or "
            "pass force=True."
        ) from error
    if foreign:
        raise FileExistsError(
            f"Saving to {path} would delete {listing(foreign, 5)}, which skds did not write. "
            "Choose another file, or pass force=True."
        )


def _foreign_names(file: "OpenFile", path: Path) -> list[str]:
    names, saved = member_names(file), set[str]()
    if INDEX in file.attrs:
        listed = listed_entries(file.attrs[INDEX], names, "/", path, with_unlisted=False)[1]
        saved = {name for arrays, _ in listed.values() for name in arrays}
    return [
        *(name for name in names if name not in saved),
        *(f"the attribute {name}" for name in file.attrs if name != INDEX),
        *(
            f"the attribute {attribute} of {name}"
            for name in names
            if name in saved
            for attribute in file[name].attrs
            if attribute != "dtype"
        ),
    ]
