"""The set-keyed dictionary."""

from collections.abc import Callable, Collection, Hashable, ItemsView, Iterable, Mapping
from typing import Any, Self, TypeAlias, TypeVar, overload

import numpy as np

from skds import keys
from skds.arguments import library_of
from skds.keys import ByKey, Key, KeyLike, Keys, TagIndex, show
from skds.pickling import public
from skds.progress import BarOption, with_bar
from skds.values import joined, same_value

# What a key gives is a leaf of any type or a group, and only the keys at run time tell which.
Value: TypeAlias = Any
Entries: TypeAlias = ByKey[Value] | Iterable[tuple[KeyLike, Value]]

_MISSING = object()
_FEWEST_INDEXED = 32
_Kind = TypeVar("_Kind", bound="SKDict")


@public
class SKDict(dict[Any, Value]):  # with Key here, checkers would flag `"x" in data`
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

    # In a slot, so that copies and pickles, which go by vars(), leave it behind.
    __slots__ = ("__dict__", "__weakref__", "_index")
    _index: TagIndex | None

    def __init__(self, /, *sources: Entries, **entries: Value) -> None:
        self.update(*sources, **entries)

    @staticmethod
    def keyify(key: KeyLike) -> Key:
        """Turn a tuple, list or set into a key, and anything else into a one-tag key.

        Examples
        --------
        >>> SKDict.keyify("x")
        frozenset({'x'})
        """
        return keys.keyify(key)

    def _like(self, entries: Entries = ()) -> Self:
        """A dictionary of this class, with the same attributes and other entries."""
        return self._recast(type(self), entries)

    def _changed(self, entries: Entries) -> Self:
        """The same, for entries whose values are not the ones that this one has."""
        return self._like(entries)

    def _recast(
        self, kind: type[_Kind], entries: Entries, selected: Key = keys.EVERYTHING
    ) -> _Kind:
        """The same of another class. `selected` are the tags that a group leaves out."""
        new = kind()
        vars(new).update(vars(self))
        if selected:  # A group's entries are flat and in their stored form already.
            dict.update(new, entries)
        else:
            SKDict.update(new, entries)  # A subclass checks only what users give it.
        return new

    def _group(self, tags: Key) -> Self:
        leaf = super().__getitem__
        entries = [(key - tags, leaf(key)) for key in selected_keys(self, tags)]
        return self._recast(type(self), entries, tags)

    def _merge(self, source: ByKey[Value], under: Key) -> None:
        """Add the entries of a mapping, with the further tags `under`."""
        for key, value in list(source.items()):
            self._put(under | keys.keyify(key), value)

    def _overwriting(self, key: Key, value: Value) -> None:
        """Forget what was known about an entry that `value` is about to replace."""

    def _removed(self, keys: Collection[Key]) -> None:
        """Forget what was known about entries that are gone."""

    def _stored(self, key: Key, value: Value) -> Value:
        """The form in which this class keeps a value."""
        return value

    def _matching(self, key: Key) -> list[Key]:
        if super().__contains__(key):
            return [key]
        if not key or len(self) < _FEWEST_INDEXED:
            return [stored for stored in self if key <= stored]
        index = getattr(self, "_index", None)
        if index is None:
            index = self._index = TagIndex(self)
        return list(index.having(key))

    def __getitem__(self, key: KeyLike) -> Value:
        tags = frozenset((key,)) if type(key) is str else keys.keyify(key)
        value = dict.get(self, tags, _MISSING)
        return self._group(tags) if value is _MISSING else value

    def __setitem__(self, key: KeyLike, value: Value) -> None:
        self._put(key, value)

    def _put(self, key: KeyLike, value: Value) -> None:
        key = keys.keyify(key)
        is_mapping = type(value) is not np.ndarray and isinstance(value, Mapping)
        if is_mapping and not hasattr(value, "tocsr"):  # scipy's dok is a dict
            self._merge(value, key)
        elif key:
            stored = self._stored(key, value)
            if dict.get(self, key, value) is not value:
                self._overwriting(key, value)
            super().__setitem__(key, stored)
            if index := getattr(self, "_index", None):
                index.add(key)
        else:
            raise ValueError("A value needs at least one tag: the empty key means everything.")

    def __delitem__(self, key: KeyLike) -> None:
        chosen = selected_keys(self, key)
        for stored in chosen:
            super().__delitem__(stored)
            if index := getattr(self, "_index", None):
                index.remove(stored)
        self._removed(chosen)

    def __contains__(self, key: object) -> bool:
        key = keys.keyify(key)
        return not key or bool(self._matching(key))

    def clear(self) -> None:
        """Remove all entries.

        Examples
        --------
        >>> SKDict(a=1).clear()
        """
        del self[()]

    def popitem(self) -> tuple[Key, Value]:
        """Remove and return the last key and its value.

        Examples
        --------
        >>> SKDict(a=1).popitem()
        (frozenset({'a'}), 1)
        """
        self._index, item = None, super().popitem()
        self._removed(item[:1])
        return item

    def get(self, key: KeyLike, default: Value = None, /) -> Value:
        """Return the leaf or group at `key`, or `default`.

        Examples
        --------
        >>> SKDict(a=dict(x=1)).get("x")
        SKDict({'a': 1})
        """
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: KeyLike, default: Value = _MISSING, /) -> Value:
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

    def setdefault(self, key: KeyLike, default: Value = None, /) -> Value:
        """Return the leaf or group at `key`, storing `default` there first if there is none.

        Examples
        --------
        >>> SKDict().setdefault("a", dict(x=1))
        SKDict({'x': 1})
        """
        if key not in self:
            self[key] = default
        return self.get(key, default)

    def update(self, /, *sources: Entries, **entries: Value) -> None:  # type: ignore[override]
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
                self._merge(source, keys.EVERYTHING)
                continue
            for key, value in _pairs(source):
                self._put(key, value)

    def copy(self) -> Self:
        """Return a dictionary of the same class that shares its values with this one.

        Examples
        --------
        >>> SKDict(a=1).copy()
        SKDict({'a': 1})
        """
        return self._like(self.items())

    def __or__(self, other: ByKey[Value]) -> Self:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.copy().__ior__(other)

    def __ror__(self, other: ByKey[Value]) -> Self:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self._like(other).__ior__(self)

    def __ior__(self, other: Entries) -> Self:  # type: ignore[override]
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
    def _same(cls, a: Value, b: Value) -> bool:
        return same_value(a, b)

    def __getstate__(self) -> dict[str, Value]:
        return vars(self)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (), self.__getstate__() or None, None, iter(self.items())

    def __repr__(self) -> str:
        def literal(key: Key) -> str:
            tags = keys.sorted_tags(key)
            return repr(tags[0] if keys.keyify(tags[0]) == key else tuple(tags))

        entries = keys.listing(f"{literal(key)}: {value!r}" for key, value in self.items())
        return f"{type(self).__name__}({{{entries}}})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _ipython_key_completions_(self) -> list[Hashable]:
        return keys.tags_in(self)

    @overload  # type: ignore[override]
    def items(self) -> ItemsView[Key, Value]: ...

    @overload
    def items(self, tag: KeyLike, /, *tags: KeyLike) -> list[tuple[Key, Value]]: ...

    def items(self, *tags: KeyLike) -> Iterable[tuple[Key, Value]]:
        """Return the usual view, or with `tags`, ``(k, self[k])`` for each key of that group.

        Examples
        --------
        >>> SKDict(sig=dict(x=1), bkg=dict(x=3)).items("sig")
        [(frozenset({'x'}), SKDict({'sig': 1, 'bkg': 3}))]
        """
        if not tags:
            return super().items()
        group = frozenset().union(*map(keys.keyify, tags))
        if is_leaf(self, group):
            raise TypeError(f"{show(group)} is a leaf, so it has no keys to go through.")
        return [(key - group, self[key - group]) for key in selected_keys(self, group)]

    def dekey(self, *tags: KeyLike) -> list[Value]:
        """Return ``self[k]`` for each key ``k`` of the group `tags`.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3, w=4)).dekey("sig")
        [SKDict({'sig': 1, 'bkg': 3}), SKDict({'sig': 2, 'bkg': 4})]
        """
        return [value for _, value in self.items(*tags)]

    def only(self, *selectors: KeyLike) -> Self:
        """Return the entries that any of the given keys selects, with their tags kept.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3)).only("x")
        SKDict({('sig', 'x'): 1, ('bkg', 'x'): 3})
        """
        chosen = self._chosen(selectors)
        return self._like(item for item in self.items() if item[0] in chosen)

    def drop(self, *selectors: KeyLike) -> Self:
        """Return all entries but those that any of the given keys selects.

        Examples
        --------
        >>> SKDict(sig=dict(x=1, w=2), bkg=dict(x=3)).drop("x")
        SKDict({('sig', 'w'): 2})
        """
        chosen = self._chosen(selectors)
        return self._like(item for item in self.items() if item[0] not in chosen)

    def _chosen(self, selectors: Iterable[KeyLike]) -> set[Key]:
        return {key for selector in selectors for key in selected_keys(self, selector)}

    def rename(self, names: ByKey[KeyLike]) -> Self:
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
        self._chosen((tag,) for tag in names)
        origins: dict[Key, Key] = {}
        for key in self:
            new = keys.renamed(key, names)
            if origins.setdefault(new, key) != key:
                raise ValueError(
                    f"{show(origins[new])} and {show(key)} would both become {show(new)}. "
                    "Choose another name, or drop one of them first."
                )
        return self._like((new, self[key]) for new, key in origins.items())

    def map(
        self,
        func: Callable[[Value], Value],
        groups: Keys = None,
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
        chosen = keys.key_list(self if groups is None else groups)
        return self._changed((group, func(self[group])) for group in with_bar(chosen, prog))

    @classmethod
    def zip(cls, *dicts: Entries) -> Self:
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
    def concatenate(cls, *dicts: Entries) -> Self:
        """Concatenate the values of `dicts` key by key. All must have the same keys.

        Examples
        --------
        >>> SKDict.concatenate(dict(a=[1]), dict(a=[2, 3]))
        SKDict({'a': array([1, 2, 3])})
        """
        flat = {f"argument {i}": SKDict(source) for i, source in enumerate(dicts)}
        shared = keys.shared_keys(flat)
        return cls(
            (key, joined(key, {name: np.asanyarray(d[key]) for name, d in flat.items()}))
            for key in shared
        )

    def mkeys(self, keys: Keys) -> frozenset[Key] | tuple[tuple[()]]:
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
        shared = subkeys(self, keys)
        return ((),) if shared == [frozenset()] else frozenset(shared)

    def skeys(self) -> list[Key]:
        """Return the keys in sorted order, numbers before strings.

        Examples
        --------
        >>> SKDict({"b": 0, 7: 0}).skeys()
        [frozenset({7}), frozenset({'b'})]
        """
        return sorted(self, key=keys.key_order)

    @property
    def pretty(self) -> dict[str, Value]:
        """A plain dict keyed by the sorted tags joined with ``/``, quoted where names collide.

        Examples
        --------
        >>> SKDict({("x", "train"): 1, 2017: 2, "2017": 3}).pretty
        {'train/x': 1, '2017': 2, "'2017'": 3}
        """
        return {name: self[key] for key, name in keys.unique_names(self).items()}


def _pairs(source: Any) -> Iterable[tuple[KeyLike, Value]]:
    if hasattr(source, "keys"):
        return [(key, source[key]) for key in source.keys()]  # noqa: SIM118
    if hasattr(source, "column_names") or library_of(source) == "polars":
        raise TypeError(
            f"A {type(source).__name__} is a table, not pairs of keys and values. Use "
            "DSS.from_arrow()."
        )
    return map(_pair, source)


def _pair(item: Any) -> tuple[KeyLike, Value]:
    if isinstance(item, Mapping):  # two names would pass for a key and its value
        raise TypeError(
            f"Expected pairs of a key and a value, got the record {item!r:.60}. For records, use "
            "DSS.from_pandas(pandas.DataFrame(records)) or a Stream."
        )
    return item


def is_leaf(data: SKDict, key: Key) -> bool:
    return dict.__contains__(data, key)


def selected_keys(data: SKDict, selector: KeyLike) -> list[Key]:
    """The stored keys that ``data[selector]`` stands for."""
    key = keys.keyify(selector)
    found = data._matching(key)
    if found or not key:
        return found
    known = keys.tags_in(data)
    unknown = keys.sorted_tags(key.difference(known))
    hint = keys.suggestion(unknown, known) if unknown else " A list or tuple is a single key."
    raise KeyError(
        f"No entry has the tags {show(key)}.{hint} "
        f"The tags are: {keys.listing(map(repr, known)) or 'none'}."
    )


def subkeys(data: SKDict, groups: Keys) -> list[Key]:
    """The keys within each of `groups`, which must be the same in all."""
    return keys.shared_keys(
        {
            f"the group {show(group)}": [key - group for key in selected_keys(data, group)]
            for group in map(keys.keyify, keys.key_list(groups))
        }
    )


def from_flat(kind: type[_Kind], entries: Value) -> _Kind:
    """A dictionary of entries that are flat and in their stored form already."""
    new = dict.__new__(kind)
    dict.update(new, entries)
    return new
