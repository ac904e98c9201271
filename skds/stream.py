"""Batches from an iterable of records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, count, islice
from typing import TYPE_CHECKING, TypeAlias, Unpack

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import whole_number
from skds.engine.collating import Collation, collated, float_type
from skds.engine.pipeline import Batch, BatchBlock, Pipeline
from skds.engine.plans import BatchPlan
from skds.engine.processing import ProcessingError
from skds.engine.state import Position
from skds.export import tfdata
from skds.export.blocks import TensorBlock
from skds.export.checks import refuse_other_names, refuse_unbound_targets
from skds.export.elements import ElementBuilder, TensorTypes
from skds.export.kfeed import Arguments, StreamOptions, check_backend, typing_for_fit
from skds.export.layout import Layout, Selector
from skds.keys import ByKey, Key, T, shared_keys
from skds.pickling import public
from skds.randomness import Purpose, RngLike, draw_seed, stream
from skds.sets.kinds import DSS
from skds.skdict import SKDict, Value, from_flat

if TYPE_CHECKING:
    from keras import Model
    from tensorflow import TypeSpec
    from tensorflow.data import Dataset

_DRAWS_AT_ONCE = 1024

_Record: TypeAlias = dict[Key, Value]


@public
class Stream:
    """Batches from records that cannot be indexed, such as the lines of a file.

    Each pass over the source gives each record once, and ends with its own short batch.

    Parameters
    ----------
    source : iterable, or a function that returns one
        A function is called anew for each pass. An iterator allows just one pass.
    batch_size : int
    transform : callable, optional
        ``transform(record, training)`` yields any number of records. After it, a record is a
        mapping from names to values, or a tuple, whose positions become the tags.
    training : bool
        Go round the source through a shuffle buffer. ``False`` gives one pass in order.
    passes : int, optional
        How often a loop goes round in training. By default, without end.
    buffer : int
        Records held for shuffling.
    rng : int, Generator, RandomState or None
    drop_remainder : bool
        In training, leave out each pass's short batch.
    cast_floats : dtype, optional
        Convert every float entry to this type.

    Examples
    --------
    >>> def words(line, training):
    ...     for word in line.split():
    ...         yield {"length": len(word)}
    >>> batches = Stream(["to be", "or not"], 3, transform=words, training=False)
    >>> [batch["length"].tolist() for batch in batches]
    [[2, 2, 2], [3]]
    """

    def __init__(
        self,
        source: Iterable[object] | Callable[[], Iterable[object]],
        batch_size: int,
        *,
        transform: Callable[[Value, bool], Value] | None = None,
        training: bool = True,
        passes: int | None = None,
        buffer: int = 10_000,
        rng: RngLike = None,
        drop_remainder: bool = False,
        cast_floats: DTypeLike | None = None,
    ) -> None:
        self._source, self._transform, self._training = source, transform, training
        self._batch_size = whole_number("batch_size", batch_size)
        self._buffer = whole_number("buffer", buffer)
        self._passes = None if passes is None else whole_number("passes", passes)
        self._smallest = self._batch_size if drop_remainder and training else 1
        self._floats = float_type(cast_floats)
        self._seed = draw_seed(rng)
        self._position = Position()
        self._peeked: list[Iterator[Batch]] = []

    def __getstate__(self) -> dict[str, object]:
        state = dict(vars(self), _started=self._position.epoch)
        del state["_position"]
        return state

    def __setstate__(self, state: dict[str, Value]) -> None:
        vars(self).update(state)
        self._position = Position(epoch=vars(self).pop("_started"))

    def __iter__(self) -> Iterator[DSS]:
        return (from_flat(DSS, batch) for batch in self._loop())

    def _loop(self) -> Iterator[Batch]:
        return self._peeked.pop() if self._peeked else self._batches()

    def _batches(self) -> Iterator[Batch]:
        return Pipeline(_read, collate=Collation(self._floats, {})).batches(self._plans())

    def _plans(self) -> Iterator[list[_Record]]:
        """The records of each batch."""
        for _ in islice(count(), self._passes if self._training else 1):
            epoch = self._position.epoch
            records = self._records()
            if self._training:
                records = _shuffled(records, self._buffer, stream(self._seed, Purpose.ORDER, epoch))
            is_empty = True
            while len(group := list(islice(records, self._batch_size))) >= self._smallest:
                is_empty = False
                yield group
            if is_empty and self._training and self._passes is None:
                raise ValueError(
                    "A pass over the source gave no batch, so going round never would."
                )

    def _records(self) -> Iterator[_Record]:
        source = self._source if isinstance(self._source, Iterable) else self._source()
        if self._position.epoch and isinstance(self._source, Iterator):
            raise RuntimeError(
                "The source is an iterator, and is used up after one pass. Give a list, or a "
                "function that returns a new iterator, or pass passes=1."
            )
        self._position.end_epoch()
        for number, record in enumerate(source):
            yield from map(_flat, self._transformed(number, record))

    def _transformed(self, number: int, record: Value) -> Iterator[Value]:
        try:
            result = (
                [record] if self._transform is None else self._transform(record, self._training)
            )
            if isinstance(result, Mapping):
                yield result
            elif result is not None:
                yield from result
        except Exception as error:
            raise ProcessingError(
                f"transform failed on record {number}: {type(error).__name__}: {error}"
            ) from error

    def dataset(
        self,
        *,
        x: Selector = None,
        y: Selector = None,
        w: Selector = None,
        model: "Model | None" = None,
        specs: "ByKey[TypeSpec] | None" = None,
    ) -> "Dataset":
        """Return a ``tf.data.Dataset``, each pass over which is one loop over this stream.

        Parameters
        ----------
        x, y, w, model, specs
            As for `DSS.dataset`.

        Examples
        --------
        >>> records = [{"x": 1.0}, {"x": 2.0}]
        >>> next(iter(Stream(records, 2, training=False).dataset(x="x"))).numpy()
        array([1., 2.])
        """
        return self._dataset(self._elements(Layout(x, y, w, model), TensorTypes(specs)))

    def _peek(self) -> Batch:
        batches = self._loop()
        if (first := next(batches, None)) is None:
            raise ValueError("The stream has no batch from which to learn the shapes.")
        self._peeked.append(chain([first], batches))  # so that no record is lost or doubled
        return first

    def _elements(self, layout: Layout, typing: TensorTypes) -> ElementBuilder:
        return ElementBuilder(self._peek(), layout, typing)

    def _dataset(self, elements: ElementBuilder) -> "Dataset":
        def one_pass() -> Iterator[TensorBlock]:
            # A batch to a block, since a record that was read ahead could not be put back.
            return (TensorBlock.of(elements.arrays(batch)) for batch in self._loop())

        return tfdata.finished(tfdata.of_any_batches(one_pass, elements), False, is_shard=False)

    def _for_fit(self, layout: Layout, specs: "ByKey[TypeSpec] | None") -> "Dataset":
        return self._dataset(
            check_backend(self._elements(layout, typing_for_fit(specs, self._floats)))
        )

    def kfeed(
        self,
        x: Selector,
        y: Selector,
        w: Selector = None,
        *,
        valid: "Stream | None" = None,
        model: "Model | None" = None,
        specs: "ByKey[TypeSpec] | None" = None,
        **fit_kwargs: Unpack[StreamOptions],
    ) -> Arguments:
        """Return the keyword arguments for Keras's ``model.fit``.

        Parameters
        ----------
        x, y, w, model, specs
            As for `DSS.dataset`.
        valid : Stream, optional
            One with ``training=False``.
        **fit_kwargs
            Arguments of ``fit``. An endless stream needs `steps_per_epoch`.

        Examples
        --------
        >>> list(Stream([{"x": 1.0, "y": 0}], 1).kfeed("x", "y", steps_per_epoch=10))
        ['x', 'shuffle', 'steps_per_epoch']
        """
        if self._training and self._passes is None and not fit_kwargs.get("steps_per_epoch"):
            raise TypeError("This stream never ends: pass steps_per_epoch=, or give it passes=.")
        if valid is not None and valid._training:
            raise ValueError("The valid stream must be made with training=False.")
        refuse_other_names({k: v for k, v in fit_kwargs.items() if "weight" in k}, False)
        weighted = Layout(x, y, w, model, fit_kwargs.pop("class_weight", None))
        refuse_unbound_targets(weighted, self._peek)
        result = {"x": self._for_fit(weighted, specs), "shuffle": False}
        if valid is not None:
            result["validation_data"] = valid._for_fit(Layout(x, y, w, model), specs)
        return result | dict(fit_kwargs)


def _read(groups: Iterable[list[_Record]]) -> Iterator[BatchBlock]:
    """The stage "read" of a stream, which turns the records of each batch into columns."""
    for records in groups:
        for record in records:
            if record.keys() != records[0].keys():
                shared_keys({"one record": records[0], "another": record})
        columns = {key: collated([record[key] for record in records]) for key in records[0]}
        yield BatchBlock(BatchPlan(range(len(records))), columns)


def _flat(record: Value) -> _Record:
    if not isinstance(record, Mapping | tuple) or not record:
        raise TypeError(
            f"A record must be a mapping or a tuple of values, got {record!r:.80}. "
            "Make it one in transform=."
        )
    named = record._asdict() if hasattr(record, "_asdict") else record
    flat = SKDict(named if isinstance(named, Mapping) else enumerate(named))
    # Copied, since a reader may fill the same array again for its next record.
    return {key: v.copy() if isinstance(v, np.ndarray) else v for key, v in flat.items()}


def _shuffled(records: Iterator[T], size: int, rng: np.random.Generator) -> Iterator[T]:
    held = list(islice(records, size))
    places = chain.from_iterable(rng.integers(size, size=_DRAWS_AT_ONCE).tolist() for _ in count())
    for record, place in zip(records, places, strict=False):
        yield held[place]
        held[place] = record
    yield from (held[place] for place in rng.permutation(len(held)))
