"""Arrow arrays as blocks, by the rules of pandas columns, and back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, offsets_of, read
from skds.columns.items import from_objects, with_gaps
from skds.columns.ragged import Ragged, ragged_of
from skds.errors import warn
from skds.values import (
    Array,
    DType,
    in_table_unit,
    is_missing,
    may_be_text,
    object_array,
    plain_type,
)

if TYPE_CHECKING:
    import pyarrow

# The types whose stored values are their values.
_PLAIN_EXTENSIONS = ("", "arrow.fixed_shape_tensor", "arrow.json", "arrow.uuid", "geoarrow.wkb")
HUGGING_FACE_ARRAY = re.compile(r"datasets\..*\.Array\dDExtensionType")


def pyarrow_module(name: str = "pyarrow") -> ModuleType:
    return optional_module(name, "arrow")


def warn_of_missing_rows(what: str) -> None:
    warn(f"{what} has missing lists, which become empty rows.")


def is_list(kind: "pyarrow.DataType") -> bool:
    return "List" in type(kind).__name__


def fields_of(kind: "pyarrow.DataType") -> Iterator[tuple[tuple[str, ...], "pyarrow.DataType"]]:
    """Yield the path of each field within any records and lists, and the type of its values."""
    if is_list(kind):
        yield from fields_of(kind.value_type)
    elif pyarrow_module().types.is_struct(kind):
        for field in kind:
            yield from (((field.name, *path), inner) for path, inner in fields_of(field.type))
    else:
        yield (), kind


def field_at(array: "pyarrow.Array | pyarrow.ChunkedArray", path: Sequence[str]) -> "pyarrow.Array":
    """Select one field of an array of records, within the same lists."""
    pa, kind = pyarrow_module(), array.type
    if not path:
        return array
    array = _in_one_piece(array)
    if pa.types.is_struct(kind):
        return field_at(array.flatten()[kind.get_field_index(path[0])], path[1:])
    if pa.types.is_fixed_size_list(kind):
        items = field_at(_fixed_items(array), path)
        return pa.FixedSizeListArray.from_arrays(items, kind.list_size, mask=array.is_null())
    items = field_at(array.flatten(), path)
    return pa.LargeListArray.from_arrays(_offsets(array), items, mask=array.is_null())


def array_at(
    table: "pyarrow.Table",
    path: tuple[str, ...],
    shaped: "Mapping[tuple[str, ...], pyarrow.DataType]",
) -> "pyarrow.Array":
    """Select a column or one of its fields, in the type that `shaped` lists for it, if any."""
    array = field_at(table[path[0]], path[1:])
    return array.cast(shaped[path]) if path in shaped else array


def has_nulls(array: "pyarrow.Array | pyarrow.ChunkedArray") -> bool:
    """Tell whether any value is missing. A missing list of no fixed size is just empty."""
    if hasattr(array, "chunks"):
        return any(map(has_nulls, array.chunks))
    if hasattr(array, "storage"):
        return has_nulls(array.storage)
    if not hasattr(array, "value_lengths"):
        return bool(array.null_count)
    lacks_fixed_lists = bool(array.null_count) and hasattr(array.type, "list_size")
    return lacks_fixed_lists or has_nulls(array.flatten())


@cache
def no_numbers(kind: "pyarrow.DataType") -> Array:
    """Return the one empty array that stands for a type of numbers."""
    return pyarrow_module().nulls(0, kind).to_numpy()


def flat_numbers(column: "pyarrow.ChunkedArray", dtype: DType) -> Array:
    """Convert numbers with no gaps, without giving up Python's lock as Arrow's conversion does.

    Waiting to get the lock back takes far longer than the conversion.
    """
    if column.num_chunks == 1:
        return _numbers_in(column.chunk(0), dtype)
    return np.concatenate([np.empty(0, dtype), *(_numbers_in(c, dtype) for c in column.chunks)])


def _numbers_in(array: "pyarrow.Array", dtype: DType) -> Array:
    content = memoryview(array.buffers()[1] or b"").toreadonly()
    return np.frombuffer(content, dtype, len(array), len(array) and array.offset * dtype.itemsize)


def _in_one_piece(array: "pyarrow.Array | pyarrow.ChunkedArray") -> "pyarrow.Array":
    if not hasattr(array, "num_chunks"):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _fixed_items(array: "pyarrow.Array") -> "pyarrow.Array":
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def _offsets(array: "pyarrow.Array") -> Array:
    return offsets_of(array.value_lengths().fill_null(0).to_numpy())


def refuse_extension(name: str) -> None:
    if name not in _PLAIN_EXTENSIONS and not HUGGING_FACE_ARRAY.fullmatch(name):
        raise TypeError(
            f"it has the Arrow extension type {name}, whose stored values stand for others. "
            "Convert it with its own library, as to_pandas() does. For the stored values, take "
            "the array's .storage, or use DSS.open(..., decode=False)."
        )


def from_bare_array(what: str, array: "pyarrow.Array | pyarrow.ChunkedArray") -> Block:
    """Convert a whole column that lies in no table, whose schema would have been checked."""
    for _, kind in fields_of(array.type):
        refuse_extension(getattr(kind, "extension_name", ""))
    return from_arrow(what, array, is_whole=True)


def from_arrow(what: str, array: "pyarrow.Array | pyarrow.ChunkedArray", is_whole: bool) -> Block:
    """Convert an array to a block that shares its memory where it can.

    Text gets one width, and lists within lists one length, only if the column `is_whole`.
    """
    pa = pyarrow_module()
    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray) and array.num_chunks > 1 and _is_text(kind):
        return _flat(array, is_whole)  # which might not fit in one piece
    array = _in_one_piece(array)
    if isinstance(kind, pa.BaseExtensionType):
        block = from_arrow(what, array.storage, is_whole)
        return _as_tensors(block, kind) if isinstance(kind, pa.FixedShapeTensorType) else block
    if types.is_dictionary(kind):
        values = array.dictionary
        if str(values.type) == "string_view":  # of polars, from which Arrow cannot take
            values = values.cast(pa.large_string())
        return from_arrow(what, values.take(array.indices), is_whole)
    if types.is_fixed_size_list(kind):
        values = _rectangular(from_arrow(what, _fixed_items(array), is_whole), is_whole)
        values = values.reshape(len(array), kind.list_size, *values.shape[1:])
        return with_gaps(values, _nulls(array)) if array.null_count else values
    if is_list(kind):
        if array.null_count:
            warn_of_missing_rows(what)
        values = _rectangular(from_arrow(what, array.flatten(), is_whole), is_whole)
        return ragged_of(values, _offsets(array))
    return _flat(array, is_whole)


def _is_text(kind: "pyarrow.DataType") -> bool:
    return str(kind) in ("string", "binary")


def _nulls(array: "pyarrow.Array") -> Array:
    return array.is_null().to_numpy(zero_copy_only=False)


def _flat(array: "pyarrow.Array", is_whole: bool) -> Array:
    kind, types = array.type, pyarrow_module().types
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


def to_arrow(block: Block, is_bytes: bool, zone: str = "") -> "pyarrow.Array":
    """Convert a block to an array, which for numbers and times shares its memory."""
    pa = pyarrow_module()
    if isinstance(block, Ragged):
        rows = read(block)
        return pa.LargeListArray.from_arrays(rows.offsets, to_arrow(rows.values, is_bytes, zone))
    if not isinstance(block, np.ndarray):
        raise TypeError("it is sparse")
    if block.ndim > 1:
        items = block.reshape(len(block) * block.shape[1], *block.shape[2:])
        return pa.FixedSizeListArray.from_arrays(to_arrow(items, is_bytes, zone), block.shape[1])
    if may_be_text(block.dtype):
        texts = block.astype(object)
        texts[is_missing(texts)] = None
        if not all(isinstance(text, (bytes if is_bytes else str) | None) for text in texts):
            raise TypeError("its objects are not all text, or all bytes")
        return pa.array(texts, pa.large_binary() if is_bytes else pa.large_string())
    if block.dtype.kind in "mM" and block.dtype != "M8[D]":
        block = in_table_unit("it", block)
    array = pa.array(block.astype(plain_type(block.dtype).newbyteorder("="), copy=False))
    is_zoned = zone and pa.types.is_timestamp(array.type)
    return array.cast(pa.timestamp(array.type.unit, zone)) if is_zoned else array
