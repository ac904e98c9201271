"""Arrays in the forms that frameworks read correctly."""

from contextlib import suppress
from typing import Any

import numpy as np

from skds.columns.base import Array, read
from skds.columns.convert import as_column, object_array, refuse_mask
from skds.columns.ragged import Ragged
from skds.keys import Key, show

_REMEDIES = {
    "M": "Convert it to numbers, such as with .astype('int64').",
    "m": "Convert it to numbers, such as with .astype('int64').",
    "V": "Make an entry of each field: DSS({name: a[name] for name in a.dtype.names}).",
    "O": "Make its rows arrays of one shape or text, with pad() or process=.",
}


def is_numeric(values: Any) -> bool:
    if not isinstance(values, np.ndarray):
        return False
    return values.dtype.kind in "biufc" and values.dtype.char not in "gG"


def native(values: Array) -> Array:
    """TensorFlow reads another byte order as garbage, without an error."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def exportable(key: Key, values: Any) -> Any:
    """Numbers in native byte order, text as an object array of bytes, or a `Ragged` of either."""
    values = read(as_column(key, values))
    if isinstance(values, Ragged):
        return values._with_values(exportable(key, values.values))
    refuse_mask(key, values)
    if is_numeric(values):
        return native(values)
    items = values.ravel().tolist() if values.dtype.kind in "OSTU" else [None]
    if all(isinstance(item, str | bytes) for item in items):
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
        return object_array(encoded).reshape(values.shape)
    if values.dtype == object:
        with suppress(TypeError, ValueError):
            column = as_column(key, values.tolist())
            if not column.dtype.hasobject:
                return exportable(key, column)
    remedy = _REMEDIES.get(values.dtype.kind, "Convert it with .astype().")
    raise TypeError(f"{show(key)} holds {values.dtype}, for which there is no tensor. {remedy}")
