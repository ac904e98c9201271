"""Keyword arguments for Keras's ``fit``."""

import warnings
from dataclasses import replace
from typing import Any

from skds.columns.convert import as_column
from skds.columns.mapped import is_mapped
from skds.export.datasets import Epochs, FinishedEpochs, dataset, feed_for
from skds.export.layout import Layout, keys_in
from skds.export.values import exportable, is_numeric
from skds.keys import Key, keyify, show, suggestion, tags_in
from skds.loading.cache import cache_for_part
from skds.loading.feed import Feed
from skds.loading.options import Options
from skds.ops.parts import common_length
from skds.randomness import RngLike
from skds.skdict import SKDict

_KERAS_BATCH_SIZE = 32
_ALSO_OF_FIT = ("batch_size", "shuffle", "steps_per_epoch", "initial_epoch")


def training_groups(data: SKDict, train: Any, valid: Any, parts: Key) -> dict[str, SKDict]:
    """The ``"train"`` group, and the ``"valid"`` one if there is any."""
    is_unsplit = train == "train" and not any(key & parts for key in data)
    names = {"train": () if train is None or is_unsplit else train}
    if valid is not None and valid in data:
        names["valid"] = valid
    elif valid not in (None, "valid"):
        hint = suggestion(keyify(valid), tags_in(data))
        warnings.warn(f"There is no group {valid!r}, so no validation.{hint}", stacklevel=3)
    for role, name in names.items():
        if data._is_leaf(keyify(name)):
            raise TypeError(f"{role}={name!r} must name a group, but is a single array.")
    return {role: data[name] for role, name in names.items()}


def needs_stream(groups: dict[str, SKDict], layout: Layout, given: dict[str, Any]) -> bool:
    if _stream_options(given):
        return True
    columns = (
        as_column(key, group[key])
        for group in groups.values()
        for key in keys_in(layout.structure(group))
    )
    return any(is_mapped(column) or not is_numeric(column) for column in columns)


def _stream_options(given: dict[str, Any]) -> list[str]:
    names = [name for name in (*Options.names(), "specs") if name not in _ALSO_OF_FIT]
    chunks = ["shuffle"] if given.get("shuffle") == "chunks" else []
    return [name for name in names if name in given] + chunks


def with_arrays(groups: dict[str, SKDict], layout: Layout, given: dict[str, Any]) -> dict[str, Any]:
    if options := _stream_options(given):
        raise TypeError(f"{options[0]}= works on a stream of batches. Leave stream=False out.")
    given = dict(given)
    # Keras refuses class_weight beside weights.
    class_weight = None if layout.w is None else given.pop("class_weight", None)
    training = _arrays(groups["train"], replace(layout, class_weight=class_weight))
    result = dict(zip(("x", "y", "sample_weight"), training, strict=False))
    if "valid" in groups:
        result["validation_data"] = _arrays(groups["valid"], layout)
    return result | given


def _arrays(group: SKDict, layout: Layout) -> tuple[Any, ...]:
    structure = layout.structure(group)
    arrays = {key: exportable(key, group[key]) for key in keys_in(structure)}
    for key, array in arrays.items():
        if not is_numeric(array):
            raise TypeError(f"Keras takes {show(key)} only as a stream. Leave stream=False out.")
    common_length(arrays)
    element = layout.packed(structure, arrays)
    return (element,) if layout.y is None else element


def with_datasets(
    groups: dict[str, SKDict], layout: Layout, rng: RngLike, given: dict[str, Any], batch_class: Any
) -> dict[str, Any]:
    if given.get("validation_split"):
        raise TypeError('A stream has no validation_split. Make a "valid" part with split().')
    ours = {*Options.names(), "specs", "class_weight", "validation_batch_size"} - {"initial_epoch"}
    result = {name: value for name, value in given.items() if name not in ours}
    chosen = {name: given[name] for name in Options.names() if given.get(name) is not None}
    options = Options.of(**{"batch_size": _KERAS_BATCH_SIZE, "rng": rng, **chosen})

    def feed_of(role: str, options: Options) -> Feed:
        options = replace(options, cache=cache_for_part(options.cache, role))
        feed = feed_for(groups[role], options, layout, batch_class)
        if not feed.schedule.steps:
            raise ValueError(f"The {role} group's {feed.count} rows give no batch.")
        return feed

    epochs = FinishedEpochs(feed_of("train", options))
    weighted = replace(layout, class_weight=given.get("class_weight"))
    result |= {"x": dataset(epochs, weighted, given.get("specs")), "shuffle": False}
    if "valid" in groups and "validation_data" not in given:
        size = given.get("validation_batch_size") or options.batch_size
        validation = Epochs(feed_of("valid", replace(options.for_inference(), batch_size=size)))
        result["validation_data"] = dataset(validation, layout, given.get("specs"))
    if (callbacks := given.get("callbacks")) is not None:
        listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
        result["callbacks"] = [*listed, _following(epochs)]
    return result


def _following(epochs: FinishedEpochs) -> Any:
    """Keeps the data at the epoch that ``fit`` is at, as after ``BackupAndRestore``."""
    import keras

    def tell(epoch: int, logs: Any) -> None:
        epochs.upcoming, epochs.is_told = epoch, True

    return keras.callbacks.LambdaCallback(on_epoch_begin=tell)
