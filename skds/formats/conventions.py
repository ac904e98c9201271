"""Arrays whose attributes say that the stored numbers are not the values.

xarray decodes those of netCDF's conventions. The others are refused when they are read.
"""

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column, is_ragged, no_rows, read
from skds.columns.stored import Refused, Stored
from skds.formats.arrays import ArraySource
from skds.formats.base import FieldPath
from skds.schema import unit_in
from skds.skdict import Value
from skds.values import Array, DType

Attrs = Mapping[str, Value]
Arrays = Mapping[str, tuple[DType, tuple[str, ...]]]  # by path: the type, and the dimensions' paths

_ENCODINGS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "_Encoding")
_IS_TEXT = "is_text"  # a mark of skds's own, on an array of characters
_PLAIN_ANNDATA = ("anndata", "raw", "dict", "dataframe", "array", "rec-array", "string-array")
_FOREIGN = {
    "encoding-type": "in AnnData's encoding. Read it with anndata.read_h5ad or anndata.read_zarr",
    "MATLAB_class": "as MATLAB stores it, with its axes reversed. Read it with mat73",
    "pandas_type": "in the blocks and pickles of pandas's to_hdf. Read it with pandas.read_hdf",
}


class Conventions:
    """What the attributes of a file's arrays and groups say, each under its path from the top."""

    def __init__(
        self, attributes: Mapping[str, Attrs], arrays: Arrays, where: object, decode: bool
    ) -> None:
        self._where = where
        self._marks = {name.strip("/"): _marks(a) for name, a in attributes.items() if decode}
        for name, is_text in _characters(arrays) if decode else ():
            self._marks[name][_IS_TEXT] = is_text
        # The edges of periods state no units, since they have those of their times.
        for name, marks in list(self._marks.items()):
            edges = f"{name.rpartition('/')[0]}/{marks.get('bounds')}".lstrip("/")
            if _is_time(marks) and "bounds" in marks and edges in self._marks:
                counting = {mark: marks[mark] for mark in ("units", "calendar") if mark in marks}
                self._marks[edges] = counting | self._marks[edges]

    def unit(self, name: str, attrs: Attrs) -> str:
        """Return the unit of an array's values. Decoded times have none."""
        return "" if _is_time(self._marks.get(name, {})) else unit_in(attrs)

    def single_text(self, name: str, stored: Column) -> str | None:
        """Return the text that an array of characters spells, if it is only one."""
        marks = self._marks.get(name, {})
        if not marks.get(_IS_TEXT) or stored.ndim != 1:
            return None
        encoding = marks.get("_Encoding", "utf-8")
        return cast(Array, read(stored)).tobytes().rstrip(b"\0").decode(encoding, "replace")

    def values(self, name: str, stored: Column) -> Column:
        """Return the values that the column of an array stands for."""
        steps = name.split("/")
        around = (self._marks.get("/".join(steps[:end]), {}) for end in range(len(steps) + 1))
        if mark := next((mark for marks in around for mark in marks if mark in _FOREIGN), None):
            return self._refused(name, stored, f"it is {_FOREIGN[mark]}")
        marks = self._marks.get(name, {})
        if not _is_encoded(marks, stored):
            return stored
        try:
            # Only a real time shows whether numpy's times can hold the others.
            first = read(stored, slice(0, 1)) if _is_time(marks) else no_rows(stored)
            like = _by_xarray(marks, first)
        except (ImportError, OverflowError, TypeError, ValueError) as error:
            return self._refused(name, stored, f"xarray must decode it. {error}")
        if _is_time(marks) and like.dtype.hasobject:
            return self._refused(name, stored, "numpy has no times of its calendar or its years")
        if isinstance(stored, Stored):
            return _Decoded(stored, marks, like).whole()
        return _by_xarray(marks, read(stored))

    def _refused(self, name: str, stored: Column, reason: str) -> Column:
        return Refused(
            len(stored),
            f"Cannot use {name!r} of {self._where}: {reason.rstrip('.')}. DSS.open gives its "
            "stored numbers with decode=False, and does without it if columns= lists the others.",
        )


