"""Adding the columns of a side table to each row, by its key."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from skds.columns.base import Block, Column, is_ragged, no_rows, read
from skds.columns.checks import dense, refuse_mask, refuse_sparse
from skds.columns.indexed import Hold, Indexed
from skds.columns.items import with_gaps
from skds.columns.joining import joined
from skds.columns.kinds import items_of, kind_of, map_items
from skds.columns.lazy import Computed
from skds.columns.planning import chunked_bytes
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.reading import chunks
from skds.keys import EVERYTHING, ByKey, Key, KeyLike, Keys, keyify, listing, name_list, show
from skds.lineage import LookBack
from skds.meaning import ClassName, Meaning
from skds.ops.drafts import Draft, Result
from skds.ops.labels import factorize
from skds.ops.records import lone_group
from skds.ops.tables import Table, Tables, members, table_of
from skds.schema import schema_of
from skds.skdict import SKDict
from skds.values import (
    Array,
    holding_all,
    is_missing,
    is_real,
    may_be_text,
    no_common_type,
    object_array,
)

Unknown: TypeAlias = Literal["error", "gap"]


class _KeyColumn(NamedTuple):
    key: Key
    values: Column
    classes: tuple[ClassName, ...]

    def by_name(self) -> "_KeyColumn":
        """Put the names of classes in place of their codes."""
        if not self.classes or not is_real(self.values.dtype):
            return self
        names = partial(_names, object_array([*self.classes, None]))
        return _KeyColumn(self.key, Computed(partial(map_items, names), self.values), ())


def _names(names: Array, codes: Array) -> Array:
    is_known = (codes >= 0) & (codes < len(names))
    return names[np.where(is_known, codes, len(names) - 1).astype(np.intp)]


def _known_only(ours: _KeyColumn, theirs: _KeyColumn) -> tuple[_KeyColumn, _KeyColumn]:
    """Keep reserved and unknown codes from matching, since they stand for no one class."""
    nameless = [code for code, name in enumerate(ours.classes) if name is None]
    hidden = Computed(partial(map_items, partial(_hidden, nameless)), ours.values)
    codes = items_of(read(theirs.values))
    apart = np.where(np.isin(codes, nameless), len(ours.classes) + np.arange(len(codes)), codes)
    return ours._replace(values=hidden), theirs._replace(values=apart)


def _hidden(nameless: Sequence[int], codes: Array) -> Array:
    return np.where(np.isin(codes, nameless), np.int64(-1), codes)


def _comparable(ours: _KeyColumn, theirs: _KeyColumn) -> tuple[_KeyColumn, _KeyColumn]:
    """Match codes by the names of their classes, unless both sides count alike."""
    pair = ours, theirs
    if ours.classes == theirs.classes:
        return _known_only(*pair) if None in ours.classes and is_real(ours.values.dtype) else pair
    if all(side.classes or may_be_text(side.values.dtype) for side in pair):
        return ours.by_name(), theirs.by_name()
    if not all(isinstance(name, str | None) for side in pair for name in side.classes):
        raise ValueError(
            f"Of {show(ours.key)} and the table's {show(theirs.key)}, one holds codes that stand "
            "for numbers, so the other could mean either. Look up before you encode, or encode "
            "the other too, with any recipe: Recipe().encode(name).fit(other, ref=())(other)."
        )
    return pair


def _sort_of(values: Array) -> str:
    """Say what some keys are, since those of different sorts never match."""
    first = next((item for item in values.flat if not is_missing(object_array([item]))[0]), None)
    sorts = {"U": "text", "S": "bytes", "M": "times", "m": "durations"}
    return "" if first is None else sorts.get(np.asarray(first).dtype.kind, "numbers")


class _Finder:
    """Finds values among the distinct ones of a column."""

    def __init__(self, key: Key, column: Column) -> None:
        self._key = key
        self.distinct, self.codes = factorize(key, column)
        self._by_value: dict[object, int] = {}

    def find(self, key: Key, values: Array) -> Array:
        """Return the place of each value, or -1."""
        sorts = _sort_of(values), _sort_of(self.distinct)
        if not all(sorts):
            return np.full(len(values), -1)
        if sorts[0] != sorts[1]:
            raise TypeError(
                f"{show(key)} holds {sorts[0]}, but the table's {show(self._key)} holds "
                f"{sorts[1]}. Give both one type, with define() and astype()."
            )
        is_text = may_be_text(values.dtype) or may_be_text(self.distinct.dtype)
        if is_text or (dtype := holding_all([values, self.distinct])) is None:
            if not is_text and values.dtype.kind in "mM":
                raise no_common_type(
                    key, {"the set": values.dtype, "the table": self.distinct.dtype}
                )
            if not self._by_value:
                self._by_value = {value: i for i, value in enumerate(self.distinct.tolist())}
            return np.fromiter(map(self._by_value.get, values.tolist(), repeat(-1)), np.intp)
        distinct, values = (each.astype(dtype, copy=False) for each in (self.distinct, values))
        first, last = distinct[[0, -1]].tolist()
        if dtype.kind in "iu" and last - first == len(distinct) - 1:  # They count up by one.
            places = values.astype(np.intp) - distinct[:1].astype(np.intp)
            return np.where((first <= values) & (values <= last), places, -1)
        places = distinct.searchsorted(values)
        return np.where(distinct.take(places, mode="clip") == values, places, -1)


class _Index:
    """Finds the row of a side table that has a key, which may be of several columns."""

    def __init__(self, columns: Sequence[_KeyColumn]) -> None:
        self._finders = [_Finder(key, values) for key, values, _ in columns]
        self._pairs: list[_Finder] = []  # of the columns so far, and the next
        codes = self._finders[0].codes
        for finder in self._finders[1:]:
            pairs = codes.astype(np.int64) * len(finder.distinct) + finder.codes
            self._pairs.append(_Finder(EVERYTHING, pairs))
            codes = self._pairs[-1].codes
        if len(repeated := np.flatnonzero(np.bincount(codes) > 1)):
            row = np.flatnonzero(codes == repeated[0])[:1]
            raise ValueError(
                f"The table has several rows for {_shown(columns, row)}. Keep one row for each "
                "key, or name more columns in on=."
            )
        self.rows = len(codes)
        # The row after the last stands for keys that the table lacks, and the next for padding.
        self._rows = np.full(self.rows + 1, self.rows, np.min_scalar_type(self.rows + 1))
        self._rows[codes] = np.arange(self.rows)

    def places(self, keys: Sequence[Key], *blocks: Block) -> Block:
        """Return the rows of some keys, in the shape that those have."""
        first, items = blocks[0], [items_of(block).ravel() for block in blocks]
        if isinstance(first, Ragged) and any((b.lengths != first.lengths).any() for b in blocks):
            raise ValueError(f"The rows of {listing(map(show, keys))} must have equal lengths.")
        codes, *others = map(_Finder.find, self._finders, keys, items)
        for more, finder, pairs in zip(others, self._finders[1:], self._pairs, strict=True):
            codes = np.where(more < 0, -1, codes * len(finder.distinct) + more)
            codes = pairs.find(EVERYTHING, codes)
        return kind_of(first).with_items(first, self._rows[codes].reshape(items_of(first).shape))


def _shown(columns: Sequence[_KeyColumn], row: Array, item: int = 0) -> str:
    named = (column.by_name() for column in columns)
    each = ((key, items_of(read(values, row)).ravel()[item]) for key, values, _ in named)
    return listing(f"{show(key)} = {value}" for key, value in each)


class _Reach(NamedTuple):
    """What the rows of one table take from the side table."""

    places: Column
    most: int  # in one row
    has_gaps: bool
    is_padded: bool


def _masks(source: Tables, table: Table, key: Key) -> list[Column]:
    """Find the mask that `pad` gave a column, if it is still there."""
    name = source.schema.meaning(key).mask
    keys = [mask for mask in table.columns if name and name <= mask and mask - name <= key]
    return [table.columns[max(keys, key=len)]] if keys else []


def _where_marked(padding: int, places: Block, mask: Block) -> Block:
    rows, marks = items_of(places), items_of(mask).astype(bool)
    marks = marks.reshape(marks.shape + (1,) * (rows.ndim - marks.ndim))
    return kind_of(places).with_items(places, np.where(marks, rows, rows.dtype.type(padding)))


def _reach(
    ours: Sequence[_KeyColumn], masks: Sequence[Column], index: _Index, unknown: Unknown, hold: Hold
) -> _Reach:
    for key, values, _ in ours:
        refuse_mask(key, values)
        refuse_sparse(key, values)
        if values.shape != ours[0].values.shape:
            raise ValueError(f"{show(key)} and {show(ours[0].key)} must have rows of one shape.")
    find = partial(index.places, [column.key for column in ours])
    places: Column = Computed(find, *(column.values for column in ours))
    for mask in masks:
        places = Computed(partial(_where_marked, index.rows + 1), places, mask)
    places = hold({EVERYTHING: places})[EVERYTHING]
    first, longest, has_gaps = 0, 1, False
    for (block,) in chunks(places):
        is_unknown = items_of(block).ravel() == index.rows
        has_gaps = has_gaps or bool(is_unknown.any())
        if has_gaps and unknown == "error":
            shown = _shown(ours, first + np.arange(len(block)), int(is_unknown.argmax()))
            raise ValueError(
                f'The table has no row for {shown}. Add one, or pass unknown="gap" to give such '
                "rows missing values."
            )
        first += len(block)
        longest = max(longest, int(block.lengths.max())) if is_ragged(block) else 1
    most = longest * math.prod(filter(None, places.shape[1:]))
    return _Reach(places, most, has_gaps, bool(masks))


def _with_blanks(key: Key, column: Column, has_gaps: bool) -> Column:
    """Add a row for the keys which the table lacks, and one for padding, as `pad` fills it."""
    empty = no_rows(column)
    blanks: Block
    if isinstance(empty, Ragged):
        blanks = ragged_of(empty.values, np.zeros(3, np.int64))
    else:
        blanks = np.zeros((2, *dense(key, column).shape[1:]), column.dtype)
        if may_be_text(column.dtype):
            blanks[:] = ""
        if has_gaps:
            blanks = with_gaps(blanks, np.array([True, False]))
    return joined(key, {"the table": column, "the gaps for unknown keys": blanks})


def _under_new_names(look: LookBack, names: Mapping[Key, Key]) -> LookBack:
    return LookBack(tuple(names.get(by, by) for by in look.by), names.get(look.time, look.time))


def _chosen(side: Table, table: SKDict, names: Keys, keys: Sequence[Key]) -> dict[Key, Column]:
    if names is not None:
        return {key: c for name in name_list(names) for key, c in members(table, name).items()}
    return {key: column for key, column in side.columns.items() if key not in keys}


def lookup(
    data: SKDict,
    table: SKDict,
    on: Keys | ByKey[KeyLike],
    names: Keys,
    unknown: Unknown,
    hold: Hold,
) -> Result:
    if unknown not in ("error", "gap"):
        raise ValueError(f'unknown must be "error" or "gap", got {unknown!r}.')
    pairs = list(on.items()) if isinstance(on, Mapping) else [(n, n) for n in name_list(on)]
    source = Tables(data, names=[name for name, _ in pairs])
    tables = source.having([name for name, _ in pairs], None)[0]
    under = keyify(pairs[0][0]) if isinstance(on, Mapping) else EVERYTHING

    side, known = table_of(table), schema_of(table)
    keys = [side.key(name) for _, name in pairs]
    theirs = [_KeyColumn(k, dense(k, side.columns[k]), known.meaning(k).classes) for k in keys]
    if odd := [column.key for column in theirs if column.values.ndim > 1]:
        raise ValueError(f"The table's {show(odd[0])} must hold one value a row.")
    columns = _chosen(side, table, names, keys)
    homes = {each.tags: each.tags | lone_group(source, each.columns) | under for each in tables}
    added = [home | key for home in homes.values() for key in columns]
    if clashes := [key for key in added if key in data.keys()]:  # noqa: SIM118
        raise ValueError(
            f"{show(clashes[0])} exists already. Choose the table's columns with names=, or "
            "rename() one of the two."
        )
    if parts := source.schema.tables.intersection(EVERYTHING.union(*columns)):
        raise ValueError(f"{show(parts)} names both a part and a column of the table. Rename one.")

    reaches, indices = [], dict[tuple[tuple[ClassName, ...], ...], _Index]()
    for each in tables:
        ours = [
            _KeyColumn(key, column, source.schema.meaning(key).classes)
            for key, column in (each.column(name) for name, _ in pairs)
        ]
        masks = [mask for column in ours for mask in _masks(source, each, column.key)]
        form = tuple(column.classes for column in ours)
        ours, compared = map(list, zip(*map(_comparable, ours, theirs), strict=True))
        if form not in indices:
            indices[form] = _Index(compared)
        reaches.append(_reach(ours, masks, indices[form], unknown, hold))
    if any(reach.places.ndim > 1 for reach in reaches):
        columns = {key: dense(key, column) for key, column in columns.items()}
    columns |= hold({key: column for key, column in columns.items() if chunked_bytes(column)})
    has_gaps = any(reach.has_gaps for reach in reaches)
    if has_gaps or any(reach.is_padded for reach in reaches):
        columns = {key: _with_blanks(key, column, has_gaps) for key, column in columns.items()}

    entries, meanings, draft = dict[Key, Column](), dict[Key, Meaning](), Draft(source)
    looks = known.lineage(side.tags, side.columns, side.rows).looks_back
    for each, reach in zip(tables, reaches, strict=True):
        keyed = source.schema.meaning(each.key(pairs[0][0]))
        for key, column in columns.items():
            old, new = known.meaning(key), homes[each.tags] | key
            entries[new] = Indexed(column, reach.places, reach.most)
            mask = under | old.mask if old.mask else keyed.mask
            is_window = keyed.is_window if reach.places.ndim > 1 else old.is_window
            meanings[new] = replace(old.gathered(), mask=mask, is_window=is_window)
        if looks:  # The rows now hold the table's histories, and so take on its rule for splits.
            here = {key: under | key for key in columns}
            here |= {key: keyify(name) for key, (name, _) in zip(keys, pairs, strict=True)}
            lineage = source.lineage(each)
            carried = lineage.looks_back | {_under_new_names(look, here) for look in looks}
            draft.put(each, each.columns, replace(lineage, looks_back=carried), is_apart=False)
    schema = draft.result().schema if looks else source.schema
    schema = schema.of_one_table(under | key for key in columns)
    return Result(schema.changing(entries).noting(meanings), dict(data.items()) | entries)
