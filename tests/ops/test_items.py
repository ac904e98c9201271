"""Explode, records and the methods of ragged rows, each against Awkward."""

import pickle
import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from skds import DSS, Ragged
from skds.formats.base import FileSource

KINDS = [DSS.load, DSS.lazy, DSS.to_disk]


def random_jets(rng, rows=60):
    counts = rng.integers(5, size=rows)
    fields = {"pt": rng.integers(9, size=counts.sum()) * 10.0, "eta": rng.normal(size=counts.sum())}
    return ak.unflatten(ak.zip(fields), counts)


@pytest.fixture
def jets():
    return random_jets(np.random.default_rng(0))


@pytest.fixture
def events(jets):
    """Two files of events, in row groups of seven."""
    for name, rows in dict(a=slice(25), b=slice(25, None)).items():
        columns = {f"Jet_{field}": jets[field][rows].to_list() for field in jets.fields}
        table = pa.table(columns | {"event": np.arange(len(jets))[rows]})
        pq.write_table(table, f"{name}.parquet", row_group_size=7)
    return DSS.open(["a.parquet", "b.parquet"], collections=["Jet"], origin=True)


def listed(column):
    """The rows of a ragged column, with None for each gap."""
    return ak.nan_to_none(column[:].to_awkward()).to_list()


@pytest.mark.parametrize("kind", KINDS)
def test_explode_gives_a_row_for_each_item(kind, events, jets):
    rows = pickle.loads(pickle.dumps(kind(events).explode("Jet")))
    assert rows["Jet", "eta"].tolist() == ak.flatten(jets.eta).to_list()
    assert rows["item"].tolist() == ak.flatten(ak.local_index(jets)).to_list()
    assert rows["event"].tolist() == np.repeat(np.arange(60), ak.num(jets)).tolist()
    beside = kind(events).explode([("Jet", "pt")])
    assert beside["Jet", "eta"].tolist() == jets.eta[beside["event"][:]].to_list()


def test_explode_takes_lone_groups_parts_and_lists_of_one_length():
    lone = DSS(Jet=dict(pt=[[1, 2], [3]], eta=[[4, 5], [6]])).explode("Jet").load()
    assert lone == DSS(Jet=dict(pt=[1, 2, 3], eta=[4, 5, 6]), item=[0, 1, 0])
    parts = DSS(train=dict(x=[[1, 2], [3, 4]]), valid=dict(x=[["a"], []])).explode("x").load()
    assert parts == DSS(train=dict(x=[1, 2, 3, 4], item=[0, 1] * 2), valid=dict(x=["a"], item=[0]))
    assert DSS(x=Ragged([], [0, 0]), y=[1]).explode("x").load().blen == 0


def test_explode_refuses_what_has_no_items_to_pair():
    data = DSS(a=[[1], [2, 3]], b=[[1, 2], [3]], n=[1, 2])
    with pytest.raises(ValueError, match=r"Row 0 has 1 items in .'a'., but 2 in .'b'"):
        data.explode(["a", "b"])
    with pytest.raises(TypeError, match="'n'. has one value a row"):
        data.explode("n")
    with pytest.raises(ValueError, match="rename"):
        data.explode("a").explode("b")


def test_a_function_that_changes_its_items_is_noticed():
    sizes = [2]
    data = DSS(x=[[1, 2, 3], [4, 5]]).lazy().define("y", lambda x: x[:, : sizes[0]], "x")
    rows, sizes[0] = data.explode("y"), 1
    with pytest.raises(ValueError, match="other lengths"):
        rows.load()


def saved(data):
    data.to_npy("saved")
    return DSS.from_npy("saved")


@pytest.mark.parametrize(
    "step",
    [
        DSS.load,
        saved,
        lambda rows: rows.shuffle(0),
        lambda rows: rows.take(slice(3, None, 2)),
        lambda rows: rows.filter(lambda pt: pt > 10, ("Jet", "pt")),
        lambda rows: DSS.concatenate(rows.take(slice(31, None)), rows.take(slice(31))),
        lambda rows: rows.only("Jet", "event").windows(3, series="event", static="event"),
    ],
)
def test_a_split_keeps_the_items_of_a_row_together(step, events):
    parts = step(events.explode("Jet")).split({"train": 0.6, "valid": 0.4}, rng=0)
    assert set(parts["train", "event"][:]).isdisjoint(parts["valid", "event"][:])


