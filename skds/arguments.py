"""Checks that many public arguments share."""

import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from types import ModuleType
from typing import TypeAlias, TypeVar

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"

# Limits far above real use, past which a mistyped size would fill the memory.
MOST_PARTS = 1_000_000
MOST_BINS = 1_000_000
MOST_BATCH_ROWS = 100_000_000
MOST_PLACES = 10_000_000  # in one padded row


_DISTRIBUTIONS = {"cv2": "opencv-python-headless", "PIL": "pillow"}


def whole_number(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"{name} can be at most {maximum:,} here, got {int(value):,}.")
    return int(value)


def either_name(first: T, second: T | None, default: T) -> T:
    """The value of ``ref`` or ``iref``, which are two names of one argument."""
    if second is not None and first != default:
        raise TypeError("ref= and iref= are two names of one argument. Pass just ref=.")
    return first if second is None else second


def library_of(value: object) -> str:
    """The package that a value's class is from, told without importing it."""
    return type(value).__module__.partition(".")[0]


def optional_module(name: str, extra: str) -> ModuleType:
    loaded = sys.modules.get(name)
    if loaded is not None and not getattr(loaded.__spec__, "_initializing", False):
        return loaded  # which is ten times as quick
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        package = _DISTRIBUTIONS.get(package, package)
        raise ModuleNotFoundError(
            f"This needs {package} (the {extra!r} extra of skds): pip install {package}"
        ) from error
