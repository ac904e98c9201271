"""The one checked way to convert, join and compare plain arrays."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skds.keys import Key, listing, show

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

OBJECT: DType = np.dtype(object)
_MOST_PADDED_BYTES = 1 << 20
_MOST_PADDING = 16
EXACT_INTEGERS = 2**53  # From here on, float64 cannot tell all of them apart.


def object_array(items: Iterable[object]) -> Array:
    return np.fromiter(items, dtype=object)


def is_extension(dtype: DType) -> bool:
    """Whether this is one of the small types that Keras takes from ml_dtypes, such as bfloat16."""
    return dtype.type.__module__ == "ml_dtypes"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name if is_extension(dtype) else dtype.kind == "f"


def is_real(dtype: DType) -> bool:
    return plain_type(dtype).kind in "biuf"


def may_be_text(dtype: DType) -> bool:
    """Whether this is a type of text, or of objects, which only their values tell from text."""
    return dtype.kind in "OSTU"


def plain_type(dtype: DType) -> DType:
    """A type of numpy's own that holds every value of this one."""
    if not is_extension(dtype):
        return dtype
    return np.dtype("int8" if "int" in dtype.name else "f4" if is_float(dtype) else "c8")


def is_missing(values: Array) -> Array:
    if values.dtype.kind in "OT":
        found = [item is None or _is_gap(item) for item in values.ravel().tolist()]
        return np.array(found, bool).reshape(values.shape)
    return values != values


def _is_gap(item: object) -> bool:
    if isinstance(item, float | np.generic):
        return bool(item != item)
    return type(item).__name__ in ("NAType", "NaTType")  # of pandas


def is_wasteful(padded_bytes: int, needed_bytes: int) -> bool:
    """Whether text of one width would be nearly all padding."""
    return padded_bytes > max(_MOST_PADDED_BYTES, _MOST_PADDING * needed_bytes)


def always_holds(target: DType, source: DType) -> bool:
    """Whether `target` holds every value of `source`. numpy's "safe" rounds large integers."""
    if target in (source, OBJECT):
        return True
    if is_extension(target) or source.kind in "mM" or target.kind in "mM":
        return False
    source = plain_type(source)
    if source.kind in "iu" and target.kind in "fc":
        return np.iinfo(source).bits <= np.finfo(target).nmant + 1
    return _family(source) == _family(target) and bool(np.can_cast(source, target))


def _cast(values: Array, dtype: DType) -> Array:
    if dtype == OBJECT and values.dtype.kind in "mM":  # astype would give integers
        return object_array(values.flat).reshape(values.shape)
    if values.dtype != dtype and is_extension(values.dtype):
        values = values.astype(plain_type(values.dtype))
    if values.dtype.kind == "c" and is_real(dtype):
        values = values.real
    with np.errstate(all="ignore"):
        return values.astype(dtype, copy=False)


def changed_by(values: Array, dtype: DType) -> Array:
    """Those of `values` that `dtype` does not hold."""
    if always_holds(dtype, values.dtype):
        return values.ravel()[:0]
    try:
        result = _cast(values, dtype)
        back = _cast(result, values.dtype)
    except (TypeError, ValueError, OverflowError):
        return values.ravel()
    is_kept = (back == values) | (is_missing(values) & is_missing(result))
    if is_real(values.dtype) and is_real(dtype):
        # An integer that wraps round, or that a float rounds past its range, can come back.
        wide, wide_result = _cast(values, np.dtype(float)), _cast(result, np.dtype(float))
        is_kept &= (wide < 0) == (wide_result < 0)
        for whole, other in ((values.dtype, dtype), (dtype, values.dtype)):
            if whole.kind in "iu" and is_float(other):
                is_kept &= np.maximum(wide, wide_result) < float(np.iinfo(whole).max + 1)
    return values[~is_kept]


def converted(what: str, values: Array, dtype: DType) -> Array:
    """`values` as `dtype`, with none of them changed."""
    if values.dtype == dtype:
        return values
    if len(changed := changed_by(values, dtype)):
        raise ValueError(
            f"{what} holds {changed[0]}, which does not fit {dtype}. Choose a type that holds it, "
            "or convert it yourself with astype()."
        )
    return _cast(values, dtype)


