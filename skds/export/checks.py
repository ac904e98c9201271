"""Refusing to train in a way that contradicts what the set knows of its columns."""

from collections.abc import Iterator
from typing import NamedTuple

from skds.engine.orders.samplers import Buckets, Proportional, Quotas, label_columns
from skds.export.layout import Layout, present_keys
from skds.keys import Key, listing, name_of, show
from skds.meaning import Meaning
from skds.ops.tables import table_of
from skds.schema import schema_of
from skds.skdict import SKDict


def refuse_unused_weights(train: SKDict, sampler: object) -> None:
    """Refuse to drop the weights that `balanced` or `reweighted` made, unless rows go by them."""
    weights = [key for key, meaning in schema_of(train).meanings.items() if meaning.is_weight]
    if weights and _drawn_by(train, sampler) not in weights:
        key = weights[-1]
        written = repr(name_of(key)) if len(key) == 1 else show(key)
        raise ValueError(
            f"The set has the weights {listing(map(show, weights))} from balanced() or "
            f"reweighted(), which would go unused. Pass w={written}, or w=None to train without."
        )


def _drawn_by(data: SKDict, sampler: object) -> Key | None:
    """Return the key of the weights that a sampler draws by, if it does."""
    return table_of(data).key(sampler.weight) if isinstance(sampler, Proportional) else None


class _Correction(NamedTuple):
    """An argument that changes how much classes count, and the tags of their labels."""

    argument: str
    labels: list[Key]


def refuse_double_weighting(data: SKDict, layout: Layout, sampler: object) -> None:
    """Refuse weights beside a sampler or class weights that correct the same imbalance."""
    weights, drawn_by = present_keys(data, layout.w), _drawn_by(data, sampler)
    if drawn_by in weights:
        raise ValueError(
            f"The sampler draws rows by {show(drawn_by)}, so w= would apply those weights twice. "
            "Pass w=None, or leave the sampler out."
        )
    schema, corrections = schema_of(data), list(_corrections(data, layout, sampler))
    pairs = [(key, correction) for key in weights for correction in corrections]
    if drawn_by is not None:
        by_sampler = _Correction("the sampler", [schema.meaning(drawn_by).balances])
        pairs += [(key, by_sampler) for key in weights] + [(drawn_by, c) for c in corrections]
    for key, (argument, labels) in pairs:
        evened = schema.meaning(key).balances
        for label in labels:
            if label and evened and (label <= evened or evened <= label):
                raise ValueError(
                    f"The weights {show(key)} already even out {show(label & evened)}, and "
                    f"{argument} would do so again. Leave {argument} out, or use weights that are "
                    "not balanced. For other shares than equal ones, use balanced(target=)."
                )


def _corrections(data: SKDict, layout: Layout, sampler: object) -> Iterator[_Correction]:
    if isinstance(sampler, Buckets | Quotas):
        yield _Correction("the sampler", list(label_columns(data, sampler.by)))
    if layout.class_weight:
        yield _Correction("class_weight", present_keys(data, layout.y))


def refuse_other_meanings(train: SKDict, valid: SKDict, layout: Layout) -> None:
    """Refuse to validate on entries whose numbers stand for something else than in training."""
    schemas = schema_of(train), schema_of(valid)
    for key in present_keys(train, [layout.x, layout.y, layout.w]):
        if difference := _difference(*(schema.meaning(key) for schema in schemas)):
            raise ValueError(
                f"{show(key)} has {difference}. Prepare both parts in the same way, such as with "
                "one Recipe, or pass valid=None."
            )


def _difference(train: Meaning, valid: Meaning) -> str:
    """Describe how two meanings of an entry contradict each other, if they do."""
    shared = min(len(train.classes), len(valid.classes))  # Further classes change no code.
    facts = {
        "features": (train.features, valid.features),
        "classes": (train.classes[:shared], valid.classes[:shared]),
        "unit": (train.unit, valid.unit),
    }
    for name, (first, second) in facts.items():
        if first and second and first != second:
            return f"the {name} {first!r:.200} in training, but {second!r:.200} in validation"
    return ""
