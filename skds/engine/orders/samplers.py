"""Ways of drawing rows other than each once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from skds.arguments import MOST_BINS, whole_number
from skds.columns.base import Column, is_ragged, read, row_numbers
from skds.columns.checks import numeric, weight_column
from skds.columns.ragged import Ragged
from skds.columns.reading import chunks
from skds.engine.orders.base import Order, Ordering, RowsToOrder, slice_across, warn_of_single_rows
from skds.keys import ByKey, Key, KeyLike, listing, show
from skds.moved import public
from skds.ops.apportion import largest_remainder
from skds.ops.labels import class_columns, factorize, rows_by_code
from skds.ops.tables import table_of
from skds.randomness import Purpose, stream
from skds.skdict import SKDict, Value
from skds.values import Array

_Set_contra = TypeVar("_Set_contra", bound=SKDict, contravariant=True)

_FEWEST_DRAWN = 4096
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
    """``sampler=``."""

    def __init__(self, table: RowsToOrder, sampler: Sampler[SKDict], data: SKDict) -> None:
        super().__init__(table)
        self._rows_of = sampler.bind(data, table.batch_size, table.seed)

    def order(self, epoch: int) -> Order:
        rows = self._rows_of(epoch)
        try:
            return row_numbers(
                rows if isinstance(rows, np.ndarray) else list(rows), self.table.rows
            )
        except (IndexError, TypeError) as error:
            raise ValueError(f"The sampler did not give valid row numbers. {error}") from error

    def warn_of_costs(self) -> None:
        warn_of_single_rows(self.table, "A sampler")


def _labels(data: SKDict, name: KeyLike) -> tuple[Key, Array]:
    key, column = table_of(data).column(name)
    return key, read(class_columns({key: column})[key])


def _cycled(rows: Array, seed: int, bucket: int, epoch: int, count: int) -> Array:
    """An epoch's `count` draws from `rows`, which come in one fresh order after another."""
    copies = np.broadcast_to(rows, (-(-_FEWEST_DRAWN // len(rows)), len(rows)))

    def cycle(number: int) -> Array:
        return stream(seed, Purpose.BUCKET, bucket, number).permuted(copies, axis=1).ravel()

    return slice_across(
        cycle, copies.size, epoch * count, (epoch + 1) * count
    ).copy()  # which frees the rest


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
        key, values = _labels(data, self.by)
        bucket_of = self._binning(key, values)
        names, codes = factorize(key, bucket_of(values))
        shares = np.ones(len(names))
        if self.like is not None:
            like = self.like if isinstance(self.like, Mapping) else {key: self.like}
            others, counts = np.unique(bucket_of(_labels(SKDict(like), key)[1]), return_counts=True)
            count_of = dict(zip(others.tolist(), counts, strict=True))
            shares = np.array([count_of.get(name, 0) for name in names.tolist()])
            if not shares.any():
                raise ValueError(f"like= has no row in any bucket of {show(key)}.")
        sizes = largest_remainder(len(codes), shares).tolist()
        buckets = rows_by_code(codes, len(names))

        def order(epoch: int) -> Array:
            rng = stream(seed, Purpose.ORDER, epoch)
            drawn = [_cycled(buckets[i], seed, i, epoch, n) for i, n in enumerate(sizes)]
            # Spread evenly, so that every batch has the shares and not just the epoch.
            times = [(np.arange(n) + rng.uniform(size=n)) / max(n, 1) for n in sizes]
            return np.concatenate(drawn)[np.argsort(np.concatenate(times), kind="stable")]

        return order

    def _binning(self, key: Key, values: Array) -> Callable[[Array], Array]:
        if self.bins is None:
            return np.asarray
        if not np.isfinite(read(numeric(key, values))).all():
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
    by : key
        The column that names each row's group.
    counts : mapping
        From a value of that column to its rows in a batch; they sum to the batch size. Other
        values are never drawn.

    Examples
    --------
    >>> data = DSS(y=[0] * 90 + [1] * 10)
    >>> {int(batch["y"].sum()) for batch in data.loader(8, sampler=Quotas("y", {0: 5, 1: 3}))}
    {3}
    """

    by: KeyLike
    counts: ByKey[int]

    def bind(self, data: SKDict, batch_size: int, seed: int) -> Callable[[int], Array]:
        """See `Sampler`."""
        key, values = _labels(data, self.by)
        names, codes = factorize(key, values)
        groups = dict(zip(names.tolist(), rows_by_code(codes, len(names)), strict=True))
        for name, count in self.counts.items():
            if whole_number(f"The quota of {name!r}", count, 0) and name not in groups:
                raise ValueError(
                    f"{show(key)} has no row with the value {name!r}, only "
                    f"{listing(map(repr, groups))}. Mend the quotas."
                )
        if sum(self.counts.values()) != batch_size:
            raise ValueError(f"The quotas {self.counts} must sum to the batch size {batch_size}.")
        steps = -(-len(codes) // batch_size)
        draws = [
            (rows, i, steps * self.counts[name])
            for i, (name, rows) in enumerate(groups.items())
            if self.counts.get(name)
        ]

        def order(epoch: int) -> Array:
            drawn = [_cycled(rows, seed, i, epoch, n).reshape(steps, -1) for rows, i, n in draws]
            return stream(seed, Purpose.ORDER, epoch).permuted(np.hstack(drawn), axis=1).ravel()

        return order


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
        key, column = table_of(data).column(self.weight)
        weights = read(weight_column(key, column)).astype(np.float64)
        if weights.ndim != 1 or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise ValueError(
                f"{show(key)} must hold one finite weight a row, none negative and not all zero. "
                "Draw by their absolute values, and keep the signs as the training weights."
            )
        weights /= weights.sum()
        count = len(weights)
        return lambda epoch: stream(seed, Purpose.ORDER, epoch).choice(count, count, p=weights)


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
        full, tail = divmod(len(lengths), batch_size)

        def order(epoch: int) -> Array:
            rng = stream(seed, Purpose.ORDER, epoch)
            rows = np.argsort((lengths + 1) * rng.uniform(1, 1 + _LENGTH_NOISE, len(lengths)))
            # The short batch must come last, so it is taken from anywhere in between.
            first = int(rng.integers(full + 1)) * batch_size
            batches = np.delete(rows, slice(first, first + tail)).reshape(full, batch_size)
            return np.append(rng.permutation(batches), rows[first : first + tail])

        return order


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
