"""A whole jet tagger, from files like NanoAOD to a ragged branch of their friend trees."""

import awkward as ak
import keras
import numpy as np
import pytest
import uproot
from sklearn.metrics import roc_auc_score

from skds import DSS, Recipe

PT, OFFSET = ("Cand", "pt"), ("Cand", "offset")


def write_events(path, rng, count=500):
    """The hardest constituent of a b jet lies off the vertex. Constituents come in no order."""
    per_event = rng.integers(4, size=count)
    is_b, per_jet = rng.random(per_event.sum()) < 0.4, rng.integers(1, 9, size=per_event.sum())
    jets = ak.zip({"pt": 15 + rng.exponential(40, len(is_b)), "isB": is_b})
    jets = ak.unflatten(jets, per_event)
    pt = ak.unflatten(rng.exponential(5, per_jet.sum()), per_jet)
    noise = ak.unflatten(rng.normal(size=per_jet.sum()), per_jet)
    offset = ak.where(pt == ak.fill_none(ak.max(pt, axis=1), 0), is_b - 0.5 + noise / 5, noise)
    owners = ak.to_numpy(ak.flatten(ak.local_index(jets)))
    cands = ak.zip({"pt": pt, "offset": offset, "jetIdx": owners})
    cands = ak.flatten(ak.unflatten(cands, per_event), axis=2)
    branches = {"Jet": jets, "Cand": cands[ak.argsort(cands.offset)]}
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: array.type.content for name, array in branches.items()})
        for start in range(0, count, 200):
            file["Events"].extend({n: array[start : start + 200] for n, array in branches.items()})
    return jets


def constituents(cands, item):
    own = cands[cands.jetIdx == item]
    return own[ak.argsort(own.pt, ascending=False)]


def tagger():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((4, 2)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    return model


@pytest.mark.heavy
def test_a_tagger_gives_each_selected_jet_its_score_in_a_friend_tree():
    rng = np.random.default_rng(0)
    written = [write_events(f"nano{number}.root", rng) for number in range(2)]
    events = DSS.open("nano*.root", collections=["Jet", "Cand"], origin=True)
    jets = events.explode("Jet").filter(lambda jet: jet["pt"] > 30, "Jet")
    jets = jets.define("Cand", constituents, "Cand", "item", replace=True)
    jets = jets.split({"train": 0.7, "valid": 0.3}, rng=0).load()
    recipe = Recipe().stack([PT, OFFSET], "x").standardize("x").pad("x", 4).fit(jets)
    model = tagger()
    model.fit(**recipe(jets).kfeed("x", ("Jet", "isB"), batch_size=128, epochs=6, verbose=0))
    friends = recipe(jets).predict(model, "x", into="Jet_tag").to_friends("friends", ["Jet_tag"])

    for friend, jet in zip(friends.values(), written, strict=True):
        with uproot.open(friend) as file:
            tag = file["Friends"]["Jet_tag"].array()
        assert np.isnan(tag).to_list() == (jet.pt <= 30).to_list()
        assert roc_auc_score(*(ak.flatten(a[jet.pt > 30]) for a in (jet.isB, tag))) > 0.97
