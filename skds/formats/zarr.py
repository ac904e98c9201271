"""Zarr arrays and groups, of either version of the format."""

from typing import TYPE_CHECKING

from skds.arguments import optional_module
from skds.columns.base import Block
from skds.columns.source import regular_borders
from skds.formats.arrays import ArraySource, plain_attrs, warn_of_conventions
from skds.formats.base import ColumnFilter, Contents, FieldPath, contents
from skds.io.files import File, files_under
from skds.schema import Schema

if TYPE_CHECKING:
    import zarr


class _Array(ArraySource):
    # A web server has no listing, so only this file shows that the array was removed or replaced.
    _metadata: File | None = None

    def __init__(self, folder: File, path: FieldPath, array: "zarr.Array") -> None:
        super().__init__(folder, path, array.shape, array.dtype)
        self._array, self.can_crop = array, array.dtype.names is None
        self.borders = regular_borders(len(self), array.chunks[0])
        if folder.store.is_web:
            name = ".zarray" if array.metadata.zarr_format == 2 else "zarr.json"
            self._metadata = array.store.file(f"{array.path}/{name}".lstrip("/"))

    def _rows(self, start: int, stop: int) -> Block:
        return self.crop((slice(start, stop),))

    def crop(self, window: tuple[slice, ...]) -> Block:
        with self.file.decoding():
            block = self._array[window]
        if self._metadata is not None:
            self._metadata.check()
        return block


def open_zarr(folder: File, inner: str | None, choice: ColumnFilter) -> Contents:
    zarr = optional_module("zarr", "zarr")
    from skds.formats.zarr_store import OpenedFiles

    files = None if folder.store.is_web else files_under(folder)
    store = OpenedFiles(folder, files)
    # Consolidated metadata may be out of date, so they serve only where nothing can be listed.
    try:
        root = zarr.open_array(store, path=inner, mode="r")
    except (ValueError, FileNotFoundError):
        root = zarr.open_group(store, path=inner, mode="r", use_consolidated=files is None)
    nodes = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    arrays = {name: node for name, node in nodes if isinstance(node, zarr.Array)}
    marks = {
        name: dict(array.attrs) | {"_FillValue": float("nan")} for name, array in arrays.items()
    }
    warn_of_conventions(marks, str(folder))
    attrs, columns = plain_attrs(dict(root.attrs)), []
    for name, array in arrays.items():
        if not array.shape:
            attrs |= plain_attrs({name: array[()]})
            continue
        source = _Array(folder, tuple(filter(None, name.split("/"))), array)
        columns += [(path, c) for path, c in source.columns() if not path or choice.admits(path)]
    return contents(folder, columns, Schema(attrs=attrs))
