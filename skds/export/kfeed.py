"""Keyword arguments for Keras's ``fit``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

import numpy as np

from skds.columns.base import read
from skds.columns.convert import as_column
from skds.columns.items import is_text
from skds.columns.kinds import items_of
from skds.columns.mapped import is_mapped
from skds.engine.cache import cache_for_part
from skds.engine.feed import Feed
from skds.engine.options import LoaderOptions, Options
from skds.engine.pipeline import Batch
from skds.engine.transforms import AnySet, transforms_for
from skds.export.checks import (
    refuse_bad_validation_split,
    refuse_other_names,
    refuse_unbound_targets,
)
from skds.export.datasets import dataset, elements_of, feed_for
from skds.export.elements import ElementBuilder, TensorTypes
from skds.export.epochs import KerasEpochs
from skds.export.layout import Layout, Nest, nested
from skds.export.sharding import refuse_automatic_sharding, refuse_unsharded
from skds.export.values import exportable, is_numeric, refuse_off_tensorflow
from skds.frameworks import keras, tensorflow
from skds.keys import ByKey, Key, KeyLike, keyify, show, suggestion, tags_in
from skds.ops.tables import Tables, common_length, row_count
from skds.skdict import SKDict, Value, is_leaf

if TYPE_CHECKING:
    from keras.callbacks import Callback
    from keras.utils import PyDataset
    from tensorflow import TypeSpec
    from tensorflow.data import Dataset

# The arguments of fit, which are of many types.
Arguments: TypeAlias = dict[str, Value]

_KERAS_BATCH_SIZE = 32
_ALSO_OF_FIT = ("batch_size", "shuffle", "steps_per_epoch", "initial_epoch")
_VALIDATION_NAMES = ("valid", "validation", "val", "dev")


class KerasOptions(TypedDict, total=False):
    """Arguments of ``fit`` that mean the same for any source of batches."""

    epochs: int
    verbose: Literal["auto"] | int
    callbacks: "Sequence[Callback] | None"
    class_weight: ByKey[float] | None
    validation_data: object
    validation_steps: int | None
    validation_freq: int | Sequence[int]


class StreamOptions(KerasOptions, total=False):
    steps_per_epoch: int | None
    initial_epoch: int


class FitOptions(KerasOptions, LoaderOptions[AnySet], total=False):
    batch_size: int | None
    validation_batch_size: int | None
    validation_split: float
    specs: "ByKey[TypeSpec] | None"


def training_groups(
    data: SKDict, layout: Layout, train: KeyLike, valid: KeyLike
) -> dict[str, SKDict]:
    """The ``"train"`` group, and the ``"valid"`` one if there is any."""
    source = Tables(data)
    parts, train = source.part_tags, source.part(train)

    def is_part(name: KeyLike) -> bool:
        return name in parts or (
            name in data and not is_leaf(data, keyify(name)) and layout.finds(data[name])
        )

    is_unsplit = train == "train" and not parts and not is_part("train")
    names = {"train": () if train is None or is_unsplit else train}
    if valid == "valid":
        usual = map(source.part, _VALIDATION_NAMES)
        found = next((name for name in usual if name != train and is_part(name)), None)
        names |= {} if found is None else {"valid": found}
    elif valid is not None and valid in data:
        names["valid"] = valid
    elif valid is not None:
        hint = suggestion(keyify(valid), tags_in(data))
        raise KeyError(f"There is no group {valid!r}.{hint} For no validation, pass valid=None.")
    for role, name in names.items():
        if is_leaf(data, keyify(name)):
            raise TypeError(f"{role}={name!r} must name a group, but is a single array.")
    return {role: data[name] for role, name in names.items()}


def needs_stream(groups: Mapping[str, SKDict], layout: Layout, given: Arguments) -> bool:
    if _stream_options(given):
        return True
    columns = (
        as_column(key, group[key])
        for group in groups.values()
        for key in layout.nesting(group).sources
    )
    return any(is_mapped(column) or not is_numeric(column) for column in columns)


def _stream_options(given: Arguments) -> list[str]:
    names = [name for name in (*Options.names(), "specs") if name not in _ALSO_OF_FIT]
    order = ["shuffle"] if given.get("shuffle") in ("chunks", "lanes") else []
    return [name for name in names if name in given] + order


def with_arrays(groups: Mapping[str, SKDict], layout: Layout, given: Arguments) -> Arguments:
    refuse_other_names(given, takes_weights=layout.w is None)
    if options := _stream_options(given):
        raise TypeError(f"{options[0]}= works on a stream of batches. Leave stream=False out.")
    given = given | ({"shuffle": True} if given.get("shuffle") == "auto" else {})
    # Keras refuses class_weight beside weights.
    class_weight = None if layout.w is None else given.pop("class_weight", None)
    training = _arrays(groups["train"], replace(layout, class_weight=class_weight))
    refuse_unsharded(None)
    refuse_unbound_targets(layout, lambda: _first_batch(groups["train"], layout))
    if given.get("validation_split") and "valid" not in groups and "validation_data" not in given:
        refuse_bad_validation_split(groups["train"], layout, given["validation_split"])
    result = dict(zip(("x", "y", "sample_weight"), training, strict=False))
    if "valid" in groups:
        result["validation_data"] = _arrays(groups["valid"], layout)
    return result | {k: v for k, v in given.items() if v is not None or k != "sample_weight"}


def _first_batch(group: SKDict, layout: Layout) -> Batch:
    keys = layout.nesting(group).sources
    return {key: as_column(key, group[key])[:_KERAS_BATCH_SIZE] for key in keys}


def _arrays(group: SKDict, layout: Layout) -> Nest:
    nesting = layout.nesting(group)
    arrays = {key: exportable(key, group[key]) for key in nesting.sources}
    refuse_text_labels(nesting.targets, arrays)
    for key, array in arrays.items():
        if not is_numeric(array):
            raise TypeError(f"Keras takes {show(key)} only as a stream. Leave stream=False out.")
    common_length(arrays)
    element = nested(nesting.completed(arrays).__getitem__, nesting.structure)
    return (element,) if layout.y is None else element


def refuse_text_labels(targets: Sequence[Key], batch: Mapping[Key, Value]) -> None:
    for key in targets:
        if is_text(items_of(read(as_column(key, batch[key])))):
            raise TypeError(f"The label {show(key)} is text. Give it codes with Recipe().encode().")


def _with_rows(keys: Sequence[Key], batch: Batch) -> Batch:
    if all(row_count(batch.get(key)) == 0 for key in keys):
        raise ValueError(
            "transform left a batch with no rows, for which Keras's loss is NaN. Leave those rows "
            "out of the set with filter(), or give them a weight of 0."
        )
    return batch


def typing_for_fit(specs: "ByKey[TypeSpec] | None", cast_floats: object) -> TensorTypes:
    """Keras converts float arrays to its own type but leaves datasets alone, so we do that."""
    return TensorTypes(specs, np.dtype(keras().config.floatx()) if cast_floats is None else None)


def check_backend(elements: ElementBuilder) -> ElementBuilder:
    backend = keras().backend.backend()
    for codec in elements.codecs if backend != "tensorflow" else ():
        is_ragged = isinstance(codec.spec, tensorflow().RaggedTensorSpec)
        refuse_off_tensorflow(codec.key, codec.dtype.hasobject, is_ragged)
    return elements


def with_datasets(
    groups: Mapping[str, SKDict],
    layout: Layout,
    given: Arguments,
    batch_class: type[SKDict],
    is_native: bool,
) -> Arguments:
    refuse_other_names(given, takes_weights=False)
    if given.get("validation_split"):
        raise TypeError('A stream has no validation_split. Make a "valid" part with split().')
    ours = {*Options.names(), "specs", "class_weight", "validation_batch_size"} - {"initial_epoch"}
    result = {name: value for name, value in given.items() if name not in ours}
    chosen = {name: given[name] for name in Options.names() if given.get(name) is not None}
    options = Options.of(
        chosen.pop("batch_size", _KERAS_BATCH_SIZE), chosen.pop("rng", None), chosen
    )
    typing = typing_for_fit(given.get("specs"), options.cast_floats)
    if is_native := is_native and keras().backend.backend() != "tensorflow":
        options = replace(options, cast_floats=options.cast_floats or keras().config.floatx())

    def feed_of(role: str, options: Options) -> Feed:
        options = replace(options, cache=cache_for_part(options.cache, role))
        feed = feed_for(groups[role], options, layout, batch_class)
        if not feed.schedule.steps:
            raise ValueError(f"The {role} group's {feed.count} rows give no batch.")
        nesting = layout.nesting(feed.example())
        refuse_text_labels(nesting.targets, feed.example())
        if transforms_for(options.transform, options.training) and options.shard is None:
            feed.check = partial(_with_rows, nesting.sources)
        return feed

    def exported(feed: Feed, layout: Layout) -> "tuple[Dataset | PyDataset, KerasEpochs]":
        def check() -> None:
            refuse_automatic_sharding(feed.options, is_native)
            refuse_unsharded(feed.options.shard)

        check()  # It runs again in fit, since a distribution may be set in between.
        epochs = KerasEpochs(feed.options.initial_epoch, check)
        if is_native:
            from skds.export.native import NativeBatches

            return NativeBatches(feed, epochs, layout), epochs
        elements = check_backend(elements_of(feed, layout, typing))
        return epochs.watching(dataset(feed, epochs, elements), feed.schedule.steps), epochs

    training = feed_of("train", options)
    weighted = replace(layout, class_weight=given.get("class_weight"))
    refuse_unbound_targets(layout, lambda: next(training.batches(0)))
    batches, epochs = exported(training, weighted)
    batches.skds_feed = training, weighted  # for `profile`
    result |= {"x": batches, "shuffle": False}
    if "valid" in groups and "validation_data" not in given:
        size = given.get("validation_batch_size") or options.batch_size
        validation = feed_of("valid", replace(options.for_inference(), batch_size=size))
        result["validation_data"], _ = exported(validation, layout)
    if (callbacks := given.get("callbacks")) is not None:
        listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
        result["callbacks"] = [*listed, epochs.callback()]
    return result
