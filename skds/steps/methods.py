"""A set's own `stack`, `pad` and `standardize`, as calls to the steps."""

from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import DTypeLike

from skds.columns.base import no_rows
from skds.columns.checks import numeric
from skds.columns.lazy import Computed
from skds.columns.passes import map_blocks
from skds.keys import Key, KeyLike, Keys, keyify
from skds.ops.features import matrix_type
from skds.ops.scaling import Scaler
from skds.ops.tables import Tables, members
from skds.schema import Schema
from skds.skdict import SKDict, Value
from skds.steps.driver import (
    apply_at,
    apply_step,
    every_place,
    fit_steps,
    groups_for,
    with_features,
    working_copy,
)
from skds.steps.numbers import Standardize
from skds.steps.shapes import Pad, Stack, widths_of
from skds.steps.tallies import Largest


def stack(
    source: Tables,
    names: Keys,
    into: KeyLike,
    dtype: DTypeLike | None,
    keep: bool,
    axis: int | None,
) -> tuple[Schema, SKDict]:
    """Unlike in a recipe, each group's matrix has the type and width that its own columns give."""
    step = Stack(keyify(into), Stack.names_in(names), axis, keep, is_exact=False)
    work, widths = working_copy(source), set()
    for place, columns in groups_for(source, step, every_place).items():
        named = {place | name: column for name, column in columns.items()}
        own: Value = matrix_type(place | step.name, named) if dtype is None else np.dtype(dtype)
        apply_at(work.data, replace(step, dtype=own), place, columns)
        widths.add(widths_of([no_rows(columns[name]) for name in step.names]))
    known = [replace(step, widths=widths.pop())] if len(widths) == 1 else []
    return with_features(source.schema, known), work.data


def pad(source: Tables, step: Pad) -> SKDict:
    work = working_copy(source)
    apply_step(work, _to_longest(source, step) if step.length is None else step, every_place)
    return work.data


def _to_longest(source: Tables, step: Pad) -> Pad:
    """Group by group, since their items need not have one shape."""
    columns = [own[step.name] for own in groups_for(source, step, every_place).values()]
    tallies = (tally for column in columns for tally in map_blocks(step.tally, [column]))
    return step.fitted(max(tallies, key=attrgetter("value"), default=Largest(1)))


def fit_scaler(source: Tables, name: KeyLike, weight: KeyLike, ref: KeyLike) -> Scaler:
    step = Standardize(keyify(name), None if weight is None else keyify(weight), allows_gaps=False)
    fitted: Value = fit_steps(source, [step], ref, places=every_place)[0]
    return Scaler(fitted.center, fitted.spread)


def standardize(data: SKDict, name: KeyLike, scaler: Scaler) -> dict[Key, Value]:
    scaled = {key: Computed(scaler, numeric(key, c)) for key, c in members(data, name).items()}
    return dict(data.items()) | scaled
