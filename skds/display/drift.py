"""How far each column of a table lies from that of another, gathered in chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from threading import Event, Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, is_ragged
from skds.columns.convert import as_column, has_rows, is_sparse
from skds.columns.kinds import items_of
from skds.columns.planning import roots
from skds.columns.reading import chunks
from skds.columns.stored import Refused
from skds.display.distributions import Distribution, Labels, Numbers
from skds.display.grouping import group_name
from skds.display.histograms import finite_weights, weights_beside
from skds.keys import Key, KeyLike, keyify, listing, name_of, show
from skds.meaning import ClassName
from skds.ops.accumulators import features_in_pass
from skds.ops.tables import Tables
from skds.progress import Advance, progress
from skds.threads import cores, on_threads
from skds.values import Array, is_real, may_be_text, plain_type

if TYPE_CHECKING:
    import pandas

_FIGURES = ["distance", "unseen", "gaps", "reference_gaps"]
_MOST_THREADS = 4
_MOST_UNNAMED = 256  # features of a matrix that are compared one by one


class _Entry(NamedTuple):
    """An entry of one of the two sets, with the weights of its rows if it has any."""

    key: Key
    column: Column
    weights: list[Column]
    features: list[str]
    classes: Sequence[ClassName]

    @classmethod
    def of(cls, source: Tables, key: Key, weight: KeyLike) -> "_Entry":
        column, name = as_column(key, source.data[key]), key - source.group_of(key)
        is_weighted = weight is not None and source.beside(key, name, weight) not in (None, key)
        return cls(
            key,
            column,
            weights_beside(source, key, name, weight if is_weighted else None),
            [] if is_sparse(column) else source.schema.features_of(key, column.shape),
            source.schema.meaning(key).classes,
        )

    def gather(self, features: dict[str, Distribution], advance: Advance) -> None:
        """Add each feature's values to its distribution. The name "" stands for all values."""
        places = {name: place for place, name in enumerate(self.features)}
        for block, *weights in chunks(self.column, *self.weights):
            row_weights = finite_weights(self.key, weights[0]) if weights else None
            for items, item_weights in _items(block, row_weights):
                for name, distribution in features.items():
                    values = items[..., places[name]] if name else items
                    distribution.add(*_flattened(values, item_weights))
            advance(len(block))


def _items(block: Block, weights: Array | None) -> Iterator[tuple[Array, Array | None]]:
    """Yield a block's values with a weight for each along the first axis."""
    if is_sparse(block):
        lengths, rows = np.diff(block.offsets), np.ones(len(block)) if weights is None else weights
        yield items_of(block), None if weights is None else weights.repeat(lengths)
        yield np.zeros(len(block), block.dtype), rows * (block.width - lengths)
    elif is_ragged(block):
        yield from _items(block.values, None if weights is None else weights.repeat(block.lengths))
    else:
        yield block, weights


def _flattened(values: Array, weights: Array | None) -> tuple[Array, Array | None]:
    if weights is not None and values.ndim > 1:
        weights = weights.repeat(math.prod(values.shape[1:]))
    return values.reshape(-1), weights


def _distributions(new: _Entry, old: _Entry) -> list[Callable[[], Distribution]] | None:
    """Choose how two entries are counted. Records and complex numbers have no distance."""
    dtypes = [plain_type(entry.column.dtype) for entry in (new, old)]
    if new.classes or old.classes or any(map(may_be_text, dtypes)):
        # Numbers beside codes that stand for text can only be such codes themselves.
        known = new.classes or old.classes
        shared = known if any(isinstance(name, str) for name in known) else ()
        return [
            partial(Labels, show(new.key), entry.classes or (shared if is_real(dtype) else ()))
            for entry, dtype in zip((new, old), dtypes, strict=True)
        ]
    if any(dtype.kind in "cV" for dtype in dtypes):
        return None
    if not all(map(is_real, dtypes)) and dtypes[0].kind != dtypes[1].kind:
        raise TypeError(
            f"{show(new.key)} holds {dtypes[0]}, but {dtypes[1]} in the reference. Convert one "
            "with astype(), or drop() it."
        )
    common = np.result_type(*dtypes)
    if all(dtype.kind == "f" for dtype in dtypes):
        # Rounding alone would set all rows of one value, such as 0.1, apart from their like.
        common = min(dtypes, key=lambda dtype: dtype.itemsize)
    return [partial(Numbers, show(new.key), common)] * 2


