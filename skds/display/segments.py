"""Dividing the rows of tables by the values, or the bins, of some columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BINS, optional_module, whole_number
from skds.columns.checks import dense
from skds.columns.convert import in_memory
from skds.keys import ByKey, Key, KeyLike, Keys, keyify, listing, name_of, show
from skds.meaning import Meaning
from skds.ops.labels import class_columns
from skds.ops.tables import Tables
from skds.skdict import Value
from skds.values import Array, is_float

if TYPE_CHECKING:
    import pandas

Bins: TypeAlias = ArrayLike | ByKey[ArrayLike] | None

# Each row's position among some labels, and those labels.
_Coded: TypeAlias = tuple[Array, Sequence[Value]]


def class_name(code: Value, classes: Sequence[Value]) -> Value:
    """Return the name that a code stands for. Other values stand for themselves."""
    if not classes or code not in range(len(classes)):
        return code
    return f"code {int(code)}" if classes[int(code)] is None else classes[int(code)]


def _loaded(source: Tables, key: Key, value: Value) -> tuple["pandas.Index", Meaning]:
    column, meaning = dense(key, value), source.schema.meaning(key)
    values = in_memory(class_columns({key: column})[key] if column.ndim > 1 else column)
    if values.dtype.names:
        raise ValueError(f"{show(key)} has shape {column.shape}, but by= needs one value a row.")
    is_narrow = is_float(values.dtype) and values.itemsize < 4  # which pandas cannot index
    index = optional_module("pandas", "pandas").Index(values.astype("f4") if is_narrow else values)
    is_zoned = meaning.zone and values.dtype.kind == "M"
    return index.tz_localize("UTC").tz_convert(meaning.zone) if is_zoned else index, meaning


def _by_value(values: "pandas.Index", meaning: Meaning) -> _Coded:
    codes, distinct = values.factorize(sort=True)
    names = [class_name(value, meaning.classes) for value in distinct.tolist()]
    return np.where(codes < 0, len(names), codes), [*names, np.nan]


def _edges(name: Key, values: "pandas.Index", bins: ArrayLike) -> "pandas.Index":
    pandas, kind = optional_module("pandas", "pandas"), values.dtype.kind
    if kind not in "iufmM":
        raise TypeError(f"Bins need numbers or times, but {show(name)} holds {values.dtype}.")
    if np.ndim(bins) == 0:
        count = whole_number("bins", bins, 1, MOST_BINS)
        if kind in "iuf":
            return pandas.Index(np.histogram_bin_edges(values[np.isfinite(values)], count))
        spaced = pandas.date_range if kind == "M" else pandas.timedelta_range
        return spaced(values.min(), values.max(), periods=count + 1)
    edges = {"M": pandas.DatetimeIndex, "m": pandas.TimedeltaIndex}.get(kind, pandas.Index)(bins)
    if kind == "M":
        edges = edges.tz_convert(values.tz) if edges.tz else edges.tz_localize(values.tz)
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"The edges for {show(name)} must be two or more, and rise; got {bins!r}.")
    return edges


def _by_bin(name: Key, tables: list["pandas.Index"], bins: ArrayLike) -> list[_Coded]:
    """Bin all tables alike, as numpy does. Rows below and above the edges are two more bins."""
    interval = optional_module("pandas", "pandas").Interval
    values = tables[0].append(tables[1:])
    edges = _edges(name, values, bins)
    *inner, last = pairwise(ends := edges.tolist())
    # An interval of times cannot reach to infinity.
    low, high = (values.min(), values.max()) if values.dtype.kind in "mM" else (-np.inf, np.inf)
    labels = [
        interval(min(ends[0], low), ends[0], "left"),
        *(interval(*pair, "left") for pair in inner),
        interval(*last, "both"),
        interval(ends[-1], max(ends[-1], high), "right"),
        np.nan,
    ]
    codes = np.full(len(values), len(labels) - 1)
    known = values[is_known := values.notna()]
    starts, bare = (
        np.asarray(i.tz_convert(None) if getattr(i, "tz", None) else i) for i in (edges[:-1], known)
    )
    codes[is_known] = np.searchsorted(starts, bare, "right") + (known > edges[-1])
    return [(own, labels) for own in np.split(codes, np.cumsum(list(map(len, tables)))[:-1])]


class Segments:
    """The segments of the tables of `keys`, which are columns `name`. Gaps are a segment too."""

    def __init__(self, source: Tables, keys: list[Key], name: KeyLike, by: Keys, bins: Bins):
        listed: list[Value] = [] if by is None else by if isinstance(by, list) else [by]
        columns = {
            keyify(n): [_loaded(source, *source.column_beside(key, name, n)) for key in keys]
            for n in listed
        }
        if isinstance(bins, Mapping) or bins is None:
            binned = {keyify(n): edges for n, edges in (bins or {}).items()}
        else:
            measured = [
                n
                for n, ((v, m), *_) in columns.items()
                if v.dtype.kind in "iufmM" and not m.classes
            ]
            if len(measured) != 1:
                raise ValueError(
                    f"bins= needs just one column of numbers or times in by=, which has "
                    f"{listing(map(show, measured)) or 'none'}. For several, pass {{column: bins}}."
                )
            binned = {measured[0]: bins}
        if stray := binned.keys() - columns.keys():
            raise KeyError(f"bins= names {listing(map(show, stray))}. Put that in by= too.")
        coded = [
            _by_bin(n, [values for values, _ in tables], binned[n])
            if n in binned
            else [_by_value(*table) for table in tables]
            for n, tables in columns.items()
        ]
        self.titles = list(map(name_of, columns))
        self._coded = {key: [column[i] for column in coded] for i, key in enumerate(keys)}

    def of(self, key: Key, count: int) -> Iterator[tuple[tuple[Value, ...], Array]]:
        """Yield the labels and the rows of each segment of one table, which has `count` rows."""
        if not (coded := self._coded[key]):
            yield (), np.arange(count)
        elif count:
            order = np.lexsort([codes for codes, _ in reversed(coded)])
            is_last = np.any([np.diff(codes[order]) for codes, _ in coded], axis=0)
            for rows in np.split(order, np.flatnonzero(is_last) + 1):
                yield tuple(labels[codes[rows[0]]] for codes, labels in coded), rows
