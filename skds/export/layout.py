"""From ``x``, ``y`` and ``w`` to the nesting of keys that a framework receives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skds.columns.base import Array
from skds.keys import Key, keyify, name_of, show, suggestion
from skds.ops.labels import classes_of
from skds.skdict import SKDict


def nested(func: Callable[[Key], Any], structure: Any) -> Any:
    """`structure`, a key or tuples and dicts of keys, with `func` applied to each key."""
    if isinstance(structure, dict):
        return {name: nested(func, item) for name, item in structure.items()}
    if isinstance(structure, tuple):
        return tuple(nested(func, item) for item in structure)
    return func(structure)


def keys_in(structure: Any) -> list[Key]:
    found: list[Key] = []
    nested(found.append, structure)
    return list(dict.fromkeys(found))


def selected(keys: Iterable[Key], selector: Any) -> Any:
    if isinstance(selector, Mapping):
        return {str(name): selected(keys, item) for name, item in selector.items()}
    if isinstance(selector, list):
        return tuple(selected(keys, item) for item in selector)
    found = SKDict((key, key) for key in keys)[keyify(selector)]
    return found.pretty if isinstance(found, SKDict) else found


def _bare(structure: Any) -> Any:
    """Keras crashes on a lone target in a dict."""
    if isinstance(structure, frozenset) or len(structure) != 1:
        return structure
    return _bare(next(iter(structure.values() if isinstance(structure, dict) else structure)))


def _conformed(role: str, structure: Any, tensors: Any, names: list[str]) -> Any:
    """`structure` nested as a model's `tensors` are, matched by name wherever names exist."""
    names = list(tensors if isinstance(tensors, Mapping) else names)
    items = _bare(structure)
    if isinstance(items, frozenset):
        items = (items,)
    if isinstance(items, tuple) and len(items) == len(names):
        own = [name_of(item) if isinstance(item, frozenset) else "" for item in items]
        by_name = isinstance(tensors, Mapping) and set(own) == set(names)
        items = dict(zip(own if by_name else names, items, strict=True))
    if not isinstance(items, dict) or set(items) != set(names):
        given = list(items) if isinstance(items, dict) else f"{len(items)} unnamed"
        hint = suggestion(set(items) - set(names), names) if isinstance(items, dict) else ""
        raise ValueError(
            f"{role} gives {given}, but the model has {names}.{hint} "
            f"Pass {role}={{model name: key}}."
        )
    if isinstance(tensors, Mapping):
        return {name: items[name] for name in names}
    return tuple(items[n] for n in names) if isinstance(tensors, list | tuple) else items[names[0]]


@dataclass(frozen=True)
class Layout:
    """What the user asked to export."""

    x: Any = None
    y: Any = None
    w: Any = None
    model: Any = None
    class_weight: Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        if (self.x is None and self.y is not None) or (self.y is None and self.w is not None):
            raise TypeError("y= needs x=, and w= needs y=: elements are (x, y, w).")

    def structure(self, keys: Iterable[Key]) -> Any:
        keys = list(keys)
        if self.x is None:
            return selected(keys, ())
        x = selected(keys, self.x)
        targets = [_bare(selected(keys, role)) for role in (self.y, self.w) if role is not None]
        if getattr(self.model, "output_names", None):  # only a functional model knows its names
            model = self.model
            x = _conformed("x", x, model.input, [tensor.name for tensor in model.inputs])
            targets = [
                given
                if role == "w" and isinstance(given, frozenset)
                else _conformed(role, given, model.output, model.output_names)
                for role, given in zip("yw", targets, strict=False)
            ]
        if self.class_weight and (not targets or any(len(keys_in(t)) > 1 for t in targets)):
            raise ValueError(
                "class_weight needs a single target. For several, make a weight for each with "
                "balanced(by=...), and pass those as w."
            )
        return (x, *targets) if targets else x

    def packed(self, structure: Any, values: Mapping[Key, Any]) -> Any:
        element = nested(values.__getitem__, structure)
        if not self.class_weight:
            return element
        target, *weight = (keys_in(item)[0] for item in structure[1:])
        weights = _class_weights(target, values[target], self.class_weight)
        if weight:
            weights = (values[weight[0]].T * weights.T).T
        return *element[:2], weights


def _class_weights(key: Key, labels: Any, class_weight: Mapping[Any, float]) -> Array:
    if not isinstance(labels, np.ndarray) or labels.ndim > 2 or labels.dtype.kind not in "biuf":
        raise ValueError(f"class_weight needs one class number a row, which {show(key)} is not.")
    classes = np.round(classes_of(labels).astype(np.float64))
    weights = np.ones(len(classes), np.float32)
    for name, factor in class_weight.items():
        weights[classes == int(name)] = factor
    return weights
