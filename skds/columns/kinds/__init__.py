"""The kinds of value that an entry can hold, one to a file, and what works on any of them."""

from collections.abc import Callable, Sequence

from skds.columns.base import Block, Column
from skds.columns.kinds.base import Form, Kind
from skds.columns.kinds.dense import Dense
from skds.columns.kinds.ragged import RaggedKind
from skds.columns.kinds.sparse import Sparse
from skds.columns.kinds.text import Text
from skds.values import Array

_KINDS: dict[str, Kind] = {kind.name: kind for kind in (Text(), Dense(), RaggedKind(), Sparse())}


def kind_of(block: Block) -> Kind:
    return next(kind for kind in _KINDS.values() if kind.holds(block))


def items_of(block: Block) -> Array:
    """The values of a block that `read` gave, as one array."""
    return kind_of(block).items(block)


def map_items(func: Callable[[Array], Array], block: Block) -> Block:
    kind = kind_of(block)
    return kind.with_items(block, func(kind.items(block)))


def decoded(form: Form, arrays: Sequence[Column]) -> Column:
    if form["kind"] not in _KINDS:
        raise ValueError(f"this skds knows no entries of the kind {form['kind']!r}; upgrade it")
    return _KINDS[form["kind"]].decode(form, arrays)
