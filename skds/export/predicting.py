"""Running a model on every row of a set, and putting its outputs back beside those rows."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skds import budgets
from skds.arguments import library_of
from skds.columns.base import (
    Block,
    Column,
    is_even,
    is_scipy,
    no_rows,
    offsets_of,
    places_of,
    read,
    row_bytes,
)
from skds.columns.chunking import stored_order
from skds.columns.convert import as_column, has_rows
from skds.columns.lazy import select
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.reading import chunked_bytes
from skds.engine.cache import cache_for_part
from skds.engine.feed import Feed
from skds.engine.fingerprints.values import digest
from skds.engine.options import Options
from skds.engine.orders.samplers import ByLength
from skds.engine.pipeline import Batch
from skds.export.datasets import feed_for
from skds.export.layout import Layout, Nest, Selector, nested
from skds.export.values import native_block
from skds.frameworks import tensorflow
from skds.keys import EVERYTHING, Key, KeyLike, keyify, listing, show
from skds.ops.joins import joined_blocks
from skds.ops.tables import Tables, members, refuse_existing, table_of
from skds.progress import Advance, progress
from skds.skdict import SKDict, Value, selected_keys
from skds.steps.pad import mask_name
from skds.steps.tensors import on_tensorflow

if TYPE_CHECKING:
    from keras import Model

Predictor: TypeAlias = "Model | Callable[[Nest], object]"
# Joins batches end to end, in memory or in scratch files.
Collect: TypeAlias = Callable[[Iterator[dict[Key, Value]]], Mapping[Key, Column]]

_BATCH_BYTES = 1 << 20  # of inputs, since a model's own arrays are many times as large
_BATCH_ROWS = range(32, 8192)
_RAGGED_BATCH_ROWS = 256
_OTHER_ORDERS = ("shuffle", "drop_remainder", "steps_per_epoch", "shard", "stratify", "training")


def is_keras_model(model: object) -> bool:
    return hasattr(model, "predict_on_batch")


def keras_input(key: Key, values: Block) -> Block:
    block = native_block(key, values)
    if is_scipy(block) and on_tensorflow():
        cells = block.tocoo()
        return tensorflow().SparseTensor(
            np.column_stack([cells.row, cells.col]), cells.data, block.shape
        )
    if is_scipy(block):
        return importlib.import_module("jax.experimental.sparse").BCOO.from_scipy_sparse(block)
    if isinstance(block, Ragged):
        return tensorflow().RaggedTensor.from_row_splits(block.values, block.offsets)
    if block.dtype.hasobject:
        return tensorflow().constant(block, "string")
    return block if on_tensorflow() or block.flags.writeable else block.copy()  # for PyTorch


def _names_in(x: Selector) -> list[Key]:
    if isinstance(x, Mapping | list):
        return [
            key for own in (x.values() if isinstance(x, Mapping) else x) for key in _names_in(own)
        ]
    return [keyify(x)]


def _tables(source: Tables, x: Selector, model: Predictor) -> dict[Key, SKDict]:
    """Each table that has the inputs. Those that it lacks altogether may be masks, added later."""
    names = [name for name in _names_in(x) if name in source.data] or _names_in(x)
    inputs: Value = getattr(model, "input", None) if getattr(model, "output_names", None) else None
    takes_group = isinstance(inputs, Mapping | list | tuple) and not isinstance(x, Mapping | list)
    found = {}
    for key in selected_keys(source.data, names[0]):
        place, part = key - names[0], source.part_of(key)
        # A field of a group of inputs is no group of rows.
        if takes_group:
            place -= frozenset(_input_names(model)) - part
        if place | part not in found:
            table = source.enclosing(key, place)
            outer = table.tags - EVERYTHING.union(*names)
            group = SKDict((own - outer, column) for own, column in table.columns.items())
            if all(name in group for name in names):
                found[table.tags] = group
    if not found:
        raise KeyError(f"No group has all of {listing(map(show, names))}.")
    return found


def _input_names(model: Value) -> list[str]:
    return list(model.input) if isinstance(model.input, Mapping) else [t.name for t in model.inputs]


def _batch_size(group: SKDict, x: Selector, given: Mapping[str, Value]) -> int:
    if given.get("process") or given.get("transform"):  # whose results may be whole pictures
        return _BATCH_ROWS.start
    columns = [c for name in _names_in(x) if name in group for c in members(group, name).values()]
    most = _BATCH_ROWS.stop if all(map(is_even, columns)) else _RAGGED_BATCH_ROWS
    return max(_BATCH_ROWS.start, min(most, _BATCH_BYTES // sum(map(row_bytes, columns))))


def _options(batch_size: int, given: Mapping[str, Value]) -> Options:
    sampler = given.get("sampler")
    refused = [name for name in _OTHER_ORDERS if given.get(name)]
    if refused or not (sampler is None or isinstance(sampler, ByLength)):
        raise TypeError(
            f"predict gives each row once, so leave {[*refused, 'sampler'][0]}= out. Of the "
            "samplers it takes ByLength."
        )
    rest = {name: value for name, value in given.items() if name != "rng"}
    options = Options.of(batch_size, given.get("rng", 0), rest | {"training": False})
    return options if sampler is None else replace(options, sampler=sampler, shuffle="lanes")


class _Run:
    """One model on the batches of one table."""

    def __init__(self, model: Value, feed: Feed, layout: Layout, into: Key) -> None:
        self._model: Value = model
        self._feed, self._into = feed, into
        self._structure = layout.nesting(feed.example()).structure
        self._shapes: dict[Key, tuple[int | None, ...]] = {}
        if getattr(self._model, "output_names", None):
            self._shapes = {key: own.shape for key, own in self._named(self._model.output)}

    def _named(self, outputs: Nest, key: Key = EVERYTHING) -> Iterator[tuple[Key, Value]]:
        is_several = (
            isinstance(outputs, list | tuple)
            and outputs
            and all(len(getattr(own, "shape", ())) or isinstance(own, Mapping) for own in outputs)
        )
        if not (is_several or isinstance(outputs, Mapping)):
            yield self._into | key, outputs
            return
        for name, own in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
            yield from self._named(own, key | keyify(name))

    def outputs(self, batch: Batch, rows: int) -> dict[Key, Block]:
        if is_keras_model(self._model):
            x = nested(lambda key: keras_input(key, batch[key]), self._structure)
            result = self._model.predict_on_batch(x)
        else:  # It gets copies, since it may change them in place.
            result = self._model(nested(lambda key: deepcopy(batch[key]), self._structure))
        found = {key: _as_block(key, value, rows) for key, value in self._named(result)}
        # An output for each place of a padded input is as ragged as that input.
        masks = [batch[mask_name(key)] for key in self._feed.collation.widths]
        for key, shape in self._shapes.items():
            if shape[1:2] == (None,) and masks and found[key].shape[:2] == masks[0].shape:
                found[key] = ragged_of(found[key][masks[0]], offsets_of(masks[0].sum(axis=1)))
        return found

    def blocks(self, advance: Advance) -> Iterator[dict[Key, Value]]:
        """The outputs of many batches at a time, since each append has a cost of its own."""
        size, left = self._feed.options.batch_size, self._feed.count
        waiting, held = list[dict[Key, Block]](), 0
        for batch in self._feed.batches(0):
            rows = min(size, left)
            waiting.append(self.outputs(batch, rows))
            left, held = left - rows, held + rows * sum(map(row_bytes, waiting[-1].values()))
            advance(rows)
            if not left or held > budgets.PASS_BYTES or len(waiting) == _BATCH_ROWS.stop:
                yield {key: read(c) for key, c in joined_blocks(waiting).items()}
                waiting, held = [], 0


def _as_block(key: Key, value: Value, rows: int) -> Block:
    if library_of(value) == "torch":
        value = value.detach().cpu().numpy()
    elif hasattr(value, "row_splits"):
        value = Ragged(value.values.numpy(), value.row_splits.numpy())
    block = read(as_column(key, value)) if has_rows(value) else None
    if block is None or len(block) != rows:
        found = f"a {type(value).__name__}" if block is None else f"{len(block)} rows"
        raise ValueError(
            f"The model gave {found} as {show(key)} for a batch of {rows}. It must give one row "
            "for each, in their order."
        )
    return read(block, np.arange(rows))  # The model may use its array again.


def predictions(
    source: Tables,
    model: Predictor,
    x: Selector,
    into: KeyLike,
    batch_size: int | None,
    given: Mapping[str, Value],
    batch_class: type[SKDict],
    collect: Collect,
) -> dict[Key, Column]:
    if not callable(model):
        raise TypeError(
            f"model must be a Keras model or a function of a batch, got a {type(model).__name__}. "
            "For scikit-learn's, pass model.predict or model.predict_proba."
        )
    tables, layout = (
        _tables(source, x, model),
        Layout(x, model=model if is_keras_model(model) else None),
    )
    refuse_existing(source.data, (tags | keyify(into) for tags in tables))
    counts = {tags: table_of(group).rows for tags, group in tables.items()}
    found: dict[Key, Mapping[Key, Column]] = {}

    def predicted(tags: Key, advance: Advance) -> Mapping[Key, Column]:
        group = tables[tags]
        options = _options(
            _batch_size(group, x, given) if batch_size is None else batch_size, given
        )
        options = replace(options, cache=cache_for_part(options.cache, digest(tags)))
        # Rows that were shuffled lazily are read in their stored order, and put back afterwards.
        columns = members(group)
        order = stored_order(max(columns.values(), key=chunked_bytes))
        group = group if order is None else SKDict(select(columns, order))
        with closing(feed_for(group, options, layout, batch_class)) as feed:
            run = _Run(model, feed, layout, keyify(into))
            if not feed.count:
                return run.outputs(feed.example(), 0)
            outputs = collect(run.blocks(advance))
            if options.sampler is not None:
                drawn = feed.schedule.opening_rows(feed.count)
                order = drawn if order is None else order[drawn]
        return outputs if order is None else collect(iter([select(outputs, places_of(order))]))

    try:
        with progress("Predicting", sum(counts.values())) as advance:
            for tags in sorted(tables, key=lambda tags: not counts[tags]):
                if counts[tags] or not found:
                    found[tags] = predicted(tags, advance)
                else:  # A model may fail on no rows, so another table shows the outputs' form.
                    found[tags] = {k: no_rows(c) for k, c in next(iter(found.values())).items()}
        result = {tags | key: column for tags in tables for key, column in found[tags].items()}
    finally:
        found.clear()  # A traceback that held them would keep their scratch files.
    refuse_existing(source.data, result)
    return result
