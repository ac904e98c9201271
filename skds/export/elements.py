"""Batches as the nested, typed tensors that make up the elements of a dataset."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from skds.engine.collating import naming_odd_rows
from skds.engine.pipeline import Batch
from skds.export.codecs import codec_for, spec_of
from skds.export.layout import Layout, Nest, keys_in, nested
from skds.export.values import exportable
from skds.frameworks import tensorflow
from skds.keys import ByKey, Key, keyify, listing, show
from skds.values import Array, DType

if TYPE_CHECKING:
    from tensorflow import Tensor, TypeSpec


@dataclass(frozen=True)
class TensorTypes:
    """What decides the types of elements, beside the batches themselves."""

    specs: ByKey["TypeSpec"] | None = None
    floats: DType | None = None  # of the entries that have no spec; with it, any may be rounded
    rows: int | None = None
    padded: Collection[Key] = ()  # whose width differs from batch to batch


class ElementBuilder:
    """Turns batches into dataset elements, given one that shows what they hold."""

    def __init__(self, example: Batch, layout: Layout, typing: TensorTypes) -> None:
        self._nesting = layout.nesting(example)
        self._structure = self._nesting.structure
        self._all_keys = set(example) if layout.x is None else None
        if layout.y is None and isinstance(self._structure, tuple):
            self._structure = (self._structure,)  # else Keras reads the inputs as (x, y, w)
        keys, example = keys_in(self._structure), self._nesting.completed(example)
        given = {keyify(name): spec for name, spec in (typing.specs or {}).items()}
        for key in given:
            if key not in keys:
                raise KeyError(f"specs names {show(key)}, which is not among the exported entries.")
        found = {}
        for key in (key for key in keys if key not in given):
            with naming_odd_rows(key, example[key]):
                found[key] = exportable(key, example[key])
        self.codecs = [
            codec_for(key, given[key], typing.floats is not None)
            if key in given
            else codec_for(
                key,
                spec_of(found[key], typing.rows, typing.floats, key in typing.padded),
                typing.floats is not None,
            )
            for key in keys
        ]
        self.is_plain = all(codec.is_plain for codec in self.codecs)
        arrays = self.arrays(example)  # so that a spec that does not fit is refused now
        self.is_table = self.is_plain and len(set(map(len, arrays))) == 1  # by the look of it
        self.has_fixed_rows = any(codec.spec.shape[0] is not None for codec in self.codecs)
        self.nothing = [array for codec in self.codecs for array in codec.arrays([])]

    def arrays(self, batch: Batch) -> list[Array]:
        """A batch as the plain arrays that TensorFlow is given."""
        if self._all_keys is not None and len(batch) > len(self._all_keys):
            late = listing(show(key) for key in batch if key not in self._all_keys)
            raise KeyError(f"{late} is in a later batch but was not in the first. Add it to all.")
        try:
            batch = self._nesting.completed(batch)
            return [array for c in self.codecs for array in c.arrays(batch[c.key])]
        except KeyError as error:
            missing = show(error.args[0])
            raise KeyError(f"{missing} was in the first batch but is not in a later one.") from None

    def element(self, tensors: Iterable["Tensor"]) -> Nest:
        """The element that the tensors of `arrays` stand for."""
        remaining = map(tensorflow().convert_to_tensor, tensors)
        return self.nested([codec.tensor(remaining) for codec in self.codecs])

    def nested(self, entries: Iterable[object]) -> Nest:
        """The element that has these values, one for each codec."""
        keys = (codec.key for codec in self.codecs)
        return nested(dict(zip(keys, entries, strict=True)).__getitem__, self._structure)
