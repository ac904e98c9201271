"""Each verb beside the same step in numpy, pandas or DuckDB. It maps a set and its model."""

import awkward as ak
import duckdb
import numpy as np
import pandas as pd
from files import objects

from skds import DSS, Recipe


def count(model):
    return len(model["id"])


def rows_at(model, rows):
    return {name: values[rows] for name, values in model.items()}


def unused_name(model):
    return next(name for number in range(99) if (name := f"new{number}") not in model)


def forgetting(data):
    """The same entries with no word of their past. These chains check how rows are read."""
    return type(data)(dict(data))


def split(data, model, rng):
    seed, name = int(rng.integers(99)), str(rng.choice(["train", "train", "valid"]))
    is_valid = np.arange(count(model)) >= int(0.75 * count(model) + 0.5)
    parts = is_valid.astype("uint8")
    np.random.default_rng(seed).shuffle(parts)
    divided = forgetting(data).split({"train": 0.75, "valid": 0.25}, rng=seed)
    return divided[name], rows_at(model, parts == (name == "valid"))


def shuffle(data, model, rng):
    seed = int(rng.integers(99))
    return data.shuffle(seed), rows_at(model, np.random.default_rng(seed).permutation(count(model)))


def take(data, model, rng):
    total = count(model)
    choices = [slice(None, None, -1), slice(3, -1), slice(1, None, 2), rng.random(total) < 0.7]
    rows = [*choices, rng.integers(total, size=total)][rng.integers(5)]
    return data.take(rows), rows_at(model, rows)


def keep(data, model, rng):
    divisor, seen = int(rng.integers(2, 9)), []

    def is_kept(ids, x):
        seen.extend(zip(ids.tolist(), x.tolist(), strict=True))
        return ids % divisor > 0

    kept = data.filter(is_kept, "id", "x", check=False)  # The check would see rows twice.
    assert sorted(seen) == sorted(zip(model["id"].tolist(), model["x"].tolist(), strict=True))
    return kept, rows_at(model, model["id"] % divisor > 0)


def sort(data, model, rng):
    name = str(rng.choice(["id", "y"]))
    return data.sort(name), rows_at(model, np.argsort(model[name], kind="stable"))


def fuse(data, model, rng):
    owners, label = rng.integers(3, size=count(model)), unused_name(model)
    if rng.random() < 0.5:
        owners.sort()
    groups = type(data)({name: data.take(owners == i) for i, name in enumerate("abc")})
    rows = np.argsort(owners, kind="stable")
    return groups.fuse("a", "b", "c", label=label), rows_at(model, rows) | {label: owners[rows]}


def concatenate(data, model, rng):
    rows = np.arange(count(model))
    joined = type(data).concatenate(data.take(slice(5, None)), data)
    return joined, rows_at(model, np.concatenate([rows[5:], rows]))


def combined(ids, x):
    return 3 * ids + x.reshape(len(x), -1)[:, -1].astype("int64")


def define(data, model, rng):
    name = unused_name(model)
    return data.define(name, combined, "id", "x"), model | {name: combined(model["id"], model["x"])}


def stack(data, model, rng):
    name, columns = unused_name(model), ["y", "x", "id"]
    matrix = np.hstack([model[own].reshape(count(model), -1) for own in columns], dtype=float)
    return data.stack(columns, name, keep=True, dtype=float), model | {name: matrix}


def windows(data, model, rng):
    if model["x"].ndim > 2:
        return data, model
    length, stride, ahead = rng.integers(1, 4, 3).tolist()
    starts = np.arange(0, count(model) - length - ahead + 1, stride)
    targets = dict.fromkeys(["id", "y", "z"], ahead)
    cut = forgetting(data).only("x", *targets).windows(length, stride, horizon=targets)
    later = {name: model[name][starts + length - 1 + ahead] for name in targets}
    return cut, later | {"x": model["x"][starts[:, None] + np.arange(length)]}


