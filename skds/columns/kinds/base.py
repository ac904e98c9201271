"""What each kind of value must say about its blocks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from skds.columns.base import Block, Column
from skds.values import Array, DType

# JSON that names a kind, with whatever else it needs to read its stored arrays.
Form: TypeAlias = Mapping[str, Any]


class Kind(ABC):
    """How blocks of one kind are joined and stored. Their columns take and size rows."""

    name: ClassVar[str]

    @abstractmethod
    def holds(self, block: Block) -> bool: ...

    def items(self, block: Block) -> Array:
        """The values of a block as one array."""
        return block

    def with_items(self, block: Block, items: Array) -> Block:
        """A block of the same rows with other values."""
        return items

    @abstractmethod
    def join(self, what: str, blocks: Sequence[Block], dtype: DType) -> Block:
        """Blocks end to end, with no value changed. Errors call them `what`."""

    @abstractmethod
    def form(self, block: Block) -> Form: ...

    @abstractmethod
    def encode(self, what: str, block: Block) -> dict[str, Array]:
        """Arrays with no objects, by role. A role that ends in "offsets" counts from 0."""

    @abstractmethod
    def decode(self, form: Form, arrays: Sequence[Column]) -> Column:
        """The column that encoded `arrays` hold. It reads no more of them than it must check."""
