"""Arrays in the forms that frameworks read correctly."""

from contextlib import suppress

import numpy as np

from skds.columns.base import Block, is_ragged, read, user_form
from skds.columns.checks import refuse_mask
from skds.columns.convert import as_column, is_sparse
from skds.columns.items import is_text
from skds.columns.kinds import map_items
from skds.engine.collating import naming_odd_rows
from skds.frameworks import keras
from skds.keys import Key, show
from skds.skdict import Value
from skds.values import Array, is_extension, object_array, plain_type

_REMEDIES = {
    "M": "Convert it to numbers, such as with .astype('int64').",
    "m": "Convert it to numbers, such as with .astype('int64').",
    "V": "Make an entry of each field: DSS({name: a[name] for name in a.dtype.names}).",
    "O": "Make its rows arrays of one shape or text, with pad() or process=.",
}


def is_numeric(values: object) -> bool:
    if not isinstance(values, np.ndarray):
        return False
    return plain_type(values.dtype).kind in "biufc" and values.dtype.char not in "gG"


def native(values: Array) -> Array:
    """Numbers as a type that every framework knows. TensorFlow misreads another byte order."""
    dtype = values.dtype
    if is_extension(dtype):
        return values if dtype.name == "bfloat16" else values.astype(plain_type(dtype))
    plain = np.dtype(f"{dtype.kind}{dtype.itemsize}")  # C's long long is another type to torch
    return values if dtype is plain else values.astype(plain, copy=False).view(plain)


def exportable(key: Key, values: Value) -> Block:
    """A block of numbers that are `native`, or of text as objects of bytes."""
    block = read(as_column(key, values))
    if not isinstance(block, np.ndarray):
        return map_items(lambda items: exportable(key, items), block)
    refuse_mask(key, block)
    if is_numeric(block):
        return native(block)
    if is_text(block):
        return _encoded(key, block)
    if block.dtype == object:
        with suppress(TypeError, ValueError):
            column = as_column(key, block.tolist())
            if not column.dtype.hasobject:
                return exportable(key, column)
    remedy = _REMEDIES.get(block.dtype.kind, "Convert it with .astype().")
    raise TypeError(f"{show(key)} holds {block.dtype}, for which there is no tensor. {remedy}")


def _encoded(key: Key, texts: Array) -> Array:
    try:
        encoded = [
            text if isinstance(text, bytes) else text.encode() for text in texts.ravel().tolist()
        ]
    except AttributeError:
        raise TypeError(
            f"{show(key)} has missing text, which no tensor holds. Fill it with Recipe.impute, or "
            "turn it into numbers with Recipe.encode."
        ) from None
    except UnicodeError as error:
        raise ValueError(f"{show(key)} holds text that is not valid: {error}") from error
    return object_array(encoded).reshape(texts.shape)


PAD_REMEDY = "Use pad() or the option pad=, which add a mask."


def refuse_off_tensorflow(key: Key, is_text: bool, is_ragged: bool) -> None:
    """Only TensorFlow has tensors of text and ragged ones."""
    if is_text or is_ragged:
        remedy = "Turn it into numbers with Recipe.encode or process=." if is_text else PAD_REMEDY
        raise TypeError(
            f"{show(key)} is {'text' if is_text else 'ragged'}, which Keras on "
            f"{keras().backend.backend()} cannot take. {remedy}"
        )


def native_block(key: Key, values: Block) -> Block:
    """A batch of one entry as Keras takes it with no dataset."""
    backend = keras().backend.backend()
    with naming_odd_rows(key, values):
        block = exportable(key, values)
        if backend != "tensorflow":
            refuse_off_tensorflow(key, block.dtype.hasobject, is_ragged(block))
    if is_sparse(block) and backend == "torch":
        return user_form(block).toarray()  # as Keras does there with a dataset's sparse tensors
    return user_form(block)
