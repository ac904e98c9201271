"""Arrow arrays as blocks, by the rules of pandas columns, and back."""

from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.caution import warn
from skds.columns.base import Block, offsets_of
from skds.columns.items import from_objects, with_gaps
from skds.columns.ragged import Ragged, ragged_of
from skds.values import Array, object_array

if TYPE_CHECKING:
    import pyarrow

ORDER_LOST = "an array would lose its categories' order. Use .cat.codes or .astype()."
ZONE_LOST = "an array would lose its time zone. Use .dt.tz_convert(None) for UTC."


def warn_of_missing_rows(what: str) -> None:
    warn(f"{what} has missing lists, which become empty rows.")


def from_arrow(what: str, array: "pyarrow.Array | pyarrow.ChunkedArray", is_whole: bool) -> Block:
    """A block that shares the array's memory where it can.

    Text gets one width, and lists within lists one length, only if the column `is_whole`.
    """
    pa = optional_module("pyarrow", "arrow")
    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(kind, pa.BaseExtensionType):
        block = from_arrow(what, array.storage, is_whole)
        return _as_tensors(block, kind) if isinstance(kind, pa.FixedShapeTensorType) else block
    if types.is_dictionary(kind):
        if kind.ordered:
            raise TypeError(ORDER_LOST)
        return from_arrow(what, array.dictionary_decode(), is_whole)
    if types.is_fixed_size_list(kind):
        items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        values = _rectangular(from_arrow(what, items, is_whole), is_whole)
        values = values.reshape(len(array), kind.list_size, *values.shape[1:])
        return with_gaps(values, _nulls(array)) if array.null_count else values
    if hasattr(array, "value_lengths") and not types.is_map(kind):
        if array.null_count:
            warn_of_missing_rows(what)
        values = _rectangular(from_arrow(what, array.flatten(), is_whole), is_whole)
        return ragged_of(values, offsets_of(array.value_lengths().fill_null(0).to_numpy()))
    return _flat(array, is_whole)


def _nulls(array: "pyarrow.Array") -> Array:
    return array.is_null().to_numpy(zero_copy_only=False)


def _flat(array: "pyarrow.Array", is_whole: bool) -> Array:
    kind, types = array.type, optional_module("pyarrow", "arrow").types
    if getattr(kind, "tz", None) is not None:
        raise TypeError(ZONE_LOST)
    if types.is_nested(kind) or types.is_time(kind) or types.is_interval(kind):
        raise TypeError(f"skds has no entries of Arrow's type {kind}. Convert it with pyarrow.")
    if types.is_null(kind):
        return np.full(len(array), np.nan)
    if types.is_decimal(kind):
        return from_objects(array.to_pylist()).astype(np.float64)
    if array.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        filled = array.fill_null(False if types.is_boolean(kind) else 0)
        return with_gaps(filled.to_numpy(zero_copy_only=False), _nulls(array))
    if types.is_primitive(kind):
        return array.to_numpy(zero_copy_only=False)
    texts = array.to_pylist()
    return from_objects(texts) if is_whole and texts else object_array(texts)


def _rectangular(items: Block, is_whole: bool) -> Array:
    if not isinstance(items, Ragged):
        return items
    lengths = np.unique(items.lengths)
    if len(lengths) > 1 or not is_whole:
        raise TypeError(
            "it holds lists of lists, and only one axis can be ragged. Give the inner lists a "
            "fixed size, or flatten them with Awkward Array."
        )
    return items.values.reshape(len(items), int(lengths.sum()), *items.shape[2:])


def _as_tensors(flat: Array, kind: "pyarrow.FixedShapeTensorType") -> Array:
    tensors = flat.reshape(len(flat), *kind.shape)
    return tensors.transpose(0, *np.add(kind.permutation, 1)) if kind.permutation else tensors