def test_blocks_of_tokens_hold_no_index_and_share_no_document():
    lengths = np.random.default_rng(0).integers(4000, size=1000)
    offsets = np.append(0, np.cumsum(lengths))
    tokens = np.arange(offsets[-1], dtype="int32")
    table = pa.table({"ids": pa.ListArray.from_arrays(offsets, tokens), "doc": np.arange(1000)})
    pq.write_table(table, "tokens.parquet", row_group_size=20)
    documents = DSS.open("tokens.parquet")
    tracemalloc.start()
    rows = documents.explode("ids")
    each, blocks = rows.windows(64), rows.windows(512, stride=512)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < len(tokens) // 4
    assert each["ids"][12345].tolist() == list(range(12345, 12345 + 64))
    assert np.array_equal(blocks["ids"][:].ravel(), tokens[: len(tokens) // 512 * 512])
    parts = blocks.split({"train": 0.9, "valid": 0.1}, shuffle=False)
    assert parts["train", "doc"][-1].max() < parts["valid", "doc"][0].min()


def test_windows_pack_the_items_of_shuffled_rows(events):
    rows = events.shuffle(0).explode("Jet")
    packed = rows.windows(4, stride=4)["Jet", "eta"][:].ravel()
    assert np.array_equal(packed, rows["Jet", "eta"][: rows.blen // 4 * 4])


def test_an_epoch_reads_each_chunk_once(events, monkeypatch):
    rows, read, counts = events.explode("Jet"), FileSource.read, []

    def counted(source, names, runs):
        counts.extend(map(len, runs))
        return read(source, names, runs)

    monkeypatch.setattr(FileSource, "read", counted)
    monkeypatch.setattr("skds.budgets.LOT_BYTES", 1)
    batches = list(rows.loader(4, rng=0, shuffle="lanes"))
    assert sum(batch.blen for batch in batches) == rows.blen
    assert sum(counts) == 60


def scored(rows):
    return rows.define("score", lambda pt: pt.astype(int) + 1, ("Jet", "pt"))


@pytest.mark.parametrize("format", ["parquet", "root"])
@pytest.mark.parametrize("kind", [DSS.lazy, saved])
def test_friends_of_items_have_gaps_and_no_shifts(format, kind, events, jets):
    rows = events.filter(lambda event: event % 7 > 0, "event").explode("Jet")
    rows = scored(rows.filter(lambda pt: pt > 30, ("Jet", "pt")).shuffle(0))
    rows = kind(rows.split({"train": 0.5, "valid": 0.5}, rng=0)).rename({"item": "place"})
    rows.to_friends("friends", ["score"], format=format)
    expected = ak.mask(jets.pt + 1, jets.pt > 30).to_list()
    expected = [row if event % 7 else [] for event, row in enumerate(expected)]
    assert listed(DSS.open("friends")["score"]) == expected


def records(data):
    return ak.zip({field: data["Jet", field][:].to_awkward() for field in ("pt", "eta")})


def as_lists(jets):
    return {field: Ragged.from_rows(jets[field]) for field in jets.fields}


def assigned(data, change):
    data = data.copy()
    for field, values in as_lists(change(records(data))).items():
        data["Jet", field] = values
    return data


def mapped(data, change):
    new = {id(data["Jet", f]): v for f, v in as_lists(change(records(data))).items()}
    return data.map(lambda column: new.get(id(column), column))


REPLACEMENTS = {
    "whole": lambda d, f: d.define("Jet", f, "Jet", replace=True),
    "fields": lambda d, f: d.define((), lambda j: {"Jet": f(j)}, "Jet", replace=True),
    "renamed back": lambda d, f: d.define("New", f, "Jet").drop("Jet").rename({"New": "Jet"}),
    "saved": lambda d, f: saved(d.define("Jet", f, "Jet", replace=True)),
    "assigned": assigned,
    "mapped": mapped,
}


def calibrated(jet):
    return ak.with_field(jet, jet.pt * (2 + (jet.eta > 0)), "pt")


def by_pt(jet):
    return jet[ak.argsort(jet.pt)]


@pytest.mark.parametrize("replaced", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize(
    "change",
    [
        lambda j: j[j.pt > 30],
        by_pt,
        lambda j: by_pt(calibrated(j)),
        lambda j: ak.with_field(j, ak.sort(j.pt), "pt"),
    ],
)
def test_friends_of_moved_items_are_refused(replaced, change, events):
    rows = scored(replaced(events.load(), change).explode("Jet")).shuffle(rng=0)
    with pytest.raises(ValueError, match="may not line up.*GoodJet"):
        pickle.loads(pickle.dumps(rows.load())).to_friends("friends", ["score"])


@pytest.mark.parametrize("replaced", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize(
    "change", [calibrated, lambda j: ak.zip({"pt": 2 * j.pt, "eta": j.eta + 1})]
)
def test_friends_of_changed_values_line_up(replaced, change, events, jets):
    data = replaced(events.shuffle(0).load(), change)
    for name in "Jet", [("Jet", "pt")]:
        scored(data.explode(name)).to_friends("friends", ["score"])
        assert listed(DSS.open("friends")["score"]) == (change(jets).pt + 1).to_list()


@pytest.mark.parametrize("kind", KINDS)
def test_other_items_need_other_names(kind, events, jets):
    good = kind(events).define("Good", by_pt, "Jet").drop("Jet").explode("Good")
    good = good.define("s", np.negative, ("Good", "pt"))
    good.to_friends("friends", ["s"])
    assert listed(DSS.open("friends")["s"]) == (-by_pt(jets).pt).to_list()
    renamed = kind(events).rename({"Jet": "J"}).define("J", by_pt, "J", replace=True)
    for rows, name in (
        (good.rename({"s": "Jet_s"}), "Jet_s"),
        (good.rename({"Good": "Jet"}), "s"),
        (renamed.explode("J"), "event"),
        (kind(events).pad("Jet", 2, keep="last").explode("Jet"), "event"),
    ):
        with pytest.raises(ValueError, match="may not line up"):
            rows.to_friends("friends", [name])
    same = kind(events).define("New", calibrated, "Jet").explode("New")
    same.define("Jet_s", np.negative, ("New", "pt")).to_friends("friends", ["Jet_s"])
    assert listed(DSS.open("friends")["Jet_s"]) == (-calibrated(jets).pt).to_list()


def test_constant_and_sorted_fields_prove_no_order():
    with uproot.recreate("sorted.root") as file:
        jets = ak.zip({"pt": [[50.0, 40.0], [30.0]], "id": [[1, 1], [2]]})
        file.mktree("Events", {"Jet": jets.type.content}).extend({"Jet": jets})
    data = DSS.open({"mc": "sorted.root"}, origin=True).load()
    data["mc", "Jet_id"] = Ragged.from_rows([[0, 1], [2]])
    data["mc", "Jet_pt"] = Ragged.from_rows([[50.0, 40.0], [30.0]]).astype("float32")
    data.explode(["Jet_pt", "Jet_id"]).to_friends("friends", ["Jet_id"])
    assert DSS.open("friends")["Jet_id"].tolist() == [[0, 1], [2]]
    data["mc", "Jet_id"] = Ragged.from_rows([[1, 1], [2]])
    data["mc", "Jet_pt"] = Ragged.from_rows([[60.0, 45.0], [33.0]])
    with pytest.raises(ValueError, match="may not line up"):
        data.explode("Jet_pt").to_friends("friends", ["Jet_pt"])


def test_friends_of_a_corrected_field_line_up_once_the_sources_are_gone(events, jets):
    data = events.define(("Jet", "pt"), lambda pt: 2 * pt, ("Jet", "pt"), replace=True).load()
    Path("a.parquet").unlink()
    paths = scored(data.explode("Jet")).to_friends("friends", ["score"])
    assert listed(DSS.open(paths.values())["score"]) == (2 * jets.pt + 1).to_list()


def test_friends_keep_the_items_of_other_calls(events, jets):
    rows = scored(events.explode("Jet"))
    rows.filter(lambda eta: eta > 0, ("Jet", "eta")).to_friends("friends", ["score"])
    rest = rows.filter(lambda eta: eta <= 0, ("Jet", "eta"))
    with pytest.raises(ValueError, match='others="keep"'):
        rest.to_friends("friends", ["score"])
    rest.to_friends("friends", ["score"], others="keep")
    assert listed(DSS.open("friends")["score"]) == (jets.pt + 1).to_list()
    fewer = (
        events.define("Few", lambda j: j[:, :1], "Jet")
        .drop("Jet")
        .explode("Few")
        .define("score", np.negative, ("Few", "pt"))
    )
    with pytest.raises(ValueError, match="other items"):
        fewer.to_friends("friends", ["score"], others="keep")
    rest.to_friends("friends", ["score"], others="fill", fill=-1)
    assert listed(DSS.open("friends")["score"]) == ak.where(jets.eta > 0, -1, jets.pt + 1).to_list()


@pytest.mark.parametrize("format", ["parquet", "root"])
def test_friends_of_folds_that_are_exploded_one_by_one(format, events, jets):
    for fold in events.folds(3, rng=0):
        rows = fold["valid"].explode("Jet").stack([("Jet", "pt"), ("Jet", "eta")], "both")
        rows.to_friends("friends", ["both"], others="keep", format=format)
    assert DSS.open("friends")["both"][:][:, :, 1].tolist() == jets.eta.to_list()


def test_friends_refuse_items_that_have_no_place(events):
    with pytest.raises(ValueError, match="keep the column item"):
        scored(events.explode("Jet")).drop("item").to_friends("friends", ["score"])
    with pytest.raises(TypeError, match="lists of lists"):
        events.explode([("Jet", "pt")]).to_friends("friends", [("Jet", "eta")])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "step",
    [
        lambda d: d.explode("Jet"),
        lambda d: d.define("Hard", lambda jet: jet[jet.pt > 30], "Jet"),
        lambda d: d.filter(lambda jet: ak.any(jet.pt > 30, axis=1), "Jet"),
        lambda d: d.history("event", by="file", time="entry", last=2),
        lambda d: d.lookup(DSS(file=[0, 1], year=[2023, 2024]), "file"),
        lambda d: d.only("event", "file").windows(2, horizon={"next": ("event", 1)}),
    ],
)
def test_a_lone_group_gives_what_its_table_does(kind, step, events):
    lone = step(kind(DSS.open({"mc": events.attrs["files"]}, collections=["Jet"], origin=True)))
    assert lone.load() == DSS(mc=step(events).load())


def test_the_friends_of_a_lone_group_lack_its_name(events, jets):
    lone = DSS.open({"mc": events.attrs["files"]}, collections=["Jet"], origin=True)
    lone.to_friends("friends", [("mc", "event")])
    scored(lone.explode([("mc", "Jet", "pt")])).to_friends("friends", ["score"])
    assert DSS.open("friends").load() == DSS(event=range(60), score=Ragged.from_rows(jets.pt + 1))


def test_collections_are_groups(jets):
    with uproot.recreate("nano.root") as file:
        file.mktree("Events", {"Jet": jets.type.content, "MET_pt": float})
        file["Events"].extend({"Jet": jets, "MET_pt": np.arange(60.0)})
    data = DSS.open({"mc": "nano.root", "data": "nano.root"}, collections=["Jet", "MET"])
    assert data["mc", "Jet", "pt"].tolist() == jets.pt.to_list()
    assert data["data", "nJet"].tolist() == ak.num(jets).to_list()
    kept = data.filter(
        lambda met, jet: met["pt"] < ak.max(jet.pt, axis=1, mask_identity=False), "MET", "Jet"
    )
    assert kept["mc"].blen == sum(i < max(pt, default=0) for i, pt in enumerate(jets.pt.to_list()))
    few = DSS.open("nano.root", columns=[("Jet", "eta"), "MET"], collections=["Jet", "MET"])
    assert set(few) == {frozenset({"Jet", "eta"}), frozenset({"MET", "pt"})}
    with pytest.raises(KeyError, match=r"'Jets_'.*'Jet'"):
        DSS.open("nano.root", collections=["Jets"])


def test_collections_refuse_names_that_would_collide():
    DSS(a_b=[1], b_a=[2]).to_parquet("both.parquet")
    with pytest.raises(ValueError, match="another column"):
        DSS.open("both.parquet", collections=["a", "b"])


@pytest.mark.parametrize("kind", KINDS)
def test_groups_arrive_as_records_and_return_as_groups(kind, events, jets):
    data = kind(events).define("Hard", lambda jet: jet[jet.pt > 30], "Jet")
    hard = jets[jets.pt > 30]
    assert data["Hard", "eta"].tolist() == hard.eta.to_list()
    cuts = {
        "two": (lambda h: ak.num(h) > 1, "Hard"),
        "odd": (lambda e, j: e % 2 == 1, "event", "Jet"),
    }
    kept, _ = data.cuts(cuts)
    assert kept["event"].tolist() == [i for i in range(1, 60, 2) if len(hard[i]) > 1]
    with pytest.raises(ValueError, match="replace=True"):
        data.define("Jet", lambda jet: jet, "Jet")
    fewer = data.define("Jet", lambda jet: jet[["eta"]][:, :1], "Jet", replace=True)
    assert fewer["Jet"] == DSS(eta=Ragged.from_rows(jets.eta[:, :1]))
    fields = data.define("twice", lambda pt: 2 * pt, "pt")
    assert fields["Hard", "twice"].tolist() == (2 * hard.pt).to_list()
    with pytest.raises(ValueError, match="looks at other rows"):
        data.define("z", lambda jet: jet.eta - ak.mean(jet.eta), "Jet")


def test_structs_and_nested_dicts_are_records(jets):
    pq.write_table(pa.table({"Jet": jets.to_list()}), "struct.parquet")
    for data in DSS.open("struct.parquet"), DSS(Jet=dict(pt=jets.pt, eta=jets.eta)):
        assert data.define("n", ak.num, "Jet")["n"].tolist() == ak.num(jets).to_list()
        assert data.filter(lambda jet: ak.num(jet) > 2, "Jet").blen == sum(ak.num(jets) > 2)
        assert data.define("Few", lambda jet: jet[:, :1], "Jet").explode("Few").blen == sum(
            ak.num(jets) > 0
        )
    with pytest.raises(ValueError, match="fields of .'Jet'. differ"):
        DSS(Jet=dict(a=[[1], []], b=[[], [1]])).define("n", ak.num, "Jet")


def test_define_replaces_only_in_the_groups_of_over():
    data = DSS(mc=dict(pt=[1.0, 2.0]), data=dict(pt=[3.0]), other=dict(x=[1]))
    scaled = data.define("pt", lambda pt: 2 * pt, "pt", replace=True, over=["mc"])
    assert scaled == DSS(mc=dict(pt=[2.0, 4.0]), data=dict(pt=[3.0]), other=dict(x=[1]))
    with pytest.raises(KeyError, match="'other'. of over="):
        data.define("z", np.negative, "pt", over=["mc", "other"])


@pytest.mark.parametrize("seed", range(4))
def test_ragged_methods_agree_with_awkward(seed):
    jets = random_jets(np.random.default_rng(seed))
    whole, jets = Ragged.from_rows(jets.pt), jets[3:]
    pt, eta = Ragged(whole.values, whole.offsets[3:]), Ragged.from_rows(jets.eta)
    order, best = ak.argsort(jets.pt, stable=True), ak.argmax(jets.pt, axis=1, keepdims=True)
    pairs = [
        ((pt > 30).any(axis=1), ak.any(jets.pt > 30, axis=1)),
        (np.all(pt > 30, axis=1), ak.all(jets.pt > 30, axis=1)),
        (np.argsort(pt), order),
        (pt.argmax(axis=1), ak.fill_none(ak.argmax(jets.pt, axis=1), -1)),
        (eta[pt.argmax(axis=1, keepdims=True)], ak.drop_none(jets.eta[best])),
        (eta[pt.argsort()], jets.eta[order]),
        (pt[-1 - order], jets.pt[-1 - order]),
        (pt[jets.eta > 0], jets.pt[jets.eta > 0]),
        (np.where(eta > 0, pt, -1), ak.where(jets.eta > 0, jets.pt, -1)),
        (np.where(pt.lengths > 2, 0, pt), jets.pt * (ak.num(jets) <= 2)),
    ]
    for ours, theirs in pairs:
        assert ours.tolist() == theirs.to_list()
    means = ak.to_numpy(ak.mean(jets.eta, axis=1))
    np.testing.assert_allclose(eta.mean(axis=1), np.ma.filled(means, np.nan))
    assert eta.mean() == pytest.approx(ak.mean(jets.eta))


def test_a_lazy_column_takes_an_awkward_mask(events, jets):
    assert events["Jet", "pt"][jets.eta > 0].tolist() == jets.pt[jets.eta > 0].to_list()


def test_a_ragged_index_stays_within_its_row():
    rows = Ragged.from_rows([[1, 2], [3]])
    with pytest.raises(IndexError, match="Row 0 has 2 items, so none at 2"):
        rows[Ragged.from_rows([[2], [0]])]
    with pytest.raises(IndexError, match="1 rows"):
        rows[Ragged.from_rows([[0]])]
    with pytest.raises(TypeError, match="no gaps"):
        rows[ak.Array([[0, None], [0]])]
