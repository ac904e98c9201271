"""Pickles for a worker, which may hold the credentials that all other pickles leave out."""

import io
from collections import ChainMap
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

Reducer = Callable[[Any], tuple[Any, ...]]

_reducers: dict[type, Reducer] = {}


class _WorkerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = ChainMap(_reducers, cloudpickle.Pickler.dispatch_table)  # noqa: RUF012


def reduce_for_workers(cls: type, reducer: Reducer) -> None:
    """Pickle `cls` by `reducer` in `pickled_for_worker`, and in all that multiprocessing sends."""
    _reducers[cls] = reducer
    ForkingPickler.register(cls, reducer)


def pickled_for_worker(value: object) -> bytes:
    """Pickle `value` as cloudpickle does. The result must never be stored."""
    file = io.BytesIO()
    _WorkerPickler(file).dump(value)
    return file.getvalue()
