"""Columns that are not in the files: those of folders such as ``year=2024``, and defaults."""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote

import numpy as np

from skds.columns.base import Block, Column, is_ragged, no_rows
from skds.columns.items import filled_with, from_objects, with_gaps
from skds.columns.ragged import ragged_of
from skds.formats.finding import Found
from skds.keys import shared_start
from skds.values import OBJECT, Array, is_missing, may_be_text, object_array

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def partition_values(files: Sequence[Found]) -> dict[str, Array]:
    """For each name that folders give, the value of each file. One outside them has a gap."""
    depth = shared_start(top.rstrip("/").split("/") for top in {found.top for found in files})
    texts: dict[str, list[str | None]] = {}
    for place, found in enumerate(files):
        steps = found.file.path.partition("?")[0].rstrip("/").split("/")[depth:]
        is_plain_folder = found.file.is_folder and found.format == "npy"
        for step in steps if is_plain_folder else steps[:-1]:
            name, equals, text = map(unquote, step.partition("="))
            if name and equals:
                if name not in texts:
                    texts[name] = [None] * len(files)
                texts[name][place] = None if text == _NULL else text
    return {name: _typed(own) for name, own in texts.items()}


def _typed(texts: list[str | None]) -> Array:
    present = {text for text in texts if text is not None}
    missing = np.array([text is None for text in texts])
    with suppress(OverflowError, ValueError):  # Too long a number, or a 13th month, is text.
        if all(map(_WHOLE_NUMBER.fullmatch, present)):
            return with_gaps(np.array([int(text or 0) for text in texts], np.int64), missing)
        if all(map(_DATE.fullmatch, present)):
            return np.array(texts, "M8[D]")
    return object_array(texts)


def default_row(value: Block, like: "Column | None") -> Block:
    """One row of `value`, of the type and shape of `like` where it fits those."""
    is_list = isinstance(value, list | tuple) or np.ndim(value) > 0
    if like is None and is_list and not len(value):
        return ragged_of(np.zeros(0, np.float32), np.zeros(2, np.int64))
    if like is None:
        return _in_type([value], None)
    if not is_ragged(like):
        return np.broadcast_to(_in_type([value], like), (1, *like.shape[1:]))
    if not is_list and value is not None:
        raise ValueError("its rows are lists, so give a list, such as []")
    items = _in_type(list(value), like) if is_list and len(value) else no_rows(like).values
    return ragged_of(items, np.array([0, len(items)]))


def _in_type(items: list[Block], like: "Column | None") -> Array:
    values = from_objects(items)
    if like is None:
        return values.astype(OBJECT) if may_be_text(values.dtype) else values
    if is_missing(values).all():
        return with_gaps(np.zeros(values.shape, like.dtype), np.ones(values.shape, bool))
    if like.dtype.kind in "mM":
        return np.array(items, like.dtype)
    if may_be_text(like.dtype) != may_be_text(values.dtype):
        raise ValueError(f"the files hold {like.dtype}")
    if not may_be_text(like.dtype):
        with suppress(ValueError):  # Then the join widens the column, as for -1 beside uint8.
            return filled_with(values, values.shape, like.dtype)
    return values
