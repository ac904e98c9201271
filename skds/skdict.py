"""The set-keyed dictionary."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar, overload

import numpy as np

from skds import keys
from skds.keys import Key, show
from skds.progress import BarOption, with_bar

_MISSING: Any = object()
_Kind = TypeVar("_Kind", bound="SKDict")


class SKDict(dict[Any, Any]):
    """A dictionary whose keys are sets of tags.

    A whole key gives its value, a *leaf*. Some of a key's tags give a *group*: a new dictionary
    of every entry that has them, with those tags removed. Nested dictionaries are flattened.

    Parameters
    ----------
    *sources : mapping or iterable of pairs
    **entries
        Further entries, by tag.

    Examples
    --------
    >>> d = SKDict(sig=dict(x=1, w=2), bkg=dict(x=3, w=4))
    >>> d["x", "sig"]
    1
    >>> d["w"]
    SKDict({'sig': 2, 'bkg': 4})
    """

    def __init__(self, /, *sources: Any, **entries: Any) -> None:
        self.update(*sources, **entries)

    @staticmethod
    def keyify(key: Any) -> Key:
        """Turn a tuple, list or set into a key, and anything else into a one-tag key.

        Examples
        --------
        >>> SKDict.keyify("x")
        frozenset({'x'})
        """
        return keys.keyify(key)

    @overload
    def _like(self, entries: Any = ()) -> Self: ...

    @overload
    def _like(self, entries: Any, kind: type[_Kind]) -> _Kind: ...

    def _like(self, entries: Any = (), kind: Any = None) -> Any:
        """A dictionary with the same attributes, by default of this class, with other entries."""
        new = (kind or type(self))()
        vars(new).update(vars(self))
        new.update(entries)
        return new

    @classmethod
    def _adopting(cls, entries: Any) -> Self:
        """A dictionary of entries that are flat and in their stored form already."""
        new = dict.__new__(cls)
        dict.update(new, entries)
        return new

    def _inherit(self, source: "SKDict") -> None:
        """Take over what a dictionary that is merged in knows about its entries."""

    def _stored(self, key: Key, value: Any) -> Any:
        """The form in which this class keeps a value."""
        return value

    def _matching(self, key: Key) -> list[Key]:
        if super().__contains__(key):
            return [key]
        return [stored for stored in self if key <= stored]

    def _selected(self, key: Key) -> list[Key]:
        """The stored keys that ``self[key]`` stands for."""
        found = self._matching(key)
        if found or not key:
            return found
        known = keys.tags_in(self)
        unknown = keys.sorted_tags(key.difference(known))
        hint = keys.suggestion(unknown, known) if unknown else " A list or tuple is a single key."
        raise KeyError(
            f"No entry has the tags {show(key)}.{hint} "
            f"The tags are: {keys.listing(map(repr, known)) or 'none'}."
        )

    def _is_leaf(self, key: Key) -> bool:
        return super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        key = keys.keyify(key)
        leaf = super().get
        value = leaf(key, _MISSING)
        if value is not _MISSING:
            return value
        return self._like((stored - key, leaf(stored)) for stored in self._selected(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        key = keys.keyify(key)
        if isinstance(value, Mapping):
            if isinstance(value, SKDict):
                self._inherit(value)
            for subkey, subvalue in list(value.items()):
                self[key | keys.keyify(subkey)] = subvalue
        elif key:
            super().__setitem__(key, self._stored(key, value))
        else:
            raise ValueError("A value needs at least one tag: the empty key means everything.")

    def __delitem__(self, key: Any) -> None:
        for stored in self._selected(keys.keyify(key)):
            super().__delitem__(stored)

    def __contains__(self, key: object) -> bool:
        key = keys.keyify(key)
        return not key or bool(self._matching(key))

    def get(self, key: Any, default: Any = None, /) -> Any:
        """Return the leaf or group at `key`, or `default`.

        Examples
        --------
        >>> SKDict(a=dict(x=1)).get("x")
        SKDict({'a': 1})
        """
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: Any, default: Any = _MISSING, /) -> Any:
        """Remove and return the leaf or group at `key`, or return `default`.

        Examples
        --------
        >>> SKDict(a=dict(x=1), b=2).pop("a")
        SKDict({'x': 1})
        """
        if default is not _MISSING and key not in self:
            return default
        value = self[key]
        del self[key]
        return value

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        """Return the leaf or group at `key`, storing `default` there first if there is none.

        Examples
        --------
        >>> SKDict().setdefault("a", dict(x=1))
        SKDict({'x': 1})
        """
        if key not in self:
            self[key] = default
        return self.get(key, default)

    def update(self, /, *sources: Any, **entries: Any) -> None:
        """Merge in any number of mappings or iterables of pairs, then keyword entries.

        Examples
        --------
        >>> d = SKDict(a=1)
        >>> d.update({"b": 2}, [("c", 3)], a=0)
        >>> d
        SKDict({'a': 0, 'b': 2, 'c': 3})
        """
        for source in (*sources, entries):
            if isinstance(source, SKDict):
                self._inherit(source)
            pairs: Any = source
            if hasattr(source, "keys"):
                pairs = [(key, source[key]) for key in source.keys()]  # noqa: SIM118
            for key, value in pairs:
                self[key] = value

    def copy(self) -> Self:
        """Return a dictionary of the same class that shares its values with this one.

        Examples
        --------
        >>> SKDict(a=1).copy()
        SKDict({'a': 1})
        """
        return self._like(self)

    def __or__(self, other: Any) -> Self:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> Self:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self._like(other).__ior__(self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        other = SKDict(other)
        return self.keys() == other.keys() and all(
            self._same(value, other[key]) for key, value in self.items()
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    @classmethod
    def _same(cls, a: Any, b: Any) -> bool:
        if a is b:
            return True
        if any(None in getattr(value, "shape", ()) for value in (a, b)):  # ragged
            return cls._same(*(v.tolist() if hasattr(v, "tolist") else v for v in (a, b)))
        if hasattr(a, "__array__") or hasattr(b, "__array__"):
            a, b = np.asanyarray(a), np.asanyarray(b)
            if a.shape != b.shape or (a.dtype.kind == "V") != (b.dtype.kind == "V"):
                return False
            if a.dtype == object or b.dtype == object:
                return cls._same(a.tolist(), b.tolist())
            return bool(np.all((a == b) | ((a != a) & (b != b))))
        if isinstance(a, list | tuple) and type(a) is type(b):
            return len(a) == len(b) and all(map(cls._same, a, b))
        return bool(a == b)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), vars(self) or None, None, iter(self.items())

    def __repr__(self) -> str:
        def literal(key: Key) -> str:
            tags = keys.sorted_tags(key)
            return repr(tags[0] if keys.keyify(tags[0]) == key else tuple(tags))

        entries = keys.listing(f"{literal(key)}: {value!r}" for key, value in self.items())
        return f"{type(self).__name__}({{{entries}}})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _ipython_key_completions_(self) -> list[Any]:
        return keys.tags_in(self)

    def items(self, *tags: Any) -> Any:
        """Return the usual view, or with `tags`, ``(k, self[k])`` for each key of that group.

        Examples
        --------
        >>> SKDict(sig=dict(x=1), bkg=dict(x=3)).items("sig")
        [(frozenset({'x'}), SKDict({'sig': 1, 'bkg': 3}))]
        """
        if not tags:
            return super().items()
        group = frozenset().union(*map(keys.keyify, tags))
        if self._is_leaf(group):
            raise TypeError(f"{show(group)} is a leaf, so it has no keys to go through.")
        return [(key - group, self[key - group]) for key in self._selected(group)]

    def dekey(self, *tags: Any) -> list[Any]:
        """Return ``self[k]`` for each key ``k`` of the group `tags`.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3, w=4)).dekey("sig")
        [SKDict({'sig': 1, 'bkg': 3}), SKDict({'sig': 2, 'bkg': 4})]
        """
        return [value for _, value in self.items(*tags)]

    def only(self, *selectors: Any) -> Self:
        """Return the entries that any of the given keys selects, with their tags kept.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3)).only("x")
        SKDict({('sig', 'x'): 1, ('bkg', 'x'): 3})
        """
        chosen = self._chosen(selectors)
        return self._like(item for item in self.items() if item[0] in chosen)

    def drop(self, *selectors: Any) -> Self:
        """Return all entries but those that any of the given keys selects.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3)).drop("x")
        SKDict({('sig', 'w'): 2})
        """
        chosen = self._chosen(selectors)
        return self._like(item for item in self.items() if item[0] not in chosen)

    def _chosen(self, selectors: Iterable[Any]) -> set[Key]:
        return {key for selector in selectors for key in self._selected(keys.keyify(selector))}

    def rename(self, names: Mapping[Any, Any]) -> Self:
        """Return a dictionary with tags replaced.

        Parameters
        ----------
        names : mapping
            From a tag to its replacement: a tag, a tuple of tags, or ``()`` to drop the tag and
            keep the entry. Two entries may not end up with one key.

        Examples
        --------
        >>> SKDict(sig=dict(Jet_pt=1)).rename({"Jet_pt": "pt", "sig": ()})
        SKDict({'pt': 1})
        """
        self._chosen([tag] for tag in names)
        origins: dict[Key, Key] = {}
        for key in self:
            new = key.difference(names).union(*(keys.keyify(names[t]) for t in key if t in names))
            if origins.setdefault(new, key) != key:
                raise ValueError(
                    f"{show(origins[new])} and {show(key)} would both become {show(new)}. "
                    "Choose another name, or drop one of them first."
                )
        return self._like((new, self[key]) for new, key in origins.items())

    def map(
        self,
        func: Callable[[Any], Any],
        groups: Iterable[Any] | None = None,
        prog: BarOption = False,
    ) -> Self:
        """Return ``{g: func(self[g])}``, with dictionary results flattened.

        Parameters
        ----------
        func : callable
        groups : iterable of keys, optional
            By default, every key.
        prog : bool, str, dict or callable
            Show a progress bar: plain, with this description, with these ``tqdm`` options, or
            by this wrapper of iterables.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3)).map(len, ["sig", "bkg"])
        SKDict({'sig': 2, 'bkg': 1})
        """
        chosen = list(self) if groups is None else keys.key_list(groups)
        return self._like((group, func(self[group])) for group in with_bar(chosen, prog))

    @classmethod
    def zip(cls, *dicts: Any) -> Self:
        """Return a tuple of values for each key of any of `dicts`, with ``None`` in the gaps.

        Examples
        --------
        >>> SKDict.zip(dict(a=1), dict(a=2, b=3))
        SKDict({'a': (1, 2), 'b': (None, 3)})
        """
        flat = [dict(SKDict(source).items()) for source in dicts]
        every_key = dict.fromkeys(key for source in flat for key in source)
        return cls((key, tuple(source.get(key) for source in flat)) for key in every_key)

    @classmethod
    def concatenate(cls, *dicts: Any) -> Self:
        """Concatenate the values of `dicts` key by key. All must have the same keys.

        Examples
        --------
        >>> SKDict.concatenate(dict(a=[1]), dict(a=[2, 3]))
        SKDict({'a': array([1, 2, 3])})
        """
        flat = {f"argument {i}": SKDict(source) for i, source in enumerate(dicts)}
        shared = keys.shared_keys(flat)
        return cls((key, np.concatenate([d[key] for d in flat.values()])) for key in shared)

    def mkeys(self, keys: Iterable[Any]) -> frozenset[Key] | tuple[tuple[()]]:
        """Return the sub-keys that the groups `keys` share, or ``((),)`` if all are leaves.

        Raises
        ------
        ValueError
            If the groups' sub-keys differ.

        Examples
        --------
        >>> SKDict(sig=dict(x=1), bkg=dict(x=3)).mkeys(["sig", "bkg"])
        frozenset({frozenset({'x'})})
        """
        shared = self._subkeys(keys)
        return ((),) if shared == [frozenset()] else frozenset(shared)

    def _subkeys(self, groups: Iterable[Any]) -> list[Key]:
        return keys.shared_keys(
            {
                f"the group {show(group)}": [key - group for key in self._selected(group)]
                for group in map(keys.keyify, keys.key_list(groups))
            }
        )

    def skeys(self) -> list[Key]:
        """Return the keys in sorted order, numbers before strings.

        Examples
        --------
        >>> SKDict({"b": 0, 7: 0}).skeys()
        [frozenset({7}), frozenset({'b'})]
        """
        return sorted(self, key=keys.key_order)

    @property
    def pretty(self) -> dict[str, Any]:
        """A plain dict keyed by the sorted tags joined with ``/``, quoted where names collide.

        Examples
        --------
        >>> SKDict({("x", "train"): 1, 2017: 2, "2017": 3}).pretty
        {'train/x': 1, '2017': 2, "'2017'": 3}
        """
        return {name: self[key] for key, name in keys.unique_names(self).items()}
