"""Steps that change the shape of rows: stack and pad."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skds.arguments import MOST_PLACES, whole_number
from skds.columns.base import Block, Column, is_ragged
from skds.columns.checks import numeric
from skds.columns.convert import is_sparse
from skds.keys import Key, Keys, key_list, keyify, listing, name_of, show
from skds.ops.features import Side, pad_mask, padded, stacker, uneven
from skds.skdict import Value
from skds.steps.base import Rule, Step, Tally
from skds.steps.tallies import Largest
from skds.values import is_float, plain_type


@dataclass(frozen=True, eq=False)
class Stack(Step):
    """Its `name` is that of the result."""

    names: tuple[Key, ...]
    axis: int | None
    keep: bool = False
    dtype: str | None = None
    widths: tuple[int, ...] = ()  # how many features each column gave
    is_exact: bool = True  # whether integers must not be rounded
    verb = "stack"

    @staticmethod
    def names_in(names: Keys) -> tuple[Key, ...]:
        if isinstance(names, set | frozenset) or not key_list(names):
            raise TypeError("Give the columns as a list, whose order is the order in the matrix.")
        return tuple(map(keyify, key_list(names)))

    @property
    def inputs(self) -> tuple[Key, ...]:
        return self.names

    @property
    def subjects(self) -> tuple[Key, ...]:
        return self.names

    @property
    def added(self) -> tuple[Key, ...]:
        return self.outputs

    @property
    def consumed(self) -> tuple[Key, ...]:
        return () if self.keep else self.names

    @property
    def tallied(self) -> tuple[Key, ...]:
        return ()

    def checked(self, key: Key, column: Column) -> Column:
        return column if is_sparse(column) else numeric(key, column)

    def fitted(self, tally: Value, *empties: Block) -> Self:
        """An integer matrix gets no type, as a filled gap may later need floats."""
        dtype = np.result_type(*(plain_type(empty.dtype) for empty in empties))
        own = self.dtype or (dtype.name if is_float(dtype) else None)
        return replace(self, dtype=own, widths=widths_of(empties))

    def features(self, known: Mapping[Key, Sequence[str]]) -> list[str]:
        """The names along the last axis. `known` has those of columns that were stacked before."""
        if self.axis is not None:
            return list(map(name_of, self.names)) if self.axis == -1 else []
        found: list[str] = []
        for key, width in zip(self.names, self.widths, strict=True):
            numbered = [f"{name_of(key)}[{i}]" for i in range(width)]
            own = known[key] if len(known.get(key, ())) == width else numbered
            found += [name_of(key)] if width == 1 and key not in known else own
        return found

    def _stacked(self, join: Value, *blocks: Block) -> Block:
        if len(set(map(is_ragged, blocks))) > 1:
            ragged = (show(k) for k, b in zip(self.names, blocks, strict=True) if is_ragged(b))
            raise TypeError(
                f"Cannot stack the ragged {listing(ragged)} with fixed columns: pad() first."
            )
        if self.widths and (found := widths_of(blocks)) != self.widths:
            key, wrong, right = next(
                o for o in zip(self.names, found, self.widths, strict=True) if o[1] != o[2]
            )
            raise ValueError(
                f"Expected {right} features in {show(key)}, as in training, got {wrong}."
            )
        return join(*blocks)

    def _rules(self) -> list[Rule]:
        join = stacker(self.names, self.dtype, self.axis, self.is_exact)
        return [Rule(self.name, partial(self._stacked, join), self.names)]


def widths_of(blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(math.prod(filter(None, block.shape[1:])) for block in blocks)


@dataclass(frozen=True, eq=False)
class Pad(Step):
    length: int | None
    fill: Value
    side: Side
    mask: Key | None
    verb = "pad"

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f'side must be "left" or "right", got {self.side!r}.')
        if self.length is not None:
            object.__setattr__(self, "length", whole_number("length", self.length, 1, MOST_PLACES))

    @property
    def outputs(self) -> tuple[Key, ...]:
        return (self.name,) if self.mask is None else (self.name, self.mask)

    @property
    def tallied(self) -> tuple[Key, ...]:
        return self.inputs if self.length is None else ()

    def checked(self, key: Key, column: Column) -> Column:
        return uneven(key, column)

    def tally(self, *blocks: Block) -> Tally:
        return Largest(int(blocks[0].lengths.max(initial=1)))

    def fitted(self, tally: Value, *empties: Block) -> Self:
        return self if self.length else replace(self, length=tally.value)

    def _rules(self) -> list[Rule]:
        form: dict[str, Value] = {"length": self.length, "side": self.side}
        masks = (
            [] if self.mask is None else [Rule(self.mask, partial(pad_mask, **form), self.inputs)]
        )
        return [*masks, Rule(self.name, partial(padded, fill=self.fill, **form), self.inputs)]
