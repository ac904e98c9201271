"""From ``x``, ``y`` and ``w`` to the nesting of keys that a framework receives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from skds.columns.base import Block, is_scipy, read, user_form
from skds.columns.convert import as_column
from skds.columns.sparse import SparseRows
from skds.engine.pipeline import Batch
from skds.keys import ByKey, Key, KeyLike, keyify, name_of, show, suggestion
from skds.ops.labels import classes_of
from skds.skdict import SKDict, selected_keys
from skds.values import Array, is_real

if TYPE_CHECKING:
    from keras import Model

# What users pass as x, y or w: a key, a list of selectors, or a mapping from names to selectors.
Selector: TypeAlias = KeyLike | ByKey[object]
# A leaf, or tuples and dicts of nests. Leaves are keys at first, and arrays or tensors later.
Nest: TypeAlias = Any

_CLASS_WEIGHTS: Key = frozenset({("skds", "class weights")})
_ONES: Key = frozenset({("skds", "ones")})


def nested(func: Callable[[Key], object], structure: Nest) -> Nest:
    """`structure`, a key or tuples and dicts of keys, with `func` applied to each key."""
    if isinstance(structure, dict):
        return {name: nested(func, item) for name, item in structure.items()}
    if isinstance(structure, tuple):
        return tuple(nested(func, item) for item in structure)
    return func(structure)


def keys_in(structure: Nest) -> list[Key]:
    found: list[Key] = []
    nested(found.append, structure)
    return list(dict.fromkeys(found))


def selected(keys: Iterable[Key], selector: Selector) -> Nest:
    if isinstance(selector, Mapping):
        return {str(name): selected(keys, item) for name, item in selector.items()}
    if isinstance(selector, list):
        return tuple(selected(keys, item) for item in selector)
    found = SKDict((key, key) for key in keys)[keyify(selector)]
    return found.pretty if isinstance(found, SKDict) else found


def present_keys(data: SKDict, selector: Selector) -> list[Key]:
    """List the entries that a selector names, but for those that only a batch will have."""
    if isinstance(selector, Mapping | list):
        items = selector.values() if isinstance(selector, Mapping) else selector
        return [key for item in items for key in present_keys(data, item)]
    return selected_keys(data, selector) if selector is not None and selector in data else []


def _bare(structure: Nest) -> Nest:
    """Keras crashes on a lone target in a dict."""
    if isinstance(structure, frozenset) or len(structure) != 1:
        return structure
    return _bare(next(iter(structure.values() if isinstance(structure, dict) else structure)))


def _by_name(role: str, items: tuple[Nest, ...], names: list[str], is_dict: bool) -> Nest:
    """Pair a list with a model's names: by position, unless the keys have those names."""
    written = [name_of(item) if isinstance(item, frozenset) else "" for item in items]
    if is_dict and set(written) == set(names):
        return dict(zip(written, items, strict=True))
    for name, item in zip(names, items, strict=True):
        if isinstance(item, frozenset) and name not in item and not item.isdisjoint(names):
            raise ValueError(
                f"{role} lists {show(item)} where the model has {name!r}, in {names}. "
                f"Pass {role}={{model name: key}}."
            )
    return dict(zip(names, items, strict=True))


def _conformed(role: str, structure: Nest, tensors: Nest, names: list[str]) -> Nest:
    """`structure` nested as a model's `tensors` are, matched by name wherever names exist."""
    names = list(tensors if isinstance(tensors, Mapping) else names)
    items = _bare(structure)
    if isinstance(items, frozenset):
        items = (items,)
    if isinstance(items, tuple) and len(items) == len(names):
        items = _by_name(role, items, names, isinstance(tensors, Mapping))
    if not isinstance(items, dict) or set(items) != set(names):
        given = [name_of(item) if isinstance(item, frozenset) else item for item in items]
        hint = suggestion(set(items) - set(names), names) if isinstance(items, dict) else ""
        raise ValueError(
            f"{role} gives {given}, but the model has {names}.{hint} "
            f"Pass {role}={{model name: key}}."
        )
    if isinstance(tensors, Mapping):
        return {name: items[name] for name in names}
    return tuple(items[n] for n in names) if isinstance(tensors, list | tuple) else items[names[0]]


@dataclass
class Nesting:
    """The keys in the places of an element, and how to make those that no batch has."""

    structure: Nest
    sources: list[Key]
    made: dict[Key, Callable[[Batch], Array]] = field(default_factory=dict)

    targets: list[Key] = field(default_factory=list)
    sparse_targets: list[Key] = field(default_factory=list)

    def completed(self, batch: Batch) -> Batch:
        for key in self.sparse_targets:  # Keras's losses take no sparse tensors.
            batch = batch | {key: _dense(read(as_column(key, batch[key])))}
        return batch | {key: make(batch) for key, make in self.made.items()} if self.made else batch


