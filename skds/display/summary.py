"""Statistics of each entry, gathered in chunks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Column
from skds.columns.checks import weight_column
from skds.columns.convert import as_column, has_rows
from skds.columns.kinds import items_of
from skds.columns.reading import chunks
from skds.display.grid import Grid, Line
from skds.display.grouping import facts_of, group_name, grouped
from skds.keys import Key, KeyLike, name_of, unique_names
from skds.ops.moments import Moments
from skds.ops.tables import Tables
from skds.progress import Advance, progress
from skds.skdict import SKDict, Value, selected_keys
from skds.values import is_missing, is_real

if TYPE_CHECKING:
    import pandas

_COUNTS = ("rows", "nan", "inf")
_COLUMNS = ["rows", "min", "max", "mean", "std", "nan", "inf", "sum", "effective", "negative"]
_MOST_LINES = 100


def _statistics(column: Column, is_weight: bool, advance: Advance) -> dict[str, float]:
    found: dict[str, float] = {"rows": len(column)}
    if not is_real(column.dtype):
        if column.dtype.kind in "OTmM":
            found["nan"] = sum(int(is_missing(items_of(b)).sum()) for (b,) in chunks(column))
        advance(len(column))
        return found
    moments, ends, nan, infinite = Moments(), [], 0, 0
    sums = np.zeros(3)
    for (block,) in chunks(column, widen=max(1, 16 // column.dtype.itemsize)):
        values = np.ma.compressed(items_of(block))
        nan += np.ma.count_masked(items_of(block))
        if not (is_finite := np.isfinite(values)).all():
            nan, infinite = nan + np.isnan(values).sum(), infinite + np.isinf(values).sum()
            values = values[is_finite]
        if len(values):
            ends += [values.min().item(), values.max().item()]
            moments.add(values)
        if is_weight:
            wide = values.astype(np.float64)
            sums += wide.sum(), wide @ wide, (wide < 0).sum()
        advance(len(block))
    if ends:
        spread = float(moments.std)
        found |= {"min": min(ends), "max": max(ends), "mean": float(moments.mean), "std": spread}
    found |= {"nan": int(nan), "inf": int(infinite)}
    if is_weight:
        total, squares, negative = sums.tolist()
        effective = total**2 / squares if squares else 0.0
        found |= {
            "sum": total,
            "effective": effective,
            "negative": negative / float(moments.weight or 1),
        }
    return found


def describe(source: Tables, weight: KeyLike) -> "Summary":
    data = source.data
    columns = {key: as_column(key, value) for key, value in data.items() if has_rows(value)}
    weights = [] if weight is None else selected_keys(data, weight)
    for key in weights:
        weight_column(key, data[key])
    with progress("Describing", sum(map(len, columns.values()))) as advance:
        found = {key: _statistics(c, key in weights, advance) for key, c in columns.items()}
    groups = grouped({key: facts_of(column) for key, column in columns.items()}, source.parts)
    return Summary(found, groups, source.parts.tags)


def _formatted(name: str, value: float) -> str:
    if name == "negative":
        return f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) and name in _COUNTS else f"{value:.5g}"


class Summary:
    """What `DSS.describe` found. It shows as a table, and a key gives one entry's figures.

    ``min``, ``max``, ``mean`` and ``std`` are unweighted and cover the finite values; ``nan``
    also counts masked values and missing text. Weights have a ``sum``, an ``effective`` sample
    size (the squared sum over the sum of squares) and the share of them that are ``negative``.

    Examples
    --------
    >>> DSS(w=[1.0, 1.0, -1.0, 3.0]).describe(weight="w")["w"]["negative"]
    0.25
    """

    def __init__(
        self, found: Mapping[Key, dict[str, float]], groups: Mapping[Key, list[Key]], parts: Key
    ) -> None:
        self._found, self._groups, self._parts = found, groups, parts

    def __getitem__(self, key: KeyLike) -> dict[str, Value]:
        stored = SKDict((stored, stored) for stored in self._found)[key]
        if isinstance(stored, SKDict):
            return {name: dict(self._found[full]) for name, full in stored.pretty.items()}
        return dict(self._found[stored])

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a ``DataFrame`` with a row for each entry, named as in `pretty`.

        Examples
        --------
        >>> float(DSS(x=[1, 3]).describe().to_pandas().loc["x", "mean"])
        2.0
        """
        used = [name for name in _COLUMNS if any(name in row for row in self._found.values())]
        names = list(unique_names(self._found).values())
        return optional_module("pandas", "pandas").DataFrame(self._found.values(), names, used)

    def _grid(self) -> Grid:
        grid = Grid("Summary", ["group", "entry", *_COLUMNS], _COLUMNS)
        for group, keys in self._groups.items():
            for i, key in enumerate(keys):
                row = self._found[key]
                names = ["" if i else group_name(group, self._parts), name_of(key - group)]
                cells = [_formatted(name, row[name]) if name in row else "" for name in _COLUMNS]
                grid.lines.append(
                    Line(names + cells, not i, bool(row.get("nan") or row.get("inf")))
                )
        if (hidden := len(grid.lines) - _MOST_LINES) > 0:
            grid.lines[_MOST_LINES:] = [Line(["", f"{hidden:,} more: see to_pandas()"], True)]
        return grid

    def __repr__(self) -> str:
        return self._grid().text()

    def _repr_html_(self) -> str:
        return self._grid().html()
