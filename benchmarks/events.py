"""Selections over the jagged branches of ROOT files, beside uproot and Awkward."""

import awkward as ak
import numpy as np
import uproot

from benchmarks.harness import check, compared, rates, time_against
from skds import DSS

FILES, ROWS, CLUSTER = 30, 60_000, 10_000
JETS = ["Jet_pt", "Jet_eta", "Jet_phi"]
MUONS = ["Muon_pt", "Muon_eta"]
CHOSEN = ["HLT", *JETS, *MUONS]
PEER = "uproot and Awkward"


def collection(rng, rows, mean):
    counts = rng.poisson(mean, rows)
    pt, (eta, phi) = rng.exponential(25, counts.sum()) + 20, rng.normal(size=(2, counts.sum()))
    fields = {"pt": pt, "eta": eta, "phi": phi}
    return ak.zip({name: ak.unflatten(v.astype("f4"), counts) for name, v in fields.items()})


def write_events(folder, rows, cluster, others=0):
    """Write `FILES` files like NanoAOD, with about `others` branches that nothing reads."""
    rng, first = np.random.default_rng(0), folder / "events-00.root"
    with uproot.recreate(first) as file:
        for start in range(0, rows, cluster):
            events = {"Jet": collection(rng, cluster, 4), "Muon": collection(rng, cluster, 1.5)}
            events["HLT"] = ak.Array(rng.random(cluster) < 0.3)
            events |= {f"Other{i}": events["Jet"] for i in range(others // 12)}
            events |= {f"HLT_{i}": events["HLT"] for i in range(others * 2 // 3)}
            if not start:
                file.mktree("Events", {name: array.type.content for name, array in events.items()})
            file["Events"].extend(events)
    for number in range(1, FILES):
        (folder / f"events-{number:02}.root").hardlink_to(first)
    return folder / "events-*.root"


def iterate(pattern, branches):
    return uproot.iterate(
        dict.fromkeys(sorted(pattern.parent.glob(pattern.name)), "Events"), branches
    )


def kinematics(pt, eta, phi):
    return {
        "ht": pt.sum(axis=1),
        "lead": pt[:, 0],
        "ratio": pt[:, 1] / pt[:, 0],
        "deta": eta[:, 0] - eta[:, 1],
        "dphi": phi[:, 0] - phi[:, 1],
    }


def select_with_skds(pattern):
    data = DSS.open(pattern, columns=["HLT", *JETS]).filter(lambda passed: passed, "HLT")
    data = data.filter(lambda pt: (pt > 40).sum(axis=1) >= 3, "Jet_pt")
    return data.define((), kinematics, *JETS).drop("HLT", *JETS).load()


def select_by_hand(pattern):
    pieces = []
    for events in iterate(pattern, ["HLT", *JETS]):
        events = events[events.HLT]
        pt, eta, phi = ak.unzip(events[ak.sum(events.Jet_pt > 40, axis=1) >= 3][JETS])
        derived = ak.sum(pt, axis=1), pt[:, 0], pt[:, 1] / pt[:, 0]
        pieces.append(np.array([*derived, eta[:, 0] - eta[:, 1], phi[:, 0] - phi[:, 1]]))
    return np.concatenate(pieces, axis=1)


def selection(folder):
    pattern, rows = write_events(folder, ROWS, CLUSTER), FILES * ROWS
    check(np.allclose(select_with_skds(pattern)["deta"], select_by_hand(pattern)[3]), "rows differ")
    routes = {
        "skds": lambda: select_with_skds(pattern) and rows,
        PEER: lambda: len(select_by_hand(pattern)) and rows,
    }
    yield from compared("a selection over 30 ROOT files", rates(routes, 3), {PEER: 0.67})


def good_objects(jet_pt, jet_eta, jet_phi, muon_pt, muon_eta):
    is_jet, is_muon = (jet_pt > 30) & (abs(jet_eta) < 2.4), (muon_pt > 25) & (abs(muon_eta) < 2.1)
    jets = {"pt": jet_pt[is_jet], "eta": jet_eta[is_jet], "phi": jet_phi[is_jet]}
    return jets | {"muons": muon_pt[is_muon]}


def event_features(pt, eta, phi, muons):
    return {
        "ht": ak.sum(pt, axis=1),
        "deta": eta[:, 0] - eta[:, 1],
        "dphi": phi[:, 0] - phi[:, 1],
        "lepton": muons[:, 0],
    }


def on_awkward(func):
    return lambda *columns: func(*(column.to_awkward() for column in columns))


def analyse_with_skds(pattern):
    good = ["pt", "eta", "phi", "muons"]
    data = DSS.open(pattern, columns=CHOSEN).define((), on_awkward(good_objects), *JETS, *MUONS)
    kept, _ = data.cuts(
        {
            "trigger": (lambda passed: passed, "HLT"),
            "a muon": (lambda muons: muons.lengths >= 1, "muons"),
            "two jets": (lambda pt: pt.lengths >= 2, "pt"),
        }
    )
    return kept.define((), on_awkward(event_features), *good).drop(*CHOSEN, *good).load()


def analyse_by_hand(pattern):
    pieces = []
    for events in iterate(pattern, CHOSEN):
        good = good_objects(*(events[name] for name in JETS + MUONS))
        passed = events.HLT & (ak.num(good["muons"]) >= 1) & (ak.num(good["pt"]) >= 2)
        pieces.append(event_features(*(column[passed] for column in good.values())))
    return {name: np.concatenate([p[name].to_numpy() for p in pieces]) for name in pieces[0]}


def analysis(folder):
    """Select objects, cut on them, derive features and load those."""
    pattern, rows = write_events(folder, ROWS, CLUSTER), FILES * ROWS
    ours, theirs = analyse_with_skds(pattern), analyse_by_hand(pattern)
    check(all(np.allclose(ours[name], theirs[name]) for name in theirs), "rows differ")
    routes = {
        "skds": lambda: analyse_with_skds(pattern) and rows,
        PEER: lambda: analyse_by_hand(pattern) and rows,
    }
    yield time_against("NanoAOD: select objects, cut, derive, load", rates(routes, 3), PEER, 2)


COMPARISONS = {"selection": selection, "analysis": analysis}