@dataclass(frozen=True)
class Layout:
    """What the user asked to export."""

    x: Selector = None
    y: Selector = None
    w: Selector = None
    model: "Model | None" = None
    class_weight: ByKey[float] | None = None
    has_dense_targets: bool = False

    def __post_init__(self) -> None:
        if (self.x is None and self.y is not None) or (self.y is None and self.w is not None):
            raise TypeError("y= needs x=, and w= needs y=: elements are (x, y, w).")
        if not isinstance(self.class_weight, Mapping | None):
            raise TypeError(
                f"class_weight must map each class's code to a factor, got {self.class_weight!r}. "
                "To even out the classes, use balanced(by=...) and pass its weights as w."
            )

    def finds(self, keys: Iterable[Key]) -> bool:
        """Whether the inputs are among these keys."""
        try:
            selected(list(keys), self.x)
        except KeyError:
            return False
        return True

    def nesting(self, keys: Iterable[Key]) -> Nesting:
        structure = self._structure(list(keys))
        nesting = Nesting(structure, [key for key in keys_in(structure) if key != _ONES])
        if self.y is not None:
            nesting.targets = keys_in(structure[1])
        if self.has_dense_targets and isinstance(keys, Mapping):
            sparse = (
                k for k in nesting.targets if is_scipy(keys[k]) or isinstance(keys[k], SparseRows)
            )
            nesting.sparse_targets = list(sparse)
        if _ONES in keys_in(structure):
            nesting.made[_ONES] = partial(_ones, keys_in(structure[1])[0])
        if self.class_weight:
            if self.y is None or any(len(keys_in(target)) > 1 for target in structure[1:]):
                raise ValueError(
                    "class_weight needs a single target. For several, make a weight for each with "
                    "balanced(by=...), and pass those as w."
                )
            columns = [keys_in(target)[0] for target in structure[1:]]
            nesting.structure = *structure[:2], _CLASS_WEIGHTS
            nesting.made[_CLASS_WEIGHTS] = partial(_class_weights, self.class_weight, columns)
        return nesting

    def _structure(self, keys: list[Key]) -> Nest:
        if self.x is None:
            return selected(keys, ())
        # Only a functional model knows its names.
        model: Nest = self.model if getattr(self.model, "output_names", None) else None
        x = selected(keys, self.x)
        if model is not None:
            x = _conformed("x", x, model.input, [tensor.name for tensor in model.inputs])
        if self.y is None:
            return x
        y = _bare(selected(keys, self.y))
        outputs = list(y) if isinstance(y, dict) else []
        if model is not None:
            y = _conformed("y", y, model.output, model.output_names)
            outputs = list(y) if isinstance(y, dict) else model.output_names
        if self.w is None:
            return x, y
        w = selected(keys, self.w)
        if isinstance(w, dict) and set(w) < set(outputs):  # the other outputs are not weighted
            w = {name: w.get(name, _ONES) for name in outputs}
        w = _bare(w)
        if model is not None and isinstance(w, tuple) and isinstance(self.y, Mapping):
            is_named = all(name in item for name, item in zip(outputs, w, strict=False))
            if list(self.y) != outputs and not is_named:
                raise ValueError(
                    f"The list w may follow y, {list(self.y)}, or the model's outputs, {outputs}. "
                    "Pass w={model name: key}."
                )
        if model is not None and not isinstance(w, frozenset):
            w = _conformed("w", w, model.output, model.output_names)
        return x, y, w


def _dense(block: Block) -> Array:
    return block if isinstance(block, np.ndarray) else user_form(block).toarray()


def _ones(like: Key, batch: Batch) -> Array:
    return np.ones(len(batch[like]), np.float32)


def _class_weights(class_weight: ByKey[float], keys: list[Key], batch: Batch) -> Array:
    """`keys` are those of the labels and of any weights."""
    labels: Block = as_column(keys[0], batch[keys[0]])
    if not isinstance(labels, np.ndarray) or labels.ndim > 2 or not is_real(labels.dtype):
        raise ValueError(
            f"class_weight needs one class number a row, which {show(keys[0])} is not."
        )
    classes = np.round(classes_of(labels).astype(np.float64))
    weights = np.ones(len(classes), np.float32)
    for name, factor in class_weight.items():
        weights[classes == int(name)] = factor
    return (np.asarray(batch[keys[1]]).T * weights.T).T if keys[1:] else weights
