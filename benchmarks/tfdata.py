"""Shuffled batches through tf.data, consumed by Dataset.reduce."""

from functools import partial

import datasets
import numpy as np
import tensorflow as tf

from benchmarks.harness import SLOW_PEERS_BATCHES, PeakMemory, compared, in_fresh_process, rates
from benchmarks.workloads import IMAGES, PHOTOS, TABLE, WIDE, check_pass
from skds import Ragged

Dataset = tf.data.Dataset
CHECKED_ROWS = 1500


def steady(dataset):
    """Turn the autotuner off, which leaves a thread for each core.

    Ending a pass may wait for the autotuner's sleep, and that can double the time of a short one.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def skds(data, size, folder):
    return data.dataset(size, 0)


def constant(entry):
    if isinstance(entry, Ragged):
        return tf.RaggedTensor.from_row_splits(entry.values, entry.offsets)
    return tf.constant(entry)


def hand_tuned(data, size, folder):
    tensors, count = {name: constant(a) for name, a in data.pretty.items()}, data.blen
    whole = count // size * size

    def index_batches(_):
        order = tf.random.shuffle(tf.range(count))
        full = Dataset.from_tensor_slices(tf.reshape(order[:whole], (-1, size)))
        return full.concatenate(Dataset.from_tensors(order[whole:]))

    def gather(rows):
        return {name: tf.gather(tensor, rows) for name, tensor in tensors.items()}

    indices = Dataset.range(1).flat_map(index_batches)
    return indices.map(gather, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def from_generator(data, size, folder):
    arrays, count = {name: np.asarray(a) for name, a in data.pretty.items()}, data.blen

    def batches():
        for rows in np.split(np.random.permutation(count), range(size, count, size)):
            yield {name: array.take(rows, axis=0) for name, array in arrays.items()}

    specs = {name: tf.TensorSpec((None, *a.shape[1:]), a.dtype) for name, a in arrays.items()}
    return Dataset.from_generator(batches, output_signature=specs).prefetch(tf.data.AUTOTUNE)


def tensor_slices(data, size, folder):
    rows = Dataset.from_tensor_slices(data.pretty).shuffle(data.blen)
    return rows.batch(size).prefetch(tf.data.AUTOTUNE)


def hugging_face(data, size, folder):
    datasets.disable_progress_bars()
    path = folder / f"arrow-{data.blen}"
    datasets.Dataset(data.to_arrow()).save_to_disk(path)  # Lists of a fixed size read fastest.
    mapped = datasets.load_from_disk(path).with_format("numpy")
    return mapped.to_tf_dataset(size, shuffle=True).take(SLOW_PEERS_BATCHES)


def ceiling(data, size, folder):
    return Dataset.from_tensors(data.take(slice(size)).pretty).repeat(data.blen // size)


def one_pass(dataset):
    dataset = steady(dataset)
    count = tf.function(
        lambda: dataset.reduce(0, lambda rows, batch: rows + tf.shape(batch["y"])[0])
    )
    return lambda: int(count())


def memory_of_a_pass(data, size):
    with PeakMemory() as peak:
        one_pass(data.dataset(size, 0))()
    return peak.megabytes


def rates_of(routes, data, size, folder):
    return rates({name: one_pass(route(data, size, folder)) for name, route in routes.items()})


def check_routes(routes, data, size, folder):
    for name, route in routes.items():
        check_pass(name, route(data, size, folder), data)


ROUTES = {"skds": skds, "hand-tuned": hand_tuned}
SLOW_ROUTES = {"from_tensor_slices": tensor_slices, "Hugging Face": hugging_face}
# from_generator retunes the allocator of its process, which would slow the other peers.
ROUTES_APART = {"skds": skds, "from_generator": from_generator}
WORK = {
    "table": (
        TABLE,
        {"hand-tuned": 2, "from_generator": 5, "from_tensor_slices": 15, "the ceiling": 0.75},
    ),
    "wide": (WIDE, {"hand-tuned": 3, "the ceiling": 0.65}),
    "images": (IMAGES, {"hand-tuned": 1, "from_generator": 2}),
    "224 px images": (PHOTOS, {"hand-tuned": 1, "from_generator": 2}),
}


def feeding(work, folder):
    workload, targets = WORK[work]
    routes, size = ROUTES | (SLOW_ROUTES if workload is TABLE else {}), workload.batch_size
    small = workload.save(folder / "small", CHECKED_ROWS)
    in_fresh_process(check_routes, routes | ROUTES_APART, small, size, folder)
    data = workload.save(folder / "set")
    memory = in_fresh_process(memory_of_a_pass, data, size)
    found = rates_of(routes | {"the ceiling": ceiling}, data, size, folder)
    yield from compared(f"tf.data, {work}", found, targets)
    found = in_fresh_process(rates_of, ROUTES_APART, data, size, folder)
    yield from compared(f"tf.data, {work}, apart", found, targets)
    stored = sum(array.nbytes for array in data.values()) / 1e6
    yield (
        f"tf.data, {work}",
        f"memory of skds, for {stored:.0f} MB",
        f"{memory:.0f} MB",
        "",
    )


COMPARISONS = {work.replace(" ", "-"): partial(feeding, work) for work in WORK}
