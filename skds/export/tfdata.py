"""Passes over blocks of batches as a ``tf.data.Dataset``.

``Dataset.from_generator`` would do, but it takes twice as long to start a pass, and
retunes the allocator of the whole process in a way that slows every large allocation.

Nothing runs in the background on TensorFlow's side, so that a pass is over exactly when its
consumer has had the last batch.
"""

import importlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skds.columns.buffers import aligned_empty
from skds.export.blocks import TensorBlock
from skds.export.elements import ElementBuilder
from skds.export.layout import Nest
from skds.frameworks import tensorflow
from skds.values import Array

if TYPE_CHECKING:
    from tensorflow import Tensor
    from tensorflow.data import Dataset

_INLINE_MAP = "tensorflow.python.data.ops.map_op", "_MapDataset"
_NewPass: TypeAlias = Callable[[], Iterator[TensorBlock]]


class _PassState:
    """The number of a pass, and the owner of its blocks.

    TensorFlow keeps this array alive, so freeing its iterator frees our generator.
    """

    def __init__(self, number: int, blocks: Iterator[TensorBlock]) -> None:
        self.blocks = blocks
        self._number = aligned_empty((1,), np.dtype(np.int64))
        self._number[0] = number
        self.__array_interface__ = self._number.__array_interface__


class BatchCounter:
    """Numbers the batches of blocks, and has TensorFlow note each number as it hands it out."""

    _TAKEN, _RECALLED, _UNUSED = range(3)

    def __init__(self) -> None:
        tf = tensorflow()
        # A table and not a variable, which a strategy's scope would mirror.
        with tf.device("CPU:0"):
            self._notes = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        self._first, self._last = 1, 0

    def _key(self, name: int) -> "Tensor":
        return tensorflow().constant(name, tensorflow().int64)

    def numbered(self, block: TensorBlock) -> TensorBlock:
        self._first, self._last = self._last + 1, self._last + len(block)
        return replace(block, first_number=self._first)

    def taken(self) -> int:
        return max(0, int(self._notes.lookup(self._key(self._TAKEN))) + 1 - self._first)

    def recall(self) -> None:
        self._notes.insert(self._key(self._RECALLED), self._key(self._last))

    def is_due(self, number: "Tensor") -> "Tensor":
        """In the graph: whether this batch is still to be handed out, which it then notes."""
        is_current = number > self._notes.lookup(self._key(self._RECALLED))
        place = tensorflow().where(is_current, self._key(self._TAKEN), self._key(self._UNUSED))
        self._notes.insert(place, number)
        return is_current | (number == 0)


class _BlockSource:
    """The Python side of a dataset."""

    def __init__(self, new_pass: _NewPass, elements: ElementBuilder, is_counted: bool) -> None:
        self._new_pass, self._is_counted = new_pass, is_counted
        self._nothing = TensorBlock.of(elements.nothing)
        self._numbers = itertools.count(1)
        self._states: weakref.WeakValueDictionary[int, _PassState] = weakref.WeakValueDictionary()

    def next(self, state: Array) -> list[Array | bool]:
        """The new state, whether there was another block, and what it holds."""
        if number := int(state[0]):
            current = self._states[number]
        else:
            number = next(self._numbers)
            current = self._states[number] = _PassState(number, self._new_pass())
        found = next(current.blocks, None)
        block = self._nothing if found is None else found
        columns = [block.bounds[:-1], block.bounds[1:]]
        if self._is_counted:
            columns.append(block.first_number + np.arange(len(block)))
        cuts = np.column_stack(columns).astype(np.int64, copy=False)[..., None]
        return [np.asarray(current), found is not None, cuts, *block.arrays]


def _blocks(
    new_pass: _NewPass,
    elements: ElementBuilder,
    content: Callable[["Tensor", tuple["Tensor", ...]], Nest],
    count: int | None,
    is_counted: bool = False,
) -> "Dataset":
    """The `content` of each block's cuts and arrays. A pass starts when its first is asked for.

    Knowing their `count` saves two stages. TensorFlow optimises each stage anew for every pass.
    """
    tf, source = tensorflow(), _BlockSource(new_pass, elements, is_counted)
    # TensorFlow never lets go of a Python function, so the dataset owns the source.
    borrowed = weakref.proxy(source)
    likes = elements.nothing
    dtypes = [tf.string if like.dtype.hasobject else tf.as_dtype(like.dtype) for like in likes]
    cuts = [None, 2 * len(likes) + is_counted, 1]
    shapes = [[1], [], cuts, *([None, *like.shape[1:]] for like in likes)]

    def step(state: "Tensor", _: "Tensor") -> Nest:
        found = tf.numpy_function(
            lambda s: borrowed.next(s), [state], [tf.int64, tf.bool, tf.int64, *dtypes]
        )
        for tensor, shape in zip(found, shapes, strict=True):
            tensor.set_shape(shape)
        block = content(found[2], tuple(found[3:]))
        return found[0], (found[1], block) if count is None else block

    steps = tf.data.Dataset.range(np.iinfo(np.int64).max if count is None else count)
    dataset = steps.scan(np.zeros(1, np.int64), _as_written(step))
    vars(dataset)["skds_source"] = source
    return _while_first(dataset) if count is None else dataset


