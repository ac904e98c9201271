import inspect
import pickle
import pickletools
import re

import cloudpickle
import numpy as np
import pytest
from helpers import SHARES, numbered

import skds
from skds import DSS, Recipe


def public_objects():
    parts = numbered(20).split(SHARES, rng=0)
    recipe = Recipe().standardize("x").encode("y").fit(parts)
    return [
        *(parts, parts.lazy(), recipe, recipe(parts), skds.SKDict(a=1), skds.from_config),
        DSS(hits=skds.Ragged.from_rows([[1], []])),
        *(skds.Buckets("y"), skds.ByLength("y"), skds.Proportional("y"), skds.Quotas("y", {0: 1})),
        *(skds.DecodeImage(8), skds.RandomFlip("x"), skds.training_only(np.add)),
    ]


@pytest.mark.parametrize("item", public_objects(), ids=lambda item: type(item).__name__)
def test_pickles_of_public_objects_name_only_public_paths(item):
    for pickled in (pickle.dumps(item), cloudpickle.dumps(item)):
        texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
        assert {text for text in texts if text.startswith("skds")} == {"skds"}
        assert type(pickle.loads(pickled)) is type(item)


@pytest.mark.parametrize("name", skds.__all__)
def test_the_source_of_a_public_name_can_be_shown(name):
    assert re.search(
        rf"^(class|def) {name}\b", inspect.getsource(getattr(skds, name)), re.MULTILINE
    )


class Mine(skds.DSSLazy):
    pass


TIED = {
    "lazy": lambda data: data.lazy().shuffle(0),
    "on disk": DSS.to_disk,
    "a subclass": lambda data: Mine(data).shuffle(0),
    "mapped entries": lambda data: DSS(data.to_disk().items()),
}


@pytest.mark.parametrize("make", TIED.values(), ids=TIED)
def test_a_lazy_or_mapped_pickle_is_for_its_own_version(make, monkeypatch):
    data = make(numbered(500))
    pickled = pickle.dumps(data, 0)
    assert (type(pickle.loads(pickled)), pickle.loads(pickled)) == (type(data), data)
    # The refusal must come before pickle looks for a private class, which may be gone by then.
    pickled = pickled.replace(b"skds.columns.", b"skds.gone.")
    versions = f"by skds {skds.__version__}, .* this is 9.0.*to_npy"
    monkeypatch.setattr(skds, "__version__", "9.0")
    with pytest.raises(pickle.UnpicklingError, match=versions):
        pickle.loads(pickled)


def test_a_set_in_memory_and_a_recipe_load_in_any_version(monkeypatch):
    data = numbered(20).split(SHARES, rng=0).lazy().shuffle(0).load()
    values = data | {"hits": skds.Ragged.from_rows([[1], []])}, Recipe().encode("y").fit(data)
    pickled = pickle.dumps(values)
    monkeypatch.setattr(skds, "__version__", "9.0")
    assert pickle.loads(pickled) == values
