"""What every configuration can name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skds.arguments import whole_number
from skds.columns.base import read
from skds.columns.convert import dense
from skds.config.registry import Bound, register
from skds.keys import key_list
from skds.loader import Loader
from skds.loading.samplers import Buckets, Proportional, Quotas
from skds.loading.transforms import RandomFlip
from skds.ops.parts import table_of
from skds.sets.kinds import DSS, DSSDisk
from skds.storage.reading import open_npy
from skds.storage.scratch import as_path


def _column(data: DSS, name: Any) -> Any:
    return read(dense(*table_of(data).column(name)))


@register("source", "npy")
def _npy(path: str, sep: str = "_", verify: bool = False) -> DSS:
    return DSSDisk.from_npy(path, sep, verify=verify)


@register("source", "npz")
def _npz(path: str, sep: str | None = None) -> DSS:
    return DSS.from_npz(path, sep)


@register("source", "hdf5")
def _hdf5(path: str) -> DSS:
    return DSSDisk.from_hdf5(path)


@register("step", "group")
def _group(data: DSS, key: Any) -> DSS:
    return data[key]


@register("step", "pick")
def _pick(data: DSS, keys: Any = None, where: Mapping[str, Any] | None = None) -> DSS:
    for name, values in (where or {}).items():
        data = data.take(np.isin(_column(data, name), key_list(values)))
    return data if keys is None else data.only(*key_list(keys))


@register("step", "sort")
def _sort(data: DSS, by: Any, descending: bool = False) -> DSS:
    columns = [_column(data, name) for name in reversed(key_list(by))]
    if not descending:
        return data.take(np.lexsort(columns))
    # Reversed twice, so that equal rows keep their order.
    return data.take(data.blen - 1 - np.lexsort([column[::-1] for column in columns])[::-1])


@register("step", "filter")
def _filter(data: DSS, hook: Any) -> DSS:
    mask = np.asarray(Bound("filter", hook)(data))
    if mask.dtype != bool:
        raise TypeError(f"The filter {hook!r} must return booleans, got {mask.dtype}.")
    return data.take(mask)


@register("step", "slice")
def _slice(data: DSS, start: int | None = None, stop: int | None = None, step: int = 1) -> DSS:
    return data.take(slice(start, stop, step))


@register("step", "repeat")
def _repeat(data: DSS, times: int) -> DSS:
    return data.take(np.tile(np.arange(data.blen), whole_number("times", times)))


@register("load", "npy")
def _npy_file(path: Any) -> Any:
    return open_npy(as_path(path))


@register("transform", "flip")
def _flip(batch: DSS, rng: Any, keys: Any, axis: int = 1, probability: float = 0.5) -> DSS:
    return RandomFlip(*key_list(keys), axis=axis, probability=probability)(batch, rng)


_flip.training_only = True  # type: ignore[attr-defined]

register("sampler", "buckets")(Buckets)
register("sampler", "proportional")(Proportional)


@register("sampler", "quotas")
def _quotas(by: Any, counts: Any) -> Quotas:
    return Quotas(by, dict(counts))  # pairs too, since the keys of a TOML table are always text


@register("format", "dataset")
def _dataset(
    loader: Loader, x: Any = None, y: Any = None, w: Any = None, repeat: bool = False
) -> Any:
    return loader.dataset(x=x, y=y, w=w, repeat=repeat)


@register("format", "torch")
def _torch(loader: Loader, device: Any = None, x: Any = None, y: Any = None, w: Any = None) -> Any:
    return loader.torch(device, x=x, y=y, w=w)
