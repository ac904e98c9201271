"""Keeping the results of ``process``, in memory or in files."""

import copy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock

from skds.arguments import PathLike
from skds.columns.base import Block, Column, read, run_slices
from skds.columns.items import stacked
from skds.columns.lazy import Computed
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks, read_runs
from skds.engine.fingerprints import digest, source_digest
from skds.engine.options import Options
from skds.engine.pool import Pool
from skds.engine.processing import Process, process_rows
from skds.formats import hdf5
from skds.formats.npy import reading, saving
from skds.io.paths import as_path, workspace
from skds.io.scratch import spill_batches
from skds.keys import Key, key_order, show
from skds.progress import progress
from skds.skdict import Value
from skds.values import Array, holding_all, no_common_type, object_array

_FOLDER = "skds-cache"
_HDF5 = (".h5", ".hdf5")
_FINGERPRINTS: Key = frozenset({"skds-cache-fingerprints"})

_ByEntry = Mapping[Key, Process]
Results = Iterator[dict[Key, list[Block]]]


def cache_for_part(cache: bool | PathLike | None, part: str) -> bool | PathLike | None:
    """A place of its own for one part of a split."""
    if not cache or cache is True:
        return cache
    path = as_path(cache)
    return path.with_stem(f"{path.stem}-{part}") if path.suffix in _HDF5 else path / part


def cached(columns: Mapping[Key, Column], process: _ByEntry, options: Options) -> dict[Key, Column]:
    """For each processed entry, the results of its first rows."""
    keys = sorted(process, key=key_order)
    count = round(len(columns[keys[0]]) * options.cache_fraction)
    if not count:
        return {}
    results = _results(columns, process, count, options)
    if options.cache is None or isinstance(options.cache, bool):
        return _in_memory(keys, results)

    sources = [(show(key), source_digest(columns[key])) for key in keys]

    def fingerprint() -> str:
        return digest((count, sources, _version([process[key] for key in keys], options)))

    entries = _on_disk(as_path(options.cache), fingerprint, (_flat(keys, r) for r in results))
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


def _version(functions: list[Process], options: Options) -> str | int:
    if options.cache_version is not None:
        return options.cache_version
    try:
        return digest(functions)
    except Exception as error:
        raise TypeError(
            f"Cannot tell when process changes, since it uses something opaque ({error}). Pass "
            "cache_version=, and change that whenever the function changes."
        ) from error


def _results(
    columns: Mapping[Key, Column], process: _ByEntry, count: int, options: Options
) -> Results:
    def work(task: tuple[Array, dict[Key, Value]]) -> dict[Key, list[Block]]:
        rows, values = task
        return {key: process_rows(key, func, values[key], rows) for key, func in process.items()}

    def runs() -> Iterator[Array]:
        return (np.arange(run.start, run.stop) for run in run_slices(count, options.batch_size))

    blocks = read_runs([columns[key] for key in process], runs())
    tasks = zip(runs(), (dict(zip(process, own, strict=True)) for own in blocks), strict=True)
    pool = Pool(work, options.workers, options.threads)
    try:
        with progress("Caching", count) as advance:
            for result in pool.map(tasks):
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


def _on_disk(
    path: Path, fingerprint: Callable[[], str], batches: Iterator[dict[Key, Column]]
) -> dict[Key, Value]:
    path = path if path.suffix in _HDF5 else path / _FOLDER
    before = fingerprint()
    if entries := _fresh(path, before):  # needs no lock, so a read-only cache works
        return entries
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if entries := _fresh(path, before):
            return entries

        def stamp() -> dict[Key, Value]:
            # A function that counts its own calls is the same function afterwards.
            return {_FINGERPRINTS: np.array([before, fingerprint()], "S")}

        if path.suffix in _HDF5:
            with workspace(path.parent) as folder:
                hdf5.write_hdf5(spill_batches(batches, folder) | stamp(), path)
        else:
            with saving.appending(path, "_", clean=True, force=True) as appender:
                for batch in batches:
                    appender.append(batch)
            saving.save(stamp(), path, "_", clean=False, force=True)
        return _opened(path)


def _opened(path: Path) -> dict[Key, Value]:
    if path.suffix in _HDF5:
        return dict(hdf5.read_hdf5(path, is_mapped=True)[1])
    return reading.load(path, "_", verify=False, options={"mmap_mode": "r"})[1]


def _fresh(path: Path, fingerprint: str) -> dict[Key, Value] | None:
    try:
        entries = _opened(path)
    except OSError:  # missing or damaged
        return None
    if path.suffix in _HDF5 and _FINGERPRINTS not in entries:
        raise FileExistsError(f"{path} holds data that are no skds cache. Choose another file.")
    return entries if fingerprint.encode() in list(entries.get(_FINGERPRINTS, ())) else None
