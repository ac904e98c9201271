"""The named dimensions of netCDF and Zarr, which tell where equal lengths are a coincidence."""

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.stored import Refused, Stored
from skds.formats.arrays import ArraySource
from skds.formats.base import FieldPath
from skds.keys import Key, listing, show
from skds.skdict import Value
from skds.values import Array

Attrs = Mapping[str, Value]
Dimensions = tuple[str, ...]
Named = tuple[tuple[Hashable, ...], Column]


def is_bare_dimension(attrs: Attrs) -> bool:
    """Tell whether a dataset only holds the length of a dimension that has no coordinate."""
    return "is a netCDF dimension but not a netCDF variable" in str(attrs.get("NAME"))


def netcdf_dimensions(attributes: Mapping[str, Attrs]) -> dict[str, tuple[str, ...]]:
    """Name the dimensions of each dataset whose attributes number them."""
    scales = {
        int(np.ravel(attrs["_Netcdf4Dimid"])[0]): name
        for name, attrs in attributes.items()
        if "_Netcdf4Dimid" in attrs and "CLASS" in attrs
    }
    dimensions: dict[str, tuple[str, ...]] = {name: (name,) for name in scales.values()}
    for name, attrs in attributes.items():
        if scales and "_Netcdf4Coordinates" in attrs:
            numbers = np.ravel(attrs["_Netcdf4Coordinates"]).tolist()
            dimensions[name] = tuple(scales.get(number, f"#{number}") for number in numbers)
    return dimensions


def _dimensions_of(column: Column) -> tuple[str, ...]:
    source = column.source if isinstance(column, Stored) else None
    return source.dimensions if isinstance(source, ArraySource) else ()


class _Transposed(ArraySource):
    """A stored array with the axes of each row in another order."""

    def __init__(self, stored: Stored, axes: list[int]) -> None:
        self._source, self._axes = cast(ArraySource, stored.source), axes
        shape = tuple(stored.shape[axis] for axis in axes)
        super().__init__(self._source.file, cast(FieldPath, stored.name), shape, stored.dtype)
        self.dimensions = tuple(self._source.dimensions[axis] for axis in axes)
        self.borders, self.units = self._source.borders, self._source.units
        self.can_crop = self._source.can_crop

    def version(self) -> object:
        version = self._source.version()
        return version and (version, self._axes)

    def _rows(self, start: int, stop: int) -> Block:
        return self._source.read([self.path], [range(start, stop)])[0].transpose(self._axes).copy()

    def crop(self, window: tuple[slice, ...]) -> Array:
        cuts = dict(zip(self._axes, window, strict=False))
        stored = tuple(cuts.get(axis, slice(None)) for axis in range(len(self._axes)))
        return self._source.crop(stored).transpose(self._axes)


def _in_order(column: Column, dimensions: Dimensions, order: Dimensions) -> Column:
    if dimensions == order or column.ndim != len(order):
        return column
    axes = np.argsort(list(map(order.index, dimensions)), kind="stable").tolist()
    if isinstance(column, Stored):
        return _Transposed(column, axes).whole()
    return cast(Array, column).transpose(axes)


def lined_up(
    columns: Sequence[Named], where: object, known: Sequence[Dimensions] = ()
) -> list[Named]:
    """Give the arrays of a group one order of the same dimensions, which may be `known` already.

    An array that seems to share the rows of another, but lies along a later axis, is refused.
    """
    each = list(zip(columns, known or [_dimensions_of(c) for _, c in columns], strict=True))
    crossed = {
        (tags[:-1], len(column), dimension): (tags[-1], dimensions[0])
        for (tags, column), dimensions in each
        for dimension in dimensions[1:]
        if tags and dimension != dimensions[0]
    }
    orders: dict[Hashable, Dimensions] = {}

    def checked(tags: tuple[Hashable, ...], column: Column, dimensions: Dimensions) -> Column:
        other = dimensions and crossed.get((tags[:-1], len(column), dimensions[0]))
        if not other:
            kind = tags[:-1], dimensions[:1], *sorted(dimensions)
            return _in_order(column, dimensions, orders.setdefault(kind, dimensions))
        return Refused(
            len(column),
            f"Cannot use {tags[-1]!r} of {where}: its rows lie along {dimensions[0]!r}, but those "
            f"of {other[0]!r} along {other[1]!r}. List only one of them in DSS.open(columns=), or "
            "choose the dimension with DSS.from_xarray(xarray.open_dataset(...), rows=...).",
        )

    return [(tags, checked(tags, column, dimensions)) for (tags, column), dimensions in each]


def refuse_transposed(key: Key, pieces: Sequence[tuple[str, Column]]) -> None:
    """Raise if the named files store a column's dimensions in several orders."""
    orders = {_dimensions_of(column): name for name, column in pieces}
    if len(set(map(frozenset, orders))) < len(orders):
        listed = listing((f"{order} in {name}" for order, name in orders.items() if order), 4)
        raise ValueError(
            f"The dimensions of {show(key)} come in several orders: {listed}. Use "
            "DSS.from_xarray(xarray.open_mfdataset(...)), or leave it out with columns=."
        )
