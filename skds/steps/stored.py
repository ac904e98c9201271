"""Recipes as JSON. The names of the steps' fields are part of the format."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from weakref import WeakKeyDictionary

import numpy as np

from skds.arguments import Json
from skds.keys import sorted_tags
from skds.meaning import Meaning
from skds.migrations.recipes import upgraded_steps
from skds.skdict import Value
from skds.steps.base import STEPS
from skds.steps.chain import Chain, Input
from skds.steps.survey import Extent
from skds.values import OBJECT, object_array

FORMAT = 3
# Each prepared set and batch holds its recipe in this form, which a large vocabulary makes slow.
_stored_forms: "WeakKeyDictionary[Chain, dict[str, Json]]" = WeakKeyDictionary()


def _is_text(items: Sequence[object]) -> bool:
    return set(map(type, items)) == {str}


def _written(value: Value) -> Json:
    """Whatever JSON has no form for is an object, whose first name says what it is."""
    if isinstance(value, frozenset):
        return {"key": _written(sorted_tags(value))}
    if isinstance(value, np.ndarray):
        items = value.view(np.int64) if value.dtype.kind in "mM" else value
        dtype = value.dtype.name
        return {
            "array": _written(items.ravel().tolist()),
            "dtype": dtype,
            "shape": list(value.shape),
        }
    if isinstance(value, np.generic):
        return _written(value.item())
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, list | tuple):
        return list(value if _is_text(value) else map(_written, value))
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"A recipe is JSON, which cannot hold {value!r:.60}. Use numbers or text.")
    return value


def _read(content: Value) -> Value:
    if isinstance(content, list):
        return tuple(content if _is_text(content) else map(_read, content))
    if type(content) is float and content.is_integer() and abs(content) < 2**53:
        return int(content)  # JSON has one type of number, so a tool may write 1.0 for 1.
    if not isinstance(content, dict):
        return content
    if "array" in content:
        items, dtype = _read(content["array"]), np.dtype(content["dtype"])
        array = object_array(items) if dtype == OBJECT else np.array(items, dtype)
        return array.reshape(_read(content["shape"]))
    if "key" in content:
        return frozenset(_read(content["key"]))
    return bytes.fromhex(content["bytes"]) if "bytes" in content else float(content["float"])


def _rounded(content: Value, large: list[int]) -> Value:
    """Copy JSON with its integers as floats, and add those that this rounds to `large`."""
    if isinstance(content, dict):
        return {name: _rounded(content[name], large) for name in sorted(content)}
    if isinstance(content, list):
        return content if _is_text(content) else [_rounded(item, large) for item in content]
    if type(content) is not int:
        return content
    if abs(content) >= 2**53:
        large.append(content)
    return float(content)


def _checksums(content: Mapping[str, Json]) -> dict[str, str]:
    """Sum up the values and not the text, which an editor or a tool may lay out anew."""
    large: list[int] = []
    meanings = [content["meanings"]] if "meanings" in content else []
    inputs, *rest = (_rounded(own, []) for own in (content["inputs"], *meanings))
    plain = json.dumps([inputs, _rounded(content["steps"], large), *rest])
    texts = {"checksum": plain, "large_integers": " ".join(map(str, large))}
    return {n: hashlib.sha256(text.encode()).hexdigest()[:16] for n, text in texts.items() if text}


def to_json(chain: Chain) -> dict[str, Json]:
    """Return the stored form, which is shared and must not be changed."""
    if chain not in _stored_forms:
        _stored_forms[chain] = _stored_form(chain)
    return _stored_forms[chain]


def as_loaded(chain: Chain) -> Chain:
    """Pass a chain through its stored form, so that a loaded one is the same in every way."""
    loaded = _chain_of(to_json(chain))
    _stored_forms[loaded] = to_json(chain)
    return loaded


def _stored_form(chain: Chain) -> dict[str, Json]:
    extents = chain.extents or {}
    inputs = [
        (name, like.dtype.name, like.shape, *extents.get(name, ()))
        for name, like in (chain.inputs or {}).items()
    ]
    content: dict[str, Json] = {
        "format": FORMAT,
        "inputs": None if chain.inputs is None else _written(inputs),
        "steps": [
            {"step": step.verb} | {f.name: _written(getattr(step, f.name)) for f in fields(step)}
            for step in chain.steps
        ],
    }
    if chain.meanings:
        content["meanings"] = _written([(n, m.features, m.unit) for n, m in chain.meanings.items()])
    return (
        content | _checksums(content) | ({"tuples": _written(chain.tuples)} if chain.tuples else {})
    )


def _chain_of(content: Value) -> Chain:
    steps = tuple(
        STEPS[own["step"]](**{name: _read(v) for name, v in own.items() if name != "step"})
        for own in upgraded_steps(content)
    )
    if content["inputs"] is None:
        return Chain(steps, None, _read(content.get("tuples", [])))
    inputs = _read(content["inputs"])
    likes = {name: Input(np.dtype(dtype), shape) for name, dtype, shape, *_ in inputs}
    extents = {own[0]: Extent(*own[3:]) for own in inputs if own[3:]}
    facts = _read(content.get("meanings", []))
    meanings = {name: Meaning(features=features, unit=unit) for name, features, unit in facts}
    return Chain(steps, likes, (), extents, meanings)


def from_json(content: Value) -> Chain:
    """Raises a ValueError that says what is wrong with `content`."""
    try:
        if not isinstance(content["format"], int | float):
            raise ValueError(
                f"its format is {content['format']!r:.20}, which is no number. Mend that"
            )
        if content["format"] not in range(1, FORMAT + 1):
            raise ValueError(
                f"it has format version {content['format']!r}, but this skds reads up to version "
                f"{FORMAT}. Upgrade skds"
            )
        stated = {name: content[name] for name in ("checksum", "large_integers") if name in content}
        if "checksum" not in stated or not stated.items() <= _checksums(content).items():
            raise ValueError("it does not match its checksum. Restore a copy, or fit it again")
        return _chain_of(content)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"it is no recipe, or a damaged one ({error!r}). Restore a copy"
        ) from error
