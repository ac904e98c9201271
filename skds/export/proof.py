"""Comparing what a recipe's Keras model gives with what the recipe does."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skds.columns.base import Block, is_ragged, read
from skds.columns.kinds import items_of, map_items
from skds.export.probes import Probes, steps_after
from skds.frameworks import keras
from skds.keys import Key, listing, show
from skds.steps.chain import Chain
from skds.steps.clip import Clip
from skds.steps.log import Log
from skds.steps.stack import Stack
from skds.steps.standardize import Standardize
from skds.steps.survey import last_gaps
from skds.steps.tensors import on_tensorflow, own_type
from skds.values import Array, is_float, is_real

if TYPE_CHECKING:
    from keras import Model

_SHARE_OF_SPREAD = 1e-4
_EXACT_IN_FLOAT32 = 1 << 24


class Difference(NamedTuple):
    output: Key
    place: tuple[int, ...]
    expected: float
    found: float


def refusal(reason: str) -> ValueError:
    return ValueError(
        f"The model would not agree with the recipe: {reason}, or pass exact=False to take the "
        "model as it is."
    )


class Trial:
    """Raw rows that the recipe accepts, and its results for them."""

    def __init__(self, chain: Chain, outputs: Sequence[Key]) -> None:
        self._chain, self._outputs = chain, outputs
        self.probes = Probes(chain)
        columns = self.probes.columns
        count = len(next(iter(columns.values())))
        accepted = self._accepted(columns, np.arange(count))
        self.has_rows = bool(len(accepted))
        # Refused rows give their places to others, so the typical ones stay first.
        rows = np.resize(accepted, count * self.has_rows)
        self._typical = max(1, int((accepted < self.probes.typical_rows).sum()))
        self.columns = {name: read(block, rows) for name, block in columns.items()}
        self._expected = self._results(self.columns)

    def _results(self, columns: Mapping[Key, Block]) -> dict[Key, Array]:
        with np.errstate(all="ignore"):
            blocks = self._chain.on_blocks(dict(columns))
        dense = {
            n: blocks[n].padded() if is_ragged(blocks[n]) else blocks[n] for n in self._outputs
        }
        return {name: values for name, values in dense.items() if is_real(values.dtype)}

    def _accepted(self, columns: Mapping[Key, Block], rows: Array) -> Array:
        try:
            self._results({name: read(block, rows) for name, block in columns.items()})
        except ValueError:
            halves = np.array_split(rows, 2) if len(rows) > 1 else []
            return np.concatenate([rows[:0], *(self._accepted(columns, own) for own in halves)])
        return rows

    def needs_integers(self, name: Key) -> bool:
        """Tell whether a column is whole, and float32 would change what the recipe makes of it."""
        block = self.columns[name]
        if not (self.has_rows and self.probes.is_whole(name) and self.probes.fits_integers(name)):
            return False
        if not (abs(items_of(block).astype(float)) > _EXACT_IN_FLOAT32).any():
            return False
        later = steps_after(name, self._chain.steps)
        if self._holds_integers(name) and not any(
            isinstance(s, Clip | Log | Standardize) for s in later
        ):
            return True  # They stay integers, such as ids, of which every digit counts.
        narrow = map_items(lambda items: items.astype("f4").astype("f8"), block)
        try:
            results = self._results(self.columns | {name: narrow})
        except ValueError:
            return True
        return self.difference(results, _SHARE_OF_SPREAD / 4) is not None

    def _holds_integers(self, name: Key) -> bool:
        return (self._chain.inputs or {})[name].dtype.kind in "iu"

    def width_fault(self, name: Key) -> str:
        """Say why the back end would misread the integers of a column, if it would."""
        if not self._holds_integers(name) or self.probes.fits_integers(name):
            return ""
        remedy = "Give it smaller numbers" if on_tensorflow() else "Build it on TensorFlow"
        return (
            f"{show(name)} has whole numbers beyond {own_type('int64')}, the widest integer of "
            f"Keras on {keras().backend.backend()}. {remedy}"
        )

    def difference(
        self, results: Mapping[Key, Array], share: float = _SHARE_OF_SPREAD
    ) -> Difference | None:
        """Find a value that is further from the recipe's than this share of their spread."""
        for name, expected in self._expected.items():
            found = results[name]
            if found.shape != expected.shape:
                raise refusal(f"{show(name)} would get the shape {found.shape[1:]}. Leave it out")
            if found.dtype.kind == "i" and is_float(expected.dtype):
                found = np.where(found == np.iinfo(found.dtype).min, np.nan, found)
            with np.errstate(all="ignore"):
                is_same = (found == expected) | ((found != found) & (expected != expected))
                if is_float(expected.dtype):
                    error = abs(found.astype(float) - expected.astype(float))
                    is_same |= error <= _tolerance(expected, self._typical, share)
                elif is_float(found.dtype):  # numpy has compared large integers as floats.
                    is_same &= found.astype(expected.dtype) == expected
            if not is_same.all():
                index = np.unravel_index(is_same.argmin(), is_same.shape)
                return Difference(name, index, expected[index].item(), found[index].item())
        return None

    def sources(self, difference: Difference) -> list[Key]:
        """Name the raw columns that a value was made of."""
        feature = difference.place[-1] if len(difference.place) > 1 else None
        names = [difference.output]
        for step in reversed(self._chain.steps):
            if set(names).isdisjoint(step.outputs):
                continue
            inputs = list(step.inputs)
            if isinstance(step, Stack) and step.axis in (None, -1) and feature is not None:
                widths = step.widths if step.axis is None else [1] * len(inputs)
                owners = np.repeat(np.arange(len(inputs)), widths)
                inputs, feature = [inputs[owners[feature % len(owners)]]], None
            names = list(dict.fromkeys(inputs + [n for n in names if n not in step.outputs]))
        return names

    def explained(self, difference: Difference, route: str) -> ValueError:
        names = self.sources(difference)
        row = difference.place[0]
        given = read(self.columns[names[0]], slice(row, row + 1)).tolist()[0]
        inputs = self._chain.inputs or {}
        if any(self._ends_in_gap(name, row) for name in names):
            cause = (
                "A model takes a gap at the end of a row for padding. pad() the set before you fit"
            )
        elif any(inputs[name].dtype.hasobject for name in names):
            cause = (
                'A model takes "" for missing text, and fills all gaps of a column alike. Replace '
                '"" by None or by a word before you fit, and impute each column on its own'
            )
        else:
            cause = (
                "model.predict rounds floats to float32"
                if on_tensorflow()
                else f"Keras on {keras().backend.backend()} computes in 32 bits"
            ) + ". Before you fit, bring the values nearer to 0, or give classes smaller numbers"
        return refusal(
            f"for {given!r:.60} in {listing(map(show, names))}, {route} gives {difference.found} "
            f"in {show(difference.output)}, and the recipe {difference.expected}. {cause}"
        )

    def _ends_in_gap(self, name: Key, row: int) -> bool:
        block = self.columns[name]
        return is_ragged(block) and bool(len(last_gaps(read(block, slice(row, row + 1)))))


