"""Raw rows to try a recipe's Keras model on, made of what the recipe holds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from skds.columns.base import Block, offsets_of
from skds.columns.items import with_gaps
from skds.columns.ragged import Ragged, ragged_of
from skds.keys import Key
from skds.steps.base import Step
from skds.steps.calendar import Calendar
from skds.steps.chain import Chain, Input
from skds.steps.clip import Clip
from skds.steps.encode import Encode
from skds.steps.features import FeatureStep
from skds.steps.pad import Pad
from skds.steps.stack import Stack
from skds.steps.standardize import Standardize
from skds.steps.survey import Extent, are_whole, last_gaps
from skds.steps.tensors import on_tensorflow, whole_gap
from skds.values import Array, plain_type

_ROWS = range(4, 256)  # of each kind, as many as the budget below allows
_VALUES = 1 << 18
_MOST_CLASSES = 4096
_FEWEST_ROWS = 64
_NEARLY = 1 - 1e-7  # of a type's limit, which a float may round beyond it

Shape = tuple[int, ...]


def steps_after(name: Key, steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the steps that get the values of a raw column, until one makes codes of them."""
    names = {name}
    for step in steps:
        if not names.isdisjoint(step.inputs):
            yield step
        if isinstance(step, Encode | Calendar):
            names -= set(step.outputs)
        elif not names.isdisjoint(step.subjects):
            names.add(step.name)


def places_of(name: Key, steps: Sequence[Step]) -> int:
    """Return the one length that the rows of a ragged column must have, or 0."""
    places = (s.places for s in steps if isinstance(s, FeatureStep) and name in s.inputs)
    stacks = (s for s in steps if isinstance(s, Stack) and name in s.names and name != s.name)
    return max([0, *places, *(places_of(stack.name, steps) for stack in stacks)])


