"""What every step has. One driver fits them all, and one applies them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.kinds import items_of
from skds.keys import Key, show
from skds.skdict import Value
from skds.values import Array, DType, is_float


class Rule(NamedTuple):
    """How a step makes one column of others. The first of them decides the group."""

    output: Key
    func: Callable[..., Block]
    inputs: tuple[Key, ...]


class Tally(Protocol):
    """What a step has gathered. Each block gives one, and they are merged in order."""

    def merge(self, other: Self, /) -> None: ...


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """One operation on one column. All its fields are data, those that fitting sets included."""

    name: Key
    verb: ClassVar[str]

    @property
    def inputs(self) -> tuple[Key, ...]:
        return (self.name,)

    @property
    def subjects(self) -> tuple[Key, ...]:
        """The inputs that it works on. Any others, such as a mask, only guide it."""
        return (self.name,)

    @property
    def outputs(self) -> tuple[Key, ...]:
        return (self.name,)

    @property
    def added(self) -> tuple[Key, ...]:
        """The outputs that do not just replace an input."""
        return self.outputs[1:]

    @property
    def consumed(self) -> tuple[Key, ...]:
        """The inputs that are gone afterwards."""
        return ()

    @property
    def tallied(self) -> tuple[Key, ...]:
        """The columns that fitting must read. With none, their types are enough."""
        return self.inputs

    def checked(self, key: Key, column: Column) -> Column:
        """One of the subjects, or an error if this step cannot work on it."""
        return column

    def tally(self, *blocks: Block) -> Tally:
        raise NotImplementedError

    @abstractmethod
    def fitted(self, tally: Value, *empties: Block) -> Self:
        """`empties` are the inputs with no rows."""

    @abstractmethod
    def _rules(self) -> list[Rule]: ...

    @cached_property
    def rules(self) -> list[Rule]:
        return self._rules()

    def inverse(self, values: Array) -> Array:
        """A step that only fills or limits values leaves predictions as they are."""
        return values

    def __getstate__(self) -> dict[str, object]:
        return {name: v for name, v in vars(self).items() if name in self.__dataclass_fields__}


def by_feature(block: Block) -> Array:
    """The items of a block, flat or as a matrix whose columns are the last axis."""
    items = items_of(block)
    return items.reshape(-1, items.shape[-1]) if items.ndim > 2 else items


def each_feature(values: Array) -> Sequence[Array]:
    return [values] if values.ndim == 1 else list(values.T)


def refuse_other_width(name: Key, items: Array, fitted: Array) -> None:
    if items.shape[1:][-1:] != fitted.shape:
        raise ValueError(
            f"Expected {fitted.size} features in {show(name)}, as in training, but its shape is "
            f"{items.shape}."
        )


def widest(columns: Iterable[Column]) -> Column:
    """The one whose type stands for all, where groups differ in that."""
    return max(columns, key=lambda column: (column.dtype.kind == "f", column.dtype.itemsize))


def float_for(dtype: DType) -> DType:
    return dtype if is_float(dtype) else np.dtype(np.float64)


def no_values(step: Step) -> ValueError:
    return ValueError(
        f"{show(step.name)} has a feature with no values in the training rows, so {step.verb} "
        "has nothing to go by. Leave it out."
    )
