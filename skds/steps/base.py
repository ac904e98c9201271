"""What every step has. One driver fits them all, and one applies them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from skds.columns.base import Block, Column
from skds.columns.lazy import Computed
from skds.columns.planning import Use
from skds.keys import Key, show
from skds.meaning import Meaning
from skds.ops.accumulators import Accumulator
from skds.skdict import Value
from skds.steps.tensors import TensorColumns
from skds.values import Array, DType, is_float

STEPS: "dict[str, type[Step]]" = {}  # by verb; each class adds itself
# Takes the values of a column back through some steps.
Undo: TypeAlias = Callable[[Key, Array], Array]


class Formula(NamedTuple):
    """How a step makes one column of others. The first of them decides the group."""

    output: Key
    func: Callable[..., Block]
    inputs: tuple[Key, ...]


class Training(NamedTuple):
    """What is known of a step's column before its values are read, for each training group."""

    columns: Sequence[Column]
    meanings: Sequence[Meaning]
    masks: tuple[Key, ...]  # the names of those that padding gave it, where they are still there
    executor: Executor | None


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """One operation on one column. All its fields are data, those that fitting sets included."""

    name: Key
    verb: ClassVar[str]
    # The fields that a recipe's table shows: those that were given, and those that were learnt.
    shown_options: ClassVar[tuple[str, ...]] = ()
    shown_values: ClassVar[tuple[str, ...]] = ()
    quiet_defaults: ClassVar[tuple[str, ...]] = ()  # options that it shows only if they were set
    fills_gaps: ClassVar[bool] = False
    use: ClassVar[Use] = Use.KEEPS  # of its inputs
    learns: ClassVar[bool] = True  # whether what it reads in fitting decides its results

    def __init_subclass__(cls) -> None:
        if "verb" in vars(cls):
            STEPS[cls.verb] = cls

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
    def fitted_on(self) -> tuple[Key, ...]:
        """The columns whose values fitting must read. With none, their types are enough."""
        return self.inputs

    @property
    def fitted_with(self) -> int:
        """How many steps in a row, this one among them, learn from all of their columns."""
        return 1

    def informed(self, training: Training) -> Self:
        """Take on what the set knows of the column, before fitting."""
        return self

    def on_entry(self, name: Key) -> Self:
        """The same step on another column."""
        return replace(self, name=name)

    def checked(self, key: Key, column: Column) -> Column:
        """One of the subjects, or an error if this step cannot work on it."""
        return column

    def accumulate(self, *blocks: Block) -> Accumulator:
        """Gather from one block of the columns in `fitted_on` what `fitted` needs."""
        raise NotImplementedError

    @abstractmethod
    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        """`empties` are the inputs with no rows."""

    @abstractmethod
    def _formulas(self) -> list[Formula]: ...

    @cached_property
    def formulas(self) -> list[Formula]:
        return self._formulas()

    def view(self, formula: Formula, inputs: Sequence[Column]) -> Column:
        """Apply one of the formulas lazily."""
        return Computed(formula.func, *inputs, use=self.use)

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        """Take values back through this step, and then through the `earlier` ones.

        A step that only fills or limits values leaves predictions as they are.
        """
        return earlier(self.name, values)

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        """Return what the outputs mean, given what the inputs do.

        Unless a step knows better, it keeps the places of the values but not their units or codes.
        """
        return {self.name: known[self.name].of_places()}

    @abstractmethod
    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        """The outputs, made of the inputs with Keras's own layers and operations."""

    def keras_fault(self, columns: TensorColumns) -> str:
        """Say why that form may differ on values that no trial would find, and give a remedy."""
        return ""

    def __getstate__(self) -> dict[str, object]:
        return {name: v for name, v in vars(self).items() if name in self.__dataclass_fields__}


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