class Probes:
    """Makes rows of typical values first, and then of all classes, far values and gaps."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._rng = chain, np.random.default_rng(0)
        self._inputs: Mapping[Key, Input] = chain.inputs or {}
        self._shapes = {name: self._dense_shape(name) for name in self._inputs}
        self._size = max(1, sum(map(math.prod, self._shapes.values())))
        self.typical_rows = max(_ROWS.start, min(_ROWS.stop, _VALUES // self._size))
        self._held: dict[Key, list[Array]] = {name: [] for name in self._inputs}
        self._classes: dict[Key, list[Array]] = {name: [] for name in self._inputs}
        self._closed = set[Key]()  # whose other values the recipe refuses
        self._gather()
        pools = {name: self._pool(name) for name in self._inputs}
        # With a power of two, devices get equal shares and compiled operations are used again.
        count = 1 << (max(_FEWEST_ROWS, *map(len, pools.values())) - 1).bit_length()
        self.columns = {
            name: self._block(name, pool[np.arange(count) % len(pool)])
            for name, pool in pools.items()
        }

    def _dense_shape(self, name: Key) -> Shape:
        """Choose the shape of a row. Ragged ones get the longest that the recipe takes, or more."""
        names, width = {name}, places_of(name, self._chain.steps)
        for step in self._chain.steps:
            if not width and not names.isdisjoint(step.subjects):
                names.add(step.name)
                width = (
                    (step.length or 1) + 2 * (not step.is_longest) if isinstance(step, Pad) else 0
                )
        return tuple(size or width or 1 for size in self._inputs[name].shape)

    def _deviations(self, shape: Shape) -> Array:
        """Draw rows of numbers that lie evenly from -2 to 2."""
        even = np.linspace(-2, 2, self.typical_rows).reshape(-1, *[1] * len(shape))
        jitter = self._rng.uniform(-2, 2, (len(even), *shape)) / len(even)
        return self._rng.permuted(even + jitter, axis=0)

    def _gather(self) -> None:
        """Take what each step has learnt back to the raw columns."""
        shapes, steps = dict(self._shapes), self._chain.steps
        for i, step in enumerate(steps):
            shape = shapes[step.subjects[0]]
            if isinstance(step, Clip | Standardize):
                self._take_back(self._held, i, step.name, step.typical(self._deviations(shape)))
            if isinstance(step, Encode):
                self._look_up(i, step.name, np.asarray(step.classes), shape, step.unknown)
            if isinstance(step, Standardize) and step.by is not None:
                self._look_up(i, step.by, np.asarray(step.series), (), step.unknown)
            if isinstance(step, Pad):
                shape = (step.length or 1, *shape[1:])
            if isinstance(step, Stack):
                is_ragged = step.axis is None and math.prod(shape) != step.widths[0]
                flat = (*shape[:1] * is_ragged, sum(step.widths))
                along = np.expand_dims(np.empty((0, *shape)), step.axis or -1)
                stacked = along.repeat(len(step.names), step.axis or -1).shape[1:]
                shape = flat if step.axis is None else stacked
            shapes |= dict.fromkeys(step.outputs, shape)

    def _look_up(self, stop: int, name: Key, known: Array, shape: Shape, unknown: str) -> None:
        if not len(known):
            return
        most = max(self.typical_rows, min(_MOST_CLASSES, 8 * _VALUES // self._size))
        size = max(1, math.prod(shape))
        if len(known) > most * size:  # The series keep their rows, and the ends come along.
            picks = np.linspace(0, len(known) - 1, most * size).astype(int)
            known = np.concatenate([known[: self.typical_rows], known[picks], known[known == ""]])
        rows = max(self.typical_rows, -(-len(known) // size))
        values = known[np.arange(rows * size) % len(known)].reshape(rows, *shape)
        reached = self._take_back(self._classes, stop, name, values)
        self._closed.update(reached if unknown == "error" else ())

    def _take_back(
        self, into: dict[Key, list[Array]], stop: int, name: Key, values: Array
    ) -> list[Key]:
        """Add to `into` the raw values that give these before step `stop`. Name their columns."""
        reached: list[Key] = []

        def back(stop: int, name: Key, values: Array) -> Array:
            makers = [i for i in range(stop) if name in self._chain.steps[i].outputs]
            if not makers:
                reached.append(name)
                into[name] += _reshaped(values, self._shapes[name])
            elif (step := self._chain.steps[makers[-1]]).name == name:
                with suppress(ValueError), np.errstate(all="ignore"):  # A fraction is no code.
                    step.inverse(values, None, partial(back, makers[-1]))
            return values

        back(stop, name, values)
        return reached

    def _pool(self, name: Key) -> Array:
        like, shape, classes = self._inputs[name], self._shapes[name], self._classes[name]
        if like.dtype.kind == "M":
            return self._times(name)
        if like.dtype.hasobject:
            others = [] if name in self._closed else [np.full((1, *shape), "\x1funseen", object)]
            pool = np.concatenate([*classes, *others, np.empty((0, *shape), object)])
            pool = pool if len(pool) else np.full((1, *shape), "a", object)
        elif name in self._closed and classes:
            pool = np.concatenate([self._as_raw(name, values) for values in classes])
        else:
            pool = self._numbers(name)
        is_filled = any(step.fills_gaps for step in steps_after(name, self._chain.steps))
        if (name in self._closed and not is_filled) or like.dtype.kind == "b":
            return pool
        gaps = np.arange(len(pool) + 8) >= len(pool)
        with suppress(ValueError):  # Ids of 64 bits have no gaps.
            return with_gaps(pool[np.arange(len(gaps)) % len(pool)], gaps)
        return pool

    def _numbers(self, name: Key) -> Array:
        shape, extent = self._shapes[name], (self._chain.extents or {}).get(name)
        z = self._deviations(shape)
        # The last step has the closest view, and the rows of series must stay in their places.
        kinds = [*self._classes[name], *reversed(self._held[name])]
        if extent is not None and extent.low.size:
            ends = [end.reshape(shape[-1:] if end.size > 1 else ()) for end in extent[:2]]
            low, high = (np.nan_to_num(end.astype(float)) for end in ends)
            kinds += [low + (high - low) * (0.5 + z * abs(z) / 8)]
            kinds += [np.broadcast_to(end, (1, *shape)) for end in ends]
        kinds = [self._as_raw(name, values) for values in kinds or [50 + 20 * z]]
        typical = np.nan_to_num(kinds[0][: self.typical_rows].astype(float))
        middle, few = np.median(typical, axis=0), slice(0, max(2, self.typical_rows // 8))
        kinds += [self._as_raw(name, middle + 4 * (typical[few] - middle))]
        for values in self._classes[name]:  # Rounding may take an unknown id for its neighbour.
            kinds += [self._as_raw(name, values[few] + 1)] if values.dtype.kind != "b" else []
        return np.concatenate(kinds)

    def _as_raw(self, name: Key, values: Array) -> Array:
        """Bring numbers to a column's type, and round them if it holds only whole ones."""
        dtype, extent = self._inputs[name].dtype, (self._chain.extents or {}).get(name)
        is_whole = dtype.kind in "iu" or (extent is not None and _holds_integers(extent))
        if values.dtype == dtype and not (is_whole and dtype.kind == "f"):
            return values
        if dtype.kind == "b":
            return values > 0.5
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(plain_type(dtype))
        low, high = float(limits.min), float(limits.max)
        if is_whole and self.fits_integers(name):  # so that the model's input holds them
            low, high = max(low, float(whole_gap())), min(high, -float(whole_gap()))
        values = np.nan_to_num(values.astype(float))
        values = (values.round() if is_whole else values).clip(low * _NEARLY, high * _NEARLY)
        return (np.trunc(values) if is_whole else values).astype(dtype)

    def fits_integers(self, name: Key) -> bool:
        """Tell whether the training values of a column lie within the back end's integers."""
        extent = (self._chain.extents or {}).get(name)
        known = [*self._classes[name], *(self._held[name] if extent is None else extent[:2])]
        return not any((abs(own.astype(float)) >= -float(whole_gap())).any() for own in known)

    def is_whole(self, name: Key) -> bool:
        """Tell whether a column is known to have held whole numbers alone."""
        extent, classes = (self._chain.extents or {}).get(name), self._classes[name]
        if self._inputs[name].dtype.kind != "f":
            return self._inputs[name].dtype.kind in "iu"
        return _holds_integers(extent) if extent else bool(classes) and all(map(are_whole, classes))

    def _times(self, name: Key) -> Array:
        steps = [s for s in steps_after(name, self._chain.steps) if isinstance(s, Calendar)]
        last = np.datetime64("2100" if on_tensorflow() else "2038", "s").astype(np.int64)
        first = np.datetime64("1902-01-02", "s").astype(np.int64)
        times = self._rng.integers(first, last, (self.typical_rows, *self._shapes[name]))
        times[-1] = np.iinfo(np.int64).min
        return times.view("M8[s]").astype("M8[D]" if steps[0].has_dates else "M8[s]")

    def _block(self, name: Key, pool: Array) -> Block:
        """Cut the rows of a ragged column to all lengths."""
        if None not in self._inputs[name].shape:
            return pool
        width, rows = pool.shape[1], np.arange(len(pool))
        is_even = bool(places_of(name, self._chain.steps))
        lengths = np.where(is_even | (rows % 2 == 0), width, rows // 2 % (width + 1))
        block: Ragged = ragged_of(pool[np.arange(width) < lengths[:, None]], offsets_of(lengths))
        extent = (self._chain.extents or {}).get(name)
        is_filled = any(step.fills_gaps for step in steps_after(name, self._chain.steps))
        if not (is_even or is_filled or (extent and extent.ends_in_gap)):
            block.values[last_gaps(block)] = pool[0, 0]
        return block


def _holds_integers(extent: Extent) -> bool:
    return extent.is_whole and bool(extent.low.size)


def _reshaped(values: Array, shape: Shape) -> list[Array]:
    """Give rows the shape of a raw column, which stacking and padding have changed."""
    if values.dtype.hasobject and any(value is None for value in values.flat):
        return []
    if math.prod(values.shape[1:]) == math.prod(shape):
        return [values.reshape(len(values), *shape)]
    if not shape or values[0].size % math.prod(shape[1:]):
        return []
    values = values.reshape(len(values), -1, *shape[1:])
    return [values[:, np.arange(shape[0]) % values.shape[1]]]
