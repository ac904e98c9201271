"""The step that replaces labels by codes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from skds.arguments import MOST_BINS, whole_number
from skds.columns.base import Block, Column
from skds.columns.checks import refuse_mask, refuse_sparse
from skds.columns.kinds import items_of, map_items
from skds.frameworks import keras
from skds.keys import Key, listing, show
from skds.meaning import ClassName, Meaning
from skds.ops.accumulators import Accumulator, Counts
from skds.skdict import Value
from skds.steps.base import (
    Formula,
    Step,
    Undo,
    no_values,
)
from skds.steps.classes import Lookup, as_classes, sorted_values
from skds.steps.features import FeatureStep, with_items
from skds.steps.tensors import TensorColumn, TensorColumns, looked_up, lookup_fault
from skds.values import (
    OBJECT,
    Array,
    DType,
    is_float,
    is_missing,
    is_real,
    joined,
    may_be_text,
    object_array,
)


def _class_name(value: object) -> ClassName:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str | int | float | None) else str(value)


@dataclass(frozen=True, eq=False)
class Encode(FeatureStep):
    unknown: Literal["error", "extra"]
    min_count: int
    classes: Array | None = None  # in the order of their codes
    reserve: int = 0
    shared: tuple[Key, ...] = ()  # all the columns that have these classes, if there are several
    is_given: bool = False  # whether the classes are the user's list
    # Where the code of unknown values lies among the classes, if later ones were added behind it.
    extra_place: int | None = None
    verb = "encode"
    shown_options = ("unknown", "min_count", "reserve", "shared")
    quiet_defaults = ("reserve",)
    shown_values = ("classes",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_count", whole_number("min_count", self.min_count))
        object.__setattr__(self, "reserve", whole_number("reserve", self.reserve, 0, MOST_BINS))
        if self.unknown not in ("error", "extra"):
            raise ValueError(f'unknown must be "error" or "extra", got {self.unknown!r}.')

    def with_classes(self, classes: Iterable[Value]) -> Self:
        """Return the step with the user's list of classes."""
        if isinstance(classes, str | bytes | set | frozenset | Mapping):
            raise TypeError(
                f"classes must be a list in the order of the codes, got {classes!r:.60}."
            )
        given = as_classes([v.item() if isinstance(v, np.character) else v for v in classes])
        if (
            given.ndim != 1
            or not 0 < len(set(given.tolist())) == len(given)
            or is_missing(given).any()
        ):
            raise ValueError(
                f"The classes of {show(self.name)} must be one or more distinct values, and none "
                'may be missing. unknown="extra" gives missing values a code.'
            )
        if self.min_count != 1:
            raise ValueError("classes= lists all that get a code, so leave min_count= out.")
        return replace(self, classes=given, is_given=True)

    def starting_from(self, earlier: Sequence[Step]) -> Self:
        """Return the step, ready to be fitted, with the codes that `earlier` gave its columns."""
        names = self.shared or (self.name,)
        olds = {old.name: old for old in earlier if isinstance(old, Encode) and old.name in names}
        if not olds:
            return self if self.is_given else replace(self, classes=None, extra_place=None)
        old = next(iter(olds.values()))
        if any(other.labels.tolist() != old.labels.tolist() for other in olds.values()):
            raise ValueError(
                f"{listing(map(show, olds))} have other codes in the recipe to extend, so they "
                "cannot share a list. Leave shared= or extend= out."
            )
        if old.reserve != self.reserve:
            raise ValueError(
                f"The codes of {show(self.name)} start at {old.reserve} in the recipe to extend. "
                f"Pass reserve={old.reserve} to keep them."
            )
        has_extra = old.unknown == "extra" or old.extra_place is not None
        step = replace(self, classes=old.classes, extra_place=old._extra if has_extra else None)
        return step._adding(np.asarray(self.classes)) if self.is_given else step

    def _adding(self, values: Array) -> Self:
        """Give codes to those of these classes that have none."""
        if self.classes is None:
            return replace(self, classes=values)
        self._refuse_other_kind(values.dtype)
        new = values[Lookup(self.classes)(values) < 0]
        if not len(new):
            is_last = self.extra_place == len(self.classes)
            return replace(self, extra_place=None) if is_last else self
        return replace(self, classes=joined(self.name, {"the old": self.classes, "the new": new}))

    def _refuse_other_kind(self, dtype: DType) -> None:
        known = np.asarray(self.classes)
        kinds = {(is_real(own), may_be_text(own)) for own in (known.dtype, dtype)}
        if len(known) and len(kinds) > 1:
            raise TypeError(
                f"{show(self.name)} holds {'text' if may_be_text(dtype) else dtype}, but its "
                f"classes are such as {known[:1].tolist()[0]!r}. Give both one type."
            )

    @property
    def _extra(self) -> int:
        return len(np.asarray(self.classes)) if self.extra_place is None else self.extra_place

    @cached_property
    def labels(self) -> Array:
        """The classes by their codes, from the first. None stands for the unknown ones."""
        classes = np.asarray(self.classes)
        if self.extra_place is None:
            return classes
        return np.insert(object_array(classes), self.extra_place, np.array(None))

    @property
    def count(self) -> int:
        """How many codes there are."""
        return self.reserve + max(len(self.labels), self._extra + (self.unknown == "extra"))

    @property
    def feature_axis(self) -> None:
        return None

    @property
    def fitted_on(self) -> tuple[Key, ...]:
        return () if self.is_given else self.inputs

    @property
    def fitted_with(self) -> int:
        return len(self.shared) or 1

    def on_entry(self, name: Key) -> Self:
        return replace(self, name=name, shared=())

    def checked(self, key: Key, column: Column) -> Column:
        refuse_mask(key, column)
        refuse_sparse(key, column)
        return column

    def accumulate(self, *blocks: Block) -> Accumulator:
        items = items_of(blocks[0])
        return Counts(items[self.marks(blocks[0], blocks[1:])] if self.masks else items)

    def fitted(self, accumulator: Value, *empties: Block) -> Self:
        if self.is_given:
            self._refuse_other_kind(empties[0].dtype)
            return self
        counts = accumulator.of
        if not counts:
            raise no_values(self)
        is_all = self.min_count == 1
        common = counts if is_all else (v for v, count in counts.items() if count >= self.min_count)
        # Columns that share their classes may differ in type, and then the values decide.
        # The masks of padded columns have no say.
        dtypes = {empty.dtype for empty in empties if empty.dtype != bool} or {empties[0].dtype}
        dtype = dtypes.pop() if len(dtypes) == 1 else OBJECT
        return self._adding(sorted_values(self.name, common, dtype))

    @cached_property
    def _names(self) -> tuple[ClassName, ...]:
        labels = np.asarray(self.classes).tolist()
        if self.extra_place is not None:
            labels.insert(self.extra_place, None)
        is_plain = set(map(type, labels)) <= {str, int, float, type(None)}
        names = labels if is_plain else map(_class_name, labels)
        return (*[None] * self.reserve, *names, *[None] * (self.count - self.reserve - len(labels)))

    def meanings(self, known: Mapping[Key, Meaning]) -> dict[Key, Meaning]:
        old, names = known[self.name], self._names
        if old.classes:  # The values were codes themselves.
            earlier: dict[ClassName, ClassName] = dict(enumerate(old.classes))
            names = tuple(map(earlier.get, names))
        return {self.name: replace(old.of_places(), classes=names)}

    def _codes(self, lookup: Lookup, items: Array) -> Array:
        codes, classes = lookup(items), np.asarray(self.classes)
        if self.extra_place is not None:
            codes += codes >= self.extra_place
        if (is_unknown := codes < 0).any():
            if self.unknown == "error":
                raise ValueError(
                    f"{show(self.name)} holds {items[is_unknown][:1].tolist()[0]!r}, which is not "
                    f"among its classes: {listing(map(repr, classes.tolist()), 8)}. Pass "
                    'unknown="extra" to give unseen, rare and missing values a code.'
                )
            codes[is_unknown] = self._extra
        return codes + self.reserve if self.reserve else codes

    def _formulas(self) -> list[Formula]:
        codes = partial(self._codes, Lookup(np.asarray(self.classes)))
        apply = self._within_masks if self.masks else map_items
        return [Formula(self.name, partial(apply, codes), self.inputs)]

    def _within_masks(self, codes: Callable[[Array], Array], block: Block, *masks: Block) -> Block:
        """Encode the values, and put 0 in the empty places, as a later `pad` would."""
        marks = self.marks(block, masks)
        result = np.zeros(marks.shape, np.int32)
        result[marks] = codes(items_of(block)[marks])
        return with_items(block, result)

    def inverse(self, values: Array, series: Array | None, earlier: Undo) -> Array:
        """`values` are codes, a score for each class, or the probability of the second of two."""
        classes, count = self.labels, self.count
        if is_float(values.dtype) and values.ndim > 1 and values.shape[-1] == count > 1:
            values = values.argmax(axis=-1)
        elif is_float(values.dtype) and count == 2 and ((values >= 0) & (values <= 1)).all():
            values = values > 0.5
        if len(odd := values[~np.isin(values, np.arange(count))]):
            raise ValueError(
                f"{odd[0]} is no code of {show(self.name)}, which has {count}. Pass codes, or a "
                "score for each class."
            )
        codes = values.astype(np.intp) - self.reserve
        is_known = (codes >= 0) & (codes < len(classes))
        labels = classes if is_known.all() else object_array([*classes, None])
        return earlier(self.name, labels[np.where(is_known, codes, -1)])

    def in_keras(self, columns: TensorColumns) -> TensorColumns:
        column = columns[self.name]
        classes = np.asarray(self.classes)
        is_strict = self.unknown == "error"
        ops, marked = keras().ops, column
        if self.masks:
            marked = replace(column, present=self.marks_tensor(columns, len(column.tensor.shape)))
        codes = looked_up(self.name, marked, classes, is_strict)
        table = np.arange(len(classes) + 1, dtype=np.int32)
        table = table + (table >= self._extra) + np.int32(self.reserve)
        table[-1] = -1 if is_strict else self._extra + self.reserve
        codes = self.masked_tensor(columns, ops.take(table, codes), np.int32(0))
        return {self.name: TensorColumn(codes, "int32", column.present)}

    def keras_fault(self, columns: TensorColumns) -> str:
        return lookup_fault(self.name, columns[self.name], self.unknown == "error", "extra")
