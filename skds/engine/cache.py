"""Keeping the results of ``process``, in memory or in files."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np

from skds.arguments import PathLike
from skds.columns.base import Block, Column, read, run_slices
from skds.columns.items import stacked
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks, read_runs
from skds.engine.cache_store import HDF5_SUFFIXES, CacheStore
from skds.engine.fingerprints.functions import function_digest
from skds.engine.fingerprints.libraries import Opaque, environment
from skds.engine.fingerprints.values import digest
from skds.engine.fingerprints.views import values_digest
from skds.engine.opened_files import Opened, report, watching
from skds.engine.options import Options
from skds.engine.pool import Pool
from skds.engine.processing import Process, process_rows
from skds.formats.hdf5_writing import write_hdf5
from skds.formats.npy import saving
from skds.io.paths import as_path, workspace
from skds.io.scratch import spill_batches
from skds.keys import Key, key_order, show
from skds.migrations.caches import CACHE_STAMP
from skds.progress import progress
from skds.skdict import Value
from skds.values import Array, holding_all, no_common_type, object_array

_FOLDER = "skds-cache"

_ByEntry = Mapping[Key, Process]
Results = Iterator[dict[Key, list[Block]]]


def cache_for_part(cache: bool | PathLike | None, part: str) -> bool | PathLike | None:
    """A place of its own for one part of a split."""
    if not cache or cache is True:
        return cache
    path = as_path(cache)
    return path.with_stem(f"{path.stem}-{part}") if path.suffix in HDF5_SUFFIXES else path / part


def cached(columns: Mapping[Key, Column], process: _ByEntry, options: Options) -> dict[Key, Column]:
    """For each processed entry, the results of its first rows."""
    keys = sorted(process, key=key_order)
    count = round(len(columns[keys[0]]) * options.cache_fraction)
    if not count:
        return {}
    results = _results(columns, process, count, options)
    if options.cache is None or isinstance(options.cache, bool):
        return _in_memory(keys, results)

    path, version = as_path(options.cache), options.cache_version
    path = path if path.suffix in HDF5_SUFFIXES else path / _FOLDER
    store = CacheStore(path, _is_cache_key, always_verifies=True)
    hashed = function_digest if version is None else digest

    def fingerprint() -> str:
        functions = [hashed(process[key]) for key in keys] if version is None else version
        return digest((count, sources, functions, environment()))

    def later_fingerprint() -> str:
        with suppress(Opaque):
            return fingerprint()
        return before

    try:
        sources = [(key, values_digest(columns[key], hashed)) for key in keys]
        before = fingerprint()
    except Opaque as error:
        raise error.asking_for("cache_version", "what process gives") from error.__cause__
    write = partial(_write, (_flat(keys, result) for result in results))
    entries: dict[Key, Value] = store.get(before, write, version is None, later_fingerprint).entries
    return {
        key: _restored(entries[frozenset({i, "values"})], entries[frozenset({i, "shapes"})])
        for i, key in enumerate(keys)
    }


def cached_rows(cache: Mapping[Key, Column], rows: Array) -> dict[Key, dict[int, object]]:
    """The results that a cache has for a batch, by entry and by place in the batch."""
    known = {}
    for key, column in cache.items():
        places = np.flatnonzero(rows < len(column))
        items = map(copy.deepcopy, read(column, rows[places]))  # A caller may change its batch.
        known[key] = dict(zip(places.tolist(), items, strict=True))
    return known


def _results(
    columns: Mapping[Key, Column], process: _ByEntry, count: int, options: Options
) -> Results:
    is_in_worker = bool(options.workers)

    def work(task: tuple[Array, dict[Key, Value]]) -> tuple[dict[Key, list[Block]], Opened]:
        rows, values = task
        with ExitStack() as stack:
            # The calling process sees the files of its threads, but not those of workers.
            opened = stack.enter_context(watching()) if is_in_worker else {}
            result = {key: process_rows(key, f, values[key], rows) for key, f in process.items()}
        return result, opened

    def runs() -> Iterator[Array]:
        return (np.arange(run.start, run.stop) for run in run_slices(count, options.batch_size))

    blocks = read_runs([columns[key] for key in process], runs())
    tasks = zip(runs(), (dict(zip(process, own, strict=True)) for own in blocks), strict=True)
    pool = Pool(work, options.workers, options.threads)
    try:
        with progress("Caching", count) as advance:
            for result, opened in pool.map(tasks):
                report(opened)
                yield result
                advance(len(next(iter(result.values()))))
    finally:
        pool.close()


def _in_memory(keys: list[Key], results: Results) -> dict[Key, Column]:
    items: dict[Key, list[Block]] = {key: [] for key in keys}
    for result in results:
        for key in keys:
            items[key] += result[key]
    arrays = {key: stacked(items[key]) for key in keys}
    return {key: object_array(items[key]) if a is None else a for key, a in arrays.items()}


def _as_row(item: Block) -> Array | None:
    array = stacked([item])
    return object_array([item]) if array is None and isinstance(item, str | bytes) else array


def _flat(keys: list[Key], result: Mapping[Key, list[Block]]) -> dict[Key, Column]:
    """Results of any shapes as flat values and those shapes, which npy can hold."""
    entries: dict[Key, Column] = {}
    for i, key in enumerate(keys):
        arrays = [array for array in map(_as_row, result[key]) if array is not None]
        if len(arrays) < len(result[key]) or len({array.ndim for array in arrays}) > 1:
            raise TypeError(
                "A cache file holds arrays with one number of axes, but process gave something "
                f"else for {show(key)}. Return arrays, or use cache=True."
            )
        if holding_all(arrays) is None:
            raise no_common_type(key, {f"a row of {array.dtype}": array.dtype for array in arrays})
        entries[frozenset({i, "values"})] = Ragged.from_rows([array.ravel() for array in arrays])
        entries[frozenset({i, "shapes"})] = np.array([array.shape for array in arrays])
    return entries


def _restored(flat: Ragged, shapes: Array) -> Column:
    if all((block == shapes[0]).all() for (block,) in chunks(shapes)):
        return read(flat).values.reshape(len(shapes), *shapes[0, 1:])
    return Computed(_reshaped, flat, shapes)


def _reshaped(flat: Ragged, shapes: Array) -> Array:
    return object_array([row.reshape(shape[1:]) for row, shape in zip(flat, shapes, strict=True)])


def _is_cache_key(key: Key) -> bool:
    numbers = key - {"values", "shapes"}
    return key == CACHE_STAMP or (len(key) == 2 and [type(tag) for tag in numbers] == [int])


def _write(batches: Iterator[dict[Key, Column]], path: Path) -> None:
    if path.suffix in HDF5_SUFFIXES:
        with workspace(path.parent) as folder:
            write_hdf5(spill_batches(batches, folder), path, is_mappable=True)
    else:
        with saving.appending(path, "_", clean=True, force=True) as appender:
            for batch in batches:
                appender.append(batch)
