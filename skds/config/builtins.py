"""What every configuration can name."""

import inspect
from collections.abc import Callable, Mapping
from datetime import UTC, date
from functools import partial
from itertools import chain
from numbers import Real

import numpy as np

from skds.arguments import whole_number
from skds.columns.convert import as_column
from skds.columns.reading import chunks
from skds.config.registry import Bound, register
from skds.engine.orders.samplers import Buckets, ByLength, Proportional, Quotas
from skds.engine.transforms import RandomFlip, training_only
from skds.io.npy_file import load_npy_file
from skds.io.paths import as_path
from skds.keys import KeyLike, Keys, key_list
from skds.loader import Loader
from skds.recipe import Recipe
from skds.sets.kinds import DSS, DSSDisk
from skds.skdict import Value
from skds.values import Array, may_be_text

_MOST_REPEATED = 2_000_000_000  # rows


def _with_options_of(func: Callable[..., Value], first: str) -> Callable[..., Value]:
    """Give a function's own options to configurations, with the first under another name."""

    def call(**options: object) -> Value:
        return func(options.pop(first), **options)

    head, *others = inspect.signature(func).parameters.values()
    # Options that are passed on, such as allow_pickle, would let a configuration run code.
    named = [option for option in others if option.kind is not option.VAR_KEYWORD]
    head = head.replace(name=first, kind=head.POSITIONAL_OR_KEYWORD)
    vars(call)["__signature__"] = inspect.Signature([head, *named])
    return call


register("source", "open")(_with_options_of(DSS.open, "path"))
register("source", "npy")(_with_options_of(DSSDisk.from_npy, "path"))
register("source", "npz")(_with_options_of(DSS.from_npz, "path"))
register("source", "hdf5")(_with_options_of(DSSDisk.from_hdf5, "path"))


@register("step", "group")
def _group(data: DSS, key: KeyLike) -> DSS:
    return data[key]


@register("step", "pick")
def _pick(data: DSS, keys: Keys = None, where: Mapping[str, Keys] | None = None) -> DSS:
    for name, values in (where or {}).items():
        wanted = _present(data, name, key_list(values))
        data = data.filter(partial(np.isin, test_elements=wanted), name)
    return data if keys is None else data.only(*key_list(keys))


def _present(data: DSS, name: str, values: list[Value]) -> Array:
    """Return the values that are picked as an array, and refuse any that no row has."""
    columns = [as_column(key, data[key]) for key in data if name in key]
    if not columns or not values:
        return np.array(values)
    dtype = columns[0].dtype
    plain = [
        v.astimezone(UTC).replace(tzinfo=None) if getattr(v, "tzinfo", None) else v for v in values
    ]
    fitting = (str, date) if dtype.kind == "M" else (str,) if may_be_text(dtype) else (Real,)
    if odd := [v for v in values if not isinstance(v, fitting) and dtype.kind != "O"]:
        raise ValueError(f"pick cannot find {odd[0]!r} in {name!r}, which holds {dtype}.")
    wanted = np.array(plain, {"M": np.dtype("M8"), "f": dtype, "O": dtype}.get(dtype.kind))
    is_found = np.zeros(len(wanted), bool)
    for (block,) in chain.from_iterable(map(chunks, columns)):
        if (is_found := is_found | np.isin(wanted, block)).all():
            return wanted
    raise ValueError(
        f"pick finds no row whose {name!r} is {values[is_found.argmin()]!r}. Check the value, or "
        "leave it out."
    )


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
    batch: DSS,
    rng: np.random.Generator,
    keys: Keys = (),
    axis: int | None = None,
    probability: float = 0.5,
) -> Value:
    return RandomFlip(*key_list(keys), axis=axis, probability=probability)(batch, rng)


register("transform", "flip")(training_only(_flip))
register("sampler", "buckets")(Buckets)
register("sampler", "proportional")(Proportional)
register("sampler", "by_length")(_with_options_of(ByLength, "by"))  # as "name" is taken
register("format", "dataset")(Loader.dataset)
register("format", "torch")(Loader.torch)


@register("sampler", "quotas")
def _quotas(by: KeyLike, counts: Value) -> Quotas:
    return Quotas(by, dict(counts))  # pairs too, since the keys of a TOML table are always text
