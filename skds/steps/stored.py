"""Recipes as JSON. The names of the steps' fields are part of the format."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from skds.arguments import Json
from skds.keys import sorted_tags
from skds.migrations.recipes import upgraded_step
from skds.skdict import Value
from skds.steps.base import STEPS
from skds.steps.chain import Chain, Input
from skds.values import OBJECT, object_array

FORMAT = 3


def _written(value: Value) -> Json:
    """Whatever JSON has no form for is an object, whose first name says what it is."""
    if isinstance(value, frozenset):
        return {"key": _written(sorted_tags(value))}
    if isinstance(value, np.ndarray):
        items = value.view(np.int64) if value.dtype.kind in "mM" else value
        dtype = value.dtype.name
        return {"array": _written(items.ravel().tolist()), "dtype": dtype, "shape": value.shape}
    if isinstance(value, np.generic):
        return _written(value.item())
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, list | tuple):
        return list(map(_written, value))
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"A recipe is JSON, which cannot hold {value!r:.60}. Use numbers or text.")
    return value


def _read(content: Value) -> Value:
    if isinstance(content, list):
        return tuple(map(_read, content))
    if not isinstance(content, dict):
        return content
    if "array" in content:
        items, dtype = _read(content["array"]), np.dtype(content["dtype"])
        array = object_array(items) if dtype == OBJECT else np.array(items, dtype)
        return array.reshape(content["shape"])
    if "key" in content:
        return frozenset(content["key"])
    return bytes.fromhex(content["bytes"]) if "bytes" in content else float(content["float"])


def _checksum(content: Mapping[str, Json]) -> str:
    """Of the values and not of the text, which an editor or a tool may lay out anew."""
    plain = json.loads(json.dumps([content["inputs"], content["steps"]]), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def _large_integers(content: Mapping[str, Json]) -> str:
    """A checksum of those whose last digits the first one misses, if there are any."""
    found: list[str] = []
    json.loads(json.dumps(content["steps"], sort_keys=True), parse_int=found.append)
    large = " ".join(text for text in found if abs(int(text)) >= 2**53)
    return large and hashlib.sha256(large.encode()).hexdigest()[:16]


def to_json(chain: Chain) -> dict[str, Json]:
    inputs = [(name, like.dtype.name, like.shape) for name, like in (chain.inputs or {}).items()]
    content: dict[str, Json] = {
        "format": FORMAT,
        "inputs": None if chain.inputs is None else _written(inputs),
        "steps": [
            {"step": step.verb} | {f.name: _written(getattr(step, f.name)) for f in fields(step)}
            for step in chain.steps
        ],
    }
    more: dict[str, Json] = {"large_integers": _large_integers(content), "tuples": chain.tuples}
    content |= {"checksum": _checksum(content)} | {n: value for n, value in more.items() if value}
    return json.loads(json.dumps(content))


def from_json(content: Value) -> Chain:
    """Raises a ValueError that says what is wrong with `content`."""
    try:
        if content["format"] not in range(1, FORMAT + 1):
            raise ValueError(
                f"it has format version {content['format']!r}, but this skds reads up to version "
                f"{FORMAT}. Upgrade skds"
            )
        exact = _large_integers(content)
        if (
            content["checksum"] != _checksum(content)
            or content.get("large_integers", exact) != exact
        ):
            raise ValueError("it does not match its checksum. Restore a copy, or fit it again")
        steps = tuple(
            STEPS[own["step"]](**{name: _read(v) for name, v in own.items() if name != "step"})
            for own in (upgraded_step(step, content["format"]) for step in content["steps"])
        )
        if content["inputs"] is None:
            return Chain(steps, None, _read(content.get("tuples", [])))
        return Chain(
            steps, {n: Input(np.dtype(t), shape) for n, t, shape in _read(content["inputs"])}
        )
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"it is no recipe, or a damaged one ({error!r}). Restore a copy"
        ) from error
