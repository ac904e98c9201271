"""Finding the targets whose classes would come in bursts, or would miss some ranks."""

from collections.abc import Collection, Mapping
from functools import cache, partial

import numpy as np

from skds import budgets
from skds.columns.base import Column, is_ragged, no_rows, read
from skds.columns.chunking import stored_columns
from skds.columns.sizes import stored_bytes
from skds.engine.orders.base import RowsToOrder
from skds.engine.orders.lanes import LaneLayout, Pieces, Timetable
from skds.keys import Key, keyify
from skds.ops.labels import classes_in
from skds.values import Array, is_float, is_real, may_be_text

_BURSTY = 0.25  # of the batches, which lack a class that the exact shuffle would give them
_USUAL_RANKS = 8
_UNLIKE = 0.75  # of the unevenness that a rank with a single class would have
_MOST_CLASSES = 1024
_TRIED_ROWS = 4096


def likely_targets(
    columns: Mapping[Key, Column], given: Collection[Key] | None
) -> dict[Key, Column]:
    """Pick the targets that were named, or else ``y`` if it is cheap to read."""
    if given is not None:
        return {key: columns[key] for key in given if key in columns}
    if (labels := columns.get(keyify("y"))) is None:
        return {}
    is_remote = any(column.source.is_remote for column in stored_columns([labels]))
    is_cheap = not is_remote and len(labels) * stored_bytes([labels]) <= budgets.LABEL_BYTES
    return {keyify("y"): labels} if is_cheap else {}


def bursty_codes(
    table: RowsToOrder, groups: "Column | None", targets: Mapping[Key, Column]
) -> Array | None:
    """Return a stream for each row, by group and class, if any target would come in bursts."""
    layout = LaneLayout.of(table)
    if layout.chunking.chunks < 2:
        return None
    members = cache(partial(Pieces.of, layout.chunking, groups))  # which goes through all rows
    bursty = {}
    for key, labels in targets.items():
        if (codes := _class_codes(key, labels, layout)) is not None:
            given = layout, members(), Pieces.of(layout.chunking, codes)
            if _comes_in_bursts(table, *given) or _parts_ranks(*given):
                bursty[key] = codes
    if not bursty:
        return None
    return classes_in(bursty if groups is None else {frozenset(): groups, **bursty})[1]


def _class_codes(key: Key, labels: Column, layout: LaneLayout) -> Array | None:
    """Number the classes of a target, unless its first rows show that it holds something else."""
    is_plain = isinstance(no_rows(labels), np.ndarray) and not is_ragged(labels) and labels.ndim < 3
    if not is_plain or not (is_real(labels.dtype) or may_be_text(labels.dtype)):
        return None
    rows = layout.chunking.rows_of(0)
    tried = read(labels, rows)[:_TRIED_ROWS]
    if is_float(labels.dtype) and (tried != np.round(tried)).any():
        return None
    try:
        names, codes = classes_in({key: labels}, most=_MOST_CLASSES)
    except (TypeError, ValueError):  # It has gaps, no order, or too many values.
        return None
    return codes if len(names) > 1 else None


def _comes_in_bursts(
    table: RowsToOrder, layout: LaneLayout, members: Pieces, pieces: Pieces
) -> bool:
    """Compare how long each class has no chunk in any lane with what chance would give."""
    sizes = np.diff(layout.chunking.borders)
    # A group has its share of the lanes, and at least one.
    totals = np.bincount(members.streams, members.counts)
    lanes = np.maximum(1, layout.lanes * totals / table.rows)
    times = np.zeros(len(sizes))
    np.maximum.at(times, members.chunks, members.counts * (lanes / totals)[members.streams])
    chunks, classes, counts, _ = pieces
    absent = 1 - np.bincount(classes, times[chunks]) - layout.window * table.batch_size / table.rows
    by_chance = np.exp(-np.bincount(classes, counts) * table.batch_size / table.rows)
    return bool((absent - by_chance).max() > _BURSTY)


def _parts_ranks(layout: LaneLayout, members: Pieces, pieces: Pieces) -> bool:
    """Tell whether ranks would get very unlike mixes of the classes.

    The batches must not depend on the number of ranks, so this goes by a usual number.
    """
    totals = np.bincount(members.streams, members.counts)
    listed = Timetable.of(members, np.ones(len(totals)), layout, np.random.default_rng(0))
    # A rank gets the same run of each group's lanes.
    starts = listed.offsets[:-1] - (totals.cumsum() - totals)[listed.pieces.streams]
    ranks = np.zeros(layout.chunking.chunks, np.intp)
    ranks[listed.pieces.chunks] = _USUAL_RANKS * starts / totals[listed.pieces.streams]
    counts = np.zeros((_USUAL_RANKS, pieces.streams.max() + 1))
    np.add.at(counts, (ranks[pieces.chunks], pieces.streams), pieces.counts)
    counts = counts[counts.any(axis=1)]
    rows, shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    unevenness = np.abs(counts / rows[:, None] - shares).sum(axis=1) / 2
    beyond_chance = (unevenness - np.sqrt(len(shares) / rows) / 2).max()
    return bool(beyond_chance > _UNLIKE * (1 - shares @ shares))