def _while_first(pairs: "Dataset") -> "Dataset":
    """The second of each pair. TensorFlow calls no function that merely picks an argument."""
    kept = pairs.take_while(_as_written(lambda first, second: first))
    return kept.map(_as_written(lambda first, second: second))


def of_equal_batches(
    new_pass: _NewPass, elements: ElementBuilder, rows: int, is_fixed: bool, blocks: int | None
) -> "Dataset":
    """For plain elements whose batches have these `rows`: ``rebatch`` slices them in C++."""
    whole = _blocks(new_pass, elements, lambda cuts, arrays: elements.nested(arrays), blocks)
    return whole.rebatch(rows, drop_remainder=is_fixed)


def of_any_batches(
    new_pass: _NewPass,
    elements: ElementBuilder,
    steps: int | None = None,
    counter: BatchCounter | None = None,
) -> "Dataset":
    """`steps` is the number of batches, if every pass has the same."""
    tf, count = tensorflow(), len(elements.nothing)
    datasets = tf.data.Dataset

    # Any function that runs for each batch takes longer than all the rest.
    is_bare = elements.is_table and counter is None and not elements.has_fixed_rows

    def each_cut(cuts: "Tensor", arrays: tuple["Tensor", ...]) -> "Dataset":
        whole = datasets.from_tensors(elements.nested(arrays) if is_bare else arrays)
        sizes = cuts[:, count, 0] - cuts[:, 0, 0]
        if elements.is_table:  # Then rebatch cuts all arrays, in half the time that slices take.
            batches = tf.size(sizes, tf.int64)
            is_alone = tf.cast(batches == 1, tf.int64)  # Its arrays may differ in length.
            # Without the take, rebatch would go round its sizes again, and give any empty batches.
            cut = whole.rebatch(sizes + is_alone).take(batches - is_alone)
            each = cut.concatenate(whole.take(is_alone))
        else:
            each = whole.repeat()
        return each if is_bare else datasets.zip(datasets.from_tensor_slices(cuts), each)

    def batch(cut: "Tensor", arrays: tuple["Tensor", ...]) -> Nest:
        ends = tf.unstack(cut)
        pieces = (tf.strided_slice(a, ends[i], ends[count + i]) for i, a in enumerate(arrays))
        element = elements.element(arrays if elements.is_table else pieces)
        return element if counter is None else (counter.is_due(ends[-1][0]), element)

    blocks = _blocks(new_pass, elements, lambda cuts, arrays: (cuts, arrays), steps, bool(counter))
    cut = blocks.flat_map(_as_written(each_cut))
    cut = cut if steps is None else cut.take(steps)
    batches = cut if is_bare else _mapped_inline(cut, batch)
    if counter is None:
        return batches
    due = batches.filter(_as_written(lambda is_due, element: is_due))
    return due.map(_as_written(lambda is_due, element: element))


def _mapped_inline(dataset: "Dataset", func: Callable[..., Nest]) -> "Dataset":
    """``Dataset.map`` hands each call to another thread, which takes three times a batch's time."""
    module, name = _INLINE_MAP
    try:
        inline_map = getattr(importlib.import_module(module), name)
        return inline_map(dataset, _as_written(func), use_inter_op_parallelism=False)
    except (ImportError, AttributeError, TypeError):  # It is private; only speed depends on it.
        return dataset.map(_as_written(func))


def _as_written(func: Callable[..., Nest]) -> Callable[..., Nest]:
    return tensorflow().autograph.experimental.do_not_convert(func)


def finished(dataset: "Dataset", repeat: bool, is_shard: bool) -> "Dataset":
    tf = tensorflow()
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_shard else policy.DATA
    return (dataset.repeat() if repeat else dataset).with_options(options)


def at_most(dataset: "Dataset", steps: int) -> "Dataset":
    """The first `steps` elements, with that as the cardinality even where a pass is shorter."""
    # An empty dataset repeated for ever ends at once, but counts as endless.
    return dataset.concatenate(dataset.take(0).repeat()).take(steps)