def _tolerance(expected: Array, typical_rows: int, share: float) -> Array:
    """Allow a share of each feature's spread, and the rounding of far values and of the type."""
    values = np.where(np.isfinite(expected), expected, np.nan).astype(float)
    typical = values[:typical_rows].reshape(-1, *values.shape[1:][-1:])
    with warnings.catch_warnings(action="ignore"):  # of features that hold only NaN
        low, middle, high = np.nan_to_num(np.nanquantile(typical, [0.25, 0.5, 0.75], axis=0))
        spread = np.where(high > low, (high - low) / 2.2, np.nanstd(typical, axis=0))
    spread = np.where(spread > 1e-13 * abs(middle), spread, np.maximum(abs(middle), 1) / 100)
    rounding = 2 * abs(np.spacing(expected)).astype(float) + 1e-6 * abs(values - middle)
    # A code must be exact also among many others, in a matrix of floats.
    are_codes = ((typical % 1 == 0) & (abs(typical) < _EXACT_IN_FLOAT32)).all(axis=0)
    return np.where(are_codes, np.minimum(share * spread, 0.25), share * spread) + rounding


@contextmanager
def _without_retracing_notes() -> Iterator[None]:
    """Keep TensorFlow from advising against tracing when several models are tried in a row."""

    def is_other(record: logging.LogRecord) -> bool:
        return "retracing" not in str(record.msg)

    logging.getLogger("tensorflow").addFilter(is_other)
    try:
        yield
    finally:
        logging.getLogger("tensorflow").removeFilter(is_other)


def results_of(
    model: "Model", inputs: Mapping[str, Array]
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield the outputs of a call, and then those of ``predict``, which rounds and compiles."""
    ops = keras().ops
    tensors = {n: ops.convert_to_tensor(v, model.input[n].dtype) for n, v in inputs.items()}
    yield "the model", {name: ops.convert_to_numpy(v) for name, v in model(tensors).items()}
    given = {name: tensors[name] if v.dtype.hasobject else v for name, v in inputs.items()}
    rows = len(next(iter(inputs.values())))
    with _without_retracing_notes():
        predicted = model.predict(given, batch_size=rows, verbose=0)
    yield "model.predict", predicted
