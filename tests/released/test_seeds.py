"""What a seed or an id gives never changes. ``seeds.json`` holds a digest of each result.

To pin a new case, add it to ``CASES`` and run this file, which adds only the missing digests.
"""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from skds import DSS, Buckets, Proportional, Quotas, Ragged, RandomFlip, Stream

PINS = Path(__file__).with_name("seeds.json")
SHARES = {"train": 0.6, "valid": 0.25, "test": 0.15}
LARGE = 5_000_011  # beyond the size at which a loader stores its permutation


def table(count=1003):
    row = np.arange(count)
    return DSS(
        row=row,
        y=row * row % 7,
        hot=np.eye(3)[row % 3],
        patient=row * 13 % 59,
        name=np.char.add("id-", (row % 211).astype(str)),
        level=np.sin(row),
        w=1.0 + row % 5,
        image=np.arange(count * 6).reshape(count, 2, 3),
    )


def grouped():
    return DSS(sig=table(301), bkg=table(702))


def numbers(count):
    row = np.arange(count)
    return DSS(row=row, y=(row % 5).astype("int8"), patient=row % 2003)


def jets(count=40_000):
    return DSS(
        row=np.arange(count), jets=Ragged(np.zeros((count * 3, 4)), np.arange(count + 1) * 3)
    )


def parts(data):
    rows = data.only("row")
    return [rows[key] for key in rows.skeys()]


def split(data=table, **options):
    return lambda: parts(data().split(SHARES, rng=3, **options))


def folds(data=table, **options):
    return lambda: [rows for fold in data().folds(4, rng=3, **options) for rows in parts(fold)]


def epochs(data=table, size=32, name="row", count=3, **options):
    def run():
        loader = data().loader(size, rng=3, **options)
        return [batch[name] for _ in range(count) for batch in loader]

    return run


def noise(batch, rng):
    return batch | {"noise": rng.integers(1 << 40, size=batch.blen)}


def replays():
    loader, seen = table(100).loader(8, rng=3, transform=noise), []
    for batch in loader:
        loader.replay(batch["row"][batch["y"] == 1])
        seen += [batch["row"], batch["noise"]]
    return seen


def streamed():
    stream = Stream([{"row": row} for row in range(3000)], 64, buffer=50, passes=2, rng=3)
    return [batch["row"] for batch in stream]


def seeded_globally():
    np.random.seed(3)
    data = table().shuffle().split(SHARES)
    return [*parts(data), *(batch["row"] for batch in data["train"].loader(64))]


def halves():
    return DSS(train=table(50), valid=table(50))


def timed():
    return table() | {"t": np.datetime64("2024-01-01") + np.arange(1003) * 37 % 400}


def uneven():
    return DSS(train=table(50), valid=table(31))


def by_kind(kind, **options):
    return lambda: parts(kind(table()).split(SHARES, rng=3, **options).shuffle(3).load())


