"""Columns that are not in the files: those of folders such as ``year=2024``, and defaults."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from urllib.parse import unquote

import numpy as np
from numpy.typing import DTypeLike

from skds.columns.base import Block, Column, is_ragged, no_rows
from skds.columns.items import filled_with, from_objects, with_gaps
from skds.columns.ragged import ragged_of
from skds.formats.finding import Found
from skds.io.stores import VERSION
from skds.keys import shared_start
from skds.values import OBJECT, Array, DType, is_missing, may_be_text, object_array

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TWO_DIGITS = re.compile(r"[0-9]{2}")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}


def partition_values(files: Sequence[Found], types: Mapping[str, DTypeLike]) -> dict[str, Array]:
    """For each name that folders give, the value of each file. One outside them has a gap."""
    depth = shared_start(top.rstrip("/").split("/") for top in {found.top for found in files})
    texts: dict[str, list[str | None]] = {}
    for place, found in enumerate(files):
        for step in _folder_names(found, depth):
            name, equals, text = map(unquote, step.partition("="))
            if name and equals:
                if name not in texts:
                    texts[name] = [None] * len(files)
                texts[name][place] = None if text == _NULL else text
    return {
        name: _declared(name, each, types[name]) if name in types else _inferred(each)
        for name, each in texts.items()
    }


def _folder_names(found: Found, depth: int) -> list[str]:
    """List the names of a file's folders from some depth on, as they are on its disk."""
    file, is_web = found.file, found.file.store.is_web
    steps = file.path.partition("?" if is_web else VERSION)[0].rstrip("/").split("/")[depth:]
    steps = steps if file.is_folder and found.format == "npy" else steps[:-1]
    return list(map(unquote, steps)) if is_web else steps


def _inferred(texts: list[str | None]) -> Array:
    """Choose a type in which values that are written differently stay apart."""
    present = {text for text in texts if text is not None}
    for dtype in map(np.dtype, ("i8", "f8", "?", "M8[D]")):
        with suppress(OverflowError, ValueError):  # Too long a number, or a 13th month, is text.
            values = _parsed(list(present), dtype).tolist()
            if len(set(values)) == len(present) and _print_back(values, list(present)):
                return _parsed(texts, dtype)
    return object_array(texts)


def _print_back(values: list[object], texts: list[str]) -> bool:
    if all(map(_TWO_DIGITS.fullmatch, texts)) or all(text in _TRUTHS for text in texts):
        return True
    # Arrow writes a whole float without its point.
    printed = (str(value).removesuffix(".0") for value in values)
    is_word = any(text.lstrip("-").isalpha() or not text for text in texts)  # such as "nan"
    return not is_word and list(printed) == [text.removesuffix(".0") for text in texts]


def _parsed(texts: Sequence[str | None], dtype: DType) -> Array:
    if may_be_text(dtype):
        return object_array(texts)
    present = {text for text in texts if text is not None}
    if dtype.kind == "b" and not present <= _TRUTHS.keys():
        raise ValueError(f"{min(present - _TRUTHS.keys())!r} is neither true nor false")
    if dtype == "M8[D]" and (odd := [text for text in present if not _DATE.fullmatch(text)]):
        raise ValueError(f"{min(odd)!r} is no date")
    if dtype.kind == "M":
        return np.array(texts, dtype)
    parse: Callable[[str], object] = _TRUTHS.get if dtype.kind == "b" else float
    parse = int if dtype.kind in "iu" else parse
    values = np.array([0 if text is None else parse(text) for text in texts], dtype)
    return with_gaps(values, np.array([text is None for text in texts], bool))


def _declared(name: str, texts: list[str | None], kind: DTypeLike) -> Array:
    try:
        dtype = np.dtype("M8[D]" if kind is date else "M8[us]" if kind is datetime else kind)
        if dtype.kind not in "biufM" and not may_be_text(dtype):
            raise TypeError("it is no type of text, numbers or dates")
        return _parsed(texts, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"The folders named {name}=... cannot be read as {kind!r} ({error}). Declare another "
            "type in partitions=, such as str."
        ) from error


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
