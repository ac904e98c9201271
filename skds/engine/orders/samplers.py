"""Ways of drawing rows other than each once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from skds import budgets
from skds.arguments import MOST_BINS, whole_number
from skds.columns.base import Column, is_ragged, read, row_bytes, row_numbers
from skds.columns.checks import numeric, weight_column
from skds.columns.convert import in_memory
from skds.columns.lazy import Computed
from skds.columns.planning import chunked_bytes
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks
from skds.engine.orders.base import Ordering, RowsToOrder, cycle_of, cycled
from skds.engine.orders.streams import Streams, WeightedStream
from skds.io.scratch import spill
from skds.keys import ByKey, Key, KeyLike, Keys, listing, show
from skds.ops.apportion import largest_remainder
from skds.ops.labels import class_columns, classes_in, rows_by_code
from skds.ops.tables import table_of
from skds.pickling import public
from skds.randomness import Purpose, stream
from skds.schema import schema_of
from skds.skdict import SKDict, Value
from skds.values import Array

_Set_contra = TypeVar("_Set_contra", bound=SKDict, contravariant=True)
# Finds the streams that a plain shuffle would have.
_Groups: TypeAlias = Callable[[], "Column | None"]

_LENGTH_NOISE = 0.06  # which costs about half as much in padding


@public
class Sampler(Protocol[_Set_contra]):
    """What the `sampler` option of `DSS.loader` accepts.

    Examples
    --------
    >>> class ShortestFirst:
    ...     def bind(self, data, batch_size, seed):
    ...         rows = np.argsort(data["length"])
    ...         return lambda epoch: rows
    >>> next(iter(DSS(length=[9, 2, 5]).loader(2, sampler=ShortestFirst())))["length"]
    array([2, 5])
    """

    def bind(self, data: _Set_contra, batch_size: int, seed: int) -> Callable[[int], Iterable[int]]:
        """Return a function from an epoch's number to its row numbers, in order.

        The rows must depend on the seed and the epoch alone, and be equally many in each epoch.
        """


class Sampled(Ordering):
    """``sampler=``. An epoch is one window."""

    exact_name = "A sampler"

    def __init__(self, table: RowsToOrder, sampler: Sampler[SKDict], data: SKDict) -> None:
        self.table, self._rows_of = table, sampler.bind(data, table.batch_size, table.seed)
        first = self._checked(0)
        super().__init__(table, len(first), len(first))
        self._latest = 0, first

    def _checked(self, epoch: int) -> Array:
        rows, count = self._rows_of(epoch), self.table.rows
        try:
            return row_numbers(rows if isinstance(rows, np.ndarray) else list(rows), count)
        except (IndexError, TypeError) as error:
            raise ValueError(f"The sampler did not give valid row numbers. {error}") from error

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        if len(rows := self._checked(epoch)) != self.epoch_rows:
            raise ValueError(
                f"The sampler gave {self.epoch_rows} rows for epoch 0 but {len(rows)} for "
                f"epoch {epoch}. Every epoch must have the same number."
            )
        return rows


def label_columns(data: SKDict, names: Keys) -> dict[Key, Column]:
    table = table_of(data)
    return dict(map(table.column, table.names_in(names)))


def _labels(data: SKDict, name: KeyLike) -> tuple[Key, Column]:
    key, column = table_of(data).column(name)
    return key, class_columns({key: column})[key]


def _at_hand(key: Key, column: Column) -> Column:
    """A column whose rows are cheap to read at any time."""
    if not chunked_bytes(column):
        return column
    is_small = len(column) * row_bytes(column) <= budgets.LABEL_BYTES
    return in_memory(column) if is_small else spill(key, column, None)


def _cycled(rows: Array, seed: int, group: int, epoch: int, count: int) -> Array:
    cycle, start = partial(cycle_of, rows, seed, group), epoch * count
    return cycled(cycle, rows, start, start + count).copy()  # frees the rest


@public
@dataclass(frozen=True, eq=False)
class Buckets:
    """Draw evenly from buckets of rows, going through each bucket before any of it repeats.

    An epoch has as many rows as the set. Empty buckets are skipped.

    Parameters
    ----------
    by : key
        The column whose values, or bins, are the buckets.
    bins : int or array, optional
        A number of equal bins over the column's range, or bin edges that cover it.
    like : set or array, optional
        Give each bucket the share that it has in this other data.

    Examples
    --------
    >>> data = DSS(y=[0] * 90 + [1] * 10)
    >>> int(next(iter(data.loader(20, sampler=Buckets("y"))))["y"].sum())
    10
    """

    by: KeyLike
    bins: ArrayLike | None = None
    like: ByKey[Value] | ArrayLike | None = None

    def bind(self, data: SKDict, batch_size: int, seed: int) -> Callable[[int], Array]:
        """See `Sampler`."""
        codes, draws = self._draws(data)
        buckets, sizes = rows_by_code(codes, len(draws)), draws.tolist()

        def order(epoch: int) -> Array:
            rng = stream(seed, Purpose.ORDER, epoch)
            drawn = [_cycled(buckets[i], seed, i, epoch, n) for i, n in enumerate(sizes)]
            # Spread evenly, so that every batch has the shares and not just the epoch.
            times = [(np.arange(n) + rng.uniform(size=n)) / max(n, 1) for n in sizes]
            return np.concatenate(drawn)[np.argsort(np.concatenate(times), kind="stable")]

        return order

    def _in_lanes(self, data: SKDict, table: RowsToOrder, groups: _Groups) -> Streams:
        return Streams(table, *self._draws(data))

    def _draws(self, data: SKDict) -> tuple[Array, Array]:
        """The bucket of each row, and how many rows an epoch draws from each."""
        key, column = _labels(data, self.by)
        bucket_of = self._binning(key, column)
        names, codes = classes_in({key: Computed(bucket_of, column)})
        shares = np.ones(len(names))
        if self.like is not None:
            like = self.like if isinstance(self.like, Mapping) else {key: self.like}
            others, own = classes_in({key: Computed(bucket_of, _labels(SKDict(like), key)[1])})
            count_of = dict(zip(others, np.bincount(own), strict=True))
            shares = np.array([count_of.get(name, 0) for name in names])
            if not shares.any():
                raise ValueError(f"like= has no row in any bucket of {show(key)}.")
        return codes, largest_remainder(len(codes), shares)

    def _binning(self, key: Key, column: Column) -> Callable[[Array], Array]:
        if self.bins is None:
            return np.asarray
        if not np.isfinite(values := in_memory(numeric(key, column))).all():
            raise ValueError(f"{show(key)} holds NaN or infinity, which is in no bin.")
        if isinstance(self.bins, int | np.integer):
            whole_number("bins", self.bins, 1, MOST_BINS)
        edges = np.histogram_bin_edges(values, self.bins)

        def bucket_of(numbers: Array) -> Array:
            inside = (edges[0] <= numbers) & (numbers <= edges[-1])
            return np.where(inside, np.digitize(numbers, edges[1:-1]), -1)

        if outside := int((bucket_of(values) < 0).sum()):
            raise ValueError(
                f"{outside} values of {show(key)} lie outside the bins from {edges[0]} to "
                f"{edges[-1]}. Widen the bins, or take() the rows inside."
            )
        return bucket_of


@public
@dataclass(frozen=True)
class Quotas:
    """Put a fixed number of rows of each group in every batch.

    Each group is gone through before any of it repeats. An epoch has as many batches as the set
    would fill.

    Parameters
    ----------
    by : key or list of keys
        The column that names each row's group. With several, a group is a tuple of their values.
    counts : mapping
        From a group to its rows in a batch, which sum to the batch size. Or to its share, where
        those sum to 1 and are met over a few batches. Other groups are never drawn. A name that
        `fuse` or `from_folder` left in ``attrs`` stands for its code.

    Examples
    --------
    >>> data = DSS(y=[0] * 90 + [1] * 10)
    >>> {int(batch["y"].sum()) for batch in data.loader(8, sampler=Quotas("y", {0: 5, 1: 3}))}
    {3}
    """

    by: Keys
    counts: ByKey[float]

    def bind(self, data: SKDict, batch_size: int, seed: int) -> Callable[[int], Array]:
        """See `Sampler`."""
        codes, each = self._draws(data, batch_size)
        steps = int(each.sum()) // batch_size
        if (each % steps).any():
            table = RowsToOrder(len(codes), batch_size, seed, None, [codes], [codes])
            streams, size = Streams(table, codes, each, is_exact=True), steps * batch_size
            return lambda epoch: streams.rows_at(streams.drawn(epoch * size, (epoch + 1) * size))
        groups = rows_by_code(codes, len(each))
        draws = [(groups[i], i, count) for i, count in enumerate(each.tolist()) if count]

        def order(epoch: int) -> Array:
            drawn = [_cycled(rows, seed, i, epoch, n).reshape(steps, -1) for rows, i, n in draws]
            return stream(seed, Purpose.ORDER, epoch).permuted(np.hstack(drawn), axis=1).ravel()

        return order

    def _in_lanes(self, data: SKDict, table: RowsToOrder, groups: _Groups) -> Streams:
        return Streams(table, *self._draws(data, table.batch_size))

    def _draws(self, data: SKDict, batch_size: int) -> tuple[Array, Array]:
        """The group of each row, and how many rows an epoch draws from each."""
        columns = label_columns(data, self.by)
        names, codes = classes_in(columns)
        titles = [schema_of(data).class_names(key) for key in columns]
        places = {_titled(name, titles): place for place, name in enumerate(names)}
        places |= {name: place for place, name in enumerate(names)}
        quotas = np.zeros(len(names))
        for name, quota in self.counts.items():
            if not isinstance(quota, Real) or isinstance(quota, bool) or not quota >= 0:
                raise ValueError(f"The quota of {name!r} must be 0 or more, got {quota!r}.")
            place = places.get(name, places.get(_titled(name, titles)))
            if quota and place is None:
                raise ValueError(
                    f"{listing(map(show, columns))} has no row with the value {name!r}, only "
                    f"{listing(repr(_titled(own, titles)) for own in names)}. Mend the quotas."
                )
            quotas[place or 0] += quota
        are_counts = all(isinstance(quota, Integral) for quota in self.counts.values())
        if not np.isclose(quotas.sum(), batch_size if are_counts else 1, rtol=0, atol=1e-6):
            raise ValueError(
                f"The quotas {self.counts} must sum to the batch size {batch_size}, "
                "or as shares to 1."
            )
        steps = -(-len(codes) // batch_size)
        if are_counts:
            return codes, steps * quotas.astype(np.int64)
        return codes, largest_remainder(steps * batch_size, quotas)


def _titled(group: Value, titles: list[list[Value]]) -> Value:
    """A group with each of its codes replaced by the name that it has, if any."""
    if len(titles) > 1 and isinstance(group, tuple):
        return tuple(_titled(own, [names]) for own, names in zip(group, titles, strict=False))
    return titles[0][group] if type(group) is int and 0 <= group < len(titles[0]) else group


@public
@dataclass(frozen=True)
class Proportional:
    """Draw rows with replacement, each in proportion to its weight.

    An epoch has as many rows as the set.

    Parameters
    ----------
    weight : key
        A column of weights, none of them negative.

    Examples
    --------
    >>> data = DSS(x=[1, 2, 3], w=[0.0, 5.0, 0.0])
    >>> next(iter(data.loader(3, sampler=Proportional("w"))))["x"]
    array([2, 2, 2])
    """

    weight: KeyLike

    def bind(self, data: SKDict, batch_size: int, seed: int) -> Callable[[int], Array]:
        """See `Sampler`."""
        weights = read(self._weights(data)).astype(np.float64)
        weights /= weights.sum()
        count = len(weights)
        return lambda epoch: stream(seed, Purpose.ORDER, epoch).choice(count, count, p=weights)

    def _in_lanes(self, data: SKDict, table: RowsToOrder, groups: _Groups) -> Streams:
        return WeightedStream(table, self._weights(data))

    def _weights(self, data: SKDict) -> Column:
        key, column = table_of(data).column(self.weight)
        weights = _at_hand(key, weight_column(key, column))
        sums = [b.sum(dtype=float) if (b >= 0).all() else np.nan for (b,) in chunks(weights)]
        if weights.ndim != 1 or not 0 < sum(sums) < np.inf:
            raise ValueError(
                f"{show(key)} must hold one finite weight a row, none negative and not all zero. "
                "Draw by their absolute values, and keep the signs as the training weights."
            )
        return weights


@public
@dataclass(frozen=True)
class ByLength:
    """Give each row once an epoch, with rows of like length in a batch, to save padding.

    The batches come in random order, and a row has other companions in each epoch.

    Parameters
    ----------
    name : key
        A ragged or text entry, or a column of lengths.

    Examples
    --------
    >>> data = DSS(ids=[[1], [2] * 9, [3], [4] * 9] * 50)
    >>> loader = data.loader(20, rng=0, sampler=ByLength("ids"), pad={"ids": True})
    >>> sorted({batch["ids"].shape for batch in loader})
    [(20, 1), (20, 9)]
    """

    name: KeyLike

    def bind(self, data: SKDict, batch_size: int, seed: int) -> Callable[[int], Array]:
        """See `Sampler`."""
        lengths = _lengths(*table_of(data).column(self.name))
        return lambda epoch: _like_lengths(lengths, batch_size, stream(seed, Purpose.ORDER, epoch))

    def _in_lanes(self, data: SKDict, table: RowsToOrder, groups: _Groups) -> Streams:
        return _LanesByLength(table, groups(), _lengths(*table_of(data).column(self.name)))


def _like_lengths(lengths: Array, batch_size: int, rng: np.random.Generator) -> Array:
    full, tail = divmod(len(lengths), batch_size)
    rows = np.argsort((lengths + 1) * rng.uniform(1, 1 + _LENGTH_NOISE, len(lengths)))
    # The short batch must come last, so it is taken from anywhere in between.
    first = int(rng.integers(full + 1)) * batch_size
    batches = np.delete(rows, slice(first, first + tail)).reshape(full, batch_size)
    return np.append(rng.permutation(batches), rows[first : first + tail])


class _LanesByLength(Streams):
    """An order over chunks whose rows are put into batches of like length within each window."""

    def __init__(self, table: RowsToOrder, codes: "Column | None", lengths: Array) -> None:
        super().__init__(table, codes)
        self._lengths = lengths

    def mixed(self, epoch: int, start: int, stop: int) -> Array:
        drawn = super().mixed(epoch, start, stop)
        rng = stream(self.table.seed, Purpose.ORDER, epoch, start // self.window_rows)
        return drawn[_like_lengths(self._lengths[self.rows_at(drawn)], self.table.batch_size, rng)]


def _lengths(key: Key, column: Column) -> Array:
    if is_ragged(column):
        return cast(Ragged, column).lengths
    if column.ndim > 1:
        return np.full(len(column), column.shape[1])
    if column.dtype.kind in "iu":
        return read(column).astype(np.int64)
    try:
        return np.array([len(row) for (block,) in chunks(column) for row in block.tolist()])
    except TypeError:
        raise TypeError(
            f"The rows of {show(key)} have no length. Name a ragged or text entry with no gaps, "
            "or a column of whole numbers."
        ) from None
