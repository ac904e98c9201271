"""Statistics of each entry, gathered in chunks."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, no_rows, row_bytes
from skds.columns.checks import weight_column
from skds.columns.convert import as_column, has_rows, is_sparse
from skds.columns.kinds import items_of
from skds.columns.planning import roots
from skds.columns.reading import chunks
from skds.columns.stored import Refused
from skds.display.grid import Grid, Line
from skds.display.grouping import group_name, grouped
from skds.keys import Key, KeyLike, keyify, name_of, unique_names
from skds.ops.accumulators import Moments, PerKey, accumulate
from skds.ops.tables import Tables
from skds.pickling import public
from skds.progress import Advance, progress
from skds.skdict import SKDict, Value, selected_keys
from skds.values import EXACT_INTEGERS, Array, is_missing, is_real

if TYPE_CHECKING:
    import pandas

_COUNTS = ("rows", "nan", "inf")
_COLUMNS = ["rows", "min", "max", "mean", "std", "nan", "inf", "sum", "effective", "negative"]
_MOST_LINES = 100
# Each pass opens a file's chunks anew, but more columns in a pass leave fewer rows to each call.
_COLUMNS_IN_A_PASS = 64


_Figures = dict[str, float]


class _Numbers:
    """Accumulates the figures of some real values."""

    def __init__(self, items: Array, zeros: int = 0, is_weight: bool = False) -> None:
        """`zeros` counts the further values that sparse rows leave out."""
        values = np.ma.compressed(items)
        self._nan, self._infinite = int(np.ma.count_masked(items)), 0
        if not (is_finite := np.isfinite(values)).all():
            self._nan += int(np.isnan(values).sum())
            self._infinite = int(np.isinf(values).sum())
            values = values[is_finite]
        self._ends: list[float] = [values.min().item(), values.max().item()] if len(values) else []
        # Large integers are measured from the smallest, since floats would round them.
        is_large = values.dtype.kind in "iu" and max(map(abs, [0, *self._ends])) > EXACT_INTEGERS
        self._origin = int(self._ends[0]) if is_large else 0
        self._moments = Moments.of(
            (values - values.min()).astype(np.uint64) if is_large else values
        )
        if zeros:
            self._ends.append(0)
            self._moments.add(np.array([-float(self._origin)]), np.array([zeros]))
        self._is_weight, self._sums = is_weight, np.zeros(3)
        if is_weight:
            wide = values.astype(np.float64)
            self._sums += wide.sum(), wide @ wide, (wide < 0).sum()

    def merge(self, other: Self) -> None:
        self._origin = self._origin if self._ends else other._origin
        self._moments.merge(other._moments, offset=other._origin - self._origin)
        self._ends += other._ends
        self._sums += other._sums
        self._nan, self._infinite = self._nan + other._nan, self._infinite + other._infinite

    def figures(self, rows: int) -> _Figures:
        found: _Figures = {"rows": rows}
        if self._ends:
            found |= {"min": min(self._ends), "max": max(self._ends)}
            found |= {
                "mean": self._origin + float(self._moments.mean),
                "std": float(self._moments.std),
            }
        found |= {"nan": self._nan, "inf": self._infinite}
        if self._is_weight:
            total, squares, negative = self._sums.tolist()
            found |= {"sum": total, "effective": total**2 / squares if squares else 0.0}
            found["negative"] = negative / float(self._moments.weight or 1)
        return found


def _accumulate_numbers(
    columns: Mapping[Key, Column],
    features: Mapping[Key, list[str]],
    weights: Collection[Key],
    advance: Advance,
) -> Mapping[Hashable, _Numbers]:
    """Accumulate real columns of one length in one pass, by their key and feature's number."""

    def of_blocks(*blocks: Block) -> PerKey[_Numbers]:
        numbers: list[tuple[Hashable, _Numbers]] = []
        for key, block in zip(columns, blocks, strict=True):
            items = items_of(block)
            zeros = math.prod(block.shape) - len(items) if is_sparse(block) else 0
            numbers.append(((key, None), _Numbers(items, zeros, key in weights)))
            numbers += [((key, i), _Numbers(items[..., i])) for i in range(len(features[key]))]
        return PerKey(numbers)

    def advance_all(rows: int) -> None:
        advance(rows * len(columns))

    # Only one column at a time is widened to float64.
    sizes = [(row_bytes(column), column.dtype.itemsize) for column in columns.values()]
    widen = max(1, max(16 * row // item for row, item in sizes) // sum(row for row, _ in sizes))
    nothing = of_blocks(*map(no_rows, columns.values()))
    return accumulate(of_blocks, list(columns.values()), nothing, None, advance_all, widen).each


def _in_passes(columns: Mapping[Key, Column]) -> Iterator[dict[Key, Column]]:
    """Yield the real columns that one pass reads together."""
    by_length = defaultdict(list)
    for key, column in columns.items():
        if is_real(column.dtype):
            by_length[len(column)].append((key, column))
    for alike in by_length.values():
        for start in range(0, len(alike), _COLUMNS_IN_A_PASS):
            yield dict(alike[start : start + _COLUMNS_IN_A_PASS])


def _count_gaps(column: Column) -> _Figures:
    """Count the rows of a column that is not real, and its missing values if it can have any."""
    figures: _Figures = {"rows": len(column)}
    if column.dtype.kind in "OTmM":
        figures["nan"] = sum(int(is_missing(items_of(block)).sum()) for (block,) in chunks(column))
    return figures


def _is_refused(value: Value) -> bool:
    return any(isinstance(root, Refused) for root in roots(value))


def describe(source: Tables, weight: KeyLike) -> "Summary":
    data = source.data
    columns = {
        key: as_column(key, value)
        for key, value in data.items()
        if has_rows(value) and not _is_refused(value)
    }
    weights = [] if weight is None else selected_keys(data, weight)
    for key in weights:
        weight_column(key, data[key])
    names = {
        key: [] if is_sparse(column) else source.schema.features_of(key, column.shape)
        for key, column in columns.items()
    }
    numbers: dict[Hashable, _Numbers] = {}
    figures, features = {}, {}
    with progress("Describing", sum(map(len, columns.values()))) as advance:
        for together in _in_passes(columns):
            numbers |= _accumulate_numbers(together, names, weights, advance)
        for key, column in columns.items():
            if is_real(column.dtype):
                figures[key] = numbers[key, None].figures(len(column))
                each = enumerate(names[key])
                features[key] = {name: numbers[key, i].figures(len(column)) for i, name in each}
            else:
                figures[key] = _count_gaps(column)
                advance(len(column))
    return Summary(figures, grouped(source, columns), source.part_tags, features)


def _formatted(name: str, value: float) -> str:
    if name == "negative":
        return f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) and name in _COUNTS else f"{value:.5g}"


@public
class Summary:
    """What `DSS.describe` found. It shows as a table, and a key gives one entry's figures.

    ``min``, ``max``, ``mean`` and ``std`` are unweighted and cover the finite values; ``nan``
    also counts masked values and missing text. Weights have a ``sum``, an ``effective`` sample
    size (the squared sum over the sum of squares) and the share of them that are ``negative``.
    A stacked entry also has a line for each feature, whose name serves as a further tag.

    Examples
    --------
    >>> DSS(w=[1.0, 1.0, -1.0, 3.0]).describe(weight="w")["w"]["negative"]
    0.25
    """

    def __init__(
        self,
        found: Mapping[Key, _Figures],
        groups: Mapping[Key, list[Key]],
        parts: Key,
        features: Mapping[Key, Mapping[str, _Figures]] | None = None,
    ) -> None:
        self._found, self._groups, self._parts = found, groups, parts
        self._features = features or {}

    def _lines(self, key: Key, name: str) -> list[tuple[str, _Figures]]:
        features = self._features.get(key, {}).items()
        return [(name, self._found[key]), *((f"{name}[{own}]", row) for own, row in features)]

    def __getitem__(self, key: KeyLike) -> dict[str, Value]:
        found = dict(self._found)
        if not any(keyify(key) <= own for own in found):
            found |= {k | {n}: row for k, own in self._features.items() for n, row in own.items()}
            if len(matches := [own for own in found if keyify(key) <= own]) == 1:
                return dict(found[matches[0]])
        stored = SKDict((stored, stored) for stored in found)[key]
        if isinstance(stored, SKDict):
            return {name: dict(found[full]) for name, full in stored.pretty.items()}
        return dict(found[stored])

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a ``DataFrame`` with a row for each entry, named as in `pretty`.

        Examples
        --------
        >>> float(DSS(x=[1, 3]).describe().to_pandas().loc["x", "mean"])
        2.0
        """
        used = [name for name in _COLUMNS if any(name in row for row in self._found.values())]
        lines = [own for item in unique_names(self._found).items() for own in self._lines(*item)]
        names, rows = [name for name, _ in lines], [row for _, row in lines]
        return optional_module("pandas", "pandas").DataFrame(rows, names, used)

    def _grid(self) -> Grid:
        grid = Grid("Summary", ["group", "entry", *_COLUMNS], _COLUMNS)
        for group, keys in self._groups.items():
            lines = (line for key in keys for line in self._lines(key, name_of(key - group)))
            for i, (entry, row) in enumerate(lines):
                names = ["" if i else group_name(group, self._parts), entry]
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
