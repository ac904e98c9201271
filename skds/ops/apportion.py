"""Whole numbers of rows for fractional shares."""

from itertools import pairwise

import numpy as np

from skds.values import Array


def largest_remainder(total: int, shares: Array) -> Array:
    # Rounded so that float error cannot break a tie: the earlier part wins it.
    exact = np.round(shares / shares.sum() * total, 6)
    sizes = np.floor(exact).astype(np.int64)
    neediest = np.argsort(np.round(sizes - exact, 6), kind="stable")
    sizes[neediest[: total - sizes.sum()]] += 1
    return sizes


def class_table(class_sizes: Array, part_sizes: Array) -> Array:
    """Rows of each class in each part: both margins exact, every cell its quota rounded."""
    table, remainders = np.divmod(np.outer(class_sizes, part_sizes), part_sizes.sum())
    ranks = np.argsort(np.argsort(-remainders, axis=1, kind="stable"), axis=1)
    raised = ranks < (class_sizes - table.sum(axis=1))[:, None]
    # Classes are now exact. Pass spare rows along to the parts that are short.
    while (surplus := (table + raised).sum(axis=0) - part_sizes).any():
        can_rise = ~raised & (remainders > 0)
        capacity = raised.T.astype(float) @ can_rise
        path = _path_to_shortage(capacity > 0, surplus)
        steps = list(pairwise(path))
        amount = int(min(surplus[path[0]], -surplus[path[-1]], *(capacity[s] for s in steps)))
        moves = [np.flatnonzero(raised[:, a] & can_rise[:, b])[:amount] for a, b in steps]
        for (giver, taker), classes in zip(steps, moves, strict=True):
            raised[classes, giver], raised[classes, taker] = False, True
    return table + raised


def _path_to_shortage(links: Array, surplus: Array) -> list[int]:
    """Breadth-first. A path exists because the unrounded quotas meet both margins."""
    paths = [[int(surplus.argmax())]]
    seen = np.arange(len(surplus)) == paths[0][0]
    for path in paths:
        if surplus[path[-1]] < 0:
            break
        reached = np.flatnonzero(links[path[-1]] & ~seen)
        seen[reached] = True
        paths.extend([*path, part] for part in reached.tolist())
    return path
