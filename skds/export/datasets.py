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
from skds.export.elements import Elements, Typing
from skds.export.frameworks import tensorflow
from skds.export.layout import Layout
from skds.export.packs import Pack, packs_of
from skds.keys import keyify
from skds.ops.features import mask_name
from skds.skdict import SKDict

if TYPE_CHECKING:
    from tensorflow.data import Dataset
    from tensorflow.distribute import InputContext

    from skds.sets.kinds import DSS


def feed_for(data: SKDict, options: Options, layout: Layout, batch_class: "type[DSS]") -> Feed:
    """A feed of the exported entries alone, unless a transform may need or add others."""
    if options.transform is not None:
        return Feed(data, options, batch_class)
    keys = [*data, *([] if options.index is None else [keyify(options.index)])]
    masks = {mask_name(key): key for key in widths_by_key(data, options.pad)}
    wanted = layout.nesting([*keys, *masks]).sources
    return Feed(data, options, batch_class, [masks.get(key, key) for key in wanted])


class Epochs:
    """Gives each pass over a dataset its epoch."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.upcoming = feed.options.initial_epoch

    def begin(self) -> int:
        self.upcoming += 1
        return self.upcoming - 1

    def end(self, epoch: int) -> None:
        """Called as the last batch of a pass is handed over."""


def elements_of(feed: Feed, layout: Layout, typing: Typing) -> Elements:
    is_fixed = feed.options.drop_remainder and feed.options.transform is None
    typing = replace(typing, rows=feed.share if is_fixed else None, padded=feed.collation.padded)
    return Elements(feed.example(), layout, typing)


def dataset(epochs: Epochs, elements: Elements, repeat: bool = False) -> "Dataset":
    feed = epochs.feed
    schedule = feed.schedule
    if repeat and not schedule.steps:
        raise ValueError(f"{feed.count} rows give no batch to repeat. Lower the batch size.")

    def one_pass() -> Iterator[Pack]:
        epoch, left = epochs.begin(), schedule.steps
        for pack in packs_of(feed, elements, epoch):
            left -= len(pack)
            if not left:
                epochs.end(epoch)
            yield pack

    has_empty_share = schedule.tail and not schedule.share(schedule.tail)  # rebatch would skip it
    if elements.is_plain and feed.is_as_read and not has_empty_share:
        batches = tfdata.of_equal_batches(
            one_pass, elements, feed.share, feed.options.drop_remainder, feed.bundle_count
        )
    else:
        batches = tfdata.of_any_batches(one_pass, elements, schedule.steps)
    counted = batches.apply(tensorflow().data.experimental.assert_cardinality(schedule.steps))
    return tfdata.finished(counted, repeat, feed.options.shard is not None)


def following(cursor: Cursor, layout: Layout, typing: Typing, repeat: bool) -> "Dataset":
    """A dataset that moves a loader's cursor with each batch that it gives."""
    feed, receipts = cursor.feed, tfdata.Receipts()
    elements = Elements(feed.example(), layout, replace(typing, padded=feed.collation.padded))

    def one_pass() -> Iterator[Pack]:
        planned = partial(packs_of, feed, elements)
        return cursor.parcels(planned, lambda batch: Pack.of(elements.arrays(batch)), receipts)

    batches = tfdata.at_most(
        tfdata.of_any_batches(one_pass, elements, receipts=receipts), feed.schedule.steps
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
