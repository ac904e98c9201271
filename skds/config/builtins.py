"""What every configuration can name."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import whole_number
from skds.config.registry import Bound, register
from skds.engine.orders.samplers import Buckets, ByLength, Proportional, Quotas
from skds.engine.transforms import RandomFlip, training_only
from skds.export.layout import Selector
from skds.export.pytorch import TorchBatches
from skds.formats.base import Missing
from skds.formats.finding import FormatName
from skds.formats.opening import Locations
from skds.io.npy_file import load_npy_file
from skds.io.paths import as_path
from skds.keys import KeyLike, Keys, key_list
from skds.loader import Loader
from skds.recipe import Recipe
from skds.sets.kinds import DSS, DSSDisk
from skds.skdict import Value
from skds.values import Array

if TYPE_CHECKING:
    from tensorflow.data import Dataset


_MOST_REPEATED = 2_000_000_000  # rows


@register("source", "open")
def _open(
    path: Locations,
    columns: Keys = None,
    format: FormatName | None = None,
    origin: bool = False,
    missing: Missing = "error",
    cache: str | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, object] | None = None,
) -> DSS:
    return DSS.open(
        path,
        columns=columns,
        format=format,
        origin=origin,
        missing=missing,
        cache=cache,
        cache_bytes=cache_bytes,
        storage_options=storage_options,
    )


@register("source", "npy")
def _npy(path: str, sep: str = "_", verify: bool | None = None) -> DSS:
    return DSSDisk.from_npy(path, sep, verify=verify)


@register("source", "npz")
def _npz(path: str, sep: str | None = None) -> DSS:
    return DSS.from_npz(path, sep)


@register("source", "hdf5")
def _hdf5(path: str) -> DSS:
    return DSSDisk.from_hdf5(path)


@register("step", "group")
def _group(data: DSS, key: KeyLike) -> DSS:
    return data[key]


@register("step", "pick")
def _pick(data: DSS, keys: Keys = None, where: Mapping[str, Keys] | None = None) -> DSS:
    for name, values in (where or {}).items():
        data = data.filter(partial(np.isin, test_elements=np.array(key_list(values))), name)
    return data if keys is None else data.only(*key_list(keys))


@register("step", "sort")
def _sort(data: DSS, by: Keys, descending: bool = False) -> DSS:
    return data.sort(key_list(by), descending)


@register("step", "filter")
def _filter(data: DSS, hook: object, columns: Keys = None) -> DSS:
    """Without `columns`, the hook gets the whole set."""
    if columns is not None:
        return data.filter(Bound("filter", hook), *key_list(columns))
    mask = np.asarray(Bound("filter", hook)(data))
    if mask.dtype != bool:
        raise TypeError(f"The filter {hook!r} must return booleans, got {mask.dtype}.")
    return data.take(mask)


@register("step", "recipe")
def _recipe(data: DSS, path: str) -> DSS:
    return Recipe.load(path)(data)


@register("step", "slice")
def _slice(data: DSS, start: int | None = None, stop: int | None = None, step: int = 1) -> DSS:
    return data.take(slice(start, stop, step))


@register("step", "repeat")
def _repeat(data: DSS, times: int) -> DSS:
    times = whole_number("times", times, 1, _MOST_REPEATED // max(1, data.blen))
    return data.take(np.tile(np.arange(data.blen), times))


@register("load", "npy")
def _npy_file(path: str) -> Array:
    return load_npy_file(as_path(path), {})


def _flip(
    batch: DSS, rng: np.random.Generator, keys: Keys = (), axis: int = 1, probability: float = 0.5
) -> Value:
    return RandomFlip(*key_list(keys), axis=axis, probability=probability)(batch, rng)


register("transform", "flip")(training_only(_flip))
register("sampler", "buckets")(Buckets)
register("sampler", "proportional")(Proportional)


@register("sampler", "by_length")
def _by_length(by: KeyLike) -> ByLength:
    return ByLength(by)  # since "name" is taken, for the sampler itself


@register("sampler", "quotas")
def _quotas(by: KeyLike, counts: Value) -> Quotas:
    return Quotas(by, dict(counts))  # pairs too, since the keys of a TOML table are always text


@register("format", "dataset")
def _dataset(
    loader: Loader[DSS],
    x: Selector = None,
    y: Selector = None,
    w: Selector = None,
    repeat: bool = False,
) -> "Dataset":
    return loader.dataset(x=x, y=y, w=w, repeat=repeat)


@register("format", "torch")
def _torch(
    loader: Loader[DSS],
    device: str | None = None,
    x: Selector = None,
    y: Selector = None,
    w: Selector = None,
) -> TorchBatches:
    return loader.torch(device, x=x, y=y, w=w)