def in_table_unit(what: str, times: Array) -> Array:
    """Times in one of the four units that pandas and Arrow have."""
    unit = np.datetime_data(times.dtype)[0]
    if times.dtype.kind == "m" and unit in ("Y", "M"):
        raise ValueError(f"{what} counts months or years, which have no one length. Use integers.")
    own = unit if unit in ("ms", "us", "ns") else "ns" if unit in ("ps", "fs", "as") else "s"
    return converted(what, times, np.dtype(f"{times.dtype.kind}8[{own}]"))


def rounded(what: str, values: Array, dtype: DType) -> Array:
    """`values` as a `dtype` that was asked for. Floats may lose digits, but not their range."""
    if not (is_float(dtype) and is_real(values.dtype)) or always_holds(dtype, values.dtype):
        return converted(what, values, dtype)
    result = _cast(values, dtype)
    if not np.isfinite(result).all():
        lost = values[np.isfinite(values) & ~np.isfinite(result)]
        if len(lost):
            raise ValueError(f"{what} reaches {lost[0]}, beyond {dtype}. Use a wider float type.")
    return result


def _family(dtype: DType) -> str:
    kind = plain_type(dtype).kind
    return "number" if kind in "biufc" else "U" if kind == "T" else kind


def common_types(dtypes: Iterable[DType]) -> list[DType]:
    """The types that might hold the values of all `dtypes`, the usual one first."""
    distinct = list(dict.fromkeys(dtypes))
    families = set(map(_family, distinct))
    if len(distinct) == 1:
        return distinct
    if "V" in families or (len(families) > 1 and "O" not in families):
        return []
    found = []
    with suppress(TypeError, OverflowError):  # such as months beside days
        found.append(np.result_type(*map(plain_type, distinct)))
    if families == {"number"}:
        is_whole = all(plain_type(dtype).kind in "biu" for dtype in distinct)
        usual = [] if is_whole and found[0].kind == "f" else found
        return [*usual, np.dtype("int64"), np.dtype("uint64")]
    if families == {"U"} and any(dtype.kind == "T" for dtype in distinct):
        return [*found, OBJECT]
    return found + distinct if found and families <= {"m", "M"} else found


def no_common_type(key: Key, dtypes: Mapping[str, DType]) -> TypeError:
    examples = {dtype: name for name, dtype in reversed(list(dtypes.items()))}
    found = listing(f"{dtype} in {name}" for dtype, name in reversed(examples.items()))
    return TypeError(
        f"{show(key)} has no common type that keeps every value: {found}. Convert them with "
        "astype()."
    )


def holding_all(arrays: Iterable[Array]) -> DType | None:
    """A type that holds every value of `arrays`. One with no values has no say."""
    arrays = list(arrays)
    filled = [array for array in arrays if array.size] or arrays[:1]
    for dtype in common_types(array.dtype for array in filled):
        if not any(len(changed_by(array, dtype)) for array in filled):
            return dtype
    return None


def joined(key: Key, named: Mapping[str, Array]) -> Array:
    """Arrays end to end."""
    dtype = holding_all(named.values())
    if dtype is None:
        raise no_common_type(key, {name: array.dtype for name, array in named.items()})
    return np.concatenate([_cast(array, dtype) for array in named.values()])


def same_value(a: Any, b: Any) -> bool:
    """Equality of any two entries, in which missing values are equal to each other."""
    if a is b:
        return True
    if any(None in getattr(value, "shape", ()) for value in (a, b)):  # ragged
        return same_value(*(v.tolist() if hasattr(v, "tolist") else v for v in (a, b)))
    if hasattr(a, "__array__") or hasattr(b, "__array__"):
        return _same_array(np.asanyarray(a), np.asanyarray(b))
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(same_value, a, b))
    if isinstance(a, float) and isinstance(b, float) and math.isnan(a):
        return math.isnan(b)
    return bool(a == b)


def _same_array(a: Array, b: Array) -> bool:
    if a.shape != b.shape or (_family(a.dtype) == "V") != (_family(b.dtype) == "V"):
        return False
    if a.dtype.hasobject or b.dtype.hasobject:
        return same_value(a.tolist(), b.tolist())
    if a.dtype != b.dtype and _family(a.dtype) == _family(b.dtype) == "number":
        dtype = holding_all([a, b])  # numpy would compare large integers as floats
        if dtype is None:
            return False
        a, b = _cast(a, dtype), _cast(b, dtype)
    return bool(np.all((a == b) | ((a != a) & (b != b))))
