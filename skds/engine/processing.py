"""The stage "process": running the user's functions on each batch."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, is_scipy, run_slices
from skds.engine.collating import collated, refuse_odd_rows
from skds.engine.images import DecodeImage
from skds.engine.pipeline import Batch
from skds.engine.transforms import CropByRow, Transform
from skds.engine.worker import task_cores
from skds.keys import ByKey, Key, listing, show
from skds.ops.tables import shape_of
from skds.pickling import public
from skds.schema import SchemaDict, schema_of, with_schema
from skds.skdict import SKDict, Value, from_flat, selected_keys
from skds.threads import cores, on_threads
from skds.values import Array

Process: TypeAlias = Callable[[Value], object]


@public
class ProcessingError(RuntimeError):
    """A `process` or `transform` function failed. The original error is the ``__cause__``.

    Examples
    --------
    >>> try:
    ...     list(DSS(x=["1", "one"]).loader(2, process={"x": int}))
    ... except ProcessingError as error:
    ...     print(error)
    process failed on row 1 of {'x'}: ValueError: invalid literal for int() ...
    """


def functions_by_entry(data: SKDict, process: ByKey[Process] | None) -> dict[Key, Process]:
    if process is None:
        return {}
    if not isinstance(process, Mapping) or not all(map(callable, process.values())):
        raise TypeError(f"process must map keys to functions of one value, got {process!r}.")
    return {key: func for name, func in process.items() for key in selected_keys(data, name)}


def _kept(result: object) -> object:
    """Copy a result that must outlast the next call, which may fill the same buffer again."""
    return copy(result) if isinstance(result, np.ndarray | list | dict | bytearray) else result


def process_rows(key: Key, func: Process, values: Iterable[Block], rows: Array) -> list[object]:
    def processed(item: tuple[int, Block]) -> object:
        try:
            result = func(item[1])
        except Exception as error:
            raise ProcessingError(
                f"process failed on row {item[0]} of {show(key)}: {type(error).__name__}: {error}"
            ) from error
        return result if type(func) is DecodeImage else _kept(result)

    items = zip(rows.tolist(), values, strict=True)
    # A user's function, as that of a subclass, may not be safe on threads.
    threads = min(len(rows), task_cores.get(cores())) if type(func) is DecodeImage else 1
    if threads < 2:
        return list(map(processed, items))
    listed, size = list(items), -(-len(rows) // (2 * threads))  # A task for each row would be slow.
    runs = (listed[run] for run in run_slices(len(rows), size))
    done = on_threads(lambda run: list(map(processed, run)), runs, threads, len(rows))
    return list(chain.from_iterable(done))


class Task(NamedTuple):
    """One batch on its way to be processed."""

    rows: Array
    seed: np.random.SeedSequence
    values: Batch
    # The results that a cache holds already, by entry and by place in the batch.
    cached: Mapping[Key, Mapping[int, object]]
    # Functions never see an empty batch. They get the first row, whose results are then dropped.
    is_placeholder: bool = False


@dataclass
class Functions:
    """Everything that a worker needs. It holds none of the source's rows."""

    process: dict[Key, Process]
    transforms: list[Transform[Value]]
    batch_class: type[SKDict]
    padded: list[Key]
    steps: dict[Key, int]  # of each entry whose rows are windows
    is_on_threads: bool
    seed: int = 0

    def __call__(self, task: Task) -> Batch:
        batch = task.values
        if self.process:
            batch = batch | {key: self._processed(task, key) for key in self.process}
        if self.transforms:
            batch = self._transformed(batch, task)
        return {key: values[:0] for key, values in batch.items()} if task.is_placeholder else batch

    def _processed(self, task: Task, key: Key) -> Block:
        rows, block, func = task.rows, task.values[key], self.process[key]
        cached = task.cached.get(key, {})
        places = [place for place in range(len(rows)) if place not in cached]
        values = (block[[place]] if is_scipy(block) else block[place] for place in places)
        fresh = iter(process_rows(key, func, values, rows[places]))
        results = collated(
            [cached[i] if i in cached else next(fresh) for i in range(len(rows))], rows
        )
        if isinstance(func, DecodeImage) and not self.transforms and key not in self.padded:
            refuse_odd_rows(key, results)
        return results

    def _with_windows(self, batch: SKDict) -> SKDict:
        """Mark the windows that still have their steps, whatever a function made of the values."""
        if not self.steps or not isinstance(batch, SchemaDict):
            return batch
        keys = [
            key
            for key, rows in batch.items()
            if key in self.steps
            and any(shape_of(rows)[:1])
            and isinstance(rows, list | np.ndarray)
            and shape_of(rows[0])[:1] == (self.steps[key],)
        ]
        return with_schema(batch, schema_of(batch).adding(keys, is_window=True), batch.items())

    def _transformed(self, values: Batch, task: Task) -> Batch:
        rng = np.random.Generator(np.random.PCG64(task.seed))
        batch = from_flat(self.batch_class, values)
        for transform in self.transforms:
            batch = self._with_windows(batch)
            try:
                if isinstance(transform, CropByRow):
                    result = transform.at_rows(batch, self.seed, task.rows)
                else:
                    result = transform(batch, rng)
            except Exception as error:
                raise ProcessingError(
                    f"transform failed on the batch of rows {listing(map(str, task.rows))}: "
                    f"{type(error).__name__}: {error}"
                ) from error
            if result is not batch and not isinstance(result, Mapping):
                raise TypeError(f"transform must return the batch, got {type(result).__name__}.")
            batch = batch if result is batch else self.batch_class(result)
        entries = dict(dict.items(batch))
        if self.is_on_threads:  # which go on to the next batch before this one is used
            entries = {k: v if v is values.get(k) else _kept(v) for k, v in entries.items()}
        return entries
