"""The named dimensions of netCDF and Zarr, which tell where equal lengths are a coincidence."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from skds.columns.base import Column
from skds.columns.stored import Refused, Stored
from skds.formats.arrays import ArraySource
from skds.keys import Key, listing, show
from skds.skdict import Value

Attrs = Mapping[str, Value]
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


def refusing_crossed(columns: Sequence[Named], where: object) -> list[Named]:
    """Refuse each array that seems to share the rows of another, but lies along a later axis."""
    crossed = {
        (tags[:-1], len(column), dimension): (tags[-1], dimensions[0])
        for tags, column in columns
        if tags and (dimensions := _dimensions_of(column))
        for dimension in dimensions[1:]
        if dimension != dimensions[0]
    }

    def checked(tags: tuple[Hashable, ...], column: Column) -> Column:
        dimensions = _dimensions_of(column)
        other = dimensions and crossed.get((tags[:-1], len(column), dimensions[0]))
        if not other:
            return column
        return Refused(
            len(column),
            f"Cannot use {tags[-1]!r} of {where}: its rows lie along {dimensions[0]!r}, but those "
            f"of {other[0]!r} along {other[1]!r}. List only one of them in columns=, or choose the "
            "dimension with DSS.from_xarray(xarray.open_dataset(...), rows=...).",
        )

    return [(tags, checked(tags, column)) for tags, column in columns]


def refuse_transposed(key: Key, pieces: Sequence[tuple[str, Column]]) -> None:
    """Raise if the named files store a column's dimensions in several orders."""
    orders = {_dimensions_of(column): name for name, column in pieces}
    if len(set(map(frozenset, orders))) < len(orders):
        listed = listing((f"{order} in {name}" for order, name in orders.items() if order), 4)
        raise ValueError(
            f"The dimensions of {show(key)} come in several orders: {listed}. Use "
            "DSS.from_xarray(xarray.open_mfdataset(...)), or leave it out with columns=."
        )
