"""The checks that a column must pass for some use."""

import numpy as np

from skds.columns.base import Column, is_ragged, no_rows
from skds.columns.convert import as_column, is_sparse
from skds.keys import Key, show
from skds.skdict import Value
from skds.values import is_real


def refuse_mask(key: Key, column: Column) -> None:
    if isinstance(no_rows(column), np.ma.MaskedArray):
        raise TypeError(
            f"{show(key)} is a masked array, and its mask would be lost. Use .filled(value), "
            "and keep np.ma.getmaskarray() of it as an entry of its own."
        )


def refuse_sparse(key: Key, column: Column) -> None:
    if is_sparse(column):
        raise TypeError(
            f"{show(key)} is sparse, and this would make it dense. If that fits in memory, "
            "define() a column of its .toarray()."
        )


def dense(key: Key, value: Value) -> Column:
    """A column with rows of one shape and no mask."""
    column = as_column(key, value)
    refuse_mask(key, column)
    refuse_sparse(key, column)
    if is_ragged(column):
        raise TypeError(f"{show(key)} is ragged, but rows of one shape are needed: pad() it.")
    return column


def numeric(key: Key, column: Column) -> Column:
    refuse_mask(key, column)
    refuse_sparse(key, column)
    if not is_real(column.dtype):
        raise TypeError(
            f"{show(key)} holds {column.dtype}, but real numbers are needed. A Recipe makes them "
            "from text with encode(), and from times with datetime()."
        )
    return column


def weight_column(key: Key, value: Value) -> Column:
    return numeric(key, dense(key, value))
