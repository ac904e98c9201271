"""Running the user's functions on the rows of a batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skds.columns.base import Array
from skds.columns.convert import stacked
from skds.columns.ragged import Ragged
from skds.keys import Key, listing, show
from skds.loading.gather import Batch
from skds.loading.schedule import Job
from skds.loading.transforms import Transform
from skds.randomness import stream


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


def collated(items: Sequence[Any]) -> Any:
    array = stacked(items)
    return list(items) if array is None else array


def float_type(dtype: Any) -> np.dtype[Any] | None:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise TypeError(f"cast_floats must be a float type such as 'float32', got {dtype!r}.")
    return None if dtype is None else np.dtype(dtype)


def with_floats(values: Any, dtype: np.dtype[Any] | None) -> Any:
    if dtype is None:
        return values
    if isinstance(values, list):
        return [with_floats(item, dtype) for item in values]
    if isinstance(values, Ragged):
        return values._with_values(with_floats(values.values, dtype))
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    return values.astype(dtype, copy=False) if is_float else values


def process_rows(
    key: Key, func: Callable[[Any], Any], values: Iterable[Any], rows: Array
) -> list[Any]:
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
    """One gathered batch on its way to be processed."""

    job: Job
    values: Batch
    # The results that a cache holds already, by entry and by place in the batch.
    cached: Mapping[Key, Mapping[int, Any]]
    is_stand_in: bool


@dataclass
class Processing:
    """Everything that a worker needs. It holds none of the source's rows."""

    batch_class: Any
    process: dict[Key, Callable[[Any], Any]]
    transforms: list[Transform]
    floats: np.dtype[Any] | None
    seed: int = 0

    def __call__(self, task: Task) -> Batch:
        batch = task.values | {key: collated(self._items(task, key)) for key in self.process}
        if self.transforms:
            batch = self._transformed(batch, task.job)
        if task.is_stand_in:
            batch = {key: values[:0] for key, values in batch.items()}
        return {key: with_floats(values, self.floats) for key, values in batch.items()}

    def _items(self, task: Task, key: Key) -> list[Any]:
        rows, cached = task.job.rows, task.cached.get(key, {})
        places = [place for place in range(len(rows)) if place not in cached]
        values = (task.values[key][place] for place in places)
        fresh = iter(process_rows(key, self.process[key], values, rows[places]))
        return [cached[place] if place in cached else next(fresh) for place in range(len(rows))]

    def _transformed(self, values: Batch, job: Job) -> Batch:
        rng = stream(self.seed, *job.place)
        batch = self.batch_class._adopting(values)
        for transform in self.transforms:
            try:
                batch = transform(batch, rng)
            except Exception as error:
                raise ProcessingError(
                    f"transform failed on the batch of rows {listing(map(str, job.rows))}: "
                    f"{type(error).__name__}: {error}"
                ) from error
            if not isinstance(batch, Mapping):
                raise TypeError(f"transform must return the batch, got {type(batch).__name__}.")
            batch = self.batch_class(batch)
        return dict(batch.items())