def _compared(new: _Entry, old: _Entry, advance: Advance) -> dict[str, list[float]]:
    """Return the figures of each named feature, or under "" those of the whole entry."""
    shape = new.column.shape[1:]
    is_matrix = len(shape) == 1 and shape == old.column.shape[1:] and not is_sparse(new.column)
    is_narrow = is_matrix and not is_sparse(old.column) and 1 < (shape[0] or 0) <= _MOST_UNNAMED
    if (new.features and old.features) or not is_narrow:
        return _figures(new, old, advance)
    # Pooled, the values of one-hot rows or of two classes' scores would never differ.
    places = list(map(str, range(shape[0])))
    each = _figures(new._replace(features=places), old._replace(features=places), advance)
    table = np.array(list(each.values()))
    return {"": [*np.fmax.reduce(table[:, :2]), *table[:, 2:].mean(axis=0)]}


def _figures(new: _Entry, old: _Entry, advance: Advance) -> dict[str, list[float]]:
    """Return the figures of each feature that both entries name, or else of all their values."""
    names = [name for name in new.features if name in old.features]
    names = names if new.features and old.features else [""]
    if (kinds := _distributions(new, old)) is None:
        return {"": [np.nan] * len(_FIGURES)}
    news, olds = ({name: kind() for name in names} for kind in kinds)
    token = features_in_pass.set(2 * _MOST_THREADS * len(names) or 1)
    try:
        old.gather(olds, advance)
        for name in names:
            news[name].watch(olds[name])
        new.gather(news, advance)
    finally:
        features_in_pass.reset(token)
    figures = {}
    for name in names:
        pair = news[name], olds[name]
        if any(side.has_values and side.total <= 0 for side in pair):
            raise ValueError(
                f"The weights of {show(new.key)} sum to {min(side.total for side in pair):g} in "
                "one table, so it has no distribution. Leave weight= out."
            )
        distance = pair[0].distance(pair[1]) if all(s.has_values for s in pair) else np.nan
        unseen = pair[0].unseen(pair[1]) / pair[0].total if pair[0].has_values else np.nan
        figures[name] = [distance, unseen, *(side.gap_share for side in pair)]
    return figures


def _all_compared(pairs: list[tuple[_Entry, _Entry]]) -> list[dict[str, list[float]]]:
    """Compare several entries at a time, since sorting takes longest and lets other threads run."""
    has_ended, lock, threads = Event(), Lock(), min(cores(), _MOST_THREADS)
    with progress("Comparing", sum(len(e.column) for pair in pairs for e in pair)) as advance:

        def step(rows: int) -> None:
            if has_ended.is_set():
                raise CancelledError
            with lock:
                advance(rows)

        try:
            return list(on_threads(lambda p: _compared(*p, step), pairs, threads, len(pairs)))
        finally:
            has_ended.set()


def _columns(source: Tables) -> list[Key]:
    return [
        key
        for key, value in source.data.items()
        if has_rows(value) and not any(isinstance(root, Refused) for root in roots(value))
    ]


def drift(source: Tables, reference: Tables, weight: KeyLike) -> "pandas.DataFrame":
    pandas = optional_module("pandas", "pandas")
    ours, theirs = _columns(source), dict.fromkeys(_columns(reference))
    if not (keys := [key for key in ours if key in theirs]):
        raise ValueError(
            f"No column is in both: the set has {listing(map(show, ours), 5) or 'none'}, and the "
            f"reference {listing(map(show, theirs), 5) or 'none'}. Select one part of each, as in "
            "new.drift(data['train'])."
        )
    if weight is not None and weight not in source.data and weight not in reference.data:
        raise KeyError(f"Neither the set nor the reference has weights {show(keyify(weight))}.")
    pairs = [(_Entry.of(source, key, weight), _Entry.of(reference, key, weight)) for key in keys]
    titles, lines = list[str](), list[list[float]]()
    for key, features in zip(keys, _all_compared(pairs), strict=True):
        group = source.group_of(key)
        title = "/".join(filter(None, [group_name(group, source.part_tags), name_of(key - group)]))
        titles += [f"{title}[{feature}]" if feature else title for feature in features]
        lines += features.values()
    frame = pandas.DataFrame(lines, titles, _FIGURES, float)
    # A column that has lost all its values has no distance, but belongs near the top.
    change = frame["distance"].fillna(abs(frame["gaps"] - frame["reference_gaps"]))
    return frame.iloc[np.argsort(-change.to_numpy(), kind="stable")]
