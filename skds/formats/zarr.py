"""Zarr arrays and groups, of either version of the format."""

import base64
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from posixpath import dirname, join
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block
from skds.columns.source import regular_borders
from skds.errors import StorageError
from skds.formats.arrays import ArraySource, plain_attrs, units_of
from skds.formats.base import ColumnFilter, Contents, FieldPath, contents, of_tree
from skds.formats.conventions import Conventions
from skds.formats.dimensions import lined_up
from skds.io.files import File
from skds.io.listing import files_under, listing_of
from skds.schema import Schema
from skds.skdict import Value
from skds.values import OBJECT

if TYPE_CHECKING:
    import zarr

    from skds.formats.zarr_store import OpenedFiles

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


class _Array(ArraySource):
    # A web server has no listing, so only this file shows that the array was removed or replaced.
    _metadata: File | None = None

    def __init__(self, folder: File, path: FieldPath, array: "zarr.Array") -> None:
        super().__init__(folder, path, array.shape, array.dtype)
        self._array, self._place = array, (array.store, array.path)
        self.can_crop = array.dtype.names is None
        self.units = units_of(array.attrs)
        self.borders = regular_borders(len(self), array.chunks[0])
        if folder.store.is_web:
            name = ".zarray" if array.metadata.zarr_format == 2 else "zarr.json"
            self._metadata = array.store.file(f"{array.path}/{name}".lstrip("/"))

    @property
    def is_gone(self) -> bool:
        return self.file.store.is_web and self._metadata is None

    @cached_property
    def _array(self) -> "zarr.Array":
        return _root(*self._place, is_listed=not self.file.store.is_web)

    def __getstate__(self) -> dict[str, object]:
        """Without zarr's own objects, whose pickles load only in the same version of zarr."""
        return {name: value for name, value in vars(self).items() if name != "_array"}

    def _rows(self, start: int, stop: int) -> Block:
        return self.crop((slice(start, stop),))

    def version(self) -> object:
        store, path = self._place
        files = store.files_of(path)
        return None if files is None else self._version_of(files)

    def crop(self, window: tuple[slice, ...]) -> Block:
        with self.file.decoding():
            block = self._array[window]
        if self._metadata is not None:
            self._metadata.check()
        return block


def _unzipped(archive: File) -> File:
    """The folder of the store within a zip archive, which may be its top or the one below."""
    store = archive.store.unzipped(archive.path)
    paths = [path for path in listing_of(store, "") if path.rpartition("/")[2] in ZARR_MARKS]
    top = min((path.rpartition("/")[0] for path in paths), key=len, default="")
    return File(store, top, {"type": "directory", "size": 0})


def _root(store: "OpenedFiles", inner: str | None, is_listed: bool) -> "zarr.Array | zarr.Group":
    zarr = optional_module("zarr", "zarr")
    with suppress(ValueError, FileNotFoundError):
        return zarr.open_array(store, path=inner, mode="r")
    # Consolidated metadata may be out of date, so they serve only where nothing can be listed.
    if inner and not is_listed:
        with suppress(ValueError, FileNotFoundError):  # They usually lie at the top.
            return zarr.open_group(store, mode="r", use_consolidated=True)[inner]
    return zarr.open_group(store, path=inner, mode="r", use_consolidated=not is_listed)


def _marks(node: "zarr.Array | zarr.Group") -> dict[str, Value]:
    """A node's attributes, with xarray's mark of a gap where netCDF has it."""
    attrs = dict(node.attrs)
    fill, kind = attrs.get("_FillValue"), getattr(node, "dtype", OBJECT).kind
    if "_ARRAY_DIMENSIONS" in attrs and kind in "iuf" and node.metadata.fill_value is not None:
        attrs["_FillValue"] = node.metadata.fill_value
    elif isinstance(fill, str) and kind in "iuf":
        try:
            attrs["_FillValue"] = float(fill)  # JSON has no NaN, so some writers spell it.
        except ValueError:
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8").item()
    return attrs


def _dimensions(array: "zarr.Array") -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", array.attrs.get("_ARRAY_DIMENSIONS"))
    return tuple(map(str, names)) if isinstance(names, list | tuple) and all(names) else ()


def open_zarr(folder: File, inner: str | None, choice: ColumnFilter) -> Contents:
    zarr = optional_module("zarr", "zarr")
    from skds.formats.zarr_store import OpenedFiles

    folder = folder if folder.is_folder else _unzipped(folder)
    store = OpenedFiles(folder, None if folder.store.is_web else files_under(folder))
    try:
        root = _root(store, inner, is_listed=not folder.store.is_web)
    except (ValueError, FileNotFoundError) as error:
        raise store.denial or error from None
    nodes = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    arrays = {name: node for name, node in nodes if isinstance(node, zarr.Array)}
    marks = {name: _marks(node) for name, node in [("", root), *nodes]}
    shapes = {
        name: (array.dtype, tuple(join(dirname(name), axis) for axis in _dimensions(array)))
        for name, array in arrays.items()
    }
    conventions = Conventions(marks, shapes, folder, choice.decode)
    attrs, columns, units = plain_attrs(dict(root.attrs)), [], dict[tuple[Hashable, ...], str]()
    for name, array in arrays.items():
        if not array.shape:
            attrs |= plain_attrs({name: array[()]})
            continue
        source = _Array(folder, tuple(filter(None, name.split("/"))), array)
        if choice.decode:
            source.dimensions = _dimensions(array)
        wanted = [(path, c) for path, c in source.columns() if not path or choice.admits(path)]
        if not source.is_gone:
            columns += [(path, conventions.values(name, column)) for path, column in wanted]
            units |= {tuple(path): conventions.unit(name, array.attrs) for path, _ in wanted}
        elif wanted and choice.missing != "skip":
            raise StorageError(
                f"The consolidated metadata of {folder} lists {name}, which is missing. Restore "
                'it, or do without it by DSS.open(..., missing="skip").'
            )
    return contents(folder, lined_up(columns, folder), of_tree(Schema(attrs=attrs), units))