CASES = {
    "split": split(),
    "split in order": split(shuffle=False),
    "split over": split(grouped, over=["sig", "bkg"]),
    "split stratified": split(stratify="y"),
    "split stratified by rows": split(stratify="hot"),
    "split stratified by text": split(stratify="name"),
    "split stratified in order": split(stratify="y", shuffle=False),
    "split grouped": split(group="patient"),
    "split grouped by text": split(group="name"),
    "split grouped in order": split(group="patient", shuffle=False),
    "split grouped and stratified": split(group="patient", stratify="y"),
    "split grouped over": split(grouped, group="name", stratify="y", over=["sig", "bkg"]),
    "split by ids": split(ids="row"),
    "split by text ids": split(ids="name"),
    "split by float ids": split(lambda: table() | {"level": np.arange(1003) / 7}, ids="level"),
    "split by rows of ids": split(ids="image"),
    "split large": split(lambda: numbers(LARGE)),
    "split large, grouped": split(lambda: numbers(1_000_003), group="patient", stratify="y"),
    "split by thresholds": lambda: [part["row"] for part in table().split((0.5, 0.8), rng=3)],
    "split in three": lambda: [p["row"] for p in table().split(3, rng=np.random.RandomState(3))],
    "split equal parts again": lambda: parts(halves().split({"p": 0.5, "q": 0.5}, rng=3)),
    "folds": folds(),
    "folds stratified": folds(stratify="y"),
    "folds grouped": folds(group="patient", stratify="y"),
    "folds by ids": folds(ids="name"),
    "folds by remainder": folds(ids="row", modulo=True),
    "folds over": folds(grouped, over=["sig", "bkg"]),
    "shuffle": lambda: parts(table().shuffle(3)),
    "shuffle over": lambda: parts(grouped().shuffle(3, over=["bkg", "sig"])),
    "shuffle equal parts": lambda: parts(halves().shuffle(3)),
    "shuffle equal parts over": lambda: parts(halves().shuffle(3, over=["train", "valid"])),
    "global state": seeded_globally,
    "random_indices": lambda: list(islice(table().random_indices(300, 3), 9)),
    "batch_generator": lambda: [b["row"] for b in islice(table().batch_generator(300, 3), 9)],
    "loader": epochs(),
    "loader, later epoch": epochs(initial_epoch=5),
    "loader, steps": epochs(steps_per_epoch=20),
    "loader, shard": epochs(shard=(1, 3), drop_remainder=True),
    "loader, large": epochs(lambda: numbers(LARGE), 50_000, count=2),
    "loader, largest stored": epochs(lambda: numbers(1 << 22), 50_000, count=1),
    "chunks": epochs(shuffle="chunks"),
    "chunks, large": epochs(lambda: numbers(LARGE), 50_000, count=2, shuffle="chunks"),
    "chunks, ragged": epochs(jets, 100, shuffle="chunks"),
    "chunks, wide rows": epochs(
        lambda: DSS(row=np.arange(300), x=np.broadcast_to(np.int8(0), (300, 300_000))),
        8,
        shuffle="chunks",
    ),
    "buckets": epochs(sampler=Buckets("y")),
    "buckets, many laps": epochs(sampler=Buckets("y"), initial_epoch=40),
    "buckets, binned": epochs(sampler=Buckets("level", bins=6)),
    "buckets, one-hot": epochs(sampler=Buckets("hot")),
    "buckets, text": epochs(sampler=Buckets("name")),
    "buckets, like": epochs(sampler=Buckets("y", like=[0, 1, 1, 4])),
    "buckets, large": epochs(lambda: numbers(200_000), 10_000, sampler=Buckets("y")),
    "quotas": epochs(sampler=Quotas("y", {0: 20, 2: 12}), count=9),
    "proportional": epochs(sampler=Proportional("w")),
    "transform": epochs(name="noise", transform=noise),
    "transform, shard": epochs(name="noise", transform=noise, shard=(1, 3)),
    "transform, inference": epochs(name="noise", transform=noise, training=False),
    "flip": epochs(name="image", transform=RandomFlip("image")),
    "replay": replays,
    "stream": streamed,
    "split stratified by two": split(stratify=["y", "hot"]),
    "split stratified over": split(grouped, stratify="y", over=["sig", "bkg"]),
    "split grouped by two": split(group=["patient", "y"]),
    "split in order over": split(grouped, shuffle=False, over=["sig", "bkg"]),
    "split by two ids": split(ids=["patient", "name"]),
    "split by ids over": split(grouped, ids="name", over=["sig", "bkg"]),
    "split by ids, salted": split(ids="row", salt=7),
    "split by ids, salted with text": split(ids="name", salt="again"),
    "split by dates as ids": split(timed, ids="t"),
    "split in time": lambda: parts(timed().split(SHARES, time="t")),
    "split in time, gap": lambda: parts(
        timed().split(SHARES, time="t", gap=np.timedelta64(9, "D"))
    ),
    "split in time over": lambda: parts(grouped().split(SHARES, time="level", over=["sig", "bkg"])),
    "split at": lambda: parts(timed().split(time="t", at={"valid": "2024-10-01"})),
    "split by one threshold": lambda: [p["row"] for p in table().split(0.7, True, 3)],
    "split uneven parts again": lambda: parts(uneven().split({"p": 0.5, "q": 0.5}, rng=3)),
    "split a part again": lambda: parts(
        table().split(SHARES, rng=3)["train"].split({"p": 0.5, "q": 0.5}, rng=3)
    ),
    "split by a generator": lambda: parts(table().split(SHARES, rng=np.random.default_rng(3))),
    "split and shuffle, lazy": by_kind(DSS.lazy, stratify="y"),
    "split and shuffle, on disk": by_kind(DSS.to_disk, group="patient"),
    "folds in order": folds(shuffle=False),
    "folds with a test part": folds(test=True),
    "folds by ids, salted": folds(ids="row", salt=7),
    "folds stratified over": folds(grouped, stratify="y", over=["sig", "bkg"]),
    "folds in time": lambda: [r for fold in timed().folds(3, time="t") for r in parts(fold)],
    "folds in time, tested": lambda: [
        rows for fold in table().folds(3, time="row", gap=5, test=True) for rows in parts(fold)
    ],
    "folds' index": lambda: [
        fold["valid", "sig", "i"]
        for fold in grouped().folds(3, rng=3, over=["bkg", "sig"], index="i")
    ],
    "shuffle uneven parts": lambda: parts(uneven().shuffle(3)),
    "shuffle fused": lambda: parts(grouped().fuse("bkg", "sig", label="label").shuffle(3)),
}


def digest(arrays):
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.asarray(array).astype("<i8").tobytes() + b"|")
    return hashed.hexdigest()[:16]


@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_what_it_always_gave(name):
    assert digest(CASES[name]()) == json.loads(PINS.read_text())[name]


if __name__ == "__main__":
    pins = json.loads(PINS.read_text())
    pins |= {name: digest(case()) for name, case in CASES.items() if name not in pins}
    PINS.write_text(json.dumps(pins, indent=1) + "\n")
