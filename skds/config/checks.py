"""Checking a configuration's values against the annotations of what takes them."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

_WORDS: dict[object, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Mapping: "a table",
    dict: "a table",
    **dict.fromkeys([Iterable, Sequence, list, tuple], "a list"),
}
_CLASSES: dict[str, type | UnionType] = {
    "true or false": bool,
    "a whole number": Integral,
    "a number": Real,
    "text": str,
    "a table": Mapping,
    "a list": list | tuple,
}


def _choices(annotation: object) -> list[object]:
    is_union = get_origin(annotation) in (Union, UnionType)
    return list(get_args(annotation)) if is_union else [annotation]


def _fits(value: object, annotation: object) -> bool:
    """Tell whether a value has an annotated type. One that cannot be judged lets all pass."""
    kind = get_origin(annotation) or annotation
    if kind is Literal:
        return any(type(value) is type(one) and value == one for one in get_args(annotation))
    if kind in (None, NoneType):
        return value is None
    if not isinstance(kind, type):
        return True
    if kind not in _WORDS:
        try:
            return isinstance(value, kind)
        except TypeError:  # as for Any, and for a protocol
            return True
    return isinstance(value, _CLASSES[_WORDS[kind]]) and isinstance(value, bool) == (kind is bool)


def check_type(what: str, value: object, annotation: object) -> None:
    """Refuse text, a number, a list or a table where another type is annotated."""
    choices = _choices(annotation)
    is_plain = isinstance(value, str | int | float | list | dict)
    wanted = [
        word
        for choice in choices
        for word in (
            map(repr, get_args(choice))
            if get_origin(choice) is Literal
            else filter(None, [_WORDS.get(get_origin(choice) or choice)])
        )
    ]
    if is_plain and wanted and not any(_fits(value, choice) for choice in choices):
        # The value itself is left out, since it may be a secret.
        found = next(word for word, kind in _CLASSES.items() if isinstance(value, kind))
        is_quoted = isinstance(value, str) and any(c in (bool, int, float) for c in choices)
        hint = " Write numbers, true and false unquoted." * is_quoted
        raise ValueError(
            f"{what} must be {' or '.join(dict.fromkeys(wanted))}, but is {found}.{hint}"
        )
