import pickle
import pickletools

import numpy as np
import pytest
from helpers import SHARES, numbered

import skds
from skds import DSS, Recipe


def public_objects():
    parts = numbered(20).split(SHARES, rng=0)
    recipe = Recipe().standardize("x").encode("y").fit(parts)
    return [
        *(parts, parts.lazy(), recipe, recipe(parts), skds.SKDict(a=1), skds.Scaler(0.0, 1.0)),
        DSS(hits=skds.Ragged.from_rows([[1], []])),
        *(skds.Buckets("y"), skds.ByLength("y"), skds.Proportional("y"), skds.Quotas("y", {0: 1})),
        *(skds.DecodeImage(8), skds.RandomFlip("x"), skds.training_only(np.add)),
        *(skds.StorageError("a"), skds.SkdsWarning("a"), skds.ProcessingError("a")),
    ]


@pytest.mark.parametrize("item", public_objects(), ids=lambda item: type(item).__name__)
def test_pickles_of_public_objects_name_only_public_paths(item):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(item)) if isinstance(text, str)]
    assert [text for text in texts if text.startswith("skds")] == ["skds"]
    assert type(pickle.loads(pickle.dumps(item))) is type(item)
