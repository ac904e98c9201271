"""Earlier versions hashed the classes of Python objects in another way."""

import datetime

import numpy as np
import pytest

from skds import DSS

# As 0.3 saved it, after one batch.
STATE = {
    **dict(version=1, epoch=0, step=1, global_step=1, replay=[], may_replay=True),
    "settings": {
        **dict(rows=4, batch_size=2, shuffle=True, drop_remainder=False, batches=2),
        **dict(steps_per_epoch=None, sampler=None, stratify=None, seed=259277944160863),
        "data": "14249f2512adb2afcc1e03ce63c2ef5f",
        "choice of rows": "bc49b26372ae2a66a926ef491e509b4a",
        "spreading of fused groups": None,
        "order": "6446aa3782f1de3e9882cedb68163b10",
    },
}


def loader_of(year):
    days = [datetime.date(year, 1, day) for day in (1, 2, 3, 4)]
    return DSS(x=np.array(days, object)).loader(2, rng=0)


def test_a_state_resumes_on_the_same_objects_only():
    loader = loader_of(2020)
    loader.load_state_dict(STATE)
    assert list(loader) == list(loader_of(2020))[1:]
    with pytest.raises(ValueError, match="other data"):
        loader_of(2021).load_state_dict(STATE)
