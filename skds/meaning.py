"""What the values of an entry stand for, and how that passes through a join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

from skds.arguments import Json
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, listing, plain_tags, renamed, show

ClassName: TypeAlias = str | int | float | None

SEVERAL = "several"  # stands in `Meaning.scalings` where the statistics differ from row to row


@dataclass(frozen=True)
class Meaning:
    """The facts about one entry. They hold for any selection of its rows."""

    # What each code stands for. None marks a code that is reserved, or shared by unknown values.
    classes: tuple[ClassName, ...] = ()
    listed_in: str = ""  # the attribute in which users find those names
    features: tuple[str, ...] = ()  # the names along the last axis
    is_window: bool = False  # whether the first axis of a row holds the steps of a window
    patches: int = 0  # how many were cut from each picture
    unit: str = ""
    scalings: tuple[str, ...] = ()  # a digest of the statistics of each `standardize` that it had
    zone: str = ""  # in which the times, which are kept in UTC, were given
    mask: Key = EVERYTHING  # the name of the column that marks the places which hold an item
    feature_masks: tuple[Key, ...] = ()  # in its place, where each feature has a mask of its own
    is_weight: bool = False  # that `balanced` or `reweighted` made
    balances: Key = EVERYTHING  # the tags of the labels or groups whose totals that evens out
    # For each split that hashed this column, its place among the ids and their number, as "0/2".
    hashed: tuple[str, ...] = ()
    added_from: Literal["", "folders", "position"] = ""  # if skds added the column
    # For the places that `explode` gives, how many items each source file's entries had.
    item_counts: tuple[str, ...] = ()
    # Whether these lists, or the places that `explode` gives, are those of the source files' items.
    is_stored: bool = False
    # Every name that some lists have had: the files' own for `entry`, those exploded for `item`.
    collections: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self != NO_MEANING

    def renaming(self, names: ByKey[KeyLike]) -> "Meaning":
        known = self.collections
        pairs = (map(collection_of, pair) for pair in names.items() if isinstance(pair[1], str))
        added = [new for old, new in pairs if old in known] if known else []
        return replace(
            self,
            collections=tuple(dict.fromkeys([*known, *added])),
            mask=renamed(self.mask, names),
            feature_masks=tuple(renamed(mask, names) for mask in self.feature_masks),
            balances=renamed(self.balances, names),
        )

    def of_places(self) -> "Meaning":
        """Keep the facts that still hold when other values take these places."""
        kept = "features", "is_window", "patches", "is_stored", "mask", "feature_masks"
        return Meaning(**{name: getattr(self, name) for name in kept})

    def gathered(self) -> "Meaning":
        """Keep the facts that still hold when the values are gathered into other rows."""
        kept = "classes", "features", "unit", "scalings", "zone"
        return Meaning(**{name: getattr(self, name) for name in kept})

    def to_json(self) -> dict[str, Json]:
        facts = {field.name: getattr(self, field.name) for field in fields(self)}
        facts["feature_masks"] = list(map(plain_tags, self.feature_masks))
        return {
            name: plain_tags(fact) if isinstance(fact, frozenset) else fact
            for name, fact in facts.items()
            if fact
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Meaning":
        meaning = cls(**{name: type(getattr(cls, name))(fact) for name, fact in content.items()})
        return replace(meaning, feature_masks=tuple(map(frozenset, meaning.feature_masks)))


NO_MEANING = Meaning()


def collection_of(tag: object) -> str:
    """Return the start that the columns of one collection share, as ``Jet`` of ``Jet_pt``."""
    return str(tag).partition("_")[0]


def joined_meaning(key: Key, pieces: Mapping[str, Meaning]) -> Meaning:
    """Return the meaning of some named pieces end to end, once they are brought to it.

    Classes and features are matched by name. A fact that some piece lacks is dropped, unless
    forgetting it could let a mistake through.
    """
    each = list(pieces.values())
    if all(meaning == each[0] for meaning in each):
        return each[0]
    units = {meaning.unit: name for name, meaning in pieces.items() if meaning.unit}
    if len(units) > 1:
        raise ValueError(
            f"{show(key)} is in {listing((f'{u} in {n}' for u, n in units.items()), 4)}. Convert "
            "the values to one unit before you join them, or leave the entry out."
        )
    scaled = {bool(meaning.scalings): name for name, meaning in pieces.items()}
    if len(scaled) > 1:
        raise ValueError(
            f"{show(key)} was standardised in {scaled[True]} but not in {scaled[False]}, so equal "
            "numbers stand for different values. Join first, or apply one fitted recipe to all. "
            "If this is meant, delete the entry from each and assign its values anew."
        )
    agreed = {
        field.name: getattr(each[0], field.name)
        for field in fields(Meaning)
        if all(getattr(meaning, field.name) == getattr(each[0], field.name) for meaning in each)
    }
    agreed.setdefault("scalings", (SEVERAL,))  # as when each fold has a recipe of its own
    classes, features = _all_classes(key, pieces), _same_features(key, pieces)
    return replace(
        Meaning(**agreed),
        classes=classes if all(meaning.classes for meaning in each) else (),
        features=features if all(meaning.features for meaning in each) else (),
        is_weight=any(meaning.is_weight for meaning in each),
        collections=tuple(sorted({name for meaning in each for name in meaning.collections})),
        hashed=max((meaning.hashed for meaning in each), key=len),
        item_counts=tuple(dict.fromkeys(note for meaning in each for note in meaning.item_counts)),
    )


def _all_classes(key: Key, pieces: Mapping[str, Meaning]) -> tuple[ClassName, ...]:
    """List the classes of all pieces, so that those of the first keep their codes."""
    lists = {meaning.classes: name for name, meaning in pieces.items() if meaning.classes}
    if len(lists) < 2:
        return next(iter(lists), ())
    if any(None in classes for classes in lists):
        raise ValueError(
            f"The codes of {show(key)} stand for other classes in {listing(lists.values(), 4)}, "
            "and some are reserved or stand for unknown values. Prepare all with one recipe, or "
            "leave the entry out with drop()."
        )
    return tuple(dict.fromkeys(name for classes in lists for name in classes))


def _same_features(key: Key, pieces: Mapping[str, Meaning]) -> tuple[str, ...]:
    """Return the first piece's features, given that the others have the same in some order."""
    lists: dict[Sequence[str], str] = {}
    for name, meaning in pieces.items():
        if meaning.features:
            lists.setdefault(meaning.features, name)
    first = tuple(next(iter(lists), ()))
    for features, name in lists.items():
        if sorted(features) != sorted(first):
            raise ValueError(
                f"{show(key)} was stacked of {listing(first)} in {lists[first]}, but of "
                f"{listing(features)} in {name}. Stack columns of the same names in both."
            )
    return first
