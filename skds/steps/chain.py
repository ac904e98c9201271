"""Steps, with the raw columns that they were fitted on, applied to a set or to one record."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from skds.columns.base import Block, Column, is_ragged, read
from skds.columns.convert import as_column
from skds.columns.items import as_times, from_objects
from skds.columns.joining import joined
from skds.columns.kinds import map_items
from skds.columns.lazy import Computed
from skds.columns.ragged import as_ragged, ragged_of
from skds.keys import EVERYTHING, Key, listing, name_of, shared_keys, show, suggestion, tags_in
from skds.meaning import Meaning
from skds.ops.conforming import recoded
from skds.ops.tables import Tables
from skds.schema import unit_in
from skds.skdict import Value
from skds.steps.base import Step, widest
from skds.steps.calendar import Calendar
from skds.steps.classes import Lookup
from skds.steps.driver import WorkingCopy, apply_step
from skds.steps.stack import Stack
from skds.steps.standardize import Standardize
from skds.steps.survey import Extent
from skds.values import (
    OBJECT,
    Array,
    DType,
    is_float,
    is_missing,
    is_real,
    may_be_text,
    object_array,
    rounded,
)


class Input(NamedTuple):
    """A raw column as it was in training."""

    dtype: DType
    shape: tuple[int | None, ...]  # of a row

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "Input":
        column = widest(columns)
        return cls(OBJECT if may_be_text(column.dtype) else column.dtype, column.shape[1:])

    def conformed(self, what: str, items: Array) -> Array:
        """Numbers in the float type of training, so that any container gives the same result."""
        if items.dtype == self.dtype:
            return items
        if items.dtype == OBJECT and not self.dtype.hasobject:
            items = from_objects(items.ravel().tolist()).reshape(items.shape)
        if items.size and is_real(items.dtype) != is_real(self.dtype) and is_missing(items).all():
            gap = np.nan if is_real(self.dtype) else "NaT" if self.dtype.kind in "mM" else None
            return np.full(items.shape, gap, float if self.dtype.kind in "biu" else self.dtype)
        if self.dtype.kind in "mM" and items.dtype.kind in "OU":
            return (as_times(what, items) if self.dtype.kind == "M" else items).astype(self.dtype)
        if is_float(self.dtype) and is_real(items.dtype):
            return rounded(what, items, self.dtype)
        if is_real(items.dtype) != is_real(self.dtype) and items.size:
            raise TypeError(
                f"{what} holds {items.ravel()[:1].tolist()[0]!r}, but in training it held "
                f"{'text' if self.dtype.hasobject else self.dtype}. Convert it."
            )
        return items if items.size else items.astype(self.dtype)


class TimeInput(Input):
    """Times that keep the form they come in, since only that tells a plain date from midnight."""

    def conformed(self, what: str, items: Array) -> Array:
        return items if items.dtype.kind in "MOTU" else super().conformed(what, items)


def raw_names(steps: Sequence[Step]) -> list[Key]:
    """The columns that the steps need and do not make."""
    made, needed = set[Key](), dict[Key, None]()
    for step in steps:
        needed |= dict.fromkeys(name for name in step.inputs if name not in made)
        made.update(step.outputs)
    return list(needed)


def training_keys(source: Tables, name: Key, ref: Key) -> list[Key]:
    keys = [place | name for place in source.places(name)]
    return [key for key in keys if ref <= key] or keys


def training_meanings(source: Tables, names: Sequence[Key], ref: Key) -> dict[Key, Meaning]:
    """Return the features and the unit of each raw column, where its training groups agree."""
    meanings = {}
    for name in names:
        each = [_stated_meaning(source, key) for key in training_keys(source, name, ref)]
        has_same_features = len({frozenset(meaning.features) for meaning in each}) == 1
        meanings[name] = Meaning(
            features=each[0].features if has_same_features else (),
            unit=each[0].unit if len({meaning.unit for meaning in each}) == 1 else "",
        )
    return {name: meaning for name, meaning in meanings.items() if meaning}


def _stated_meaning(source: Tables, key: Key) -> Meaning:
    meaning = source.schema.meaning(key)
    return replace(meaning, unit=meaning.unit or unit_in(source.schema.attrs))


def as_in_training(source: Tables, wanted: Mapping[Key, Meaning]) -> Tables:
    """Put features in the order of training, and refuse other features or another unit."""
    entries, meanings = {}, {}
    for name, trained in wanted.items():
        for key in (place | name for place in source.places(name)):
            unit, given = _stated_meaning(source, key).unit, source.schema.meaning(key)
            if unit and trained.unit and unit != trained.unit:
                raise ValueError(
                    f"{show(key)} is in {unit}, but in training it was in {trained.unit}. Convert "
                    "the values, and state the new unit."
                )
            if not (given.features and trained.features) or given.features == trained.features:
                continue
            if sorted(given.features) != sorted(trained.features):
                raise ValueError(
                    f"{show(key)} has the features {listing(given.features)}, but in training it "
                    f"had {listing(trained.features)}. Stack columns of those names."
                )
            places = map(given.features.index, trained.features) if given.feature_masks else ()
            masks = tuple(given.feature_masks[place] for place in places)
            meanings[key] = replace(given, features=trained.features, feature_masks=masks)
            entries[key] = recoded(key, source.data[key], given, meanings[key])
    if not entries:
        return source
    return Tables(dict(source.data.items()) | entries, source.schema.noting(meanings))


@dataclass(frozen=True, eq=False)
class Chain:
    steps: tuple[Step, ...] = ()
    inputs: Mapping[Key, Input] | None = None  # None until it is fitted
    # The runs of steps whose names were given as a tuple, which may be the key of one entry.
    tuples: tuple[tuple[int, int], ...] = ()
    extents: Mapping[Key, Extent] | None = None  # of those inputs whose values are known
    meanings: Mapping[Key, Meaning] | None = None  # the inputs' features and units

    def resolved(self, source: Tables) -> list[Step]:
        """The steps, with one in place of each run whose names together are an entry."""
        steps = list(self.steps)
        for start, stop in reversed(self.tuples):
            name = EVERYTHING.union(*(key for step in steps[start:stop] for key in step.subjects))
            is_made = any(name in step.outputs for step in steps[:start])
            if is_made or source.places(name):
                steps[start:stop] = [steps[start].on_entry(name)]
        return steps

    def then(self, later: "Chain") -> "Chain":
        steps, known = self.steps + later.steps, {**(later.inputs or {}), **(self.inputs or {})}
        inputs = {name: known[name] for name in raw_names(steps)}
        extents = {n: e for n, e in (later.extents or {}).items() if n not in (self.inputs or {})}
        added = inputs.keys() - (self.inputs or {}).keys()
        meanings = {n: m for n, m in (later.meanings or {}).items() if n in added}
        meanings |= self.meanings or {}
        return Chain(steps, inputs, (), extents | dict(self.extents or {}), meanings)

    @cached_property
    def _needed(self) -> set[Key]:
        """The columns that go into a column of another name."""
        return {name for step in self.steps for name in step.subjects if name not in step.outputs}

    @cached_property
    def _likes(self) -> dict[Key, Input]:
        """The form that each raw column is brought to."""
        first = {name: step for step in reversed(self.steps) for name in step.inputs}
        return {
            name: TimeInput(*like) if isinstance(first.get(name), Calendar) else like
            for name, like in (self.inputs or {}).items()
        }

    def _possible(
        self, present: Collection[Key], is_strict: bool, offered: Collection[Key]
    ) -> Iterator[Step]:
        """The steps that are left once those on an absent label are left out."""
        absent = {name for name in self.inputs or () if name not in present}
        if absent:
            if lacking := absent if is_strict or not present else absent & self._needed:
                raise _lack_of(lacking, offered)
            others = tuple(key for key in offered if not any(key >= name for name in present))
            for name in absent if others else ():
                if alike := _spelt_alike(name, others):
                    raise KeyError(
                        f"The data lack {show(name)}, but have {show(alike)}. Rename that if it "
                        "is meant, and otherwise leave it out."
                    )
        for step in self.steps:
            if not absent or absent.isdisjoint(step.inputs):
                yield step
            elif step.subjects == (step.name,) and step.name in absent:
                absent.update(step.outputs)
            else:
                raise _lack_of(absent & set(step.inputs), offered)

    def on_set(self, source: Tables) -> WorkingCopy:
        source = as_in_training(source, self.meanings or {})
        work, present = WorkingCopy(source), set()
        for name, like in self._likes.items():
            for place in source.places(name):
                present.add(name)
                work.data[place | name] = _conformed(place | name, source.data[place | name], like)
        # Only a stack tells the features from a label, which new data may lack.
        is_strict = not any(isinstance(step, Stack) for step in self.steps)
        for step in list(self._possible(present, is_strict, source.data)):
            apply_step(work, step)
        return work

    def inverse(
        self, name: Key, values: Array, series: Array | None, stop: int | None = None
    ) -> Array:
        """Take predictions of a column back through the steps that made it, up to `stop`."""
        for i, step in reversed(list(enumerate(self.steps[:stop]))):
            if step.name == name:
                earlier = partial(self.inverse, series=series, stop=i)
                return step.inverse(values, self._series_at(i, series), earlier)
        return values

    def _forward(self, name: Key, values: Array, steps: Sequence[Step]) -> Array:
        """Take a column through those of `steps` that change it."""
        for formula in (f for step in steps for f in step.formulas if f.output == name):
            if formula.inputs != (name,):
                raise ValueError(
                    f"{show(name)} is changed with the help of other columns, so its values do "
                    "not tell the series. Name the series by a column of its own."
                )
            values = formula.func(values)
        return values

    def _series_at(self, i: int, given: Array | None) -> Array | None:
        """Turn series as the recipe gives them, or their raw text, into what step `i` saw."""
        step = self.steps[i]
        if given is None or not isinstance(step, Standardize) or step.by is None:
            return given
        if may_be_text(given.dtype):
            return self._forward(step.by, given, self.steps[:i])
        later, seen = self.steps[i + 1 :], np.asarray(step.series)
        if not any(step.by in own.outputs for own in later):
            return given
        results = self._forward(step.by, seen, later)
        distinct, first, counts = np.unique(results, return_index=True, return_counts=True)
        # The code of rare values is also that of series which were never seen.
        is_shared = (counts > 1) | is_missing(Chain(later).inverse(step.by, distinct, None))
        places = Lookup(distinct)(given)
        if len(shared := given[(places >= 0) & is_shared[places]]):
            raise ValueError(
                f"{shared[0]} stands for several series of {show(step.by)}, which have scales of "
                f"their own. Put the steps on {show(step.by)} before standardize."
            )
        if step.unknown == "error" and (places < 0).any():
            raise ValueError(
                f"The recipe gives no series of {show(step.by)} as {given[places < 0][0]}. Pass "
                "the prepared column as by=."
            )
        return object_array([*seen[first].tolist(), None])[places]

    def is_record(self, values: Mapping[Key, Value]) -> bool:
        """Whether these are the values of one row, and not columns."""
        for name, like in (self.inputs or {}).items():
            if name in values:
                return _depth(values[name]) <= len(like.shape)
        return all(_depth(value) == 0 for value in values.values())

    def on_records(self, records: Sequence[Mapping[Key, Value]]) -> dict[Key, Block]:
        inputs = self._likes
        each = [{k: _one_row(k, v, inputs.get(k)) for k, v in own.items()} for own in records]
        row = each[0]
        if len(each) > 1:
            named = {f"record {i}": own for i, own in enumerate(each)}
            row = {key: _joined_rows(key, named) for key in shared_keys(named)}
        return self.on_blocks(row)

    def on_blocks(self, row: dict[Key, Block]) -> dict[Key, Block]:
        """Apply the steps to blocks that have the form of training, in place."""
        for step in self._possible(row.keys() & self._likes.keys(), False, row):
            made = [
                formula.func(*[row[name] for name in formula.inputs]) for formula in step.formulas
            ]
            for name in step.consumed:
                row.pop(name, None)
            for formula, block in zip(step.formulas, made, strict=True):
                row[formula.output] = block
        return row


def _lack_of(names: Collection[Key], offered: Collection[Key]) -> KeyError:
    hint = suggestion(tags_in(names), tags_in(offered))
    return KeyError(
        f"The recipe needs {listing(sorted(map(show, names)))}, which the data lack.{hint}"
    )


@lru_cache(256)
def _spelt_alike(name: Key, others: tuple[Key, ...]) -> Key | None:
    names = {name_of(key).casefold(): key for key in others}
    close = difflib.get_close_matches(name_of(name).casefold(), names, 1, cutoff=0.8)
    return names[close[0]] if close else None


def _joined_rows(key: Key, records: Mapping[str, Mapping[Key, Block]]) -> Block:
    rows = read(joined(key, {name: record[key] for name, record in records.items()}))
    return from_objects(rows.tolist()) if rows.dtype == OBJECT and rows.ndim == 1 else rows


def _conformed(key: Key, value: Value, like: Input) -> Column:
    column = as_column(key, value)
    if column.dtype == OBJECT and not like.dtype.hasobject and isinstance(column, np.ndarray):
        column = like.conformed(show(key), column)
    if like.shape[:1] == (None,) and not is_ragged(column) and column.ndim > 1:
        column = Computed(as_ragged, column)
    is_same = (
        column.dtype == like.dtype
        or column.dtype.kind == like.dtype.kind == "M"
        or (like.dtype.hasobject and column.dtype.kind in "STU")
        or (isinstance(like, TimeInput) and column.dtype.kind in "OTU")
    )
    if is_same or (is_real(column.dtype) and is_real(like.dtype) and not is_float(like.dtype)):
        return column
    return Computed(partial(map_items, partial(like.conformed, show(key))), column)


def _depth(value: Value) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _one_row(key: Key, value: Value, like: Input | None) -> Block:
    if type(value) is float and like is not None and like.dtype.char == "d" and not like.shape:
        return np.array([value])
    is_text = isinstance(value, str | bytes) or value is None
    block = object_array([value]) if is_text else from_objects([value])
    if like is None:
        return block
    if isinstance(value, list | tuple) and block.ndim == 1:  # it has gaps
        block = from_objects(value)[None]
    if like.shape[:1] == (None,) and not block.size:
        return ragged_of(
            np.zeros([size or 0 for size in like.shape], like.dtype), np.zeros(2, np.int64)
        )
    if len(like.shape) != block.ndim - 1:
        raise ValueError(
            f"{show(key)} has the shape {block.shape[1:]}, but a row in training had {like.shape}."
        )
    block = like.conformed(show(key), block) if block.dtype != like.dtype else block
    return as_ragged(block) if like.shape[:1] == (None,) else block
