"""Passes over Python batches as a ``tf.data.Dataset``.

``Dataset.from_generator`` would do, but it takes twice as long to start a pass, and
retunes the allocator of the whole process in a way that slows every large allocation.

Nothing runs in the background on TensorFlow's side, so that a pass is over exactly when its
consumer has had the last batch.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skds.columns.base import Array
from skds.columns.buffers import aligned_empty
from skds.export.elements import Elements, tensorflow
from skds.loading.gather import Batch

Passes = Callable[[], Iterator[Batch]]


class _Ticket:
    """The number of a pass, and the owner of its batches.

    An iterator holds this very memory as its state, so the pass ends when the iterator does.
    """

    def __init__(self, number: int, batches: Iterator[Batch]) -> None:
        self.batches = batches
        self._number = aligned_empty((1,), np.dtype(np.int64))
        self._number[0] = number
        self.__array_interface__ = self._number.__array_interface__


class _Server:
    def __init__(self, passes: Passes, elements: Elements) -> None:
        self._passes, self._elements = passes, elements
        self._numbers = itertools.count(1)
        self._tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()

    def next(self, state: Array) -> list[Any]:
        """The new state, whether there was another batch, and that batch's arrays."""
        if number := int(state[0]):
            ticket = self._tickets[number]
        else:
            number = next(self._numbers)
            ticket = self._tickets[number] = _Ticket(number, self._passes())
        batch = next(ticket.batches, None)
        return [np.asarray(ticket), batch is not None, *self._elements.arrays(batch)]


def from_passes(passes: Passes, elements: Elements, count: int | None = None) -> Any:
    """A pass starts when its first element is asked for. Knowing their `count` saves two stages."""
    tf, server = tensorflow(), _Server(passes, elements)
    # TensorFlow never lets go of a Python function, so the dataset owns the server.
    borrowed = weakref.proxy(server)

    def step(state: Any, _: Any) -> Any:
        dtypes = [tf.int64, tf.bool, *elements.dtypes]
        state, exists, *arrays = tf.numpy_function(lambda s: borrowed.next(s), [state], dtypes)
        state.set_shape([1])
        exists.set_shape([])
        return state, (exists, tuple(arrays)) if count is None else elements.tensors(arrays)

    steps = tf.data.Dataset.range(np.iinfo(np.int64).max if count is None else count)
    dataset = steps.scan(np.zeros(1, np.int64), _as_written(step))
    dataset._skds_server = server
    if count is not None:
        return dataset
    existing = dataset.take_while(_as_written(lambda exists, arrays: exists))
    return existing.map(_as_written(lambda exists, arrays: elements.tensors(arrays)))


def _as_written(func: Callable[..., Any]) -> Any:
    return tensorflow().autograph.experimental.do_not_convert(func)


def finished(dataset: Any, repeat: bool, is_shard: bool) -> Any:
    tf = tensorflow()
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_shard else policy.DATA
    return (dataset.repeat() if repeat else dataset).with_options(options)


def at_most(dataset: Any, steps: int) -> Any:
    """The first `steps` elements, with that as the cardinality even where a pass is shorter."""
    # An empty dataset repeated for ever ends at once, but counts as endless.
    return dataset.concatenate(dataset.take(0).repeat()).take(steps)
