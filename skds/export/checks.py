"""Refusing to train in ways that would give a wrong model with no error."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from skds.columns.convert import as_column
from skds.engine.orders.samplers import Buckets, Proportional, Quotas, label_columns
from skds.engine.pipeline import Batch
from skds.export.layout import Layout, present_keys
from skds.export.models import running
from skds.keys import Key, listing, name_of, show
from skds.lineage import as_array, overlapping
from skds.meaning import SEVERAL, Meaning
from skds.ops.labels import classes_of
from skds.ops.tables import Tables, table_of
from skds.schema import schema_of
from skds.skdict import SKDict
from skds.values import Array

_CLUSTERING = 4  # Labels are in order if they change so many times less often than by chance.
_OTHER_NAMES = {
    **dict.fromkeys(("sample_weight", "sample_weights", "weight", "weights"), "w"),
    **dict.fromkeys(("seed", "random_state"), "rng"),
    "validation_data": "valid",
}


def refuse_other_names(given: Mapping[str, object], takes_weights: bool) -> None:
    """Refuse other libraries' names for kfeed's arguments, unless ``fit`` can use their values."""
    passed_on = {"validation_data", "sample_weight"} if takes_weights else {"validation_data"}
    for name, ours in _OTHER_NAMES.items():
        value = given.get(name)
        if value is None or (name in passed_on and not _names_entries(value)):
            continue
        if ours == "rng" or _names_entries(value):
            raise TypeError(f"Write {ours}={value!r:.200} in place of {name}=.")
        raise TypeError(f"Leave {name}= out. Make the weights one entry, and name that as w=.")


def _names_entries(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_names_entries, value.values() if isinstance(value, Mapping) else value[:1]))
    return isinstance(value, str)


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


def refuse_mixed_statistics(train: SKDict, layout: Layout) -> None:
    """Refuse to train on entries that were joined of pieces with statistics of their own."""
    for key in present_keys(train, [layout.x, layout.y]):
        if SEVERAL in schema_of(train).meaning(key).scalings:
            raise ValueError(
                f"{show(key)} was joined of pieces that were standardised apart. Join first and "
                "fit one Recipe, with standardize(by=) for statistics of each group."
            )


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
    if train.scalings and valid.scalings and train.scalings != valid.scalings:
        return "been standardised with other statistics in validation than in training"
    return ""


def refuse_unbound_targets(layout: Layout, first_batch: Callable[[], Batch]) -> None:
    """Refuse lists of targets or weights, unless the model is known to take them in their order."""
    listed = [given for given in (layout.y, layout.w) if isinstance(given, list) and len(given) > 1]
    if not listed or getattr(layout.model, "output_names", None):
        return
    if layout.model is not None:
        batch = first_batch()
        with running(layout.model, layout.nesting(batch).structure[0]) as run:
            if not isinstance(run(batch), Mapping):
                return
    raise TypeError(
        f"Keras binds the list {listed[0]} to dict outputs in the sorted order of their names. "
        "Pass a dict from each output's name to its key, or model= if the outputs are a list."
    )


def refuse_bad_validation_split(train: SKDict, layout: Layout, share: float) -> None:
    """Refuse to hold out the last rows if they are other classes, or overlap the first ones."""
    keys, source = present_keys(train, [layout.x, layout.y]), Tables(train)
    rows, tags = len(as_column(keys[0], train[keys[0]])), source.group_of(keys[0])
    if not 0 < (cut := int(rows * (1 - share))) < rows:
        return  # Keras refuses that.
    for key in present_keys(train, layout.y):
        if _has_class_on_one_side(np.asarray(as_column(key, train[key])), cut):
            raise ValueError(
                "validation_split holds out the last rows, but the rows are in the order of "
                f'{show(key)}, so a class would be on one side only. Make a "valid" part with '
                "split(), or shuffle() first."
            )
    if (overlap := source.schema.lineage(tags, source.groups[tags], rows).overlap) is not None:
        firsts = as_array(overlap.at(range(rows))) if overlap.span else None
        if firsts is None or overlapping(firsts[cut:], firsts[:cut], overlap.span).any():
            raise ValueError(
                "validation_split would put windows, patches or copies of the same source rows on "
                'both sides. Make a "valid" part with split().'
            )


def _has_class_on_one_side(labels: Array, cut: int) -> bool:
    """Tell whether labels come in long runs, and one class lies wholly before or after a row."""
    is_one_hot = labels.ndim == 2 and bool((labels.sum(axis=1) == 1).all())
    if not (is_one_hot or labels.shape[1:] in ((), (1,))):
        return False
    labels = classes_of(labels)
    runs = 1 + np.count_nonzero(labels[1:] != labels[:-1])
    if 2 * runs > len(labels):  # as for measurements
        return False
    classes, counts = np.unique(labels, return_counts=True)
    by_chance = len(labels) * (1 - np.square(counts / len(labels)).sum())
    if runs > max(len(classes), by_chance / _CLUSTERING):
        return False
    return any(len(np.unique(side)) < len(classes) for side in (labels[:cut], labels[cut:]))