def _marks(attrs: Attrs) -> dict[str, Value]:
    """Pick the attributes that bear on an array's values."""
    wanted = {*_ENCODINGS, *_FOREIGN, "units", "calendar", "dtype", "bounds"}
    marks = {name: attrs[name] for name in attrs if name in wanted}
    for name, mark in marks.items():
        # netCDF stores text as bytes, and one number as an array.
        mark = mark[0] if isinstance(mark, np.ndarray) and mark.shape == (1,) else mark
        is_text = isinstance(mark, bytes) and name not in ("_FillValue", "missing_value")
        marks[name] = mark.decode(errors="replace") if is_text else mark
    if str(marks.get("encoding-type")) in _PLAIN_ANNDATA:
        del marks["encoding-type"]
    return marks


def _characters(arrays: Arrays) -> Iterator[tuple[str, bool]]:
    """Yield each array of characters, and whether xarray joins them along its last dimension."""
    others = (dims[:-1] if kind.kind == "S" else dims for kind, dims in arrays.values())
    used = set(arrays).union(*others)
    for name, (kind, dims) in arrays.items():
        if kind == "S1" and dims:
            yield name, dims[-1] not in used


def _is_time(marks: Attrs) -> bool:
    return " since " in str(marks.get("units")) or "timedelta" in str(marks.get("dtype"))


def _is_text(marks: Attrs, stored: Column) -> bool:
    return stored.dtype == "S1" and stored.ndim > 1 and marks.get(_IS_TEXT, "_Encoding" in marks)


def _is_encoded(marks: Attrs, stored: Column) -> bool:
    if not marks or isinstance(stored, Refused) or is_ragged(stored):
        return False
    if stored.dtype.kind == "S":
        return "_Encoding" in marks or _is_text(marks, stored)
    # A gap that is marked by NaN needs no decoding.
    has_marks = any(np.all(marks[name] == marks[name]) for name in _ENCODINGS if name in marks)
    is_truth = str(marks.get("dtype")) == "bool"
    return stored.dtype.kind in "iuf" and (has_marks or is_truth or _is_time(marks))


def _by_xarray(marks: Attrs, stored: Array) -> Array:
    xarray = optional_module("xarray", "xarray")
    attrs = {name: mark for name, mark in marks.items() if name not in ("bounds", _IS_TEXT)}
    if stored.dtype == "S1" and not _is_text(marks, stored):
        stored = stored[..., None]  # Alone in a dataset, its last axis would be joined.
    variable = xarray.Variable([f"axis{axis}" for axis in range(stored.ndim)], stored, attrs)
    decoded: Array = xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].to_numpy()
    return decoded


class _Decoded(ArraySource):
    """The values of an encoded array, whose chunks are decoded as they are read."""

    def __init__(self, stored: Stored, marks: Attrs, like: Array) -> None:
        self._encoded, self._marks = cast(ArraySource, stored.source), marks
        shape = len(stored), *like.shape[1:]
        super().__init__(self._encoded.file, cast(FieldPath, stored.name), shape, like.dtype)
        self.borders, self.dimensions = self._encoded.borders, self._encoded.dimensions
        self.can_crop = self._encoded.can_crop and like.ndim == stored.ndim

    def version(self) -> object:
        version = self._encoded.version()
        return version and (version, repr(self._marks))

    def _rows(self, start: int, stop: int) -> Array:
        return self._values(*self._encoded.read([self.path], [range(start, stop)]))

    def crop(self, window: tuple[slice, ...]) -> Array:
        return self._values(self._encoded.crop(window))

    def _values(self, stored: Array) -> Array:
        values = _by_xarray(self._marks, stored)
        if self.dtype.kind in "mM" and values.dtype != self.dtype:
            raise ValueError(
                f"some times of {'/'.join(self.path)!r} do not fit in {self.dtype}. Use "
                "from_xarray with a coarser time_unit, or DSS.open with decode=False."
            )
        return values.astype(self.dtype, copy=False)
