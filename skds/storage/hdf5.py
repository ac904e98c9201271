"""Sets as HDF5 files, and the datasets of files that others wrote."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, offsets_of, read
from skds.columns.items import from_objects
from skds.columns.ragged import ragged_of
from skds.columns.stored import Sliced, Stored
from skds.errors import StorageError, warn
from skds.keys import Key, listing
from skds.skdict import Value
from skds.storage.archive import INDEX, Contents, read_entries, write_entries
from skds.storage.paths import replacing
from skds.values import OBJECT, Array, DType, object_array

if TYPE_CHECKING:
    from h5py import Dataset, File, Group

_MOST_NAMES = 1_000_000
_DEEPEST = 100
_PACKED = "packed or filled by netCDF's conventions", "xarray.open_dataset"
_CONVENTIONS = {
    "scale_factor": _PACKED,
    "add_offset": _PACKED,
    "_FillValue": _PACKED,
    "missing_value": _PACKED,
    "MATLAB_class": ("transposed, as MATLAB stores it", "mat73 or hdf5storage"),
    "pandas_type": ("in the blocks and pickles of pandas's to_hdf", "pandas.read_hdf"),
}


def h5py() -> ModuleType:
    return optional_module("h5py", "hdf5")


def write_hdf5(data: Mapping[Key, Value], path: Path) -> None:
    with replacing(path) as temporary, h5py().File(temporary, "w") as file:

        def write(name: str, dtype: DType, shape: tuple[int, ...], blocks: Iterator[Array]) -> None:
            stored = dtype
            if dtype.kind == "U":  # HDF5 has no UTF-32
                stored = h5py().string_dtype()
            elif dtype.kind in "mM":
                stored = h5py().opaque_dtype(dtype)
            dataset = file.create_dataset(name, shape, stored)
            if dtype.kind == "U":
                dataset.attrs["dtype"] = dtype.str
            elif dataset.dtype != dtype:
                raise TypeError(f"HDF5 would not give back {dtype}. Use to_npy()")
            start = 0
            for block in blocks:
                rows = slice(start, start + len(block)) if shape else ()
                start += len(block) if shape else 0
                if dtype.kind == "U" and any("\0" in text for text in block.ravel().tolist()):
                    raise TypeError("HDF5 text ends at a zero. Use astype(object) or to_npy()")
                if block.size:
                    dataset[rows] = block.astype(stored)

        file.attrs[INDEX] = write_entries(data, write, temporary.parent)


def datasets_in(root: "Group", where: str) -> dict[str, "Dataset"]:
    """Every dataset under each of its names, links followed. It warns of all that it leaves."""
    found: dict[str, Dataset] = {}
    left_out: list[str] = []
    attributes: dict[str, Mapping[str, Value]] = {}
    waiting: list[tuple[str, Group | Dataset | None, list[Group]]] = [("", root, [])]
    visits = 0
    while waiting:
        name, node, above = waiting.pop()
        visits += 1
        if visits > _MOST_NAMES or len(above) > _DEEPEST:
            raise StorageError(f"{where} has over {_MOST_NAMES:,} names, or {_DEEPEST} levels.")
        if node is None:
            left_out.append(f"{name} (a link that leads nowhere)")
            continue
        attributes[name or "/"] = node.attrs
        if node in above:
            left_out.append(f"{name} (a link back to a group above it)")
        elif isinstance(node, h5py().Group):
            inner = [(f"{name}/{n}".lstrip("/"), _member(node, n), [*above, node]) for n in node]
            waiting += reversed(inner)
        elif isinstance(node, h5py().Dataset) and h5py().check_ref_dtype(node.dtype):
            left_out.append(f"{name} (references, which mean nothing outside the file)")
        elif isinstance(node, h5py().Dataset):
            found[name] = node
    if left_out:
        warn(f"Left out of {where}: {listing(left_out)}.")
    warn_of_conventions(attributes, where)
    return found


def _member(group: "Group", name: str) -> "Group | Dataset | None":
    try:
        return group.get(name)
    except (OSError, RuntimeError):  # such as links that lead to each other
        return None


def warn_of_conventions(attributes: Mapping[str, Mapping[str, Value]], where: str) -> None:
    """Of arrays whose attributes say that the stored numbers are not the values."""
    marked: dict[tuple[str, str], dict[str, None]] = {}
    for name, attrs in attributes.items():
        for mark in (mark for mark in _CONVENTIONS if mark in attrs):
            if not np.any(attrs[mark] != attrs[mark]):  # a gap marked by NaN needs no decoding
                marked.setdefault(_CONVENTIONS[mark], {})[name] = None
    for (stored, reader), names in marked.items():
        warn(f"In {where}, {listing(names, 5)} is {stored}, and is read so. {reader} decodes it.")


def _text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def read_rows(dataset: "Dataset", rows: slice | tuple[()]) -> Block:
    """Text of any length comes as objects, and other rows of any length as a `Ragged`."""
    values = np.asarray(dataset[rows], OBJECT if dataset.dtype == OBJECT else None)
    item = h5py().check_vlen_dtype(dataset.dtype)
    if item in (str, bytes):
        return object_array(map(_text, values.flat)).reshape(values.shape)
    if item is not None and dataset.ndim == 1:
        items = np.concatenate([np.zeros(0, item), *values], dtype=item, casting="unsafe")
        return ragged_of(items, offsets_of([len(row) for row in values]))
    return (
        values.view(np.lib.format.drop_metadata(values.dtype))
        if not values.dtype.hasobject
        else values
    )


class _OpenDataset(Sliced):
    """A dataset whose file stays open for as long as it is read."""

    def __init__(self, dataset: "Dataset", text: DType | None) -> None:
        super().__init__(dataset)
        self._dataset, self._text = dataset, text

    def empty(self, name: Hashable) -> Block:
        return self.read([name], 0, 0)[0]

    def read(self, names: Sequence[Hashable], start: int, stop: int) -> list[Block]:
        block = read_rows(self._dataset, slice(start, stop))
        return [block if self._text is None else block.astype(self._text)]


def _from_dataset(dataset: "Dataset") -> Value:
    if dataset.shape is None:  # an empty dataspace
        return np.zeros(0, np.lib.format.drop_metadata(dataset.dtype))
    item = h5py().check_vlen_dtype(dataset.dtype)
    is_ours = INDEX in dataset.file.attrs and "dtype" in dataset.attrs and item is str
    if dataset.ndim and (item is None or is_ours):
        text = np.dtype(dataset.attrs["dtype"]) if is_ours else None
        return Stored(_OpenDataset(dataset, text), dataset.name)
    values = read_rows(dataset, slice(None) if dataset.ndim else ())
    if item in (str, bytes):
        texts = from_objects(values.ravel().tolist()) if values.size else np.zeros(0, str)
        return texts.reshape(values.shape)
    return values


def _mapped_dataset(dataset: "Dataset") -> Value:
    offset = dataset.id.get_offset()
    if offset is None or dataset.dtype.kind not in "biufc":
        value = _from_dataset(dataset)
        return read(value) if isinstance(value, Stored) else value
    return np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)


def map_hdf5(path: Path) -> dict[Key, Value]:
    """The entries of a file that `write_hdf5` wrote, with numbers mapped where they lie."""
    with read_hdf5(path, _mapped_dataset) as (_, entries):
        return dict(entries)


def opened(file: object, where: str) -> "File":
    try:
        return h5py().File(file, "r")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot load {where}: {error}") from error


@contextmanager
def read_hdf5(
    path: Path, convert: Callable[["Dataset"], Value] = _from_dataset
) -> Iterator[Contents]:
    with opened(path, str(path)) as file:
        datasets = datasets_in(file, str(path))
        index = file.attrs.get(INDEX, "[]")
        yield read_entries(index, list(datasets), lambda name: convert(datasets[name]), "/", path)
