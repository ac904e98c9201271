"""The datasets of xarray as tables."""

from collections.abc import Hashable

from skds.arguments import library_of
from skds.columns.series import zone_of
from skds.columns.xarray import from_variable
from skds.formats.arrays import plain_attrs
from skds.formats.base import Contents, by_key
from skds.keys import listing
from skds.meaning import Meaning
from skds.schema import Schema, unit_in
from skds.skdict import Value


def from_dataset(dataset: Value, rows: Hashable) -> Contents:
    if library_of(dataset) != "xarray" or not hasattr(dataset, "coords"):
        raise TypeError(
            f"from_xarray takes a Dataset or a DataArray, but got a {type(dataset).__name__}. "
            "Open a file with xarray.open_dataset, or with DSS.open."
        )
    if not hasattr(dataset, "data_vars"):
        dataset = dataset.to_dataset(name="x" if dataset.name is None else dataset.name)
    if rows not in dataset.dims:
        raise KeyError(
            f"The dataset has no dimension {rows!r}. Pass rows= as one of "
            f"{listing(map(repr, dataset.dims))}, or make one of several with its stack()."
        )
    # The levels of a stacked dimension are coordinates too, so its tuples add nothing.
    is_stacked = getattr(dataset.indexes.get(rows), "nlevels", 1) > 1
    along = (
        ((name,), variable)
        for name, variable in dataset.variables.items()
        if rows in variable.dims and not (is_stacked and name == rows)
    )
    variables = by_key(along, "the dataset")
    meanings = {k: Meaning(unit=unit_in(v.attrs), zone=zone_of(v)) for k, v in variables.items()}
    schema = Schema(attrs=plain_attrs(dataset.attrs)).of_one_table(variables).noting(meanings)
    # One position must be one place in all variables with the same dimensions.
    orders, columns = dict[frozenset[Hashable], list[Hashable]](), {}
    for key, variable in variables.items():
        dims = sorted(variable.dims, key=lambda dim: dim != rows)
        first = orders.setdefault(frozenset(dims), dims)
        columns[key] = from_variable(variable, sorted(dims, key=first.index))
    return Contents(schema, columns)
