"""A set's epochs as a ``tf.data.Dataset``, on one device or several."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from skds.engine.collating import widths_by_key
from skds.engine.cursor import Cursor
from skds.engine.feed import Feed
from skds.engine.options import Options
from skds.export import tfdata
from skds.export.blocks import TensorBlock, tensor_blocks
from skds.export.elements import ElementBuilder, TensorTypes
from skds.export.epochs import Epochs
from skds.export.layout import Layout
from skds.export.sharding import refuse_automatic_sharding
from skds.frameworks import tensorflow
from skds.keys import keyify
from skds.skdict import SKDict
from skds.steps.pad import mask_name

if TYPE_CHECKING:
    from tensorflow.data import Dataset
    from tensorflow.distribute import InputContext


def feed_for(data: SKDict, options: Options, layout: Layout, batch_class: type[SKDict]) -> Feed:
    """A feed of the exported entries alone, unless a transform may need or add others."""
    if options.transform is not None:
        return Feed(data, options, batch_class)
    keys = [*data, *([] if options.index is None else [keyify(options.index)])]
    masks = {mask_name(key): key for key in widths_by_key(data, options.pad)}
    nesting = layout.nesting([*keys, *masks])
    wanted = [masks.get(key, key) for key in nesting.sources]
    return Feed(data, options, batch_class, wanted, nesting.targets)


def elements_of(feed: Feed, layout: Layout, typing: TensorTypes) -> ElementBuilder:
    is_fixed = feed.options.drop_remainder and feed.options.transform is None
    typing = replace(
        typing, rows=feed.schedule.own_rows if is_fixed else None, padded=feed.collation.padded
    )
    return ElementBuilder(feed.example(), layout, typing)


def dataset(
    feed: Feed, epochs: Epochs, elements: ElementBuilder, repeat: bool = False
) -> "Dataset":
    schedule = feed.schedule
    refuse_automatic_sharding(feed.options)
    if repeat and not schedule.steps:
        raise ValueError(f"{feed.count} rows give no batch to repeat. Lower the batch size.")

    def one_pass() -> Iterator[TensorBlock]:
        epoch, left = epochs.begin_pass(), schedule.steps
        for block in tensor_blocks(feed, elements, epoch):
            left -= len(block)
            if not left:
                epochs.end_pass(epoch)
            yield block

    has_empty_share = schedule.tail and not schedule.share(schedule.tail)  # rebatch would skip it
    if elements.is_plain and feed.pipeline.only_reads and not has_empty_share:
        batches = tfdata.of_equal_batches(
            one_pass,
            elements,
            feed.schedule.own_rows,
            feed.options.drop_remainder,
            feed.block_count,
        )
    else:
        batches = tfdata.of_any_batches(one_pass, elements, schedule.steps)
    counted = batches.apply(tensorflow().data.experimental.assert_cardinality(schedule.steps))
    return tfdata.finished(counted, repeat, feed.options.shard is not None)


def following(cursor: Cursor, layout: Layout, typing: TensorTypes, repeat: bool) -> "Dataset":
    """A dataset that moves a loader's cursor with each batch that it gives."""
    feed, counter = cursor.feed, tfdata.BatchCounter()
    refuse_automatic_sharding(feed.options)
    elements = ElementBuilder(feed.example(), layout, replace(typing, padded=feed.collation.padded))

    def one_pass() -> Iterator[TensorBlock]:
        planned = partial(tensor_blocks, feed, elements)
        return cursor.iterate(
            planned, lambda batch: TensorBlock.of(elements.arrays(batch)), counter
        )

    batches = tfdata.at_most(
        tfdata.of_any_batches(one_pass, elements, counter=counter), feed.schedule.steps
    )
    return tfdata.finished(batches, repeat, feed.options.shard is not None)


def input_fn(
    dataset_of: Callable[[Options], "Dataset"], options: Options
) -> Callable[["InputContext"], "Dataset"]:
    replace(options, shard=(0, 1))  # a missing seed is refused here and now

    def replicas_dataset(context: "InputContext") -> "Dataset":
        world = context.num_replicas_in_sync
        local = world // context.num_input_pipelines
        ranks = range(context.input_pipeline_id * local, (context.input_pipeline_id + 1) * local)
        shards = [dataset_of(replace(options, shard=(rank, world))) for rank in ranks]
        if local == 1:
            return shards[0]
        datasets = tensorflow().data.Dataset
        return datasets.choose_from_datasets(shards, datasets.range(local).repeat())

    return replicas_dataset
