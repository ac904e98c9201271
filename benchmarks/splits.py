"""Finding the rows of each part among ten million, against scikit-learn's splitters."""

import numpy as np
from sklearn import model_selection as sk

from benchmarks.harness import compared, rates
from skds import DSS

ROWS = 10_000_000


def run(folder):
    rng = np.random.default_rng(0)
    y, group = rng.integers(10, size=ROWS), rng.integers(2000, size=ROWS)
    data = DSS(y=y, group=group).lazy()
    shares, one = {"train": 0.8, "valid": 0.2}, {"n_splits": 1, "test_size": 0.2}
    pairs = {
        sk.ShuffleSplit(**one): lambda: [data.split(shares)],
        sk.StratifiedShuffleSplit(**one): lambda: [data.split(shares, stratify="y")],
        sk.GroupShuffleSplit(**one): lambda: [data.split(shares, group="group")],
        sk.KFold(5, shuffle=True): lambda: data.folds(5),
        sk.StratifiedKFold(5, shuffle=True): lambda: data.folds(5, stratify="y"),
        sk.GroupKFold(5): lambda: data.folds(5, group="group"),
        sk.StratifiedGroupKFold(5): lambda: data.folds(5, stratify="y", group="group"),
    }
    for splitter, ours in pairs.items():
        name = f"`{type(splitter).__name__}`"
        groups = group if "Group" in name else None
        routes = {
            "skds": lambda ours=ours: len(list(ours())) and ROWS,
            name: lambda s=splitter, groups=groups: len(list(s.split(y, y, groups))) and ROWS,
        }
        yield list(compared("splits", rates(routes, 3), {name: 1}))[-1]
