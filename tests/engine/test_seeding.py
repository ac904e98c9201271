"""Streams that are seeded together are those that numpy seeds one by one."""

import copy
import pickle

import numpy as np
import pytest
import scipy.stats

from skds import DSS
from skds.engine.seeding import seeds_along


@pytest.mark.parametrize("seed_bits", [0, 20, 48, 64, 128, 140])
@pytest.mark.parametrize("place_bits", [1, 32, 40])
def test_the_streams_are_those_of_numpy(seed_bits, place_bits):
    rng = np.random.default_rng([seed_bits, place_bits])
    for length in range(1, 7):
        seed = int.from_bytes(rng.bytes(18), "little") % 2**seed_bits
        place = rng.integers(2**place_bits, size=length).tolist()
        at, numbers = rng.integers(length), rng.integers(2**place_bits, size=9)
        seeds = seeds_along(seed, *place[:at], numbers, *place[at + 1 :])
        for number, ours in zip(numbers.tolist(), seeds, strict=True):
            place[at] = number
            theirs = np.random.SeedSequence(seed, spawn_key=place)
            assert np.random.PCG64(ours).state == np.random.PCG64(theirs).state


USES = {
    "spawn": lambda rng: [child.random() for _ in range(2) for child in rng.spawn(2)],
    "pickle": lambda rng: pickle.loads(pickle.dumps(rng)).random(),
    "copy": lambda rng: copy.deepcopy(rng).random(),
    "another algorithm": lambda rng: np.random.MT19937(rng.bit_generator.seed_seq).random_raw(),
    "jump": lambda rng: rng.bit_generator.jumped().random_raw(),
    "scipy": lambda rng: scipy.stats.qmc.Sobol(2, seed=rng).random(2).tolist(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_transform_can_use_its_generator_as_any_other(use):
    def compare(batch, rng):
        seed = rng.bit_generator.seed_seq
        plain = np.random.default_rng(
            np.random.SeedSequence(seed.entropy, spawn_key=seed.spawn_key)
        )
        return {"is_same": np.array([use(rng) == use(plain)])}

    batches = DSS(x=np.arange(6)).loader(2, rng=0, transform=compare)
    assert [batch["is_same"].item() for batch in batches] == [True] * 3
