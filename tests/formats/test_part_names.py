"""Files and folders that are named for parts, and names that only look so."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from writers import each_writer, table

from skds import DSS


def write(names):
    for number, name in enumerate(names.split()):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"id": [number]}).to_parquet(f"d/{name}.parquet")


def ids(data):
    """The rows of each part, in the order of the set."""
    return [(*(key - {"id"}), *data[key][:].tolist()) for key in data if "id" in key]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("test-0 train-2 train-10", [("train", 1, 2), ("test", 0)]),
        ("mnist_test mnist_train", [("train", 1), ("test", 0)]),
        ("a.Train a.DEV a.test1", [("train", 0), ("dev", 1), ("test", 2)]),
        ("testdata traindata", [("train", 1), ("test", 0)]),
        ("testImages trainImages", [("train", 1), ("test", 0)]),
        ("MnistTest MnistTrain", [("train", 1), ("test", 0)]),
        ("xtest-0 xtrain-1 xval-0", [("train", 1), ("val", 2), ("test", 0)]),
        ("TESTX/a TRAINX/a", [("train", 1), ("test", 0)]),
        ("constrain contest interval retrain", [(0, 1, 2, 3)]),
        ("CONTEST TRAINER VALVE", [(0, 1, 2)]),
        ("training/a testing/a", [("train", 0), ("test", 1)]),
        ("split=train/a split=valid/a split=ood/a", [("train", 0), ("valid", 1), ("ood", 2)]),
        ("y=1/set=train/a y=1/set=val/a y=2/set=train/a", [("train", 0, 2), ("val", 1)]),
        ("test_beam_train test_beam_test", [("train", 0), ("test", 1)]),
        ("train/test_tube test/train_ride", [("train", 0), ("test", 1)]),
        ("a/train a/test test_beam/train test_beam/test", [("train", 0, 2), ("test", 1, 3)]),
        ("a/b/train a/test", [("train", 0), ("test", 1)]),
        ("constraint contest latest trainer valve", [(0, 1, 2, 3, 4)]),
        ("run_2023 test_beam_2024", [(0, 1)]),
        ("test/a test/b", [(0, 1)]),
        ("train_test/a train_test/b", [(0, 1)]),
        ("env=dev/a env=test/a", [(0, 1)]),
        ("by=bus/a by=test/a by=train/a", [(0, 1, 2)]),
        ("split=1/a split=2/a", [(0, 1)]),
        ("aosta bern chur test_valley val_gardena", [(0, 1, 2, 3, 4)]),
    ],
)
def test_parts_by_name(names, expected):
    write(names)
    assert ids(DSS.open("d")) == ids(DSS.open("d/**/*.parquet")) == expected
    listed = [f"d/{name}.parquet" for name in names.split()]
    assert ids(DSS.open(listed)) == [tuple(range(len(listed)))]


@pytest.mark.parametrize(
    "names", ["train test extra", "train_val test", "train test a-0 a-1 a-2", "val test data"]
)
def test_a_file_of_no_single_part_among_parts_is_refused(names):
    write(names)
    with pytest.raises(ValueError, match="tells no single part.*mapping.*list of"):
        DSS.open("d")


def test_parts_in_a_mapping_or_a_list_of_folders():
    write("a/train a/test b/train b/test c/x")
    assert ids(DSS.open(["d/a", "d/b"])) == [("train", 0, 2), ("test", 1, 3)]
    assert DSS.open({"sig": "d/a", "bkg": "d/b"})["bkg", "test", "id"][:] == [3]
    assert ids(DSS.open({"fit": "d/*/train*"})) == [("fit", 0, 2)]
    for source in [["d/a", "d/c"], {"train": "d/a"}]:
        with pytest.raises(ValueError, match="named for the part"):
            DSS.open(source)


@each_writer
def test_parts_stay_apart_in_every_format_and_in_their_friends(write):
    Path("d").mkdir()
    for number, part in enumerate(["train", "dev"]):
        write(f"d/{part}-0", table(4, 4 * number), 3)
    data = DSS.open("d", origin=True).shuffle(0).filter(lambda row: row != 5, "row")
    assert sorted(data["train", "row"][:]) == [0, 1, 2, 3]
    data.to_friends("f", ["row"], fill=-1)
    assert DSS.open("f").load() == DSS(train=dict(row=np.arange(4)), dev=dict(row=[4, -1, 6, 7]))


def test_a_folders_column_has_one_type_in_all_parts():
    write("train/k=1/a test/k=web/a")
    assert DSS.open("d")["train", "k"][:].tolist() == ["1"]


def test_lone_arrays_of_parts():
    np.save("pt_train.npy", [1, 2])
    np.save("pt_test.npy", [3])
    data = DSS.open("*.npy", origin=True).only("pt", "entry").load()
    assert data == DSS(train=dict(pt=[1, 2], entry=[0, 1]), test=dict(pt=[3], entry=[0]))


def test_arrays_whose_names_run_into_their_parts():
    for number, name in enumerate(["pttrain", "pttest"]):
        np.save(f"{name}.npy", [number])
    assert DSS.open("*.npy").load() == DSS(train=dict(pt=[0]), test=dict(pt=[1]))


def pictures(names, **options):
    for name in names.split():
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pets", f"{name}.png").touch()
    return DSS.from_folder("pets", **options)


@pytest.mark.parametrize(
    "names",
    [
        "train/cat/0 train/dog/1 test/dog/2",
        "seg_train/cat/0 seg_train/dog/a/1 seg_test/dog/2",
        "cat/train/0 dog/train/1 dog/test/2",
        "cat/train_0 dog/train_1 dog/test_2",
        "train_cat/0 train_dog/1 test_dog/2",
    ],
)
def test_class_folders_within_parts(names):
    pets = pictures(names)
    assert pets.attrs["classes"] == ["cat", "dog"]
    assert pets["y"] == DSS(train=[0, 1], test=[1])
    assert [Path(path).stem[-1] for path in pets["train", "path"]] == ["0", "1"]
    assert pets["test"].blen == 1


def test_a_part_may_have_no_classes_and_classes_may_be_given():
    pets = pictures("train/cat/0 train/dog/1 test/2", classes=["dog", "eel", "cat"])
    assert list(pets["test"].pretty) == ["path"]
    assert [Path(path).stem for path in pets["train", "path"]] == ["1", "0"]
    assert pets["train", "y"].tolist() == [0, 2]


def test_classes_that_are_named_as_parts():
    assert pictures("test/0 train/1", classes=["test", "train"])["y"].tolist() == [0, 1]
    with pytest.raises(ValueError, match="bus.* tells no single part.*classes="):
        pictures("bus/2")
    assert pictures("car/3 van/4").attrs["classes"] == ["bus", "car", "test", "train", "van"]


def test_a_pattern_does_not_repeat_a_file_that_is_named():
    write("a b c")
    assert ids(DSS.open(["d/b.parquet", "d"])) == [(1, 0, 2)]
    assert ids(DSS.open(["d/*.parquet", "d/c.parquet"])) == [(0, 1, 2)]
    assert ids(DSS.open(["d/a.parquet"] * 2)) == [(0, 0)]


@pytest.mark.parametrize("valid", ["d/c.parquet", "d/c*", "d/../d/c.parquet"])
def test_a_pattern_puts_no_file_in_two_parts(valid):
    write("a b c")
    with pytest.raises(ValueError, match="c.parquet is among the files of both"):
        DSS.open({"train": "d/*.parquet", "valid": valid})
    parts = DSS.open({"train": "d/[ab].parquet", "valid": valid})
    assert ids(parts) == [("train", 0, 1), ("valid", 2)]
