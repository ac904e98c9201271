"""A set's epochs as a ``tf.data.Dataset``, on one device or several."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from skds.export.elements import Elements, tensorflow
from skds.export.layout import Layout, keys_in
from skds.export.tfdata import finished, from_passes
from skds.keys import keyify
from skds.loading.feed import Feed
from skds.loading.gather import Block, batches_in
from skds.loading.options import Options
from skds.skdict import SKDict


def feed_for(data: SKDict, options: Options, layout: Layout, batch_class: Any) -> Feed:
    """A feed of the exported entries alone, unless a transform may need or add others."""
    if options.transform is not None:
        return Feed(data, options, batch_class)
    keys = [*data, *([] if options.index is None else [keyify(options.index)])]
    return Feed(data, options, batch_class, keys_in(layout.structure(keys)))


class Epochs:
    """Gives each pass over a dataset its epoch."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.upcoming = feed.options.initial_epoch

    def __call__(self) -> Iterator[Block]:
        self.upcoming += 1
        return self.feed.blocks(self.upcoming - 1)


class FinishedEpochs(Epochs):
    """Counts only the passes that reach their last batch, since ``fit`` may peek at the data."""

    is_told = False  # by a callback, which knows better

    def __call__(self) -> Iterator[Block]:
        epoch, left = self.upcoming, self.feed.schedule.steps
        for block in self.feed.blocks(epoch):
            left -= block.batches
            if not left and not self.is_told:
                self.upcoming = epoch + 1
            yield block


def dataset(
    epochs: Epochs, layout: Layout, specs: Mapping[Any, Any] | None, repeat: bool = False
) -> Any:
    tf, feed = tensorflow(), epochs.feed
    schedule, example = feed.schedule, feed.example()
    if repeat and not schedule.steps:
        raise ValueError(f"{feed.count} rows give no batch to repeat. Lower the batch size.")
    is_fixed = feed.options.drop_remainder and feed.options.transform is None
    elements = Elements(example, layout, specs, None)
    if feed.is_processed or elements.is_ragged:
        if is_fixed:
            elements = Elements(example, layout, specs, feed.share)
        batches = from_passes(lambda: batches_in(epochs()), elements, schedule.steps)
    else:
        # Python hands over whole blocks, which rebatch slices without a copy.
        blocks = from_passes(
            lambda: (block.values for block in epochs()), elements, len(list(feed.runs()))
        )
        batches = blocks.rebatch(feed.share, drop_remainder=is_fixed)
        if schedule.tail and not schedule.share(schedule.tail):  # rebatch skips an empty share
            nothing = elements.tensors(elements.arrays(None))
            batches = batches.concatenate(tf.data.Dataset.from_tensors(nothing))
    counted = batches.apply(tf.data.experimental.assert_cardinality(schedule.steps))
    return finished(counted, repeat, feed.options.shard is not None)


def input_fn(dataset_of: Callable[[Options], Any], options: Options) -> Callable[[Any], Any]:
    replace(options, shard=(0, 1))  # a missing seed is refused here and now

    def replicas_dataset(context: Any) -> Any:
        world = context.num_replicas_in_sync
        local = world // context.num_input_pipelines
        ranks = range(context.input_pipeline_id * local, (context.input_pipeline_id + 1) * local)
        shards = [dataset_of(replace(options, shard=(rank, world))) for rank in ranks]
        if local == 1:
            return shards[0]
        datasets = tensorflow().data.Dataset
        return datasets.choose_from_datasets(shards, datasets.range(local).repeat())

    return replicas_dataset
