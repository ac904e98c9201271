"""Tags and keys: how they are normalised, ordered and named."""

import difflib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import takewhile
from numbers import Real
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")

Key: TypeAlias = frozenset[Hashable]
# A key as users write it: one tag, or a tuple, list or set of tags.
KeyLike: TypeAlias = Hashable | Sequence[Hashable] | Set[Hashable]
Keys: TypeAlias = KeyLike | Iterable[KeyLike]
# A mapping's key type is invariant, so only Any admits both dict[str, T] and dict[int, T].
ByKey: TypeAlias = Mapping[Any, T]
_Rank: TypeAlias = tuple[int, Real] | tuple[int, str] | tuple[int, str, str]

EVERYTHING: Key = frozenset()

_MOST_LISTED = 20


def keyify(key: object) -> Key:
    try:
        return frozenset(key if isinstance(key, tuple | list | set | frozenset) else (key,))
    except TypeError as error:
        raise TypeError(
            f"A key is a tag or a tuple of tags, such as an entry's name ({error}). "
            "Store an array in the set, and pass its name. To select rows, use take()."
        ) from error


def key_list(keys: Keys) -> list[KeyLike]:
    """Several keys as a list, where a lone tag counts as one key."""
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def name_list(names: Keys) -> list[KeyLike]:
    """List the names of some columns, where only a list counts as several."""
    if isinstance(names, list) and not names:
        raise ValueError("Name at least one column.")
    return list(names) if isinstance(names, list) else [cast(KeyLike, names)]


def tags_of(keys: Keys) -> Key:
    """Gather all tags of several keys."""
    return EVERYTHING.union(*map(keyify, key_list(keys)))


def renamed(key: Key, names: ByKey[KeyLike]) -> Key:
    kept = frozenset(tag for tag in key if tag not in names)
    return kept.union(*(keyify(names[tag]) for tag in key - kept))


def shared_keys(members: Mapping[str, Collection[Key]]) -> list[Key]:
    """The keys that every named member has, given that none has any more."""
    owners = {key: name for name, keys in members.items() for key in keys}
    for name, keys in members.items():
        present = set(keys)
        for key, owner in owners.items():
            if key and key not in present:
                raise ValueError(
                    f"{show(key)} is in {owner} but missing from {name}. "
                    "Add it there, or leave it out with drop()."
                )
    return list(owners)


def _tag_order(tag: Hashable) -> _Rank:
    if isinstance(tag, Real):
        return (0, tag)
    if isinstance(tag, str):
        return (1, tag)
    return (2, type(tag).__name__, repr(tag))


def sorted_tags(tags: Iterable[Hashable]) -> list[Hashable]:
    """Numbers first, then strings, then anything else."""
    return sorted(tags, key=_tag_order)


def plain_tags(tags: Key) -> list[Any]:
    """Sort tags, with numpy's numbers and text as Python's."""
    return [tag.item() if hasattr(tag, "item") else tag for tag in sorted_tags(tags)]


def key_order(key: Key) -> list[_Rank]:
    return sorted(map(_tag_order, key))


def tags_in(keys: Iterable[Key]) -> list[Hashable]:
    """Each tag once, in order of first appearance."""
    return list(dict.fromkeys(tag for key in keys for tag in sorted_tags(key)))


def name_of(key: Key) -> str:
    return "/".join(map(str, sorted_tags(key)))


def unique_names(keys: Iterable[Key]) -> dict[Key, str]:
    """Name keys in their given order; no name depends on that order."""
    names = {key: name_of(key) for key in keys}
    uses = Counter(names.values())
    taken = {name for name, count in uses.items() if count == 1}
    for key in sorted((key for key in names if uses[names[key]] > 1), key=key_order):
        name = "/".join(map(repr, sorted_tags(key)))
        while name in taken:
            name += "'"
        names[key] = name
        taken.add(name)
    return names


def show(key: Key) -> str:
    """A key as it appears in messages."""
    return "{" + ", ".join(map(repr, sorted_tags(key))) + "}"


def listing(items: Iterable[str], most: int = _MOST_LISTED, sep: str = ", ") -> str:
    """Join items for a message, cut short when there are many."""
    texts = list(items)
    hidden = len(texts) - most
    return sep.join(texts[:most]) + (f" and {hidden} more" if hidden > 0 else "")


def shared_start(paths: Iterable[Sequence[str]]) -> int:
    """How many of their first steps all paths have in common."""
    steps = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, steps)))


def suggestion(unknown: Iterable[Hashable], known: Iterable[Hashable], cutoff: float = 0.6) -> str:
    """A sentence offering close spellings, or nothing."""
    by_text = {str(name).casefold(): name for name in known}
    close = [
        repr(by_text[match])
        for name in unknown
        for match in difflib.get_close_matches(str(name).casefold(), by_text, cutoff=cutoff)
    ]
    return f" Did you mean {' or '.join(close)}?" if close else ""


class TagIndex:
    """Finds the keys that have some tags without going through all keys."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self._holders: dict[Hashable, dict[Key, None]] = {}
        for key in keys:
            self.add(key)

    def add(self, key: Key) -> None:
        for tag in key:
            self._holders.setdefault(tag, {})[key] = None

    def remove(self, key: Key) -> None:
        for tag in key:
            del self._holders[tag][key]

    def having(self, tags: Key) -> Iterator[Key]:
        """In the order in which they were added. There must be at least one tag."""
        fewest = min((self._holders.get(tag, {}) for tag in tags), key=len)
        return (key for key in fewest if tags <= key)
