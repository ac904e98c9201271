"""Sharing out whole groups of rows so that sizes and class shares come close to their targets."""

import heapq

import numpy as np

from skds.randomness import Rng
from skds.values import Array

_TUNED_GROUPS = 400


def assign_groups(groups: Array, classes: Array, shares: Array, rng: Rng | None) -> Array:
    """The part of each row. Without `rng`, groups are taken in order of first appearance."""
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise ValueError(
            f"{len(sizes)} groups cannot fill {len(shares)} parts. Ask for fewer parts, or group "
            "by a finer column."
        )
    class_sizes = np.bincount(classes)
    # A group counts as its rarest class, so that rare classes are spread first.
    rarity = np.argsort(np.argsort(-class_sizes, kind="stable"))
    # Narrow types keep what is looked up at random within the processor's cache.
    sizes, rarity = (values.astype(np.min_scalar_type(values.max())) for values in (sizes, rarity))
    strata = np.zeros(len(sizes), rarity.dtype)
    if len(class_sizes) > 1:
        np.maximum.at(strata, groups, rarity[classes])
    if rng is None:
        first_rows = np.full(len(sizes), len(groups))
        np.minimum.at(first_rows, groups, np.arange(len(groups)))
        queue = np.argsort(first_rows)
    else:
        queue = rng.permutation(len(sizes))
    order = queue[np.argsort(strata[queue], kind="stable")] if strata.any() else queue

    stratum, ordered = np.sort(strata, kind="stable"), sizes.take(order).astype(np.intp)
    totals = np.bincount(strata, weights=sizes)
    positions = np.cumsum(ordered, dtype=float)  # of each group's middle, within its class
    positions -= ordered / 2
    positions -= (np.cumsum(totals) - totals)[stratum]
    positions /= totals[stratum]
    if rng is not None:  # else a class with one group would always fall to the same part
        positions += rng.uniform(size=len(totals))[stratum]
        positions -= np.floor(positions)
    parts = np.empty(len(sizes), np.min_scalar_type(len(shares)))
    parts[order] = np.digitize(positions, np.cumsum(shares)[:-1])
    if rng is None and strata.any() and len(np.unique(parts)) < len(shares):
        parts[order] = _dealt_in_turn(ordered, shares)
    if rng is not None:
        for empty in np.flatnonzero(np.bincount(parts, minlength=len(shares)) == 0):
            parts[queue[parts[queue] == np.bincount(parts).argmax()][0]] = empty
        _tune(parts, queue[:_TUNED_GROUPS], groups, classes, shares)
    return parts[groups]


def _dealt_in_turn(sizes: Array, shares: Array) -> list[int]:
    """Give each group to the part that is furthest behind, where classes have too few groups."""
    behind = [(0.0, part) for part in range(len(shares))]
    parts = []
    for size in sizes.tolist():
        filled, part = behind[0]
        heapq.heapreplace(behind, (filled + size / shares[part], part))
        parts.append(part)
    return parts


def _tune(parts: Array, movable: Array, groups: Array, classes: Array, shares: Array) -> None:
    """Move and swap `movable` groups while that lowers the chi-squared distance to the targets."""
    count = len(shares)
    slots = np.full(len(parts), -1, np.int16)
    slots[movable] = np.arange(len(movable))
    rows = np.flatnonzero(slots[groups] >= 0)
    present, columns = np.unique(classes[rows], return_inverse=True)
    # One empty group for each part follows the groups: a move is a swap with it.
    content = np.zeros((len(movable) + count, len(present)))
    np.add.at(content, (slots[groups[rows]], columns), 1)
    cells = classes.astype(np.intp) * count + parts[groups]
    held = np.bincount(cells, minlength=(int(classes.max()) + 1) * count).reshape(-1, count).T

    # A last column keeps the parts' whole sizes on target too.
    content = np.column_stack([content, content.sum(axis=1)])
    held = np.column_stack([held[:, present], held.sum(axis=1)])
    scale = held.sum(axis=0) ** -0.5
    content *= scale
    excess = (held - np.outer(shares, held.sum(axis=0))) * scale
    products = content @ content.T
    distances = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
    members = np.bincount(parts, minlength=count)
    real = len(movable)

    for _ in range(real):
        where = np.concatenate([parts[movable], np.arange(count)])
        pull = content @ (excess / shares[:, None]).T
        gain = pull[:, where] - pull[np.arange(len(where)), where][:, None]
        stiffness = 1 / shares[where]
        change = (2 * (gain + gain.T) + distances * np.add.outer(stiffness, stiffness))[:real]
        change[members[where[:real]] == 1, real:] = np.inf  # never empty a part
        # Rounded so that the choice does not hang on a platform's last digits.
        i, j = np.unravel_index(np.round(change, 9).argmin(), change.shape)
        if change[i, j] > -1e-9:
            return
        excess[where[i]] += content[j] - content[i]
        excess[where[j]] += content[i] - content[j]
        parts[movable[i]] = where[j]
        if j < real:
            parts[movable[j]] = where[i]
        else:
            members[where[i]] -= 1
            members[where[j]] += 1
