"""What users stored with a release opens, whole. The files were written by that release."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import numbered, rows_of
from ml_dtypes import bfloat16
from pinning import HERE, assert_same, behaviour, stored_behaviour

from skds import DSS, Buckets, DSSDisk, DSSLazy, Ragged

FORMAT_1 = DSS(
    {
        ("early", "x"): np.arange(6, dtype="float32").reshape(3, 2),
        ("early", "jets"): Ragged([1.5, 2.5, 3.5], [0, 2, 2, 3]),
        ("late", "Jet_pt", 2017): np.array(["a", "é"]),
    }
)
LOADERS = {
    "exact": {},
    "chunks": {"shuffle": "chunks"},
    "in order": {"shuffle": False},
    "buckets": {"sampler": Buckets("y"), "steps_per_epoch": 5},
}


def resumable(**options):
    jets = Ragged.from_rows([np.ones(row % 3) for row in range(30)])
    return (numbered(30) | {"jets": jets, "name": list("abc") * 10}).loader(4, rng=1, **options)


@pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])
def test_format_1_opens(cls):
    assert cls.from_npy(HERE / "format_1", verify=True) == FORMAT_1
    assert cls.from_npz(HERE / "format_1.npz") == FORMAT_1
    assert cls.from_hdf5(HERE / "format_1.h5") == FORMAT_1


def test_format_1_can_be_added_to():
    shutil.copytree(HERE / "format_1", "set")
    DSS(more=[1]).to_npy("set", clean=False)
    assert DSS.from_npy("set", verify=True) == FORMAT_1 | {"more": [1]}


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_state_resumes(name):
    stored = json.loads((HERE / "states_1.json").read_text())[name]
    loader = resumable(**LOADERS[name])
    loader.load_state_dict(stored["state"])
    assert rows_of(loader) == stored["rest"]


def test_pickles_open_with_their_classes_and_parts():
    stored = pickle.loads((HERE / "sets_1.pickle").read_bytes())
    for name, expected in stored_behaviour(1).items():
        assert_same(behaviour(stored[name]), expected, name)
    for data in map(stored.get, ("load", "to_disk", "lazy")):
        assert data.map_chunks(lambda chunk: {"n": [chunk.blen]}).keys() == {
            frozenset({"fit", "n"}),
            frozenset({"hold", "n"}),
        }


def test_a_pickled_scaler_loads_as_a_dict():
    # This is what 0.3 wrote for ``Scaler([1.0, 2.0], [2.0, 0.0])``, with the default protocol.
    scaler = pickle.loads((HERE / "scaler_3.pickle").read_bytes())
    assert isinstance(scaler, dict)
    assert json.loads(json.dumps(scaler)) == {"mean": [1.0, 2.0], "std": [2.0, 0.0]}
    assert type(pickle.loads(pickle.dumps(scaler))) is dict


def test_a_pickled_reference_to_a_file_opens():
    np.save("x.npy", np.arange(1000))
    status = Path("x.npy").stat()
    stamp = status.st_ino, status.st_size, status.st_mtime_ns
    arguments = Path("x.npy"), False, stamp, (1000,), np.dtype("int64"), 128, (8,)
    reopen = pickle.loads(b"cskds.columns.mapped\n_reopen\n.")
    assert reopen(*arguments).tolist() == list(range(1000))


def format_2():
    names = np.array(["é\0", None, b"\xff", ""], object)
    table = DSS(
        name=names, words=Ragged(names, [0, 1, 1, 3, 4]), level=np.arange(4).astype(bfloat16)
    )
    data = table.split({"fit": 0.75, "hold": 0.25}, shuffle=False)
    data.attrs["unit"] = "GeV"
    return data


@pytest.mark.parametrize("cls", [DSS, DSSDisk, DSSLazy])
def test_format_2_opens(cls):
    for loaded in (
        cls.from_npy(HERE / "format_2", verify=True),
        cls.from_npz(HERE / "format_2.npz"),
        cls.from_hdf5(HERE / "format_2.h5"),
    ):
        assert loaded == format_2()
        assert (loaded.attrs, loaded.leaks()) == ({"unit": "GeV"}, {})
        assert loaded["fit", "level"].dtype == bfloat16
