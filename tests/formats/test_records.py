"""Compound HDF5 arrays, on each of the ways in which they are read."""

import numpy as np
import pytest

from skds import DSS
from skds.formats.base import FileSource

h5py = pytest.importorskip("h5py")

FIELDS = [("pt", "f4"), ("half", "f2"), ("hits", "u1"), ("valid", "?"), ("big", ">i2")]
TYPES = {
    "packed": np.dtype(FIELDS),
    "padded": np.dtype(FIELDS, align=True),
    "with an enum": np.dtype([*FIELDS, ("kind", h5py.enum_dtype({"a": 0, "b": 1}, "i1"))]),
}


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 2), "compression": "lzf"}])
@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_each_field_has_its_stored_values(tmp_path, shrink_budgets, dtype, options):
    rng, tracks = np.random.default_rng(0), np.zeros((50, 3), dtype)
    for name in dtype.names:
        tracks[name] = rng.integers(2 if name == "kind" else 100, size=tracks.shape)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("tracks", data=tracks, **options)
    shrink_budgets(rng)
    data, rows = DSS.open(path), rng.integers(50, size=20)
    for name in dtype.names:
        np.testing.assert_array_equal(data["tracks", name][rows], tracks[name][rows])
        np.testing.assert_array_equal(DSS.from_hdf5(path)["tracks"][name], tracks[name])
    names = [("tracks", name) for name in dtype.names]
    for axis in (1, -1):
        expected = np.stack([tracks[name].astype("f4") for name in dtype.names], axis)
        stacked = data.stack(names, dtype="f4", axis=axis)["x"][rows]
        np.testing.assert_array_equal(stacked, expected[rows], strict=True)


def test_a_split_of_a_slice_reads_all_fields_together(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["tracks"] = np.ones((50, 3), TYPES["packed"])
    train = DSS.open(path).take(slice(40)).split({"train": 0.5, "test": 0.5}, rng=0)["train"]
    reads, read = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda *given: reads.append(given[1]) or read(*given))
    assert sum(batch.blen for batch in train.loader(20, rng=0)) == 20
    assert len(reads) == 1
    assert len({id(column.index) for column in train.values()}) == 1