def panel(data, model, rng):
    frame = pd.DataFrame({"a": model["id"] % 2, "b": rng.integers(2, size=count(model))})
    places = frame.sample(frac=1, random_state=int(rng.integers(99))).groupby(["a", "b"]).cumcount()
    frame = frame.assign(t=places + places // 7, row=frame.index)
    frame["series"] = frame.groupby(["a", "b"], sort=False).ngroup()
    pairs = frame.merge(frame.assign(t=frame.t - 1), on=["series", "t"])
    pairs = pairs.merge(frame.assign(t=frame.t - 2), on=["series", "t"]).sort_values(
        ["series", "t"]
    )
    if model["x"].ndim > 2 or pairs.empty:
        return data, model
    data = data.only("x", "id", "y", "z") | {name: frame[name].to_numpy() for name in "abt"}
    options = dict(series=["a", "b"], time="t", static=["id", "y"])
    cut = data.windows(2, horizon={"next": ("z", 1)}, **options).only("x", "id", "y", "next")
    return cut.rename({"next": "z"}), {
        "x": model["x"][pairs[["row_x", "row_y"]].to_numpy()],
        "z": model["z"][pairs["row"]],
        **{name: model[name][pairs["row_y"]] for name in ("id", "y")},
    }


def lookup(data, model, rng):
    name, ids = unused_name(model), rng.permutation(np.unique(model["id"]))
    values = rng.normal(size=(len(ids), 12)[: rng.integers(1, 3)])
    side = DSS({"id": ids, name: values})
    if rng.random() < 0.5:
        side.to_parquet(path := f"side{rng.integers(2**62)}.parquet")
        side = DSS.open(path)
    return data.lookup(side, "id"), model | {name: values[pd.Index(ids).get_indexer(model["id"])]}


def history(data, model, rng):
    name, last, source = unused_name(model), int(rng.integers(1, 5)), rng.choice(["id", "z"]).item()
    rows = pd.DataFrame({"y": model["y"], "t": model["id"], "n": np.arange(count(model))})
    query = """select list(b.n order by b.t, b.n) filter (b.n is not null) from rows a
        left join rows b on a.y = b.y and b.t < a.t group by a.n order by a.n"""
    pasts = duckdb.query_df(rows, "rows", query).fetchall()
    values = objects([model[source][np.array((past or [])[-last:], int)] for (past,) in pasts])
    return data.history(source, by="y", time="id", last=last, into=name), model | {name: values}


def some_items(ids):
    counts = (ids % 5) * (ids % 3 > 0)
    items = ak.unflatten(np.repeat(ids, counts), counts)
    return items * 10 + ak.local_index(items)


def explode(data, model, rng):
    name, place = "ragged", unused_name(model)
    if name not in model or rng.random() < 0.3:
        name = place
        data = data.define(name, some_items, "id")
        model = model | {name: objects(map(np.asarray, some_items(model["id"])))}
        place = unused_name(model)
    lists = ak.unflatten(np.concatenate(list(model[name])), list(map(len, model[name])))
    if not 0 < ak.sum(ak.num(lists)) < 1000:
        return data, model
    rows = ak.flatten(ak.zip({"row": np.arange(count(model)), "place": ak.local_index(lists)}))
    items = {name: ak.flatten(lists).to_numpy(), place: rows.place.to_numpy()}
    model = rows_at(model, rows.row.to_numpy()) | items
    data = data.explode(name).rename({"item": place})
    if name == "ragged":  # Later verbs take a column of that name for lists.
        new = unused_name(model)
        return data.rename({name: new}), {new if n == name else n: v for n, v in model.items()}
    return data, model


def recipe(data, model, rng):
    steps, z = Recipe().encode("y").standardize("z"), model["z"]
    model = model | {"y": np.unique(model["y"], return_inverse=True)[1]}
    if "ragged" in model and "ragged_mask" not in model:
        steps, lengths = steps.pad("ragged", 3), np.array(list(map(len, model["ragged"])))
        padded = [np.append(items, np.zeros(3, "float32"))[:3] for items in model["ragged"]]
        model |= {"ragged": np.array(padded), "ragged_mask": np.arange(3) < lengths[:, None]}
    data = steps.fit(data, ref=())(data)
    # Sums in chunks round otherwise, so these values are checked here and then taken over.
    scaled = data["z"][:]
    np.testing.assert_allclose(scaled, (z - z.mean()) / (z.std() or 1), atol=1e-9)
    return data, model | {"z": scaled}


def store(data, model, rng):
    return [DSS.load, DSS.to_disk, DSS.lazy][rng.integers(3)](data).lazy(), model


def leave_lazy(data, model, rng):
    return [DSS.load, DSS.to_disk][rng.integers(2)](data), model


VERBS = [split, shuffle, take, keep, sort, fuse, concatenate, define, stack, windows, recipe]
VERBS += [panel, lookup, history, explode]
VERBS += [*VERBS, store, leave_lazy]


def as_lists(values):
    """The rows of an array, a Ragged or a tensor, as lists and text."""
    if hasattr(values, "to_list"):
        return values.to_list()
    rows = values.numpy() if hasattr(values, "numpy") else values
    plain = (row.tolist() if hasattr(row, "tolist") else row for row in objects(rows))
    return [row.decode() if isinstance(row, bytes) else row for row in plain]
