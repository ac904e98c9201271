"""Users' metrics for each part, group and segment."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, Column, is_ragged, read
from skds.columns.checks import refuse_mask
from skds.columns.convert import in_memory
from skds.columns.kinds import items_of
from skds.display.histograms import weights_beside
from skds.display.segments import Bins, Segments
from skds.keys import Key, KeyLike, Keys, keyify, name_of, show
from skds.ops.tables import Tables, members
from skds.progress import progress
from skds.skdict import Value
from skds.values import Array, object_array

if TYPE_CHECKING:
    import pandas

Metric: TypeAlias = Callable[..., object]

_MOST_CLASSES = 10_000


class _Sample(NamedTuple):
    """The labels, scores and weights of some rows."""

    y: Block
    score: Block
    weights: Array | None

    def taken(self, rows: Array) -> "_Sample":
        """Copy some rows. Ragged ones give their items, and a single column is flat."""
        y, score = read(self.y, rows), read(self.score, rows)
        weights = None if self.weights is None else self.weights[rows]
        if is_ragged(y):
            weights = None if weights is None else weights.repeat(y.lengths)
            y, score = y.values, score.values
        return _Sample(_flat(y), _flat(score), weights)

    def given_to(self, func: Metric) -> object:
        """Call a metric on copies, which it may change."""
        weights = {} if self.weights is None else {"sample_weight": self.weights.copy()}
        return func(self.y.copy(), self.score.copy(), **weights)


def _flat(values: Array) -> Array:
    return values[:, 0] if values.shape[1:] == (1,) else values


def _distinct(labels: Array) -> Array:
    return np.unique(labels, axis=0 if labels.ndim > 1 else None)


class _Judge:
    """Calls metrics, and tells a failure for want of a class from any other."""

    def __init__(self, labels: list[Column]) -> None:
        self._labels = labels
        self.warnings: dict[str, Warning | str] = {}

    @cached_property
    def _classes(self) -> Array | None:
        """List the classes of all tables, and at least two. Measurements have none."""
        each = [_distinct(_flat(items_of(in_memory(column)))) for column in self._labels]
        classes = _distinct(np.concatenate(each))
        is_numeric = classes.dtype.kind in "biuf"
        if len(classes) > _MOST_CLASSES or (is_numeric and (classes % 1).any()):
            return None
        if len(classes) == 1:
            other = classes == 0 if is_numeric else np.array([f"not {classes[0]}"])
            return np.concatenate([classes, other])
        return classes

    def _lacks_class(self, sample: _Sample) -> bool:
        return self._classes is not None and len(_distinct(sample.y)) < len(self._classes)

    def _works_with_all_classes(self, func: Metric, sample: _Sample) -> bool:
        """Try a metric on the sample with a further row of each class."""
        assert self._classes is not None
        rows = np.append(np.arange(len(sample.y)), np.zeros(len(self._classes), int))
        try:
            y = np.concatenate([sample.y, self._classes])
            sample.taken(rows)._replace(y=y).given_to(func)
        except Exception:
            return False
        return True

    def __call__(self, func: Metric, sample: _Sample) -> object:
        if not len(sample.y):
            return np.nan
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = sample.given_to(func)
            except Exception:
                if self._lacks_class(sample) and self._works_with_all_classes(func, sample):
                    return np.nan
                raise
        # Where scikit-learn gives NaN for want of a class, its warning only repeats that.
        is_nan = isinstance(result, float | np.floating) and np.isnan(result)
        if caught and not (is_nan and self._lacks_class(sample)):
            self.warnings |= {str(warning.message): warning.message for warning in caught}
        return result


def _sample_of(source: Tables, key: Key, y: KeyLike, score: KeyLike, weight: KeyLike) -> _Sample:
    columns = [source.column_beside(key, score, name) for name in (y, score)]
    for name, column in columns:
        refuse_mask(name, column)
    labels, scores = (in_memory(column) for _, column in columns)
    ours, theirs = (b.lengths if is_ragged(b) else -1 for b in (labels, scores))
    if not np.array_equal(ours, theirs):
        raise ValueError(
            f"{show(columns[0][0])} and {show(key)} differ in the lengths of their rows. Give "
            "each item one label and one score, or define() one value a row."
        )
    weights = weights_beside(source, key, score, weight)
    return _Sample(labels, scores, in_memory(weights[0]) if weights else None)


@contextmanager
def _noting(name: Hashable, segment: tuple[Value, ...]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"In the metric {name!r}, on {', '.join(map(str, segment)) or 'all rows'}.")
        raise


def metrics(
    source: Tables,
    funcs: Mapping[str, Metric],
    y: KeyLike,
    score: KeyLike,
    weight: KeyLike,
    by: Keys,
    bins: Bins,
) -> "pandas.DataFrame":
    pandas = optional_module("pandas", "pandas")
    if not isinstance(funcs, Mapping) or not all(map(callable, funcs.values())):
        raise TypeError(
            f'funcs must map names to functions, as in {{"auc": roc_auc_score}}; got {funcs!r:.80}.'
        )
    if "rows" in funcs:
        raise ValueError("The column 'rows' counts the rows. Give that metric another name.")
    scores = members(source.data, score)
    # Recorded data have scores and no labels. Where no table has labels, the lookup says so.
    keys = [key for key in scores if source.beside(key, score, y)] or list(scores)
    judge = _Judge([source.column_beside(key, score, y)[1] for key in keys])
    segments = Segments(source, keys, score, by, bins)
    parts = {key: source.part_of(key) - keyify(score) for key in keys}
    groups = {key: key - keyify(score) - parts[key] for key in keys}
    keys = [key for part in dict.fromkeys(parts.values()) for key in keys if parts[key] == part]
    levels = {n: tags for n, tags in {"part": parts, "group": groups}.items() if any(tags.values())}

    index, counts, cells = [], [], {name: list[object]() for name in funcs}
    with progress("Measuring", sum(len(scores[key]) for key in keys)) as advance:
        for key in keys:
            table = _sample_of(source, key, y, score, weight)
            for labels, rows in segments.of(key, len(scores[key])):
                index.append((*(name_of(tags[key]) for tags in levels.values()), *labels))
                counts.append(len(rows))
                sample = table.taken(rows)
                for name, func in funcs.items():
                    with _noting(name, index[-1]):
                        cells[name].append(judge(func, sample))
                advance(len(rows))
    for warning in judge.warnings.values():
        warnings.warn(warning, stacklevel=3)

    frame = pandas.DataFrame({"rows": counts} | {n: object_array(c) for n, c in cells.items()})
    if len(names := [*levels, *segments.titles]) > 1:
        frame.index = pandas.MultiIndex.from_tuples(index, names=names)
    else:
        frame.index = pandas.Index([i[0] if i else "all" for i in index], name=(*names, None)[0])
    return frame.infer_objects()
