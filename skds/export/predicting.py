"""Running a model on every row of a set, and putting its outputs back beside those rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TypeAlias

from skds import budgets
from skds.columns.base import Block, Column, is_even, no_rows, places_of, read, row_bytes
from skds.columns.chunking import stored_order
from skds.columns.lazy import select
from skds.columns.planning import chunked_bytes
from skds.engine.cache import cache_for_part
from skds.engine.feed import Feed
from skds.engine.fingerprints.values import digest
from skds.engine.options import Options
from skds.engine.orders.samplers import ByLength
from skds.export.datasets import feed_for
from skds.export.layout import Layout, Selector
from skds.export.models import Predictor, fixed_batch_size, input_names, is_keras_model, running
from skds.export.outputs import ClassColumns, Outputs
from skds.export.serving import refuse_prepared
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, keyify, listing, show
from skds.meaning import Meaning
from skds.ops.joins import joined_blocks
from skds.ops.tables import Tables, members, refuse_existing, table_of
from skds.progress import Advance, progress
from skds.skdict import SKDict, Value, selected_keys

# Joins batches end to end, in memory or in scratch files.
Collect: TypeAlias = Callable[[Iterator[dict[Key, Value]]], Mapping[Key, Column]]

_BATCH_BYTES = 1 << 20  # of inputs, since a model's own arrays are many times as large
_BATCH_ROWS = range(32, 8192)
_RAGGED_BATCH_ROWS = 256
_OTHER_ORDERS = ("shuffle", "drop_remainder", "steps_per_epoch", "shard", "stratify", "training")


def _names_in(x: Selector) -> list[Key]:
    if isinstance(x, Mapping | list):
        return [
            key for own in (x.values() if isinstance(x, Mapping) else x) for key in _names_in(own)
        ]
    return [keyify(x)]


def _tables(source: Tables, x: Selector, model: Predictor) -> dict[Key, SKDict]:
    """Find the tables that have the inputs. Inputs that none has may be masks, added later."""
    names = [name for name in _names_in(x) if name in source.data] or _names_in(x)
    fields = frozenset(() if isinstance(x, Mapping | list) else input_names(model))
    found = {}
    for key in selected_keys(source.data, names[0]):
        place, part = key - names[0], source.part_of(key)
        place -= fields - part  # A field of a group of inputs is no group of rows.
        if place | part not in found:
            table = source.enclosing(key, place)
            outer = table.tags - EVERYTHING.union(*names)
            group = SKDict((own - outer, column) for own, column in table.columns.items())
            if all(name in group for name in names):
                found[table.tags] = group
    if not found:
        raise KeyError(f"No group has all of {listing(map(show, names))}.")
    return found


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


def _blocks(feed: Feed, outputs: Outputs, advance: Advance) -> Iterator[dict[Key, Value]]:
    """Yield the outputs of many batches at a time, since each append has a cost of its own."""
    size, left = feed.options.batch_size, feed.count
    waiting, held = list[dict[Key, Block]](), 0
    for batch in feed.batches(0):
        rows = min(size, left)
        waiting.append(outputs(batch, rows))
        left, held = left - rows, held + rows * sum(map(row_bytes, waiting[-1].values()))
        advance(rows)
        if not left or held > budgets.PASS_BYTES or len(waiting) == _BATCH_ROWS.stop:
            yield {key: read(column) for key, column in joined_blocks(waiting).items()}
            waiting, held = [], 0


def predictions(
    source: Tables,
    model: Predictor,
    x: Selector,
    into: KeyLike,
    classes: KeyLike | ByKey[KeyLike],
    batch_size: int | None,
    given: Mapping[str, Value],
    batch_class: type[SKDict],
    collect: Collect,
) -> tuple[dict[Key, Column], dict[Key, Meaning]]:
    """Return the outputs for all tables that have the inputs, and the names of their columns."""
    if not callable(model):
        raise TypeError(
            f"model must be a Keras model, a torch module or a function of a batch, got a "
            f"{type(model).__name__}. For scikit-learn's, pass its predict or predict_proba."
        )
    tables, by_class = _tables(source, x, model), ClassColumns(source.data, classes, model)
    layout = Layout(x, model=model if is_keras_model(model) else None)
    batch_size = fixed_batch_size(model) if batch_size is None else batch_size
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
        with ExitStack() as stack:
            feed = stack.enter_context(closing(feed_for(group, options, layout, batch_class)))
            structure = layout.nesting(feed.example()).structure
            if is_keras_model(model):
                refuse_prepared(model, structure, source.schema.recipe)
            runner = stack.enter_context(running(model, structure))
            run = Outputs(runner, keyify(into), feed.collation.padded, by_class)
            if not feed.count:
                return run(feed.example(), 0)
            outputs = collect(_blocks(feed, run, advance))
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
        meanings = by_class.meanings(next(iter(found.values())))
        result = {tags | key: column for tags in tables for key, column in found[tags].items()}
    finally:
        found.clear()  # A traceback that held them would keep their scratch files.
    refuse_existing(source.data, result)
    return result, {tags | key: meaning for tags in tables for key, meaning in meanings.items()}
