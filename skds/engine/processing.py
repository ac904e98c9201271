"""The stage that runs the user's functions on the rows of a batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from skds.columns.base import Block, is_scipy
from skds.engine.bundles import Batch
from skds.engine.collating import collated, refuse_odd_rows
from skds.engine.images import DecodeImage
from skds.engine.options import Process
from skds.engine.transforms import Transform
from skds.keys import Key, listing, show
from skds.randomness import stream
from skds.skdict import adopting
from skds.values import Array

if TYPE_CHECKING:
    from skds.sets.kinds import DSS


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


def process_rows(key: Key, func: Process, values: Iterable[Block], rows: Array) -> list[object]:
    results = []
    for row, value in zip(rows.tolist(), values, strict=True):
        try:
            results.append(func(value))
        except Exception as error:
            raise ProcessingError(
                f"process failed on row {row} of {show(key)}: {type(error).__name__}: {error}"
            ) from error
    return results


class Task(NamedTuple):
    """One batch on its way to be processed."""

    rows: Array
    place: tuple[int, ...]  # in the run, which decides its random numbers
    values: Batch
    # The results that a cache holds already, by entry and by place in the batch.
    cached: Mapping[Key, Mapping[int, object]]
    is_stand_in: bool = False


@dataclass
class Processing:
    """Everything that a worker needs. It holds none of the source's rows."""

    batch_class: "type[DSS]"
    process: dict[Key, Process]
    transforms: list[Transform]
    padded: list[Key]
    seed: int = 0

    def __call__(self, task: Task) -> Batch:
        batch = task.values
        if self.process:
            batch = batch | {
                key: collated(self._items(task, key), task.rows) for key in self.process
            }
            for key, func in self.process.items() if not self.transforms else ():
                if isinstance(func, DecodeImage) and key not in self.padded:
                    refuse_odd_rows(key, batch[key])
        if self.transforms:
            batch = self._transformed(batch, task)
        return {key: values[:0] for key, values in batch.items()} if task.is_stand_in else batch

    def _items(self, task: Task, key: Key) -> list[object]:
        rows, cached = task.rows, task.cached.get(key, {})
        places = [place for place in range(len(rows)) if place not in cached]
        block = task.values[key]
        values = (
            (block[[place]] for place in places) if is_scipy(block) else (block[i] for i in places)
        )
        fresh = iter(process_rows(key, self.process[key], values, rows[places]))
        return [cached[place] if place in cached else next(fresh) for place in range(len(rows))]

    def _transformed(self, values: Batch, task: Task) -> Batch:
        rng = stream(self.seed, *task.place)
        batch = adopting(self.batch_class, values)
        for transform in self.transforms:
            try:
                result = transform(batch, rng)
            except Exception as error:
                raise ProcessingError(
                    f"transform failed on the batch of rows {listing(map(str, task.rows))}: "
                    f"{type(error).__name__}: {error}"
                ) from error
            if result is not batch and not isinstance(result, Mapping):
                raise TypeError(f"transform must return the batch, got {type(result).__name__}.")
            batch = batch if result is batch else self.batch_class(result)
        return dict(dict.items(batch))
